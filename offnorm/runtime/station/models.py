"""A camera's model: the newest one of its product, or none while there is none."""

from contextlib import AbstractContextManager

from ...base import files, progress
from ...base.errors import OffnormError
from ..line import latest, repeating
from ..line.inspector import Inspector
from ..line.measuring.ruler import Ruler
from .parts import Status
from .product import Product
from .settings import Settings


class Models:
    """`inspector` is None while no model can be used.

    That is an error at the start, unless the folder is still empty or has worked before. A line that boots without
    its share, say, should show a fault and then go on by itself.
    """

    def __init__(self, camera: str, settings: Settings) -> None:
        self._settings, self._own = settings, settings.cameras[camera]
        self.product = Product(camera, settings)
        pixel_mm, key = self._own.pixel_mm, f"cameras.{camera}"
        ruler = Ruler(pixel_mm, self._own.min_length_mm or 0, f"{key}.pixel_mm") if pixel_mm else None
        # Without a size limit no verdict depends on the sizes, so the PLC need not wait for them.
        self._ruler = ruler if self._own.min_length_mm else None
        self.later_ruler = None if self._own.min_length_mm else ruler
        self.inspector: Inspector | None = None
        self._problem, location = "", self._own.model
        self._tried = self._seen = latest.stamp(location)
        self._open()
        is_empty = files.is_folder(location) and not any(map(files.is_visible, files.names(location)))
        if self._problem and not (is_empty or self.product.has_worked_with(location)):
            raise OffnormError(f"{key}.model: {self._problem}")

    @property
    def status(self) -> Status:
        inspector = self.inspector
        if inspector is None:
            why = self._problem if self._tried else f"Put an export into {self._own.model}."
            return Status(faults=[f"there is no model. {why}"])
        refusal = inspector.models.problem
        notices = [refusal and f"a new model was refused, and the old one goes on. {refusal}", inspector.drift]
        return Status(notices=list(filter(None, notices)))

    def following(self) -> AbstractContextManager[None]:
        return repeating.every(latest.LOOK_EVERY_S, self.look, "latest-model")

    def look(self) -> None:
        """A model whose files are taken away has been withdrawn, and judges no more parts."""
        before, self._seen = self._seen, latest.stamp(self._own.model)
        if not before and not self._seen:
            self.inspector, self._tried = None, ()
        elif self.inspector:
            self.inspector.models.look()
        elif before == self._seen != self._tried:
            self._tried = self._seen
            self._open()
            if self.inspector:
                progress.say(f"Now scoring with the model {self.inspector.models.model.card.id}.")

    def _open(self) -> None:
        own, settings = self._own, self._settings
        try:
            models = latest.Latest(own.model, own.options, settings.threads, settings.device, self.product.admit)
        except (OffnormError, OSError) as error:
            self._problem = str(error)
        else:
            self.inspector, self._problem = Inspector(models, ruler=self._ruler), ""
