"""What the `make_*.py` scripts share. It runs under a release's code, and never under today's."""

import os
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import safetensors.numpy
import yaml

from offnorm.config import Config
from offnorm.config.base import choices
from offnorm.engine import Callback

HERE = Path(__file__).parent.absolute()
WORK = Path("/tmp/offnorm-release")  # runs record where their data was
STOP_AT = 8  # of 18 steps, in the middle of the fade

GAN = """
preset: gan
image: {size: 8}
reconstructor:
  gan: {filters: [6, 4], latent: 5, batch_size: 4, epochs: 2, max_steps: 6, losses: {penalty_every: 1}}
training:
  steps_per_call: 1
  log: {tensorboard: false}
export:
  outputs: [reconstruction, latent, error, pixel_flags]
"""
# For the settings whose defaults are empty, and those whose other values would contradict each other.
UNUSUAL = """
preset: gan
data: {group_pattern: '^lot-(\\d+)', class_pattern: '^[ab]', slides: {mpp: 0.5, include: /data/include}}
image: {size: 32, roi: /data/roi.png, mpp: 0.25, tiling: true}
reconstructor:
  kind: gan
  options: {colour: red}
  gan: {filters: [8, 8, 4, 4], skips: [true, false], max_steps: [5, 6], critic: {part_rates: {down: 1.0e-5}}}
training: {warm_start: /data/other-run, callbacks: ['my_module:MyCallback']}
distribution: {channel_weights: [2, 1]}
threshold: {confidence: 0.9}
export: {outputs: [error]}
evaluation: {min_recall: 0.5, max_auroc_drop: null}
pipeline:
  beam_args: [--direct_num_workers=2]
  resources: {dataprep: {cpu: 8, memory_gb: 16}}
  vertex_job: {project: my-project, region: europe-west4}
"""


class Stop(Callback):
    def on_steps(self, position, losses, images_per_s):
        if position.run_step == STOP_AT:
            os.kill(os.getpid(), signal.SIGTERM)


def begin():
    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir()
    os.chdir(WORK)


def command(line, status=0, program="offnorm.pipeline"):
    environment = os.environ | {"PYTHONPATH": str(HERE), "NO_GCE_CHECK": "true"}
    done = subprocess.run([sys.executable, "-m", program, *line.split()], env=environment)
    assert done.returncode == status, line


def write_backbone(width=64, depth=2):
    """Random weights in the shape of a DINOv2."""
    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.position_embeddings": (1, 17, width),
        "embeddings.patch_embeddings.projection.weight": (width, 3, 14, 14),
        "embeddings.patch_embeddings.projection.bias": (width,),
    }
    attention = [
        f"attention.{name}" for name in ("attention.query", "attention.key", "attention.value", "output.dense")
    ]
    ones = {}
    for block in (f"encoder.layer.{index}" for index in range(depth)):
        for layer in (*attention, "mlp.fc1", "mlp.fc2"):
            shapes |= {f"{block}.{layer}.weight": (width, width), f"{block}.{layer}.bias": (width,)}
        for number in (1, 2):
            shapes[f"{block}.norm{number}.bias"] = (width,)
            ones[f"{block}.norm{number}.weight"] = np.ones(width, np.float32)
            ones[f"{block}.layer_scale{number}.lambda1"] = np.ones(width, np.float32)
    random = np.random.default_rng(0)
    tensors = {name: 0.05 * random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    os.mkdir("backbone")
    safetensors.numpy.save_file(tensors | ones, "backbone/model.safetensors")


def other_values(value, field):
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [value + 2]
    if isinstance(value, float):
        return [value / 2 or 0.25]
    return [choice for choice in choices(field.annotation) if choice != value]


def write_every_key():
    """A config in which every switch, choice and number differs from its default, if that is valid."""
    tree = Config.model_validate(yaml.safe_load(UNUSUAL)).model_dump(mode="json")

    def vary(section, values):
        for name, field in type(section).model_fields.items():
            value = getattr(section, name)
            if hasattr(type(value), "model_fields"):
                vary(value, values[name])
            elif value == field.default and name != "version":
                set_first_valid(values, name, [*other_values(value, field), values[name]])

    def set_first_valid(values, name, candidates):
        for values[name] in candidates:
            try:
                return Config.model_validate(tree)
            except ValueError:
                continue
        raise AssertionError(name)

    vary(Config.model_validate(tree), tree)
    Path("every-key.yaml").write_text(yaml.safe_dump(Config.model_validate(tree).model_dump(mode="json")))


def pack(name, *paths):
    def tidy(member):
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return None if member.name.endswith("offnorm.log") else member  # a log names the folders of its machine

    with tarfile.open(HERE / f"{name}.tar.xz", "w:xz", preset=9) as archive:
        for path in paths:
            archive.add(path, filter=tidy)
