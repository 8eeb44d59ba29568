"""HTML that works offline: escaped text, and pictures inside the file."""

import base64
import io
from typing import Any

import jinja2
from matplotlib.figure import Figure
from PIL import Image


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("offnorm.evaluation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["percent"] = lambda share: "–" if share is None else f"{share:.1%}"
    environment.filters["number"] = "{:,}".format
    environment.filters["time"] = lambda moment: moment.astimezone().strftime("%Y-%m-%d at %H:%M %Z")
    environment.filters["uri"] = data_uri
    return environment.get_template(template).render(**values)


def data_uri(picture: Figure | Image.Image) -> str:
    buffer = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(buffer, format="png", dpi=110)
    else:
        picture.convert("RGB").save(buffer, "JPEG", quality=88, subsampling=0)
    kind = "png" if isinstance(picture, Figure) else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
