"""Gives the tasks of a compiled pipeline the address of their S3 server, and its keys from a Kubernetes secret."""

import copy
import dataclasses
import os
import re
from typing import Any

import yaml

from offnorm.base.errors import OffnormError
from offnorm.config.cloud import PipelineSettings, S3Settings
from offnorm.pipeline import specs

# The stores that the cluster has configured for Kubeflow's launcher. They come as a variable, since a volume would be
# named after their config map, and every pod has a volume `kfp-launcher` already.
PROVIDERS = "OFFNORM_KFP_PROVIDERS"
STANDARD_BUCKET = "minio://mlpipeline/"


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
    endpoint="http://seaweedfs.kubeflow:9000",
    secret="mlpipeline-minio-artifact",
)


def grant(job: dict[str, Any], settings: PipelineSettings) -> None:
    """Add to a compiled job. `pipeline.s3` describes s3:// if the pipeline uses that, and otherwise minio://."""
    root = STANDARD_BUCKET if settings.root == specs.KUBEFLOWS_ROOT else settings.root
    others = (settings.data, settings.serving, settings.adapt_to, settings.learn_from)
    places = [place for place in (root, *others) if place]
    used = [scheme for scheme in (S3, MINIO) if scheme in map(_scheme_of, places)]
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
    wishes: dict[str, Any] = {"secretAsEnv": secrets} if secrets else {}
    roots_scheme = _scheme_of(root or "")
    if roots_scheme and not (roots_scheme is used[0] and chosen.endpoint):
        providers = [{"configMapKey": "providers", "envVar": PROVIDERS}]
        wishes["configMapAsEnv"] = [{"configMapName": "kfp-launcher", "keyToEnv": providers, "optional": True}]
    if wishes:
        # Copies, since YAML would write a shared list as an alias.
        executors = {name: copy.deepcopy(wishes) for name in spec["deploymentSpec"]["executors"]}
        job["platformSpec"] = {"platforms": {"kubernetes": {"deploymentSpec": {"executors": executors}}}}


def follow_launcher(root: str) -> None:
    """In a task: use the server that the cluster has configured for the root, if that is not the standard one."""
    providers = yaml.safe_load(os.environ.get(PROVIDERS, ""))
    scheme = _scheme_of(root)
    if not providers or not scheme:
        return
    store = _store_of(root, providers.get(scheme.prefix.removesuffix("://")) or {})
    endpoint = store.get("endpoint")
    # Amazon's general address would keep the client from finding the bucket's region.
    if endpoint and not re.fullmatch(r"(https://)?s3\.amazonaws\.com(:443)?/?", endpoint):
        protocol = "" if "://" in endpoint else "http://" if store.get("disableSSL") else "https://"
        os.environ[scheme.endpoint_variable] = protocol + endpoint
    if region := store.get("region"):
        os.environ.setdefault("AWS_DEFAULT_REGION", region)


def _scheme_of(path: str) -> Scheme | None:
    return next((scheme for scheme in (S3, MINIO) if path.startswith(scheme.prefix)), None)


def _store_of(root: str, provider: dict[str, Any]) -> dict[str, Any]:
    """A provider's default, changed by the first override that covers the root."""
    bucket, _, key = root.partition("://")[2].partition("/")
    overrides = provider.get("overrides") or provider.get("Overrides") or ()  # Kubeflow takes both
    covering = (
        one for one in overrides if one.get("bucketName") == bucket and key.startswith(one.get("keyPrefix", ""))
    )
    override: dict[str, Any] = next(covering, {})
    return (provider.get("default") or {}) | {name: value for name, value in override.items() if value != ""}


def check_namespace(spec: specs.Spec, data: str, namespace: str | None) -> None:
    """On a multi-user Kubeflow, the keys of a namespace open only a few folders of the standard bucket."""
    if not namespace:
        raise OffnormError("This Kubeflow has several users. Add --namespace with your own.")
    if specs.environment(spec, specs.TRAINER).get(MINIO.endpoint_variable) != MINIO.endpoint:
        return
    folders = (f"private/{namespace}/", f"private-artifacts/{namespace}/", "artifacts/", "shared/")
    allowed = tuple(STANDARD_BUCKET + folder for folder in folders)
    places = {"--pipeline-root": specs.root(spec), "the data": data, "pipeline.serving_dir": specs.serving_dir(spec)}
    for name, place in places.items():
        if place and place.startswith(STANDARD_BUCKET) and not place.startswith(allowed):
            raise OffnormError(
                f"The keys of the namespace {namespace} do not open {place}. Put {name} under {allowed[0]}."
            )
