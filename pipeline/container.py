"""The command of every task in a compiled pipeline: TFX's own, on an invocation that TFX can read."""

import argparse
import json
import logging
import sys
from collections.abc import Sequence

from tfx.orchestration.kubeflow.v2.container import kubeflow_v2_run_executor

from offnorm.base.errors import OffnormError
from offnorm.components import s3_files  # noqa: F401 (TFX looks for the task's output file before any executor)
from offnorm.pipeline import invocation, s3_access


def run(arguments: Sequence[str]) -> None:
    """`arguments` are those that TFX compiles into a spec. Any others are Beam's."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--executor_class_path", required=True)
    parser.add_argument("--json_serialized_invocation_args", required=True)
    parser.add_argument("--json_serialized_inputs_spec_args")
    args, beam_args = parser.parse_known_args(arguments)
    sent = json.loads(args.json_serialized_invocation_args)
    declared = json.loads(args.json_serialized_inputs_spec_args or "{}")
    s3_access.follow_launcher(invocation.pipeline_folder(sent))
    mended = invocation.for_tfx(sent, declared)
    args.json_serialized_invocation_args = json.dumps(mended)
    kubeflow_v2_run_executor.main((args, beam_args))
    invocation.keep_given_uris(mended)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, force=True)
    try:
        run(sys.argv[1:])
    except OffnormError as error:
        sys.exit(f"error: {error}")
