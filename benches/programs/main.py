"""Compares goalc's planner and whole programs with their peers, and prints Markdown tables."""

import argparse
import importlib
import os
from pathlib import Path

from setting import Setting

PARTS = ["networks", "sliced", "chemistry", "masks", "learning", "sparsifier"]
MODULES = {"sliced": "networks", "masks": "chemistry"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--goalc", type=Path, required=True)
    parser.add_argument("--corpus", type=Path, default=os.environ.get("GOALC_CORPUS"), help="default: $GOALC_CORPUS")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", default="", help="run the cases whose names hold this")
    arguments = parser.parse_args()
    if arguments.corpus is None and set(arguments.parts) != {"sparsifier"}:
        parser.error("name the corpus with --corpus or GOALC_CORPUS")
    # The libraries read these when they are first imported.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"):
        os.environ[variable] = str(arguments.threads)
    setting = Setting(arguments.goalc, arguments.corpus, arguments.threads, arguments.only)
    for part in arguments.parts:
        getattr(importlib.import_module(MODULES.get(part, part)), part)(setting)
        print()


if __name__ == "__main__":
    main()
