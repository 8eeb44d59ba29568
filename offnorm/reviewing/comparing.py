"""A proposal beside the model in use: what really changes, and what to expect on new images."""

import collections
import dataclasses

from offnorm.reviewing.findings import Findings
from offnorm.reviewing.models import Version
from offnorm.reviewing.rounds import Round
from offnorm.reviewing.scores import ScoredImage

MOST_COMPARED = 1000  # beside all judged images. Scoring more would keep the user waiting for long


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Both models have scored the same images. The scores stay in the cache, for when the proposal is accepted."""

    in_use: Findings
    proposed: Findings

    def fill(self) -> None:
        paths = self.in_use.sources.images[:MOST_COMPARED]
        self.in_use.fill_with(paths, "scoring with the model in use")
        self.proposed.fill_with(paths, "scoring with the new model")

    def pairs(self) -> list[tuple[ScoredImage, ScoredImage]]:
        """Each image under the model in use, and under the new one."""
        before = self.in_use.images
        return [(before[key], after) for key, after in self.proposed.images.items() if key in before]


def as_if_new(image: ScoredImage, found: Findings, version: Version) -> float | None:
    """Its score without what the model remembers of this very image. None if that is not known."""
    if image.key in version.held_out:
        return version.held_out[image.key].score
    return None if image.key in found.seen else image.score


def estimate(ended: Round, found: Findings, in_use: Version) -> dict[str, dict[str, tuple[int, int]]]:
    """For good and bad images under each model: how many it would get wrong if they were new, and of how many."""
    assert ended.proposal is not None
    wrong: dict[tuple[str, str], list[bool]] = collections.defaultdict(list)
    for digest, tried in ended.proposal.tried.items():
        label = "bad" if tried.is_bad else "good"
        wrong[label, "proposed"].append(tried.held_out.flagged != tried.is_bad)
        if digest in in_use.held_out:
            flagged = in_use.held_out[digest].flagged
        elif digest in found.seen:
            continue
        elif digest in found.images:
            flagged = found.images[digest].is_anomaly
        elif in_use.id == ended.start:  # a tile of a slide
            flagged = tried.flagged_at_start
        else:
            continue
        wrong[label, "in_use"].append(flagged != tried.is_bad)
    return {
        label: {model: (sum(wrong[label, model]), len(wrong[label, model])) for model in ("in_use", "proposed")}
        for label in ("good", "bad")
    }
