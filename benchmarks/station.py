"""`offnorm-runtime station` over many triggers with faults injected: wrong results, added time, and memory.

    python benchmarks/station.py [--triggers 10000]
    python benchmarks/station.py --model ONNX_FOLDER --images IMAGES [--pixel-mm 0.1]

The first form has two cameras and the tests' stand-in model, and needs Linux and Mosquitto. The second only times a
real model. Both play the PLC over Modbus TCP on loopback, and ask for the operator's page as a browser does.
"""

import argparse
import collections
import contextlib
import dataclasses
import json
import pathlib
import resource
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator

import httpx
import numpy as np
import psutil
import yaml

sys.path.insert(0, str(pathlib.Path(__file__).parents[1]))

from offnorm.runtime.line import repeating
from offnorm.runtime.station import modbus, record
from offnorm.runtime.station.parts import Result, Verdict
from tests import lines, red_model
from tests.station import rig

SIDE = 256
CYCLES = {"top": 499, "side": 251}  # frames in each camera's folder
FROZEN, DAMAGED = 100, 200  # the places of such frames in the top camera's
TIMEOUT_S, QUEUE, BURST = 1.0, 8, 16
POLL_S = 0.0005


@dataclasses.dataclass
class Asked:
    """A part as the PLC knows it. `place` counts from the station's last start, and tells which frames it is due."""

    place: int
    verdict: int | None = None
    ms: float | None = None  # None if it was not asked for alone, of a running station
    fault: str = ""


def spot_of(camera: str, place: int) -> int:
    """The red of the frame's defect, and so ten times its score. It is 0 for a good one."""
    place %= CYCLES[camera]
    place -= (camera, place) == ("top", FROZEN)
    return 130 + place % 120 if place % 17 == 3 else 0


def write_frames(folder: pathlib.Path) -> None:
    for camera, count in CYCLES.items():
        (folder / camera).mkdir()
        for place in range(count):
            seed, red = place - ((camera, place) == ("top", FROZEN)), spot_of(camera, place)
            data = red_model.file(seed, spot=6 * bool(red), red=red, side=SIDE, kind="BMP")
            (folder / camera / f"{place}.bmp").write_bytes(data[:99] if (camera, place) == ("top", DAMAGED) else data)


class Line:
    """The station's process, with its PLC and a browser."""

    def __init__(self, file: pathlib.Path) -> None:
        self.file, self.parts, self.fault = file, {}, ""
        self.memory: list[tuple[int, float]] = []  # places since the last start, and MB
        self.start()

    def start(self) -> None:
        self.stack, self.place, self._shown = contextlib.ExitStack(), 0, ""
        self.process, self.plc, address = self.stack.enter_context(rig.command(self.file))
        self._page = self.stack.enter_context(httpx.Client(base_url=address))
        self.stack.enter_context(repeating.every(0.3, self._look, "a browser"))

    def _look(self) -> None:
        with contextlib.suppress(httpx.HTTPError):
            self._shown = (self._page.get("/state", params={"shown": self._shown}).json()["last"] or {}).get("key", "")

    def ask(self) -> int:
        number = len(self.parts) + 1
        self.parts[number] = Asked(self.place, fault=self.fault)
        self.place += 1
        self.plc.ask(number)
        return number

    def hear(self, number: int, at: int = modbus.NUMBER) -> None:
        deadline = time.monotonic() + 60
        while (pair := self.plc.registers(at + 2)[at:])[0] != number or not pair[1]:
            assert time.monotonic() < deadline, f"part {number} got no result"
            time.sleep(POLL_S)
        self.parts[number].verdict = pair[1]

    def inspect(self, count: int = 1) -> None:
        for _ in range(count):
            began = time.perf_counter()
            self.hear(number := self.ask())
            self.parts[number].ms = 1000 * (time.perf_counter() - began)
            if self.place % 100 == 0:
                self.memory.append((self.place, psutil.Process(self.process.pid).memory_info().rss / 1e6))

    def until_ready(self) -> None:
        before = self.plc.registers()[modbus.HEARTBEAT]
        lines.until(lambda: self.plc.registers()[modbus.HEARTBEAT] != before, 60)


class Faults:
    """Each public method injects one, and ends it."""

    def __init__(self, line: Line, port: int, stack: contextlib.ExitStack) -> None:
        self._line, self._folder, self._port, self._stack = line, line.file.parent, port, stack
        self._broker, self._version = stack.enter_context(rig.broker(self._folder, port)), 1

    def lost_camera(self) -> None:
        # A folder that is gone as it is rewound starts late, which this PLC's own count could not follow.
        while not 0 < self._line.place % CYCLES["side"] < CYCLES["side"] - 20:
            self._line.inspect()
        with self._during("camera"):
            (self._folder / "side").rename(self._folder / "away")
            self._line.inspect(20)
            (self._folder / "away").rename(self._folder / "side")

    def lost_broker(self) -> None:
        self._broker.kill()
        self._broker.wait()
        self._line.inspect(100)
        self._broker = self._stack.enter_context(rig.broker(self._folder, self._port))

    def full_disk(self) -> None:
        limits = resource.prlimit(self._line.process.pid, resource.RLIMIT_FSIZE)
        with self._during("disk"):
            resource.prlimit(self._line.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
            self._line.inspect(20)
            resource.prlimit(self._line.process.pid, resource.RLIMIT_FSIZE, limits)
            self._line.until_ready()

    def new_model(self) -> None:
        self._version += 1
        red_model.write(self._folder / "draft", f"model {self._version}").rename(self._next_folder())

    def another_products_model(self) -> None:
        """It rejects every part, and was trained on darker images."""
        self._version += 1
        card = red_model.write(self._folder / "draft", "foreign", divisor=1) / "assets.extra/offnorm.json"
        stored = json.loads(card.read_text())
        stored["properties"]["brightness"] = [0.01]
        card.write_text(json.dumps(stored))
        (self._folder / "draft").rename(self._next_folder())

    def burst(self) -> None:
        self._line.fault = "burst"
        numbers = [self._line.ask() for _ in range(BURST)]
        self._line.fault = ""
        for number in numbers:
            self._line.hear(number, modbus.HISTORY + 2 * (number % modbus.HISTORY_PARTS))

    def stall(self) -> None:
        with self._during("stall"):
            number = self._line.ask()
            self._line.process.send_signal(signal.SIGSTOP)
            time.sleep(1.2 * TIMEOUT_S)
            self._line.process.send_signal(signal.SIGCONT)
            self._line.hear(number)

    def kill(self) -> None:
        with self._during("kill"):
            self._line.ask()
            self._line.process.kill()
            self._line.stack.close()
            self._line.start()

    def _next_folder(self) -> pathlib.Path:
        return self._folder / "model" / str(self._version)

    @contextlib.contextmanager
    def _during(self, fault: str) -> Iterator[None]:
        self._line.fault = fault
        yield
        self._line.fault = ""


def schedule(faults: Faults) -> list[tuple[float, Callable[[], None]]]:
    """By the share of the run. The kills come at its ends, so that one process runs long enough to show its memory."""
    kinds = [faults.lost_camera, faults.new_model, faults.lost_broker, faults.full_disk, faults.burst]
    kinds += [faults.another_products_model, faults.stall]
    between = list(zip(np.linspace(0.06, 0.93, 3 * len(kinds)), 3 * kinds, strict=True))
    return [(0.02, faults.kill), (0.04, faults.kill), *between, (0.98, faults.kill)]


def mistakes(asked: Asked, result: Result) -> Iterator[str]:
    spots = {camera: spot_of(camera, asked.place) for camera in CYCLES}
    is_spoilt = asked.place % CYCLES["top"] in (FROZEN, DAMAGED) or asked.fault in ("camera", "disk")
    due = Verdict.UNINSPECTED if is_spoilt else Verdict.BAD if any(spots.values()) else Verdict.GOOD
    if asked.verdict not in (None, result.verdict):
        yield "the PLC and the record differ"
    if result.verdict is Verdict.GOOD and due is not Verdict.GOOD:
        yield "a part was wrongly called good"
    elif result.verdict is not due and not (asked.fault and result.verdict is Verdict.UNINSPECTED):
        yield "another verdict than was due"
    for view in result.views:
        has_other_score = spots[view.camera] and view.score and round(10 * view.score) != spots[view.camera]
        if view.frame not in ("", f"{asked.place % CYCLES[view.camera]}.bmp") or has_other_score:
            yield "a part got another's result"
        if view.model == "foreign":
            yield "another product's model was used"


def tell_times(line: Line, results: dict[int, Result]) -> None:
    model_ms = {number: max((view.model_ms or 0 for view in one.views), default=0) for number, one in results.items()}
    added = [asked.ms - model_ms[number] for number, asked in line.parts.items() if asked.ms is not None]
    median, high, most = np.percentile(added, [50, 99, 100])
    print(f"The model takes {np.median(list(model_ms.values())):.1f} ms in the median.")
    print(f"From the PLC's write to its read, {len(added):,} parts took longer than that by {median:.1f} ms in the")
    print(f"median, {high:.1f} ms at the 99th percentile, and {most:.1f} ms at most.")


def results_in(folder: pathlib.Path, line: Line) -> dict[int, Result]:
    line.process.terminate()
    line.process.wait()
    line.stack.close()
    found = list(record.read(str(folder / "results")))
    assert [result.number for result in found] == list(line.parts), "the record lacks a part, or has one twice"
    return {result.number: result for result in found}


def write_file(folder: pathlib.Path, **settings: object) -> pathlib.Path:
    least = {"out": "results", "modbus": {"port": 0}, "page": {"port": 0}}
    (folder / "station.yaml").write_text(yaml.safe_dump(least | settings))
    return folder / "station.yaml"


def with_faults(folder: pathlib.Path, triggers: int) -> int:
    write_frames(folder)
    red_model.write(folder / "model/1")
    port, cameras = rig.free_port(), {name: {"source": name, "model": "model", "repeat": True} for name in CYCLES}
    file = write_file(folder, cameras=cameras, mqtt={"port": port}, timeout=TIMEOUT_S, queue=QUEUE, quota=5, threads=1)
    with contextlib.ExitStack() as stack:
        line = Line(file)
        stack.callback(lambda: line.stack.close())
        for share, inject in schedule(Faults(line, port, stack)):
            line.inspect(round(share * triggers) - len(line.parts))
            inject()
        memory = line.memory.copy()
        line.inspect(triggers - len(line.parts))
        results = results_in(folder, line)
    wrong = collections.Counter(one for number, asked in line.parts.items() for one in mistakes(asked, results[number]))
    verdicts = collections.Counter(result.verdict.words for result in results.values())
    models = {view.model for result in results.values() for view in result.views} - {""}
    failed = collections.Counter(
        asked.fault or "frame" for number, asked in line.parts.items() if results[number].verdict is Verdict.UNINSPECTED
    )
    print(f"{len(results):,} parts, each with one row, by {len(models)} models: {dict(verdicts)}.")
    print(f"Not inspected, by the fault: {dict(failed)}. Mistakes: {dict(wrong) or 'none'}.")
    tell_times(line, results)
    longest = memory[max(at for at, (place, _) in enumerate(memory) if place == 100) :]
    print("Memory:", ", ".join(f"{mb:.0f} MB after {place:,}" for place, mb in longest[9::10]), "parts.")
    return bool(wrong)


def with_a_real_model(folder: pathlib.Path, args: argparse.Namespace) -> int:
    top = {"source": str(args.images.absolute()), "model": str(args.model.absolute()), "repeat": True}
    line = Line(write_file(folder, cameras={"top": top | ({"pixel_mm": args.pixel_mm} if args.pixel_mm else {})}))
    with line.stack:
        line.inspect(args.triggers or 300)
        tell_times(line, results_in(folder, line))
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--triggers", type=int, help="default: 10,000, or 300 with --model")
    parser.add_argument("--model", type=pathlib.Path)
    parser.add_argument("--images", type=pathlib.Path)
    parser.add_argument("--pixel-mm", type=float)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.model:
            return with_a_real_model(pathlib.Path(folder), args)
        return with_faults(pathlib.Path(folder), args.triggers or 10_000)


if __name__ == "__main__":
    sys.exit(main())
