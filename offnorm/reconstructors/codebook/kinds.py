"""The kinds of error that a codebook has. A new one is a subclass of `ErrorKind`, and an entry here."""

from collections.abc import Mapping, Sequence

import numpy as np

from offnorm.reconstructors.codebook.inventory import InventoryError
from offnorm.reconstructors.codebook.kind import ErrorKind, Extension, Variables
from offnorm.reconstructors.codebook.layout import LayoutError
from offnorm.reconstructors.codebook.local import LocalError
from offnorm.reconstructors.codebook.missing import MissingError
from offnorm.reconstructors.codebook.whole import WholeError

KINDS: list[type[ErrorKind]] = [LocalError, WholeError, LayoutError, MissingError, InventoryError]
Seen = Mapping[str, np.ndarray]  # one image's features [..., width], by the name of the book


def extend(variables: Variables, images: Sequence[Seen], folds: np.ndarray) -> list[Extension]:
    """Teaches each book of an exported model these images. `variables` are `Reconstructor.adaptable`'s."""
    by_name, extensions = {kind.kind: kind for kind in KINDS}, []
    for book in images[0]:
        own = {key.partition(".")[2]: value for key, value in variables.items() if key.startswith(f"{book}.")}
        kind = by_name.get(book) or by_name[book.rpartition("_")[0]]
        extensions.append(kind.extend(own, [image[book] for image in images], folds))
        extensions[-1].leave_out(None)
    return extensions
