"""Seeded inputs. Values are multiples of 1/8, so every result is exact in f64 whatever the order of its sums."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Sparse:
    """One array of 32-bit indices a mode, and the values."""

    indices: Sequence[Array]
    values: Array
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Contraction:
    """The result has the free modes of `a`, and then those of `b`."""

    einsum: str
    a: Sparse
    b: Sparse

    def summed_modes(self) -> tuple[list[int], list[int]]:
        left, right = self.einsum.split("->")[0].split(",")
        shared = [letter for letter in left if letter in right]
        return [left.index(letter) for letter in shared], [right.index(letter) for letter in shared]


def eighths(rng: np.random.Generator, shape: int | tuple[int, ...]) -> Array:
    return np.asarray(rng.integers(1, 17, shape) / 8.0)


def distinct(rng: np.random.Generator, indices: Sequence[Array], shape: tuple[int, ...]) -> Sparse:
    table = np.asarray(indices, dtype=np.int32)
    table = table[:, np.lexsort(table[::-1])]
    table = np.ascontiguousarray(table[:, np.r_[True, (table[:, 1:] != table[:, :-1]).any(0)]])
    return Sparse(list(table), eighths(rng, table.shape[1]), shape)


def skewed(seed: int, shape: tuple[int, ...], powers: Sequence[float], draws: int) -> Sparse:
    """Independent modes, each with a power law over its shuffled indices."""
    rng = np.random.default_rng(seed)
    indices = []
    for extent, power in zip(shape, powers, strict=True):
        cumulative = np.cumsum(np.arange(1, extent + 1, dtype=float) ** -power)
        indices.append(rng.permutation(extent)[np.searchsorted(cumulative, rng.random(draws) * cumulative[-1])])
    return distinct(rng, indices, shape)


def banded(seed: int, shape: tuple[int, int, int], widths: tuple[int, int]) -> Sparse:
    """Orbitals on a chain: the first two indices lie near the third, a fitting function."""
    rng = np.random.default_rng(seed)
    parts = []
    for k in range(shape[2]):
        near = [
            np.flatnonzero(abs(np.arange(extent) - (k + 0.5) * extent / shape[2]) < width / 2)
            for extent, width in zip(shape, widths, strict=False)
        ]
        p, q = (grid.ravel() for grid in np.meshgrid(*near, indexing="ij"))
        kept = rng.random(p.size) < 0.9
        parts.append(np.stack([p[kept], q[kept], np.full(kept.sum(), k)]))
    return distinct(rng, list(np.concatenate(parts, 1)), shape)


def graph(scale: int = 15, degree: int = 6) -> Sparse:
    """An R-MAT graph with the Graph500 probabilities and shuffled vertices."""
    rng = np.random.default_rng(6)
    vertices = 1 << scale
    i, j = np.zeros((2, vertices * degree), np.int64)
    for _ in range(scale):
        quadrant = np.searchsorted([0.57, 0.76, 0.95], rng.random(i.size))
        i, j = 2 * i + (quadrant >> 1), 2 * j + (quadrant & 1)
    names = rng.permutation(vertices)
    return distinct(rng, [names[i], names[j]], (vertices, vertices))


def mesh(side: int, shuffled: bool = False) -> Sparse:
    """The 64 triplets of each of `side` cubed hexahedral finite elements, element by element or shuffled."""
    rng = np.random.default_rng(7)
    nodes = np.arange((side + 1) ** 3, dtype=np.int32).reshape(side + 1, side + 1, side + 1)
    elements = nodes[:-1, :-1, :-1].reshape(-1, 1) + nodes[:2, :2, :2].reshape(1, 8)
    indices = [np.repeat(elements, 8, axis=1).ravel(), np.tile(elements, 8).ravel()]
    if shuffled:
        order = rng.permutation(indices[0].size)
        indices = [mode[order] for mode in indices]
    return Sparse(indices, eighths(rng, indices[0].size), (nodes.size, nodes.size))


def squared(einsum: str, tensor: Sparse) -> Contraction:
    return Contraction(einsum, tensor, tensor)


EVENTS = ((2000, 24, 77, 32), (0.3, 0.5, 0.8, 1.2))

CONTRACTIONS: dict[str, Callable[[], Contraction]] = {
    "skew1": lambda: squared("kabc,kdef->abcdef", skewed(1, *EVENTS, 200_000)),
    "skew2": lambda: squared("klab,klcd->abcd", skewed(2, *EVENTS, 2_500_000)),
    "hyper": lambda: squared("abk,cdk->abcd", skewed(3, (10**6,) * 3, (0.5,) * 3, 1_000_000)),
    "dlpno": lambda: Contraction(
        "imk,nlk->imnl", banded(4, (48, 200, 500), (9, 44)), banded(5, (200, 200, 500), (44, 44))
    ),
    "rmat": lambda: squared("ik,kj->ij", graph()),
}
