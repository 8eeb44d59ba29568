"""anomalib's PaDiM, exported to OpenVINO and timed for runtime.py. It needs an environment of its own:

pip install torch torchvision anomalib==2.7.0 onnx
pip install --no-deps openvino    # so without its telemetry package
"""

import importlib.util
import json
import pathlib
import sys
import tempfile
from collections.abc import Sequence

import numpy as np
import timing
import torch
from anomalib.data.utils import read_image
from anomalib.models import Padim
from PIL import Image

SIDE = 256  # anomalib's default
TRAINING_IMAGES = 16  # the speed of scoring does not depend on them


@torch.no_grad()
def export(data: pathlib.Path, path: str) -> None:
    """With its default settings, and with its resizing inside the graph, as in anomalib's own export."""
    peer = Padim()
    peer.model.train()
    for file in sorted(data.glob("train/good/*"))[:TRAINING_IMAGES]:
        peer.model(peer.pre_processor.transform(read_image(file, as_tensor=True))[None])
    peer.fit()
    sizes = {"image": {2: "height", 3: "width"}}
    example = (torch.zeros(1, 3, SIDE, SIDE),)
    torch.onnx.export(peer.eval(), example, path, input_names=["image"], dynamic_axes=sizes, dynamo=False)


def pixels(path: str) -> np.ndarray:
    return np.asarray(Image.open(path).convert("RGB"), np.float32).transpose(2, 0, 1)[None] / 255


def time_scoring(model: str, precision: str, paths: Sequence[str], single: int) -> dict[str, float]:
    """Many images with OpenVINO's settings for throughput, and single ones with those for latency."""
    import openvino

    def compiled(aim: str) -> openvino.CompiledModel:
        return openvino.Core().compile_model(
            model, "CPU", {"PERFORMANCE_HINT": aim, "INFERENCE_PRECISION_HINT": precision}
        )

    queue, alone = openvino.AsyncInferQueue(compiled("THROUGHPUT")), compiled("LATENCY")

    def score_all(files: Sequence[str]) -> Sequence[str]:
        for file in files:
            queue.start_async(pixels(file))
        queue.wait_all()
        return files

    alone(pixels(paths[0]))
    return timing.speeds(score_all, lambda file: alone(pixels(file)), paths, single)[1]


def main(data: str, listing: str, single: str) -> None:
    if importlib.util.find_spec("openvino_telemetry"):
        sys.exit("Uninstall openvino-telemetry first.")
    paths = json.loads(pathlib.Path(listing).read_text())
    with tempfile.TemporaryDirectory() as scratch:
        export(pathlib.Path(data), f"{scratch}/padim.onnx")
        for precision in ("f32", "bf16"):  # the second is OpenVINO's own choice where the processor has it
            figures = time_scoring(f"{scratch}/padim.onnx", precision, paths, int(single))
            print(json.dumps({"engine": f"padim-openvino-{precision}", **figures}))


if __name__ == "__main__":
    main(*sys.argv[1:])
