"""A review's models: the one that was named, those that were learned, and the one in use."""

from collections.abc import Iterable
from typing import NamedTuple

import pydantic

from offnorm.base import files, outputs
from offnorm.base.errors import OffnormError
from offnorm.reviewing import store
from offnorm.reviewing.verdict import Verdict, now
from offnorm.runtime.model import card

IN_USE, KEPT = "model", "models"
NOTE = "models"


class HeldOut(NamedTuple):
    """What a model would have made of a judged image, had it not learned from that one."""

    score: float
    flagged: bool


class Version(pydantic.BaseModel):
    """One model. `origin` is where the user's own lay. The fields after it are for one that the review learned."""

    id: str
    time: str = pydantic.Field(default_factory=now)
    origin: str = ""
    start: str = ""  # the id of the user's model from which it was made
    verdicts: int = 0  # how many it learned from
    contents: list[str] = []  # of those verdicts
    held_out: dict[str, HeldOut] = {}  # by the digest of each image

    def outdated(self, verdicts: Iterable[Verdict]) -> int:
        """How many of the verdicts that it learned from are not among these."""
        return len(set(self.contents) - {one.content for one in verdicts})


class History(pydantic.BaseModel):
    """As the store notes it. The last two fields are models' ids."""

    versions: list[Version] = []
    named: str = ""  # on the command line, the last time
    in_use: str = ""


class Models:
    """Once a model has been learned, each has a copy in `models/ID`, and the one in use another in `model`."""

    def __init__(self, named: str, folder: str, notes: store.Store) -> None:
        self._folder, self._notes, self.named_folder = folder, notes, named
        self.history = History.model_validate_json(notes.note(NOTE) or "{}")
        named_id = card.Card.load(named).id
        if named_id not in self.ids:
            self.history.versions.append(Version(id=named_id, origin=named))
        # The same command goes on with the model that was accepted; one that names another model starts from that.
        goes_on = named_id == self.history.named and self.has(self.history.in_use)
        self.history.named = named_id
        self.use(self.history.in_use if goes_on else named_id)

    @property
    def ids(self) -> list[str]:
        return [version.id for version in self.history.versions]

    @property
    def in_use(self) -> Version:
        return self.history.versions[self.ids.index(self.history.in_use)]

    @property
    def start(self) -> str:
        """The id of the user's model behind the one in use. A learned one remembers verdicts that have been undone."""
        start = self.in_use.id if self.in_use.origin else self.in_use.start
        return start if self.has(start) else self.history.named

    def kept(self, name: str) -> str:
        return files.join(self._folder, KEPT, name)

    def has(self, model_id: str) -> bool:
        """Whether it can be brought back."""
        return model_id in self.ids and (card.is_model(self.kept(model_id)) or model_id == self.history.named)

    def folder_of(self, model_id: str) -> str:
        return self.kept(model_id) if card.is_model(self.kept(model_id)) else self.named_folder

    def remove_unaccepted(self, but_for: str = "") -> None:
        for name in set(files.names(files.join(self._folder, KEPT))) - {*self.ids, but_for}:
            files.remove(self.kept(name))

    def keep_named(self) -> None:
        """Its own folder may be trained over."""
        if not card.is_model(self.kept(self.history.named)):
            if card.Card.load(self.named_folder).id != self.history.named:
                raise OffnormError(f"{self.named_folder} holds another model by now. Start offnorm review again.")
            files.copy(self.named_folder, self.kept(self.history.named))

    def accept(self, version: Version) -> None:
        """Puts a learned model to use. It lies in `kept(version.id)`."""
        self._change_to(version.id, [*self.history.versions, version])

    def use(self, model_id: str) -> None:
        if not self.has(model_id):
            raise OffnormError("That model is no longer in the review folder. Choose another.")
        self._change_to(model_id, self.history.versions)

    def _change_to(self, model_id: str, versions: list[Version]) -> None:
        """The note comes last, so that a full disk leaves all as it was. After a kill, `model` follows the note."""
        if any(not version.origin for version in versions):
            self.keep_named()
            target = files.join(self._folder, IN_USE)
            if not card.is_model(target) or card.Card.load(target).id != model_id:
                outputs.install_model(self.kept(model_id), target)
        history = History(versions=versions, named=self.history.named, in_use=model_id)
        self._notes.set_note(NOTE, history.model_dump_json())
        self.history = history
