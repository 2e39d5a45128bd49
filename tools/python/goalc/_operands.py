"""How operands of any library become the values that `_engine` computes with."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from . import _devices, _importing, _native
from ._engine import Value
from ._importing import NAMES, lend, stored_type, unpack
from ._tensor import Operand, Tensor, wrap


def lent_on_gpu(operand: Operand) -> Operand:
    """Another library's array on a GPU as a tensor that reads it in place, and any other operand as it is."""
    if type(operand) is Tensor or not _devices.is_on_gpu(operand):
        return operand
    return wrap(_devices.lend(operand), _devices.type_name(operand))


def value_of(operand: Operand, threads: int) -> Value:
    """It may read the operand in place, and so must not outlive the call."""
    if type(operand) is float:
        return _native.Tensor.scalar(operand, "f64")
    operand = lent_on_gpu(operand)
    return operand._value if isinstance(operand, Tensor) else lend(unpack(operand), threads)


def values_of(operands: Sequence[Operand], threads: int) -> list[Value]:
    """As `value_of`, for operands that meet: a type that goalc lacks becomes what NumPy would promote it to."""
    plain = [operand._value for operand in operands if type(operand) is Tensor and operand._given_type is None]
    if len(plain) == len(operands):
        return plain
    if _importing.are_plain(operands):
        lent = {id(array): lend(array, threads) for array in operands}
        return [lent[id(operand)] for operand in operands]
    lent = {key: lent_on_gpu(operand) for key, operand in {id(operand): operand for operand in operands}.items()}
    arrays = {key: operand if isinstance(operand, Tensor) else unpack(operand) for key, operand in lent.items()}
    types = [array._promotion_type if isinstance(array, Tensor) else array.dtype for array in arrays.values()]
    common = None
    if lacking := [stored_type(dtype) for dtype in types if dtype not in NAMES]:
        common = lacking[0] if len(types) == 1 else stored_type(np.result_type(*types))
    values = {
        key: array._promoted(common) if isinstance(array, Tensor) else lend(array, threads, common)
        for key, array in arrays.items()
    }
    return [values[id(operand)] for operand in operands]
