"""The pipeline's spec for Kubeflow Pipelines and Vertex AI. Compiling looks at no data and contacts nothing."""

import json
from typing import Any

from kfp.pipeline_spec import pipeline_spec_pb2
from tfx.orchestration import data_types
from tfx.orchestration.kubeflow.v2 import kubeflow_v2_dag_runner

from offnorm.base.errors import OffnormError
from offnorm.config import Config
from offnorm.config.cloud import Resources, VertexJob
from offnorm.pipeline import dag, specs

# Evaluator reads the served model and Pusher changes it, neither of which the cache can see.
NEVER_CACHED = ("Evaluator", "Pusher")


def compile_job(config: Config, image: str, spec_version: str = "2.1") -> dict[str, Any]:
    """A Vertex PipelineJob, whose `pipelineSpec` is what Kubeflow takes."""
    settings = config.pipeline
    # Named even without other arguments: in a container TFX always sees some, and would then package itself.
    if not any(arg.startswith("--sdk_container_image") for arg in settings.beam_args):
        settings = settings.model_copy(update={"beam_args": (*settings.beam_args, f"--sdk_container_image={image}")})
    bindings = dag.Bindings(
        data=data_types.RuntimeParameter(specs.DATA, str, settings.data),
        training_fingerprint=data_types.RuntimeParameter(specs.TRAINING_FINGERPRINT, str, "unknown"),
        eval_fingerprint=data_types.RuntimeParameter(specs.EVAL_FINGERPRINT, str, "unknown"),
        baseline="unknown",
        vertex_job=_custom_job(settings.vertex_job, image, config.training.strategy) if settings.vertex_job else None,
    )
    pipeline = dag.build(config.model_copy(update={"pipeline": settings}), bindings)
    for component in pipeline.components:
        if component.id == "StatisticsGen":
            component.with_beam_pipeline_args([f"--sdk_container_image={image}"])
    by_name = {component.id.lower(): component for component in pipeline.components}
    for name, resources in settings.resources.items():
        if name.replace("_", "").lower() not in by_name:
            known = ", ".join(component.id for component in pipeline.components)
            raise OffnormError(f"pipeline.resources: there is no component '{name}'. Choose from {known}.")
        by_name[name.replace("_", "").lower()].with_platform_config(_resource_spec(resources))
    options = kubeflow_v2_dag_runner.KubeflowV2DagRunnerConfig(
        default_image=image, use_pipeline_spec_2_1=spec_version == "2.1"
    )
    job: dict[str, Any] = kubeflow_v2_dag_runner.KubeflowV2DagRunner(options).run(pipeline, write_out=False)
    job["pipelineSpec"]["defaultPipelineRoot"] = pipeline.pipeline_info.pipeline_root
    # TFX writes the parameters' defaults beside the spec, where a YAML file would lose them.
    for name, parameter in job["pipelineSpec"]["root"]["inputDefinitions"]["parameters"].items():
        parameter["defaultValue"] = settings.data if name == specs.DATA else "unknown"
    # Until `submit` supplies fingerprints, a cached DataPrep would miss changed files.
    specs.set_caching(job["pipelineSpec"], (*NEVER_CACHED, *specs.DATA_TASKS), False)
    return job


def _resource_spec(resources: Resources) -> Any:
    spec = pipeline_spec_pb2.PipelineDeploymentConfig.PipelineContainerSpec.ResourceSpec(
        cpu_limit=resources.cpu or 0, memory_limit=resources.memory_gb or 0
    )
    if resources.accelerator:
        spec.accelerator.type, spec.accelerator.count = resources.accelerator, resources.accelerator_count
    return spec


def _custom_job(job: VertexJob, image: str, strategy: str) -> str:
    if (job.workers > 1) != (strategy == "multi_worker"):
        raise OffnormError(
            "pipeline.vertex_job.workers above 1 and training.strategy: multi_worker go together. Set both."
        )
    machine: dict[str, Any] = {"machine_type": job.machine_type}
    if job.accelerator:
        machine |= {"accelerator_type": job.accelerator, "accelerator_count": job.accelerator_count}
    if job.tpu_topology:
        machine["tpu_topology"] = job.tpu_topology
    # Vertex wants the chief in a pool of its own.
    pools = [
        {"machine_spec": machine, "replica_count": count, "container_spec": {"image_uri": image}}
        for count in (1, job.workers - 1)
        if count
    ]
    return json.dumps({"region": job.region, "job": {"project": job.project, "job_spec": {"worker_pool_specs": pools}}})
