"""The short way for an eager einsum on a GPU that needs no gradient: straight to the kernels, without the operator."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import _devices, _einsum
from .._tensor import Operand, Tensor
from ._operator import are_plain

_NAMES = {torch.float32: "f32", torch.float64: "f64", torch.complex64: "c64", torch.complex128: "c128"}


def einsum(subscripts: str, operands: Sequence[Operand], threads: int | None) -> Any:
    """The dense result, or `None` unless all operands lie on one GPU and have one of goalc's own types."""
    arrays = [operand for operand in operands if type(operand) is not Tensor]
    if not arrays or not are_plain(arrays) or threads is not None:
        return None
    dtype, gpu, follows = arrays[0].dtype, arrays[0].get_device(), torch.is_grad_enabled()
    if not arrays[0].is_cuda or dtype not in _NAMES or torch.is_autocast_enabled("cuda"):
        return None
    for operand in operands:
        if type(operand) is Tensor:
            if operand._given_type or operand._gpu != gpu or operand._value.dtype != _NAMES[dtype]:
                return None
        elif operand.dtype != dtype or operand.get_device() != gpu or follows and operand.requires_grad:
            return None
    values = [operand._value if type(operand) is Tensor else _devices.lend_torch(operand) for operand in operands]
    result: Any = _einsum.of_values(subscripts, values)
    return _devices.torch_of(result, gpu, is_last_use=True)
