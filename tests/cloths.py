"""A made-up line that inspects cloth, and a codebook on random filters that trains on it in seconds."""

import dataclasses

import numpy as np
from PIL import Image

import offnorm
from offnorm.runtime.datasets.entries import Entry
from tests import support

PYRAMID = [
    "image.size=48",
    "reconstructor.backbone.kind=user_code:ColourPyramid",
    "reconstructor.codebook={views: [{blocks: [1]}], diffuse: [{blocks: [2]}], size: 512, layout: false, poses: []}",
    "reconstructor.codebook.diffuse_spread=2.5",  # by the mean alone, a hole would make another product
    "distribution={diffuse_weight: 0.35}",
    "threshold.paint_defects=false",
    support.NO_TOLERANCE,
]
PRODUCTS = {"fine": (20, 4), "ribbed": (40, 10)}  # the depth of each one's ribs, and its noise
LOT = 3  # images of a group


@dataclasses.dataclass
class Line:
    """Its images come from one seeded stream, so none is like another."""

    seed: int = 0
    region: bool = False
    products: bool = False
    groups: bool = False
    tiling: bool = False
    lamp: float = 1.0

    def __post_init__(self):
        self.random, self.side, self._count = np.random.default_rng(self.seed), 96 if self.tiling else 48, 0
        self.names = list(PRODUCTS) if self.products else ["ribbed"]
        self.inside = np.hypot(*(np.indices((self.side, self.side)) - self.side / 2)) < 0.45 * self.side

    def good(self, product="ribbed"):
        depth, noise = PRODUCTS[product]
        ribs = depth * np.sin(np.arange(self.side) * np.pi / 3)
        return self._seen(128 + ribs + self.random.normal(0, noise, (self.side, self.side)).clip(-60, 60))

    def holed(self, product="ribbed", corner=None):
        image = self.good(product)
        top, left = corner or self.random.integers(self.side // 4, 3 * self.side // 4 - 10, 2)
        image[top : top + 10, left : left + 10] = 0
        return image

    def dotted(self, product="ribbed"):
        """With a harmless white ring."""
        image = self.good(product)
        top, left = self.random.integers(self.side // 4, 3 * self.side // 4 - 10, 2)
        ring = np.abs(np.hypot(*(np.indices((10, 10)) - 4.5)) - 3.5) < 1.2
        image[top : top + 10, left : left + 10][ring] = 250 * min(self.lamp, 1)
        return image

    def faint(self, product="ribbed"):
        """With a streak that the plain score often misses."""
        image = self.good(product)
        top = 6 * (self.side // 12)
        image[top : top + 3, self.side // 4 : 3 * self.side // 4] += np.uint8(PRODUCTS[product][1] * self.lamp * 0.8)
        return image

    def empty(self):
        return self._seen(self.random.normal(60, 1, (self.side, self.side)))

    def _seen(self, cloth):
        clutter = self.random.uniform(0, 255, cloth.shape) if self.region else cloth
        return np.uint8(self.lamp * np.where(self.inside, cloth, clutter))

    def write(self, folder, count, make=None, is_bad=False):
        """`count` images of each product, as entries."""
        folder.mkdir(parents=True, exist_ok=True)
        entries = []
        for product in self.names:
            for _ in range(count):
                lot = f"lot{self._count // LOT}"
                path = folder / f"{product}_{lot}_{self._count}.png"
                Image.fromarray((make or self.good)(product)).save(path)
                entries.append(Entry(str(path), path.name, anomalous=is_bad, group=lot if self.groups else ""))
                self._count += 1
        return entries

    def train(self, folder, settings=PYRAMID):
        self.write(folder / "data", 36)
        Image.fromarray(self.inside).save(folder / "region.png")
        wanted = {
            f"image.roi={folder}/region.png": self.region,
            "data.product_pattern=^([a-z]+)_": self.products,
            "data.group_pattern=_(lot\\d+)_": self.groups,
            "image={tiling: true, reduction: 1}": self.tiling,
        }
        further = [setting for setting, is_wanted in wanted.items() if is_wanted]
        return support.fit(folder / "data", folder, [*settings, "tolerance.light=15%", "split.holdout=0", *further])


def full_line(seed, lamp=1.0):
    """With a region, products, groups and tiles."""
    return Line(seed, True, True, True, True, lamp)


def full_model(once):
    return offnorm.load(once("cloth-model", full_line(0).train))


def nudged(path):
    """The file's image with one pixel changed, as after another export."""
    pixels = np.array(Image.open(path))
    pixels[0, 0] ^= 1
    return pixels
