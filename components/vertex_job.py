"""Hands a task's work to a Vertex custom job, which must not outlive the task.

TFX's own launcher only waits, so its job would go on, and be paid for, after the pipeline had been cancelled.
"""

import contextlib
import json
import time
from typing import Any

from google.api_core import exceptions, retry
from google.cloud import aiplatform_v1
from tfx.types import artifact_utils

from offnorm.base import digests, progress
from offnorm.base.errors import OffnormError
from offnorm.components import base
from offnorm.config.cloud import VERTEX_TASK_HOURS
from offnorm.engine import signals

PARAMETER = "vertex_job"
RUN_LABEL = "offnorm-run"
POLL_S = 10
# The job's own timeout leaves out its time in the queue, so the task keeps time too.
LONGEST_WAIT_S = (VERTEX_TASK_HOURS - 1) * 3600
PATIENTLY = retry.Retry(timeout=600)
State = aiplatform_v1.JobState
ENDED = (State.JOB_STATE_SUCCEEDED, State.JOB_STATE_FAILED, State.JOB_STATE_CANCELLED, State.JOB_STATE_EXPIRED)


def run(executor: str, inputs: base.Artifacts, outputs: base.Artifacts, parameters: dict[str, Any]) -> None:
    """Run an executor, named by its import path, in the job that the parameter `vertex_job` describes."""
    deadline = time.monotonic() + LONGEST_WAIT_S
    described = json.loads(parameters[PARAMETER])
    region, spec = described["region"], described["job"]["job_spec"]
    for pool in spec["worker_pool_specs"]:
        pool["container_spec"]["command"] = _command(executor, inputs, outputs, parameters)
    # Outputs lie in RUN/TASK/NAME, and a task's attempts share the RUN.
    run_key = digests.key_of(next(iter(outputs.values()))[0].uri.rsplit("/", 2)[0])
    job = aiplatform_v1.CustomJob(display_name=f"offnorm-{run_key}", job_spec=spec, labels={RUN_LABEL: run_key})
    jobs, parent = connect(region), f"projects/{described['job']['project']}/locations/{region}"
    _end_earlier_attempts(jobs, parent, run_key)
    with signals.deferred() as received:
        job = jobs.create_custom_job(parent=parent, custom_job=job)
        try:
            progress.say(f"Started {job.name}.")
            while job.state not in ENDED and not received and time.monotonic() < deadline:
                job = _after_a_while(jobs, job)
        finally:
            _cancel(jobs, job)
    if job.state != State.JOB_STATE_SUCCEEDED:
        cause = job.error.message if job.state in ENDED else "it was cancelled, since its task was about to end"
        raise OffnormError(
            f"The training in {job.name} did not finish ({cause}). "
            "Its log has the details. A retry or a new run resumes from the last checkpoint."
        )


def connect(region: str) -> aiplatform_v1.JobServiceClient:
    return aiplatform_v1.JobServiceClient(client_options={"api_endpoint": f"{region}-aiplatform.googleapis.com"})


def _command(executor: str, inputs: base.Artifacts, outputs: base.Artifacts, parameters: dict[str, Any]) -> list[str]:
    passed_on = {name: value for name, value in parameters.items() if name != PARAMETER}
    return [
        *("python", "-m", "tfx.scripts.run_executor"),
        *("--executor_class_path", executor),
        *("--inputs", artifact_utils.jsonify_artifact_dict(inputs)),
        *("--outputs", artifact_utils.jsonify_artifact_dict(outputs)),
        *("--exec-properties", json.dumps(passed_on)),
    ]


def _end_earlier_attempts(jobs: aiplatform_v1.JobServiceClient, parent: str, run_key: str) -> None:
    """A task that was killed outright has left its job running, and two must not write the same checkpoints."""
    for job in jobs.list_custom_jobs({"parent": parent, "filter": f"labels.{RUN_LABEL}={run_key}"}, retry=PATIENTLY):
        _cancel(jobs, job)
        while job.state not in ENDED:
            job = _after_a_while(jobs, job)


def _after_a_while(jobs: aiplatform_v1.JobServiceClient, job: aiplatform_v1.CustomJob) -> aiplatform_v1.CustomJob:
    time.sleep(POLL_S)
    return jobs.get_custom_job(name=job.name, retry=PATIENTLY)


def _cancel(jobs: aiplatform_v1.JobServiceClient, job: aiplatform_v1.CustomJob) -> None:
    if job.state not in ENDED:
        with contextlib.suppress(exceptions.BadRequest):  # it has ended meanwhile
            jobs.cancel_custom_job(name=job.name, retry=PATIENTLY)
