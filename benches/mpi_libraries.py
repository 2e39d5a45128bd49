"""Times the preload on 2 ranks beside four MPI libraries, and prints its speed over the fastest of them in each cell.

A virtual machine's cores move closer and further apart from one second to the next. So the jobs of all libraries run at
once, sleep, and take turns within each cell. A speed is the median over the turns.
"""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import geometric_mean, median

BENCHES = Path(__file__).resolve().parent
WITH = BENCHES.parent / "tools/mpi/with"
LIBRARIES = ["openmpi", "openmpi5", "mpich5", "intel"]
COLLECTIVES = ["allreduce", "bcast", "reduce", "allgather", "reduce_scatter", "alltoall"]
LARGEST_COUNT = 3_000_000

# Gives the seconds of one turn, for a collective's number and a count.
Job = Callable[[int, int], float]


@contextmanager
def started(library: str, command: list[str]) -> Iterator[Job]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        pipes = [f"{folder}/requests.{rank}" for rank in range(2)]
        for pipe in pipes:
            os.mkfifo(pipe)
        line = [str(WITH), library, "mpirun", "-n", "2", "env", *command, "serve", f"{folder}/requests"]
        environment = os.environ | {"HYDRA_BINDING": "core"}
        process = stack.enter_context(subprocess.Popen(line, stdout=subprocess.PIPE, text=True, env=environment))
        # Opening for reading too does not wait for a rank that may never come.
        ranks = [stack.enter_context(open(pipe, "r+b", buffering=0)) for pipe in pipes]

        def turn(collective: int, count: int) -> float:
            for rank in ranks:
                rank.write(f"{collective} {count}\n".encode())
            assert process.stdout is not None
            return float(process.stdout.readline())

        turn(0, 1)
        yield turn


def speeds_in_cell(jobs: dict[str, Job], collective: int, count: int, turns: int) -> dict[str, float]:
    """goalc's speed over each library and over the best, and Open MPI's over itself."""
    names, times = list(jobs), []
    for turn in range(turns):
        first = turn % len(names)
        times.append({name: jobs[name](collective, count) for name in names[first:] + names[:first]})
    speeds = {f"over {library}": median(own[library] / own["goalc"] for own in times) for library in LIBRARIES}
    itself = median(own["openmpi"] / own["again"] for own in times)
    return {"over the best": min(speeds.values()), **speeds, "openmpi over itself": itself}


def compare(build: Path, counts: list[int], turns: int, options: list[str]) -> None:
    contestants: dict[str, tuple[str, list[str]]] = {library: (library, []) for library in LIBRARIES}
    contestants |= {"again": ("openmpi", []), "goalc": ("openmpi", [f"LD_PRELOAD={build}/libgoalc_mpi.so"])}
    cells = []
    with ExitStack() as stack:
        jobs = {
            name: stack.enter_context(started(library, [*settings, f"{build}/collectives-{library}", *options]))
            for name, (library, settings) in contestants.items()
        }
        print(f"{'bytes':15}", *(f"{8 * count:8}" for count in counts))
        for collective, name in enumerate(COLLECTIVES):
            row = [speeds_in_cell(jobs, collective, count, turns) for count in counts]
            print(f"{name:15}", *(f"{cell['over the best']:8.2f}" for cell in row), flush=True)
            cells += row
    for name in cells[0]:
        speeds = [cell[name] for cell in cells]
        print(f"{name}: geometric mean {geometric_mean(speeds):.2f}, least {min(speeds):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder of libgoalc_mpi.so, built for Debian's Open MPI")
    parser.add_argument("--turns", type=int, default=12)
    parser.add_argument("--first", type=int, default=3, help="the doubles of the smallest call")
    arguments = parser.parse_args()
    build, counts = arguments.build.resolve(), [arguments.first]
    while 4 * counts[-1] - 1 < LARGEST_COUNT:
        counts.append(4 * counts[-1] - 1)
    for library in LIBRARIES:
        program = build / f"collectives-{library}"
        subprocess.run([WITH, library, "mpicc", "-O2", BENCHES / "collectives.c", "-o", program, "-lm"], check=True)
    for options in ([], ["rewritten"]):
        print("\nInputs rewritten before each call" if options else "Inputs unchanged between calls")
        compare(build, counts, arguments.turns, options)


if __name__ == "__main__":
    main()
