import datetime
import http.server
import json
import os
import subprocess
import sys
import threading

import kubeflow
import pytest
from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions
from apache_beam.transforms import environments
from google.cloud import aiplatform_v1
from tfx.extensions.google_cloud_ai_platform import runner as vertex_runner
from tfx.extensions.google_cloud_ai_platform import training_clients

import offnorm
from offnorm.base import files
from offnorm.components.base import Task
from offnorm.config.by_component import PrepSettings
from offnorm.data import parallel
from offnorm.migrations import configs
from offnorm.pipeline import compiling, load_config, specs
from offnorm.pipeline.cli import parser
from offnorm.pipeline.commands import submit
from tests import support


def scores(model, data):
    return [found.score for found in model.predict(sorted(data.glob("test/*/*")))]


@pytest.mark.thorough
def test_the_compiled_spec_run_task_by_task_gives_the_local_model(data, model, tmp_path):
    arguments = ["--pipeline-root", tmp_path / "root", "--image", "offnorm:test", "--out", tmp_path / "spec.yaml"]
    assert (
        support.offnorm(
            "compile",
            data,
            *arguments,
        ).returncode
        == 0
    )
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]

    launched = []

    def launch(command):
        """A process for each task would spend most of its time importing, so only the first and the last get one."""
        launched.append(command)
        if len(launched) not in (1, 12):
            return kubeflow.in_this_process(command)
        result = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[-3000:]
        return None

    assert len(kubeflow.run(specs.read(str(tmp_path / "spec.yaml")), launch)) == 12
    assert scores(offnorm.load(tmp_path / "root/serving"), data) == pytest.approx(scores(model, data), rel=1e-4)


@pytest.mark.thorough
def test_data_and_root_on_a_remote_scheme_with_the_trainer_as_a_custom_job(data, plugin_model, tmp_path, monkeypatch):
    files.copy(str(data), "ram://bucket/data")
    settings = [*support.PLUGIN_SETTINGS, "pipeline.vertex_job={project: p, region: r, accelerator: NVIDIA_L4}"]
    config = load_config(None, None, settings, data="ram://bucket/data", root="ram://bucket/root")
    jobs = []

    def launch_job(project, training_job, **_):
        from tfx.scripts import run_executor

        jobs.append(aiplatform_v1.CustomJob(training_job))
        command = jobs[0].job_spec.worker_pool_specs[0].container_spec.command
        run_executor.main(run_executor.parse_flags(list(command[2:])))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(training_clients.VertexJobClient, "create_client", lambda self: None)
    monkeypatch.setattr(vertex_runner, "_launch_cloud_training", launch_job)
    spec = compiling.compile_job(config, "offnorm:test", "2.0")["pipelineSpec"]
    kubeflow.run(spec, kubeflow.in_this_process)
    assert not list(tmp_path.iterdir())
    assert jobs[0].job_spec.scheduling.timeout == datetime.timedelta(days=7)
    (pool,) = jobs[0].job_spec.worker_pool_specs
    assert (pool.machine_spec.accelerator_type.name, pool.container_spec.image_uri) == ("NVIDIA_L4", "offnorm:test")
    local = offnorm.load(plugin_model)
    assert scores(offnorm.load("ram://bucket/root/serving"), data) == pytest.approx(scores(local, data), rel=1e-4)


def test_resources_beam_arguments_and_caching_in_the_spec():
    settings = ["pipeline.resources.ReconstructionTrainer={cpu: 8, memory_gb: 32, accelerator: NVIDIA_L4}"]
    settings.append("pipeline.beam_args=[--runner=FlinkRunner]")
    spec = compiling.compile_job(load_config(None, None, settings, data="ram://d", root="ram://r"), "offnorm:test")[
        "pipelineSpec"
    ]
    containers = {
        name.removesuffix("_executor"): value["container"]
        for name, value in spec["deploymentSpec"]["executors"].items()
    }
    resources = containers["ReconstructionTrainer"]["resources"]
    assert (resources["cpuLimit"], resources["memoryLimit"], resources["accelerator"]["type"]) == (8, 32, "NVIDIA_L4")
    assert containers["DataPrep"]["args"][-2:] == ["--runner=FlinkRunner", "--sdk_container_image=offnorm:test"]
    assert "--environment_config=offnorm:test" in containers["DataPrep"]["args"]
    assert {name: container["env"] for name, container in containers.items() if "env" in container} == {
        "ReconstructionTrainer": [{"name": "OFFNORM_REQUIRE_GPU", "value": "1"}]
    }
    uncached = {
        name for name, task in spec["root"]["dag"]["tasks"].items() if not task["cachingOptions"]["enableCache"]
    }
    assert uncached == {"DataPrep", "EvalDataPrep", "Evaluator", "Pusher"}
    with pytest.raises(offnorm.OffnormError, match="no component 'trainer'"):
        compiling.compile_job(
            load_config(None, None, ["pipeline.resources.Trainer.cpu=1"], data="ram://d", root="ram://r"), "i"
        )


@pytest.fixture
def service():
    """A loopback server that records what is posted to it, and says yes."""
    posted = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(
                json.dumps({"name": "job", "run_id": "7", "experiment_id": "1", "multi_user": False}).encode()
            )

        def do_POST(self):
            posted.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.do_GET()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", posted
        server.shutdown()


@pytest.mark.parametrize(("name", "version"), [("spec.json", "2.1"), ("spec.yaml", "2.0")])
def test_submit_sends_the_spec_with_fingerprints(name, version, service, data, tmp_path):
    (address, posted), file = service, str(tmp_path / name)
    specs.write(compiling.compile_job(load_config(data=data, root="ram://root"), "offnorm:test", version), file)
    submit.run(parser().parse_args(["submit", file, "--project", "p", "--region", "r", "--endpoint", address]), None)
    path, job = posted[-1]
    assert path.startswith("/v1/projects/p/locations/r/pipelineJobs?")
    assert job["pipelineSpec"]["root"]["dag"]["tasks"]["DataPrep"]["cachingOptions"]["enableCache"]
    assert job["runtimeConfig"]["gcsOutputDirectory"] == "ram://root/tfx"
    submit.run(parser().parse_args(["submit", file, "--host", address]), None)
    path, run = posted[-1]
    parameters = run["runtime_config"]["parameters"]
    assert path.endswith("/runs") and len(run["pipeline_spec"]["components"]) == 12
    assert parameters["data"] == str(data) and len(parameters["training_fingerprint"]) == 24
    assert parameters["training_fingerprint"] in json.dumps(job["runtimeConfig"])


def test_submit_gives_kubeflow_the_secret_and_vertex_the_account(service, data, tmp_path):
    (address, posted), file = service, str(tmp_path / "spec.yaml")
    specs.write(compiling.compile_job(load_config(data=data, root="minio://mlpipeline/offnorm"), "i"), file)
    submit.run(parser().parse_args(["submit", file, "--host", address]), None)
    sent = posted[-1][1]["pipeline_spec"]
    containers = sent["pipeline_spec"]["deploymentSpec"]["executors"]
    wishes = sent["platform_spec"]["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
    assert wishes.keys() == containers.keys()
    for name, executor in containers.items():
        (secret,) = wishes[name]["secretAsEnv"]
        assert secret["secretName"] == "mlpipeline-minio-artifact"
        assert {"secretKey": "secretkey", "envVar": "MINIO_SECRET_KEY"} in secret["keyToEnv"]
        assert executor["container"]["env"] == [
            {"name": "MINIO_ENDPOINT", "value": "http://minio-service.kubeflow:9000"}
        ]
    to_vertex = ["submit", file, "--project", "p", "--region", "r", "--endpoint", address, "--service-account", "me"]
    with pytest.raises(offnorm.OffnormError, match="Vertex needs a gs:// root"):
        submit.run(parser().parse_args(to_vertex), None)

    config = load_config(None, None, ["pipeline.vertex_job={project: p, region: r}"], data=data, root="ram://root")
    specs.write(compiling.compile_job(config, "i"), file)
    submit.run(parser().parse_args(to_vertex), None)
    trainer = posted[-1][1]["pipelineSpec"]["root"]["dag"]["tasks"]["ReconstructionTrainer"]
    described = json.loads(trainer["inputs"]["parameters"]["vertex_job"]["runtimeValue"]["constant"])
    assert described["job"]["job_spec"]["service_account"] == "me"


def test_a_specs_settings_are_migrated_and_newer_ones_refused():
    config = load_config(None, None, ["data.max_unreadable=0.25"], data="ram://d", root="ram://r")
    spec = compiling.compile_job(config, "i")["pipelineSpec"]
    value = spec["root"]["dag"]["tasks"]["DataPrep"]["inputs"]["parameters"]["settings"]["runtimeValue"]
    old = json.loads(value["constant"])
    assert old.pop("settings_version") == configs.VERSION
    value["constant"] = json.dumps(old | {"roi": None})  # a key that only a migration can take away
    assert specs.data_settings(spec).max_unreadable == 0.25
    assert Task({}, {"settings": value["constant"]}).settings(PrepSettings).data.max_unreadable == 0.25
    with pytest.raises(offnorm.OffnormError, match="from a newer offnorm"):
        Task({}, {"settings": json.dumps({"settings_version": configs.VERSION + 1})}).settings(PrepSettings)


@pytest.mark.parametrize(
    ("given", "image"),
    [
        (["--runner=FlinkRunner", "--sdk_container_image=ours"], "ours"),
        (["--runner", "SparkRunner", "--sdk_container_image", "ours", "--environment_type=DOCKER"], "ours"),
        (["--runner=PortableRunner", "--environment_config=theirs"], "theirs"),
        (["--runner=FlinkRunner", "--environment_config=theirs", "--sdk_container_image=ours"], "theirs"),
    ],
)
def test_flink_and_spark_start_workers_from_the_image(given, image, monkeypatch):
    monkeypatch.setattr(environments, "python_sdk_dependencies", lambda _: [])  # which would run pip
    options = PipelineOptions(parallel.arguments(parallel.for_tfx(given))).view_as(PortableOptions)
    assert environments.Environment.from_options(options).container_image == image
