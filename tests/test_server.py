"""`serve`, on loopback."""

import base64
import concurrent.futures
import datetime
import gzip
import http.client
import io
import json
import logging
import math
import shutil
import threading
import time
import tracemalloc
from unittest import mock

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from offnorm import OffnormError
from offnorm.runtime import cli, commands
from offnorm.runtime.line import frozen, kept, server
from offnorm.runtime.line.inspector import Inspector
from offnorm.runtime.line.latest import Latest
from offnorm.runtime.model.examples import Examples
from offnorm.runtime.model.options import Options
from tests import lines, red_model, support
from tests.red_model import file, part

ROUTE = "/v1/models/offnorm:predict"


@pytest.fixture
def models(tmp_path):
    red_model.write(tmp_path / "models/1")
    return Latest(str(tmp_path / "models"), Options())


def client_of(models, store=None, token=None, **limits):
    return TestClient(server.create_app(Inspector(models, store), server.Limits(**limits), token))


def b64(data):
    return {"b64": base64.b64encode(data).decode()}


def figures(client, **options):
    families = text_string_to_metric_families(client.get("/metrics", **options).text)
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


def test_a_result_with_its_pictures_on_request(models):
    client = client_of(models)
    assert client.post("/predict", content=file(spot=3)).json() == {
        "score": 20,
        "p_value": pytest.approx(0.01),
        "is_anomaly": True,
        "regions": [{"x": 4, "y": 8, "width": 3, "height": 3, "area": 9, "peak": 20}],
        "threshold": 11.5,
        "time": mock.ANY,
        "model_id": "first",
    }
    reply = client.post("/predict?map=true&overlay=1", content=file(spot=3)).json()
    assert np.allclose(reply["map"], part(spot=3)[..., 0] / 10)
    assert Image.open(io.BytesIO(base64.b64decode(reply["overlay"]))).getpixel((4, 8)) == (0, 255, 255)
    assert set(client.get("/openapi.json").json()["components"]["schemas"]["Result"]["properties"]) >= set(reply)


def test_every_reply_repeats_the_callers_part_with_the_time(models):
    client, name = client_of(models, body_bytes=5000), "007/Ö <b>&"
    before = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(milliseconds=1)
    for status, body in ((200, file()), (400, file()[:200]), (413, bytes(5001))):
        reply = client.post("/predict", params={"part": name}, content=body)
        assert (reply.status_code, reply.json()["part"]) == (status, name)
        assert before <= datetime.datetime.fromisoformat(reply.json()["time"]) <= datetime.datetime.now(before.tzinfo)
    strict = client_of(Latest(models.model.folder, Options(threshold=3)))
    assert strict.post("/predict", content=file()).json()["threshold"] == 3


def test_bad_requests_spoil_only_themselves_and_are_counted(models):
    client = client_of(models, body_bytes=5000)
    for status, words, request in (
        (400, "cut off", {"content": file()[:200]}),
        (400, "--data-binary", {"files": {"image": file()}}),
        (400, "map", {"content": file(), "params": {"map": "perhaps"}}),
        (413, "--max-body", {"content": bytes(5001)}),
        (413, "--max-body", {"content": iter([bytes(3000)] * 2)}),
    ):
        reply = client.post("/predict", **request)
        assert reply.status_code == status and words in reply.json()["error"] and reply.json()["is_anomaly"] is True
    assert client.post("/predict", content=file()).json()["is_anomaly"] is False
    found = figures(client)
    assert [found["offnorm_images_total", result] for result in ("normal", "anomalous", "error")] == [1, 0, 1]
    assert (found["offnorm_requests_total", "413"], found["offnorm_model_info", "first"]) == (2, 1)


def test_the_token_guards_all_but_the_health(models):
    client = client_of(models, token="secret")
    routes = [("POST", "/predict"), ("POST", ROUTE), ("GET", "/metrics"), ("GET", "/v1/models/offnorm")]
    routes += [("POST", "/v1/models/a/versions/1:predict"), ("GET", "/v1/models/a/labels/stable/metadata")]
    for headers in ({}, {"Authorization": "Bearer secre"}):
        assert {client.request(*route, content=file(), headers=headers).status_code for route in routes} == {401}
    assert client.post("/predict", content=file(), headers={"Authorization": "Bearer secret"}).status_code == 200
    assert client.get("/health").json() == {"status": "ok", "model_id": "first"}
    assert client.head("/health").status_code == 200
    found = figures(client, headers={"Authorization": "Bearer secret"})
    assert (found["offnorm_requests_total", "401"], found["offnorm_requests_total", "200"]) == (2 * len(routes), 1)


def test_an_unexpected_failure_rejects_the_part_and_is_counted(models, monkeypatch):
    monkeypatch.setattr(models.model, "score", lambda image: 1 / 0)
    client = TestClient(server.create_app(Inspector(models), server.Limits()), raise_server_exceptions=False)
    assert client.post("/predict", content=file()).json() == {
        "error": "Unexpected ZeroDivisionError.",
        "is_anomaly": True,
    }
    assert figures(client)["offnorm_requests_total", "500"] == 1


def test_a_body_in_gzip_is_unpacked_up_to_the_limit(models):
    client, image = client_of(models, body_bytes=100_000), file(spot=1)

    def post(body, route="/predict", encoding="gzip"):
        return client.post(route, content=body, headers={"Content-Encoding": encoding})

    in_two_parts = gzip.compress(image[:99]) + gzip.compress(image[99:])
    expected = post(image, encoding="utf-8").json() | {"time": mock.ANY}
    assert post(gzip.compress(image)).json() == expected == post(in_two_parts).json()
    call = json.dumps({"instances": [b64(image)]}).encode()
    assert post(gzip.compress(call.ljust(100_000)), ROUTE).json()["predictions"][0]["score"] == 20
    assert post(gzip.compress(call.ljust(100_001)), ROUTE).status_code == 413
    for status, reply in (
        (400, post(image)),
        (400, post(gzip.compress(image)[:-4])),
        (400, post(gzip.compress(image)[:10] + image)),
        (415, post(image, encoding="br")),
    ):
        assert reply.status_code == status and "gzip" in reply.json()["error"] and reply.json()["is_anomaly"]
    swelling = gzip.compress(bytes(10_000_000)) * 9
    tracemalloc.start()
    reply, (_, peak) = post(swelling), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert reply.status_code == 413 and "unpacked" in reply.json()["error"] and peak < 5_000_000


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0", "192.0.2.1", "line-pc.invalid"])
def test_a_public_address_needs_a_token_or_to_be_declared_open(host, monkeypatch):
    def listen(*_):
        raise SystemExit("it would listen")

    def serve(*options):
        commands.serve(cli.parser().parse_args(["serve", "model", "--host", host, *options]), logging.NullHandler())

    monkeypatch.setattr(server, "listen", listen)
    monkeypatch.delenv(cli.TOKEN, raising=False)
    with pytest.raises(OffnormError, match=r"OFFNORM_TOKEN.*--open"):
        serve()
    for options in (["--open"], ["--token", "secret"], ["--host", "localhost"], ["--host", "::1"]):
        with pytest.raises(SystemExit, match="would listen"):
            serve(*options)


def test_a_named_cameras_repeated_pixels_are_rejected(models, tmp_path):
    with kept.opened(str(tmp_path / "kept"), 10**6) as store:
        client = client_of(models, store)

        def passes(camera, data):
            return not client.post("/predict", params={"camera": camera}, content=data).json()["is_anomaly"]

        assert passes("", file()) and passes("", file()) and passes("top", file()) and passes("side", file())
        reply = client.post("/predict?camera=top", content=file(kind="BMP"))
        assert reply.status_code == 400 and "frozen" in reply.json()["error"] and reply.json()["is_anomaly"]
        assert passes("top", file(1))
        (row,) = client.post(f"{ROUTE}?camera=top", json={"instances": [b64(file(1))]}).json()["predictions"]
        assert row["is_anomaly"] and row["error"] == frozen.REASON
    (row,) = support.rows(tmp_path / "kept/predictions.csv")
    assert (row["is_anomaly"], row["error"]) == ("true", frozen.REASON)
    assert lines.WINDOWS or (tmp_path / "kept" / row["path"]).stat().st_mode & 0o077 == 0


def test_an_image_of_another_kind_is_rejected_with_the_reason_and_another_size_gets_a_note(models):
    client, grey = client_of(models), support.encoded(part()[..., 1])
    (row,) = client.post(ROUTE, json={"instances": [b64(grey)]}).json()["predictions"]
    for reply in (row, client.post("/predict", content=grey).json()):
        assert reply["score"] < 11 and reply["is_anomaly"] and "grey" in reply["error"]
    assert "64" in client.post("/predict", content=file(side=64)).json()["note"]


def test_a_full_queue_is_refused_at_once(models):
    with (
        lines.held_up(models.model) as (entered, go_on),
        client_of(models, queue=1) as client,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        first = pool.submit(client.post, "/predict", content=file())
        assert entered.wait(30)
        second, health = client.post("/predict", content=file()), client.get("/health")
        go_on.set()
        assert (second.status_code, health.status_code, first.result().status_code) == (503, 200, 200)
        assert client.post("/predict", content=file()).status_code == 200


def test_tensorflow_servings_forms(models):
    client, images = client_of(models), [b64(file(spot=1)), b64(b"no image")]
    named = {"signature_name": "scores", "instances": [{"image_bytes": image} for image in images]}
    good, bad = client.post(ROUTE, json=named).json()["predictions"]
    assert good == {"score": 20, "p_value": pytest.approx(0.01), "is_anomaly": True}
    assert math.isnan(bad["score"]) and bad["is_anomaly"] is True and "not a PNG" in bad["error"]
    columns = client.post(ROUTE, json={"signature_name": "scores", "inputs": images}).json()["outputs"]
    assert columns["error"] == ["", bad["error"]]
    (row,) = client.post(ROUTE, json={"instances": images[:1]}).json()["predictions"]
    assert np.shape(row["anomaly_map"]) == (32, 32)
    assert client.post(ROUTE, json={"inputs": {"image_bytes": images[:1]}}).json()["outputs"]["score"] == [20]
    pixels = {"signature_name": "pixels", "inputs": [part(spot=1).tolist()]}
    assert client.post(ROUTE, json=pixels).json()["outputs"]["score"] == [20]
    assert client.get("/v1/models/offnorm").json()["model_version_status"][0]["state"] == "AVAILABLE"
    for wrong in (
        named | {"signature_name": "strict"},
        named | {"signature_name": ["scores"]},
        pixels | {"inputs": [[[1], [2, 3]]]},
        {"instances": ["a.png"]},
        {"instances": []},
        [],
    ):
        reply = client.post(ROUTE, json=wrong)
        assert reply.status_code == 400 and reply.json()["error"]


def test_a_version_is_answered_only_by_that_version_and_a_label_by_the_newest(models, tmp_path):
    client, call = client_of(models), {"signature_name": "scores", "instances": [b64(file(spot=1))]}

    def replies(which):
        path = f"/v1/models/offnorm{which}"
        return client.post(f"{path}:predict", json=call), client.get(path), client.get(f"{path}/metadata")

    def score_and_versions(which):
        scored, status, metadata = (reply.json() for reply in replies(which))
        version = status["model_version_status"][0]["version"]
        return scored["predictions"][0]["score"], version, metadata["model_spec"]["version"]

    assert {score_and_versions(which) for which in ("", "/versions/1", "/labels/stable")} == {(20, "1", "1")}
    red_model.write(tmp_path / "models/007/onnx", "second", 5.0)
    models.look(), models.look()
    assert {score_and_versions(which) for which in ("", "/versions/7", "/labels/stable")} == {(40, "7", "7")}
    for reply in replies("/versions/1"):
        assert reply.status_code == 404
        assert reply.json()["error"].startswith("Servable not found for request: Specific(offnorm, 1)")
    assert {reply.status_code for reply in replies("/versions/newest")} == {400}
    assert replies("/versions/1")[0].json()["is_anomaly"] is True


def test_drift_is_shown_and_flagged_images_are_kept(models, tmp_path):
    with kept.opened(str(tmp_path / "kept"), 10**6) as store, support.messages() as said:
        client = client_of(models, store)
        client.post("/predict?name=lot7.png", content=file(spot=2))
        replies = [client.post("/predict", content=support.encoded(part(seed) // 2)).json() for seed in range(20)]
    assert "drift" not in replies[0] and "darker" in replies[-1]["drift"] and said == [replies[-1]["drift"]]
    assert client.get("/health").json()["drift"] == said[0] and figures(client)["offnorm_drift",] == 1
    (row,) = support.rows(tmp_path / "kept/predictions.csv")
    assert row["path"].endswith("-lot7.png") and (tmp_path / "kept" / row["path"]).read_bytes() == file(spot=2)


@pytest.mark.parametrize("fault", ["cut off", "another card", "no numbers"])
def test_a_broken_model_leaves_the_old_one_serving(fault, models, tmp_path):
    new, client = (
        red_model.write(tmp_path / "models/2", "second", 0.0 if fault == "no numbers" else 5.0),
        client_of(models),
    )
    if fault == "cut off":
        (new / "model.onnx").write_bytes((new / "model.onnx").read_bytes()[:100])
    elif fault == "another card":
        shutil.copy(tmp_path / "models/1/model.onnx", new)
    with support.messages() as said:
        for _ in range(4):
            models.look()
    assert len(said) == 1 and new.as_posix() in client.get("/health").json()["new_model_problem"]
    assert client.post("/predict", content=file()).json()["model_id"] == "first"
    assert Latest(str(tmp_path / "models"), Options()).model.card.id == "first"
    red_model.write(new, "mended", 5.0)
    models.look(), models.look()
    assert client.get("/health").json() == {"status": "ok", "model_id": "mended"}


def test_a_model_is_tried_again_when_any_of_its_files_changes(models, tmp_path):
    examples = red_model.write(tmp_path / "models/2", "second") / Examples.FILE
    examples.write_text('{"format_')
    models.look(), models.look()
    assert models.model.card.id == "first" and examples.name in models.problem
    examples.unlink()
    models.look(), models.look()
    assert models.model.card.id == "second"


def test_the_command_takes_up_a_new_model_under_load(tmp_path):
    folder, image = red_model.write(tmp_path / "model"), file(spot=1)
    is_under_load = threading.Event()

    def ask_until_it_changes(url):
        answers, deadline = set(), time.monotonic() + 60
        with httpx.Client(trust_env=False, timeout=30, verify=False) as client:
            while ("second", 40) not in answers and time.monotonic() < deadline:
                reply = client.post(url, content=image).raise_for_status().json()
                answers.add((reply["model_id"], reply["score"]))
                is_under_load.set()
                time.sleep(0.05)
        return answers

    with (
        red_model.start("serve", folder, "--port", 0, "--max-body", 1) as process,
        concurrent.futures.ThreadPoolExecutor(4) as pool,
    ):
        try:
            url = httpx.URL(process.stdout.readline().split()[-1])
            assert url.host == "127.0.0.1"
            # Only the headers are sent, so the refusal cannot have waited for the body.
            oversized = http.client.HTTPConnection(url.host, url.port, timeout=30)
            oversized.request("POST", "/predict", headers={"Content-Length": str(10**9)})
            assert "--max-body" in json.load(oversized.getresponse())["error"]
            oversized.close()
            oversized.request("POST", "/predict", bytes(20_000_000), {"Connection": "close"})  # as urllib does
            assert oversized.getresponse().status == 413
            oversized.close()
            asking = pool.map(ask_until_it_changes, [url] * 4)
            assert is_under_load.wait(60)
            red_model.write(folder, "second", 5.0)
            assert set().union(*asking) == {("first", 20), ("second", 40)}
            _, said = red_model.start("serve", folder, "--port", url.port).communicate(timeout=60)
            assert said.count("\n") == 1 and "Give another --host or --port" in said
        finally:
            lines.ask_to_stop(process)
        assert process.wait(30) == 0 and all("Recent images" in line for line in process.stderr)
