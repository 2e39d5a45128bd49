#!/usr/bin/env python3
"""Times `imk,nlk->imnl` of two banded tensors on one thread, beside SciPy on the same product as matrices.

Only 3% of the result is not zero, though entries that lay at random would fill half of it. goalc's time is the
command's own `compute`, which includes assembling the operands and planning; SciPy's is one product of ready CSR
matrices. Each is the best of some runs. It needs NumPy, SciPy and GNU time.
"""

import argparse
import json
import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np
import scipy.sparse as sp

# The shape of each operand, and the widths of its band in the first two modes.
OPERANDS = {"a": ((50, 180, 400), (9, 36)), "b": ((160, 160, 400), (36, 36))}


def write_banded(path: Path, shape: tuple[int, int, int], widths: tuple[int, int]) -> sp.csr_array:
    """Writes a tensor whose first two indices lie near its third, and returns it with those two as rows."""
    i, m, k = np.indices(shape, sparse=True)
    near_i = abs(i / shape[0] - k / shape[2]) * shape[0] < widths[0] / 2
    near_m = abs(m / shape[1] - k / shape[2]) * shape[1] < widths[1] / 2
    near = near_i & near_m
    np.savez(path, coords=np.array(near.nonzero()), data=np.ones(near.sum()), shape=shape, fill_value=0.0)
    return sp.csr_array(near.reshape(-1, shape[2]).astype(float))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("goalc", type=lambda path: Path(path).resolve(), help="the command to measure")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        a, b = (write_banded(Path(folder, f"{name}.npz"), *operand) for name, operand in OPERANDS.items())
        command = ["/usr/bin/time", "-f", "%M", arguments.goalc, "contract", "imk,nlk->imnl", "a.npz", "b.npz"]
        command += ["--threads", "1", "--json"]
        runs = [
            subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
            for _ in range(arguments.runs)
        ]
    reports = [json.loads(run.stdout) for run in runs]
    seconds = min(report["seconds"]["compute"] for report in reports)
    mebibytes = max(int(run.stderr.split()[-1]) for run in runs) / 1024
    transposed = b.T.tocsr()
    scipy_seconds = min(timeit.repeat(lambda: a @ transposed, number=1, repeat=arguments.runs))
    expected, result = a @ transposed, reports[0]["outputs"]["result"]
    if (result["nnz"], result["sum"]) != (expected.nnz, expected.sum()):
        raise SystemExit(f"goalc gives {result}, and SciPy {expected.nnz} nonzeros whose sum is {expected.sum()}")
    print(f"goalc {seconds:.3f} s in {mebibytes:.0f} MiB; SciPy {scipy_seconds:.3f} s")
    print(f"goalc is {scipy_seconds / seconds:.2f} times as fast")


if __name__ == "__main__":
    main()
