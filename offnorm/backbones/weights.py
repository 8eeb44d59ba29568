"""Finding a backbone's weights: on the model hub at a pinned revision, or in the user's folder."""

import contextlib
import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from offnorm.base import files
from offnorm.base.errors import OffnormError
from offnorm.config.backbones import HUB_MODELS, BackboneSettings

FILE = "model.safetensors"
WEIGHTS_SETTING = "reconstructor.backbone.weights"
BUSY = (408, 429, 500, 502, 503, 504)  # the answers that the hub's client waits out
REVISIONS = {name: model.revision for name, model in HUB_MODELS.items()}
Weights = Mapping[str, np.ndarray]


def locate(settings: BackboneSettings, setting: str = WEIGHTS_SETTING) -> str:
    """The path of the weights, which are downloaded if need be. Messages name `setting` as the way to bring them."""
    if settings.weights:
        path = settings.weights if settings.weights.endswith(".safetensors") else files.join(settings.weights, FILE)
        if not files.exists(path):
            raise OffnormError(f"{setting}: {path} does not exist. Name a folder that holds {FILE}.")
        return path
    revision = settings.revision or REVISIONS.get(settings.name)
    if revision is None:
        raise OffnormError(
            f"reconstructor.backbone.name: no revision of '{settings.name}' is pinned. Choose "
            f"{', '.join(REVISIONS)}, or set reconstructor.backbone.revision."
        )
    return fetch(settings.name, revision, setting)


def fetch(name: str, revision: str, setting: str = WEIGHTS_SETTING) -> str:
    """The local path of a hub model's safetensors file, which is downloaded unless the hub's cache has it."""
    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(name, FILE, revision=revision)
        if isinstance(cached, str) and os.path.exists(cached):
            return cached
        with _without_xet():
            _require_answer(huggingface_hub.hf_hub_url(name, FILE, revision=revision))
            return str(huggingface_hub.hf_hub_download(name, FILE, revision=revision))
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        host = urllib.parse.urlsplit(_failed_url(error) or huggingface_hub.constants.ENDPOINT).hostname
        raise OffnormError(
            f"Cannot download the weights of {name} from {host} ({type(error).__name__}). Check the connection to "
            f"that host, or put the {FILE} in a folder and add --set {setting}=FOLDER."
        ) from error


@contextlib.contextmanager
def _without_xet() -> Iterator[None]:
    """The hub's own protocol retries a blocked host in silence, where plain HTTPS soon fails and names it."""
    from huggingface_hub import constants

    before, constants.HF_HUB_DISABLE_XET = constants.HF_HUB_DISABLE_XET, True
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_XET = before


def _failed_url(error: Any) -> str | None:
    """The hub sends a download on to other hosts, which a firewall may block although it allows the hub."""
    with contextlib.suppress(AttributeError, RuntimeError):  # the error is of no request
        return str(getattr(error, "response", error).request.url)
    return None


def _require_answer(url: str) -> None:
    """Fail at once without a connection, where the download would retry for minutes. A busy hub is worth the wait."""
    import huggingface_hub.errors

    try:
        huggingface_hub.get_hf_file_metadata(url)
    except huggingface_hub.errors.HfHubHTTPError as error:
        if error.response.status_code not in BUSY:
            raise


def read(settings: BackboneSettings, needed: str, expected: str) -> Weights:
    """The tensors by name. Without one named `needed`, the file is refused as not being what was `expected`."""
    found = {re.sub(r"^dinov2(_with_registers)?\.", "", name): value for name, value in tensors(settings).items()}
    if needed not in found:
        raise OffnormError(
            f"{locate(settings)} is not {expected}. Check reconstructor.backbone.kind, and the blocks that are used."
        )
    return found


def tensors(settings: BackboneSettings) -> Weights:
    """All of them, under the names that they have in the file."""
    import safetensors.numpy

    path = locate(settings)
    try:
        stored = (
            safetensors.numpy.load(files.read(path)) if files.is_remote(path) else safetensors.numpy.load_file(path)
        )
    except (safetensors.SafetensorError, TypeError, OSError) as error:
        raise OffnormError(f"{path} is not a whole safetensors file ({error}). Download it again.") from error
    return stored
