"""The custom operator `goalc::run`, and its rules for shapes, autograd and `vmap`.

PyTorch sees only dense tensors: a sparse one is its values, with its indices beside them. The backward pass is the same
operator on the gradient program, so it can be differentiated in turn.

An operator takes only tensors, so what goalc holds goes from one call to the next as a *handle*: a tensor with one
number, whose memory keeps the object alive. What a forward pass kept is only a cache, and is computed again if a
transformation has lost it.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .. import _einsum, _native
from .._engine import Call, shared_engine
from .._importing import DTYPES
from . import _places, _steps
from ._patterns import alike, untraced
from ._steps import DENSE

_TYPES = {name: getattr(torch, dtype.name) for name, dtype in DTYPES.items()}
_NAMES = {dtype: name for name, dtype in _TYPES.items()}
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_is_batched = torch._C._functorch.is_legacy_batchedtensor


class _Held(np.ndarray[Any, Any]):
    content: Any


_held: weakref.WeakValueDictionary[int, _Held] = weakref.WeakValueDictionary()
_numbers = itertools.count(1)


def _handle(content: Any) -> Any:
    held, number = _Held(1, np.int64), next(_numbers)
    held[0], held.content = number, content
    _held[number] = held
    return torch.from_numpy(held)


def _content(handle: Any) -> Any:
    return None if handle is None else getattr(_held.get(handle.item()), "content", None)


def is_eager() -> bool:
    """Whether no compiler, tracer or transformation is looking on, so that nothing needs to see the operator."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._get_tracing_state()
    )


def are_plain(tensors: Sequence[Any]) -> bool:
    """Whether none is of a subclass, on a device without memory, or batched by autograd, any of which needs the operator."""
    return all(type(x) in _PLAIN and not x.is_meta and not _is_batched(x) for x in tensors)


@untraced
def described(text: str, outputs: tuple[str, ...] | None, options: tuple[Any, ...]) -> str:
    """The start of a `Recipe`'s text."""
    memory, device, threads, drop = options
    plain = (
        memory if memory is None or isinstance(memory, str) else int(memory),
        str(device),
        threads and int(threads),
        float(drop),
    )
    return f"{text!r}, {outputs!r}, {plain!r}"


def _shapes(extents: Sequence[int]) -> list[Sequence[int]]:
    """Each pattern's shape, which comes after its length."""
    shapes, start = [], 0
    while start < len(extents):
        shapes.append(extents[start + 1 : (start := start + 1 + extents[start])])
    return shapes


def _result_type(recipe: _steps.Recipe, computed: Any) -> Any:
    is_chosen = recipe.outputs is None or computed == torch.float32 and recipe.dtype != "None"
    return getattr(torch, recipe.dtype.removeprefix("torch.")) if is_chosen else computed


def _tensors(
    slots: _steps.Slots, values: Sequence[Any], place: _places.Host | _places.Gpu, assembled: dict[int, _native.Tensor]
) -> list[_native.Tensor]:
    """The values as goalc's tensors. Sparse ones come from `assembled`, or else are added to it."""
    tensors = []
    for position, (value, slot) in enumerate(zip(values, slots.values, strict=True)):
        if (tensor := assembled.get(position)) is None:
            # A mask beside inexact values must not widen them, as integers would.
            is_mask = value.dtype == torch.bool and any(x.is_floating_point() or x.is_complex() for x in values)
            tensor = place.tensor(value, slot, is_mask)
            if slot != DENSE:
                assembled[position] = tensor
        tensors.append(tensor)
    return tensors


def _ensure_distinct(
    slots: _steps.Slots, values: Sequence[Any], place: _places.Host | _places.Gpu, tensors: list[_native.Tensor]
) -> None:
    """A result would be counted once for each duplicate in its pattern."""
    for slot, value, tensor in zip(slots.values, values, tensors, strict=True):
        if slot == DENSE or not place.has_duplicates(slot, value, tensor):
            continue
        indices = place.indices[slot]
        if any(own != DENSE and torch.equal(place.indices[own].to(indices), indices) for own in slots.results):
            raise ValueError("a sparse result cannot have a pattern with duplicates: coalesce the operand first")


def _run(
    recipe: str,
    wanted: str,
    keeps: str,
    values: Sequence[Any],
    indices: Sequence[Any],
    extents: Sequence[int],
    constants: Any,
    kept: Any,
) -> list[Any]:
    """The results of a step. If `keeps` names a derivative, then also a handle of what that can reuse."""
    slots = _steps.slots_of(recipe, wanted)
    memory, device, threads, drop = slots.recipe.options
    engine = shared_engine(memory, device, threads or torch.get_num_threads(), drop)
    place = _places.of(values, indices, _shapes(extents), engine.threads)
    assembled, statements = _content(kept) or ({}, {})
    assembled, fixed = dict(assembled), _content(constants) or ()
    tensors = _tensors(slots, values, place, assembled)
    kinds = tuple([(tensor.shape, tensor.dtype) for tensor in tensors[: _steps.count_of_differentiated(wanted)]])
    step = _steps.step_of(recipe, wanted, kinds, tuple([(tensor.shape, tensor.dtype) for tensor in fixed]))
    inputs = dict(zip(step.variables + step.constants, (*tensors, *fixed), strict=True))
    for mask, position in step.masks.items():
        inputs[mask] = place.tensor(torch.ones_like(values[position], dtype=torch.float32), slots.values[position])

    source = step.source
    names: tuple[str, ...] = ()
    if not wanted:
        _ensure_distinct(slots, values, place, tensors)
        if keeps and memory is None and (names := _steps.worth_keeping(recipe, keeps, step, inputs, engine)):
            source = _steps.with_outputs(source, source.outputs + names)
    elif statements:
        source = _steps.taking(source, tuple(statements))
    slot_of = dict(zip(step.results, slots.results, strict=True))
    as_arrays = [place.gives_arrays and slot_of.get(name) == DENSE for name in source.outputs]
    found = Call(source, inputs | statements, engine).run_to_arrays(as_arrays) if any(step.results) else []
    outputs = dict(zip(source.outputs, found, strict=False))

    results = []
    for number, (name, slot) in enumerate(zip(step.results, slots.results, strict=True)):
        like = values[slots.wanted[number]] if wanted else None
        if name is None:
            results.append(torch.zeros_like(like, memory_format=torch.contiguous_format))
            continue
        result = place.result(outputs[name], slot)
        dtype = _result_type(slots.recipe, result.dtype) if like is None else like.dtype
        home = (
            result.device
            if like is None and (result.is_cuda or not values)
            else (values[0] if like is None else like).device
        )
        results.append(result if dtype == result.dtype and home == result.device else result.to(home, dtype))
    if keeps:
        own = {name: outputs[name] for name in names if name not in slot_of}
        results.append(_handle((assembled, own)))
    return results


def _outlines(slots: _steps.Slots, values: Sequence[Any], extents: Sequence[int]) -> list[tuple[Sequence[int], Any]]:
    """The shape and type of each result of a forward pass, from extents that may be symbols."""
    patterns = _shapes(extents)
    shapes = [
        value.shape if slot == DENSE else patterns[slot] for value, slot in zip(values, slots.values, strict=True)
    ]
    if slots.recipe.outputs is None:
        product = _einsum.parsed_einsum(slots.recipe.text, tuple(map(alike, shapes)))
        # A mode that is stretched has a label of its own.
        of_label = {
            label: extent for labels, shape in zip(product.inputs, shapes) for label, extent in zip(labels, shape)
        }
        return [([of_label[label] for label in product.output], None)]
    is_inexact = any(value.is_floating_point() or value.is_complex() for value in values)
    types = [
        _NAMES.get(x.dtype, "f32" if x.is_floating_point() or x.dtype == torch.bool and is_inexact else "i64")
        for x in values
    ]
    outlines = _steps.source_of(slots.recipe, ()).native.outlines(list(zip(map(len, shapes), types, strict=True)))
    return [
        ([number + (shapes[at[0]][at[1]] if at else 0) for number, at in shape], _TYPES[dtype])
        for shape, dtype in outlines
    ]


def _fake(
    recipe: str, wanted: str, keeps: str, values: Sequence[Any], indices: Sequence[Any], extents: Sequence[int], *_: Any
) -> list[Any]:
    slots = _steps.slots_of(recipe, wanted)
    if wanted:
        results = [
            values[0].new_empty(values[position].shape, dtype=values[position].dtype) for position in slots.wanted
        ]
    else:
        results = []
        for (shape, dtype), slot in zip(_outlines(slots, values, extents), slots.results, strict=True):
            shape = shape if slot == DENSE else [indices[slot].shape[1], *shape[indices[slot].shape[0] :]]
            results.append(values[0].new_empty(shape, dtype=_result_type(slots.recipe, dtype)))
    return results + [torch.empty(1, dtype=torch.int64)] * bool(keeps)


def _mapped(info: Any, batches: Sequence[Any], *arguments: Any) -> tuple[list[Any], list[int]]:
    """`vmap` runs the operator for each member of the batch, since those may have patterns of their own."""

    def member(argument: Any, batch: Any, number: int) -> Any:
        if isinstance(batch, list | tuple):
            return [member(item, own, number) for item, own in zip(argument, batch, strict=True)]
        return argument if batch is None else argument.select(batch, number)

    if not info.batch_size:
        raise ValueError("vmap over goalc's operators needs a batch that is not empty")
    members = [_operator(*member(arguments, batches, number)) for number in range(info.batch_size)]
    return [torch.stack(parts) for parts in zip(*members, strict=True)], [0] * len(members[0])


torch.library.define(
    "goalc::run",
    "(str recipe, str wanted, str keeps, Tensor[] values, Tensor[] indices, SymInt[] extents, Tensor? constants, Tensor? kept) -> Tensor[]",
    tags=[torch.Tag.pt2_compliant_tag],
)
torch.library.impl("goalc::run", "default", _run)
torch.library.register_fake("goalc::run", _fake)
torch.library.register_vmap("goalc::run", _mapped)
_operator = torch.ops.goalc.run.default


class _Run(torch.autograd.Function):  # type: ignore[misc]
    """The operator with its derivative. `torch.func` cannot use one that is registered with the operator itself."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> tuple[Any, ...]:
        (recipe, wanted, keeps, count, extents), constants, kept, *tensors = arguments
        run = _run if is_eager() and are_plain(tensors) else _operator
        return tuple(run(recipe, wanted, keeps, tensors[:count], tensors[count:], extents, constants, kept))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        ctx.call, constants, _, *tensors = inputs
        ctx.save_for_backward(constants, output[-1] if ctx.call[2] else None, *tensors)
        ctx.outlines = [(result.shape, result.dtype) for result in (output[:-1] if ctx.call[2] else output)]
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        recipe, wanted, _, count, extents = ctx.call
        constants, kept, *tensors = ctx.saved_tensors
        if all(gradient is None for gradient in gradients):
            return (None,) * len(ctx.needs_input_grad)
        needed, values = ctx.needs_input_grad[3:], tensors[:count]
        for gradient, (shape, dtype) in zip(gradients, ctx.outlines, strict=False):
            values.append(torch.zeros(shape, dtype=dtype, device=values[0].device) if gradient is None else gradient)
        call = (recipe, wanted + _flags(needed[:count]), "", len(values), extents)
        run = _Run.apply if torch.is_grad_enabled() else _Run.forward
        found = iter(run(call, constants, kept, *values, *tensors[count:]))
        return None, None, None, *[next(found) if is_needed else None for is_needed in needed]


class _EagerRun(_Run):
    """The same in the older style of function, which `torch.func` refuses. PyTorch calls it several times faster."""

    generate_vmap_rule = False
    setup_context = staticmethod(torch.autograd.Function.setup_context)

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Any, ...]:
        results = _Run.forward(*arguments)
        _Run.setup_context(ctx, arguments, results)
        return results


def _flags(needed: Sequence[bool]) -> str:
    return "/" + "".join(["1" if is_needed else "0" for is_needed in needed])


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def apply(
    recipe: str,
    values: Sequence[Any],
    indices: Sequence[Any],
    extents: Sequence[int],
    constants: Sequence[_native.Tensor],
) -> Sequence[Any]:
    """A forward pass. The compiler records the operators that it calls, and does not trace its code."""
    needed = [value.requires_grad for value in values]
    keeps = _flags(needed) if any(needed) and torch.is_grad_enabled() else ""
    call = (recipe, "", keeps, len(values), tuple(extents))
    run = _EagerRun.apply if is_eager() else _Run.apply
    results: Sequence[Any] = run(call, _handle(constants) if constants else None, None, *values, *indices)
    return results[:-1] if keeps else results
