"""GenICam cameras' emulators. Discovery broadcasts, so `test_cameras` runs this in a network namespace of its own."""

import contextlib
import pathlib
import sys
import time

import numpy as np
import psutil
from PIL import Image

from offnorm.runtime.station import camera as cameras
from offnorm.runtime.station import settings_file
from offnorm.runtime.station.camera import Camera
from offnorm.runtime.station.models import Models
from offnorm.runtime.station.parts import Trigger, Verdict
from offnorm.runtime.station.settings import CameraSettings
from offnorm.runtime.station.sources import choosing
from offnorm.runtime.station.sources.base import CameraError
from tests import lines, red_model

EMULATED = "basler:0815-0001"


def now():
    return Trigger(0, time.monotonic(), time.monotonic() + 60)


def opened(source, driver=None, **features):
    own = {"driver": driver} if driver else {}
    camera = choosing.source_for("top", CameraSettings(source=source, model="m", features=features, **own), 60)
    try:
        camera.open()
    except CameraError:
        camera.close()
        raise
    return contextlib.closing(camera)


def refusal(*source, **features):
    try:
        with opened(*source, **features):
            return ""
    except CameraError as error:
        return str(error)


def showing(path, side=32):
    size = {"Width": str(side), "Height": str(side)}
    return size | {"TestImageSelector": "Off", "ImageFileMode": "On", "ImageFilename": str(path)}


def formats(folder):
    Image.new("RGB", (32, 32), (200, 100, 40)).save(folder / "orange.png")
    for name in ("BayerRG8", "BayerGR8", "BayerGB8", "BayerBG8", "BayerRG12", "BayerGB16", "RGB8Packed", "BGR8Packed"):
        with opened(EMULATED, **showing(folder / "orange.png"), PixelFormat=name) as camera:
            pixels = camera.take(now()).in_eight_bits()
        assert pixels.shape == (32, 32, 3) and np.abs(pixels[16, 16] - [200, 100, 40]).max() <= 1, (
            name,
            pixels[16, 16],
        )
    Image.new("L", (32, 32), 100).save(folder / "grey.png")
    for bits in (8, 10, 12, 16):
        with opened(EMULATED, **showing(folder / "grey.png"), PixelFormat=f"Mono{bits}") as camera:
            frame = camera.take(now())
        assert (
            frame.image.shape == (32, 32, 1)
            and frame.image[0, 0, 0] >> (bits - 8) == 100 == frame.in_eight_bits().max()
        )
    assert "BGRA8Packed is not read" in refusal(EMULATED, PixelFormat="BGRA8Packed")
    assert "refuses Gian = 1" in refusal(EMULATED, Gian="1")
    assert "7 was not found. The cameras here are 0815-0000, 0815-0001" in refusal("basler:7")
    assert "no serial number" in refusal("basler:")


def a_frame_from_before_the_trigger_is_dropped(folder):
    (folder / "greys").mkdir()
    for level in range(1, 6):
        Image.new("L", (32, 32), 10 * level).save(folder / f"greys/{level}.png")
    with opened(EMULATED, **showing(folder / "greys"), PixelFormat="Mono8") as camera:
        assert camera.take(now()).image[0, 0, 0] == 10
        camera.device.WaitForFrameTriggerReady(60_000)
        camera.device.ExecuteSoftwareTrigger()
        lines.until(lambda: camera.device.NumReadyBuffers.Value)
        assert camera.take(now()).image[0, 0, 0] == 30


def an_unplugged_camera_fails_parts_and_comes_back(folder):
    (folder / "parts").mkdir()
    for number in range(4):
        (folder / f"parts/{number}.png").write_bytes(red_model.file(number, spot=6 * (number % 2 == 0)))
    features = showing(folder / "parts") | {"PixelFormat": "BayerRG12"}
    top = {"source": EMULATED, "model": str(red_model.write(folder / "model")), "features": features}
    top["in_view"] = 60
    (folder / "station.yaml").write_text(str({"out": "out", "every": 1, "cameras": {"top": top}}))
    settings = settings_file.load(str(folder / "station.yaml"))
    source = choosing.source_for("top", settings.cameras["top"], 60)
    camera = Camera("top", source, Models("top", settings), settings)

    def verdicts(count):
        return [camera.ask(now()).result(60).view.verdict for _ in range(count)]

    with camera.running():
        lines.until(lambda: not camera.status.faults)
        assert verdicts(2) == [Verdict.GOOD, Verdict.BAD]  # the first frame was the probe's
        source.device.ForceFailedBufferCount.Value = 1
        source.device.ForceFailedBuffer.Execute()
        assert "arrived incomplete" in camera.ask(now()).result(60).view.reason
        cameras.RETRY_S = 3600
        source.device.FirePnPCallback.Execute()
        lines.until(lambda: camera.status.faults)
        assert "unplugged" in camera.status.faults[0] and verdicts(1) == [Verdict.UNINSPECTED]
        cameras.RETRY_S = camera._next_try = 0
        lines.until(lambda: not camera.status.faults)
        assert set(verdicts(2)) == {Verdict.GOOD, Verdict.BAD}


def another_makers_driver():
    """The GenICam standard's own example driver has three cameras without a trigger, each with a bouncing ball."""
    import genicam

    driver = str(pathlib.Path(genicam.__file__).parent / "viky.cti")
    with opened("genicam:1", driver, PixelFormat="Mono8", Width="256") as camera:
        frame = camera.take(trigger := now())
        assert frame.image.shape[1:] == (256, 1) and np.ptp(frame.image) and frame.taken_by > trigger.at
        with opened("genicam:2", driver, PixelFormat="Mono8") as second:
            camera.check()
            assert second.take(now()).image.any() and camera.take(now()).image.any()
        assert "The cameras here are 0, 1, 2" in refusal("genicam:7", driver)
        try:
            camera.take(now())
        except CameraError:
            camera.close()
            camera.open()
        else:
            raise AssertionError("the search for a camera left the others open")
        assert camera.take(now()).image.any()


if __name__ == "__main__":
    assert not any(link.isup for link in psutil.net_if_stats().values())
    formats(pathlib.Path(sys.argv[1]))
    a_frame_from_before_the_trigger_is_dropped(pathlib.Path(sys.argv[1]))
    another_makers_driver()
    an_unplugged_camera_fails_parts_and_comes_back(pathlib.Path(sys.argv[1]))
