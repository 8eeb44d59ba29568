"""Writes the archives in `8519ca2/`. Run it with that commit's code and no other:

    git worktree add /tmp/offnorm-8519ca2 8519ca2 && make -C /tmp/offnorm-8519ca2 setup
    /tmp/offnorm-8519ca2/.venv/bin/python tests/released/make_8519ca2.py

Never replace these archives to make a test pass.
"""

import shutil
from pathlib import Path

from making import GAN, begin, command, pack, write_backbone, write_every_key

from offnorm.data import synthetic
from offnorm.slides import synthetic as synthetic_slides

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


def write_inputs():
    write_backbone()
    synthetic.write_set("data", train=24, test=1, side=56)
    synthetic.write_set("more", train=24, test=0, side=56, seed=1)
    pixels = synthetic_slides.tissue_disc(336)
    pixels[120:200, 150:230] = (90, 30, 120)
    synthetic_slides.write_array("slide.tiff", pixels)
    Path("codebook.yaml").write_text(CODEBOOK)
    Path("gan.yaml").write_text(f"version: 1{GAN}")


def main():
    begin()
    write_inputs()
    write_every_key()

    command("train data --config codebook.yaml --out codebook-run")
    command("train data --config codebook.yaml --out codebook-run --set threshold.false_alarm_rate=0.1")
    command("recalibrate codebook-run more/train/good --out recalibrated --set threshold.false_alarm_rate=0.2")
    command("slide codebook-run slide.tiff --out slide-result")
    command("train data --config gan.yaml --out gan-stopped --set training.callbacks=[making:Stop]", status=143)
    shutil.copytree("gan-stopped", "gan-run")
    command("train data --config gan.yaml --out gan-run")
    for version, file in (("2.0", "spec-2.0.json"), ("2.1", "spec-2.1.yaml")):
        options = f"--pipeline-root artifacts --image my-image --spec-version {version}"
        command(f"compile data --config codebook.yaml {options} --out {file}")
    for model in ("codebook-run", "recalibrated", "gan-run"):
        command(f"predict {model} data/test --maps --out predicted/{model}")

    pack("8519ca2/inputs", "backbone", "data", "more", "slide.tiff", "codebook.yaml", "gan.yaml")
    pack("8519ca2/runs", "codebook-run", "recalibrated", "gan-stopped", "gan-run/model")
    pack("8519ca2/results", "predicted", "slide-result")
    pack("8519ca2/documents", "every-key.yaml", "spec-2.0.json", "spec-2.1.yaml")


if __name__ == "__main__":
    main()
