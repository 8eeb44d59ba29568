"""Finding a backbone's weights: on the model hub at a pinned revision, or in the user's folder."""

import os

import numpy as np

from offnorm.base import files
from offnorm.base.errors import OffnormError
from offnorm.config.reconstructors import BackboneSettings

FILE = "model.safetensors"
BUSY = (408, 429, 500, 502, 503, 504)  # the answers that the hub's client waits out
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
}


def locate(settings: BackboneSettings) -> str:
    """The path of the weights, which are downloaded if need be."""
    if settings.weights:
        path = settings.weights if settings.weights.endswith(".safetensors") else files.join(settings.weights, FILE)
        if not files.exists(path):
            raise OffnormError(
                f"reconstructor.backbone.weights: {path} does not exist. Name a folder that holds {FILE}."
            )
        return path
    revision = settings.revision or REVISIONS.get(settings.name)
    if revision is None:
        raise OffnormError(
            f"reconstructor.backbone.name: no revision of '{settings.name}' is pinned. Choose "
            f"{' or '.join(REVISIONS)}, or set reconstructor.backbone.revision."
        )
    return fetch(settings.name, revision)


def fetch(name: str, revision: str) -> str:
    """The local path of a hub model's safetensors file, which is downloaded unless the hub's cache has it."""
    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(name, FILE, revision=revision)
        if isinstance(cached, str) and os.path.exists(cached):
            return cached
        _require_answer(huggingface_hub.hf_hub_url(name, FILE, revision=revision))
        return str(huggingface_hub.hf_hub_download(name, FILE, revision=revision))
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        raise OffnormError(
            f"Cannot download the weights of {name} ({type(error).__name__}). Check the connection to "
            f"the model hub, or put its {FILE} in a folder and add --set reconstructor.backbone.weights=FOLDER."
        ) from error


def _require_answer(url: str) -> None:
    """Fail at once without a connection, where the download would retry for minutes. A busy hub is worth the wait."""
    import huggingface_hub.errors

    try:
        huggingface_hub.get_hf_file_metadata(url)
    except huggingface_hub.errors.HfHubHTTPError as error:
        if error.response.status_code not in BUSY:
            raise


def read(settings: BackboneSettings, depth: int) -> dict[str, np.ndarray]:
    import safetensors.numpy

    path = locate(settings)
    try:
        stored = (
            safetensors.numpy.load(files.read(path)) if files.is_remote(path) else safetensors.numpy.load_file(path)
        )
    except (safetensors.SafetensorError, TypeError, OSError) as error:
        raise OffnormError(f"{path} is not a whole safetensors file ({error}). Download it again.") from error
    weights = {name.removeprefix("dinov2."): value for name, value in stored.items()}
    if f"encoder.layer.{depth - 1}.mlp.fc2.weight" not in weights or "embeddings.register_tokens" in weights:
        raise OffnormError(
            f"{path} is not a plain DINOv2 with {depth} blocks or more. Use facebook/dinov2-small's file."
        )
    return weights
