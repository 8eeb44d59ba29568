import io
import struct

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin
from scipy import ndimage

from offnorm.base.errors import UnreadableError
from offnorm.images import decoding, geometry, stain
from offnorm.runtime.images import masks, reading
from offnorm.runtime.images.measured import Scale
from offnorm.runtime.model.frame import Frame, Levels, Roi, Stain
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


def test_the_reader_and_the_graph_give_a_cmyk_jpeg_the_same_pixels():
    inks = np.random.default_rng(0).integers(0, 200, (20, 30, 4), np.uint8)
    data = encoded(Image.frombytes("CMYK", (30, 20), inks.tobytes()), "JPEG")
    np.testing.assert_allclose(reading.decode(data).pixels / 255, graph_decode(data), atol=1e-7)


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
    if kind != "TIFF":  # and with no reader in front
        np.testing.assert_allclose(graph_decode(data), upright / 255, atol=1e-7)


XMP = {
    "attribute": '<rdf:Description tiff:Orientation="{}"/>',
    "element": "<rdf:Description><tiff:Orientation>{}</tiff:Orientation></rdf:Description>",
}


@pytest.mark.parametrize("form", XMP)
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize(("in_exif", "quarter_turns"), [(None, 1), (1, 0), (6, 3)])
def test_xmp_rotation_counts_where_exif_has_none(kind, form, in_exif, quarter_turns):
    exif, chunks, xmp = Image.Exif(), PngImagePlugin.PngInfo(), XMP[form].format(8)
    exif.update({271: "maker"} | ({274: in_exif} if in_exif else {}))
    chunks.add_itxt("XML:com.adobe.xmp", xmp)
    data = encoded(COLOUR, kind, exif=exif, xmp=xmp.encode(), pnginfo=chunks)
    expected = np.rot90(Image.open(io.BytesIO(encoded(COLOUR, kind))), quarter_turns) / 255
    np.testing.assert_allclose(graph_decode(data), expected, atol=1e-7)
    np.testing.assert_allclose(seen(data), expected, atol=1e-7)


def bmp(pixels, bits, masks=(), palette=b"", top_down=False):
    """A BMP with a version 4 header, of rows that are packed already."""
    rows = b"".join(row.tobytes().ljust(-(-row.nbytes // 4) * 4, b"\0") for row in pixels[:: 1 if top_down else -1])
    header = struct.pack("<IiiHHII16x", 108, 30, -20 if top_down else 20, 1, bits, 3 if masks else 0, len(rows))
    header = (header + struct.pack(f"<{len(masks)}I", *masks)).ljust(108, b"\0") + palette
    return b"BM" + struct.pack("<III", 14 + len(header) + len(rows), 0, 14 + len(header)) + header + rows


def packed(*fields):
    """Sixteen-bit pixels from the top bits of COLOUR, and the colours that those stand for."""
    kept = [COLOUR[..., channel].astype(int) >> (8 - bits) for channel, (bits, _) in enumerate(fields)]
    words = sum(part << shift for part, (_, shift) in zip(kept, fields, strict=True)).astype("<u2")
    return words, np.dstack([part * 255 // (2**bits - 1) for part, (bits, _) in zip(kept, fields, strict=True)])


BGRA, NIBBLES, PALETTE = (0xFF0000, 0xFF00, 0xFF, 0xFF000000), GREY >> 4, noise(3, 1, 16, 4)
FIVES, SIX_GREEN = packed((5, 10), (5, 5), (5, 0)), packed((5, 11), (6, 5), (5, 0))
BMPS = {
    "1-bit": (encoded(GREY > 99, "BMP"), np.dstack([GREY > 99] * 3) * 255),
    "4-bit": (bmp(NIBBLES[:, ::2] << 4 | NIBBLES[:, 1::2], 4, palette=PALETTE.tobytes()), PALETTE[NIBBLES][..., 2::-1]),
    "16-bit": (bmp(FIVES[0], 16), FIVES[1]),
    "16-bit fields": (bmp(SIX_GREEN[0], 16, (0xF800, 0x7E0, 0x1F)), SIX_GREEN[1]),
    "top down": (bmp(COLOUR[..., ::-1], 24, top_down=True), COLOUR),
    "32-bit": (bmp(np.dstack([COLOUR[..., ::-1], GREY]), 32), COLOUR),
    "alpha 0 everywhere": (bmp(np.dstack([COLOUR[..., ::-1], GREY * 0]), 32, BGRA), COLOUR),
    "alpha first": (
        bmp(np.dstack([GREY * 0 + 255, COLOUR[..., ::-1]]), 32, (255 << 24, 255 << 16, 255 << 8, 255)),
        COLOUR,
    ),
    "real alpha": (
        bmp(np.dstack([COLOUR[..., ::-1], (GREY > 99) * np.uint8(255)]), 32, BGRA),
        np.where(GREY[..., None] > 99, COLOUR, 255),
    ),
}


@pytest.mark.parametrize("name", BMPS)
def test_a_bmp_of_any_depth_is_the_same_served_and_read(name):
    data, expected = BMPS[name]
    np.testing.assert_allclose(graph_decode(data), expected / 255, atol=1e-6)
    np.testing.assert_allclose(seen(data), expected / 255, atol=1e-6)


PLANES = COLOUR.transpose(2, 0, 1)


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "metadata": {"axes": "CYX"}},
        {"ome": True, "metadata": {"axes": "CYX"}, "tile": (16, 16), "compression": "zlib"},
        {"imagej": True, "metadata": {"axes": "CYX"}},
        {"planarconfig": "separate"},
    ],
)
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_a_tiff_whose_colours_are_planes_or_pages_keeps_them(options, scale):
    picture = reading.decode(tiff(PLANES * scale, photometric="minisblack", **options))
    np.testing.assert_array_equal(picture.pixels, COLOUR * scale)
    assert not picture.unread


def test_a_tiff_with_more_than_one_picture_says_what_was_read():
    def read(pixels, **options):
        return reading.decode(tiff(pixels, photometric="minisblack", **options))

    stack = read(np.stack([PLANES, PLANES[::-1]], 1), ome=True, metadata={"axes": "CZYX"})
    np.testing.assert_array_equal(stack.pixels, COLOUR)
    assert "first of its 2 pages" in stack.unread
    for options in ({"ome": True, "metadata": {"axes": "CYX"}}, {"planarconfig": "separate"}):
        assert "of its 6 channels" in read(np.vstack([PLANES, PLANES]), **options).unread


@pytest.mark.parametrize(
    ("levels", "white"),
    [
        (Levels(), 255),
        (Levels(white_16=4095), 4095),
        (Levels(sixteen_bit=True), 65535),
        (Levels(float_range=(0, 9)), 9),
    ],
)
def test_the_scale_of_floats_comes_from_the_training_set(levels, white):
    for peak in (255, 256):
        data = reading.from_array(np.array([[100.0, peak]])).encoded()
        np.testing.assert_allclose(decoding.decode(tf.constant(data), levels)[0, 0], 100 / white, rtol=1e-6)


def test_a_huge_image_in_strips_is_the_image_as_a_whole(monkeypatch):
    frame = Frame(tile=28, stride=14, flexible=True, area=28**2, typical=(1, 1))
    source = noise(4, 101, 90, 4)
    whole = reading.decode(encoded(source))
    digest, expected = whole.digest(), geometry.load(tf.constant(whole.encoded()), frame)
    monkeypatch.setattr(geometry, "HUGE_PIXELS", 5000)
    monkeypatch.setattr(geometry, "_decoder", geometry._decoder.__wrapped__)  # the kept graphs have the usual limit
    for module in ("images.strips", "runtime.images.picture"):
        monkeypatch.setattr(f"offnorm.{module}.STRIP_PIXELS", 1000)
    in_strips = reading.decode(encoded(source))
    np.testing.assert_array_equal(in_strips.pixels, source)
    assert in_strips.digest() == digest
    assert geometry.decode(tf.constant(whole.encoded()), frame).shape == (28, 28, 3)
    np.testing.assert_allclose(geometry.load(tf.constant(whole.encoded()), frame), expected, atol=1e-6)


def test_sixteen_bit_levels_stay_apart():
    values = np.array([[300, 4095, 30000, 65535]], np.uint16)
    for data in (encoded(values), tiff(values)):
        np.testing.assert_allclose(seen(data)[..., 0], values / 65535, rtol=1e-6)
    twelve = decoding.decode(tf.constant(encoded(values[:, :2].copy())), Levels(white_16=Levels.white_for(4000)))
    np.testing.assert_allclose(twelve[0, :, 0], [300 / 4095, 1], rtol=1e-6)


def test_transparency_is_white_and_further_pages_are_named():
    assert (seen(encoded(np.dstack([COLOUR, GREY * 0]))) == 1).all()
    pages = encoded(GREY, "TIFF", save_all=True, append_images=[Image.fromarray(COLOUR)] * 2)
    assert "first of its 3 pages" in reading.decode(pages).unread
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


@pytest.mark.parametrize("step", [1, 12])
def test_every_class_of_a_mask_is_defect(step):
    mask = np.zeros((8, 160), np.uint8)
    for number in range(20):
        mask[2:6, 8 * number : 8 * number + 4] = (number + 1) * step
    assert masks.binarise(reading.decode(encoded(mask))).sum() == 320


def test_a_soft_edge_is_cut_half_way():
    soft = ndimage.gaussian_filter((np.hypot(*(np.indices((60, 80)) - 30)) < 12) * 255.0, 2).round().astype(np.uint8)
    np.testing.assert_array_equal(masks.binarise(reading.decode(encoded(soft))), soft > 127)


@pytest.mark.parametrize(
    ("palette", "background"),
    [
        ([68, 1, 84, 253, 231, 37], 0),
        ([68, 1, 84, 0, 0, 0], 0),
        ([0, 0, 0, 128, 0, 0], 0),
        ([255, 255, 255, 0, 0, 0], 1),
        ([255, 0, 0, 0, 0, 0], 1),
    ],
)
def test_the_background_of_a_palette_mask(palette, background):
    truth = GREY > 200
    image = Image.frombytes("P", truth.shape[::-1], np.uint8(truth ^ background).tobytes())
    image.putpalette(palette)
    np.testing.assert_array_equal(masks.binarise(reading.decode(encoded(image))), truth)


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


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "BMP", "TIFF", "PPM", "WEBP"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_huge_file_that_is_decoded_in_place_gives_the_same_pixels(kind, channels, monkeypatch):
    source = noise(5, 40, 30, channels).squeeze()
    if channels == 4 and kind in ("JPEG", "PPM"):
        source = source[..., :3]
    exif = Image.Exif()
    exif[274] = 6
    files = [encoded(source, kind), encoded(source, kind, exif=exif)]
    files += [encoded(source, kind, compression="tiff_lzw")] if kind == "TIFF" else []
    files += [encoded(source.astype(np.uint16) * 200)] if (kind, channels) == ("PNG", 1) else []
    expected = [reading.decode(data).pixels for data in files]
    for module in ("loading", "picture"):
        monkeypatch.setattr(f"offnorm.runtime.images.{module}.STRIP_PIXELS", 200)
    for data, pixels in zip(files, expected, strict=True):
        np.testing.assert_array_equal(reading.decode(data).pixels, pixels)
    with pytest.raises(UnreadableError, match="damaged"):
        reading.decode(files[0][: len(files[0]) * 3 // 4])


@pytest.mark.parametrize("size", [(300, 130), (97, 410), (20, 30)])
def test_strips_are_resized_as_the_whole_is_with_a_region_and_with_holes(size, monkeypatch):
    monkeypatch.setattr("offnorm.images.strips.STRIP_PIXELS", 3000)
    scale = Scale(values=[0, 1], shades=[0, 1], has_holes=True)
    roi = Roi.of(np.hypot(*np.indices((50, 40)) - 20.3) < 19, (0.1, 0.5, 0.9))
    frame = Frame(tile=56, stride=14, flexible=True, area=56**2, typical=size, roi=roi, levels=Levels(scale=scale))
    values = noise(6, *size, 1)[..., None] / np.float32(255)
    values[values < 0.2] = np.nan
    shade = decoding.float_shader(values, frame.levels)
    resized = geometry.resize_in_strips(tf.constant(values), shade, frame)
    np.testing.assert_allclose(geometry.fit(resized, frame), geometry.fit(shade(values), frame), atol=2e-5)


def test_a_working_size_stays_as_it_is():
    frame = Frame(tile=224, stride=14, flexible=True, area=224**2, typical=(1, 1))
    for width in range(1000, 4000, 37):
        size = geometry.working_size(tf.constant([1000, width]), frame)
        assert geometry.working_size(size, frame).numpy().tolist() == size.numpy().tolist()
