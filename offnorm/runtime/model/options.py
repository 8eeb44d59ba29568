"""What a user may change about a model when loading it."""

import argparse
import dataclasses
import math
import numbers

from ...base.errors import OffnormError

AUTO = "auto"
CUDA, DIRECTML, OPENVINO, CPU = DEVICES = (
    "cuda",
    "directml",
    "openvino",
    "cpu",
)  # of the light runtime, the quickest first


@dataclasses.dataclass(frozen=True)
class Options:
    """With the defaults, a model judges as it was exported. No option changes a score or a p-value."""

    false_alarm_rate: float | None = None
    threshold: float | None = None
    min_area: float = 0  # in the image's pixels
    check_rate: float | None = None

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if value is None and name != "min_area":
                continue
            if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
                raise OffnormError(f"{named(name)} must be a number, not {value!r}.")
            if name.endswith("rate") and not 0 < float(value) < 1:
                raise OffnormError(f"{named(name)} must lie between 0 and 1, not at {value}. Write 1% as 0.01.")
        if self.min_area < 0:
            raise OffnormError(f"{named('min_area')} is a number of pixels, and cannot be {self.min_area:g}.")
        if self.false_alarm_rate is not None and self.threshold is not None:
            raise OffnormError(f"Give {named('false_alarm_rate')} or {named('threshold')}, not both.")

    @staticmethod
    def add_to(parser: argparse.ArgumentParser) -> None:
        """A flag for each option."""
        add = parser.add_argument_group("verdicts").add_argument
        add("--false-alarm-rate", type=float, metavar="RATE", help="another share of good images to flag, such as 0.01")
        add("--threshold", type=float, metavar="SCORE", help="flag scores above this, in place of a rate")
        add("--min-area", type=float, default=0, metavar="PIXELS", help="the smallest region that counts")
        add("--check-rate", type=float, metavar="RATE", help="a higher rate, for the answers good, check and bad")

    @classmethod
    def given(cls, args: argparse.Namespace) -> "Options":
        """Those on a command line."""
        names = {field.name for field in dataclasses.fields(cls)}
        return cls(**{name: value for name, value in vars(args).items() if name in names})


def named(option: str) -> str:
    """As it is written in Python and on the command line."""
    return f"{option} (--{option.replace('_', '-')})"
