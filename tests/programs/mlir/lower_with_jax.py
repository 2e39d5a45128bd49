"""Lowers functions with JAX. Each case's folder gets its StableHLO, its inputs, and JAX's own results."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)
EXTENTS = {"i": 12, "j": 9, "k": 7, "l": 5, "r": 3, "u": 1}
EINSUMS = [
    "ij,jk->ik",
    "ijk,jr,kr->ir",
    "ij,ir,jr->ij",
    "ijk,jl,kr->ilr",
    "rij,rjk->kri",
    "ij,jk,kl,l->i",
    "i,j->ji",
    "ij,ij->",
    "ijk->ki",
    "ii,j->i",
    "iij,ju->iu",
]
WEIGHTS = np.cos(np.arange(160.0)).reshape(4, 40)


def graph_network(adjacency: Any, features: Any, first: Any, bias: Any, second: Any) -> Any:
    """Two layers of Kipf and Welling's convolution."""
    loops = jnp.abs(adjacency) + jnp.eye(len(adjacency))
    scale = jax.lax.rsqrt(loops.sum(axis=1, keepdims=True))
    normalised = scale * loops * scale.T
    return normalised @ jax.nn.relu(normalised @ features @ first + bias) @ second


def elementwise(x: Any, y: Any) -> Any:
    gated = jax.nn.sigmoid(x @ WEIGHTS).mean(axis=0) ** 2
    return gated, jnp.where(x > y, x, 0.1 * y), jnp.minimum(jnp.tanh(x), y) / jnp.sqrt(jnp.square(y) + 1), x <= y


def shapes(x: Any) -> Any:
    heads = x.reshape(6, 2, 2).transpose(1, 0, 2)
    return heads.reshape(4, 6)[1:3, 2:] @ x.T[:, :1], jnp.broadcast_to(x[0], (3, 4)), jnp.trace(x.T @ x), jnp.tril(x)


def infinities(x: Any, y: Any) -> Any:
    tests = jnp.isinf(x), jnp.isnan(x), jnp.isfinite(x), x >= y, x < jnp.inf, (x > 0) & ~(y > 0) | (x == y)
    return *(test.astype("f4") for test in tests), jnp.nan_to_num(x), jnp.maximum(x, y), jnp.clip(x, -1, y)


def normalised_with_an_isolated_node(adjacency: Any) -> Any:
    scale = adjacency.sum(axis=1) ** -0.5
    scale = jnp.where(scale == jnp.inf, 0, scale)
    return scale[:, None] * adjacency * scale


def integers(small: Any, large: Any) -> Any:
    wrapped = small + small, small - 5, large * large, large.astype("u4"), large.astype("i1"), -large, jnp.abs(large)
    sums = large @ large, (large > 0).sum(dtype="i4"), small.sum(dtype="u1")
    return *(value.astype("i8") for value in wrapped + sums), large / 2 > 1


def precisions(single: Any, double: Any) -> Any:
    root = jnp.sqrt(single.astype("c8"))
    mixed = single * double, double.astype("f4") * single, jnp.dot(single, single, preferred_element_type="f8")
    return root, abs(root), *mixed, jnp.where(double > 0, np.float32(0.1), np.float32(2)), jnp.arange(4, dtype="f4")


def reductions(x: Any) -> Any:
    tests = (x > 0).any(axis=0), (x < 1).all(axis=1)
    return jax.nn.softmax(x), jax.nn.logsumexp(x, axis=0), x.max(axis=0), x.min(), (x + 1).prod(axis=1), *tests


def rearrangements(x: Any) -> Any:
    joined = jnp.concatenate([x, x[1::2], x[:1]]), jnp.stack([x, -x], axis=1), jnp.roll(x, 2, axis=0)
    return *joined, x[::-1, 1::2], jnp.pad(x, ((1, 2), (0, 3))), jax.lax.pad(x, 7.0, [(-1, 2, 1), (2, -1, 0)])


def gathers(x: Any, rows: Any, columns: Any) -> Any:
    """Some indices are negative or out of range."""
    picked = x[rows], x[rows, columns], x[:, columns], jnp.take(x, rows, axis=0), x[rows.reshape(2, 3)], x[rows[1]]
    along = jnp.take_along_axis(x, columns[:4, None], axis=1)
    added = jax.ops.segment_sum(x[rows], columns, 3), x.at[rows, columns].add(1.5), x.at[:, columns].add(x[:, :1])
    return *picked, along, *added


def long_strides(x: Any) -> Any:
    return jnp.concatenate([x[::2], x[::-1]]) @ jnp.arange(15_002.0)


def write_case(folder: Path, function: Callable[..., Any], arrays: list[Any], debug_info: bool) -> None:
    compiled = jax.jit(function)
    (folder / "function.mlir").write_text(compiled.lower(*arrays).as_text(debug_info=debug_info))
    for position, result in enumerate(jax.tree.leaves(compiled(*arrays))):
        np.save(folder / f"expected{position}.npy", np.asarray(result, dtype="i8" if result.dtype == bool else None))


def write_edge_cases() -> None:
    """Values at the ends of their types, in dense files of those types."""
    inf, nan = np.inf, np.nan
    cases: list[tuple[Callable[..., Any], list[Any]]] = [
        (infinities, [np.array([inf, 1, -inf, nan, 0], "f4"), np.array([inf, -inf, 2, 1, nan], "f4")]),
        (normalised_with_an_isolated_node, [np.array([[1, 1], [0, 0]], "f4")]),
        (integers, [np.array([200, 0, 255, 3], "u1"), np.array([-(2**31), 2**31 - 1, 200, -3], "i4")]),
        (
            gathers,
            [np.arange(20.0).reshape(4, 5), np.array([3, 0, -1, 9, 3, 2], "i4"), np.array([4, 0, 2, 2, 7, -2], "i4")],
        ),
        (long_strides, [np.arange(10_001.0) % 7]),
        (precisions, [np.array([-4, 0, 0.1, 9], "f4"), np.array([0.1, -2, 0, 1e10])]),
    ]
    for function, arrays in cases:
        folder = Path(sys.argv[1], function.__name__)
        folder.mkdir()
        for position, array in enumerate(arrays):
            np.save(folder / f"arg{position}.npy", array)
        write_case(folder, function, arrays, debug_info=False)


def write_sparse_cases() -> None:
    cases: list[tuple[Callable[..., Any], list[list[int]]]] = [
        (graph_network, [[30, 30], [30, 20], [20, 8], [8], [8, 3]]),
        (elementwise, [[6, 4], [6, 4]]),
        (shapes, [[6, 4]]),
        (reductions, [[6, 4]]),
        (rearrangements, [[6, 4]]),
    ]
    for spec in EINSUMS:
        operands = spec.split("->")[0].split(",")
        cases.append((partial(jnp.einsum, spec), [[EXTENTS[index] for index in operand] for operand in operands]))
    rng = np.random.default_rng(0)
    for number, (function, operand_shapes) in enumerate(cases):
        folder = Path(sys.argv[1], f"case{number}")
        folder.mkdir()
        arrays = [rng.normal(size=shape) * (rng.random(shape) < 0.3) for shape in operand_shapes]
        for position, array in enumerate(arrays):
            array.flat[0] = 1
            lines = np.column_stack([np.argwhere(array) + 1, array[array != 0]])
            np.savetxt(folder / f"arg{position}.tns", lines, fmt=["%d"] * array.ndim + ["%.17g"])
        write_case(folder, function, arrays, debug_info=number % 2 == 0)


if __name__ == "__main__":
    write_sparse_cases()
    write_edge_cases()
