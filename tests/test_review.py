"""A review below its page: sources, the queue, verdicts, exports and the server's guards."""

import dataclasses
import os
import re
import shutil
import sqlite3
import threading

import httpx
import numpy as np
import pytest
import shapely
import shapely.geometry
from PIL import Image

from offnorm import OffnormError
from offnorm.base import progress, text
from offnorm.config.data import DataSettings
from offnorm.data import listing
from offnorm.pipeline import cli
from offnorm.pipeline.commands import review as command
from offnorm.reviewing import api, likeness, ordering, rates, server, sources, store, views
from offnorm.reviewing.records import Records
from offnorm.reviewing.scores import ScoredImage
from offnorm.reviewing.verdict import Verdict
from offnorm.reviewing.worker import Worker
from offnorm.runtime.images import masks
from offnorm.runtime.model.judge import Judge
from offnorm.runtime.model.options import Options
from offnorm.runtime.model.prediction import Prediction
from offnorm.runtime.model.thresholds import ThresholdRule, Thresholds
from tests import reviews, support


@pytest.fixture(scope="module")
def given(once, run, data, load_graph_once):
    with load_graph_once():
        return reviews.inputs(once, run, data)


@pytest.fixture
def review(given, tmp_path, graphs_kept):
    with reviews.opened(given / "model", [given / "images"], reviews.with_scores(given, tmp_path / "out")) as opened:
        yield opened


def key_of(review, name):
    return next(key for key, image in review.findings.images.items() if image.path.endswith(name))


def origin_of(address):
    return address.partition("/?")[0]


def scored(key, score=0.0, look=(0,), summary=(), product=None):
    arrays = np.array(look, np.uint8), np.array(summary, np.float16)
    return ScoredImage(key, None, key, (1, 1), *arrays, score, score > 3, product)


def test_results_folders_give_their_images_highest_first_wherever_they_were_written(tmp_path):
    support.write_images(tmp_path, ["parts/a.png", "parts/b.png", "kept/images/c.png", "camera/d.png"])
    header = "path,score,p_value,is_anomaly,map,error"
    tables = {
        "predicted": f"{header}\nparts/a.png,1,.5,false,,\nparts/gone.png,,,,,unreadable\nparts/b.png,7,.1,true,,\n",
        "kept": f"{header},product,answer\nimages/c.png,5,.1,true,,,,bad\n",
        "watched": f"{header}\n{tmp_path}/camera/d.png,2,.3,false,,\n{tmp_path}/cam",  # still being written
    }
    for name, table in tables.items():
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "predictions.csv").write_text(table)
    found = sources.find([str(tmp_path / name) for name in tables])
    expected = ["parts/b.png", "parts/a.png", "kept/images/c.png", "camera/d.png"]
    assert [path for path in found.images if os.path.exists(path)] == [str(tmp_path / name) for name in expected]
    assert found.describe() == "5 images"
    (tmp_path / "kept/predictions.csv").write_text("name,result\na,b\n")
    with pytest.raises(OffnormError, match="not as offnorm wrote it"):
        sources.find([str(tmp_path / "kept")])


def test_bad_arguments_get_one_message_and_write_nothing(given, run, tmp_path):
    (tmp_path / "empty").mkdir()
    images, out = given / "images", tmp_path / "out"
    with server.listen(0) as taken:
        assert taken.getsockname()[0] == "127.0.0.1"
        for arguments, said in (
            ([tmp_path / "nothing", "--out", out], "nothing does not exist"),
            ([tmp_path / "empty", "--out", out], "holds no images, slides or results"),
            ([images, "--out", run], "holds a model"),
            ([images, "--out", out, "--port", taken.getsockname()[1]], "is in use"),
            ([images, "--out", out, "--port", 70000], "is no port"),
            ([images, "--out", out, "--test", images], "Add --release"),
            ([images, "--out", out, "--release", run], "is a run folder"),
        ):
            with pytest.raises(OffnormError, match=said):
                command.run(cli.parser().parse_args(["review", str(run), *map(str, arguments)]), None)
    assert not out.exists()


def test_the_queue_mixes_borderline_and_passed_images_among_the_flagged():
    thresholds = Thresholds(settings=ThresholdRule(), image=3, pixel=3, scores=[-1, 1])
    scores = [*range(10, 70), 3.5, 2.9, 2.4, *np.linspace(-2, 2, 200)]
    images = [scored(f"{number * 37 % 263:03d}", score) for number, score in enumerate(scores)]
    queue = list(ordering.in_order(images, thresholds))
    assert sorted(image.key for image, _ in queue) == sorted(image.key for image in images)
    assert [image.score for image, _ in queue[:9]] == [69, 68, 67, 66, 2.9, 3.5, 65, 64, 2.4]
    checks = [image.score for image, reason in queue if reason == ordering.SPOT_CHECK]
    assert queue[9][1] == ordering.SPOT_CHECK and len(checks) == 10 and min(checks) < -1 < 1 < max(checks)
    rest = [image.score for image, _ in queue[73:]]
    assert rest == sorted(rest, reverse=True) and max(rest) <= 2


def test_the_most_similar_image_is_alike_in_pixels_and_in_kind_and_of_the_same_product():
    image = scored("image", look=[100], summary=[1], product="a")
    others = [scored("pose", 0, [100], [9], "a"), scored("kind", 0, [10], [1], "a"), scored("both", 0, [90], [2], "a")]
    twin = dataclasses.replace(image, key="twin", product="b")
    assert likeness.nearest(image, [image, twin, *others]).key == "both"
    assert likeness.nearest(image, [image]) is None


@pytest.mark.usefixtures("graphs_kept")
def test_scores_are_the_models_and_a_run_lends_its_training_images(given, run, model, review):
    with reviews.opened(run / "model", [given / "images"], given / "first") as first:
        images = list(first.findings.images.values())
        assert len(images) == 12 and [os.path.basename(one.path) for one in first.findings.problems] == ["cut.png"]
        for image, found in zip(images[::4], model.predict([image.path for image in images[::4]]), strict=True):
            assert image.score == pytest.approx(found.score, abs=1e-3) and image.is_anomaly == found.is_anomaly
        flagged = first.item(key_of(first, "painted_stain/001.png"))
        shown, (found,) = views.item(first, flagged), model.predict(flagged.path)
        region = found.regions[0]
        largest = max(shapely.get_parts(shapely.geometry.shape(shown["outline"])), key=shapely.area)
        box = region.x, region.y, region.x + region.width, region.y + region.height
        assert largest.bounds == pytest.approx(box, abs=1.5)
        assert shown["answer"] == "Flagged" and shown["similar"]["name"].startswith("train/good/")
    assert "nobody has confirmed" in views.item(review, flagged)["similar"]["source"]
    good = review.judge(key_of(review, "good/003.png"), "good")
    assert views.item(review, flagged)["similar"]["key"] == good.key


def test_verdicts_follow_the_pixels_and_export_as_a_manifest_that_train_reads(given, tmp_path):
    model, camera, out = given / "released/gan-run/model", tmp_path / "camera", tmp_path / "out"
    camera.mkdir()
    names = ["=good.png", os.fsdecode(b"bad\xff.png"), "skipped.png", "undone.png"]
    for name, source in zip(names, sorted((given / "images/good").glob("00*")), strict=False):
        shutil.copy(source, camera / name)
    with reviews.opened(model, [camera], out) as review:
        good, bad, skipped, undone = (key_of(review, name) for name in names)
        first = review.judge(good, "good", kind="ignored")
        wrong = review.judge(good, "bad", replaces=first.id)
        review.records.undo(wrong.id, good)
        review.judge(bad, "bad", kind=" dent,  deep ", boxes=[(90, -5, 20, 15)])
        review.judge(skipped, "skip")
        review.records.undo(review.judge(undone, "bad").id, undone)
        assert review.judge(good, "skip") == first and first.model_id == review.findings.card.id
        Image.open(camera / names[0]).save(camera / "renamed.bmp")
        (camera / names[0]).unlink()
        (camera / names[3]).write_bytes(support.encoded(support.noise(0)))
        os.remove(next(out.glob(f"images/{undone}*")))
        with pytest.raises(OffnormError, match="changed or removed"):
            review.judge(undone, "good")
    with reviews.opened(model, [camera / "renamed.bmp"], out) as again:
        assert again.verdicts[key_of(again, "renamed.bmp")].label == "good"
    shutil.rmtree(camera)
    found = listing.list_data(str(shutil.copy(out / "verdicts.csv", tmp_path)), DataSettings())
    (normal,), (defective,) = found.training(), found.testing()
    assert normal.confirmed and defective.kind == "dent, deep"
    assert [entry.path for entry in store.entries(str(out))] == [normal.path, defective.path]
    assert np.array_equal(Image.open(normal.path), Image.open(given / "images/good/000.png"))
    assert np.argwhere(masks.read(defective.mask))[[0, -1]].tolist() == [[0, 90], [9, 95]]


def test_a_newer_or_damaged_store_is_refused_and_left_alone(tmp_path):
    path = tmp_path / store.FILE
    with sqlite3.connect(path) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(OffnormError, match="newer offnorm"):
        store.Store(str(path), create=True)
    path.write_text("no database " * 50)
    with pytest.raises(OffnormError, match="damaged"):
        store.Store(str(path), create=True)
    assert path.read_text() == "no database " * 50


def test_the_threshold_view_counts_what_changes_sides(review):
    images, blank = list(review.findings.images.values()), np.zeros((1, 1))
    judge = Judge(review.findings.card.thresholds, Options(false_alarm_rate=0.2, check_rate=0.9))
    answers = [judge.decide(Prediction(size=(1, 1)), image.score, blank).answer for image in images]
    review.judge(images[answers.index("check")].key, "bad")
    view = rates.view(review, rates.Rates(false_alarm_rate=0.2, check_rate=0.9))
    assert view["counts"] == {answer: answers.count(answer) for answer in set(answers)}
    assert view["judged"] == {"good": {}, "bad": {"check": 1}}
    changed = {one.key for one, answer in zip(images, answers, strict=True) if answer != "good" and not one.is_anomaly}
    assert {change["key"] for change in view["changes"]} == changed
    assert view["command"].endswith("--false-alarm-rate 0.2 --check-rate 0.9")
    unchanged = rates.view(review, rates.Rates(check_rate=0.001))
    assert not unchanged["changed"] and not unchanged["has_check"] and "--check-rate" not in unchanged["command"]


def test_the_server_answers_only_its_own_page_and_only_with_its_own_files(review, given):
    key = key_of(review, "good/001.png")
    with reviews.served(review) as address, httpx.Client(base_url=origin_of(address), trust_env=False) as client:
        client.get(address)
        verdict = {"key": key, "label": "good"}
        for headers in ({"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}, {"Host": "other.test"}):
            assert client.post("/api/verdicts", json=verdict, headers=headers).status_code == 403
            assert client.get(f"/api/items/{key}/picture", headers=headers).status_code == 403
        assert client.post("/api/verdicts", json=verdict | {"kind": "x" * 20_000}).status_code == 413
        assert client.post("/api/verdicts", json=verdict | {"label": "fine"}).json()["detail"].startswith("label: ")
        assert (
            client.post("/api/verdicts", json=verdict | {"label": "bad", "boxes": [[99, 0, 5, 5]]}).status_code == 400
        )
        assert not review.verdicts
        beside = str(given / "images/good/001.png").replace("/", "%2F")
        for path in (f"/api/items/{beside}/picture", f"/api/items/{'0' * 32}/picture", "/%2e%2e/store.py", "/docs"):
            assert client.get(path).status_code == 404
        picture = client.get(f"/api/items/{key}/picture", headers={"Origin": origin_of(address)})
        assert picture.content == (given / "images/good/001.png").read_bytes()
        page = client.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
        assert page.status_code == 200 and "default-src 'self'" in page.headers["Content-Security-Policy"]


def test_every_route_needs_the_token_or_the_cookie_that_it_earns(review):
    key = key_of(review, "good/001.png")
    routes = [(method, re.sub(r"{\w+}", key, route.path)) for route in api.router.routes for method in route.methods]
    routes += [("GET", f"/{name}") for name in ("", *os.listdir(api.PAGE))]
    with reviews.served(review) as address, httpx.Client(base_url=origin_of(address), trust_env=False) as client:
        token, cookie = address.partition("=")[2], f"offnorm-review-{httpx.URL(address).port}"
        for wrong in ({}, {"params": {"token": f"{token[:-1]}é"}}, {"headers": {"Cookie": f"{cookie}="}}):
            answers = [client.request(*route, **wrong) for route in routes]
            assert (
                all(one.status_code == 403 and "with its token" in one.text for one in answers) and not client.cookies
            )
        assert client.get("/api/state", headers={"Authorization": f"token {token}"}).status_code == 200
        assert client.get("/api/verdicts.csv").status_code == 200 and token not in client.cookies[cookie]


def test_copies_and_verdicts_are_their_users_alone_also_those_of_an_earlier_review(given, tmp_path):
    def open_to_others():
        return [path for path in out.rglob("*") if path.stat().st_mode & 0o077]

    out = reviews.with_scores(given, tmp_path / "out")
    for name in ("good/001.png", "good/002.png"):
        with reviews.opened(given / "model", [given / "images"], out) as review:
            review.judge(key_of(review, name), "bad", boxes=[(0, 0, 5, 5)])
            assert not open_to_others()
        for path in out.rglob("*"):
            path.chmod(path.stat().st_mode | 0o044)
    assert len(os.listdir(out / "images")) == 4


def test_what_a_line_rejected_without_a_score_is_shown_so_with_its_reason(given, tmp_path):
    frozen, mended = given / "images/good/001.png", given / "images/good/002.png"
    rows = [(frozen, "", "frozen"), (mended, "", "cut off"), (mended, 0.5, ""), (tmp_path / "gone.png", "", "vanished")]
    (tmp_path / "predictions.csv").write_text(text.csv_text([("path", "score", "error"), *rows]))
    with reviews.opened(given / "model", [tmp_path], reviews.with_scores(given, tmp_path / "out")) as review:
        assert [problem["reason"] for problem in views.problems(review)] == ["frozen", "cut off", "vanished"]
        shown = [views.item(review, review.item(key_of(review, path.name))) for path in (frozen, mended)]
        assert [one["answer"] for one in shown] == ["Rejected", "Passed"] and "frozen" in shown[0]["words"]


def test_a_dropped_job_is_interrupted_and_a_failure_is_kept():
    worker, started, done = Worker(), threading.Event(), []

    def endless():
        while True:
            progress.advance("counting", 1, 3)
            started.set()

    def failing():
        raise OffnormError("Mend it.")

    worker.put("first", endless)
    worker.put("dropped", lambda: done.append("dropped"))
    started.wait()
    assert (worker.activity.job, worker.activity.step) == ("first", "counting")
    worker.put("second", failing)
    worker.put("third", lambda: done.append("third"))
    worker.drop("first", "dropped")
    worker.wait()
    assert done == ["third"] and worker.failures == {"second": "Mend it."}


def test_a_job_that_gives_way_is_called_again_after_the_others():
    worker, started, done = Worker(), threading.Event(), []

    def patient():
        while not done:
            started.set()
            progress.advance("counting", 1, 3)
        done.append("patient")

    worker.put("patient", patient, gives_way=True)
    started.wait()
    worker.put("urgent", lambda: done.append("urgent"))
    worker.wait()
    assert done == ["urgent", "patient"] and not worker.failures


def test_a_kind_gives_up_its_number_only_when_it_is_unused_and_a_new_kind_has_none(tmp_path):
    def say(key, kind):
        standing = records.standing.get(key)
        verdict = Verdict(key=key, label="bad", kind=kind, path=key, model_id="")
        records.add(verdict, standing and standing.id, "")

    records = Records(str(tmp_path))
    for kind in "abcdefghij":
        say(kind, kind)
    assert records.numbered == list("abcdefghi")
    say("c", "a")
    assert records.numbered == Records(str(tmp_path)).numbered == list("abjdefghi")
