"""`offnorm-runtime serve` under load, on loopback: lost requests, memory, and its rate beside a batch's.

    python benchmarks/server.py ONNX_FOLDER IMAGES [--seconds 300] [--clients 16]

After the timed part, the clients go on while a new model arrives, and then a broken one.
"""

import argparse
import concurrent.futures
import contextlib
import dataclasses
import http.client
import itertools
import json
import pathlib
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator

import numpy as np
import psutil
from common import show

from offnorm.runtime.batch import batch_job
from offnorm.runtime.model import onnx_model

HOST = "127.0.0.1"
MOST_IMAGES = 64
MOST_REQUESTS = 1_000_000  # for each client
CHANGE_S = 60  # the longest that a change of model may take


@dataclasses.dataclass
class Pace:
    images_per_s: float
    cpu_ms: float  # for an image


@dataclasses.dataclass
class Replies:
    seconds: list[float] = dataclasses.field(default_factory=list)  # of each request that got its score
    lost: list[str] = dataclasses.field(default_factory=list)


def in_a_batch(folder: str, images: list[bytes], seconds: float) -> Pace:
    model = onnx_model.load(folder)
    model.predict(images[:2])
    began, used = time.perf_counter(), time.process_time()
    fed = itertools.takewhile(lambda _: time.perf_counter() < began + seconds, itertools.cycle(images))
    count = sum(1 for _ in model.stream(fed))
    return Pace(count / (time.perf_counter() - began), 1000 * (time.process_time() - used) / count)


@contextlib.contextmanager
def clients(port: int, images: list[bytes], count: int) -> Iterator[Replies]:
    """Each sends its next image as soon as it has a reply, for as long as the block lasts."""
    replies, stop = Replies(), threading.Event()

    def ask(first: int) -> None:
        connection = http.client.HTTPConnection(HOST, port, timeout=120)
        for image in itertools.islice(itertools.cycle(images), first, first + MOST_REQUESTS):
            began = time.perf_counter()
            try:
                connection.request("POST", "/predict", image)
                float(json.load(connection.getresponse())["score"])
                replies.seconds.append(time.perf_counter() - began)
            except (OSError, http.client.HTTPException, KeyError, ValueError) as error:
                replies.lost.append(repr(error))
                connection.close()
                stop.wait(0.1)
            if stop.is_set():
                return

    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        running = pool.map(ask, range(count))
        try:
            yield replies
        finally:
            stop.set()
        list(running)


def wait_for_metric(port: int, name: str) -> bool:
    for _ in range(CHANGE_S * 2):
        time.sleep(0.5)
        with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=30)) as connection:
            connection.request("GET", "/metrics")
            if f"{name} 1.0" in connection.getresponse().read().decode():
                return True
    return False


def under_load(server: psutil.Process, port: int, images: list[bytes], args: argparse.Namespace, alone: Pace) -> None:
    began, used, memory = time.perf_counter(), sum(server.cpu_times()[:2]), []
    with clients(port, images, args.clients) as replies:
        for _ in range(100):
            time.sleep(args.seconds / 100)
            memory.append(server.memory_info().rss >> 20)
    rate = len(replies.seconds) / (time.perf_counter() - began)
    show(
        "server",
        answered=len(replies.seconds),
        lost=len(replies.lost),
        images_per_s=round(rate, 1),
        batch_images_per_s=round(alone.images_per_s, 1),
        share_of_batch_rate=round(rate / alone.images_per_s, 2),
        cpu_ms=round(1000 * (sum(server.cpu_times()[:2]) - used) / len(replies.seconds), 1),
        batch_cpu_ms=round(alone.cpu_ms, 1),
        median_and_99th_ms=np.round(np.quantile(replies.seconds, [0.5, 0.99]) * 1000).tolist(),
        peak_mib_in_each_fifth=np.reshape(memory, (5, -1)).max(1).tolist(),
    )


def through_changes(port: int, images: list[bytes], count: int, versions: pathlib.Path) -> None:
    with clients(port, images, count) as replies:
        shutil.copytree(versions / "1", versions / "2")
        taken_up = wait_for_metric(port, "offnorm_models_taken_up_total")
        shutil.copytree(versions / "1", versions / "3", ignore=shutil.ignore_patterns("model.onnx"))
        (versions / "3/model.onnx").write_bytes(b"broken")
        refused = wait_for_metric(port, "offnorm_models_refused_total")
    show("new models", taken_up=taken_up, broken_refused=refused, answered=len(replies.seconds), lost=len(replies.lost))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("images")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--batch-seconds", type=float, default=20)
    parser.add_argument("--clients", type=int, default=16)
    args = parser.parse_args()
    images = [pathlib.Path(path).read_bytes() for path in batch_job.expand([args.images])[:MOST_IMAGES]]
    alone = in_a_batch(args.model, images, args.batch_seconds)
    with tempfile.TemporaryDirectory() as versions:
        shutil.copytree(onnx_model.folders(args.model)[0], f"{versions}/1")
        command = [sys.executable, "-m", "offnorm.runtime", "serve", versions, "--host", HOST, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout is not None
                port = int(server.stdout.readline().rpartition(":")[2].partition("/")[0])
                under_load(psutil.Process(server.pid), port, images, args, alone)
                through_changes(port, images, args.clients, pathlib.Path(versions))
            finally:
                server.terminate()
                server.communicate()


if __name__ == "__main__":
    main()
