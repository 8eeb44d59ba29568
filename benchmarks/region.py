"""What a region of interest confines: crumbs just outside it, and a frame with nothing in it."""

import argparse
import pathlib
import tempfile

import common
import numpy as np
from PIL import Image
from scipy import ndimage

import offnorm

RADIUS = 0.45  # of the round region, as a share of the image's shorter side
CRUMBS, CRUMB_SIDE, CLEARANCE = 12, 8, 15  # the last two in pixels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "set", type=pathlib.Path, help="in the MVTec AD layout, with a part in the middle of each image"
    )
    parser.add_argument("--train-images", type=int, default=40)
    parser.add_argument("--size", default="224")
    args = parser.parse_args()
    paths = sorted(args.set.glob("test/*/*"))
    good, bad = ([path for path in paths if (path.parent.name == "good") == wanted] for wanted in (True, False))
    clean = [np.asarray(Image.open(path).convert("RGB")) for path in good]
    size, random = np.array(clean[0].shape[:2]), np.random.default_rng(0)
    inside = np.hypot(*(np.indices(size) - size[:, None, None] / 2)) < RADIUS * size.min()
    places = np.argwhere(np.round(ndimage.distance_transform_edt(~inside)) == CLEARANCE + CRUMB_SIDE // 2)

    def littered(image: np.ndarray) -> np.ndarray:
        dirty = image.copy()
        for top, left in (random.choice(places, CRUMBS) - CRUMB_SIDE // 2).clip(0):
            dirty[top : top + CRUMB_SIDE, left : left + CRUMB_SIDE] = (90, 50, 20)
        return dirty

    empty = [np.uint8((image[0, 0] + random.normal(0, 2, image.shape)).clip(0, 255)) for image in clean[:3]]
    with tempfile.TemporaryDirectory() as scratch:
        work = pathlib.Path(scratch)
        Image.fromarray(inside).save(work / "region.png")
        common.link_all(sorted(args.set.glob("train/good/*"))[: args.train_images], work / "data/good")
        settings = [f"image.roi={work}/region.png", f"image.size={args.size}", "threshold.paint_defects=false"]
        common.fit(work / "data", "default", settings, work / "run")
        model = offnorm.load(work / "run")
        for name, images in {"good": clean, "crumbs": list(map(littered, clean)), "empty": empty, "bad": bad}.items():
            found = model.predict(images)
            by_score = sum(one.score > model.thresholds.image for one in found)
            common.show("region", images=name, count=len(found), above_the_threshold=by_score)


if __name__ == "__main__":
    main()
