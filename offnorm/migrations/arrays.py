"""The arrays that an older model's files lack."""

import numpy as np


def of_recogniser(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Until verdicts could add examples of a product, none reached further than its product."""
    return {"further": np.zeros(len(arrays["owners"]), np.float32)} | arrays
