"""One browser for all tests of the review page."""

import pytest

from tests import reviews, stand_in
from tests.review_page import driving

# The page asks for news every second, and takes a verdict only 0.3 s after a picture. Tests need not wait for either.
SOONER = """{
    const later = setTimeout;
    window.sooner = { 1000: 250, 300: 20 };
    window.setTimeout = (call, ms) => later(call, sooner[ms] ?? ms);
}"""
SIZES = {
    "desktop": {"viewport": {"width": 1000, "height": 640}},
    "tablet": {"viewport": {"width": 768, "height": 1024}, "has_touch": True, "is_mobile": True},
}


@pytest.fixture(scope="package")
def windows():
    """Gives the window of a size. Each keeps an empty tab open, as a new window takes seconds."""
    with reviews.browser() as browser:
        made = {}

        def window(size):
            if size not in made:
                made[size] = browser.new_context(**SIZES[size])
                made[size].set_default_timeout(1000 * driving.PATIENCE_S)
                made[size].add_init_script(SOONER)
                made[size].new_page()
            return made[size]

        yield window


@pytest.fixture
def new_tab(windows):
    """Opens an address. No tab may raise an error, show an alert, pass its token on, or ask any other server."""
    wrong, pages = [], []

    def open_at(address, size="desktop"):
        pages.append(page := windows(size).new_page())
        page.on("pageerror", wrong.append)
        page.on("dialog", wrong.append)
        page.on("console", lambda message: "Content Security" in message.text and wrong.append(message.text))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or wrong.append(request.url))
        page.on("request", lambda request: "token" in request.headers.get("referer", "") and wrong.append(request.url))
        page.goto(address)
        return page

    yield open_at
    for page in pages:
        page.close()
    assert not wrong


@pytest.fixture
def learn():
    with stand_in.in_use() as double:
        yield double


@pytest.fixture
def session(learn, tmp_path):
    model, camera = stand_in.write(tmp_path / "first"), stand_in.write_images(tmp_path / "camera")
    running = driving.Session(model, camera, tmp_path / "out").start()
    yield running
    running.stop()


@pytest.fixture
def page(session, new_tab):
    tab = new_tab(session.address)
    driving.ready(tab, "hole-0")
    return tab
