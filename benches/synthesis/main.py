"""Measures synthesised schedules, and prints Markdown tables.

bounds    their predicted times over the bounds, and the processor time that making them takes
library   their predicted times over those of the best library schedule, from 8 B up
large     the same as `bounds` for a torus of 1,024 ranks, and for networks that are not in the corpus
emulated  real runs on tools/netgraph, beside the prediction and MPI; it needs root, iproute2 and Open MPI
"""

import argparse
import csv
import json
import os
import random
import re
import resource
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
COLLECTIVES = ["allgather", "reduce_scatter", "allreduce", "bcast", "reduce", "alltoall"]
# Doubles in 64 MB.
LARGE_COUNT = 8_000_000
# Mbit/s on netgraph for each GB/s of a file, and doubles in a rank's block. Two cores can then forward all links' bytes.
EMULATED = {
    "torus-3x3": (0.5, 131_072),
    "dgx1": (0.5, 131_072),
    "dgx1-broken": (0.5, 131_072),
    "tree-uneven": (4, 131_072),
}
WITH_PRELOAD = ["torus-3x3", "dgx1"]


@dataclass
class Bench:
    build: Path
    corpus: Path
    scratch: Path
    only: str

    def goalc(self, *words: object, launcher: tuple[object, ...] = ()) -> Any:
        return json.loads(output_of(*launcher, self.build / "goalc", *words, "--json"))

    def synthesize(self, collective: str, machine: Path, count: int) -> tuple[Any, float]:
        """The report, and the seconds of processor time, which include the proof and writing the file."""
        before = processor_seconds()
        target = self.scratch / "made.goal"
        report = self.goalc("synthesize", collective, "--machine", machine, "-D", f"n={count}", "-o", target)
        return report, processor_seconds() - before

    def networks(self) -> list[dict[str, str]]:
        with open(self.corpus / "bounds.tsv", encoding="utf-8") as table:
            return [row for row in csv.DictReader(table, delimiter="\t") if self.only in row["file"]]


def output_of(*words: object) -> str:
    return subprocess.run(
        [str(word) for word in words], check=True, stdout=subprocess.PIPE, text=True, timeout=600
    ).stdout


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def print_row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def print_titles(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")


def bounds(bench: Bench) -> None:
    print_titles("Network", "Ranks", "Bounds equal", "Allgather / bound", "Seconds", "Bcast / bound", "Seconds")
    for network in bench.networks():
        machine, ranks = bench.corpus / network["file"], int(network["ranks"])
        gathered, gather_seconds = bench.synthesize("allgather", machine, LARGE_COUNT)
        sent, send_seconds = bench.synthesize("bcast", machine, LARGE_COUNT)
        found = [gathered["bound"] / ranks, sent["bound"]]
        listed = [float(network[column]) * 8 * LARGE_COUNT / 1e3 for column in list(network)[-2:]]
        are_equal = all(abs(ours / theirs - 1) < 1e-5 for ours, theirs in zip(found, listed, strict=True))
        ratios = [report["finish"] / report["bound"] for report in (gathered, sent)]
        print_row(machine.stem, ranks, are_equal, ratios[0], gather_seconds, ratios[1], send_seconds)


def library(bench: Bench) -> None:
    counts = [1, 1024, 131_072]
    print("The worst ratio over all networks of up to 32 ranks.\n")
    print_titles("Collective", *(f"{8 * count} B" for count in counts))
    machines = [bench.corpus / network["file"] for network in bench.networks() if int(network["ranks"]) <= 32]

    def ratio(collective: str, machine: Path, count: int) -> float:
        names = [f"{collective}/{path.stem}" for path in (ROOT / "schedules" / collective).glob("*.goal")]
        best = min(bench.goalc("simulate", name, "--machine", machine, "-D", f"n={count}")["finish"] for name in names)
        return float(bench.synthesize(collective, machine, count)[0]["finish"] / best)

    for collective in COLLECTIVES:
        print_row(collective, *(max(ratio(collective, machine, count) for machine in machines) for count in counts))


def write_random_network(path: Path, seed: int) -> None:
    """A random tree over 12 to 32 ranks and up to 4 switches, and as many links again."""
    draw = random.Random(seed)
    vertices: list[int | str] = [*range(draw.randint(12, 32)), *(f"s{number}" for number in range(draw.randint(0, 4)))]
    draw.shuffle(vertices)
    ends = [[vertex, draw.choice(vertices[:place])] for place, vertex in enumerate(vertices) if place > 0]
    ends += [draw.sample(vertices, 2) for _ in vertices]
    links = "".join(f"{{ ends = {json.dumps(pair)}, rate = {draw.choice([12.5, 25, 50])} }},\n" for pair in ends)
    path.write_text(f"version = 2\n[topology]\nlinks = [\n{links}]\n", encoding="utf-8")


def large(bench: Bench) -> None:
    print_titles("Network", "Ranks", "Allgather / bound", "Seconds", "Bcast / bound", "Seconds")
    machine = bench.scratch / "machine.toml"
    forms = ["hypercube:5", "mesh:3x7", "fat-tree:6x4x2", "dragonfly:4x3x2", "torus:32x32"]
    for name in (name for name in [*(f"random {seed}" for seed in range(8)), *forms] if bench.only in name):
        if name in forms:
            bench.goalc("convert", name, "--rate", 50, "-o", machine)
        else:
            write_random_network(machine, int(name.split()[1]))
        cells: list[float] = []
        for collective in ["allgather", "bcast"]:
            report, seconds = bench.synthesize(collective, machine, LARGE_COUNT)
            cells += [report["finish"] / report["bound"], seconds]
        print_row(name, report["totals"]["ranks"], *cells)


def emulated(bench: Bench) -> None:
    program = bench.scratch / "allgather"
    output_of("mpicc", "-O2", Path(__file__).with_name("allgather.c"), "-o", program)
    print_titles("Network", "Run", "Predicted, or MPI's, ms", "Measured ms", "Ratio")
    for name, (mbit, block) in ((name, setting) for name, setting in EMULATED.items() if bench.only in name):
        wiring = bench.corpus / f"{name}.toml"
        launcher = (ROOT / "tools/netgraph", wiring, mbit)
        # goalc is told the rates that the emulated links really have.
        machine = bench.scratch / "slowed.toml"
        write_slowed(wiring, mbit / 8000, machine)
        ranks = bench.synthesize("allgather", machine, 1)[0]["totals"]["ranks"]
        for collective, count in [("allgather", block), ("allreduce", block * ranks // 2)]:
            predicted = bench.synthesize(collective, machine, count)[0]["finish"] / 1e6
            run = bench.goalc(
                "run", bench.scratch / "made.goal", "--machine", machine, "--repeat", 3, launcher=launcher
            )
            assert run["verified"]
            print_row(name, collective, predicted, run["seconds"] * 1e3, run["seconds"] * 1e3 / predicted)
        if name in WITH_PRELOAD:
            preload = ("-x", f"LD_PRELOAD={bench.build / 'libgoalc_mpi.so'}", "-x", f"GOALC_MACHINE={machine}")
            plain, preloaded = (float(output_of(*launcher, *options, program, block)) for options in [(), preload])
            print_row(name, "MPI_Allgather, preloaded", plain, preloaded, f"{plain / preloaded:.2f} times as fast")


def write_slowed(source: Path, factor: float, target: Path) -> None:
    text = re.sub(r"rate = ([\d.]+)", lambda rate: f"rate = {float(rate[1]) * factor}", source.read_text("utf-8"))
    target.write_text(text, encoding="utf-8")


def main() -> None:
    parts = {part.__name__: part for part in [bounds, library, large, emulated]}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument("--build", type=Path, required=True, help="the folder of goalc and libgoalc_mpi.so")
    parser.add_argument("--corpus", type=Path, default=os.environ.get("GOALC_CORPUS"), help="default: $GOALC_CORPUS")
    parser.add_argument("--only", default="", help="run the networks whose names hold this")
    arguments = parser.parse_args()
    if arguments.corpus is None:
        parser.error("name the corpus with --corpus or GOALC_CORPUS")
    if not set(arguments.parts) <= set(parts):
        parser.error(f"the parts are {', '.join(parts)}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.build.resolve(), arguments.corpus / "topologies", Path(scratch), arguments.only)
        for name in arguments.parts or parts:
            parts[name](bench)
            print()


if __name__ == "__main__":
    main()
