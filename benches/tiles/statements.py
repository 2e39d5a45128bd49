"""Runs the statements of a tensor program as a user of NumPy or PyTorch would: one call of opt_einsum for each term.

It knows sums, products, brackets and quotients of elements, which is enough for the coupled-cluster examples.
"""

import ast
import math
import operator
import re
from typing import Any, TypeAlias

import opt_einsum
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# An array, and a letter for each of its modes.
Labelled: TypeAlias = tuple[Array, str]


def evaluate(text: str, inputs: dict[str, Array]) -> dict[str, Array]:
    lines = [line.split("//")[0] for line in text.splitlines() if not line.startswith("symmetry")]
    arrays = dict(inputs)
    for statement in ast.parse(re.sub(r"([-+*])\s*\n", r"\1", "\n".join(lines))).body:
        assert isinstance(statement, ast.Assign)
        name, letters = _access(statement.targets[0])
        arrays[name] = _sum(statement.value, letters, arrays)[0]
    return arrays


def _access(node: ast.expr) -> tuple[str, str]:
    name, *letters = re.findall(r"\w+", ast.unparse(node))
    return name, "".join(letters)


def _letters(node: ast.expr) -> str:
    return "".join(dict.fromkeys("".join(_access(own)[1] for own in ast.walk(node) if isinstance(own, ast.Subscript))))


def _sum(node: ast.expr, out: str, arrays: dict[str, Array]) -> Labelled:
    """An expression whose terms are summed over the letters that `out` lacks. It has extent 1 along those that they lack."""
    if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.Mult):
        left, right = (_sum(side, out, arrays)[0] for side in (node.left, node.right))
        return {ast.Add: operator.add, ast.Sub: operator.sub, ast.Div: operator.truediv}[type(node.op)](
            left, right
        ), out
    coefficient, factors = 1.0, []
    for factor in _factors(node):
        if isinstance(factor, ast.Constant):
            coefficient *= float(ast.unparse(factor))
        elif isinstance(factor, ast.Subscript):
            factors.append((arrays[_access(factor)[0]], _access(factor)[1]))
        else:
            factors.append(_sum(factor, _letters(factor), arrays))
    # The coefficient goes with the smallest factor.
    factors.sort(key=lambda factor: math.prod(factor[0].shape))
    operands = [factors[0][0] if coefficient == 1 else coefficient * factors[0][0], *(own for own, _ in factors[1:])]
    kept = "".join(letter for letter in out if letter in _letters(node))
    product = opt_einsum.contract(",".join(letters for _, letters in factors) + "->" + kept, *operands)
    return product[tuple(slice(None) if letter in kept else None for letter in out)], out


def _factors(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        return _factors(node.left) + _factors(node.right)
    return [node]
