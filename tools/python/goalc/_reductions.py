"""The standard's reductions. Zeros take part as in NumPy, and cost nothing where they are not stored.

A result of order 0 is whole on every rank.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from . import _axes, _creation, _elementwise, _exporting
from ._einsum import einsum, letters
from ._engine import evaluate
from ._manipulation import expand_dims, moveaxis, ravel, reshape
from ._tensor import Axes, Operand, Tensor, as_tensor, wrap

__all__ = [
    "all", "any", "argmax", "argmin", "count_nonzero", "max", "mean", "min", "prod", "std", "sum", "var",
]  # fmt: skip


def _reduced(x: Operand, axis: Axes, keepdims: bool, reduce: Callable[[Tensor, list[int]], Tensor]) -> Tensor:
    x = as_tensor(x)
    modes = _axes.modes_of(axis, x.ndim)
    result = reduce(x, modes)
    result = result if result.ndim else result.gather()
    return expand_dims(result, modes) if keepdims else result


def _count(x: Tensor, modes: list[int]) -> int:
    return math.prod(x.shape[mode] for mode in modes)


def _filled(x: Tensor, modes: list[int], value: float) -> Tensor:
    return _creation.full([x.shape[mode] for mode in _axes.others(modes, x.ndim)], value, x.dtype)


def _sum(x: Tensor, modes: list[int]) -> Tensor:
    return einsum(f"{letters(*range(x.ndim))}->{letters(*_axes.others(modes, x.ndim))}", x)


def _by_program(word: str, x: Tensor, modes: list[int]) -> Tensor:
    if not modes:
        return x
    kept, own, every = map(_axes.subscripts, (_axes.others(modes, x.ndim), modes, range(x.ndim)))
    return wrap(evaluate(f"result[{kept}] = {word}({own}: x[{every}])", {"x": x._value}), x._given_type)


def _typed(x: Operand, dtype: DTypeLike | None) -> Tensor:
    """Booleans become integers."""
    return wrap((as_tensor(x) if dtype is None else as_tensor(x).astype(dtype, copy=False))._value)


def _inexact(x: Operand, dtype: DTypeLike | None = None) -> Tensor:
    typed = _typed(x, dtype)
    return typed.astype(float) if typed.dtype.kind == "i" else typed


def sum(x: Operand, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Tensor:
    total = _reduced(_typed(x, dtype), axis, keepdims, _sum)
    return total if dtype is None else total.astype(dtype, copy=False)


def prod(x: Operand, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Tensor:
    def reduce(x: Tensor, modes: list[int]) -> Tensor:
        return _by_program("prod", x, modes) if _count(x, modes) else _filled(x, modes, 1)

    product = _reduced(_typed(x, dtype), axis, keepdims, reduce)
    return product if dtype is None else product.astype(dtype, copy=False)


def _extreme(word: str, x: Operand, axis: Axes, keepdims: bool) -> Tensor:
    def reduce(x: Tensor, modes: list[int]) -> Tensor:
        if not _count(x, modes):
            raise ValueError(f"there is no {word} along an empty axis of the shape {x.shape}")
        return _by_program(word, x, modes)

    return _reduced(x, axis, keepdims, reduce)


def max(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return _extreme("max", x, axis, keepdims)


def min(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return _extreme("min", x, axis, keepdims)


def _mean(x: Tensor, modes: list[int]) -> Tensor:
    return _sum(x, modes) / float(count) if (count := _count(x, modes)) else _filled(x, modes, math.nan)


def mean(x: Operand, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Tensor:
    average = _reduced(_inexact(x, dtype), axis, keepdims, _mean)
    return average if dtype is None else average.astype(dtype, copy=False)


def var(x: Operand, /, axis: Axes = None, *, correction: float = 0, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """In two passes. `ddof` is NumPy's name for `correction`."""
    if correction and ddof:
        raise ValueError("give either correction or ddof, not both")

    def reduce(x: Tensor, modes: list[int]) -> Tensor:
        if (freedom := (count := _count(x, modes)) - (correction or ddof)) <= 0 or not count:
            return _filled(x.real, modes, math.nan)
        centre = _mean(x, modes)
        if not x.is_sparse:
            return _sum(abs(x - expand_dims(centre, modes)) ** 2, modes) / float(freedom)
        is_entry, size = x != 0, abs(centre) ** 2
        of_entries = _sum(abs(x - is_entry * expand_dims(centre, modes)) ** 2, modes)
        # Each zero deviates by the mean itself.
        zeros = (float(count) * (size != 0) - _sum(is_entry, modes)).astype(size.dtype)
        return _elementwise.divide(of_entries + zeros * size, float(freedom))

    return _reduced(_inexact(x), axis, keepdims, reduce)


def std(x: Operand, /, axis: Axes = None, *, correction: float = 0, ddof: float = 0, keepdims: bool = False) -> Tensor:
    return _elementwise.sqrt(var(x, axis, correction=correction, ddof=ddof, keepdims=keepdims))


def _nonzeros(x: Tensor, modes: list[int]) -> Tensor:
    return Tensor(x.nnz) if len(modes) == x.ndim else _sum(x.astype(bool, copy=False), modes)


def count_nonzero(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return _reduced(x, axis, keepdims, _nonzeros)


def any(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return _reduced(x, axis, keepdims, lambda x, modes: _nonzeros(x, modes) > 0)


def all(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return _reduced(x, axis, keepdims, lambda x, modes: _nonzeros(x, modes) >= float(_count(x, modes)))


def _place_of_extreme(word: str, x: Operand, axis: int | None, keepdims: bool) -> Tensor:
    def reduce(x: Tensor, modes: list[int]) -> Tensor:
        lines = ravel(x) if axis is None else moveaxis(x, axis, -1)
        if not x.is_sparse:
            return Tensor(getattr(lines.to_numpy(), f"arg{word}")(axis=-1))
        best = ravel(_extreme(word, lines, -1, False)).to_numpy()
        matrix = reshape(lines, (len(best), lines.shape[-1]))
        indices, values = _exporting.stored(matrix._whole().sorted_nonzeros())
        rows, columns = (mode.astype(np.int64) for mode in indices)
        # Unless an entry is the extreme, the first zero is. It follows the entries that leave no gap before them.
        places = np.bincount(rows[columns == np.arange(len(rows)) - rows.searchsorted(rows)], minlength=len(best))
        is_extreme = (values == best[rows]) | np.isnan(values)
        found, first = np.unique(rows[is_extreme], return_index=True)
        places[found] = columns[is_extreme][first]
        return Tensor(places.reshape(lines.shape[:-1]))

    x = as_tensor(x)
    return _reduced(x, axis if axis is None else _axes.mode_of(axis, x.ndim), keepdims, reduce)


def argmax(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return _place_of_extreme("max", x, axis, keepdims)


def argmin(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return _place_of_extreme("min", x, axis, keepdims)
