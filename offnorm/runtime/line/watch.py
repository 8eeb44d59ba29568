"""Putting `watch` together: events and listings -> inbox -> spool -> watcher -> ledger and tables."""

import dataclasses
import time
from collections.abc import Callable, Sequence

from ..batch import batch_job
from . import taking
from .arrivals import Inbox
from .camera_folder import CameraFolder
from .events import Events
from .holding import Holding
from .inspector import Inspector
from .ledger import Ledger
from .pictures import Pictures
from .polling import Lister, LiveNames
from .spool import Spool
from .watching import Watcher


@dataclasses.dataclass(frozen=True)
class Settings:
    """The times are in seconds, and the quota in bytes. `written` are all folders of results."""

    folder: str
    written: Sequence[str]
    request: batch_job.Request
    settle: float
    patience: float
    quota: int


class Watch:
    """Its parts, which do nothing until `run` drives them."""

    def __init__(self, inspector: Inspector, settings: Settings, clock: Callable[[], float] = time.monotonic) -> None:
        folder, out = CameraFolder(settings.folder, settings.written), settings.request.out
        self.ledger, self.spool = Ledger(out), Spool(out, clock)
        self.inbox = Inbox(folder, self.spool, settings.patience, clock)
        self.events, self.live = Events(folder, self.inbox), LiveNames(folder, self.inbox, clock)
        self.lister = Lister(folder, self.inbox, self.ledger.scored)
        holding, pictures = Holding(settings.patience, clock), Pictures(settings.request, settings.quota, self.spool)
        self.watcher = Watcher(inspector, folder, self.spool, holding, self.ledger, pictures, settings.settle, clock)

    def run(self, on_ready: Callable[[], None]) -> None:
        """Until it is interrupted. `on_ready` is called once no event can be missed."""
        with taking.running(self.inbox, self.events, self.lister, self.live) as check:
            on_ready()
            self.watcher.run(check)

    def close(self) -> None:
        self.ledger.close()
