"""The command line of the light install. It imports what a command needs only once it knows the command."""

import argparse
import importlib
import os
from collections.abc import Callable, Sequence

from ..base.terminal import Parser, Terminal
from ..base.version import VERSION
from .model.options import AUTO, DEVICES, Options

TOKEN = "OFFNORM_TOKEN"
AFTER_INTERRUPTION = {"predict": "Run the same command to go on from the work that was saved."}


def parser() -> argparse.ArgumentParser:
    """Every command and its options."""
    root = Parser(prog="offnorm-runtime", description="Score images with an exported offnorm model.")
    root.add_argument("--version", action="version", version=f"offnorm-runtime {VERSION}")
    commands = root.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def described(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = described(name, summary)
        added.add_argument("model", metavar="DIR", help="what `offnorm export` wrote")
        added.add_argument("--threads", type=_within(int, 1), metavar="N", help="for one image (default: every core)")
        added.add_argument(
            "--device", choices=[AUTO, *DEVICES], default=AUTO, help="(default: the quickest that is installed)"
        )
        Options.add_to(added)
        return added

    def results(to: argparse.ArgumentParser) -> None:
        to.add_argument("--out", metavar="OUT", required=True, help="where the results go")
        to.add_argument("--maps", action="store_true", help="write each anomaly map as a .npy file")
        to.add_argument("--overlays", action="store_true", help="write each image with its heatmap and outlines")

    def amount(to: argparse.ArgumentParser, flag: str, unit: str, default: float, meaning: str) -> None:
        kind = _within(int, 1) if unit == "N" else _within(float, 0.001)
        to.add_argument(flag, type=kind, default=default, metavar=unit, help=f"{meaning} (default: {default:g})")

    def on_a_line(to: argparse.ArgumentParser, bounded: str) -> None:
        length = _within(float, 1e-6)
        to.add_argument("--pixel-mm", type=length, metavar="MM", help="a pixel's size on the part, to measure marks")
        to.add_argument("--min-length-mm", type=length, default=0, metavar="MM", help="shorter marks pass")
        to.add_argument("--keep", metavar="KEPT", help="a folder for flagged images and their results")
        amount(to, "--quota", "MB", 1000, f"the most for {bounded}; the oldest make room")

    predict = command("predict", "score images into predictions.csv and regions.csv")
    predict.add_argument("paths", metavar="PATH", nargs="+", help="images, folders or manifests")
    results(predict)

    serve = command("serve", "score images that are sent over HTTP")
    serve.add_argument("--port", type=_within(int, 0, 65535), default=8501, metavar="P", help="default: 8501")
    serve.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    serve.add_argument("--token", default=os.environ.get(TOKEN), help=f"clients must send it (default: ${TOKEN})")
    serve.add_argument("--open", action="store_true", help="let other machines in without a token")
    amount(serve, "--max-body", "MB", 64, "a larger request gets 413")
    amount(serve, "--queue", "N", 32, "requests that wait or are being scored; any more get 503")
    on_a_line(serve, "KEPT")

    watch = command("watch", "score each image that arrives in a folder, once")
    watch.add_argument("folder", metavar="FOLDER", help="where the camera saves; subfolders count too")
    results(watch)
    amount(watch, "--settle", "SECONDS", 0.5, "how long a file must stay unchanged, unless it is known to be closed")
    amount(watch, "--patience", "SECONDS", 30, "how long an incomplete file may stay unchanged before it is an error")
    on_a_line(watch, "KEPT, and again for maps and overlays")

    station = described("station", "inspect parts from cameras for a PLC, with a page for the operator")
    station.add_argument("file", metavar="FILE", help="the station's settings, in YAML")
    station.add_argument("--unit", action="store_true", help="only print a systemd unit that starts it at boot")

    record = described("record", "export a station's record of parts as CSV")
    record.add_argument("station", metavar="STATION", help="its file, or its out folder")
    record.add_argument("--out", metavar="CSV", required=True, help="the file to write")
    record.add_argument("--since", metavar="TIME", help="such as 2030-01-31 or 2030-01-31T14:00, in local time")
    record.add_argument("--by-camera", action="store_true", help="a row for each camera of each part")
    return root


def _within(kind: type, least: float, most: float = 1e9) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            raise argparse.ArgumentTypeError(f"{text} is not from {least:g} to {most:,.0f}")
        return float(value) if kind is float else int(value)

    return number


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    args = parser().parse_args(argv)
    with Terminal() as terminal:
        return terminal.run(
            lambda: getattr(importlib.import_module(".commands", __package__), args.command)(args, terminal),
            AFTER_INTERRUPTION.get(args.command, ""),
        )
