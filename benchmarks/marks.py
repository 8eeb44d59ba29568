"""Harmless marks for test images. Each differs from the last in its place, size, angle and text or shape."""

import math
import pathlib
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

Mark = Callable[[int, np.random.Generator], Image.Image]  # of about that width, as RGBA
WIDTH = 0.2  # of the image's mean side


def _digits(random: np.random.Generator, count: int) -> str:
    return "".join(map(str, random.integers(10, size=count)))


def _blank(width: float, height: float) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    picture = Image.new("RGBA", (round(width), round(height)))
    return picture, ImageDraw.Draw(picture)


def stamp(width: int, random: np.random.Generator) -> Image.Image:
    """A date in red ink, in a frame."""
    picture, draw = _blank(1.2 * width, 0.4 * width)
    ink, date = (170, 20, 30, int(random.integers(190, 256))), ".".join(_digits(random, 2) for _ in range(3))
    draw.rectangle([0, 0, picture.width - 1, picture.height - 1], outline=ink, width=max(1, width // 40))
    draw.text((picture.width / 2, picture.height / 2), date, ink, ImageFont.load_default(width / 4), "mm")
    return picture


def sticker(width: int, random: np.random.Generator) -> Image.Image:
    """A yellow label with a lot number."""
    picture, draw = _blank(0.9 * width, 0.55 * width)
    draw.rounded_rectangle([0, 0, picture.width - 1, picture.height - 1], width // 12, (240, 220, 70))
    lot = chr(random.integers(ord("A"), ord("Z"))) + _digits(random, 3)
    draw.text((picture.width / 2, picture.height / 2), lot, "black", ImageFont.load_default(width / 4), "mm")
    return picture


def stain(width: int, random: np.random.Generator) -> Image.Image:
    """A soft brown blot, through which the part shows."""
    picture, _ = _blank(1.3 * width, 1.3 * width)
    alpha = Image.new("L", picture.size)
    for _ in range(5):
        centre, radii = width * random.uniform(0.45, 0.85, 2), width * random.uniform(0.12, 0.25, 2)
        ImageDraw.Draw(alpha).ellipse([*(centre - radii), *(centre + radii)], int(random.integers(100, 150)))
    picture.paste((130, 85, 25), (0, 0, *picture.size))
    picture.putalpha(alpha.filter(ImageFilter.GaussianBlur(width / 40)))
    return picture


def tick(width: int, random: np.random.Generator) -> Image.Image:
    """An inspector's tick with a green pen."""
    picture, draw = _blank(width, width)
    points = width * (np.array([[0.15, 0.5], [0.4, 0.8], [0.85, 0.15]]) + random.uniform(-0.1, 0.1, (3, 2)))
    draw.line(points.ravel().tolist(), (20, 150, 60, 230), max(2, width // 14), "curve")
    return picture


def code(width: int, random: np.random.Generator) -> Image.Image:
    """A matrix code on white."""
    cells = np.pad(255 * random.integers(2, size=(12, 12), dtype=np.uint8), 1, constant_values=255)
    return Image.fromarray(cells).resize([round(0.7 * width)] * 2, Image.Resampling.NEAREST).convert("RGBA")


MARKS: dict[str, Mark] = {mark.__name__: mark for mark in (stamp, sticker, stain, tick, code)}


def marked(path: pathlib.Path, mark: Mark, random: np.random.Generator, defect: np.ndarray | None = None) -> np.ndarray:
    """The file's image with a mark, which covers as little of the mask `defect` as it can. A grey image stays grey."""
    image = Image.open(path).convert("RGB")
    is_grey = np.ptp(np.asarray(image), axis=2).max() == 0
    drawn = mark(round(WIDTH * random.uniform(0.85, 1.15) * math.sqrt(image.width * image.height)), random)
    drawn = drawn.rotate(random.uniform(-20, 20), Image.Resampling.BICUBIC, expand=True)
    room = np.subtract(image.size, drawn.size)
    places = np.round(room * random.uniform(0.15, 0.85, (20, 2))).astype(int).tolist()

    def covered(place: list[int]) -> int:
        x, y = np.maximum(place, 0)
        return 0 if defect is None else int(defect[y : y + drawn.height, x : x + drawn.width].sum())

    image.paste(drawn, tuple(min(places, key=covered)), drawn)
    return np.asarray(image.convert("L") if is_grey else image)
