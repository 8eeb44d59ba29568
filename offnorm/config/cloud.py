"""Settings for where the pipeline runs."""

from typing import Annotated, Literal

from pydantic import Field

from offnorm.config.base import Count, Positive, Section

VERTEX_TASK_HOURS = 168  # Vertex cancels a pipeline's task after this long, and no setting changes that


class Resources(Section):
    cpu: Positive | None = Field(None, description="Cores.")
    memory_gb: Positive | None = Field(None, description="Memory.")
    accelerator: str | None = Field(None, description="Such as NVIDIA_L4, or nvidia.com/gpu on Kubeflow.")
    accelerator_count: Count = Field(1, description="How many.")


class VertexJob(Section):
    project: str = Field(description="The project of the trainer's custom job.")
    region: str = Field(description="Its region.")
    machine_type: str = Field("n1-standard-8", description="Such as g2-standard-8 or ct5lp-hightpu-4t.")
    accelerator: str | None = Field(None, description="Such as NVIDIA_L4 or TPU_V3.")
    accelerator_count: Count = Field(1, description="How many on each machine.")
    tpu_topology: str | None = Field(None, description="Such as 2x2.")
    workers: Count = Field(1, description="Machines; more than one needs `training.strategy: multi_worker`.")
    image: str | None = Field(None, description="Its container image, if not the pipeline's own.")
    disk_gb: Annotated[Count, Field(ge=100)] = Field(100, description="The boot disk, which holds the decoded tiles.")
    disk_type: Literal["ssd", "standard"] = Field("ssd", description="`ssd` or `standard`.")
    service_account: str | None = Field(None, description="Its account, if not that of `offnorm submit`.")
    timeout_hours: Positive = Field(VERTEX_TASK_HOURS, description="After this long Vertex cancels the job.")


class S3Settings(Section):
    """How the tasks of a compiled pipeline reach s3:// or minio://."""

    endpoint: Annotated[str, Field(pattern=r"^https?://")] | None = Field(
        None, description="The server's URL, if not Amazon's (s3://) or Kubeflow's (minio://)."
    )
    secret: str | None = Field(None, description="The Kubernetes secret with the keys; for minio://, Kubeflow's own.")
    access_key_field: str = Field("accesskey", description="The access key's name there.")
    secret_key_field: str = Field("secretkey", description="The secret key's name there.")


class PipelineSettings(Section):
    name: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]{0,62}$")] = Field("offnorm", description="Its name.")
    data: str | None = Field(None, description="The data, which commands take as an argument.")
    adapt_to: str | None = Field(None, description="Good images of a new condition to adapt to.")
    learn_from: str | None = Field(None, description="Verdicts to learn from.")
    checked: tuple[str, ...] = Field((), description="Verdicts in doubt that you have checked, by their images' names.")
    root: str | None = Field(None, description="Where artifacts go; `train` uses the run folder.")
    serving_dir: str | None = Field(None, description="Where released models go, if not `serving` in the root.")
    onnx: bool = Field(False, description="Also write each released model as ONNX, to run without TensorFlow.")
    beam_args: tuple[str, ...] = Field((), description="Arguments for Beam.")
    resources: dict[str, Resources] = Field({}, description="What a component asks of Kubeflow, by its name.")
    vertex_job: VertexJob | None = Field(None, description="Run the trainer as a Vertex custom job.")
    s3: S3Settings = S3Settings()

    @property
    def serving(self) -> str | None:
        return self.serving_dir or (self.root and f"{self.root.rstrip('/')}/serving")
