"""What a model that follows a part says of the part's place."""

import dataclasses

import numpy as np

# The graph's outputs.
X, Y, ANGLE, PROBLEM = OUTPUTS = "part_x", "part_y", "part_angle", "part_problem"
FOUND, ABSENT, CUT_OFF, SEVERAL = range(4)
REASONS = {
    ABSENT: "no part was found in it",
    CUT_OFF: "the part is cut off by the image's edge",
    SEVERAL: "it shows more than one part, and only one can be inspected",
}


@dataclasses.dataclass(frozen=True)
class Place:
    """Where the middle of `part.mask` lies, in the image's pixels; and the degrees anticlockwise from the example."""

    x: float
    y: float
    angle: float


def take(outputs: dict[str, np.ndarray]) -> tuple[Place | None, str]:
    """Out of one image's outputs: the part's place if it has one, and any reason to reject the image."""
    if PROBLEM not in outputs:
        return None, ""
    *numbers, problem = (round(float(outputs.pop(name)), 2) + 0.0 for name in OUTPUTS)
    return Place(*numbers) if problem != ABSENT else None, REASONS.get(int(problem), "")


def given(place: Place | None, error: str | None) -> dict[str, float]:
    """The outputs again, as the graph gives them."""
    problem = next(
        (number for number, reason in REASONS.items() if reason in (error or "")), FOUND if place else np.nan
    )
    return dict(zip(OUTPUTS, (*(dataclasses.astuple(place) if place else [np.nan] * 3), float(problem)), strict=True))
