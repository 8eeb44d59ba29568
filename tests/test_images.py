import io

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from offnorm.base.errors import UnreadableError
from offnorm.images import decoding, geometry, stain
from offnorm.runtime import masks, reading
from offnorm.runtime.frame import Frame, Levels, Stain
from tests.support import encoded, noise

GREY, COLOUR = noise(1, 20, 30, 1), noise(2, 20, 30)
graph_decode = tf.function(
    lambda data: decoding.decode(data, Levels()), [tf.TensorSpec([], tf.string)], autograph=False
)


def seen(data):
    """What the model sees of a file that went through the reader."""
    return graph_decode(reading.decode(data).encoded()).numpy()


def tiff(pixels, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, pixels, **options)
    return buffer.getvalue()


def shuffled_palette():
    order = np.random.default_rng(0).permutation(256).astype(np.uint8)
    image = Image.frombytes("P", GREY.shape[::-1], np.argsort(order).astype(np.uint8)[GREY].tobytes())
    image.putpalette(np.repeat(order, 3).tobytes())
    return image


LOSSLESS = {
    "png": (GREY, lambda: encoded(GREY)),
    "grey as rgb": (GREY, lambda: encoded(np.dstack([GREY] * 3))),
    "grey and alpha": (GREY, lambda: encoded(np.dstack([GREY, GREY * 0 + 255]))),
    "palette png": (GREY, lambda: encoded(shuffled_palette())),
    "palette bmp": (GREY, lambda: encoded(shuffled_palette(), "BMP")),
    "palette tiff": (GREY, lambda: encoded(shuffled_palette(), "TIFF")),
    "16-bit png": (GREY, lambda: encoded(GREY * np.uint16(257))),
    "big-endian tiff": (GREY, lambda: tiff(GREY * np.uint16(257), byteorder=">")),
    "white is zero": (GREY, lambda: tiff(255 - GREY, photometric="miniswhite")),
    "white is zero, 16-bit": (GREY, lambda: tiff((255 - GREY) * np.uint16(257), photometric="miniswhite")),
    "float 0 to 1": (GREY, lambda: tiff(GREY / 255)),
    "float 0 to 255": (GREY, lambda: tiff(GREY.astype(np.float32))),
    "1-bit": ((GREY > 99) * 255, lambda: encoded(GREY > 99, "TIFF", compression="group4")),
    "1-bit png": ((GREY > 99) * 255, lambda: encoded(GREY > 99)),
    "rgba": (COLOUR, lambda: encoded(np.dstack([COLOUR, GREY * 0 + 255]))),
    "bmp": (COLOUR, lambda: encoded(COLOUR, "BMP")),
    "webp": (COLOUR, lambda: encoded(COLOUR, "WEBP", lossless=True)),
    "cmyk": (COLOUR, lambda: encoded(Image.fromarray(COLOUR).convert("CMYK"), "TIFF")),
    "16-bit colour png": (COLOUR, lambda: imagecodecs.png_encode(COLOUR * np.uint16(257))),
    "planar tiff": (
        COLOUR,
        lambda: tiff(COLOUR.transpose(2, 0, 1) * np.uint16(257), photometric="rgb", planarconfig="separate"),
    ),
}


@pytest.mark.parametrize("name", LOSSLESS)
def test_a_picture_is_the_same_however_it_is_saved(name):
    picture, save = LOSSLESS[name]
    expected = np.broadcast_to(np.atleast_3d(picture) / 255, (20, 30, 3))
    np.testing.assert_allclose(seen(save()), expected, atol=1e-7)
    if "png" in name or "bmp" in name:  # and with no reader in front
        np.testing.assert_allclose(graph_decode(bytes(save())), expected, atol=1e-7)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_exif_rotation(kind, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif.update({271: "maker", 274: orientation})
    data = encoded(COLOUR, kind, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert upright.shape[0] == (30 if orientation > 4 else 20)
    np.testing.assert_allclose(seen(data), upright / 255, atol=1e-7)
    assert reading.decode(data).size == upright.shape[:2]


def test_sixteen_bit_levels_stay_apart():
    values = np.array([[300, 4095, 30000, 65535]], np.uint16)
    for data in (encoded(values), tiff(values)):
        np.testing.assert_allclose(seen(data)[..., 0], values / 65535, rtol=1e-6)
    twelve = decoding.decode(tf.constant(encoded(values[:, :2].copy())), Levels(white_16=Levels.white_for(4000)))
    np.testing.assert_allclose(twelve[0, :, 0], [300 / 4095, 1], rtol=1e-6)


def test_transparency_is_white_and_pages_are_mentioned():
    assert (seen(encoded(np.dstack([COLOUR, GREY * 0]))) == 1).all()
    pages = encoded(GREY, "TIFF", save_all=True, append_images=[Image.fromarray(COLOUR)] * 2)
    assert "first of its 3 pages" in reading.decode(pages).note
    np.testing.assert_array_equal(reading.decode(pages).pixels[..., 0], GREY)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "BMP", "WEBP"])
def test_a_cut_off_file_is_unreadable(kind):
    data = encoded(noise(0, 64, 64), kind)
    with pytest.raises(UnreadableError):
        reading.decode(data[: len(data) // 2])


def test_real_files_reach_the_model_as_the_reader_sees_them(shared):
    paths = [path for path in (shared / "formats").glob("*/*") if path.name != "LICENSE"]
    assert len(paths) > 40
    for path in paths:
        picture = reading.read(str(path))
        expected = np.broadcast_to(picture.opaque() / picture.white, (*picture.size, 3))
        np.testing.assert_allclose(seen(path.read_bytes()), expected, atol=2.5 / 255, err_msg=path.name)


def test_masks_as_people_save_them():
    truth = np.hypot(*(np.indices((60, 80)) - 30)) < 12
    classes = truth * (1 + (np.arange(80) > 30) * 4)
    for data in (
        encoded(truth),
        encoded(truth.astype(np.uint8)),
        encoded(classes.astype(np.uint8)),
        encoded(truth * np.uint8(255), "JPEG", quality=60),
    ):
        np.testing.assert_array_equal(masks.binarise(reading.decode(data)), truth)
    assert (masks.fit(truth.repeat(2, 0).repeat(2, 1), (60, 80)) == truth).all()
    with pytest.raises(UnreadableError, match="80 x 60 and its image 60 x 60"):
        masks.fit(truth, (60, 60))


@given(st.integers(4, 30), st.integers(4, 30), st.integers(1, 4), st.sampled_from([1, 3]))
def test_stitching_undoes_tiling(rows, columns, cells, stride):
    image = noise(rows, rows * stride, columns * stride).astype(np.float32)
    size, tile = tf.constant(image.shape[:2]), tf.constant([cells * stride] * 2)
    corners = geometry.corners(size, tile, stride)
    tiles = geometry.cut(image, corners, tile)
    top, left = corners[-1]
    assert not (corners.numpy() % stride).any()
    np.testing.assert_array_equal(tiles[-1], image[top:, left:])
    np.testing.assert_allclose(geometry.stitch(tiles, corners, size), image, rtol=1e-5)


def test_images_keep_their_shape_and_slivers_stay_bounded():
    frame = Frame(tile=224, stride=14, flexible=True, area=224**2, typical=(1, 1))
    assert geometry.working_size(tf.constant([500, 2000]), frame).numpy().tolist() == [112, 448]
    assert geometry.working_size(tf.constant([1, 10**7]), frame).numpy().tolist() == [28, 16 * 224]


def test_stain_normalisation_undoes_a_stronger_stain():
    tissue = np.float32((0.7, 0.4, 0.6) + noise(0, 32, 32) / 1500)
    target = Stain(
        **{name: part.numpy().tolist() for name, part in zip(("mean", "deviation"), stain.measure(tissue), strict=True)}
    )
    np.testing.assert_allclose(stain.normalise(tissue**1.5, target), tissue, atol=2e-3)
    np.testing.assert_allclose(stain.normalise(tf.fill([4, 4, 3], 0.97), target), 0.97, atol=1e-6)
