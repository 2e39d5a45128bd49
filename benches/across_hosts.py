"""Measures the preload on `tools/netbed`: overlap, neighbour exchanges, and recordings of HPC Challenge. It needs root."""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

BENCHES = Path(__file__).resolve().parent
NETBED = BENCHES.parent / "tools/netbed"
PARTS = ["overlap", "neighbours", "recording"]
HPCC_INPUT = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")


def on_netbed(hosts: int, megabits: int, *command: object, slots: int = 1) -> str:
    line = [str(word) for word in (NETBED, hosts, f"{megabits}mbit", *command)]
    return subprocess.check_output(line, env=os.environ | {"SLOTS": str(slots)}, text=True)


def seconds(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def recording(goalc: Path, preload: list[str], order: int) -> None:
    """A recording spans a job from MPI_Init to MPI_Finalize, so the time of one that only does those is taken off."""
    text = re.sub(r"\d+(\s+Ns)", rf"{order}\1", HPCC_INPUT.read_text())
    Path("hpccinf.txt").write_text(re.sub(r"\d+(\s+Ps)", r"1\1", text))
    Path("empty.c").write_text("#include <mpi.h>\nint main() { MPI_Init(0, 0); MPI_Finalize(); }\n")
    subprocess.run(["mpicc", "empty.c", "-o", "empty"], check=True)

    local = ["mpirun", "-n", "2", *preload]
    turns = [[seconds([*local, *more, "hpcc"]) for more in ([], ["GOALC_RECORD=local"])] for _ in range(15)]
    print(f"Order {order}: recorded over unrecorded on one host, {median(on / off for off, on in turns):.3f}")

    def job(megabits: int, *command: str) -> float:
        return seconds([str(NETBED), "2", f"{megabits}mbit", *preload, *command])

    start_up = median(job(1000, "./empty") for _ in range(3))
    times = {1000: job(1000, "GOALC_RECORD=run", "hpcc") - start_up, 250: job(250, "hpcc") - start_up}
    for megabits, measured in times.items():
        on_netbed(2, megabits, goalc, "calibrate", "-o", "machine.toml")
        report = subprocess.check_output([goalc, "simulate", "run", "--machine", "machine.toml", "--json"])
        predicted = json.loads(report)["finish"] / 1e9
        print(
            f"  {megabits} Mbit/s: {measured:.2f} s, predicted {predicted:.2f} s, {predicted / measured:.2f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/compare hosts", description=__doc__)
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    preload = ["env", f"LD_PRELOAD={build}/libgoalc_mpi.so"]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        subprocess.run(["mpicc", "-O2", BENCHES / "across_hosts.c", "-o", "timed"], check=True)
        if "overlap" in arguments.only:
            print(on_netbed(2, 200, *preload, "GOALC_PROGRESS_THREAD=on", "./timed", "overlap"))
        if "neighbours" in arguments.only:
            print(on_netbed(4, 200, *preload, "./timed", "neighbours", slots=4))
        for order in (1000, 2000) if "recording" in arguments.only else ():
            recording(build / "goalc", preload, order)


if __name__ == "__main__":
    main()
