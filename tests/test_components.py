"""The components as a notebook uses them: the two scorers, and the page of each artifact."""

import html

import pytest
from tfx import v1 as tfx
from tfx.orchestration.experimental.interactive import visualizations
from tfx.orchestration.experimental.interactive.interactive_context import InteractiveContext
from tfx.types import standard_artifacts

import offnorm
from offnorm import components
from offnorm.components import artifacts
from offnorm.pipeline import lineage
from offnorm.slides import synthetic
from tests import support


@pytest.fixture
def page_of(monkeypatch):
    """What `InteractiveContext.show` draws for an artifact."""
    drawn = []
    monkeypatch.setattr("IPython.display.display_html", lambda page, raw: drawn.append(page))

    def draw(artifact):
        visualizations.get_registry().get_visualization(artifact.type_name).display(artifact)
        return html.unescape(drawn.pop())

    return draw


@pytest.mark.parametrize(
    ("component", "output", "kind", "words"),
    [
        ("DataPrep", "examples", standard_artifacts.Examples, "data:image"),
        ("Chooser", "choices", artifacts.Choices, "Poses:"),
        ("ReconstructionTrainer", "reconstructor", artifacts.TrainedReconstructor, "224 px"),
        ("ErrorDistributionTrainer", "distribution", artifacts.ErrorDistribution, "mean error 1"),
        ("ThresholdTrainer", "thresholds", artifacts.Thresholds, "False alarms are about 5%"),
        ("Exporter", "model", standard_artifacts.Model, "image threshold"),
        ("Evaluator", "evaluation", artifacts.Evaluation, "AUROC"),
    ],
)
def test_each_artifact_of_a_run_has_a_page(component, output, kind, words, run, page_of):
    artifact = kind()
    artifact.uri = str(run / lineage.history(str(run))[0].steps[component].uris[output])
    assert words in page_of(artifact)


@pytest.mark.usefixtures("graphs_kept")
def test_the_scorers_take_an_imported_model(plugin_model, data, page_of, tmp_path, monkeypatch):
    def made_by(component, output):
        context.run(component)
        return component.outputs[output].get()[0]

    monkeypatch.setattr("builtins.__IPYTHON__", True, raising=False)  # the context does nothing outside a notebook
    (tmp_path / "model").mkdir()
    (tmp_path / "model/Format-Serving").symlink_to(plugin_model)
    context = InteractiveContext(pipeline_root=str(tmp_path))
    importer = tfx.dsl.Importer(str(tmp_path / "model"), standard_artifacts.Model)
    context.run(importer)

    scores = made_by(components.BatchScorer(importer.outputs["result"], str(data / "test")), "scores")
    rows = support.rows(f"{scores.uri}/predictions.csv")
    expected = offnorm.load(plugin_model).predict([row["path"] for row in rows])
    assert [float(row["score"]) for row in rows] == pytest.approx([found.score for found in expected], rel=1e-4)
    assert scores.get_int_custom_property("images") == 12 and "painted_hole" in page_of(scores)

    synthetic.write_array(str(tmp_path / "disc.tiff"), synthetic.tissue_disc(256))
    outlines = made_by(components.SlideScorer(importer.outputs["result"], str(tmp_path / "disc.tiff")), "outlines")
    assert outlines.get_int_custom_property("slides") == 1 and "disc.tiff" in page_of(outlines)
