"""An einsum of sparse and dense PyTorch tensors, with autograd.

PyTorch sees only dense tensors here: a sparse one is its values, and its indices are a constant. The backward pass runs
the gradient program through the same function as the forward pass, so it can be differentiated in turn.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from . import _einsum, _exporting, _native
from ._engine import Call, Distributed, Engine, Source, shared_engine
from ._importing import Array, Listed, lend, listed_fibres, numpy_of_torch
from ._tensor import Operand, Tensor

__all__ = ["einsum"]

# A model's different einsums are differentiated once, if it has no more than this many.
_MOST_KEPT_GRADIENTS = 256


@dataclass
class _Pattern:
    """Where the values of a sparse tensor lie. Its indices are distinct and sorted."""

    shape: tuple[int, ...]
    indices: Array
    values_shape: tuple[int, ...]

    def tensor(self, values: Array, threads: int) -> _native.Tensor:
        return lend(listed_fibres(self.shape, self.indices, values), threads)

    def values(self, tensor: _native.Tensor, threads: int) -> Array:
        """The values here of a tensor that is zero elsewhere. Adding stored zeros lines them up."""
        indices, values = _exporting.nonzeros(tensor)
        _, places, zeros, _ = listed_fibres(self.shape, self.indices, np.zeros(self.values_shape, values.dtype))
        both = [np.concatenate([own, found.astype(own.dtype)]) for own, found in zip(places, indices, strict=True)]
        _, aligned = _exporting.stored(lend(Listed(self.shape, both, np.concatenate([zeros, values])), threads))
        return aligned.reshape(self.values_shape)


@dataclass
class _Step:
    """A program, whose variable inputs and outputs each have a pattern or are dense."""

    source: Source
    engine: Engine
    variables: dict[str, _Pattern | None]
    constants: dict[str, _native.Tensor]
    outputs: list[_Pattern | None]
    dtypes: list[torch.dtype]
    device: torch.device
    kinds: dict[str, tuple[tuple[int, ...], str]] = field(default_factory=dict)
    """The shape and type of each input of the last run, for which the gradient is written."""

    def run(self, values: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
        inputs, threads = dict(self.constants), self.engine.threads
        for (name, pattern), array in zip(self.variables.items(), map(numpy_of_torch, values), strict=True):
            inputs[name] = pattern.tensor(array, threads) if pattern else lend(array, threads)
        self.kinds = {name: (tuple(tensor.shape), tensor.dtype) for name, tensor in inputs.items()}
        results = [
            result for result in Call(self.source, inputs, self.engine).run()[0] if not isinstance(result, Distributed)
        ]
        arrays = [
            pattern.values(result, threads) if pattern else _exporting.dense(result)
            for result, pattern in zip(results, self.outputs, strict=True)
        ]
        tensors = [torch.from_numpy(array.copy()) for array in arrays]
        return [tensor.to(self.device, dtype) for tensor, dtype in zip(tensors, self.dtypes, strict=True)]

    def gradient(self, wanted: dict[str, torch.Tensor]) -> _Step:
        """The step from this one's variables and the gradients of its outputs to those of the wanted variables."""
        patterns = [self.variables[name] for name in wanted]
        # A stored zero has a gradient too, so a mask is the pattern and not the tensor itself.
        masks = {
            f"{name}'pattern": pattern.tensor(np.ones(pattern.values_shape, np.float32), self.engine.threads)
            for name, pattern in zip(wanted, patterns, strict=True)
            if pattern
        }
        request = tuple((name, f"{name}'pattern" if self.variables[name] else None) for name in wanted)
        seeds = dict(zip(map(self.source.native.gradient_name, self.source.outputs), self.outputs, strict=True))
        return _Step(
            _gradient(self.source, request, tuple(self.kinds.items())),
            self.engine,
            self.variables | seeds,
            self.constants | masks,
            patterns,
            [value.dtype for value in wanted.values()],
            self.device,
        )


@functools.lru_cache(_MOST_KEPT_GRADIENTS)
def _gradient(
    source: Source,
    wanted: tuple[tuple[str, str | None], ...],
    kinds: tuple[tuple[str, tuple[tuple[int, ...], str]], ...],
) -> Source:
    return Source(source.native.gradient(wanted, dict(kinds)))


class _Run(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, step: _Step, *values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.step = step
        ctx.save_for_backward(*values)
        ctx.set_materialize_grads(False)
        results = tuple(step.run(values))
        ctx.outlines = [(result.shape, result.dtype) for result in results]
        return results

    @staticmethod
    def backward(ctx: Any, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        step: _Step = ctx.step
        values = ctx.saved_tensors
        named = zip(step.variables, values, ctx.needs_input_grad[1:], strict=True)
        wanted = {name: value for name, value, needed in named if needed and name in step.source.inputs}
        found = {}
        if wanted and any(gradient is not None for gradient in given):
            gradients = [
                torch.zeros(shape, dtype=dtype) if gradient is None else gradient
                for gradient, (shape, dtype) in zip(given, ctx.outlines, strict=True)
            ]
            found = dict(zip(wanted, _apply(step.gradient(wanted), *values, *gradients), strict=True))
        return None, *map(found.get, step.variables)


_apply: Any = _Run.apply


def _is_mask(operand: torch.Tensor | Tensor) -> bool:
    """Whether an operand says where a product is zero, whatever values the operands take in training."""
    if isinstance(operand, Tensor):
        return operand.is_sparse or operand.dtype == bool
    return bool(operand.layout != torch.strided or operand.dtype == torch.bool)


def _indicator(mask: Tensor) -> Listed:
    """1 at each stored entry of a sparse tensor, or at each true one of a Boolean tensor."""
    indices, values = (_exporting.nonzeros if mask.dtype == bool else _exporting.stored)(mask._whole())
    return Listed(mask.shape, indices, np.ones(len(values), np.float32))


def _result_pattern(
    product: _native.Einsum,
    operands: list[torch.Tensor | Tensor],
    variables: dict[str, _Pattern | None],
    memory: int | str | None,
    threads: int,
) -> _Pattern:
    """The entries of the result that have a term at which every mask has an entry."""
    inputs, output = product.inputs, product.output
    masks = [number for number, operand in enumerate(operands) if _is_mask(operand)]
    if len(masks) == 1 and inputs[masks[0]] == output and operands[masks[0]].dtype is not torch.bool:
        # Scores on a graph's edges have the graph's pattern.
        own = variables.get(f"operand{masks[0]}")
        if own and len(own.values_shape) == 1:
            return own

    factors: list[tuple[Listed | Array, list[int]]] = [(_indicator(Tensor(operands[n])), inputs[n]) for n in masks]
    masked = {label for _, labels in factors for label in labels}
    for label, extent in zip(output, product.shape, strict=True):
        if label not in masked:
            factors.append((np.ones(extent, np.float32), [label]))
    numbers = {label: number for number, label in enumerate(sorted(masked.union(output)))}
    arguments = [part for factor, labels in factors for part in (factor, [numbers[label] for label in labels])]
    # All terms are positive, so none cancel.
    counts = _einsum.einsum(*arguments, [numbers[label] for label in output], memory=memory, threads=threads)
    # Assembling the entries again sorts them.
    coords, values = _exporting.coordinates(lend(Listed(counts.shape, *_exporting.nonzeros(counts._whole())), threads))
    return _Pattern(counts.shape, coords, values.shape)


def _result_type(operands: list[torch.Tensor | Tensor]) -> torch.dtype:
    """PyTorch's promotion of the types that the operands came in. A product of integers or Booleans is `int64`."""
    types = [
        getattr(torch, operand._given_type or operand.dtype.name) if isinstance(operand, Tensor) else operand.dtype
        for operand in operands
    ]
    inexact = [dtype for dtype in types if dtype.is_floating_point or dtype.is_complex]
    return functools.reduce(torch.promote_types, inexact) if inexact else torch.int64


def einsum(
    subscripts: str | Operand,
    /,
    *operands: Operand,
    layout: torch.layout = torch.strided,
    memory: int | str | None = None,
    device: str = "cpu",
    threads: int | None = None,
) -> torch.Tensor:
    """As `goalc.einsum`, from PyTorch tensors to one that autograd can differentiate. Other operands are constants.

    A sparse operand's gradient is sparse, and is computed only at its stored entries. The result is dense, or with
    `layout=torch.sparse_coo` has the pattern that the sparse and the Boolean operands give it, zeros included.
    `device` is where goalc computes; the result lies with the first PyTorch operand.
    """
    if not isinstance(subscripts, str):
        subscripts, operands = _einsum.from_sublists((subscripts, *operands))
    if layout not in (torch.strided, torch.sparse_coo):
        raise ValueError(f"layout must be torch.strided or torch.sparse_coo, not {layout}")
    engine = shared_engine(memory, device, threads or torch.get_num_threads())
    tensors = [operand if isinstance(operand, torch.Tensor) else Tensor(operand) for operand in operands]
    variables: dict[str, _Pattern | None] = {}
    constants, values = {}, []
    for number, tensor in enumerate(tensors):
        name = f"operand{number}"
        if isinstance(tensor, Tensor):
            constants[name] = tensor._whole()
        elif tensor.layout == torch.strided:
            variables[name] = None
            values.append(tensor)
        else:
            entries = (tensor if tensor.is_sparse else tensor.to_sparse()).coalesce()
            values.append(entries.values())
            variables[name] = _Pattern(tuple(tensor.shape), numpy_of_torch(entries.indices()), values[-1].shape)
    product = _einsum.parsed_einsum(subscripts, tuple(tuple(tensor.shape) for tensor in tensors))
    is_sparse = layout == torch.sparse_coo and len(product.shape) > 0
    pattern = _result_pattern(product, tensors, variables, memory, engine.threads) if is_sparse else None
    place = values[0].device if values else torch.device("cpu")
    step = _Step(_einsum.program_of(product), engine, variables, constants, [pattern], [_result_type(tensors)], place)
    result: torch.Tensor = _apply(step, *values)[0]
    if pattern:
        indices = torch.tensor(pattern.indices, device=place)
        return torch.sparse_coo_tensor(indices, result, pattern.shape, is_coalesced=True, check_invariants=False)
    return result
