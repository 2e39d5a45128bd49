"""Breadth-first search and shortest paths from the busiest node, as loops of kept programs and on GraphBLAS."""

from collections.abc import Callable
from typing import Any

import graphblas as gb
import numpy as np

import goalc

EXPAND = goalc.Program(
    """reached[j] = frontier[i] * A[i,j]
       next[j] = (reached[j] != 0) * (not level[j])
       levels[j] = level[j] + depth * next[j]""",
    outputs=["next", "levels"],
    threads=1,
)
RELAX = goalc.Program(
    """nearer[j] = minimum(d[j], min(i: d[i] + A[i,j] where A[i,j] else inf))
       changed = sum(j: nearer[j] < d[j])""",
    outputs=["nearer", "changed"],
    threads=1,
)


def search(A: Any, source: int) -> Any:
    frontier = goalc.Tensor.from_coo([[source]], [1.0], A.shape[:1])
    level: Any = frontier.to_numpy()
    depth = 1.0
    while frontier.nnz:
        depth += 1
        frontier, level = EXPAND(A=A, frontier=frontier, level=level, depth=depth).values()
    return level


def search_by_graphblas(A: Any, source: int) -> Any:
    frontier, level, depth = gb.Vector.from_coo([source], [True], size=A.nrows), gb.Vector(float, A.nrows), 1.0
    while frontier.nvals:
        level(frontier.S) << depth
        frontier(~level.S, replace=True) << frontier.vxm(A, gb.semiring.any_pair[bool])
        depth += 1
    return level


def paths(A: Any, source: int) -> Any:
    d: Any = np.where(np.arange(A.shape[0]) == source, 0, np.inf)
    changed: Any = True
    while changed:
        d, changed = RELAX(A=A, d=d).values()
    return d


def paths_by_graphblas(A: Any, source: int) -> Any:
    d = gb.Vector.from_coo([source], [0.0], size=A.nrows)
    while True:
        before = d.dup()
        d(gb.binary.min) << d.vxm(A, gb.semiring.min_plus)
        if d.isequal(before):
            return d


TRAVERSALS: dict[str, dict[str, Callable[[Any, int], Any]]] = {
    "Breadth-first search": {"goalc": search, "GraphBLAS": search_by_graphblas},
    "Shortest paths": {"goalc": paths, "GraphBLAS": paths_by_graphblas},
}
