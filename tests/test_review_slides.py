"""Slides below the page: their order, their marks, the tiles that are kept, and the exports."""

import concurrent.futures
import io
import json
import pathlib
import shutil
import threading
from unittest import mock

import httpx
import numpy as np
import pytest
import shapely
import shapely.geometry
import tifffile
from PIL import Image

from offnorm import OffnormError
from offnorm.config.data import DataSettings
from offnorm.data import listing
from offnorm.reviewing import learn_view, open_slides, slide_pictures, sources, store, views
from offnorm.reviewing.refusals import ConflictError, NotFoundError
from offnorm.reviewing.slide_tiles import TileTable
from offnorm.slides import synthetic
from offnorm.slides.reading import annotations, opening
from tests import released, reviews, slide_results, stand_in, support
from tests.slide_results import BLURRED, PITCH, SPECK, TUMOUR


@pytest.fixture
def results(once, tmp_path):
    return shutil.copytree(once("study", slide_results.study) / "results", tmp_path / "results")


@pytest.fixture
def opened(results, tmp_path):
    model = stand_in.write(tmp_path / "model")
    return lambda: reviews.opened(model, [results], tmp_path / "out")


@pytest.fixture
def review(opened):
    with opened() as it:
        yield it


def slide_of(review, name="tumour"):
    return next(slide for slide in review.findings.slides.values() if slide.name == f"{name}.tiff")


def corners(*bounds):
    return shapely.get_coordinates(shapely.box(*bounds))[:4].astype(int).tolist()


def kept(review, label):
    """The corners of the tiles in `verdicts.csv`, which must be those that `offnorm learn` gets."""
    rows = support.rows(f"{review.folder}/verdicts.csv")
    assert [row["path"] for row in rows] == [entry.path for entry in store.entries(review.folder)]
    return {(int(row["x"]), int(row["y"])) for row in rows if row["label"] == label}


def exported(tmp_path, folder="regions"):
    """Each feature's class and bounds."""
    features = json.loads((tmp_path / "out" / folder / "tumour.geojson").read_text())["features"]
    return [
        (one["properties"]["classification"]["name"], shapely.geometry.shape(one["geometry"]).bounds)
        for one in features
    ]


def test_slides_come_most_suspicious_first_and_none_with_unscored_tissue_is_called_normal(opened, results):
    (results / "slides.csv").write_text("slide,regions,error\n/scans/torn.svs,,it is damaged\nclear.tiff,0,\n")
    with opened() as review:
        rows = [(row["name"], row["reason"], row.get("unscored")) for row in views.queue(review)]
        assert rows == [
            ("tumour.tiff", "suspicious", 6),
            ("tumour.tiff, outline 1", "outlined", None),
            ("tumour.tiff, outline 2", "outlined", None),
            ("smeared.tiff", "not fully scored", 6),
            ("clear.tiff", "nothing outlined", 0),
        ]
        assert [slide.name for slide in review.findings.slides.values()] == [
            "tumour.tiff",
            "smeared.tiff",
            "clear.tiff",
        ]
        smeared, clear = (views.item(review, slide_of(review, name)) for name in ("smeared", "clear"))
        assert "6 of 200 tiles not scored (6 blurred)" in smeared["words"] and "normal" not in smeared["words"]
        assert shapely.geometry.shape(smeared["unscored"]["outline"]).equals(shapely.box(*BLURRED))
        assert "within the range" in clear["words"] and clear["unscored"] == {"tiles": 0, "outline": None}
        assert views.problems(review) == [{"path": "/scans/torn.svs", "reason": "it is damaged"}]


def test_unscored_tiles_of_every_kind_join_without_gaps_where_the_table_rounds():
    rows = ["0,0,,blurred", "100,0,,unreadable", "201,0,,not a number", "301,0,1.5,", "201,100,,blurred"]
    table = TileTable("\n".join(["x,y,score,error", *rows]), 100.4)
    assert table.why_unscored == {"blurred": 2, "unreadable": 1, "not a number": 1}
    assert table.unscored.geom_type == "Polygon" and table.unscored.area == pytest.approx(4 * 100.4**2)


def test_exports_give_lesions_rejected_outlines_whole_slides_and_each_tiles_place(review, tmp_path):
    slide, clear = slide_of(review), slide_of(review, "clear")
    review.judge(slide.key, "good")
    review.judge(slide.outlines[0].key, "bad", "tumour")
    review.judge(slide.outlines[1].key, "good")
    review.judge(clear.key, "good")
    review.judge(slide_of(review, "smeared").key, "bad", "=necrosis")
    assert exported(tmp_path) == [("tumour", TUMOUR)] and exported(tmp_path, "rejected-regions") == [("Normal", SPECK)]
    rejected = annotations.load(
        f"{review.folder}/rejected-regions/tumour.geojson", opening.Bounds.whole(2000, 1000), "lesions"
    )
    assert rejected.cut_out and not rejected.counted
    assert [list(row.values())[1:] for row in support.rows(tmp_path / "out/slide-verdicts.csv")] == [
        ["lesion", "", "1", "1"],  # the lesion overrules what was said before it was found
        ["normal tissue", "", "0", "0"],
        ["lesion", "'=necrosis", "0", "0"],
    ]
    with pytest.raises(OffnormError, match="You have a lesion on this slide"):
        review.judge(slide.key, "good")

    assert kept(review, "bad") == {(x, y) for x in (200, 300, 400) for y in (200, 300)}
    assert kept(review, "good") == {(x, y) for x in (900, 1000) for y in (200, 300)}
    with opening.opened(slide.path) as source:
        for row in support.rows(tmp_path / "out/verdicts.csv"):
            assert (row["slide"], row["size"]) == (slide.path, "100")
            assert np.array_equal(
                Image.open(row["path"]), source.read(int(row["x"]), int(row["y"]), PITCH / 32, 32, 32)
            )
    found = listing.list_data(f"{review.folder}/verdicts.csv", DataSettings())
    assert (len(found.training()), len(found.testing())) == (4, 6)


def test_a_tile_is_kept_only_if_it_is_scored_and_mostly_covered(review, tmp_path):
    key = slide_of(review).key
    review.mark(key, corners(1380, 580, 1720, 820))  # blurred tissue, and a fifth of each neighbour
    review.mark(key, corners(610, 610, 640, 640))
    review.mark(key, corners(700, 700, 750, 800))
    assert len(exported(tmp_path)) == 3 and not kept(review, "bad")
    review.mark(key, corners(49, 700, 201, 800))
    assert kept(review, "bad") == {(0, 700), (100, 700)}


@pytest.mark.parametrize("lesion_first", [True, False])
def test_a_tile_is_never_good_while_it_holds_a_lesion(review, lesion_first):
    slide = slide_of(review)
    steps = [
        lambda: review.mark(slide.key, corners(800, 200, 905, 300)),
        lambda: review.judge(slide.outlines[1].key, "good"),
    ]
    given = {verdict.label: verdict for verdict in (step() for step in steps[:: 1 if lesion_first else -1])}
    assert kept(review, "good") == {(1000, 200), (900, 300), (1000, 300)}
    deleted = review.judge(given["bad"].key, "deleted", replaces=given["bad"].id)
    assert (900, 200) in kept(review, "good") and not kept(review, "bad")
    review.records.undo(deleted.id, deleted.key)
    assert (900, 200) not in kept(review, "good") and kept(review, "bad") == {(800, 200)}


def test_a_mark_is_changed_and_deleted_only_as_it_was_seen(review, tmp_path):
    slide = slide_of(review)
    first = review.mark(slide.key, corners(1900, -50, 2100, 100), "tumour", request="once")
    assert review.mark(slide.key, corners(0, 0, 5, 5), request="once").id == first.id
    assert exported(tmp_path) == [("tumour", (1900, 0, 2000, 100))]
    crossed = review.mark(first.key, [(0, 600), (200, 800), (200, 600), (0, 800)], replaces=first.id)
    assert crossed.shape.area == 20_000 and crossed.content != first.content
    assert exported(tmp_path) == [("tumour", (0, 600, 200, 800))]
    with pytest.raises(ConflictError, match="judged lesion in another tab"):
        review.mark(first.key, corners(0, 0, 50, 50), replaces=first.id)
    with pytest.raises(ConflictError):
        review.judge(first.key, "deleted", replaces=first.id)
    review.judge(first.key, "deleted", replaces=crossed.id)
    assert review.regions_of(slide) == slide.outlines and not list((tmp_path / "out/regions").iterdir())
    with pytest.raises(ConflictError, match="has been deleted"):
        review.mark(first.key, corners(0, 0, 50, 50), replaces=crossed.id)


def test_the_server_refuses_what_is_no_mark(review, results):
    slide = slide_of(review)
    with (
        reviews.served(review) as address,
        httpx.Client(base_url=address.partition("/?")[0], trust_env=False) as client,
    ):
        client.get(address)
        for route, sent, said in (
            ("marks", {"corners": [[0, 0], [5, 5], [9, 9]]}, "encloses no part"),
            ("marks", {"corners": corners(3000, 0, 3100, 50)}, "encloses no part"),
            ("marks", {"corners": [[0, 0]] * 501}, "at most 500"),
            ("verdicts", {"label": "bad", "boxes": [[0, 0, 5, 5]]}, "mark of its own"),
            ("verdicts", {"label": "deleted", "key": slide.outlines[0].key}, "Only a mark"),
        ):
            assert said in client.post(f"/api/{route}", json={"key": slide.key} | sent).json()["detail"]
        assert not review.verdicts
        longest = {"key": slide.key, "corners": [[999_999, 999_999]] * 497 + corners(0, 0, 50, 50)[1:]}
        assert client.post("/api/marks", json=longest).status_code == 200
        (results / "tumour/heatmap.tiff").write_bytes(b"cut off")
        assert "missing or damaged" in client.get(f"/api/items/{slide.key}/heat/0/0/0").json()["detail"]


def test_rescoring_does_not_double_a_confirmed_lesion(opened, results, tmp_path):
    with opened() as review:
        slide = slide_of(review)
        for outline in slide.outlines:
            review.judge(outline.key, "bad", "tumour")
    shifted, grown = shapely.box(210, 190, 520, 400), shapely.box(900, 200, 1100, 900)
    slide_results.write_results(results / "tumour", slide.path, [shifted, grown], key="second")
    with opened() as review:
        slide = slide_of(review)
        (new,) = (region for region in review.regions_of(slide) if region.is_outlined)
        assert (
            new.shape.equals(grown) and "confirmed the lesion earlier: 1 outline" in views.item(review, slide)["words"]
        )
        review.judge(new.key, "bad")
        assert exported(tmp_path) == [("tumour", TUMOUR), ("tumour", grown.bounds)]
        review.mark(slide.key, corners(250, 250, 300, 300), "necrosis")
        assert [name for name, _ in exported(tmp_path)] == ["tumour", "tumour", "necrosis"]


def test_a_review_outlines_a_slide_once_and_again_only_if_its_file_changes(tmp_path):
    def outlining(request, slides):
        slide_results.write_results(pathlib.Path(request.out, "slide"), *slides)
        return [], []

    model, slide = stand_in.write(tmp_path / "model"), tmp_path / "slide.tiff"
    with mock.patch("offnorm.slides.outlining.job.run", autospec=True, side_effect=outlining) as run:
        for seed, calls in ((0, 1), (None, 1), (1, 2)):
            if seed is not None:
                synthetic.write_array(str(slide), slide_results.pixels(seed))
            with reviews.opened(model, [slide], tmp_path / "out") as review:
                assert (len(review.findings.slides), run.call_count) == (1, calls)


def test_a_tiff_of_one_level_beside_a_slide_is_reviewed_too(tmp_path):
    synthetic.write_array(str(tmp_path / "a.tiff"), slide_results.pixels(0))
    tifffile.imwrite(tmp_path / "b.tiff", slide_results.pixels(1), tile=(256, 256))
    support.write_images(tmp_path, ["a-thumbnail.png"])
    found = sources.find([str(tmp_path)])
    assert found.slides == [str(tmp_path / "a.tiff"), str(tmp_path / "b.tiff")] and not found.images


def test_no_slide_is_closed_or_shared_while_it_is_read(once, monkeypatch):
    def read(number):
        with open_slides.borrowed(path, str(number % 30)) as slide:
            if number < 4:
                together.wait()
            return slide.read(0, 0, 1, 8, 8).sum()

    def noting(slide):
        closed.append(slide)
        close(slide)

    path, together = str(once("study", slide_results.study) / "clear.tiff"), threading.Barrier(4)
    close, closed = opening.Slide.close, []
    open_slides.close_idle()
    monkeypatch.setattr(opening.Slide, "close", noting)
    with open_slides.borrowed(path, "0") as held, open_slides.borrowed(path, "0") as second:
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            assert set(pool.map(read, range(60))) == {held.read(0, 0, 1, 8, 8).sum()}
        assert held is not second and held not in closed and len(closed) >= 30 - open_slides.MOST_IDLE
    with open_slides.borrowed(path, "0") as again:
        assert again in (held, second)
    open_slides.close_idle()
    assert held in closed and len(closed) == len(set(closed))


def test_the_oldest_results_open_beside_a_slide_that_has_moved(tmp_path):
    released.unpack(tmp_path / "released")
    pixels = synthetic.tissue_disc(1792)
    synthetic.write_array(str(tmp_path / "slide.tiff"), pixels)
    results = shutil.copytree(tmp_path / "released/slide-result", tmp_path / "results")
    with reviews.opened(tmp_path / "released/codebook-run/model", [results], tmp_path / "out") as review:
        (slide,) = review.findings.slides.values()
        tile = np.asarray(Image.open(io.BytesIO(slide_pictures.tile(slide, 0, 3, 2))), float)
        assert np.abs(tile - pixels[512:768, 768:1024]).mean() < 4
        with pytest.raises(NotFoundError):
            slide_pictures.tile(slide, 0, 7, 0)
        assert Image.open(io.BytesIO(slide_pictures.heat(slide, 0, 0, 0))).size == (256, 256)
        region = slide.outlines[0]
        verdict = review.judge(region.key, "bad", kind="tumour")
        rows = [row for row in support.rows(results / "slide/tiles.csv") if row["score"]]
        highest = next(row for row in rows if float(row["score"]) == region.score)
        assert verdict.details.places[0] == tuple(int(highest[name]) for name in ("x", "y", "size"))
        assert "Train it again" in learn_view.view(review)["why_not"]
    (feature,) = json.loads((tmp_path / "out/regions/slide.geojson").read_text())["features"]
    assert shapely.geometry.shape(feature["geometry"]).equals(region.shape)


def test_a_released_reviews_box_gets_its_tiles_places_and_can_be_changed(once, tmp_path):
    old, out = released.shared(once), tmp_path / "out"
    shutil.copytree(old / "review", out, ignore=shutil.ignore_patterns("cache", "model*"))
    before = [entry.path for entry in store.entries(str(out)) if entry.kind == "lesion"]
    with stand_in.in_use(), reviews.opened(stand_in.write(tmp_path / "model"), [old / "slide-result"], out) as review:
        (slide,) = review.findings.slides.values()
        (box,), rows = review.verdicts_on(slide), support.rows(out / "verdicts.csv")
        assert sorted(box.details.places) == [(168, 112, 56), (168, 168, 56)] and len(before) == 2
        assert {(168, 112), (168, 168)} == {(int(row["x"]), int(row["y"])) for row in rows if row["slide"]}
        assert store.Store(str(out / store.FILE)).current()[box.key].details.places == box.details.places
        assert "1 of 33 tiles not scored (1 blurred)" in views.item(review, slide)["words"]
        assert len(views.item(review, review.item(box.key))["corners"]) == 4
        assert review.mark(box.key, corners(112, 112, 168, 168), replaces=box.id).kind == "lesion"


def test_a_good_tile_without_a_place_is_not_learned_once_its_region_holds_a_lesion(review):
    slide = slide_of(review)
    rejected = review.judge(slide.outlines[1].key, "good")
    review.records.set_details(
        [rejected.model_copy(update={"details": rejected.details.model_copy(update={"places": []})})]
    )
    review.mark(slide.key, corners(0, 0, 20, 20))
    assert len(store.entries(review.folder)) == 4
    review.mark(slide.key, corners(910, 210, 920, 220))
    assert not store.entries(review.folder)
