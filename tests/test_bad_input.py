import resource
import struct
import subprocess
import sys
import zlib

import pytest

from offnorm.base import outputs
from offnorm.pipeline import run_folder
from tests import in_process, support


def test_problems_are_said_before_any_long_work(data, tmp_path):
    (tmp_path / "empty").mkdir()
    support.write_images(tmp_path / "few", ["a.png", "b.png"])
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    for arguments, words in (
        ([tmp_path / "nowhere"], ["nowhere", "does not exist"]),
        ([tmp_path / "empty"], ["empty", "no images"]),
        ([tmp_path / "few"], ["2 normal training images", "at least 5"]),
        ([data, "--set", "sead=1"], ["Did you mean 'seed'"]),
        ([data, "--set", "image.roi=gone.png"], ["image.roi", "gone.png"]),
        ([data, "--config", "gone.yaml"], ["gone.yaml", "does not exist"]),
    ):
        support.one_message(in_process.outcome("train", *arguments, "--out", tmp_path / "run"), *words)
        assert not (tmp_path / "run").exists()
    without_weights = support.offnorm("train", data, "--out", tmp_path / "run", env=offline)
    support.one_message(without_weights, "facebook/dinov2-small", "reconstructor.backbone.weights")
    assert not (tmp_path / "run").exists()
    support.one_message(
        in_process.outcome("predict", tmp_path / "empty", data, "--out", tmp_path / "out"), "holds no model"
    )
    support.one_message(support.offnorm("train", data), "--out")


def test_out_never_destroys_files_that_are_not_ours(data, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    support.one_message(
        in_process.outcome("train", data, "--out", tmp_path, "--preset", "gan"), "config.yaml", "did not write"
    )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_second_run_on_the_same_folder_is_refused(data, tmp_path):
    with outputs.claim(str(tmp_path), run_folder.NAMES):
        support.one_message(in_process.outcome("train", data, "--out", tmp_path, "--preset", "gan"), "already running")


def giant_png():
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", 13_000, 13_000, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(bytes(9999))) + chunk(b"IEND", b"")
    )


IMAGE = "from offnorm.runtime.images.reading import read; read(path)"
CONFIG = "from offnorm.pipeline import load_config; load_config(file=path)"
MANIFEST = "from offnorm.runtime.datasets.manifest import read_manifest; read_manifest(path)"
ANNOTATION = "from offnorm.slides.reading.annotations import read; read(path, 9, 9)"
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(25))
TOO_MUCH = {
    "pixels.png": (IMAGE, giant_png(), "over 150,000,000 pixels"),
    "size.png": (IMAGE, 3 << 30, "over the limit of 1,024 MiB"),
    "size.csv": (MANIFEST, 3 << 30, "over the limit of 512 MiB"),
    "deep.jsonl": (MANIFEST, b'{"a":' * 100_000, "nested too deeply"),
    "deep.yaml": (CONFIG, b"[" * 500_000, "nested more than 32"),
    "laughs.yaml": (CONFIG, LAUGHS.encode(), "expands to over"),
    "deep.geojson": (ANNOTATION, b"[" * 5_000_000, "nested too deeply"),
    "deep.xml": (ANNOTATION, b"<Annotations>" * 500_000, "nested more than 32"),
    "entity.xml": (
        ANNOTATION,
        b'<!DOCTYPE a [<!ENTITY b SYSTEM "neighbour.txt">]><Annotations>&b;</Annotations>',
        "never read",
    ),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_past_a_limit_a_file_is_refused_within_little_memory_and_time(name, tmp_path):
    call, content, said = TOO_MUCH[name]
    with open(tmp_path / name, "wb") as file:
        file.truncate(content) if isinstance(content, int) else file.write(content)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (600 << 20, 600 << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    script = f"import sys, offnorm\npath = sys.argv[1]\ntry: {call}\nexcept offnorm.OffnormError as error: print(error)"
    result = subprocess.run(
        [sys.executable, "-c", script, tmp_path / name],
        preexec_fn=cap,
        capture_output=True,
        text=True,
        cwd="/",
        env=support.environment(OPENBLAS_NUM_THREADS="1"),
    )
    assert said in result.stdout, result.stderr
