"""Whether a file shows more than the one picture that is read. A thumbnail, a pyramid level or a copy does not."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import tifffile
from PIL import Image

MOST_COMPARED = 32  # a longer file is a film or a stack
SAMPLES_A_CELL = 4  # along each side of the cells in which a smaller page is compared with the first
MOST_CELLS = 64
TOLERANCE = 0.25  # in the picture's standard deviations, beyond the variation within a cell


def only_first(count: int, parts: str) -> str:
    """The reason for not passing such a file."""
    return f"only the first of its {count} {parts} can be inspected; save each as a file of its own"


def unread_frames(image: Image.Image) -> str:
    """For a GIF, WebP, PNG or JPEG of several frames. It leaves `image` at another frame."""
    count = getattr(image, "n_frames", 1)
    if count == 1:
        return ""
    size, mode, first = image.size, image.mode, image.convert("RGBA").tobytes()

    def is_new(number: int) -> bool:
        image.seek(number)
        if image.format == "MPO" and (image.size, image.mode) != (size, mode):  # a camera's preview or gain map
            return image.width > size[0]
        return image.size != size or image.convert("RGBA").tobytes() != first

    return only_first(count, "frames") if count > MOST_COMPARED or any(map(is_new, range(1, count))) else ""


def unread_pages(tiff: tifffile.TiffFile, read: int, pixels_of: Callable[[tifffile.TiffPage], np.ndarray]) -> str:
    """For a TIFF, of which `read` pages make the picture. `pixels_of` gives [height, width, channels]."""
    first = tiff.pages.first
    if first.is_reduced:
        return "its first page is only a thumbnail; save the full image as a file of its own"
    is_described = tiff.is_imagej or tiff.is_shaped or tiff.is_ome
    stated = tiff.series[0].size // first.size if is_described else 1
    if stated > len(tiff.pages) or (stated > read > 1):  # a large stack has one page's header for all
        return only_first(stated // read, "pages")
    further = itertools.chain(itertools.islice(tiff.pages, read, None), first.pages or ())
    pages = (page.aspage() for page in further)
    unmarked = list(itertools.islice((one for one in pages if not (one.is_reduced or one.is_mask)), MOST_COMPARED))
    if not unmarked:
        return ""
    if len(unmarked) < MOST_COMPARED and all(page.size <= 3 * first.size for page in unmarked):
        picture = pixels_of(first)
        if all(_repeats(picture, pixels_of(page)) for page in unmarked):
            return ""
    return only_first(max(len(tiff.pages) // read, 1 + len(unmarked)), "pages")


def unread_channels(pixels: np.ndarray, read: int) -> str:
    """Of [height, width, channels], the first `read` make the picture. The rest may be padding, or copies."""
    rest: Sequence[np.ndarray] = np.moveaxis(pixels[..., read:], 2, 0)  # type: ignore[assignment]
    if all((plane == plane[0, 0]).all() or np.array_equal(plane, pixels[..., 0], equal_nan=True) for plane in rest):
        return ""
    return f"only {read} of its {pixels.shape[2]} channels can be inspected; save it as a grey or an RGB image"


def _repeats(picture: np.ndarray, page: np.ndarray) -> bool:
    """Whether a page is the picture again, perhaps smaller. Many programs do not mark their thumbnails."""
    if page.shape[0] >= picture.shape[0] or page.shape[1] >= picture.shape[1]:
        return np.array_equal(picture, page, equal_nan=True)
    width, height = (min(MOST_CELLS, max(1, side // SAMPLES_A_CELL)) for side in page.shape[1::-1])

    def cells(values: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(values).resize((width, height), Image.Resampling.BOX))

    large, small = (np.nan_to_num(one[..., :3].mean(2, np.float32)) for one in (picture, page))
    if picture.dtype != page.dtype:  # eight bits of a deeper picture, on a scale of their own
        small = (small - small.mean()) * (cells(large).std() / (cells(small).std() or 1)) + large.mean()
    large, small = large - large.mean(), small - large.mean()
    within_cells = np.sqrt(np.maximum(cells(large**2) - cells(large) ** 2, 0))
    return bool(np.all(np.abs(cells(large) - cells(small)) <= within_cells + TOLERANCE * large.std() + 1e-6))
