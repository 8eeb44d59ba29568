import json
import shutil
import sys
import types

import numpy as np
import openslide
import pytest
import shapely
import shapely.geometry
import tifffile
from PIL import Image
from scipy import ndimage

from offnorm import OffnormError
from offnorm.base.errors import UnreadableError
from offnorm.config.slides import SlideSettings
from offnorm.data.synthetic import write_set
from offnorm.export.saved_model.model import Model
from offnorm.slides import synthetic
from offnorm.slides.outlining import agreement, density, job, restaining
from offnorm.slides.outlining.results import SlideResult
from offnorm.slides.outlining.tiles import Mosaic, Status
from offnorm.slides.reading import annotations, opening, shapes, tissue
from offnorm.slides.reading.grid import Grid
from tests import in_process, slide_files, support

pytestmark = pytest.mark.usefixtures("graphs_kept")
LESION = shapely.box(192, 256, 352, 416)
SETTINGS = [
    *support.PLUGIN_SETTINGS,
    "data.slides.tile_size=32",
    "export.outputs=[reconstruction, error]",
    "threshold.false_alarm_rate=0.3",
]
QUIET = {"method": "flags", "tile_rate": 0.01, "speck": 0.3}


def diseased(seed=9):
    pixels = synthetic.tissue_disc(640, seed)
    pixels[256:416, 192:352] = pixels[256:416, 192:352] * (0.25, 0.2, 0.6)
    return pixels


@pytest.fixture(scope="module")
def slides(once):
    def build(folder):
        (folder / "normal").mkdir(parents=True)
        for seed in range(5):
            synthetic.write_array(str(folder / f"normal/{seed}.tiff"), synthetic.tissue_disc(384, seed))
        synthetic.write_array(str(folder / "sick.tiff"), diseased())
        (folder / "sick.geojson").write_text(shapely.to_geojson(LESION))
        support.fit(folder / "normal", folder / "run", SETTINGS)

    return once("slides", build)


def outline(folder, kind="annotation"):
    features = json.loads((folder / "regions.geojson").read_text())["features"]
    return shapely.union_all(
        [shapely.geometry.shape(f["geometry"]) for f in features if f["properties"]["objectType"] == kind]
    )


def scored(slides, paths, out, beam_args=(), annotated=None, **settings):
    return job.run(
        job.SlideRequest(str(slides / "run"), str(out), SlideSettings(**QUIET | settings), annotated),
        list(map(str, paths)),
        beam_args,
    )


def test_training_splits_by_slide_and_heeds_annotations(slides, tmp_path):
    (tmp_path / "0.geojson").write_text(shapely.to_geojson(shapely.box(0, 0, 192, 384)))
    train, _ = support.prepare(slides / "normal", tmp_path, [*SETTINGS, f"data.slides.exclude={tmp_path}"])
    found = {split: list(train.examples.values(split)) for split in train.examples.summary.counts}
    groups = [group for values in found.values() for group in {value["group"] for value in values}]
    assert len(groups) == len(set(groups)) == 5 and train.examples.summary.mpp == pytest.approx(0.5)
    columns = [
        int(value["path"].split(b",")[1])
        for values in found.values()
        for value in values
        if value["group"] == b"0.tiff"
    ]
    assert min(columns) == 6


def test_the_command_outlines_a_lesion_and_one_bad_slide_spoils_no_other(slides, tmp_path):
    (tmp_path / "bad.svs").write_bytes(b"II*\0 not a slide")
    settings = [
        *(f"{key}={value}" for key, value in QUIET.items()),
        "layers=[reconstruction, error, flags]",
        "hook=user_code:dark_blob",
    ]
    settings.append(f"normal_slides={slides / 'normal'}")
    result = in_process.outcome(
        "slide",
        slides / "run",
        tmp_path / "bad.svs",
        slides / "sick.tiff",
        "--out",
        tmp_path / "out",
        "--annotations",
        slides,
        *support.as_flags(settings),
    )
    support.one_message(result, "bad.svs")
    folder = tmp_path / "out/sick"
    assert outline(folder).symmetric_difference(LESION).area < 0.15 * LESION.area
    assert outline(folder, "detection").bounds == pytest.approx(LESION.bounds, abs=8)
    metrics = json.loads((folder / "metrics.json").read_text())
    assert metrics["f1"] > 0.9 and metrics["lesion_recall"] == 1 and len(metrics["sweep"]) == 36
    assert [row["is_anomaly"] for row in support.rows(tmp_path / "out/slides.csv")] == ["true", "true"]
    assert {
        row["is_anomaly"] for row in support.rows(folder / "tiles.csv") if (row["x"], row["y"]) == ("256", "320")
    } == {"true"}
    for name in ("heatmap", "reconstruction", "error", "flags"):
        with openslide.OpenSlide(folder / f"{name}.tiff") as pyramid:
            assert pyramid.dimensions == (320, 320) and pyramid.level_count > 1
    heat = np.asarray(openslide.OpenSlide(folder / "heatmap.tiff").get_thumbnail((320, 320)))
    assert heat[168, 136, 0] > 200 and heat[160, 280, 0] < 50 and (heat[0, 0] == 255).all()


def test_slides_are_resampled_to_the_models_scale(slides, tmp_path):
    fine = np.asarray(Image.fromarray(diseased()).resize((1280, 1280), Image.Resampling.BICUBIC))
    for name, mpp in (("fine", 0.25), ("absurd", 352.8), ("none", None)):
        synthetic.write_array(str(tmp_path / f"{name}.tiff"), fine, mpp)
    _, failures = scored(slides, sorted(tmp_path.iterdir()), tmp_path / "out")
    assert "absurd 352.8 µm/px" in failures[0] and "states no µm/px" in failures[1] and "--set mpp=" in failures[1]
    Image.fromarray(np.dstack([fine * (fine[..., :1] < 240), 255 * (fine[..., 0] < 240).astype(np.uint8)])).save(
        tmp_path / "plain.png"
    )
    scored(slides, [tmp_path / "none.tiff", tmp_path / "plain.png"], tmp_path / "out", mpp=0.25)
    for name in ("fine", "none", "plain"):
        assert outline(tmp_path / "out" / name).bounds == pytest.approx(2 * np.array(LESION.bounds), abs=20)


def test_outlines_on_a_slide_with_bounds_lie_where_qupath_shows_the_tissue(slides, tmp_path):
    slide_files.write_leica(tmp_path / "leica.scn", diseased(), (300, 700), (1200, 1600))
    annotated = str(slides / "sick.geojson")
    (result,), _ = scored(slides, [tmp_path / "leica.scn"], tmp_path, annotated=annotated, hook="user_code:dark_blob")
    folder = tmp_path / "leica"
    assert outline(folder).symmetric_difference(LESION).area < 0.15 * LESION.area
    assert outline(folder, "detection").bounds == pytest.approx(LESION.bounds, abs=8)
    assert agreement.OutlineMetrics.load(str(folder)).f1 > 0.9
    assert result.origin == (300, 700) and Image.open(folder / "overlay.png").size == (640, 640)
    assert "counted unclassified (1)" in (folder / "report.html").read_text()


@pytest.mark.thorough
def test_a_feature_model_outlines_what_differs_in_texture_alone(run, tmp_path):
    write_set(str(tmp_path / "new"), train=36, test=0, side=96, seed=7)
    tiles = np.stack([np.asarray(Image.open(path)) for path in sorted((tmp_path / "new/train/good").iterdir())])
    pixels = tiles.reshape(6, 6, 96, 96, 3).swapaxes(1, 2).reshape(576, 576, 3)
    block = pixels[96:288, 288:480]
    block[:] = np.random.default_rng(0).permutation(block.reshape(-1, 3)).reshape(block.shape)  # the same colours
    Image.fromarray(pixels).save(tmp_path / "mosaic.png")
    truth = shapely.box(288, 96, 480, 288)

    def outlined(**settings):
        job.run(job.SlideRequest(str(run), str(tmp_path), SlideSettings(**settings)), [str(tmp_path / "mosaic.png")])
        return outline(tmp_path / "mosaic")

    assert outlined().symmetric_difference(truth).area < 0.2 * truth.area
    ranked = sorted(support.rows(tmp_path / "mosaic/tiles.csv"), key=lambda row: -float(row["score"]))
    assert {(int(row["x"]), int(row["y"])) for row in ranked[:4]} == {(288, 96), (384, 96), (288, 192), (384, 192)}
    # Some normal tiles are flagged as a whole by chance, so the outline's place is judged by the maps alone.
    assert outlined(method="flags", tile_rate=0).symmetric_difference(truth).area < 0.2 * truth.area


def test_the_default_settings_outline_a_lesion_that_is_large_enough(slides, tmp_path):
    def regions(path, **settings):
        request = job.SlideRequest(str(slides / "run"), str(tmp_path), SlideSettings(**settings))
        results, failures = job.run(request, [str(path)])
        return failures or results[0].regions

    assert regions(slides / "sick.tiff", smallest_lesion=80) == 1  # 160 px at 0.5 µm/px
    assert outline(tmp_path / "sick").symmetric_difference(LESION).area < 0.15 * LESION.area
    assert regions(slides / "sick.tiff", smallest_lesion=400) == 0
    synthetic.write_array(str(tmp_path / "blank.tiff"), np.full((256, 256, 3), synthetic.GLASS, np.uint8))
    assert regions(tmp_path / "blank.tiff") == 0


def test_an_overstained_slide_is_normal_and_one_that_is_mostly_a_lesion_is_not(slides, tmp_path):
    normal = synthetic.tissue_disc(384, 9)
    sick = normal.copy()
    sick[:, 100:] = np.where(
        normal[:, 100:].min(2, keepdims=True) < 225, normal[:, 100:] * (0.25, 0.2, 0.6), normal[:, 100:]
    )
    for name, pixels in (("dark", restaining.Stain(1.6, 1.6, 1.6).applied_to(normal)), ("sick", sick)):
        synthetic.write_array(str(tmp_path / f"{name}.tiff"), pixels)
    request = job.SlideRequest(str(slides / "run"), str(tmp_path / "out"), SlideSettings())
    (dark, sick), _ = job.run(request, job.expand([str(tmp_path)]))
    assert dark.stain_factors[:2] == (0.65, 0.65) and not (dark.caution or dark.regions or dark.is_anomaly)
    assert sick.is_anomaly and "unlike the training tissue" in sick.caution and sick.outlined_share > 0.7


def test_a_tile_whose_score_is_no_number_is_not_normal(slides, tmp_path, monkeypatch):
    run = Model.run

    def first_is_nan(self, signature, batch):
        outputs = {name: values.copy() for name, values in run(self, signature, batch).items()}
        outputs["score"][0] = np.nan
        return outputs

    monkeypatch.setattr(Model, "run", first_is_nan)
    (result,), (failure,) = scored(slides, [slides / "normal/0.tiff"], tmp_path)
    rows = [row for row in support.rows(tmp_path / "0/tiles.csv") if row["error"] == "not a number"]
    assert len(rows) == result.nan_tiles > 0 and {row["is_anomaly"] for row in rows} == {"true"}
    assert "not a number" in failure and "not a number" in support.rows(tmp_path / "slides.csv")[0]["error"]
    result.calibrate([result.score + 1] * 30, 0.05)
    assert result.is_anomaly is True and "not wholly inspected" in result.verdict


def test_a_result_opens_whatever_becomes_of_the_settings(tmp_path):
    stored = {"key": "k", "slide": "a.svs", "model_id": "m", "mpp": None, "tile_pixels": 32}
    (tmp_path / "slide.json").write_text(json.dumps(stored | {"settings": {"density": 7, "since_renamed": 1}}))
    assert SlideResult.load(str(tmp_path)).settings.density == 7
    assert type(SlideResult.load(str(tmp_path)).settings).model_fields.keys() >= SlideSettings.model_fields.keys()


def test_a_damaged_tile_is_reported_and_the_rest_is_scored(slides, tmp_path):
    path = shutil.copy(slides / "sick.tiff", tmp_path)
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[0].dataoffsets[5]
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(bytes(64))
    (result,), _ = scored(slides, [path], tmp_path / "out")
    assert result.unreadable_tiles > 10 and outline(tmp_path / "out/sick").bounds == pytest.approx(
        LESION.bounds, abs=12
    )


def test_a_killed_job_redoes_no_finished_slide(slides, tmp_path, monkeypatch):
    paths, batches, run = [slides / "normal/0.tiff", slides / "sick.tiff"], [], Model.run

    def counted(self, signature, batch):
        batches.append(len(batch))
        if (tmp_path / "0/slide.json").exists() and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            raise KeyboardInterrupt
        return run(self, signature, batch)

    monkeypatch.setattr(Model, "run", counted)
    with pytest.raises(KeyboardInterrupt):
        scored(slides, paths, tmp_path)
    assert SlideResult.is_in(str(tmp_path / "0")) and not SlideResult.is_in(str(tmp_path / "sick"))
    unfinished = support.rows(tmp_path / "slides.csv")[1]
    assert unfinished["is_anomaly"] == "true" and "run the command again" in unfinished["error"]
    batches.clear()
    results, _ = scored(slides, paths, tmp_path)
    assert sum(batches) == results[1].tiles and "needs 3 normal slides" in results[1].verdict


def test_more_slides_join_a_folder_and_replace_none_of_the_same_name(slides, tmp_path):
    def listed():
        return [(row["slide"], row["folder"], bool(row["error"])) for row in support.rows(tmp_path / "out/slides.csv")]

    first, missing = str(slides / "normal/0.tiff"), str(tmp_path / "late.tiff")
    namesake = str(shutil.copy(slides / "sick.tiff", tmp_path / "0.tiff"))
    scored(slides, [first, missing], tmp_path / "out")
    scored(slides, [namesake], tmp_path / "out")
    assert listed() == [(first, "0", False), (missing, "", True), (namesake, "0-2", False)]
    shutil.copy(first, missing)
    scored(slides, [namesake, missing], tmp_path / "out")
    assert listed() == [(first, "0", False), (missing, "late", False), (namesake, "0-2", False)]
    assert SlideResult.load(str(tmp_path / "out/0")).slide == first

    (tmp_path / "moved").mkdir()
    moved, stranger = shutil.move(missing, tmp_path / "moved"), shutil.copy(first, tmp_path / "moved")
    (tmp_path / "0.tiff").unlink()
    scored(slides, [moved, stranger], tmp_path / "out")
    assert listed() == [(first, "0", False), (namesake, "0-2", False), (moved, "late", False), (stranger, "0-3", False)]


def test_a_changed_hook_is_run_again_and_an_unchanged_one_is_not(slides, tmp_path, monkeypatch):
    def detected(side):
        (tmp_path / "own_sizes.py").write_text(f"def side():\n    return {side}\n")
        for name in ("own_hook", "own_sizes"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        scored(slides, [slides / "sick.tiff"], tmp_path, hook="own_hook:find")
        return outline(tmp_path / "sick", "detection").area, (tmp_path / "sick/tiles.csv").stat().st_mtime_ns

    (tmp_path / "own_hook.py").write_text(
        "import shapely\nfrom own_sizes import side\nfind = lambda *_: [shapely.box(330, 390, 330 + side(), 391)]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    first = detected(4)
    assert first[0] == 4 and detected(4) == first and detected(10)[0] == 10


def test_tissue_keeps_pale_parts_and_leaves_out_glass_pen_and_blur():
    colours = [
        (236, 234, 238),
        (236, 222, 236),
        (200, 110, 180),
        (70, 40, 120),
        (40, 140, 90),
        (50, 90, 190),
        (35, 35, 40),
        (220, 30, 40),
        (255, 255, 255),
    ]
    overview = np.uint8(colours)[None].repeat(16, 0).repeat(16, 1)
    assert tissue.mask_of(overview)[8, 8::16].tolist() == [False, True, True, True, False, False, False, False, False]
    tile, least = synthetic.tissue_disc(512)[200:300, 200:300], SlideSettings().sharpness
    assert tissue.sharpness(ndimage.gaussian_filter(tile, (5, 5, 0))) < least < tissue.sharpness(tile // 8 + 215)


def test_density_has_no_seams_and_outlines_keep_their_holes():
    ring = np.abs(np.hypot(*(np.indices((64, 64)) - 31.5)) - 18) < 6
    ring[2, 2] = True  # a speck
    places = np.argwhere(np.ones((8, 8)))
    maps = ring.reshape(8, 8, 8, 8).swapaxes(1, 2).reshape(64, 8, 8).astype(np.float32)
    part = {"places": places, "status": np.full(64, Status.SCORED), "map": maps, "p_value": np.ones(64)}
    part["score"] = np.zeros(64)
    mosaic = Mosaic.of(Grid(800, 800, 100, 1.0), 8, np.ones((64, 64), bool), [part])
    findings = density.find(
        mosaic, types.SimpleNamespace(image=1, pixel=0.5), SlideSettings(cells=8, method="flags", speck=0.05), [0.5]
    )
    ring[2, 2] = False
    expected = ndimage.gaussian_filter(1.0 * ring, 2, mode="constant") / ndimage.gaussian_filter(
        np.ones((64, 64)), 2, mode="constant"
    )
    np.testing.assert_allclose(mosaic.stitch(findings.density), expected, atol=1e-4)
    (polygon,) = shapes.polygons_of(findings.outline(0.5, 0))
    assert len(polygon.interiors) == 1 and polygon.area == pytest.approx(np.pi * (24**2 - 12**2) * 12.5**2, rel=0.03)
    assert findings.outline(0.5, 1000).area == pytest.approx(800**2)
    confusion = agreement.area_confusion(shapely.box(0, 0, 4, 4), shapely.box(2, 0, 8, 4), shapely.box(0, 0, 10, 10))
    assert [value for _, value in confusion] == [8, 8, 16, 68]


@pytest.mark.parametrize(("lift", "flagged"), [(0, 20), (1, 40), (9, 100)])
def test_the_cut_follows_a_slide_that_has_shifted_a_little(lift, flagged):
    scores = np.linspace(-1, 1.5, 100) + lift
    tiles = {"score": scores, "p_value": 1.0 * (scores <= 1), "status": np.full(100, Status.SCORED)}
    assert density.flagged_tiles(types.SimpleNamespace(tiles=tiles), 1, SlideSettings()).sum() == flagged


def test_the_kernel_widens_with_the_share_of_flags_and_the_size_of_the_slide():
    def width(share, tiles):
        return density.tile_bandwidth(np.arange(tiles) < share * tiles, 1.5)

    assert 0.6 == width(0.05, 60) < width(0.05, 50_000) < width(0.12, 50_000) < width(0.4, 60) == 1.5
    flags = np.random.default_rng(0).random((200, 200)) < 0.1
    assert np.mean(ndimage.gaussian_filter(1.0 * flags, width(0.1, 40_000)) > 0.5) < 1e-3


def test_every_annotation_format_gives_the_same_shape(tmp_path):
    outer, inner = [(10, 10), (90, 10), (90, 50), (10, 50)], [(20, 20), (40, 20), (40, 40), (20, 40)]
    expected = shapely.Polygon(outer, [inner])

    def corners(tag, points):
        return "".join(f'<{tag} Order="{at}" X="{x},0" Y="{y}"/>' for at, (x, y) in enumerate(points))

    asap = "".join(
        f'<Annotation Type="Polygon" PartOfGroup="{g}">{corners("Coordinate", p)}</Annotation>'
        for g, p in (("_0", outer), ("_2", inner))
    )
    aperio = "".join(f'<Region NegativeROA="{n}">{corners("Vertex", p)}</Region>' for n, p in ((0, outer), (1, inner)))
    healthy = {
        "geometry": shapely.box(0, 0, 99, 59).__geo_interface__,
        "properties": {"classification": {"name": "Normal"}},
    }
    (tmp_path / "asap.xml").write_text(f"<ASAP_Annotations>{asap}</ASAP_Annotations>")
    (tmp_path / "aperio.xml").write_text(f"<Annotations><Annotation>{aperio}</Annotation></Annotations>", "utf-8-sig")
    (tmp_path / "list.json").write_text(
        json.dumps([{"geometry": expected.__geo_interface__, "properties": None}, healthy])
    )
    Image.fromarray(shapely.contains_xy(expected, *(np.indices((120, 200))[::-1] + 0.5) / 2).astype(np.uint8)).save(
        tmp_path / "mask.png"
    )
    for path in tmp_path.iterdir():
        assert annotations.read(str(path), 100, 60, lesions=True).symmetric_difference(expected).area < 1, path
    with pytest.raises(UnreadableError, match="all lie outside"):
        annotations.read(str(tmp_path / "asap.xml"), 5, 5)


def test_a_layer_that_the_model_lacks_is_refused(plugin_model, slides, tmp_path):
    with pytest.raises(OffnormError, match=r"export\.outputs=\[error\]"):
        job.run(
            job.SlideRequest(str(plugin_model), str(tmp_path), SlideSettings(layers=("error",))),
            [str(slides / "sick.tiff")],
        )


def test_real_annotations_and_slides_open(shared):
    for path in (shared / "annotations").iterdir():
        assert annotations.read(str(path), 200_000, 200_000).area > 0, path
    assert shapes.polygons_of(annotations.read(str(shared / "annotations/holed.geojson"), 200_000, 200_000))[
        0
    ].interiors
    found = job.expand([str(shared / "slides")])
    assert [annotations.stem(path)[:7] for path in found] == ["boxes", "boxes_0", "cmu-1-s", "tcga-cr"]
    assert [opening.Slide(found[at]).mpp(None) for at in (0, 2, 3)] == [None, 0.499, None]
