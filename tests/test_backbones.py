import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from scipy import special

from offnorm import OffnormError
from offnorm.backbones import features, weights
from offnorm.config.backbones import BackboneSettings
from offnorm.config.reconstructors import LAYOUT_MODEL, View
from offnorm.pipeline import load_config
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


def tiny_vit(library, registers):
    """One block of two heads, on 3 x 3 patches of 4 px: its tensors under that library's names, and the network."""
    random = np.random.default_rng(0)

    def drawn(*shape):
        return np.float32(random.normal(0, 0.15, shape))

    sizes = {"patch_embed.proj": (128, 3, 4, 4), "norm1": (128,), "attn.qkv": (384, 128), "attn.proj": (128, 128)}
    sizes |= {"norm2": (128,), "mlp.fc1": (64, 128), "mlp.fc2": (128, 64)}
    layers = {name: (drawn(*shape) + (len(shape) == 1), drawn(shape[0])) for name, shape in sizes.items()}
    leading, positions = drawn(1 + registers, 128), drawn(9 if registers else 10, 128)

    def apply(name, x):
        weight, bias = layers[name]
        if weight.ndim == 1:
            return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * weight + bias
        return x @ weight.reshape(len(weight), -1).T + bias

    def network(image):
        patches = (2 * image - 1).reshape(3, 4, 3, 4, 3).transpose(0, 2, 4, 1, 3).reshape(9, -1)
        x = np.vstack([leading, apply("patch_embed.proj", patches)])
        x[-len(positions) :] += positions
        query, key, value = apply("attn.qkv", apply("norm1", x)).reshape(-1, 3, 2, 64).transpose(1, 2, 0, 3)
        x += apply("attn.proj", np.hstack(special.softmax(query @ key.swapaxes(1, 2) / 8, -1) @ value))
        hidden = apply("mlp.fc1", apply("norm2", x))
        return (x + apply("mlp.fc2", hidden * special.ndtr(hidden)))[-9:].reshape(3, 3, -1)

    if library == "timm":
        named = {name if "patch" in name else f"blocks.0.{name}": layer for name, layer in layers.items()}
        stored = {"cls_token": leading[None, :1], "pos_embed": positions[None]}
        stored |= {"reg_token": leading[None, 1:]} if registers else {}
    else:
        theirs = {"norm1": "layernorm_before", "norm2": "layernorm_after", "attn.proj": "attention.output.dense"}
        theirs |= {"mlp.fc1": "intermediate.dense", "mlp.fc2": "output.dense"}
        named = {f"vit.encoder.layer.0.{new}": layers[old] for old, new in theirs.items()}
        named["vit.embeddings.patch_embeddings.projection"] = layers["patch_embed.proj"]
        for at, part in enumerate(("query", "key", "value")):
            named[f"vit.encoder.layer.0.attention.attention.{part}"] = [np.split(t, 3)[at] for t in layers["attn.qkv"]]
        stored = {"vit.embeddings.cls_token": leading[None], "vit.embeddings.position_embeddings": positions[None]}
    for name, (weight, bias) in named.items():
        stored |= {f"{name}.weight": weight, f"{name}.bias": bias}
    return stored, network


def vit_features(stored, folder, block=1):
    safetensors.numpy.save_file(stored, folder / weights.FILE)
    settings = BackboneSettings(kind="vit", weights=str(folder), pixel_mean=[0.5] * 3, pixel_deviation=[0.5] * 3)
    return features.Features(settings, [View(blocks=(block,))])


@pytest.mark.parametrize(("library", "registers"), [("timm", 0), ("timm", 2), ("transformers", 0)])
def test_a_vit_from_a_folder_is_the_textbook_network(library, registers, tmp_path):
    (stored, network), image = tiny_vit(library, registers), np.float32(support.noise(0, 12, 12) / 255)
    found = vit_features(stored, tmp_path)
    assert found.patch == 4
    np.testing.assert_allclose(found.backbone(tf.constant(image[None]), [1])[0][0], network(image), atol=1e-3)


@pytest.mark.parametrize(
    ("changed", "block", "said"),
    [
        ({}, 2, "2 blocks"),
        ({"blocks.0.mlp.fc2.weight": (128, 32)}, 1, "SwiGLU"),
        ({"cls_token": (1, 1, 1280)}, 1, "heads"),
        ({"norm_pre.weight": (128,)}, 1, "norm_pre"),
    ],
)
def test_a_vit_that_would_be_run_wrongly_is_refused(changed, block, said, tmp_path):
    stored = tiny_vit("timm", 0)[0] | {name: np.zeros(shape, np.float32) for name, shape in changed.items()}
    with pytest.raises(OffnormError, match=said):
        vit_features(stored, tmp_path, block)


def test_weights_from_a_folder(tmp_path):
    settings = BackboneSettings(weights=str(tmp_path))
    with pytest.raises(OffnormError, match="does not exist"):
        features.Features(settings, [View(blocks=(1,))])
    (tmp_path / weights.FILE).symlink_to(weights.locate(BackboneSettings()))
    assert features.Features(settings, [View(blocks=(1,))]).patch == 14
    with pytest.raises(OffnormError, match="13 blocks"):
        features.Features(settings, [View(blocks=(13,))])


def test_weights_from_a_folder_do_not_switch_the_layout_off():
    def layout(*settings):
        return load_config(None, None, settings).reconstructor.layout_backbone

    assert layout().name == layout("reconstructor.backbone.weights=/a").name == LAYOUT_MODEL
    assert layout("reconstructor.codebook.layout=false") is None
    assert layout("reconstructor.backbone.weights=/a", "reconstructor.codebook.layout_weights=/b").weights == "/b"


@pytest.mark.thorough
def test_a_backbone_with_registers_trains_and_scores(data, tmp_path):
    model = support.fit(
        data, tmp_path, [*support.SMALL_SETTINGS, support.NO_TOLERANCE, f"reconstructor.backbone.name={REGISTERS}"]
    )
    good, holed = (model.predict(sorted((data / "test" / kind).iterdir())) for kind in ("good", "painted_hole"))
    assert min(found.score for found in holed) > max(found.score for found in good)


@pytest.mark.thorough
def test_a_plugged_in_backbone_with_another_patch_and_several_widths(tmp_path):
    *plates, spotted = np.uint8(np.random.default_rng(0).normal(128, 6, (21, 96, 96)))
    spotted[60:72, 24:36] = 30
    data = tmp_path / "plates"
    data.mkdir()
    for number, plate in enumerate(plates):
        (data / f"{number}.png").write_bytes(support.encoded(plate))
    settings = [
        *support.SMALL_SETTINGS,
        support.NO_TOLERANCE,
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
