"""Buckets, on a real S3 server on loopback."""

import collections
import http.server
import os
import random
import threading
import uuid

import numpy as np
import pytest
import seaweed
import tifffile

from offnorm import OffnormError, storage
from offnorm.base import files, limits
from offnorm.base.errors import UnreadableError
from offnorm.config.data import DataSettings
from offnorm.data import listing
from offnorm.slides.reading import opening
from offnorm.storage import s3
from tests import support


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with seaweed.server(tmp_path_factory.mktemp("seaweedfs")) as address:
        yield address


@pytest.fixture
def bucket(request, server, monkeypatch):
    """An empty one."""
    scheme, name = getattr(request, "param", "s3"), f"b{uuid.uuid4().hex}"
    seaweed.point_at(server, scheme, monkeypatch)
    other_client().create_bucket(Bucket=name)
    return f"{scheme}://{name}"


def other_client():
    return seaweed.client(os.environ.get("MINIO_ENDPOINT") or os.environ["AWS_ENDPOINT_URL_S3"])


def keys_in(bucket):
    pages = other_client().get_paginator("list_objects_v2").paginate(Bucket=bucket.partition("://")[2])
    return [entry["Key"] for page in pages for entry in page.get("Contents", ())]


def test_files_behave_as_local_ones(bucket, tmp_path):
    names = ["a/1.png", "a/10/x y+é[1].png", "a.b/2.png", "a/.hidden/3.png", "out/.offnorm", "out/maps/4.png", "empty"]
    answers = []
    for root in (str(tmp_path), f"{bucket}/top"):
        for name in names:
            files.write(f"{root}/{name}", "" if name == "empty" else name * 3)
        with pytest.raises(ZeroDivisionError), files.writing(f"{root}/half") as file:
            file.write(b"half")
            raise ZeroDivisionError
        walked = [path.removeprefix(root) for path in files.walk(root, ".offnorm")]
        with files.opened(f"{root}/a.b/2.png") as file:
            parts = (file.seek(-4, os.SEEK_END), file.read(2), file.seek(1), file.read(3), file.read())
        files.rename(f"{root}/a/10", f"{root}/a/2")
        files.remove(f"{root}/a/1.png")
        with pytest.raises(FileNotFoundError):
            files.read(f"{root}/a/1.png")
        asked = ["a", "a/", "a/1", "a/1.png", "a/10/x y+é[1].png", "a/2/x y+é[1].png", "empty", "half"]
        kinds = [(files.exists(f"{root}/{name}"), files.is_folder(f"{root}/{name}")) for name in asked]
        answers.append(
            (walked, parts, kinds, files.names(root), files.names(f"{root}/no"), files.read(f"{root}/empty"))
        )
    assert answers[0] == answers[1]
    assert answers[0][0] == ["/a/1.png", "/a/10/x y+é[1].png", "/a.b/2.png", "/empty"]
    assert files.is_folder(bucket) and not files.exists(f"{bucket}-absent/data")


def test_what_another_program_writes_is_seen_and_its_folder_marks_are_not(bucket):
    name = bucket.partition("://")[2]
    files.write(f"{bucket}/a/1.png", "x")
    assert files.names(f"{bucket}/a") == ["1.png"] and not files.exists(f"{bucket}/a/b/2.png")
    for key in ("a/", "a/b/", "a/b/2.png"):
        other_client().put_object(Bucket=name, Key=key, Body=b"" if key.endswith("/") else b"x")
    assert files.names(f"{bucket}/a") == ["1.png", "b"] and files.names(f"{bucket}/a/1.png") == []
    assert list(files.walk(f"{bucket}/a")) == [f"{bucket}/a/1.png", f"{bucket}/a/b/2.png"]
    files.remove(f"{bucket}/a")
    assert not keys_in(bucket) and not files.exists(f"{bucket}/a/b/2.png")


@pytest.mark.thorough
def test_a_large_file_goes_in_pieces_and_a_local_fault_stays_local(bucket, tmp_path):
    content = random.Random(0).randbytes(2 * s3.UPLOAD_PIECE + 5)
    files.write(f"{bucket}/large", content)
    files.rename(f"{bucket}/large", f"{bucket}/moved")
    files.copy(f"{bucket}/moved", str(tmp_path / "copy"))
    assert (tmp_path / "copy").read_bytes() == content and keys_in(bucket) == ["moved"]
    with pytest.raises(FileExistsError) as failed:
        files.copy(f"{bucket}/moved", str(tmp_path / "copy/inside"))
    assert failed.value.filename == str(tmp_path / "copy")


def test_a_slide_is_told_by_its_directories(bucket):
    with files.writing(f"{bucket}/a.tiff") as file, tifffile.TiffWriter(file) as tiff:
        for side in (512, 256):
            tiff.write(np.zeros((side, side, 3), np.uint8), tile=(256, 256))
    assert opening.is_pyramid(f"{bucket}/a.tiff")


def test_listing_data_takes_no_call_for_each_file(bucket, data):
    files.copy(str(data), f"{bucket}/data")
    calls, events = collections.Counter(), storage.store_for(bucket)._s3.s3.meta.events

    def count(model, **_):
        calls[model.name] += 1

    def fingerprints():
        found = listing.list_data(f"{bucket}/data", DataSettings())
        return listing.training_fingerprint(found, DataSettings()), listing.eval_fingerprint(found)

    events.register("before-call.s3", count)
    before = fingerprints()
    events.unregister("before-call.s3", count)
    assert 0 < calls.total() < 10, calls
    changed = next(files.walk(f"{bucket}/data/train"))
    name, _, key = changed.partition("://")[2].partition("/")
    other_client().put_object(Bucket=name, Key=key, Body=support.encoded(support.noise(0)))
    after = fingerprints()
    assert (after[0] != before[0], after[1] == before[1]) == (True, True)


@pytest.mark.parametrize("bucket", ["minio"], indirect=True)
def test_wrong_keys_and_a_missing_address_are_named(bucket, monkeypatch):
    monkeypatch.setenv("MINIO_SECRET_KEY", "wrong")
    for ask in (files.exists, files.is_folder, files.names, lambda path: files.write(path, "x")):
        with pytest.raises(PermissionError, match="refuses these S3 keys"):
            ask(f"{bucket}/serving")
    monkeypatch.delenv("MINIO_ENDPOINT")
    with pytest.raises(OffnormError, match="Set MINIO_ENDPOINT"):
        files.exists(bucket)


CONTENT = bytes(range(256)) * 400


class Breaking(http.server.BaseHTTPRequestHandler):
    """Has one object, and hangs up halfway through its server's first `breaks` downloads."""

    def do_HEAD(self):
        self.begin(200, len(CONTENT))

    def do_GET(self):
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        body = CONTENT[first : last + 1]
        self.server.downloads += 1
        self.begin(206, len(body))
        self.wfile.write(body[: len(body) // 2] if self.server.downloads <= self.server.breaks else body)

    def begin(self, status, length):
        self.send_response(status)
        self.send_header("Content-Length", length)
        self.send_header("Last-Modified", self.date_time_string(0))
        self.send_header("ETag", '"1"')
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def breaking(monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Breaking) as server:
        server.downloads = 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        seaweed.point_at(f"http://127.0.0.1:{server.server_port}", "s3", monkeypatch)
        yield server
        server.shutdown()


def test_a_download_that_breaks_midway_is_tried_again(breaking):
    breaking.breaks = 2
    assert limits.read_bounded("s3://bucket/a.png", limits.IMAGE_BYTES) == CONTENT
    assert breaking.downloads == 3


def test_a_copy_that_breaks_midway_is_tried_again(breaking, tmp_path):
    """As records and models are fetched."""
    breaking.breaks = 2
    files.copy("s3://bucket/a.gz", str(tmp_path / "a.gz"))
    assert (tmp_path / "a.gz").read_bytes() == CONTENT and breaking.downloads == 3


def test_one_that_always_breaks_gives_a_reason_and_no_half(breaking):
    breaking.breaks = 100
    with pytest.raises(UnreadableError, match=r"the file cannot be read .+payload"):
        limits.read_bounded("s3://bucket/a.png", limits.IMAGE_BYTES)


def test_missing_keys_and_a_malformed_address_are_named(breaking, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(OffnormError, match=r"s3://bucket/a\.png needs keys"):
        files.exists("s3://bucket/a.png")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "127.0.0.1:9")
    with pytest.raises(OffnormError, match="an address starts with http"):
        files.exists("s3://bucket/a.png")
