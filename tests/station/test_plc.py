"""What the PLC and the broker get."""

import contextlib
import json
import re
import resource
import subprocess
import sys
import threading

import psutil
import pytest

from tests import lines, red_model, support
from tests.station import rig
from tests.station.rig import BAD, CHECK, GOOD, NONE, UNINSPECTED, Rig


def mbpoll(port, *options, write=()):
    command = [rig.program("mbpoll"), "-0", "-1", "-o", "10", "-p", str(port), *options, "127.0.0.1", *map(str, write)]
    return subprocess.run(command, capture_output=True, text=True)


def polled(port):
    return [int(value) for value in re.findall(r"^\[\d\]:\s+(\d+)", mbpoll(port, "-r", "0", "-c", "4").stdout, re.M)]


def test_the_command_with_mbpoll_and_mosquitto_through_a_full_disk_and_a_kill(tmp_path):
    port = rig.free_port()
    file = rig.write_station(tmp_path, [0, 3, 0, 0, 0], mqtt={"port": port}, product="cap")
    with rig.broker(tmp_path, port), rig.subscribed(port) as message, rig.command(file) as (process, plc, _):
        assert message("status") == {"state": "ready", "faults": [], "notices": []}
        for number, verdict in ((7, GOOD), (40000, BAD)):
            assert mbpoll(plc.port, "-r", "0", "-a", "17", write=[number]).returncode == 0
            lines.until(lambda: polled(plc.port)[:3] == [number, number, verdict])  # noqa: B023
            sent = message("result")
            assert (sent["part"], sent["code"], sent["product"]) == (number, verdict, "cap")
        assert (sent["verdict"], sent["rejected_by"], sent["cameras"][0]["threshold"]) == ("bad", ["top"], 11.5)
        assert "Illegal data address" in mbpoll(plc.port, "-r", "2", write=[GOOD]).stderr
        assert "Illegal data address" in mbpoll(plc.port, "-r", "0", write=[9, 9, GOOD]).stderr
        assert "Illegal function" in mbpoll(plc.port, "-t", "0", "-r", "0", write=[1]).stderr
        assert polled(plc.port)[:3] == [40000, 40000, BAD]
        listening = [one.laddr.ip for one in psutil.Process(process.pid).net_connections() if one.status == "LISTEN"]
        assert listening == ["127.0.0.1"] * 2

        if sys.platform == "linux":
            limits = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
            assert plc.inspect(8) == [UNINSPECTED]
            assert "record cannot be written" in next(filter(None, iter(lambda: message("status")["faults"], 0)))[0]
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limits)
            lines.until(lambda: message("status")["state"] == "ready")
        assert plc.inspect(9) == [GOOD]
        process.kill()
        lines.until(lambda: message("status") == {"state": "offline"})
    with red_model.start("record", file, "--out", tmp_path / "parts.csv") as export:
        assert export.wait() == 0
    found = [
        (row["part"], row["verdict"], row["threshold"], row["model"]) for row in support.rows(tmp_path / "parts.csv")
    ]
    unrecorded = [("8", "could not inspect")] * (sys.platform == "linux")
    assert found == [(*part, "11.5", "first") for part in [("7", "good"), ("40000", "bad"), *unrecorded, ("9", "good")]]


def test_each_new_number_gets_its_own_frames_verdict(tmp_path):
    file = rig.write_station(tmp_path, [0, 2, 0, 0, 1, 0, 0, 0, 0, 0, 3], top={"check_rate": "60%"})
    (tmp_path / "frames/2.png").write_bytes(red_model.file(2, spot=2, red=100))
    (tmp_path / "frames/3.png").write_bytes(b"no image")
    with Rig(file) as line:
        assert line.plc.registers()[:3] == [0, 0, NONE]
        assert line.plc.inspect(5, 65535, 0, 1) == [GOOD, BAD, CHECK, UNINSPECTED]
        line.plc.ask(1)  # as on every cycle
        assert line.has_heartbeat()
        assert line.plc.inspect(*range(2, 9)) == [BAD, GOOD, GOOD, GOOD, GOOD, GOOD, BAD]
        assert [result.views[0].frame for result in line.results()] == [f"{number}.png" for number in range(11)]


def test_the_last_verdict_is_gone_while_a_part_is_in_hand_and_a_full_queue_shifts_no_frame(tmp_path):
    with Rig(rig.write_station(tmp_path, [0, 0, 3, 0, 0, 3, 0], queue=2)) as line:
        assert line.plc.inspect(1) == [GOOD]
        with lines.held_up(line.model) as (entered, go_on):
            line.plc.ask(2)
            assert entered.wait(60) and line.plc.registers()[:3] == [2, 1, NONE]
            for number in (3, 4, 5):
                line.plc.ask(number)
            assert line.plc.registers()[2] == NONE
            go_on.set()
            assert line.plc.verdict_of(5) == UNINSPECTED
        assert line.plc.registers(16)[6:] == [1, GOOD, 2, GOOD, 3, BAD, 4, UNINSPECTED, 5, UNINSPECTED]
        assert line.plc.inspect(6, 7) == [BAD, GOOD]
        assert line.results()[3].reason == "too many parts were waiting"


def test_a_number_that_comes_again_never_gets_the_earlier_parts_verdict(tmp_path):
    with Rig(rig.write_station(tmp_path, [0, 0, 3])) as line:
        seen, loop = [], line.station._loop
        loop.outputs.append(lambda *_: seen.append(loop.plc.__self__.values()[1:3]))
        with lines.held_up(line.model) as (_, go_on):
            for number in (1, 2, 1):
                line.plc.ask(number)
            go_on.set()
            lines.until(lambda: len(seen) == 3)
        assert seen == [[0, NONE], [2, GOOD], [1, BAD]]


def test_a_model_that_hangs_times_out_and_its_late_answer_reaches_no_part(tmp_path):
    with Rig(rig.write_station(tmp_path, [0, 0, 3], timeout=0.2)) as line:
        with lines.held_up(line.model) as (entered, go_on):
            assert line.plc.inspect(1, 2) == [UNINSPECTED] * 2
            if entered.is_set():  # unless the machine was too slow even for that
                line.fault("its model takes over 0.2 s")
                assert not line.has_heartbeat()
            go_on.set()
        line.ready()
        assert line.plc.registers()[1:3] == [2, UNINSPECTED]
        assert line.plc.inspect(3) != [GOOD]
        assert all("timeout of 0.2 s" in result.reason for result in line.results()[:2])


def test_an_unexpected_failure_fails_the_part_or_ends_the_station(tmp_path, monkeypatch):
    with Rig(rig.write_station(tmp_path, [0, 0])) as line:
        monkeypatch.setattr(line.model, "score", lambda image: 1 / 0)
        assert line.plc.inspect(1) == [UNINSPECTED] and "ZeroDivisionError" in line.results()[0].reason
        line.station._loop.outputs.append(lambda *_: [][0])
        line.plc.inspect(2)
        with pytest.raises(IndexError):
            lines.until(line.station.beat)


def test_a_frozen_camera_and_a_folder_that_ends_stop_the_heartbeat_until_they_recover(tmp_path):
    file = rig.write_station(tmp_path, [0, 0, 0])
    (tmp_path / "frames/1.png").write_bytes(red_model.file(0, kind="BMP"))
    with Rig(file) as line:
        assert line.plc.inspect(1, 2) == [GOOD, UNINSPECTED]
        line.fault("frozen")
        assert not line.has_heartbeat()
        assert line.plc.inspect(3) == [GOOD] and line.has_heartbeat()
        assert line.plc.inspect(4, 5) == [UNINSPECTED] * 2 and not line.has_heartbeat()
        rig.write_frames(tmp_path / "frames", [3, 0], first=3)
        line.ready()
        assert line.plc.inspect(6, 7) == [BAD, GOOD]


def test_the_frame_of_a_part_that_timed_out_does_not_pass_the_next_one(tmp_path):
    file = rig.write_station(tmp_path, [0, 0], timeout=2)
    (tmp_path / "frames/1.png").write_bytes((tmp_path / "frames/0.png").read_bytes())
    with Rig(file) as line:
        line.station.cameras[0]._scorer.offer((go_on := threading.Event()).wait)
        assert line.plc.inspect(1) == [UNINSPECTED]
        go_on.set()
        assert line.plc.inspect(2) == [UNINSPECTED] and "frozen" in line.results()[1].reason


def test_several_cameras_give_one_verdict_and_the_record_names_those_that_rejected(tmp_path):
    rig.write_frames(tmp_path / "side", [0, 0, 3, 3])
    cameras = {"top": {"source": "frames", "model": "model"}, "left side": {"source": "side", "model": "model"}}
    with Rig(rig.write_station(tmp_path, [0, 3, 0, 3, 3, 0], cameras=cameras)) as line:
        assert line.plc.inspect(*range(1, 7)) == [GOOD, BAD, BAD, BAD, UNINSPECTED, UNINSPECTED]
        both = ["top", "left side"]
        assert [one.rejected_by for one in line.results()] == [[], both[:1], both[1:], both, both, both[1:]]
        assert line.results()[2].reason == "left side: its score is above the threshold"
    assert [len(support.rows(line.out / "rejects" / name / "predictions.csv")) for name in both] == [3, 2]


def test_a_plc_that_repeats_its_number_after_a_restart_gets_no_other_parts_verdict(tmp_path):
    file = rig.write_station(tmp_path, [0, 0])
    for numbers, verdicts in (([5], [GOOD]), ([5, 6], [UNINSPECTED, GOOD]), ([7, 6], [GOOD, GOOD])):
        with Rig(file) as line:
            assert line.plc.registers()[:3] == [0, 0, NONE] and line.plc.inspect(*numbers) == verdicts


def test_without_a_plc_the_clock_triggers_and_the_numbers_go_on(tmp_path):
    file = rig.write_station(tmp_path, [0, 3], top={"repeat": True}, every=0.02, modbus=None, queue=1000)
    for least in (5, 10):
        with Rig(file) as line:
            lines.until(lambda: len(line.results()) >= least)  # noqa: B023
    results = line.results()
    assert [one.number for one in results] == list(range(1, len(results) + 1))
    assert [one.verdict for one in results[:5]] == [GOOD, BAD, GOOD, BAD, GOOD]
    assert NONE not in [one.verdict for one in results]


@pytest.mark.thorough
def test_a_broker_that_is_away_holds_up_no_part_and_gets_the_results_later(tmp_path):
    port, heard = rig.free_port(), []
    with contextlib.ExitStack() as stack:
        file = rig.write_station(tmp_path, [3, 0], mqtt={"port": port, "topic": "plant/7"})
        with Rig(file) as line:
            assert line.plc.inspect(1, 2) == [BAD, GOOD]
            assert not line.until(lambda state: "cannot be reached" in str(state["notices"]))["faults"]
            line.station._publisher._client.loop_stop()  # until someone listens
            stack.enter_context(rig.broker(tmp_path, port))
            publish = [rig.program("mosquitto_pub"), "-h", "127.0.0.1", "-p", str(port), "-r", "-t", "plant/7/hello"]
            subprocess.run([*publish, "-m", json.dumps("hello")], check=True)
            message = stack.enter_context(rig.subscribed(port, "plant/7/#"))
            assert message("hello") == "hello"
            line.station._publisher._client.loop_start()
            heard += [message("result")["part"], message("result")["part"]]
            line.until(lambda state: not state["notices"])
        lines.until(lambda: message("status") == {"state": "offline"})
    assert heard == [1, 2]


@pytest.mark.thorough
def test_a_broker_with_a_password_and_tls(tmp_path, monkeypatch):
    port, key, certificate = rig.free_port(), tmp_path / "key.pem", tmp_path / "ca.pem"
    request = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    subprocess.run([rig.program("openssl"), *request, "-keyout", key, "-out", certificate], check=True)
    subprocess.run([rig.program("mosquitto_passwd"), "-b", "-c", tmp_path / "users", "line", "secret"], check=True)
    with rig.broker(tmp_path, port, f"password_file {tmp_path}/users", f"certfile {certificate}", f"keyfile {key}"):
        for password, trust, words in (
            ("wrong", {"ca_file": "ca.pem"}, "refuses"),
            ("secret", {"tls": True}, "cannot be reached"),
            ("secret", {"ca_file": "ca.pem"}, ""),
        ):
            monkeypatch.setenv("OFFNORM_MQTT_PASSWORD", password)
            with Rig(rig.write_station(tmp_path, mqtt={"port": port, "username": "line", **trust})) as line:
                if words:
                    line.until(lambda state: words in str(state["notices"]))  # noqa: B023
                else:
                    lines.until(line.station._publisher._client.is_connected)
