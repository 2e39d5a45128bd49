"""The functions that rearrange a tensor. Each checks its arguments as NumPy does, and calls the compiled module."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from . import _native
from ._axes import broadcast_shapes, checked_shape, integers, mode_of, modes_of, others
from ._engine import Distributed, common_world, share_of
from ._indexing import along, index_array, take
from ._native import Change
from ._operands import values_of
from ._tensor import Axes, Operand, Tensor, as_tensor, wrap

__all__ = [
    "broadcast_arrays", "broadcast_to", "concat", "concatenate", "diff", "expand_dims", "flip", "hstack",
    "matrix_transpose", "moveaxis", "permute_dims", "ravel", "repeat", "reshape", "roll", "squeeze", "stack",
    "swapaxes", "tile", "transpose", "unstack", "vstack",
]  # fmt: skip


def reshape(x: Operand, /, shape: int | Sequence[int], order: str = "C", *, copy: bool | None = None) -> Tensor:
    """One extent may be -1. No tensor can tell a copy from a view, so `copy` has no effect."""
    x, extents = as_tensor(x), integers(shape)
    if extents.count(-1) > 1:
        raise ValueError(f"only one extent can be -1, not several as in {extents}")
    if -1 in extents:
        if (known := -math.prod(extents)) <= 0 or x.size % known:
            raise ValueError(f"cannot reshape a tensor of the shape {list(x.shape)} into {list(extents)}")
        extents = tuple(x.size // known if extent == -1 else extent for extent in extents)
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', not {order!r}")
    return reshape(x.T, extents[::-1]).T if order == "F" else x._changed(Change.reshape(checked_shape(extents)))


def ravel(x: Operand, /, order: str = "C") -> Tensor:
    return reshape(x, -1, order)


def transpose(x: Operand, /, axes: Sequence[int] | None = None) -> Tensor:
    """By default the modes are reversed."""
    tensor = as_tensor(x)
    modes = modes_of(axes, tensor.ndim)
    if len(modes) != tensor.ndim:
        raise ValueError(f"the axes {axes} do not match a tensor of order {tensor.ndim}")
    return tensor._changed(Change.permute(modes[::-1] if axes is None else modes))


permute_dims = transpose


def moveaxis(x: Operand, /, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    x = as_tensor(x)
    moved, places = modes_of(source, x.ndim), modes_of(destination, x.ndim)
    if len(moved) != len(places):
        raise ValueError(f"the source {source} and the destination {destination} differ in length")
    modes = others(moved, x.ndim)
    for place, mode in sorted(zip(places, moved, strict=True)):
        modes.insert(place, mode)
    return transpose(x, modes)


def swapaxes(x: Operand, /, axis1: int, axis2: int) -> Tensor:
    x = as_tensor(x)
    first, second = mode_of(axis1, x.ndim), mode_of(axis2, x.ndim)
    return transpose(x, [{first: second, second: first}.get(mode, mode) for mode in range(x.ndim)])


def matrix_transpose(x: Operand, /) -> Tensor:
    return swapaxes(x, -1, -2)


def expand_dims(x: Operand, /, axis: int | Sequence[int] = 0) -> Tensor:
    x = as_tensor(x)
    shape = list(x.shape)
    for mode in sorted(modes_of(axis, x.ndim + len(integers(axis)))):
        shape.insert(mode, 1)
    return reshape(x, shape)


def squeeze(x: Operand, /, axis: Axes = None) -> Tensor:
    x = as_tensor(x)
    modes = [mode for mode in modes_of(axis, x.ndim) if axis is not None or x.shape[mode] == 1]
    if any(x.shape[mode] != 1 for mode in modes):
        raise ValueError(f"cannot squeeze out the axis {axis} of the shape {x.shape}: its extent is not 1")
    return reshape(x, [x.shape[mode] for mode in others(modes, x.ndim)])


def broadcast_to(x: Operand, /, shape: int | Sequence[int]) -> Tensor:
    return as_tensor(x)._changed(Change.broadcast(checked_shape(shape)))


def broadcast_arrays(*arrays: Operand) -> list[Tensor]:
    tensors = [as_tensor(array) for array in arrays]
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    return [broadcast_to(tensor, shape) for tensor in tensors]


def concat(arrays: Iterable[Operand], /, axis: int | None = 0) -> Tensor:
    tensors = [ravel(array) if axis is None else as_tensor(array) for array in arrays]
    if not tensors or not tensors[0].ndim:
        raise ValueError("concatenation needs at least one tensor, of order 1 or more")
    mode, values = mode_of(axis or 0, tensors[0].ndim), values_of(tensors, 0)
    given_type = "bool" if all(tensor.dtype.kind == "b" for tensor in tensors) else None
    if (world := common_world(values, None)) is None:
        return wrap(_native.concatenate([wrap(value)._whole() for value in values], mode), given_type)
    joined = world.native.concatenate([share_of(value, world) for value in values], mode)
    return wrap(Distributed.of(world, joined), given_type)


concatenate = concat


def stack(arrays: Iterable[Operand], /, axis: int = 0) -> Tensor:
    return concat([expand_dims(array, axis) for array in arrays], axis)


def _padded(x: Operand, order: int) -> Tensor:
    """With leading modes of extent 1, up to this order."""
    x = as_tensor(x)
    return reshape(x, (1,) * (order - x.ndim) + x.shape)


def vstack(arrays: Iterable[Operand], /) -> Tensor:
    return concat([_padded(array, 2) for array in arrays])


def hstack(arrays: Iterable[Operand], /) -> Tensor:
    tensors = [_padded(array, 1) for array in arrays]
    return concat(tensors, int(bool(tensors) and tensors[0].ndim > 1))


def unstack(x: Operand, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    x = as_tensor(x)
    mode = mode_of(axis, x.ndim)
    return tuple(along(x, mode, position) for position in range(x.shape[mode]))


def flip(x: Operand, /, axis: Axes = None) -> Tensor:
    flipped = as_tensor(x)
    for mode in modes_of(axis, flipped.ndim):
        flipped = along(flipped, mode, slice(None, None, -1))
    return flipped


def roll(x: Operand, /, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    rolled = as_tensor(x)
    if axis is None:
        return reshape(roll(ravel(rolled), shift, 0), rolled.shape)
    for distance, own in np.broadcast(np.array(integers(shift), object), integers(axis)):
        mode = mode_of(own, rolled.ndim)
        if rolled.size and (cut := -distance % rolled.shape[mode]):
            rolled = concat([along(rolled, mode, slice(cut, None)), along(rolled, mode, slice(cut))], mode)
    return rolled


def tile(x: Operand, repetitions: int | Sequence[int], /) -> Tensor:
    x = _padded(x, len(integers(repetitions)))
    counts = (1,) * (x.ndim - len(integers(repetitions))) + integers(repetitions)
    pairs = list(zip(counts, x.shape, strict=True))
    spaced = expand_dims(x, range(0, 2 * x.ndim, 2))
    return reshape(broadcast_to(spaced, [n for pair in pairs for n in pair]), [math.prod(pair) for pair in pairs])


def repeat(x: Operand, /, repeats: Operand, axis: int | None = None) -> Tensor:
    x = ravel(x) if axis is None else as_tensor(x)
    mode, counts = mode_of(axis or 0, x.ndim), index_array(repeats)
    if counts.size != 1:
        return take(x, np.repeat(np.arange(x.shape[mode]), counts), mode)
    before, extent, after = x.shape[:mode], x.shape[mode], x.shape[mode + 1 :]
    repeated = broadcast_to(expand_dims(x, mode + 1), (*before, extent, counts.item(), *after))
    return reshape(repeated, (*before, extent * counts.item(), *after))


def diff(x: Operand, /, n: int = 1, axis: int = -1, prepend: Operand = None, append: Operand = None) -> Tensor:
    x = as_tensor(x)
    if n < 0 or not x.ndim:
        raise ValueError(f"differences need n >= 0 and a tensor of order 1 or more, not {n} and {x.ndim}")
    mode = mode_of(axis, x.ndim)
    if n and (prepend is not None or append is not None):
        pieces = [as_tensor(piece) for piece in (prepend, x, append) if piece is not None]
        edge = (*x.shape[:mode], 1, *x.shape[mode + 1 :])
        x = concat([piece if piece.ndim else broadcast_to(piece, edge) for piece in pieces], mode)
    for _ in range(n):
        later, earlier = along(x, mode, slice(1, None)), along(x, mode, slice(-1))
        x = later != earlier if x.dtype.kind == "b" else later - earlier
    return as_tensor(x)
