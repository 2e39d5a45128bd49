"""The standard's functions that need every element in order. NumPy computes them, so a large sparse tensor is refused."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ._axes import mode_of
from ._importing import Array
from ._tensor import Operand, Tensor, as_tensor

__all__ = [
    "argsort", "cumulative_prod", "cumulative_sum", "searchsorted", "sort", "unique_all", "unique_counts",
    "unique_inverse", "unique_values",
]  # fmt: skip


def array_of(x: Operand) -> Array:
    return np.asarray(as_tensor(x))


def argsort(x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    array = array_of(x)
    if not descending:
        return Tensor(array.argsort(axis, "stable"))
    # Reversing before and after keeps equal values in their order.
    return Tensor(
        array.shape[mode_of(axis, array.ndim)] - 1 - np.flip(np.flip(array, axis).argsort(axis, "stable"), axis)
    )


def sort(x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    ascending = np.sort(array_of(x), axis)
    return Tensor(np.flip(ascending, axis) if descending else ascending)


def searchsorted(x1: Operand, x2: Operand, /, *, side: Any = "left", sorter: Operand = None) -> Tensor:
    return Tensor(np.searchsorted(array_of(x1), array_of(x2), side, None if sorter is None else array_of(sorter)))


def _cumulative(
    scan: Callable[..., Array], initial: int, x: Operand, axis: int | None, dtype: DTypeLike | None, include: bool
) -> Tensor:
    array = np.atleast_1d(array_of(x if dtype is None else as_tensor(x).astype(dtype)))
    if axis is None and array.ndim > 1:
        raise ValueError(f"a tensor of order {array.ndim} needs an axis")
    result = scan(array, axis or 0, dtype)
    return Tensor(np.insert(result, 0, initial, axis or 0) if include else result)


def cumulative_sum(
    x: Operand, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    return _cumulative(np.cumsum, 0, x, axis, dtype, include_initial)


def cumulative_prod(
    x: Operand, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    return _cumulative(np.cumprod, 1, x, axis, dtype, include_initial)


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def unique_all(x: Operand, /) -> UniqueAll:
    array = array_of(x)
    values, indices, inverse, counts = np.unique(array, True, True, True, equal_nan=False)
    return UniqueAll(*map(Tensor, (values, indices, inverse.reshape(array.shape), counts)))


def unique_inverse(x: Operand, /) -> UniqueInverse:
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_counts(x: Operand, /) -> UniqueCounts:
    """This and `unique_values` read only the nonzeros."""
    x = as_tensor(x)
    _, nonzeros = x.to_coo()
    zeros = x.size - len(nonzeros)
    values, counts = np.unique(
        np.append(nonzeros, np.zeros(min(zeros, 1), x.dtype)), return_counts=True, equal_nan=False
    )
    counts[values == 0] = zeros
    return UniqueCounts(Tensor(values), Tensor(counts))


def unique_values(x: Operand, /) -> Tensor:
    _, nonzeros = (x := as_tensor(x)).to_coo()
    return Tensor(np.unique(np.append(nonzeros, np.zeros(int(x.size > len(nonzeros)), x.dtype)), equal_nan=False))
