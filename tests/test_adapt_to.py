"""`pipeline.adapt_to` reads what `train` reads, with the same settings."""

import pytest

from offnorm import OffnormError
from offnorm.config import carried
from offnorm.config.by_component import AdaptSettings
from offnorm.data import listing
from offnorm.pipeline import dag, load_config
from tests import support

NAMES = [f"lot{number % 2}_{number}.png" for number in range(6)]


@pytest.mark.parametrize("new", [["alpha/lot7_a.png", "alpha/b.png", "beta/c.png"], ["lot7_a.png", "b.png"]])
def test_the_new_images_may_be_named_as_the_training_images_are_or_not(new, tmp_path):
    support.write_images(tmp_path / "data", [*(f"alpha/{name}" for name in NAMES), "beta/x.png", "gamma/y.png"])
    support.write_images(tmp_path / "new", new)
    settings = [
        "data={good: alpha, bad: [beta, gamma]}",
        r"data.group_pattern=lot\d",
        f"pipeline.adapt_to={tmp_path}/new",
    ]
    pipeline = dag.create_pipeline(load_config(None, None, settings, data=tmp_path / "data", root=tmp_path))
    (adapter,) = (component for component in pipeline.components if component.id == "Adapter")
    data = carried.load(AdaptSettings, adapter.exec_properties["settings"]).data
    found = listing.list_normals(str(tmp_path / "new"), data, borrowed=True)
    assert {entry.name: entry.group for entry in found} == {new[0]: "lot7", new[1]: ""}
    with pytest.raises(OffnormError, match="no folder or label"):  # as `offnorm adapt --set` names them
        listing.list_normals(str(tmp_path / "new"), data)
