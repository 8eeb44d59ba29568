"""The pipeline's spec for Kubeflow Pipelines and Vertex AI. Compiling looks at no data and contacts nothing."""

from typing import Any

from kfp.pipeline_spec import pipeline_spec_pb2
from tfx.orchestration import data_types
from tfx.orchestration.kubeflow.v2 import kubeflow_v2_dag_runner

from offnorm.base.errors import OffnormError
from offnorm.config import Config
from offnorm.config.cloud import Resources
from offnorm.engine.devices import REQUIRE_GPU
from offnorm.pipeline import dag, machines, s3_access, specs

# These read the user's images or the served model, or change that, none of which the cache can see.
NEVER_CACHED = ("Adapter", "Learner", "Evaluator", "Pusher")
COMMAND = ("python", "-m", "offnorm.pipeline.container")


def compile_job(config: Config, image: str, spec_version: str = "2.1") -> dict[str, Any]:
    """A Vertex PipelineJob, whose `pipelineSpec` is what Kubeflow takes. `platformSpec` names an S3 secret, if any."""
    machines.check(config)
    machines.check_root(config.pipeline)
    settings = config.pipeline.model_copy(update={"root": config.pipeline.root or specs.KUBEFLOWS_ROOT})
    # Named even without other arguments: in a container TFX always sees some, and would then package itself.
    if not any(arg.startswith("--sdk_container_image") for arg in settings.beam_args):
        settings = settings.model_copy(update={"beam_args": (*settings.beam_args, f"--sdk_container_image={image}")})
    bindings = dag.Bindings(
        data=data_types.RuntimeParameter(specs.DATA, str, settings.data),
        training_fingerprint=data_types.RuntimeParameter(specs.TRAINING_FINGERPRINT, str, "unknown"),
        eval_fingerprint=data_types.RuntimeParameter(specs.EVAL_FINGERPRINT, str, "unknown"),
        baseline="unknown",
        vertex_job=machines.custom_job(settings.vertex_job, image) if settings.vertex_job else None,
    )
    pipeline = dag.build(config.model_copy(update={"pipeline": settings}), bindings)
    for component in pipeline.components:
        if component.id == "StatisticsGen":
            component.with_beam_pipeline_args([f"--sdk_container_image={image}"])
    by_name = {component.id.lower(): component for component in pipeline.components}
    on_gpus = []
    for name, resources in settings.resources.items():
        if machines.component_key(name) not in by_name:
            known = ", ".join(component.id for component in pipeline.components)
            raise OffnormError(f"pipeline.resources: there is no component '{name}'. Choose from {known}.")
        component = by_name[machines.component_key(name)]
        component.with_platform_config(_resource_spec(resources))
        if machines.is_gpu(resources.accelerator):
            on_gpus.append(component.id)
    options = kubeflow_v2_dag_runner.KubeflowV2DagRunnerConfig(
        default_image=image, default_commands=list(COMMAND), use_pipeline_spec_2_1=spec_version == "2.1"
    )
    job: dict[str, Any] = kubeflow_v2_dag_runner.KubeflowV2DagRunner(options).run(pipeline, write_out=False)
    spec = job["pipelineSpec"]
    if config.pipeline.root:
        spec["defaultPipelineRoot"] = pipeline.pipeline_info.pipeline_root
    # TFX writes the parameters' defaults beside the spec, where a YAML file would lose them.
    for name, parameter in spec["root"]["inputDefinitions"]["parameters"].items():
        parameter["defaultValue"] = settings.data if name == specs.DATA else "unknown"
    # Until `submit` supplies fingerprints, a cached DataPrep would miss changed files.
    specs.set_caching(spec, spec["root"]["dag"]["tasks"].keys() & {*NEVER_CACHED, *specs.DATA_TASKS}, False)
    specs.set_environment(spec, on_gpus, {REQUIRE_GPU: "1"})
    if settings.vertex_job and (retries := machines.attempts(settings.vertex_job) - 1):
        spec["root"]["dag"]["tasks"][specs.TRAINER]["retryPolicy"] = {"maxRetryCount": retries}
    s3_access.grant(job, settings)
    return job


def _resource_spec(resources: Resources) -> Any:
    spec = pipeline_spec_pb2.PipelineDeploymentConfig.PipelineContainerSpec.ResourceSpec(
        cpu_limit=resources.cpu or 0, memory_limit=resources.memory_gb or 0
    )
    if resources.accelerator:
        spec.accelerator.type, spec.accelerator.count = resources.accelerator, resources.accelerator_count
    return spec
