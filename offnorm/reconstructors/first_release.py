"""How the first release (commit 8519ca2) named a training's folder, so that its checkpoints are still found.

The name was a hash of the data's digest, the settings as JSON, a digest of the code, and a fingerprint of files.
Everything here describes that release, and must not follow later changes.
"""

import json
from typing import Any

import pydantic_core

from offnorm.base import digests
from offnorm.config.by_component import TrainerSettings
from offnorm.data import listing

CODE_DIGEST = "42b1dcf6d9a3ed93"
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
}

# A section's keys in the order in which they were written. Each has its own keys, or None for a plain value.
Keys = dict[str, Any]


def _keys(names: str, **sections: Keys) -> Keys:
    return {name: sections.get(name) for name in names.split()}


_VIEW = _keys("blocks pool zoom levelled")
_NORMS = _keys("l1 l2")
_NETWORK = _keys(
    "optimizer learning_rate part_rates beta1 beta2 weight_decay l1_penalty l2_penalty schedule warmup final_rate "
    "clip_norm every frozen"
)
_GAN = _keys(
    "form filters latent skips second_encoder use_critic norm equalised minibatch_group epochs batch_size max_steps "
    "share_pass latent_noise fake_noise errors losses mask batch_norm generator encoder critic",
    losses=_keys(
        "adversarial adversarial_sample adversarial_cycle image latent sample_latent sample_image gradient_penalty "
        "penalty_every drift",
        image=_NORMS,
        latent=_NORMS,
        sample_latent=_NORMS,
        sample_image=_NORMS,
    ),
    mask=_keys("share fill value copies grid"),
    batch_norm=_keys("scale offset conditional moments decay"),
    generator=_NETWORK,
    encoder=_NETWORK,
    critic=_NETWORK,
)
_CODEBOOK = _keys(
    "views diffuse size sample axes neighbours ridge diffuse_neighbours diffuse_ridge diffuse_spread orientations "
    "folds screen screen_deviations doubt_deviations",
    views=_VIEW,
    diffuse=_VIEW,
)
SETTINGS = _keys(
    "image reconstructor training seed",
    image=_keys("size tiling reduction roi stain_normalisation mpp"),
    reconstructor=_keys(
        "kind options backbone codebook decoder gan",
        backbone=_keys("name revision weights"),
        codebook=_CODEBOOK,
        decoder=_keys("groups depth dropout easy_share steps batch_size network", network=_NETWORK),
        gan=_GAN,
    ),
    training=_keys("strategy precision start_from warm_start evaluate_only"),
)


def had(settings: dict[str, Any]) -> bool:
    """Whether that release knew every key in a tree of settings."""
    return bool(_known_part(settings, SETTINGS) == settings)


def folder_names(data: str, settings: TrainerSettings, code: str, plugin_file: str | None) -> list[str]:
    """The names that it gave this training: run by the component, and run by a program that passed `code`."""
    written = pydantic_core.to_json(_known_part(json.loads(settings.what_is_learned()), SETTINGS))
    backbone = settings.reconstructor.backbone
    fingerprint = listing.fingerprint_local([backbone.weights, plugin_file]) + REVISIONS.get(backbone.name, "")
    return [digests.key_of(data, written, CODE_DIGEST, fingerprint), digests.key_of(data, written, code)]


def _known_part(value: Any, keys: Keys | None) -> Any:
    if keys is None:
        return value
    if isinstance(value, list):
        return [_known_part(item, keys) for item in value]
    return {name: _known_part(value[name], inner) for name, inner in keys.items() if name in value}
