import contextlib
import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from offnorm import OffnormError
from offnorm.config.training import NetworkSettings, TrainingSettings
from offnorm.engine import Callback, Loss, Network, Stage, Turn, checkpoints, graphs, logs, replicas
from offnorm.engine.loop import Job, Trainer
from offnorm.engine.optimizers import Optimizer

TARGETS = np.arange(8, dtype=np.float32)


class Toy(tf.Module):
    """Two numbers, each pulled towards noisy data."""

    def __init__(self, poison=None):
        self.a, self.b = tf.Module(), tf.Module()
        self.a.value, self.b.value = tf.Variable(0.0), tf.Variable(0.0)
        self.poison = poison

    def job(self, folder, a=None, b=None, callbacks=(), **settings):
        def turn(name):
            def losses(batch, step):
                error = tf.cast(getattr(self, name).value, step.dtype) - tf.cast(
                    batch + 0.1 * step.normal(), step.dtype
                )
                return [
                    Loss((name,), {"l2": tf.cast(error, tf.float32) ** 2 + (self.poison(step) if self.poison else 0.0)})
                ]

            return Turn((name,), losses)

        stages = [
            Stage(name, lambda: tf.data.Dataset.from_tensor_slices(TARGETS), 8, 2, [turn("a"), turn("b")], 3)
            for name in ("one", "two")
        ]
        networks = [
            Network(name, {"part": getattr(self, name)}, NetworkSettings(**{"learning_rate": 0.1} | (own or {})))
            for name, own in (("a", a), ("b", b))
        ]
        return Job(self, networks, stages, TrainingSettings(**settings), 0, str(folder), callbacks)

    def train(self, *args, **options):
        Trainer(self.job(*args, **options), tf.distribute.get_strategy()).train()
        return float(self.a.value), float(self.b.value)


class Recorder(Callback):
    def __init__(self, network=None, crash_at=None):
        self.network, self.crash_at, self.steps, self.terms, self.events = network, crash_at, [], set(), []

    def on_steps(self, position, losses, images_per_s):
        self.steps.append(position.run_step)
        self.terms |= set(losses)
        if position.run_step == self.crash_at:
            raise ZeroDivisionError

    def on_epoch_end(self, position):
        self.events.append(position.epoch)

    def on_stage_end(self, position):
        self.events.append(position.stage)


def optimised(gradients, **settings):
    part = tf.Module()
    part.weight = tf.Variable([1.0, 2.0])
    optimizer = Optimizer(Network("n", {"p": part}, NetworkSettings(learning_rate=0.1, **settings)))
    for gradient in gradients:
        optimizer.apply([tf.constant(gradient, tf.float32)], tf.constant(0.5))
    return part.weight.numpy(), optimizer


def test_adamw_follows_its_definition():
    gradients, weight, first, second = np.random.default_rng(0).normal(size=(5, 2)), np.array([1.0, 2.0]), 0, 0
    for step, gradient in enumerate(gradients, 1):
        first, second = 0.9 * first + 0.1 * gradient, 0.99 * second + 0.01 * gradient**2
        weight = weight * (1 - 0.1 * 0.2) - 0.1 * first / (1 - 0.9**step) / np.sqrt(second / (1 - 0.99**step))
    np.testing.assert_allclose(optimised(gradients, beta1=0.9, weight_decay=0.2)[0], weight, rtol=1e-4)


def test_clipping_rates_and_schedules():
    np.testing.assert_allclose(optimised([[30, 40]], optimizer="sgd", clip_norm=5)[0], [0.7, 1.6])
    np.testing.assert_allclose(optimised([[1, 1]], optimizer="sgd", part_rates={"p": 0.5})[0], [0.5, 1.5])
    np.testing.assert_allclose(optimised([[3, -3]], optimizer="rmsprop", beta2=0.75)[0], [0.8, 2.2], rtol=1e-5)
    _, cosine = optimised([], schedule="cosine", warmup=0.2, final_rate=0.1)
    np.testing.assert_allclose(
        [cosine.rate_factor(tf.constant(at)) for at in (0.1, 0.2, 0.6, 1.0)], [0.5, 1, 0.55, 0.1], atol=1e-6
    )
    with pytest.raises(OffnormError, match="Its parts are p"):
        optimised([], part_rates={"q": 1})


def test_eager_mode_and_the_length_of_a_call_change_nothing(tmp_path):
    expected = Toy().train(tmp_path / "a")
    assert expected[0] > 1
    assert Toy().train(tmp_path / "b", steps_per_call=1) == expected
    assert Toy().train(tmp_path / "c", eager=True) == pytest.approx(expected)
    assert Toy().train(tmp_path / "d", precision="float16") == pytest.approx(expected, rel=0.05)


def test_step_ratio_freezing_and_penalties(tmp_path):
    toy = Toy()
    trainer = Trainer(toy.job(tmp_path / "a", a={"every": 4}, b={"frozen": True}), tf.distribute.get_strategy())
    trainer.train()
    assert float(toy.b.value) == 0
    saved = tf.train.load_checkpoint(checkpoints.listed(str(tmp_path / "a"))[-1].folder + "/variables")
    assert saved.get_tensor("state/optimizers/a/updates/.ATTRIBUTES/VARIABLE_VALUE") == 12 / 4
    plain, penalised = Toy().train(tmp_path / "b", b={"l2_penalty": 20})
    assert penalised < plain / 3


def test_callbacks_logs_and_kept_checkpoints(tmp_path):
    everything, own = Recorder(), Recorder("b")
    options = {"checkpoints": {"every_steps": 5, "every_epochs": 0, "keep": 2}, "log": {"histograms": True}}
    Toy().train(tmp_path, callbacks=[everything, own], **options)
    assert everything.events == [1, 2, 3, "one", 1, 2, 3, "two"]
    assert (everything.terms, own.terms) == ({"a/l2", "b/l2"}, {"b/l2"})
    assert [found.marker.position.run_step for found in checkpoints.listed(str(tmp_path))] == [12, 15, 20, 24]
    assert [
        record["run_step"] for record in logs.read_log(str(tmp_path)) if record["images_per_s"] > 0
    ] == everything.steps
    (events,) = (tmp_path / "tensorboard").iterdir()
    tags = {value.tag for event in tf.compat.v1.train.summary_iterator(str(events)) for value in event.summary.value}
    assert {"a/l2", "images_per_s", "weights/a/0", "gradients/b/0"} <= tags


def test_resuming_in_the_middle_of_an_epoch(tmp_path):
    options = {"checkpoints": {"every_steps": 7}, "steps_per_call": 1}
    with pytest.raises(ZeroDivisionError):
        Toy().train(tmp_path / "broken", callbacks=[Recorder(crash_at=17)], **options)
    resumed = Recorder()
    assert Toy().train(tmp_path / "broken", callbacks=[resumed], **options) == Toy().train(tmp_path / "whole")
    assert resumed.steps[0] == 15
    assert [record["run_step"] for record in logs.read_log(str(tmp_path / "broken"))] == list(range(1, 25))


def test_starting_elsewhere(tmp_path):
    root = tmp_path / "checkpoints"
    finished = Toy().train(root / "first", checkpoints={"every_epochs": 1, "keep": 9})
    assert Toy().train(root / "only", evaluate_only=True) == finished
    assert Toy().train(tmp_path / "warm", a={"frozen": True}, warm_start=str(tmp_path))[0] == finished[0]
    for name, first_step in (("one", 16), ("two:1", 20), ("step-000000004", 8)):
        recorder = Recorder()
        assert Toy().train(root / name, callbacks=[recorder], start_from=name) == finished
        assert recorder.steps[0] == first_step
    with pytest.raises(OffnormError, match=r"no checkpoint is 'three'\. Choose from step-"):
        Toy().train(root / "none", start_from="three")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_passing_nan_or_infinity_is_survived_with_other_randomness(value, tmp_path):
    first_draw = []

    def poison(step):
        draw = float(step.uniform()[0])
        first_draw.extend([draw] if float(step.progress) > 0.5 and not first_draw else [])
        return value if draw in first_draw else 0.0

    assert np.isfinite(Toy(poison).train(tmp_path, eager=True)).all()
    assert checkpoints.listed(str(tmp_path))[-1].marker.rollbacks == 1


def test_a_permanent_nan_fails_clearly_and_leaves_the_last_good_checkpoint(tmp_path):
    toy = Toy()
    toy.poison = lambda step: tf.where(step.progress > 0.5, np.nan, 0.0) * toy.a.value
    with pytest.raises(OffnormError, match=r"after 2 rollbacks.*last good checkpoint is .*step-000000004"):
        toy.train(tmp_path, max_rollbacks=2, checkpoints={"every_epochs": 1})
    checkpoints.listed(str(tmp_path))[-1].restore(model=toy)
    assert 0 < float(toy.a.value) < 1


def test_replicas_train_as_one_device_does(tmp_path):
    strategy = replicas.create_strategy(TrainingSettings(strategy="mirrored"))
    assert strategy.num_replicas_in_sync == 2
    with strategy.scope():
        toy = Toy()
    options = {"a": {"every": 2, "l2_penalty": 0.3}, "b": {"weight_decay": 0.1}}
    job = toy.job(tmp_path / "two", **options)
    Trainer(job, strategy).train()
    assert (toy.a.value.numpy(), toy.b.value.numpy()) == pytest.approx(
        Toy().train(tmp_path / "one", **options), rel=1e-5
    )
    odd = dataclasses.replace(
        job, folder=str(tmp_path / "odd"), stages=[dataclasses.replace(job.stages[0], batch_size=3)]
    )
    with pytest.raises(OffnormError, match="multiple of 2"):
        Trainer(odd, strategy).train()


def test_the_images_of_a_batch_do_not_wait_for_each_other(monkeypatch):
    weight = tf.Variable(2.0)

    def waits_in_the_loop():
        function = tf.function(lambda batch: graphs.for_each(lambda image: image * weight, batch), autograph=False)
        concrete = function.get_concrete_function(tf.TensorSpec([None, 1]))
        np.testing.assert_array_equal(concrete(tf.constant([[1.0], [3.0]])), [[2], [6]])
        library = concrete.graph.as_graph_def().library.function
        (body,) = [function for function in library if "while_body" in function.signature.name]
        return any(name.startswith("^") for node in body.node_def for name in node.input)

    assert not waits_in_the_loop()
    # Once TensorFlow stops chaining the passes by itself, the private setting can go.
    monkeypatch.setattr(graphs, "_unordered_passes", contextlib.nullcontext)
    assert waits_in_the_loop()
