"""Distributed programs on a network of namespaces, and forecasts for ranks that are not at hand."""

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from rank_site import INTEGRALS, ROOT, Rows, Site, Words, answer, blocks, pattern, run
from workloads import eighths, graph

HOSTS = 8
MEGABITS = 50


def network(site: Site) -> Rows:
    yield ["Workload", "--no-optimize, ms", "Optimised, ms", "Speed", "Forecast, ms", "Over measured"]
    machine, dense = site.folder / "netbed.toml", site.array("dense", pattern(1000))
    netbed = [ROOT / "tools/netbed", HOSTS, f"{MEGABITS}mbit"]
    run([*netbed, site.goalc, "calibrate", "-o", machine])
    edges, features = site.file("rmat", graph()), eighths(np.random.default_rng(1), (1 << 15, 32))
    blocked = site.listed("blocks", blocks([23], 87, 0.2)[2])
    workloads: dict[str, Words] = {
        "Dense": site.contract("ij,jk->ik", dense, dense),
        "rmat": site.workload("rmat"),
        "Sparse times dense": site.contract("ij,jk->ik", edges, site.array("features", features)),
        "Block-sparse": site.contract("ij,jk->ik", blocked, blocked),
        "CCSD step": site.coupled_cluster("rccsd", 6, 36),
    }
    for name, words in workloads.items():
        command = [*words, "--machine", machine]
        launched = [*netbed, *command]
        plain, optimised = site.best([*launched, "--no-optimize"], launched, field="first_run")
        forecast = answer([*command, "--plan-ranks", HOSTS])["seconds"]["forecast"]
        times = [f"{time * 1e3:.0f}" for time in (plain, optimised, forecast)]
        yield [name, *times[:2], f"{plain / optimised:.2f}", times[2], f"{forecast / optimised:.2f}"]


def scaling(site: Site) -> Rows:
    counts = [1, 16, 256, 4096]
    yield ["Simulated seconds on ranks", *map(str, counts), "Efficiency"]
    # Every rank visits every pair of tiles, which would take this forecast hours, so the symmetries are not declared.
    text, program = (ROOT / "examples/coupled_cluster/rccsd.ein").read_text(), site.folder / "rccsd.ein"
    program.write_text("".join(line for line in text.splitlines(True) if not line.startswith("symmetry")))
    workloads: dict[str, Words] = {}
    for extents in {"o": "100", "v": "800"}, {"o": "160", "v": "1280"}:
        shapes = [f"--shape={name}={','.join(extents[own] for own in modes)}" for name, (modes, _) in INTEGRALS.items()]
        name = f"CCSD step, {extents['o']} and {extents['v']} orbitals"
        workloads[name] = [program, *shapes, "--output=t1new", "--output=t2new"]
    edges, square = site.file("large", graph(scale=20, degree=16)), site.folder / "square.ein"
    square.write_text("C[i,k] = A[i,j] * A[j,k]\n")
    workloads["rmat of 2²⁰ vertices, squared"] = [square, f"A={edges}"]
    figure = Figure(figsize=(6.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, words in workloads.items():
        times = [answer([site.goalc, "plan", *words, "--plan-ranks", n, "--json"])["forecast_seconds"] for n in counts]
        axes.loglog(counts, [times[0] / time for time in times], marker="o", label=name, base=2)
        yield [name, *(f"{time:.3g}" for time in times), f"{times[0] / times[-1] / counts[-1]:.2f}"]
    axes.loglog(counts, counts, color="grey", linestyle=":", label="ideal", base=2)
    axes.set(xlabel="Ranks, one a host", ylabel="Speed over one rank", title="Simulated, not measured: 10 µs, 1 GB/s")
    axes.set_xticks(counts, map(str, counts))
    axes.set_yticks(counts, map(str, counts))
    axes.legend()
    if site.plot:
        with rc_context({"svg.fonttype": "none", "svg.hashsalt": "goalc"}):
            figure.savefig(site.plot, metadata={"Date": None})
