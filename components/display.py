"""How `InteractiveContext.show` draws our artifacts."""

import dataclasses
import html
from collections.abc import Callable

from tfx import types
from tfx.orchestration.experimental.interactive import visualizations
from tfx.types import standard_artifacts

from offnorm.components import artifacts
from offnorm.evaluation import views


@dataclasses.dataclass
class _View(visualizations.ArtifactVisualization):
    ARTIFACT_TYPE: type = types.Artifact
    page: Callable[[str], str] | None = None
    height: int = 0

    def display(self, artifact: types.Artifact) -> None:
        from IPython.display import display_html

        assert self.page is not None
        # In a frame, so that the page's styles stay out of the notebook.
        source = html.escape(self.page(artifact.uri))
        display_html(
            f'<iframe srcdoc="{source}" style="width:100%;height:{self.height}px;border:0"></iframe>', raw=True
        )


def register() -> None:
    registry = visualizations.get_registry()
    for kind, page, height in (
        (standard_artifacts.Examples, views.examples, 480),
        (artifacts.Choices, views.choices, 320),
        (artifacts.TrainedReconstructor, views.reconstructor, 700),
        (artifacts.ErrorDistribution, views.distribution, 480),
        (artifacts.Thresholds, views.thresholds, 500),
        (standard_artifacts.Model, views.model, 300),
        (artifacts.Evaluation, views.evaluation, 800),
        (artifacts.Scores, views.scores, 480),
        (artifacts.SlideOutlines, views.slides, 800),
    ):
        registry.visualizations.setdefault(kind.TYPE_NAME, _View(kind, page, height))
