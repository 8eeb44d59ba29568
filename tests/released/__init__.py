"""Files that each release wrote (see `make_*.py`), and ways to open them with today's code."""

import json
import tarfile
from pathlib import Path

from tests import in_process

HERE = Path(__file__).parent
RELEASES = ("8519ca2", "a1e3b4c")


def unpack(folder, release="8519ca2"):
    for path in sorted(HERE.glob(f"{release}/*.tar.xz")):
        with tarfile.open(path) as archive:
            archive.extractall(folder, filter="data")


def shared(once):
    """The files of a1e3b4c, unpacked once for all tests. A test changes only its own copies."""
    return once("released-a1e3b4c", lambda folder: unpack(folder, "a1e3b4c"))


def leaves(tree, path=""):
    """(dotted key, value) for each plain value in a nested document. A list of sections also gives its length."""
    if isinstance(tree, list) and tree and isinstance(tree[0], dict):
        yield path, f"{len(tree)} entries"
        tree = dict(enumerate(tree))
    if isinstance(tree, dict) and tree:
        for key, value in tree.items():
            yield from leaves(value, f"{path}.{key}".lstrip("."))
    else:
        yield path, json.dumps(tree)


def assert_kept(before, now):
    """Later releases may add keys."""
    assert dict(leaves(before)).items() - dict(leaves(now)).items() == set()


def trained_again(once, kind):
    """A copy in which today's `train` went on in a run folder of 8519ca2. What it printed is in `output.txt`."""
    run = {"codebook": "codebook-run", "gan": "gan-stopped"}[kind]

    def build(folder):
        unpack(folder)
        # A stopped run has no config.yaml yet, and the finished one names the backbone where it lay then.
        config = folder / ("gan.yaml" if kind == "gan" else "codebook-run/config.yaml")
        settings = [] if kind == "gan" else ["--set", f"reconstructor.backbone.weights={folder / 'backbone'}"]
        settings += ["--set", "evaluation.max_auroc_drop=null"]  # six test images rank by chance
        said = in_process.offnorm("train", folder / "data", "--config", config, *settings, "--out", folder / run)
        (folder / "output.txt").write_text(said)

    return once(f"released-{kind}", build) / run
