"""`goalc.Tensor`.

The compiled module has five types. A tensor that was made from any other, such as `bool` or `bfloat16`, remembers it, so
that it promotes as the array would have. The operators and NumPy's methods call the functions of the package.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import goalc

from . import _blocks, _devices, _exporting, _importing, _native
from ._engine import Distributed, Value
from ._importing import DTYPES, NAMES, Array, Listed, lend, unpack
from ._world import Comm, world_of

Operand: TypeAlias = Any
"""A `Tensor`, another library's sparse or dense array, or whatever `numpy.asarray` takes."""
Axes: TypeAlias = int | Sequence[int] | None

# How much of a tensor `repr` shows: entries of a sparse one, and elements of a dense one.
_MOST_ENTRIES_SHOWN = 6
_MOST_ELEMENTS_SHOWN = 100
# A sparse tensor is made dense unasked only if that takes at most so many bytes, or has so few elements for each entry.
_MOST_IMPLICIT_BYTES = 2**27
_MOST_IMPLICIT_GROWTH = 10

_STORED_NAMES = {dtype.name for dtype in NAMES}
_BOOL = np.dtype(bool)
_API_VERSIONS = (None, "2021.12", "2022.12", "2023.12", "2024.12")


def _operator(name: str, *, is_reflected: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Tensor:
        function: Callable[[Operand, Operand], Tensor] = getattr(goalc, name)
        return function(other, self) if is_reflected else function(self, other)

    return method


def _operators(name: str) -> tuple[Callable[[Tensor, Operand], Tensor], Callable[[Tensor, Operand], Tensor]]:
    return _operator(name), _operator(name, is_reflected=True)


def _comparison(name: str) -> Callable[[Any, Operand], Any]:
    """A tensor is simply unequal to `None` or a text, and has no order beside them."""

    def method(self: Tensor, other: Operand) -> Any:
        is_array = hasattr(other, "shape") or isinstance(other, (int, float, complex, list, tuple))
        return (
            getattr(goalc, name)(self, other) if is_array or np.asarray(other).dtype.kind in "biufc" else NotImplemented
        )

    return method


class Tensor:
    """An immutable tensor, sparse or dense, in one process or distributed. `Tensor(array)` copies any operand.

    Its operators, methods and indexing follow NumPy, except that a zero annihilates as a factor or a numerator, even
    NaN, and that Booleans count as 0 and 1 in arithmetic. On a distributed tensor they are collective.
    """

    __slots__ = ("_converted", "_given_type", "_sent", "_value")
    # As in PyTorch, a tensor is a key by its identity, although `==` compares its elements.
    __hash__ = object.__hash__

    _value: Value
    _given_type: str | None
    """The name of the type that the values came in, if it is not the one that they are stored in."""
    _converted: Value | None
    """The values in the type to which they were last promoted. A mask often meets one type again and again."""
    _sent: Tensor | None
    """Its copy on the device where it last met PyTorch's tensors as a constant."""

    def __init__(self, array: Operand) -> None:
        if isinstance(array, Tensor):
            value, name = array._value, array._given_type
        elif _devices.is_on_gpu(array):
            value, name = _devices.lend(array).owned(), _devices.type_name(array)
        elif (tiled := _blocks.from_bsr(array)) is not None:
            value, name = tiled, array.dtype.name
        else:
            unpacked = unpack(array)
            value, name = lend(unpacked, 0).owned(), _importing.type_name(array, unpacked)
        self._value, self._given_type, self._converted = value, None if name in _STORED_NAMES else name, None
        self._sent = None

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
        return wrap(summed).astype(bool) if data.dtype.kind == "b" else wrap(summed, data.dtype.name)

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
        return self._value.shape

    @property
    def ndim(self) -> int:
        return len(self._value.shape)

    @property
    def size(self) -> int:
        """The number of elements, zeros included."""
        return math.prod(self._value.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return _BOOL if self._given_type == "bool" else DTYPES[self._value.dtype]

    @property
    def _gpu(self) -> int | None:
        return None if isinstance(self._value, Distributed) else self._value.gpu

    @property
    def device(self) -> str:
        """Where the values lie: `"cpu"`, or a GPU such as `"cuda:0"`. Results lie where their operands do."""
        return _devices.name_of(self._gpu)

    def to_device(self, device: Any, /, *, stream: None = None) -> Tensor:
        """The same tensor on `"cpu"`, `"cuda"` or a GPU such as `"cuda:1"`."""
        gpu = _devices.gpu_named(device)
        return self if gpu == self._gpu else wrap(self._whole().to(gpu), self._given_type)

    to = to_device

    @property
    def _is_boolean(self) -> bool:
        return self._given_type == "bool"

    @property
    def _promotion_type(self) -> np.dtype[Any]:
        """Narrow floats promote as `float32`, in which they are held, but narrow integers not as `int64`."""
        stored = DTYPES[self._value.dtype]
        return np.dtype(self._given_type) if self._given_type and stored.kind == "i" else stored

    def _beside(self, gpu: int | None) -> Tensor:
        """This constant where PyTorch's tensors lie. A copy on a GPU is kept for the next call."""
        if gpu == self._gpu:
            return self
        if self._sent is None or self._sent._gpu != gpu:
            self._sent = self.to(_devices.name_of(gpu))
        return self._sent

    def _promoted(self, dtype: np.dtype[Any] | None) -> Value:
        """The values in this type, if they came in one that goalc lacks."""
        if dtype is None or dtype.kind == "i" or self._promotion_type in NAMES:
            return self._value
        converted = self._converted
        if converted is None or converted.dtype != NAMES[dtype]:
            converted = self._converted = self._value.change(_native.Change.cast(NAMES[dtype]))
        return converted

    @property
    def nnz(self) -> int:
        """The entries that are not zero, on all ranks together."""
        return self._value.nnz

    @property
    def is_sparse(self) -> bool:
        """How it is stored. For a result that is goalc's choice."""
        return not self._value.is_dense

    @property
    def is_distributed(self) -> bool:
        return isinstance(self._value, Distributed)

    def _changed(self, change: _native.Change) -> Tensor:
        return wrap(self._value.change(change), self._given_type)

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

    def entries(self) -> tuple[Tensor, Tensor]:
        """As `to_coo`, but as two dense tensors on this one's device, which DLPack can share. They may hold zeros."""
        if self._gpu is None or not self.shape:
            coords, values = map(Tensor, self.to_coo())
            return coords.to(self.device), values.to(self.device)
        indices, stored = self._whole().device_entries()
        return wrap(indices), wrap(stored, self._given_type)

    def to_scipy(self) -> Any:
        """A `csr_array` for a matrix, unless it has very many empty rows, and otherwise a `coo_array`."""
        return _exporting.scipy_array(self._whole()).astype(self.dtype, copy=False)

    def to_torch(self) -> Any:
        """A copy in PyTorch, on the same device: a coalesced COO tensor if this one is sparse, or else a dense one."""
        import torch

        if self.is_sparse and self.shape:
            entries = self.entries() if self._gpu is not None else None
            coords, values = map(Tensor.to_torch, entries) if entries else map(torch.from_numpy, self.to_coo())
        elif (gpu := self._gpu) is None:
            return torch.from_numpy(self.to_numpy().copy("K"))
        else:
            torch.cuda.init()
            array = _devices.torch_of(self._whole(), gpu)
            return array.bool() if self._is_boolean else array
        return torch.sparse_coo_tensor(coords, values, self.shape, check_invariants=False).coalesce()

    def item(self) -> Any:
        """The one element, as a Python number."""
        if set(self.shape) - {1}:
            raise ValueError(f"a tensor of shape {self.shape} is not one number")
        return self.to_numpy().item()

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        """Libraries call this on whatever they do not know, so it refuses a tensor that is large and mostly zeros."""
        whole, is_converted = self._whole(), self._is_boolean or dtype is not None and np.dtype(dtype) != self.dtype
        size, is_mostly_zeros = self.size * self.dtype.itemsize, self.size > _MOST_IMPLICIT_GROWTH * whole.stored
        if size > _MOST_IMPLICIT_BYTES and is_mostly_zeros and not whole.is_dense:
            raise TypeError(
                f"this needs a dense array, which for the sparse tensor of shape {self.shape} would take "
                f"{size / 2**30:.3g} GiB: if you want that, call to_numpy() first"
            )
        if copy is False and (self.is_sparse or is_converted or whole.is_tiled):
            raise ValueError("a sparse, tiled or Boolean tensor, or one of another type, must be copied")
        return np.array(self.to_numpy(), dtype) if copy else np.asarray(self.to_numpy(), dtype)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in _API_VERSIONS:
            raise ValueError(f"goalc follows the array API standard up to {_API_VERSIONS[-1]}, not {api_version}")
        return goalc

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return goalc._dispatch.array_ufunc(ufunc, method, inputs, options)

    def __array_function__(
        self, function: Callable[..., Any], types: Collection[type], arguments: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        return goalc._dispatch.array_function(function, types, arguments, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_devices.DLPACK_CPU, 0) if (gpu := self._gpu) is None else (_devices.DLPACK_CUDA, gpu)

    def __dlpack__(self, /, **options: Any) -> Any:
        """Shares a dense tensor's memory as read-only.

        On the host, a consumer of before DLPack 1.0 cannot be told so, and gets a copy. On a GPU none is told, and none
        may write to it. Booleans come as integers there.
        """
        if self.is_distributed or self.is_sparse:
            raise BufferError("DLPack has only dense arrays in one process: call gather() or to_numpy() first")
        if self._gpu is not None:
            return self._shared_on_gpu(**options)
        is_shared = (options.get("max_version") or (0, 0)) >= (1, 0) and not (
            self._is_boolean or self._whole().is_tiled
        )
        if options.get("copy") is False and not is_shared:
            raise BufferError("a tiled or Boolean tensor must be copied, as must any before DLPack 1.0")
        return (self.to_numpy() if is_shared else self.to_numpy().copy("K")).__dlpack__(**options)

    def _shared_on_gpu(
        self,
        stream: int | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
        **options: Any,
    ) -> Any:
        if dl_device in (None, self.__dlpack_device__()):
            return self._whole().capsule(None if stream == -1 else stream or 0, bool(copy))
        if copy is False or dl_device != (_devices.DLPACK_CPU, 0):
            raise BufferError(f"a tensor on {self.device} is shared there, or copied to the host")
        return self.to("cpu").__dlpack__(**options)

    def __reduce__(self) -> tuple[Any, ...]:
        whole, state = self._whole(), self._given_type
        if self.is_sparse:
            return Tensor.from_coo, (*_exporting.nonzeros(whole), self.shape), state
        return Tensor, (_exporting.dense(whole),), state

    def __setstate__(self, given_type: str) -> None:
        self._given_type = given_type

    def __repr__(self) -> str:
        form = "distributed" if self.is_distributed else "sparse" if self.is_sparse else "dense"
        head = f"<goalc.Tensor: shape={self.shape}, dtype={self.dtype}, nnz={self.nnz}, {form}"
        head += ">" if self._gpu is None else f", on {self.device}>"
        if self.is_distributed or self._gpu is not None and self._whole().stored > _MOST_ELEMENTS_SHOWN:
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

    def __index__(self) -> int:
        if self.shape or self.dtype.kind != "i":
            raise TypeError("only a tensor of order 0 that holds an integer is an index")
        return int(self)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification else repr(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of order 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        """As in NumPy, with index arrays and masks too. One element comes as a NumPy scalar, on every rank."""
        part = goalc._indexing.indexed(self, key)
        return part if part.shape else part.gather().to_numpy()[()]

    def __neg__(self) -> Tensor:
        return goalc.negative(self)

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return goalc.abs(self)

    def __invert__(self) -> Tensor:
        return goalc.bitwise_invert(self)

    def __mul__(self, other: Operand) -> Tensor:
        if type(other) is not Tensor and _importing.is_matrix(other):
            raise TypeError(
                f"`*` is the matrix product for a {type(other).__name__}, and elementwise for a tensor: "
                "write `@` for the one, or wrap the matrix in goalc.Tensor for the other"
            )
        return goalc.multiply(self, other)

    __rmul__ = __mul__
    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("pow")
    __matmul__, __rmatmul__ = _operators("matmul")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__ = _operators("bitwise_right_shift")
    __eq__, __ne__ = _comparison("equal"), _comparison("not_equal")
    __lt__, __le__ = _comparison("less"), _comparison("less_equal")
    __gt__, __ge__ = _comparison("greater"), _comparison("greater_equal")

    # NumPy's methods.

    @property
    def T(self) -> Tensor:
        """The modes in reverse order."""
        return goalc.transpose(self)

    @property
    def mT(self) -> Tensor:
        """The last two modes exchanged."""
        return goalc.matrix_transpose(self)

    @property
    def real(self) -> Tensor:
        return goalc.real(self)

    @property
    def imag(self) -> Tensor:
        return goalc.imag(self)

    def conj(self) -> Tensor:
        return goalc.conj(self)

    conjugate = conj

    def copy(self, order: str = "C") -> Tensor:
        """Nothing can change a tensor, so a copy shares its memory."""
        return Tensor(self)

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
        return goalc.astype(self, dtype, copy=copy)

    def reshape(self, *shape: int | Sequence[int], order: str = "C") -> Tensor:
        return goalc.reshape(self, _unless_spread(shape), order)

    def ravel(self, order: str = "C") -> Tensor:
        return goalc.ravel(self, order)

    flatten = ravel

    def transpose(self, *axes: Axes) -> Tensor:
        return goalc.transpose(self, _unless_spread(axes) if axes else None)

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        return goalc.swapaxes(self, axis1, axis2)

    def squeeze(self, axis: Axes = None) -> Tensor:
        return goalc.squeeze(self, axis)

    def repeat(self, repeats: Operand, axis: int | None = None) -> Tensor:
        return goalc.repeat(self, repeats, axis)

    def take(self, indices: Operand, axis: int | None = None) -> Tensor:
        return goalc.take(self, indices, axis)

    def nonzero(self) -> tuple[Tensor, ...]:
        return goalc.nonzero(self)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        return goalc.diagonal(self, offset, axis1, axis2)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        return goalc.trace(self, offset, axis1, axis2)

    def dot(self, other: Operand) -> Tensor:
        return goalc.dot(self, other)

    def clip(self, min: Operand = None, max: Operand = None) -> Tensor:
        return goalc.clip(self, min, max)

    def round(self, decimals: int = 0) -> Tensor:
        return goalc.round(self, decimals)

    def sum(self, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Tensor:
        return goalc.sum(self, axis, dtype, keepdims=keepdims)

    def prod(self, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Tensor:
        return goalc.prod(self, axis, dtype, keepdims=keepdims)

    def mean(self, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Tensor:
        return goalc.mean(self, axis, dtype, keepdims=keepdims)

    def var(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        return goalc.var(self, axis, ddof=ddof, keepdims=keepdims)

    def std(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        return goalc.std(self, axis, ddof=ddof, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return goalc.max(self, axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return goalc.min(self, axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        return goalc.argmax(self, axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        return goalc.argmin(self, axis, keepdims=keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return goalc.any(self, axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return goalc.all(self, axis, keepdims=keepdims)

    def cumsum(self, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
        return goalc.cumulative_sum(self.ravel() if axis is None else self, axis=axis, dtype=dtype)

    def cumprod(self, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
        return goalc.cumulative_prod(self.ravel() if axis is None else self, axis=axis, dtype=dtype)

    # What `scipy.sparse.linalg.aslinearoperator` looks for.

    def matvec(self, vectors: ArrayLike) -> Array:
        """This matrix times a vector or several columns, as a writable NumPy array. On ranks, each gets all of it."""
        return goalc._products.applied("ij,j...->i...", self, vectors)

    def rmatvec(self, vectors: ArrayLike) -> Array:
        """As `matvec`, with the conjugate transpose."""
        if self.dtype.kind != "c":
            return goalc._products.applied("ji,j...->i...", self, vectors)
        return goalc._products.applied("ji,j...->i...", self, np.conj(vectors)).conj()

    matmat, rmatmat = matvec, rmatvec


# Pickles name the class where users find it.
Tensor.__module__ = Tensor.from_coo.__module__ = "goalc"


def _unless_spread(arguments: tuple[Any, ...]) -> Any:
    """NumPy's methods take `(2, 3)` and `2, 3` alike."""
    return arguments[0] if len(arguments) == 1 else arguments


def placed(tensor: Tensor, device: Any) -> Tensor:
    """The tensor where a `device=` asks for it, if that names any."""
    return tensor if device is None else tensor.to(device)


def wrap(value: Value, given_type: str | None = None) -> Tensor:
    tensor = object.__new__(Tensor)
    tensor._value = value
    tensor._given_type = None if given_type in _STORED_NAMES else given_type
    tensor._converted = tensor._sent = None
    return tensor


def as_tensor(operand: Operand) -> Tensor:
    """The argument of a function that autograd cannot follow."""
    if isinstance(operand, Tensor):
        return operand
    _importing.ensure_detached(operand, "the operand")
    return Tensor(operand)
