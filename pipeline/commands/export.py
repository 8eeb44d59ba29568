"""`offnorm export`"""

import argparse

from offnorm.base import files, outputs, progress
from offnorm.base.errors import OffnormError
from offnorm.pipeline.run_folder import LOG
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime.batch import batch_job
from offnorm.runtime.model import card
from offnorm.runtime.model.onnx_scorer import FIXED_FILE


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    is_onnx = format_of(args) == "onnx"
    folder, paths = card.find(args.model), batch_job.expand(args.check)
    from offnorm.export import litert
    from offnorm.export.agreement import Agreement
    from offnorm.export.onnx import onnx_export
    from offnorm.export.saved_model.model import Model

    names = onnx_export.WRITTEN if is_onnx else (litert.FILE,)
    with outputs.claim(args.out, (*names, Agreement.FILE, LOG)):
        terminal.log_to(files.join(args.out, LOG))
        if is_onnx:
            agreement = onnx_export.export(Model(folder), paths, args.out, int8=args.precision == "int8")
            height, width = card.Card.load(folder).frame.typical
            has_fixed = files.exists(files.join(args.out, FIXED_FILE))
            detail = f"its card, and {FIXED_FILE} for images of {width} x {height} px" if has_fixed else "and its card"
        else:
            agreement = litert.export(Model(folder), args.quantise, paths, args.out)
            detail = f"with input {agreement.input_shape}"
    progress.say(f"Wrote {files.join(args.out, names[0])} ({agreement.megabytes:g} MB), {detail}.")
    progress.say(agreement.describe())
    return 0


def format_of(args: argparse.Namespace) -> str:
    """The one that is named, or else the one that the options are for. Refuses options that do not fit it."""
    chosen = args.format or ("litert" if args.quantise and args.precision == "float32" else "onnx")
    if args.precision == "bfloat16":
        raise OffnormError("ONNX Runtime has no quick bfloat16 products for x86 processors. Use --precision int8.")
    if args.precision not in ("float32", "int8"):
        raise OffnormError(f"--precision {args.precision} is not known. Choose float32 or int8.")
    if chosen == "onnx" and args.quantise:
        raise OffnormError("--quantise is for LiteRT. For ONNX, use --precision int8.")
    if chosen != "onnx" and args.precision != "float32":
        raise OffnormError("--precision is for ONNX. Use --format onnx or, for LiteRT, --quantise.")
    return chosen
