import http.server
import json
import threading

import containers
import kubeflow
import pytest
import vertex
from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions
from apache_beam.transforms import environments

import offnorm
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
    assert len(vertex.run(specs.read(str(tmp_path / "spec.yaml")), containers.in_this_process)) == 12
    assert scores(offnorm.load(tmp_path / "root/serving"), data) == pytest.approx(scores(model, data), rel=1e-4)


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
        def do_POST(self):
            posted.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"name": "job"}')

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
    assert len(job["pipelineSpec"]["components"]) == 12
    runtime = job["runtimeConfig"]
    sent = runtime.get("parameterValues") or {key: one["stringValue"] for key, one in runtime["parameters"].items()}
    assert sent["data"] == str(data) and len(sent["training_fingerprint"]) == 24
    if version == "2.1":
        with kubeflow.api_server(multi_user=False) as (host, runs):
            submit.run(parser().parse_args(["submit", file, "--host", host]), None)
        assert runs[0].parameters == sent and runs[0].spec["components"] == job["pipelineSpec"]["components"]


def test_submit_gives_a_custom_job_the_pipelines_account(service, data, tmp_path):
    (address, posted), file = service, str(tmp_path / "spec.yaml")
    to_vertex = ["submit", file, "--project", "p", "--region", "r", "--endpoint", address, "--service-account", "me"]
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
