"""The machines that a compiled pipeline asks for: checks that they can train it, and the Vertex custom job."""

import json
import math
import re
from typing import Any

from offnorm import storage
from offnorm.base import progress
from offnorm.base.errors import OffnormError
from offnorm.config import Config
from offnorm.config.cloud import VERTEX_TASK_HOURS, PipelineSettings, Resources, VertexJob
from offnorm.engine.devices import REQUIRE_GPU
from offnorm.pipeline.specs import TRAINER

# TPU v2 and v3 are an accelerator of this machine type. Later ones are machine types that end in their chips: `-4t`.
OLDER_TPU_MACHINE, OLDER_TPUS, OLDER_TPU_CORES = "cloud-tpu", ("TPU_V2", "TPU_V3"), 8
TPU_MACHINE = re.compile(r"ct\d\w*-\w+-(\d+)t")
# TPUClusterResolver("local") gives an empty cluster and counts this machine's chips, so other hosts would stay idle.
ONE_HOST = "Training uses the chips of one host"


def component_key(name: str) -> str:
    """A component's name, however it is spelt in `pipeline.resources`."""
    return name.replace("_", "").lower()


def is_tpu(accelerator: str | None) -> bool:
    return "tpu" in (accelerator or "").lower()


def is_gpu(accelerator: str | None) -> bool:
    return bool(accelerator) and not is_tpu(accelerator)


def check(config: Config) -> None:
    """Refuse now what would fail, or leave an accelerator idle, once the machines have been paid for."""
    job, strategy = config.pipeline.vertex_job, config.training.strategy
    own = Resources()
    for name, resources in config.pipeline.resources.items():
        if component_key(name) == component_key(TRAINER) and not job:
            own = resources
        elif is_tpu(resources.accelerator):
            raise OffnormError(f"pipeline.resources.{name}: only training runs on a TPU. Ask for a GPU, or nothing.")
    workers = job.workers if job else 1
    if (workers > 1) != (strategy == "multi_worker"):
        raise OffnormError(
            "pipeline.vertex_job.workers above 1 and training.strategy: multi_worker go together. Set both."
        )
    asked = job or own
    tpu_replicas = _tpu_replicas(job) if job else own.accelerator_count * is_tpu(own.accelerator)
    if is_tpu(asked.accelerator) and asked.accelerator_count > OLDER_TPU_CORES:
        raise OffnormError(f"{ONE_HOST}, so the trainer's accelerator_count must be at most {OLDER_TPU_CORES}.")
    has_remote_tpu = strategy == "tpu" and config.training.tpu != "local"
    if bool(tpu_replicas) != (strategy == "tpu") and not has_remote_tpu:
        raise OffnormError(
            "training.strategy: tpu and a TPU machine for the trainer go together. Set both, the machine with "
            "pipeline.vertex_job.machine_type, such as ct5lp-hightpu-4t."
        )
    if strategy == "tpu" and config.training.precision == "float16":
        raise OffnormError("A TPU has no float16. Set training.precision to bfloat16.")
    if tpu_replicas:
        _check_batches(config, tpu_replicas)
    elif strategy in ("mirrored", "multi_worker"):
        _check_batches(config, workers * (asked.accelerator_count if asked.accelerator else 1))


def check_root(settings: PipelineSettings) -> None:
    """A custom job gets no S3 address or keys."""
    if settings.vertex_job and (not settings.root or storage.is_s3(settings.root)):
        raise OffnormError("pipeline.vertex_job cannot reach Kubeflow's or an S3 store. Name a gs:// --pipeline-root.")


def _tpu_replicas(job: VertexJob) -> int:
    """The replicas of the job's TPU; 0 if it has none."""
    if job.machine_type == OLDER_TPU_MACHINE or is_tpu(job.accelerator):
        valid = job.machine_type == OLDER_TPU_MACHINE and job.accelerator in OLDER_TPUS and not job.tpu_topology
        if not valid or job.accelerator_count < OLDER_TPU_CORES:
            raise OffnormError(
                "pipeline.vertex_job: TPU_V2 and TPU_V3 need machine_type: cloud-tpu, an accelerator_count of 8, "
                "and no tpu_topology. A later TPU needs its machine_type and no accelerator."
            )
        return job.accelerator_count
    machine = TPU_MACHINE.fullmatch(job.machine_type)
    if not machine:
        if job.tpu_topology:
            raise OffnormError(f"pipeline.vertex_job: {job.machine_type} has no TPU. Remove tpu_topology.")
        return 0
    if job.accelerator:
        raise OffnormError(f"pipeline.vertex_job: {job.machine_type} is a TPU already. Remove accelerator.")
    host_chips, topology = int(machine[1]), job.tpu_topology or ""
    chips = math.prod(map(int, topology.split("x"))) if re.fullmatch(r"[1-9]\d*(x[1-9]\d*){1,2}", topology) else 0
    if chips != host_chips:
        raise OffnormError(
            f"{ONE_HOST}, so pipeline.vertex_job.tpu_topology must fit the {host_chips} chips of {job.machine_type}. "
            "Set 1x1 for one chip, 2x2 for four or 2x4 for eight."
        )
    return chips


def _check_batches(config: Config, replicas: int) -> None:
    """A plug-in's batch sizes are known only to its code, and are checked when it trains."""
    chosen = config.reconstructor
    sizes, setting = chosen.batch_sizes(config.image.size), f"reconstructor.{chosen.kind}.batch_size"
    if odd := [size for size in sizes if size % replicas]:
        raise OffnormError(f"{setting}: {replicas} replicas cannot share {odd[0]}. Use multiples of {replicas}.")
    whole_groups = replicas * chosen.batch_group
    if replicas > 1 and any(size % whole_groups for size in sizes):
        progress.warn(
            f"{setting}: on {replicas} replicas, the critic's minibatch deviation gets smaller groups than "
            f"{chosen.batch_group}. Use multiples of {whole_groups}."
        )


def attempts(job: VertexJob) -> int:
    """Among how many tasks the job's time is shared. Each resumes from the checkpoints of the one before."""
    return math.ceil(job.timeout_hours / VERTEX_TASK_HOURS)


def custom_job(job: VertexJob, image: str) -> str:
    """The trainer's `vertex_job` parameter: JSON with the region and the CustomJob."""
    machine: dict[str, Any] = {"machine_type": job.machine_type}
    if job.accelerator:
        machine |= {"accelerator_type": job.accelerator, "accelerator_count": job.accelerator_count}
    if job.tpu_topology:
        machine["tpu_topology"] = job.tpu_topology
    container: dict[str, Any] = {"image_uri": job.image or image}
    if is_gpu(job.accelerator):
        container["env"] = [{"name": REQUIRE_GPU, "value": "1"}]
    disk = {"boot_disk_type": f"pd-{job.disk_type}", "boot_disk_size_gb": job.disk_gb}
    # Vertex wants the chief in a pool of its own.
    pools = [
        {"machine_spec": machine, "disk_spec": disk, "replica_count": count, "container_spec": container}
        for count in (1, job.workers - 1)
        if count
    ]
    spec: dict[str, Any] = {
        "worker_pool_specs": pools,
        "scheduling": {"timeout": {"seconds": round(job.timeout_hours * 3600 / attempts(job))}},
    }
    if job.service_account:
        spec["service_account"] = job.service_account
    return json.dumps({"region": job.region, "job": {"project": job.project, "job_spec": spec}})
