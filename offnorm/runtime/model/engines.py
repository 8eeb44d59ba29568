"""The engines that run an ONNX graph: ONNX Runtime on the CPU, with CUDA or with DirectML, and OpenVINO."""

import contextlib
import importlib
import importlib.util
import os
import queue
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...base import machine
from ...base.errors import OffnormError
from .inputs import Feed
from .options import AUTO, CPU, CUDA, DEVICES, DIRECTML, OPENVINO

Run = Callable[[Feed], list[np.ndarray]]  # gives the outputs that were asked for. Threads may share one
_PROVIDERS = {CPU: "CPUExecutionProvider", CUDA: "CUDAExecutionProvider", DIRECTML: "DmlExecutionProvider"}
_BUILDS = {CUDA: "onnxruntime-gpu", DIRECTML: "onnxruntime-directml"}  # each takes the place of onnxruntime's files
_FATAL_ONLY = 4  # every error also arrives as an exception


def candidates(device: str) -> list[str]:
    """The devices to try in turn: the one that is named, or all that are installed, the quickest first."""
    if device == AUTO:
        return [one for one in DEVICES if _is_installed(one)]
    if device not in DEVICES:
        raise OffnormError(f"device (--device) must be {AUTO} or one of {', '.join(DEVICES)}, not {device!r}.")
    if not _is_installed(device):
        then = f", and then `pip install --force-reinstall --no-deps {_BUILDS[device]}`" if device in _BUILDS else ""
        raise OffnormError(
            f"--device {device} is not installed. In offnorm's folder, run `pip install './runtime[{device}]'`{then}."
        )
    return [device]


def describe(device: str) -> str:
    if device == OPENVINO:
        return f"OpenVINO {_openvino().__version__.partition('-')[0]} on the CPU"
    place = {CPU: "on the CPU", CUDA: "with CUDA", DIRECTML: "with DirectML"}[device]
    return f"ONNX Runtime {_onnxruntime().__version__} {place}"


def start(
    device: str, model: str | bytes, outputs: Sequence[str], threads: int | None = None, among_many: bool = False
) -> Run:
    """A local file or a file's bytes, in full float32. `threads` share the work on each image.

    The default is one for each core or, `among_many` images at once, each image's share of them.
    """
    if device == OPENVINO:
        return _compiled(model, outputs, threads or machine.cores() // (machine.images_at_once() if among_many else 1))
    session = open_session(model, threads, device, among_many)
    turns = threading.Lock() if device == DIRECTML else contextlib.nullcontext()  # which runs one image at a time

    def run(feed: Feed) -> list[np.ndarray]:
        with turns:
            return list(session.run(list(outputs), feed))

    return run


def open_session(model: str | bytes, threads: int | None = None, device: str = CPU, among_many: bool = False) -> Any:
    """A silent ONNX Runtime session. The arguments are as for `start`."""
    onnxruntime = _onnxruntime()
    options, provider = onnxruntime.SessionOptions(), _PROVIDERS[device]
    options.log_severity_level = _FATAL_ONLY
    # Its own count ignores the process's limits. Its threads serve all images, so they are either none or all.
    has_a_core_each = among_many and machine.images_at_once() == machine.cores()
    options.intra_op_num_threads = threads or (1 if has_a_core_each else machine.cores())
    # Waiting threads would otherwise take the cores from those that decode the next image.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_mem_pattern = device != DIRECTML
    if device == CUDA:
        onnxruntime.preload_dlls()  # NVIDIA's libraries, where pip installed them
    providers = {provider: {"use_tf32": "0"} if device == CUDA else {}, _PROVIDERS[CPU]: {}}
    session = onnxruntime.InferenceSession(model, options, list(providers), list(providers.values()))
    session.disable_fallback()
    if provider not in session.get_providers():  # it goes on with the CPU, and only logs that
        raise RuntimeError("it found no such GPU, or not its driver and libraries")
    return session


def _compiled(model: str | bytes, outputs: Sequence[str], threads: int) -> Run:
    core, streams = _openvino().Core(), max(1, min(machine.cores() // threads, machine.images_at_once()))
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # or it takes bfloat16 wherever the processor has that
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": streams * threads,
        "ENABLE_CPU_PINNING": False,  # other processes would be pinned to the same cores
    }
    graph = core.read_model(model)
    # If a loop's output is left unread, OpenVINO 2026.4 may lose the others, on the first image of each size.
    has_loop = any(op.get_type_name() in ("Loop", "If") for op in graph.get_ops())
    for result in [] if has_loop else graph.get_results():
        if not result.output(0).names & set(outputs):
            graph.remove_result(result)
    compiled = core.compile_model(graph, "CPU", settings)
    idle: queue.LifoQueue[Any] = queue.LifoQueue()
    for _ in range(streams):
        idle.put(compiled.create_infer_request())

    def run(feed: Feed) -> list[np.ndarray]:
        request = idle.get()
        try:
            request.infer(feed, share_inputs=True, share_outputs=True)
            return [request.get_tensor(name).data.copy() for name in outputs]
        finally:
            idle.put(request)

    return run


def _is_installed(device: str) -> bool:
    if device == OPENVINO:
        return importlib.util.find_spec("openvino") is not None
    return _PROVIDERS[device] in _onnxruntime().get_available_providers()


def _onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # before the import, which may start it
    onnxruntime = _imported("onnxruntime")
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _openvino() -> Any:
    # pip installs this package with OpenVINO, whose import reports through it unless it cannot be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return _imported("openvino")


def _imported(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        remedy = f"Run `pip install --force-reinstall {package}`."
        if "DLL load failed" in str(error):
            remedy = "It needs the Microsoft Visual C++ Redistributable. Install the latest vc_redist.x64.exe."
        raise OffnormError(f"{package} cannot be loaded ({str(error).strip().rstrip('.')}). {remedy}") from error
