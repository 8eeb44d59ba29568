import numpy as np
import pytest
import tensorflow as tf

from offnorm import OffnormError
from offnorm.backbones import weights
from offnorm.config.backbones import BackboneSettings
from offnorm.config.reconstructors import LAYOUT_MODEL, View
from offnorm.pipeline import load_config
from offnorm.reconstructors import features
from tests import support

FIXTURES = support.ROOT / "tests/fixtures"
REGISTERS = "facebook/dinov2-with-registers-small"


@pytest.mark.parametrize(
    ("name", "fixture", "blocks"),
    [
        ("facebook/dinov2-small", "dinov2_small", (1, 6, 12)),
        (REGISTERS, "dinov2_registers_small", (1, 6)),
        (LAYOUT_MODEL, "resnet18", (2, 3)),
    ],
)
def test_a_backbone_gives_the_features_of_its_makers_library(name, fixture, blocks):
    """Each fixture holds every eighth channel of what transformers or timm gives for one 56 x 84 image."""
    image, expected = np.load(FIXTURES / "dinov2_small.npz")["image"], np.load(FIXTURES / f"{fixture}.npz")
    settings = BackboneSettings(name=name)
    backbone = features.backbone_class(settings)(settings, max(blocks))
    for block, output in zip(blocks, backbone(tf.constant(image[None]), blocks), strict=True):
        wanted = expected[f"block{block}"]
        assert output.shape[-1] == backbone.width(block)
        np.testing.assert_allclose(output[0, ..., ::8], wanted, atol=2e-3 * wanted.std())


def test_weights_from_a_folder(tmp_path):
    settings = BackboneSettings(weights=str(tmp_path))
    with pytest.raises(OffnormError, match="does not exist"):
        features.Features(settings, [View(blocks=(1,))])
    (tmp_path / weights.FILE).symlink_to(weights.locate(BackboneSettings()))
    assert features.Features(settings, [View(blocks=(1,))]).patch == 14
    with pytest.raises(OffnormError, match="13 blocks"):
        features.Features(settings, [View(blocks=(13,))])


def test_weights_from_a_folder_need_no_hub_for_the_layout():
    def layout(*settings):
        return load_config(None, None, settings).reconstructor.layout_backbone

    assert layout().name == LAYOUT_MODEL and layout("reconstructor.backbone.weights=/a") is None
    assert layout("reconstructor.backbone.weights=/a", "reconstructor.codebook.layout_weights=/b").weights == "/b"


def test_a_backbone_with_registers_trains_and_scores(data, tmp_path):
    model = support.fit(data, tmp_path, [*support.SMALL_SETTINGS, f"reconstructor.backbone.name={REGISTERS}"])
    good, holed = (model.predict(sorted((data / "test" / kind).iterdir())) for kind in ("good", "painted_hole"))
    assert min(found.score for found in holed) > max(found.score for found in good)


def test_a_plugged_in_backbone_with_another_patch_and_several_widths(tmp_path):
    *plates, spotted = np.uint8(np.random.default_rng(0).normal(128, 6, (21, 96, 96)))
    spotted[60:72, 24:36] = 30
    data = tmp_path / "plates"
    data.mkdir()
    for number, plate in enumerate(plates):
        (data / f"{number}.png").write_bytes(support.encoded(plate))
    settings = [
        *support.SMALL_SETTINGS,
        "image.size=96",
        "reconstructor.backbone.kind=user_code:ColourPyramid",
        "reconstructor.codebook={views: [{blocks: [1]}, {blocks: [2]}], diffuse: [{blocks: [2]}]}",
    ]
    model = support.fit(data, tmp_path, settings)
    (found,) = model.predict(spotted)
    region = found.regions[0]
    assert model.card.frame.stride == 6 and found.is_anomaly and region.area < 96**2 / 8
    assert region.x < 30 < region.x + region.width and region.y < 66 < region.y + region.height
    with pytest.raises(OffnormError, match="multiple of 6, such as 96"):
        support.fit(data, tmp_path / "odd", [*settings, "image.size=98"])
    with pytest.raises(OffnormError, match=r"widths \[12, 20\]"):
        features.Features(BackboneSettings(kind="user_code:ColourPyramid"), [View(blocks=(1, 2))])
    with pytest.raises(OffnormError, match=r"subclass of offnorm\.backbones\.Backbone"):
        features.backbone_class(BackboneSettings(kind="user_code:MeanColour"))
