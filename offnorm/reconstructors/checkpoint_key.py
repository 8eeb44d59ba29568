"""Which folder holds a training's checkpoints, so that the same training resumes after a kill or an upgrade.

A training is its data, the settings that shape what is learned, the files that those settings name, and the
reconstructor's training format. The library's code is no part of it. Each folder has a record of its training, which
is read as any stored settings are. So a later setting or default leaves a folder with its training.

A reconstructor class gives its format as `training_format`, which is 1 unless it says otherwise. Raise it when the
class can no longer continue from the checkpoints that it used to write.
"""

import importlib.util
import json
from typing import ClassVar

from offnorm.backbones import weights
from offnorm.base import digests, files, trees
from offnorm.config import carried
from offnorm.config.by_component import TrainerSettings
from offnorm.data import listing
from offnorm.engine import checkpoints
from offnorm.migrations import checkpoints as earlier
from offnorm.migrations.stored import Stored


class Record(Stored):
    """Whose checkpoints a folder holds."""

    FILE: ClassVar[str] = "training.json"

    data: str
    training_format: int
    code: str
    warm_start: str
    worker: str
    settings: str  # as a component carries them

    def key(self) -> str:
        """Equal for the same training. It is never stored as such, since it changes when a setting is added."""
        learned = carried.load(TrainerSettings, self.settings).what_is_learned()
        learned = trees.without(learned, ["training.warm_start"])  # it counts by its content
        parts = [self.data, learned, self.training_format, self.code, self.warm_start]
        return digests.key_of(json.dumps(parts, sort_keys=True))


def training_folder(root: str, data: str, settings: TrainerSettings, kind: type, code: str, worker: str = "") -> str:
    """The folder below `root` for this training. It is made if there is none.

    `data` is the examples' digest, and `code` any further text on which the training depends.
    """

    def folder_of(name: str) -> str:
        return files.join(root, f"{name}-{worker}" if worker else name)

    record = Record(
        data=data,
        training_format=getattr(kind, "training_format", 1),
        code=code,
        warm_start=_warm_start(settings, root),
        worker=worker,
        settings=carried.dump(settings),
    )
    key = record.key()
    for folder in filter(Record.is_in, (files.join(root, name) for name in files.names(root))):
        found = Record.load(folder)
        if (found.data, found.worker) == (data, worker) and found.key() == key:
            return folder
    unrecorded = earlier.earlier_folders(_described(record, settings), folder_of)
    folder = next((folder for folder in unrecorded if not Record.is_in(folder)), folder_of(key))
    record.save(folder)
    return folder


def _described(record: Record, settings: TrainerSettings) -> earlier.Training:
    chosen, usual = settings.reconstructor, trees.leaves(TrainerSettings().model_dump(mode="json"))
    return earlier.Training(
        **record.model_dump(include={"data", "training_format", "code", "warm_start"}),
        settings=settings.model_dump(mode="json"),
        changed=[key for key, value in trees.leaves(settings.what_is_learned()).items() if value != usual.get(key)],
        files=listing.fingerprint_local([chosen.backbone.weights, _plugin_file(chosen.kind)]),
    )


def fingerprint(settings: TrainerSettings, root: str | None) -> str:
    """Of the files that a training reads beside its data: weights, a plug-in's source, a region, a warm start.

    A remote file counts by its name alone, so that compiling a pipeline contacts nothing.
    """
    chosen = settings.reconstructor
    parts = [listing.fingerprint_local([_plugin_file(chosen.kind)])]
    if "backbone" not in chosen.unread_sections:
        for backbone in filter(None, (chosen.backbone, chosen.layout_backbone)):
            parts.append(listing.fingerprint_local([backbone.weights, _plugin_file(backbone.architecture)]))
            parts.append(backbone.revision or weights.REVISIONS.get(backbone.name, ""))
    if settings.image.roi:
        parts.append(listing.fingerprint_local([settings.image.roi]))
    if settings.training.warm_start and not files.is_remote(settings.training.warm_start):
        parts.append(_warm_start(settings, root))
    return digests.key_of(*parts)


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


def _plugin_file(kind: str) -> str | None:
    try:
        found = importlib.util.find_spec(kind.rpartition(":" if ":" in kind else ".")[0])
    except (ImportError, ValueError):  # built in, or installed in the container alone
        return None
    return found.origin if found else None
