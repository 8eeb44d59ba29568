"""From `offnorm compile` to a released model, on a double of Kubeflow that follows its source."""

import collections
import json
import os
import signal
import socket
from unittest import mock

import containers
import kubeflow
import pytest
import seaweed
import yaml

import offnorm
from offnorm import OffnormError
from offnorm.base import files
from offnorm.engine import checkpoints
from offnorm.pipeline import compiling, load_config, s3_access
from offnorm.pipeline.cli import parser
from offnorm.pipeline.commands import compile as compile_command
from offnorm.pipeline.commands import submit
from offnorm.storage import s3
from tests import support

OWN = f"{kubeflow.BUCKET}/private/{kubeflow.NAMESPACE}"
DATA = f"minio://{OWN}/data"
SERVING = f"{kubeflow.DEFAULT_ROOT}/offnorm/serving"


@pytest.fixture
def api():
    with kubeflow.api_server() as address_and_runs:
        yield address_and_runs


@pytest.fixture
def cluster(data, tmp_path_factory, monkeypatch):
    """With the data in its store, which this process reaches as a user does through a forwarded port."""
    with seaweed.server(tmp_path_factory.mktemp("seaweedfs"), {kubeflow.KEYS: kubeflow.ACTIONS}) as store:
        seaweed.point_at(store, "minio", monkeypatch, kubeflow.KEYS)
        seaweed.client(store).create_bucket(Bucket=kubeflow.BUCKET)
        files.copy(str(data), DATA)
        yield kubeflow.Cluster(store, tmp_path_factory.mktemp("pods"))


@pytest.fixture
def compiled(tmp_path):
    def compile_to_file(*arguments, data=DATA, name="spec.yaml"):
        file = str(tmp_path / name)
        compile_command.run(parser().parse_args(["compile", data, "--image", "i", "--out", file, *arguments]), None)
        return file

    return compile_to_file


def submitted(file, api, *arguments, namespace=kubeflow.NAMESPACE):
    address, runs = api
    where = ["--host", address, *(["--namespace", namespace] if namespace else [])]
    submit.run(parser().parse_args(["submit", file, *where, *arguments]), None)
    return runs[-1]


def assert_serves_the_local_model(folder, data, plugin_model):
    images = sorted(data.glob("test/*/*"))
    served, local = ([one.score for one in offnorm.load(model).predict(images)] for model in (folder, plugin_model))
    assert served == pytest.approx(local, rel=1e-4)


def test_a_spec_with_no_settings_finishes_and_each_task_fetches_only_its_splits(
    cluster, api, compiled, data, plugin_model, tmp_path_factory, monkeypatch
):
    file, read, splits = compiled(*support.PLUGIN), [], collections.defaultdict(set)
    reading = s3.S3Store.reading
    monkeypatch.setattr(s3.S3Store, "reading", lambda store, path: read.append(path) or reading(store, path))

    def launch(command, environment):
        read.clear()
        containers.in_this_process(command, environment)
        task = json.loads(command[command.index("--json_serialized_invocation_args") + 1])["outputs"]["outputFile"]
        for path in read:
            if "/examples/Split-" in path:
                splits[task.split("/")[-3]].add(path.split("/")[-2].removeprefix("Split-"))

    monkeypatch.chdir(empty := tmp_path_factory.mktemp("empty"))
    done = cluster.finish(submitted(file, api), launch)
    assert_serves_the_local_model(SERVING, data, plugin_model)
    assert not list(empty.iterdir())
    assert not [key for outcome in done.values() for key in outcome.downloaded if "tfrecord" in key]
    assert splits == {
        "ReconstructionTrainer": {"reconstruction"},
        "ErrorDistributionTrainer": {"error_distribution"},
        "ThresholdTrainer": {"threshold"},
        "Evaluator": {"eval"},
    }
    for artifact in (artifact for outcome in done.values() for artifact in outcome.outputs.values()):
        place = artifact["metadata"].get("stored_at", artifact["uri"])
        assert files.exists(place), artifact
    keys = s3.S3Store("minio").tree(kubeflow.DEFAULT_ROOT)
    assert any("/offnorm/checkpoints/" in key and "/tensorboard/events" in key for key in keys)
    assert not [key for key in keys if "/." in key]

    again = cluster.finish(submitted(file, api), containers.in_this_process)
    assert {name for name, outcome in again.items() if not outcome.cached} == {"Evaluator", "Pusher"}
    # By its objects, since SeaweedFS lists an emptied folder for a while.
    assert {key.split("/serving/")[1].split("/")[0] for key in s3.S3Store("minio").tree(SERVING)} == {"1"}


@pytest.mark.thorough
def test_every_task_runs_in_a_fresh_process_and_a_killed_trainer_resumes(
    cluster, api, data, plugin_model, tmp_path, monkeypatch
):
    """Through the real commands, with the root and the store named."""
    root, file = f"s3://{OWN}/root", tmp_path / "spec.yaml"
    settings = [*support.PLUGIN_SETTINGS, "training.callbacks=[user_code:SignalAtStep]"]
    settings.append("training.checkpoints.every_steps=5")
    settings.append(f"pipeline.s3={{endpoint: '{kubeflow.SERVICE}', secret: mlpipeline-minio-artifact}}")
    for arguments in (
        ["compile", DATA, "--pipeline-root", root, "--image", "i", "--out", file, *support.as_flags(settings)],
        ["submit", file, "--host", api[0], "--namespace", kubeflow.NAMESPACE],
    ):
        result = support.offnorm(*arguments)
        assert result.returncode == 0, result.stderr
    logs = []

    def launch(command, environment):
        if "offnorm.components.reconstruction_trainer.Executor" in command:
            killed = containers.process(command, environment | {"SIGNAL": "SIGKILL", "AT_STEP": "11"})
            assert killed.returncode == -signal.SIGKILL, killed.stderr[-3000:]
        result = containers.process(command, environment)
        assert result.returncode == 0, result.stderr[-3000:]
        logs.append(result.stderr)

    cluster.finish(api[1][-1], launch)
    assert len(logs) == 11 and "Resuming from step 10." in "".join(logs)
    same_root = f"minio://{OWN}/root"
    assert_serves_the_local_model(f"{same_root}/serving", data, plugin_model)
    assert checkpoints.find("latest", f"{same_root}/checkpoints", "start_from").marker.ends_stage


@pytest.mark.thorough
def test_a_task_that_is_given_bad_input_ends_with_one_line(cluster, api, compiled):
    run = submitted(compiled(data=f"minio://{OWN}/absent"), api, "--no-fingerprint")
    with pytest.raises(AssertionError, match=f"error: .*{OWN}/absent") as failed:
        cluster.finish(run, containers.in_a_new_process)
    assert "Traceback" not in str(failed.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--spec-version", "2.0"], "takes only schema 2.1"),
        (["--pipeline-root", "minio://mlpipeline/offnorm"], f"Put --pipeline-root under minio://{OWN}/"),
        (["--set", "pipeline.serving_dir=minio://mlpipeline/private/other/served"], "Put pipeline.serving_dir under"),
        (["--set", "pipeline.resources.Evaluator.accelerator=NVIDIA_L4"], "Evaluator.accelerator=nvidia.com/gpu"),
    ],
)
def test_submit_refuses_what_kubeflow_would(arguments, message, api, compiled):
    with pytest.raises(OffnormError, match=message):
        submitted(compiled(*arguments), api, "--no-fingerprint")
    assert not api[1]


def test_only_a_kubeflow_of_several_users_limits_the_folders(api, compiled):
    file = compiled("--pipeline-root", "minio://mlpipeline/offnorm")
    with pytest.raises(OffnormError, match="Add --namespace"):
        submitted(file, api, "--no-fingerprint", namespace=None)
    with pytest.raises(OffnormError, match="Put the data under"):
        submitted(compiled(name="other.yaml"), api, "--no-fingerprint", "--data", "minio://mlpipeline/parts")
    with kubeflow.api_server(multi_user=False) as single:
        assert submitted(file, single, "--no-fingerprint", namespace=None).root == "minio://mlpipeline/offnorm/tfx"


def test_vertex_needs_a_root_of_its_own(compiled):
    with pytest.raises(OffnormError, match="Add --pipeline-root"):
        compiled(name="job.json")
    with pytest.raises(OffnormError, match="Name a gs:// --pipeline-root"):
        compiled("--set", "pipeline.vertex_job={project: p, region: r}")
    for file, has in ((compiled(), "none"), (compiled("--pipeline-root", "s3://b/r", name="s3.yaml"), "one on S3")):
        with pytest.raises(OffnormError, match=f"Vertex needs a gs:// root, and .* has {has}"):
            submit.run(parser().parse_args(["submit", file, "--project", "p", "--region", "r"]), None)


def test_tasks_that_read_the_users_images_are_not_cached():
    settings = [f"pipeline.adapt_to=minio://{OWN}/new", f"pipeline.learn_from=minio://{OWN}/verdicts"]
    spec = compiling.compile_job(load_config(None, None, settings, data=DATA), "i")["pipelineSpec"]
    tasks = spec["root"]["dag"]["tasks"]
    assert not any(tasks[name]["cachingOptions"]["enableCache"] for name in ("Adapter", "Learner"))


@pytest.mark.thorough
def test_tasks_go_to_the_configured_server_unless_one_is_named(cluster, api, compiled):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        other = f"127.0.0.1:{deaf.getsockname()[1]}"
        providers = {"minio": {"default": {"endpoint": other, "disableSSL": True}}}
        cluster.config_maps["kfp-launcher"]["providers"] = yaml.safe_dump(providers)
        absent = f"minio://{OWN}/absent"
        with pytest.raises(OffnormError, match="absent does not exist"):
            named = compiled("--set", f"pipeline.s3.endpoint={kubeflow.SERVICE}", data=absent)
            cluster.finish(submitted(named, api, "--no-fingerprint"), containers.in_this_process)
        with pytest.raises(OSError, match=other):
            cluster.finish(submitted(compiled(data=absent), api, "--no-fingerprint"), containers.in_this_process)


PROVIDERS = {
    "minio": {
        "default": {"endpoint": "store.example:9000", "disableSSL": True, "region": "minio"},
        "overrides": [
            {"bucketName": "b", "keyPrefix": "secure", "endpoint": "secure.example", "disableSSL": False},
            {"bucketName": "b", "endpoint": "", "region": "north"},
        ],
    },
    "s3": {"default": {"endpoint": "s3.amazonaws.com", "region": "eu-west-1"}},
}


@pytest.mark.parametrize(
    ("root", "variables"),
    [
        ("minio://a/secure/x", {"MINIO_ENDPOINT": "http://store.example:9000", "AWS_DEFAULT_REGION": "minio"}),
        ("minio://b/secure/x", {"MINIO_ENDPOINT": "https://secure.example", "AWS_DEFAULT_REGION": "minio"}),
        ("minio://b/x", {"MINIO_ENDPOINT": "http://store.example:9000", "AWS_DEFAULT_REGION": "north"}),
        ("s3://a/x", {"AWS_DEFAULT_REGION": "eu-west-1"}),
        ("ram://a/x", {}),
    ],
)
def test_a_task_uses_the_server_that_the_launcher_does(root, variables):
    """The cases follow v2/config/s3.go, ProvideSessionInfo."""
    given = {s3_access.PROVIDERS: yaml.safe_dump(PROVIDERS)}
    with mock.patch.dict(os.environ, given, clear=True):
        s3_access.follow_launcher(root)
        assert dict(os.environ) == given | variables
