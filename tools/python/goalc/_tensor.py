"""The tensor, and its files."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _exporting, _native, _operators
from ._engine import Spread, Value, outline
from ._importing import DTYPES, NAMES, Array, Listed, entries_of, lend, stored_type, unpack
from ._world import Comm, World, world_of

Operand: TypeAlias = Any
"""A `Tensor`, an array of NumPy, SciPy, pydata/sparse or PyTorch, or whatever `numpy.asarray` takes."""
Path: TypeAlias = str | os.PathLike[str]

_MOST_SHOWN = 6


class Tensor:
    """An immutable tensor, sparse or dense, in one process or distributed. `Tensor(array)` copies any operand.

    The operators `+ - * / ** @`, `abs` and slicing follow NumPy, except that a zero annihilates as a factor or a
    numerator, even NaN. On a distributed tensor they are collective.
    """

    __slots__ = ("_value",)
    # NumPy's operators then defer to ours, instead of making the tensor dense.
    __array_ufunc__ = None

    _value: Value

    def __init__(self, array: Operand) -> None:
        self._value = array._value if isinstance(array, Tensor) else lend(unpack(array), 0).owned()

    @staticmethod
    def from_coo(coords: ArrayLike, values: ArrayLike, shape: Iterable[int], *, comm: Comm | None = None) -> Tensor:
        """A sparse tensor from `coords` (order × entries, counted from 0, in any order). Duplicates add.

        With `comm`, each rank gives any entries, and the result is their sum, distributed.
        """
        extents, data = tuple(map(operator.index, shape)), np.asarray(values)
        indices = [np.asarray(mode) for mode in (coords if isinstance(coords, Sequence) else np.asarray(coords))]
        if not all(0 <= extent < 2**64 for extent in extents):
            raise ValueError(f"extents must be from 0 to 2**64 - 1, not {extents}")
        if data.ndim != 1 or [mode.shape for mode in indices] != [data.shape] * len(extents):
            found = f"{len(indices)} × {indices[0].shape if indices else 0}"
            raise ValueError(f"coords must be order × entries, {len(extents)} × {data.shape} here, not {found}")
        if wrong := [mode.dtype for mode in indices if mode.size and mode.dtype.kind not in "iu"]:
            raise TypeError(f"coords must be integers, not {wrong[0]}")
        entries = entries_of(Listed(extents, indices, data))
        if comm is None:
            return wrap(entries.assemble(0))
        world = world_of(comm)
        return wrap(Spread.of(world, world.native.assemble(entries)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(outline(self._value).shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[outline(self._value).dtype]

    @property
    def nnz(self) -> int:
        """The entries that are not zero, on all ranks together."""
        return self._value.nnz

    @property
    def is_sparse(self) -> bool:
        """How it is stored. For a result that is goalc's choice."""
        return not outline(self._value).is_dense

    @property
    def is_distributed(self) -> bool:
        return isinstance(self._value, Spread)

    @property
    def T(self) -> Tensor:
        """The modes in reverse order."""
        return wrap(_operators.transposed(self._value))

    def gather(self) -> Tensor:
        """The whole tensor on every rank, all of which must call this. One that is not distributed is itself."""
        value = self._value
        return wrap(value.world.native.gather(value.share)) if isinstance(value, Spread) else self

    def _whole(self) -> _native.Tensor:
        if isinstance(self._value, Spread):
            raise TypeError("the tensor is distributed: call gather() on all ranks first")
        return self._value

    def to_numpy(self) -> Array:
        """All elements, as a read-only array. A dense tensor is not copied."""
        return _exporting.dense(self._whole())

    def to_coo(self) -> tuple[Array, Array]:
        """The coordinates (order × entries) and values of the nonzeros, in no particular order."""
        return _exporting.coordinates(self._whole())

    def to_scipy(self) -> Any:
        """A `csr_array` for a matrix, unless it has very many empty rows, and otherwise a `coo_array`."""
        return _exporting.scipy_array(self._whole())

    def to_torch(self) -> Any:
        """A copy in PyTorch: a coalesced COO tensor if this one is sparse, and otherwise a dense one."""
        import torch

        if not self.is_sparse or not self.shape:
            return torch.from_numpy(self.to_numpy().copy("K"))
        coords, values = map(torch.from_numpy, self.to_coo())
        return torch.sparse_coo_tensor(coords, values, self.shape, check_invariants=False).coalesce()

    def item(self) -> Any:
        """The one element, as a Python number."""
        if set(self.shape) - {1}:
            raise ValueError(f"a tensor of shape {self.shape} is not one number")
        return self.to_numpy().item()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False and (self.is_sparse or dtype is not None and np.dtype(dtype) != self.dtype):
            raise ValueError("a sparse tensor, or one of another type, must be copied")
        return np.array(self.to_numpy(), dtype) if copy else np.asarray(self.to_numpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.is_sparse:
            return Tensor, (self.to_numpy(),)
        shape, indices, values = _exporting.listed(self._whole())
        return Tensor.from_coo, (indices, values, shape)

    def __repr__(self) -> str:
        form = "distributed" if self.is_distributed else "sparse" if self.is_sparse else "dense"
        head = f"<goalc.Tensor: shape={self.shape}, dtype={self.dtype}, nnz={self.nnz}, {form}>"
        if self.is_distributed:
            return head
        if not self.is_sparse:
            return f"{head}\n{np.array2string(self.to_numpy(), threshold=100)}"
        _, indices, values = _exporting.listed(self._whole())
        shown = enumerate(values[:_MOST_SHOWN])
        lines = [f"  {tuple(int(mode[entry]) for mode in indices)}  {value}" for entry, value in shown]
        return "\n".join([head, *lines, *["  ..."] * (len(values) > _MOST_SHOWN)])

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __bool__(self) -> bool:
        return bool(self.item())

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification else repr(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of order 0 has no length")
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        """Integers, slices, `...` and `None`, as in NumPy. One element comes as a NumPy scalar, on every rank."""
        part = wrap(_operators.sliced(self._value, key))
        return part if part.shape else part.gather().to_numpy()[()]

    def __neg__(self) -> Tensor:
        return wrap(_operators.unary("-", self._value))

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return wrap(_operators.unary("abs", self._value))

    def conj(self) -> Tensor:
        return wrap(_operators.unary("conj", self._value))

    def _with(self, symbol: str, other: Operand, is_first: bool) -> Tensor:
        if type(other) in (bool, int, float, complex):
            # A Python number takes the tensor's precision.
            other = np.array(other, (np.zeros(0, self.dtype) + type(other)()).dtype)
        a, b = values_of((self, other) if is_first else (other, self), 0)
        return wrap(_operators.matmul(a, b) if symbol == "@" else _operators.binary(symbol, a, b))

    def __add__(self, other: Operand) -> Tensor:
        return self._with("+", other, True)

    def __radd__(self, other: Operand) -> Tensor:
        return self._with("+", other, False)

    def __sub__(self, other: Operand) -> Tensor:
        return self._with("-", other, True)

    def __rsub__(self, other: Operand) -> Tensor:
        return self._with("-", other, False)

    def __mul__(self, other: Operand) -> Tensor:
        return self._with("*", other, True)

    def __rmul__(self, other: Operand) -> Tensor:
        return self._with("*", other, False)

    def __truediv__(self, other: Operand) -> Tensor:
        return self._with("/", other, True)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self._with("/", other, False)

    def __pow__(self, exponent: float) -> Tensor:
        """The exponent is a whole number, 0.5 or -0.5."""
        if exponent in (0.5, -0.5):
            return wrap(_operators.unary("sqrt" if exponent > 0 else "rsqrt", self._value))
        if not abs(exponent) < 2**63 or exponent != int(exponent):
            raise ValueError(f"the exponent must be a whole number, 0.5 or -0.5, not {exponent}")
        return wrap(_operators.power(self._value, int(exponent)))

    def __matmul__(self, other: Operand) -> Tensor:
        return self._with("@", other, True)

    def __rmatmul__(self, other: Operand) -> Tensor:
        return self._with("@", other, False)


# Pickles name the class where users find it.
Tensor.__module__ = Tensor.from_coo.__module__ = "goalc"


def wrap(value: Value) -> Tensor:
    tensor = object.__new__(Tensor)
    tensor._value = value
    return tensor


def value_of(operand: Operand, threads: int) -> Value:
    """It may read the operand in place, and so must not outlive the call."""
    return operand._value if isinstance(operand, Tensor) else lend(unpack(operand), threads)


def values_of(operands: Sequence[Operand], threads: int) -> list[Value]:
    """As `value_of`, for operands that meet: a type that goalc lacks becomes what NumPy would promote it to."""
    arrays = {id(operand): operand if isinstance(operand, Tensor) else unpack(operand) for operand in operands}
    types = [array.dtype for array in arrays.values()]
    common = None
    if lacking := [stored_type(dtype) for dtype in types if dtype not in NAMES]:
        common = lacking[0] if len(types) == 1 else stored_type(np.result_type(*types))
    values = {
        key: array._value if isinstance(array, Tensor) else lend(array, threads, common)
        for key, array in arrays.items()
    }
    return [values[id(operand)] for operand in operands]


def optional_world(comm: Comm | None) -> World | None:
    return None if comm is None else world_of(comm)


def load(
    path: Path, *, dtype: DTypeLike | None = None, index_base: int | None = None, comm: Comm | None = None
) -> Tensor:
    """Reads a tensor file of any format that the command reads. With `comm`, each rank reads a share."""
    name = None if dtype is None else NAMES[stored_type(np.dtype(dtype))]
    if index_base not in (None, 0, 1):
        raise ValueError(f"index_base must be 0 or 1, not {index_base}")
    if world := optional_world(comm):
        return wrap(Spread.of(world, world.native.read(path, name, index_base)))
    # This raises the exception that callers look for, such as FileNotFoundError.
    os.stat(path)
    return wrap(_native.Tensor.read(path, name, index_base))


def save(path: Path, tensor: Operand) -> None:
    """Writes a tensor, in the format that the extension names. All ranks write a distributed one together."""
    path = os.fspath(path)
    value = value_of(tensor, 0)
    try:
        if isinstance(value, Spread):
            value.world.native.write(value.share, path)
        else:
            value.write(path)
    except RuntimeError as error:
        raise OSError(*error.args) from None
