"""One review: its verdicts, its models, and the work in the background. The server only translates for it."""

import dataclasses
import functools
import threading
from typing import TYPE_CHECKING

import shapely
import shapely.geometry

from offnorm.base import access, files, progress, text
from offnorm.base.errors import OffnormError
from offnorm.reviewing import findings, judging, models, store, verdict_files
from offnorm.reviewing.findings import Findings
from offnorm.reviewing.scores import ScoredImage
from offnorm.reviewing.slides import OutlinedSlide, Region
from offnorm.reviewing.sources import Sources
from offnorm.reviewing.store import Verdict
from offnorm.reviewing.worker import Worker

if TYPE_CHECKING:
    from offnorm.updating.learning import Outcome

# All that it writes in the review folder.
NAMES = (
    store.FILE,
    verdict_files.MANIFEST,
    verdict_files.REGIONS,
    judging.COPIES,
    findings.CACHE,
    models.IN_USE,
    models.KEPT,
)
SCORING, LEARNING = "scoring", "learning"
Item = ScoredImage | Region | OutlinedSlide


class NotFoundError(OffnormError):
    """The page asked for something that this review does not hold."""


class ConflictError(OffnormError):
    """The page did not know of a verdict that it would have replaced."""


@dataclasses.dataclass(frozen=True)
class Proposal:
    """A learned model that waits to be accepted, and the verdicts that it learned from."""

    outcome: "Outcome"
    verdicts: list[Verdict]


class Review:
    """`model` is a SavedModel's folder. Scoring starts at once, and goes on in the background."""

    def __init__(self, model: str, sources: Sources, folder: str) -> None:
        self.folder, self.worker, self._lock = files.absolute(folder), Worker(), threading.RLock()
        self.store = store.Store(files.join(self.folder, store.FILE), create=True)
        for name in (judging.COPIES, findings.CACHE):
            files.make_folder(files.join(self.folder, name))
        self._make_private()
        self.verdicts = self.store.current()  # replaced on each change, so that readers need no lock
        self.models = models.Models(model, self.folder, self.store)
        self.findings = Findings(self.models.folder_of(self.models.history.in_use), sources, self.folder)
        self.proposal: Proposal | None = None
        self.export()  # the last review may have been killed
        self.worker.replace_jobs(self._scoring())

    def _make_private(self) -> None:
        """One review may mix images of many owners, so all of it is its user's alone."""
        access.make_private(files.join(self.folder, name) for name in NAMES)

    def _scoring(self) -> tuple[str, functools.partial[None]]:
        return SCORING, functools.partial(self.findings.fill, self.models.named_folder)

    def item(self, key: str) -> Item:
        """An image, a slide or a region of the queue."""
        found = self.findings
        slide = found.slides.get(key.partition("-")[0])
        regions = {region.key: region for region in self.regions_of(slide)} if slide else {}
        if item := found.images.get(key) or found.slides.get(key) or regions.get(key):
            return item
        raise NotFoundError("This is not in the queue at present. Wait for the scoring, or choose another.")

    def regions_of(self, slide: OutlinedSlide) -> list[Region]:
        """Those that the model outlines, and then any others that have a verdict."""
        outlined = {region.key for region in slide.regions}
        others = (one for one in self.verdicts.values() if one.slide_key == slide.key and one.key not in outlined)
        return [*slide.regions, *(slide.region(shapely.geometry.shape(one.details.outline)) for one in others)]

    def judge(
        self, key: str, label: store.Label, kind: str = "", box: store.Box | None = None, replaces: int | None = None
    ) -> Verdict:
        """It is on the disk when this returns. `replaces` is the id of the standing verdict that the person saw.

        On a whole slide, the box becomes a new region, and the verdict is on that.
        """
        item = self.item(key)
        if isinstance(item, OutlinedSlide) and label != "skip":
            if box is None:
                raise OffnormError(
                    "A whole slide takes no verdict. Drag a box with Shift held, or skip to its regions."
                )
            x, y, width, height = judging.clipped(box, item.size)
            item = item.region(shapely.box(x, y, x + width, y + height))
        verdict = Verdict(
            key=item.key,
            label=label,
            kind=" ".join(text.printable(kind).split()) if label == "bad" else "",
            path=text.printable(item.slide.path if isinstance(item, Region) else item.path),
            model_id=item.slide.result.model_id if isinstance(item, Region) else self.findings.card.id,
            details=self._keep(item, label, box if label == "bad" else None),
        )
        with self._lock:
            standing = self.verdicts.get(verdict.key)
            if standing and standing.label != "skip":
                if label == "skip":  # passing over an image takes nothing back
                    return standing
                if standing.id != replaces:
                    raise ConflictError(
                        f"This was judged {standing.label} in another tab meanwhile. To change that, judge it again."
                    )
            verdict = self.store.add(verdict)
            others = {other: one for other, one in self.verdicts.items() if other != verdict.key}
            self.verdicts = others | {verdict.key: verdict}
        return verdict

    def _keep(self, item: Item, label: store.Label, box: store.Box | None) -> store.Details:
        if label == "skip" or isinstance(item, OutlinedSlide):
            return store.Details()
        if isinstance(item, Region):
            return judging.keep_region(item, self.findings.card.frame, self.folder)
        return judging.keep_image(item, box, self.folder)

    def undo(self, verdict_id: int, key: str) -> None:
        """`key` must be that verdict's, since a tab may remember ids from another review at the same address."""
        with self._lock:
            self.store.undo(verdict_id, key)
            self.verdicts = self.store.current()

    def export(self) -> None:
        """Brings the manifest and the GeoJSON files in the review folder up to date."""
        with self._lock:
            verdict_files.write_all(self.verdicts.values(), self.folder)

    def why_not_learn(self) -> str | None:
        from offnorm.updating import learning

        return learning.why_not(self.models.folder_of(self.models.history.named))

    def learn(self) -> None:
        """Starts to learn, ahead of any scoring. The result becomes `proposal`."""
        with self._lock:
            verdicts = [verdict for verdict in self.verdicts.values() if verdict.label != "skip"]
            if not verdicts:
                raise OffnormError("There is no verdict to learn from. Judge some images as good or bad first.")
            self.proposal = None
            self.worker.replace_jobs((LEARNING, functools.partial(self._learn, verdicts)), self._scoring())

    def _learn(self, verdicts: list[Verdict]) -> None:
        from offnorm.updating import learning

        progress.advance("loading the model", 0, 0)
        self.models.keep_named()
        files.remove(self.models.proposal_folder)
        # Always from the named model: a learned one remembers verdicts that may have been undone since.
        start = self.models.folder_of(self.models.history.named)
        outcome = learning.learn(start, store.entries_of(verdicts, self.folder), self.models.proposal_folder)
        progress.advance("finishing", 0, 0)
        self.proposal = Proposal(outcome, verdicts)

    def accept(self, model_id: str) -> None:
        """Puts the proposal to use, if it is still the one with that id."""
        with self._lock:
            if self.proposal is None or self.proposal.outcome.card.id != model_id:
                raise NotFoundError("That proposal has been settled in another tab. Learn again for a new one.")
            self.models.accept(len(self.proposal.verdicts))
            self.proposal = None
            self._score_again()

    def discard(self) -> None:
        """Drops the proposal, or stops the learning that would make one."""
        with self._lock:
            self.proposal = None
            self.worker.replace_jobs(self._scoring())

    def use(self, model_id: str) -> None:
        """Brings back one of the review's models."""
        with self._lock:
            self.models.use(model_id)
            self._score_again()

    def _score_again(self) -> None:
        before = self.findings
        highest = sorted(before.images.copy().values(), key=lambda image: -image.score)
        order = list(dict.fromkeys([image.path for image in highest] + before.sources.images))
        model = self.models.folder_of(self.models.history.in_use)
        self.findings = Findings(model, dataclasses.replace(before.sources, images=order), self.folder)
        self.worker.replace_jobs(self._scoring())

    def close(self) -> None:
        """Stops the work, and leaves the exports up to date."""
        self.worker.replace_jobs()
        self.export()
        if self.worker.activity:
            progress.say("Every verdict is saved. Waiting for the work under way to stop.")
        self.worker.wait()
        self._make_private()
