"""Writes a set in the MVTec AD layout, for accuracy.py: trays of nuts and caps at free places, some miscounted."""

import argparse
import pathlib

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIDE, RADIUS, APART = 512, 32, 85
# Each folder's images, and the nuts and caps on each.
FOLDERS = {
    "train/good": (150, 6, 3),
    "test/good": (60, 6, 3),
    "test/one_too_few": (20, 5, 3),
    "test/one_too_many": (20, 7, 3),
    "test/swapped": (20, 5, 4),
}


def tray(random: np.random.Generator, nuts: int, caps: int) -> Image.Image:
    ground = np.array([70, 90, 110]) + random.normal(0, 4, (SIDE, SIDE, 1)) + random.normal(0, 3)
    image, places = Image.fromarray(ground.astype(np.uint8)), np.zeros((0, 2))
    while len(places) < nuts + caps:
        place = random.uniform(50, SIDE - 50, 2)
        if np.all(np.linalg.norm(places - place, axis=1) > APART):
            places = np.vstack([places, place])
    draw = ImageDraw.Draw(image)
    for number, (x, y) in enumerate(places):
        circle, shade = (x, y, RADIUS * random.uniform(0.97, 1.03)), int(random.normal(190, 5))
        if number < nuts:
            draw.regular_polygon(circle, 6, random.uniform(0, 60), fill=(shade,) * 3, outline=(120,) * 3)
            draw.ellipse((x - 13, y - 13, x + 13, y + 13), fill=(40, 45, 55))
        else:
            draw.regular_polygon(circle, 4, random.uniform(0, 90), fill=(shade, 60, 50))
    return image.filter(ImageFilter.GaussianBlur(0.8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=pathlib.Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    random = np.random.default_rng([1, args.seed])
    for folder, (images, nuts, caps) in FOLDERS.items():
        (args.out / folder).mkdir(parents=True, exist_ok=True)
        for number in range(images):
            tray(random, nuts, caps).save(args.out / folder / f"{number:03}.png")


if __name__ == "__main__":
    main()
