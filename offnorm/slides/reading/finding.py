"""Which of a folder's files are slides, and which only go with one."""

import posixpath
import re
from collections.abc import Sequence

from PIL import Image

from offnorm.base import files, progress, text
from offnorm.runtime.images import discovery
from offnorm.slides.reading import annotations, opening

LARGEST_THUMBNAIL = 1024  # pixels along its longer side
SIDE_WORDS = r"(^|[\W_]+)(mask|thumb|thumbnail|label|macro|overview|preview)s?$"


def slides_among(paths: Sequence[str]) -> list[str]:
    """Every slide and image, but for the thumbnails and masks that lie beside real slides. Those are named."""
    paths = [path for path in paths if discovery.is_slide(path) or discovery.is_image(path)]
    sure = {path for path in paths if discovery.is_slide(path) or opening.is_pyramid(path)}
    candidates, stems = opening.one_per_slide(paths), {annotations.stem(path).lower() for path in sure}
    beside = [path for path in candidates if sure and path not in sure and _goes_with_a_slide(path, stems)]
    if beside:
        names = text.printable(text.some([posixpath.basename(path) for path in beside]))
        progress.say(f"Passed over {text.count(len(beside), 'thumbnail or mask file')} beside the slides: {names}.")
    return [path for path in candidates if path not in beside]


def _goes_with_a_slide(path: str, stems: set[str]) -> bool:
    stem = annotations.stem(path).lower()
    try:
        with files.opened(path) as file, Image.open(file) as image:
            is_tiled, is_small = "TileWidth" in _tags(image), max(image.size) <= LARGEST_THUMBNAIL
    except Exception:  # too large for Pillow, or damaged, which is reported when it is read
        is_tiled, is_small = discovery.suffix(path) in (".tif", ".tiff"), False
    if is_tiled:
        bare = re.sub(SIDE_WORDS, "", stem)
        return not bare or (bare != stem and bare in stems)
    return is_small or any(stem[: mark.start()] in stems for mark in re.finditer(r"[\W_]|$", stem))


def _tags(image: Image.Image) -> dict[str, object]:
    return dict(image.tag_v2.named()) if hasattr(image, "tag_v2") else {}
