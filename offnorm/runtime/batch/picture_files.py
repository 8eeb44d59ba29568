"""The map and the overlay that are written for each image of a batch, beside its tables."""

import io
import os
import re
from collections.abc import Sequence

import numpy as np

from ...base import files, text
from ..images import masks
from ..images.picture import Picture
from . import overlays

MAPS, OVERLAYS = "maps", "overlays"
MAP_SIDE = 512  # a map has the image's own size up to this, and its shape beyond
OVERLAY_SIDE = 1600


def picture_name(index: int, path: str) -> str:
    """Numbered, since images in different folders share names."""
    return f"{index:06d}-{safe_stem(path)}"


def safe_stem(path: str) -> str:
    """A file's name without its suffix, short and in characters that every file system takes."""
    stem = os.path.splitext(os.path.basename(path))[0]
    return re.sub(r"[^\w.-]+", "_", text.printable(stem))[:50]


def map_file(index: int, path: str) -> str:
    """Where the map of a batch's image lies, relative to the tables."""
    return f"{MAPS}/{picture_name(index, path)}.npy"


def overlay_file(index: int, path: str) -> str:
    """Where the overlay of a batch's image lies, relative to the tables."""
    return f"{OVERLAYS}/{picture_name(index, path)}.png"


def write_map(target: str, anomaly_map: np.ndarray, image_size: tuple[int, int]) -> None:
    """`anomaly_map` [height, width] as float32 in the shape of the image, whose size is (height, width)."""
    scale = min(1, max(MAP_SIDE, *anomaly_map.shape) / max(image_size))
    size = (max(1, round(image_size[0] * scale)), max(1, round(image_size[1] * scale)))
    buffer = io.BytesIO()
    np.save(buffer, masks.resize_map(anomaly_map, size))
    files.write(target, buffer.getvalue())


def overlay_png(picture: Picture, anomaly_map: np.ndarray, pixel_threshold: float) -> bytes:
    """The image with its heatmap and outlines."""
    buffer = io.BytesIO()
    overlays.draw(picture.preview(OVERLAY_SIDE), anomaly_map, pixel_threshold).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def remove_others(folder: str, paths: Sequence[str]) -> None:
    """Delete what earlier batches left in a folder of maps or overlays. `paths` is the present batch."""
    for name in files.names(folder):
        if match := re.fullmatch(r"((\d{6,})-.*)\.(?:npy|png)", name):
            index = int(match[2])
            if index >= len(paths) or match[1] != picture_name(index, paths[index]):
                files.remove(files.join(folder, name))
