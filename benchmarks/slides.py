"""Slides: a pasted patch, a mosaic with a block of tumour, and a generated gigapixel slide."""

import argparse
import json
import pathlib
import sys
import tempfile
import time

import common
import numpy as np
import shapely
import shapely.geometry
import tifffile
from PIL import Image

from offnorm.slides import synthetic
from offnorm.slides.reading import opening


def outline(
    model: pathlib.Path, slide: pathlib.Path, truth: shapely.Geometry, out: pathlib.Path
) -> tuple[dict[str, float], list[shapely.Geometry]]:
    slide.with_suffix(".geojson").write_text(shapely.to_geojson(truth))
    common.measure(*common.OFFNORM, "slide", model, slide, "--out", out, "--annotations", slide.with_suffix(".geojson"))
    features = json.loads((out / slide.stem / "regions.geojson").read_text())["features"]
    return json.loads((out / slide.stem / "metrics.json").read_text()), [
        shapely.geometry.shape(f["geometry"]) for f in features
    ]


def paste(model: pathlib.Path, data: pathlib.Path, work: pathlib.Path) -> None:
    """`model` was trained on cmu-1-small-region.svs, into which colon tumour is pasted."""
    source = opening.Slide(str(data / "slides/cmu-1-small-region.svs"))
    pixels = source.overview(1, source.width, source.height)
    tiles = [np.asarray(Image.open(path)) for path in sorted((data / "colon/test/tumour").iterdir())[:4]]
    pixels[1500:1800, 1000:1300] = np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])])
    synthetic.write_array(str(work / "pasted.tiff"), pixels, source.stated_mpp)
    truth = shapely.box(1000, 1500, 1300, 1800)
    metrics, regions = outline(model, work / "pasted.tiff", truth, work / "out")
    common.show(
        "pasted tissue",
        regions=len(regions),
        f1=metrics["f1"],
        furthest_px=[round(truth.hausdorff_distance(r)) for r in regions],
    )


def mosaic(model: pathlib.Path, data: pathlib.Path, work: pathlib.Path) -> None:
    """`model` was trained on colon. The slide is synthetic: test tiles in a random order, stored without loss."""
    for seed, (side, block) in enumerate(((12, 5), (13, 6), (14, 7)), 100):
        random = np.random.default_rng(seed)
        good, tumour = (
            iter(random.permutation(sorted((data / "colon/test" / kind).iterdir()))) for kind in ("good", "tumour")
        )
        top, left = random.integers(1, side - block, size=2)
        inside = np.zeros((side, side), bool)
        inside[top : top + block, left : left + block] = True
        pixels = np.vstack(
            [np.hstack([np.asarray(Image.open(next(tumour if sick else good))) for sick in row]) for row in inside]
        )
        tifffile.imwrite(work / f"mosaic{seed}.tiff", pixels, tile=(256, 256), compression="zlib")
        metrics, _ = outline(
            model,
            work / f"mosaic{seed}.tiff",
            shapely.box(*np.array([left, top, left + block, top + block]) * 150),
            work / "out",
        )
        common.show(
            "mosaic",
            side=side,
            block=block,
            **{name: round(metrics[name], 3) for name in ("f1", "sensitivity", "specificity")},
        )


def large(model: pathlib.Path, data: pathlib.Path, work: pathlib.Path) -> None:
    """`model` was trained on cmu-1-small-region.svs. Squares of its tissue cover the same share of both slides."""
    texture = opening.Slide(str(data / "slides/cmu-1-small-region.svs")).read(900, 1400, 1, 512, 512)
    for side, islands in ((15_811, 1), (50_000, 10), (50_000, 0)):
        corners = [(4096 * (1 + at), 4096 * (1 + 3 * at % 10)) for at in range(islands)]
        island = np.pad(texture, [(0, 4096 - 512), (0, 4096 - 512), (0, 0)], "symmetric")
        island[2240:], island[:, 2240:] = synthetic.GLASS, synthetic.GLASS

        def paint(
            x: int, y: int, step: int, corners: list[tuple[int, int]] = corners, island: np.ndarray = island
        ) -> np.ndarray | None:
            top, left, span = y % 4096, x % 4096, synthetic.TILE * step
            return (
                island[top : top + span : step, left : left + span : step] if (x - left, y - top) in corners else None
            )

        slide = work / f"large-{side}-{islands}.tiff"
        if not slide.exists():
            synthetic.write_slide(str(slide), side, side, paint, 0.499)
        done = common.measure(sys.executable, __file__, "--time", model, slide, work / f"out-{slide.stem}")
        common.show("large slide", side=side, command_s=done.seconds, peak_mib=done.peak_mib, **done.last_json())


def time_slide(run: str, slide: str, out: str) -> None:
    """The whole job after imports and loading the model, and then the bare model on one batch over and over."""
    from offnorm.config.slides import SlideSettings
    from offnorm.export.saved_model import batch
    from offnorm.slides.outlining import job

    model = batch.shared_model(run)
    tiles = np.random.default_rng(0).integers(256, size=(16, *model.card.frame.typical, 3), dtype=np.uint8)
    model.run("pixels", tiles)
    began = time.perf_counter()
    (result,), _ = job.run(job.SlideRequest(run, out, SlideSettings()), [slide])
    middle = time.perf_counter()
    for _ in range(8):
        model.run("pixels", tiles)
    rates = {"tiles_per_s": result.tiles / (middle - began), "bare_tiles_per_s": 128 / (time.perf_counter() - middle)}
    print(
        json.dumps(
            {"tiles": result.tiles}
            | {name: round(value, 1) for name, value in (rates | {"job_s": middle - began}).items()}
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["paste", "mosaic", "large"])
    parser.add_argument("model", type=pathlib.Path)
    parser.add_argument("data", type=pathlib.Path, help="the folder that holds colon and slides")
    parser.add_argument("--work", type=pathlib.Path, help="keep the slides and results here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = args.work or pathlib.Path(scratch)
        work.mkdir(exist_ok=True)
        {"paste": paste, "mosaic": mosaic, "large": large}[args.what](args.model, args.data, work)


if __name__ == "__main__":
    time_slide(*sys.argv[2:]) if sys.argv[1:2] == ["--time"] else main()
