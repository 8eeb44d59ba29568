"""Sending a compiled pipeline with the services' official clients."""

import dataclasses
import json
import os
import tempfile
import uuid

from offnorm import storage
from offnorm.base import files, progress
from offnorm.base.errors import OffnormError
from offnorm.pipeline import s3_access, specs


@dataclasses.dataclass(frozen=True)
class Submission:
    """A compiled pipeline, with the values for one run."""

    spec: specs.Spec
    parameters: dict[str, str]
    service_account: str | None = None
    platform: specs.Spec | None = None  # for Kubeflow alone

    @property
    def name(self) -> str:
        return str(self.spec["pipelineInfo"]["name"])


def check_for_kubeflow(spec: specs.Spec, file: str) -> None:
    if specs.is_legacy(spec):
        raise OffnormError(f"Kubeflow takes only schema 2.1, and {file} has 2.0. Compile it with --spec-version 2.1.")
    for task, accelerator in specs.accelerators(spec).items():
        if "/" not in accelerator:  # Kubernetes would refuse the pod, once the tasks before it had run
            raise OffnormError(
                f"{file} asks for {accelerator}, which is Vertex's name. "
                f"Compile it with --set pipeline.resources.{task}.accelerator=nvidia.com/gpu."
            )
    if (root := specs.root(spec)) and not files.is_remote(root):
        progress.warn(f"Kubeflow's driver takes only a bucket as its root, and {file} has {root}.")


def check_for_vertex(spec: specs.Spec, file: str) -> None:
    root = specs.root(spec)
    if not root or storage.is_s3(root):
        has = "one on S3" if root else "none"
        raise OffnormError(f"Vertex needs a gs:// root, and {file} has {has}. Compile it again, or use --host.")


def to_kubeflow(submission: Submission, host: str, namespace: str | None) -> str:
    """Returns the run's id."""
    import kfp
    import kfp_server_api
    import urllib3

    with tempfile.TemporaryDirectory() as scratch:
        package = os.path.join(scratch, "pipeline.yaml")
        with open(package, "w", encoding="utf-8") as file:
            file.write(specs.as_yaml(submission.spec, submission.platform))
        try:
            client = kfp.Client(host, existing_token=os.environ.get("KFP_TOKEN"), namespace=namespace or "kubeflow")
            if client.get_kfp_healthz().multi_user:
                s3_access.check_namespace(submission.spec, submission.parameters[specs.DATA], namespace)
            result = client.create_run_from_pipeline_package(
                package,
                submission.parameters,
                run_name=submission.name,
                experiment_name=submission.name,
                namespace=namespace,
                pipeline_root=specs.root(submission.spec),
                service_account=submission.service_account,
            )
        except (kfp_server_api.ApiException, urllib3.exceptions.HTTPError, TimeoutError) as error:
            reason = getattr(error, "reason", None) or error
            raise OffnormError(
                f"Kubeflow at {host} did not take the pipeline ({reason}). Check --host and KFP_TOKEN."
            ) from error
    return str(result.run_id)


def to_vertex(submission: Submission, project: str, region: str, endpoint: str | None) -> str:
    """Returns the job's resource name."""
    import requests
    from google.api_core import exceptions
    from google.auth import credentials
    from google.auth import exceptions as auth_exceptions
    from google.cloud import aiplatform_v1

    legacy = specs.is_legacy(submission.spec)
    values = {name: {"stringValue": value} if legacy else value for name, value in submission.parameters.items()}
    runtime = {
        "gcsOutputDirectory": specs.root(submission.spec),
        "parameters" if legacy else "parameterValues": values,
    }
    described = {"displayName": submission.name, "pipelineSpec": submission.spec, "runtimeConfig": runtime}
    job = aiplatform_v1.PipelineJob.from_json(json.dumps(described | {"serviceAccount": submission.service_account}))
    endpoint = endpoint or f"{region}-aiplatform.googleapis.com"
    # The user's credentials never travel unencrypted.
    identity = credentials.AnonymousCredentials() if endpoint.startswith("http://") else None
    try:
        client = aiplatform_v1.PipelineServiceClient(
            credentials=identity, transport="rest", client_options={"api_endpoint": endpoint}
        )
        job_id = f"{submission.name}-{uuid.uuid4().hex[:12]}"
        created = client.create_pipeline_job(
            parent=f"projects/{project}/locations/{region}", pipeline_job=job, pipeline_job_id=job_id
        )
    except auth_exceptions.GoogleAuthError as error:
        raise OffnormError("There are no Google credentials. Run `gcloud auth application-default login`.") from error
    except (exceptions.GoogleAPIError, requests.RequestException) as error:
        raise OffnormError(
            f"Vertex at {endpoint} did not take the pipeline ({error}). Check --project and --region."
        ) from error
    return str(created.name)
