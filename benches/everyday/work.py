"""Everyday operations: each as a program, and as every peer that has it would write it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import graphblas as gb
import numpy as np
import scipy.sparse as sp
import torch
from sparse_dot_mkl import dot_product_mkl as mkl

HEADS = 4


@dataclass
class Work:
    name: str
    program: str
    """It reads `A` and the operands that `others` makes for it, and assigns `out`."""
    matrices: str
    """The kinds of matrix to run on, each with its type."""
    peers: dict[str, Callable[..., Any]]
    others: Callable[[Any], dict[str, Any]] = lambda A: {}


def dense(A: Any, *shape: int, seed: int = 0) -> Any:
    return (np.random.default_rng(seed).random((A.shape[0], *shape)) + 0.1).astype(A.dtype)


def on_pattern(A: Any, values: Any) -> Any:
    return sp.csr_array((values, A.indices, A.indptr), shape=A.shape)


def vector(A: Any) -> dict[str, Any]:
    return {"x": dense(A)}


def columns(A: Any) -> dict[str, Any]:
    return {"X": dense(A, 32)}


def same_pattern(A: Any) -> dict[str, Any]:
    return {"B": on_pattern(A, A.data[::-1].copy()).copy()}


def other_pattern(A: Any) -> dict[str, Any]:
    """Half of the entries stay, and the others move by a few columns."""
    entries, rng = A.tocoo(), np.random.default_rng(6)
    moved = (entries.col + rng.integers(2, size=A.nnz, dtype="i4") * 3) % A.shape[1]
    return {"B": sp.csr_array((entries.data, (entries.row, moved)), shape=A.shape)}


def prolongation(A: Any) -> dict[str, Any]:
    """That of smoothed aggregation, with eight points in each aggregate."""
    points = np.arange(A.shape[0], dtype="i4")
    P = sp.csr_array(A @ sp.csr_array((np.ones(len(points), A.dtype), (points, points // 8))))
    P.sort_indices()
    return {"R": sp.csr_array(P.T), "P": P}


def frontier(A: Any) -> dict[str, Any]:
    places = np.arange(0, A.shape[0], 300)
    return {"f": sp.coo_array((np.ones(len(places), A.dtype), (places,)), shape=A.shape[:1])}


def heads(width: int) -> Callable[[Any], dict[str, Any]]:
    return lambda A: {name: dense(A, HEADS, width, seed=seed) - 0.6 for seed, name in enumerate("QKV")}


def rows_of(A: Any) -> Any:
    return np.repeat(np.arange(A.shape[0]), np.diff(A.indptr))


def by_rows(reduction: Any, A: Any, terms: Any) -> Any:
    result, is_filled = np.zeros((A.shape[0], *terms.shape[1:]), terms.dtype), np.diff(A.indptr) > 0
    result[is_filled] = reduction.reduceat(terms, A.indptr[:-1][is_filled])
    return result


def normalised(A: Any) -> Any:
    with np.errstate(divide="ignore"):
        scale = A.sum(axis=1) ** -0.5
    return on_pattern(A, A.data * np.repeat(scale, np.diff(A.indptr)) * scale[A.indices])


def normalised_by_graphblas(A: Any) -> Any:
    scale = A.reduce_rowwise().apply(gb.binary.pow, right=-0.5).new().diag()
    return (scale @ A).new() @ scale


def softmax(A: Any) -> Any:
    lengths = np.diff(A.indptr)
    weights = np.exp(A.data - np.repeat(by_rows(np.maximum, A, A.data), lengths))
    return on_pattern(A, weights / np.repeat(by_rows(np.add, A, weights), lengths))


def thresholded(A: Any) -> Any:
    result = on_pattern(A, np.maximum(A.data - 1, 0)).copy()
    result.eliminate_zeros()
    return result


def markov_step(A: Any, product: Callable[[Any, Any], Any]) -> Any:
    M = product(A, A)
    M.data **= 2
    M.data /= M.sum(axis=0)[M.indices]
    M.data[M.data < 1e-3] = 0
    M.eliminate_zeros()
    return M


def attention_by_scatter(rows: Any, neighbours: Any, Q: Any, K: Any, V: Any) -> Any:
    scores = (Q.index_select(0, rows) * K.index_select(0, neighbours)).sum(2)
    top = Q.new_zeros(Q.shape[:2])
    top = top.scatter_reduce(0, rows[:, None].expand_as(scores), scores.detach(), "amax", include_self=False)
    weights = (scores - top.index_select(0, rows)).exp()
    weights = weights / torch.zeros_like(top).index_add(0, rows, weights).index_select(0, rows)
    return torch.zeros_like(V).index_add(0, rows, weights[:, :, None] * V.index_select(0, neighbours))


def graph_attention(A: Any, Q: Any, K: Any, V: Any) -> Any:
    return attention_by_scatter(
        torch.repeat_interleave(A.crow_indices().diff().long()), A.col_indices().long(), Q, K, V
    )


def attention_by_blocks(A: Any, Q: Any, K: Any, V: Any) -> Any:
    """Consecutive rows that have the same range of columns are one dense attention."""
    starts, neighbours = A.crow_indices().long(), A.col_indices()
    ranges = torch.stack([neighbours[starts[:-1]], neighbours[starts[1:] - 1] + 1], 1)
    ranges, counts = ranges.unique_consecutive(dim=0, return_counts=True)
    Q, K, V = (array.transpose(0, 1) for array in (Q, K, V))
    pieces = zip(Q.split(counts.tolist(), 1), ranges.tolist(), strict=True)
    return torch.cat([(own @ K[:, a:b].mT).softmax(2) @ V[:, a:b] for own, (a, b) in pieces], 1).transpose(0, 1)


ATTENTION = """
    score[i,j,h] = (A[i,j] != 0) * Q[i,h,d] * K[j,h,d]
    top[i,h] = max(j: score[i,j,h] where A[i,j])
    weight[i,j,h] = (A[i,j] != 0) * exp(score[i,j,h] - top[i,h])
    total[i,h] = weight[i,j,h]
    out[i,h,f] = weight[i,j,h] * V[j,h,f] / total[i,h]
"""


def everywhere(function: Callable[..., Any], *libraries: str) -> dict[str, Callable[..., Any]]:
    return dict.fromkeys(libraries, function)


WORK = [
    Work(
        "Matrix times vector",
        "out[i] = A[i,j] * x[j]",
        "mesh f64, graph f32, band f64, blocks f32, small mesh f64",
        everywhere(lambda A, x: A @ x, "SciPy", "GraphBLAS", "PyTorch") | {"MKL": lambda A, x: mkl(A, x)},
        vector,
    ),
    Work(
        "The same, transposed",
        "out[j] = A[i,j] * x[i]",
        "mesh f64, graph f64, small graph f32",
        everywhere(lambda A, x: x @ A, "SciPy", "GraphBLAS") | {"MKL": lambda A, x: mkl(x, A)},
        vector,
    ),
    Work(
        "PageRank step",
        "degree[i] = A[i,j]; out[j] = 0.85 * A[i,j] * (x[i] / degree[i]) + 0.15",
        "graph f64",
        {"SciPy": lambda A, x: 0.85 * ((x / np.maximum(A.sum(axis=1), 1e-9)) @ A) + 0.15},
        vector,
    ),
    Work(
        "Sparse vector times matrix",
        "out[j] = f[i] * A[i,j]",
        "mesh f64, graph f32",
        everywhere(lambda A, f: f @ A, "SciPy", "GraphBLAS"),
        frontier,
    ),
    Work(
        "Times 32 columns",
        "out[i,f] = A[i,j] * X[j,f]",
        "grid f64, graph f32, blocks f64, small graph f32",
        everywhere(lambda A, X: A @ X, "SciPy", "PyTorch") | {"MKL": lambda A, X: mkl(A, X)},
        columns,
    ),
    Work(
        "The same, transposed",
        "out[j,f] = A[i,j] * X[i,f]",
        "band f32, graph f32",
        {"SciPy": lambda A, X: A.T @ X, "MKL": lambda A, X: mkl(A.T, X)},
        columns,
    ),
    Work(
        "Product on one pattern",
        "out[i,j] = A[i,j] * B[i,j]",
        "mesh f64, small graph f32",
        everywhere(lambda A, B: A * B, "SciPy", "GraphBLAS", "PyTorch"),
        same_pattern,
    ),
    Work(
        "Sum on one pattern",
        "out[i,j] = A[i,j] + B[i,j]",
        "mesh f64, band f32",
        everywhere(lambda A, B: A + B, "SciPy", "GraphBLAS", "PyTorch"),
        same_pattern,
    ),
    Work(
        "Product on two patterns",
        "out[i,j] = A[i,j] * B[i,j]",
        "mesh f32, graph f64",
        everywhere(lambda A, B: A * B, "SciPy", "GraphBLAS", "PyTorch"),
        other_pattern,
    ),
    Work(
        "Sum on two patterns",
        "out[i,j] = A[i,j] + B[i,j]",
        "band f64, graph f32, small mesh f64",
        everywhere(lambda A, B: A + B, "SciPy", "GraphBLAS", "PyTorch"),
        other_pattern,
    ),
    Work(
        "Plus its transpose",
        "out[i,j] = A[i,j] + A[j,i]",
        "blocks f64",
        everywhere(lambda A: A + A.T, "SciPy", "GraphBLAS"),
    ),
    Work(
        "Row sums",
        "out[i] = A[i,j]",
        "mesh f64",
        {"SciPy": lambda A: A.sum(axis=1), "GraphBLAS": lambda A: A.reduce_rowwise()},
    ),
    Work(
        "Column sums",
        "out[j] = A[i,j]",
        "graph f32",
        {"SciPy": lambda A: A.sum(axis=0), "GraphBLAS": lambda A: A.reduce_columnwise()},
    ),
    Work(
        "Symmetric normalisation",
        "s[i] = rsqrt(sum(j: A[i,j])); out[i,j] = s[i] * A[i,j] * s[j]",
        "graph f32, small mesh f64",
        {"SciPy": normalised, "GraphBLAS": normalised_by_graphblas},
    ),
    Work(
        "Threshold",
        "out[i,j] = relu(A[i,j] - 1)",
        "band f64",
        {"SciPy": thresholded, "GraphBLAS": lambda A: A.select(">", 1).new().apply(gb.binary.minus, right=1)},
    ),
    Work(
        "Softmax of rows",
        """top[i] = max(j: A[i,j] where A[i,j]); w[i,j] = (A[i,j] != 0) * exp(A[i,j] - top[i])
           total[i] = w[i,j]; out[i,j] = w[i,j] / total[i]""",
        "graph f32, blocks f64",
        {"SciPy": softmax},
    ),
    Work(
        "Square",
        "out[i,j] = A[i,k] * A[k,j]",
        "grid f64, band f32, small graph f64, small mesh f32",
        everywhere(lambda A: A @ A, "SciPy", "GraphBLAS") | {"MKL": lambda A: mkl(A, A)},
    ),
    Work(
        "Galerkin product",
        "out[a,b] = R[a,i] * A[i,j] * P[j,b]",
        "grid f64",
        {
            "SciPy": lambda A, R, P: R @ (A @ P),
            "GraphBLAS": lambda A, R, P: R @ (A @ P).new(),
            "MKL": lambda A, R, P: mkl(R, mkl(A, P)),
        },
        prolongation,
    ),
    Work(
        "Markov clustering step",
        "E[i,j] = A[i,k] * A[k,j]; P[i,j] = E[i,j] ** 2; s[j] = P[i,j]; out[i,j] = P[i,j] / s[j] drop 1e-3",
        "small graph f64, grid f32",
        {"SciPy": lambda A: markov_step(A, lambda a, b: a @ b), "MKL": lambda A: markov_step(A, mkl)},
    ),
    Work(
        "Triangle support",
        "out[i,j] = A[i,j] * A[i,k] * A[k,j]",
        "graph f64, mesh f32, small graph f64",
        {"GraphBLAS": lambda A: (A @ A).new(mask=A.S) * A},
    ),
    Work(
        "SDDMM",
        "out[i,j] = A[i,j] * X[i,f] * X[j,f]",
        "graph f32, grid f64",
        {"PyTorch": lambda A, X: torch.sparse.sampled_addmm(A, X, X.T, beta=0) * A},
        columns,
    ),
    Work(
        "Min-plus step",
        "out[j] = min(i: x[i] + A[i,j] where A[i,j] else inf)",
        "grid f64, graph f32",
        {"GraphBLAS": lambda A, x: x.vxm(A, gb.semiring.min_plus)},
        vector,
    ),
    Work(
        "Min-plus square",
        "out[i,j] = min(k: A[i,k] + A[k,j] where A[i,k] * A[k,j])",
        "grid f64, small graph f32",
        {"GraphBLAS": lambda A: A.mxm(A, gb.semiring.min_plus)},
    ),
    Work(
        "Max aggregation",
        "out[i,f] = max(j: X[j,f] where A[i,j])",
        "medium graph f32",
        {
            "SciPy": lambda A, X: by_rows(np.maximum, A, X[A.indices]),
            "GraphBLAS": lambda A, X: A.mxm(X, gb.semiring.max_second),
        },
        columns,
    ),
    Work("Graph attention", ATTENTION, "medium graph f32", {"PyTorch": graph_attention}, heads(16)),
    Work("Block-banded attention", ATTENTION, "tokens f32", {"PyTorch": attention_by_blocks}, heads(64)),
]
