"""Learning from verdicts through the command, the component and the pipeline, with the real backbone."""

import json
import shutil

import containers
import numpy as np
import pytest
import tensorflow as tf
import vertex
from PIL import Image, ImageDraw, ImageFilter
from tfx.types.standard_artifacts import Examples, Model

import offnorm
from offnorm.base.errors import OffnormError
from offnorm.calibration import judged, observed
from offnorm.components import learner
from offnorm.components.base import Task
from offnorm.config import carried
from offnorm.config.by_component import LearnSettings
from offnorm.data import records, synthetic
from offnorm.evaluation.results import Metrics
from offnorm.images import geometry
from offnorm.pipeline import compiling, dag, load_config
from offnorm.reconstructors.stored import Description
from offnorm.runtime.datasets.entries import Entry
from offnorm.runtime.images import reading
from offnorm.runtime.model import card
from offnorm.scoring.lesson import Lesson
from offnorm.updating import learning, verdicts
from tests import in_process, released, support


def stamped(image, corner):
    """With a chequered label, which is far from normal."""
    pixels, squares = np.array(image), (np.indices((20, 20, 1)) // 4).sum(0) % 2
    pixels[corner : corner + 20, corner : corner + 20] = squares * (0, 255, 0)
    return Image.fromarray(pixels)


@pytest.fixture(scope="module")
def images(once, data):
    """verdicts/ and unseen/, each with good/ and bad/. The bad images are soft, which the plain score mostly misses."""

    def build(folder):
        synthetic.write_set(str(folder / "fresh"), train=36, test=0, side=96, seed=1)
        for number, path in enumerate(sorted(folder.glob("fresh/train/good/*"))):
            target = folder / ("verdicts/bad", "verdicts/good", "unseen/bad", "unseen/good")[number % 4] / path.name
            target.parent.mkdir(parents=True, exist_ok=True)
            Image.open(path).filter(ImageFilter.GaussianBlur(0.6 * (target.parent.name == "bad"))).save(target)
        stamped(Image.open(data / "test/good/000.png"), 8).save(folder / "verdicts/good/false-alarm.png")
        rusty = Image.open(data / "test/good/001.png")
        ImageDraw.Draw(rusty).ellipse([30, 30, 70, 70], (200, 60, 0))
        rusty.save(folder / "rusty.png")

    return once("judged-images", build)


@pytest.fixture(scope="module")
def learned(once, run, images):
    def build(folder):
        said = in_process.offnorm("learn", run, images / "verdicts", "--out", folder, "--checked=good/false-alarm.png")
        assert "Read 10 good and 9 bad verdicts" in said and "Bad images missed" in said

    return offnorm.load(once("learned", build))


def flagged(model, folder):
    return sum(found.is_anomaly for found in model.predict(sorted(folder.iterdir())))


def test_new_images_of_the_judged_defect_are_found(images, learned, model):
    assert flagged(learned, images / "unseen/bad") >= flagged(model, images / "unseen/bad") + 3
    assert flagged(learned, images / "unseen/good") <= 2
    assert len(learned.card.thresholds.scores) == len(model.card.thresholds.scores)


def test_the_graph_adds_the_heads_to_the_plain_score(images, learned, model):
    (before,), (after,) = (one.predict(images / "unseen/bad/002.png") for one in (model, learned))
    heads = Lesson.load(f"{learned.folder}/{card.PARTS}").heads
    lift = sum(max(head.direction @ before.descriptors[name] + head.offset, 0) for name, head in heads.items())
    assert lift > 0
    assert after.score == pytest.approx(before.score + lift, abs=1e-2)
    assert after.score - after.anomaly_map.max() == pytest.approx(before.score - before.anomaly_map.max(), abs=1e-4)


def test_a_confirmed_image_passes_unless_more_is_wrong_with_it(images, learned, model):
    path, frame = images / "verdicts/good/false-alarm.png", learned.card.frame
    assert model.predict(path)[0].is_anomaly
    (found,) = learned.predict(path)
    assert not found.is_anomaly and not found.regions
    resized = geometry.fit(geometry.decode(tf.constant(path.read_bytes()), frame), frame)
    assert not learned.graph.fixed_size(resized[None])["is_anomaly"][0]
    assert learned.predict(np.asarray(stamped(Image.open(path), 60)))[0].is_anomaly


@pytest.mark.thorough
def test_the_component_learns_again_and_can_leave_the_descriptors_out(images, learned, tmp_path):
    false_alarm, rusty = images / "verdicts/good/false-alarm.png", images / "rusty.png"
    (tmp_path / "broken.png").write_bytes(b"no image")
    (tmp_path / "later.csv").write_text(f"path,label\n{false_alarm},bad\n{rusty},ok\nbroken.png,bad\n")
    tests = records.Examples(str(tmp_path / "examples"))
    records.Summary(counts={"eval": 2}).save(tests.folder)
    with records.writer(f"{tests.split_folder('eval')}/shard.gz") as writer:
        for digest in (reading.read(str(rusty)).digest(), "another"):
            writer.write(records.example({"digest": digest}).SerializeToString())
    shutil.copytree(learned.folder, tmp_path / "model/Format-Serving")
    artifacts = {"model": [Model()], "learned": [Model()], "examples": [Examples()], "unjudged": [Examples()]}
    for name, (artifact,) in artifacts.items():
        artifact.uri = str(tmp_path / name)
    settings = carried.dump(LearnSettings.of(load_config(None, None, ["export.learnable=false"])))
    with support.messages() as said:
        learner.Executor().run(
            Task(
                artifacts,
                {"settings": settings, "verdicts": str(tmp_path / "later.csv"), "checked": json.dumps([str(rusty)])},
            )
        )

    assert any("Skipped" in line and "broken.png" in line for line in said)
    assert [values["digest"] for values in records.Examples(str(tmp_path / "unjudged")).values("eval")] == [b"another"]
    again = offnorm.load(tmp_path / "learned")
    later = again.predict([false_alarm, rusty, images / "unseen/bad/002.png"])
    assert [found.is_anomaly for found in later[:2]] == [True, False]
    stored = f"{again.folder}/{card.PARTS}"
    assert Lesson.load(stored).lift({name: own[None] for name, own in later[2].descriptors.items()}) > 0
    assert observed.load_record(stored) is None and not judged.load(stored)
    with pytest.raises(OffnormError, match="learnable=true"):
        learning.learn(again.folder, [Entry(str(rusty), "rusty")], str(tmp_path / "never"))


def test_a_released_model_and_a_gan_say_why_they_cannot_learn(run, tmp_path):
    assert verdicts.why_not(str(run)) is None
    released.unpack(tmp_path)
    assert "Train it again with this release" in verdicts.why_not(str(tmp_path / "codebook-run"))
    left_out = shutil.ignore_patterns("variables", observed.RECORD_FILE)
    gan = str(shutil.copytree(run / "model", tmp_path / "gan", ignore=left_out))
    card.Card.load(gan).model_copy(update={"kind": "gan"}).save(gan)
    assert "is a gan" in verdicts.why_not(gan)


def test_evaluator_and_pusher_take_what_learner_gives_and_a_new_verdict_reruns_it(data, images, tmp_path):
    def components():
        settings = [f"pipeline.learn_from={tmp_path / 'verdicts'}", "export.learnable=false"]
        pipeline = dag.create_pipeline(load_config(None, None, settings, data=data, root=tmp_path))
        return {component.id: component for component in pipeline.components}

    shutil.copytree(images / "verdicts", tmp_path / "verdicts")
    first = components()
    for name, key in (("Evaluator", "model"), ("Evaluator", "examples"), ("Pusher", "model")):
        assert first[name].inputs[key].producer_component_id == "Learner"
    assert '"learnable":true' in first["Exporter"].exec_properties["settings"]
    (tmp_path / "verdicts/bad/000.png").rename(tmp_path / "verdicts/good/000.png")
    assert components()["Learner"].exec_properties["fingerprint"] != first["Learner"].exec_properties["fingerprint"]


@pytest.mark.thorough
@pytest.mark.parametrize("runner", ["local", "vertex"])
def test_a_pipeline_keeps_a_confirmed_image_and_serves_the_learned_model(runner, data, images, tmp_path):
    rows = [f"{path},good,train," for path in sorted(data.glob("train/good/*"))]
    rows += [f"{path},{path.parent.name},test," for path in sorted(images.glob("unseen/*/*"))]
    rows += [f"{images}/rusty.png,good,train,yes", f"{images}/verdicts/bad/000.png,bad,test,"]
    manifest, root = tmp_path / "data.csv", tmp_path / "run"
    manifest.write_text("\n".join(["path,label,split,confirmed", *rows]))
    settings = [
        *support.SMALL_SETTINGS,
        f"pipeline.learn_from={images / 'verdicts'}",
        "pipeline.checked=[good/false-alarm.png]",
    ]
    if runner == "local":
        in_process.offnorm("train", manifest, "--out", root, *support.as_flags(settings))
        assert f"Verdicts    {images / 'verdicts'}" in in_process.offnorm("info", root)
    else:
        job = compiling.compile_job(load_config(None, None, settings, data=manifest, root=root), "offnorm:test", "2.0")
        vertex.run(job["pipelineSpec"], containers.in_this_process)

    def folder_of(component, file):
        return str(next(root.glob(f"tfx/{component}/**/{file}")).parent)

    served, metrics = offnorm.load(root / "serving"), Metrics.load(folder_of("Evaluator", Metrics.FILE))
    assert metrics.blessed and metrics.model_id == served.card.id
    assert (metrics.normal_images, metrics.anomalous_images) == (9, 9)
    assert "rusty.png" not in "".join(Description.load(folder_of("ReconstructionTrainer", Description.FILE)).suspects)
    assert len(Lesson.load(folder_of("ThresholdTrainer", "lesson.json")).confirmed.summaries) == 1
    assert not any(
        one.is_anomaly for one in served.predict([images / "rusty.png", images / "verdicts/good/false-alarm.png"])
    )
