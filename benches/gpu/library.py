"""goalc's C interface on CuPy arrays, and the clock that times every contestant."""

import ctypes
import statistics
import time
from collections.abc import Callable
from ctypes import byref, c_int, c_int64, c_void_p
from pathlib import Path
from typing import Any

import cupy as cp

CSR = F64 = 1
ROUNDS = 9


def milliseconds(run: Callable[[], object], before: Callable[[], object] = lambda: None) -> float:
    """The median time from an idle GPU to an idle GPU, after two runs that fill the caches and pools."""
    times = []
    for _ in range(2 + ROUNDS):
        before()
        cp.cuda.runtime.deviceSynchronize()
        start = time.perf_counter()
        run()
        cp.cuda.runtime.deviceSynchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[2:])


def pointer(array: Any) -> c_void_p:
    return c_void_p(array.data.ptr)


def copy_of(address: int, count: int, dtype: str) -> Any:
    memory = cp.cuda.UnownedMemory(address, count * cp.dtype(dtype).itemsize, None, 0)
    return cp.ndarray(count, dtype, cp.cuda.MemoryPointer(memory, 0)).copy()


class Csr(ctypes.Structure):
    _fields_ = [(name, c_int64) for name in ("rows", "columns", "nnz")] + [
        (name, c_void_p) for name in ("offsets", "indices", "values", "owner")
    ]

    @classmethod
    def of(cls, matrix: Any) -> "Csr":
        return cls(*matrix.shape, matrix.nnz, *map(pointer, (matrix.indptr, matrix.indices, matrix.data)))


class Entries(ctypes.Structure):
    _fields_ = [("order", c_int), ("shape", c_void_p), ("indices", c_void_p), ("count", c_int64)]


class Goalc:
    """Works on the default stream, as CuPy does, with a pool that keeps its memory, as CuPy's does."""

    def __init__(self, path: Path) -> None:
        self.c = ctypes.CDLL(str(path))
        self.c.goalc_cuda_error.restype = ctypes.c_char_p
        self.c.goalc_sparse_nnz.restype = c_int64
        self.c.goalc_sparse_indices.restype = self.c.goalc_sparse_values.restype = c_void_p
        runtime = cp.cuda.runtime
        runtime.memPoolSetAttribute(runtime.deviceGetMemPool(0), runtime.cudaMemPoolAttrReleaseThreshold, 2**64 - 1)
        self.sparse, self.product = c_void_p(), Csr()

    def check(self, status: int) -> None:
        if status:
            raise SystemExit(self.c.goalc_cuda_error().decode())

    def assemble(self, size: int, rows: Any, columns: Any, values: Any = None) -> None:
        """Keeps the matrix or, without values, the pattern."""
        self.c.goalc_sparse_free(self.sparse)
        shape, indices = (c_int64 * 2)(size, size), (c_void_p * 2)(pointer(rows), pointer(columns))
        entries = Entries(2, ctypes.addressof(shape), ctypes.addressof(indices), rows.size)
        given = None if values is None else pointer(values)
        self.check(self.c.goalc_assemble(byref(entries), F64, given, CSR, None, None, byref(self.sparse)))

    def assembled(self, size: int) -> list[Any]:
        """The offsets, columns and values of the kept matrix."""
        nnz, indices = self.c.goalc_sparse_nnz(self.sparse), self.c.goalc_sparse_indices
        arrays = [copy_of(indices(self.sparse, mode), count, "int32") for mode, count in enumerate([size + 1, nnz])]
        return [*arrays, copy_of(self.c.goalc_sparse_values(self.sparse), nnz, "float64")]

    def reassemble(self, values: Any) -> Any:
        sums = cp.empty(self.c.goalc_sparse_nnz(self.sparse))
        self.check(self.c.goalc_reassemble(self.sparse, F64, pointer(values), pointer(sums)))
        return sums

    def multiply(self, a: Any, b: Any) -> Csr:
        self.c.goalc_csr_free(byref(self.product))
        self.check(self.c.goalc_csr_multiply(byref(Csr.of(a)), byref(Csr.of(b)), F64, None, None, byref(self.product)))
        return self.product
