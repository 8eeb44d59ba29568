"""Images a second of the models that accuracy.py kept, beside the peers', on the same test images in one run."""

import argparse
import json
import pathlib
import random
import sys
import tempfile
import time

import common


def time_scoring(run: str, images: str, out: str) -> None:
    """From files to maps on disk. Like the peers' times, it leaves out imports and loading the model."""
    from offnorm.export.saved_model import batch
    from offnorm.runtime.batch import batch_job

    paths = batch_job.expand([images])
    batch.shared_model(run).predict(paths[0])  # TensorFlow finishes loading at the first call
    began = time.perf_counter()
    list(batch.score_each(batch.Request(run, out, maps=True), 0, paths))
    print(json.dumps(len(paths) / (time.perf_counter() - began)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=pathlib.Path, help="folders in the MVTec AD layout")
    parser.add_argument("--work", type=pathlib.Path, required=True, help="as for accuracy.py")
    parser.add_argument("--presets", nargs="+", default=["default", "anomalydino"], help="or the peers' names")
    parser.add_argument("--peers", help="as for accuracy.py")
    parser.add_argument("--images", type=int, default=32, help="test images of each set")
    args = parser.parse_args()
    for data in args.sets:
        with tempfile.TemporaryDirectory() as name:
            scratch, tests = pathlib.Path(name), sorted(data.glob("test/*/*"))
            common.link_all(random.Random(0).sample(tests, min(args.images, len(tests))), scratch / "test/some")
            (scratch / "train").symlink_to((data / "train").resolve())
            for method in args.presets:
                if method in common.PEERS:
                    figures = common.measure(*args.peers.split(), method, scratch, scratch / method).last_json()
                else:
                    run = args.work / f"{data.name}-{method}-0"
                    timed = common.measure(sys.executable, __file__, "--time", run, scratch / "test", scratch / method)
                    figures = {"images_per_s": round(timed.last_json(), 1), "peak_mib": timed.peak_mib}
                common.show("speed", set=data.name, method=method, **figures)


if __name__ == "__main__":
    time_scoring(*sys.argv[2:]) if sys.argv[1:2] == ["--time"] else main()
