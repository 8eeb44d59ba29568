"""The trainer as a Vertex custom job, through Google's client and a loopback server."""

import datetime
import http.server
import json
import signal
import threading
import time
import types
import urllib.parse

import containers
import pytest
import vertex
from google.auth import credentials
from google.cloud import aiplatform_v1
from tfx.scripts import run_executor

import offnorm
from offnorm import OffnormError
from offnorm.base import files
from offnorm.components import artifacts, vertex_job
from offnorm.pipeline import compiling, load_config, machines, specs
from tests import support

JOB = "pipeline.vertex_job={project: p, region: r, accelerator: NVIDIA_L4}"
JOBS = "projects/p/locations/r/customJobs"


class Jobs(http.server.BaseHTTPRequestHandler):
    """Each question about a running job calls the server's `work`, which returns the job's next state."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.name == JOBS:
            name = f"{JOBS}/{len(self.server.jobs)}"
            assert all(job["state"] in ("JOB_STATE_CANCELLED", "JOB_STATE_FAILED") for job in self.server.jobs.values())
            self.server.jobs[name] = body | {"name": name, "state": "JOB_STATE_RUNNING"}
            self.answer(self.server.jobs[name])
        else:
            self.server.jobs[self.name.removesuffix(":cancel")]["state"] = "JOB_STATE_CANCELLING"
            self.answer({})

    def do_GET(self):
        if self.name == JOBS:
            (wanted,) = urllib.parse.parse_qs(urllib.parse.urlsplit(self.path).query)["filter"]
            label, value = wanted.removeprefix("labels.").split("=")
            self.answer({"customJobs": [job for job in self.server.jobs.values() if job["labels"][label] == value]})
            return
        job = self.server.jobs[self.name]
        job["state"] = "JOB_STATE_CANCELLED" if job["state"] == "JOB_STATE_CANCELLING" else self.server.work(job)
        self.answer(job)

    @property
    def name(self):
        return urllib.parse.urlsplit(self.path).path.removeprefix("/v1/")

    def answer(self, reply):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


@pytest.fixture
def service(monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Jobs) as server:
        server.jobs, server.work = {}, lambda _: "JOB_STATE_RUNNING"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        client = aiplatform_v1.JobServiceClient(
            credentials=credentials.AnonymousCredentials(),
            transport="rest",
            client_options={"api_endpoint": f"http://127.0.0.1:{server.server_port}"},
        )
        monkeypatch.setattr(vertex_job, "connect", lambda region: client)
        monkeypatch.setattr(vertex_job, "POLL_S", 0)
        yield server
        server.shutdown()


def run_task(attempt=1):
    output = artifacts.TrainedReconstructor()
    output.uri = f"ram://root/run/task-{attempt}/reconstructor"
    described = machines.custom_job(load_config(None, None, [JOB]).pipeline.vertex_job, "image")
    vertex_job.run("some.Executor", {}, {"reconstructor": [output]}, {"vertex_job": described})


def states(service):
    return [job["state"].removeprefix("JOB_STATE_") for job in service.jobs.values()]


def test_a_task_that_is_told_to_stop_cancels_its_job_first(service, monkeypatch):
    # Handed to Python's handler, since a real SIGTERM ends a worker of pytest-xdist that has run other tests.
    monkeypatch.setattr(signal, "raise_signal", lambda number: signal.getsignal(number)(number, None))
    clock = types.SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: signal.raise_signal(signal.SIGTERM))
    monkeypatch.setattr(vertex_job, "time", clock)
    at_the_end = []
    before = signal.signal(signal.SIGTERM, lambda *_: at_the_end.extend(states(service)))
    try:
        with pytest.raises(OffnormError, match="it was cancelled"):
            run_task()
    finally:
        signal.signal(signal.SIGTERM, before)
    assert at_the_end == ["CANCELLING"]


def test_a_task_cancels_its_job_before_vertex_ends_the_task(service, monkeypatch):
    assert datetime.timedelta(days=7).total_seconds() > vertex_job.LONGEST_WAIT_S
    monkeypatch.setattr(vertex_job, "LONGEST_WAIT_S", 0)
    with pytest.raises(OffnormError, match="resumes from the last checkpoint"):
        run_task()
    assert states(service) == ["CANCELLING"]


def test_a_retry_ends_the_job_that_a_killed_task_left(service):
    service.work = lambda job: job.update(error={"message": "out of memory"}) or "JOB_STATE_FAILED"
    with pytest.raises(OffnormError, match=rf"{JOBS}/0 did not finish \(out of memory\)"):
        run_task()
    service.jobs[f"{JOBS}/0"]["state"] = "JOB_STATE_RUNNING"
    service.work = lambda _: "JOB_STATE_SUCCEEDED"
    run_task(attempt=2)
    assert states(service) == ["CANCELLED", "SUCCEEDED"]


@pytest.mark.parametrize(("hours", "retries", "each"), [(168, 0, 168), (200, 1, 100), (336, 1, 168), (360, 2, 120)])
def test_more_than_seven_days_are_shared_among_attempts(hours, retries, each):
    settings = [JOB, f"pipeline.vertex_job.timeout_hours={hours}"]
    spec = compiling.compile_job(load_config(None, None, settings, data="ram://d", root="ram://r"), "i")["pipelineSpec"]
    task = spec["root"]["dag"]["tasks"][specs.TRAINER]
    described = json.loads(task["inputs"]["parameters"]["vertex_job"]["runtimeValue"]["constant"])
    assert described["job"]["job_spec"]["scheduling"]["timeout"] == {"seconds": each * 3600}
    assert task.get("retryPolicy") == ({"maxRetryCount": retries} if retries else None)


@pytest.mark.thorough
def test_data_and_root_on_a_remote_scheme_give_the_local_model(service, data, plugin_model, tmp_path, monkeypatch):
    def train(job):
        command = job["jobSpec"]["workerPoolSpecs"][0]["containerSpec"]["command"]
        assert command[:3] == ["python", "-m", run_executor.__name__]
        run_executor.main(run_executor.parse_flags(command[3:]))
        return "JOB_STATE_SUCCEEDED"

    service.work = train
    files.copy(str(data), "ram://bucket/data")
    settings = [*support.PLUGIN_SETTINGS, JOB]
    config = load_config(None, None, settings, data="ram://bucket/data", root="ram://bucket/root")
    monkeypatch.chdir(tmp_path)
    vertex.run(compiling.compile_job(config, "offnorm:test", "2.0")["pipelineSpec"], containers.in_this_process)
    assert not list(tmp_path.iterdir())
    (job,) = (aiplatform_v1.CustomJob.from_json(json.dumps(job)) for job in service.jobs.values())
    assert job.job_spec.scheduling.timeout == datetime.timedelta(days=7)
    (pool,) = job.job_spec.worker_pool_specs
    assert (pool.machine_spec.accelerator_type.name, pool.container_spec.image_uri) == ("NVIDIA_L4", "offnorm:test")
    images = sorted(data.glob("test/*/*"))
    served, local = (
        [one.score for one in offnorm.load(model).predict(images)]
        for model in ("ram://bucket/root/serving", plugin_model)
    )
    assert served == pytest.approx(local, rel=1e-4)
