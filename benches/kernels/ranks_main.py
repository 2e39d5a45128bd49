"""Measures goalc on several MPI ranks. `network` makes network namespaces, and needs root."""

import argparse
from pathlib import Path

from rank_cases import chemistry, memory, overhead, speedup, traffic
from rank_network import network, scaling
from rank_peers import dense, sparse
from rank_site import Site
from report import table

CASES = {
    case.__name__: case for case in (speedup, chemistry, sparse, dense, overhead, memory, traffic, network, scaling)
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/compare ranks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; all by default")
    for name in ("--goalc", "--driver", "--folder"):
        parser.add_argument(name, type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=3, help="turns of each command; the best counts")
    parser.add_argument("--plot", type=Path, metavar="F.svg", help="draw the case `scaling`")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in CASES]:
        parser.error(f"unknown case {unknown[0]}: choose from {', '.join(CASES)}")

    arguments.folder.mkdir(parents=True, exist_ok=True)
    site = Site(arguments.goalc, arguments.driver, arguments.folder, max(arguments.rounds, 1), arguments.plot)
    for name in arguments.cases or CASES:
        titles, *rows = CASES[name](site)
        print(f"{name}\n\n{table(titles, rows)}", flush=True)


if __name__ == "__main__":
    main()
