"""One review: its verdicts, its models, and the work in the background. The server only translates for it."""

import dataclasses
import functools
import uuid
from collections.abc import Sequence

import shapely
import shapely.geometry

from offnorm.base import access, files, progress, text
from offnorm.base.errors import OffnormError
from offnorm.reviewing import findings, judging, models, scores, store, verdict_files
from offnorm.reviewing.comparing import Comparison
from offnorm.reviewing.findings import Findings
from offnorm.reviewing.line import Line
from offnorm.reviewing.records import Records
from offnorm.reviewing.refusals import ConflictError, NotFoundError
from offnorm.reviewing.rounds import Round, Rounds
from offnorm.reviewing.scores import ScoredImage
from offnorm.reviewing.slides import OutlinedSlide, Region
from offnorm.reviewing.sources import Sources
from offnorm.reviewing.store import Verdict
from offnorm.reviewing.worker import Worker
from offnorm.updating import verdicts as teaching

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
JOBS = SCORING, LEARNING, COMPARING, RELEASING = "scoring", "learning", "comparing", "releasing"
Item = ScoredImage | Region | OutlinedSlide


class Review:
    """`model` is a SavedModel's folder. Scoring starts at once, and goes on in the background.

    With a `line`, each model that is accepted or brought back is released to it.
    """

    def __init__(self, model: str, sources: Sources, folder: str, line: Line | None = None) -> None:
        self.folder, self.line, self.worker = files.absolute(folder), line, Worker()
        self.launch = uuid.uuid4().hex  # by which an open page notices a restart, however quick
        self.records = Records(self.folder)
        self.lock = self.records.lock
        for name in (judging.COPIES, findings.CACHE):
            files.make_folder(files.join(self.folder, name))
        self._make_private()
        self.models = models.Models(model, self.folder, self.records.store)
        self.rounds = Rounds(self.folder, self.records, self.models)
        proposed = [self.rounds.proposal.id] if self.rounds.proposal else []
        scores.remove_caches(files.join(self.folder, findings.CACHE), but_for=self.models.ids + proposed)
        self._comparison: Comparison | None = None
        self._score(sources)

    @property
    def verdicts(self) -> dict[str, Verdict]:
        """Those that stand, by key."""
        return self.records.standing

    def _make_private(self) -> None:
        """One review may mix images of many owners, so all of it is its user's alone."""
        access.make_private(files.join(self.folder, name) for name in NAMES)

    def _findings_of(self, model_id: str, sources: Sources) -> Findings:
        return Findings(self.models.folder_of(model_id), sources, self.folder, self.verdicts.values())

    def _score(self, sources: Sources) -> None:
        """With the model in use."""
        self.findings = self._findings_of(self.models.in_use.id, sources)
        self.worker.put(SCORING, functools.partial(self.findings.fill, self.models.named_folder), gives_way=True)
        if self.rounds.proposal:
            self.worker.put(COMPARING, self._compare)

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
        self,
        key: str,
        label: store.Label,
        kind: str = "",
        boxes: Sequence[store.Box] = (),
        replaces: int | None = None,
        request: str = "",
    ) -> Verdict:
        """It is on the disk when this returns. The last two arguments are as for `Records.add`.

        On a whole slide, the box becomes a new region, and the verdict is on that.
        """
        if earlier := self.records.store.given_by(request):  # its image need not be in the queue any more
            return earlier
        item = self.item(key)
        if isinstance(item, OutlinedSlide) and label != "skip":
            if len(boxes) != 1:
                raise OffnormError(
                    "A whole slide takes no verdict. Drag a box with Shift held, or skip to its regions."
                )
            x, y, width, height = judging.clipped(boxes[0], item.size)
            item = item.region(shapely.box(x, y, x + width, y + height))
        verdict = Verdict(
            key=item.key,
            label=label,
            kind=self.records.spelled(" ".join(text.printable(kind).split()), item.key) if label == "bad" else "",
            path=text.printable(item.slide.path if isinstance(item, Region) else item.path),
            model_id=item.slide.result.model_id if isinstance(item, Region) else self.findings.card.id,
            details=self._keep(item, label, boxes if label == "bad" else ()),
        )
        return self.records.add(verdict, replaces, request)

    def _keep(self, item: Item, label: store.Label, boxes: Sequence[store.Box]) -> store.Details:
        if label == "skip" or isinstance(item, OutlinedSlide):
            return store.Details()
        if isinstance(item, Region):
            return judging.keep_region(item, self.findings.card.frame, self.folder)
        return judging.keep_image(item, boxes, self.folder)

    def learn(self) -> None:
        """Starts a round with the verdicts that stand, ahead of any scoring."""
        with self.lock:
            verdicts = self.records.decided
            if reason := teaching.too_few(store.entries_of(verdicts, self.folder)):
                raise OffnormError(reason)
            begun = Round(start=self.models.start, contents={one.key: one.content for one in verdicts})
            if begun == self.rounds.current and self.worker.has(LEARNING):
                return
            self.worker.drop(COMPARING)
            self.rounds.set(begun)
            self.worker.put(LEARNING, functools.partial(self._learn, begun, verdicts))

    def _learn(self, begun: Round, verdicts: list[Verdict]) -> None:
        self.rounds.run(begun, verdicts)
        with self.lock:
            if self.rounds.proposal:
                self.worker.put(COMPARING, self._compare)

    def _compare(self) -> None:
        with self.lock:
            proposal = self.rounds.proposal
            if not proposal or proposal.declined:
                return
            comparison = Comparison(self.findings, self._findings_of(proposal.id, self.findings.sources))
        comparison.fill()
        self._comparison = comparison

    @property
    def comparison(self) -> Comparison | None:
        """Of the open round's proposal with the model in use, once it is complete."""
        last, proposal = self._comparison, self.rounds.proposal
        is_current = last and proposal and last.in_use is self.findings and last.proposed.card.id == proposal.id
        return last if is_current else None

    def why_outdated(self) -> str | None:
        """Why the open round no longer stands for the review, if it does not."""
        ended = self.rounds.current
        if ended and (changed := len(ended.changed(self.records.decided))):
            return f"You have given or changed {text.count(changed, 'verdict')} since it began to learn."
        if ended and ended.start != self.models.start:
            return "It was made from another of your models than the one in use."
        return None

    def accept(self, model_id: str) -> None:
        """Puts the proposal to use, if it is the one with that id, and all is still as when it was made."""
        with self.lock:
            ended = self.rounds.current
            if model_id == self.models.in_use.id:
                return
            if not ended or not ended.proposal or ended.proposal.id != model_id:
                raise ConflictError("That proposal has been settled in another tab. Learn again for a new one.")
            if reason := self.why_outdated() or ended.proposal.declined:
                raise ConflictError(f"The new model was not accepted. {reason} Learn again.")
            if self.comparison is None:
                raise ConflictError("The new model has not been compared with the one in use yet. Wait for that.")
            self.models.accept(ended.as_version())
            self.rounds.set(None)
            self._follow_the_model()

    def discard(self) -> None:
        """Ends the open round, whether it is running, has failed, or waits for an answer."""
        with self.lock:
            self.rounds.set(None)
            self.worker.drop(LEARNING, COMPARING)

    def use(self, model_id: str) -> None:
        """Brings back one of the review's models. An open round goes on, and is compared with that one."""
        with self.lock:
            if model_id != self.models.in_use.id:
                self.models.use(model_id)
                self._follow_the_model()

    def _follow_the_model(self) -> None:
        before = self.findings
        known = {image.path: image.score for image in before.images.copy().values()}
        highest_first = sorted(before.sources.images, key=lambda path: (path not in known, -known.get(path, 0)))
        self._score(dataclasses.replace(before.sources, images=highest_first))
        if self.line:
            self.release()

    def release(self) -> None:
        """Starts to release the model in use."""
        with self.lock:
            if self.line is None:
                raise OffnormError("This review has no serving folder. Start it again with --release FOLDER.")
            model = self.models.folder_of(self.models.in_use.id)
            entries = store.entries_of(self.records.decided, self.folder)
            self.worker.put(RELEASING, functools.partial(self.line.release, model, entries))

    def close(self) -> None:
        """Stops the work."""
        self.worker.drop(*JOBS)
        self.records.export()
        if self.worker.activity:
            progress.say("Every verdict is saved. Waiting for the work under way to stop.")
        self.worker.wait()
        self._make_private()
