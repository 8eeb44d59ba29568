"""Pusher's work: a new numbered version in the serving folder, which appears whole or not at all."""

from offnorm.base import files
from offnorm.base.errors import OffnormError
from offnorm.evaluation.results import Metrics
from offnorm.runtime import card


def push(model: str, metrics: Metrics | None, serving_dir: str) -> str:
    """Returns the served version's folder. A model that is being served already gets no new number."""
    current = card.served(serving_dir)
    if current and card.Card.is_in(current) and card.Card.load(current).id == card.Card.load(model).id:
        if metrics:
            metrics.save(files.join(current, card.EXTRA))
        return current
    # Pipelines may share a serving folder in a bucket, so there each model has a hidden folder of its own.
    hidden = f".partial-{card.Card.load(model).id}" if files.is_remote(serving_dir) else ".partial"
    partial = files.join(serving_dir, hidden)
    files.remove(partial)
    try:
        if metrics:
            metrics.save(files.join(partial, card.EXTRA))
        files.copy(model, partial)
        return _publish(partial, serving_dir)
    finally:
        files.remove(partial)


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
