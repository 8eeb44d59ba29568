"""Videos, streams and GenICam cameras."""

import contextlib
import itertools
import os
import queue
import shutil
import subprocess
import sys
import threading
import time

import cv2
import numpy as np
import pytest

from offnorm.runtime.images import reading
from offnorm.runtime.line import keeping
from offnorm.runtime.station.sources import genicam, stream
from tests import lines, red_model, support
from tests.station import rig
from tests.station.rig import BAD, GOOD, UNINSPECTED, Rig

USB = {"source": "usb:0", "delay": 0.05, "in_view": 60}


class Webcam:
    """In place of OpenCV's capture. Like a driver, it stamps each frame as it takes it, and hands out the oldest."""

    def __init__(self):
        self.spot, self.is_plugged, self.is_frozen, self.flows = 0, True, False, threading.Event()
        self.flows.set()
        self._stop, self._buffer = threading.Event(), queue.Queue()
        threading.Thread(target=self._expose, daemon=True).start()

    def _expose(self):
        for seed in itertools.count():
            if self._stop.wait(0.01):
                return
            stamp = 1000 * time.monotonic()
            self._buffer.put((stamp, red_model.part(0 if self.is_frozen else seed, self.spot)[..., ::-1].copy()))

    def connect(self, *_):
        self._buffer = queue.Queue()
        return self

    def isOpened(self):
        return self.is_plugged

    def grab(self):
        self._stamp, self._pixels = self._buffer.get()
        self.flows.wait()
        return self.is_plugged

    def get(self, what):
        assert what == cv2.CAP_PROP_POS_MSEC
        return self._stamp

    def retrieve(self):
        return True, self._pixels

    def release(self):
        pass


@pytest.fixture
def webcam(monkeypatch):
    made = Webcam()
    monkeypatch.setattr(cv2, "VideoCapture", made.connect)
    monkeypatch.setattr(stream, "SETTLE_S", 0.05)
    monkeypatch.setattr(stream, "SILENT_S", 30)
    yield made
    made._stop.set()


def test_a_frame_that_waited_in_a_buffer_is_never_taken_for_the_part(webcam, tmp_path):
    with Rig(rig.write_station(tmp_path, top=USB)) as line:
        line.ready()
        assert line.plc.inspect(1) == [GOOD]
        webcam.flows.clear()
        lines.until(lambda: webcam._buffer.qsize() > 20)  # all of the good part
        webcam.spot = 3
        line.plc.ask(2)
        waiting = webcam._buffer.qsize()
        lines.until(lambda: webcam._buffer.qsize() > waiting + 20)
        webcam.flows.set()
        assert line.plc.verdict_of(2) == BAD
    assert reading.read(str(line.out / line.results()[1].views[0].image)).pixels[8, 4, 0] == 200


def test_a_frame_that_may_show_the_next_part_is_refused(webcam, tmp_path):
    with Rig(rig.write_station(tmp_path, top=USB | {"delay": 0})) as line:
        line.ready()
        taker = line.station.cameras[0]._taker
        taker.offer((go_on := threading.Event()).wait)
        line.plc.ask(1)
        line.plc.ask(2)
        asked = time.monotonic()
        lines.until(lambda: webcam._stamp / 1000 > asked + 0.01)
        go_on.set()
        assert line.plc.verdict_of(2) == GOOD
        assert line.results()[0].reason == "top: the next part came before this one's frame was taken"


def test_a_trigger_that_waited_while_the_station_was_held_up_gets_no_frame(webcam, tmp_path):
    with Rig(rig.write_station(tmp_path, top=USB | {"in_view": 0.3})) as line:
        line.ready()
        with line.station._loop.plc.__self__._lock:  # which holds up the thread that hears the PLC
            line.plc.client.write_register(0, 1, no_response_expected=True)
            time.sleep(0.4)
        lines.until(lambda: [one for one in line.results() if one.verdict])
        (result,) = line.results()
    assert result.verdict == UNINSPECTED and "the key in_view is 0.3 s" in result.reason


def test_parts_fail_while_a_camera_is_lost_or_frozen_and_it_comes_back_by_itself(webcam, tmp_path):
    webcam.is_plugged = False
    with Rig(rig.write_station(tmp_path, top=USB)) as line:
        for number in (1, 3):
            line.fault("usb:0")
            assert line.plc.inspect(number) == [UNINSPECTED] and not line.has_heartbeat()
            webcam.is_plugged = True
            line.ready()
            assert line.plc.inspect(number + 1) == [GOOD] and line.has_heartbeat()
            webcam.is_plugged = number != 1
        webcam.is_frozen = True
        assert line.plc.inspect(5, 6, 7)[1:] == [UNINSPECTED] * 2
        line.fault("frozen")
        webcam.is_frozen = False
        line.ready()
        assert line.plc.inspect(8) == [GOOD]


def test_a_camera_that_froze_on_a_frame_which_was_never_scored_passes_no_part(webcam, tmp_path):
    webcam.is_frozen = True  # on the frame that is taken to try the connection
    with Rig(rig.write_station(tmp_path, top=USB)) as line:
        line.ready()
        assert line.plc.inspect(1) == [UNINSPECTED] and "frozen" in line.results()[0].reason


def test_a_backlog_at_the_start_and_a_slow_clock_never_make_a_frame_seem_newer():
    clock = stream.Clock()
    assert clock.taken_by(100, 100) is None  # a stream's first frame has no stamp, so its arrival stands for one
    # Two seconds of frames come in a burst, and then each after 0.1 s. The camera's clock loses 100 ppm.
    for taken in np.arange(98, 700, 0.04):
        found = clock.taken_by(max(100 + (taken - 98) / 100, taken + 0.1), (taken - 50) * 0.9999)
        assert found is None or found == pytest.approx(taken + 0.1, abs=1e-3)
    assert found is not None


def test_an_absent_camera_is_a_fault_that_hides_the_password(tmp_path):
    address = f"rtsp://admin:se@cret@127.0.0.1:{rig.free_port()}/live?password=secret"
    cameras = {"ip": {"source": address, "model": "model"}, "usb": {"source": "/dev/video999", "model": "model"}}
    with Rig(rig.write_station(tmp_path, cameras=cameras)) as line:
        assert line.plc.inspect(1) == [UNINSPECTED]
        shown = str(line.state()) + line.page.get("/parts.csv").text
    assert "/live cannot be reached" in shown and "/dev/video999 cannot be reached" in shown and "cret" not in shown


def test_a_video_gives_a_frame_for_each_trigger_in_its_own_colours(tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "belt.avi"), cv2.VideoWriter_fourcc(*"FFV1"), 25, (32, 32))
    for seed, spot in enumerate([0, 3, 0]):
        video.write(red_model.part(seed, spot)[..., ::-1])
    video.release()
    for first, repeat, afterwards in ((1, False, [UNINSPECTED] * 2), (6, True, [GOOD, BAD])):
        with Rig(rig.write_station(tmp_path, top={"source": "belt.avi", "repeat": repeat})) as line:
            assert line.plc.inspect(*range(first, first + 5)) == [GOOD, BAD, GOOD, *afterwards]
    assert line.results()[1].views[0].frame == "frame 2"


def test_rows_with_padding_and_deep_colours_are_kept_whole():
    mosaic = np.pad(np.tile(np.uint16([[4000, 2000], [2000, 100]]), (3, 3)), [(0, 0), (0, 2)])
    frame = genicam.decoded(cv2, mosaic.tobytes(), "BayerRG12", (6, 6), 4, 0.0)
    assert (frame.image == [4000, 2000, 100]).all() and frame.image.shape == (6, 6, 3)
    assert np.array_equal(reading.decode(keeping.as_file(frame.image)).pixels, frame.image)


def with_camera_libraries(**more):
    if not rig.CAMERA_LIBRARIES.exists():
        rig.lacking("build/cameras")
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [support.ROOT, rig.CAMERA_LIBRARIES])), **more}


def test_genicam_cameras_against_their_emulators(tmp_path):
    apart = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    if not shutil.which("unshare") or subprocess.run([*apart, "true"], capture_output=True).returncode:
        pytest.skip("discovery broadcasts, and no network namespace can be made for it")
    command = [*apart, sys.executable, "-m", "tests.station.emulated", tmp_path]
    ran = subprocess.run(command, env=with_camera_libraries(PYLON_CAMEMU="2"), capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


@pytest.mark.thorough
def test_an_rtsp_camera_in_h264_through_mediamtx(tmp_path, monkeypatch):
    if not (mediamtx := shutil.which("mediamtx")):
        pytest.skip("mediamtx is not installed")
    with_camera_libraries()
    monkeypatch.syspath_prepend(rig.CAMERA_LIBRARIES)
    port, scene = rig.free_port(), {"spot": 0}
    address = f"rtsp://127.0.0.1:{port}/belt"
    off = "".join(f"{name}: false\n" for name in ("rtmp", "hls", "webrtc", "srt"))
    own = f"rtspAddress: 127.0.0.1:{port}\nrtspTransports: [tcp]\n{off}paths:\n  belt:\n"
    (tmp_path / "mediamtx.yml").write_text(own)
    with Rig(rig.write_station(tmp_path, top={"source": address, "in_view": 60})) as line:
        for first in (1, 21):
            line.fault(address)
            assert line.plc.inspect(first) == [UNINSPECTED]
            with rig.server(port, mediamtx, tmp_path / "mediamtx.yml", cwd=tmp_path), filming(address, scene):
                line.ready()
                for number in range(first + 1, first + 11):
                    scene["spot"] = 12 * (number % 2)
                    assert line.plc.inspect(number) == [BAD if number % 2 else GOOD]


@contextlib.contextmanager
def filming(address, scene):
    """Publishes the scene as an IP camera would, with frames that reach the network 0.2 s after they were taken."""
    import av

    def film():
        with av.open(address, "w", "rtsp", {"rtsp_transport": "tcp"}) as sink:
            video = sink.add_stream("libx264", 25, {"tune": "zerolatency", "g": "10", "crf": "10"}, width=64, height=64)
            began, on_the_way = time.monotonic(), []
            for number in itertools.count():
                if stop.wait(began + number / 25 - time.monotonic()):
                    return
                frame = av.VideoFrame.from_ndarray(red_model.part(number, scene["spot"], side=64), "rgb24")
                frame.pts = number
                on_the_way.append(video.encode(frame))
                if len(on_the_way) > 5:
                    sink.mux(on_the_way.pop(0))

    stop = threading.Event()
    (thread := threading.Thread(target=film)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
