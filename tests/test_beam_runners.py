"""Other Beam runners give what the one in this process gives."""

import os
import pathlib
import subprocess
import sys
import time

import portpicker
import pytest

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
