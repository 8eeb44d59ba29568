"""Each component gets its own part of the settings, so that the cache reruns no more than it must."""

import pytest

from offnorm.pipeline import dag, load_config

PREPS = {"DataPrep", "EvalDataPrep"}


def parameters(data, root, *settings):
    """Those that are in each component's cache key."""
    pipeline = dag.create_pipeline(load_config(None, None, settings, data=data, root=root))
    return {component.id: component.exec_properties for component in pipeline.components if component.id != "Pusher"}


@pytest.mark.parametrize(
    ("setting", "reached"),
    [
        ("pipeline.onnx=true", set()),
        ("evaluation.min_recall=0.9", {"Evaluator"}),
        ("export.outputs=[error]", {"Exporter"}),
        ("threshold.false_alarm_rate=1%", {"ThresholdTrainer"}),
        ("threshold.method=supervised", {"EvalDataPrep", "ThresholdTrainer"}),
        ("distribution.blur=1", {"ErrorDistributionTrainer"}),
        ("tolerance.move=0", {"ReconstructionTrainer"}),
        ("reconstructor.codebook.size=64", {"ReconstructionTrainer"}),
        ("reconstructor.codebook.layout=false", {"ReconstructionTrainer"}),
        ("training.checkpoints.keep=9", {"ReconstructionTrainer"}),
        ("choose.sizes=[112]", {"Chooser", "ReconstructionTrainer"}),
        ("checks.tolerance=5", {"SchemaGen"}),
        ("seed=1", {"DataPrep", "Chooser", "ReconstructionTrainer"}),
        ("split.threshold=10%", {"DataPrep"}),
        ("data.max_unreadable=0", PREPS),
    ],
)
def test_a_setting_reaches_only_the_components_that_read_it(setting, reached, data, tmp_path):
    before, after = parameters(data, tmp_path), parameters(data, tmp_path, setting)
    assert {name for name in before if before[name] != after[name]} == reached


def test_the_share_for_a_supervised_threshold_retrains_nothing(data, tmp_path):
    method = "threshold.method=supervised"
    before, after = parameters(data, tmp_path, method), parameters(data, tmp_path, method, "split.labelled=30%")
    assert {name for name in before if before[name] != after[name]} == {"EvalDataPrep"}
