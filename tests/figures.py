"""Parts that lie loose on a belt, drawn at places and angles that the tests know."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

SIZE = (150, 200)
HALF = 40  # of the square that a part is drawn in
FINE = 4
HAND = (27, -12)  # x and y from the middle


def _canvas():
    picture = Image.new("RGBA", (2 * HALF * FINE,) * 2)
    pen = ImageDraw.Draw(picture)
    return picture, pen, lambda *numbers: [FINE * (HALF + number) for number in numbers]


def figure(head=True, spot=None):
    """A toy with one raised arm and a pale belly."""
    picture, pen, at = _canvas()
    for limb in ((-4, 10, -12, 32), (4, 10, 12, 32), (-8, -8, -22, 6), (8, -8, *HAND)):
        pen.line(at(*limb), (40, 60, 190), 7 * FINE)
    pen.rectangle(at(-10, -14, 10, 14), (200, 50, 40))
    pen.rectangle(at(-5, -4, 5, 6), (150, 150, 150))
    if head:
        pen.ellipse(at(-9, -33, 9, -14), (230, 190, 70))
    if spot:
        pen.ellipse(at(spot[0] - 3, spot[1] - 3, spot[0] + 3, spot[1] + 3), (0, 255, 255))
    return picture


def washer():
    picture, pen, at = _canvas()
    pen.ellipse(at(-30, -30, 29.75, 29.75), (60, 60, 70))  # Pillow paints the last row and column too
    pen.ellipse(at(-12, -12, 11.75, 11.75), (0, 0, 0, 0))
    return picture


def tile():
    """A square whose one small mark tells its four turns apart."""
    picture, pen, at = _canvas()
    pen.rectangle(at(-25, -25, 25, 25), (60, 70, 60))
    pen.ellipse(at(11, -17, 17, -11), (200, 200, 200))
    return picture


def belt(seed=0, level=150, grain=2, size=SIZE):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(0, 1, size), 1)
    return Image.fromarray((level + grain * noise / noise.std()).clip(0, 255).astype(np.uint8)).convert("RGB")


def laid(part, x, y, degrees, on=None, zoom=1):
    """Its middle goes to x and y, and it is turned anticlockwise. Returns bytes [height, width, 3]."""
    on = belt() if on is None else Image.fromarray(np.asarray(on))
    layer = Image.new("RGBa", (on.width * FINE // zoom, on.height * FINE // zoom))
    layer.paste(
        part.convert("RGBa").rotate(degrees, Image.Resampling.BICUBIC), [round(FINE * (at - HALF)) for at in (x, y)]
    )
    layer = layer.resize(on.size, Image.Resampling.BOX if zoom <= FINE else Image.Resampling.BICUBIC).convert("RGBA")
    return np.asarray(Image.alpha_composite(on.convert("RGBA"), layer).convert("RGB"))


def places(count, seed=0):
    """Rows of x, y and degrees, at which a part is whole."""
    drawn = np.random.default_rng(seed).uniform([HALF, HALF, -180], [SIZE[1] - HALF, SIZE[0] - HALF, 180], (count, 3))
    return np.round(drawn * FINE) / FINE


def turned(point, x, y, degrees):
    """Where a point of a part lands."""
    moved = complex(*point) * np.exp(-1j * np.radians(degrees))
    return x + moved.real, y + moved.imag


def write_set(folder, count=14):
    """Returns the settings that name the part, with a box for its mask."""
    (folder / "data").mkdir(parents=True)
    for seed, place in enumerate(places(count)):
        Image.fromarray(laid(figure(), *place, belt(seed))).save(folder / "data" / f"{seed}.png")
    Image.fromarray(laid(figure(), 100, 75, 0)).save(folder / "example.png")
    return [f"part.example={folder}/example.png", "part.mask=64,39,72,72"]
