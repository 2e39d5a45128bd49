#!/usr/bin/env python3
"""Checks `--memory` on seeded random programs over hubs, bands and blocks, and prints the worst ratios.

Each job first runs without a limit, and then
- at 1.5 times the peak resident memory that it took, where it must not be refused;
- at a random limit of 100 MiB or more below that, where it may be refused;
- at the limit that such a refusal advises, where it must not be.
No run may pass a limit of 100 MiB or more, and all must give the same results. The exit status is 1 if any promise is broken.

The limit is each rank's: ranks that are threads of one process may take that many times as much together.
It needs NumPy, SciPy and GNU time.
"""

import argparse
import json
import math
import re
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

MIB = 1 << 20
SMALLEST_PROMISED = 100 * MIB
LONGEST_RUN_SECONDS = 600
UNITS = {"KiB": 1 << 10, "MiB": MIB, "GiB": 1 << 30, "TiB": 1 << 40}

# `A` and `B` are sparse and square, `x` is a vector, and `U` has 24 columns.
PROGRAMS = [
    "R[i,k] = A[i,j] * B[j,k]",
    "P[i,k] = A[i,j] * A[j,k]\nR = tanh(P[i,k])",
    "R[i,j] = A[i,j] * A[i,k] * A[k,j]",
    "P[i,k] = A[i,j] * B[k,j]\nR[i] = abs(P[i,k]) * x[k]",
    "P[i,k] = A[i,j] * B[j,k]\nR[i,k] = P[i,k] + 2 * A[k,i]",
    "P[i,k] = A[i,j] * A[j,k]\nR[i,f] = sqrt(P[i,k]) * U[k,f]",
    "P[i,k] = A[i,j] * B[j,k]\nR[k] = tanh(P[i,k]) * tanh(P[i,k])",
    "P[i,k] = A[i,j] * A[j,k]\nR[i,k] = tanh(P[i,k]) * x[i]",
    "G[i,j] = U[i in 0..4000,f] * U[j in 0..4000,f]\nR[i] = tanh(G[i,j])",
    "R[i,j] = x[i in 0..3500] * x[j in 0..3500]",
]

Indices = tuple[NDArray[np.int64], NDArray[np.int64]]


def hubs(rng: np.random.Generator, n: int, entries: float) -> Indices:
    """Scattered entries, and a few full-ish rows and columns, whose square has about so many entries."""
    count = int(rng.integers(1, 4))
    degree = min(n, int(math.sqrt(entries / count)))
    rows, columns = [rng.integers(n, size=2 * n)], [rng.integers(n, size=2 * n)]
    for hub in range(count):
        # Neighbours that lie side by side all fall in one block of a loop.
        neighbours = rng.choice(n, degree, replace=False) if rng.random() < 0.5 else np.arange(degree)
        rows += [neighbours, np.full(degree, 7 + hub)]
        columns += [np.full(degree, 7 + hub), neighbours]
    return np.concatenate(rows), np.concatenate(columns)


def band(rng: np.random.Generator, n: int, entries: float) -> Indices:
    """A fifth of the places near the diagonal."""
    half_width = max(2, int(entries / n / 4))
    rows = rng.integers(n, size=int(0.4 * half_width * n))
    return rows, (rows + rng.integers(-half_width, half_width + 1, size=len(rows))) % n


def blocks(rng: np.random.Generator, n: int, entries: float) -> Indices:
    """A fifth of the places in blocks along the diagonal."""
    side = max(2, int(entries / n))
    rows = rng.integers(n, size=int(0.2 * side * n))
    return rows, np.minimum(rows // side * side + rng.integers(side, size=len(rows)), n - 1)


@dataclass
class Run:
    peak: float
    """Resident bytes for each rank."""
    seconds: float
    output: str
    refusal: str | None

    def norm(self) -> float:
        return float(json.loads(self.output)["outputs"]["R"]["norm"])


@dataclass
class Job:
    folder: Path
    goalc: list[str]
    options: list[str]
    ranks: int
    launcher: list[str]
    description: str

    def run(self, limit: int | None) -> Run:
        peaks = self.folder / "peaks"
        peaks.unlink(missing_ok=True)
        launch = [*self.launcher, "-n", str(self.ranks)] if self.launcher else []
        command = [*launch, "/usr/bin/time", "--quiet", "-f", "%M", "-a", "-o", str(peaks), *self.goalc]
        command += ["eval", "p.ein", "--inputs", ".", "--json", *self.options]
        command += [] if self.launcher else ["--ranks", str(self.ranks)]
        command += [] if limit is None else ["--memory", str(limit)]
        start = time.perf_counter()
        done = subprocess.run(
            ["timeout", str(LONGEST_RUN_SECONDS), *command],
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=False,
        )
        seconds = time.perf_counter() - start
        if done.returncode != 0 and "memory" not in done.stderr:
            sys.exit(f"{self.description}: {shlex.join(command)} failed:\n{done.stderr}")
        peak = max(map(int, peaks.read_text().split()), default=0) * 1024 / (1 if self.launcher else self.ranks)
        return Run(peak, seconds, done.stdout, done.stderr.strip() if done.returncode else None)


def make_job(seed: int, folder: Path, arguments: argparse.Namespace) -> Job:
    rng = np.random.default_rng(seed)
    structure = [hubs, band, blocks][seed % 3]
    ranks, threads = int(rng.choice([1, 1, 1, 2, 3, 4])), int(rng.choice([1, 2, 3, 8, 16]))
    n = int(rng.integers(40_000, 200_000))
    entries = rng.uniform(0.4, 1.6) * arguments.entries * math.sqrt(ranks)
    for name in "AB":
        rows, columns = structure(rng, n, entries)
        matrix = sp.coo_array((rng.uniform(0.5, 1, len(rows)), (rows, columns)), shape=(n, n))
        sp.save_npz(folder / f"{name}.npz", matrix.tocsr() if rng.random() < 0.5 else matrix, compressed=False)
    form = str(rng.choice(["npz", "gtn", "gtn", "mtx"]))
    for name in "AB" if form != "npz" else "":
        convert = [*arguments.goalc, "convert", f"{name}.npz", "-o", f"{name}.{form}"]
        subprocess.run(convert, cwd=folder, check=True, capture_output=True)
        (folder / f"{name}.npz").unlink()
    np.save(folder / "x.npy", rng.random(n))
    np.save(folder / "U.npy", rng.random((n, 24)))
    program = PROGRAMS[seed % len(PROGRAMS)]
    (folder / "p.ein").write_text(program + "\n")
    extras = [[], [], ["--repeat", "1"], ["--output", "R=out.gtn"], ["--output", "R=out.tns"]]
    options = ["--threads", str(threads), *extras[int(rng.integers(len(extras)))]]
    launcher = arguments.launcher if ranks > 1 else []
    text = program.replace("\n", "; ")
    description = f"seed {seed}: {text} on {structure.__name__} in .{form}, {ranks} ranks, {' '.join(options)}"
    return Job(folder, arguments.goalc, options, ranks, launcher, description)


@dataclass
class Findings:
    peaks: list[tuple[float, str]] = field(default_factory=list)
    slowdowns: list[tuple[float, str]] = field(default_factory=list)
    advice: list[tuple[float, str]] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)

    def check(self, job: Job, free: Run, limit: int, must_run: bool) -> Run:
        run, place = job.run(limit), f"{job.description}, under {limit / MIB:.0f} MiB"
        outcome = "refused" if run.refusal else "ran"
        print(
            f"    under {limit / MIB:4.0f} MiB: {outcome} at {run.peak / MIB:.0f} MiB in {run.seconds:.1f} s",
            flush=True,
        )
        if limit >= SMALLEST_PROMISED:
            self.peaks.append((run.peak / limit, place))
            if run.peak > limit:
                self.broken.append(f"{place}: took {run.peak / MIB:.0f} MiB")
        if run.refusal is None:
            self.slowdowns.append((run.seconds / free.seconds, place))
            if not math.isclose(run.norm(), free.norm(), rel_tol=1e-9):
                self.broken.append(f"{place}: the norm is {run.norm()}, not {free.norm()}")
        elif must_run:
            self.broken.append(f"{place}: {run.refusal}")
        return run


def examine(seed: int, job: Job, findings: Findings) -> None:
    free = job.run(None)
    if free.refusal:
        sys.exit(f"{job.description} does not fit this machine: {free.refusal}")
    print(f"{job.description}\n    no limit: {free.peak / MIB:.0f} MiB in {free.seconds:.1f} s", flush=True)
    findings.check(job, free, int(1.5 * free.peak), must_run=True)
    tight = max(SMALLEST_PROMISED, int(np.random.default_rng(seed).uniform(0.2, 1) * free.peak))
    refusal = findings.check(job, free, tight, must_run=False).refusal
    if advised := re.search(r"a limit of (\d+)(\w+) would do", refusal or ""):
        limit = int(advised[1]) * UNITS[advised[2]]
        findings.advice.append((limit / free.peak, job.description))
        findings.check(job, free, limit, must_run=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("goalc", type=lambda path: [str(Path(path).resolve())], help="the command to measure")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(60), help="the jobs to run")
    parser.add_argument("--entries", type=float, default=8e6, help="about the entries of a product of two inputs")
    parser.add_argument("--launcher", type=shlex.split, default=[], help="such as `mpirun`, for ranks as processes")
    arguments, findings = parser.parse_args(), Findings()
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as folder:
            examine(seed, make_job(seed, Path(folder), arguments), findings)
    for title, ratios in [
        ("peak resident memory over the limit", findings.peaks),
        ("time over that without a limit", findings.slowdowns),
        ("advised limit over the peak without one", findings.advice),
    ]:
        print(f"\nWorst {title}, of {len(ratios)}:")
        for ratio, place in sorted(ratios, reverse=True)[:3]:
            print(f"  {ratio:.2f}  {place}")
    print(f"\nBroken promises: {len(findings.broken)}", *findings.broken, sep="\n")
    sys.exit(bool(findings.broken))


if __name__ == "__main__":
    main()
