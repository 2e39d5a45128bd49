"""NumPy's indexing, as slices of single modes, one gather of points, and a reshape to the result's modes."""

from typing import Any

import numpy as np

from . import _exporting
from ._axes import broadcast_shapes, mode_of
from ._importing import Array, Listed, unpack
from ._native import Change
from ._tensor import Operand, Tensor, as_tensor

__all__ = ["nonzero", "take", "take_along_axis"]


def _positions(x: Tensor) -> list[Array]:
    """Each mode's indices of the nonzeros, in row-major order. Every rank gets all."""
    indices, _ = _exporting.stored(x.gather()._whole().sorted_nonzeros())
    return indices


def index_array(indices: Operand) -> Array:
    array = indices.gather().to_numpy() if isinstance(indices, Tensor) else np.asarray(indices)
    if array.dtype.kind not in "iu" and (array.size or hasattr(indices, "dtype")):
        raise TypeError(f"indices must be integers, not {array.dtype}")
    return array if array.size else array.astype(np.int64)


def _item(item: Any) -> Any:
    """An item of a key as `None`, `...`, a slice, an integer, an array of integers, or a Boolean tensor."""
    if item is None or item is ... or isinstance(item, slice) or type(item) is int:
        return item
    array = item if isinstance(item, Tensor) else unpack(item)
    if array.dtype.kind == "b":
        return Tensor(array)
    try:
        indices = index_array(Tensor(array) if isinstance(array, Listed) else item)
    except TypeError:
        raise IndexError(
            "tensors are indexed by integers, slices, `...`, None, and arrays of integers or Booleans, "
            f"not by {type(item).__name__} of {array.dtype}"
        ) from None
    return indices if indices.ndim else int(indices)


def _modes_taken(item: Any) -> int:
    return 0 if item is None or item is ... else item.ndim if isinstance(item, Tensor) else 1


def _outside(index: int, mode: int, extent: int) -> IndexError:
    return IndexError(f"index {index} is outside mode {mode}, which has extent {extent}")


def _sliced(x: Tensor, mode: int, item: int | slice) -> Tensor:
    """An integer leaves a mode of extent 1."""
    extent = x.shape[mode]
    if isinstance(item, int):
        if not -extent <= item < extent:
            raise _outside(item, mode, extent)
        return x._changed(Change.slice(mode, item % extent, item % extent + 1, 1))
    start, stop, step = item.indices(extent)
    if (start, stop, step) == (0, extent, 1):
        return x
    low, high = (start, max(start, stop)) if step > 0 else (min(stop, start) + 1, start + 1)
    if abs(step) >= high - low > 0:
        low, high, step = start, start + 1, 1
    return x._changed(Change.slice(mode, low, high, step if high > low else 1))


def _gathered(x: Tensor, arrays: dict[int, Array], shape: tuple[int, ...]) -> Tensor:
    """The parts at the points that some modes' index arrays broadcast to."""
    lists = []
    for mode, array in arrays.items():
        extent, points = x.shape[mode], np.broadcast_to(array, shape).ravel()
        least, most = (int(points.min()), int(points.max())) if points.size else (0, -1)
        if least < -extent or most >= extent:
            raise _outside(least if least < -extent else most, mode, extent)
        unsigned = points.astype(np.uint64)
        lists.append(unsigned if least >= 0 else unsigned + (points < 0) * np.uint64(extent))
    return x._changed(Change.take(list(arrays), lists))


def indexed(x: Tensor, key: Any) -> Tensor:
    items = [_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    dots, named = sum(item is ... for item in items), sum(map(_modes_taken, items))
    if dots > 1 or named > x.ndim:
        raise IndexError(f"a tensor of order {x.ndim} takes at most so many indices, and one `...`")
    shape: list[int] = []
    arrays: dict[int, Array] = {}
    shapes_of_arrays: list[tuple[int, ...]] = []
    # For each integer, array or mask: its place in the key, and how many of the result's modes come before it.
    advanced: list[tuple[int, int]] = []
    mode = 0
    for place, item in enumerate(items if dots else [*items, ...]):
        end = mode + (x.ndim - named if item is ... else _modes_taken(item))
        if isinstance(item, int | slice):
            x = _sliced(x, mode, item)
        elif isinstance(item, np.ndarray):
            arrays[mode] = item
            shapes_of_arrays.append(item.shape)
        elif isinstance(item, Tensor):
            if item.shape != x.shape[mode:end]:
                raise IndexError(f"a mask of the shape {item.shape} indexes modes of the extents {x.shape[mode:end]}")
            arrays.update(enumerate(_positions(item), mode))
            shapes_of_arrays.append((item.nnz,))
        if item is None or item is ... or isinstance(item, slice):
            shape += [1] if item is None else x.shape[mode:end]
        else:
            advanced.append((place, len(shape)))
        mode = end
    if not shapes_of_arrays:
        return x.reshape(shape)
    try:
        points = broadcast_shapes(*shapes_of_arrays)
    except ValueError as error:
        raise IndexError(f"the index arrays do not fit: {error}") from None
    # The points' modes take the place of the arrays if those stand together, and otherwise come first.
    adjoin = advanced[-1][0] - advanced[0][0] < len(advanced)
    first = advanced[0][1] if adjoin else 0
    shape[first:first] = points
    if arrays:
        x = _gathered(x, arrays, points)
        if not adjoin:
            x = x.transpose(sorted(range(x.ndim), key=lambda mode: mode != min(arrays)))
    elif 0 in points:
        x = _sliced(x.reshape(1, *x.shape), 0, slice(0))
    return x.reshape(shape)


def along(x: Tensor, mode: int, item: Any) -> Tensor:
    """Indexes one mode."""
    return indexed(x, (*[slice(None)] * mode, item))


def take(x: Operand, /, indices: Operand, axis: int | None = None) -> Tensor:
    x = as_tensor(x).ravel() if axis is None else as_tensor(x)
    return along(x, mode_of(axis or 0, x.ndim), index_array(indices))


def take_along_axis(x: Operand, indices: Operand, /, axis: int = -1) -> Tensor:
    x, array = as_tensor(x), index_array(indices)
    mode = mode_of(axis, x.ndim)
    if array.ndim != x.ndim:
        raise ValueError(f"indices of order {array.ndim} do not match a tensor of order {x.ndim}")
    grid = list(np.ix_(*(np.arange(0 if other == mode else extent) for other, extent in enumerate(x.shape))))
    grid[mode] = array
    return indexed(x, tuple(grid))


def nonzero(x: Operand, /) -> tuple[Tensor, ...]:
    """The indices of the nonzeros, in row-major order. They are whole on every rank."""
    if not (x := as_tensor(x)).ndim:
        raise ValueError("a tensor of order 0 has no indices")
    return tuple(Tensor(mode.astype(np.int64)) for mode in _positions(x))
