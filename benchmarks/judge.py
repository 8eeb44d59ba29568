"""judge.py SET PREDICTIONS: the figures of a `predictions.csv`, by offnorm's own metrics, as one line of JSON."""

import csv
import json
import pathlib
import sys

import numpy as np
from PIL import Image

from offnorm.evaluation.metrics import PixelHistogram, Ranking

SIZE = (256, 256)  # at which maps and masks are compared


def read_mask(data: pathlib.Path, image: pathlib.Path) -> np.ndarray:
    if image.parent.name == "good":
        return np.zeros(SIZE, bool)
    mask = Image.open(data / "ground_truth" / image.parent.name / f"{image.stem}_mask.png")
    return np.asarray(mask.resize(SIZE, Image.Resampling.BILINEAR)) > 127


def histogram_of(masks: np.ndarray, maps: np.ndarray) -> PixelHistogram:
    pixels = PixelHistogram()
    for anomaly_map, mask in zip(maps, masks, strict=True):
        pixels.add(anomaly_map, mask)
    return pixels


def aupro(masks: np.ndarray, maps: np.ndarray) -> float:
    return histogram_of(masks, maps).aupro


def main(data: pathlib.Path, predictions: pathlib.Path) -> None:
    rows = list(csv.DictReader(predictions.read_text("utf-8-sig").splitlines()))
    paths = [pathlib.Path(row["path"]) for row in rows]
    is_bad = np.array([path.parent.name != "good" for path in paths])
    shares = {"image_auroc": Ranking.of(is_bad, np.array([float(row["score"]) for row in rows])).auroc}
    if rows[0].get("is_anomaly"):
        flags = np.array([row["is_anomaly"].lower() in ("1", "true") for row in rows])
        shares |= {"recall": flags[is_bad].mean(), "false_alarms": flags[~is_bad].mean()}
    if (data / "ground_truth").exists():
        maps = [Image.fromarray(np.load(predictions.parent / row["map"]).squeeze()) for row in rows]
        resized = np.stack([one.resize(SIZE, Image.Resampling.BILINEAR) for one in maps])
        pixels = histogram_of(np.stack([read_mask(data, path) for path in paths]), resized)
        ranking = pixels.ranking()
        shares |= {"pixel_auroc": ranking.auroc, "pixel_ap": ranking.average_precision, "aupro": pixels.aupro}
    print(json.dumps({name: round(100 * float(share), 1) for name, share in shares.items()}))


if __name__ == "__main__":
    main(*map(pathlib.Path, sys.argv[1:]))
