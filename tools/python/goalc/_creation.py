"""The standard's functions that make tensors. Zeros and diagonals are sparse, and a constant is stored once."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _devices, _dtypes, _native
from ._axes import checked_shape
from ._importing import NAMES, stored_type, unpack
from ._manipulation import broadcast_arrays, broadcast_to, reshape
from ._operands import lent_on_gpu
from ._tensor import Operand, Tensor, as_tensor, placed, wrap

__all__ = [
    "arange", "asarray", "empty", "empty_like", "eye", "from_dlpack", "full", "full_like", "linspace", "meshgrid",
    "ones", "ones_like", "zeros", "zeros_like",
]  # fmt: skip

Extents = int | Sequence[int]


def asarray(
    obj: Operand, /, dtype: DTypeLike | None = None, *, device: str | None = None, copy: bool | None = None
) -> Tensor:
    """A tensor of any operand. With `copy=False` it reads a dense array in place, which must then never change."""
    obj = lent_on_gpu(obj) if copy is False else obj
    if copy is False and not isinstance(obj, Tensor):
        array = unpack(obj)
        is_shared = isinstance(array, np.ndarray) and array.dtype in NAMES and hasattr(obj, "shape")
        if not is_shared or (lent := _native.Tensor.lent(np.atleast_1d(array), array.ndim, False)) is None:  # type: ignore[arg-type, union-attr]
            raise ValueError("only a dense array of a tensor's own type, without negative strides, needs no copy")
        obj = wrap(lent)
    tensor = as_tensor(obj)
    if copy is False and dtype is not None and tensor.dtype != dtype:
        raise ValueError(f"converting {tensor.dtype} to {np.dtype(dtype)} needs a copy")
    if copy is False and device is not None and _devices.gpu_named(device) != tensor._gpu:
        raise ValueError(f"moving a tensor from {tensor.device} to {device} needs a copy")
    tensor = placed(tensor, device)
    if copy and not tensor.is_distributed:
        tensor = wrap(tensor._whole().owned(), tensor._given_type)
    return tensor if dtype is None else tensor.astype(dtype, copy=False)


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """As `asarray`, for any library's dense array in the host's memory. One on a GPU is copied only on request."""
    if _devices.is_on_gpu(x):
        return asarray(lent_on_gpu(x), device=device, copy=copy)
    return asarray(np.from_dlpack(x), device=device, copy=copy)


def zeros(shape: Extents, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    dtype = _dtypes.checked(float if dtype is None else dtype)
    return placed(wrap(_native.Tensor.zeros(checked_shape(shape), NAMES[stored_type(dtype)]), dtype.name), device)


def full(shape: Extents, fill_value: Any, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    value = asarray(fill_value, dtype, device=device)
    return broadcast_to(value, shape) if value.nnz or value.ndim else zeros(shape, value.dtype, device=value.device)


def ones(shape: Extents, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    return full(shape, 1.0, dtype, device=device)


def full_like(x: Operand, /, fill_value: Any, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    x = as_tensor(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype, device=device or x.device)


def zeros_like(x: Operand, /, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    return full_like(x, 0, dtype, device=device)


def ones_like(x: Operand, /, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    return full_like(x, 1, dtype, device=device)


empty, empty_like = zeros, zeros_like


def eye(
    n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: DTypeLike | None = None, *, device: str | None = None
) -> Tensor:
    shape, k = checked_shape((n_rows, n_rows if n_cols is None else n_cols)), operator.index(k)
    rows = np.arange(max(-k, 0), min(shape[0], shape[1] - k))
    return placed(Tensor.from_coo([rows, rows + k], np.ones(len(rows), _dtypes.checked(dtype or float)), shape), device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    return asarray(np.arange(0, start, step) if stop is None else np.arange(start, stop, step), dtype, device=device)


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    endpoint: bool = True,
) -> Tensor:
    return asarray(np.linspace(start, stop, num, endpoint), dtype, device=device)


def meshgrid(*arrays: Operand, indexing: str = "xy") -> list[Tensor]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    modes = list(range(len(arrays)))
    if indexing == "xy":
        modes[:2] = modes[1::-1]
    shapes = ([-1 if mode == own else 1 for mode in range(len(arrays))] for own in modes)
    return broadcast_arrays(*map(reshape, arrays, shapes))
