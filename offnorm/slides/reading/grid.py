"""A slide's grid of tiles."""

import dataclasses
import math

import numpy as np

from offnorm.slides.reading.opening import Slide


@dataclasses.dataclass(frozen=True)
class Grid:
    """Square tiles that cover the scanned area from its top-left corner, without overlap."""

    width: int  # of the slide, in full-resolution pixels
    height: int
    tile: int  # pixels along a tile's side, as the model gets it
    zoom: float  # full-resolution pixels for each of those

    @property
    def pitch(self) -> float:
        """A tile's side in full-resolution pixels."""
        return self.tile * self.zoom

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return math.ceil(self.height / self.pitch), math.ceil(self.width / self.pitch)

    def read(self, slide: Slide, row: int, column: int) -> np.ndarray:
        """One tile as uint8 [tile, tile, 3]."""
        return slide.read(column * self.pitch, row * self.pitch, self.zoom, self.tile, self.tile)
