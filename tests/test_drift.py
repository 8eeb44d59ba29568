"""The drift test on batches. `test_tolerance.py` has it on streams."""

import numpy as np

from offnorm.runtime.model import drift
from tests import red_model, support


def drawn(random, count, brightness=0.5):
    return [
        {"brightness": random.normal(brightness, 0.03), "across": random.normal(0.5, 0.03), "height": 64.0}
        for _ in range(count)
    ]


def by_name(images):
    return {name: [image[name] for image in images] for name in images[0]}


def test_ten_images_are_enough_and_a_run_within_a_batch_counts():
    random = np.random.default_rng(0)
    training, dark = by_name(drawn(random, 20)), drawn(random, 20, 0.2)
    assert "are darker than" in drift.describe(training, dark[:10])
    assert drift.describe(training, dark[:5]) == drift.describe(training, []) == drift.describe({}, dark) == ""
    assert "are darker than" in drift.describe(training, [*drawn(random, 200), *dark, *drawn(random, 200)])


def test_properties_may_have_been_measured_on_different_numbers_of_images():
    random = np.random.default_rng(0)
    training = by_name(drawn(random, 20)) | {"across": [0.9] * 7, "tint": []}
    assert "darker and further left" in drift.describe(training, drawn(random, 97, 0.2))


def test_steady_batches_warn_no_more_often_than_stated():
    random = np.random.default_rng(0)
    warned = [drift.describe(by_name(drawn(random, 20)), drawn(random, 50)) for _ in range(300)]
    assert sum(map(bool, warned)) <= len(warned) / drift.BATCHES_BETWEEN_FALSE_WARNINGS


def test_predict_warns_and_succeeds(tmp_path):
    (tmp_path / "dark").mkdir()
    for seed in range(12):
        (tmp_path / f"dark/{seed}.png").write_bytes(support.encoded(red_model.part(seed) // 2))
    process = red_model.start("predict", red_model.write(tmp_path / "red"), tmp_path / "dark", "--out", tmp_path / "o")
    assert "are darker than the training images" in process.communicate(timeout=60)[1] and process.returncode == 0
