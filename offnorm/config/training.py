"""Settings of the training engine."""

from typing import Literal

from pydantic import Field

from offnorm.config.base import Count, Positive, Section, Share, Weight, Whole


class NetworkSettings(Section):
    """How one network is optimised."""

    optimizer: Literal["adam", "rmsprop", "sgd"] = Field("adam", description="`adam`, `rmsprop` or `sgd`.")
    learning_rate: Positive = Field(1e-3, description="The peak learning rate.")
    part_rates: dict[str, Weight] = Field({}, description="Other rates for sub-networks, by name; 0 freezes one.")
    beta1: Share = Field(0.0, description="Momentum.")
    beta2: Share = Field(0.99, description="The decay of squared gradients.")
    weight_decay: Weight = Field(0.0, description="Decoupled weight decay, as in AdamW.")
    l1_penalty: Weight = Field(0.0, description="An L1 penalty on the weights.")
    l2_penalty: Weight = Field(0.0, description="An L2 penalty on the weights.")
    schedule: Literal["constant", "cosine", "linear"] = Field("constant", description="Decay over the whole run.")
    warmup: Share = Field(0.0, description="The share of the run in which the rate rises.")
    final_rate: Share = Field(0.1, description="The share of the peak rate at which a decay ends.")
    clip_norm: Positive | None = Field(None, description="Clip gradients to this global norm.")
    every: Count = Field(1, description="Update on one step in this many.")
    frozen: bool = Field(False, description="Never update this network.")


class CheckpointSettings(Section):
    every_steps: Whole = Field(1000, description="Steps between checkpoints; 0 for none.")
    every_epochs: Whole = Field(10, description="Likewise in epochs. Each stage ends in one.")
    keep: Count = Field(3, description="How many of those are kept.")
    keep_stages: Whole = Field(20, description="How many end-of-stage checkpoints are kept.")


class LogSettings(Section):
    validate_every_epochs: Whole = Field(10, description="Epochs between validations; each stage ends in one.")
    tensorboard: bool = Field(True, description="Write TensorBoard events.")
    histograms: bool = Field(False, description="Add histograms of weights and gradients.")
    export_each: Literal["never", "epoch", "stage"] = Field("never", description="Also export the reconstructor then.")


class TrainingSettings(Section):
    strategy: Literal["single", "mirrored", "multi_worker", "tpu"] = Field("single", description="Where to train.")
    tpu: str = Field("local", description="The TPU's name; `local` on a TPU VM.")
    precision: Literal["float32", "bfloat16", "float16"] = Field("float32", description="The type of activations.")
    xla: Literal["auto"] | bool = Field("auto", description="Compile steps with XLA; `auto` does on a GPU, if it can.")
    eager: bool = Field(False, description="Run op by op, for a debugger.")
    steps_per_call: Count = Field(16, description="Steps between two returns to Python.")
    max_rollbacks: Whole = Field(3, description="How often a NaN or infinite loss is survived.")
    start_from: str | None = Field(None, description="A checkpoint's name or folder, `STAGE`, or `STAGE:EPOCH`.")
    warm_start: str | None = Field(None, description="A run or checkpoint to take the weights from.")
    evaluate_only: bool = Field(False, description="Take no step: use `start_from`, or the latest checkpoint.")
    callbacks: tuple[str, ...] = Field((), description="Import paths of `Callback` classes.")
    checkpoints: CheckpointSettings = CheckpointSettings()
    log: LogSettings = LogSettings()
