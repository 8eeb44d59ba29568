"""Each translation, run by ONNX Runtime, against TensorFlow itself."""

import numpy as np
import onnx
import pytest
import tensorflow as tf

from offnorm.backbones.base import standardise
from offnorm.export.onnx import int8
from offnorm.export.onnx.builder import Builder, Symbol, UnsupportedError, tensor_info
from offnorm.export.onnx.layouts import LayoutBuilder
from offnorm.export.onnx.translation import Translator
from offnorm.reconstructors.codebook import mixing
from offnorm.runtime.model import engines
from tests import onnx_models

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def converted(function, x, builder=None):
    """For inputs of any size but in their last axis."""
    builder = builder or Builder()
    shape = [*[None] * (x.ndim - 1), x.shape[-1]]
    traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape))
    values = Translator(builder).call(traced, Symbol("x"))
    outputs = [
        (tensor_info(f"y{at}", tensor.dtype, [None] * tensor.shape.rank), value)
        for at, (tensor, value) in enumerate(zip(traced.outputs, values, strict=True))
    ]
    model = builder.model([tensor_info("x", np.float32, shape)], outputs)
    onnx.checker.check_model(model)
    return model


def run(model, x):
    return engines.open_session(model.SerializeToString()).run(None, {"x": x})


def check(function, *inputs, tolerance=2e-5):
    """`function` gives a list. Returns the types of the outermost nodes."""
    model = converted(function, inputs[0])
    for x in inputs:
        for at, (found, expected) in enumerate(zip(run(model, x), function(tf.constant(x)), strict=True)):
            assert found.shape == expected.shape, at
            np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=f"result {at}")
    return [node.op_type for node in model.graph.node]


def check_fixed(function, x, run, tolerance=2e-5):
    """In the graph of a fixed size. `run` is one of `onnx_models`."""
    builder = LayoutBuilder()
    traced = tf.function(function, autograph=False).get_concrete_function(
        tf.TensorSpec([None] * (x.ndim - 1) + [x.shape[-1]])
    )
    values = Translator(builder).call(traced, Symbol("x", x.shape, dtype=x.dtype))
    outputs = {f"y{at}": value for at, value in enumerate(values) if isinstance(value, Symbol)}
    flat = {name: builder.add("Reshape", value, [-1]) for name, value in outputs.items()}
    infos = [(tensor_info(name, value.dtype, value.shape), value) for name, value in flat.items()]
    model = builder.model([tensor_info("x", np.float32, x.shape)], infos)
    onnx.checker.check_model(model, full_check=True)
    found = dict(zip(outputs, run(model.SerializeToString(), list(outputs), {"x": x}), strict=True))
    for at, expected in enumerate(function(tf.constant(x))):
        assert values[at].shape == expected.shape, at
        result = found.get(f"y{at}", values[at]).reshape(expected.shape)
        np.testing.assert_allclose(result, expected, tolerance, tolerance, err_msg=f"result {at}")
    return [node.op_type for node in model.graph.node]


def test_arithmetic():
    def function(x):
        whole, unit = tf.cast(x * 9, tf.int32), tf.tanh(x) * 0.9
        plain = [tf.acos, tf.asin, tf.atan, tf.cos, tf.sin, tf.tan, tf.exp, tf.sign, tf.sigmoid, tf.floor, tf.square]
        plain += [tf.math.ceil, tf.math.erf, tf.math.erfc, tf.math.expm1, tf.math.log1p, tf.math.reciprocal]
        plain += [tf.nn.elu, tf.nn.selu, tf.nn.relu, tf.nn.softplus, tf.nn.softsign, tf.nn.softmax, tf.nn.log_softmax]
        odd = tf.math.log(tf.round(x))  # numbers, infinities and NaN
        return [
            *(one(unit) for one in plain),
            *(one(odd) for one in (tf.math.is_nan, tf.math.is_inf, tf.math.is_finite)),
            *(whole // 4, whole // -4, whole % 4, x // 0.3, x % 0.3, whole / 4, tf.round(tf.round(4 * x) / 2)),
            *(tf.nn.relu6(9 * x), tf.nn.leaky_relu(x, 0.3), tf.math.rsqrt(tf.abs(x)), tf.add_n([x, unit, x]), x**3),
            *(tf.math.divide_no_nan(x, tf.round(x)), tf.math.squared_difference(x, unit), x * [1.0, 2.0, 3.0]),
            *(tf.where(x >= 0, whole != 2, ~(x <= -1)), tf.clip_by_value(whole, -2, 3), tf.cumsum(x, 1, True, True)),
            *(tf.reduce_all(x > -1, 1), tf.reduce_any(x > 1, [0, 2], True), tf.reduce_sum(x, []), tf.reduce_max(x)),
            *(tf.reduce_prod(whole, -1), tf.argmax(x, 1), tf.argmin(whole, 2), *tf.math.top_k(x, 2)),
            *(tf.matmul(x, x, True), tf.matmul(x, x, False, True), tf.einsum("abc,adc->bd", x, unit)),
        ]

    check(function, normal(2, 5, 3))
    check_fixed(function, normal(2, 5, 3), onnx_models.in_onnx_runtime)


def test_indexing_and_shapes():
    def function(x):
        count, rows = tf.shape(x)[0], tf.shape(x)[1]
        picks = tf.argmax(x, 1, tf.int32) % 3  # [count, 4, 3]
        return [
            *(x[1], x[-1, :, -2], x[:, None, ::-1], x[..., None, 1:, 0], x[0, ..., -1, None], x[1:, 4:0:-2, 1, :-1]),
            *(x[count - 1, rows - 3 :], x[None, :, count - 3], x[..., 1, 2], tf.slice(x, [0, 1, 1, 0], [1, -1, 2, 3])),
            *(tf.gather(x, [2, 0], axis=2), tf.gather(x, picks[:, 0], axis=1, batch_dims=1)),
            tf.gather(x[:, :, 0, 0], picks[:, 0], batch_dims=1),
            *(tf.gather(x, picks, axis=2, batch_dims=1), tf.gather_nd(x, [[1, 2], [0, 1]]), tf.one_hot(picks, 4)),
            *(tf.pad(x, [[0, 0], [1, 2], [0, count], [0, 0]], constant_values=2.0), tf.reverse(x, [1, 3])),
            *(tf.pad(x, [[0, 0], [2, 1], [0, 0], [0, 0]], "REFLECT"), tf.tile(x, [1, count, 1, 2]), tf.zeros_like(x)),
            *(*tf.split(x, 3, -1), *tf.split(x, [1, -1], -1), *tf.unstack(x, axis=3), tf.stack([x, -x], -2)),
            *(tf.broadcast_to(x[..., : count - 1], [count, rows, 4, 3]), tf.broadcast_to(x[0], [3, rows, 4, 3])),
            *(tf.fill([count, 2], x[0, 0, 0, 0]), tf.squeeze(x[:1], 0), tf.expand_dims(x, -1), tf.size(x)),
            tf.math.unsorted_segment_sum(x[:, 0], picks[..., 0], rows),
        ]

    check(lambda x: [*function(x), tf.where(x > 1)], normal(2, 5, 4, 3))
    check_fixed(function, normal(2, 5, 4, 3), onnx_models.in_onnx_runtime)
    with pytest.raises(UnsupportedError, match="NonZero"):
        check_fixed(lambda x: [tf.where(x > 1)], normal(2, 5), onnx_models.in_onnx_runtime)


@pytest.mark.parametrize("run", [onnx_models.in_opencv, onnx_models.in_openvino])
def test_what_opencv_lacks_is_said_in_other_words(run):
    inside, segments = normal(5, 1) > 0, np.array([[0, 2, 2, 3, 0], [2, 2, 1, 1, 0]], np.int32)

    def function(x):
        best = tf.math.top_k(x[0], 2).indices
        return [
            *(tf.where(inside, x, 0.5), tf.where(inside, -np.inf, x), tf.where(inside, x, -x), tf.where(x > 0, x, 1.0)),
            *(
                tf.reduce_any(tf.stack([False, x[0, 0, 0] > 0, ~(x[1, 1, 1] < 0)])),
                tf.reduce_all((x > -1) | (x < -2), 2),
            ),
            *(tf.reduce_mean(x), tf.reduce_max(x, [0, 2]), tf.math.top_k(x, 3).values, x[:, ::-2], tf.argmin(x[0, 0])),
            *(tf.gather(x[1], best, batch_dims=1), tf.gather(x, [[0, 1], [4, 3]], axis=1, batch_dims=1)),
            *(tf.math.unsorted_segment_sum(x, segments, 4), tf.concat([tf.ones([2, 1, 3]), x], 1)),
            tf.map_fn(lambda row: row * tf.reduce_sum(row), x),
        ]

    check_fixed(function, normal(2, 5, 3), run)


def test_layers():
    kernel, even, depthwise, up = normal(3, 3, 4, 5), normal(2, 4, 2, 6), normal(5, 1, 4, 2), normal(4, 4, 6, 4)

    def function(x):
        count, height, width, _ = tf.unstack(tf.shape(x))
        return [
            *(tf.nn.conv2d(x, kernel, stride, padding) for stride in (1, 2) for padding in ("SAME", "VALID")),
            tf.nn.conv2d(x[..., :2], even, 1, "SAME"),
            tf.nn.depthwise_conv2d(x, depthwise, [1, 1, 1, 1], "SAME"),
            tf.reshape(tf.nn.conv2d_transpose(x, up, [count, 2 * height, 2 * width, 6], 2), [-1, 2 * width, 6]),
            *(tf.nn.avg_pool2d(x, 3, 1, "SAME"), tf.nn.avg_pool2d(x, 2, 2, "VALID"), tf.nn.max_pool2d(x, 3, 2, "SAME")),
        ]

    check(function, normal(2, 8, 7, 4), normal(1, 5, 6, 4))
    check_fixed(function, normal(1, 8, 7, 4), onnx_models.in_opencv)


def test_resizing_up_and_down():
    def function(x):
        sizes = [[17, 30], tf.shape(x)[1:3]]
        plain = [tf.image.resize(x, size, method) for size in sizes for method in ("bilinear", "area", "nearest")]
        cubic = [tf.image.resize(x[0], size, "bicubic", antialias=True) for size in sizes]
        return [*plain, *cubic, tf.image.resize(x, [9, 4], "bicubic", antialias=True)]

    # float32 holds a position near 700 to within 6e-5, and neighbours in this noise differ by up to 5.
    check(function, normal(2, 131, 9, 3), normal(1, 1, 700, 3), normal(1, 17, 31, 3), tolerance=3e-4)
    check_fixed(function, normal(1, 61, 9, 3), onnx_models.in_opencv, 3e-4)


def test_loops_of_unknown_length_and_branches():
    def function(x):
        def body(at, total, parts):
            part = tf.cond(x[at, 0] > 0, lambda: x[: at + 1], lambda: -x[at:])
            return at + 1, total + tf.reduce_sum(part), parts.write(at, part)

        empty = tf.TensorArray(tf.float32, tf.shape(x)[0], infer_shape=False, element_shape=[None, 2])
        _, total, parts = tf.while_loop(lambda at, *_: at < tf.shape(x)[0], body, (0, 0.0, empty))
        return [total, parts.concat(), tf.map_fn(lambda row: row[::-1] * total, x)]

    assert check(function, normal(6, 2), normal(1, 2)).count("Loop") == 2
    x = normal(6, 2)
    found = onnx_models.in_openvino(converted(function, x).SerializeToString(), ["y0", "y1", "y2"], {"x": x})
    for values, expected in zip(found, function(tf.constant(x)), strict=True):
        np.testing.assert_allclose(values, expected, 2e-5, 2e-5)


def test_the_solver_is_unrolled_and_norms_are_fused():
    def function(x):
        x = tf.ensure_shape(x, [None, 5, 7])
        return [mixing.residual_length(x[:, 0], x[:, 1:], 0.01), tf.nn.gelu(standardise(x))]

    kinds = check(function, normal(3, 5, 7))
    assert "Loop" not in kinds and "Neg" not in kinds and kinds.count("LayerNormalization") == 1


def test_a_gather_from_each_row_needs_no_places_in_the_whole():
    def function(x):
        columns = tf.math.top_k(x, 3).indices
        starts = [tf.range(tf.shape(x)[0])[:, None] * width for width in (7, 2)]
        return [tf.gather(tf.reshape(x, [-1]), columns + one) for one in starts]

    assert check(function, normal(4, 7)).count("GatherElements") == 1
    check_fixed(function, normal(4, 7), onnx_models.in_opencv)


def test_channels_stay_first_from_one_convolution_to_the_next():
    kernel, bias, rim = normal(3, 3, 4, 4), normal(4), [[0, 0], [1, 1], [1, 1], [0, 0]]

    def function(x):
        x = tf.nn.conv2d(tf.pad(tf.transpose(x, [0, 2, 3, 1]), rim), kernel, 2, "VALID") + bias
        # Zeros around the first change its maxima, and those around the second do not.
        pooled = [tf.nn.max_pool2d(tf.pad(one, rim), 3, 1, "VALID") for one in (x - 9, tf.nn.relu(x))]
        scaled = tf.nn.conv2d(pooled[0], kernel, 1, "SAME") * tf.reduce_mean(pooled[1], [1, 2], keepdims=True)
        return [tf.gather(scaled + x, [2, 0], axis=2)]

    for run in (onnx_models.in_onnx_runtime, onnx_models.in_opencv):
        kinds = check_fixed(function, normal(1, 4, 9, 8), run, 2e-4)
    assert kinds.count("Pad") == 1 and kinds.count("Transpose") == 2  # for the mean, and at the end


def test_an_unknown_op_is_named_unless_no_output_needs_it():
    with pytest.raises(UnsupportedError, match="Cholesky"):
        converted(lambda x: [tf.linalg.cholesky(x)], normal(3, 3))
    inner = tf.function(lambda x: (tf.linalg.cholesky(x), -x), autograph=False)
    assert run(converted(lambda x: [inner(x)[1]], normal(3, 3)), np.ones((1, 3), np.float32))[0].sum() == -3


def test_int8_layers_stay_close_despite_a_huge_channel(monkeypatch):
    monkeypatch.setattr(int8, "FLOAT_LAYERS", 0)
    kernel, bias, filters = normal(128, 1024), normal(1024), normal(3, 3, 128, 128)
    kernel[5] = 0
    alike = normal(128, 1) + 0.01 * normal(128, 1024)
    x = normal(1, 9, 8, 128)

    def function(x):
        rows = tf.reshape(x, [-1, 128]) + 100 * np.eye(128)[5]
        dense = [tf.nn.bias_add(rows @ weights, bias) for weights in (kernel, alike)]
        return [*dense, tf.nn.conv2d(x, filters, 1, "SAME"), tf.nn.conv2d(x, filters, 2, "VALID")]

    def errors():
        pairs = zip(run(converted(function, x, int8.Int8Builder()), x), function(tf.constant(x)), strict=True)
        return [np.linalg.norm(found - expected) / np.linalg.norm(expected) for found, expected in pairs]

    rotated, left_in_float, *convolved = errors()
    assert rotated < 0.1 and left_in_float < 1e-5 and all(1e-3 < error < 0.02 for error in convolved)
    monkeypatch.setattr(int8, "_ROTATION", np.eye(int8.MIXED, dtype=np.float32))
    assert rotated < 0.75 * errors()[0]
