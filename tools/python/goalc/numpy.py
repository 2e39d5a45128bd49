"""`numpy.einsum` for code that expects NumPy's arrays back: `from goalc.numpy import einsum`."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _einsum
from ._importing import NAMES, Array, are_plain, ensure_detached, unpack
from ._tensor import Operand, Tensor

__all__ = ["einsum"]


def _is_for_numpy(subscripts: str, operands: list[Any]) -> bool:
    """Whether NumPy would return a view, or the operands hold what tensors cannot, such as objects."""
    if len(operands) == 1 and isinstance(array := operands[0], np.ndarray):
        product = _einsum.parsed_einsum(subscripts, (array.shape,))
        if len(product.output) == len(set(product.inputs[0])):
            return True
    return not all(operand.dtype.char in "?bhilqBHILefdFD" and operand.dtype.str[1:] != "u8" for operand in operands)


def einsum(
    subscripts: str | Operand,
    /,
    *operands: Operand,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    order: Any = "K",
    casting: _einsum.Casting = "safe",
    optimize: Any = False,
    threads: int | None = None,
) -> Any:
    """As `numpy.einsum`, with its result: a writable array of NumPy's type, or a scalar. Operands may be sparse.

    goalc chooses the order of the products, whatever `optimize` says. A zero factor annihilates even NaN.
    """
    if not isinstance(subscripts, str):
        subscripts, operands = _einsum.from_sublists((subscripts, *operands))
    if len(operands) > 1 and dtype is None and out is None and order == "K" and are_plain(operands):
        result = _einsum.to_array(subscripts, operands, threads)
        return result if result.ndim else result[()]
    for operand in operands:
        ensure_detached(operand, "an operand")
    arrays = [operand if isinstance(operand, Tensor) else unpack(operand) for operand in operands]
    if _is_for_numpy(subscripts, arrays):
        dense = [array if isinstance(array, np.ndarray) else np.asarray(Tensor(array)) for array in arrays]
        options: dict[str, Any] = {"out": out, "dtype": dtype, "order": order, "casting": casting, "optimize": optimize}
        return np.einsum(subscripts, *dense, **options)
    types = [array.dtype for array in arrays]
    result = _einsum.to_array(subscripts, _einsum.converted(arrays, dtype, casting), threads)
    if dtype is not None or order != "K" or not NAMES.keys() >= set(types):
        result = result.astype(np.result_type(*types) if dtype is None else dtype, order, copy=False)
    if out is not None:
        return _einsum.write(result, out, casting)
    return result if result.ndim else result[()]
