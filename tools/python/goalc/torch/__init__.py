"""Einsums and programs on sparse and dense PyTorch tensors, for autograd, `torch.compile` and `torch.func`.

This module takes the operands apart into dense tensors, in code that the compiler can trace. `_operator` is the custom
operator that they go to, `_steps` writes the programs that it runs, `_places` hands it their memory, and `_patterns` finds
those of sparse results. `_direct` is a short way for products that need none of that.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from .. import _program
from .._files import Path
from .._importing import DTYPES
from .._operands import lent_on_gpu
from .._tensor import Operand, Tensor
from . import _direct, _operator, _patterns
from ._patterns import Sparse
from ._steps import CONSTANT, DENSE

__all__ = ["Program", "Sparse", "einsum"]

_SHORT_FLOATS = (torch.float16, torch.bfloat16)


def _taken(operand: Operand, lends_pattern: bool) -> Any:
    """An operand as a dense tensor of PyTorch's, a `Sparse`, a number, or else a constant `goalc.Tensor`."""
    if isinstance(operand, torch.Tensor):
        if operand.layout == torch.strided:
            return operand
        # Taking a compressed tensor apart would convert it in every call.
        is_constant = operand.is_cuda and not (lends_pattern or operand.is_sparse or operand.requires_grad)
        return lent_on_gpu(operand) if is_constant else Sparse.of(operand)
    return operand if isinstance(operand, Sparse) or type(operand) in (bool, int, float, complex) else Tensor(operand)


def _promoted(operands: Sequence[Any]) -> Any:
    """PyTorch's promotion of the inexact types that the operands came in, or `None` if they have none."""
    common, weak = None, None
    for operand in operands:
        if isinstance(operand, (int, float, complex)):
            weak = operand if isinstance(operand, complex) or isinstance(operand, float) and weak is None else weak
            continue
        dtype = (
            getattr(torch, operand._given_type or operand.dtype.name) if isinstance(operand, Tensor) else operand.dtype
        )
        if dtype.is_floating_point or dtype.is_complex:
            common = dtype if common is None else torch.promote_types(common, dtype)
    if weak is None:
        return common
    common = torch.get_default_dtype() if common is None else common
    return torch.promote_types(common, torch.complex64) if isinstance(weak, complex) else common


def _gpu_of(operands: Sequence[Any]) -> int | None:
    """The first GPU that an operand of PyTorch's lies on."""
    arrays = [operand.values if isinstance(operand, Sparse) else operand for operand in operands]
    return next((array.get_device() for array in arrays if isinstance(array, torch.Tensor) and array.is_cuda), None)


class _Call:
    """Operands as the operator takes them."""

    def __init__(self, operands: Sequence[Any]) -> None:
        self.dtype = _promoted(operands)
        self.slots: list[int] = []
        self.values: list[Any] = []
        self.indices: list[Any] = []
        self.extents: list[int] = []
        self.constants: list[Any] = []
        for operand in operands:
            if isinstance(operand, Tensor):
                self.slots.append(CONSTANT)
                operand = operand._beside(_gpu_of(operands))
                is_mask = operand.dtype == bool and self.dtype is not None
                self.constants.append(operand._promoted(DTYPES["f32"]) if is_mask else operand._whole())
            elif isinstance(operand, Sparse):
                self.slots.append(self.pattern(operand.indices, operand.shape))
                self.values.append(operand.values)
            else:
                self.slots.append(DENSE)
                self.values.append(
                    operand if isinstance(operand, torch.Tensor) else torch.tensor(operand, dtype=self.dtype)
                )
        place = self.values[0].device.type if self.values else "cpu"
        if (self.dtype == torch.float32 or self.dtype in _SHORT_FLOATS) and torch.is_autocast_enabled(place):
            self.dtype = torch.get_autocast_dtype(place)

    def pattern(self, indices: Any, shape: Sequence[int]) -> int:
        """Adds a pattern, and returns its number."""
        self.indices.append(indices)
        self.extents += [len(shape), *shape]
        return len(self.indices) - 1

    def run(self, program: str, results: list[int], dtype: Any) -> Sequence[Any]:
        recipe = f"{program}, {self.slots}, {results}, '{dtype}'"
        found: Sequence[Any] = _operator.apply(recipe, self.values, self.indices, self.extents, self.constants)
        return found


def _sparse(indices: Any, values: Any, shape: Sequence[int], is_pytorchs: bool) -> Any:
    if is_pytorchs:
        return torch.sparse_coo_tensor(indices, values, tuple(shape), is_coalesced=True, check_invariants=False)
    return Sparse(indices, values, shape)


def einsum(
    subscripts: str | Operand,
    /,
    *operands: Operand,
    layout: torch.layout = torch.strided,
    memory: int | str | None = None,
    device: str = "cpu",
    threads: int | None = None,
) -> Any:
    """As `goalc.einsum`, from PyTorch tensors to one that autograd can differentiate. Other operands are constants.

    A sparse operand's gradient is sparse, and is computed only at its stored entries. The result is dense, or with
    `layout=torch.sparse_coo` has the pattern that the sparse and the Boolean operands give it, zeros included. It is
    then a `Sparse` if an operand is one.

    Tensors on a GPU are read in place, in the order of the current stream. `device="cuda"` sends those on the host there.
    """
    if not isinstance(subscripts, str):
        subscripts, operands = _patterns.written_out(subscripts, *operands)
    if layout not in (torch.strided, torch.sparse_coo):
        raise ValueError(f"layout must be torch.strided or torch.sparse_coo, not {layout}")
    is_plain = layout == torch.strided and memory is None and device == "cpu" and _operator.is_eager()
    if is_plain and (product := _direct.einsum(subscripts, operands, threads)) is not None:
        return product
    taken = [_taken(operand, layout != torch.strided) for operand in operands]
    call = _Call(taken)
    program = _operator.described(subscripts, None, (memory, device, threads, 0.0))
    dtype = torch.int64 if call.dtype is None else call.dtype
    pattern = _patterns.of_result(subscripts, taken, memory, threads) if layout == torch.sparse_coo else None
    if pattern is None:
        return call.run(program, [DENSE], dtype)[0]
    indices, shape = pattern
    values = call.run(program, [call.pattern(indices, shape)], dtype)[0]
    return _sparse(indices.to(values.device), values, shape, not any(isinstance(x, Sparse) for x in operands))


class Program:
    """A program that is called as `goalc.Program` is, on PyTorch's tensors, and that autograd can differentiate.

    The backward pass takes from the forward one the statements that it reads, unless there is a limit on `memory`.

    Args:
        sparse: The outputs that are sparse, each with the sparse input whose pattern it has, as in `{"scores": "A"}`.
            Other outputs are dense. The other arguments are those of `goalc.Program`.
    """

    def __init__(
        self,
        text: str,
        *,
        outputs: str | Iterable[str] | None = None,
        sparse: Mapping[str, str] | None = None,
        memory: int | str | None = None,
        device: str = "cpu",
        threads: int | None = None,
        drop: float = 0.0,
    ) -> None:
        checked = _program.Program(text, outputs=outputs, memory=memory, device=device, threads=threads, drop=drop)
        self.inputs, self.outputs, self._sparse = checked.inputs, checked.outputs, dict(sparse or {})
        for output, pattern in self._sparse.items():
            if output not in self.outputs or pattern not in self.inputs:
                raise ValueError(f"sparse= pairs an output with an input, which `{output}` and `{pattern}` are not")
        self._text = text
        self._described = _operator.described(text, self.outputs, (memory, device, threads, drop))

    @classmethod
    def load(cls, path: Path, *, function: str | None = None, **options: Any) -> Program:
        """Reads a `.ein` file, or imports a function of a `.mlir` file. The options are those of the class."""
        loaded = _program.Program.load(path, function=function)
        return cls(str(loaded), **{"outputs": loaded.outputs, **options})

    def __call__(self, inputs: Mapping[str, Operand] | None = None, /, **named: Operand) -> dict[str, Any]:
        """Runs the program on keywords, or on a mapping that may hold other things too. Returns its outputs by name."""
        for name in named:
            if name not in self.inputs:
                raise ValueError(f"the program has no input `{name}`; it takes: {' '.join(self.inputs)}")
        given = {}
        for name in self.inputs:
            if name not in named and (inputs is None or name not in inputs):
                raise ValueError(f"the program needs the input `{name}`")
            given[name] = named[name] if inputs is None or name in named else inputs[name]
        taken = {name: _taken(operand, name in self._sparse.values()) for name, operand in given.items()}
        for name in self._sparse.values():
            taken[name] = Sparse.of(taken[name])
        call = _Call(list(taken.values()))
        slots = dict(zip(self.inputs, call.slots))
        results = [slots[self._sparse[name]] if name in self._sparse else DENSE for name in self.outputs]
        outputs = dict(
            zip(self.outputs, call.run(self._described, results, call.dtype if call.dtype in _SHORT_FLOATS else None))
        )
        for output, name in self._sparse.items():
            outputs[output] = _sparse(
                taken[name].indices, outputs[output], taken[name].shape, not isinstance(given[name], Sparse)
            )
        return outputs

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<goalc.torch.Program: {', '.join(self.inputs)} -> {', '.join(self.outputs)}>"
