"""Python functions as a schedule's kernels and reductions, which get its regions as NumPy arrays without a copy."""

import gc
import importlib
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ._importing import Array

Kernel: TypeAlias = Callable[..., object]
Reduction: TypeAlias = Callable[[Array, Array], ArrayLike]
_Argument: TypeAlias = int | float | tuple[int, str, bool, Sequence[int], Sequence[int]]


@cache
def _dtype(name: str) -> np.dtype[Any]:
    scalar: Any = importlib.import_module("ml_dtypes").bfloat16 if name == "bf16" else f"{name[0]}{int(name[1:]) // 8}"
    dtype: np.dtype[Any] = np.dtype(scalar)
    return dtype


class _Region:
    """Memory of a run. NumPy keeps this alive for as long as any array views it."""

    def __init__(self, address: int, name: str, is_written: bool, shape: Sequence[int], strides: Sequence[int]) -> None:
        self.dtype = _dtype(name)
        self.__array_interface__ = {
            "version": 3,
            "data": (address, not is_written),
            "typestr": f"|V{self.dtype.itemsize}",
            "shape": tuple(shape),
            "strides": tuple(stride * self.dtype.itemsize for stride in strides),
        }


def _call(function: Kernel, arguments: Sequence[_Argument]) -> None:
    regions: list[weakref.ref[_Region]] = []

    def lend(region: _Region) -> Array:
        regions.append(weakref.ref(region))
        return np.asarray(region).view(region.dtype)

    function(*[lend(_Region(*item)) if isinstance(item, tuple) else item for item in arguments])
    if any(region() for region in regions):
        gc.collect()
        if any(region() for region in regions):
            raise RuntimeError("the function kept one of its arrays, whose memory is only lent to it: keep a copy")


def _reduce(function: Reduction, left: Array, right: Array, into: Array) -> None:
    result = np.asarray(function(left, right))
    if result.shape != into.shape:
        raise ValueError(f"a reduction of arrays of the shape {into.shape} returned one of the shape {result.shape}")
    np.copyto(into, result)


class Functions:
    """The functions of one schedule, as the compiled module calls them."""

    def __init__(
        self, kernels: Mapping[str, Kernel], reductions: Mapping[str, Reduction], ordered: Mapping[str, Reduction]
    ) -> None:
        for name, function in [*kernels.items(), *reductions.items(), *ordered.items()]:
            if not callable(function):
                raise TypeError(f"`{name}` must be a function, not {type(function).__name__}")
        self.kernels = {name: partial(_call, function) for name, function in kernels.items()}
        self.reductions = {
            name: (partial(_call, partial(_reduce, function)), name not in ordered)
            for name, function in {**reductions, **ordered}.items()
        }
