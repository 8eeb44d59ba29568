"""Writes this folder's archives. They record commit 8519ca2, so run it with that commit's code and no other:

    git worktree add /tmp/offnorm-8519ca2 8519ca2 && make -C /tmp/offnorm-8519ca2 setup
    /tmp/offnorm-8519ca2/.venv/bin/python tests/released/make.py

A later release gets a folder of its own. Never replace these archives to make a test pass.
"""

import json
import os
import pkgutil
import re
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import safetensors.numpy
import surface
import yaml

import offnorm
from offnorm.config import Config
from offnorm.config.base import choices
from offnorm.data import synthetic
from offnorm.engine import Callback
from offnorm.slides import synthetic as synthetic_slides

HERE = Path(__file__).parent.absolute()
CHECKOUT = Path(offnorm.__file__).parents[1]
WORK = Path("/tmp/offnorm-release")  # runs record where their data was
STOP_AT = 8  # of 18 steps, in the middle of the fade

CODEBOOK = """
version: 1
image: {size: 56}
reconstructor:
  backbone: {weights: backbone}
  codebook:
    size: 64
    axes: 16
    folds: 3
    diffuse_neighbours: 4
    views: [{blocks: [1]}, {blocks: [2], pool: 3}]
    diffuse: [{blocks: [2]}]
"""
GAN = """
version: 1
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
# What the docs name in words, or give as a result, and not as an import path.
DESCRIBED = (
    "offnorm.serving.model.Model",
    "offnorm.serving.model.Prediction",
    "offnorm.serving.regions.Region",
    "offnorm.config.scoring.SlideSettings",
    "offnorm.data.synthetic.write_set",
    "offnorm.slides.synthetic.write_array",
    "offnorm.slides.synthetic.tissue_disc",
    *(f"offnorm.{name}" for name in offnorm._ARTIFACT_TYPES),
)


class Stop(Callback):
    def on_steps(self, position, losses, images_per_s):
        if position.run_step == STOP_AT:
            os.kill(os.getpid(), signal.SIGTERM)


def command(line, status=0):
    environment = os.environ | {"PYTHONPATH": str(HERE), "NO_GCE_CHECK": "true"}
    done = subprocess.run([sys.executable, "-m", "offnorm.pipeline", *line.split()], env=environment)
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


def write_inputs():
    write_backbone()
    synthetic.write_set("data", train=24, test=1, side=56)
    synthetic.write_set("more", train=24, test=0, side=56, seed=1)
    pixels = synthetic_slides.tissue_disc(336)
    pixels[120:200, 150:230] = (90, 30, 120)
    synthetic_slides.write_array("slide.tiff", pixels)
    Path("codebook.yaml").write_text(CODEBOOK)
    Path("gan.yaml").write_text(GAN)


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


def public_names():
    """Every module, each name in an `__all__`, and each import path in the docs and notebooks."""
    sources = [CHECKOUT / folder for folder in ("offnorm", "components", "pipeline")]
    names = set(DESCRIBED)
    for path in (path for folder in sources for path in folder.rglob("*.py") if path.stem != "__main__"):
        dotted = ".".join(path.relative_to(CHECKOUT).with_suffix("").parts).removesuffix(".__init__")
        module = dotted if dotted.startswith("offnorm") else f"offnorm.{dotted}"
        names |= {module, *(f"{module}.{name}" for name in getattr(pkgutil.resolve_name(module), "__all__", ()))}
    pages = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md"), *CHECKOUT.glob("notebooks/*.ipynb")]
    text = "\n".join(page.read_text() for page in pages)
    for module, imported in re.findall(r"from (offnorm[\w.]*) import ([\w, ]+)", text):
        names |= {f"{module}.{name.strip()}" for name in imported.split(",")}
    names |= set(re.findall(r"\boffnorm(?:\.\w+)+", text)) - {"offnorm.json", "offnorm.log"}
    return sorted(names)


def pack(name, *paths):
    def tidy(member):
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return None if member.name.endswith("offnorm.log") else member  # a log names the folders of its machine

    with tarfile.open(HERE / f"{name}.tar.xz", "w:xz", preset=9) as archive:
        for path in paths:
            archive.add(path, filter=tidy)


def main():
    commit = subprocess.check_output(["git", "-C", CHECKOUT, "rev-parse", "HEAD"], text=True)
    assert commit.startswith("8519ca2"), __doc__
    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir()
    os.chdir(WORK)
    write_inputs()
    write_every_key()

    command("train data --config codebook.yaml --out codebook-run")
    command("train data --config codebook.yaml --out codebook-run --set threshold.false_alarm_rate=0.1")
    command("recalibrate codebook-run more/train/good --out recalibrated --set threshold.false_alarm_rate=0.2")
    command("slide codebook-run slide.tiff --out slide-result")
    command("train data --config gan.yaml --out gan-stopped --set training.callbacks=[make:Stop]", status=143)
    shutil.copytree("gan-stopped", "gan-run")
    command("train data --config gan.yaml --out gan-run")
    for version, file in (("2.0", "spec-2.0.json"), ("2.1", "spec-2.1.yaml")):
        options = f"--pipeline-root artifacts --image my-image --spec-version {version}"
        command(f"compile data --config codebook.yaml {options} --out {file}")
    for model in ("codebook-run", "recalibrated", "gan-run"):
        command(f"predict {model} data/test --maps --out predicted/{model}")

    names, presets = public_names(), sorted(path.stem for path in CHECKOUT.glob("pipeline/presets/*.yaml"))
    facts = surface.facts(names, presets, {"codebook": "codebook-run/model", "gan": "gan-run/model"})
    assert all(f"{name} imports" in facts for name in names)
    Path("surface.json").write_text(json.dumps({"names": names, "presets": presets, "facts": facts}, indent=0))

    pack("inputs", "backbone", "data", "more", "slide.tiff", "codebook.yaml", "gan.yaml")
    pack("runs", "codebook-run", "recalibrated", "gan-stopped", "gan-run/model")
    pack("results", "predicted", "slide-result")
    pack("documents", "every-key.yaml", "spec-2.0.json", "spec-2.1.yaml", "surface.json")


if __name__ == "__main__":
    main()
