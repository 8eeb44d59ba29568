"""One round of learning. It belongs to the exact verdicts and the model that it began with, and outlasts a restart."""

import json
from collections.abc import Sequence

import pydantic

from offnorm.base import files, progress
from offnorm.reviewing import examples
from offnorm.reviewing.models import HeldOut, Models, Version
from offnorm.reviewing.records import Records
from offnorm.reviewing.refusals import ConflictError
from offnorm.reviewing.verdict import Box, Verdict
from offnorm.runtime.model import card
from offnorm.updating import verdicts as teaching

NOTE, CHECKED = "round", "checked"
UNFINISHED = "unfinished"  # the folder in which a model is made


class Doubt(pydantic.BaseModel):
    """A verdict that may be a slip. `key` and `like` are those of its image, and of one with the opposite verdict."""

    key: str
    reason: str
    like: str = ""
    box: Box | None = None


class Tried(pydantic.BaseModel):
    """A judged image, under the model that the round began with and under the new one."""

    is_bad: bool
    flagged_at_start: bool
    held_out: HeldOut


class Proposal(pydantic.BaseModel):
    """A learned model that waits to be accepted."""

    id: str
    declined: str  # why it is of no use, if it is
    notes: list[str]
    effect: str  # on the threshold and the sensitivity of the model that the round began with
    tried: dict[str, Tried]  # by digest


class Round(pydantic.BaseModel):
    """It ends in doubts or in a proposal. With neither it is running, has failed, or was cut short."""

    start: str  # a model's id
    contents: dict[str, str]  # of the verdicts, by their keys
    doubts: list[Doubt] = []
    proposal: Proposal | None = None

    def changed(self, verdicts: Sequence[Verdict]) -> set[str]:
        """The keys whose verdicts have been added, changed or undone since it began."""
        return {key for key, _ in self.contents.items() ^ {one.key: one.content for one in verdicts}.items()}

    def as_version(self) -> Version:
        assert self.proposal is not None
        return Version(
            id=self.proposal.id,
            start=self.start,
            verdicts=len(self.contents),
            contents=list(self.contents.values()),
            held_out={digest: one.held_out for digest, one in self.proposal.tried.items()},
        )


class Rounds:
    """The round that is open, if any, and the verdicts that the user has looked at again and stands by."""

    def __init__(self, folder: str, records: Records, models: Models) -> None:
        self._folder, self._records, self._models = folder, records, models
        noted = records.store.note(NOTE)
        self.current = Round.model_validate_json(noted) if noted else None
        self.checked = frozenset[str](json.loads(records.store.note(CHECKED) or "[]"))  # those verdicts' contents
        if self.current and self.proposal and self.proposal.id in models.ids:  # killed while it was accepted
            self.set(None)
        elif self.current and self.proposal and not card.is_model(models.kept(self.proposal.id)):
            self.set(self.current.model_copy(update={"proposal": None}))
        models.remove_unaccepted(but_for=self.proposal.id if self.proposal else "")

    @property
    def proposal(self) -> Proposal | None:
        current = self.current
        return current.proposal if current else None

    def set(self, new: Round | None) -> None:
        self._records.store.set_note(NOTE, new.model_dump_json() if new else "")
        self.current = new

    def check(self, verdict_id: int) -> None:
        """That verdict is not doubted again, until it changes."""
        with self._records.lock:
            contents = {one.content for one in self._records.decided if one.id == verdict_id}
            if not contents:
                raise ConflictError("That verdict has been changed in another tab meanwhile. Look at it again.")
            self._records.store.set_note(CHECKED, json.dumps(sorted(self.checked | contents)))
            self.checked |= contents

    def run(self, begun: Round, verdicts: Sequence[Verdict]) -> None:
        """Learns from those verdicts. The result counts only if `begun` is still the open round by then."""
        progress.advance("loading the model", 0, 0)
        self._models.keep_named()
        self._models.remove_unaccepted()
        ended = self._learned(begun, verdicts)
        with self._records.lock:
            if self.current is begun:
                self.set(ended)

    def _learned(self, begun: Round, verdicts: Sequence[Verdict]) -> Round:
        from offnorm.updating import learning

        taught = examples.of_all(verdicts, self._folder)
        verdict_of = {one.entry.path: one.verdict for one in taught}
        checked = [path for path, one in verdict_of.items() if one.content in self.checked]
        start, out = self._models.folder_of(begun.start), self._models.kept(UNFINISHED)
        try:
            outcome = learning.learn(start, [one.entry for one in taught], out, checked=checked)
        except teaching.DoubtError as error:
            doubts = {}  # one for a slide's region, however many of its tiles are doubted
            for entry, reason, like, box in error.doubts:
                key = verdict_of[entry.path].key
                doubts[key] = Doubt(key=key, reason=reason, like=verdict_of[like.path].key if like else "", box=box)
            return begun.model_copy(update={"doubts": list(doubts.values())})
        files.rename(out, self._models.kept(outcome.card.id))
        tried = {
            one.digest: Tried(
                is_bad=one.entry.anomalous,
                flagged_at_start=one.flagged_before,
                held_out=HeldOut(one.score_after, one.flagged_after),
            )
            for one in outcome.reviewed
        }
        effect = outcome.effect.describe()
        proposal = Proposal(
            id=outcome.card.id, declined=outcome.declined, notes=outcome.notes, effect=effect, tried=tried
        )
        return begun.model_copy(update={"proposal": proposal})
