"""Finding and using a model that `offnorm export` wrote."""

import dataclasses
import os
from collections.abc import Iterable, Iterator

import numpy as np

from ...base import errors, files, machine
from ...base.errors import OUT_OF_MEMORY, OffnormError
from ..images.picture import Picture
from . import card, engines, onnx_scorer
from .base import BaseModel
from .options import AUTO, Options
from .prediction import Prediction, Prepared, Source, prepare

SUBFOLDER = "onnx"


class OnnxModel(BaseModel):
    """An exported folder. Threads may share a model."""

    def __init__(
        self,
        folder: str,
        options: Options | None = None,
        threads: int | None = None,
        device: str = AUTO,
        for_batches: bool = False,
    ) -> None:
        if threads is not None and (type(threads) is not int or threads < 1):
            raise OffnormError(f"threads (--threads) must be a whole number from 1, not {threads!r}.")
        super().__init__(folder, options)
        self._scorer = onnx_scorer.OnnxScorer(folder, threads, device, for_batches)
        self.device, self.is_checked = self._scorer.device, self._scorer.is_checked
        self.engine = engines.describe(self.device)  # in words

    def results(self, images: Iterable[Source], bgr: bool = False) -> Iterator[Prediction]:
        def score(image: Source, among_many: bool = True) -> Prediction:
            return self.score(prepare(image, self.card, bgr), among_many)

        # Starting a thread for each frame of a camera would only add to its latency.
        if isinstance(images, list) and len(images) == 1:
            return (score(image, among_many=False) for image in images)
        # A camera may fill the same array again.
        return machine.side_by_side(score, (one.copy() if isinstance(one, np.ndarray) else one for one in images))

    def score(self, prepared: Prepared, among_many: bool = False) -> Prediction:
        """One image's result, in the calling thread. If the graph fails on it, as on one too large, it has an error."""
        if prepared.picture is None:
            return self.judge.rejected(prepared.found)
        return self._past_specks(self._judged(prepared.found, prepared.picture, among_many), prepared.picture)

    def _judged(self, found: Prediction, picture: Picture, among_many: bool = False) -> Prediction:
        try:
            outputs = self._scorer.score(picture, among_many)
        except Exception as error:  # the engines' errors share no base class
            reason = (
                OUT_OF_MEMORY if errors.is_out_of_memory(error) else f"the model failed on it ({errors.reason(error)})"
            )
            return self.judge.rejected(dataclasses.replace(found, error=reason))
        product = int(outputs[onnx_scorer.PRODUCT]) if onnx_scorer.PRODUCT in outputs else None
        names = self.card.take_names(outputs)
        return self.judge.decide(found.placed(outputs), float(outputs["score"]), outputs["anomaly_map"], product, names)


def load(
    model: str | os.PathLike[str],
    *,
    false_alarm_rate: float | None = None,
    threshold: float | None = None,
    min_area: float = 0,
    check_rate: float | None = None,
    threads: int | None = None,
    device: str = AUTO,
) -> OnnxModel:
    """Open an exported folder for scoring, or the newest in a run folder or a folder of numbered versions.

    The options are those of `offnorm.load`. `threads` share the work on each image; the default is one for each core.
    `device` is "cpu", "openvino", "cuda" or "directml"; the default is the quickest that is installed and works.
    """
    options = Options(false_alarm_rate, threshold, min_area, check_rate)
    return OnnxModel(folders(os.fspath(model))[0], options, threads, device)


def folders(location: str) -> list[str]:
    """The exported folders that a location stands for, the one to prefer first. There is at least one."""
    root = files.absolute(location)
    if not files.exists(root):
        raise OffnormError(f"The model {location} does not exist. Name a folder that `offnorm export` wrote.")
    if root.endswith(f"/{onnx_scorer.FILE}") and not files.is_folder(root):
        return [os.path.dirname(root)]
    places = [root, *_versions(files.join(root, "serving")), *_versions(root), files.join(root, "model")]
    candidates = (folder for place in places for folder in (place, files.join(place, SUBFOLDER)))
    if found := [folder for folder in candidates if files.exists(files.join(folder, onnx_scorer.FILE))]:
        return found
    source = location if any(map(card.is_model, places)) else "MODEL"
    raise OffnormError(
        f"{location} holds no {onnx_scorer.FILE}. Where offnorm is installed, run "
        f"`offnorm export {source} --check IMAGES --out DIR`, and name DIR."
    )


def _versions(folder: str) -> list[str]:
    numbers = sorted(filter(str.isdecimal, files.names(folder)), key=int, reverse=True)
    return [files.join(folder, number) for number in numbers]
