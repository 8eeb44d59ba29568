"""A review's models: the one that was named, those that were learned, and the one in use."""

import pydantic

from offnorm.base import files, outputs
from offnorm.base.errors import OffnormError
from offnorm.reviewing import store
from offnorm.runtime.model import card

IN_USE, KEPT = "model", "models"
NOTE = "models"


class Version(pydantic.BaseModel):
    """One model. `origin` is where the user's own lay, and is empty for one that the review learned."""

    id: str
    origin: str = ""
    time: str = pydantic.Field(default_factory=store.now)
    verdicts: int = 0  # how many it learned from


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
        if named_id not in [version.id for version in self.history.versions]:
            self.history.versions.append(Version(id=named_id, origin=named))
        # The same command goes on with the model that was accepted; one that names another model starts from that.
        goes_on = named_id == self.history.named and self.has(self.history.in_use)
        self.history.named = named_id
        for unaccepted in set(files.names(files.join(folder, KEPT))) - {one.id for one in self.history.versions}:
            files.remove(self._kept(unaccepted))
        self.use(self.history.in_use if goes_on else named_id)

    def _kept(self, model_id: str) -> str:
        return files.join(self._folder, KEPT, model_id)

    def has(self, model_id: str) -> bool:
        """Whether it can be brought back."""
        is_known = any(version.id == model_id for version in self.history.versions)
        return is_known and (card.is_model(self._kept(model_id)) or model_id == self.history.named)

    def folder_of(self, model_id: str) -> str:
        return self._kept(model_id) if card.is_model(self._kept(model_id)) else self.named_folder

    @property
    def proposal_folder(self) -> str:
        """Where a learned model waits to be accepted."""
        return self._kept("proposed")

    def keep_named(self) -> None:
        """Its own folder may be trained over."""
        if not card.is_model(self._kept(self.history.named)):
            if card.Card.load(self.named_folder).id != self.history.named:
                raise OffnormError(f"{self.named_folder} holds another model by now. Start offnorm review again.")
            files.copy(self.named_folder, self._kept(self.history.named))

    def accept(self, verdicts: int) -> None:
        """Puts the proposed model to use."""
        version = Version(id=card.Card.load(self.proposal_folder).id, verdicts=verdicts)
        files.rename(self.proposal_folder, self._kept(version.id))
        self.history.versions.append(version)
        self.use(version.id)

    def use(self, model_id: str) -> None:
        if not self.has(model_id):
            raise OffnormError("That model is no longer in the review folder. Choose another.")
        self.history.in_use = model_id
        self._notes.set_note(NOTE, self.history.model_dump_json())
        if any(not version.origin for version in self.history.versions):
            self.keep_named()
            target = files.join(self._folder, IN_USE)
            if not card.is_model(target) or card.Card.load(target).id != model_id:
                outputs.install_model(self._kept(model_id), target)
