"""One verdict, as it is stored."""

import datetime
import functools
from typing import Any, Literal

import pydantic
import shapely
import shapely.geometry

from offnorm.base import digests, files
from offnorm.runtime.datasets.entries import Entry

Label = Literal["good", "bad", "skip", "deleted"]  # the last takes a mark off its slide
ON_SLIDES = {"good": "normal tissue", "bad": "lesion"}
Point = tuple[int, int]  # x and y, in a slide's full-resolution pixels
Place = tuple[int, int, int]  # a tile's x, y and size, likewise
Box = tuple[int, int, int, int]  # x, y, width and height, in the image's pixels


def now() -> str:
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")


class Details(pydantic.BaseModel):
    """What only some verdicts have."""

    boxes: list[Box] = []
    product: str = ""
    stamp: tuple[int, int] | None = None  # an image file's size and time of last change, when it was judged
    copies: list[str] = []  # below the review folder: the image, or some tiles of the region
    mask: str = ""  # likewise: the boxes, painted
    outline: dict[str, Any] | None = None  # a region's, as a GeoJSON geometry
    corners: list[Point] = []  # of a region that a person drew
    places: list[Place] = []  # of the region's tiles, in the order of `copies`
    result: str = ""  # the key of the slide's results that were on show


class Verdict(pydantic.BaseModel):
    """What a person said of an image, or of the slide at `path` or a region of it. `key` is a digest of its pixels.

    The label, the kind and the boxes are one record: a change to any of them is a new verdict, with a new `id`.
    """

    model_config = pydantic.ConfigDict(protected_namespaces=())

    id: int = 0
    key: str
    label: Label
    kind: str = ""
    path: str
    time: str = pydantic.Field(default_factory=now)
    model_id: str
    details: Details = Details()

    @property
    def slide_key(self) -> str:
        """A region's key begins with its slide's. Empty unless this is a good or a bad verdict on either."""
        return self.key.partition("-")[0] if self.details.outline or self.details.result else ""

    @property
    def is_decided(self) -> bool:
        return self.label in ("good", "bad")

    @property
    def is_lesion(self) -> bool:
        return self.label == "bad" and bool(self.details.outline)

    @property
    def said(self) -> str:
        """The label in the page's words."""
        return ON_SLIDES[self.label] if self.slide_key else self.label

    @functools.cached_property
    def shape(self) -> shapely.Geometry:
        """A region's."""
        return shapely.geometry.shape(self.details.outline)

    @property
    def content(self) -> str:
        """The same for two verdicts that say the same of the same image."""
        return digests.key_of(self.key, self.label, self.kind, repr(self.details.corners or sorted(self.details.boxes)))

    def entries(self, folder: str) -> list[Entry]:
        """The copies in the review folder, since a camera writes over its files. Each is named as its original."""
        if not self.is_decided:
            return []
        root, is_bad = files.absolute(folder), self.label == "bad"
        named = [(files.join(root, copy), copy if self.slide_key else self.path) for copy in self.details.copies]
        lacks_its_copy = self.details.stamp and not any(files.exists(path) for path, _ in named)
        if lacks_its_copy and self.details.stamp == stamp_of(self.path):
            named = [(self.path, self.path)]
        kind = (self.kind or "bad") if is_bad else ""
        mask = files.join(root, self.details.mask) if self.details.mask else ""
        facts: dict[str, Any] = {"kind": kind, "mask": mask, "image_class": self.details.product}
        return [Entry(path, name, "train", is_bad, confirmed=not is_bad, **facts) for path, name in named]


def stamp_of(path: str) -> tuple[int, int] | None:
    """Changes when the file does. None if it is gone."""
    try:
        return files.stat(path)
    except OSError:
        return None
