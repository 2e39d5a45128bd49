"""NumPy's functions on tensors (NEP 13 and NEP 18).

A call that goalc has a function for gives a tensor. Any other gets NumPy's own result on the dense arrays, which
`Tensor.__array__` refuses for a large sparse tensor.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

import goalc

from . import _elementwise
from ._tensor import Operand, Tensor, as_tensor

# These have the same name and meaning in goalc.
_SAME = """
    all any argmax argmin astype broadcast_arrays broadcast_to clip concatenate count_nonzero diag diagonal diff dot
    expand_dims flip full_like hstack imag inner kron matrix_transpose max mean min moveaxis nonzero ones_like outer prod
    ravel real repeat reshape result_type roll round squeeze stack std sum swapaxes take take_along_axis tensordot tile
    trace transpose tril triu unique_counts unique_values unstack var vdot vstack zeros_like
"""
_SAME_IN_LINALG = "diagonal matmul matrix_norm matrix_power matrix_transpose norm tensordot trace vecdot vector_norm"
# NumPy's own code for these reads nothing but `shape` and `dtype`.
_OF_OUTLINE = (np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj, np.common_type)
_REDUCTIONS = {
    np.add: "sum",
    np.multiply: "prod",
    np.maximum: "max",
    np.minimum: "min",
    np.logical_or: "any",
    np.logical_and: "all",
}


def _where(condition: Operand, /, *choices: Operand) -> Any:
    return goalc.where(condition, *choices) if choices else goalc.nonzero(condition)


def _einsum(
    *operands: Operand, out: Any = None, dtype: Any = None, casting: Any = "safe", optimize: Any = False
) -> Any:
    return goalc.einsum(*operands, out=out, dtype=dtype, casting=casting)


def _allclose(a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    return not _elementwise.through_numpy(lambda x, y: ~np.isclose(x, y, rtol, atol, equal_nan), a, b).nnz


def _array_equal(a1: Operand, a2: Operand) -> bool:
    a1, a2 = as_tensor(a1), as_tensor(a2)
    return a1.shape == a2.shape and not (a1 != a2).nnz


def _nan_to_num(x: Operand, /, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    return _elementwise.through_numpy(lambda values: np.nan_to_num(values, nan=nan, posinf=posinf, neginf=neginf), x)


@functools.cache
def _functions() -> dict[Callable[..., Any], tuple[Callable[..., Any], inspect.Signature]]:
    table: dict[Any, Callable[..., Any]] = {
        np.amax: goalc.max,
        np.amin: goalc.min,
        np.around: goalc.round,
        np.einsum: _einsum,
        np.where: _where,
        np.allclose: _allclose,
        np.array_equal: _array_equal,
        np.nan_to_num: _nan_to_num,
    }
    for theirs, ours, names in [(np, goalc, _SAME), (np.linalg, goalc.linalg, _SAME_IN_LINALG)]:
        table |= {getattr(theirs, name): getattr(ours, name) for name in names.split() if hasattr(theirs, name)}
    return {theirs: (ours, inspect.signature(ours)) for theirs, ours in table.items()}


def _is_known(kind: type) -> bool:
    """Another library that overrides NumPy, such as xarray, is left to wrap tensors in its own way."""
    return issubclass(kind, (Tensor, np.ndarray, getattr(sys.modules.get("sparse"), "SparseArray", ())))


def _dense(item: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(map(_dense, item))
    return np.asarray(item) if isinstance(item, Tensor) else item


def _in_numpy(function: Callable[..., Any], arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    return function(*map(_dense, arguments), **{name: _dense(value) for name, value in options.items()})


def _takes(signature: inspect.Signature, arguments: Sequence[Any], options: dict[str, Any]) -> bool:
    try:
        signature.bind(*arguments, **options)
    except TypeError:
        return False
    return True


def array_function(
    function: Callable[..., Any], types: Collection[type], arguments: Sequence[Any], options: dict[str, Any]
) -> Any:
    if not all(map(_is_known, types)):
        return NotImplemented
    if function in _OF_OUTLINE:
        return inspect.unwrap(function)(*arguments, **options)
    ours, signature = _functions().get(function, (None, None))
    given = {name: value for name, value in options.items() if name != "out" or value is not None}
    if ours is not None and signature is not None and _takes(signature, arguments, given):
        return ours(*arguments, **given)
    return _in_numpy(function, arguments, options)


def _of_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Tensor | None:
    is_plain = options.keys() <= {"axis", "dtype", "keepdims"} and options.get("dtype") is None
    if method == "reduce" and ufunc in _REDUCTIONS and is_plain:
        reduce: Callable[..., Tensor] = getattr(goalc, _REDUCTIONS[ufunc])
        return reduce(inputs[0], options.get("axis", 0), keepdims=options.get("keepdims", False))
    if options or ufunc.nout != 1 or method not in ("__call__", "outer"):
        return None
    if ufunc.signature is not None:
        return getattr(goalc, ufunc.__name__)(*inputs) if ufunc.__name__ in ("matmul", "vecdot") else None
    if method == "outer":
        first, second = map(as_tensor, inputs)
        inputs = first.reshape(first.shape + (1,) * second.ndim), second
    ours = _elementwise.BY_UFUNC.get(ufunc)
    return _elementwise.through_numpy(ufunc, *inputs) if ours is None else ours(*inputs)


def array_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    outputs = options.get("out", ())
    if not all(_is_known(type(item)) for item in (*inputs, *outputs) if hasattr(item, "__array_ufunc__")):
        return NotImplemented
    if any(isinstance(item, Tensor) for item in (inputs[:1] if method == "at" else outputs)):
        raise TypeError("tensors are immutable, so NumPy cannot write to one")
    if (result := _of_ufunc(ufunc, method, inputs, options)) is not None:
        return result
    if method == "__call__" and outputs and ufunc.signature is None:
        # As in `array += tensor`: no operand is larger than the array that the caller has already.
        inputs = [
            item.to_numpy() if isinstance(item, Tensor) and item.size <= np.size(outputs[0]) else item
            for item in inputs
        ]
    return _in_numpy(getattr(ufunc, method), inputs, options)
