"""Distributed contraction on one host. Each case yields the rows of one table, the titles first."""

import json
import re
import resource
import statistics
from contextlib import ExitStack

import numpy as np
from harness import stored
from rank_site import Rows, Site, Words, answer, mpirun, pattern, run, side_by_side
from workloads import CONTRACTIONS, graph


def gains(site: Site, command: Words, field: str) -> list[float]:
    """The seconds on one rank and on two, what the second gains, and what two separate jobs do."""
    one, two = site.best(command, [*mpirun(2), *command], field=field)
    return [one, two, one / two, 2 * one / min(side_by_side(command, field) for _ in range(site.rounds))]


def gain_row(name: str, figures: list[float]) -> list[str]:
    one, two, speed, ceiling = figures
    return [name, f"{one * 1e3:.0f}", f"{two * 1e3:.0f}", *(f"{x:.2f}" for x in (speed, ceiling, speed / ceiling))]


GAIN_TITLES = ["Workload", "1 rank, ms", "2 ranks, ms", "Speed", "Two separate jobs", "Share of that"]


def speedup(site: Site) -> Rows:
    yield GAIN_TITLES
    figures = {name: gains(site, site.workload(name), "compute") for name in CONTRACTIONS}
    yield from (gain_row(*item) for item in figures.items())
    yield gain_row("Geometric mean", [statistics.geometric_mean(all) for all in zip(*figures.values(), strict=True)])


def chemistry(site: Site) -> Rows:
    yield GAIN_TITLES
    for occupied, virtual in [(13, 86), (24, 56)]:
        step = [*site.coupled_cluster("rccsd", occupied, virtual), "--repeat", 3]
        yield gain_row(f"Closed-shell step, {occupied} and {virtual}", gains(site, step, "repeat"))
    for occupied, virtual, limit in [(13, 56, "256MiB"), (8, 86, "4GiB")]:
        triples = [*site.coupled_cluster("triples", occupied, virtual), "--memory", limit]
        yield gain_row(f"(T), {occupied} and {virtual}, {limit}", gains(site, triples, "first_run"))


def processor_seconds(command: Words) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def overhead(site: Site) -> Rows:
    titles = ["Product", "Rounds", "Of a repeat", "64 threads, ms", "256 threads, ms", "Growth"]
    yield [*titles, "Bytes of 31 ranks over 32"]
    rng, small = np.random.default_rng(0), site.file("small", graph(scale=11, degree=8))
    large, dense = site.file("rmat", graph()), site.array("dense", pattern(1200))
    products = {
        "Sparse": [(small, small), (large, large)],
        "Sparse times dense": [
            (small, site.array("few", rng.random((1 << 11, 32)))),
            (large, site.array("many", rng.random((1 << 15, 64)))),
        ],
        "Dense": [(site.array("little", pattern(300)),) * 2, (dense, dense)],
    }
    for name, pairs in products.items():
        brief, long = (site.contract("ij,jk->ik", *pair) for pair in pairs)
        few, many = (min(processor_seconds([*brief, "--ranks", n]) for _ in range(site.rounds)) for n in (64, 256))
        prime, power = (answer([*long, "--ranks", ranks, "--repeat", 1]) for ranks in (31, 32))
        rounds = [str(max(prime[field], power[field])) for field in ("control_rounds", "control_rounds_by_repeat")]
        ratios = [many / few, prime["bytes_sent"] / power["bytes_sent"]]
        yield [name, *rounds, f"{few * 1e3:.0f}", f"{many * 1e3:.0f}", *(f"{ratio:.2f}" for ratio in ratios)]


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
