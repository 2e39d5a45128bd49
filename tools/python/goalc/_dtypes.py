"""The types of the array API standard that tensors have, and its functions on types. The types are NumPy's."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _devices, _native
from ._elementwise import not_equal
from ._importing import DTYPES, NAMES, stored_type
from ._tensor import Operand, Tensor, as_tensor, placed, wrap

__all__ = ["astype", "can_cast", "finfo", "iinfo", "isdtype", "result_type"]

ALL = {dtype.name: dtype for dtype in (np.dtype(bool), *NAMES)}
_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def checked(dtype: DTypeLike) -> np.dtype[Any]:
    if (known := np.dtype(dtype)) not in ALL.values():
        raise TypeError(f"a tensor's type is one of {', '.join(ALL)}, not {known}")
    return known


def astype(x: Operand, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None) -> Tensor:
    """The values in another type. Real types drop imaginary parts, and integers round towards zero."""
    tensor, known = placed(as_tensor(x), device), checked(dtype)
    if known == tensor.dtype and tensor._given_type in (None, "bool"):
        return tensor.copy() if copy else tensor
    return not_equal(tensor, 0) if known.kind == "b" else wrap(tensor._value.change(_native.Change.cast(NAMES[known])))


def _type_of(item: Any) -> Any:
    return item.dtype if isinstance(item, Tensor) else item


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """The type of a sum or a product of such operands, except that Booleans alone give `bool`."""
    types = [item._promotion_type if isinstance(item, Tensor) else item for item in arrays_and_dtypes]
    common: np.dtype[Any] = np.result_type(*types)
    return common if common.kind == "b" else stored_type(common)


def can_cast(from_: Any, to: DTypeLike, /) -> bool:
    return bool(np.can_cast(_type_of(from_), to))


def finfo(type: Any, /) -> np.finfo[Any]:
    info: np.finfo[Any] = np.finfo(_type_of(type))
    return info


def iinfo(type: Any, /) -> np.iinfo[Any]:
    return np.iinfo(_type_of(type))


def isdtype(dtype: DTypeLike, kind: Any) -> bool:
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if isinstance(kind, str) and kind not in _KINDS:
        raise ValueError(f"a kind of type is one of {', '.join(_KINDS)}, not {kind!r}")
    return np.dtype(dtype).kind in _KINDS[kind] if isinstance(kind, str) else bool(np.dtype(dtype) == kind)


class Info:
    """The standard's inspection API."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> list[str]:
        return ["cpu", *map(_devices.name_of, range(_native.count_gpus()))]

    def default_dtypes(self, *, device: str | None = None) -> dict[str, np.dtype[Any]]:
        _devices.gpu_named(device or "cpu")
        names = {"real floating": "f64", "complex floating": "c128", "integral": "i64", "indexing": "i64"}
        return {kind: DTYPES[name] for kind, name in names.items()}

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, np.dtype[Any]]:
        _devices.gpu_named(device or "cpu")
        return {name: dtype for name, dtype in ALL.items() if kind is None or isdtype(dtype, kind)}
