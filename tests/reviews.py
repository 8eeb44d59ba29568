"""Reviews for tests: their inputs, a server on loopback, and a browser."""

import contextlib
import os
import shutil
import threading

import pytest

from offnorm.reviewing import server, sources, store
from offnorm.reviewing.review import Review
from offnorm.reviewing.tokens import Tokens
from tests import released

ODD_NAME = "<img src=x onerror=alert(1)> & 'é'.png"
# Chromium would otherwise look up its maker's hosts.
BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def inputs(once, run, data):
    """`images/`, the last release's files in `released/`, and `first/`: a review of the images, without verdicts."""

    def build(folder):
        shutil.copytree(data / "test", folder / "images")
        (folder / "images/painted_hole/000.png").rename(folder / "images/painted_hole" / ODD_NAME)
        shutil.copy(folder / "images/good/000.png", folder / "images/good/copy.png")
        (folder / "images/good/cut.png").write_bytes((data / "test/good/000.png").read_bytes()[:500])
        (folder / "model").symlink_to(run / "model")  # apart from its run, and so from its training images
        released.unpack(folder / "released")
        (folder / "first").mkdir()
        with opened(run / "model", [folder / "images"], folder / "first"):
            pass

    return once("reviews", build)


def with_scores(given, folder):
    """A new review folder in which the images need no scoring."""
    shutil.copytree(given / "first/cache", folder / "cache", ignore=shutil.ignore_patterns("good", "*-shm"))
    return folder


@contextlib.contextmanager
def opened(model, paths, folder, line=None):
    """A review that has finished scoring."""
    folder.mkdir(exist_ok=True)
    found = sources.find(list(map(str, paths)), store.judged_paths(str(folder)))
    with contextlib.closing(Review(str(model), found, str(folder), line)) as review:
        review.worker.wait()
        assert not review.worker.failures
        yield review


@contextlib.contextmanager
def served(review, port=0):
    """Yields the page's address, with its token."""
    with server.listen(port) as listening:
        tokens = Tokens.of(review.folder)
        running = server.create(review, tokens)
        thread = threading.Thread(target=running.run, args=[[listening]])
        thread.start()
        try:
            yield server.address(listening, tokens)
        finally:
            running.should_exit = True
            thread.join()


@contextlib.contextmanager
def browser():
    """Chromium. If OFFNORM_BROWSER names it, as in CI, a test fails without it where it would otherwise skip."""
    from playwright.sync_api import sync_playwright

    program = shutil.which(os.environ.get("OFFNORM_BROWSER", "chromium"))
    if not program:
        (pytest.fail if "OFFNORM_BROWSER" in os.environ else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=BROWSER_FLAGS) as it:
        yield it
