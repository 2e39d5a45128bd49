"""What test_processes.py starts under `mpirun`, with a folder that the ranks share."""

import sys
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse.linalg
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from mpi4py import MPI
from numpy.typing import NDArray
from operations import CASES, check
from support import NEEDS_BUFFERING, random_array

import goalc


def programs(comm: MPI.Intracomm, folder: Path) -> None:
    a, x = random_array((60, 60), density=0.05), random_array((60, 4))
    coords, values = np.argwhere(a).T, a[a != 0]
    # Every rank brings a part of every entry.
    spread = goalc.Tensor.from_coo(coords, values * (comm.rank + 1), a.shape, comm=comm)
    a = a * sum(range(comm.size + 1))
    assert spread.is_distributed and spread.nnz == len(values) and "distributed" in repr(spread)

    program = goalc.Program("Y[i,f] = A[i,j] * A[j,k] * X[k,f]", comm=comm, memory="1GiB")
    for operand in (spread, scipy.sparse.csr_array(a), a):
        result = program(A=operand, X=x)["Y"]
        assert result.is_distributed and result.nnz == np.count_nonzero(a @ a @ x)
        np.testing.assert_array_equal(result.gather().to_numpy(), a @ a @ x)
    again = (goalc.einsum("ij,jf->if", spread, result) - 2 * result)[::-1, 1:]
    np.testing.assert_array_equal(again.gather().to_numpy(), (a @ a @ a @ x - 2 * a @ a @ x)[::-1, 1:])
    assert spread[tuple(coords[:, 0])] == a[tuple(coords[:, 0])]

    inputs = {"A": spread, "X": x}
    slope = program.gradient(inputs, "A")(**inputs, grad_Y=x)["grad_A"].gather().to_numpy()
    np.testing.assert_array_equal(slope, (x @ (a @ x).T + a.T @ x @ x.T) * (a != 0))

    mask = goalc.Tensor.from_coo(coords, values != 0, a.shape, comm=comm)
    np.testing.assert_array_equal(mask.gather().to_numpy(), a != 0, strict=True)
    single = np.float32(a)
    np.testing.assert_array_equal(((spread > 2) * single).gather().to_numpy(), (a > 2) * single, strict=True)
    assert (mask == (spread != 0)).all() and not (mask & ~mask).any()

    path = folder / f"a{comm.size}.mtx"
    goalc.save(path, spread)
    np.testing.assert_array_equal(goalc.load(path, comm=comm).gather().to_numpy(), a)
    if comm.rank == 0:
        path.with_suffix(".txt").write_text("0 1\n1 1\n")
    comm.Barrier()
    assert goalc.load(path.with_suffix(".txt"), read_as="edges", comm=comm).shape == (2, 2)
    with pytest.raises(TypeError, match=r"gather\(\)"):
        spread.to_numpy()
    # One rank's mistake is raised on all.
    with pytest.raises(ValueError, match="outside 0..5"):
        goalc.Tensor.from_coo([[9 if comm.rank == 0 else 1]], [1.0], [5], comm=comm)


def array_functions(comm: MPI.Intracomm) -> None:
    """A sample of the cases of one process. They are seeded, so all ranks draw the same."""

    def spread(array: NDArray[Any]) -> goalc.Tensor:
        shared = goalc.einsum("...", array, comm=comm)
        return shared.astype(bool) if array.dtype == bool else shared

    names = (
        "add multiply less maximum sin cos where astype sum max var any reshape transpose broadcast_to concat flip take"
    )
    for name in [*names.split(), "getitem", "masks", "matmul", "tril", "nonzero"]:

        @settings(
            derandomize=True,
            database=None,
            deadline=None,
            max_examples=6,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(st.data())
        def follows(name: str, data: st.DataObject) -> None:
            check(CASES[name](data.draw), spread)

        follows(name)
    a = random_array((40, 40), density=0.1)
    matrix = spread(a @ a.T + np.eye(40))
    assert np.cbrt(matrix[::-1, [3, 1]]).reshape(4, -1).is_distributed
    solution, _ = scipy.sparse.linalg.cg(matrix, np.ones(40), rtol=1e-10)
    np.testing.assert_allclose((a @ a.T + np.eye(40)) @ solution, 1)
    with pytest.raises(TypeError, match=r"gather\(\)"):
        np.hypot(matrix, matrix)


def schedules(comm: MPI.Intracomm) -> None:
    own, total = np.arange(1000, dtype=np.int32) * (comm.rank + 1), np.zeros(1000, np.int32)
    ring = goalc.Schedule.load("allreduce/ring", n=1000, T=np.int32).compile(comm)
    for _ in range(3):
        own += 1
        ring.run(src=own, dst=total)
        np.testing.assert_array_equal(total, comm.allreduce(own))
    data = np.full((50, 2), comm.rank, np.float64)
    goalc.Schedule.load("bcast/chain", comm.size, n=100, root=comm.size - 1).optimize().run(comm, data=data)
    assert (data == comm.size - 1).all()
    if comm.size == 2:
        with pytest.warns(RuntimeWarning, match="buffered"):
            goalc.Schedule(NEEDS_BUFFERING).compile(comm)
    for buffers, message in [
        ({"src": own}, "needs an array for `dst`"),
        ({"src": own, "dst": own}, "`dst` overlaps `src`"),
        ({"src": own[::-1], "dst": total}, "`src` must be a contiguous array of 1000 elements of i32"),
        ({"src": own, "dst": np.broadcast_to(total, 1000)}, "read-only"),
        ({"src": own, "dst": total, "other": data}, "no buffer `other`"),
    ]:
        with pytest.raises(ValueError, match=message):
            ring.run(**buffers)


FUNCTIONS = """
param factor = 1.0
in a: f64[3, 4]
out b: f64[4, 6]
scratch t: f64[4, 3]
rank r in 0..num_ranks {
  send a to (r + 1) % num_ranks
  recv permute(t, 1, 0) from (r - 1) % num_ranks
  exec scale(in t, out b[.., .. by 2], factor, r)
  exec scale(in permute(a, 1, 0), out b[[3, 0, 2, 1], 1.. by 2], factor, r)
}
"""


def functions(comm: MPI.Intracomm) -> None:
    a, b, strides = np.arange(12.0).reshape(3, 4) + comm.rank, np.zeros((4, 6)), set()

    def scale(x: NDArray[np.float64], y: NDArray[np.float64], factor: float, rank: int) -> None:
        assert not x.flags.writeable and rank == comm.rank
        strides.add((np.shares_memory(x, a), x.strides, np.shares_memory(y, b), y.strides))
        y[...] = factor * x
        with pytest.raises(ValueError, match="cannot make collective calls"):
            goalc.Schedule.load("barrier/binomial").run(comm)

    goalc.Schedule(FUNCTIONS, factor=0.5).compile(comm, kernels={"scale": scale}).run(a=a, b=b)
    np.testing.assert_array_equal(b[:, ::2], (a.T - comm.rank + (comm.rank - 1) % comm.size) / 2)
    np.testing.assert_array_equal(b[[3, 0, 2, 1], 1::2], a.T / 2)
    assert strides == {(False, (24, 8), True, (48, 16)), (True, (8, 32), False, (24, 8))}
    with pytest.raises(ValueError, match="needs the kernel `scale`"):
        goalc.Schedule(FUNCTIONS).compile(comm, kernels={"scale": scale} if comm.rank else {})

    own, total = np.arange(1, 50_000) * (6 + 4 * comm.rank), np.zeros(49_999, np.int64)
    ring = goalc.Schedule.load("allreduce/ring", n=len(own), T=np.int64, op="mine")
    ring.compile(comm, reductions={"mine": np.gcd}).run(src=own, dst=total)
    np.testing.assert_array_equal(total, np.gcd.reduce(comm.allgather(own)))
    last = {"mine": lambda _, right: right}
    doubling = goalc.Schedule.load("allreduce/recursive_doubling", n=len(own), T=np.int64, op="mine")
    doubling.compile(comm, ordered_reductions=last).run(src=own, dst=total)
    np.testing.assert_array_equal(total, comm.allgather(own)[-1])
    if comm.size > 2:
        with pytest.raises(ValueError, match="not proved to keep rank order"):
            ring.compile(comm, ordered_reductions=last)


def short_floats(comm: MPI.Intracomm) -> None:
    """Every bit pattern meets another, and NumPy's arithmetic is the oracle."""
    for dtype in (np.float16, ml_dtypes.bfloat16):
        a = np.arange(65536 + 77).astype(np.uint16).view(dtype)
        b, found = np.random.default_rng(0).permutation(a), np.zeros_like(a)
        text = "param T = f64\nparam op = sum\nparam n = 1\nin a: T[n]\nin b: T[n]\nout c: T[n]\n"
        text += "rank r in 0..num_ranks { reduce op a, b into c }"
        for op, oracle in {"sum": np.add, "prod": np.multiply, "min": np.minimum, "mine": np.maximum}.items():
            with np.errstate(all="ignore"):
                schedule = goalc.Schedule(text, T=dtype, op=op, n=len(a))
                schedule.compile(comm, reductions={"mine": oracle}).run(a=a, b=b, c=found)
                np.testing.assert_array_equal(found.astype(np.float32), oracle(a, b).astype(np.float32))


def main() -> None:
    world = MPI.COMM_WORLD
    part = world.Split(world.rank == 0)
    for comm in (world, part):
        assert isinstance(comm, MPI.Intracomm)
        programs(comm, Path(sys.argv[1]))
        schedules(comm)
        functions(comm)
    array_functions(world)
    short_floats(world)
    orphan = goalc.einsum("i", np.ones(3), comm=part)
    part.Free()
    with pytest.raises(ValueError, match="has been freed"):
        orphan.gather()
    if world.rank == 0:
        print("all is well")


if __name__ == "__main__":
    main()
