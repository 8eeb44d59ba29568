"""`offnorm compile`"""

import argparse

from offnorm.base import files, progress
from offnorm.base.errors import OffnormError
from offnorm.pipeline import specs
from offnorm.pipeline.settings import load_config
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime.images import discovery


def run(args: argparse.Namespace, _: Terminal) -> int:
    config = load_config(args.preset, args.config, args.set, data=args.data, root=args.pipeline_root)
    specs.check_target(args.out)
    root = config.pipeline.root
    if not root and discovery.suffix(args.out) == ".json":
        raise OffnormError(
            f"--out {args.out} is a job for Vertex, which needs a root. Add --pipeline-root gs://BUCKET."
        )
    from offnorm.pipeline import compiling

    specs.write(compiling.compile_job(config, args.image, args.spec_version), args.out)
    if (not root or files.is_remote(root)) and not files.is_remote(args.data):
        progress.warn(f"{config.pipeline.data} is a local path, so it must be mounted in the containers too.")
    progress.say(f"Wrote {args.out}, with the preset {config.preset}. Send it with `offnorm submit`.")
    return 0
