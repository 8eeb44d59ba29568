"""Defects of a given width, painted on good images. They show what a model can see where no real defect is at hand."""

import math

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

KINDS = ("spot", "scratch", "graft")
CONTRAST = 0.25  # of the range from black to white, between a defect and what it covers
SCRATCH_LENGTH, SCRATCH_WIDTH = 3.0, 0.3  # in widths of a spot, whose area it then has
GRAFT_TRIES = 16
DETAIL_SIDE = 128
SUPERSAMPLING = 4


def paint(
    image: np.ndarray, kind: str, width: float, random: np.random.Generator, within: np.ndarray | None = None
) -> np.ndarray:
    """A copy of float RGB [height, width, 3] in [0, 1] with one defect, placed where there is detail.

    A spot is a disc and a scratch a line, both darker or lighter than what they cover. A graft is a disc from
    elsewhere in the image. `within` is a mask of any size that confines the defect's centre.
    """
    window = _window(image.shape[:2], _place(image, random, within), math.ceil(SCRATCH_LENGTH * width) + 2)
    covered = image[window]
    opacity = _shape(covered.shape[:2], kind, width, random)[..., None]
    level = float((covered * opacity).sum() / (3 * opacity.sum()))
    darker = level > 1 - CONTRAST or (level > CONTRAST and random.random() < 0.5)
    ink = np.clip(covered + (-CONTRAST if darker else CONTRAST), 0, 1)
    if kind == "graft":
        ink = _graft(image, covered, opacity, random, otherwise=ink)
    painted = image.copy()
    painted[window] = covered + opacity * (ink - covered)
    return painted


def _place(image: np.ndarray, random: np.random.Generator, within: np.ndarray | None) -> tuple[int, int]:
    """A row and column, the likelier the more detail is near. So few defects fall on a plain background."""
    step = max(1, max(image.shape[:2]) // DETAIL_SIDE)
    small = image[::step, ::step].mean(-1)
    chances = ndimage.gaussian_gradient_magnitude(small, 1.0).astype(np.float64) ** 2 + 1e-12
    if within is not None:
        inside = np.asarray(Image.fromarray(within).resize(small.shape[::-1]))
        chances = chances * inside if inside.any() else chances
    row, column = np.unravel_index(random.choice(chances.size, p=chances.ravel() / chances.sum()), chances.shape)
    return int(row) * step, int(column) * step


def _window(size: tuple[int, ...], centre: tuple[int, int], side: int) -> tuple[slice, slice]:
    """A square around `centre`, moved or cut so that it lies in the image."""
    top, left = (max(0, min(at - side // 2, length - side)) for at, length in zip(centre, size, strict=True))
    return slice(top, top + side), slice(left, left + side)


def _shape(size: tuple[int, ...], kind: str, width: float, random: np.random.Generator) -> np.ndarray:
    """The defect's opacity in the middle of a window, with smooth edges."""
    canvas = Image.new("L", (size[1] * SUPERSAMPLING, size[0] * SUPERSAMPLING))
    pen, centre, width = ImageDraw.Draw(canvas), np.array(canvas.size) / 2, width * SUPERSAMPLING
    if kind == "scratch":
        angle = random.uniform(0, np.pi)
        reach = np.array([np.cos(angle), np.sin(angle)]) * SCRATCH_LENGTH * width / 2
        pen.line([*(centre - reach), *(centre + reach)], 255, max(1, round(SCRATCH_WIDTH * width)))
    else:
        pen.ellipse([*(centre - width / 2), *(centre + width / 2)], 255)
    return np.asarray(canvas.reduce(SUPERSAMPLING), np.float32) / 255


def _graft(
    image: np.ndarray, covered: np.ndarray, opacity: np.ndarray, random: np.random.Generator, otherwise: np.ndarray
) -> np.ndarray:
    """A part of the image that differs from the covered one as much as a spot would. A plain image has none."""
    height, width = covered.shape[:2]
    for _ in range(GRAFT_TRIES):
        top, left = random.integers(image.shape[0] - height + 1), random.integers(image.shape[1] - width + 1)
        source = image[top : top + height, left : left + width]
        if (np.abs(source - covered) * opacity).sum() >= CONTRAST * 3 * opacity.sum():
            return source
    return otherwise
