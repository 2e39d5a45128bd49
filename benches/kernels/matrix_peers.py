"""Tensor contraction as users of matrix libraries do it: flatten, multiply, and take the indices apart again."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import graphblas
import numpy as np
import scipy.sparse
from sparse_dot_mkl import dot_product_mkl
from workloads import Array, Contraction, Sparse

Coordinates = tuple[list[Array], Array]


def index_type(count: int) -> type[np.signedinteger[Any]]:
    return np.int32 if count < 2**31 else np.int64


def flattened(tensor: Sparse, modes: Sequence[int]) -> tuple[Array, int]:
    count = math.prod(tensor.shape[mode] for mode in modes)
    numbers = tensor.indices[modes[0]].astype(index_type(count), copy=False)
    for mode in modes[1:]:
        numbers = numbers * tensor.shape[mode] + tensor.indices[mode]
    return numbers, count


def digits(numbers: Array, extents: Sequence[int]) -> list[Array]:
    last = []
    for extent in extents[:0:-1]:
        quotient = numbers // extent
        last.append(numbers - quotient * extent)
        numbers = quotient
    return [numbers, *reversed(last)]


@dataclass
class Flat:
    """An operand as a matrix of free by summed indices, and the way back from a free index to coordinates."""

    free: Array
    free_count: int
    summed: Array
    summed_count: int
    values: Array
    back: Callable[[Array], list[Array]]


def flatten(tensor: Sparse, summed_modes: Sequence[int], relabel: bool) -> Flat:
    modes = [mode for mode in range(len(tensor.shape)) if mode not in summed_modes]
    extents = [tensor.shape[mode] for mode in modes]
    (free, count), summed = flattened(tensor, modes), flattened(tensor, summed_modes)
    if relabel and count > 8 * free.size:
        used, free = np.unique(free, return_inverse=True)
        tables = [table.astype(np.int32) for table in digits(used, extents)]
        return Flat(free.astype(np.int32), used.size, *summed, tensor.values, lambda x: [t[x] for t in tables])
    narrow = index_type(count if len(extents) > 1 else 2**63)
    back = (lambda x: [x]) if len(extents) == 1 else (lambda x: digits(x.astype(narrow, copy=False), extents))
    return Flat(free, count, *summed, tensor.values, back)


def operands(job: Contraction, relabel: bool) -> tuple[Flat, Flat]:
    in_a, in_b = job.summed_modes()
    return flatten(job.a, in_a, relabel), flatten(job.b, in_b, relabel)


def through_csr(job: Contraction, multiply: Callable[[Any, Any], Any]) -> Coordinates:
    a, b = operands(job, relabel=True)
    left = scipy.sparse.csr_array((a.values, (a.free, a.summed)), (a.free_count, a.summed_count))
    right = scipy.sparse.csr_array((b.values, (b.summed, b.free)), (b.summed_count, b.free_count))
    product = multiply(left, right).tocoo(copy=False)
    return a.back(product.row) + b.back(product.col), product.data


def through_graphblas(job: Contraction, relabel: bool) -> Coordinates:
    a, b = operands(job, relabel)
    left = graphblas.Matrix.from_coo(a.free, a.summed, a.values, nrows=a.free_count, ncols=a.summed_count)
    right = graphblas.Matrix.from_coo(b.summed, b.free, b.values, nrows=b.summed_count, ncols=b.free_count)
    # Unpacking avoids the sort that `to_coo` forces.
    parts = left.mxm(right, graphblas.semiring.plus_times).new().ss.unpack("hypercsr", sort=False)
    rows = np.repeat(parts["rows"].astype(index_type(a.free_count)), np.diff(parts["indptr"].view(np.int64)))
    return a.back(rows) + b.back(parts["col_indices"].view(np.int64)), parts["values"]


def contractions(job: Contraction) -> dict[str, Callable[[], Coordinates]]:
    peers = {
        "SciPy": lambda: through_csr(job, lambda a, b: a @ b),
        "MKL": lambda: through_csr(job, dot_product_mkl),
        "GraphBLAS": lambda: through_graphblas(job, relabel=False),
    }
    if operands(job, relabel=True)[0].free_count != operands(job, relabel=False)[0].free_count:
        peers["GraphBLAS, relabelled"] = lambda: through_graphblas(job, relabel=True)
    return peers
