import json
import shutil

import numpy as np
import openslide
import pytest
import shapely
import tifffile
from PIL import Image

from offnorm import OffnormError
from offnorm.base import files
from offnorm.base.errors import UnreadableError
from offnorm.config import loading
from offnorm.config.data import DataSettings
from offnorm.config.slides import SlideSettings, TilingSettings
from offnorm.data import listing, training_tiles
from offnorm.slides import synthetic
from offnorm.slides.reading import annotations, finding, opening, storage, tiffs
from tests import slide_files, support

CORNER, CANVAS = (200, 520), (1000, 1400)
PIXELS = synthetic.tissue_disc(384)


def write_geojson(path, regions):
    """`regions` has a shape for each class, in QuPath's two spellings: a name, or the names of a derived class."""
    features = [
        {
            "type": "Feature",
            "geometry": shape.__geo_interface__,
            "properties": {"classification": {"name" if isinstance(named, str) else "names": named}},
        }
        for named, shape in regions.items()
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return str(path)


def corners(tag, box):
    return "".join(f'<{tag} X="{x}" Y="{y}"/>' for x, y in box.exterior.coords[:4])


def write_asap(path, regions):
    drawn = (f'<Annotation PartOfGroup="{name}">{corners("Coordinate", box)}</Annotation>' for name, box in regions)
    path.write_text(f"<ASAP_Annotations>{''.join(drawn)}</ASAP_Annotations>")
    return str(path)


def write_mask(path, box, size, shrink=1):
    y, x = (np.indices((size[1] // shrink, size[0] // shrink)) + 0.5) * shrink
    Image.fromarray(shapely.contains_xy(box, x, y)).save(path)
    return str(path)


@pytest.fixture
def leica(tmp_path):
    slide_files.write_leica(tmp_path / "leica.scn", PIXELS, CORNER, CANVAS)
    return str(tmp_path / "leica.scn")


def test_a_slide_with_bounds_is_its_scanned_area(leica):
    with openslide.OpenSlide(leica) as whole:
        assert whole.dimensions == CANVAS and whole.properties["openslide.bounds-y"] == "520"
    with opening.opened(leica) as slide:
        assert (slide.width, slide.height, slide.mpp(None)) == (384, 384, 0.5)
        np.testing.assert_array_equal(slide.read(100, 60, 1, 50, 40), PIXELS[60:100, 100:150])
        np.testing.assert_array_equal(slide.overview(4, 96, 96), PIXELS[::4, ::4])


def test_each_format_is_placed_in_its_own_viewers_frame(leica, tmp_path):
    bounds, box = opening.Slide(leica).bounds, shapely.box(40, 80, 120, 200)
    on_canvas = shapely.affinity.translate(box, *CORNER)
    aperio = tmp_path / "aperio.xml"
    aperio.write_text(f"<Annotations><Annotation><Region>{corners('Vertex', box)}</Region></Annotation></Annotations>")
    for path, origin in (
        (write_geojson(tmp_path / "qupath.geojson", {"Tumor": box}), "auto"),
        (write_geojson(tmp_path / "script.geojson", {"Tumor": on_canvas}), "canvas"),
        (write_asap(tmp_path / "asap.xml", [("Tumor", on_canvas)]), "auto"),
        (write_mask(tmp_path / "scanned.png", box, (384, 384), 2), "auto"),
        (write_mask(tmp_path / "canvas.png", on_canvas, CANVAS, 2), "auto"),
        (str(aperio), "scanned"),
    ):
        placed = annotations.load(path, bounds, "lesions", origin=origin).shape()
        assert placed.symmetric_difference(box).area < 4, path
    for path, where, reason in (
        (aperio, bounds, "turned by 90°"),
        (tmp_path / "script.geojson", bounds, "all lie outside"),
        (tmp_path / "scanned.png", opening.Bounds(10, 10, 384, 384, (768, 768)), "shape of both"),
    ):
        with pytest.raises(UnreadableError, match=f"{reason}.*annotation_origin"):
            annotations.load(str(path), where, "lesions")


def test_training_heeds_qupaths_classes_on_a_slide_with_bounds(leica, tmp_path):
    def tiles(**more):
        settings = training_tiles.with_mpp(TilingSettings(tile_size=32, **more), [leica])
        return set(training_tiles.choose(leica, settings, 1000))

    def block(rows, columns):
        return {(row, column) for row in rows for column in columns}

    regions = {"Tumor": shapely.box(96, 128, 192, 256), "Exclude": shapely.box(160, 128, 256, 160)}
    path, everything = write_geojson(tmp_path / "drawn.geojson", regions), tiles()
    tumour, excluded = block(range(4, 8), range(3, 6)), block([4], range(5, 8))
    assert everything > tumour | excluded
    with support.messages() as said:
        assert tiles(exclude=path) == everything - tumour - excluded
        assert tiles(exclude=path, exclude_classes="exclude") == everything - excluded
        assert tiles(include=path) == tumour - excluded
    assert said[1::2] == [
        "data.slides.exclude: counted Exclude (1), Tumor (1).",
        "data.slides.exclude: counted Exclude (1); passed over Tumor (1).",
        "data.slides.include: counted Tumor (1); cut out Exclude (1).",
    ]
    with pytest.raises(OffnormError, match=r"exclude_classes: no region .* Tumour .*Tumor \(1\)"):
        tiles(exclude=path, exclude_classes=["Tumour"])


def test_a_hole_stays_a_hole_in_exclude_unless_it_stands_alone(tmp_path):
    tumour, hole, alone = shapely.box(0, 0, 30, 30), shapely.box(10, 10, 20, 20), shapely.box(30, 0, 50, 10)
    path = write_asap(tmp_path / "a.xml", [("Tumor", tumour), ("Exclusion", hole), ("Exclusion", alone)])
    assert annotations.load(path, opening.Bounds.whole(99, 99), "exclude").shape().area == 900 - 100 + 200


@pytest.mark.parametrize(
    ("typed", "counted"),
    [
        ("[]", [0, 1, 2]),
        ("tumor", [0, 1, 2]),
        ("Tumor: Positive", [1]),
        ("[Tumor: Negative, Stroma]", [2, 4, 5]),
        ("Positive, Region*", [1, 3, 5, 7]),
    ],
)
def test_which_classes_are_lesions(typed, counted, tmp_path):
    names = ["Tumor", ("Tumor", "Positive"), ("Tumor", "Negative"), ("Normal", "Positive")]
    names += ["Stroma", ("Stroma", "Positive"), "Ignore*", "Region*"]
    boxes = [shapely.box(10 * at, 0, 10 * at + 5, 5) for at in range(len(names))]
    path = write_geojson(tmp_path / "a.geojson", dict(zip(names, boxes, strict=True)))
    settings = loading.validate(SlideSettings, loading.parse_assignment(f"classes={typed}"))
    selection = annotations.load(path, opening.Bounds.whole(99, 9), "lesions", settings.classes)
    assert selection.shape().equals(shapely.union_all([boxes[at] for at in counted]))
    assert selection.tally().counted.total() == len(counted)


@pytest.mark.parametrize(
    "layout", [{"tile": (64, 128), "compression": "zlib"}, {"tile": (128, 128)}, {"rowsperstrip": 50}, {}]
)
def test_colour_planes_are_read_as_colour(layout, tmp_path):
    pixels = PIXELS[:300, :360]
    slide_files.write_planes(tmp_path / "a.ome.tiff", pixels[..., ::-1], ("Blue", "Green", "Red"), **layout)
    padded = np.pad(pixels, [(20, 20), (20, 20), (0, 0)], constant_values=255)
    with opening.opened(str(tmp_path / "a.ome.tiff")) as slide:
        assert slide.mpp(None) == 0.5
        np.testing.assert_array_equal(slide.read(-20, -20, 1, 400, 340), padded)
        np.testing.assert_array_equal(slide.read(130, 70, 1, 140, 90), pixels[70:160, 130:270])
        np.testing.assert_array_equal(slide.read(40, 80, 4, 50, 30), pixels[80:200:4, 40:240:4])


def test_other_planes_are_colour_too_or_are_refused(tmp_path):
    planes, grey = PIXELS.transpose(2, 0, 1), {"photometric": "minisblack", "tile": (128, 128)}
    for name, options in (
        ("samples.tif", {"photometric": "rgb", "planarconfig": "separate", "tile": (128, 128)}),
        ("flat.ome.tif", {**grey, "metadata": {"axes": "CYX"}}),
        ("jpeg.ome.tif", {**grey, "compression": "jpeg", "metadata": {"axes": "CYX"}}),
        ("imagej.tif", {"imagej": True, "metadata": {"axes": "CYX"}}),
    ):
        tifffile.imwrite(tmp_path / name, planes, **options)
        difference = opening.Slide(str(tmp_path / name)).read(0, 0, 1, 384, 384) - PIXELS.astype(int)
        assert np.abs(difference).mean() <= (2 if "jpeg" in name else 0), name
    tifffile.imwrite(tmp_path / "deep.ome.tif", planes.astype(np.uint16), metadata={"axes": "CYX"}, **grey)
    tifffile.imwrite(tmp_path / "pages.tif", planes, **grey)
    for name, reason in (("deep.ome.tif", "3 channels of uint16"), ("pages.tif", "three grey pages")):
        with pytest.raises(UnreadableError, match=reason):
            opening.Slide(str(tmp_path / name))


def write_ome(path, pixels, label_first=False, levels=(2, 8), **options):
    """As Bio-Formats lays a slide out: smaller levels in SubIFDs, and the label as an image of its own."""
    is_planar = options.get("planarconfig") == "separate"
    options = {"photometric": "rgb", "tile": (64, 64)} | options
    with tifffile.TiffWriter(path, ome=True, bigtiff=True) as tiff:
        if label_first:
            tiff.write(np.zeros((500, 420, 3), np.uint8), metadata={"Name": "label image", "PhysicalSizeX": 9.0})
        for step in (1, *levels):
            level = np.moveaxis(pixels[::step, ::step], 2, 0) if is_planar else pixels[::step, ::step]
            own = {"subifds": len(levels), "metadata": {"PhysicalSizeX": 0.5}} if step == 1 else {"subfiletype": 1}
            tiff.write(level, **own, **options)
        tiff.write(np.zeros((90, 250, 3), np.uint8), metadata={"Name": "Series 3"})
    return str(path)


@pytest.mark.parametrize("label_first", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"compression": "zlib"},
        {"compression": "lzw", "planarconfig": "separate"},
        {"compression": "jpeg2000"},
        {"compression": 33003},  # Bio-Formats' number for JPEG 2000, which from Aperio would mean YCbCr
        {"compression": "webp"},
        {"compression": "jpeg"},
        {"tile": None, "rowsperstrip": 40},
    ],
    ids=str,
)
def test_an_ome_tiff_gives_its_slide_in_any_compression(options, label_first, tmp_path):
    pixels = PIXELS[:304, :360]
    path = write_ome(tmp_path / "a.ome.tif", pixels, label_first, **options)
    with opening.opened(path) as slide:
        assert (slide.width, slide.height, slide.mpp(None)) == (360, 304, 0.5)
        found = slide.read(130, 70, 1, 140, 90), slide.overview(8, 45, 38)
    for own, wanted in zip(found, (pixels[70:160, 130:270], pixels[::8, ::8]), strict=True):
        assert np.abs(own - wanted.astype(int)).mean() <= (6 if options.get("compression") == "jpeg" else 0)
    assert opening.is_pyramid(path) == ("tile" not in options)


def test_jpeg_tiles_are_not_pink_where_bio_formats_calls_them_rgb(tmp_path):
    path = write_ome(tmp_path / "a.ome.tif", PIXELS, compression="jpeg")
    honest = opening.Slide(path).read(0, 0, 1, 384, 384)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags["PhotometricInterpretation"].overwrite(2)
    np.testing.assert_array_equal(opening.Slide(path).read(0, 0, 1, 384, 384), honest)


def test_an_overview_decodes_only_a_small_level(tmp_path, monkeypatch):
    decoded, decode = [], tiffs.TiffSlide._decode
    monkeypatch.setattr(tiffs.TiffSlide, "_decode", lambda *call: decoded.append(call[1:]) or decode(*call))
    opening.Slide(write_ome(tmp_path / "a.ome.tif", PIXELS, compression="zlib")).overview(12, 32, 32)
    assert decoded == [(2, 0)]


def test_a_second_scanned_area_is_refused_and_a_reduced_copy_is_none(tmp_path):
    for name, other in (("two", PIXELS[:300, :200]), ("flattened", PIXELS[::2, ::2])):
        with tifffile.TiffWriter(tmp_path / f"{name}.ome.tif") as tiff:
            for pixels in (other, PIXELS):
                tiff.write(pixels, tile=(64, 64), metadata={"PhysicalSizeX": 0.5})
    assert opening.Slide(str(tmp_path / "flattened.ome.tif")).width == 384
    with pytest.raises(UnreadableError, match="2 scanned areas"):
        opening.Slide(str(tmp_path / "two.ome.tif"))


def test_no_slide_beside_another_is_dropped_for_its_format(tmp_path, caplog):
    large = np.zeros((1100, 64, 3), np.uint8)
    (tmp_path / "a.svs").touch()
    for name in ("b.tif", "a_2.tiff", "a_mask.tif"):
        tifffile.imwrite(tmp_path / name, PIXELS, tile=(64, 64))
    for name, pixels in (("a2.png", large), ("a.png", large), ("a-tumour.png", large), ("logo.png", PIXELS)):
        Image.fromarray(pixels).save(tmp_path / name)
    with caplog.at_level("INFO"):
        found = finding.slides_among(sorted(map(str, tmp_path.iterdir())))
    assert [path.rpartition("/")[2] for path in found] == ["a.svs", "a2.png", "a_2.tiff", "b.tif"]
    assert "Passed over 4 thumbnail or mask files" in caplog.text and "a-tumour.png" in caplog.text
    (tmp_path / "a.svs").unlink()
    assert len(finding.slides_among(sorted(map(str, tmp_path.iterdir())))) == 7


@pytest.mark.parametrize(
    ("options", "mpp"),
    [
        ({"ome": True, "tile": (64, 64), "metadata": {"PhysicalSizeX": 0.5}}, 0.5),
        ({"ome": True, "metadata": {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm"}}, 0.5),
        ({"ome": True, "tile": (64, 64), "resolution": (72, 72), "metadata": {"PhysicalSizeX": 0.5}}, 0.5),
        ({"resolution": (20_000, 20_000), "resolutionunit": "CENTIMETER"}, 0.5),
        ({"resolution": (50_800, 50_800), "resolutionunit": "INCH"}, 0.5),
        ({"imagej": True, "resolution": (2, 2), "metadata": {"unit": "um"}}, 0.5),
        ({"resolution": (72, 72)}, None),
        ({}, None),
    ],
)
def test_a_tiff_states_its_scale_in_many_ways(options, mpp, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, photometric="rgb", **options)
    assert opening.Slide(str(tmp_path / "a.tif")).mpp(None) == mpp


@pytest.fixture
def upload(tmp_path):
    remote = f"ram://{tmp_path.name}/slides"
    yield lambda: files.copy(str(tmp_path), remote) or remote
    files.remove(remote)


def test_a_remote_pyramid_is_a_slide(tmp_path, upload):
    synthetic.write_array(str(tmp_path / "pyramid.tiff"), PIXELS)
    tifffile.imwrite(tmp_path / "thumbnail.tiff", PIXELS, tile=(64, 64))
    found = listing.list_data(upload(), DataSettings())
    assert found.source == "slides" and [entry.name for entry in found.entries] == ["pyramid.tiff"]


def test_a_remote_slide_of_several_files_is_copied_whole_and_once(tmp_path, upload, monkeypatch):
    slide_files.write_hamamatsu(tmp_path / "scan.vms", np.pad(PIXELS, [(0, 128), (0, 128), (0, 0)]))
    parts = ["m.mrxs", "m/Data0000.dat", "m/Index.dat", "m/Slidedat.ini"]
    support.write_images(tmp_path, [*parts, "other.png"])
    remote, copied, copy = upload(), [], files.copy
    monkeypatch.setattr(files, "copy", lambda source, target: copied.append(source) or copy(source, target))
    for _ in range(2):
        with opening.opened(f"{remote}/scan.vms") as slide:
            assert np.abs(slide.read(0, 0, 1, 384, 384) - PIXELS.astype(int)).mean() < 3
    assert len(copied) == 3
    with storage.local_copy(f"{remote}/m.mrxs") as local:
        folder = local.removesuffix("m.mrxs")
        assert sorted(path.removeprefix(folder) for path in files.walk(folder)) == parts
    found = listing.list_data(remote, DataSettings(kind="slides"))
    assert sorted(entry.name for entry in found.entries) == ["m.mrxs", "other.png", "scan.vms"]


def test_a_remote_dicom_series_is_one_slide(shared, tmp_path, upload):
    for path in (shared / "slides").glob("*.dcm"):
        shutil.copyfile(path, tmp_path / path.name)
    remote = upload()
    assert len(listing.list_data(remote, DataSettings()).entries) == 1
    with opening.opened(f"{remote}/boxes_1.dcm") as slide, openslide.OpenSlide(tmp_path / "boxes_0.dcm") as local:
        assert (slide.width, slide.height) == local.dimensions
