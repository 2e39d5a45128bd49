"""goalc's tensors as NumPy and SciPy arrays."""

from typing import Any

import numpy as np

from . import _native
from ._importing import DTYPES, Array


def _bytes(memory: _native.Memory) -> Any:
    """Type checkers know buffers only from Python 3.12 on."""
    return memory


def dense(tensor: _native.Tensor) -> Array:
    """A read-only view of all elements."""
    (strides, memory), dtype = tensor.dense(), DTYPES[tensor.dtype]
    if 0 in tensor.shape:
        return np.empty(tensor.shape, dtype)
    return np.ndarray(tensor.shape, dtype, _bytes(memory), strides=[stride * dtype.itemsize for stride in strides])


def listed(tensor: _native.Tensor) -> tuple[tuple[int, ...], list[Array], Array]:
    """The shape and the nonzeros, with indices as narrow as they are stored. The arrays may be read-only views."""
    modes, memory = tensor.coordinates()
    indices = [np.frombuffer(_bytes(mode), f"u{width}") for width, mode in modes]
    values = np.frombuffer(_bytes(memory), DTYPES[tensor.dtype])
    if tensor.nnz < len(values):
        kept = values != 0
        indices, values = [mode[kept] for mode in indices], values[kept]
    return tuple(tensor.shape), indices, values


def coordinates(tensor: _native.Tensor) -> tuple[Array, Array]:
    shape, indices, values = listed(tensor)
    coords = np.empty((len(shape), len(values)), np.int64 if max(shape, default=0) <= 2**63 else np.uint64)
    for row, mode in zip(coords, indices, strict=True):
        row[:] = mode
    return coords, values.copy()


def scipy_array(tensor: _native.Tensor) -> Any:
    """SciPy sorts and changes its arrays in place, so they are copies."""
    import scipy.sparse

    shape, indices, values = listed(tensor)
    if not shape:
        raise ValueError("SciPy has no sparse array of order 0: use item()")
    index_type = np.int32 if max(*shape, len(values)) < 2**31 else np.int64
    # CSR has a word for each row, used or not.
    if len(shape) != 2 or shape[0] > 2**27 + 8 * len(values):
        return scipy.sparse.coo_array((values.copy(), tuple(mode.astype(index_type) for mode in indices)), shape=shape)
    rows, columns = indices
    if (rows[1:] < rows[:-1]).any():
        return scipy.sparse.csr_array((values, (rows.astype(index_type), columns.astype(index_type))), shape=shape)
    starts = np.full(shape[0] + 1, len(values), index_type)
    starts[:-1] = rows.searchsorted(np.arange(shape[0], dtype=rows.dtype))
    return scipy.sparse.csr_array((values.copy(), columns.astype(index_type), starts), shape=shape)
