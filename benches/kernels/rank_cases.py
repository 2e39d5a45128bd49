"""Measurements of distributed contraction. Each yields the rows of one table, the titles first."""

import json
import re
import statistics
import subprocess
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from harness import stored
from matplotlib import rc_context
from matplotlib.figure import Figure
from workloads import CONTRACTIONS, Sparse, eighths, graph

HERE = Path(__file__).parent
NETBED = HERE.parent.parent / "netbed"
Words = Sequence[Any]
Rows = Iterator[list[str]]


def run(command: Words) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done


def answer(command: Words) -> Any:
    return json.loads(run(command).stdout.splitlines()[-1])


def mpirun(ranks: int) -> Words:
    return ["mpirun", "-n", ranks, "--bind-to", *(["core"] if ranks <= 2 else ["none", "--oversubscribe"])]


def netbed(hosts: int, megabits: int) -> Words:
    return [NETBED, hosts, f"{megabits}mbit"]


@dataclass(frozen=True)
class Site:
    goalc: Path
    driver: Path
    folder: Path
    rounds: int
    plot: Path | None

    def file(self, name: str, tensor: Sparse, ending: str = "gtn") -> Path:
        archive, path = self.folder / f"{name}.npz", self.folder / f"{name}.{ending}"
        scipy.sparse.save_npz(
            archive, scipy.sparse.coo_array((tensor.values, tuple(tensor.indices)), tensor.shape), False
        )
        if path != archive:
            run([self.goalc, "convert", archive, "-o", path])
        return path

    def contract(self, einsum: str, a: Path, b: Path) -> Words:
        return [self.goalc, "contract", einsum, a, b, "--threads", 1, "--json"]

    def workload(self, name: str) -> Words:
        work = CONTRACTIONS[name]()
        return self.contract(work.einsum, self.file(f"{name}-a", work.a), self.file(f"{name}-b", work.b))

    def best(self, *commands: Words) -> list[float]:
        """The least seconds of computing of each command. They take turns, and must agree in their results."""
        turns = [[answer(command) for command in commands for _ in range(2)] for _ in range(self.rounds)]
        if (
            len({(one["outputs"]["result"]["nnz"], one["outputs"]["result"]["sum"]) for turn in turns for one in turn})
            > 1
        ):
            raise SystemExit(f"the results of {commands} differ")
        times = np.array([[one["seconds"]["compute"] for one in turn] for turn in turns])
        return [float(time) for time in times.reshape(self.rounds, -1, 2).min(axis=(0, 2))]


def side_by_side(command: Words) -> float:
    """The seconds of the slower of two separate jobs that run at once."""
    with ThreadPoolExecutor(2) as pool:
        return float(max(one["seconds"]["compute"] for one in pool.map(answer, [command, command])))


def speedup(site: Site) -> Rows:
    yield ["Workload", "1 rank, ms", "2 ranks, ms", "Speed", "Two separate jobs"]
    ratios = []
    for name in CONTRACTIONS:
        command = site.workload(name)
        one, two = site.best(command, [*mpirun(2), *command])
        ceiling = 2 * one / min(side_by_side(command) for _ in range(site.rounds))
        ratios.append(one / two)
        yield [name, f"{one * 1e3:.0f}", f"{two * 1e3:.0f}", f"{one / two:.2f}", f"{ceiling:.2f}"]
    yield ["Geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}", ""]


def peers(site: Site) -> Rows:
    yield ["Peer", "Ranks", "Its product, ms", "goalc, ms", "Speed"]
    command, matrix, combblas = site.workload("rmat"), site.file("rmat", graph(), "mtx"), site.folder / "combblas"
    if not combblas.exists():
        libraries = ["-lCombBLAS", "-lGraphGenlib", "-lUsortlib"]
        run(
            [
                "mpicxx",
                "-O3",
                "-march=native",
                "-w",
                "-I/usr/include/CombBLAS",
                HERE / "combblas_peer.cpp",
                "-o",
                combblas,
                *libraries,
            ]
        )
    petsc: Words = ["/usr/bin/python3", HERE / "petsc_peer.py", matrix.with_suffix(".npz")]
    runs: list[tuple[str, int, Words]] = [("PETSc", 1, petsc), ("PETSc", 2, petsc), ("CombBLAS", 1, [combblas, matrix])]
    for name, ranks, peer in runs:
        theirs, (ours,) = answer([*mpirun(ranks), *peer]), site.best([*mpirun(ranks), *command])
        if theirs["nnz"] != answer(command)["outputs"]["result"]["nnz"]:
            raise SystemExit(f"the result of {name} differs")
        yield [
            name,
            str(ranks),
            f"{theirs['seconds'] * 1e3:.0f}",
            f"{ours * 1e3:.0f}",
            f"{theirs['seconds'] / ours:.2f}",
        ]


def peak_mebibytes(site: Site, ranks: int, command: Words) -> float:
    log = site.folder / "peaks"
    log.write_text("")
    run([*mpirun(ranks), "/usr/bin/time", "--append", "--output", log, "--format", "%M", *command])
    return max(map(int, log.read_text().split())) / 1024


def memory(site: Site) -> Rows:
    yield ["Workload", "1 rank, MiB", "Fullest of 8, MiB", "Share"]
    tiny = site.file("tiny", graph(scale=2, degree=1))
    idle = {ranks: peak_mebibytes(site, ranks, site.contract("ij,jk->ik", tiny, tiny)) for ranks in (1, 8)}
    for name in ("skew1", "rmat"):
        command = site.workload(name)
        one, eight = (peak_mebibytes(site, ranks, command) - idle[ranks] for ranks in (1, 8))
        yield [name, f"{one:.0f}", f"{eight:.0f}", f"{eight / one:.2f}"]


def traffic(site: Site) -> Rows:
    yield ["Workload", "Ranks", "Division", "Sent, MB", "Share of SUMMA's", "Busiest rank"]
    for name, cut in [("rmat", [[0, 1], [0, 1]]), ("dlpno", [[0, 2], [2, 0]])]:
        work = CONTRACTIONS[name]()
        plain_bytes = sum(tensor.values.size * (4 * len(tensor.shape) + 8) for tensor in (work.a, work.b))
        for side in (2, 3):
            with ExitStack() as stack:
                job = {"task": "distribute", "einsum": work.einsum, "side": side, "cut": cut}
                found = answer(
                    [site.driver, json.dumps(job | {"a": stored(stack, work.a), "b": stored(stack, work.b)})]
                )
            share, balance = (
                found["bytes"] / ((side - 1) * plain_bytes),
                max(found["work"]) / statistics.mean(found["work"]),
            )
            division = re.sub("^product on |:.*", "", found["step"])
            yield [name, str(side * side), division, f"{found['bytes'] / 1e6:.2f}", f"{share:.2f}", f"{balance:.2f}"]


def passes(site: Site) -> Rows:
    yield ["Workload", "Hosts", "Mbit/s", "--no-optimize, ms", "Optimised, ms", "Speed"]
    matrix, features, program = graph(scale=13, degree=200), site.folder / "features.npy", site.folder / "batch.ein"
    np.save(features, eighths(np.random.default_rng(1), (4 * matrix.shape[1], 32)))
    program.write_text(f"result[i,f] = A[i,k] * X[k in 0..{matrix.shape[1]}, f]\n")
    batch = [site.goalc, "eval", program, f"A={site.file('batch', matrix)}", f"X={features}", "--threads", 1, "--json"]
    for name, command in {"batch": batch, "rmat": site.workload("rmat")}.items():
        plain, optimised = site.best([*netbed(4, 50), *command, "--no-optimize"], [*netbed(4, 50), *command])
        yield [name, "4", "50", f"{plain * 1e3:.0f}", f"{optimised * 1e3:.0f}", f"{plain / optimised:.2f}"]


def overlap(site: Site) -> Rows:
    yield ["Workload", "Mbit/s", "Computing alone, ms", "Sending alone, ms", "Both, ms", "Over the longer"]
    for name in ("rmat", "skew1"):
        command = site.workload(name)
        bits = 8 * answer([*netbed(2, 10_000), *command])["bytes_sent"] / 2
        megabits = round(bits / site.best([*netbed(2, 10_000), *command])[0] / 1e6)
        computing, both = site.best([*netbed(2, 10_000), *command], [*netbed(2, megabits), *command])
        sending = bits / (megabits * 1e6)
        yield [
            name,
            str(megabits),
            *(f"{time * 1e3:.0f}" for time in (computing, sending, both)),
            f"{both / max(computing, sending):.2f}",
        ]


def simulated(site: Site, launcher: Words, command: Words, *machine: Any) -> float:
    """The seconds of all the schedules that a command writes, one after another."""
    folder = site.folder / "schedules"
    for old in folder.glob("*.goal"):
        old.unlink()
    run([*launcher, *command, "--emit-goal", folder])
    return float(
        sum(answer([site.goalc, "simulate", file, "--json", *machine])["finish"] for file in folder.glob("*.goal"))
        / 1e9
    )


def simulator(site: Site) -> Rows:
    yield ["Workload", "Hosts", "Mbit/s", "Measured, ms", "Simulated, ms", "Ratio"]
    machine = site.folder / "netbed.toml"
    machine.write_text("[network]\nlatency = 50000\noverhead = 10000\ngap_per_byte = 400\nburst = 65536\n")
    for name, hosts in [("rmat", 2), ("rmat", 4), ("rmat", 8), ("dlpno", 4)]:
        command = site.workload(name)
        (measured,), predicted = (
            site.best([*netbed(hosts, 20), *command]),
            simulated(site, netbed(hosts, 20), command, "--machine", machine),
        )
        yield [name, str(hosts), "20", f"{measured * 1e3:.0f}", f"{predicted * 1e3:.0f}", f"{predicted / measured:.2f}"]


def projected(site: Site, command: Words, ranks: int) -> float:
    # The kernels' costs are measured, and a first run would pay for pages that a virtual machine is slow to give.
    run(command)
    return simulated(site, [], [*command, "--plan-ranks", ranks])


def scaling(site: Site) -> Rows:
    counts = [4**power for power in range(7)]
    yield ["Simulated ms on ranks", *map(str, counts)]
    figure = Figure(figsize=(6.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for name in ("rmat", "skew1"):
        command = site.workload(name)
        times = [min(projected(site, command, count) for _ in range(site.rounds)) for count in counts]
        axes.loglog(counts, [times[0] / time for time in times], marker="o", label=name, base=2)
        yield [name, *(f"{time * 1e3:.3g}" for time in times)]
    axes.loglog(counts, counts, color="grey", linestyle=":", label="ideal", base=2)
    axes.set(xlabel="Ranks, one a host", ylabel="Speed over one rank", title="Simulated, not measured: 10 µs, 1 GB/s")
    axes.set_xticks(counts, map(str, counts))
    axes.set_yticks(counts, map(str, counts))
    axes.legend()
    if site.plot:
        with rc_context({"svg.fonttype": "none", "svg.hashsalt": "goalc"}):
            figure.savefig(site.plot, metadata={"Date": None})


CASES: dict[str, Callable[[Site], Rows]] = {
    case.__name__: case for case in (speedup, peers, memory, traffic, passes, overlap, simulator, scaling)
}
