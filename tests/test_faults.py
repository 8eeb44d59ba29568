import subprocess
import sys

import gan_probe
import pytest

import offnorm
from tests import support

COMPONENTS = [
    "DataPrep",
    "EvalDataPrep",
    "StatisticsGen",
    "SchemaGen",
    "ExampleValidator",
    "ReconstructionTrainer",
    "ErrorDistributionTrainer",
    "ThresholdTrainer",
    "Exporter",
    "Evaluator",
    "Pusher",
]


def with_faults(faults, *arguments):
    """For each fault: the exit status, the served model's id, and what was printed."""
    command = [sys.executable, "-m", "faulty_cli", ",".join(faults), "train", *map(str, arguments)]
    output = subprocess.run(
        command, env=support.environment(), cwd="/", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout
    outcomes, said = {}, ""
    for line in output.splitlines(keepends=True):
        if line.startswith("FAULT "):
            _, fault, status, served = line.split()
            outcomes[fault], said = (int(status), served, said), ""
        else:
            said += line
    assert list(outcomes) == faults, output
    return outcomes


@pytest.mark.thorough
def test_no_kill_or_full_disk_costs_the_served_model_or_poisons_the_cache(data, tmp_path):
    faults = [*COMPONENTS[:7], "ctrl-c", "ThresholdTrainer", "full", *COMPONENTS[8:]]
    outcomes = with_faults(
        ["none:1", *faults, "none"], data, "--out", tmp_path, *support.PLUGIN, "--set", "evaluation.max_auroc_drop=null"
    )
    good = outcomes["none:1"][1]
    for component in COMPONENTS:
        assert outcomes[component][:2] == (-9, good), outcomes[component]
    for fault, status, message in (("ctrl-c", 130, "Interrupted"), ("full", 1, "disk is full")):
        assert (
            outcomes[fault][:2] == (status, good)
            and message in outcomes[fault][2]
            and "Traceback" not in outcomes[fault][2]
        )
    for component in COMPONENTS:  # each ran again after its kill, and once only
        assert sum(support.ran(outcomes[fault][2]).count(component) for fault in [*faults, "none"]) == 1
    assert outcomes["none"][0] == 0
    assert offnorm.load(tmp_path).card.id == outcomes["none"][1] != good
    assert offnorm.load(tmp_path / "serving/1").predict(data / "test/good/000.png")[0].score is not None


@pytest.mark.thorough
def test_a_killed_gan_resumes_to_the_scores_of_an_unbroken_run(data, tmp_path):
    settings = [
        *gan_probe.TINY,
        "reconstructor.gan={epochs: 2, losses: {penalty_every: 3}}",
        "training.callbacks=[user_code:SignalAtStep]",
    ]
    settings.append("training={steps_per_call: 1, checkpoints: {every_steps: 3}}")
    outcomes = with_faults(
        ["SIGKILL", "SIGTERM", "none"], data, "--out", tmp_path / "run", "--preset", "gan", *support.as_flags(settings)
    )
    assert [status for status, _, _ in outcomes.values()] == [-9, 143, 0]
    assert "Resuming from step 4" in outcomes["SIGTERM"][2] and "Resuming from step 8" in outcomes["none"][2]
    assert "Loss curves by stage" in (tmp_path / "run/report.html").read_text()
    images = sorted(data.glob("test/*/*"))
    resumed, unbroken = offnorm.load(tmp_path / "run"), support.fit(data, tmp_path / "whole", settings, "gan")
    assert [found.score for found in resumed.predict(images)] == pytest.approx(
        [found.score for found in unbroken.predict(images)], rel=1e-5
    )
