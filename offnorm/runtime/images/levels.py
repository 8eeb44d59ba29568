"""How the values in a file become the shades that a model sees."""

import pydantic

from .measured import Scale

UNIT_RANGE_PEAK = 2.0  # floats that stay below this run from 0 to 1, with some overshoot


class Levels(pydantic.BaseModel):
    """Which values are black and white in files of more than eight bits."""

    white_16: float = 65535.0
    float_range: tuple[float, float] | None = None  # set if training saw floats
    sixteen_bit: bool = False  # whether training saw 16-bit files, which the usual `white_16` leaves open
    scale: Scale | None = None  # set if training saw measurements; it then serves for all deep files

    @property
    def measured(self) -> bool:
        """Whether the values are measurements, such as heights, which no lamp changes."""
        return self.scale is not None or (self.float_range is not None and self.float_range[0] != 0)

    @property
    def is_deep(self) -> bool:
        """Whether training saw files of more than eight bits."""
        return self.float_range is not None or self.integer_white != 255

    def shade_of(self, brightness: float) -> float:
        """From a training image's brightness as its properties give it, to the scale from black to white."""
        if self.float_range:
            low, high = self.float_range
            return (brightness - low) / (high - low)
        return brightness * 65535 / self.white_16

    @property
    def integer_white(self) -> float:
        """White in the training images. A model that has seen no floats reads them on this scale."""
        return self.white_16 if self.sixteen_bit or self.white_16 != 65535 else 255.0

    @staticmethod
    def white_for(peak: float) -> float:
        """The largest value of the fewest usual bits that hold `peak`."""
        return next((2.0**bits - 1 for bits in (8, 10, 12, 14) if peak < 2**bits), 65535.0)
