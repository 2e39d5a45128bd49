"""The standard's `linalg` extension. Norms and products keep tensors sparse.

Factorisations are LAPACK's, through NumPy, and so refuse a large sparse tensor. For those, a tensor is a linear operator
to `scipy.sparse.linalg`.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _axes, _creation, _products, _reductions
from ._dense import array_of
from ._manipulation import broadcast_to, expand_dims, matrix_transpose, moveaxis
from ._products import matmul, outer, tensordot, vecdot
from ._tensor import Axes, Operand, Tensor, as_tensor

__all__ = [
    "cholesky", "cross", "det", "diagonal", "eigh", "eigvalsh", "inv", "lstsq", "matmul", "matrix_norm",
    "matrix_power", "matrix_rank", "matrix_transpose", "norm", "outer", "pinv", "qr", "slogdet", "solve", "svd",
    "svdvals", "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip


def _lapack(name: str) -> Callable[..., Any]:
    def function(*arguments: Any, **options: Any) -> Any:
        arrays = [array_of(item) if hasattr(item, "shape") else item for item in arguments]
        result = getattr(np.linalg, name)(*arrays, **options)
        if not isinstance(result, tuple):
            return Tensor(result)
        return getattr(result, "_make", tuple)(map(Tensor, result))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"As `numpy.linalg.{name}`, from tensors to tensors."
    return function


cholesky, cross, det, eigh, eigvalsh, inv = map(_lapack, ["cholesky", "cross", "det", "eigh", "eigvalsh", "inv"])
lstsq, matrix_rank, pinv, qr, slogdet = map(_lapack, ["lstsq", "matrix_rank", "pinv", "qr", "slogdet"])
solve, svd, svdvals = map(_lapack, ["solve", "svd", "svdvals"])


def diagonal(x: Operand, /, *, offset: int = 0) -> Tensor:
    return _products.diagonal(x, offset, -2, -1)


def trace(x: Operand, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    return diagonal(x, offset=offset).sum(-1, dtype)


def matrix_power(x: Operand, n: int, /) -> Tensor:
    """By repeated squaring. A negative power inverts the matrix first."""
    if (x := as_tensor(x)).ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise np.linalg.LinAlgError(f"only square matrices have powers, and the shape is {x.shape}")
    if (n := operator.index(n)) < 1:
        return matrix_power(inv(x), -n) if n else broadcast_to(_creation.eye(x.shape[-1], dtype=x.dtype), x.shape)
    return functools.reduce(
        lambda power, bit: power @ power @ x if bit == "1" else power @ power, f"{n:b}"[1:], as_tensor(x)
    )


def _magnitudes(x: Operand) -> Tensor:
    tensor = as_tensor(x)
    return abs(tensor if tensor.dtype.kind in "fc" else tensor.astype(float))


def _largest(sizes: Tensor, axis: Axes, keepdims: bool = False) -> Tensor:
    """That of no magnitudes is 0."""
    return (sizes.max if sizes.size else sizes.sum)(axis, keepdims=keepdims)


def vector_norm(x: Operand, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    sizes = _magnitudes(x)
    if math.isinf(ord):
        return _largest(sizes, axis, keepdims) if ord > 0 else sizes.min(axis, keepdims=keepdims)
    if ord == 0:
        return _reductions.count_nonzero(sizes, axis, keepdims=keepdims).astype(sizes.dtype)
    return sizes.sum(axis, keepdims=keepdims) if ord == 1 else (sizes**ord).sum(axis, keepdims=keepdims) ** (1 / ord)


def matrix_norm(x: Operand, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """The norms 2, -2 and `"nuc"` need singular values."""
    x = as_tensor(x)
    _axes.modes_of((-2, -1), x.ndim)
    if ord == "fro":
        result = vector_norm(x, axis=(-2, -1))
    elif ord in (1, -1, math.inf, -math.inf):
        sums = _magnitudes(x).sum(-2 if ord in (1, -1) else -1)
        result = _largest(sums, -1) if ord in (1, math.inf) else sums.min(-1)
    else:
        result = Tensor(np.linalg.norm(array_of(x), ord, (-2, -1)))  # type: ignore[arg-type]
    return expand_dims(result, (-2, -1)) if keepdims else result


def norm(x: Operand, /, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """As `numpy.linalg.norm`."""
    x = as_tensor(x)
    modes = _axes.modes_of(axis, x.ndim)
    if ord is None and axis is None or len(modes) == 1 and not isinstance(ord, str):
        return vector_norm(x, axis=modes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(modes) != 2:
        raise ValueError(f"there is no norm {ord!r} over {len(modes)} axes")
    result = matrix_norm(moveaxis(x, modes, (-2, -1)), ord="fro" if ord is None else ord)
    return expand_dims(result, modes) if keepdims else result
