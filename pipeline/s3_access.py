"""Gives the tasks of a compiled pipeline the address of their S3 server, and its keys from a Kubernetes secret."""

import copy
import dataclasses
from typing import Any

from offnorm.config.cloud import PipelineSettings, S3Settings
from offnorm.pipeline import specs


@dataclasses.dataclass(frozen=True)
class Scheme:
    """The environment variables that a scheme's client reads, and what a standard Kubeflow has for them."""

    prefix: str
    endpoint_variable: str
    access_key_variable: str
    secret_key_variable: str
    endpoint: str | None = None
    secret: str | None = None


S3 = Scheme("s3://", "AWS_ENDPOINT_URL_S3", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
MINIO = Scheme(
    "minio://",
    "MINIO_ENDPOINT",
    "MINIO_ACCESS_KEY",
    "MINIO_SECRET_KEY",
    endpoint="http://minio-service.kubeflow:9000",
    secret="mlpipeline-minio-artifact",
)


def grant(job: dict[str, Any], settings: PipelineSettings) -> None:
    """Add to a compiled job. `pipeline.s3` describes s3:// if the pipeline uses that, and otherwise minio://."""
    places = [place for place in (settings.root, settings.data, settings.serving) if place]
    used = [scheme for scheme in (S3, MINIO) if any(place.startswith(scheme.prefix) for place in places)]
    spec, chosen, secrets = job["pipelineSpec"], settings.s3, []
    for scheme in used:
        own = chosen if scheme is used[0] else S3Settings()
        if endpoint := own.endpoint or scheme.endpoint:
            specs.set_environment(spec, spec["root"]["dag"]["tasks"], {scheme.endpoint_variable: endpoint})
        if secret := own.secret or scheme.secret:
            keys = [
                {"secretKey": own.access_key_field, "envVar": scheme.access_key_variable},
                {"secretKey": own.secret_key_field, "envVar": scheme.secret_key_variable},
            ]
            secrets.append({"secretName": secret, "keyToEnv": keys})
    if secrets:
        # Copies, since YAML would write a shared list as an alias.
        executors = {name: {"secretAsEnv": copy.deepcopy(secrets)} for name in spec["deploymentSpec"]["executors"]}
        job["platformSpec"] = {"platforms": {"kubernetes": {"deploymentSpec": {"executors": executors}}}}
