"""Files that commit 8519ca2 wrote (see `make.py`), and ways to open them with today's code."""

import tarfile
from pathlib import Path

from tests import in_process

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


def unpack(folder):
    for path in ARCHIVES:
        with tarfile.open(path) as archive:
            archive.extractall(folder, filter="data")


def trained_again(once, kind):
    """A copy in which today's `train` went on in an old run folder. What it printed is in `output.txt`."""
    run = {"codebook": "codebook-run", "gan": "gan-stopped"}[kind]

    def build(folder):
        unpack(folder)
        # A stopped run has no config.yaml yet, and the finished one names the backbone where it lay then.
        config = folder / ("gan.yaml" if kind == "gan" else "codebook-run/config.yaml")
        backbone = [] if kind == "gan" else ["--set", f"reconstructor.backbone.weights={folder / 'backbone'}"]
        said = in_process.offnorm("train", folder / "data", "--config", config, *backbone, "--out", folder / run)
        (folder / "output.txt").write_text(said)

    return once(f"released-{kind}", build) / run
