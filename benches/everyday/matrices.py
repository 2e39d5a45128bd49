"""Square matrices of each kind, in two sets of generators and sizes. goalc is tuned on the first set alone."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
import scipy.spatial


def pattern(rows: Any, columns: Any, size: int) -> Any:
    return sp.csr_array((np.ones(len(rows)), (rows, columns)), shape=(size, size))


def undirected(rows: Any, columns: Any, size: int) -> Any:
    is_edge = rows != columns
    return pattern(np.r_[rows[is_edge], columns[is_edge]], np.r_[columns[is_edge], rows[is_edge]], size)


def line(side: int) -> Any:
    return sp.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))


def star_stencil(side: int, dimensions: int) -> Any:
    return functools.reduce(sp.kronsum, [line(side)] * dimensions)


def box_stencil(side: int, dimensions: int) -> Any:
    return functools.reduce(functools.partial(sp.kron, format="csr"), [line(side)] * dimensions)


def triangulation(points: int) -> Any:
    places = np.random.default_rng(1).random((points, 2))
    corners = scipy.spatial.Delaunay(places[np.lexsort((places[:, 0], (places[:, 1] * 100).round()))]).simplices
    return undirected(corners.ravel(), np.roll(corners, 1, axis=1).ravel(), points)


def rmat(scale: int, degree: int) -> Any:
    rng = np.random.default_rng(2)
    quadrants = rng.choice(4, (scale, degree << scale - 1), p=[0.57, 0.19, 0.19, 0.05])
    names, weights = rng.permutation(1 << scale), 1 << np.arange(scale)
    return undirected(names[weights @ (quadrants >> 1)], names[weights @ (quadrants & 1)], 1 << scale)


def power_law(size: int, degree: int) -> Any:
    """Chung and Lu's graph."""
    rng = np.random.default_rng(3)
    weights = rng.permutation(np.arange(1.0, size + 1) ** -0.7)
    rows, columns = rng.choice(size, (2, size * degree // 2), p=weights / weights.sum())
    return undirected(rows, columns, size)


def band(size: int, reach: int) -> Any:
    return sp.diags_array([1.0] * (2 * reach + 1), offsets=range(-reach, reach + 1), shape=(size, size))


def ragged_band(size: int, reach: int, degree: int) -> Any:
    rng = np.random.default_rng(4)
    rows = rng.integers(size, size=size * degree)
    return pattern(rows, (rows + rng.integers(-reach, reach + 1, len(rows))).clip(0, size - 1), size)


def blocks(outer: Any, side: int) -> Any:
    return sp.kron(outer, np.ones((side, side)), format="csr")


SETS: dict[str, dict[str, Callable[[], Any]]] = {
    "tuning": {
        "mesh": lambda: star_stencil(80, 3),
        "small mesh": lambda: star_stencil(100, 2),
        "grid": lambda: star_stencil(400, 2),
        "graph": lambda: rmat(17, 16),
        "medium graph": lambda: rmat(14, 16),
        "small graph": lambda: rmat(11, 16),
        "band": lambda: band(100_000, 10),
        "blocks": lambda: blocks(ragged_band(4000, 2000, 6), 8),
        "tokens": lambda: blocks(band(32, 1), 64),
    },
    "other": {
        "mesh": lambda: box_stencil(47, 3),
        "small mesh": lambda: triangulation(6000),
        "grid": lambda: triangulation(110_000),
        "graph": lambda: power_law(250_000, 11),
        "medium graph": lambda: power_law(23_000, 13),
        "small graph": lambda: power_law(3000, 9),
        "band": lambda: ragged_band(170_000, 40, 12),
        "blocks": lambda: blocks(triangulation(20_000), 3),
        "tokens": lambda: blocks(band(50, 2), 32),
    },
}


@functools.cache
def matrix(chosen_set: str, kind: str, dtype: str) -> Any:
    """Sorted CSR with 32-bit indices, and values from 0.5 to 1.5."""
    given = sp.csr_array(SETS[chosen_set][kind]())
    given.eliminate_zeros()
    given.sum_duplicates()
    values = (np.random.default_rng(5).random(given.nnz) + 0.5).astype({"f32": "f4", "f64": "f8"}[dtype])
    return sp.csr_array((values, given.indices.astype("i4"), given.indptr.astype("i4")), shape=given.shape)
