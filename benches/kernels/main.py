"""Compares goalc's kernels with SciPy, MKL, GraphBLAS and NumPy. `tools/compare kernels` installs them and runs this."""

import argparse
import json
import sys
from contextlib import ExitStack
from pathlib import Path

import report
from cases import CASES, Bench


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/compare kernels", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--driver", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=3, help="turns of two runs each; the best run counts")
    parser.add_argument("--save", type=Path, metavar="F.json", help="keep figures here, with those of earlier runs")
    parser.add_argument("--plot", type=Path, metavar="F.svg", help="draw the speeds")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in CASES]:
        parser.error(f"unknown case {unknown[0]}: choose from {', '.join(CASES)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    results = json.loads(arguments.save.read_text()) if arguments.save and arguments.save.exists() else {}
    for name in arguments.cases or CASES:
        print(f"measuring {name}", file=sys.stderr)
        with ExitStack() as stack:
            results[name] = CASES[name](Bench(stack, arguments.driver, arguments.rounds))
        if arguments.save:
            arguments.save.write_text(json.dumps(results, indent=1))
    results = {name: results[name] for name in CASES if name in results}
    print(report.tables(results), end="")
    if arguments.plot:
        report.plot(results, arguments.plot)


if __name__ == "__main__":
    main()
