"""Times the Python package on one thread, conversions included. `tools/compare python` installs it and runs this."""

import statistics
import timeit
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import workloads
from harness import Peer, race

import goalc

ROUNDS = 5


def square() -> None:
    graph = workloads.graph()
    a = scipy.sparse.csr_array((graph.values, tuple(graph.indices)), graph.shape)
    contestants = {
        "goalc": Peer(lambda: goalc.einsum("ij,jk->ik", a, a, threads=1).to_scipy()),
        "SciPy": Peer(lambda: a @ a),
        "SciPy again": Peer(lambda: a @ a),
    }
    seconds = race(contestants, ROUNDS)["seconds"]
    print("| rmat squared | ms | Speed |\n|---|---|---|")
    for name, time in seconds.items():
        print(f"| {name} | {1e3 * time:.0f} | {seconds['SciPy'] / time:.2f} |")


def microseconds(function: Any, *arguments: Any) -> str:
    return f"{5e3 * statistics.median(timeit.repeat(partial(function, *arguments), number=200, repeat=11)):.1f}"


def tiny() -> None:
    dense = workloads.eighths(np.random.default_rng(0), (4, 4))
    sparse = scipy.sparse.csr_array(np.triu(dense))
    print("\n| 4 × 4 operands | goalc, µs | NumPy or SciPy, µs |\n|---|---|---|")
    for name, subscripts, operands, peer in [
        ("Two NumPy arrays", "ij,jk->ik", [dense, dense.T], partial(np.einsum, "ij,jk->ik")),
        ("Three", "ij,jk,kl->il", [dense, dense.T, dense.copy()], partial(np.einsum, "ij,jk,kl->il")),
        ("Two CSR arrays", "ij,jk->ik", [sparse, sparse.copy()], lambda a, b: a @ b),
    ]:
        print(f"| {name} | {microseconds(goalc.einsum, subscripts, *operands)} | {microseconds(peer, *operands)} |")


def operators() -> None:
    array = np.triu(workloads.eighths(np.random.default_rng(0), (4, 4)))
    matrix = scipy.sparse.csr_array(array)
    functions: dict[str, Any] = {
        "a + b": lambda a, b: a + b,
        "a - b": lambda a, b: a - b,
        "a * b": lambda a, b: a * b,
        "a / 2": lambda a, b: a / 2,
        "a @ b": lambda a, b: a @ b,
        "a > 1": lambda a, b: a > 1,
        "a != b": lambda a, b: a != b,
        "a ** 2": lambda a, b: a**2,
        "-a": lambda a, b: -a,
        "a.T": lambda a, b: a.T,
        "a[1:]": lambda a, b: a[1:],
        "a.sum(0)": lambda a, b: a.sum(0),
    }
    operands: list[Any] = [goalc.Tensor(array), array, goalc.Tensor(matrix), matrix]
    print("\n| 4 × 4, µs | Dense tensors | NumPy | Sparse tensors | SciPy |\n|---|---|---|---|---|")
    for name, function in functions.items():
        print(f"| `{name}` | {' | '.join(microseconds(function, a, 2 * a.T) for a in operands)} |")


if __name__ == "__main__":
    square()
    tiny()
    operators()
