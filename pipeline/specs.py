"""Compiled pipelines as files: a PipelineJob in JSON, or its bare spec in YAML."""

import json
from collections.abc import Iterable
from typing import Any

import yaml

from offnorm.base import files, limits, text
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.config.data import DataSettings
from offnorm.config.parts import PrepSettings
from offnorm.runtime import discovery

DATA, TRAINING_FINGERPRINT, EVAL_FINGERPRINT = "data", "training_fingerprint", "eval_fingerprint"
DATA_TASKS = ("DataPrep", "EvalDataPrep")
Spec = dict[str, Any]


def check_target(path: str) -> None:
    if discovery.suffix(path) not in (".json", ".yaml", ".yml"):
        raise OffnormError(f"--out {path} must end in .json or .yaml.")
    if files.exists(path):
        try:
            read(path)
        except OffnormError as error:
            raise OffnormError(
                f"--out {path} exists, and is not a compiled offnorm pipeline. Name another file."
            ) from error


def write(job: dict[str, Any], path: str) -> None:
    as_json = discovery.suffix(path) == ".json"
    files.write(path, json.dumps(job, indent=2, sort_keys=True) if as_json else yaml.safe_dump(job["pipelineSpec"]))


def read(path: str) -> Spec:
    try:
        source = text.read_text(path, 16 * limits.CONFIG_BYTES)
        document = text.parse_json(source) if source.lstrip().startswith("{") else yaml.safe_load(source)
        spec: Spec = document.get("pipelineSpec", document)
        data_settings(spec)
    except UnreadableError as error:
        raise OffnormError(f"Cannot use {path}: {error}. Name what `offnorm compile` wrote.") from error
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise OffnormError(f"{path} is not a compiled offnorm pipeline. Name what `offnorm compile` wrote.") from error
    return spec


def is_legacy(spec: Spec) -> bool:
    return bool(spec["schemaVersion"].startswith("2.0"))


def set_caching(spec: Spec, tasks: Iterable[str], enabled: bool) -> None:
    for name in tasks:
        spec["root"]["dag"]["tasks"][name]["cachingOptions"] = {"enableCache": enabled}


def data_settings(spec: Spec) -> DataSettings:
    value = spec["root"]["dag"]["tasks"]["DataPrep"]["inputs"]["parameters"]["settings"]["runtimeValue"]
    return PrepSettings.model_validate_json(
        value["constantValue"]["stringValue"] if is_legacy(spec) else value["constant"]
    ).data


def default_data(spec: Spec) -> str:
    return str(spec["root"]["inputDefinitions"]["parameters"][DATA]["defaultValue"])
