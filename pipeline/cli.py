"""The command line. It imports nothing heavy until it knows the command."""

import argparse
import gc
import importlib
import os
from collections.abc import Sequence

import offnorm
from offnorm.base.terminal import Parser
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime.model.options import Options

GO_ON = "Run the same command to go on from the work that was saved."
AFTER_INTERRUPTION = {
    **dict.fromkeys(("demo", "train", "predict", "evaluate", "slide", "review"), GO_ON),
    "prune": "Run the same command to delete the rest.",
    "submit": "The run may have been submitted already, so look for it before you submit again.",
}
START_AGAIN = "Run the same command to start again."


def parser() -> argparse.ArgumentParser:
    """Every command and its options."""
    root = Parser(prog="offnorm", description=offnorm.__doc__)
    root.add_argument("--version", action="version", version=f"offnorm {offnorm.__version__}")
    commands = root.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, model: bool = False, out: str = "") -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if model:
            added.add_argument("model", metavar="MODEL", help="a run folder or a SavedModel folder")
        if out:
            added.add_argument("--out", metavar=out, required=True, help="where the results go")
        return added

    def settings(to: argparse.ArgumentParser, example: str) -> None:
        to.add_argument("--set", metavar="KEY=VALUE", action="append", default=[], help=f"a setting, such as {example}")

    def training(to: argparse.ArgumentParser) -> None:
        to.add_argument("data", metavar="DATA", help="a folder of images or slides, a manifest, or TFRecords")
        to.add_argument("--preset", metavar="NAME", help="default, fast, tissue, decoder, gan, gan-1024, berg or plain")
        to.add_argument("--config", metavar="FILE", help="a YAML file of settings")
        settings(to, "threshold.false_alarm_rate=0.01")

    def beam(to: argparse.ArgumentParser) -> None:
        to.add_argument(
            "--beam-arg", metavar="ARG", action="append", help="for Beam, such as --beam-arg=--direct_num_workers=4"
        )

    demo = command("demo", "train on a small synthetic set, and write a report")
    demo.add_argument("--out", metavar="RUN", default="demo-run", help="the run folder (default: demo-run)")
    demo.add_argument("--station", action="store_true", help="then run a station on its images, with no hardware")

    train = command("train", "learn from good images, set the threshold, and test the model", out="RUN")
    training(train)
    train.add_argument("--runner", choices=["local", "beam"], default="local", help="TFX's orchestrator")

    predict = command("predict", "score images into predictions.csv and regions.csv", model=True, out="DIR")
    predict.add_argument("paths", metavar="PATH", nargs="+", help="images, folders or manifests")
    predict.add_argument("--maps", action="store_true", help="write each anomaly map as a .npy file")
    predict.add_argument("--overlays", action="store_true", help="write each image with its heatmap and outlines")
    beam(predict)
    Options.add_to(predict)

    evaluate = command("evaluate", "measure a model on labelled images, and write a report", model=True, out="DIR")
    evaluate.add_argument("data", metavar="DATA", help="as for train; its test images are used, or else all")
    settings(evaluate, "evaluation.min_recall=0.9")

    slide = command("slide", "outline what is not normal on whole slides", model=True, out="DIR")
    slide.add_argument("slides", metavar="SLIDE", nargs="+", help="slides, large images, or folders of them")
    slide.add_argument("--annotations", metavar="PATH", help="GeoJSON, ASAP or Aperio XML, a mask, or a folder of them")
    settings(slide, "mpp=0.25")
    beam(slide)

    recalibrate = command("recalibrate", "copy a model with thresholds from new normal images", model=True, out="DIR")
    recalibrate.add_argument("data", metavar="DATA", help="normal images that the model was not trained on")
    settings(recalibrate, "threshold.false_alarm_rate=0.01")

    adapt = command("adapt", "copy a model for a new light, focus or camera position", model=True, out="DIR")
    adapt.add_argument("normals", metavar="NORMALS", help="20 or more good images of the new condition")
    settings(adapt, "threshold.false_alarm_rate=0.01")
    for update in (recalibrate, adapt):
        update.add_argument("--confirmed", action="store_true", help="you have checked each image: keep unusual ones")

    learn = command("learn", "copy a model with what verdicts on images teach it", model=True, out="DIR")
    learn.add_argument("verdicts", metavar="VERDICTS", help="a review folder, a manifest, or good/ and bad/ folders")
    settings(learn, "export.learnable=false")
    learn.add_argument(
        "--checked", metavar="NAME", action="append", default=[], help="this image's verdict is right, though in doubt"
    )

    review = command("review", "give verdicts on images and slides in the browser", model=True, out="DIR")
    review.add_argument(
        "paths", metavar="PATH", nargs="+", help="images, slides, manifests, or folders of them or of their results"
    )
    review.add_argument("--port", type=int, metavar="P", help="on this machine (default: 8642, or any that is free)")
    review.add_argument("--no-browser", action="store_true", help="only print the page's address")

    for update in (learn, review, adapt, recalibrate):
        update.add_argument("--release", metavar="FOLDER", help="test the new model, and add it to this serving folder")
        update.add_argument("--test", metavar="DATA", help="labelled images for that test (default: the run's own)")

    export = command("export", "convert a model to ONNX or LiteRT, to run without TensorFlow", model=True, out="DIR")
    export.add_argument("--check", metavar="PATH", nargs="+", required=True, help="images on which to compare the two")
    export.add_argument("--quantise", action="store_true", help="for LiteRT: store the weights as float16")
    export.add_argument("--format", choices=["litert", "onnx"], help="(default: onnx, or litert with --quantise)")
    export.add_argument(
        "--precision", metavar="TYPE", default="float32", help="for ONNX: float32, or int8 for speed (default: float32)"
    )

    compile_ = command("compile", "write the pipeline's spec for Kubeflow or Vertex", out="FILE")
    training(compile_)
    compile_.add_argument(
        "--pipeline-root", metavar="URI", help="where artifacts go (default: where Kubeflow puts them)"
    )
    compile_.add_argument("--image", required=True, help="a container image with offnorm")
    compile_.add_argument(
        "--spec-version", choices=["2.0", "2.1"], default="2.1", help="of the pipeline spec (default: 2.1)"
    )

    submit = command("submit", "send a compiled pipeline to Kubeflow or Vertex")
    submit.add_argument("file", metavar="FILE", help="what compile wrote")
    service = submit.add_mutually_exclusive_group(required=True)
    service.add_argument("--host", metavar="URL", help="Kubeflow Pipelines' address; a token is read from KFP_TOKEN")
    service.add_argument("--project", help="Vertex's project")
    submit.add_argument("--region", help="Vertex's region")
    submit.add_argument("--endpoint", metavar="URL", help="Vertex's API, if it is not the region's public one")
    submit.add_argument("--service-account", metavar="NAME", help="as whom the pipeline runs")
    submit.add_argument("--namespace", help="Kubeflow's namespace")
    submit.add_argument("--data", help="other data than was compiled in")
    submit.add_argument(
        "--no-fingerprint", action="store_true", help="do not look at the data; DataPrep is then not cached"
    )

    command("info", "show a model's lineage, and earlier runs").add_argument("run", metavar="RUN", help="a run folder")

    prune = command("prune", "delete what neither the served model nor the last run needs")
    prune.add_argument("run", metavar="RUN", help="a run folder")
    prune.add_argument("--keep", type=int, default=2, metavar="N", help="served versions to keep (default: 2)")
    return root


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    args = parser().parse_args(argv)
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    gc.set_threshold(100_000)  # imports and tracing make objects by the million, and free almost none
    with Terminal() as terminal:
        return terminal.run(
            lambda: importlib.import_module(f"offnorm.pipeline.commands.{args.command}").run(args, terminal),
            AFTER_INTERRUPTION.get(args.command, START_AGAIN),
        )
