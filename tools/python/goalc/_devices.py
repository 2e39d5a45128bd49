"""Names of devices, and the arrays of PyTorch, CuPy and JAX on a GPU as tensors of the compiled module.

Values are read in place, through DLPack. A sparse array's indices are checked and copied into a *pattern*, which keeps
the compressed forms that kernels ask for. PyTorch counts the changes to a tensor, so its patterns are kept from call to
call. As in `_importing`, no other library is imported here.
"""

import re
import sys
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from . import _native

DLPACK_CPU, DLPACK_CUDA = 1, 2
# What DLPack calls the stream that goalc works on.
_DEFAULT_STREAM = 1


def gpu_named(device: Any) -> int | None:
    """The number of a GPU, or `None` for the host."""
    if (name := re.fullmatch(r"cpu|cuda(?::(\d{1,9}))?", str(device))) is None:
        raise ValueError(f"tensors lie on the device 'cpu', 'cuda' or one such as 'cuda:1', not {device!r}")
    return None if name[0] == "cpu" else int(name[1] or 0)


def name_of(gpu: int | None) -> str:
    return "cpu" if gpu is None else f"cuda:{gpu}"


def _is_torch(operand: Any) -> bool:
    return isinstance(operand, getattr(sys.modules.get("torch"), "Tensor", ()))


def _is_cupy_sparse(operand: Any) -> bool:
    return bool((sparse := sys.modules.get("cupyx.scipy.sparse")) and sparse.issparse(operand))


def _is_jax_sparse(operand: Any) -> bool:
    return isinstance(operand, getattr(sys.modules.get("jax.experimental.sparse"), "JAXSparse", ()))


def is_on_gpu(operand: Any) -> bool:
    """Whether another library's array lies on a GPU."""
    if type(operand) is np.ndarray:
        return False
    if _is_torch(operand):
        return bool(operand.is_cuda)
    array = operand.data if _is_cupy_sparse(operand) or _is_jax_sparse(operand) else operand
    try:
        return bool(array.__dlpack_device__()[0] == DLPACK_CUDA)
    except (AttributeError, BufferError, TypeError):
        # It is no array, or one that is spread over several devices.
        return False


def torch_stream(gpu: int) -> int:
    return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(gpu))


def _foreign(array: Any) -> _native.Foreign:
    if _is_torch(array):
        # PyTorch's `__dlpack__` does the same after checks that take longer than a small product.
        return _native.Foreign(sys.modules["torch"]._C._to_dlpack(array), torch_stream(array.get_device()))
    cupy = sys.modules.get("cupy")
    if cupy is None or not isinstance(array, cupy.ndarray):
        return _native.Foreign(array.__dlpack__(stream=_DEFAULT_STREAM), None)
    array = array.copy() if min(array.strides, default=0) < 0 else array
    # CuPy destroys its other streams, so goalc cannot hold on to them.
    return _native.Foreign(array.__dlpack__(stream=_DEFAULT_STREAM), None if cupy.cuda.get_current_stream().ptr else 0)


def type_name(operand: Any) -> str:
    return str(operand.dtype).removeprefix("torch.")


def lend_dense(array: Any, of_masks: str = "int64") -> _native.Tensor:
    """It reads the array in place if tensors have its type, and otherwise a converted copy."""
    is_torch = _is_torch(array)
    if is_torch and (array.is_conj() or array.is_neg()):
        array = array.resolve_conj().resolve_neg()
    if (tensor := _foreign(array).tensor()) is not None:
        return tensor
    name = type_name(array)
    if name == "uint64":
        raise TypeError("tensors hold signed integers of 64 bits: convert an array of uint64 on a GPU first")
    name = of_masks if name == "bool" else "int64" if "int" in name else "complex64" if "complex" in name else "float32"
    array = array.detach().to(getattr(sys.modules["torch"], name)) if is_torch else array.astype(name)
    if (tensor := _foreign(array).tensor()) is None:
        raise TypeError(f"an array of {type_name(array)} on a GPU cannot be converted to {name}")
    return tensor


_patterns: dict[Hashable, tuple[list[int], _native.Pattern]] = {}


def torch_pattern(arrays: Sequence[Any], extents: Sequence[int], compressed: int | None = None) -> _native.Pattern:
    """The pattern of COO's one array of indices, or of CSR's or CSC's two. It is kept for as long as their memory."""

    def made() -> _native.Pattern:
        modes = arrays[0] if compressed is None else arrays
        return _native.Pattern(extents, [_foreign(mode.contiguous()) for mode in modes], compressed)

    if any(array.is_inference() for array in arrays):
        return made()
    key = (*extents, compressed, *[(array.data_ptr(), array.shape, array.stride(), array.dtype) for array in arrays])
    versions, known = [array._version for array in arrays], _patterns.get(key)
    if known is not None and known[0] == versions:
        return known[1]
    _patterns[key] = versions, (pattern := made())
    for array in arrays if known is None else ():
        weakref.finalize(array.untyped_storage(), _patterns.pop, key, None).atexit = False
    return pattern


def lend_torch(tensor: Any) -> _native.Tensor:
    torch, layout = sys.modules["torch"], tensor.layout
    if layout == torch.strided:
        return lend_dense(tensor)
    if layout == torch.sparse_csr and tensor.ndim == 2:
        pattern, values = torch_pattern((tensor.crow_indices(), tensor.col_indices()), tensor.shape, 0), tensor.values()
    elif layout == torch.sparse_csc and tensor.ndim == 2:
        pattern, values = torch_pattern((tensor.row_indices(), tensor.ccol_indices()), tensor.shape, 1), tensor.values()
    elif not (entries := tensor.detach().to_sparse()).sparse_dim():
        return lend_dense(entries.to_dense())
    else:
        pattern, values = torch_pattern((entries._indices(),), tensor.shape[: entries.sparse_dim()]), entries._values()
    return pattern.tensor(lend_dense(values))


def _lend_cupy_sparse(matrix: Any) -> _native.Tensor:
    if matrix.format == "csr":
        arrays, compressed = (matrix.indptr, matrix.indices), 0
    elif matrix.format == "csc":
        arrays, compressed = (matrix.indices, matrix.indptr), 1
    else:
        matrix = matrix.tocoo()
        arrays, compressed = (matrix.row, matrix.col), None
    return _native.Pattern(matrix.shape, list(map(_foreign, arrays)), compressed).tensor(lend_dense(matrix.data))


def _lend_jax_sparse(array: Any) -> _native.Tensor:
    """BCOO counts negative indices from the end, and pads with those that are out of range."""
    jnp, array = sys.modules["jax.numpy"], array.to_bcoo() if hasattr(array, "to_bcoo") else array
    array = array.update_layout(n_batch=0) if array.n_batch else array
    if not (extents := array.shape[: array.n_sparse]):
        return lend_dense(array.todense())
    bounds, values = jnp.asarray(extents), array.data
    indices = jnp.where(array.indices < 0, array.indices + bounds, array.indices)
    if not (is_entry := (indices < bounds).all(axis=1)).all():
        indices, values = indices[is_entry], values[is_entry]
    return _native.Pattern(extents, list(map(_foreign, indices.T)), None).tensor(lend_dense(values))


def lend(operand: Any) -> _native.Tensor:
    """A tensor that may read the values of an array on a GPU in place."""
    if _is_torch(operand):
        tensor = lend_torch(operand)
    elif _is_cupy_sparse(operand):
        tensor = _lend_cupy_sparse(operand)
    else:
        tensor = _lend_jax_sparse(operand) if _is_jax_sparse(operand) else lend_dense(operand)
    # Duplicates of True add up to True.
    return _native.apply("nonzero", tensor) if not tensor.is_dense and type_name(operand) == "bool" else tensor


def torch_of(tensor: _native.Tensor, gpu: int, *, is_last_use: bool = False) -> Any:
    """A dense tensor of PyTorch's, which may be written. It takes over the memory of one that is not used again."""
    return sys.modules["torch"]._C._from_dlpack(tensor.writable_capsule(torch_stream(gpu), is_last_use))
