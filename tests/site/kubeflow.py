"""Plays a multi-user Kubeflow Pipelines 2.17: its API server, driver and launcher, on a real SeaweedFS.

Each rule names the file and function that it follows, under `backend/src/` in github.com/kubeflow/pipelines. Two things
differ from a cluster: a pod's disk is a folder, and the store's service name is replaced by a loopback address.
"""

import contextlib
import dataclasses
import graphlib
import http.server
import itertools
import json
import os
import pathlib
import re
import threading
import uuid

import seaweed
import yaml
from google.protobuf import json_format
from kfp.pipeline_spec import pipeline_spec_pb2 as protos

NAMESPACE, BUCKET = "team", "mlpipeline"
SERVICE = "http://seaweedfs.kubeflow:9000"  # v2/objectstore/config.go, DefaultEndpointInMultiUserMode
# The next three are from manifests/kustomize/base/installs/multi-user/pipelines-profile-controller/sync.py.
DEFAULT_ROOT = f"minio://{BUCKET}/private-artifacts/{NAMESPACE}/v2/artifacts"
SECRETS = {"mlpipeline-minio-artifact": {"accesskey": NAMESPACE, "secretkey": "made-up"}}
FOLDERS = ("artifacts", f"private-artifacts/{NAMESPACE}", f"private/{NAMESPACE}", "shared")
KEYS = tuple(SECRETS["mlpipeline-minio-artifact"].values())
# What SeaweedFS makes of that file's policy: weed/iamapi/iamapi_management_handlers.go, GetActions.
ACTIONS = [f"{action}:{BUCKET}/{folder}/*" for action in ("Write", "Read", "List") for folder in FOLDERS]
LOGS = "executor-logs"


@dataclasses.dataclass
class Run:
    """What the API server has accepted."""

    spec: dict
    kubernetes: dict  # by executor
    parameters: dict
    root: str


def admit(request):
    """The API server. Raises AssertionError or ParseError for what it refuses."""
    both = request["pipeline_spec"]  # apiserver/server/api_converter.go, toModelRun
    spec, platform = both.get("pipeline_spec", both), both.get("platform_spec", {})
    # apiserver/template/v2_template.go, NewV2SpecTemplate, which takes no unknown field.
    json_format.ParseDict(spec, protos.PipelineSpec())
    json_format.ParseDict(platform, protos.PlatformSpec())
    assert spec["schemaVersion"] == "2.1.0", "KFP only supports schema version 2.1.0"
    # v2/compiler/visitor.go, GetDeploymentConfig.
    json_format.ParseDict(spec["deploymentSpec"], protos.PipelineDeploymentConfig())
    # v2/compiler/argocompiler/argo.go, hashComponentContainer: equal containers would share one component.
    containers = [json.dumps(executor, sort_keys=True) for executor in spec["deploymentSpec"]["executors"].values()]
    assert len(set(containers)) == len(containers)
    # The same file's templateName passes a task's name to Argo unchanged.
    assert all(re.fullmatch(r"[a-zA-Z][-a-zA-Z0-9]*", name) for name in spec["root"]["dag"]["tasks"])
    # v2_template.go, validatePipelineJobInputs; argo.go, Compile, fills in the defaults.
    declared, runtime = spec["root"]["inputDefinitions"]["parameters"], request.get("runtime_config", {})
    given = runtime.get("parameters", {})
    assert given.keys() <= declared.keys() and all(isinstance(value, str) for value in given.values())
    parameters = {name: parameter["defaultValue"] for name, parameter in declared.items()} | given
    kubernetes = platform.get("platforms", {}).get("kubernetes", {}).get("deploymentSpec", {}).get("executors", {})
    # v2/driver/root_dag.go, RootDAG, which does not look at the spec's defaultPipelineRoot.
    return Run(spec, kubernetes, parameters, runtime.get("pipeline_root") or DEFAULT_ROOT)


@contextlib.contextmanager
def api_server(multi_user=True):
    """Yields its address, and the list of the runs that it accepts."""
    runs = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(200, {"multi_user": multi_user, "experiment_id": "1"})

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            try:
                if self.path.endswith("/runs"):
                    runs.append(admit(request))
                else:  # apiserver/server/experiment_server.go, createExperiment
                    assert request.get("namespace") or not multi_user
            except (AssertionError, json_format.ParseError) as error:
                self.answer(400, {"message": str(error)})
            else:
                self.answer(200, {"run_id": str(len(runs)), "experiment_id": "1"})

        def answer(self, status, reply):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", runs
        server.shutdown()


@dataclasses.dataclass
class Outcome:
    """Of one task."""

    outputs: dict  # as the metadata store has them
    downloaded: list  # the keys that the launcher fetched before the command
    cached: bool = False


class Cluster:
    """`store` is the address of a SeaweedFS that gives `KEYS` the `ACTIONS`. Pods get folders under `disks`."""

    def __init__(self, store, disks):
        self._store, self._disks = store, pathlib.Path(disks)
        self._s3 = seaweed.client(store, KEYS)
        self.config_maps = {"kfp-launcher": {"defaultPipelineRoot": DEFAULT_ROOT}}
        self._cache, self._ids = {}, itertools.count(1)

    def finish(self, run, launch):
        """Runs every task with `launch`, which is one of `containers`. Returns each one's outcome."""
        # v2/config/env.go, GetStoreSessionInfo, which takes gs:// too.
        assert run.root.startswith(("minio://", "s3://")), "unsupported Cloud bucket"
        # v2/metadata/client.go, GetPipeline.
        folder = f"{run.root}/{run.spec['pipelineInfo']['name']}/{uuid.uuid4()}"
        tasks, done = run.spec["root"]["dag"]["tasks"], {}
        order = graphlib.TopologicalSorter({name: task.get("dependentTasks", []) for name, task in tasks.items()})
        for name in order.static_order():
            done[name] = self._drive(run, tasks[name], folder, done, launch)
        return done

    def _drive(self, run, task, folder, done, launch):
        """v2/driver/container.go, Container."""
        component = run.spec["components"][task["componentRef"]["name"]]
        container = run.spec["deploymentSpec"]["executors"][component["executorLabel"]]["container"]
        inputs = _resolved_inputs(task, component, run.parameters, done)
        # v2/cacheutils/cache.go, GenerateCacheKey. An input counts by its number, and no file is looked at.
        key = json.dumps(
            [inputs, component["outputDefinitions"], container["image"], container["args"]], sort_keys=True
        )
        uses_cache = task.get("cachingOptions", {}).get("enableCache")
        if uses_cache and key in self._cache:
            return Outcome(self._cache[key], [], cached=True)
        disk = self._disks / uuid.uuid4().hex
        outputs = _provisioned_outputs(component, f"{folder}/{task['taskInfo']['name']}/{uuid.uuid4()}", disk)
        environment = self._environment(container, run.kubernetes.get(component["executorLabel"], {}))
        outcome = self._launch({"inputs": inputs, "outputs": outputs}, container, environment, disk, launch)
        if uses_cache:
            self._cache[key] = outcome.outputs
        return outcome

    def _environment(self, container, kubernetes):
        """v2/driver/driver.go, initPodSpecPatch, and k8s.go, extendPodSpecPatch."""
        # The accelerator's type becomes the name of a resource, which Kubernetes wants with a domain.
        assert "/" in container.get("resources", {}).get("accelerator", {"type": "/"})["type"]
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "MINIO_"))}
        variables |= seaweed.OFFLINE | {"KFP_POD_NAME": "pod", "KFP_POD_UID": "1"}  # v2/compiler/argocompiler/common.go
        for variable in container.get("env", ()):
            assert "://" not in variable["value"] or variable["value"] == SERVICE, f"no such host: {variable}"
            variables[variable["name"]] = variable["value"].replace(SERVICE, self._store)
        # Nothing else is played. A volume named `kfp-launcher` would clash with that of argocompiler/container.go.
        assert kubernetes.keys() <= {"secretAsEnv", "configMapAsEnv"}
        for secret in kubernetes.get("secretAsEnv", ()):
            variables |= {one["envVar"]: SECRETS[secret["secretName"]][one["secretKey"]] for one in secret["keyToEnv"]}
        for wish in kubernetes.get("configMapAsEnv", ()):
            held = self.config_maps.get(wish["configMapName"], {})
            present = [one for one in wish["keyToEnv"] if one["configMapKey"] in held or not wish.get("optional")]
            variables |= {one["envVar"]: held[one["configMapKey"]] for one in present}
        return variables

    def _launch(self, executor_input, container, environment, disk, launch):
        """v2/component/launcher_v2.go, executeV2."""
        inputs, outputs = (_single(executor_input[side]) for side in ("inputs", "outputs"))
        outputs[LOGS]["uri"] += "-0"  # qualifyExecutorLogsURI
        downloaded = [key for artifact in inputs.values() for key in self._download(artifact["uri"], disk)]
        for artifact in outputs.values():  # prepareOutputFolders
            _local(artifact["uri"], disk).parent.mkdir(parents=True, exist_ok=True)
        _local(outputs[LOGS]["uri"], disk).touch()  # getLogWriter
        # compileCmdAndArgs. Linux takes no argument of 128 KiB.
        command = [
            part.replace("{{$}}", json.dumps(executor_input)) for part in container["command"] + container["args"]
        ]
        assert max(len(part.encode()) for part in command) < 1 << 17
        launch(command, environment)
        # getExecutorOutputFile reads the pod's own disk, and takes no unknown field.
        written = pathlib.Path(executor_input["outputs"]["outputFile"])
        reported = json.loads(written.read_text()) if written.exists() else {}
        json_format.ParseDict(reported, protos.ExecutorOutput())
        for name, artifact in outputs.items():  # uploadOutputArtifacts and mergeRuntimeArtifacts
            changes = _single(reported).get(name, {})
            artifact |= {"uri": changes.get("uri") or artifact["uri"], "metadata": changes.get("metadata", {})}
            self._upload(artifact["uri"], disk)
        return Outcome({name: self._record(name, artifact) for name, artifact in outputs.items()}, downloaded)

    def _download(self, uri, disk):
        """v2/objectstore/object_store.go, DownloadBlob: all of an input, whether the task reads it or not."""
        bucket, _, prefix = uri.partition("://")[2].partition("/")
        pages = self._s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        keys = [entry["Key"] for page in pages for entry in page.get("Contents", ())]
        for key in keys:
            # Earlier versions fail on a neighbour with the same prefix, and all make a file of a folder's mark.
            assert key.startswith(f"{prefix}/") and not key.endswith("/"), key
            path = _local(uri, disk) / key.removeprefix(f"{prefix}/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self._s3.get_object(Bucket=bucket, Key=key)["Body"].read())
        return keys

    def _upload(self, uri, disk):
        """object_store.go, UploadBlob. An output need not be on the pod's disk."""
        bucket, _, prefix = uri.partition("://")[2].partition("/")
        local = _local(uri, disk)
        for path in filter(pathlib.Path.is_file, [local, *local.rglob("*")]):
            self._s3.put_object(Bucket=bucket, Key=prefix + str(path).removeprefix(str(local)), Body=path.read_bytes())

    def _record(self, name, artifact):
        """v2/metadata/client.go, RecordArtifact, and converter.go, toRuntimeArtifact."""
        kind = artifact["type"]
        assert kind.get("schemaTitle") or yaml.safe_load(kind["instanceSchema"])["title"]  # SchemaToArtifactType
        metadata = {"display_name": name, "store_session_info": json.dumps({"Provider": "minio", "Params": {}})}
        metadata |= {key: _stored(value) for key, value in artifact["metadata"].items()}
        return {"name": str(next(self._ids)), "uri": artifact["uri"], "metadata": metadata}


def _resolved_inputs(task, component, parameters, done):
    """v2/driver/resolve.go, resolveInputs."""
    values = {
        # The `constantValue` of schema 2.0 is "not implemented".
        name: parameters[how["componentInputParameter"]]
        if "runtimeValue" not in how
        else how["runtimeValue"]["constant"]
        for name, how in task["inputs"].get("parameters", {}).items()
    }
    for name, declared in component["inputDefinitions"].get("parameters", {}).items():
        assert declared["parameterType"] == "STRING" and isinstance(values[name], str)
    artifacts = {}
    for name, how in task["inputs"].get("artifacts", {}).items():
        source = how["taskOutputArtifact"]
        assert source["producerTask"] in task["dependentTasks"]
        recorded = done[source["producerTask"]].outputs[source["outputArtifactKey"]]
        # v2/metadata/client.go, GetOutputArtifactsByExecutionId, leaves the schema empty.
        artifacts[name] = {"artifacts": [recorded | {"type": {"instanceSchema": ""}}]}
    # Protobuf's JSON leaves out what is empty.
    return {name: part for name, part in (("parameterValues", values), ("artifacts", artifacts)) if part}


def _provisioned_outputs(component, folder, disk):
    """v2/driver/driver.go, provisionOutputs."""
    kinds = {name: declared["artifactType"] for name, declared in component["outputDefinitions"]["artifacts"].items()}
    kinds[LOGS] = {"schemaTitle": "system.Artifact"}
    artifacts = {name: {"name": name, "type": kind, "uri": f"{folder}/{name}"} for name, kind in kinds.items()}
    return {
        "artifacts": {name: {"artifacts": [artifact]} for name, artifact in artifacts.items()},
        "outputFile": str(_local(folder, disk) / "output_metadata.json"),
    }


def _stored(value):
    """v2/metadata/converter.go, StructValueToMLMDValue, which wraps what is nested and refuses null."""
    assert value is not None, "unknown/unsupported value type"
    if isinstance(value, (dict, list)):
        return {"struct" if isinstance(value, dict) else "list": value}
    return value if isinstance(value, str) else float(value)


def _local(uri, disk):
    """v2/component/launcher_v2.go, LocalPathForURI."""
    return disk / uri.replace("://", "/")


def _single(side):
    return {name: group["artifacts"][0] for name, group in side.get("artifacts", {}).items()}
