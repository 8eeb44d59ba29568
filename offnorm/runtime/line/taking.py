"""The threads that take frames from the camera's folder, whatever the scoring and the ledger are doing."""

import concurrent.futures
import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from .arrivals import Inbox
from .events import Events
from .polling import Lister, LiveNames
from .trouble import Trouble

TICK_S = 0.02
RENAME_S = 0.005  # for a writer to give the file that it has closed its last name
LIVE_EVERY_S = 0.05
LEAST_REST_S, MOST_REST_S = 0.1, 10
REST_FOR_LISTING = 10  # times the processor time of a listing, so that a large folder leaves the cores to scoring


@contextlib.contextmanager
def running(inbox: Inbox, events: Events, lister: Lister, live: LiveNames) -> Iterator[Callable[[], None]]:
    """For as long as the block lasts. Yields a function that raises what has ended one of the threads, if any."""
    stop, trouble = threading.Event(), Trouble()

    def take() -> None:
        while not stop.is_set():
            if not inbox.take_due() and inbox.has_news.wait(TICK_S):
                inbox.has_news.clear()
                time.sleep(RENAME_S)

    def look_at_live_names() -> None:
        while not stop.wait(LIVE_EVERY_S):
            live.look()

    def list_folder() -> None:
        rest = 0.0
        while not stop.wait(rest):
            began, used, known = time.monotonic(), time.thread_time(), len(inbox.seen)
            with trouble.waited_out():
                events.follow()
                lister.look()
            earned = max(time.monotonic() - began, REST_FOR_LISTING * (time.thread_time() - used))
            # The first listing is the slowest, and no measure of the next.
            rest = min(max(LEAST_REST_S, earned if known else 0), MOST_REST_S)

    def check() -> None:
        for job in jobs:
            if job.done():
                job.result()

    events.follow()
    with contextlib.closing(events), concurrent.futures.ThreadPoolExecutor(3, "intake") as threads:
        jobs = [threads.submit(job) for job in (take, look_at_live_names, list_folder)]
        try:
            yield check
        finally:
            stop.set()
