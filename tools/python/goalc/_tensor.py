"""`goalc.Tensor`, and how operands of any library become the values that `_engine` computes with.

The compiled module has five types. A tensor that was made from any other, such as `bool` or `bfloat16`, remembers it, so
that it promotes as the array would have.
"""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _blocks, _exporting, _importing, _native, _operators
from ._engine import Distributed, Value, outline
from ._importing import DTYPES, NAMES, Array, Listed, lend, stored_type, unpack
from ._world import Comm, world_of

Operand: TypeAlias = Any
"""A `Tensor`, an array of NumPy, SciPy, pydata/sparse or PyTorch, or whatever `numpy.asarray` takes."""

# How much of a tensor `repr` shows: entries of a sparse one, and elements of a dense one.
_MOST_ENTRIES_SHOWN = 6
_MOST_ELEMENTS_SHOWN = 100


class Tensor:
    """An immutable tensor, sparse or dense, in one process or distributed. `Tensor(array)` copies any operand.

    The operators `+ - * / ** @`, the comparisons, `abs` and slicing follow NumPy, except that a zero annihilates as a
    factor or a numerator, even NaN, and that Booleans count as 0 and 1. On a distributed tensor they are collective.
    """

    __slots__ = ("_converted", "_given_type", "_value")
    # NumPy's operators then defer to ours, instead of making the tensor dense.
    __array_ufunc__ = None
    # As in PyTorch, a tensor is a key by its identity, although `==` compares its elements.
    __hash__ = object.__hash__

    _value: Value
    _given_type: str | None
    """The name of the type that the values came in, unless goalc computed them."""
    _converted: Value | None
    """The values in the type to which they were last promoted. A mask often meets one type again and again."""

    def __init__(self, array: Operand) -> None:
        self._converted = None
        if isinstance(array, Tensor):
            self._value, self._given_type = array._value, array._given_type
        elif (tiled := _blocks.from_bsr(array)) is not None:
            self._value, self._given_type = tiled, array.dtype.name
        else:
            unpacked = unpack(array)
            self._value = lend(unpacked, 0).owned()
            self._given_type = _importing.type_name(array, unpacked)

    @staticmethod
    def from_coo(coords: ArrayLike, values: ArrayLike, shape: Iterable[int], *, comm: Comm | None = None) -> Tensor:
        """A sparse tensor from `coords` (order × entries, counted from 0, in any order). Duplicates add.

        With `comm`, each rank gives any entries, and the result is their sum, distributed.
        """
        _importing.ensure_unmasked([coords, values])
        extents, data = tuple(map(operator.index, shape)), np.asarray(values)
        indices = [np.asarray(mode) for mode in (coords if isinstance(coords, Sequence) else np.asarray(coords))]
        if not all(0 <= extent < 2**64 for extent in extents):
            raise ValueError(f"extents must be from 0 to 2**64 - 1, not {extents}")
        if data.ndim != 1 or [mode.shape for mode in indices] != [data.shape] * len(extents):
            found = f"{len(indices)} × {indices[0].shape if indices else 0}"
            raise ValueError(f"coords must be order × entries, {len(extents)} × {data.shape} here, not {found}")
        if wrong := [mode.dtype for mode in indices if mode.size and mode.dtype.kind not in "iu"]:
            raise TypeError(f"coords must be integers, not {wrong[0]}")
        listed = Listed(extents, indices, data)
        if comm is None:
            return wrap(lend(listed, 0), data.dtype.name)
        world = world_of(comm)
        summed = Distributed.of(world, world.native.assemble(_importing.entries_of(listed)))
        return wrap(_operators.unary("nonzero", summed) if data.dtype.kind == "b" else summed, data.dtype.name)

    @staticmethod
    def from_blocks(blocks: Mapping[tuple[int, ...], ArrayLike], sizes: Iterable[Iterable[int]]) -> Tensor:
        """A tensor that is zero but for some dense blocks, as in `{(0, 2): array}`.

        `sizes` has for each mode the extents of its blocks, and a key has a block's number along each mode.
        """
        return wrap(*_blocks.from_dictionary(blocks, _blocks.checked_sizes(sizes)))

    def to_blocks(self, sizes: Iterable[Iterable[int]] | None = None) -> dict[tuple[int, ...], Array]:
        """Copies of the blocks, as `from_blocks` takes them. It is cut at `sizes`, by default at `block_sizes`."""
        checked = _blocks.checked_sizes(self.block_sizes if sizes is None else sizes)
        return _blocks.to_dictionary(self._whole(), checked, self.dtype)

    @property
    def block_sizes(self) -> list[list[int]]:
        """For each mode, the extents of its blocks. A tensor that is not stored in blocks is one block."""
        return self._whole().block_sizes

    def with_symmetry(self, symmetry: str) -> Tensor:
        """The same tensor, stored without the entries that follow from a symmetry such as `"ijab = -jiab = -ijba"`.

        Data that lacks it by more than rounding is refused. Results keep what symmetry they can.
        """
        return wrap(self._whole().with_symmetry(symmetry), self._given_type)

    @property
    def symmetry(self) -> str | None:
        """The symmetry that its storage makes use of, as `with_symmetry` takes it."""
        return None if isinstance(self._value, Distributed) else self._value.symmetry

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(outline(self._value).shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(bool) if self._is_boolean else DTYPES[outline(self._value).dtype]

    @property
    def _is_boolean(self) -> bool:
        return self._given_type == "bool"

    @property
    def _promotion_type(self) -> np.dtype[Any]:
        """Narrow floats promote as `float32`, in which they are held, but narrow integers not as `int64`."""
        stored = DTYPES[outline(self._value).dtype]
        return np.dtype(self._given_type) if self._given_type and stored.kind == "i" else stored

    def _promoted(self, dtype: np.dtype[Any] | None) -> Value:
        """The values in this type, if they came in one that goalc lacks."""
        if dtype is None or dtype.kind == "i" or self._promotion_type in NAMES:
            return self._value
        converted = self._converted
        if converted is None or outline(converted).dtype != NAMES[dtype]:
            converted = self._converted = _operators.converted(self._value, NAMES[dtype])
        return converted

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
        return isinstance(self._value, Distributed)

    @property
    def T(self) -> Tensor:
        """The modes in reverse order."""
        return wrap(_operators.transposed(self._value), self._given_type)

    def gather(self) -> Tensor:
        """The whole tensor on every rank, all of which must call this. One that is not distributed is itself."""
        value = self._value
        if not isinstance(value, Distributed):
            return self
        return wrap(value.world.native.gather(value.share), self._given_type)

    def _whole(self) -> _native.Tensor:
        if isinstance(self._value, Distributed):
            raise TypeError("the tensor is distributed: call gather() on all ranks first")
        return self._value

    def to_numpy(self) -> Array:
        """All elements, as a read-only array. A dense tensor is not copied, unless it is Boolean."""
        array = _exporting.dense(self._whole()).astype(self.dtype, copy=False)
        array.flags.writeable = False
        return array

    def to_coo(self) -> tuple[Array, Array]:
        """The coordinates (order × entries) and values of the nonzeros, in no particular order."""
        coords, values = _exporting.coordinates(self._whole())
        return coords, values.astype(self.dtype, copy=False)

    def to_scipy(self) -> Any:
        """A `csr_array` for a matrix, unless it has very many empty rows, and otherwise a `coo_array`."""
        return _exporting.scipy_array(self._whole()).astype(self.dtype, copy=False)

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

    def any(self, axis: int | None = None, **options: Any) -> Any:
        """Whether some element is not zero. Along an axis it is NumPy's, on the dense array."""
        if axis is None and not any(value is not None for value in options.values()):
            return self.nnz > 0
        return self.to_numpy().any(axis, **options)

    def all(self, axis: int | None = None, **options: Any) -> Any:
        """Whether no element is zero. Along an axis it is NumPy's, on the dense array."""
        if axis is None and not any(value is not None for value in options.values()):
            return self.nnz == math.prod(self.shape)
        return self.to_numpy().all(axis, **options)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        is_converted = self._is_boolean or dtype is not None and np.dtype(dtype) != self.dtype
        if copy is False and (self.is_sparse or is_converted or self._whole().structure[0]):
            raise ValueError("a sparse, tiled or Boolean tensor, or one of another type, must be copied")
        return np.array(self.to_numpy(), dtype) if copy else np.asarray(self.to_numpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        whole = self._whole()
        state = None if self._given_type == DTYPES[whole.dtype].name else self._given_type
        if self.is_sparse:
            return Tensor.from_coo, (*_exporting.nonzeros(whole), self.shape), state
        return Tensor, (_exporting.dense(whole),), state

    def __setstate__(self, given_type: str) -> None:
        self._given_type = given_type

    def __repr__(self) -> str:
        form = "distributed" if self.is_distributed else "sparse" if self.is_sparse else "dense"
        head = f"<goalc.Tensor: shape={self.shape}, dtype={self.dtype}, nnz={self.nnz}, {form}>"
        if self.is_distributed:
            return head
        if not self.is_sparse:
            return f"{head}\n{np.array2string(self.to_numpy(), threshold=_MOST_ELEMENTS_SHOWN)}"
        indices, values = _exporting.nonzeros(self._whole())
        shown = enumerate(values[:_MOST_ENTRIES_SHOWN].astype(self.dtype))
        lines = [f"  {tuple(int(mode[entry]) for mode in indices)}  {value}" for entry, value in shown]
        return "\n".join([head, *lines, *["  ..."] * (len(values) > _MOST_ENTRIES_SHOWN)])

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
        part = wrap(_operators.sliced(self._value, key), self._given_type)
        return part if part.shape else part.gather().to_numpy()[()]

    def __neg__(self) -> Tensor:
        return wrap(_operators.unary("-", self._value))

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return wrap(_operators.unary("abs", self._value))

    def conj(self) -> Tensor:
        return wrap(_operators.unary("conj", self._value))

    def _as_operand(self, other: Operand) -> Operand:
        """The other side of an operator. A Python number takes this tensor's precision."""
        if type(other) in (bool, int, float, complex):
            return np.array(other, (np.zeros(0, self.dtype) + type(other)()).dtype)
        _importing.ensure_detached(other, "the other operand")
        return other

    def _arithmetic(self, symbol: str, other: Operand, is_first: bool) -> Tensor:
        if symbol == "*" and _importing.is_matrix(other):
            raise TypeError(
                f"`*` is the matrix product for a {type(other).__name__}, and elementwise for a tensor: "
                "write `@` for the one, or wrap the matrix in goalc.Tensor for the other"
            )
        other = self._as_operand(other)
        a, b = values_of((self, other) if is_first else (other, self), 0)
        return wrap(_operators.matmul(a, b) if symbol == "@" else _operators.binary(symbol, a, b))

    def __add__(self, other: Operand) -> Tensor:
        return self._arithmetic("+", other, True)

    def __radd__(self, other: Operand) -> Tensor:
        return self._arithmetic("+", other, False)

    def __sub__(self, other: Operand) -> Tensor:
        return self._arithmetic("-", other, True)

    def __rsub__(self, other: Operand) -> Tensor:
        return self._arithmetic("-", other, False)

    def __mul__(self, other: Operand) -> Tensor:
        return self._arithmetic("*", other, True)

    def __rmul__(self, other: Operand) -> Tensor:
        return self._arithmetic("*", other, False)

    def __truediv__(self, other: Operand) -> Tensor:
        return self._arithmetic("/", other, True)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self._arithmetic("/", other, False)

    def __pow__(self, exponent: float) -> Tensor:
        """The exponent is a whole number, 0.5 or -0.5."""
        if exponent in (0.5, -0.5):
            return wrap(_operators.unary("sqrt" if exponent > 0 else "rsqrt", self._value))
        if not abs(exponent) < 2**63 or exponent != int(exponent):
            raise ValueError(f"the exponent must be a whole number, 0.5 or -0.5, not {exponent}")
        return wrap(_operators.power(self._value, int(exponent)))

    def __matmul__(self, other: Operand) -> Tensor:
        return self._arithmetic("@", other, True)

    def __rmatmul__(self, other: Operand) -> Tensor:
        return self._arithmetic("@", other, False)

    def _compare(self, symbol: str, other: Operand) -> Any:
        if not isinstance(other, Tensor):
            # A comparison has no gradient.
            other = unpack(self._as_operand(other) if isinstance(other, numbers.Number) else other)
            if isinstance(other, np.ndarray) and other.ndim == 0 and other.dtype.kind not in "biufc":
                return NotImplemented
        # NumPy promotes uint64 and int64 to float64, but compares them exactly.
        are_integers = self.dtype.kind in "bi" and other.dtype.kind in "biu"
        a, b = (self._value, value_of(other, 0)) if are_integers else values_of((self, other), 0)
        return wrap(_operators.compare(symbol, a, b), "bool")

    def __eq__(self, other: Operand) -> Any:
        return self._compare("==", other)

    def __ne__(self, other: Operand) -> Any:
        return self._compare("!=", other)

    def __lt__(self, other: Operand) -> Any:
        return self._compare("<", other)

    def __le__(self, other: Operand) -> Any:
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> Any:
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> Any:
        return self._compare(">=", other)

    def _truths(self, symbol: str) -> Value:
        if not self._is_boolean:
            raise TypeError(f"`{symbol}` takes Boolean tensors, such as `tensor != 0`, not {self.dtype}")
        return self._value

    def __invert__(self) -> Tensor:
        return wrap(_operators.unary("not ", self._truths("~")), "bool")

    def __and__(self, other: Operand) -> Tensor:
        return wrap(_operators.binary("*", self._truths("&"), Tensor(other)._truths("&")), "bool")

    def __or__(self, other: Operand) -> Tensor:
        count = _operators.binary("+", self._truths("|"), Tensor(other)._truths("|"))
        return wrap(_operators.unary("nonzero", count), "bool")

    def __xor__(self, other: Operand) -> Tensor:
        difference = _operators.binary("-", self._truths("^"), Tensor(other)._truths("^"))
        return wrap(_operators.unary("nonzero", difference), "bool")

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__


# Pickles name the class where users find it.
Tensor.__module__ = Tensor.from_coo.__module__ = "goalc"


def wrap(value: Value, given_type: str | None = None) -> Tensor:
    tensor = object.__new__(Tensor)
    tensor._value = value
    tensor._given_type = given_type
    tensor._converted = None
    return tensor


def value_of(operand: Operand, threads: int) -> Value:
    """It may read the operand in place, and so must not outlive the call."""
    return operand._value if isinstance(operand, Tensor) else lend(unpack(operand), threads)


def values_of(operands: Sequence[Operand], threads: int) -> list[Value]:
    """As `value_of`, for operands that meet: a type that goalc lacks becomes what NumPy would promote it to."""
    arrays = {id(operand): operand if isinstance(operand, Tensor) else unpack(operand) for operand in operands}
    types = [array._promotion_type if isinstance(array, Tensor) else array.dtype for array in arrays.values()]
    common = None
    if lacking := [stored_type(dtype) for dtype in types if dtype not in NAMES]:
        common = lacking[0] if len(types) == 1 else stored_type(np.result_type(*types))
    values = {
        key: array._promoted(common) if isinstance(array, Tensor) else lend(array, threads, common)
        for key, array in arrays.items()
    }
    return [values[id(operand)] for operand in operands]
