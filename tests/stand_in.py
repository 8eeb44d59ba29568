"""A model that scores and learns at once, with results that can be worked out by hand.

As in `red_model`, the map is the red channel / 10, and the threshold 11.5. A spot's blue value says which mark it is.
A mark is harmless once two images with it were judged good, and an image that was judged good always scores 0.
"""

import contextlib
import dataclasses
import json
import pathlib
import uuid
from unittest import mock

import numpy as np
from PIL import Image

from offnorm.base import files, progress
from offnorm.calibration import observed
from offnorm.export.saved_model import batch
from offnorm.runtime.images import reading
from offnorm.runtime.model import card, prediction
from offnorm.runtime.model.base import BaseModel
from offnorm.runtime.model.thresholds import Sensitivity
from offnorm.updating import blinding, learning, outcome, verdicts
from tests import red_model

SIDE, LESSON = 96, "lesson.json"
HOLE, STAMP, SMUDGE = 0, 200, 250
# By name, in the queue's order at first: each spot's red and blue value.
SPOTS = {
    **{f"hole-{number}": (250 - number, HOLE) for number in range(3)},
    **{f"stamp-{number}": (200 - number, STAMP) for number in range(4)},
    "smudge": (100, SMUDGE),  # it passes, but not at a false-alarm rate of 50%
}
PLAIN = ["plain-0", "plain-1"]


def write_images(folder):
    folder.mkdir(parents=True)
    for seed, name in enumerate([*SPOTS, *PLAIN]):
        pixels = red_model.part(seed, side=SIDE)
        if name in SPOTS:
            pixels[30:50, 20:40, [0, 2]] = SPOTS[name]
        Image.fromarray(pixels).save(folder / f"{name}.png")
    return folder


def write(folder, model_id="first", harmless=(), good=(), seen=()):
    red_model.write(folder, model_id)
    for name in (card.GRAPH_FILE, f"{card.PARTS}/{observed.RECORD_FILE}"):
        files.write(str(folder / name), b"")
    (folder / LESSON).write_text(json.dumps({"harmless": list(harmless), "good": list(good)}))
    card.Seen(digests=list(seen)).save(str(folder))
    return folder


def mark_of(picture):
    return int(picture.pixels[40, 30, 2])


def map_of(picture, harmless=(), good=()):
    values = picture.pixels[..., 0] / np.float32(10)
    return values * 0 if picture.digest() in good else values.clip(0, 9 if mark_of(picture) in harmless else None)


class Model(BaseModel):
    def results(self, images, bgr=False):
        for found, picture, _ in (prediction.prepare(image, self.card) for image in images):
            yield self._judged(found, picture)

    def _judged(self, found, picture):
        values = map_of(picture, **json.loads(pathlib.Path(self.folder, LESSON).read_text()))
        kind = {HOLE: "hole"}.get(mark_of(picture), "unknown")
        found = self.judge.decide(found, float(values.max()), values)
        named = [dataclasses.replace(region, reason="unusual surface", kind=kind) for region in found.regions]
        return dataclasses.replace(found, regions=named)


def learn(model, entries, out, settings=None, learnable=True, checked=()):
    progress.advance("learning", 0, 2)
    assert not verdicts.why_not(model) and not verdicts.too_few(entries) and not files.exists(out)
    pictures, thresholds = {entry: reading.read(entry.path) for entry in entries}, card.Card.load(model).thresholds
    good = [entry for entry in entries if not entry.anomalous]
    defects = {mark_of(pictures[entry]): entry for entry in entries if entry.anomalous}
    if doubted := [one for one in good if mark_of(pictures[one]) in defects and one.path not in checked]:
        reason = "It looks like a defect that was judged bad."
        raise verdicts.DoubtError(
            [verdicts.Doubt(one, reason, defects[mark_of(pictures[one])], (20, 30, 20, 20)) for one in doubted]
        )

    def harmless(without=None):
        marks = [mark_of(pictures[entry]) for entry in good if entry != without]
        return {mark for mark in marks if marks.count(mark) > 1}

    def change(entry):
        lessons = [(), (harmless(without=entry),), (harmless(), passed)]
        before, after, now = (float(map_of(pictures[entry], *lesson).max()) for lesson in lessons)
        scores = {"before": before, "after": after, "now": now}
        flags = {f"flagged_{when}": score > thresholds.image for when, score in scores.items()}
        return outcome.Change(entry, digest=pictures[entry].digest(), score_before=before, score_after=after, **flags)

    passed = [pictures[entry].digest() for entry in good]
    write(pathlib.Path(out), uuid.uuid4().hex, harmless(), passed, [picture.digest() for picture in pictures.values()])
    reviewed = list(map(change, entries))
    is_useless = all(one.flagged_before == one.flagged_now for one in reviewed)
    return outcome.Outcome(
        card=card.Card.load(out),
        reviewed=reviewed,
        declined="The model agrees with every verdict already. Judge images that it gets wrong." if is_useless else "",
        effect=blinding.Effect(thresholds, thresholds, None, Sensitivity(width=8, found=True)),
        notes=[f"It learned {len(harmless())} harmless marks."],
    )


@contextlib.contextmanager
def in_use():
    """Yields the double of `learning.learn`, whose `side_effect` a test may replace."""
    with (
        mock.patch.object(batch, "shared_model", autospec=True, side_effect=Model),
        mock.patch.object(learning, "learn", autospec=True, side_effect=learn) as learning_double,
    ):
        yield learning_double
