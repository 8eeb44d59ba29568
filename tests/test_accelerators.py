"""GPUs and TPUs, as far as they can be tested without one."""

import json
import os
import re

import pytest
import tensorflow as tf
import yaml
from google.cloud import aiplatform_v1

from offnorm import OffnormError
from offnorm.components import base
from offnorm.config.by_component import TrainerSettings
from offnorm.engine import Turn, devices, graphs
from offnorm.engine.loop import Trainer
from offnorm.engine.stepping import Stepper
from offnorm.pipeline import load_config, machines
from offnorm.reconstructors import stored, training
from tests import support
from tests.test_engine import Toy

PRESETS = sorted(path.stem for path in (support.ROOT / "pipeline/presets").glob("*.yaml"))
QUICK = ("fast", "tissue")  # other quick tests train `default`, a decoder and a GAN
TINY = {
    "codebook": ["image.size=28", "reconstructor.codebook={size: 1024}"],
    "decoder": ["image.size=28", "reconstructor.decoder={steps: 1, depth: 2, batch_size: 2, groups: [[1], [2]]}"],
    "gan": [
        "image.size=4",
        "reconstructor.gan={filters: [4], latent: 4, max_steps: 1, batch_size: 4, errors: [pixel]}",
    ],
}
tf32_is_on = tf.config.experimental.tensor_float_32_execution_enabled


@pytest.fixture
def gpu(monkeypatch):
    """TensorFlow says that it has a GPU, while the ops run on the CPU."""
    listed = tf.config.list_logical_devices
    fake = [tf.config.LogicalDevice("/device:GPU:0", "GPU")]
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind=None: fake if kind == "GPU" else listed(kind))


@pytest.fixture(scope="module")
def examples(data, tmp_path_factory):
    return support.prepare(data, tmp_path_factory.mktemp("examples"), ["split={max_reconstruction: 10}"])[0].examples


@pytest.mark.parametrize(
    "preset", [one if one in QUICK else pytest.param(one, marks=pytest.mark.thorough) for one in PRESETS]
)
def test_every_preset_trains_where_a_gpu_is_seen(preset, gpu, examples, tmp_path, monkeypatch):
    kind = load_config(preset).reconstructor.kind
    small_backbone = ["reconstructor.backbone.name=facebook/dinov2-small"] if kind == "decoder" else []
    config = load_config(preset, None, [*TINY[kind], *small_backbone])
    compiled, run = set(), Stepper.run
    monkeypatch.setattr(Stepper, "run", lambda self, *args: compiled.add(self.uses_xla) or run(self, *args))
    saved = []  # tracing the export takes longer than the training, and no GPU changes it
    monkeypatch.setattr(stored, "save", lambda reconstructor, *_: saved.append(reconstructor))
    training.train(examples, TrainerSettings.of(config), str(tmp_path / "checkpoints"), "", str(tmp_path / "out"))
    assert compiled == {kind != "codebook"}
    assert all(tf.reduce_all(tf.math.is_finite(v)) for v in saved[0].learned().variables if v.dtype.is_floating)


def with_a_string_op():
    """Its first turn compiles and updates a weight, before the second fails to compile."""
    toy, calls = Toy(), iter(range(1000))
    toy.poison = lambda step: 0 * tf.strings.to_number(tf.as_string(step.progress)) if next(calls) % 2 else 0.0
    return toy


def test_a_step_that_xla_cannot_compile_is_taken_without_it(gpu, tmp_path):
    with support.messages() as said:
        trained = with_a_string_op().train(tmp_path / "auto")
    assert trained == Toy().train(tmp_path / "plain", xla=False)
    (warning,) = said
    assert re.search(r"failed under XLA \(.*AsString.*Going on without it from step 0", warning)
    with pytest.raises(OffnormError, match=r"Set training\.xla to auto or false"):
        with_a_string_op().train(tmp_path / "forced", xla=True)


def test_tf32_is_on_for_gradients_alone(tmp_path):
    seen, toy = {}, Toy()
    toy.poison = lambda _: seen.setdefault("training", tf32_is_on()) * 0.0
    job = toy.job(tmp_path / "job", eager=True)
    job.stages[1].turns[:] = [Turn((), lambda *_: seen.update(gathering=tf32_is_on()) or [])]
    with devices.tf32(True):
        Trainer(job, tf.distribute.get_strategy()).train()
        seen["afterwards"] = tf32_is_on()
    graphs.save(str(tmp_path / "graph"), {})
    with devices.tf32(True):
        graphs.load(str(tmp_path / "graph"))
        seen["scoring"] = tf32_is_on()
    assert seen == {"training": True, "gathering": False, "afterwards": False, "scoring": False}
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


@pytest.mark.parametrize("executor", [base.Executor, base.BeamExecutor])
def test_a_task_stops_without_the_gpu_that_it_asked_for(executor, monkeypatch):
    ran, gpus = [], []
    monkeypatch.setenv("OFFNORM_REQUIRE_GPU", "1")
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: gpus)
    monkeypatch.setattr(executor, "run", ran.append)
    with pytest.raises(OffnormError, match=r"TensorFlow sees none.*VARIANT=gpu"):
        executor().Do({}, {}, {})
    gpus.append("GPU:0")
    executor().Do({}, {}, {})
    assert len(ran) == 1


def on_vertex(job, *settings):
    return load_config("gan", None, [f"pipeline.vertex_job={{project: p, region: r, {job}}}", *settings])


TPU, V5E = "training.strategy=tpu", "machine_type: ct5lp-hightpu-4t, tpu_topology: 2x2"


@pytest.mark.parametrize(
    ("job", "settings", "message"),
    [
        (V5E, [], "go together"),
        ("accelerator: NVIDIA_L4", [TPU], "go together"),
        ("machine_type: ct5lp-hightpu-4t", [TPU], "must fit the 4 chips"),
        ("machine_type: ct5lp-hightpu-8t, tpu_topology: 2x2", [TPU], "must fit the 8 chips"),
        ("machine_type: ct5lp-hightpu-4t, tpu_topology: 4x4", [TPU], "the chips of one host"),
        ("machine_type: cloud-tpu, accelerator: TPU_V3, accelerator_count: 32", [TPU], "the chips of one host"),
        (f"{V5E}, accelerator: NVIDIA_L4", [TPU], "is a TPU already"),
        ("tpu_topology: 2x2", [], "has no TPU"),
        ("accelerator: TPU_V3, accelerator_count: 8", [TPU], "need machine_type: cloud-tpu"),
        ("machine_type: cloud-tpu, accelerator: TPU_V3", [TPU], "accelerator_count of 8"),
        (V5E, [TPU, "training.precision=float16"], "no float16"),
        (V5E, [TPU, "reconstructor.gan.batch_size=[16, 6]"], "4 replicas cannot share 6"),
        ("workers: 3, accelerator: NVIDIA_L4", ["training.strategy=multi_worker"], "3 replicas cannot share 16"),
        (V5E, [TPU, "pipeline.resources.Evaluator.accelerator=TPU_V3"], "only training runs on a TPU"),
    ],
)
def test_impossible_machines_are_refused(job, settings, message):
    with pytest.raises(OffnormError, match=message):
        machines.check(on_vertex(job, *settings))


def test_a_tpu_of_several_hosts_is_refused_for_the_trainers_own_task():
    asked = "pipeline.resources.ReconstructionTrainer={accelerator: TPU_V3, accelerator_count: 32}"
    with pytest.raises(OffnormError, match="the chips of one host"):
        machines.check(load_config("gan", None, [TPU, asked]))


def test_the_manuals_examples_pass_and_small_shares_get_a_warning(tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", (support.ROOT / "docs/cloud.md").read_text(), re.DOTALL)
    assert any("tpu_topology" in yaml.safe_load(text)["pipeline"].get("vertex_job", {}) for text in examples)
    with support.messages() as said:
        for text in examples:
            (tmp_path / "cloud.yaml").write_text(text)
            machines.check(load_config(None, str(tmp_path / "cloud.yaml")))
        assert not said
        machines.check(on_vertex("machine_type: cloud-tpu, accelerator: TPU_V3, accelerator_count: 8", TPU))
    assert "Use multiples of 32" in said[0]


def test_the_custom_job_has_a_disk_an_account_and_a_timeout():
    job = on_vertex(
        "accelerator: NVIDIA_L4, workers: 2, disk_gb: 500, service_account: me, timeout_hours: 1.5, image: own"
    )
    described = json.loads(machines.custom_job(job.pipeline.vertex_job, "image"))
    spec = aiplatform_v1.CustomJobSpec(described["job"]["job_spec"])
    assert (spec.service_account, spec.scheduling.timeout.total_seconds()) == ("me", 5400)
    assert len(spec.worker_pool_specs) == 2
    for pool in spec.worker_pool_specs:
        assert (pool.disk_spec.boot_disk_type, pool.disk_spec.boot_disk_size_gb) == ("pd-ssd", 500)
        assert pool.container_spec.image_uri == "own"
        assert [variable.name for variable in pool.container_spec.env] == ["OFFNORM_REQUIRE_GPU"]


def test_the_images_versions_are_the_pinned_ones():
    def pinned(file, name):
        return re.search(rf"^{name}==(\S+)", (support.ROOT / "requirements" / file).read_text(), re.MULTILINE)[1]

    beams = dict(re.findall(r"beam_python(\S+)_sdk:(\S+)", (support.ROOT / "Dockerfile").read_text()))
    assert beams == {"3.13": pinned("tfx-1.21.txt", "apache-beam"), "3.10": pinned("tfx-1.16.txt", "apache-beam")}
    assert pinned("tpu.txt", "tensorflow-tpu") == pinned("tfx-1.16.txt", "tensorflow")
