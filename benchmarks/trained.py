"""The reconstructors that are trained by gradients, for as long as a core allows: their accuracy and their curves."""

import argparse
import pathlib
import sys

import common
from matplotlib.figure import Figure

from offnorm.engine.logs import read_log

LONG_GAN = ("reconstructor.gan.epochs=1000", "training.log.validate_every_epochs=8")
SETTINGS = {
    "gan": (*LONG_GAN, "reconstructor.gan.max_steps=[128,192,256,320,480]"),
    "berg": (*LONG_GAN, "reconstructor.gan.max_steps=[192,288,480,960]"),
    # The preset is meant for an accelerator, so this is a small form of it.
    "decoder": (
        "image.size=140",
        "reconstructor.backbone.name=facebook/dinov2-small",
        "reconstructor.decoder={depth: 4, batch_size: 8, steps: 1200}",
        "training.log.validate_every_epochs=4",
    ),
}


def draw(sets: list[pathlib.Path], work: pathlib.Path) -> Figure:
    """A GAN's error jumps where it grows, since each stage has finer images to rebuild."""
    figure = Figure((10, 2.8), layout="constrained")
    for panel, preset in zip(figure.subplots(1, len(SETTINGS)), SETTINGS, strict=True):
        for data in sets:
            log = read_log(f"{work}/{data.name}-{preset}-0/reconstructor")
            points = [(record["run_step"], record["validation/mean"]) for record in log if "validation/mean" in record]
            panel.plot(*zip(*points, strict=True), marker=".", label=data.name)
        panel.set(title=preset, xlabel="step", ylim=0)
    figure.axes[0].set_ylabel("error on unseen good images")
    figure.axes[-1].legend(frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=pathlib.Path)
    parser.add_argument("--work", type=pathlib.Path, required=True, help="for the runs; finished ones are kept")
    args = parser.parse_args()
    accuracy = pathlib.Path(__file__).with_name("accuracy.py")
    for data in args.sets:
        for preset, settings in SETTINGS.items():
            if not (args.work / f"{data.name}-{preset}-0/test/predictions.csv").exists():
                options = ("--presets", preset, "--work", args.work, *common.sets(settings))
                done = common.measure(
                    sys.executable, accuracy, data, *options, "--set", "threshold.paint_defects=false"
                )
                common.show("trained", seconds=done.seconds, row=done.output.splitlines()[-1])
    draw(args.sets, args.work).savefig(args.work / "curves.png", dpi=90)


if __name__ == "__main__":
    main()
