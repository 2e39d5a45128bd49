"""The programs that the operator runs: a forward pass, and its derivatives of any order.

Each takes the values of the one before it and the gradients of that one's results, and returns the gradients of the
wanted values. The compiler's caches outlive a process, so the operator is told in text which to run.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from .. import _einsum, _native
from .._engine import Call, Engine, Source, parsed

# A slot is the number of a sparse tensor's pattern, or one of these.
DENSE = -1
CONSTANT = -2

# A model's different calls are prepared once, if it has no more than this many.
_MOST_KEPT_STEPS = 4096
# A statement is not kept if that makes the forward pass so many times slower: the planner had no need of all of it.
_MOST_SLOWDOWN = 1.5

Kind: TypeAlias = tuple[tuple[int, ...], str]
"""A tensor's shape and type."""


class Recipe(NamedTuple):
    text: str
    """A program, or an einsum's subscripts."""
    outputs: tuple[str, ...] | None
    """`None` for an einsum."""
    options: tuple[Any, ...]
    inputs: list[int]
    """The slot of each input."""
    results: list[int]
    dtype: str
    """PyTorch's type for an einsum's result, or for a program's results in single precision."""


class Slots(NamedTuple):
    recipe: Recipe
    values: list[int]
    results: list[int]
    wanted: list[int]
    """For a derivative, the positions of the values whose gradients are its results."""


@functools.lru_cache(_MOST_KEPT_STEPS)
def slots_of(recipe: str, wanted: str) -> Slots:
    """`wanted` has a slash for each differentiation, and after it a 1 or a 0 for each value."""
    if not wanted:
        known = Recipe(*ast.literal_eval(recipe))
        return Slots(known, [slot for slot in known.inputs if slot != CONSTANT], known.results, [])
    earlier, _, flags = wanted.rpartition("/")
    known, values, results, _ = slots_of(recipe, earlier)
    positions = [position for position, flag in enumerate(flags) if flag == "1"]
    return Slots(known, values + results, [values[position] for position in positions], positions)


def source_of(recipe: Recipe, shapes: tuple[tuple[int, ...], ...]) -> Source:
    if recipe.outputs is None:
        return _einsum.program_of(_einsum.parsed_einsum(recipe.text, shapes))
    return with_outputs(parsed(recipe.text), recipe.outputs)


@functools.lru_cache(_MOST_KEPT_STEPS)
def with_outputs(source: Source, outputs: tuple[str, ...]) -> Source:
    return source.derived(source.native.with_outputs(outputs), "outputs", outputs)


@functools.lru_cache(_MOST_KEPT_STEPS)
def taking(source: Source, names: tuple[str, ...]) -> Source:
    return source.derived(source.native.taking(names), "taking", names)


class Step(NamedTuple):
    source: Source
    variables: tuple[str, ...]
    """The name of each value."""
    constants: tuple[str, ...]
    masks: Mapping[str, int]
    """The inputs that are 1 on a pattern, each with the position of a value that has it."""
    results: tuple[str | None, ...]
    """The output that each result is, or `None` for a gradient that is zero."""


def _forward(recipe: Recipe, values: tuple[Kind, ...], constants: tuple[Kind, ...]) -> Step:
    kinds = {False: iter(values), True: iter(constants)}
    source = source_of(recipe, tuple(next(kinds[slot == CONSTANT])[0] for slot in recipe.inputs))
    named = list(zip(source.inputs, recipe.inputs, strict=True))
    variables, fixed = (tuple(name for name, slot in named if (slot == CONSTANT) == kind) for kind in (False, True))
    return Step(source, variables, fixed, {}, source.outputs)


@functools.lru_cache(_MOST_KEPT_STEPS)
def step_of(recipe: str, wanted: str, values: tuple[Kind, ...], constants: tuple[Kind, ...]) -> Step:
    """`values` are those of the step that is differentiated last, or of the forward pass itself."""
    slots = slots_of(recipe, wanted)
    if not wanted:
        return _forward(slots.recipe, values, constants)
    earlier = wanted.rpartition("/")[0]
    step = step_of(recipe, earlier, values[: count_of_differentiated(earlier)], constants)
    # A stored zero has a gradient too, so a mask is the pattern and not the tensor itself.
    names = {step.variables[position]: position for position in slots.wanted}
    used = [name for name in names if name in step.source.inputs and any(step.results)]
    masks = {name: f"{name}'pattern" for name in used if slots.values[names[name]] != DENSE}
    kinds = dict(zip(step.variables + step.constants, values + constants, strict=True))
    kinds |= {mask: (values[position][0], "f32") for mask, position in step.masks.items()}
    native, masked = step.source.native, tuple((name, masks.get(name)) for name in used)
    types = tuple(dtype for _, dtype in kinds.values())
    source = step.source.derived(native.gradient(masked, kinds), masked, types) if used else step.source
    numbered = enumerate(step.results, len(step.variables))
    seeds = tuple(native.gradient_name(result) if result else f"unused {number}" for number, result in numbered)
    results = tuple(native.gradient_name(name) if name in used else None for name in names)
    all_masks = {**step.masks, **{mask: names[name] for name, mask in masks.items()}}
    return Step(source, step.variables + seeds, step.constants, all_masks, results)


def count_of_differentiated(wanted: str) -> int | None:
    """How many values `step_of` takes: `None` for all."""
    return len(wanted.rpartition("/")[2]) if wanted else None


_kept_statements: dict[tuple[Any, ...], tuple[str, ...]] = {}


def worth_keeping(
    recipe: str, wanted: str, step: Step, inputs: Mapping[str, _native.Tensor], engine: Engine
) -> tuple[str, ...]:
    """The statements of a forward pass that its gradient reads, and that are computed whole at little extra cost.

    The answer holds for inputs of the same order of magnitude.
    """
    key = (recipe, wanted, *[(tensor.dtype, tensor.stored.bit_length()) for tensor in inputs.values()])
    if (names := _kept_statements.get(key)) is not None:
        return names
    values, constants = (
        tuple((inputs[n].shape, inputs[n].dtype) for n in own) for own in (step.variables, step.constants)
    )
    source, names = step.source, ()
    outline = [(len(inputs[name].shape), inputs[name].dtype) for name in source.inputs]
    plain = Call(source, inputs, engine).plan.seconds
    for name in step_of(recipe, wanted, values, constants).source.native.reads_from(source.native):
        trial = with_outputs(source, (*source.outputs, *names, name))
        _, dtype = trial.native.outlines(outline)[trial.outputs.index(name)]
        # As an input, a comparison or a constant would no longer take the precision of the tensors that it meets.
        if dtype == "i64" or all(dtype != known for _, known in outline):
            continue
        try:
            if Call(trial, inputs, engine).plan.seconds <= _MOST_SLOWDOWN * plain:
                names += (name,)
        except MemoryError:
            continue
    if len(_kept_statements) >= _MOST_KEPT_STEPS:
        _kept_statements.clear()
    _kept_statements[key] = names
    return names
