"""A task's `ExecutorInput`: from what Kubeflow's driver sends to what TFX can read, and back."""

import copy
import os
import posixpath
from collections.abc import Iterator
from typing import Any

import yaml

from offnorm.base import files
from offnorm.pipeline import specs

LAUNCHERS_LOG = "executor-logs"
# Kubeflow's launcher downloads every input whole, before the task starts. So artifacts of these types are stored
# beside the URI that it knows, and a task fetches only the splits that it reads.
BULKY = ("tfx.Examples",)
STORED_AT = "stored_at"
Json = dict[str, Any]


def for_tfx(sent: Json, declared: Json) -> Json:
    """`declared` is the component's input definitions."""
    mended = copy.deepcopy(sent)
    mended["outputs"]["artifacts"].pop(LAUNCHERS_LOG, None)  # its type is not one that TFX can import
    for key, artifact in _artifacts(mended["inputs"]):
        if not any(artifact.get("type", {}).values()):  # the driver forgets an input's type
            artifact["type"] = declared["artifacts"][key]["artifactType"]
        artifact["uri"] = artifact.get("metadata", {}).get(STORED_AT, artifact["uri"])
    if "KFP_POD_NAME" in os.environ:  # Vertex downloads nothing
        _put_bulky_outputs_aside(mended)
    values = mended["inputs"].get("parameterValues", {})
    for name, value in values.items():
        if isinstance(value, str) and value.startswith(specs.KUBEFLOWS_ROOT):
            values[name] = pipeline_folder(sent) + value.removeprefix(specs.KUBEFLOWS_ROOT)
    return mended


def pipeline_folder(sent: Json) -> str:
    """The folder that all runs of the pipeline share. Kubeflow puts an output in its RUN/TASK/UUID/NAME."""
    _, artifact = next(_artifacts(sent["outputs"]))
    return str(artifact["uri"].rsplit("/", 4)[0])


def keep_given_uris(mended: Json) -> None:
    """After the task: TFX has reported where the bulky outputs are, and the launcher would record that."""
    aside = [key for key, artifact in _artifacts(mended["outputs"]) if STORED_AT in artifact.get("metadata", {})]
    if aside:
        reported = files.read_json(mended["outputs"]["outputFile"])
        for key, artifact in _artifacts(reported):
            if key in aside:
                del artifact["uri"]
        files.write_json(mended["outputs"]["outputFile"], reported)


def _put_bulky_outputs_aside(mended: Json) -> None:
    for _, artifact in _artifacts(mended["outputs"]):
        if yaml.safe_load(artifact["type"]["instanceSchema"])["title"] in BULKY:
            folder, name = posixpath.split(artifact["uri"])
            artifact["uri"] = files.join(folder, "stored", name)
            artifact.setdefault("metadata", {})[STORED_AT] = artifact["uri"]


def _artifacts(side: Json) -> Iterator[tuple[str, Json]]:
    for key, group in side.get("artifacts", {}).items():
        for artifact in group.get("artifacts", ()):
            yield key, artifact
