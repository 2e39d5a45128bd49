"""Processes that share the GPU: the time of an allreduce, and what distributed programs copy."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import cupy as cp
from library import ROUNDS, milliseconds

TITLES = ["Ranks", "MiB", "Mapped, ms", "Through the host, ms", "One sum in one process, ms"]
COPY_TITLES = ["Program", "Run", "To the GPU, MB", "From it, MB", "Between its buffers, MB"]
MAY_RUN = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def allreduce(command: Path, ranks: int, count: int, *options: str) -> float:
    line = f"run allreduce/ring -D n={count} --device cuda --repeat {ROUNDS} --json"
    launched = ["mpirun", "--oversubscribe", "-n", str(ranks), str(command), *line.split(), *options]
    report = json.loads(subprocess.check_output(launched, env=os.environ | MAY_RUN))
    if not report["verified"]:
        raise SystemExit("the allreduce gave wrong data")
    return 1e3 * float(report["seconds"])


def rows(command: Path) -> Iterator[list[str | float]]:
    for ranks, mebibytes in (2, 128), (2, 1), (4, 128):
        count = mebibytes << 17
        x, y = cp.random.random((2, count))
        mapped, staged = (allreduce(command, ranks, count, *options) for options in ([], ["--no-shared-memory"]))
        yield [str(ranks), str(mebibytes), mapped, staged, milliseconds(lambda x=x, y=y: x + y)]  # type: ignore[misc]


def copy_rows() -> list[list[str | float]]:
    launched = ["mpirun", "--oversubscribe", "-n", "2", sys.executable, str(Path(__file__).with_name("copies.py"))]
    return list(json.loads(subprocess.check_output(launched, env=os.environ | MAY_RUN).splitlines()[-1]))
