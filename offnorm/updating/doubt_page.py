"""A page that shows each verdict in doubt, beside the image that it looks like."""

from collections.abc import Sequence

from PIL import Image, ImageDraw

from offnorm.base import files, text
from offnorm.evaluation import pages
from offnorm.runtime.batch import overlays
from offnorm.runtime.datasets.entries import Entry
from offnorm.runtime.images import reading
from offnorm.updating.verdicts import DOUBTS_PAGE, Doubt, label_of

SIDE = 480


def write(doubts: Sequence[Doubt], folder: str) -> str:
    """Returns the page's path."""

    def shown(entry: Entry, box: Sequence[int] | None = None) -> dict[str, object]:
        return {"name": text.printable(entry.name), "label": label_of(entry), "picture": _picture(entry, box)}

    rows = [(one.reason, [shown(one.entry, one.box), *([shown(one.like)] if one.like else [])]) for one in doubts]
    files.write(files.join(folder, DOUBTS_PAGE), pages.render(DOUBTS_PAGE, rows=rows))
    return files.join(folder, DOUBTS_PAGE)


def _picture(entry: Entry, box: Sequence[int] | None) -> Image.Image:
    picture = reading.read(entry.path)
    preview = picture.preview(SIDE).convert("RGB")
    if box:
        x, y, width, height = (side * preview.width / picture.size[1] for side in box)
        ImageDraw.Draw(preview).rectangle([x, y, x + width, y + height], outline=overlays.FOUND, width=2)
    return preview
