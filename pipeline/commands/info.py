"""`offnorm info`"""

import argparse
import json
import os
from collections.abc import Iterator
from typing import Any

from offnorm.base import progress, trees
from offnorm.config import Config
from offnorm.data.splitting import HOLDOUT
from offnorm.pipeline import lineage, run_folder
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime.model import card

SHOWN_RUNS = 20


def run(args: argparse.Namespace, _: Terminal) -> int:
    is_run = run_folder.RunState.is_in(args.run)
    runs = lineage.history(args.run) if is_run else []
    if is_run and not card.is_model(os.path.join(args.run, "model")):
        progress.say("No model has been released yet.")
    else:
        model = card.Card.load(card.find(args.run))
        progress.say(f"Model       {model.id}, which works at {model.frame.tile} px")
        progress.say(f"Thresholds  {model.thresholds.describe()}")
        if made := [one for one in runs if one.model_id == model.id and one.outcome.startswith("pushed")]:
            _describe(made[-1], first=made[0])
    if runs:
        progress.say("Runs")
    for one in runs[-SHOWN_RUNS:]:
        ran = [name for name, step in one.steps.items() if step.state == "COMPLETE"]
        progress.say(f"  {one.started:%Y-%m-%d %H:%M}  {one.outcome}; ran {len(ran)} of {len(one.steps)} components")
        if summary := one.output("Evaluator", "evaluation", "summary"):
            progress.say(f"{'':20}{summary}")
    return 0


def _describe(made: lineage.PipelineRun, first: lineage.PipelineRun) -> None:
    prep = made.steps["DataPrep"].parameters
    counts = {
        split: count
        for name in ("DataPrep", "EvalDataPrep")
        for split, count in json.loads(made.output(name, "examples", "counts")).items()
    }
    progress.say(f"Trained     {first.started:%Y-%m-%d %H:%M}, {made.outcome}")
    progress.say(f"Data        {prep['data']} (fingerprint {prep['fingerprint']})")
    progress.say(
        f"Splits      {', '.join(f'{split} {count:,}' for split, count in counts.items() if split != HOLDOUT)}"
    )
    if "Adapter" in made.steps:
        adapted = made.steps["Adapter"].parameters
        progress.say(f"Adapted to  {adapted['normals']} (fingerprint {adapted['fingerprint']})")
    if "Learner" in made.steps:
        learned = made.steps["Learner"].parameters
        progress.say(f"Verdicts    {learned['verdicts']} (fingerprint {learned['fingerprint']})")
    progress.say(f"Versions    {made.output('Exporter', 'model', 'versions')}; code {prep['code']}")
    progress.say(f"Metrics     {made.output('Evaluator', 'evaluation', 'summary')}")
    sections = {"Exporter": "export", "Evaluator": "evaluation", "SchemaGen": "checks"}
    carried = [
        (name, json.loads(step.parameters["settings"]))
        for name, step in made.steps.items()
        if "settings" in step.parameters
    ]
    used = trees.merge(
        {sections[name]: tree} if name in sections else tree
        for name, tree in carried
        if name not in ("EvalDataPrep", "Adapter", "Learner")
    )
    progress.say("Settings, where they differ from the defaults")
    for line in _differences(used, Config().model_dump(mode="json")):
        progress.say(f"  {line}")


def _differences(used: dict[str, Any], default: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in used.items():
        if isinstance(value, dict) and default.get(key):
            yield from _differences(value, default[key], f"{prefix}{key}.")
        elif key in default and value != default[key]:
            yield f"{prefix}{key} = {json.dumps(value, ensure_ascii=False)}"
