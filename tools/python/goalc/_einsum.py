"""Products of any operands in einsum notation."""

from . import _native
from ._engine import Call, Spread, outline, parsed, shared_engine, thread_count
from ._subscripts import from_sublists, product
from ._tensor import Operand, Tensor, optional_world, values_of, wrap
from ._world import Comm

# Up to this many points in the space of all indices, any order is faster than following a plan.
_TOO_SMALL_TO_PLAN = 4096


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
    count = thread_count(threads)
    values = values_of(operands, count)
    labels, out, volume, text = product(subscripts, tuple([tuple(outline(value).shape) for value in values]))
    if memory is None and comm is None and device == "cpu" and (len(values) <= 2 or volume <= _TOO_SMALL_TO_PLAN):
        tensors = [value for value in values if not isinstance(value, Spread)]
        if len(tensors) == len(values):
            return wrap(_native.contract(tensors, labels, out, volume, count))
    inputs = {f"operand{number}": value for number, value in enumerate(values)}
    results, _ = Call(parsed(text), inputs, shared_engine(memory, device, threads), optional_world(comm)).run()
    return wrap(results[0])
