"""Runs a compiled spec's tasks in order as TFX expects Vertex to, whose source is not public. Any root will do."""

import graphlib
import json
import os

from offnorm.base import files


def _value(parameter, given):
    if "componentInputParameter" in parameter:
        return given[parameter["componentInputParameter"]]
    value = parameter["runtimeValue"]
    return value["constant"] if "constant" in value else next(iter(value["constantValue"].values()))


def _parameters(values, legacy):
    if not legacy:
        return {"parameterValues": values}
    return {
        "parameters": {
            name: {"stringValue": value} if isinstance(value, str) else {"intValue": value}
            for name, value in values.items()
        }
    }


def run(spec, launch):
    """`launch` is one of `containers`. Returns every task's output artifacts."""
    tasks, root, made = spec["root"]["dag"]["tasks"], spec["defaultPipelineRoot"], {}
    given = {
        name: parameter["defaultValue"] for name, parameter in spec["root"]["inputDefinitions"]["parameters"].items()
    }
    for name in graphlib.TopologicalSorter(
        {name: task.get("dependentTasks", []) for name, task in tasks.items()}
    ).static_order():
        task, component = tasks[name], spec["components"][tasks[name]["componentRef"]["name"]]
        sources = {key: value["taskOutputArtifact"] for key, value in task["inputs"].get("artifacts", {}).items()}
        inputs = {
            key: {"artifacts": [made[source["producerTask"]][source["outputArtifactKey"]]]}
            for key, source in sources.items()
        }
        made[name] = {
            key: {"name": f"{name}/{key}", "type": definition["artifactType"], "uri": f"{root}/{name}/{key}"}
            for key, definition in component["outputDefinitions"]["artifacts"].items()
        }
        values = {key: _value(parameter, given) for key, parameter in task["inputs"]["parameters"].items()}
        outputs = {
            "artifacts": {key: {"artifacts": [value]} for key, value in made[name].items()},
            "outputFile": f"{root}/{name}/output.json",
        }
        invocation = json.dumps(
            {
                "inputs": {"artifacts": inputs, **_parameters(values, spec["schemaVersion"] == "2.0.0")},
                "outputs": outputs,
            }
        )
        container = spec["deploymentSpec"]["executors"][component["executorLabel"]]["container"]
        command = [invocation if part == "{{$}}" else part for part in container["command"] + container["args"]]
        launch(command, dict(os.environ))
        for key, written in files.read_json(outputs["outputFile"])["artifacts"].items():
            made[name][key]["metadata"] = written["artifacts"][0].get("metadata", {})
    return made
