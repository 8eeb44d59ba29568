"""What each command of the light install does."""

import argparse
import contextlib
import functools
import logging
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..base import files, outputs, progress, text
from ..base.errors import OffnormError
from ..base.terminal import LOG, Terminal
from .batch import batch_job
from .batch.tables import Scored
from .cli import TOKEN
from .model import drift, onnx_model
from .model.card import Card
from .model.options import Options

if TYPE_CHECKING:
    from .line.inspector import Inspector

MB = 1_000_000


def predict(args: argparse.Namespace, terminal: Terminal) -> int:
    """Score the images. The exit status is 1 if any has no score."""
    folder, paths, options = onnx_model.folders(args.model)[0], batch_job.expand(args.paths), Options.given(args)
    model = onnx_model.OnnxModel(folder, options, args.threads, args.device, for_batches=len(paths) > 1)
    progress.say(f"Scoring with {model.engine}.")
    model.judge.tell()
    request = batch_job.Request(folder, files.absolute(args.out), args.maps, args.overlays, options)
    with outputs.claim(args.out, (*request.names, LOG)):
        terminal.log_to(files.join(args.out, LOG))
        score_units = functools.partial(batch_job.score_and_save, request, model)
        outcome = batch_job.score_files(request, model.card, paths, score_units, functools.partial(_drift, model.card))
    return outcome.tell(args.out, terminal.fail)


def _drift(card: Card, sample: Sequence[Scored]) -> str:
    return drift.describe(card.properties, [scored.properties for scored in sample])


def serve(args: argparse.Namespace, terminal: Terminal) -> int:
    """Answer requests until the process is told to stop."""
    from .line import server

    if args.token is not None and not (args.token.strip() == args.token != "" and args.token.isascii()):
        raise OffnormError("The token is empty, has spaces at an end, or is not ASCII. Give another, or none.")
    if not (args.token or args.open or server.is_loopback(args.host)):
        raise OffnormError(
            f"Other machines can reach --host {args.host or '0.0.0.0'}, and there is no token. "
            f"Set {TOKEN} to a secret, or give --open to let anyone use the server."
        )
    logging.getLogger("uvicorn.error").addHandler(terminal)
    with server.listen(args.host, args.port) as listener, _inspector(args) as inspector:
        limits = server.Limits(round(args.max_body * MB), args.queue)
        with contextlib.suppress(KeyboardInterrupt):
            server.run(inspector, listener, limits, args.token)
    progress.say("Stopped.")
    return 0


def watch(args: argparse.Namespace, terminal: Terminal) -> int:
    """Score what arrives until the process is told to stop."""
    from .line import ledger
    from .line.watch import Settings, Watch

    folder, out = _local(args.folder, "FOLDER"), _local(args.out, "--out")
    if not files.is_folder(folder):
        raise OffnormError(f"{args.folder} is not a folder. Name the one in which the camera saves.")
    written = [out, _local(args.keep, "--keep")] if args.keep else [out]
    if len(set(map(os.path.realpath, [folder, *written]))) <= len(written):
        raise OffnormError("FOLDER, --out and --keep must be different folders.")
    request = batch_job.Request(args.model, out, args.maps, args.overlays)
    if files.exists(files.join(out, request.names[0])) and not files.exists(files.join(out, ledger.FILE)):
        raise OffnormError(
            f"--out {args.out} holds a {request.names[0]}, and no {ledger.FILE} to say what `watch` has scored. "
            "Restore that, or name another --out."
        )
    settings = Settings(folder, written, request, args.settle, args.patience, round(args.quota * MB))
    with _inspector(args) as inspector, outputs.claim(out, (*request.names, LOG)):
        terminal.log_to(files.join(out, LOG))
        with contextlib.closing(Watch(inspector, settings)) as watching, contextlib.suppress(KeyboardInterrupt):
            count = watching.ledger.count
            earlier = f", after {text.count(count, 'image')} scored earlier" if count else ""
            table, engine = files.join(args.out, request.names[0]), inspector.models.model.engine
            ready = f"Watching {args.folder}{earlier}, with {engine}. Results go to {table}."
            watching.run(lambda: progress.say(ready))
    progress.say("Stopped.")
    return 0


def station(args: argparse.Namespace, terminal: Terminal) -> int:
    """Inspect parts until the process is told to stop."""
    from .station import settings_file, unit

    settings = settings_file.load(args.file)
    if args.unit:
        progress.say(unit.text(args.file).rstrip())
        return 0
    from .station import running

    with contextlib.suppress(KeyboardInterrupt):
        running.run(settings, terminal.log_to)
    progress.say("Stopped.")
    return 0


def record(args: argparse.Namespace, terminal: Terminal) -> int:
    """Export a station's record."""
    from .station import export, settings_file

    named = _local(args.station, "STATION")
    out = named if files.is_folder(named) else settings_file.load(args.station).out
    rows = export.write_csv(out, _local(args.out, "--out"), args.since, args.by_camera)
    progress.say(f"Wrote {text.count(rows, 'row')} to {args.out}.")
    return 0


@contextlib.contextmanager
def _inspector(args: argparse.Namespace) -> Iterator["Inspector"]:
    from .line import kept, latest
    from .line.inspector import Inspector
    from .line.measuring.ruler import Ruler

    if args.min_length_mm and not args.pixel_mm:
        raise OffnormError("--min-length-mm needs --pixel-mm, the size of a pixel on the part.")
    ruler = Ruler(args.pixel_mm, args.min_length_mm) if args.pixel_mm else None
    models = latest.Latest(args.model, Options.given(args), args.threads, args.device)
    keeping = kept.opened(_local(args.keep, "--keep"), round(args.quota * MB)) if args.keep else None
    with keeping or contextlib.nullcontext() as store, models.following():
        yield Inspector(models, store, ruler)


def _local(path: str, option: str) -> str:
    if files.is_remote(path):
        raise OffnormError(f"{option} {path} is a remote path. Name a folder on this machine, or a mounted share.")
    return files.absolute(path)
