"""DataPrep's last step where a part is named: learning its look, and making sure that each good image shows it."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
import tensorflow as tf

from offnorm.base import digests, files, progress, text
from offnorm.base.errors import OffnormError
from offnorm.base.machine import side_by_side
from offnorm.config.part import PartSettings
from offnorm.data import part_example, part_picture, records, splitting
from offnorm.images import decoding, locating, studying
from offnorm.runtime.images.levels import Levels
from offnorm.runtime.images.picture import Picture
from offnorm.runtime.model import places
from offnorm.runtime.model.frame import Part

STUDIED_IMAGES, SHOWN = 24, 6
LEAST_USUAL_MATCH = 0.6
MOST_UNFOUND = 0.5
CHECK_THE_MASK = "Check that part.mask marks the whole part and little else, in an image from the same camera."


class _Seen(NamedTuple):
    path: str
    digest: str
    found: locating.Found


def settle(settings: PartSettings, examples: records.Examples, properties: records.Examples) -> None:
    """Adds the part to both summaries. Raises unless each image shows one whole part, or may be skipped."""
    example, mask = part_example.read(settings)
    part = _studied(example, mask, examples)
    seen = list(_located(part, examples)) if part else []
    matches = np.array([one.found.match for one in seen])
    if part is None or studying.usual(matches) < LEAST_USUAL_MATCH:
        raise OffnormError(f"The part of {settings.example} was not found in the training images. {CHECK_THE_MASK}")
    part = studying.settled(part, matches, np.concatenate([one.found.pose for one in seen]))
    unfound = [(one, reason) for one in seen if (reason := places.REASONS.get(int(one.found.problem(part))))]
    if unfound:
        _require_skipping(settings, [f"{one.path} ({reason})" for one, reason in unfound], len(seen))
    skipped = {one.digest for one, _ in unfound}
    # Checkpoints go by the digest. The files count, and not what was made of them, which rounding may change.
    given = [digests.key_of(values.tobytes()) for values in (example.pixels, mask)]
    for folder in (examples, properties):
        summary = _without(folder, skipped) if skipped else folder.summary
        summary.part, summary.digest = part, digests.key_of(summary.digest, *given, *sorted(skipped), length=24)
        summary.skipped += [(one.path, reason) for one, reason in unfound]
        summary.save(folder.folder)
    if sum(summary.counts.values()) < splitting.MIN_IMAGES or not all(summary.counts.values()):
        raise OffnormError("Too few training images show one whole part. Add more that do.")
    kept = [one for one in seen if one.digest not in skipped]
    _draw(part, kept, examples)
    progress.say(_described(part, [one.found for one in kept]))


def _studied(example: Picture, mask: np.ndarray, examples: records.Examples) -> Part | None:
    summary = examples.summary
    step = max(1, examples.count(splitting.RECONSTRUCTION) // STUDIED_IMAGES)
    sample = itertools.islice(examples.values(splitting.RECONSTRUCTION), 0, step * STUDIED_IMAGES, step)
    pixels = decoding.in_colour(_shot(example.encoded(), summary.levels)(lambda samples, shade: shade(samples))).numpy()
    images = [functools.partial(_shot, values[records.IMAGE], summary.levels) for values in sample]
    return studying.study(pixels, mask, images, summary.typical)


def _located(part: Part, examples: records.Examples) -> Iterator[_Seen]:
    summary, locator = examples.summary, locating.Locator(part)

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
    def find(data: tf.Tensor) -> locating.Found:
        return locator.find(_shot(data, summary.levels), len(part.picture) / part.span)._replace(image=tf.zeros(0))

    def one(values: dict[str, records.Value]) -> _Seen:
        path, digest = (cast(bytes, values[key]).decode() for key in ("path", "digest"))
        return _Seen(path, digest, tf.nest.map_structure(np.asarray, find(values[records.IMAGE])))

    for done, seen in enumerate(side_by_side(one, _all(examples)), 1):
        progress.advance("finding the part", done, sum(summary.counts.values()))
        yield seen


def _require_skipping(settings: PartSettings, named: list[str], total: int) -> None:
    fault = f"{len(named):,} of {total:,} training images do not show one whole part: {text.some(sorted(named), 10)}."
    if len(named) > MOST_UNFOUND * total:
        raise OffnormError(f"{fault} {CHECK_THE_MASK} The camera must see all of the part.")
    if settings.on_unfound == "stop":
        raise OffnormError(f"{fault} Remove them, or add --set part.on_unfound=skip to train without them.")
    progress.say(f"{fault} They are left out.")


def _without(examples: records.Examples, skipped: set[str]) -> records.Summary:
    """Rewrites the splits in place. Returns their summary with the new counts."""
    summary = examples.summary
    for split in summary.counts:
        shards, summary.counts[split] = examples.shards(split), 0
        with records.writer(files.join(examples.split_folder(split), "data_tfrecord-found.gz")) as written:
            for record in (record for shard in shards for record in records.read_examples(shard)):
                if record.features.feature["digest"].bytes_list.value[0].decode() not in skipped:
                    written.write(record.SerializeToString())
                    summary.counts[split] += 1
        for shard in shards:
            files.remove(shard)
    return summary


def _draw(part: Part, seen: list[_Seen], examples: records.Examples) -> None:
    """From the best match to the worst."""
    ranked = sorted(seen, key=lambda one: -one.found.match)
    wanted = [ranked[at].digest.encode() for at in np.linspace(0, len(ranked) - 1, SHOWN).round().astype(int)]
    images = {values["digest"]: values[records.IMAGE] for values in _all(examples) if values["digest"] in wanted}
    locator, shown = locating.Locator(part), []
    for data in (cast(bytes, images[digest]) for digest in dict.fromkeys(wanted)):
        found = locator.find(_shot(data, examples.summary.levels), 2 * part_picture.SIDE / max(part.window))
        shown.append((data, tf.nest.map_structure(np.asarray, found)))
    part_picture.save(shown, part.window, studying.region_of(part), examples.folder)


def _all(examples: records.Examples) -> Iterator[dict[str, records.Value]]:
    return (values for split in examples.summary.counts for values in examples.values(split))


def _shot(data: records.Value | tf.Tensor, levels: Levels) -> decoding.Shot:
    return decoding.shot_of(decoding.samples(tf.convert_to_tensor(data), levels), levels)


def _described(part: Part, found: list[locating.Found]) -> str:
    height, width = part.window
    turn = max(abs(float(one.place(part)[2])) for one in found)
    how = "It is round, so its angle does not count" if part.is_round else f"It is turned by up to {turn:.0f} degrees"
    return f"Found the part in {len(found):,} images, and will inspect {width} x {height} px around it. {how}."
