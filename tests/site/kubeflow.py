"""Plays Kubeflow's part: runs a compiled spec's tasks in order, passing artifacts as its launcher does."""

import graphlib
import json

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


def in_this_process(command):
    """A `launch` that saves each task the seconds of importing TFX."""
    from tfx.orchestration.kubeflow.v2.container import kubeflow_v2_run_executor

    kubeflow_v2_run_executor.main(kubeflow_v2_run_executor._parse_flags(command[2:]))


def run(spec, launch):
    """`launch` gets each container's command line. Returns every task's output artifacts."""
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
        launch([invocation if part == "{{$}}" else part for part in container["command"] + container["args"]])
        for key, written in files.read_json(outputs["outputFile"])["artifacts"].items():
            made[name][key]["metadata"] = written["artifacts"][0].get("metadata", {})
    return made
