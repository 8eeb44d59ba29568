"""A station's models: missing, changed, and of another product."""

import shutil

import numpy as np
import pytest

from offnorm import OffnormError
from offnorm.runtime.model.card import Card
from tests import lines, red_model, support
from tests.station import rig
from tests.station.rig import BAD, GOOD, UNINSPECTED, Rig


def release(folder, model_id, divisor=10.0, brightness=1.0):
    """With a divisor of 1 it rejects the station's good frames. `brightness` changes its training images."""
    draft = red_model.write(folder.parent.parent / f"draft-{model_id}", model_id, divisor)
    card = Card.load(str(draft))
    card.properties["brightness"] = [value * brightness for value in card.properties["brightness"]]
    card.save(str(draft))
    draft.rename(folder)


def takes_up(line, model_id):
    lines.until(lambda: line.model and line.model.card.id == model_id)


def refuses(line, words):
    state = line.until(lambda state: words in str(state["notices"]))
    assert not state["faults"]
    return state["notices"][0]


def test_without_a_model_no_part_passes_and_the_frames_are_kept_to_train_on(tmp_path):
    (tmp_path / "model").mkdir()
    file = rig.write_station(tmp_path, [0] * 5)
    with Rig(file) as line:
        line.fault("there is no model")
        assert line.plc.inspect(1) == [UNINSPECTED] and not line.has_heartbeat()
        release(tmp_path / "model/1", "first")
        line.ready()
        assert line.plc.inspect(2) == [GOOD]
        shutil.move(tmp_path / "model", tmp_path / "away")
        line.fault("there is no model")
        assert line.plc.inspect(3) == [UNINSPECTED]
    assert (line.out / line.results()[0].views[0].image).read_bytes() == red_model.file(0)
    with Rig(file) as line:  # as after a boot without its share
        assert line.plc.inspect(4) == [UNINSPECTED]
        shutil.move(tmp_path / "away", tmp_path / "model")
        line.ready()
        assert line.plc.inspect(5) == [GOOD]


def test_a_new_model_must_pass_the_stations_good_frames_also_after_a_restart(tmp_path):
    file = rig.write_station(tmp_path, [0, 0, 0, 0, 3])
    with Rig(file) as line:
        assert line.plc.inspect(1, 2, 3) == [GOOD] * 3
        lines.until(lambda: len(list(line.out.glob("products/*/top/good-*"))) == 3)
        release(tmp_path / "model/2", "retrained", divisor=11, brightness=2)
        takes_up(line, "retrained")
        release(tmp_path / "model/3", "foreign", divisor=1, brightness=2.001)
        assert "set cameras.top.accept to foreign" in refuses(line, "it rejects 3 of this station's 3 good frames")
        assert line.plc.inspect(4, 5) == [GOOD, BAD] and line.results()[-1].views[0].model == "retrained"
    with Rig(file) as line:
        assert line.model.card.id == "retrained"
    for version in "12":
        shutil.rmtree(tmp_path / "model" / version)
    with Rig(file) as line:
        line.fault("another product's model")
        assert line.plc.inspect(6) == [UNINSPECTED]
    with pytest.raises(OffnormError, match=r"cameras\.top\.model: .* another product's model"):
        Rig(rig.write_station(tmp_path, top={"model": "model/3"})).__enter__()
    for settled in ({"product": "lid"}, {"top": {"accept": "foreign"}}, {}):
        with Rig(rig.write_station(tmp_path, **settled)) as line:
            assert line.model.card.id == "foreign"


def test_before_any_part_the_training_images_tell(tmp_path):
    with Rig(rig.write_station(tmp_path)) as line:
        release(tmp_path / "model/2", "foreign", brightness=2)
        refuses(line, "its training images are brighter")
        release(tmp_path / "model/3", "retrained", brightness=1.01)
        takes_up(line, "retrained")
        (tmp_path / "model/4").mkdir()
        (tmp_path / "model/4/model.onnx").write_bytes(b"cut")
        refuses(line, "model/4")
        assert line.plc.inspect(1) == [GOOD]


def test_a_model_of_several_products_passes_only_the_stations(tmp_path, monkeypatch):
    card = Card.load(str(red_model.write(tmp_path / "model")))
    card.thresholds.products = {name: card.thresholds.model_copy() for name in ("cap", "lid")}
    card.save(str(tmp_path / "model"))
    graph = red_model.GRAPH.replace("anomaly_map) {", "anomaly_map, float[1] product_index) {")
    graph = graph.replace("    score =", "    product_index = ReduceMin<axes = [1, 2], keepdims = 0>(red)\n    score =")
    monkeypatch.setattr(red_model, "GRAPH", graph)
    shutil.copy(red_model.write(tmp_path / "other") / "model.onnx", tmp_path / "model")
    file = rig.write_station(tmp_path, (), product="cap")
    for index in (0, 1):
        pixels = red_model.part(index)
        pixels[0, 0, 0] = np.uint8(index)
        (tmp_path / f"frames/{index}.png").write_bytes(support.encoded(pixels))
    with Rig(file) as line:
        assert line.plc.inspect(1, 2) == [GOOD, BAD]
        assert line.results()[1].reason == "top: it is the product lid, and not cap"
    with pytest.raises(OffnormError, match="knows the products cap, lid, and not jar"):
        Rig(rig.write_station(tmp_path, (), product="jar")).__enter__()
