"""`goalc.einsum`. The compiled module parses the subscripts, and this one chooses whether the product needs a plan."""

import functools
import operator
import string
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, TypeGuard, overload

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._engine import Call, Distributed, Engine, Source, Value, parsed, shared_engine, thread_count
from ._exporting import writable
from ._importing import Array, Listed, needs_gradient, stored_type, unpack
from ._operands import lent_on_gpu, values_of
from ._tensor import Operand, Tensor, wrap
from ._warnings import warn
from ._world import Comm, World, optional_world

Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]

# Up to this many points in the space of all indices, any order is faster than following a plan.
_TOO_SMALL_TO_PLAN = 4096
# A loop's different einsums are parsed once, if it has no more than this many.
_MOST_KEPT_EINSUMS = 8192

# The letters that NumPy gives to the integers of sublists. Larger integers become CJK ideographs, of which Unicode has
# one unbroken block.
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_FIRST_IDEOGRAPH = 0x4E00
_MOST_INDICES = 20_000


def _letter(item: Any) -> str:
    if item is ...:
        return "..."
    number = operator.index(item)
    if not 0 <= number < _MOST_INDICES:
        raise ValueError(f"indices must be from 0 to {_MOST_INDICES - 1}, not {number}")
    return _LETTERS[number] if number < len(_LETTERS) else chr(_FIRST_IDEOGRAPH + number)


@functools.lru_cache(_MOST_KEPT_EINSUMS)
def letters(*sublist: Any) -> str:
    return "".join(map(_letter, sublist))


def from_sublists(arguments: Sequence[Any]) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and operands of `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    if len(arguments) < 2:
        raise TypeError("einsum takes subscripts and operands, as in einsum('ij,jk->ik', a, b)")
    paired = arguments[: len(arguments) // 2 * 2]
    output = "->" + letters(*arguments[-1]) if len(arguments) % 2 else ""
    return ",".join([letters(*sublist) for sublist in paired[1::2]]) + output, tuple(paired[::2])


@functools.lru_cache(_MOST_KEPT_EINSUMS)
def parsed_einsum(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> _native.Einsum:
    return _native.Einsum(subscripts, shapes)


@functools.lru_cache(_MOST_KEPT_EINSUMS)
def program_of(product: _native.Einsum) -> Source:
    return parsed(product.text)


def _converted(operand: Operand, dtype: np.dtype[Any], casting: Casting) -> Operand:
    operand = lent_on_gpu(operand)
    operand = operand if isinstance(operand, Tensor) else unpack(operand)
    if not np.can_cast(operand.dtype, dtype, casting):
        raise TypeError(f"cannot cast an operand from {operand.dtype} to {dtype} according to the rule '{casting}'")
    if isinstance(operand, Tensor):
        return operand.astype(dtype if dtype.kind == "b" else stored_type(dtype))
    if isinstance(operand, Listed):
        return _converted(Tensor(operand), dtype, "unsafe")
    return operand.astype(dtype, copy=False)


def converted(operands: Sequence[Operand], dtype: DTypeLike | None, casting: Casting) -> Sequence[Operand]:
    """The operands in the type that `dtype=` asks for."""
    return operands if dtype is None else [_converted(operand, np.dtype(dtype), casting) for operand in operands]


def _planned(product: _native.Einsum, values: list[Value], engine: Engine, world: World | None = None) -> Call:
    return Call(program_of(product), {f"operand{number}": value for number, value in enumerate(values)}, engine, world)


def _needs_no_plan(values: list[Value], product: _native.Einsum) -> TypeGuard[list[_native.Tensor]]:
    return (len(values) <= 2 or product.volume <= _TOO_SMALL_TO_PLAN) and Distributed not in map(type, values)


def of_values(subscripts: str, values: list[Value]) -> Value:
    labels = parsed_einsum(subscripts, tuple([value.shape for value in values]))
    if _needs_no_plan(values, labels):
        return labels.contract(values, 0, False)
    return _planned(labels, values, shared_engine()).run()[0][0]


def product(subscripts: str, operands: Sequence[Operand]) -> Tensor:
    """`einsum` without its options."""
    return wrap(of_values(subscripts, values_of(operands, 0)))


def to_array(subscripts: str, operands: Sequence[Operand], threads: int | None = None) -> Array:
    """An einsum in one process as a writable array, which takes over the result's memory."""
    count = thread_count(threads)
    values = values_of(operands, count)
    product = parsed_einsum(subscripts, tuple([value.shape for value in values]))
    if _needs_no_plan(values, product):
        return writable(product.contract(values, count, True))
    if Distributed in map(type, values):
        raise TypeError("an operand is distributed: call gather() on all ranks first, or use goalc.einsum")
    array: Array = _planned(product, values, shared_engine(None, "cpu", threads)).run_to_arrays([True])[0]
    return array


def write(result: Array, out: Array, casting: Casting) -> Array:
    """Fills the array that `out=` names."""
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}: tensors are immutable")
    if out.shape != result.shape:
        raise ValueError(f"out has the shape {out.shape}, but the result has {result.shape}")
    np.copyto(out, result, casting)
    return out


@overload
def einsum(subscripts: str | Operand, /, *operands: Operand, out: None = None, **options: Any) -> Tensor: ...
@overload
def einsum(subscripts: str | Operand, /, *operands: Operand, out: Array, **options: Any) -> Array: ...
def einsum(  # type: ignore[misc]
    subscripts: str | Operand,
    /,
    *operands: Operand,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    casting: Casting = "safe",
    optimize: bool | str = True,
    memory: int | str | None = None,
    device: str = "cpu",
    threads: int | None = None,
    comm: Comm | None = None,
) -> Tensor | Array:
    """As `numpy.einsum`, for sparse and dense operands of any kind. The last four options are those of `Program`.

    `dtype` converts the operands, as far as `casting` allows. `out` is a NumPy array to fill and to return in place of
    a tensor, on every rank. goalc chooses the order of the products, and keeps the plan for later calls. It does so
    whatever `optimize` says, which is there for calls that were written for NumPy.
    """
    if not isinstance(subscripts, str):
        subscripts, operands = from_sublists((subscripts, *operands))
    if not isinstance(optimize, (bool, str)):
        raise TypeError("goalc chooses the order of the products, and takes no path")
    if any(map(needs_gradient, operands)):
        warn("no gradient flows through goalc.einsum: use goalc.torch.einsum, or detach() the operand")
    count = thread_count(threads)
    values = values_of(converted(operands, dtype, casting), count)
    product = parsed_einsum(subscripts, tuple([value.shape for value in values]))
    if memory is None and comm is None and device == "cpu" and _needs_no_plan(values, product):
        result = wrap(product.contract(values, count, False))
    else:
        result = wrap(
            _planned(product, values, shared_engine(memory, device, threads), optional_world(comm)).run()[0][0]
        )
    return result if out is None else write(result.gather().to_numpy(), out, casting)
