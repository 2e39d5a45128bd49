"""How the operator's values become goalc's tensors, and its results PyTorch's: on the host, or on a GPU.

Either way dense values are read in place, and dense results take over goalc's memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .. import _devices, _exporting, _native
from .._importing import DTYPES, lend, listed_fibres, numpy_of_torch


class _Place:
    """A call's patterns, each as its indices and the shape of the tensors that have it."""

    def __init__(self, indices: Sequence[Any], shapes: Sequence[Sequence[int]]) -> None:
        self.indices, self.shapes = indices, shapes

    def ensure_fit(self, slot: int, values: Any) -> None:
        indices, shape = self.indices[slot], self.shapes[slot]
        is_signed = indices.dtype in (torch.int64, torch.int32, torch.int16, torch.int8)
        if indices.ndim != 2 or not is_signed or values.shape != (indices.shape[1], *shape[indices.shape[0] :]):
            raise ValueError(
                f"a sparse tensor of the shape {tuple(shape)} cannot have {_devices.type_name(indices)} indices of the "
                f"shape {tuple(indices.shape)} and values of the shape {tuple(values.shape)}"
            )

    def ensure_shape(self, slot: int, result: _native.Tensor) -> None:
        if result.shape != (shape := tuple(self.shapes[slot])):
            raise ValueError(f"a result of the shape {result.shape} cannot have a pattern of the shape {shape}")


class Host(_Place):
    gives_arrays = True
    """Whether the engine is to hand dense results over as NumPy's arrays."""

    def __init__(self, indices: Sequence[Any], shapes: Sequence[Sequence[int]], threads: int) -> None:
        super().__init__(indices, shapes)
        self.threads = threads

    def tensor(self, values: Any, slot: int, is_mask: bool = False) -> _native.Tensor:
        """A negative slot is dense. The values of a mask become `float32`."""
        array, dtype = numpy_of_torch(values), DTYPES["f32"] if is_mask else None
        if slot < 0:
            return lend(array, self.threads, dtype)
        self.ensure_fit(slot, values)
        return lend(listed_fibres(self.shapes[slot], numpy_of_torch(self.indices[slot]), array), self.threads, dtype)

    def has_duplicates(self, slot: int, values: Any, tensor: _native.Tensor) -> bool:
        return bool(tensor.stored != values.numel())

    def result(self, found: Any, slot: int) -> Any:
        if slot >= 0:
            self.ensure_shape(slot, found)
            points = list(np.ascontiguousarray(numpy_of_torch(self.indices[slot]), np.uint64))
            found = _exporting.dense(found.change(_native.Change.take(range(len(points)), points))).copy()
        # The compiler is promised row-major results.
        return torch.from_numpy(found).contiguous()


class Gpu(_Place):
    gives_arrays = False

    def __init__(self, indices: Sequence[Any], shapes: Sequence[Sequence[int]], gpu: int) -> None:
        super().__init__(indices, shapes)
        self.gpu = gpu
        self._patterns: dict[int, _native.Pattern] = {}

    def _pattern(self, slot: int) -> _native.Pattern:
        if slot not in self._patterns:
            indices = self.indices[slot]
            if not indices.is_cuda or indices.element_size() < 4:
                indices = indices.to(self.gpu, torch.int64)
            self._patterns[slot] = _devices.torch_pattern((indices,), self.shapes[slot][: indices.shape[0]])
        return self._patterns[slot]

    def tensor(self, values: Any, slot: int, is_mask: bool = False) -> _native.Tensor:
        if not values.is_cuda:
            if values.ndim:
                raise ValueError(f"the operands lie on different devices, cuda:{self.gpu} and {values.device}")
            return lend(numpy_of_torch(values), 1, DTYPES["f32"] if is_mask else None)
        dense = _devices.lend_dense(values, "float32" if is_mask else "int64")
        if slot < 0:
            return dense
        self.ensure_fit(slot, values)
        summed = self._pattern(slot).tensor(dense)
        # Duplicates of True add up to True.
        return _native.apply("nonzero", summed) if values.dtype == torch.bool else summed

    def has_duplicates(self, slot: int, values: Any, tensor: _native.Tensor) -> bool:
        return self._pattern(slot).has_duplicates

    def result(self, found: Any, slot: int) -> Any:
        if slot >= 0:
            self.ensure_shape(slot, found)
            found = self._pattern(slot).values_of(found)
        return _devices.torch_of(found, self.gpu, is_last_use=True)


def of(values: Sequence[Any], indices: Sequence[Any], shapes: Sequence[Sequence[int]], threads: int) -> Host | Gpu:
    for value in values:
        if value.is_cuda:
            return Gpu(indices, shapes, value.get_device())
    return Host(indices, shapes, threads)
