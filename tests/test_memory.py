"""A valid image that does not fit in memory is never called damaged."""

import subprocess
import sys

import pytest
from PIL import Image

from offnorm.base import files
from offnorm.base.errors import OUT_OF_MEMORY
from offnorm.runtime.images import properties
from offnorm.runtime.model.onnx_model import load
from offnorm.runtime.model.onnx_scorer import OnnxScorer
from tests import red_model

UNDER_A_CAP = """
import resource, sys
from offnorm.runtime.model.onnx_model import load
model = load(sys.argv[1], threads=1)
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
for spare, path in zip((100e6, 500e6, 500e6), sys.argv[2:]):
    resource.setrlimit(resource.RLIMIT_AS, (in_use + int(spare), -1))
    print(model.predict(path)[0].error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_under_a_cap_the_reader_and_the_engine_say_so_and_the_next_image_is_scored(tmp_path):
    huge, small = tmp_path / "huge.png", tmp_path / "small.png"
    Image.new("L", (12_000, 12_000)).save(huge, compress_level=1)
    small.write_bytes(red_model.file())
    command = [sys.executable, "-c", UNDER_A_CAP, red_model.write(tmp_path / "model"), huge, huge, small]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.splitlines() == [OUT_OF_MEMORY, OUT_OF_MEMORY, "None"], result.stderr


@pytest.mark.parametrize(
    "owner, name, error",
    [
        (files, "read", MemoryError()),
        (Image, "open", OSError("out of memory when reading image file")),
        (properties, "position", MemoryError()),
        (OnnxScorer, "score", RuntimeError("Failed to allocate 576000000 bytes of memory")),
    ],
)
def test_each_step_names_memory(owner, name, error, tmp_path, monkeypatch):
    model = load(red_model.write(tmp_path))
    (tmp_path / "a.png").write_bytes(red_model.file())

    def fail(*_, **__):
        raise error

    monkeypatch.setattr(owner, name, fail)
    (found,) = model.predict(tmp_path / "a.png")
    assert found.is_anomaly and found.error == OUT_OF_MEMORY
