"""Turns other libraries' arrays into tensors of the compiled module, and refuses those whose meaning would be lost.

`unpack` takes the NumPy arrays out of any operand, and `lend` makes a tensor of them. No other library is imported
here: if an operand is one of its arrays, it is in `sys.modules` already.
"""

import mmap
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native

Array: TypeAlias = NDArray[Any]

DTYPES: dict[str, np.dtype[Any]] = {
    "i64": np.dtype(np.int64),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "c64": np.dtype(np.complex64),
    "c128": np.dtype(np.complex128),
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}


class Listed(NamedTuple):
    """A sparse array: one array of indices for each mode, in any order and perhaps with duplicates."""

    shape: Sequence[int]
    indices: Sequence[Array]
    values: Array
    compressed: int | None = None
    """The mode whose array instead says where each index's entries start, as the rows' does in CSR."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype


def stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which goalc holds such values."""
    if dtype.kind in "biu":
        return DTYPES["i64"]
    if dtype.kind in "fc" and (wider := np.promote_types(dtype, np.float32)) in NAMES:
        return wider
    raise TypeError(f"tensors hold integers, and real or complex numbers of up to double precision, not {dtype}")


def _cast(values: Array, dtype: np.dtype[Any] | None) -> Array:
    """A contiguous copy. If goalc lacks its type, it gets this one, or else the one that goalc holds it in."""
    if values.dtype in NAMES:
        return values.copy()
    own = stored_type(values.dtype)
    dtype = own if dtype is None else dtype
    if values.dtype.kind == "u" and dtype.kind == "i" and values.size and int(values.max()) >= 2**63:
        raise OverflowError(f"tensors hold signed integers of 64 bits, and {values.max()} is too large")
    return values.astype(dtype, order="C")


def _listed_scipy(matrix: Any) -> Listed:
    form = matrix.format
    if form in ("csr", "csc") and len(shape := matrix.shape) == 2:
        if form == "csr":
            return Listed(shape, (matrix.indptr, matrix.indices), matrix.data, 0)
        return Listed(shape, (matrix.indices, matrix.indptr), matrix.data, 1)
    entries = matrix.tocoo(copy=False)
    return Listed(entries.shape, getattr(entries, "coords", None) or (entries.row, entries.col), entries.data)


def _listed_pydata(array: Any) -> Listed:
    if array.fill_value != 0:
        raise ValueError(f"a sparse operand must be filled with zeros, not {array.fill_value}")
    entries = array.asformat("coo")
    return Listed(entries.shape, list(entries.coords), entries.data)


def _from_graphblas(operand: Any) -> Array | Listed:
    """A matrix, a vector or a scalar, or an expression for one. An entry that is absent is zero."""
    if not hasattr(operand, "gb_obj"):
        operand = operand.new()
    if operand.ndim == 0:
        return np.array(operand.get(0), operand.dtype.np_type)
    *indices, values = operand.to_coo()
    return Listed(operand.shape, indices, values)


def _listed_jax(array: Any) -> Listed:
    """BCOO has dense batch modes, then sparse ones, then dense blocks. It pads with indices that are out of range."""
    array = array.to_bcoo() if hasattr(array, "to_bcoo") else array
    batch, modes = array.shape[: array.n_batch], array.shape[array.n_batch : array.n_batch + array.n_sparse]
    indices = np.broadcast_to(array.indices, (*batch, array.nse, len(modes)))
    values = np.broadcast_to(_widened(np.asarray(array.data)), (*batch, *array.data.shape[len(batch) :]))
    indices = np.where(indices < 0, indices + np.array(modes, np.int64), indices)
    is_entry = (indices < np.array(modes, np.int64)).all(axis=-1)
    return listed_fibres(array.shape, np.hstack([np.argwhere(is_entry)[:, :-1], indices[is_entry]]).T, values[is_entry])


def _widened(array: Array) -> Array:
    """NumPy does not know the narrow floats of `ml_dtypes`, which JAX uses, to be numbers."""
    is_narrow = array.dtype.type.__module__ == "ml_dtypes" and "float" in array.dtype.name
    return array.astype(np.float32) if is_narrow else array


def numpy_of_torch(tensor: Any) -> Array:
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    array: Array = (tensor.float() if is_narrow else tensor).numpy(force=True)
    return array


def listed_fibres(shape: Sequence[int], indices: Array, values: Array) -> Listed:
    """Entries whose values may be dense blocks over the last modes, as in PyTorch's hybrid tensors."""
    if values.ndim == 1:
        return Listed(shape, list(indices), values)
    entry, *within = np.indices(values.shape).reshape(values.ndim, values.size)
    return Listed(shape, [*indices[:, entry], *within], values.reshape(-1))


def _is_torch(operand: Any) -> bool:
    return isinstance(operand, getattr(sys.modules.get("torch"), "Tensor", ()))


def needs_gradient(operand: Any) -> bool:
    """Whether PyTorch's autograd would follow this operand through an operation of its own."""
    return (
        getattr(operand, "requires_grad", False) is True
        and _is_torch(operand)
        and bool(sys.modules["torch"].is_grad_enabled())
    )


def ensure_detached(operand: Any, what: str) -> None:
    if needs_gradient(operand):
        raise TypeError(
            f"{what} requires a gradient, and autograd cannot follow it here: use goalc.torch.einsum, "
            "or detach() it if it needs none or you take gradients with Program.gradient"
        )


def ensure_unmasked(operand: Any) -> None:
    """NumPy's conversions would drop the mask of an array, also within a list, and use the values that it hides."""
    masked = sys.modules.get("numpy.ma")
    if masked is None:
        return
    if isinstance(operand, list | tuple):
        if any(issubclass(kind, list | tuple | masked.MaskedArray) for kind in set(map(type, operand))):
            for item in operand:
                ensure_unmasked(item)
    elif isinstance(operand, masked.MaskedArray) and masked.is_masked(operand):
        raise TypeError("tensors have no masked values: say what they stand for, as in `array.filled(0)`")


def is_matrix(operand: Any) -> bool:
    """Whether the operand's own `*` is the matrix product."""
    return isinstance(operand, (np.matrix, getattr(sys.modules.get("scipy.sparse"), "spmatrix", ())))


def type_name(operand: Any, unpacked: Array | Listed) -> str:
    """The name of an operand's type in NumPy or, like `bfloat16`, in PyTorch."""
    return str(operand.dtype).removeprefix("torch.") if _is_torch(operand) else unpacked.dtype.name


def are_plain(operands: Sequence[Any]) -> bool:
    """Whether all are NumPy's own arrays, of types that tensors hold. They then need no conversion."""
    return all(type(operand) is np.ndarray and operand.dtype in NAMES for operand in operands)


def unpack(operand: Any) -> Array | Listed:
    """Any operand as NumPy arrays, which share its memory where they can."""
    if type(operand) is np.ndarray:
        return operand if operand.dtype in NAMES else _widened(operand)
    if type(operand) is Listed:
        return operand
    if (scipy := sys.modules.get("scipy.sparse")) and scipy.issparse(operand):
        return _listed_scipy(operand)
    if _is_torch(operand):
        if operand.layout == sys.modules["torch"].strided:
            return numpy_of_torch(operand)
        entries = operand.detach().to_sparse()
        return listed_fibres(entries.shape, numpy_of_torch(entries._indices()), numpy_of_torch(entries._values()))
    if isinstance(operand, getattr(sys.modules.get("sparse"), "SparseArray", ())):
        return _listed_pydata(operand)
    if type(operand).__module__.startswith("graphblas."):
        return _from_graphblas(operand)
    if isinstance(operand, getattr(sys.modules.get("jax.experimental.sparse"), "JAXSparse", ())):
        return _listed_jax(operand)
    array = np.asarray(operand)
    ensure_unmasked(operand)
    return _widened(array)


def entries_of(listed: Listed, dtype: np.dtype[Any] | None = None) -> _native.Entries:
    shape, indices, values, compressed = listed
    values = values if values.dtype in NAMES else _cast(values, dtype)
    entries = _native.Entries.of(shape, indices, values, compressed)
    # A negative index becomes one that is too large, and is refused as such.
    entries = entries or _native.Entries.of(shape, [i.astype(np.uint64) for i in indices], values.copy(), compressed)
    assert entries is not None, "contiguous arrays of these types are taken"
    return entries


def _is_in_file(array: Array) -> bool:
    """Whether it is a view of a shared mapping. One that is copied on writing would lose its changes with its pages."""
    if array.base is None:
        return False
    while isinstance(array.base, np.ndarray):
        array = array.base
    return isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) and array.mode != "c"


def lend(array: Array | Listed, threads: int, dtype: np.dtype[Any] | None = None) -> _native.Tensor:
    """A tensor that may read the array in place. `dtype` is for values of a type that goalc lacks."""
    if isinstance(array, Listed):
        summed = entries_of(array, dtype).assemble(threads)
        # Duplicates of True add up to True.
        return _native.apply("nonzero", summed) if array.dtype.kind == "b" else summed
    # The buffer protocol is of no use for a scalar.
    order, array = array.ndim, array if array.ndim else array.reshape(1)
    tensor = _native.Tensor.lent(array, order, _is_in_file(array)) if array.dtype in NAMES else None
    tensor = tensor or _native.Tensor.lent(_cast(array, dtype), order, False)
    assert tensor is not None, "a contiguous array of a stored type can be lent"
    return tensor
