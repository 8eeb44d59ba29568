"""The operator's page, in Chromium at the size of a panel PC, and its verdicts in `review` and `learn`."""

import io
import signal

import numpy as np
import pytest
from PIL import Image

from offnorm.base import files, outputs
from offnorm.config.data import DataSettings
from offnorm.reviewing import review, store, verdict_lists
from tests import red_model, reviews, stand_in, support
from tests.station import rig
from tests.station.rig import BAD, GOOD, UNINSPECTED, Rig

# Pixels, and millimetres for each.
PANELS = [
    pytest.param(1280, 800, 0.170, id="10-inch"),
    pytest.param(1024, 768, 0.297, id="15-inch", marks=pytest.mark.thorough),
]
LEAST_LETTER_MM = 3000 / 200  # the usual rule for signs, at three metres
CAPITAL = 0.7  # of a font's size
NAME = "<img src=x onerror=alert(1)>"
OVERFLOW = """() => [document.documentElement, ...document.querySelectorAll("#banner, #word, #shift, main")].filter(
    (box) => box.scrollWidth > box.clientWidth + 1
        || (box.id !== "word" && box.scrollHeight > box.clientHeight + 1)).length"""


@pytest.mark.parametrize(("width", "height", "pixel_mm"), PANELS)
def test_the_page_from_the_first_part_to_a_stop_and_a_restart(width, height, pixel_mm, tmp_path):
    file = rig.write_station(tmp_path, [0, 6, 0], product=NAME, page={"port": rig.free_port()})
    with reviews.browser() as browser:
        page, wrong, signs = browser.new_page(viewport={"width": width, "height": height}), [], {}
        page.set_default_timeout(60_000)
        page.on("pageerror", wrong.append)
        page.on("dialog", wrong.append)
        page.on("console", lambda message: "Content Security" in message.text and wrong.append(message.text))

        def shows(word):
            page.locator("#word", has_text=word).wait_for()
            signs[word] = page.get_attribute("#sign", "d")
            size = page.eval_on_selector("#word", "word => parseFloat(getComputedStyle(word).fontSize)")
            assert size * CAPITAL * pixel_mm >= LEAST_LETTER_MM and not page.evaluate(OVERFLOW), word

        with rig.command(file) as (process, plc, address):
            page.goto(address)
            shows("READY")
            assert plc.inspect(1) == [GOOD]
            shows("GOOD")
            assert plc.inspect(2) == [BAD]
            shows("BAD")
            page.locator("#yield", has_text="50.0%").wait_for()
            assert page.inner_text("#total") == "2" and page.inner_text("#since").startswith(NAME)
            shot = np.asarray(Image.open(io.BytesIO(page.locator("#views img").screenshot())).convert("RGB"), int)
            assert (np.abs(shot - [0, 255, 255]).sum(-1) < 150).sum() > 100  # the outline

            page.click("#rejects button")
            for press, then, count in (("is fine", "Undo", 1), ("Undo", "is fine", 0), ("is fine", "Undo", 1)):
                page.locator("#fine", has_text=press).click()
                page.locator("#fine:enabled", has_text=then).wait_for()
                assert len(store.entries(str(tmp_path / "results/verdicts/top"))) == count
            page.click("#close")

            (tmp_path / "frames/2.png").write_bytes(b"cut")
            assert plc.inspect(3) == [UNINSPECTED]
            shows("NOT INSPECTED")
            assert plc.inspect(4) == [UNINSPECTED]
            shows("FAULT")
            assert "Camera top: no frame is left" in page.inner_text("#messages")
            process.send_signal(signal.SIGSTOP)  # which, unlike a kill, closes no connection
            shows("STOPPED")
            assert "No news from the station since" in page.inner_text("#line")
        with rig.command(file):
            shows("READY")
            assert (page.inner_text("#total"), page.inner_text("#yield")) == ("4", "25.0%")
            assert page.inner_text("#rejects button").strip() == "#2 · fine · top"
    assert not wrong and len({signs[word] for word in ("GOOD", "BAD", "FAULT", "STOPPED", "READY")}) == 5


def test_review_and_learn_take_the_verdicts_even_once_the_quota_has_deleted_the_reject(tmp_path):
    file = rig.write_station(tmp_path, ())
    for number, image in enumerate(sorted(stand_in.write_images(tmp_path / "all").glob("stamp-*"))[:3]):
        image.rename(tmp_path / f"frames/{number}.png")
    with Rig(file) as line, stand_in.in_use():
        assert line.plc.inspect(1, 2, 3) == [BAD] * 3
        third, second, first = line.until(lambda state: len(state["rejects"]) == 3)["rejects"]
        for reject in (first, first, second):
            assert line.page.put(f"/rejects/{reject['key']}/fine").status_code == 204
        folder, model = line.out / "verdicts/top", stand_in.write(tmp_path / "saved")
        with outputs.claim(str(folder), review.NAMES), reviews.opened(model, [line.out / "rejects/top"], folder) as own:
            assert [verdict.label for verdict in own.verdicts.values()] == ["good"] * 2
            assert set(own.verdicts) == {one.views[0].pixels for one in line.results()[:2]}
            own.records.undo(2, line.results()[1].views[0].pixels)
            assert [reject["label"] for reject in line.state()["rejects"]] == ["", "", "good"]
            assert line.page.put(f"/rejects/{second['key']}/fine").status_code == 204
        for image in (line.out / "rejects/top/images").iterdir():
            image.unlink()
        assert line.page.put(f"/rejects/{third['key']}/fine").status_code == 410
    entries = verdict_lists.list_verdicts(str(folder), DataSettings())
    assert [(entry.anomalous, entry.confirmed) for entry in entries] == [(False, True)] * 2
    assert [files.read(entry.path) for entry in entries] == [
        (tmp_path / f"frames/{number}.png").read_bytes() for number in (0, 1)
    ]


def test_drift_is_told_in_plain_words_and_stops_nothing(tmp_path):
    file = rig.write_station(tmp_path, ())
    for seed in range(20):
        (tmp_path / f"frames/{seed}.png").write_bytes(support.encoded(red_model.part(seed) // 2))
    with Rig(file) as line:
        assert line.plc.inspect(*range(1, 21)) == [GOOD] * 20 and line.has_heartbeat()
        assert line.state()["notices"][0].startswith("Camera top: Recent images are darker")


def test_other_pages_and_other_names_are_refused(tmp_path):
    with Rig(rig.write_station(tmp_path, [3])) as line:
        line.plc.inspect(1)
        route = f"/rejects/{line.until(lambda state: state['rejects'])['rejects'][0]['key']}/fine"
        for headers in ({"Origin": "http://other.invalid"}, {"Origin": "null"}, {"Host": "other.invalid"}):
            assert {
                line.page.put(route, headers=headers).status_code,
                line.page.get("/state", headers=headers).status_code,
            } == {403}
        assert not (line.out / "verdicts").exists()


def test_a_page_for_other_machines_needs_its_token(tmp_path, monkeypatch):
    monkeypatch.setattr("offnorm.runtime.station.operator.server.token_for", lambda settings: "secret")
    with Rig(rig.write_station(tmp_path)) as line:
        routes = ["/", "/state", "/parts.csv"]
        for given in ({}, {"token": "secre"}):
            assert {line.page.get(route, params=given).status_code for route in routes} == {403}
        assert line.page.get("/?token=secret", follow_redirects=True).url.query == b""
        assert {line.page.get(route).status_code for route in routes} == {200}
