"""The engine's speed on the networks and batch with which P-CEAD's own loop was timed."""

import argparse
import pathlib
import tempfile
import time

import common

import offnorm  # noqa: F401 - before TensorFlow, which it configures

# isort: split
import tensorflow as tf

from offnorm.config.by_component import PrepSettings, TrainerSettings
from offnorm.data import preparation, records
from offnorm.engine import feeding
from offnorm.engine.loop import Job, Trainer
from offnorm.pipeline import load_config
from offnorm.reconstructors import Context, TrainingData, training
from offnorm.reconstructors.gan.reconstructor import Gan

# Milliseconds for one critic step and one generator step, on two cores with 110 to 160 GFLOP/s.
P_CEAD_MS = {"4px": 118, "8px": 342, "16px": 582, "32px": 902, "64px": 1194}
NETWORKS = [
    "image.size=64",
    "reconstructor.gan={filters: [128, 128, 64, 32, 16], latent: 128, batch_size: 16, epochs: 99, max_steps: 24}",
    "reconstructor.gan={share_pass: true, losses: {penalty_every: 16}}",
]


def matrix_rate() -> float:
    square, times = tf.random.normal([2048, 2048]), []
    for _ in range(8):
        began = time.perf_counter()
        square @ square
        times.append(time.perf_counter() - began)
    return 2 * 2048**3 / min(times) / 1e9


def step_gflop(gan: Gan, block: int, penalty_every: int) -> float:
    """Of convolutions and dense layers as the method writes them, counting a backward pass as two forward ones."""

    def net(module: tf.Module, up: bool) -> float:
        units = [(unit, 4 << (at + 1)) for at, pair in enumerate(module.blocks[:block]) for unit in pair] + [
            (module.base, 4)
        ]
        units += [(module.expand if up else module.collapse, 1)]
        return sum(2 * unit.layer.kernel.shape.num_elements() * side**2 for unit, side in units) * 16 / 1e9

    generator, critic = net(gan.nets.down, False) + net(gan.nets.up, True), net(gan.nets.critic, False)
    return 3 * generator + 7 * critic + (6 * critic + generator * (penalty_every > 1)) / penalty_every


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=pathlib.Path)
    parser.add_argument(
        "what", choices=["steps", "run", "1024"], help="time stable stages, the nine-stage run, or two steps at 1024 px"
    )
    parser.add_argument("--stages", nargs="+", default=list(P_CEAD_MS))
    parser.add_argument("--set", action="append", default=[], dest="settings")
    args = parser.parse_args()
    largest = ["reconstructor.gan.batch_size=1", "split.max_reconstruction=4", "split.max_error_distribution=1"]
    config = load_config("gan-1024", None, [*(largest if args.what == "1024" else NETWORKS), *args.settings])
    settings = TrainerSettings.of(config)
    with tempfile.TemporaryDirectory() as scratch:
        examples = records.Examples(f"{scratch}/examples")
        preparation.prepare(
            str(args.data),
            PrepSettings.for_training(config),
            None,
            preparation.Outputs(examples, records.Examples(f"{scratch}/p")),
        )
        if args.what == "run":
            began = time.perf_counter()
            training.train(examples, settings, f"{scratch}/checkpoints", "", f"{scratch}/out")
            common.show("nine stages of 24 steps, with one export", seconds=round(time.perf_counter() - began, 1))
            return
        frame, strategy, peak = training.fit_frame(examples, settings, Gan), tf.distribute.get_strategy(), matrix_rate()
        gan = Gan(Context(config.reconstructor, frame))
        stages = gan.stages(TrainingData(examples, frame, scratch))
        trainer = Trainer(Job(gan.nets, gan.networks(), stages, config.training, 0, scratch), strategy)
        for index, stage in enumerate(stages):
            if stage.name not in (["1024px"] if args.what == "1024" else args.stages):
                continue
            stepper, batches, count = (
                trainer.stepper(index),
                feeding.batches(stage, 0, 0, strategy),
                1 if args.what == "1024" else 16,
            )
            stepper.run(batches, 1)
            began = time.perf_counter()
            losses = stepper.run(batches, count)
            ms = 1000 * (time.perf_counter() - began) / count
            if args.what == "1024":
                common.show(stage.name, ms=round(ms), losses=losses)
            else:
                share = 1000 * step_gflop(gan, index // 2, config.reconstructor.gan.losses.penalty_every) / ms / peak
                common.show(
                    stage.name,
                    ms=round(ms, 1),
                    times_p_cead=round(P_CEAD_MS[stage.name] / ms, 1),
                    share=round(share, 2),
                    matrix_gflops=round(peak),
                )


if __name__ == "__main__":
    main()
