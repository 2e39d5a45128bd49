"""Times contestants in turns, so that whatever disturbs the machine disturbs them alike, and compares their results."""

import json
import math
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import scipy.sparse
from workloads import Array, Sparse


@dataclass(frozen=True)
class Digest:
    nnz: int
    checksum: float
    peak_bytes: int | None = None


class Contestant(Protocol):
    def time(self) -> float: ...
    def digest(self) -> Digest: ...


class Peer:
    """A function of this process that returns a dense array, a SciPy sparse one, or indices and values."""

    def __init__(self, run: Callable[[], Any]) -> None:
        self.run = run
        self.result: Any = None

    def time(self) -> float:
        self.result = None
        start = time.perf_counter()
        self.result = self.run()
        return time.perf_counter() - start

    def digest(self) -> Digest:
        result, self.result = self.result, None
        if not isinstance(result, tuple):
            entries = scipy.sparse.coo_array(result)
            result = entries.coords, entries.data
        indices, values = result
        weights = np.zeros(values.size, np.int64)
        for mode in indices:
            weights = (weights * 31 + mode) % 1009
        return Digest(int(np.count_nonzero(values)), float(weights @ values))


class Goalc:
    """A process of `benches/arrays.rs`, which lives until `stack` closes."""

    def __init__(self, stack: ExitStack, driver: Path, job: Mapping[str, Any], threads: int) -> None:
        self.process = stack.enter_context(
            subprocess.Popen(
                [driver, json.dumps(job)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | {"RAYON_NUM_THREADS": str(threads)},
            )
        )

    def ask(self, request: str) -> Any:
        assert self.process.stdin and self.process.stdout
        print(request, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def time(self) -> float:
        return float(self.ask("time"))

    def digest(self) -> Digest:
        return Digest(**self.ask("check"))


def stored(stack: ExitStack, tensor: Sparse | Array) -> dict[str, Any]:
    """Writes the files from which goalc's side loads a tensor."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    indices, values = (tensor.indices, tensor.values) if isinstance(tensor, Sparse) else ([], tensor)
    for name, array in [*enumerate(indices), ("values", values)]:
        array.tofile(folder / str(name))
    paths = [str(folder / str(mode)) for mode in range(len(indices))]
    return {"shape": tensor.shape, "indices": paths, "values": str(folder / "values")}


def race(contestants: Mapping[str, Contestant], rounds: int) -> dict[str, Any]:
    """The best seconds of each contestant, and the first one's nonzeros and peak memory. All results must agree."""
    seconds = {name: math.inf for name in contestants}
    for _ in range(rounds):
        for name, contestant in contestants.items():
            # The second run finds the pages that the first has freed, which a virtual machine gives faster.
            seconds[name] = min(seconds[name], contestant.time(), contestant.time())
    digests = {name: contestant.digest() for name, contestant in contestants.items()}
    first = next(iter(digests.values()))
    for name, digest in digests.items():
        if digest.nnz != first.nnz or not math.isclose(digest.checksum, first.checksum, rel_tol=1e-10):
            raise SystemExit(f"the result of {name} differs: {digests}")
    return {"seconds": seconds, "nnz": first.nnz, "peak_bytes": first.peak_bytes}
