"""A station's file, and its unit for systemd."""

import datetime
import pathlib
import re
import socket
import subprocess
import sys

import pytest

from offnorm import OffnormError
from offnorm.pipeline.commands import demo
from offnorm.runtime.station import settings_file, unit
from tests import red_model, stand_in, support
from tests.station import rig
from tests.station.rig import Rig

LEAST = """\
out: results
cameras:
  top: {source: frames, model: model}    # a folder is replayed by name
modbus: {port: 0}
page: {port: 0}
"""
TOP = "model: model"
NESTED_ALIASES = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{name}: &{name} [{', '.join([f'*{before}'] * 9)}]\n" for before, name in zip("abcde", "bcdef", strict=True)
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = rig.write_station(tmp_path_factory.mktemp("station")).parent
    (made / "notes.txt").write_text("no video")
    return made


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("out: results\n", "", "the key 'out' is missing"),
        ("out: results", "out: notes.txt", "out .*notes.txt is a file"),
        ("cameras", "camera", "unknown key 'camera'. Did you mean 'cameras'"),
        ("source", "sorce", "unknown key 'cameras.top.sorce'. Did you mean 'source'"),
        ("top:", "../top:", "'cameras': name the camera '../top'"),
        ("frames", "frame", "cameras.top.source: .*frame does not exist"),
        ("frames", "notes.txt", "cameras.top.source: .* is no video"),
        ("frames", "'usb:front'", "cameras.top.source: write a USB camera as usb:0"),
        ("frames", "'http://me:hunter2@127.0.0.1/a'", "'cameras.top.source' = http://127.0.0.1/a: .* rtsp://"),
        (TOP, "model: modle", "cameras.top.model: The model .*modle does not exist"),
        (TOP, "model: frames", "cameras.top.model: .* holds no model.onnx"),
        (TOP, f"{TOP}, delay: 1", "cameras.top.delay has no effect"),
        (TOP, f"{TOP}, min_length_mm: 1", "'cameras.top': min_length_mm needs pixel_mm"),
        (TOP, f"{TOP}, pixel_mm: 0.1 mm", "'cameras.top.pixel_mm' = 0.1 mm: it should be a valid number"),
        (TOP, f"{TOP}, false_alarm_rate: 5", "'cameras.top.false_alarm_rate' = 5: .* Write 5% or 0.05"),
        ("modbus: {port: 0}", "modbus: {port: 70000}", "'modbus.port' = 70000"),
        ("modbus: {port: 0}", "modbus: 5020", "'modbus' = 5020: it is a section"),
        ("modbus: {port: 0}", "", "set either modbus, .* or every"),
        ("page: {port: 0}", "page: {host: 0.0.0.0}", "page.host 0.0.0.0. Set OFFNORM_TOKEN"),
        ("page:", "mqtt: {topic: 'a/#'}\npage:", "'mqtt.topic' = a/#"),
        ("page:", "mqtt: {host: 'localhost:1883'}\npage:", "'mqtt.host' = localhost:1883"),
        ("page:", "shifts: [06:00, 2pm]\npage:", "'shifts' = 2pm: it should be a time of day"),
        ("page:", "timeout: nan\npage:", "'timeout' = nan"),
        ("page:", "out: other\npage:", "line 5: 'out' is set twice"),
        ("page:", "Out: other\npage:", "set twice"),
        ("  top", "\ttop", "line 3: .* indent with spaces"),
        ("results", r'"C:\data"', r"line 1: .* in single quotes"),
        pytest.param("page:", NESTED_ALIASES + "page:", "too many values", id="aliases"),
        pytest.param("results", "[" * 20_000, "nested too deeply", id="nesting"),
        pytest.param(LEAST, "just words", "it should hold `key: value` lines", id="words"),
    ],
)
def test_a_wrong_file_gets_a_message_that_names_the_key(folder, old, new, message, monkeypatch):
    monkeypatch.delenv("OFFNORM_TOKEN", raising=False)
    (folder / "wrong.yaml").write_text(LEAST.replace(old, new))
    with pytest.raises(OffnormError, match=message) as raised, Rig(folder / "wrong.yaml"):
        pass
    assert "\n" not in str(raised.value) and "hunter2" not in str(raised.value)


def test_a_port_in_use_and_a_missing_library_name_their_key(folder, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for key in ("modbus", "page"):
            text = LEAST.replace(f"{key}: {{port: 0}}", f"{key}: {{port: {taken.getsockname()[1]}}}")
            (folder / "wrong.yaml").write_text(text)
            with pytest.raises(OffnormError, match=rf"{key}\.port"), Rig(folder / "wrong.yaml"):
                pass
    monkeypatch.setitem(sys.modules, "pymodbus", None)
    with pytest.raises(OffnormError, match=r"modbus needs .*runtime\[modbus\]"), Rig(folder / "station.yaml"):
        pass


def test_the_command_says_it_once_and_fails(tmp_path):
    (tmp_path / "station.yaml").write_text(LEAST.replace("page", "paeg"))
    command = [sys.executable, "-m", "offnorm.runtime", "station", tmp_path / "station.yaml"]
    support.one_message(subprocess.run(command, capture_output=True, text=True), "station.yaml", "'paeg'")
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_people_type_and_save_it(tmp_path, encoding):
    typed = (
        "Out: résults\nproduct:\xa0007\nshifts: [6:00, 14:00]\nmodbus:\nmqtt: null\ncameras:\n"
        "  no: &same\n    source: frames\n    model: ../model\n    Pixel-MM: 0,05\n    false_alarm_rate: 1%\n"
        "  2: {<<: *same, source: 'rtsp://127.0.0.1/a'}\n"
    )
    (tmp_path / "station.yaml").write_bytes(typed.replace("\n", "\r\n").encode(encoding))
    found = settings_file.load(str(tmp_path / "station.yaml"))
    assert (found.out, found.product, found.modbus.port, found.mqtt) == (str(tmp_path / "résults"), "007", 5020, None)
    assert found.shifts == [datetime.time(6), datetime.time(14)]
    first, second = found.cameras["no"], found.cameras["2"]
    assert (first.model, first.pixel_mm, first.false_alarm_rate) == (str(tmp_path.parent / "model"), 0.05, 0.01)
    assert second == first.model_copy(update={"source": "rtsp://127.0.0.1/a"})


def test_the_manuals_examples_and_the_demos_file_load_and_the_manual_has_every_key(tmp_path):
    manual = (support.ROOT / "docs/station.md").read_text()
    examples = re.findall(r"^```yml\n(.*?)^```", manual, re.DOTALL | re.MULTILINE)
    assert examples
    for example in [*examples, demo.STATION_FILE]:
        (tmp_path / "station.yaml").write_text(example)
        found = settings_file.load(str(tmp_path / "station.yaml"))
    for section in (type(found), *settings_file._SECTIONS.values()):
        assert [key for key in section.model_fields if not re.search(rf"`(\w+\.)?{key}`", manual)] == []


def test_the_demos_station_exports_once_keeps_its_edits_and_runs(tmp_path, monkeypatch):
    exports = []

    def export(args, terminal):
        assert demo.export.format_of(args) == "onnx" and len(args.check) == 4
        exports.append(red_model.write(pathlib.Path(args.out)))

    monkeypatch.setattr(demo.export, "run", export)
    stand_in.write(tmp_path / "run/model")
    for kind, spot in (("good", 0), ("hole", 3)):
        rig.write_frames(tmp_path / "test" / kind, [spot] * 2)
    for _ in range(2):
        file = pathlib.Path(demo.write_station(str(tmp_path / "run"), str(tmp_path / "test"), None))
        file.write_text(file.read_text().replace("every: 2 ", "page: {port: 0}\nmodbus: {port: 0} "))
    with Rig(file) as line:
        assert sorted(line.plc.inspect(1, 2, 3, 4)) == [rig.GOOD] * 2 + [rig.BAD] * 2 and len(exports) == 1


def test_systemd_accepts_the_unit_and_it_has_the_files_name_whole(tmp_path):
    file = rig.write_station(tmp_path / 'line "1" at 100% $HOME')
    with red_model.start("station", file, "--unit") as process:
        (tmp_path / "offnorm-station.service").write_text(printed := process.stdout.read())
    assert printed == unit.text(str(file)) and r'line \"1\" at 100%% $$HOME/station.yaml"' in printed
    assert '"-m" "offnorm.runtime" "station"' in printed
    verify = [rig.program("systemd-analyze"), "verify", tmp_path / "offnorm-station.service"]
    verified = subprocess.run(verify, capture_output=True, text=True)
    assert verified.returncode == 0 and "offnorm-station" not in verified.stderr
