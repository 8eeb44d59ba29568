"""The steps that bring each JSON document up to date. `Stored` runs them when it loads one."""

from .versions import Document, Migration


def _rule_from_settings(distribution: Document) -> Document:
    """Version 1 held all the settings, with one weight for every whole-image error."""
    settings = distribution["settings"]
    weights = [settings["diffuse_weight"]] * len(distribution["diffuse"])
    return distribution | {
        "rule": {"blur": settings["blur"], "top_share": settings["top_share"], "diffuse_weights": weights}
    }


def _add_kind(metrics: Document) -> Document:
    """Version 1 did not say its kind. Only a slide's metrics have a sweep."""
    return metrics | {"kind": "outlines" if "sweep" in metrics else "images"}


def _add_method(slide: Document) -> Document:
    """Release 0.1 had one way to outline, and did not name it."""
    return slide | {"settings": {"method": "flags"} | slide["settings"]}


def _add_kinds(lesson: Document) -> Document:
    """Version 1 had only heads and confirmed images."""
    return lesson | {"kinds": []}


# By the document's file name. Appending a step raises that document's version.
STEPS: dict[str, tuple[Migration, ...]] = {
    "distribution.json": (_rule_from_settings,),
    "lesson.json": (_add_kinds,),
    "metrics.json": (_add_kind,),
    "slide.json": (_add_method,),
}
