"""`offnorm submit`"""

import argparse

from offnorm.base import files, progress
from offnorm.base.errors import OffnormError
from offnorm.data import listing
from offnorm.pipeline import specs, submitting
from offnorm.pipeline.terminal import Terminal


def run(args: argparse.Namespace, _: Terminal) -> int:
    if not args.host and not (args.project and args.region):
        raise OffnormError("Name Kubeflow's --host, or Vertex's --project and --region, such as europe-west4.")
    spec, platform = specs.read_with_platform(args.file)
    if args.host:
        submitting.check_for_kubeflow(spec, args.file)
    else:
        submitting.check_for_vertex(spec, args.file)
    if args.service_account and not args.host:
        specs.pass_on_service_account(spec, args.service_account)
    data = files.absolute(args.data or specs.default_data(spec))
    parameters = {specs.DATA: data, specs.TRAINING_FINGERPRINT: "unknown", specs.EVAL_FINGERPRINT: "unknown"}
    if not args.no_fingerprint:
        settings = specs.data_settings(spec)
        found = listing.list_data(data, settings)
        listing.require_enough(found, data)
        progress.say(f"Found {found.describe()}.")
        for warning in found.warnings:
            progress.warn(warning)
        parameters[specs.TRAINING_FINGERPRINT] = listing.training_fingerprint(found, settings)
        parameters[specs.EVAL_FINGERPRINT] = listing.eval_fingerprint(found)
        specs.set_caching(spec, specs.DATA_TASKS, True)
    submission = submitting.Submission(spec, parameters, args.service_account, platform)
    if args.host:
        progress.say(f"Started the Kubeflow run {submitting.to_kubeflow(submission, args.host, args.namespace)}.")
    else:
        progress.say(f"Started {submitting.to_vertex(submission, args.project, args.region, args.endpoint)}.")
    return 0
