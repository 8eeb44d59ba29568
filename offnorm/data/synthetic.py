"""A small synthetic set in the MVTec AD layout: crops of scikit-image's gravel photograph, with painted defects."""

import io

import numpy as np
import skimage.data
from PIL import Image, ImageDraw, ImageFilter

from offnorm.base import files

KINDS = ("scratch", "stain", "hole")
NOTE = "Synthetic data. The texture is scikit-image's photograph of gravel (CC0); a program painted the defects.\n"


def write_set(folder: str, train: int = 80, test: int = 6, side: int = 160, seed: int = 0) -> None:
    """`test` images of each kind of defect, and as many normal ones as there are defective."""
    random, texture = np.random.default_rng(seed), skimage.data.gravel()

    def crop() -> Image.Image:
        top, left = random.integers(len(texture) - side, size=2)
        grey = np.rot90(texture[top : top + side, left : left + side], random.integers(4)) * random.uniform(0.9, 1.0)
        return Image.fromarray((grey[..., None] * (1.0, 0.95, 0.85)).astype(np.uint8))

    def save(image: Image.Image, path: str) -> None:
        buffer = io.BytesIO()
        image.save(buffer, "PNG")
        files.write(files.join(folder, path), buffer.getvalue())

    for split, count in (("train", train), ("test", test * len(KINDS))):
        for index in range(count):
            save(crop(), f"{split}/good/{index:03d}.png")
    for kind in KINDS:
        for index in range(test):
            image, mask = paint(crop(), kind, random)
            save(image, f"test/painted_{kind}/{index:03d}.png")
            save(mask, f"ground_truth/painted_{kind}/{index:03d}_mask.png")
    files.write(files.join(folder, "README.txt"), NOTE)


def paint(image: Image.Image, kind: str, random: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    mask = Image.new("L", image.size)
    pen, side = ImageDraw.Draw(mask), min(image.size)
    centre = random.uniform(0.25, 0.75, 2) * image.size
    if kind == "scratch":
        angle = random.uniform(0, np.pi)
        reach = np.array([np.cos(angle), np.sin(angle)]) * side * 0.22
        pen.line(
            [tuple(centre - reach), tuple(centre + random.normal(0, side / 50, 2)), tuple(centre + reach)],
            255,
            max(2, side // 40),
        )
    else:
        radii = random.uniform(0.07, 0.12, 2) * side
        pen.ellipse([tuple(centre - radii), tuple(centre + radii)], 255)
    colour, opacity = {"scratch": ((245, 245, 240), 0.9), "stain": ((150, 60, 20), 0.6), "hole": ((15, 15, 15), 0.95)}[
        kind
    ]
    alpha = mask.filter(ImageFilter.GaussianBlur(0.8)).point(lambda value: round(value * opacity))
    return Image.composite(Image.new("RGB", image.size, colour), image, alpha), mask
