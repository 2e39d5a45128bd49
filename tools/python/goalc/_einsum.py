"""`goalc.einsum`. The compiled module parses the subscripts, and this one chooses whether the product needs a plan."""

import functools
import operator
import string
from collections.abc import Iterable, Sequence
from typing import Any

from . import _native
from ._engine import Call, Distributed, Source, outline, shared_engine, thread_count
from ._importing import needs_gradient
from ._tensor import Operand, Tensor, values_of, wrap
from ._warnings import warn
from ._world import Comm, optional_world

# Up to this many points in the space of all indices, any order is faster than following a plan.
_TOO_SMALL_TO_PLAN = 4096
# A loop's different einsums are parsed once, if it has no more than this many.
_MOST_KEPT_EINSUMS = 1024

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


def _letters(sublist: Iterable[Any]) -> str:
    return "".join(map(_letter, sublist))


def from_sublists(arguments: Sequence[Any]) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and operands of `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    if len(arguments) < 2:
        raise TypeError("einsum takes subscripts and operands, as in einsum('ij,jk->ik', a, b)")
    paired = arguments[: len(arguments) // 2 * 2]
    output = "->" + _letters(arguments[-1]) if len(arguments) % 2 else ""
    return ",".join(map(_letters, paired[1::2])) + output, tuple(paired[::2])


@functools.lru_cache(_MOST_KEPT_EINSUMS)
def parsed_einsum(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> _native.Einsum:
    return _native.Einsum(subscripts, shapes)


@functools.lru_cache(_MOST_KEPT_EINSUMS)
def program_of(product: _native.Einsum) -> Source:
    return Source(product.program())


def einsum(
    subscripts: str | Operand,
    /,
    *operands: Operand,
    optimize: bool | str = True,
    memory: int | str | None = None,
    device: str = "cpu",
    threads: int | None = None,
    comm: Comm | None = None,
) -> Tensor:
    """As `numpy.einsum`, for sparse and dense operands of any kind. The options are those of `Program`.

    goalc chooses the order of the products, and keeps the plan for later calls on the same shapes. It does so
    whatever `optimize` says, which is there for calls that were written for NumPy.
    """
    if not isinstance(subscripts, str):
        subscripts, operands = from_sublists((subscripts, *operands))
    if not isinstance(optimize, (bool, str)):
        raise TypeError("goalc chooses the order of the products, and takes no path")
    if any(map(needs_gradient, operands)):
        warn("no gradient flows through goalc.einsum: use goalc.torch.einsum, or detach() the operand")
    count = thread_count(threads)
    values = values_of(operands, count)
    product = parsed_einsum(subscripts, tuple([tuple(outline(value).shape) for value in values]))
    has_options = memory is not None or comm is not None or device != "cpu"
    if not has_options and (len(values) <= 2 or product.volume <= _TOO_SMALL_TO_PLAN):
        tensors = [value for value in values if not isinstance(value, Distributed)]
        if len(tensors) == len(values):
            return wrap(product.contract(tensors, count))
    inputs = {f"operand{number}": value for number, value in enumerate(values)}
    results, _ = Call(program_of(product), inputs, shared_engine(memory, device, threads), optional_world(comm)).run()
    return wrap(results[0])
