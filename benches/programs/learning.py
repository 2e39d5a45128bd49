"""MTTKRP, TTM and SDDMM with a kept plan, against SciPy, pydata/sparse and PyTorch.

None of the three has these operations on sparse tensors of order 3 without a dense intermediate, so each runs several
formulations over its own sparse matrices, built beforehand, and its fastest counts.
"""

import math
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
import sparse
import torch
from setting import PROGRAMS, Setting, ensure_close, header, row

REPEATS = 9
# Contestants take turns, and each one's best median counts.
TURNS = 7
Ways = list[Callable[[], Any]]


@dataclass
class Library:
    name: str
    matrix: Callable[[Any], Any]
    array: Callable[[Any], Any]
    take: Callable[[Any, Any], Any]
    einsum: Callable[..., Any]

    def csr(self, values: Any, rows: Any, columns: Any, shape: tuple[int, int]) -> Any:
        return self.matrix(scipy.sparse.csr_matrix((values, (rows, columns)), shape))


def torch_csr(matrix: Any) -> Any:
    return torch.sparse_csr_tensor(*map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data)), matrix.shape)


def numpy_take(array: Any, rows: Any) -> Any:
    return array.take(rows, axis=0)


LIBRARIES = [
    Library("SciPy", lambda matrix: matrix, np.asarray, numpy_take, np.einsum),
    Library("pydata/sparse", sparse.GCXS.from_scipy_sparse, np.asarray, numpy_take, np.einsum),
    Library("PyTorch", torch_csr, torch.from_numpy, lambda array, rows: array.index_select(0, rows), torch.einsum),
]


@dataclass
class Facts:
    indices: list[Any]
    values: Any
    shape: list[int]


def factor(seed: int, rows: int, columns: int) -> Any:
    i, r = np.arange(1, rows + 1)[:, None], np.arange(1, columns + 1)
    return ((seed * i * i + 7 * i * r + 3 * r * r + i + seed) % 251 - 125) / 128


def times_factors(library: Library, facts: Facts, kept: int, factors: dict[int, Any], outer: bool) -> Ways:
    """The tensor times a factor in two modes. The factors' columns pair up (MTTKRP) or, if `outer`, combine (TTM)."""
    (first, x), (second, y) = sorted(factors.items(), key=lambda item: len(item[1]))
    x, y, take = library.array(x), library.array(y), library.take
    rows, i, j, count = facts.indices[kept], facts.indices[first], facts.indices[second], len(facts.values)

    def combine(a: Any, b: Any) -> Any:
        if outer:
            return (a[:, :, None] * b[:, None, :]).reshape(len(a), -1)
        a *= b
        return a

    entries = library.csr(facts.values, rows, np.arange(count), (facts.shape[kept], count))
    at_i, at_j = library.array(i), library.array(j)
    fibres, fibre_of = np.unique(rows * len(x) + i, return_inverse=True)
    by_fibre = library.csr(facts.values, fibre_of, j, (len(fibres), len(y)))
    gather = library.csr(
        np.ones(len(fibres)), fibres // len(x), np.arange(len(fibres)), (facts.shape[kept], len(fibres))
    )
    at_fibre = library.array(fibres % len(x))
    pairs, pair_of = np.unique(i * len(y) + j, return_inverse=True)
    by_pair = library.csr(facts.values, rows, pair_of, (facts.shape[kept], len(pairs)))
    pair_i, pair_j = library.array(pairs // len(y)), library.array(pairs % len(y))
    ways: Ways = [
        lambda: entries @ combine(take(x, at_i), take(y, at_j)),
        lambda: gather @ combine(take(x, at_fibre), by_fibre @ y),
        lambda: by_pair @ combine(take(x, pair_i), take(y, pair_j)),
    ]
    if len(x) * facts.shape[kept] < 10 * count:
        unfolded = library.csr(facts.values, rows * len(x) + i, j, (facts.shape[kept] * len(x), len(y)))
        spec = "nir,iq->nqr" if outer else "nir,ir->nr"
        ways.append(lambda: library.einsum(spec, (unfolded @ y).reshape(facts.shape[kept], len(x), -1), x))
    return ways


def sampled(library: Library, facts: Facts, factors: list[Any]) -> Ways:
    """The values of SDDMM; the result shares the operand's indices."""
    arrays, indices = [library.array(array) for array in factors], [library.array(at) for at in facts.indices]
    values = library.array(facts.values)

    def by_rows() -> Any:
        *others, last = (library.take(array, at) for array, at in zip(arrays, indices, strict=True))
        for other in others[1:]:
            others[0] *= other
        return values * library.einsum("ek,ek->e", others[0], last)

    ways: Ways = [by_rows]
    if library.name == "PyTorch" and len(factors) == 2:
        matrix = library.csr(facts.values, facts.indices[0], facts.indices[1], (facts.shape[0], facts.shape[1]))
        ways.append(
            lambda: torch.sparse.sampled_addmm(matrix, arrays[0], arrays[1].T, beta=0).values() * matrix.values()
        )
    return ways


def seconds(way: Callable[[], Any]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        way()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(setting: Setting, command: list[object], output: str, ways_of: Callable[[Library], Ways]) -> None:
    if setting.only not in output:
        return
    ways, wanted = list(map(ways_of, LIBRARIES)), setting.run(*command, "--output", output)["outputs"][output]["sum"]
    for library, own_ways in zip(LIBRARIES, ways, strict=True):
        for way in own_ways:
            ensure_close(f"{library.name}'s {output}", float(way().sum()), wanted)
    own, peers = math.inf, np.full((2, len(LIBRARIES)), math.inf)
    for _ in range(TURNS):
        own = min(own, setting.run(*command, "--output", output, "--repeat", REPEATS)["seconds"]["repeat"])
        peers = np.minimum(peers, [[min(map(seconds, own_ways)) for own_ways in ways] for _ in peers])
    best, again = peers.min(axis=1)
    row(output, *(f"{1e3 * taken:.3f}" for taken in [own, *peers[0]]), f"{best / own:.2f}", f"{best / again:.2f}")


def learning(setting: Setting) -> None:
    folder = setting.corpus / "learning"
    lines = np.loadtxt(folder / "wn18rr.tns.gz")
    lines = lines[np.lexsort(lines[:, 2::-1].T)]
    indices = [lines[:, mode].astype(np.int64) - 1 for mode in range(3)]
    entities, relations = int(max(indices[0].max(), indices[2].max())) + 1, int(indices[1].max()) + 1
    facts = Facts(indices, lines[:, 3].copy(), [entities, relations, entities])
    graph = scipy.io.mmread(folder / "cora_graph.mtx.gz").tocsr().tocoo()
    edges = Facts([graph.row.astype(np.int64), graph.col.astype(np.int64)], graph.data.astype(float), list(graph.shape))
    cp = [factor(mode + 1, extent, 16) for mode, extent in enumerate(facts.shape)]
    v, w, pair = factor(5, relations, 4), factor(6, entities, 5), [factor(seed, graph.shape[0], 16) for seed in (1, 2)]
    with tempfile.TemporaryDirectory() as scratch:

        def command(program: str, given: str, **arrays: Any) -> list[object]:
            files = {name: Path(scratch, f"{program}_{name}.npy") for name in arrays}
            for name, array in arrays.items():
                np.save(files[name], array)
            return ["eval", PROGRAMS / f"{program}.ein", given, *(f"{name}={file}" for name, file in files.items())]

        wn18rr = command("knowledge", f"T={folder}/wn18rr.tns.gz", A=cp[0], B=cp[1], C=cp[2], V=v, W=w)
        cora = command("cora", f"A={folder}/cora_graph.mtx.gz", U=pair[0], V=pair[1])
        header(
            "Milliseconds", "goalc", *(library.name for library in LIBRARIES), "Speed-up", "Best peer against itself"
        )
        for kept in range(3):

            def mttkrp(library: Library, kept: int = kept) -> Ways:
                return times_factors(library, facts, kept, {m: cp[m] for m in range(3) if m != kept}, outer=False)

            compare(setting, wn18rr, f"Mttkrp{kept + 1}", mttkrp)
        compare(setting, wn18rr, "Ttm", lambda library: times_factors(library, facts, 0, {1: v, 2: w}, outer=True))
        compare(setting, wn18rr, "Score", lambda library: sampled(library, facts, cp))
        compare(setting, cora, "Sddmm", lambda library: sampled(library, edges, pair))
        print()
        header("Output", "Seconds, with reading and planning")
        for output, arguments in [("Rules", wn18rr), ("Cliques", cora)]:
            row(output, f"{sum(setting.run(*arguments, '--output', output)['seconds'].values()):.3f}")
