"""Choosing and checking the light runtime's device. CUDA and DirectML are doubles, on top of the CPU."""

import os
import subprocess
import sys
import threading
import types
from concurrent import futures

import numpy as np
import onnx
import onnxruntime
import pytest

from offnorm.base import machine
from offnorm.base.errors import OffnormError
from offnorm.runtime.model import engines, examples, inputs
from offnorm.runtime.model.card import Card
from offnorm.runtime.model.examples import Example, Examples
from offnorm.runtime.model.onnx_model import load
from offnorm.runtime.model.onnx_scorer import FILE, FIXED_FILE
from tests import red_model, support

# `red_model`'s graph for the usual size. Its product, which changes nothing, is what lower precision would round.
FIXED = """
<ir_version: 8, opset_import: ["" : 17]>
red (float[1, 3, 32, 32] pixels) => (float[1] score, float[1, 32, 32] anomaly_map) {
    first = Constant<value = int64 {0}>()
    red = Gather<axis = 1>(pixels, first)
    anomaly_map = MatMul(red, tenths)
    score = ReduceMax<axes = [1, 2], keepdims = 0>(anomaly_map)
}
"""
CUDA, DIRECTML, CPU = "CUDAExecutionProvider", "DmlExecutionProvider", "CPUExecutionProvider"


@pytest.fixture
def folder(tmp_path):
    red_model.write(tmp_path)
    fixed = onnx.parser.parse_model(FIXED)
    fixed.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(32, dtype=np.float32) / 10, "tenths"))
    onnx.save(fixed, str(tmp_path / FIXED_FILE))
    card, made_up = Card.load(str(tmp_path)), [Example.made_up(seed) for seed in range(2)]
    maps = [one.picture(card.frame).pixels[..., 0] / 10 for one in made_up]
    Examples(
        model_id=card.id,
        is_int8=False,
        checksums={name: examples.checksum((tmp_path / name).read_bytes()) for name in (FILE, FIXED_FILE)},
        examples=[one.with_results(red.max(), red) for one, red in zip(made_up, maps, strict=True)],
    ).save(str(tmp_path))
    return tmp_path


def with_gpu(monkeypatch, provider, works=True, keeps_float32=True):
    """ONNX Runtime as its documentation describes a build with that provider. Returns the sessions that it opens."""
    real, sessions = onnxruntime.InferenceSession, []

    class Session:
        def __init__(self, model, options, providers, provider_options):
            assert set(providers) <= {provider, CPU} and len(providers) == len(provider_options)
            self.on_gpu, self.running = works and providers[0] == provider, threading.Lock()
            if self.on_gpu and provider == DIRECTML:
                assert not options.enable_mem_pattern and options.execution_mode.name == "ORT_SEQUENTIAL"
            assert provider_options[0].keys() <= ({"use_tf32"} if providers[0] == CUDA else set())
            has_tf32 = provider == CUDA and provider_options[0].get("use_tf32", "1") == "1"
            self.rounds, self.real = self.on_gpu and (has_tf32 or not keeps_float32), real(model, options, [CPU])
            self.disable_fallback, self.get_modelmeta = self.real.disable_fallback, self.real.get_modelmeta
            sessions.append(self)

        def get_providers(self):
            return [provider, CPU] if self.on_gpu else [CPU]

        def run(self, names, feed):
            assert self.running.acquire(blocking=provider != DIRECTML or not self.on_gpu), (
                "DirectML takes one at a time"
            )
            try:
                found = self.real.run(names, feed)
            finally:
                self.running.release()
            return [one.astype(np.float16).astype(np.float32) for one in found] if self.rounds else found

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [provider, CPU])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    return sessions


def assert_scores_rightly(model):
    images = [red_model.part(spot=3), red_model.part(spot=3, side=40), red_model.part(spot=3)[..., 0]] * 3
    found = [one.score for one in model.predict(images)]
    assert found == pytest.approx([20] * 9, abs=1e-5)


@pytest.mark.parametrize("device, expected", [("auto", "openvino"), ("openvino", "openvino"), ("cpu", "cpu")])
def test_the_quickest_installed_device_or_the_named_one_scores(device, expected, folder):
    model = load(folder, device=device)
    assert model.device == expected
    assert_scores_rightly(model)


def test_the_command_says_its_device_and_lets_openvino_report_nothing(folder, tmp_path):
    telemetry = tmp_path / "site/openvino_telemetry"
    telemetry.mkdir(parents=True)
    (telemetry / "__init__.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w'); raise ImportError")
    (tmp_path / "a.png").write_bytes(red_model.file())
    environment = os.environ | {"PYTHONPATH": str(telemetry.parent)}
    process = red_model.start("predict", folder, tmp_path / "a.png", "--out", tmp_path / "out", env=environment)
    said, errors = process.communicate()
    assert said.startswith("Scoring with OpenVINO 20") and not errors and not (tmp_path / "imported").exists()
    subprocess.run([sys.executable, "-c", "import openvino"], env=environment, check=True)
    assert (tmp_path / "imported").exists()


@pytest.mark.parametrize("device, provider", [("cuda", CUDA), ("directml", DIRECTML)])
def test_a_gpu_is_preferred_and_computes_in_float32(device, provider, folder, monkeypatch):
    sessions = with_gpu(monkeypatch, provider)
    model = load(folder)
    assert model.device == device and len(sessions) == 2
    with futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_scores_rightly, [model] * 8))
    assert [one.on_gpu for one in sessions] == [True, True]


@pytest.mark.parametrize("fault, words", [({"works": False}, "no such GPU"), ({"keeps_float32": False}, "is off by")])
def test_a_gpu_that_fails_is_refused_by_name_and_otherwise_passed_over(fault, words, folder, monkeypatch):
    with_gpu(monkeypatch, CUDA, **fault)
    with pytest.raises(OffnormError, match=f"CUDA .*{words}.* Use --device cpu"):
        load(folder, device="cuda")
    with support.messages() as said:
        model = load(folder)
    assert model.device == "openvino" and words in " ".join(said)
    assert_scores_rightly(model)


def test_the_examples_show_openvinos_bfloat16(folder, monkeypatch):
    openvino = engines._openvino()
    if "BF16" not in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        pytest.skip("this processor has no bfloat16")
    compile_model = openvino.Core.compile_model
    monkeypatch.setattr(openvino.Core, "compile_model", lambda core, model, name, _: compile_model(core, model, name))
    with pytest.raises(OffnormError, match=r"OpenVINO .* is off by .* false-alarm rate"):
        load(folder, device="openvino")


def test_a_graph_that_is_slightly_off_stops_the_load_although_the_usual_image_takes_the_other(folder):
    red_model.write(folder, divisor=10.01)
    stored = Examples.load(str(folder))
    stored.checksums[FILE] = examples.checksum((folder / FILE).read_bytes())
    stored.save(str(folder))
    with pytest.raises(OffnormError, match=r"on the CPU is off by 0\.01"):
        load(folder, device="cpu")


def test_images_in_a_batch_get_a_core_each_and_a_single_one_gets_all(folder, monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 2)
    model, run, seen = load(folder, device="cpu"), onnxruntime.InferenceSession.run, []

    def counted(session, names, feed):
        seen.append((session.get_session_options().intra_op_num_threads, feed["pixels"].dtype.name))
        return run(session, names, feed)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", counted)
    for images in ([red_model.part()], [red_model.part()] * 2, [red_model.part(side=40)]):
        model.predict(images)
    assert seen == [(2, "float32"), (1, "float32"), (1, "float32"), (2, "uint8")]


def test_a_missing_device_is_one_error(folder):
    with pytest.raises(OffnormError, match=r"cuda is not installed.*runtime\[cuda\]"):
        load(folder, device="cuda")
    with pytest.raises(OffnormError, match="one of cuda, directml, openvino, cpu, not 'gpu'"):
        load(folder, device="gpu")


def test_a_folder_without_its_own_examples_runs_only_where_it_was_compared(folder):
    red_model.write(folder, "second")
    for _ in range(2):
        assert load(folder).device == "cpu"
        with pytest.raises(OffnormError, match="Export the model again, or use --device cpu"):
            load(folder, device="openvino")
        (folder / Examples.FILE).unlink(missing_ok=True)


def test_int8_runs_only_where_its_thresholds_were_set(folder):
    Examples.load(str(folder)).model_copy(update={"is_int8": True}).save(str(folder))
    assert load(folder).device == "cpu"
    with pytest.raises(OffnormError, match="int8"):
        load(folder, device="openvino")


@pytest.mark.parametrize("name", [FILE, FIXED_FILE])
def test_damage_to_either_graph_is_seen_at_once(name, folder):
    (folder / name).write_bytes((folder / name).read_bytes()[:-1])
    with pytest.raises(OffnormError, match=f"{name} is damaged"):
        load(folder)


def test_the_fixed_graph_may_be_left_out(folder):
    (folder / FIXED_FILE).unlink()
    assert_scores_rightly(load(folder))


def test_the_examples_of_huge_images_stay_small(folder):
    frame = Card.load(str(folder)).frame.model_copy(update={"typical": (6000, 9000)})
    height, width = Example.made_up(0).picture(frame).size
    assert height * width <= inputs.MOST_FIXED_PIXELS and 3 * height == 2 * width


def failing(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    "error, words",
    [
        (RuntimeError("Exception during initialization: std::bad_alloc"), "Memory ran out"),
        (RuntimeError("Unsupported model IR version: 13"), r"cannot run .*IR version: 13.*--upgrade onnxruntime"),
    ],
)
def test_a_failure_to_load_is_named(error, words, tmp_path, monkeypatch):
    monkeypatch.setattr(onnxruntime, "InferenceSession", failing(error))
    with pytest.raises(OffnormError, match=words):
        load(red_model.write(tmp_path))


def test_a_missing_visual_cpp_runtime_is_named(tmp_path, monkeypatch):
    error = ImportError("DLL load failed while importing onnxruntime_pybind11_state: The specified module ...")
    monkeypatch.delitem(sys.modules, "onnxruntime")
    monkeypatch.setattr(sys, "meta_path", [types.SimpleNamespace(find_spec=failing(error)), *sys.meta_path])
    with pytest.raises(OffnormError, match=r"Visual C\+\+ Redistributable"):
        engines.candidates("auto")


@pytest.mark.parametrize(
    "groups, files, expected",
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, [1.5]),
        ("0::/a/b\n", {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "50000 100000\n"}, [0.5]),
        (
            "5:memory:/x\n4:cpu,cpuacct:/docker/1\n",
            {"cpu/cpu.cfs_quota_us": "3000\n", "cpu/cpu.cfs_period_us": "1000\n"},
            [3],
        ),
        ("4:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, []),
    ],
)
def test_a_containers_quota_is_read(groups, files, expected, tmp_path):
    for path, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert machine._quotas(tmp_path) == expected


def test_the_engine_takes_no_more_threads_than_the_process_may_use(folder, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    for quotas, expected in (([], 8), ([2.5, 20], 3), ([0.1], 1)):
        monkeypatch.setattr(machine, "_quotas", lambda _, quotas=quotas: quotas)
        assert engines.open_session(str(folder / FILE)).get_session_options().intra_op_num_threads == expected
