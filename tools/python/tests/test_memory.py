"""`memory=` as the operating system measures it. Each case has a process of its own, whose peak no other test has raised."""

import subprocess
import sys

import pytest

PRELUDE = """
import resource, numpy as np, scipy.sparse as sp, goalc
def mebibytes(field):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(field)) // 1024
"""


def printed(code):
    run = subprocess.run([sys.executable, "-c", PRELUDE + code], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    return run.stdout.split()


@pytest.mark.parametrize(("spacing", "threads"), [(19, 1), (1, 1), (1, 8), (1, 16)])
def test_a_call_on_a_graph_with_a_hub_adds_no_more_than_its_limit(spacing, threads):
    added, found, expected = printed(f"""
n, degree = 60_000, 3000
rows, columns = np.r_[np.arange(n - 1), np.full(degree, 7)], np.r_[np.arange(1, n), 10 + np.arange(degree) * {spacing}]
half = sp.csr_array((np.ones(len(rows)), (rows, columns)), shape=(n, n))
A = half + half.T
graph, before = goalc.Tensor(A), mebibytes("VmRSS")
S = goalc.Program("S[i,j] = A[i,j] * A[i,k] * A[k,j]", memory="100MiB", threads={threads})(A=graph)["S"]
added = mebibytes("VmHWM") - before
print(added, S.to_scipy().sum(), (A @ A).multiply(A).sum())
""")
    assert int(added) <= 100
    assert float(found) == float(expected)


@pytest.mark.parametrize("product", ['goalc.einsum("ij,ij->ij", column, row)', "column * row", "row * column"])
def test_a_broadcast_that_cannot_fit_is_refused_before_it_fills_memory(product):
    (added,) = printed(f"""
n = 20_000
column = goalc.Tensor.from_coo([np.arange(n) * 1000, np.zeros(n, int)], np.ones(n), shape=(n * 1000, 1))
row, before = np.ones((1, 1_000_000)), mebibytes("VmRSS")
# Should the refusal come late, this keeps the test from filling the machine.
resource.setrlimit(resource.RLIMIT_DATA, ((mebibytes("VmData") + 2000) << 20, resource.RLIM_INFINITY))
try:
    {product}
except MemoryError:
    print(mebibytes("VmHWM") - before)
""")
    assert int(added) < 200
