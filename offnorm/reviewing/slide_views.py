"""Slides and their regions as the page gets them, in JSON."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import shapely
import shapely.geometry

from offnorm.base import digests, text
from offnorm.reviewing import examples, lesions, slide_pictures, slides
from offnorm.reviewing.review import Review
from offnorm.reviewing.slides import OutlinedSlide, Region
from offnorm.reviewing.verdict import Point

Json = dict[str, Any]
MOST_CORNERS = 500  # so that a mark fits into one request
TONES = {slides.SUSPICIOUS: "bad", slides.PARTLY_SCORED: "check", slides.CLEAR: ""}


def rows(review: Review) -> Iterator[Json]:
    """The most suspicious slide first, and each just before its regions. `look` changes with the thumbnail."""
    for slide in sorted(review.findings.slides.copy().values(), key=lambda one: slides.rank(one.result)):
        yield {
            "key": slide.key,
            "slide": slide.key,
            "folder": slide.name,
            "name": slide.name,
            "reason": slides.impression(slide.result),
            "unscored": slide.result.unscored,
            "look": slide.result.key,
        }
        regions = review.regions_of(slide)
        for number, one in enumerate((one for one in regions if one.is_outlined), 1):
            yield _region_row(one, f"outline {number}") | {"reason": "outlined"}
        for number, one in enumerate((one for one in regions if not one.is_outlined), 1):
            yield _region_row(one, f"mark {number}") | {"reason": "marked", "look": digests.key_of(one.shape.wkb)}


def _region_row(shown: Region, part: str) -> Json:
    name = shown.slide.name
    return {"key": shown.key, "slide": shown.slide.key, "folder": name, "name": f"{name}, {part}", "part": part}


def slide(review: Review, shown: OutlinedSlide) -> Json:
    result, regions, impression = shown.result, review.regions_of(shown), slides.impression(shown.result)
    unscored = shown.tiles.unscored
    return {
        "type": "slide",
        "path": shown.path,
        "size": shown.size[::-1],
        "mpp": result.mpp,
        "result": result.key,
        "answer": f"Whole slide: {impression}",
        "tone": TONES[impression],
        "words": " ".join(_about_slide(review, shown)),
        "figures": f"{text.count(result.tiles, 'tile')} scored",
        "overview_zoom": slide_pictures.overview_zoom(shown),
        "tiles": dataclasses.asdict(slide_pictures.tissue_pyramid(shown)),
        "heat_tiles": dataclasses.asdict(slide_pictures.heat_pyramid(shown)),
        "unscored": {
            "tiles": shown.tiles.why_unscored.total(),
            "outline": None if unscored.is_empty else shapely.geometry.mapping(unscored),
        },
        "regions": [{"key": one.key, "outline": one.outline} for one in regions],
    }


def _about_slide(review: Review, shown: OutlinedSlide) -> Iterator[str]:
    result, unscored = shown.result, shown.tiles.why_unscored
    if result.regions:
        yield f"{text.count(result.regions, 'region')} outlined, {result.outlined_share:.1%} of the tissue."
    if unscored:
        reasons = ", ".join(f"{number:,} {reason}" for reason, number in unscored.most_common())
        total = text.count(unscored.total() + result.tiles, "tile")
        yield f"{unscored.total():,} of {total} not scored ({reasons}). A lesion there would be missed: look at them."
    elif not result.tiles:
        yield "No tissue was found, so nothing was scored."
    elif result.is_anomaly is not None:
        yield result.verdict
    if result.caution:
        yield f"{result.caution}."
    if result.model_id != review.findings.card.id:
        yield "Another model than the one in use scored it."
    if again := len(shown.outlines) - sum(one.is_outlined for one in review.regions_of(shown)):
        yield f"Not listed, as you confirmed the lesion earlier: {text.count(again, 'outline')}."
    verdict = review.verdicts.get(shown.key)
    if found := lesions.confirmed(review.verdicts_on(shown)):
        is_overruled = verdict and verdict.label == "good"
        yield f"You have {text.count(len(found), 'lesion')} on it{', so it is not normal' if is_overruled else ''}."


def region(review: Review, shown: Region) -> Json:
    is_earlier = not shown.is_outlined and not shown.corners
    return {
        "type": "region",
        "path": shown.slide.path,
        "slide": shown.slide.key,
        "bounds": shown.shape.bounds,
        "is_mark": not shown.is_outlined,
        "corners": [] if shown.is_outlined else shown.corners or _corners_of(shown.shape),
        "answer": "Outlined" if shown.is_outlined else "Judged earlier" if is_earlier else "Your mark",
        "tone": "bad" if shown.is_outlined else "",
        "words": " ".join(_about_region(review, shown)),
        "figures": "" if shown.score is None else f"Its highest tile scores {shown.score:.2f}",
    }


def _corners_of(shape: shapely.Geometry) -> list[Point]:
    """Empty unless a person could have drawn it as one polygon."""
    if not isinstance(shape, shapely.Polygon) or shape.interiors or len(shape.exterior.coords) > MOST_CORNERS:
        return []
    return [(round(x), round(y)) for x, y in shape.exterior.coords[:-1]]


def _about_region(review: Review, shown: Region) -> Iterator[str]:
    mpp, area = shown.slide.result.mpp, shown.shape.area
    yield f"A region of {f'{area * mpp**2 / 1e6:.3g} mm²' if mpp else f'{area:,.0f} px²'}."
    if shown.is_outlined:
        yield "The model finds it unlike normal tissue."
    verdicts = review.verdicts_on(shown.slide)
    if any(one.is_lesion and one.key != shown.key and one.shape.intersects(shown.shape) for one in verdicts):
        yield "It touches a lesion that you have confirmed."
    if own := next((one for one in verdicts if one.key == shown.key), None):
        kept = len(examples.of_one(own, verdicts, review.folder))
        none = "No tile is kept for learning: it must be scored, lie mostly inside, and hold no lesion if normal."
        yield f"{text.count(kept, 'tile')} kept for learning." if kept else none
