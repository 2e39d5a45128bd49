"""The comparisons. Each makes its inputs, and races goalc against the peers."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import matrix_peers
import numpy as np
import scipy.io
import scipy.sparse
import workloads
from harness import Contestant, Goalc, Peer, race, stored
from sparse_dot_mkl import dot_product_mkl
from threadpoolctl import threadpool_limits
from workloads import Sparse

Figures = dict[str, Any]


@dataclass(frozen=True)
class Bench:
    stack: ExitStack
    driver: Path
    rounds: int

    def goalc(self, threads: int = 1, **job: Any) -> Contestant:
        return Goalc(self.stack, self.driver, job, threads)

    def product(self, task: str, einsum: str, a: Any, b: Any) -> dict[str, Any]:
        return {"task": task, "einsum": einsum, "a": stored(self.stack, a), "b": stored(self.stack, b)}


def as_scipy(matrix: Sparse) -> Any:
    return scipy.sparse.coo_array((matrix.values, tuple(matrix.indices)), matrix.shape)


def contraction(name: str, bench: Bench) -> Figures:
    work = workloads.CONTRACTIONS[name]()
    job = bench.product("contract", work.einsum, work.a, work.b)
    ours = {"goalc": bench.goalc(**job), "goalc, 2 threads": bench.goalc(2, **job)}
    figures = race(ours | {name: Peer(run) for name, run in matrix_peers.contractions(work).items()}, bench.rounds)
    sizes = [(tensor.values.size, len(tensor.shape)) for tensor in (work.a, work.b)]
    sizes.append((figures["nnz"], len(work.einsum.split("->")[1])))
    return figures | {"plain_bytes": sum(entries * (4 * order + 8) for entries, order in sizes)}


def sparse_times_dense(make: Callable[[], Sparse], columns: int, bench: Bench) -> Figures:
    a = make()
    b, csr = workloads.eighths(np.random.default_rng(8), (a.shape[1], columns)), as_scipy(a).tocsr()
    ours = bench.goalc(**bench.product("multiply", "ik,kj->ij", a, b))
    peers = {"MKL": Peer(lambda: dot_product_mkl(csr, b)), "SciPy": Peer(lambda: csr @ b)}
    return race({"goalc": ours} | peers, 4 * bench.rounds)


def dense_times_dense(side: int, bench: Bench) -> Figures:
    a, b = workloads.eighths(np.random.default_rng(9), (2, side, side))
    ours = bench.goalc(**bench.product("multiply", "ik,kj->ij", a, b))
    return race({"goalc": ours, "NumPy": Peer(lambda: a @ b)}, 2 * bench.rounds)


def assembly(shuffled: bool, bench: Bench) -> Figures:
    triplets = workloads.mesh(68, shuffled)
    files, coo = stored(bench.stack, triplets), as_scipy(triplets)
    methods = {"goalc": "automatic", "goalc, sort": "sort", "goalc, merge": "merge", "goalc, pattern": "pattern"}
    ours = {name: bench.goalc(task="assemble", method=method, a=files) for name, method in methods.items()}
    return race(ours | {"SciPy": Peer(coo.tocsr)}, bench.rounds)


def reading(threads: int, bench: Bench) -> Figures:
    matrix = as_scipy(workloads.mesh(56)).tocsr()
    matrix.data = np.random.default_rng(10).random(matrix.nnz)
    path = Path(bench.stack.enter_context(tempfile.TemporaryDirectory())) / "mesh.mtx"
    scipy.io.mmwrite(path, matrix)
    # SciPy makes its reader known to threadpoolctl on first use, which the writing above was.
    with threadpool_limits(threads):
        peer = Peer(lambda: scipy.io.mmread(path))
        return race({"goalc": bench.goalc(threads, task="read", path=str(path)), "SciPy": peer}, bench.rounds)


def control(bench: Bench) -> Figures:
    """SciPy against itself, which shows how far a ratio can be trusted."""
    run = matrix_peers.contractions(workloads.CONTRACTIONS["rmat"]())["SciPy"]
    return race({"SciPy": Peer(run), "SciPy again": Peer(run)}, bench.rounds)


MATRICES: dict[str, Callable[[], Sparse]] = {"graph": workloads.graph, "mesh": partial(workloads.mesh, 32)}

CASES: dict[str, Callable[[Bench], Figures]] = {
    **{name: partial(contraction, name) for name in workloads.CONTRACTIONS},
    **{
        f"spmm-{name}-{columns}": partial(sparse_times_dense, make, columns)
        for name, make in MATRICES.items()
        for columns in (16, 256)
    },
    **{f"gemm-{side}": partial(dense_times_dense, side) for side in (500, 2000)},
    "assemble-ordered": partial(assembly, False),
    "assemble-shuffled": partial(assembly, True),
    **{f"read-{threads}": partial(reading, threads) for threads in (1, 2)},
    "control": control,
}
