"""Scoring many files with the SavedModel, here or on Beam. `runtime.batch` writes the results."""

import dataclasses
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from offnorm.runtime.batch import batch_job
from offnorm.runtime.batch.batch_job import Outcome, Request, Unit
from offnorm.runtime.batch.tables import Scored
from offnorm.runtime.model import card, drift
from offnorm.runtime.model.options import Options

if TYPE_CHECKING:
    from offnorm.export.saved_model.model import Model

_LOADING = threading.Lock()


@functools.lru_cache(maxsize=1)
def _loaded(folder: str, _model_id: str, options: Options) -> "Model":
    from offnorm.export.saved_model.model import Model

    return Model(folder, options)


def shared_model(location: str, options: Options | None = None) -> "Model":
    """Loaded once in each process, however many units of work it gets."""
    folder = card.find(location)
    with _LOADING:
        return _loaded(folder, card.Card.load(folder).id, options or Options())


def score_each(request: Request, first: int, paths: Sequence[str]) -> Iterator[Scored]:
    """Each image's rows. Writes the maps and overlays, numbered from `first`, as it goes, and saves nothing else."""
    model = shared_model(request.model, request.options)
    for index, found in enumerate(model.results(paths), first):
        yield batch_job.write_pictures(request, model, index, found)


def score_files(request: Request, paths: Sequence[str], beam_args: Sequence[str] | None = None) -> Outcome:
    """Write both tables, going on from what an interrupted batch saved in `request.out`.

    With `beam_args` of None, the work is done in this process and without Beam.
    """
    request = dataclasses.replace(request, model=card.find(request.model))
    model_card = card.Card.load(request.model)

    def score_units(units: Sequence[Unit], done: int) -> None:
        if beam_args is None:
            batch_job.score_and_save(request, shared_model(request.model, request.options), units, done)
        else:
            from offnorm.data import parallel

            parallel.for_each(functools.partial(_score_on_worker, request), units, beam_args, "Score")

    def describe_drift(sample: Sequence[Scored]) -> str:
        return drift.describe(model_card.properties, [scored.properties for scored in sample])

    return batch_job.score_files(request, model_card, paths, score_units, describe_drift)


def _score_on_worker(request: Request, unit: Unit) -> None:
    batch_job.score_and_save(request, shared_model(request.model, request.options), [unit])
