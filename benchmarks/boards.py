"""Drawn circuit boards, small and not square, whose parts go missing or astray."""

import pathlib

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIZE = (192, 128)
SLOTS = [(28 + 45 * column, 26 + 38 * row) for row in range(3) for column in range(4)]
LAYOUT = ("chip", "can", "", "resistor", "resistor", "", "chip", "can", "can", "resistor", "", "chip")
FAULTS = ("missing", "moved", "swapped")
FINE = 3  # drawn this much larger, for smooth edges


def _part(draw: ImageDraw.ImageDraw, kind: str, x: float, y: float) -> None:
    def box(width: float, height: float, right: float = 0) -> list[float]:
        return [FINE * value for value in (x + right - width, y - height, x + right + width, y + height)]

    if kind == "chip":
        for pin in range(-9, 10, 6):
            draw.rectangle(box(1, 12, pin), "silver")
        draw.rectangle(box(13, 8), "#222")
    elif kind == "can":
        draw.ellipse(box(11, 11), "#235")
        draw.ellipse(box(7, 7), "#bbb")
    elif kind == "resistor":
        draw.rectangle(box(16, 1), "silver")
        draw.rectangle(box(10, 4), "tan")
        draw.rectangle(box(1, 4, -4), "brown")


def board(seed: int, fault: str = "") -> tuple[Image.Image, Image.Image]:
    """A board and its mask. No pad or outline shows where a part belongs, so only its place gives a fault away."""
    random, parts = np.random.default_rng(seed), list(LAYOUT)
    first = random.choice([at for at, kind in enumerate(LAYOUT) if kind])
    second = random.choice(
        [at for at, kind in enumerate(LAYOUT) if kind != parts[first] and bool(kind) == (fault == "swapped")]
    )
    if fault == "missing":
        parts[first] = ""
    elif fault:
        parts[first], parts[second] = parts[second], parts[first]
    image, mask = Image.new("RGB", (SIZE[0] * FINE, SIZE[1] * FINE), "#1a5c34"), Image.new("L", SIZE)
    shift = random.normal(0, 1.5, 2)
    for slot, kind, meant in zip(SLOTS, parts, LAYOUT, strict=True):
        x, y = slot + shift + random.normal(0, 0.7, 2)
        _part(ImageDraw.Draw(image), kind, x, y)
        if kind != meant:
            ImageDraw.Draw(mask).rectangle([x - 14, y - 12, x + 14, y + 12], 255)
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(1.5)).reduce(FINE)) * random.uniform(0.85, 1.1)
    return Image.fromarray((pixels + random.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8)), mask


def write_set(folder: pathlib.Path) -> pathlib.Path:
    """In the MVTec AD layout."""
    parts = [("train", "", 80), ("test", "", 30), *(("test", fault, 12) for fault in FAULTS)]
    for number, (split, fault, count) in enumerate(parts):
        for at in range(count):
            image, mask = board(1000 * number + at, fault)
            targets = {folder / split / (fault or "good") / f"{at}.png": image}
            if fault:
                targets[folder / "ground_truth" / fault / f"{at}_mask.png"] = mask
            for path, picture in targets.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                picture.save(path)
    return folder
