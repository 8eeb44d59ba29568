"""Compiled pipelines as files: a PipelineJob in JSON, or its bare spec in YAML."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from offnorm.base import files, limits, text
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.config import carried
from offnorm.config.by_component import PrepSettings
from offnorm.config.data import DataSettings
from offnorm.runtime.images import discovery

DATA, TRAINING_FINGERPRINT, EVAL_FINGERPRINT = "data", "training_fingerprint", "eval_fingerprint"
DATA_TASKS = ("DataPrep", "EvalDataPrep")
TRAINER = "ReconstructionTrainer"
# Stands for the root in a spec that names none. Each task replaces it by the folder that Kubeflow gave the pipeline.
KUBEFLOWS_ROOT = "kubeflow://root"
Spec = dict[str, Any]


def check_target(path: str) -> None:
    """Refuse a name that is of another format, or that holds a file which is not a spec."""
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
    """In YAML the platform spec is a second document, as Kubeflow expects it."""
    if discovery.suffix(path) == ".json":
        files.write(path, json.dumps(job, indent=2, sort_keys=True))
    else:
        files.write(path, as_yaml(job["pipelineSpec"], job.get("platformSpec")))


def as_yaml(spec: Spec, platform: Spec | None) -> str:
    """The file that Kubeflow takes."""
    return str(yaml.safe_dump_all([spec, platform] if platform else [spec]))


def read(path: str) -> Spec:
    """The pipeline spec in a compiled file."""
    return read_with_platform(path)[0]


def read_with_platform(path: str) -> tuple[Spec, Spec | None]:
    """The pipeline spec, and what it asks of Kubernetes."""
    try:
        source = text.read_text(path, 16 * limits.CONFIG_BYTES)
        first, *others = [text.parse_json(source)] if source.lstrip().startswith("{") else yaml.safe_load_all(source)
        spec: Spec = first.get("pipelineSpec", first)
        platform = others[0] if others else first.get("platformSpec")
        data_settings(spec)
    except UnreadableError as error:
        raise OffnormError(f"Cannot use {path}: {error}. Name what `offnorm compile` wrote.") from error
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise OffnormError(f"{path} is not a compiled offnorm pipeline. Name what `offnorm compile` wrote.") from error
    return spec, platform


def is_legacy(spec: Spec) -> bool:
    return bool(spec["schemaVersion"].startswith("2.0"))


def set_caching(spec: Spec, tasks: Iterable[str], enabled: bool) -> None:
    for name in tasks:
        spec["root"]["dag"]["tasks"][name]["cachingOptions"] = {"enableCache": enabled}


def set_environment(spec: Spec, tasks: Iterable[str], variables: Mapping[str, str]) -> None:
    """Add environment variables to the containers of some tasks."""
    for task in tasks:
        environment = _container(spec, task).setdefault("env", [])
        environment.extend({"name": name, "value": value} for name, value in variables.items())


def environment(spec: Spec, task: str) -> dict[str, str]:
    return {variable["name"]: variable["value"] for variable in _container(spec, task).get("env", ())}


def accelerators(spec: Spec) -> dict[str, str]:
    """The kind that each task asks for, if it asks for any."""
    resources = {task: _container(spec, task).get("resources", {}) for task in spec["root"]["dag"]["tasks"]}
    return {task: asked["accelerator"]["type"] for task, asked in resources.items() if "accelerator" in asked}


def _container(spec: Spec, task: str) -> Any:
    component = spec["components"][spec["root"]["dag"]["tasks"][task]["componentRef"]["name"]]
    return spec["deploymentSpec"]["executors"][component["executorLabel"]]["container"]


def data_settings(spec: Spec) -> DataSettings:
    """How the pipeline reads its data."""
    holder, key = _constant(spec, "DataPrep", "settings")
    return carried.load(PrepSettings, holder[key]).data


def pass_on_service_account(spec: Spec, account: str) -> None:
    """Have a custom job that names no account run as the pipeline does. Vertex's default may not reach the bucket."""
    if "vertex_job" in spec["root"]["dag"]["tasks"][TRAINER]["inputs"]["parameters"]:
        holder, key = _constant(spec, TRAINER, "vertex_job")
        described = json.loads(holder[key])
        described["job"]["job_spec"].setdefault("service_account", account)
        holder[key] = json.dumps(described)


def _constant(spec: Spec, task: str, parameter: str) -> tuple[dict[str, str], str]:
    """The mapping that holds a task's text parameter, and its key there."""
    value = spec["root"]["dag"]["tasks"][task]["inputs"]["parameters"][parameter]["runtimeValue"]
    return (value["constantValue"], "stringValue") if is_legacy(spec) else (value, "constant")


def default_data(spec: Spec) -> str:
    return str(spec["root"]["inputDefinitions"]["parameters"][DATA]["defaultValue"])


def root(spec: Spec) -> str | None:
    """Where artifacts go, unless that is left to Kubeflow."""
    return spec.get("defaultPipelineRoot")


def serving_dir(spec: Spec) -> str:
    holder, key = _constant(spec, "Pusher", "serving_dir")
    return holder[key]
