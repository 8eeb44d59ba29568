"""Which folder holds a training's checkpoints, so that the same training resumes after a kill or an upgrade.

The folder's name is a key of the data, the settings that shape what is learned, the files that those settings name,
and the reconstructor's training format. The library's code is no part of it.

A reconstructor class gives its format as `training_format`, which is 1 unless it says otherwise. Raise it when the
class can no longer continue from the checkpoints that it used to write.
"""

import importlib.util
import json
from typing import Any

from offnorm.backbones import weights
from offnorm.base import digests, files
from offnorm.config.by_component import TrainerSettings
from offnorm.data import listing
from offnorm.engine import checkpoints
from offnorm.reconstructors import first_release

# The sections under `reconstructor` that each built-in kind reads. A plug-in may read any.
SECTIONS_READ = {"codebook": ("backbone", "codebook"), "decoder": ("backbone", "decoder"), "gan": ("gan",)}
ADOPTED_AS = "key.txt"


def training_folder(root: str, data: str, settings: TrainerSettings, kind: type, code: str, worker: str = "") -> str:
    """The folder below `root` for this training, which need not exist yet.

    `data` is the examples' digest, and `code` any further text on which the training depends.
    """

    def folder_of(name: str) -> str:
        return files.join(root, f"{name}-{worker}" if worker else name)

    training_format = getattr(kind, "training_format", 1)
    changed = _changed_settings(settings)
    parts = [data, changed, training_format, code, _warm_start(settings, root)]
    key = digests.key_of(json.dumps(parts, sort_keys=True))
    if training_format == 1 and not files.exists(folder_of(key)) and first_release.had(changed):
        for name in first_release.folder_names(data, settings, code, _plugin_file(settings.reconstructor.kind)):
            if _adopt(folder_of(name), key):
                return folder_of(name)
    return folder_of(key)


def fingerprint(settings: TrainerSettings, root: str | None) -> str:
    """Of the files that a training reads beside its data: weights, a plug-in's source, a region, a warm start.

    A remote file counts by its name alone, so that compiling a pipeline contacts nothing.
    """
    chosen = settings.reconstructor
    parts = [listing.fingerprint_local([_plugin_file(chosen.kind)])]
    if "backbone" in SECTIONS_READ.get(chosen.kind, ("backbone",)):
        for backbone in filter(None, (chosen.backbone, chosen.layout_backbone)):
            parts.append(listing.fingerprint_local([backbone.weights, _plugin_file(backbone.architecture)]))
            parts.append(backbone.revision or weights.REVISIONS.get(backbone.name, ""))
    if settings.image.roi:
        parts.append(listing.fingerprint_local([settings.image.roi]))
    if settings.training.warm_start and not files.is_remote(settings.training.warm_start):
        parts.append(_warm_start(settings, root))
    return digests.key_of(*parts)


def _changed_settings(settings: TrainerSettings) -> dict[str, Any]:
    """Only values that differ from their bare defaults, so that a release can add settings without changing keys."""
    tree = json.loads(settings.what_is_learned())
    kind = settings.reconstructor.kind
    if kind in SECTIONS_READ:
        tree["reconstructor"] = {name: tree["reconstructor"][name] for name in ("kind", *SECTIONS_READ[kind])}
    del tree["training"]["warm_start"]  # it counts by its content
    return TrainerSettings.model_validate(tree).model_dump(mode="json", exclude_defaults=True)


def _warm_start(settings: TrainerSettings, root: str | None) -> str:
    """What stands for `training.warm_start` in a key: its weights where they are fixed, and else its name."""
    wanted = settings.training.warm_start
    if not wanted:
        return ""
    trainings = files.join(wanted, "checkpoints")
    # The latest checkpoint of this very run changes as the training goes on, which must not change the key.
    is_own_run = root is not None and files.absolute(trainings) == files.absolute(root)
    is_other_run = not is_own_run and any(
        checkpoints.listed(files.join(trainings, name)) for name in files.names(trainings)
    )
    if not (is_other_run or checkpoints.Marker.is_in(wanted)):
        return wanted
    # The index holds a checksum of every variable, so the large file with their values need not be read.
    index = files.join(checkpoints.find(wanted, trainings, "warm_start").folder, "variables.index")
    return digests.key_of(files.read(index)) if files.exists(index) else wanted


def _adopt(folder: str, key: str) -> bool:
    """Claim a folder of the first release for `key`, unless it is missing or another key has it.

    Its name does not tell warm starts apart, so the first training to find it keeps it.
    """
    if not files.is_folder(folder):
        return False
    claim = files.join(folder, ADOPTED_AS)
    if not files.exists(claim):
        files.write(claim, key)
    return files.read(claim).decode() == key


def _plugin_file(kind: str) -> str | None:
    try:
        found = importlib.util.find_spec(kind.rpartition(":" if ":" in kind else ".")[0])
    except (ImportError, ValueError):  # built in, or installed in the container alone
        return None
    return found.origin if found else None
