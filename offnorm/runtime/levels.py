"""How the values in a file become the shades that a model sees."""

import pydantic

UNIT_RANGE_PEAK = 2.0  # floats that stay below this run from 0 to 1, with some overshoot


class Levels(pydantic.BaseModel):
    """Which values are black and white in files of more than eight bits."""

    white_16: float = 65535.0
    float_range: tuple[float, float] | None = None  # set if training saw floats
    sixteen_bit: bool = False  # whether training saw 16-bit files; release 0.1 did not record it

    @property
    def measured(self) -> bool:
        """Whether the values are measurements, such as heights, which no lamp changes."""
        return self.float_range is not None

    @property
    def integer_white(self) -> float:
        """White in the training images. A model that has seen no floats reads them on this scale."""
        return self.white_16 if self.sixteen_bit or self.white_16 != 65535 else 255.0

    @staticmethod
    def white_for(peak: float) -> float:
        """The largest value of the fewest usual bits that hold `peak`."""
        return next((2.0**bits - 1 for bits in (8, 10, 12, 14) if peak < 2**bits), 65535.0)
