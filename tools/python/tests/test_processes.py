"""What takes other threads or processes: the GIL, Ctrl-C, forks, the command and MPI."""

import json
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from support import ROOT, needs_mpi, python, random_array

import goalc
import goalc.opt_einsum

ONES = np.broadcast_to(1.0, (1 << 22, 1 << 22))


@pytest.fixture
def ctrl_c() -> Iterator[None]:
    """Another Python thread sends the signal, which it can do only if the call has released the GIL."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    timer.start()
    yield
    timer.cancel()
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize(
    "endless",
    [
        lambda: goalc.einsum("ij,ji", ONES, ONES),
        lambda: goalc.Program("s = exp(x[i] * x[j])", memory="200MB")(x=np.linspace(0, 1, 10**6)),
        lambda: goalc.opt_einsum.Optimizer(3600)([{a, b} for a in "abcdefg" for b in "hijk"], "", SIZES),
    ],
)
def test_ctrl_c_stops_hours_of_work(endless: Callable[[], object]) -> None:
    with pytest.raises(KeyboardInterrupt):
        endless()
    assert goalc.einsum("ij->", ONES[:1000, :1000]).item() == 1e6


SIZES = dict.fromkeys("abcdefghijk", 2)


def test_threads_share_programs_and_tensors() -> None:
    a = random_array((200, 200), density=0.05)
    tensor, program = goalc.Tensor(scipy.sparse.csr_array(a)), goalc.Program("y[i] = A[i,j] * A[j,k] * x[k]")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: program(A=tensor, x=x)["y"].to_numpy(), a[:40]))
    np.testing.assert_array_equal(results, a[:40] @ (a @ a).T)


def test_a_forked_child_has_threads_of_its_own() -> None:
    script = """if True:
        import multiprocessing, numpy, goalc
        def square(side):
            return goalc.einsum("ij,jk->", numpy.ones((side, side)), numpy.ones((side, side))).item()
        square(2), square(500)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.map(square, [2, 500]))
    """
    assert python("-c", script).stdout == "[8.0, 125000000.0]\n"


def test_the_command() -> None:
    assert json.loads(python("-m", "goalc", "run", "allreduce/ring", "--ranks", 3, "--json").stdout)["verified"]
    refused = python("-m", "goalc", "info", "missing.mtx", check=False)
    assert refused.returncode == 2 and "missing.mtx" in refused.stderr


@needs_mpi
def test_on_ranks(tmp_path: Path) -> None:
    assert python(Path(__file__).with_name("on_ranks.py"), tmp_path, ranks=3).stdout == "all is well\n"


@needs_mpi
def test_ranks_need_neither_a_window_nor_shared_memory(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    library = tmp_path / "no_segments.so"
    source = ROOT / "tools/mpi/tests/libraries/no_segments.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    monkeypatch.setenv("LD_PRELOAD", str(library))
    monkeypatch.setenv("OMPI_MCA_osc", "^sm")
    script = """if True:
        import goalc, numpy
        from mpi4py import MPI
        own, total = numpy.arange(1000.0), numpy.zeros(1000)
        goalc.Schedule.load("allreduce/ring", n=1000).run(MPI.COMM_WORLD, src=own, dst=total)
        assert (total == 2 * own).all()
    """
    assert "a segment was refused" in python("-c", script, ranks=2).stderr


@needs_mpi
@pytest.mark.parametrize(
    "mishap", ["1 / 0", "threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start(); wait(other)"]
)
def test_one_rank_that_fails_ends_the_job(mishap: str) -> None:
    script = f"""if True:
        import goalc, signal, threading
        from mpi4py import MPI
        signal.signal(signal.SIGINT, signal.default_int_handler)
        world, other = MPI.COMM_WORLD, MPI.COMM_WORLD.Dup()
        wait = goalc.Schedule.load("barrier/dissemination").run
        wait(world), wait(other), print("started", flush=True)
        if world.rank == 1:
            {mishap}
        wait(world)
    """
    done = python("-c", script, ranks=2, check=False)
    assert done.returncode != 0 and "started" in done.stdout


@needs_mpi
@pytest.mark.parametrize(
    ("kernel", "reduction", "cause"),
    [("kept.append", "numpy.add", "kept one of its arrays"), ("len", "lambda a, b: 1 / 0", "ZeroDivisionError")],
)
def test_a_function_that_fails_ends_the_job(kernel: str, reduction: str, cause: str) -> None:
    script = f"""if True:
        import goalc, numpy
        from mpi4py import MPI
        kept, text = [], "inout x: f64[4]\\nrank 0 {{ exec f(in x[.. by 2])\\nreduce g x[..2] into x[2..] }}"
        compiled = goalc.Schedule(text).compile(MPI.COMM_WORLD, kernels=dict(f={kernel}), reductions=dict(g={reduction}))
        compiled.run(x=numpy.zeros(4))
    """
    done = python("-c", script, ranks=1, check=False)
    assert done.returncode != 0 and cause in done.stderr


def test_the_command_reads_and_writes_short_floats_as_numpy_does(tmp_path: Path) -> None:
    for name, dtype in {"f16": np.float16, "bf16": ml_dtypes.bfloat16}.items():
        given = np.random.default_rng(0).normal(size=(2, 300)).astype(dtype)
        np.save(tmp_path / "src.npy", given)
        files = ["--input", f"src={tmp_path}/src.npy", "--output", f"dst={tmp_path}/dst.npy"]
        python("-m", "goalc", "run", "allreduce/ring", "--ranks", 2, "-D", "n=300", "-D", f"T={name}", *files)
        assert np.load(tmp_path / "dst.npy").view(dtype).tolist() == [(given[0] + given[1]).tolist()] * 2
