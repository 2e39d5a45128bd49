"""The standard's elementwise functions, on operands that broadcast.

One that the tensor language has is a kernel in one process, or else a program. Any other is NumPy's ufunc on the stored
values. Either way a result is sparse wherever its operands' zeros make it zero.
"""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from . import _axes, _exporting, _native
from ._engine import Distributed, Value, evaluate
from ._importing import NAMES, Array, ensure_detached, lend, stored_type
from ._manipulation import broadcast_to
from ._operands import values_of
from ._tensor import Operand, Tensor, as_tensor, wrap

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "ceil",
    "clip",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "equal",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "greater",
    "greater_equal",
    "hypot",
    "imag",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "pow",
    "real",
    "reciprocal",
    "remainder",
    "round",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "where",
]  # fmt: skip

_NUMBERS = (bool, int, float, complex)
# A loop's different formulas and shapes are written out once, if it has no more than this many.
_MOST_KEPT_FORMULAS = 1024

BY_UFUNC: dict[np.ufunc, Callable[..., Tensor]] = {}
"""The functions that stand in for NumPy's."""


class _Unary(Protocol):
    def __call__(self, x: Operand, /) -> Tensor: ...


class _Binary(Protocol):
    def __call__(self, x1: Operand, x2: Operand, /) -> Tensor: ...


@functools.lru_cache(None, typed=True)
def _weak_type(dtype: np.dtype[Any], zero: complex) -> np.dtype[Any]:
    """The type that a Python number takes beside a tensor: its own kind, in the tensor's precision."""
    common: np.dtype[Any] = (np.zeros(0, dtype) + zero).dtype
    return common


def _number(number: Any, dtype: np.dtype[Any]) -> Tensor:
    dtype = _weak_type(dtype, type(number)())
    if dtype.kind in "if":
        return wrap(_native.Tensor.scalar(number, NAMES[dtype]))
    return Tensor(np.array(number, dtype))


def _pair(x1: Operand, x2: Operand) -> tuple[Operand, Operand]:
    """Two operands, of which a Python number has become a tensor."""
    if type(x1) is not Tensor or type(x2) is not Tensor:
        if type(x2) in _NUMBERS:
            return (x1 := as_tensor(x1)), _number(x2, x1.dtype)
        if type(x1) in _NUMBERS:
            return _number(x1, (x2 := as_tensor(x2)).dtype), x2
    return x1, x2


@functools.lru_cache(_MOST_KEPT_FORMULAS)
def _text(formula: str, shapes: tuple[_axes.Shape, ...]) -> str:
    common = _axes.broadcast_shapes(*shapes)
    operands = [f"x{number}[{_axes.stretched(shape, common)}]" for number, shape in enumerate(shapes)]
    return f"result[{_axes.subscripts(range(len(common)))}] = {formula.format(*operands)}"


def _evaluated(formula: str, *values: Value) -> Value:
    """An expression such as `{0} + {1}`, as a program."""
    text = _text(formula, tuple(value.shape for value in values))
    return evaluate(text, {f"x{number}": value for number, value in enumerate(values)})


def _operate(symbol: str, a: Value, b: Value) -> Value:
    """Tiles go through a program too, because that infers the result's symmetry from the indices."""
    if isinstance(a, Distributed) or isinstance(b, Distributed) or a.is_tiled or b.is_tiled:
        return _evaluated(f"{{0}} {symbol} {{1}}", a, b)
    return _native.operate(symbol, a, b)


def _detached_values(*operands: Operand) -> list[Value]:
    for operand in operands:
        if type(operand) is not Tensor:
            ensure_detached(operand, "the other operand")
    return values_of(operands, 0)


def _compare(ufunc: np.ufunc, symbol: str, x1: Operand, x2: Operand) -> Tensor:
    x1, x2 = _pair(x1, x2)
    if type(x1) is not Tensor or type(x2) is not Tensor:
        # A comparison has no gradient.
        x1, x2 = Tensor(x1), Tensor(x2)
    # NumPy promotes uint64 and int64 to float64, but compares them exactly.
    a, b = (x1._value, x2._value) if x1._value.dtype == x2._value.dtype else values_of((x1, x2), 0)
    if not isinstance(a, Distributed) and not isinstance(b, Distributed):
        return wrap(_native.operate(symbol, a, b), "bool")
    formula = f"{{0}} {symbol} {{1}}"
    # The planner sees no values, so it is told when the zeros of a sparse tensor stay zero.
    for side, (own, other) in enumerate([(a, b), (b, a)]):
        if own.is_dense or isinstance(other, Distributed) or not other.is_dense:
            continue
        if not (ufunc(_exporting.dense(other), 0) if side else ufunc(0, _exporting.dense(other))).any():
            formula = f"({{{side}}} != 0) * ({formula})"
    return wrap(_evaluated(formula, a, b), "bool")


def _mapped(x: Tensor, function: Callable[[Array], Array]) -> Value:
    def on_vector(values: _native.Tensor) -> _native.Tensor:
        return lend(function(_exporting.dense(values).astype(x.dtype, copy=False)), 0)

    if isinstance(value := x._value, Distributed):
        return Distributed.of(value.world, value.world.native.map_values(value.share, on_vector))
    return _native.map_values(value, on_vector)


def through_numpy(function: Callable[..., Any], *operands: Operand) -> Tensor:
    """Any function of single elements that NumPy can apply to arrays, and whose operands are all of that kind."""
    items = [operand if type(operand) in _NUMBERS else as_tensor(operand) for operand in operands]
    if isinstance(function, np.ufunc) and not any(types.startswith("?") for types in function.types):
        # NumPy would compute with Booleans in 8 or 16 bits.
        items = [wrap(item._value) if isinstance(item, Tensor) else item for item in items]
    tensors = [item for item in items if isinstance(item, Tensor)]
    varying = [tensor for tensor in tensors if tensor.ndim]

    def on(elements: Callable[[Tensor], Array]) -> Array:
        arrays = [(elements(x) if x.ndim else x.gather().to_numpy()) if isinstance(x, Tensor) else x for x in items]
        with np.errstate(all="ignore"):
            return np.asarray(function(*arrays))

    if len(varying) == 1:
        items = [item if item is varying[0] or not isinstance(item, Tensor) else item.gather() for item in items]
        dtype = on(lambda x: np.zeros(0, x.dtype)).dtype
        stored_type(dtype)
        return wrap(_mapped(varying[0], lambda values: on(lambda _: values)), dtype.name)
    shape, sparse = _axes.broadcast_shapes(*(x.shape for x in varying)), [x for x in varying if x.is_sparse]
    device = max(x.device for x in tensors) if tensors else "cpu"
    if not sparse or on(lambda x: np.zeros(1, x.dtype) if x.is_sparse else x.to_numpy()).any():
        return Tensor(on(Tensor.to_numpy)).to(device)
    pattern = functools.reduce(add, [broadcast_to(wrap(x._whole()) != 0, shape) for x in sparse])
    points, _ = _exporting.nonzeros(pattern._whole())
    values = on(lambda x: x[tuple(p if n > 1 else 0 * p for p, n in zip(points[-x.ndim :], x.shape))].to_numpy())
    return Tensor.from_coo(points, values, shape).to(device)


def _standing_for(ufunc: np.ufunc, function: Callable[..., Tensor]) -> Any:
    function.__name__ = function.__qualname__ = ufunc.__name__
    function.__doc__ = function.__doc__ or f"As `numpy.{ufunc.__name__}`."
    BY_UFUNC[ufunc] = function
    return function


def _arithmetic(ufunc: np.ufunc, symbol: str) -> _Binary:
    function: _Binary = _standing_for(ufunc, lambda x1, x2: wrap(_operate(symbol, *_detached_values(*_pair(x1, x2)))))
    return function


def _comparison(ufunc: np.ufunc, symbol: str) -> _Binary:
    function: _Binary = _standing_for(ufunc, lambda x1, x2: _compare(ufunc, symbol, x1, x2))
    return function


def _function(ufunc: np.ufunc) -> _Unary:
    name = {"absolute": "abs", "conjugate": "conj", "negative": "-"}.get(
        ufunc.__name__, ufunc.__name__.replace("arc", "a")
    )
    function: _Unary = _standing_for(ufunc, lambda x: _apply(name, x))
    return function


def _apply(name: str, x: Operand) -> Tensor:
    value = as_tensor(x)._value
    return wrap(_evaluated(name + "({0})", value) if isinstance(value, Distributed) else _native.apply(name, value))


def _unary(ufunc: np.ufunc) -> _Unary:
    function: _Unary = _standing_for(ufunc, lambda x: through_numpy(ufunc, x))
    return function


def _binary(ufunc: np.ufunc) -> _Binary:
    function: _Binary = _standing_for(ufunc, lambda x1, x2: through_numpy(ufunc, x1, x2))
    return function


def _truths(x: Operand) -> Tensor:
    x = as_tensor(x)
    return x if x.dtype.kind == "b" else not_equal(x, 0)


def _logical(ufunc: np.ufunc, symbol: str) -> _Binary:
    def combine(x1: Operand, x2: Operand) -> Tensor:
        count = _operate(symbol, _truths(x1)._value, _truths(x2)._value)
        return wrap(count if symbol == "*" else _apply("nonzero", wrap(count))._value, "bool")

    function: _Binary = _standing_for(ufunc, combine)
    return function


def _bitwise(ufunc: np.ufunc, logical: _Binary) -> _Binary:
    def combine(x1: Operand, x2: Operand) -> Tensor:
        x1, x2 = map(as_tensor, _pair(x1, x2))
        return logical(x1, x2) if x1.dtype.kind == x2.dtype.kind == "b" else through_numpy(ufunc, x1, x2)

    function: _Binary = _standing_for(ufunc, combine)
    return function


def _of_two(ufunc: np.ufunc, name: str) -> _Binary:
    """A function of the language, for real values. The maximum or minimum of Booleans is one."""

    def apply(x1: Operand, x2: Operand) -> Tensor:
        x1, x2 = map(as_tensor, _pair(x1, x2))
        if "c" in (x1.dtype.kind, x2.dtype.kind):
            raise TypeError(f"{ufunc.__name__} takes no complex values, which have no order")
        is_boolean = x1.dtype.kind == x2.dtype.kind == "b" and "??->?" in ufunc.types
        return wrap(_evaluated(name + "({0}, {1})", *values_of((x1, x2), 0)), "bool" if is_boolean else None)

    function: _Binary = _standing_for(ufunc, apply)
    return function


def _test(ufunc: np.ufunc) -> _Unary:
    function: _Unary = _standing_for(ufunc, lambda x: not_equal(_apply(ufunc.__name__, x), 0))
    return function


add = _arithmetic(np.add, "+")
subtract = _arithmetic(np.subtract, "-")
multiply = _arithmetic(np.multiply, "*")
divide = _arithmetic(np.divide, "/")

equal = _comparison(np.equal, "==")
not_equal = _comparison(np.not_equal, "!=")
less = _comparison(np.less, "<")
less_equal = _comparison(np.less_equal, "<=")
greater = _comparison(np.greater, ">")
greater_equal = _comparison(np.greater_equal, ">=")

logical_and = _logical(np.logical_and, "*")
logical_or = _logical(np.logical_or, "+")
logical_xor = _logical(np.logical_xor, "-")
logical_not: _Unary = _standing_for(np.logical_not, lambda x: equal(x, 0))
bitwise_and = _bitwise(np.bitwise_and, logical_and)
bitwise_or = _bitwise(np.bitwise_or, logical_or)
bitwise_xor = _bitwise(np.bitwise_xor, logical_xor)

maximum = _of_two(np.maximum, "maximum")
minimum = _of_two(np.minimum, "minimum")
atan2 = _of_two(np.arctan2, "atan2")
remainder = _of_two(np.remainder, "mod")

abs, conj, negative, sign = map(_function, [np.absolute, np.conjugate, np.negative, np.sign])
exp, expm1, log, log1p, log2, log10, sqrt = map(
    _function, [np.exp, np.expm1, np.log, np.log1p, np.log2, np.log10, np.sqrt]
)
cos, cosh, sin, sinh, tan, tanh = map(_function, [np.cos, np.cosh, np.sin, np.sinh, np.tan, np.tanh])
acos, acosh, asin, asinh = map(_function, [np.arccos, np.arccosh, np.arcsin, np.arcsinh])
atan, atanh, ceil, floor, trunc = map(_function, [np.arctan, np.arctanh, np.ceil, np.floor, np.trunc])
isinf, isnan = map(_test, [np.isinf, np.isnan])

bitwise_invert, isfinite, signbit = map(_unary, [np.invert, np.isfinite, np.signbit])
copysign, hypot, logaddexp, nextafter = map(_binary, [np.copysign, np.hypot, np.logaddexp, np.nextafter])
floor_divide, bitwise_left_shift, bitwise_right_shift = map(_binary, [np.floor_divide, np.left_shift, np.right_shift])

positive: _Unary = _standing_for(np.positive, lambda x: as_tensor(x))
square: _Unary = _standing_for(np.square, lambda x: multiply(x, x))


def reciprocal(x: Operand, /) -> Tensor:
    """`1 / x`, also for integers."""
    return divide(1, x)


def real(x: Operand, /) -> Tensor:
    return _apply("real", x) if (x := as_tensor(x)).dtype.kind == "c" else x


def imag(x: Operand, /) -> Tensor:
    x = as_tensor(x)
    return wrap(_apply("imag", x)._value, x._given_type)


def round(x: Operand, /, decimals: int = 0) -> Tensor:
    return x if (x := as_tensor(x)).dtype.kind == "b" else through_numpy(lambda values: np.round(values, decimals), x)


def pow(x1: Operand, x2: Operand, /) -> Tensor:
    """As `numpy.power`, but a negative Python integer as the exponent of integers gives their quotient."""
    if type(x2) in (int, float) and x2 in (2, 0.5):
        base = as_tensor(x1)
        if base.dtype.kind in "bi":
            base = base.astype(type(x2), copy=False)
        return square(base) if x2 == 2 else sqrt(base)
    base, exponent = map(as_tensor, _pair(x1, float(x2) if type(x2) is int and x2 < 0 else x2))
    if base.dtype.kind in "bi" and exponent.dtype.kind in "bi":
        # The language's powers of integers are floats, unless the exponent is written in the program.
        return through_numpy(np.power, base, exponent)
    return wrap(_evaluated("{0} ** {1}", *values_of((base, exponent), 0)))


BY_UFUNC[np.power] = pow


def clip(x: Operand, /, min: Operand = None, max: Operand = None) -> Tensor:
    x = as_tensor(x) if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def where(condition: Operand, x1: Operand, x2: Operand, /) -> Tensor:
    """`x1` where the condition is not zero, and `x2` elsewhere."""
    x1, x2 = map(as_tensor, _pair(x1, x2))
    values = values_of((_truths(condition), x1, x2), 0)
    # A factor of zero annihilates even NaN. A side that is all zeros is left out, so that the result stays sparse.
    sides = [side for side, x in [("({0} != 0) * {1}", x1), ("({0} == 0) * {2}", x2)] if x.nnz]
    shape = _axes.broadcast_shapes(*(value.shape for value in values))
    formula = " + ".join(sides) if len(sides) == 2 else " + ".join([*sides, "0 * {0} * {1} * {2}"])
    result = wrap(_evaluated(formula, *values), "bool" if x1.dtype.kind == x2.dtype.kind == "b" else None)
    return broadcast_to(result, shape)
