"""The few numbers about an image that the data checks and the drift warning work with."""

import numpy as np

from offnorm.images.reading import Picture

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


def measure(picture: Picture) -> dict[str, float]:
    pixels = picture.opaque()
    step = max(1, min(picture.size) // SIDE)
    sample = pixels[::step, ::step].astype(np.float32) / picture.white
    red, green, blue = np.broadcast_to(sample, (*sample.shape[:2], 3)).transpose(2, 0, 1)
    grey = (red + green + blue) / 3
    light = abs(float(grey.mean())) + 1e-6
    spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    # All but brightness are ratios, so that a dimmer lamp changes one property and not six.
    return {
        "height": float(picture.size[0]),
        "width": float(picture.size[1]),
        "channels": float(pixels.shape[2]),
        "brightness": float(grey.mean()),
        "contrast": float(grey.std()) / light,
        "sharpness": _edges(pixels, step) / picture.white / (float(grey.std()) + 1e-6),
        "saturation": float(spread.mean()) / light,
        "warmth": float((red - blue).mean()) / light,
        "tint": float((green - (red + blue) / 2).mean()) / light,
    }


def _edges(pixels: np.ndarray, step: int) -> float:
    """The root mean square of second differences at full resolution, along every `step`-th row and column."""
    middle = pixels[..., pixels.shape[2] // 2]
    lines = (middle[::step].astype(np.float32), middle[:, ::step].T.astype(np.float32))
    return float(np.sqrt(sum(np.mean(np.diff(line, 2) ** 2) for line in lines if line.shape[1] > 2)))
