"""The page's routes. Pictures are asked for by key and never by path, so only the review's own can be had."""

import json
import pathlib
from typing import Annotated, Any

import fastapi
import pydantic
from fastapi import Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles

from offnorm.base import text
from offnorm.base.errors import OffnormError
from offnorm.reviewing import (
    judging,
    learn_view,
    pictures,
    rates,
    slide_pictures,
    slide_views,
    verdict_files,
    views,
)
from offnorm.reviewing.guard import Guard
from offnorm.reviewing.refusals import ConflictError, NotFoundError
from offnorm.reviewing.review import Review
from offnorm.reviewing.scores import ScoredImage
from offnorm.reviewing.slides import Region
from offnorm.reviewing.tokens import Tokens
from offnorm.reviewing.verdict import Box, Label
from offnorm.runtime.images import reading

PAGE = pathlib.Path(__file__).with_name("page")
KIND_LENGTH, MOST_BOXES = 80, 100
NO_TELEMETRY: Any = dict.fromkeys(("tracing", "metrics", "logs", "operation_spans", "auto_configure"), False)
STATUSES = {NotFoundError: 404, ConflictError: 409}
router = fastapi.APIRouter(prefix="/api")


def _review_of(request: fastapi.Request) -> Review:
    return request.app.state.review  # type: ignore[no-any-return]


Coordinate = Annotated[int, pydantic.Field(gt=-(2**31), lt=2**31)]
Current = Annotated[Review, fastapi.Depends(_review_of)]


class Change(pydantic.BaseModel):
    """What every new verdict comes with."""

    model_config = pydantic.ConfigDict(extra="forbid")

    key: str
    kind: str = pydantic.Field("", max_length=KIND_LENGTH)
    replaces: int | None = None
    request: str = pydantic.Field("", pattern=r"^[\w-]{0,64}$")


class Judgement(Change):
    """The arguments of `Review.judge`."""

    label: Label
    boxes: list[Box] = pydantic.Field([], max_length=MOST_BOXES)


class Mark(Change):
    """The arguments of `Review.mark`."""

    corners: list[tuple[Coordinate, Coordinate]] = pydantic.Field(min_length=3, max_length=slide_views.MOST_CORNERS)


def create(review: Review, tokens: Tokens) -> fastapi.FastAPI:
    """The page and its API."""
    app = fastapi.FastAPI(openapi_url=None, telemetry=NO_TELEMETRY)
    app.state.review = review
    app.include_router(router)
    app.mount("/", StaticFiles(directory=PAGE, html=True))
    for kind in (OffnormError, OSError, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(Guard, tokens)
    return app


def _explain(_: fastapi.Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return _json({"detail": f"{first['loc'][-1]}: {first['msg']}."}, 422)
    if isinstance(error, OSError):
        remedy = "Check its permissions, and the space on its disk."
        return _json({"detail": f"Cannot use {error.filename or 'a file'}: {error.strerror}. {remedy}"}, 500)
    return _json({"detail": str(error)}, STATUSES.get(type(error), 400))  # type: ignore[arg-type]


def _json(value: object, status: int = 200) -> Response:
    """Quicker than FastAPI's own encoder on a long queue, and it takes names that are not UTF-8."""
    return Response(text.printable(json.dumps(value, ensure_ascii=False)), status, media_type="application/json")


def _picture(data: bytes) -> Response:
    return Response(data, headers={"Cache-Control": "private, max-age=3600"}, media_type=pictures.media_type(data))


@router.get("/state")
def state(review: Current) -> Response:
    if review.records.export_failure:  # whatever held the file may have let go
        review.records.export()
    return _json(views.state(review))


@router.get("/problems")
def problems(review: Current) -> Response:
    return _json(views.problems(review))


@router.get("/queue")
def queue(review: Current) -> Response:
    return _json(views.queue(review))


@router.get("/items/{key}")
def item(review: Current, key: str) -> Response:
    return _json(views.item(review, review.item(key)))


@router.get("/items/{key}/picture")
def picture(review: Current, key: str) -> Response:
    shown = review.findings.training.get(key) or review.item(key)
    if not isinstance(shown, ScoredImage):
        return _picture(slide_pictures.overview(review.slide(key)))
    return _picture(pictures.for_browser(reading.decode(judging.bytes_of(shown, review.folder))))


@router.get("/items/{key}/thumbnail")
def thumbnail(review: Current, key: str) -> Response:
    shown = review.item(key)
    if isinstance(shown, ScoredImage):
        return _picture(review.findings.cache.drawings(key).thumbnail)
    if isinstance(shown, Region):
        return _picture(slide_pictures.region_thumbnail(shown))
    return _picture(slide_pictures.slide_thumbnail(shown))


@router.get("/items/{key}/heat")
def heat(review: Current, key: str) -> Response:
    if not isinstance(review.item(key), ScoredImage):
        raise NotFoundError("A slide's map comes in tiles.")
    # Not to be cached, as it changes with the model.
    return Response(review.findings.cache.drawings(key).heat, media_type="image/png")


@router.get("/items/{key}/heat/{level}/{column}/{row}")
def heat_tile(review: Current, key: str, level: int, column: int, row: int) -> Response:
    return Response(slide_pictures.heat(review.slide(key), level, column, row), media_type="image/png")


@router.get("/items/{key}/tiles/{level}/{column}/{row}")
def tile(review: Current, key: str, level: int, column: int, row: int) -> Response:
    return _picture(slide_pictures.tile(review.slide(key), level, column, row))


@router.get("/items/{key}/confirmed.geojson")
def confirmed_regions(review: Current, key: str) -> Response:
    return _json(verdict_files.confirmed_regions(review.verdicts_on(review.slide(key))))


@router.get("/items/{key}/rejected.geojson")
def rejected_regions(review: Current, key: str) -> Response:
    return _json(verdict_files.rejected_regions(review.verdicts_on(review.slide(key))))


@router.get("/verdicts")
def verdicts(review: Current) -> Response:
    return _json([views.verdict(one) for one in review.verdicts.values()])


@router.post("/verdicts")
def judge(review: Current, said: Judgement) -> Response:
    return _json(views.verdict(review.judge(**dict(said))) | {"numbered": review.records.numbered})


@router.post("/marks")
def mark(review: Current, drawn: Mark) -> Response:
    return _json(views.verdict(review.mark(**dict(drawn))))


@router.delete("/verdicts/{verdict_id}")
def undo(review: Current, verdict_id: Annotated[int, fastapi.Path(ge=1, lt=2**63)], key: str) -> Response:
    review.records.undo(verdict_id, key)
    standing = review.verdicts.get(key)
    return _json(standing and views.verdict(standing))


@router.post("/verdicts/{verdict_id}/check", status_code=204)
def check(review: Current, verdict_id: int) -> None:
    review.rounds.check(verdict_id)


@router.get("/verdicts.csv")
def manifest(review: Current) -> Response:
    return Response(text.printable(review.records.exports.manifest(review.verdicts.values())), media_type="text/csv")


@router.get("/slide-verdicts.csv")
def slide_table(review: Current) -> Response:
    return Response(review.records.exports.slide_table(review.verdicts.values()), media_type="text/csv")


@router.get("/rates")
def at_rates(review: Current, chosen: Annotated[rates.Rates, fastapi.Query()]) -> Response:
    return _json(rates.view(review, chosen))


@router.get("/learning")
def learning(review: Current) -> Response:
    return _json(learn_view.view(review))


@router.post("/learning", status_code=204)
def learn(review: Current) -> None:
    review.learn()


@router.delete("/learning", status_code=204)
def discard(review: Current) -> None:
    review.discard()


@router.post("/models/{model_id}/accept", status_code=204)
def accept(review: Current, model_id: str) -> None:
    review.accept(model_id)


@router.post("/models/{model_id}/use", status_code=204)
def use(review: Current, model_id: str) -> None:
    review.use(model_id)


@router.post("/release", status_code=204)
def release(review: Current) -> None:
    review.release()
