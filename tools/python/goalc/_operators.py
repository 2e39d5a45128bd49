"""The operators of `Tensor`, each written as a program, so that they work alike on one process and on many."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ._engine import Distributed, Value, evaluate, outline
from ._exporting import dense
from ._importing import DTYPES, Listed, lend

_COMPARISONS: dict[str, np.ufunc] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}


def _broadcast(*shapes: Sequence[int]) -> list[list[str]]:
    """The result's indices, and then each operand's subscripts. A mode that is stretched is read at position 0."""
    order = max(map(len, shapes))
    extents = [{shape[mode] for shape in shapes if len(shape) >= -mode} - {1} for mode in range(-order, 0)]
    if any(len(found) > 1 for found in extents):
        raise ValueError(f"the shapes {' and '.join(str(tuple(shape)) for shape in shapes)} do not broadcast")
    subscripts = [
        ["0" if extent == 1 and extents[mode] else f"i{mode}" for mode, extent in enumerate(shape, order - len(shape))]
        for shape in shapes
    ]
    return [[f"i{mode}" for mode in range(order)], *subscripts]


def unary(function: str, value: Value) -> Value:
    modes = ",".join(_broadcast(outline(value).shape)[0])
    return evaluate(f"result[{modes}] = {function}(a[{modes}])", {"a": value})


def binary(symbol: str, a: Value, b: Value) -> Value:
    out, left, right = map(",".join, _broadcast(outline(a).shape, outline(b).shape))
    return evaluate(f"result[{out}] = a[{left}] {symbol} b[{right}]", {"a": a, "b": b})


def compare(symbol: str, a: Value, b: Value) -> Value:
    """Ones and zeros, as integers."""
    out, left, right = map(",".join, _broadcast(outline(a).shape, outline(b).shape))
    comparison = f"a[{left}] {symbol} b[{right}]"
    # The planner sees no values, so it is told when the zeros of a sparse tensor stay zero.
    thresholds = dense(b) if not outline(a).is_dense and not isinstance(b, Distributed) and b.is_dense else None
    if thresholds is not None and not _COMPARISONS[symbol](0, thresholds).any():
        comparison = f"(a[{left}] != 0) * ({comparison})"
    return evaluate(f"result[{out}] = {comparison}", {"a": a, "b": b})


def converted(value: Value, dtype: str) -> Value:
    if not isinstance(value, Distributed):
        return value.cast(dtype)
    modes = _broadcast(value.share.shape)[0]
    declaration = f"input a[{','.join('?' for _ in modes)}]: {dtype}"
    return evaluate(f"{declaration}; result[{','.join(modes)}] = a[{','.join(modes)}]", {"a": value})


def power(value: Value, exponent: int) -> Value:
    """By repeated squaring."""
    modes = ",".join(_broadcast(outline(value).shape)[0])
    bits = range(abs(exponent).bit_length())
    squares = "".join(f"a{bit}[{modes}] = a{bit - 1}[{modes}] * a{bit - 1}[{modes}]\n" for bit in bits[1:])
    factors = " * ".join(f"a{bit}[{modes}]" for bit in bits if abs(exponent) >> bit & 1) or f"1 + 0 * a0[{modes}]"
    return evaluate(f"{squares}result[{modes}] = {'1 / ' * (exponent < 0)}({factors})", {"a0": value})


def matmul(a: Value, b: Value) -> Value:
    shapes = tuple(outline(a).shape), tuple(outline(b).shape)
    if not all(shapes) or shapes[0][-1] != shapes[1][-2:][0]:
        raise ValueError(f"the shapes {shapes[0]} and {shapes[1]} do not fit a matrix product")
    rows, columns = ["m"] * (len(shapes[0]) > 1), ["n"] * (len(shapes[1]) > 1)
    batch, left, right = _broadcast(shapes[0][:-2], shapes[1][:-2])
    out, of_a, of_b = map(",".join, (batch + rows + columns, [*left, *rows, "k"], [*right, "k", *columns]))
    return evaluate(f"result[{out}] = a[{of_a}] * b[{of_b}]", {"a": a, "b": b})


def transposed(value: Value) -> Value:
    modes = _broadcast(outline(value).shape)[0]
    return evaluate(f"result[{','.join(reversed(modes))}] = a[{','.join(modes)}]", {"a": value})


def _items(key: Any, order: int) -> Iterator[int | slice | None]:
    """One integer or slice for each mode, and `None` for each new one."""
    items = list(key) if isinstance(key, tuple) else [key]
    dots, named = sum(item is ... for item in items), sum(item is not None and item is not ... for item in items)
    if dots > 1 or named > order:
        raise IndexError(f"a tensor of order {order} takes at most so many indices, and one `...`")
    for item in items if dots else [*items, ...]:
        if item is ...:
            yield from [slice(None)] * (order - named)
        elif item is None or isinstance(item, slice):
            yield item
        elif isinstance(item, int | np.integer) and not isinstance(item, bool):
            yield operator.index(item)
        else:
            raise IndexError(f"tensors are indexed by integers, slices, `...` and None, not by {type(item).__name__}")


def sliced(value: Value, key: Any) -> Value:
    """A slice with a step is a product with the matrix that picks those positions."""
    shape, dtype = outline(value).shape, DTYPES[outline(value).dtype]
    inputs: dict[str, Value] = {"a": value}
    out: list[str] = []
    subscripts: list[str] = []
    factors = ""
    for place, item in enumerate(_items(key, len(shape))):
        index, mode = f"i{place}", len(subscripts)
        if isinstance(item, int):
            if not -shape[mode] <= item < shape[mode]:
                raise IndexError(f"index {item} is outside mode {mode}, which has extent {shape[mode]}")
            subscripts.append(str(item % shape[mode]))
            continue
        out.append(index)
        if item is None:
            inputs["one"] = lend(np.ones(1, dtype), 0)
            factors += f" * one[{index}]"
            continue
        start, stop, step = item.indices(shape[mode])
        if step == 1:
            subscripts.append(f"{index} in {start}..{max(start, stop)}")
            continue
        picked = np.arange(start, stop, step)
        picks = Listed((len(picked), shape[mode]), [np.arange(len(picked)), picked], np.ones(len(picked), dtype))
        inputs[f"pick{place}"] = lend(picks, 0)
        subscripts.append(f"j{place}")
        factors += f" * pick{place}[{index},j{place}]"
    return evaluate(f"result[{','.join(out)}] = a[{','.join(subscripts)}]{factors}", inputs)
