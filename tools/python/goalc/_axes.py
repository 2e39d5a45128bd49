"""Axes and shapes as NumPy takes them, with its exceptions, and the subscripts that programs give them."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from numpy.exceptions import AxisError

Shape = tuple[int, ...]


def integers(items: Any) -> tuple[int, ...]:
    """One integer, or several."""
    is_sequence = isinstance(items, Iterable) and getattr(items, "ndim", 1) > 0
    return tuple(map(operator.index, items)) if is_sequence else (operator.index(items),)


def checked_shape(shape: Any) -> Shape:
    extents = integers(shape)
    if not all(0 <= extent < 2**64 for extent in extents):
        raise ValueError(f"extents must be from 0 to 2**64 - 1, not {extents}")
    return extents


def mode_of(axis: int, order: int) -> int:
    if not -order <= (number := operator.index(axis)) < order:
        raise AxisError(number, order)
    return number % order


def modes_of(axes: int | Sequence[int] | None, order: int) -> list[int]:
    """`None` stands for all."""
    modes = list(range(order)) if axes is None else [mode_of(axis, order) for axis in integers(axes)]
    if len(set(modes)) < len(modes):
        raise ValueError(f"an axis is repeated in {axes}")
    return modes


def others(modes: Sequence[int], order: int) -> list[int]:
    return [mode for mode in range(order) if mode not in modes]


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """As NumPy's, for any number of elements."""
    common = []
    for mode in range(-max(map(len, shapes), default=0), 0):
        extents = {shape[mode] for shape in shapes if len(shape) >= -mode} - {1}
        if len(extents) > 1:
            raise ValueError(f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        common.append(extents.pop() if extents else 1)
    return tuple(common)


def subscripts(modes: Iterable[int]) -> str:
    return ",".join(f"i{mode}" for mode in modes)


def stretched(shape: Shape, common: Shape) -> str:
    """The subscripts of an operand that broadcasts. A mode that is repeated is read at position 0."""
    modes = enumerate(shape, len(common) - len(shape))
    return ",".join(f"i{mode}" if extent == common[mode] else "0" for mode, extent in modes)
