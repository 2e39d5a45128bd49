"""Sparse tensors as their indices and values, and the pattern of an einsum's sparse result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from .. import _einsum, _exporting
from .._importing import Array, Listed, listed_fibres, numpy_of_torch
from .._tensor import Operand, Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


def untraced(function: _Function) -> _Function:
    """Has `torch.compile` call a function of constants once, in place of tracing it."""
    marked: _Function = torch.compiler.assume_constant_result(function)
    return marked


class Sparse(NamedTuple):
    """A sparse tensor made of dense ones, which `torch.compile` and `torch.func` take, unlike PyTorch's own.

    `indices` has a row for each sparse mode and a column for each entry, in any order. Duplicates add. `values` has a
    row for each entry, and any further modes of it are the tensor's last.
    """

    indices: Any
    values: Any
    shape: Sequence[int]

    @staticmethod
    def of(operand: Operand) -> Sparse:
        """The stored entries of any operand. Those of a PyTorch tensor keep their gradient."""
        if isinstance(operand, Sparse):
            return operand
        tensor = operand if isinstance(operand, torch.Tensor) else Tensor(operand).to_torch()
        entries = (tensor if tensor.is_sparse else tensor.to_sparse()).coalesce()
        return Sparse(entries.indices(), entries.values(), tuple(tensor.shape))

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    def to_torch(self) -> Any:
        """PyTorch's COO tensor of the same entries."""
        return torch.sparse_coo_tensor(self.indices, self.values, tuple(self.shape), check_invariants=True)


@untraced
def _subscripts(sublists: Sequence[Sequence[Any]], has_output: bool) -> str:
    arguments = [part for sublist in sublists for part in (None, sublist)]
    return _einsum.from_sublists(arguments[:-2] + arguments[-1:] if has_output else arguments)[0]


def written_out(*arguments: Any) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and operands of `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    has_output = len(arguments) % 2 == 1
    sublists = tuple(tuple(sublist) for sublist in (*arguments[1::2], *arguments[len(arguments) - has_output :]))
    return _subscripts(sublists, has_output), arguments[: len(arguments) - 1 : 2]


def alike(shape: Sequence[int]) -> tuple[int, ...]:
    """A shape of constants that broadcasts as this one does, whose extents may be the compiler's symbols."""
    return tuple([1 if extent == 1 else 2 for extent in shape])


@untraced
def _has_modes_of_result(subscripts: str, shapes: tuple[tuple[int, ...], ...], operand: int) -> bool:
    product = _einsum.parsed_einsum(subscripts, shapes)
    return product.inputs[operand] == product.output


def _is_mask(operand: Any) -> bool:
    """Whether an operand says where a product is zero, whatever values the operands take in training."""
    if isinstance(operand, Tensor):
        return operand.is_sparse or operand.dtype == bool
    return isinstance(operand, Sparse) or isinstance(operand, torch.Tensor) and operand.dtype == torch.bool


def _indicator(mask: Any) -> Listed:
    """1 at each stored entry of a sparse tensor, or at each true one of a Boolean tensor."""
    if isinstance(mask, Sparse):
        mask = listed_fibres(mask.shape, numpy_of_torch(mask.indices), numpy_of_torch(mask.values))
    mask = Tensor(mask)
    indices, values = (_exporting.nonzeros if mask.dtype == bool else _exporting.stored)(mask._whole())
    return Listed(mask.shape, indices, np.ones(len(values), np.float32))


def of_result(
    subscripts: str, operands: Sequence[Any], memory: int | str | None, threads: int | None
) -> tuple[Any, Sequence[int]] | None:
    """The indices and the shape of the entries that have a term at which every mask has one. A scalar has none."""
    masks = [number for number, operand in enumerate(operands) if _is_mask(operand)]
    shapes = [getattr(operand, "shape", ()) for operand in operands]
    own = operands[masks[0]] if len(masks) == 1 else None
    is_pattern = isinstance(own, Sparse) and own.dtype != torch.bool
    # Scores on a graph's edges have the graph's pattern.
    if is_pattern and _has_modes_of_result(subscripts, tuple([alike(shape) for shape in shapes]), masks[0]):
        return operands[masks[0]].indices, shapes[masks[0]]
    if torch.compiler.is_compiling():
        raise ValueError("under torch.compile, a sparse result must have the indices of the only sparse operand")
    product = _einsum.parsed_einsum(subscripts, tuple(map(tuple, shapes)))
    inputs, output = product.inputs, product.output
    if not output:
        return None
    factors: list[tuple[Listed | Array, list[int]]] = [(_indicator(operands[n]), inputs[n]) for n in masks]
    masked = {label for _, labels in factors for label in labels}
    for label, extent in zip(output, product.shape, strict=True):
        if label not in masked:
            factors.append((np.ones(extent, np.float32), [label]))
    numbers = {label: number for number, label in enumerate(sorted(masked.union(output)))}
    arguments = [part for factor, labels in factors for part in (factor, [numbers[label] for label in labels])]
    # All terms are positive, so none cancel.
    counts = _einsum.einsum(*arguments, [numbers[label] for label in output], memory=memory, threads=threads)
    indices, _ = _exporting.coordinates(counts._whole().sorted_nonzeros())
    return torch.from_numpy(indices), counts.shape
