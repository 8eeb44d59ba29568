"""Running the DAG on this machine, in a run folder."""

from offnorm.base import digests
from offnorm.components import base
from offnorm.config import Config
from offnorm.data import listing
from offnorm.evaluation.results import Metrics
from offnorm.pipeline import dag, launching, lineage, run_folder
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime.datasets.entries import Listing
from offnorm.runtime.model import card


def train(config: Config, found: Listing, run: str, runner: str, terminal: Terminal) -> Metrics:
    """Run the pipeline in the folder `run`, and put its report and any blessed model at the folder's top."""
    inside = config.model_copy(update={"pipeline": config.pipeline.model_copy(update={"root": "."})})
    with launching.working_in(run):
        lineage.history(".", last=1)  # refuses a damaged store in plain words
        pipeline = dag.build(inside, dag.Bindings(baseline=_baseline(inside, found)))
        launching.run(pipeline, runner, terminal)
        (this,) = lineage.history(".", last=1)
        served = this.output("Pusher", "pushed_model", "pushed_destination")
        examples, evaluation = this.steps["DataPrep"].uris["examples"], this.steps["Evaluator"].uris["evaluation"]
        run_folder.publish(".", config, examples, evaluation, served)
        return Metrics.load(".")


def _baseline(config: Config, found: Listing) -> str:
    """The id of the model to beat. A repeated run keeps its old one, so that Evaluator stays cached."""
    inputs = digests.key_of(
        config.model_dump_json(),
        base.code_digest(),
        listing.training_fingerprint(found, config.data),
        listing.eval_fingerprint(found),
        listing.fingerprint_local([config.pipeline.adapt_to, config.pipeline.learn_from]),
    )
    state = run_folder.RunState.load(".") if run_folder.RunState.is_in(".") else run_folder.RunState()
    served = card.served_id(config.pipeline.serving)
    if state.inputs != inputs or served == "none":
        state = run_folder.RunState(inputs=inputs, baseline=served)
        state.save(".")
    return state.baseline
