"""The tensors of the compiled module as NumPy and SciPy arrays, without a copy where that is safe."""

from typing import Any

import numpy as np

from . import _native
from ._importing import DTYPES, Array

# CSR has a word for each row, used or not. A matrix with more rows than these allow is exported as COO.
_MOST_EMPTY_ROWS = 2**27
_MOST_ROWS_PER_ENTRY = 8


def _bytes(memory: _native.Memory | _native.OwnedArray) -> Any:
    """Type checkers know buffers only from Python 3.12 on."""
    return memory


def dense(tensor: _native.Tensor) -> Array:
    """A read-only view of all elements."""
    (strides, memory), dtype = tensor.dense(), DTYPES[tensor.dtype]
    if 0 in tensor.shape:
        return np.empty(tensor.shape, dtype)
    return np.ndarray(tensor.shape, dtype, _bytes(memory), strides=[stride * dtype.itemsize for stride in strides])


def writable(array: _native.OwnedArray) -> Array:
    shape, dtype, strides = array.layout
    return np.empty(shape, DTYPES[dtype]) if 0 in shape else np.ndarray(shape, DTYPES[dtype], _bytes(array), 0, strides)


def stored(tensor: _native.Tensor) -> tuple[list[Array], Array]:
    """Read-only views of the stored entries, zeros included, with indices as narrow as they are stored."""
    modes, memory = tensor.coordinates()
    indices = [np.frombuffer(_bytes(mode), f"u{width}") for width, mode in modes]
    return indices, np.frombuffer(_bytes(memory), DTYPES[tensor.dtype])


def nonzeros(tensor: _native.Tensor) -> tuple[list[Array], Array]:
    """As `stored`, without the zeros."""
    indices, values = stored(tensor)
    if tensor.nnz < len(values):
        kept = values != 0
        indices, values = [mode[kept] for mode in indices], values[kept]
    return indices, values


def coordinates(tensor: _native.Tensor) -> tuple[Array, Array]:
    shape = tensor.shape
    indices, values = nonzeros(tensor)
    coords = np.empty((len(shape), len(values)), np.int64 if max(shape, default=0) <= 2**63 else np.uint64)
    for row, mode in zip(coords, indices, strict=True):
        row[:] = mode
    return coords, values.copy()


def scipy_array(tensor: _native.Tensor) -> Any:
    """SciPy sorts and changes its arrays in place, so they are copies."""
    import scipy.sparse

    shape = tensor.shape
    indices, values = nonzeros(tensor)
    if not shape:
        raise ValueError("SciPy has no sparse array of order 0: use item()")
    index_type = np.int32 if max(*shape, len(values)) < 2**31 else np.int64
    if len(shape) != 2 or shape[0] > _MOST_EMPTY_ROWS + _MOST_ROWS_PER_ENTRY * len(values):
        return scipy.sparse.coo_array((values.copy(), tuple(mode.astype(index_type) for mode in indices)), shape=shape)
    rows, columns = indices
    if (rows[1:] < rows[:-1]).any():
        return scipy.sparse.csr_array((values, (rows.astype(index_type), columns.astype(index_type))), shape=shape)
    starts = np.full(shape[0] + 1, len(values), index_type)
    starts[:-1] = rows.searchsorted(np.arange(shape[0], dtype=rows.dtype))
    return scipy.sparse.csr_array((values.copy(), columns.astype(index_type), starts), shape=shape)
