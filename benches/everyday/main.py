"""Everyday sparse work beside SciPy, MKL, GraphBLAS and PyTorch, on one thread. `tools/compare everyday` runs this."""

import argparse
import multiprocessing
import re
import statistics
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from libraries import CONVERSIONS, ensure_agreement, finished, in_turns
from matrices import SETS, matrix
from traversals import TRAVERSALS
from work import ATTENTION, WORK, Work, attention_by_scatter, heads, rows_of

import goalc
import goalc.torch

WARM_UP_CALLS = 6
_numbers = count()


def planned_anew(text: str) -> Callable[..., Any]:
    """Under another name for its result, a program has no kept plan."""
    name = f"out{next(_numbers)}"
    program = goalc.Program(text.replace("out[", f"{name}["), outputs=name, threads=1)
    return lambda **operands: program(operands)[name]


def converted(library: str, given: dict[str, Any]) -> dict[str, Any]:
    return {name: CONVERSIONS[library](array) for name, array in given.items()}


def measure(work: Work, A: Any, seconds: float) -> tuple[dict[str, float], str, float]:
    """The times with converted operands, the best peer, and goalc's speed from SciPy's arrays to a first result."""
    given = {"A": A} | work.others(A)
    functions = {"goalc": planned_anew(work.program)} | work.peers
    # With arrays of its own, no library finds them in the cache where another left them.
    runs = {name: partial(function, **converted(name, deepcopy(given))) for name, function in functions.items()}
    ensure_agreement(work.name, {name: finished(run()) for name, run in runs.items()})
    for _ in range(WARM_UP_CALLS):
        runs["goalc"]()
    trial = in_turns(runs, 0, 2)
    best = min(work.peers, key=trial.__getitem__)
    times = in_turns(runs | {"again": partial(functions[best], **converted(best, deepcopy(given)))}, seconds, 3)
    times["control"] = times[best] / times.pop("again")

    def first_call(name: str) -> Any:
        return (planned_anew(work.program) if name == "goalc" else functions[name])(**converted(name, given))

    first = in_turns({name: partial(first_call, name) for name in functions}, seconds / 3, 3)
    return times, min(work.peers, key=times.__getitem__), min(first[name] for name in work.peers) / first["goalc"]


def operations(options: argparse.Namespace, chosen_set: str) -> None:
    print("| Work | Matrix | goalc, ms | Best peer, ms | Speed | First call | Peer again |\n" + "|---" * 7 + "|")
    rows = []
    for work in WORK:
        for kind, dtype in (own.rsplit(" ", 1) for own in work.matrices.split(", ")):
            if re.search(options.only, f"{work.name}, {kind}"):
                times, peer, first = measure(work, matrix(chosen_set, kind, dtype), options.seconds)
                rows.append((times[peer] / times["goalc"], first, times["control"]))
                figures = f"{1e3 * times['goalc']:.3g} | {peer} {1e3 * times[peer]:.3g} | "
                print(
                    f"| {work.name} | {kind}, {dtype} | {figures}{' | '.join(f'{x:.2f}' for x in rows[-1])} |",
                    flush=True,
                )
    for title, summary in (("Geometric mean", statistics.geometric_mean), ("Least", min)):
        print(f"| {title} | | | | {' | '.join(f'{summary(column):.2f}' for column in zip(*rows, strict=True))} |")


def traversals(options: argparse.Namespace, chosen_set: str) -> None:
    print("| Loop | Matrix | goalc, ms | GraphBLAS, ms | Speed |\n" + "|---" * 5 + "|")
    for name, loops in TRAVERSALS.items():
        for kind in ("grid", "mesh", "graph"):
            A = matrix(chosen_set, kind, "f64")
            source = int(np.diff(A.indptr).argmax())
            runs = {library: partial(loop, CONVERSIONS[library](A), source) for library, loop in loops.items()}
            ensure_agreement(name, {library: run() for library, run in runs.items()})
            own, theirs = in_turns(runs, options.seconds, 3).values()
            print(f"| {name} | {kind} | {1e3 * own:.0f} | {1e3 * theirs:.0f} | {theirs / own:.2f} |", flush=True)


def training_step(library: str, A: Any) -> Callable[[], Any]:
    """Attention forwards and backwards. It returns the gradient of the keys."""
    operands = {name: torch.from_numpy(array).requires_grad_() for name, array in heads(16)(A).items()}
    if library == "goalc":
        program, graph = goalc.torch.Program(ATTENTION, threads=1), goalc.Tensor(A)
        layer: Callable[..., Any] = lambda **operands: program(A=graph, **operands)["out"]
    else:
        layer = partial(attention_by_scatter, torch.from_numpy(rows_of(A)), torch.from_numpy(A.indices).long())
    return lambda: torch.autograd.grad(layer(**operands).square().sum(), list(operands.values()))[1]


def triangle_support(A: Any) -> Callable[[], Any]:
    return partial(planned_anew("out[i,j] = A[i,j] * A[i,k] * A[k,j]"), A=goalc.Tensor(A))


def growth(prepare: Callable[[Any], Callable[[], Any]], chosen_set: str, kind: str, dtype: str) -> float:
    """The MiB by which this process's peak rises during three calls."""

    def mebibytes(field: str) -> float:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    prepare(matrix(chosen_set, "small mesh", dtype))()
    run = prepare(matrix(chosen_set, kind, dtype))
    Path("/proc/self/clear_refs").write_text("5")
    before = mebibytes("VmRSS")
    for _ in range(3):
        run()
    return mebibytes("VmHWM") - before


def in_own_process(*arguments: Any) -> float:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(growth, arguments)


def attention(options: argparse.Namespace, chosen_set: str) -> None:
    print("| Attention, both ways | goalc, ms | PyTorch, ms | Speed | goalc, MiB | PyTorch, MiB |\n" + "|---" * 6 + "|")
    for kind in ("medium graph", "grid"):
        runs = {library: training_step(library, matrix(chosen_set, kind, "f32")) for library in ("goalc", "PyTorch")}
        ensure_agreement("attention", {library: run() for library, run in runs.items()})
        own, theirs = in_turns(runs, options.seconds, 5).values()
        sizes = " | ".join(
            f"{in_own_process(partial(training_step, name), chosen_set, kind, 'f32'):.0f}" for name in runs
        )
        print(f"| {kind} | {1e3 * own:.0f} | {1e3 * theirs:.0f} | {theirs / own:.2f} | {sizes} |", flush=True)


def triangles(options: argparse.Namespace, chosen_set: str) -> None:
    size = matrix(chosen_set, "graph", "f64").nnz * 16 / 2**20
    grown = in_own_process(triangle_support, chosen_set, "graph", "f64")
    print(f"Triangle support adds {grown:.0f} MiB to an input of {size:.0f} MiB, as coordinates.")


def main() -> None:
    parts = {part.__name__: part for part in (operations, traversals, attention, triangles)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=list(SETS))
    parser.add_argument("--only", default="", help="a regular expression that chooses operations and matrices")
    parser.add_argument("--seconds", type=float, default=1, help="for each row, at least")
    options = parser.parse_args()
    for chosen_set in options.sets:
        for part in options.parts:
            print(f"\n{part}, on the {chosen_set} set\n")
            parts[part](options, chosen_set)


if __name__ == "__main__":
    main()
