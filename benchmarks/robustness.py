"""What screening finds, a hairline in a large frame, and parts out of place."""

import argparse
import io
import pathlib
import tempfile

import boards
import common
import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage


def plate(seed: int, crack_at: tuple[int, int] | None = None) -> bytes:
    """Five megapixels of brushed metal, with a crack 2 px wide and 150 long."""
    grain = ndimage.uniform_filter1d(np.random.default_rng(seed).standard_normal((1944, 2592), np.float32), 25, axis=1)
    image, buffer = Image.fromarray((150 + 40 * grain).astype(np.uint8)), io.BytesIO()
    if crack_at:
        x, y = crack_at
        ImageDraw.Draw(image).line([(x - 30, y - 70), (x + 8, y), (x + 20, y + 70)], 90, 2)
    image.save(buffer, "JPEG", quality=92)
    return buffer.getvalue()


def hairline(scratch: pathlib.Path) -> None:
    import offnorm

    (scratch / "plates").mkdir()
    for seed in range(8):
        (scratch / "plates" / f"{seed}.jpg").write_bytes(plate(seed))
    common.measure(*common.OFFNORM, "train", scratch / "plates", "--out", scratch / "run")
    model = offnorm.load(scratch / "run")
    # Evenly along the diagonal, so that some fall on every kind of seam.
    places = [(200 + 245 * at, 150 + 180 * at) for at in range(10)]
    cracked = model.predict([plate(20 + at, place) for at, place in enumerate(places)])
    boxed = sum(
        f.is_anomaly and any(r.x <= x <= r.x + r.width and r.y <= y <= r.y + r.height for r in f.regions)
        for f, (x, y) in zip(cracked, places, strict=True)
    )
    alarms = sum(found.is_anomaly for found in model.predict([plate(40 + at) for at in range(5)]))
    common.show(
        "hairline",
        cracks=10,
        flagged_and_boxed=boxed,
        lowest_score=min(f.score for f in cracked),
        threshold=model.card.thresholds.image,
        clean=5,
        false_alarms=alarms,
    )


def screening(data: pathlib.Path, scratch: pathlib.Path) -> None:
    """Which widths of painted defect get a training image listed. Each width is painted on three images."""
    from offnorm.data import painting
    from offnorm.reconstructors.stored import Description

    paths, widths = sorted(data.glob("train/good/*")), (6, 12, 24, 48)
    defects = [(width, kind) for width in widths for kind in painting.KINDS]
    common.link_all(paths[len(defects) :], scratch / "data")
    for seed, (path, (width, kind)) in enumerate(zip(paths, defects, strict=False)):
        image = np.asarray(Image.open(path).convert("RGB"), np.float32) / 255
        painted = painting.paint(image, kind, width, np.random.default_rng(seed))
        Image.fromarray(np.uint8(painted * 255 + 0.5)).save(scratch / "data" / f"painted-{width}-{kind}.png")
    common.fit(scratch / "data", "default", ["split.holdout=0", "threshold.paint_defects=false"], scratch / "run")
    common.show("screening", widths=widths, listed=Description.load(f"{scratch}/run/reconstructor").suspects)


def layout(scratch: pathlib.Path) -> None:
    found = common.ranking_metrics(boards.write_set(scratch / "boards"), "default", [], scratch / "run")
    common.show("layout", **{key: round(100 * found[key], 1) for key in ("image_auroc", "pixel_auroc", "aupro")})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["screening", "hairline", "layout"])
    parser.add_argument("data", type=pathlib.Path, nargs="?", help="for screening: a folder in the MVTec AD layout")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if args.what == "screening":
            screening(args.data, pathlib.Path(name))
        else:
            {"hairline": hairline, "layout": layout}[args.what](pathlib.Path(name))


if __name__ == "__main__":
    main()
