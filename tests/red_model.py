"""An exported folder whose results can be worked out by hand: the map is the red channel / 10, the score its peak."""

import subprocess
import sys

import numpy as np
import onnx.parser

from offnorm.runtime.images import properties
from offnorm.runtime.images.picture import Picture
from offnorm.runtime.model import onnx_scorer
from offnorm.runtime.model.card import Card
from offnorm.runtime.model.frame import Frame
from offnorm.runtime.model.thresholds import ThresholdRule, Thresholds
from tests import support

SIDE = 32
SCORES = [number / 10 for number in range(21, 120)]  # 99 of them, so that 5% puts the threshold at 11.5
GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
red (uint8[1, h, w, c] pixels) => (float[1] score, float[1, h, w] anomaly_map) {
    first = Constant<value = int64 {0}>()
    ten = Constant<value = float {DIVISOR}>()
    values = Cast<to = 1>(pixels)
    red = Gather<axis = 3>(values, first)
    anomaly_map = Div(red, ten)
    score = ReduceMax<axes = [1, 2], keepdims = 0>(anomaly_map)
}
"""


def part(seed=0, spot=0, red=200, side=SIDE):
    """A bluish image that scores about 5, with a red square of `spot` pixels a side at x=4, y=8."""
    pixels = np.uint8([40, 60, 100]) + support.noise(seed, side, side) // 32
    pixels[8 : 8 + spot, 4 : 4 + spot, 0] = red
    return pixels


def file(*args, kind="PNG", **options):
    return support.encoded(part(*args, **options), kind)


def write(folder, model_id="first", divisor=10.0):
    measured = [properties.measure(Picture(part(seed))) for seed in range(40)]
    rule = ThresholdRule()
    Card(
        id=model_id,
        offnorm_version="0.2.0",
        kind="codebook",
        frame=Frame(tile=SIDE, stride=1, flexible=True, area=SIDE**2, typical=(SIDE, SIDE)),
        thresholds=Thresholds(settings=rule, image=0, pixel=0, scores=SCORES).at_rate(rule.false_alarm_rate),
        outputs=[],
        properties={name: [one[name] for one in measured] for name in properties.WORDS},
    ).save(str(folder))
    graph = onnx.parser.parse_model(GRAPH.replace("DIVISOR", str(divisor)))
    onnx.helper.set_model_props(graph, {onnx_scorer.MODEL_ID: model_id})
    onnx.save(graph, str(folder / onnx_scorer.FILE))
    return folder


def start(*args, **options):
    """`offnorm-runtime`, from the sources."""
    command = [sys.executable, "-m", "offnorm.runtime", *map(str, args)]
    if sys.platform == "win32":  # with a console of its own, so that Ctrl-C reaches nothing else
        options.setdefault("creationflags", subprocess.CREATE_NO_WINDOW)
    return subprocess.Popen(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
