"""The connected parts of a map that lie above the pixel threshold."""

import dataclasses
import math

import numpy as np
from scipy import ndimage


@dataclasses.dataclass(frozen=True)
class Region:
    """In the image's own pixels; `x` and `y` are the box's top-left corner."""

    x: int
    y: int
    width: int
    height: int
    area: int
    peak: float


def find_regions(anomaly_map: np.ndarray, threshold: float, size: tuple[int, int]) -> list[Region]:
    """The regions of a map [height, width] that covers an image of `size` (height, width), the highest peak first."""
    labels, _ = ndimage.label(anomaly_map > threshold, np.ones((3, 3)))
    down, across = np.divide(size, anomaly_map.shape)
    regions = []
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        values = anomaly_map[rows, columns][labels[rows, columns] == label]
        x, y = int(columns.start * across), int(rows.start * down)
        right, bottom = min(size[1], math.ceil(columns.stop * across)), min(size[0], math.ceil(rows.stop * down))
        area = max(1, round(len(values) * down * across))
        regions.append(Region(x, y, right - x, bottom - y, area, float(values.max())))
    return sorted(regions, key=lambda region: -region.peak)
