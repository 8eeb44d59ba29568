"""Questions about the annotations that limit training on slides. One that goes unread lets a lesion into training."""

import contextlib
import posixpath
from collections.abc import Sequence

from offnorm.base import files, text
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.config.slides import TilingSettings
from offnorm.data import training_tiles
from offnorm.runtime.datasets import alarms, labels
from offnorm.runtime.datasets.answers import UNLABELLED, Answers, Option, key
from offnorm.runtime.datasets.entries import Listing, word
from offnorm.runtime.datasets.naming import one_slip_apart
from offnorm.runtime.images import discovery
from offnorm.slides.reading import annotations, classes, drawings


def ask(found: Listing, settings: TilingSettings, answers: Answers) -> None:
    training, slides = [entry.path for entry in found.training()], [entry.path for entry in found.entries]
    limits = list(training_tiles.limits(settings))
    for use, location, names in limits:
        if not files.exists(location):
            raise OffnormError(f"data.slides.{use}: {location} does not exist. Correct the path.")
        if files.is_folder(location):
            _ask_about_files(use, location, training, slides, answers)
        _ask_about_classes(use, training_tiles.tally(training, use, location, names), names, answers)
        if use == "exclude":
            _ask_about_lines({annotations.for_slide(location, slide) or "" for slide in training} - {""}, answers)
    if not limits:
        _ask_about_neighbours(training, answers)


def is_limited(slide: str, settings: TilingSettings) -> bool:
    """Whether an annotation says which part of the slide is normal."""
    return any(annotations.for_slide(location, slide) for _, location, _ in training_tiles.limits(settings))


def _ask_about_files(use: str, folder: str, training: Sequence[str], slides: Sequence[str], answers: Answers) -> None:
    """A slide without a file is used whole, unless its file may be there under a wrong name."""
    own = {slide: annotations.named_after(folder, slide) for slide in slides}
    for slide in training:
        if len(own[slide]) > 1:
            answers.ask(f"data.slides.{use}: {text.some(own[slide])} are for one slide. Join them, or remove one.")
    taken = {*slides, *(path for paths in own.values() for path in paths)}
    without = [slide for slide in training if not own[slide]]
    strays = [path for path in discovery.visible_files(folder) if path not in taken and not discovery.is_slide(path)]
    strays = [path for path in strays if _may_be_meant(path, folder, training, bool(without))]
    if (not strays and len(without) < len(training)) or answers.label(UNLABELLED) == "normal":
        return
    lacking = f" has no file for {text.some([posixpath.basename(slide) for slide in without])}" if without else ""
    names = [path.removeprefix(folder).lstrip("/") for path in strays]
    stray = f" holds {text.some(names)}, which no slide is matched with" if strays else ""
    answers.ask(
        f"data.slides.{use}: {folder}{', and'.join(filter(None, [lacking, stray]))}.",
        [Option("good", [UNLABELLED], "nothing is missing, and a slide without a file is normal all over")],
        f"Otherwise give each slide one file directly in that folder, such as "
        f"{annotations.stem((without or training)[0])}.geojson.",
    )


def _may_be_meant(path: str, folder: str, training: Sequence[str], some_lack_one: bool) -> bool:
    """Any annotation may be for a slide that lacks one, and `a_2.geojson` or `a.qpdata` may be for the slide `a`."""
    name = key(posixpath.basename(path))
    stems = (key(annotations.stem(slide)) for slide in training)
    starts_as_a_slide = any(name.startswith(stem) and not name[len(stem) :][:1].isalnum() for stem in stems)
    if discovery.suffix(path) in (".ndpa", ".qpdata", ".annotations") or annotations.has_regions(path):
        return starts_as_a_slide or some_lack_one
    is_beside_slides = posixpath.dirname(path) in map(posixpath.dirname, training)
    is_candidate = starts_as_a_slide or discovery.suffix(path) in annotations.SUFFIXES
    return some_lack_one and is_candidate and posixpath.dirname(path) == folder and not is_beside_slides


def _ask_about_classes(use: str, tally: classes.Tally, names: Sequence[str], answers: Answers) -> None:
    """`include` counts every class unless they are named, and `exclude` passes over those that are not named."""
    if use == "include":
        counted = [] if names else sorted(tally.counted)
        doubtful = [label for label in counted if not labels.is_a_word_for_normal(word(label))]
        if len(counted) == 1:  # whatever it is called, that is what was meant
            doubtful = [label for label in doubtful if alarms.alarm(label) or _is_near(label, classes.EXCLUDING_WORDS)]
    else:
        doubtful = [label for label in sorted(tally.passed_over) if alarms.alarm(label) or _is_near(label, names)]
    if doubtful := [label for label in doubtful if answers.label(label) != "normal"]:
        answers.ask(
            f"data.slides.{use}: regions of the class {text.some(doubtful)} would be learned as normal "
            f"({tally.describe()}).",
            [Option("good", doubtful, "they are normal")],
            f"Otherwise name all the classes to {use} in data.slides.{use}_classes.",
        )


def _is_near(label: str, names: Sequence[str] | frozenset[str]) -> bool:
    return any(word(label).startswith(word(name)) or one_slip_apart(word(label), word(name)) for name in names)


def _ask_about_lines(paths: set[str], answers: Answers) -> None:
    """An outline that was left open is saved as a line, which excludes nothing."""
    for path in sorted(paths):
        with contextlib.suppress(UnreadableError):  # its slide is left out, and reported
            if not discovery.is_image(path) and drawings.has_only_lines(path):
                answers.ask(f"data.slides.exclude: {path} has only points or lines, with no area. Close its outlines.")


def _ask_about_neighbours(training: Sequence[str], answers: Answers) -> None:
    """Annotations that lie beside the slides are not used unless a setting says what they mean."""
    for slide in training:
        for path in annotations.named_after(posixpath.dirname(slide), slide):
            with contextlib.suppress(UnreadableError):  # a scanner's own XML
                drawn = [] if discovery.is_image(path) else sorted(annotations.tally(path, "lesions").counted)
                if drawn := [label for label in drawn if answers.label(label) != "normal"]:
                    answers.ask(
                        f"{path} marks regions ({text.some(drawn)}) on a slide that would be learned whole.",
                        [
                            Option("good", [], "they are lesions", f"data.slides.exclude={posixpath.dirname(path)}"),
                            Option("good", drawn, "they are normal"),
                        ],
                    )
