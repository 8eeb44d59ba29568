"""Writes the archives in `a1e3b4c/`. Run it with that commit's code and no other:

    git worktree add /tmp/offnorm-a1e3b4c a1e3b4c && make -C /tmp/offnorm-a1e3b4c setup
    /tmp/offnorm-a1e3b4c/.venv/bin/python tests/released/make_a1e3b4c.py

Never replace these archives to make a test pass.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import safetensors.numpy
from making import WORK, begin, command, pack, write_backbone, write_every_key
from PIL import Image

from offnorm.data import synthetic
from offnorm.pipeline import cli
from offnorm.reviewing import sources
from offnorm.reviewing.review import Review
from offnorm.runtime import cli as runtime_cli
from offnorm.slides import synthetic as synthetic_slides

SIDE = 56
# Each names only what must shrink, so that every mechanism of its preset stays on.
DEFAULT = """
version: 2
image: {size: 56}
reconstructor:
  backbone: {weights: backbone}
  codebook:
    size: 64
    axes: 16
    folds: 3
    diffuse_neighbours: 4
    views: [{blocks: [1]}, {blocks: [2]}]
    diffuse: [{blocks: [2]}]
    layout_weights: resnet
"""
TISSUE = """
version: 2
preset: tissue
image: {size: 84}
reconstructor:
  backbone: {weights: backbone}
  codebook:
    size: 64
    axes: 16
    folds: 3
    diffuse_neighbours: 4
    views: [{blocks: [1], zoom: 0.67}]
    diffuse: [{blocks: [2], levelled: true}]
"""
PRODUCTS = "--set data.product_pattern=(gravel|stripes) --set image.roi=roi.png --set export.outputs=[pixel_flags]"
MODELS = ("run", "adapted", "learned", "recalibrated", "tissue", "products")
EXPORTED = ("learned", "products")


def write_resnet(width=4):
    """Random weights in the shape of a ResNet with one unit in each of three stages."""
    random, tensors = np.random.default_rng(1), {}

    def add(layer, norm, inputs=width, side=3):
        shape = (width, inputs, side, side)
        tensors[f"{layer}.weight"] = np.float32(random.standard_normal(shape) * np.sqrt(2 / np.prod(shape[1:])))
        for name, value in {"weight": 1, "bias": 0.1, "running_mean": 0, "running_var": 1}.items():
            tensors[f"{norm}.{name}"] = np.full(width, value, np.float32)

    add("conv1", "bn1", 3, 7)
    for unit in ("layer1.0", "layer2.0", "layer3.0"):
        add(f"{unit}.conv1", f"{unit}.bn1")
        add(f"{unit}.conv2", f"{unit}.bn2")
        add(f"{unit}.downsample.0", f"{unit}.downsample.1", side=1)
    os.mkdir("resnet")
    safetensors.numpy.save_file(tensors, "resnet/model.safetensors")


def write_changed(paths, folder, change):
    os.makedirs(folder)
    for number, path in enumerate(paths):
        changed = change(np.asarray(Image.open(path), float))
        Image.fromarray(changed.clip(0, 255).astype(np.uint8)).save(f"{folder}/{number:03}.png")


def write_set(folder, **options):
    """With faint gravel, on which even a random backbone finds the defects."""
    synthetic.write_set(folder, side=SIDE, **options)
    for path in Path(folder).glob("t*/*/*.png"):
        mask = Path(folder, "ground_truth", path.parent.name, f"{path.stem}_mask.png")
        is_defect = np.asarray(Image.open(mask))[..., None] > 0 if mask.exists() else False
        pixels = np.asarray(Image.open(path))
        Image.fromarray(np.where(is_defect, pixels, 100 + pixels // 5)).save(path)


def write_subtle():
    """Verdicts on a tint so faint that the model has something to learn."""
    tint = np.pad(np.ones((28, 28, 1)), [(14, 14), (14, 14), (0, 0)]) * [4, 0, -4]
    write_changed(sorted(Path("fresh").iterdir())[:6], "subtle/bad", lambda pixels: pixels + tint)
    shutil.copytree("verdicts/good", "subtle/good")
    shutil.copy("subtle/bad/003.png", "probes/tint.png")


def write_inputs():
    write_backbone()
    write_resnet()
    write_set("data", train=36, test=1)
    write_set("more", train=40, test=6, seed=1)
    more = sorted(Path("more/train/good").iterdir())
    write_changed(more[:20], "fresh", lambda pixels: pixels)
    write_changed(more[20:], "dim", lambda pixels: 0.8 * pixels)
    write_changed(sorted(Path("more/test/good").iterdir())[:6], "verdicts/good", lambda pixels: pixels)
    shutil.copytree("more/test/painted_stain", "verdicts/bad")

    trained_on, stripes = sorted(Path("data/train/good").iterdir()), np.arange(SIDE)[:, None, None] % 7 < 3
    write_changed(trained_on[:18], "two/train/good/gravel", lambda pixels: pixels)
    write_changed(trained_on[18:], "two/train/good/stripes", lambda pixels: pixels / 4 + stripes * [0, 60, 180])
    write_changed(more[:2], "two/test/good/gravel", lambda pixels: pixels)
    write_changed(more[2:4], "two/test/good/stripes", lambda pixels: pixels / 4 + stripes * [0, 60, 180])
    Image.fromarray(np.pad(np.full((40, 48), 255, np.uint8), [(8, 8), (4, 4)])).save("roi.png")

    # What every model is asked about: both products, a judged image of each kind, the new light, and a foreign scene.
    shutil.copytree("data/test", "probes")
    shutil.copytree("two/test/good/stripes", "probes/stripes")
    for name in ("verdicts/good/000.png", "verdicts/bad/000.png", "dim/000.png"):
        shutil.copy(name, f"probes/{name.replace('/', '-')}")
    Image.fromarray(synthetic_slides.tissue_disc(SIDE)).save("probes/disc.png")
    write_subtle()

    pixels = synthetic_slides.tissue_disc(336)
    pixels[120:200, 150:230] = (90, 30, 120)
    synthetic_slides.write_array("slide.tiff", pixels)
    for name, config in {"default": DEFAULT, "tissue": TISSUE}.items():
        Path(f"{name}.yaml").write_text(config)
    shutil.copytree("data/test", "camera")
    shutil.rmtree("more")
    for path in Path().rglob("*.png"):  # reviews and ledgers hold these times, and an archive keeps no nanoseconds
        os.utime(path, (1_700_000_000, 1_700_000_000))


def write_models():
    command("train data --config default.yaml --out run")
    command("adapt run dim --out adapted")
    command("learn run subtle --out learned")
    command("recalibrate run fresh --out recalibrated --set threshold.false_alarm_rate=0.2")
    command("train data --config tissue.yaml --out tissue")
    command(f"train two --config default.yaml --out products {PRODUCTS}")


def write_results():
    def run(program, line):
        """In this process, which spares each command the imports."""
        assert program.main(line.split()) == 0, line

    for model in MODELS:
        run(cli, f"predict {model} probes --maps --out predicted/{model}")
    for model in EXPORTED:
        run(cli, f"export {model} --format onnx --check data/test --out onnx/{model}")
        run(runtime_cli, f"predict onnx/{model} probes --maps --out predicted/onnx/{model}")
    run(cli, "slide tissue slide.tiff --out slide-result")


def write_review():
    """Every kind of verdict, and a model that was learned from them and accepted. `verdicts.json` has what stands."""
    os.mkdir("review")
    with contextlib.closing(Review("run/model", sources.find(["verdicts", "slide-result"]), "review")) as review:
        review.worker.wait()
        keys = {os.path.relpath(image.path, "verdicts"): key for key, image in review.findings.images.items()}
        for number in range(3):
            review.judge(keys[f"good/00{number}.png"], "good")
            review.judge(keys[f"bad/00{number}.png"], "bad", "stain")
        review.judge(keys["bad/003.png"], "bad", "Rußfleck", box=(10, 12, 30, 24))
        review.judge(keys["good/003.png"], "skip")
        undone = review.judge(keys["good/004.png"], "bad")
        review.undo(undone.id, undone.key)
        replaced = review.judge(keys["bad/004.png"], "good")
        review.judge(replaced.key, "bad", replaces=replaced.id)
        review.learn()
        review.worker.wait()
        review.accept(review.proposal.outcome.card.id)
        review.worker.wait()
        (slide,) = review.findings.slides
        review.judge(slide, "bad", "lesion", box=(150, 120, 80, 80))
        assert not review.worker.failures
        standing = [verdict.model_dump(mode="json") for verdict in review.verdicts.values()]
    Path("verdicts.json").write_text(json.dumps(standing))


def write_ledger():
    line = "watch onnx/learned camera --out watched --keep kept --settle 0.1"
    table, images = Path("watched/predictions.csv"), len(list(Path("camera").rglob("*.png")))
    with subprocess.Popen([sys.executable, "-m", "offnorm.runtime", *line.split()]) as watching:
        while not table.exists() or len(table.read_text().splitlines()) <= images:
            assert watching.poll() is None
            time.sleep(0.5)
        watching.send_signal(signal.SIGTERM)


def write_archives():
    configs = ("default.yaml", "tissue.yaml")
    pack("a1e3b4c/inputs", "backbone", "resnet", "data", "fresh", "dim", "verdicts", "probes", "slide.tiff")
    models = [f"{name}/model" for name in MODELS[1:]]
    pack("a1e3b4c/models", "run", *models, "onnx", "review", "verdicts.json")
    pack("a1e3b4c/results", "predicted", "slide-result", "camera", "watched", "kept")
    pack("a1e3b4c/documents", "every-key.yaml", *configs)


def main():
    begin()
    write_inputs()
    write_every_key()
    write_models()
    write_results()
    write_review()
    write_ledger()
    write_archives()
    shutil.rmtree(WORK)  # the tests open these files as if they had been moved


if __name__ == "__main__":
    main()
