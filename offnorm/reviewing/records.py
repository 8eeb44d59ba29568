"""The verdicts that stand. Each change is checked against what its tab saw, and is safe to ask for twice."""

import json
import threading
from collections.abc import Sequence

from offnorm.base import files
from offnorm.reviewing import examples, store, verdict_files, worker
from offnorm.reviewing.refusals import ConflictError
from offnorm.reviewing.verdict import Verdict
from offnorm.runtime.datasets.entries import word

KINDS, NUMBER_KEYS = "kinds", 9


class Records:
    """`standing`, `on_slides` and `numbered` are replaced on each change, so that readers need no lock."""

    def __init__(self, folder: str) -> None:
        self.exports, self.lock = verdict_files.Exports(folder), threading.RLock()
        self.store = store.Store(files.join(folder, store.FILE), create=True)
        self.standing = self.store.current()
        self.numbered: list[str] = json.loads(self.store.note(KINDS) or "[]")  # the kinds of the keys 1 to 9
        self.export_failure = ""
        self._index()

    @property
    def decided(self) -> list[Verdict]:
        """The good and the bad ones."""
        return [one for one in self.standing.values() if one.is_decided]

    @property
    def kinds(self) -> list[str]:
        """Those in use."""
        return list(dict.fromkeys(one.kind for one in self.standing.values() if one.kind))

    def spelled(self, kind: str, key: str) -> str:
        """As other images have it, so that `Hole` and `hole` are one kind with one number."""
        others = (one.kind for one in self.standing.values() if one.kind and one.key != key)
        return next((other for other in others if word(other) == word(kind)), kind)

    def add(self, verdict: Verdict, replaces: int | None, request: str) -> Verdict:
        """`replaces` is the id of the verdict that the person saw. `request` is the same if the call is repeated."""
        with self.lock:
            if earlier := self.store.given_by(request):
                return earlier
            standing = self.standing.get(verdict.key)
            if standing and standing.is_decided:
                if verdict.label == "skip":  # passing over an image takes nothing back
                    return standing
                if standing.id != replaces and standing.content != verdict.content:
                    raise ConflictError(
                        f"This was judged {standing.said} in another tab meanwhile. To change that, judge it again."
                    )
            verdict = self.store.add(verdict, request)
            others = {key: one for key, one in self.standing.items() if key != verdict.key}
            self.standing = others | {verdict.key: verdict}
            self._follow()
        return verdict

    def set_details(self, changed: Sequence[Verdict]) -> None:
        """Those of the verdicts that still stand get other tiles. They say the same, and are not exported yet."""
        with self.lock:
            for verdict in changed:
                if verdict.key in self.standing and self.standing[verdict.key].id == verdict.id:
                    self.store.set_details(verdict)
                    self.standing = self.standing | {verdict.key: verdict}
                    self._index()

    def undo(self, verdict_id: int, key: str) -> None:
        """`key` must be that verdict's, since a tab may remember ids from another review at the same address."""
        with self.lock:
            if self.store.is_undone(verdict_id, key):
                return
            standing = self.standing.get(key)
            if standing is None or standing.id < verdict_id:
                raise ConflictError("Nothing was undone: that verdict is not of this review.")
            if standing.id > verdict_id:
                said = {"skip": "skipped", "deleted": "deleted"}.get(standing.label, f"judged {standing.said}")
                raise ConflictError(f"Nothing was undone: this was {said} in another tab since, and that stands.")
            self.store.undo(verdict_id)
            before = [one for one in self.standing.values() if one.key != key] + self.store.latest(key)
            self.standing = {one.key: one for one in sorted(before, key=lambda one: one.id)}
            self._follow()

    def _follow(self) -> None:
        """Brings all that depends on the verdicts up to date. The verdicts themselves are safe whatever happens."""
        self._index()
        self.export()

    def _index(self) -> None:
        self.on_slides = examples.by_slide(self.standing.values())
        numbered = _numbered(self.numbered, self.kinds)
        if numbered != self.numbered:
            self.store.set_note(KINDS, json.dumps(numbered))
            self.numbered = numbered

    def export(self) -> None:
        """Writes the manifest and the GeoJSON files. It may fail, as while a spreadsheet has the manifest open."""
        with self.lock:
            try:
                self.exports.write(self.standing.values())
                self.export_failure = ""
            except OSError as error:
                self.export_failure = worker.explained(error)


def _numbered(before: list[str], in_use: list[str]) -> list[str]:
    """A kind keeps its number. It loses it only if no verdict has that kind, and a new one finds no other number."""
    numbered = before.copy()
    for kind in (kind for kind in in_use if kind not in before):
        if len(numbered) < NUMBER_KEYS:
            numbered.append(kind)
        elif unused := [other for other in numbered if other not in in_use]:
            numbered[numbered.index(unused[0])] = kind
    return numbered
