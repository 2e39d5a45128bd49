"""Runs each job at the size of its benchmark and at about ten times that, and prints how time and memory grow."""

import argparse
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import workloads
from rank_site import Site, Words, run
from report import table
from workloads import Contraction, squared


@dataclass(frozen=True)
class Job:
    command: Words
    # From the command's JSON: the work that the job needs, and the data that it must hold.
    needs: Callable[[Any], tuple[float, float]]


def contraction(work: Contraction, site: Site, *options: Any) -> Job:
    command = site.contract(work.einsum, site.file("a", work.a), site.file("b", work.b))
    given = work.a.values.size + work.b.values.size
    return Job([*command, *options], lambda done: (done["multiply_adds"], given + done["outputs"]["result"]["nnz"]))


def events(einsum: str, draws: int, site: Site, times: int) -> Job:
    (first, *others), powers = workloads.EVENTS
    return contraction(squared(einsum, workloads.skewed(1, (times * first, *others), powers, times * draws)), site)


def hyper(site: Site, times: int) -> Job:
    tensor = workloads.skewed(3, (times * 10**6,) * 3, (0.5,) * 3, times * 10**6)
    return contraction(squared("abk,cdk->abcd", tensor), site)


def dlpno(site: Site, times: int) -> Job:
    a = workloads.banded(4, (48 * times, 200 * times, 500 * times), (9, 44))
    b = workloads.banded(5, (200 * times, 200 * times, 500 * times), (44, 44))
    return contraction(Contraction("imk,nlk->imnl", a, b), site)


def rmat(ranks: int, site: Site, times: int) -> Job:
    graph = workloads.graph() if times == 1 else workloads.graph(17, 7)
    return contraction(squared("ik,kj->ij", graph), site, "--ranks", ranks)


def triplets(side: int, ending: str, site: Site, times: int) -> Job:
    mesh = workloads.mesh(round(side * times ** (1 / 3)))
    entries = mesh.values.size
    return Job([site.goalc, "info", site.file("mesh", mesh, ending), "--json"], lambda _: (entries, entries))


def schedule(action: str, site: Site, times: int) -> Job:
    options = ["allreduce/ring", "--ranks", round(128 * times**0.5), "-D", "n=1000000", "--json"]
    operations = json.loads(run([site.goalc, "check", *options]).stdout)["operations"]
    return Job([site.goalc, action, *options], lambda _: (operations, operations))


def statements(site: Site, times: int) -> Job:
    count, program, matrix = 900 * times, site.folder / "long.ein", site.folder / "A.npy"
    np.save(matrix, np.eye(8))
    lines = (f"X{step + 1}[i,k] = X{step}[i,j] * A[j,k] + A[i,k]\n" for step in range(count))
    program.write_text("X0[i,j] = A[i,j]\n" + "".join(lines))
    return Job([site.goalc, "eval", program, f"A={matrix}", "--threads", 1, "--json"], lambda _: (count, count))


JOBS: dict[str, Callable[[Site, int], Job]] = {
    "skew1": partial(events, "kabc,kdef->abcdef", 200_000),
    "skew2": partial(events, "klab,klcd->abcd", 2_500_000),
    "hyper": hyper,
    "dlpno": dlpno,
    "rmat": partial(rmat, 1),
    "rmat-4-ranks": partial(rmat, 4),
    "assemble": partial(triplets, 68, "npz"),
    "read": partial(triplets, 56, "mtx"),
    **{action: partial(schedule, action) for action in ("check", "optimize", "simulate")},
    "statements": statements,
}


def measured(site: Site, job: Job) -> list[float]:
    """The work, the seconds in user mode, the data and the peak resident MiB."""
    done = run(["/usr/bin/time", "--output", site.folder / "usage", "--format", "%U %M", *job.command])
    (work, data), (seconds, peak) = job.needs(json.loads(done.stdout)), (site.folder / "usage").read_text().split()
    return [work, float(seconds), data, int(peak) / 1024]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/compare growth", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)}; all by default")
    parser.add_argument("--goalc", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.jobs if name not in JOBS]:
        parser.error(f"unknown job {unknown[0]}: choose from {', '.join(JOBS)}")

    rows = []
    for name in arguments.jobs or JOBS:
        with tempfile.TemporaryDirectory() as folder:
            site = Site(arguments.goalc, Path(), Path(folder), 1, None)
            small, large = (measured(site, JOBS[name](site, times)) for times in (1, 10))
        growth = (f"{after / max(before, 0.01):.1f}" for before, after in zip(small, large, strict=True))
        rows.append([name, f"{large[1]:.1f}", f"{large[3]:.0f}", *growth])
    print(table(["Job", "Seconds", "MiB", "Work grew", "Time grew", "Data grew", "Memory grew"], rows), end="")


if __name__ == "__main__":
    main()
