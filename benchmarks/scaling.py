"""How time, memory and size grow with the number of images, on copies of real ones that each differ a little."""

import argparse
import contextlib
import json
import pathlib
import re
import sys
import tempfile
import time

import common
import numpy as np
from PIL import Image

WORKERS = {
    "one": ["--direct_num_workers=1"],
    "two": ["--direct_num_workers=2"],
    "two processes": ["--direct_num_workers=2", "--direct_running_mode=multi_processing"],
    "two on Dask": ["--runner=DaskRunner"],
}


def multiply(sources: list[pathlib.Path], count: int, folder: pathlib.Path, side: int) -> None:
    folder.mkdir()
    random, images = np.random.default_rng(0), [Image.open(path).resize((side + 16, side + 16)) for path in sources]
    offsets = random.permutation(16 * 16)
    for index in range(count):
        left, top = divmod(int(offsets[index // len(images)]), 16)
        images[index % len(images)].crop((left, top, left + side, top + side)).save(folder / f"{index}.jpg", quality=90)


def prepare(data: str, out: str, *beam_args: str) -> None:
    from offnorm.config.by_component import PrepSettings
    from offnorm.data import preparation, records

    outputs = preparation.Outputs(records.Examples(f"{out}/examples"), records.Examples(f"{out}/properties"))
    with contextlib.ExitStack() as stack:
        if "--runner=DaskRunner" in beam_args:  # a cluster is up before a job comes, but has imported nothing of it
            import distributed

            cluster = distributed.LocalCluster(
                n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
            )
            beam_args += (f"--dask_client_address={stack.enter_context(cluster).scheduler_address}",)
        began = time.perf_counter()
        preparation.prepare(data, PrepSettings(), None, outputs, beam_args)
        print(json.dumps([round(time.perf_counter() - began, 1), sum(outputs.examples.summary.counts.values())]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["fit", "data-prep"])
    parser.add_argument("data", type=pathlib.Path, help="a folder in the MVTec AD layout")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--side", type=int, default=512)
    args = parser.parse_args()
    sources = sorted((args.data / "train/good").iterdir())
    for count in (300, 3000) if args.what == "fit" else (2000, 20_000):
        with tempfile.TemporaryDirectory() as name:
            scratch = pathlib.Path(name)
            multiply(sources, count, scratch / "data", args.side)
            if args.what == "data-prep":
                for workers, beam_args in list(WORKERS.items())[: 1 if count == 2000 else None]:
                    done = common.measure(
                        sys.executable, __file__, "--prepare", scratch / "data", scratch / workers, *beam_args
                    )
                    seconds, kept = next(json.loads(line) for line in done.output.splitlines() if line.startswith("["))
                    common.show(
                        "DataPrep", images=count, kept=kept, workers=workers, seconds=seconds, peak_mib=done.peak_mib
                    )
                continue
            run = scratch / "run"
            done = common.measure(
                *common.OFFNORM,
                "train",
                scratch / "data",
                "--out",
                run,
                "--preset",
                args.preset,
                "--set",
                "split.holdout=0",
            )
            speed = common.measure(
                sys.executable,
                pathlib.Path(__file__).with_name("speed.py"),
                "--time",
                run,
                args.data / "test",
                scratch / "out",
            )
            size = sum(path.stat().st_size for path in (run / "model").rglob("*") if path.is_file())
            steps = dict(re.findall(r"^(\w+Trainer) +done in ([\d.]+) s", done.output, re.MULTILINE))
            common.show(
                "fit",
                images=count,
                seconds=done.seconds,
                peak_mib=done.peak_mib,
                model_mb=round(size / 1e6, 1),
                images_per_s=round(speed.last_json(), 1),
                **steps,
            )


if __name__ == "__main__":
    prepare(*sys.argv[2:]) if sys.argv[1:2] == ["--prepare"] else main()
