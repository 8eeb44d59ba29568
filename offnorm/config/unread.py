"""Settings that are read only if another one has a certain value. To set one in vain is an error."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from offnorm.base.errors import OffnormError
from offnorm.config.reconstructors import KINDS

Values = Mapping[str, Any]  # by dotted key
GAN = "reconstructor.gan"


class Need(NamedTuple):
    """`keys` are settings or sections, which nothing reads unless `is_met`."""

    keys: tuple[str, ...]
    is_met: Callable[[Values], bool]
    remedy: str


def _of_kinds(kinds: tuple[str, ...], remedy: str, *keys: str) -> Need:
    """A plug-in may read any setting."""
    return Need(keys, lambda values: values["reconstructor.kind"] not in set(KINDS) - set(kinds), remedy)


def _of_value(key: str, value: Any, *keys: str) -> Need:
    return Need(keys, lambda values: values[key] == value, f"set {key}={str(value).lower()}")


def _under(section: str, names: str) -> list[str]:
    return [f"{section}.{name}" for name in names.split()]


NEEDS = (
    _of_kinds(("gan",), "use the preset gan", GAN),
    _of_kinds(("decoder",), "use the preset decoder", "reconstructor.decoder"),
    _of_kinds((), "name a class of yours in reconstructor.kind", "reconstructor.options"),
    _of_kinds(
        ("codebook",),
        "use the preset default",
        "reconstructor.codebook",
        "distribution.layout_weight",
        *_under("tolerance", "move turn blur noise jpeg"),
    ),
    _of_kinds(
        ("codebook", "decoder"),
        "use the preset default or decoder",
        "reconstructor.backbone",
        "distribution.channel_weights",
    ),
    _of_kinds(("codebook", "gan"), "use the preset default or gan", "distribution.diffuse_weight"),
    _of_kinds(("decoder", "gan"), "use the preset decoder or gan", *_under("training", "warm_start log")),
    _of_value("image.size", "auto", "choose.sizes"),
    _of_value("threshold.method", "sigma", "threshold.sigmas"),
    _of_value("threshold.method", "supervised", "threshold.beta", "split.labelled"),
    _of_value("threshold.method", "conformal", "threshold.confidence"),
    _of_value("training.strategy", "tpu", "training.tpu"),
    _of_value(f"{GAN}.norm", "batch", f"{GAN}.batch_norm"),
    _of_value(f"{GAN}.mask.fill", "constant", f"{GAN}.mask.value"),
    _of_value(f"{GAN}.form", "ganomaly", f"{GAN}.skips"),
    _of_value(
        f"{GAN}.form",
        "berg",
        *_under(f"{GAN}.losses", "adversarial_sample adversarial_cycle sample_latent sample_image"),
    ),
    Need(
        (f"{GAN}.encoder",),
        lambda values: values[f"{GAN}.form"] == "berg" or values[f"{GAN}.second_encoder"],
        f"set {GAN}.second_encoder=true",
    ),
    Need((f"{GAN}.mask.grid",), lambda values: values[f"{GAN}.mask.copies"] > 1, f"raise {GAN}.mask.copies"),
    Need(("part.on_unfound",), lambda values: bool(values["part.example"]), "set part.example and part.mask"),
    Need(("image.reduction",), lambda values: bool(values["image.tiling"]), "set image.tiling=true"),
)


def refuse(changed: Values, values: Values, origin: str = "") -> None:
    """`changed` is what the user set among all the `values`. To switch off what is not there anyway is no error."""
    for key in (key for key, value in changed.items() if value):
        for need in NEEDS:
            if f"{key}.".startswith(tuple(f"{name}." for name in need.keys)) and not need.is_met(values):
                raise OffnormError(f"{origin}'{key}' would have no effect here. Leave it out, or {need.remedy}.")
