"""Reading verdicts, and the manifest column `confirmed` on its way through training."""

import types

import numpy as np
import pytest

from offnorm.base.errors import OffnormError
from offnorm.calibration.cases import CrossFitted
from offnorm.config.data import DataSettings
from offnorm.data import splitting
from offnorm.reviewing import store, verdict_lists
from offnorm.reviewing.verdict import Details, Verdict, stamp_of
from offnorm.runtime.datasets import manifest
from tests import codebooks, support


def read(location):
    return {
        entry.path.rpartition("/")[2]: entry.anomalous
        for entry in verdict_lists.list_verdicts(str(location), DataSettings())
    }


def test_folders_a_manifest_and_a_review_give_the_same_verdicts(tmp_path):
    support.write_images(tmp_path / "sorted", ["OK/a.png", "NG/dent/b.png", "unsure/c.png", "d.png"])
    good, bad = tmp_path / "sorted/OK/a.png", tmp_path / "sorted/NG/dent/b.png"
    (tmp_path / "list.csv").write_text(f"File;Label\n{good};good\n{bad};dent\nsorted/unsure/c.png;Skip\n")
    (tmp_path / "review").mkdir()
    review = store.Store(str(tmp_path / "review" / store.FILE), create=True)
    with pytest.raises(OffnormError, match="no good or bad verdict yet"):
        read(tmp_path / "review")
    for path, label in ((good, "good"), (bad, "bad")):
        details = Details(stamp=stamp_of(str(path)))
        review.add(Verdict(key=label, label=label, path=str(path), model_id="", details=details))
    for location in ("sorted", "list.csv", "review", f"review/{store.FILE}"):
        assert read(tmp_path / location) == {"a.png": False, "b.png": True}
    assert read(tmp_path / "sorted/OK") == {"a.png": False}


@pytest.mark.parametrize(
    ("location", "words"),
    [("bad", "calls no image good or bad"), ("paths.csv", "line 2 has no label"), ("gone", "do not exist")],
)
def test_no_image_is_good_for_want_of_a_label(tmp_path, location, words):
    support.write_images(tmp_path, ["bad/a.png"])
    (tmp_path / "paths.csv").write_text("path\nbad/a.png\n")
    with pytest.raises(OffnormError, match=words):
        read(tmp_path / location)


def test_confirmed_is_read_as_people_write_it(tmp_path):
    cells = {"TRUE": True, "x": True, "1.0": True, "": False, "no": False, "N/A": False}
    rows = [f"a.png,good,{cell}" for cell in cells]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,Confirmed", *rows, "a.png,bad,true"]))
    entries = manifest.read_manifest(str(tmp_path / "list.csv"), warn=lambda _: None)
    assert [entry.confirmed for entry in entries] == [*cells.values(), False]
    (tmp_path / "list.csv").write_text("path,confirmed\na.png,true\nb.png,by Ann")
    with pytest.raises(OffnormError, match="line 3 has 'by Ann' under `confirmed`; write true or false"):
        manifest.read_manifest(str(tmp_path / "list.csv"))


def test_confirmed_images_are_learned_and_neither_calibrate_nor_test(tmp_path):
    names = [f"{number:02}.png" for number in range(30)]
    support.write_images(tmp_path, names)
    rows = [f"{name},good," for name in names] + [f"{name},good,true" for name in names[:10]]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,confirmed", *rows]))
    shares = ["split={error_distribution: 0.2, threshold: 0.3}"]
    examples = support.prepare(tmp_path / "list.csv", tmp_path / "out", shares)[0].examples
    learned = [record["path"].numpy().decode() for record in examples.dataset(splitting.RECONSTRUCTION)]
    positions = examples.confirmed(splitting.RECONSTRUCTION)
    assert sorted(learned[position] for position in positions) == names[:10]

    holder = types.SimpleNamespace
    trained = holder(
        description=holder(grouping=None, folds=5, suspects=[]), frame=holder(tolerance=holder(needs_copies=False))
    )
    assert len(CrossFitted(trained, examples)) == len(learned) - 10


def test_screening_keeps_all_of_a_confirmed_image():
    random = np.random.default_rng(0)
    sample = random.standard_normal((30, 20, 8)).astype(np.float32)
    sample[3, :4] += 30
    sample[7, :4] -= 30
    found = codebooks.screened(sample, random, confirmed=(3,), screen=0.1, screen_deviations=3)
    assert 7 in found.suspects and 3 not in found.suspects and not found.doubtful[3]
