"""The tissue preset on `colon`: its tiles, synthetic mosaics of them, and its speed."""

import argparse
import functools
import io
import pathlib
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence

import common
import numpy as np
import shapely
import tifffile
from PIL import Image
from scipy import stats
from skimage import color

GROUPED = r"data.group_pattern=^(slide\d+)"
# The outlining's constants were chosen on mosaics of the first slides' tiles, and are reported on the others'.
SLIDES = {"choosing": ("slide02", "slide07"), "reporting": ("slide04", "slide08", "slide09")}
SHAPES = ((12, 12), (14, 20), (16, 16), (18, 24))
TILE = 150


@functools.cache
def read(path: pathlib.Path) -> np.ndarray:
    return np.asarray(Image.open(path))


def restained(pixels: np.ndarray, haematoxylin: float, eosin: float) -> np.ndarray:
    """With each stain's optical density multiplied, after Ruifrok and Johnston's colour deconvolution."""
    amounts = -np.log(np.maximum(pixels, 1) / 255) @ color.hed_from_rgb
    return np.round(255 * np.exp(-(amounts * (haematoxylin, eosin, 1)) @ color.rgb_from_hed).clip(0, 1)).astype("u1")


def tiles(args: argparse.Namespace) -> None:
    import offnorm

    model, paths = offnorm.load(args.run), sorted(args.data.glob("test/*/*"))
    is_tumour = np.array([path.parent.name != "good" for path in paths])
    for haematoxylin, eosin in ((1, 1), (0.8, 0.8), (0.8, 1.2), (1.2, 0.8), (1.2, 1.2)):
        found = model.predict([restained(read(path), haematoxylin, eosin) for path in paths])
        scores, flags = np.array([one.score for one in found]), np.array([one.is_anomaly for one in found])
        wins = stats.mannwhitneyu(scores[is_tumour], scores[~is_tumour]).statistic
        common.show(
            "tiles",
            haematoxylin=haematoxylin,
            eosin=eosin,
            image_auroc=round(100 * wins / is_tumour.sum() / (~is_tumour).sum(), 1),
            false_alarms=round(flags[~is_tumour].mean(), 3),
            recall=round(flags[is_tumour].mean(), 3),
        )


def in_patches(paths: Sequence[pathlib.Path], shape: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    """As real tissue lies: in patches of about 20 tiles, each of one kind of tissue from one slide."""
    centres = random.random((shape[0] * shape[1] // 20, 2)) * shape
    patch_of = np.linalg.norm(np.dstack(np.indices(shape))[:, :, None] - centres, axis=-1).argmin(-1)
    laid = np.empty(shape, object)
    for patch, first in enumerate(random.choice(paths, len(centres))):
        alike = [path for path in paths if path.name.rpartition("_")[0] == first.name.rpartition("_")[0]]
        laid[patch_of == patch] = random.choice(alike, np.sum(patch_of == patch))
    return laid


def write_mosaic(args: argparse.Namespace, path: pathlib.Path, number: int, has_lesion: bool) -> None:
    """Tiles are drawn with replacement. Every second mosaic is compressed as a whole, as JPEG of quality 75."""
    random = np.random.default_rng([args.seed, number, has_lesion])
    good, tumour = (
        [tile for tile in sorted((args.data / "test" / kind).iterdir()) if tile.name.startswith(SLIDES[args.slides])]
        for kind in ("good", "tumour")
    )
    shape = SHAPES[random.integers(len(SHAPES))]
    laid = in_patches(good, shape, random) if args.patches else random.choice(good, shape)
    if has_lesion:
        height = 3 + number // 2 % 6
        width = min(8, height + random.integers(2))
        top, left = random.integers(shape[0] - height + 1), random.integers(shape[1] - width + 1)
        laid[top : top + height, left : left + width] = random.choice(tumour, (height, width))
        lesion = shapely.box(*TILE * np.array([left, top, left + width, top + height]))
        path.with_suffix(".geojson").write_text(shapely.to_geojson(lesion))
    pixels = np.vstack([np.hstack([read(tile) for tile in row]) for row in laid])
    if number % 2:
        compressed = io.BytesIO()
        Image.fromarray(pixels).save(compressed, "JPEG", quality=75)
        pixels = np.asarray(Image.open(compressed))
    tifffile.imwrite(path, pixels, tile=(256, 256))


def mosaics(args: argparse.Namespace) -> None:
    from offnorm.slides.outlining.agreement import OutlineMetrics
    from offnorm.slides.outlining.results import SlideResult

    def outlined(work: pathlib.Path, has_lesion: bool) -> Iterator[str]:
        work.mkdir()
        for number in range(args.count):
            write_mosaic(args, work / f"{number}.tiff", number, has_lesion)
        options = [*common.sets(args.settings), *(["--annotations", work] if has_lesion else [])]
        common.measure(*common.OFFNORM, "slide", args.run, work, "--out", work / "out", *options)
        return (f"{work}/out/{number}" for number in range(args.count))

    with tempfile.TemporaryDirectory() as scratch:
        f1s = [round(OutlineMetrics.load(one).f1 or 0, 2) for one in outlined(pathlib.Path(scratch, "sick"), True)]
        common.show("mosaics", mean_f1=round(float(np.mean(f1s)), 3), worst_f1=min(f1s), f1s=f1s)
        regions = [SlideResult.load(one).regions for one in outlined(pathlib.Path(scratch, "normal"), False)]
        common.show("mosaics without tumour", outlined=sum(map(bool, regions)), of=len(regions))


def speed(args: argparse.Namespace) -> None:
    for run in (args.run, *([args.against] if args.against else [])):
        done = common.measure(sys.executable, __file__, "--time", run, args.data)
        common.show("speed", model=str(run), tiles_per_s=done.last_json(), peak_mib=done.peak_mib)


def time_tiles(run: str, data: str) -> None:
    """Through the signature that `offnorm slide` uses."""
    import offnorm

    model = offnorm.load(run)
    batches = np.split(np.stack([read(path) for path in sorted(pathlib.Path(data).glob("test/*/*"))[:144]]), 9)
    model.run("pixels", batches.pop())
    began = time.perf_counter()
    for batch in batches:
        model.run("pixels", batch)
    print(round(128 / (time.perf_counter() - began), 1))


def main() -> None:
    measures = {"tiles": tiles, "mosaics": mosaics, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=measures)
    parser.add_argument("data", type=pathlib.Path, help="the folder colon")
    parser.add_argument("run", type=pathlib.Path, help="unless it holds a model, one is fitted there, grouped by slide")
    parser.add_argument("--against", type=pathlib.Path, help="speed: another model to time")
    parser.add_argument("--slides", choices=SLIDES, default="reporting", help="mosaics: whose tiles they are made of")
    parser.add_argument("--patches", action="store_true", help="mosaics: lay like tiles side by side")
    parser.add_argument("--count", type=int, default=20, help="mosaics: how many with tumour, and how many without")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], dest="settings", help="mosaics: for `offnorm slide`")
    args = parser.parse_args()
    if not (args.run / "model").exists():
        common.fit(args.data, "tissue", [GROUPED, f"seed={args.seed}"], args.run)
    measures[args.what](args)


if __name__ == "__main__":
    time_tiles(*sys.argv[2:]) if sys.argv[1:2] == ["--time"] else main()
