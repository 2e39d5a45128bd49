"""NumPy's einsum notation."""

import functools
import math
import operator
import string
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_IDEOGRAPHS = 0x4E00


class Product(NamedTuple):
    """An einsum for operands of known shapes, with nothing left implicit."""

    labels: list[list[int]]
    out: list[int]
    volume: float
    """The product of all extents."""
    text: str
    """The same as a program, from `operand0` and so on to `result`."""


def _spelled(sublist: Iterable[Any]) -> str:
    numbers = [None if item is ... else operator.index(item) for item in sublist]
    if any(number is not None and not 0 <= number < 20_000 for number in numbers):
        raise ValueError(f"indices must be from 0 to 19999, unlike those of {numbers}")
    return "".join("..." if n is None else _LETTERS[n] if n < len(_LETTERS) else chr(_IDEOGRAPHS + n) for n in numbers)


def from_sublists(arguments: Sequence[Any]) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and operands of `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    if len(arguments) < 2:
        raise TypeError("einsum takes subscripts and operands, as in einsum('ij,jk->ik', a, b)")
    paired = arguments[: len(arguments) // 2 * 2]
    output = "->" + _spelled(arguments[-1]) if len(arguments) % 2 else ""
    return ",".join(map(_spelled, paired[1::2])) + output, tuple(paired[::2])


def _indices(term: str, dots: int) -> list[str]:
    """The modes that `...` stands for are named from the right, as they broadcast."""
    before, found, after = term.partition("...")
    for letter in before + after:
        if letter.isascii() and not letter.isalpha():
            raise ValueError(f"`{letter}` is not a letter; write one letter an index and `...` once, as in `...ij,jk`")
    return [*before, *(f"dot{mode}" for mode in range(dots if found else 0, 0, -1)), *after]


def _extents(inputs: list[list[str]], shapes: Sequence[Sequence[int]]) -> dict[str, int]:
    known: dict[str, tuple[int, int]] = {}
    for number, (indices, shape) in enumerate(zip(inputs, shapes, strict=True), 1):
        own: dict[str, int] = {}
        for index, extent in zip(indices, shape, strict=True):
            if own.setdefault(index, extent) != extent:
                raise ValueError(f"index `{index}` has extents {own[index]} and {extent} in operand {number}")
            first, owner = known.get(index, (1, 0))
            if first == 1:
                known[index] = extent, number
            elif extent not in (1, first):
                name = "a mode of `...`" if len(index) > 1 else f"index `{index}`"
                raise ValueError(f"{name} has extent {first} in operand {owner}, but {extent} in operand {number}")
    return {index: extent for index, (extent, _) in known.items()}


def _output(right: str | None, inputs: list[list[str]], dots: int) -> list[str]:
    letters = [index for indices in inputs for index in indices if len(index) == 1]
    if right is None:
        return _indices("..." + "".join(sorted(letter for letter in letters if letters.count(letter) == 1)), dots)
    if dots and "..." not in right:
        raise ValueError("the operands have modes under `...`, and the result has no `...` for them")
    out = _indices(right, dots)
    for place, index in enumerate(out):
        if index in out[:place]:
            raise ValueError(f"the result repeats index `{index}`")
        if len(index) == 1 and index not in letters:
            raise ValueError(f"no operand has the result's index `{index}`")
    return out


def _product(subscripts: str, shapes: Sequence[Sequence[int]]) -> Product:
    left, arrow, right = "".join(subscripts.split()).partition("->")
    terms, inputs, most_dots = left.split(","), [], 0
    if len(terms) != len(shapes):
        raise ValueError(f"there are subscripts for {len(terms)} operands, not {len(shapes)}")
    for number, (term, shape) in enumerate(zip(terms, shapes, strict=True), 1):
        dots = len(shape) - len(_indices(term, 0))
        if dots < 0 or dots and "..." not in term:
            raise ValueError(f"operand {number} has {len(shape)} modes, but {len(shape) - dots} indices")
        inputs.append(_indices(term, dots))
        most_dots = max(most_dots, dots)
    extents, out = _extents(inputs, shapes), _output(right if arrow else None, inputs, most_dots)

    # A mode of extent 1 that is stretched gets an index of its own, and is summed away.
    for number, (indices, shape) in enumerate(zip(inputs, shapes, strict=True)):
        indices[:] = [i if extents[i] == n else f"one{number}_{m}" for m, (i, n) in enumerate(zip(indices, shape))]
    numbers = {index: label for label, index in enumerate(dict.fromkeys(i for indices in inputs for i in indices))}

    def written(indices: list[str]) -> str:
        return ",".join(index if index.isascii() else f"u{ord(index):x}" for index in indices)

    factors = " * ".join(f"operand{number}[{written(indices)}]" for number, indices in enumerate(inputs))
    return Product(
        [[numbers[index] for index in indices] for indices in inputs],
        [numbers[index] for index in out],
        math.prod(float(max(extent, 1)) for extent in extents.values()),
        f"result[{written(out)}] = {factors}",
    )


@functools.lru_cache(1024)
def product(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> Product:
    try:
        return _product(subscripts, shapes)
    except ValueError as error:
        raise ValueError(f"in `{subscripts}`: {error}") from None
