"""Outlines on synthetic slides of `colon`'s test tiles: as they are, under other stains, and after verdicts."""

import argparse
import contextlib
import io
import pathlib
import tempfile
from collections.abc import Sequence

import common
import numpy as np
import shapely
import tifffile
import tissue
from PIL import Image

from offnorm.config import loading
from offnorm.config.slides import SlideSettings
from offnorm.export.saved_model import batch
from offnorm.reviewing import examples, sources
from offnorm.reviewing.review import Review
from offnorm.runtime.model import card
from offnorm.slides.outlining import job
from offnorm.slides.outlining.agreement import OutlineMetrics
from offnorm.slides.outlining.results import SlideResult
from offnorm.updating import learning

# Verdicts are given on mosaics of the first slides' tiles, and the figures come from the others'.
SLIDES = {"judged": ("slide02", "slide07"), "new": ("slide04", "slide08", "slide09")}
SHAPES = ((12, 12), (14, 20), (16, 16), (18, 24))
TILE = 150
STAINS = {"as it is": (1, 1), "pale": (0.6, 0.6), "very pale": (0.35, 0.35), "dark": (1.5, 1.5)}


def tiles_of(args: argparse.Namespace, slides: str, kind: str) -> list[pathlib.Path]:
    return [tile for tile in sorted((args.data / "test" / kind).iterdir()) if tile.name.startswith(SLIDES[slides])]


def in_patches(paths: Sequence[pathlib.Path], shape: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    """As real tissue lies: in patches of about 20 tiles, each of one kind of tissue from one slide."""
    centres = random.random((shape[0] * shape[1] // 20, 2)) * shape
    patch_of = np.linalg.norm(np.dstack(np.indices(shape))[:, :, None] - centres, axis=-1).argmin(-1)
    laid = np.empty(shape, object)
    for patch, first in enumerate(random.choice(paths, len(centres))):
        alike = [path for path in paths if path.name.rpartition("_")[0] == first.name.rpartition("_")[0]]
        laid[patch_of == patch] = random.choice(alike, np.sum(patch_of == patch))
    return laid


def write(path: pathlib.Path, laid: np.ndarray, jpeg: bool = False, stain: tuple[float, float] = (1, 1)) -> None:
    """With an annotation of its tumour tiles, if it has any."""
    path.parent.mkdir(exist_ok=True)
    pixels = np.vstack([np.hstack([tissue.read(tile) for tile in row]) for row in laid])
    pixels = pixels if stain == (1, 1) else tissue.restained(pixels, *stain)
    if jpeg:
        compressed = io.BytesIO()
        Image.fromarray(pixels).save(compressed, "JPEG", quality=75)
        pixels = np.asarray(Image.open(compressed))
    tifffile.imwrite(path, pixels, tile=(256, 256))
    sick = [place[::-1] for place, tile in np.ndenumerate(laid) if tile.parent.name == "tumour"]
    if sick:
        lesion = shapely.box(*TILE * np.min(sick, 0), *TILE * (np.max(sick, 0) + 1))
        path.with_suffix(".geojson").write_text(shapely.to_geojson(lesion))


def write_mosaics(
    args: argparse.Namespace, folder: pathlib.Path, slides: str, numbers: range, has_lesion: bool
) -> None:
    """Tiles are drawn with replacement. Every second mosaic is compressed as a whole, as JPEG of quality 75."""
    good, tumour = (tiles_of(args, slides, kind) for kind in ("good", "tumour"))
    for number in numbers:
        random = np.random.default_rng([args.seed, number, has_lesion])
        shape = SHAPES[random.integers(len(SHAPES))]
        laid = in_patches(good, shape, random) if args.patches else random.choice(good, shape)
        if has_lesion:
            height = 3 + number // 2 % 6
            width = min(8, height + random.integers(2))
            top, left = random.integers(shape[0] - height + 1), random.integers(shape[1] - width + 1)
            laid[top : top + height, left : left + width] = random.choice(tumour, (height, width))
        write(folder / f"{number:02}.tiff", laid, jpeg=bool(number % 2))


def remember_tiles(model: str) -> None:
    """The mosaics repeat their tiles, and a tile's outputs depend on nothing but its pixels."""
    opened, known = batch.shared_model(model), {}
    run = opened.run

    def remembering(signature: str, tiles: np.ndarray) -> dict[str, np.ndarray]:
        new = {tile.tobytes(): tile for tile in tiles if tile.tobytes() not in known}
        outputs = run(signature, np.stack(list(new.values()))) if new else {}
        for row, key in enumerate(new):
            known[key] = {name: outputs[name][row] for name in ("score", "p_value", "anomaly_map")}
        rows = [known[tile.tobytes()] for tile in tiles]
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    opened.run = remembering


def outlined(args: argparse.Namespace, model: str, folder: pathlib.Path) -> list[tuple[SlideResult, float]]:
    """Each slide's result, and its F1 by area if it has a lesion."""
    annotated = str(folder) if any(folder.glob("*.geojson")) else None
    request = job.SlideRequest(model, f"{folder}-out", loading.assigned(SlideSettings, args.settings), annotated)
    results, failures = job.run(request, job.expand([str(folder)]))
    assert not failures, failures
    folders = [f"{request.out}/{pathlib.Path(result.slide).stem}" for result in results]
    f1s = [round(OutlineMetrics.load(one).f1 or 0, 2) if OutlineMetrics.is_in(one) else 0 for one in folders]
    return list(zip(results, f1s, strict=True))


def plain(args: argparse.Namespace, model: str, work: pathlib.Path) -> None:
    write_mosaics(args, work / "sick", "new", range(args.count), True)
    f1s = [f1 for _, f1 in outlined(args, model, work / "sick")]
    common.show("mosaics", mean_f1=round(float(np.mean(f1s)), 3), worst_f1=min(f1s), f1s=f1s)
    if args.normal:
        write_mosaics(args, work / "normal", "new", range(args.normal), False)
        regions = [result.regions for result, _ in outlined(args, model, work / "normal")]
        common.show("mosaics without tumour", outlined=sum(map(bool, regions)), of=len(regions))


def stains(args: argparse.Namespace, model: str, work: pathlib.Path) -> None:
    random = np.random.default_rng(args.seed)
    normal = random.choice(tiles_of(args, "new", "good"), (10, 10))
    sick = np.hstack([normal[:, :2], random.choice(tiles_of(args, "new", "tumour"), (10, 8))])
    for kind, laid in (("normal", normal), ("tumour", sick)):
        for name, stain in STAINS.items():
            write(work / kind / f"{name}.tiff", laid, stain=stain)
        write(work / kind / "compressed.tiff", laid, jpeg=True)
        for result, f1 in outlined(args, model, work / kind):
            facts = result.model_dump(include={"stain_factors", "is_mostly_abnormal", "regions"})
            common.show(kind, stain=pathlib.Path(result.slide).stem, f1=f1, **facts)


def taught(args: argparse.Namespace, model: str, work: pathlib.Path) -> None:
    """An outline is judged a lesion if most of it is one. Nothing that the model missed is marked."""
    write_mosaics(args, work / "judged", "judged", range(4, 7), True)
    outlined(args, model, work / "judged")
    (work / "review").mkdir(exist_ok=True)
    with contextlib.closing(Review(model, sources.find([f"{work}/judged-out"]), f"{work}/review")) as review:
        review.worker.wait()
        for slide in review.findings.slides.values():
            lesion = shapely.from_geojson(pathlib.Path(slide.path).with_suffix(".geojson").read_text())
            for region in review.regions_of(slide):
                is_lesion = region.shape.intersection(lesion).area > region.shape.area / 2
                review.judge(region.key, "bad" if is_lesion else "good")
        entries = examples.entries_of(review.records.decided, review.folder)
    outcome = learning.learn(model, entries, f"{work}/taught", checked=[entry.path for entry in entries])
    common.show("verdicts", tiles=len(entries), bad=sum(entry.anomalous for entry in entries), notes=outcome.notes)
    remember_tiles(f"{work}/taught")
    plain(args, f"{work}/taught", work)


def main() -> None:
    measures = {"plain": plain, "stains": stains, "taught": taught}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=measures, nargs="+")
    parser.add_argument("data", type=pathlib.Path, help="the folder colon")
    parser.add_argument("run", type=pathlib.Path, help="unless it holds a model, one is fitted there, grouped by slide")
    parser.add_argument("--patches", action="store_true", help="lay like tiles side by side")
    parser.add_argument("--count", type=int, default=20, help="of mosaics with tumour")
    parser.add_argument("--normal", type=int, default=20, help="of those without")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], dest="settings", help="as for `offnorm slide`")
    parser.add_argument("--work", type=pathlib.Path, help="keep the slides and results here")
    args = parser.parse_args()
    tissue.fit_if_absent(args)
    model = card.find(str(args.run))
    remember_tiles(model)
    with tempfile.TemporaryDirectory() as scratch:
        for what in args.what:
            work = (args.work or pathlib.Path(scratch)).resolve() / what
            work.mkdir(parents=True, exist_ok=True)
            measures[what](args, model, work)


if __name__ == "__main__":
    main()
