import pytest

from offnorm.pipeline import load_config
from offnorm.slides import synthetic
from tests import support


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "slides").mkdir()
    synthetic.write_array(str(tmp_path / "slides/a.tiff"), synthetic.tissue_disc(64))
    (tmp_path / "list.csv").write_text("path\nslides/a.tiff\n")
    support.write_images(tmp_path / "images", ["a.png", "b.tiff"])
    return tmp_path


@pytest.mark.parametrize(
    ("data", "settings", "preset"),
    [
        ("slides", [], "tissue"),
        ("slides/a.tiff", ["seed=1"], "tissue"),
        ("list.csv", [], "tissue"),
        ("images", ["data.kind=slides"], "tissue"),
        ("images", [], "default"),
        ("missing", [], "default"),
        ("slides", ["preset=fast"], "fast"),
        ("slides", ["version=1"], "default"),
        ("slides", ["reconstructor.kind=gan", "image.size=64"], "gan"),
        ("slides", ["choose.smallest_defect=8"], "default"),
    ],
)
def test_slides_get_the_tissue_preset_unless_the_settings_were_made_for_another(folder, data, settings, preset):
    assert load_config(None, None, settings, data=folder / data).preset == preset
