"""Everyday products on tensors that lie on the GPU, through the Python package, beside the faster of CuPy and PyTorch.

Both peers call cuSPARSE. Each contestant keeps its matrix as CSR, and whatever it derives from that by itself.
"""

import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cupy as cp
import cupyx.scipy.sparse
import numpy as np
import scipy.sparse as sp
import torch
from library import milliseconds

import goalc

sys.path.append(str(Path(__file__).resolve().parents[1] / "everyday"))
import matrices

TITLES = ["Set", "Matrix", "Work", "goalc, ms", "Peer, ms", "Speed", "Peer again"]
COLUMNS = 64
# A square is left out if it has more products than this, since cuSPARSE then runs out of memory.
MOST_PRODUCTS = 1e9


def uniform(size: int, degree: int) -> Any:
    columns = np.random.default_rng(6).integers(size, size=size * degree)
    return matrices.pattern(np.repeat(np.arange(size), degree), columns, size)


def skewed(size: int, degree: int) -> Any:
    """The lengths of its rows follow a power law, and its columns are uniform."""
    rng = np.random.default_rng(7)
    weights = rng.permutation(np.arange(1.0, size + 1) ** -0.8)
    rows = rng.choice(size, size * degree, p=weights / weights.sum())
    return matrices.pattern(rows, rng.integers(size, size=len(rows)), size)


matrices.SETS["large"] = {
    "stencil": lambda: matrices.box_stencil(100, 3),
    "uniform": lambda: uniform(1_000_000, 8),
    "skewed": lambda: skewed(400_000, 12),
}
EVERYDAY = ("mesh", "grid", "graph", "medium graph", "band", "blocks")
KINDS = {"large": tuple(matrices.SETS["large"]), "tuning": EVERYDAY, "other": EVERYDAY}
matrix = matrices.matrix


def on_torch(host: Any) -> Any:
    arrays = (torch.as_tensor(array, device="cuda") for array in (host.indptr, host.indices, host.data))
    return torch.sparse_csr_tensor(*arrays, host.shape)


def works(host: Any) -> dict[str, list[Callable[[], Any]]]:
    """For each kind of work, goalc's call and then its peers'."""
    size, cupys, torchs = host.shape[0], cupyx.scipy.sparse.csr_matrix(sp.csr_matrix(host)), on_torch(host)
    x, left, right = (
        torch.rand(shape, dtype=torch.float64, device="cuda") for shape in (size, (size, COLUMNS), (size, COLUMNS))
    )
    own, ones = goalc.Tensor(torchs), goalc.Tensor(on_torch(sp.csr_array(host != 0, dtype=host.dtype)))
    (gx, gleft, gright), (cx, cleft) = map(goalc.from_dlpack, (x, left, right)), map(cp.from_dlpack, (x, left))
    found: dict[str, list[Callable[[], Any]]] = {
        "A x": [lambda: goalc.einsum("ij,j->i", own, gx), lambda: cupys @ cx, lambda: torchs @ x],
        "Aᵀ x": [lambda: goalc.einsum("ji,j->i", own, gx), lambda: cupys.T @ cx, lambda: torchs.t() @ x],
        "A X": [lambda: goalc.einsum("ij,jf->if", own, gleft), lambda: torchs @ left, lambda: cupys @ cleft],
        "Aᵀ X": [lambda: goalc.einsum("ji,jf->if", own, gleft), lambda: torchs.t() @ left, lambda: cupys.T @ cleft],
        "SDDMM": [
            lambda: goalc.einsum("ij,if,jf->ij", ones, gleft, gright),
            lambda: torch.sparse.sampled_addmm(torchs, left, right.T, beta=0),
        ],
    }
    lengths = np.diff(host.indptr).astype(float)
    if lengths[host.indices].sum() <= MOST_PRODUCTS:
        found["A A"] = [lambda: goalc.einsum("ij,jk->ik", own, own), lambda: cupys @ cupys, lambda: torchs @ torchs]
    if (lengths**2).sum() <= MOST_PRODUCTS:
        found["Aᵀ A"] = [lambda: goalc.einsum("ji,jk->ik", own, own), lambda: cupys.T @ cupys]
    return found


def ensure_equal(name: str, found: Any, expected: Any) -> None:
    difference = found - goalc.Tensor(expected)
    if not float(goalc.sum(abs(difference))) <= 1e-12 * float(goalc.sum(abs(found))):
        raise SystemExit(f"{name}: the results differ")


def peer_time(run: Callable[[], Any]) -> float:
    try:
        return milliseconds(run)
    except (RuntimeError, cp.cuda.memory.OutOfMemoryError) as error:
        print(f"a peer failed: {str(error)[:100]}", file=sys.stderr)
        return float("inf")
    finally:
        cp.get_default_memory_pool().free_all_blocks()
        torch.cuda.empty_cache()


def rows() -> Iterator[list[str | float]]:
    for chosen, kinds in KINDS.items():
        speeds: dict[str, list[float]] = {}
        for kind in kinds:
            for name, (own, *peers) in works(matrix(chosen, kind, "f64")).items():
                theirs, best = min(((peer_time(peer), peer) for peer in peers), key=lambda timed: timed[0])
                if theirs == float("inf"):
                    continue
                ensure_equal(f"{kind}, {name}", own(), best())
                ours = milliseconds(own)
                speeds.setdefault(name, []).append(theirs / ours)
                yield [chosen, kind, name, f"{ours:.3f}", f"{theirs:.3f}", theirs / ours, theirs / peer_time(best)]
        for name, found in (speeds | {"All": [speed for own in speeds.values() for speed in own]}).items():
            yield [
                chosen,
                "Geometric mean; least",
                name,
                "",
                "",
                f"{statistics.geometric_mean(found):.2f}; {min(found):.2f}",
                "",
            ]
