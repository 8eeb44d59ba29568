"""A review of the stand-in model's images, and what a user does on its page."""

import contextlib
import re
import time

import numpy as np
from playwright.sync_api import expect

from offnorm.reviewing import store
from tests import reviews

PATIENCE_S = 60
expect.set_options(timeout=1000 * PATIENCE_S)
# In the page, since Playwright's own waits soon look only twice a second.
READY = """async ([name, patience]) => {
    const isReady = () => document.querySelector("#path").textContent.includes(name)
        && document.querySelector("#stage #good[aria-disabled=false]")?.checkVisibility();
    const deadline = performance.now() + patience;
    while (!isReady() && performance.now() < deadline) await new Promise((done) => setTimeout(done, 10));
    return isReady();
}"""


class Session:
    """What `offnorm review` runs, in this process. It can be stopped, and started again at the same address."""

    def __init__(self, model, camera, out):
        self.model, self.camera, self.out = model, camera, out
        self._running, self._port = contextlib.ExitStack(), 0

    def start(self, line=None):
        self.stop()
        self.review = self._running.enter_context(reviews.opened(self.model, [self.camera], self.out, line))
        self.address = self._running.enter_context(reviews.served(self.review, self._port))
        self._port = int(re.search(r":(\d+)/", self.address)[1])
        return self

    def stop(self):
        self._running.close()

    def key(self, name):
        return next(key for key, image in self.review.findings.images.items() if image.path.endswith(f"/{name}.png"))

    def judge(self, label, *names, **more):
        """As another tab would."""
        for key in map(self.key, names):
            standing = self.review.verdicts.get(key)
            self.review.judge(key, label, replaces=standing and standing.id, **more)

    def saved(self):
        """From the disk: each image's label, kind and number of boxes."""
        standing = store.Store(str(self.out / store.FILE)).current().values()
        return {stem(one.path): (one.label, one.kind, len(one.details.boxes)) for one in standing}


def stem(path):
    return path.rpartition("/")[2].removesuffix(".png")


def until(page, condition):
    """Waits for what `expect` cannot see. The page's routes are served meanwhile."""
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        page.wait_for_timeout(20)


@contextlib.contextmanager
def between_two_polls(page):
    """The page asks for no news during the block, and has taken in all of it afterwards."""
    held = []
    page.route("**/api/state", lambda route: held.append(route))
    until(page, lambda: held)
    yield
    held.pop().continue_()
    until(page, lambda: held)
    held.pop().continue_()
    page.unroute("**/api/state")


def ready(page, name=""):
    """Waits until the page takes a verdict, on the image of that name if one is given."""
    assert page.evaluate(READY, [name, 1000 * PATIENCE_S]), page.locator("body").inner_text()


def press(page, *keys):
    """Each of these keys or texts, as soon as the page takes a verdict."""
    for text in keys:
        ready(page)
        page.keyboard.type(text)


def open_screen(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def button(page, name):
    return page.get_by_role("button", name=name)


def point_at(page, shares):
    """Of the square in which the picture lies."""
    box = page.locator("#picture").bounding_box()
    centre = np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])
    return centre + (np.array(shares) - 0.5) * min(box["width"], box["height"])


def drag(page, start, end):
    page.mouse.move(*point_at(page, start))
    page.mouse.down()
    page.mouse.move(*point_at(page, end), steps=2)
    page.mouse.up()


def draw_box(page, start=(0.25, 0.25), end=(0.5, 0.5)):
    press(page, "x")
    drag(page, start, end)


def painted(page):
    """How many of the canvas's pixels have the colour of each thing that is drawn, and the sum of all values."""
    return page.evaluate(
        """() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => {
            const canvas = document.querySelector("#picture");
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            let [outline, label, saved, unsaved, sum] = [0, 0, 0, 0, 0];
            for (let at = 0; at < data.length; at += 4) {
                const [red, green, blue] = [data[at], data[at + 1], data[at + 2]];
                outline += red < 60 && green > 200 && blue > 200;
                label += red + green + blue === 0 && data[at + 3] === 255;
                saved += red > 240 && green > 200 && blue < 100;
                unsaved += red > 240 && green > 240 && blue > 240;
                sum += red + green + blue;
            }
            done({ outline, label, saved, unsaved, sum });
        })))"""
    )
