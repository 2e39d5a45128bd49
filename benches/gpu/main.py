"""Compares goalc's GPU kernels with CUB, cuSPARSE, PyTorch and PyTorch Geometric, checks every result, and prints tables in Markdown."""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path

import assembly
import ccsd
import chemistry
import cupy as cp
import everyday
import products
import ranks
import training
from library import Goalc

PARTS = ["assembly", "products", "everyday", "calls", "attention", "ccsd", "ranks", "chemistry"]


def table(titles: list[str], rows: Iterable[list[str | float]]) -> None:
    print(f"\n| {' | '.join(titles)} |\n|{'---|' * len(titles)}")
    for row in rows:
        print("|", " | ".join(cell if isinstance(cell, str) else f"{cell:.2f}" for cell in row), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the folder of goalc and libgoalc_cuda.so")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    arguments = parser.parse_args()
    goalc, command = Goalc(arguments.build / "libgoalc_cuda.so"), arguments.build.resolve() / "goalc"
    print(cp.cuda.runtime.getDeviceProperties(0)["name"].decode())
    if "assembly" in arguments.only:
        table(assembly.TITLES, assembly.rows(goalc))
    if "products" in arguments.only:
        table(products.TITLES, products.rows(goalc, command))
    for part, titles, rows in [
        ("everyday", everyday.TITLES, everyday.rows),
        ("calls", training.CALL_TITLES, training.call_rows),
        ("attention", training.ATTENTION_TITLES, training.attention_rows),
        ("ccsd", ccsd.TITLES, ccsd.rows),
        ("ranks", ranks.TITLES, lambda: ranks.rows(command)),
        ("ranks", ranks.COPY_TITLES, ranks.copy_rows),
    ]:
        if part in arguments.only:
            table(titles, rows())
    if "chemistry" in arguments.only and "GOALC_CORPUS" not in os.environ:
        print("\nchemistry was skipped: GOALC_CORPUS is not set")
    elif "chemistry" in arguments.only:
        table(chemistry.TITLES, chemistry.rows(command, Path(os.environ["GOALC_CORPUS"])))


if __name__ == "__main__":
    main()
