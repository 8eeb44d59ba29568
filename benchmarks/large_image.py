"""How much one very large image adds to the peak memory of `predict`, against an image of the usual size."""

import argparse
import multiprocessing
import pathlib
import sys
import tempfile

import common
import numpy as np
import tifffile
from PIL import Image

LIGHT = (sys.executable, "-m", "offnorm.runtime")
# By the file's name: its channels, and the bytes of each value.
KINDS = {
    "colour.jpg": (3, 1),
    "turned.jpg": (3, 1),
    "colour.png": (3, 1),
    "colour.bmp": (3, 1),
    "colour.tif": (3, 1),
    "alpha.png": (4, 1),
    "grey.png": (1, 1),
    "grey-16.png": (1, 2),
    "floats.tif": (1, 4),
}


def write(source: pathlib.Path, size: tuple[int, int], path: pathlib.Path) -> None:
    """An enlargement with a sensor's noise, so that the file is as large as a real one."""
    channels, depth = KINDS[path.name]
    pixels = np.array(Image.open(source).convert({1: "L", 3: "RGB", 4: "RGBA"}[channels]).resize(size))
    pixels ^= np.random.default_rng(0).integers(0, 8, pixels.shape, np.uint8)
    if depth == 4:
        tifffile.imwrite(path, pixels.astype(np.float32))
        return
    exif = Image.Exif()
    exif[274] = 6
    options = {"exif": exif} if path.stem == "turned" else {}
    Image.fromarray(pixels * np.uint16(257) if depth == 2 else pixels).save(path, compress_level=1, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=pathlib.Path, help="a usual image")
    parser.add_argument("--export", help="what `offnorm export` wrote, for the light runtime")
    parser.add_argument("--model", help="a run folder, for `offnorm predict`")
    parser.add_argument("--megapixels", type=float, default=50)
    parser.add_argument(
        "--kinds", nargs="+", choices=KINDS, help="(default: all that are grey or in colour like the image)"
    )
    args = parser.parse_args()
    is_grey = Image.open(args.image).mode == "L"  # a model rejects the other kind
    kinds = args.kinds or [kind for kind, (channels, _) in KINDS.items() if (channels == 1) == is_grey]
    height = round((args.megapixels * 1e6 / 1.5) ** 0.5)
    size = round(1.5 * height), height
    commands = {"light": (*LIGHT, "predict", args.export), "full": (*common.OFFNORM, "predict", args.model)}
    commands = {name: command for name, command in commands.items() if command[-1]}

    with tempfile.TemporaryDirectory() as scratch:

        def measured(runtime: str, image: pathlib.Path) -> common.Measured:
            return common.measure(*commands[runtime], image, "--out", tempfile.mkdtemp(dir=scratch))

        usual = {runtime: measured(runtime, args.image) for runtime in commands}
        for kind in kinds:
            path = pathlib.Path(scratch, kind)
            # In another process, since a child's peak starts at its parent's.
            with multiprocessing.Pool(1) as pool:
                pool.apply(write, (args.image, size, path))
            decoded = np.prod([*size, *KINDS[kind]]) / 2**20
            for runtime in commands:
                large = measured(runtime, path)
                common.show(
                    "large_image",
                    runtime=runtime,
                    kind=kind,
                    file_mib=path.stat().st_size >> 20,
                    decoded_mib=round(decoded),
                    usual_peak_mib=usual[runtime].peak_mib,
                    peak_mib=large.peak_mib,
                    times_decoded=round((large.peak_mib - usual[runtime].peak_mib) / decoded, 1),
                    seconds=large.seconds,
                )
            path.unlink()


if __name__ == "__main__":
    main()
