"""Pusher's work: a new numbered version in the serving folder, which appears whole or not at all."""

import itertools
from collections.abc import Iterator, Sequence
from typing import cast

from offnorm.base import files, progress
from offnorm.base.errors import OffnormError
from offnorm.data import splitting
from offnorm.data.records import IMAGE, Examples
from offnorm.evaluation.results import Metrics
from offnorm.export.agreement import Agreement, Image
from offnorm.export.saved_model.model import Model
from offnorm.runtime.model import card, onnx_model

ONNX_IMAGES = 32


def push(
    model: str,
    metrics: Metrics | None,
    serving_dir: str,
    onnx_check: Examples | None = None,
    learned: Sequence[str] = (),
) -> str:
    """Returns the served version's folder. A model that is being served already gets no new number.

    With `onnx_check`, the version holds an ONNX copy too, and is pushed only if the two agree on some of those images
    and some of the files `learned`.
    """
    current = card.served(serving_dir)
    if current and card.Card.is_in(current) and card.Card.load(current).id == card.Card.load(model).id:
        if metrics:
            metrics.save(files.join(current, card.EXTRA))
        if onnx_check:
            _add_onnx(model, onnx_check, learned, current)
        return current
    # Pipelines may share a serving folder in a bucket, so there each model has a hidden folder of its own.
    hidden = f".partial-{card.Card.load(model).id}" if files.is_remote(serving_dir) else ".partial"
    partial = files.join(serving_dir, hidden)
    files.remove(partial)
    try:
        if metrics:
            metrics.save(files.join(partial, card.EXTRA))
        if onnx_check:
            _add_onnx(model, onnx_check, learned, partial)
        files.copy(model, partial)
        return _publish(partial, serving_dir)
    finally:
        files.remove(partial)


def _add_onnx(model: str, examples: Examples, learned: Sequence[str], version: str) -> None:
    from offnorm.export.onnx import onnx_export

    folder = files.join(version, onnx_model.SUBFOLDER)
    if not Agreement.is_in(folder):  # which is written last
        some_learned = learned[:: 1 + 2 * len(learned) // ONNX_IMAGES]
        images = list(itertools.islice(itertools.chain[Image](some_learned, _images(examples)), ONNX_IMAGES))
        progress.say(f"The ONNX copy agrees. {onnx_export.export(Model(model), images, folder).describe()}")


def _images(examples: Examples) -> Iterator[bytes]:
    """First those that the reconstructor never saw."""
    for split in (splitting.EVAL, splitting.THRESHOLD, splitting.ERROR_DISTRIBUTION, splitting.RECONSTRUCTION):
        for values in examples.values(split):
            yield cast(bytes, values[IMAGE])


def _publish(partial: str, serving_dir: str) -> str:
    """Give a whole model the next number. In a bucket its files move one by one on the server, the graph last."""
    taken = [int(name) for name in files.names(serving_dir) if name.isdecimal()]
    target = files.join(serving_dir, str(max(taken, default=0) + 1))
    if files.exists(target):
        raise OffnormError(f"{target} exists, but the listing of {serving_dir} lacks it. Run the pipeline again.")
    try:
        files.rename(partial, target)
    except BaseException:
        if files.is_remote(target) and not card.is_model(target):
            files.remove(target)
        raise
    return target
