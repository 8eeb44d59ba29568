"""What the server answers. These classes also make its OpenAPI description."""

import base64
from typing import Literal

import pydantic
from pydantic import Field

from ..batch import picture_files
from ..model.places import Place
from ..model.regions import Region
from . import rows
from .admission import State
from .inspector import Inspection
from .measuring.ruler import SizedRegion

MAP_DECIMALS = 5


class Result(pydantic.BaseModel):
    """One image's result. A field that does not apply is left out."""

    score: float = Field(description="How unusual the image is, in deviations of normal images' scores.")
    p_value: float = Field(description="How rare so high a score is among normal images.")
    is_anomaly: bool
    regions: list[SizedRegion | Region] = Field(description="In the image's pixels, the highest peak first.")
    threshold: float = Field(description="A score above it is rejected.")
    time: str = Field(description="Of the result, in ISO 8601 and UTC.")
    model_id: str
    part: str | None = Field(None, description="The id that the request gave.")
    answer: Literal["good", "check", "bad"] | None = Field(None, description="With --check-rate.")
    product: str | None = Field(None, description="For a model of several products. Empty if it knows none like this.")
    place: Place | None = Field(
        None, description="For a model that follows a part: its place and angle, if it is there."
    )
    error: str | None = Field(None, description="Why it is rejected whatever its score, such as that it is grey.")
    note: str | None = Field(None, description="A remark on this image, such as that it has another size.")
    drift: str | None = Field(None, description="How recent images differ from the training images.")
    map: list[list[float]] | None = Field(None, description="The anomaly map's rows. It covers the whole image.")
    overlay: str | None = Field(None, description="The image with its heatmap and outlines: a PNG, in Base64.")

    model_config = pydantic.ConfigDict(protected_namespaces=())


class Health(pydantic.BaseModel):
    """The server answers only once it has a working model."""

    status: State = Field(description="`busy` while the queue is full. `stuck`, with 503, if scoring has stood still.")
    model_id: str
    drift: str | None = Field(None, description="How recent images differ from the training images.")
    new_model_problem: str | None = Field(None, description="Why the newest model was not taken up.")

    model_config = pydantic.ConfigDict(protected_namespaces=())


class Failure(pydantic.BaseModel):
    """Every reply whose status is not 200."""

    error: str
    is_anomaly: Literal[True] | None = Field(None, description="In the reply to an image, which has not passed.")
    part: str | None = Field(None, description="The id that the request gave.")
    time: str | None = Field(None, description="With `part`.")


def result(inspection: Inspection, part: str | None, drift: str, with_map: bool, with_overlay: bool) -> Result:
    """For an image that has a score."""
    found, model = inspection.found, inspection.model
    verdict = {
        name: getattr(found, name)
        for name in ("score", "p_value", "is_anomaly", "regions", "answer", "product", "place", "error")
    }
    reply = Result(**verdict, threshold=inspection.threshold, time=rows.now(), model_id=model.card.id)
    reply.part, reply.note, reply.drift = part, found.note or None, drift or None
    if with_map and found.anomaly_map is not None:
        reply.map = found.anomaly_map.astype(float).round(MAP_DECIMALS).tolist()
    if with_overlay and inspection.picture:
        overlay = picture_files.overlay_png(inspection.picture, *model.judge.outlined(found))
        reply.overlay = base64.b64encode(overlay).decode()
    return reply
