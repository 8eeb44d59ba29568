"""Running the product and measuring it."""

import contextlib
import dataclasses
import json
import os
import pathlib
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

OFFNORM = (sys.executable, "-m", "offnorm.pipeline")
os.environ.setdefault("NO_GCE_CHECK", "true")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


@dataclasses.dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mib: int  # of the largest process
    output: str

    def last_json(self) -> Any:
        return json.loads(self.output.strip().splitlines()[-1])


def measure(*command: object) -> Measured:
    began = time.perf_counter()
    process = subprocess.Popen([str(part) for part in command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert process.stdout is not None
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{output[-3000:]}")
    return Measured(round(time.perf_counter() - began, 2), usage.ru_maxrss // 1024, output)


def sets(assignments: Sequence[str]) -> list[str]:
    return [part for assignment in assignments for part in ("--set", assignment)]


def link_all(paths: Sequence[pathlib.Path], folder: pathlib.Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        with contextlib.suppress(FileExistsError):
            (folder / f"{path.parent.name}-{path.name}").symlink_to(path.resolve())


def show(name: str, **figures: object) -> None:
    print(json.dumps({"benchmark": name, **figures}), flush=True)
