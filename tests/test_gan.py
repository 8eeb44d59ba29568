import dataclasses
import json
import subprocess
import sys

import gan_probe
import numpy as np
import portpicker
import pytest
import tensorflow as tf
from scipy import signal
from scipy.spatial.distance import mahalanobis
from skimage.metrics import structural_similarity

from offnorm.config.gan import BatchNormSettings, MaskSettings
from offnorm.config.training import TrainingSettings
from offnorm.engine import Callback, Step, feeding, replicas
from offnorm.engine.loop import Trainer
from offnorm.reconstructors.gan import diffuse, layers, losses, masking
from offnorm.reconstructors.gan.batch_norm import BatchNorm, MomentSource
from offnorm.reconstructors.gan.networks import Pass
from offnorm.reconstructors.gan.reconstructor import structural_difference
from tests import support

BERG = "reconstructor.gan.losses={adversarial: 1, adversarial_cycle: 1, latent: {l1: 1}, sample_image: {l1: 1}}"


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def step(batch):
    return Step(tf.constant(0.0), tf.constant([0, 0], tf.int64), batch, tf.float32)


def test_equalised_layers_scale_unit_weights_at_use():
    layer, x = layers.Layer(np.random.default_rng(0), True, 50, 20, 3), normal(1, 5, 5, 50)
    assert np.std(layer.kernel) == pytest.approx(1, abs=0.03)
    expected = signal.correlate(np.pad(x[0], [(1, 1), (1, 1), (0, 0)]), layer.kernel[..., 0].numpy(), "valid")[
        ..., 0
    ] * np.sqrt(2 / 450)
    np.testing.assert_allclose(layer(tf.constant(x))[0, ..., 0], expected, atol=1e-4)


def test_the_fused_upsampling_is_upsample_join_convolve():
    layer, x, skip = layers.Layer(np.random.default_rng(0), True, 5, 4, 3), normal(2, 4, 4, 3), normal(2, 8, 8, 2)
    expected = layer(tf.concat([x.repeat(2, 1).repeat(2, 2), skip], -1))
    np.testing.assert_allclose(layer.after_upsampling(tf.constant(x), tf.constant(skip)), expected, atol=1e-5)
    np.testing.assert_array_equal(layers.upsample(tf.constant(x)), x.repeat(2, 1).repeat(2, 2))


def test_pixel_norm_minibatch_deviation_and_ssim():
    x = normal(8, 4, 4, 3)
    np.testing.assert_allclose(
        layers.pixel_norm(tf.constant(x)), x / np.sqrt((x**2).mean(-1, keepdims=True)), rtol=1e-4
    )
    expected = np.repeat([x[:4].std(0).mean(), x[4:].std(0).mean()], 4)
    np.testing.assert_allclose(layers.minibatch_deviation(tf.constant(x), 4)[:, 2, 1, -1], expected, rtol=1e-5)
    a, b = np.tanh(normal(1, 24, 24, 1)), np.tanh(normal(1, 24, 24, 1) + normal(1, 24, 1, 1))
    _, ssim = structural_similarity(
        a[0, ..., 0] + 1, b[0, ..., 0] + 1, data_range=2, gaussian_weights=True, use_sample_covariance=False, full=True
    )
    np.testing.assert_allclose(structural_difference(a, b)[0, 6:-6, 6:-6, 0], (1 - ssim[6:-6, 6:-6]) / 2, atol=1e-4)


def test_the_gradient_penalty_of_a_known_critic():
    real, fake = normal(3, 2, 2, 1), normal(3, 2, 2, 1) + 1
    penalty = losses.gradient_penalty(
        lambda u: tf.reduce_sum(u**2, [1, 2, 3]) / 2, tf.constant(real), tf.constant(fake), tf.constant(0.25)
    )
    np.testing.assert_allclose(
        penalty, (np.linalg.norm((0.25 * fake + 0.75 * real).reshape(3, -1), axis=1) - 1) ** 2, rtol=1e-5
    )


@pytest.mark.parametrize("side", [16, 64])
def test_masks_hide_their_whole_share_and_shuffling_keeps_the_pixels(side):
    images = tf.constant(normal(6, side, side, 1))
    hidden = masking.hide_rectangles(images, MaskSettings(), step(6)).numpy() == 0
    np.testing.assert_allclose(hidden.mean((1, 2, 3)), 0.2, atol=0.003)
    assert (hidden[0] != hidden[1]).any()
    shuffled = masking.hide_rectangles(images, MaskSettings(fill="shuffle"), step(6)).numpy()
    assert 0.15 < (shuffled != images.numpy()).mean() <= 0.2
    np.testing.assert_array_equal(np.sort(shuffled.reshape(6, -1)), np.sort(images.numpy().reshape(6, -1)))


def test_inpainting_takes_every_pixel_from_the_copy_that_hid_it():
    images, settings = tf.constant(normal(2, 16, 16, 3)), MaskSettings(copies=3, grid=4, value=0.5)
    assert (masking.inpaint(images, settings, lambda copies: copies).numpy() == 0.5).all()
    shuffled = masking.inpaint(images, settings.model_copy(update={"fill": "shuffle"}), lambda copies: copies)
    np.testing.assert_allclose(layers.downsample(shuffled, 4), layers.downsample(images, 4), atol=1e-5)


@pytest.mark.parametrize(("shape", "axis"), [((8, 3), -1), ((8, 2, 2, 3), -1), ((8, 3, 2, 2), 1)])
def test_conditional_batch_norm(shape, axis):
    norm, x, classes = (
        BatchNorm(3, BatchNormSettings(conditional=True, offset=False), 2, axis),
        normal(*shape) * 3 + 1,
        np.arange(8) % 2,
    )
    norm.scale.assign([[1, 1, 1], [2, 2, 2]])
    last = np.moveaxis(x, axis, -1)
    flat = last.reshape(-1, 3)
    expected = ((last - flat.mean(0)) / flat.std(0)).T * (1 + classes)
    np.testing.assert_allclose(
        np.moveaxis(norm(tf.constant(x), MomentSource.BATCH, classes), axis, -1).T, expected, atol=1e-4
    )
    for half in (x[:4], x[4:]):
        norm(tf.constant(half), MomentSource.ACCUMULATE, classes[:4])
    np.testing.assert_allclose(
        np.moveaxis(norm(tf.constant(x), MomentSource.STORED, classes), axis, -1).T, expected, atol=1e-4
    )


def test_moving_moments_decay():
    norm = BatchNorm(1, BatchNormSettings(decay=0.5))
    for value in (0.0, 0.0, 0.0, 8.0):
        norm(tf.fill([2, 1], value), MomentSource.MOVING)
    assert float(norm.mean[0]) == 4


def test_a_fade_starts_as_the_smaller_net_and_alpha_restarts(tmp_path):
    gan, job, _ = gan_probe.build(
        ["image.size=16", "reconstructor.gan={filters: [6, 4, 4], epochs: 2, use_critic: false}"], tmp_path
    )
    assert [stage.name for stage in job.stages] == ["4px", "8px-fade", "8px", "16px-fade", "16px"]
    small = tf.constant(normal(2, 8, 8, 3))
    faded = gan.nets.autoencode(layers.upsample(small), Pass(2, tf.constant(0.0)))[0]
    np.testing.assert_allclose(faded, layers.upsample(gan.nets.autoencode(small, Pass(1))[0]), atol=1e-5)
    alphas = []
    recorder = Callback()
    recorder.on_steps = lambda *_: alphas.append(float(gan.nets.alpha))
    Trainer(dataclasses.replace(job, callbacks=[recorder]), tf.distribute.get_strategy()).train()
    assert alphas == pytest.approx([1, 1, 1 / 3, 1, 1, 1, 1 / 3, 1, 1, 1])


@pytest.fixture(scope="module")
def alone():
    return gan_probe.probe(tf.distribute.get_strategy())


def assert_same(found, expected):
    assert set(found) == {"generator", "encoder", "critic", "moments", "losses"}
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-3, atol=1e-4 * np.abs(values).max(), err_msg=name)


@pytest.mark.thorough
def test_two_replicas_give_the_single_devices_gradients_and_moments(alone):
    assert_same(gan_probe.probe(replicas.create_strategy(TrainingSettings(strategy="mirrored"))), alone)


@pytest.mark.thorough
def test_two_worker_processes_do_too(alone, tmp_path):
    cluster = {"worker": [f"localhost:{portpicker.pick_unused_port()}" for _ in range(2)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2)]
    command = [sys.executable, gan_probe.__file__]
    workers = [
        subprocess.Popen([*command, tmp_path / str(at)], env=support.environment(TF_CONFIG=config))
        for at, config in enumerate(configs)
    ]
    try:
        assert [worker.wait(300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    for index in range(2):
        assert_same(np.load(tmp_path / f"{index}.npz"), alone)


@pytest.mark.thorough
def test_a_stable_stage_learns_the_same_on_its_fade_s_graph_as_on_its_own(tmp_path, monkeypatch):
    weights = []
    for worth in (0, 100):
        monkeypatch.setattr("offnorm.reconstructors.gan.reconstructor.WORTH_A_GRAPH", worth)
        gan, job, trainer = gan_probe.build(["reconstructor.gan.mask.share=0"], tmp_path)
        assert (trainer.stepper(1) is trainer.stepper(2)) == bool(worth)
        trainer.stepper(2).run(feeding.batches(job.stages[2], 0, 0, tf.distribute.get_strategy()), 2)
        weights.append(np.concatenate([np.ravel(variable) for variable in gan.variables]))
    np.testing.assert_allclose(*weights, atol=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("preset", "settings", "stages"),
    [
        ("gan", [gan_probe.EVERYTHING, "reconstructor.gan.batch_norm.moments=accumulated"], 4),
        ("berg", [BERG], 3),
    ],
)
def test_every_kind_of_stage_compiles_with_xla_in_bfloat16(preset, settings, stages, tmp_path, monkeypatch):
    if preset == "gan":  # so that a stable stage is compiled both on its own and on its fade's graph
        monkeypatch.setattr("offnorm.reconstructors.gan.reconstructor.WORTH_A_GRAPH", 0)
    gan, job, trainer = gan_probe.build(
        [*settings, "training={xla: true, precision: bfloat16}"], tmp_path, preset=preset
    )
    assert len(job.stages) == stages
    for index, stage in enumerate(job.stages):
        before = [variable.numpy() for variable in gan.variables]
        terms = trainer.stepper(index).run(feeding.batches(stage, 0, 0, tf.distribute.get_strategy()), 1)
        assert np.isfinite(list(terms.values())).all()
        assert sum((variable.numpy() != old).any() for variable, old in zip(gan.variables, before, strict=True)) > 8


def test_a_whole_image_error_is_a_mahalanobis_distance_with_a_ridge():
    random = np.random.default_rng(0)
    normal, new = np.split((random.normal(size=(43, 4)) @ random.normal(size=(4, 4)) + 5).astype(np.float32), [40])
    usual = diffuse.Usual(4)
    usual.fit(normal)
    precision = np.linalg.inv(np.cov(normal.T, bias=True) + diffuse.RIDGE * np.diag(normal.var(0)))
    expected = [np.log1p(mahalanobis(row, normal.mean(0), precision)) for row in new]
    assert usual.error(tf.constant(new)).numpy()[:, 0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.thorough
def test_a_gan_flags_a_tile_that_is_smoother_than_normal_though_it_rebuilds_it_better(tmp_path):
    (tmp_path / "data").mkdir()
    for seed in range(80):
        (tmp_path / "data" / f"{seed}.png").write_bytes(support.encoded(support.noise(seed, 8, 8)))
    model = support.fit(tmp_path / "data", tmp_path, [*gan_probe.TINY, "export.outputs=[error]"], "gan")
    smooth, *normal = model.predict([np.full((8, 8, 3), 128, np.uint8), *(support.noise(s, 8, 8) for s in (80, 81))])
    assert smooth.is_anomaly and smooth.score > max(one.score for one in normal)
    assert smooth.extras["error"][..., :3].mean() < min(one.extras["error"][..., :3].mean() for one in normal)


@pytest.mark.thorough
def test_a_grey_berg_model_exports_every_output_and_ignores_its_batch(tmp_path):
    (tmp_path / "data").mkdir()
    for seed in range(12):
        (tmp_path / "data" / f"{'ab'[seed % 2]}{seed}.png").write_bytes(support.encoded(support.noise(seed, 16, 24, 1)))
    settings = [
        *gan_probe.TINY,
        "reconstructor.gan={norm: batch, batch_norm: {conditional: true}, share_pass: false}",
        "reconstructor.gan.errors=[pixel, ssim, critic]",
        "reconstructor.gan.losses.penalty_every=1",
        "data.product_pattern=^[ab]",
        "training.log.export_each=stage",
        "export.outputs=[reconstruction, latent, error, pixel_flags, samples]",
    ]
    model = support.fit(tmp_path / "data", tmp_path, settings, "berg")
    images = [support.noise(seed, 16, 24, 1) for seed in (20, 21, 22)]
    first = model.predict(images)[0]
    assert model.predict(images[0])[0].score == first.score
    shapes = {name: value.shape for name, value in first.extras.items()}
    assert (shapes["reconstruction"], shapes["latent"], shapes["error"]) == ((8, 12, 1), (5,), (8, 12, 3))
    flags = first.anomaly_map > model.card.thresholds.pixel
    assert (first.extras["flagged_pixels"], first.extras["flagged_share"]) == (flags.sum(), pytest.approx(flags.mean()))
    assert model.graph.signatures["samples"](latent=tf.zeros([2, 5]))["samples"].shape == (2, 8, 8, 1)
    assert sorted(path.name for path in tmp_path.glob("checkpoints/*/exports/*")) == ["4px", "8px", "8px-fade"]
