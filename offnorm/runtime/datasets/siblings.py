"""Questions about folders that lie side by side, and whose names may be labels that offnorm does not know."""

import collections
from collections.abc import Collection, Sequence

from .answers import LOOSE, Answers, Option
from .entries import by_folder
from .folder_tree import File, Place
from .naming import meaning_of
from .series import Gist

MOST_OPTIONS = 4


def ask_before_learning(presumed: Sequence[File], anomalous: Collection[Place], answers: Answers) -> None:
    """`presumed` are the training images that nothing plainly calls good, and `anomalous` the folders beside them."""
    places = collections.Counter(image.place for image in presumed)
    where = by_folder([image.name for image in presumed])
    if len({place.gist for place in places}) > 1:
        options = [*_each_alone(places), Option("good", whole_names(places), "all are good")]
        answers.ask(f"Cannot tell which folders hold good images: {where}.", options)
    elif any(_may_be_anything(place, other) for place in places for other in anomalous):
        answers.ask(
            f"Cannot tell whether the images beside the bad ones are good: {where}.",
            [Option("good", whole_names(places), "they are"), Option("bad", whole_names(places), "they are not")],
        )


def ask_before_testing(unknown: Sequence[File], beside_bad: bool, answers: Answers) -> None:
    """`unknown` are test images that would be kinds of defect, in data that has no word for good and no good tests."""
    places = collections.Counter(image.place for image in unknown)
    if places and len({place.gist for place in places}) + beside_bad > 1:
        options = [*_each_alone(places), Option("bad", whole_names(places), "all are bad")]
        where = by_folder([image.name for image in unknown])
        answers.ask(f"Cannot tell which test folders hold good images: {where}.", options)


def whole_names(places: Collection[Place]) -> list[str]:
    """The names under which a setting takes in just these places."""
    names = set()
    for place in places:
        told = list(place.gist_at)
        is_loose = not told and place.role in (None, "train")
        names.add(LOOSE if is_loose else "/".join(place.folders[told[0] : told[-1] + 1] if told else place.folders))
    return sorted(names)


def _each_alone(places: collections.Counter[Place]) -> list[Option]:
    """For each name that sets some folders apart, the commonest first: the setting that calls only those good."""
    sizes: collections.Counter[tuple[Gist, int]] = collections.Counter()
    names: dict[tuple[Gist, int], set[str]] = collections.defaultdict(set)
    for place, size in places.items():
        for at, gist in reversed(place.gist_at.items() or {0: ()}.items()):
            numbers_above = sum(name.isdecimal() for name in place.folders[:at]) if "".join(gist).isdecimal() else 0
            sizes[gist, numbers_above] += size
            names[gist, numbers_above] |= {place.folders[at]} if gist else set(whole_names([place]))
    is_one_kind = len({place.gist for place in places}) == 1
    options = []
    for (gist, numbers_above), size in sizes.most_common():
        spelt = sorted(names[gist, numbers_above])
        shown = "the images outside the other folders" if spelt == [LOOSE] else f"those in {spelt[0]}"
        shown += " and the like" if len(spelt) > 1 else ""
        if size < places.total() or is_one_kind:
            options.append(Option("good", spelt, f"only {shown} are good"))
        elif len(inner := [place for place in places if place.gist[-1] != gist]) < len(places) and inner:
            # A folder with images of its own. Its name would take in its subfolders too.
            options.append(Option("bad", whole_names(inner), "the subfolders hold bad images"))
    return options[:MOST_OPTIONS]


def _may_be_anything(place: Place, anomalous: Place) -> bool:
    """`bottles` beside `cracked_bottles`, or `parts` beside `bad`, are the rest. `rework` beside `bad` need not be."""
    if place.label or anomalous.is_named:
        return False
    beside = {word for name in anomalous.folders for word in meaning_of(name).words}
    names = [meaning_of(place.folders[at]) for at in place.gist_at]
    return any((name.subject or "all" in name.words) and not beside.issuperset(name.words) for name in names)
