"""Scoring through the ONNX files that `offnorm export` writes, on a device that has given the examples' results."""

import threading

import numpy as np

from ...base import errors, files, progress
from ...base.errors import OffnormError
from ..images.picture import Picture
from . import engines, examples, inputs
from .card import Card
from .examples import Examples
from .options import AUTO, CPU, OPENVINO

FILE, FIXED_FILE = "model.onnx", "model-fixed.onnx"
MODEL_ID = "offnorm.model_id"  # in each file's metadata
PRODUCT = "product_index"
_RESTORE = "Restore it from a copy, or export it again."


class OnnxScorer:
    """The graphs in an exported folder. `threads` share the work on each image; the default is one for each core.

    The graph that the usual image needs is started at once, and any other when an image needs it.
    """

    def __init__(self, folder: str, threads: int | None = None, device: str = AUTO) -> None:
        self._folder, self._threads = folder, threads
        # Held from now on, since a newer model may replace the files.
        self._graphs = {FILE: self._read(FILE)}
        self._card = Card.load(folder)
        self._outputs = ["score", "anomaly_map", *([PRODUCT] if self._card.thresholds.products else [])]
        stored = Examples.load(folder) if Examples.is_in(folder) else None
        self._examples = stored if stored and stored.model_id == self._card.id else None  # not a replaced model's
        self._started: dict[tuple[str, str], engines.Run] = {}
        self._starting = threading.Lock()
        candidates = engines.candidates(device)
        if self._examples is None:
            self.device = self._start_unchecked(device)
        else:
            self._verify_files(self._examples)
            self.device = self._start_first(candidates, self._examples)

    @property
    def is_checked(self) -> bool:
        """Whether the folder had examples."""
        return self._examples is not None

    def score(self, picture: Picture) -> dict[str, np.ndarray]:
        """`score`, `anomaly_map` and, for a model of several products, `product_index`. Threads may share a scorer."""
        name, device = self._route(picture, self.device)
        if (name, device) not in self._started:
            with self._starting:
                self._start(name, device)
        return self._results(self._started[name, device], name, picture)

    def _route(self, picture: Picture, device: str) -> tuple[str, str]:
        """The graph and the device for an image."""
        if FIXED_FILE in self._graphs and inputs.fits_fixed(picture, self._card.frame):
            return FIXED_FILE, device
        # OpenVINO makes constants of the optional inputs, and copies an image whole into each branch and loop.
        suits_openvino = picture.pixels.dtype == np.uint8 and np.prod(picture.size) <= inputs.MOST_FIXED_PIXELS
        return FILE, CPU if device == OPENVINO and not suits_openvino else device

    def _results(self, run: engines.Run, name: str, picture: Picture) -> dict[str, np.ndarray]:
        found = run(
            self._outputs, inputs.feed(picture) if name == FILE else inputs.feed_fixed(picture, self._card.frame)
        )
        return {output: values[0, ...] for output, values in zip(self._outputs, found, strict=True)}

    def _read(self, name: str) -> bytes:
        path = files.join(self._folder, name)
        if not files.exists(path):
            raise OffnormError(f"{path} is missing. Make it with `offnorm export MODEL`.")
        return files.read(path)

    def _verify_files(self, stored: Examples) -> None:
        has_fixed = FIXED_FILE in stored.checksums and files.exists(files.join(self._folder, FIXED_FILE))
        if has_fixed and inputs.mostly_fit_fixed(self._card):
            self._graphs[FIXED_FILE] = self._read(FIXED_FILE)
        for name, graph in self._graphs.items():
            if examples.checksum(graph) != stored.checksums.get(name):
                raise OffnormError(f"{files.join(self._folder, name)} is damaged, or is another model's. {_RESTORE}")

    def _start_unchecked(self, device: str) -> str:
        """Without examples, only the engine on which the export was compared is known to give its scores."""
        if device not in (AUTO, CPU):
            raise OffnormError(
                f"{self._folder} has no {Examples.FILE} of its model, with which to check --device {device}. "
                "Export the model again, or use --device cpu."
            )
        try:
            session = engines.open_session(self._graphs.pop(FILE), self._threads)
        except Exception as error:  # the engines' errors share no base class
            raise self._explained(error, FILE, CPU) from error
        if session.get_modelmeta().custom_metadata_map.get(MODEL_ID) != self._card.id:
            raise OffnormError(f"{self._folder} holds another model's {Card.FILE}. Copy the whole model folder again.")
        self._started[FILE, CPU] = session.run
        return CPU

    def _start_first(self, candidates: list[str], stored: Examples) -> str:
        """The first device that passes. The int8 thresholds were set on ONNX Runtime's rounding, on the CPU."""
        if stored.is_int8 and CPU not in candidates:
            raise OffnormError(f"{self._folder} is in int8, which is for --device cpu. Export it without --precision.")
        *preferred, last = [CPU] if stored.is_int8 else candidates
        usual = stored.examples[0].picture(self._card.frame)
        if np.prod(self._card.frame.typical) > inputs.MOST_FIXED_PIXELS or usual.pixels.dtype != np.uint8:
            preferred = [one for one in preferred if one != OPENVINO or FIXED_FILE in self._graphs]
        for device in preferred:
            try:
                self._start(*self._route(usual, device))
                return device
            except OffnormError as error:
                progress.warn(f"{error} Trying the next device.")
        self._start(*self._route(usual, last))
        return last

    def _start(self, name: str, device: str) -> None:
        if (name, device) in self._started:
            return
        assert self._examples is not None
        try:
            run, misses = engines.start(device, self._graphs[name], self._threads), []
            for example in self._examples.examples:
                found = self._results(run, name, example.picture(self._card.frame))
                misses.append(example.miss(float(found["score"]), found["anomaly_map"], self._examples.is_int8))
        except Exception as error:  # the engines' errors share no base class
            raise self._explained(error, name, device) from error
        if off := [miss for miss in misses if miss is not None]:
            remedy = "Export the model again with this version of it." if device == CPU else "Use --device cpu."
            raise OffnormError(
                f"{engines.describe(device)} is off by {np.max(off):.2g} on the examples in {self._folder}, "
                f"which would move the false-alarm rate. {remedy}"
            )
        self._started[name, device] = run

    def _explained(self, error: Exception, name: str, device: str) -> OffnormError:
        path = files.join(self._folder, name)
        if isinstance(error, OffnormError):
            return OffnormError(error)
        if errors.is_out_of_memory(error):
            return OffnormError(f"Memory ran out while {path} was loaded. Close other programs, or raise the limit.")
        if any(sign in str(error) for sign in ("INVALID_PROTOBUF", "No graph was found", "does not have a graph")):
            return OffnormError(f"{path} is damaged. {_RESTORE}")
        remedy = "Try `pip install --upgrade onnxruntime`." if device == CPU else "Use --device cpu."
        return OffnormError(f"{engines.describe(device)} cannot run {path} ({errors.reason(error)}). {remedy}")
