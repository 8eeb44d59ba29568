"""One review: its verdicts, its models, and the work in the background. The server only translates for it."""

import dataclasses
import functools
import uuid
from collections.abc import Sequence

from offnorm.base import access, files, progress, text
from offnorm.base.errors import OffnormError
from offnorm.reviewing import examples, findings, judging, models, open_slides, scores, store, verdict_files
from offnorm.reviewing.comparing import Comparison
from offnorm.reviewing.findings import Findings
from offnorm.reviewing.line import Line
from offnorm.reviewing.records import Records
from offnorm.reviewing.refusals import ConflictError, NotFoundError
from offnorm.reviewing.rounds import Round, Rounds
from offnorm.reviewing.scores import ScoredImage
from offnorm.reviewing.slides import OutlinedSlide, Region
from offnorm.reviewing.sources import Sources
from offnorm.reviewing.verdict import Box, Details, Label, Point, Verdict
from offnorm.reviewing.worker import Worker
from offnorm.updating import verdicts as teaching

# All that it writes in the review folder.
NAMES = (
    store.FILE,
    *verdict_files.NAMES,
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
        self.worker.put(SCORING, functools.partial(self._fill, self.findings), gives_way=True)
        if self.rounds.proposal:
            self.worker.put(COMPARING, self._compare)

    def _fill(self, found: Findings) -> None:
        found.fill(self.models.named_folder)
        for slide in found.slides.values():
            self._cut_lacking_tiles(slide)
        self.records.export()  # the folder may have moved. For a study that takes seconds, so the page comes first

    def _cut_lacking_tiles(self, slide: OutlinedSlide) -> None:
        lacking = {one.key: one for one in self.verdicts_on(slide) if not judging.has_its_tiles(one, self.folder)}
        mended: list[Verdict] = []
        for region in (region for region in self.regions_of(slide) if region.key in lacking):
            progress.advance("cutting out tiles", len(mended), len(lacking))
            details = judging.keep_region(region, self.findings.card.frame, self.folder)
            mended.append(lacking[region.key].model_copy(update={"details": details}))
        self.records.set_details(mended)

    def item(self, key: str) -> Item:
        """An image, a slide or a region of the queue."""
        found = self.findings
        slide = found.slides.get(key.partition("-")[0])
        regions = {region.key: region for region in self.regions_of(slide)} if slide else {}
        if item := found.images.get(key) or found.slides.get(key) or regions.get(key):
            return item
        raise NotFoundError("This is not in the queue at present. Wait for the scoring, or choose another.")

    def slide(self, key: str) -> OutlinedSlide:
        if slide := self.findings.slides.get(key):
            return slide
        raise NotFoundError("The review has no such slide.")

    def verdicts_on(self, slide: OutlinedSlide) -> list[Verdict]:
        """The good and the bad ones, on the whole of it and on its regions."""
        return self.records.on_slides.get(slide.key, [])

    def regions_of(self, slide: OutlinedSlide) -> list[Region]:
        """Those that the model outlines, and then the marks."""
        return slide.regions(self.verdicts_on(slide))

    def judge(
        self,
        key: str,
        label: Label,
        kind: str = "",
        boxes: Sequence[Box] = (),
        replaces: int | None = None,
        request: str = "",
    ) -> Verdict:
        """It is on the disk when this returns. The last two arguments are as for `Records.add`.

        On a slide or a region of one, `bad` is a lesion and `good` is normal tissue.
        """
        if earlier := self.records.store.given_by(request):  # its image need not be in the queue any more
            return earlier
        item = self.item(key)
        if label == "deleted" and (not isinstance(item, Region) or item.is_outlined):
            raise OffnormError("Only a mark can be deleted. Judge this, or skip it.")
        if boxes and not isinstance(item, ScoredImage):
            raise OffnormError("A slide takes no boxes with its verdict. Draw each lesion as a mark of its own.")
        if label == "good" and isinstance(item, OutlinedSlide) and any(one.is_lesion for one in self.verdicts_on(item)):
            raise OffnormError("You have a lesion on this slide, so it is not normal. Change or delete that first.")
        return self.records.add(self._verdict(item, label, kind, boxes), replaces, request)

    def mark(
        self, key: str, corners: Sequence[Point], kind: str = "", replaces: int | None = None, request: str = ""
    ) -> Verdict:
        """With a slide's key, a new lesion of that `kind`. With a mark's, another shape for that mark."""
        if earlier := self.records.store.given_by(request):
            return earlier
        slide = self.slide(key.partition("-")[0])
        if key == slide.key:
            return self.records.add(self._verdict(slide.marked(corners), "bad", kind), None, request)
        standing, marks = self.verdicts.get(key), {one.key for one in self.regions_of(slide) if not one.is_outlined}
        if not standing or key not in marks:
            raise ConflictError("That mark has been deleted meanwhile. Draw it again.")
        verdict = self._verdict(slide.marked(corners, key), standing.label, standing.kind)
        return self.records.add(verdict, replaces, request)

    def _verdict(self, item: Item, label: Label, kind: str, boxes: Sequence[Box] = ()) -> Verdict:
        source = item.slide if isinstance(item, Region) else item
        return Verdict(
            key=item.key,
            label=label,
            kind=self.records.spelled(" ".join(text.printable(kind).split()), item.key) if label == "bad" else "",
            path=text.printable(source.path),
            model_id=source.result.model_id if isinstance(source, OutlinedSlide) else self.findings.card.id,
            details=self._keep(item, boxes if label == "bad" else ()) if label in ("good", "bad") else Details(),
        )

    def _keep(self, item: Item, boxes: Sequence[Box]) -> Details:
        if isinstance(item, OutlinedSlide):  # nobody has looked at each of its tiles, so none is kept
            return Details(result=item.result.key)
        if isinstance(item, Region):
            return judging.keep_region(item, self.findings.card.frame, self.folder)
        return judging.keep_image(item, boxes, self.folder)

    def learn(self) -> None:
        """Starts a round with the verdicts that stand, ahead of any scoring."""
        with self.lock:
            verdicts = self.records.decided
            if reason := teaching.too_few(examples.entries_of(verdicts, self.folder)):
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
            entries = examples.entries_of(self.records.decided, self.folder)
            self.worker.put(RELEASING, functools.partial(self.line.release, model, entries))

    def close(self) -> None:
        """Stops the work."""
        self.worker.drop(*JOBS)
        self.records.export()
        if self.worker.activity:
            progress.say("Every verdict is saved. Waiting for the work under way to stop.")
        self.worker.wait()
        open_slides.close_idle()
        self._make_private()
