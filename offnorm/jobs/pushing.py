"""Pusher's work: a new numbered version in the serving folder, which appears whole or not at all."""

from offnorm.base import files
from offnorm.evaluation.results import Metrics
from offnorm.runtime import card


def push(model: str, metrics: Metrics | None, serving_dir: str) -> str:
    """Returns the served version's folder. A model that is being served already gets no new number."""
    current = card.served(serving_dir)
    if current and card.Card.is_in(current) and card.Card.load(current).id == card.Card.load(model).id:
        if metrics:
            metrics.save(files.join(current, card.EXTRA))
        return current
    taken = [int(name) for name in files.names(serving_dir) if name.isdecimal()]
    target = files.join(serving_dir, str(max(taken, default=0) + 1))
    # An object store cannot rename a folder; there, `files.copy` marks completion by writing the graph last.
    partial = target if files.is_remote(target) else files.join(serving_dir, ".partial")
    files.remove(partial)
    try:
        if metrics:
            metrics.save(files.join(partial, card.EXTRA))
        files.copy(model, partial)
    except BaseException:
        files.remove(partial)
        raise
    if partial != target:
        files.rename(partial, target)
    return target
