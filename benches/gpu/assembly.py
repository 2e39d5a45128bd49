"""100 million triplets against CUB's radix sort and reduction."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cupy as cp
from library import Goalc, milliseconds, pointer

TITLES = ["Triplets", "goalc, ms", "CUB", "Speed", "CUB again", "Re-assembly, ms", "One pass", "Ratio"]
Triplets = tuple[int, Any, Any]


def of_elements(nodes: int, elements: Any) -> Triplets:
    corners = elements.shape[1]
    return nodes, cp.repeat(elements, corners, axis=1).ravel(), cp.tile(elements, corners).ravel()


def hexahedra(side: int = 116) -> Triplets:
    nodes = cp.arange((side + 1) ** 3, dtype="int32").reshape((side + 1,) * 3)
    return of_elements(nodes.size, nodes[:-1, :-1, :-1].reshape(-1, 1) + nodes[:2, :2, :2].reshape(1, 8))


def triangles(side: int = 2357) -> Triplets:
    nodes = cp.arange((side + 1) ** 2, dtype="int32").reshape(side + 1, side + 1)
    halves = cp.array([0, 1, side + 1, 1, side + 2, side + 1], dtype="int32")
    return of_elements(nodes.size, (nodes[:-1, :-1].reshape(-1, 1) + halves).reshape(-1, 3))


def shuffled() -> Triplets:
    size, rows, columns = hexahedra()
    order = cp.random.permutation(rows.size)
    return size, rows[order], columns[order]


def uniform(size: int = 2_000_000) -> Triplets:
    rows, columns = cp.random.randint(0, size, (2, 10**8), "int32")
    return size, rows, columns


CASES: dict[str, Callable[[], Triplets]] = {
    "Hexahedra, element by element": hexahedra,
    "Triangles, element by element": triangles,
    "Hexahedra, shuffled": shuffled,
    "Uniformly random": uniform,
}

read_all = cp.RawKernel(
    """extern "C" __global__ void read_all(int quads, const int4* i, const int4* j, const double2* v, double* out) {
        int at = blockIdx.x * blockDim.x + threadIdx.x;
        if (at >= quads) return;
        int4 a = i[at], b = j[at];
        double2 x = v[at], y = v[quads + at];
        if (a.x + a.y + a.z + a.w + b.x + b.y + b.z + b.w + x.x + x.y + y.x + y.y == -1) *out = 1;
    }""",
    "read_all",
)


def compare(goalc: Goalc, cub: ctypes.CDLL, size: int, rows: Any, columns: Any) -> list[float]:
    count, bits = rows.size, (size - 1).bit_length()
    values, (sorted_values, sums) = cp.random.randint(1, 17, count) / 8, cp.empty((2, count))
    (keys, sorted_keys), distinct = cp.empty((2, count), "int64"), cp.empty(1, "int32")
    workspace = cp.empty(20 * count, "uint8")

    def pack() -> None:
        assert cub.pack_keys(count, pointer(rows), pointer(columns), bits, pointer(keys)) == 0

    def sort_and_reduce() -> None:
        arrays = map(pointer, (keys, values, sorted_keys, sorted_values, sums, distinct, workspace))
        assert cub.sort_and_reduce(count, bits, *arrays, ctypes.c_size_t(workspace.size)) == 0

    peer, own = milliseconds(sort_and_reduce, pack), milliseconds(lambda: goalc.assemble(size, rows, columns, values))
    found = goalc.assembled(size)
    goalc.assemble(size, rows, columns)
    control, again = milliseconds(sort_and_reduce, pack), milliseconds(lambda: goalc.reassemble(values))
    one_pass = milliseconds(lambda: read_all((count // 1024 + 1,), (256,), (count // 4, rows, columns, values, sums)))
    nnz = int(distinct[0])
    offsets = cp.searchsorted(keys[:nnz], cp.arange(size + 1) << bits)
    expected = offsets, keys[:nnz] & (2**bits - 1), sums[:nnz], sums[:nnz]
    if not all(map(cp.array_equal, [*found, goalc.reassemble(values)], expected)):
        raise SystemExit("the assembled matrices differ")
    return [own, peer, peer / own, peer / control, again, one_pass, again / one_pass]


def rows(goalc: Goalc) -> Iterator[list[str | float]]:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("cub_peer.cu"), f"{folder}/cub.so"
        subprocess.run(["nvcc", "-O3", "-arch=native", "-shared", "-Xcompiler=-fPIC", source, "-o", built], check=True)
        cub = ctypes.CDLL(built)
    cp.random.seed(1)
    for name, make in CASES.items():
        yield [name, *compare(goalc, cub, *make())]
