"""The few numbers about an image that the data checks and the drift warning work with."""

from collections.abc import Sequence

import numpy as np

from .picture import Picture

SIDE = 128
# How each property is described when it is lower, and higher, than in training.
WORDS = {
    "height": ("shorter", "taller"),
    "width": ("narrower", "wider"),
    "channels": ("more often grey", "more often in colour"),
    "brightness": ("darker", "brighter"),
    "contrast": ("lower in contrast", "higher in contrast"),
    "sharpness": ("more blurred", "sharper or noisier"),
    "saturation": ("paler", "more colourful"),
    "warmth": ("bluer", "redder"),
    "tint": ("more magenta", "greener"),
}
# Where the picture's detail lies. The drift warnings use these too, but the data checks do not.
POSITION_WORDS = {"across": ("further left", "further right"), "down": ("further up", "further down")}
ALL_WORDS = WORDS | POSITION_WORDS
# Differences below these go unnoticed, however steady the training images are: some as they are, some as shares.
LEAST_DIFFERENCE = {"saturation": 0.03, "warmth": 0.03, "tint": 0.03, "across": 0.01, "down": 0.01}
LEAST_SHARE = {"sharpness": 0.15, "contrast": 0.1}
OTHER_SHARE = 0.05


def least_change(name: str, usual: float) -> float:
    """The smallest change of a property from its usual value that is worth a word."""
    return LEAST_DIFFERENCE.get(name, LEAST_SHARE.get(name, OTHER_SHARE) * abs(usual))


def listed(words: Sequence[str]) -> str:
    """Such as `darker, bluer and more blurred`."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def sample(pixels: np.ndarray) -> np.ndarray:
    """About `SIDE` pixels along the shorter side, as float32 [channels, rows, columns], which is quick to work on."""
    return pixels[:: _step(pixels), :: _step(pixels)].transpose(2, 0, 1).astype(np.float32, order="C")


def _step(pixels: np.ndarray) -> int:
    return max(1, min(pixels.shape[:2]) // SIDE)


def measure(picture: Picture) -> dict[str, float]:
    """A number for each of `WORDS`, from the `sample`."""
    pixels = picture.opaque()
    # Few and whole-array calls, since each takes the GIL from the other threads.
    planes = sample(pixels).reshape(pixels.shape[2], -1)
    red, green, blue = np.resize(planes.mean(1, np.float64), 3).tolist()
    brightness, deviation = (red + green + blue) / 3, float(planes.mean(0).std())
    floor = 1e-6 * picture.white
    light = abs(brightness) + floor
    # All but brightness are ratios, so that a dimmer lamp changes one property and not six.
    return {
        "height": float(picture.size[0]),
        "width": float(picture.size[1]),
        "channels": float(pixels.shape[2]),
        "brightness": brightness / picture.white,
        "contrast": deviation / light,
        "sharpness": _edges(pixels, _step(pixels)) / (deviation + floor),
        "saturation": float(np.ptp(planes, 0).mean()) / light,
        "warmth": (red - blue) / light,
        "tint": (green - (red + blue) / 2) / light,
    }


def position(picture: Picture) -> dict[str, float]:
    """The centre of the picture's edges, as shares of its sides. It follows a part that moves before the camera."""
    grey = sample(picture.opaque()).mean(0)
    down, across = (grey[1:, 1:] - before for before in (grey[:-1, 1:], grey[1:, :-1]))
    edges = np.sqrt(np.square(down, dtype=np.float64) + np.square(across, dtype=np.float64))
    if not edges.any():
        return dict.fromkeys(POSITION_WORDS, 0.5)

    def centre(profile: np.ndarray) -> float:
        return float((np.arange(len(profile)) + 0.5) @ profile / profile.sum() / len(profile))

    return {"across": centre(edges.sum(0)), "down": centre(edges.sum(1))}


def _edges(pixels: np.ndarray, step: int) -> float:
    """The root mean square of second differences at full resolution, along every `step`-th row and column."""
    middle = pixels[..., pixels.shape[2] // 2]
    lines = (middle[::step].astype(np.float32), middle[:, ::step].astype(np.float32).T)
    return float(np.sqrt(sum(np.mean(np.diff(line, 2) ** 2) for line in lines if line.shape[1] > 2)))
