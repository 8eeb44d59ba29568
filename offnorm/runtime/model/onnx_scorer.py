"""Scoring through the ONNX files that `offnorm export` writes, on a device that has given the examples' results."""

import functools
import math
from typing import NamedTuple

import numpy as np

from ...base import errors, files, machine, progress
from ...base.errors import OffnormError
from ..images.picture import Picture
from . import engines, examples, inputs, places
from .card import Card
from .examples import Examples
from .options import AUTO, CPU, OPENVINO
from .regions import names_output

FILE, FIXED_FILE = "model.onnx", "model-fixed.onnx"
MODEL_ID = "offnorm.model_id"  # in each file's metadata
PRODUCT = "product_index"
SMALL_BYTES = 50_000_000  # a model below this, as the preset fast gives, is cheap to hold again, and quicker for it
_RESTORE = "Restore it from a copy, or export it again."


class _Graph(NamedTuple):
    name: str
    device: str
    among_many: bool  # whether its threads are shared out for several images at once


class OnnxScorer:
    """The graphs in an exported folder. All are started and checked at once, so no image has to wait for one.

    `threads` share the work on each image. `for_batches` says that images will hardly come one by one.
    """

    def __init__(self, folder: str, threads: int | None = None, device: str = AUTO, for_batches: bool = False) -> None:
        self._folder, self._threads, self._for_batches = folder, threads, for_batches
        if not files.exists(self._path(FILE)):
            raise OffnormError(f"{self._path(FILE)} is missing. Make it with `offnorm export MODEL`.")
        self._card = Card.load(folder)
        self._outputs = ["score", "anomaly_map", *([PRODUCT] if self._card.thresholds.products else [])]
        self._outputs += map(names_output, self._card.names)
        self._outputs += places.OUTPUTS if self._card.frame.part else ()
        self._runs: dict[_Graph, engines.Run] = {}  # the one to prefer first
        candidates = engines.candidates(device)
        stored = Examples.load(folder) if Examples.is_in(folder) else None
        self.is_checked = stored is not None and stored.model_id == self._card.id  # and not a replaced model's
        self.device = (
            self._start_first(candidates, stored) if stored and self.is_checked else self._start_unchecked(device)
        )

    def score(self, picture: Picture, among_many: bool = False) -> dict[str, np.ndarray]:
        """`score`, `anomaly_map`, and the other outputs that a verdict needs. Threads may share a scorer."""
        able = [graph for graph in self._runs if self._takes(graph, picture)]
        graph = next((one for one in able if one == able[0]._replace(among_many=among_many)), able[0])
        return self._results(self._runs[graph], graph, picture)

    def _takes(self, graph: _Graph, picture: Picture) -> bool:
        if graph.name == FIXED_FILE:
            return inputs.fits_fixed(picture, self._card.frame)
        return graph.device != OPENVINO or _suits_openvino(picture.pixels.dtype.name, picture.size)

    def _results(self, run: engines.Run, graph: _Graph, picture: Picture) -> dict[str, np.ndarray]:
        found = run(inputs.feed(picture) if graph.name == FILE else inputs.feed_fixed(picture, self._card.frame))
        return {output: values[0, ...] for output, values in zip(self._outputs, found, strict=True)}

    def _path(self, name: str) -> str:
        return files.join(self._folder, name)

    def _start_unchecked(self, device: str) -> str:
        """Without examples, only the engine on which the export was compared is known to give its scores."""
        if device not in (AUTO, CPU):
            raise OffnormError(
                f"{self._folder} has no {Examples.FILE} of its model, with which to check --device {device}. "
                "Export the model again, or use --device cpu."
            )
        graph = _Graph(FILE, CPU, self._for_batches)
        with files.downloaded(self._path(FILE)) as local:
            try:
                session = engines.open_session(local, self._threads, among_many=graph.among_many)
            except Exception as error:  # the engines' errors share no base class
                raise self._explained(error, graph) from error
        if session.get_modelmeta().custom_metadata_map.get(MODEL_ID) != self._card.id:
            raise OffnormError(f"{self._folder} holds another model's {Card.FILE}. Copy the whole model folder again.")
        self._runs[graph] = functools.partial(session.run, self._outputs)
        return CPU

    def _start_first(self, candidates: list[str], stored: Examples) -> str:
        """The first device that can take the model, and passes."""
        present = [name for name in (FILE, FIXED_FILE) if name in stored.checksums and files.exists(self._path(name))]
        for name in present:
            if examples.checksum(files.read(self._path(name))) != stored.checksums[name]:
                raise OffnormError(f"{self._path(name)} is damaged, or is another model's. {_RESTORE}")
        has_fixed = FIXED_FILE in present and inputs.mostly_fit_fixed(self._card)
        objections = {device: self._objection(device, stored.is_int8, has_fixed) for device in candidates}
        if all(objections.values()):
            raise OffnormError(f"{self._folder} cannot run on --device {candidates[0]}: {objections[candidates[0]]}.")
        *preferred, last = (device for device in candidates if not objections[device])
        for device in preferred:
            try:
                self._runs = {graph: self._start(graph, stored) for graph in self._graphs(device, has_fixed)}
                return device
            except OffnormError as error:
                progress.warn(f"{error} Trying the next device.")
        self._runs = {graph: self._start(graph, stored) for graph in self._graphs(last, has_fixed)}
        return last

    def _objection(self, device: str, is_int8: bool, has_fixed: bool) -> str:
        frame = self._card.frame
        if is_int8 and device != CPU:
            return "its int8 thresholds were set on --device cpu. Use that, or export it without --precision"
        if device == OPENVINO and not (has_fixed or _suits_openvino(inputs.fixed_types(frame)[0], frame.scene)):
            return "its images are huge, or have more than 8 bits and several sizes. Use --device cpu"
        return ""

    def _graphs(self, device: str, has_fixed: bool) -> list[_Graph]:
        """Those for the usual image, and last the one for any."""
        is_small = files.stat(self._path(FILE))[0] < SMALL_BYTES
        name = FIXED_FILE if has_fixed and (is_small or device != CPU) else FILE
        usual = _Graph(name, device, self._for_batches)
        is_shared_out = is_small and device in (CPU, OPENVINO) and not self._threads and machine.cores() > 1
        for_any = _Graph(FILE, CPU if device == OPENVINO else device, self._for_batches)
        return list(dict.fromkeys([usual, usual._replace(among_many=usual.among_many or is_shared_out), for_any]))

    def _start(self, graph: _Graph, stored: Examples) -> engines.Run:
        misses = []
        with files.downloaded(self._path(graph.name)) as local:
            try:
                run = engines.start(graph.device, local, self._outputs, self._threads, graph.among_many)
                for example in stored.examples:
                    found = self._results(run, graph, example.picture(self._card.frame))
                    misses.append(example.miss(float(found["score"]), found["anomaly_map"], stored.is_int8))
            except Exception as error:  # the engines' errors share no base class
                raise self._explained(error, graph) from error
        if off := [miss for miss in misses if miss is not None]:
            remedy = "Export the model again with this version of it." if graph.device == CPU else "Use --device cpu."
            raise OffnormError(
                f"{engines.describe(graph.device)} is off by {np.max(off):.2g} on the examples in {self._folder}, "
                f"which would move the false-alarm rate. {remedy}"
            )
        return run

    def _explained(self, error: Exception, graph: _Graph) -> OffnormError:
        path = self._path(graph.name)
        if isinstance(error, OffnormError):
            return OffnormError(error)
        if errors.is_out_of_memory(error):
            return OffnormError(f"Memory ran out while {path} was loaded. Close other programs, or raise the limit.")
        if any(sign in str(error) for sign in ("INVALID_PROTOBUF", "No graph was found", "does not have a graph")):
            return OffnormError(f"{path} is damaged. {_RESTORE}")
        remedy = "Try `pip install --upgrade onnxruntime`." if graph.device == CPU else "Use --device cpu."
        return OffnormError(f"{engines.describe(graph.device)} cannot run {path} ({errors.reason(error)}). {remedy}")


def _suits_openvino(dtype: str, size: tuple[int, int]) -> bool:
    """For the graph of any size. OpenVINO makes constants of its optional inputs, and copies an image into its loop."""
    return dtype == "uint8" and math.prod(size) <= inputs.MOST_FIXED_PIXELS
