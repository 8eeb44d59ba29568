"""Libraries that only some users need, and so are installed on request."""

import importlib
from typing import Any

from ..base import errors
from ..base.errors import OffnormError

EXTRAS = {"cv2": "opencv", "harvesters": "genicam", "paho": "mqtt", "pymodbus": "modbus", "pypylon": "basler"}


def load(module: str, setting: str) -> Any:
    """The module, or an error that says how to install it. `setting` is what asks for it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        extra = EXTRAS[module.partition(".")[0]]
        raise OffnormError(
            f"{setting} needs a library that cannot be loaded ({errors.reason(error)}). "
            f'In the checkout, run `pip install "./runtime[{extra}]"`.'
        ) from error
