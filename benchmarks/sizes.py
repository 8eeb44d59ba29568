"""How well the length of a painted defect is measured, against the length of the map's outline.

python benchmarks/sizes.py ONNX_MODEL GOOD_IMAGES
"""

import argparse
import collections
import itertools
import time
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import distance

from offnorm.data import painting
from offnorm.runtime.images import discovery, reading
from offnorm.runtime.line.measuring.ruler import Ruler
from offnorm.runtime.model import onnx_model
from offnorm.runtime.model.prediction import prepare

LENGTHS = (8, 16, 32, 64)
# Paint that covers, as dirt does, and the report's defects, through which the surface still shows.
KINDS = ("covering spot", "covering scratch", "faint spot", "faint scratch")
COLOURS = ((15, 15, 15), (245, 245, 240), (150, 60, 20), (40, 60, 160))
LEAST_CONTRAST = 60
TOLERANCE = 0.25
Painted = tuple[np.ndarray, np.ndarray]  # the image, and the defect's mask


def covering(image: np.ndarray, is_scratch: bool, length: int, random: np.random.Generator) -> Painted:
    """In the middle half of the image, in a colour that differs from what it covers."""
    centre, angle = random.uniform(0.25, 0.75, 2) * image.shape[1::-1], random.uniform(0, np.pi)
    mask = Image.new("L", (4 * image.shape[1], 4 * image.shape[0]))
    if is_scratch:
        reach = np.array([np.cos(angle), np.sin(angle)]) * length / 2
        ImageDraw.Draw(mask).line([*(4 * (centre - reach)), *(4 * (centre + reach))], 255, 4 * max(2, length // 16))
    else:
        reach = np.array([1, random.uniform(0.6, 1)]) * length / 2
        ImageDraw.Draw(mask).ellipse([*(4 * (centre - reach)), *(4 * (centre + reach))], 255)
    opacity = np.asarray(mask.reduce(4))[..., None] / 255
    under = image[opacity[..., 0] > 0.5].mean(0)
    colour = random.permutation([one for one in COLOURS if np.abs(under - one).max() > LEAST_CONTRAST])[0]
    return (image + opacity * (colour - image.astype(float))).round().astype(np.uint8), opacity[..., 0] > 0.5


def faint(image: np.ndarray, is_scratch: bool, length: int, random: np.random.Generator) -> Painted:
    kind, width = ("scratch", length / painting.SCRATCH_LENGTH) if is_scratch else ("spot", length)
    painted = (255 * painting.paint(image / np.float32(255), kind, width, random)).round().astype(np.uint8)
    change = np.abs(painted.astype(int) - image).max(-1)
    return painted, change > change.max() / 2


def cases(paths: Sequence[str], each: int, seed: int) -> Iterator[tuple[str, int, np.ndarray, np.ndarray]]:
    """The kind, the length that was asked for, the painted image, and the defect's mask."""
    random = np.random.default_rng(seed)
    for kind, length, _ in itertools.product(KINDS, LENGTHS, range(each)):
        image = np.asarray(reading.read(random.choice(paths)).preview(10**6))
        paint = covering if kind.startswith("covering") else faint
        yield kind, length, *paint(image, kind.endswith("scratch"), length, random)


def true_length(mask: np.ndarray) -> float:
    return float(distance.pdist(np.argwhere(mask)).max(initial=0)) + 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("images")
    parser.add_argument("--each", type=int, default=10, help="defects of each kind and length")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    model, ruler = onnx_model.load(args.model), Ruler(pixel_mm=1)
    paths = list(filter(discovery.is_image, discovery.visible_files(args.images)))
    ratios, outlines, seconds = collections.defaultdict(list), [], []
    for kind, length, image, mask in cases(paths, args.each, args.seed):
        prepared = prepare(image, model.card)
        found, began = model.score(prepared), time.perf_counter()
        regions = ruler.applied(model, found, prepared.picture).regions
        on_it = [one for one in regions if mask[one.y : one.y + one.height, one.x : one.x + one.width].any()]
        if found.is_anomaly and on_it:
            seconds.append(time.perf_counter() - began)
            ratios[kind, length].append(on_it[0].length_mm / true_length(mask))
            outlines.append(max(on_it[0].width, on_it[0].height) / true_length(mask))

    def within(values: Sequence[float]) -> str:
        return f"{sum(abs(value - 1) <= TOLERANCE for value in values)} of {len(values)}"

    print(f"Within 25%, of those that the model found among {args.each}:")
    print("| defect |", " | ".join(f"{length} px" for length in LENGTHS), "|")
    for kind in KINDS:
        print(f"| {kind} |", " | ".join(within(ratios[kind, length]) for length in LENGTHS), "|")
    print(f"All: {within(list(itertools.chain(*ratios.values())))}. By the outline: {within(outlines)}.")
    print(f"Measuring took {1000 * np.median(seconds):.1f} ms in the median, and {1000 * max(seconds):.1f} at most.")


if __name__ == "__main__":
    main()
