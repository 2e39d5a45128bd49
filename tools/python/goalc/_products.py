"""NumPy's products and diagonals, each written as an einsum or a short program."""

import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from . import _axes, _creation, _einsum
from ._einsum import einsum, letters
from ._engine import evaluate
from ._importing import Array, ensure_detached
from ._indexing import along
from ._manipulation import broadcast_to, expand_dims, moveaxis, ravel, reshape
from ._operands import values_of
from ._tensor import Operand, Tensor, as_tensor, wrap

__all__ = [
    "diag", "diagonal", "dot", "inner", "kron", "matmul", "outer", "tensordot", "trace", "tril", "triu", "vdot",
    "vecdot",
]  # fmt: skip


def _operands(*operands: Operand) -> list[Tensor]:
    """They may read arrays in place, so only a product of them may outlive the call."""
    for operand in operands:
        ensure_detached(operand, "the other operand")
    return list(map(wrap, values_of(operands, 0)))


def matmul(x1: Operand, x2: Operand, /) -> Tensor:
    if type(x1) is not Tensor or type(x2) is not Tensor:
        x1, x2 = _operands(x1, x2)
    left, right = x1.shape, x2.shape
    if not left or not right or left[-1] != right[-2:][0]:
        raise ValueError(f"the shapes {left} and {right} do not fit a matrix product")
    return _einsum.product(_MATMUL[len(left) > 1, len(right) > 1], (x1, x2))


_MATMUL = {
    (True, True): "...ij,...jk->...ik",
    (True, False): "...ij,j->...i",
    (False, True): "j,...jk->...k",
    (False, False): "j,j->",
}


def tensordot(x1: Operand, x2: Operand, /, axes: int | Sequence[int | Sequence[int]] = 2) -> Tensor:
    a, b = _operands(x1, x2)
    if not isinstance(axes, Sequence | np.ndarray):
        if not 0 <= (count := operator.index(axes)) <= min(a.ndim, b.ndim):
            raise ValueError(f"tensors of the orders {a.ndim} and {b.ndim} cannot be summed over {count} axes")
        axes = range(a.ndim - count, a.ndim), range(count)
    of_a, of_b = (_axes.modes_of(own, x.ndim) for own, x in zip(axes, (a, b), strict=True))
    if [a.shape[mode] for mode in of_a] != [b.shape[mode] for mode in of_b]:
        raise ValueError(f"the axes {of_a} of the shape {a.shape} do not match the axes {of_b} of {b.shape}")
    second = [of_a[of_b.index(mode)] if mode in of_b else a.ndim + mode for mode in range(b.ndim)]
    kept = _axes.others(of_a, a.ndim) + [label for label in second if label >= a.ndim]
    return _einsum.product(f"{letters(*range(a.ndim))},{letters(*second)}->{letters(*kept)}", (a, b))


def dot(x1: Operand, x2: Operand, /) -> Tensor:
    a, b = _operands(x1, x2)
    return tensordot(a, b, (-1, max(-2, -b.ndim))) if a.ndim and b.ndim else a * b


def inner(x1: Operand, x2: Operand, /) -> Tensor:
    a, b = _operands(x1, x2)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Tensor:
    """The first operand is conjugated."""
    a, b = (moveaxis(x, axis, -1) for x in _operands(x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vectors of the lengths {a.shape[-1]} and {b.shape[-1]} have no dot product")
    return _einsum.product("...i,...i->...", (a.conj() if a.dtype.kind == "c" else a, b))


def vdot(x1: Operand, x2: Operand, /) -> Tensor:
    a, b = _operands(x1, x2)
    return tensordot(a.conj() if a.dtype.kind == "c" else a, reshape(b, a.shape), a.ndim)


def outer(x1: Operand, x2: Operand, /) -> Tensor:
    a, b = _operands(x1, x2)
    return tensordot(ravel(a), ravel(b), 0)


def kron(x1: Operand, x2: Operand, /) -> Tensor:
    operands = _operands(x1, x2)
    order = max(x.ndim for x in operands)
    a, b = (expand_dims(x, range(order - x.ndim)) for x in operands)
    pairs = einsum(a, range(0, 2 * order, 2), b, range(1, 2 * order, 2), range(2 * order))
    return reshape(pairs, list(map(operator.mul, a.shape, b.shape)))


def diagonal(x: Operand, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonal becomes the last mode."""
    if (x := as_tensor(x)).ndim < 2:
        raise ValueError(f"a tensor of order {x.ndim} has no diagonal")
    x, starts = moveaxis(x, (axis1, axis2), (-2, -1)), (max(-offset, 0), max(offset, 0))
    length = max(0, min(map(operator.sub, x.shape[-2:], starts)))
    for mode, start in enumerate(starts, x.ndim - 2):
        x = along(x, mode, slice(start, start + length))
    return wrap(einsum("...ii->...i", x)._value, x._given_type)


def trace(x: Operand, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return diagonal(x, offset, axis1, axis2).sum(-1)


def diag(x: Operand, /, k: int = 0) -> Tensor:
    """The diagonal of a matrix, or the sparse matrix with a vector on its diagonal."""
    if (x := as_tensor(x)).ndim not in (1, 2):
        raise ValueError(f"diag takes a vector or a matrix, not a tensor of order {x.ndim}")
    if x.ndim == 2:
        return diagonal(x, k)
    rows, columns = (_creation.eye(len(x), len(x) + abs(k), max(shift, 0), bool) for shift in (-k, k))
    return wrap(einsum("n,ni,nj->ij", x, rows, columns)._value, x._given_type)


def _triangle(x: Operand, k: int, symbol: str) -> Tensor:
    if not (x := as_tensor(x)).ndim:
        raise ValueError("a tensor of order 0 has no triangle")
    x = broadcast_to(x, x.shape * 2) if x.ndim == 1 else x
    modes, k = _axes.subscripts(range(x.ndim)), operator.index(k)
    condition = f"i{x.ndim - 1} + {max(-k, 0)} {symbol} i{x.ndim - 2} + {max(k, 0)}"
    return wrap(evaluate(f"result[{modes}] = x[{modes}] * ({condition})", {"x": x._value}), x._given_type)


def tril(x: Operand, /, k: int = 0) -> Tensor:
    return _triangle(x, k, "<=")


def triu(x: Operand, /, k: int = 0) -> Tensor:
    return _triangle(x, k, ">=")


def applied(subscripts: str, matrix: Tensor, vectors: ArrayLike) -> Array:
    """A linear operator's product, for SciPy's solvers."""
    vectors = np.asarray(vectors)
    if matrix.ndim != 2 or vectors.shape[:1] != (matrix.shape[subscripts.index("j")],):
        raise ValueError(f"the shapes {matrix.shape} and {vectors.shape} do not fit a linear operator")
    if matrix.is_distributed:
        return einsum(subscripts, matrix, vectors).gather().to_numpy().copy()
    return _einsum.to_array(subscripts, (matrix, vectors))
