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

from . import _exporting, _native
from ._engine import Call, Engine, Source, Spread, parsed, shared_engine
from ._importing import Array, Listed, lend, listed_fibres, numpy_of_torch
from ._subscripts import from_sublists, product
from ._tensor import Operand, value_of

__all__ = ["einsum"]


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
        _, indices, values = _exporting.listed(tensor)
        _, places, zeros, _ = listed_fibres(self.shape, self.indices, np.zeros(self.values_shape, values.dtype))
        both = [np.concatenate([own, found.astype(own.dtype)]) for own, found in zip(places, indices, strict=True)]
        memory: Any = lend(Listed(self.shape, both, np.concatenate([zeros, values])), threads).coordinates()[1]
        return np.frombuffer(memory, values.dtype).reshape(self.values_shape)


@dataclass
class _Step:
    """A program, whose variable inputs and outputs each have a pattern or are dense."""

    source: Source
    engine: Engine
    variables: dict[str, _Pattern | None]
    constants: dict[str, _native.Tensor]
    outputs: list[_Pattern | None]
    dtypes: list[torch.dtype | None]
    device: torch.device
    finds_pattern: bool = False
    """Whether the one output is to be sparse, wherever its nonzeros turn out to lie."""
    kinds: dict[str, tuple[tuple[int, ...], str]] = field(default_factory=dict)

    def run(self, values: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
        inputs, threads = dict(self.constants), self.engine.threads
        for (name, pattern), array in zip(self.variables.items(), map(numpy_of_torch, values), strict=True):
            inputs[name] = pattern.tensor(array, threads) if pattern else lend(array, threads)
        self.kinds = {name: (tuple(tensor.shape), tensor.dtype) for name, tensor in inputs.items()}
        results = [
            result for result in Call(self.source, inputs, self.engine).run()[0] if not isinstance(result, Spread)
        ]
        if self.finds_pattern:
            shape, indices, found = _exporting.listed(results[0])
            coords, found = _exporting.coordinates(lend(Listed(shape, indices, found), threads))
            self.outputs, arrays = [_Pattern(tuple(shape), coords, found.shape)], [found]
        else:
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


@functools.lru_cache(256)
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
    `layout=torch.sparse_coo` holds only its nonzeros. `device` is where goalc computes; the result lies with the
    first PyTorch operand.
    """
    if not isinstance(subscripts, str):
        subscripts, operands = from_sublists((subscripts, *operands))
    if layout not in (torch.strided, torch.sparse_coo):
        raise ValueError(f"layout must be torch.strided or torch.sparse_coo, not {layout}")
    engine = shared_engine(memory, device, threads or torch.get_num_threads())
    variables: dict[str, _Pattern | None] = {}
    constants, values, shapes = {}, [], []
    for number, operand in enumerate(operands):
        name = f"operand{number}"
        if not isinstance(operand, torch.Tensor):
            value = value_of(operand, engine.threads)
            if isinstance(value, Spread):
                raise TypeError("autograd takes no distributed tensor: call gather() on all ranks first")
            constants[name] = operand = value.owned()
        elif operand.layout == torch.strided:
            variables[name] = None
            values.append(operand)
        else:
            entries = (operand if operand.is_sparse else operand.to_sparse()).coalesce()
            values.append(entries.values())
            variables[name] = _Pattern(tuple(operand.shape), numpy_of_torch(entries.indices()), values[-1].shape)
        shapes.append(tuple(operand.shape))
    _, out, _, text = product(subscripts, tuple(shapes))
    is_sparse = layout == torch.sparse_coo and len(out) > 0
    # goalc widens the types that it lacks, and PyTorch's own rule brings them back.
    dtype = functools.reduce(torch.promote_types, [value.dtype for value in values]) if not constants else None
    if dtype is not None and not (dtype.is_floating_point or dtype.is_complex):
        dtype = None
    place = values[0].device if values else torch.device("cpu")
    step = _Step(parsed(text), engine, variables, constants, [None], [dtype], place, is_sparse)
    result: torch.Tensor = _apply(step, *values)[0]
    if pattern := step.outputs[0]:
        indices = torch.from_numpy(pattern.indices).to(place)
        return torch.sparse_coo_tensor(indices, result, pattern.shape, is_coalesced=True, check_invariants=False)
    return result
