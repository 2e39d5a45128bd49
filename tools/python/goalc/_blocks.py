"""Tensors from dense blocks and back: dictionaries of arrays, and SciPy's BSR format."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from . import _exporting, _native
from ._importing import Array, ensure_unmasked, lend

Key: TypeAlias = tuple[int, ...]

# A BSR matrix with smaller blocks is held as a list, which multiplies a vector faster. Products still find its blocks.
_FEWEST_BSR_ELEMENTS = 64


def checked_sizes(sizes: Iterable[Iterable[int]]) -> list[list[int]]:
    checked = [[operator.index(size) for size in mode] for mode in sizes]
    for mode, extents in enumerate(checked):
        if wrong := [size for size in extents if not 0 < size < 2**32]:
            raise ValueError(f"a block of mode {mode} has the extent {wrong[0]}: it must be from 1 to 2**32 - 1")
    return checked


def _shape(key: Sequence[int], sizes: Sequence[Sequence[int]]) -> Key:
    if len(key) != len(sizes) or not all(0 <= number < len(mode) for number, mode in zip(key, sizes, strict=True)):
        raise ValueError(f"block {key} is outside the {tuple(map(len, sizes))} blocks of the modes")
    return tuple(mode[number] for number, mode in zip(key, sizes, strict=True))


def from_dictionary(blocks: Mapping[Key, ArrayLike], sizes: list[list[int]]) -> tuple[_native.Tensor, str]:
    """The tensor, and the name of the type that its values came in."""
    ensure_unmasked(list(blocks.values()))
    keys = [tuple(map(operator.index, key)) for key in blocks]
    arrays = [np.asarray(block) for block in blocks.values()]
    for key, array in zip(keys, arrays, strict=True):
        if array.shape != (shape := _shape(key, sizes)):
            raise ValueError(f"block {key} has the shape {array.shape}, but the sizes make it {shape}")
    values = np.concatenate([array.reshape(-1) for array in arrays] or [np.zeros(0)])
    return _native.Tensor.from_blocks(sizes, keys, [array.size for array in arrays], lend(values, 0)), values.dtype.name


def from_bsr(matrix: Any) -> _native.Tensor | None:
    """None unless it is a BSR matrix with large blocks, each of which it has once."""
    if getattr(matrix, "format", None) != "bsr" or (elements := math.prod(matrix.blocksize)) < _FEWEST_BSR_ELEMENTS:
        return None
    rows = np.repeat(np.arange(len(matrix.indptr) - 1), np.diff(matrix.indptr))
    keys = list(zip(rows.tolist(), matrix.indices[: len(rows)].tolist(), strict=True))
    if len(set(keys)) < len(keys):
        return None
    sizes = [[size] * (extent // size) for extent, size in zip(matrix.shape, matrix.blocksize, strict=True)]
    values = np.ascontiguousarray(matrix.data[: len(keys)]).reshape(-1)
    return _native.Tensor.from_blocks(sizes, keys, [elements] * len(keys), lend(values, 0))


def to_dictionary(tensor: _native.Tensor, sizes: list[list[int]], dtype: np.dtype[Any]) -> dict[Key, Array]:
    keys, vector = tensor.to_blocks(sizes)
    values, blocks, start = _exporting.dense(vector).astype(dtype), {}, 0
    for key in keys:
        shape = _shape(key, sizes)
        blocks[tuple(key)] = values[start : start + math.prod(shape)].reshape(shape)
        start += math.prod(shape)
    return blocks
