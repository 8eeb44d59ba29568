"""Other Beam runners give what the one in this process gives."""

import base64
import http.server
import io
import json
import os
import pathlib
import subprocess
import sys
import threading
import time
import zipfile

import portpicker
import pytest

from offnorm import OffnormError
from offnorm.data import parallel, sources
from offnorm.export.saved_model import batch
from offnorm.runtime.batch import batch_job
from offnorm.slides.outlining import steps
from tests import support
from tests.test_slides import outline, scored, slides  # noqa: F401


@pytest.fixture(scope="module", params=["processes", pytest.param("dask", marks=pytest.mark.thorough)])
def beam_args(request):
    if request.param == "processes":
        yield ["--direct_num_workers=2", "--direct_running_mode=multi_processing"]
        return
    address = f"tcp://127.0.0.1:{(port := portpicker.pick_unused_port())}"
    dask = [sys.executable, "-m", "dask"]
    commands = [
        [
            *dask,
            "scheduler",
            "--host",
            "127.0.0.1",
            "--port",
            str(port),
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
    ]
    commands += [
        [*dask, "worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"]
    ] * 2
    cluster = [subprocess.Popen(command, cwd="/", env=support.environment()) for command in commands]
    yield ["--runner=DaskRunner", f"--dask_client_address={address}"]
    for process in cluster:
        process.kill()


@pytest.mark.thorough
def test_data_prep_scoring_and_slides(beam_args, data, slides, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(sources, "UNIT_IMAGES", 8)
    monkeypatch.setattr("offnorm.runtime.batch.batch_job.UNIT", 4)
    results = {}
    for name, args in (("here", []), ("there", beam_args)):
        out = tmp_path / name
        train, test = support.prepare(data, out, beam_args=args)
        batch.score_files(
            batch_job.Request(str(slides / "run"), str(out), maps=True),
            batch_job.expand([str(data / "test")]),
            args or None,
        )
        (result,), _ = scored(slides, [slides / "sick.tiff"], out, args)
        splits = {
            split: list(part.examples.values(split)) for part in (train, test) for split in part.examples.summary.counts
        }
        results[name] = (
            splits,
            (out / "predictions.csv").read_text(),
            len(list((out / "maps").iterdir())),
            outline(out / "sick").wkt,
        )
    assert result.tiles > steps.RUN_TILES and outline(out / "sick").area > 0
    assert results["here"] == results["there"]


def test_data_prep_on_two_threads(data, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "UNIT_IMAGES", 8)
    assert "--direct_running_mode=multi_threading" in parallel.arguments(["--direct_num_workers=2"], images=40)
    one, two = (
        {split: list(part.examples.values(split)) for part in parts for split in part.examples.summary.counts}
        for parts in (support.prepare(data, tmp_path / str(n), beam_args=[f"--direct_num_workers={n}"]) for n in (1, 2))
    )
    assert one == two


def test_a_small_job_reaches_both_workers(beam_args, tmp_path):
    folder = str(tmp_path)

    def sign(_):
        time.sleep(0.2)
        pathlib.Path(folder, str(os.getpid())).touch()

    parallel.for_each(sign, range(40), beam_args, "Sign")
    assert len(list(tmp_path.iterdir())) == 2


class Master(http.server.BaseHTTPRequestHandler):
    """The routes of Flink's and Spark's REST APIs that Beam calls. It keeps the jar, and says that the job is done."""

    def do_GET(self):
        flink = {"status": {"id": "COMPLETED"}, "state": "FINISHED", "all-exceptions": []}
        self.answer(flink if self.path.startswith("/v1/jobs/7") else {"driverState": "FINISHED"})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/v1/jars/upload":
            self.server.jar = body[body.index(b"PK") : body.rindex(b"\r\n--")]
        elif self.path == "/v1/submissions/create":
            self.server.jar = pathlib.Path(json.loads(body)["appResource"].removeprefix("file:")).read_bytes()
        self.answer({"filename": "jars/beam.jar", "jobid": "7", "submissionId": "7"})

    def do_DELETE(self):
        self.answer({})

    def answer(self, reply):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


@pytest.mark.parametrize(("runner", "option"), [("Flink", "flink_master"), ("Spark", "spark_rest_url")])
def test_flink_and_spark_get_an_uber_jar_without_java(runner, option, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with zipfile.ZipFile(tmp_path / "server.jar", "w") as jar:
        jar.writestr("spark-version-info.properties", "version=3.5.0")
    given = [f"--runner={runner}Runner", "--sdk_container_image=ours"]
    given.append(f"--{runner.lower()}_job_server_jar={jar.filename}")
    with pytest.raises(OffnormError, match=f"needs Java to start {runner}.* --{option}=URL"):
        parallel.for_each(print, [1], given, "OurStep")
    with http.server.HTTPServer(("127.0.0.1", 0), Master) as master:
        threading.Thread(target=master.serve_forever, daemon=True).start()
        parallel.for_each(print, [1], [*given, f"--{option}=http://127.0.0.1:{master.server_port}"], "OurStep")
        master.shutdown()
    job = zipfile.ZipFile(io.BytesIO(master.jar)).read("BEAM-PIPELINE/pipeline/pipeline.json")
    components = json.loads(job)["components"]
    assert "OurStep" in {step["uniqueName"] for step in components["transforms"].values()}
    (environment,) = components["environments"].values()
    assert environment["urn"] == "beam:env:docker:v1" and base64.b64decode(environment["payload"]).endswith(b"ours")


def test_a_local_flink_gets_no_uber_jar():
    assert "--flink_submit_uber_jar" not in parallel.arguments(["--runner=FlinkRunner", "--flink_master=[local]"])
