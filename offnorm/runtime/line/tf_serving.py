"""TensorFlow Serving's REST format, with the SavedModel's signatures, so that its clients need no change."""

import base64
import dataclasses
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from starlette.exceptions import HTTPException

from ...base.errors import OffnormError
from ..model import places
from ..model.onnx_model import SUBFOLDER, OnnxModel
from ..model.prediction import Prediction
from .replies import MAP_DECIMALS

INPUTS = {"serving_default": "image_bytes", "scores": "image_bytes", "strict": "image_bytes", "pixels": "pixels"}
MOST_IMAGES = 64  # a map makes a megabyte of JSON


@dataclasses.dataclass(frozen=True)
class Call:
    """A request. `by_row` is true of `instances`, and false of `inputs`; the reply has the same form."""

    signature: str
    images: list[bytes] | list[np.ndarray]
    by_row: bool


def parse(body: bytes) -> Call:
    """Raises OffnormError with what is wrong."""
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise OffnormError("The body is not JSON. To send an image's bytes as they are, use /predict.") from error
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise OffnormError('The body must be an object with either "instances" or "inputs".')
    signature = request.get("signature_name") or "serving_default"
    if not isinstance(signature, str) or signature not in INPUTS:
        raise OffnormError(f"signature_name must be one of {', '.join(INPUTS)}.")

    def unnamed(value: Any) -> Any:
        return value.get(INPUTS[signature], value) if isinstance(value, dict) else value

    values = request["instances"] if "instances" in request else unnamed(request["inputs"])
    if not isinstance(values, list) or not 0 < len(values) <= MOST_IMAGES:
        raise OffnormError(f"Send a list of 1 to {MOST_IMAGES} images as {INPUTS[signature]}.")
    read = _pixels if signature == "pixels" else _file
    images: list[Any] = [read(unnamed(value)) for value in values]
    return Call(signature, images, "instances" in request)


def _file(value: Any) -> bytes:
    try:
        return base64.urlsafe_b64decode(value["b64"] + "==")  # reads the usual alphabet too
    except (TypeError, KeyError, ValueError) as error:
        raise OffnormError('Each image must be {"b64": "..."}, with its file in Base64.') from error


def _pixels(value: Any) -> np.ndarray:
    try:
        pixels = np.array(value)
    except ValueError:  # rows of different lengths
        pixels = np.zeros(0)
    if pixels.ndim != 3 or pixels.dtype.kind != "i" or pixels.min() < 0 or pixels.max() > 255:
        raise OffnormError("Each image must be whole numbers from 0 to 255, in [height, width, channels].")
    return pixels.astype(np.uint8)


def reply(call: Call, model: OnnxModel, results: Sequence[Prediction]) -> str:
    """As from the SavedModel, an image that is not inspected is flagged, or fails a `strict` call. `error` is ours."""
    for index, found in enumerate(results):
        if found.error and call.signature == "strict":
            raise OffnormError(f"Cannot score image {index}: {found.error}.")
    rows = [_row(model, found, with_map=call.signature != "scores") for found in results]
    if call.by_row:
        return json.dumps({"predictions": rows})
    names = dict.fromkeys(name for row in rows for name in row)
    return json.dumps({"outputs": {name: [row.get(name, "") for row in rows] for name in names}})


def _row(model: OnnxModel, found: Prediction, with_map: bool) -> dict[str, Any]:
    if found.anomaly_map is None:
        found = model.judge.unscored(found)
    row: dict[str, Any] = {"score": found.score, "p_value": found.p_value, "is_anomaly": found.is_anomaly}
    if products := list(model.thresholds.products):
        row |= {"product": found.product or "", "product_index": products.index(found.product) if found.product else -1}
    row |= {name: words for name in ("answer", "error", "note") if (words := getattr(found, name))}
    if model.card.frame.part:
        row |= places.given(found.place, found.error)
    if with_map:
        values = np.full(model.card.frame.scene_map_size, math.nan) if found.anomaly_map is None else found.anomaly_map
        row["anomaly_map"] = values.astype(float).round(MAP_DECIMALS).tolist()
    return row


def version_of(model: OnnxModel) -> int:
    """The number of its folder, or else 1."""
    name = model.folder.removesuffix(f"/{SUBFOLDER}").rpartition("/")[2]
    return int(name) if name.isdecimal() else 1


def check_version(model: OnnxModel, name: str, version: str | None) -> None:
    """A client that asks for one version is never answered by another. The first words are TensorFlow Serving's."""
    if version is None:
        return
    if not re.fullmatch(r"[0-9]{1,18}", version):
        raise HTTPException(400, f"Malformed request: the version {version} is not a number.")
    if int(version) != version_of(model):
        refusal = f"Servable not found for request: Specific({name}, {int(version)})"
        raise HTTPException(404, f"{refusal}. Only version {version_of(model)} is served.")


def status(model: OnnxModel) -> dict[str, Any]:
    """What TensorFlow Serving says of a model that is ready."""
    health = {"error_code": "OK", "error_message": ""}
    return {"model_version_status": [{"version": str(version_of(model)), "state": "AVAILABLE", "status": health}]}


def metadata(model: OnnxModel, name: str) -> dict[str, Any]:
    """The signatures, as `ToJsonString` in TensorFlow Serving's `http_rest_api_util.cc` writes them."""
    inputs = {"image_bytes": ("DT_STRING", ()), "pixels": ("DT_UINT8", (-1, -1, -1))}
    scores = {"score": ("DT_FLOAT", ()), "p_value": ("DT_FLOAT", ()), "is_anomaly": ("DT_BOOL", ())}
    if model.thresholds.products:
        scores |= {"product": ("DT_STRING", ()), "product_index": ("DT_INT32", ())}
    if model.card.frame.part:
        scores |= dict.fromkeys(places.OUTPUTS, ("DT_FLOAT", ()))
    with_map = {**scores, "anomaly_map": ("DT_FLOAT", model.card.frame.scene_map_size)}
    signatures = {
        signature: {
            "inputs": _tensors({given: inputs[given]}),
            "outputs": _tensors(scores if signature == "scores" else with_map),
            "method_name": "tensorflow/serving/predict",
            "defaults": {},
        }
        for signature, given in INPUTS.items()
    }
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(version_of(model))},
        "metadata": {"signature_def": {"signature_def": signatures}},
    }


def _tensors(forms: Mapping[str, tuple[str, Sequence[int]]]) -> dict[str, Any]:
    """From each one's type, and its shape for one image."""
    return {
        name: {
            "dtype": dtype,
            "tensor_shape": {"dim": [{"size": str(size), "name": ""} for size in (-1, *shape)], "unknown_rank": False},
            "name": f"{name}:0",
        }
        for name, (dtype, shape) in forms.items()
    }
