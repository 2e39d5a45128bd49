"""TensorLy's CP and Tucker decompositions of a sparse tensor on goalc, each in a process of its own for its peak memory."""

import argparse
import multiprocessing
import time
from pathlib import Path

import numpy as np
import tensorly as tl
from tensorly.decomposition import parafac, tucker

import goalc
from goalc.tensorly import truncated_svd


def peak_mebibytes() -> float:
    status = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def row(method: str, path: Path, rank: int, sweeps: int) -> str:
    tl.set_backend("goalc")
    tl.tenalg.set_backend("einsum")
    tensor, start = goalc.load(path).astype(float), time.perf_counter()
    options = {"n_iter_max": sweeps, "tol": 0, "svd": truncated_svd, "random_state": 0, "return_errors": True}
    if method == "CP":
        (weights, factors), errors = parafac(tensor, rank, **options)
        core = np.zeros((rank,) * 3)
        np.einsum("rrr->r", core)[:] = weights
    else:
        (core, factors), errors = tucker(tensor, [min(rank, extent) for extent in tensor.shape], **options)
    seconds, peak = time.perf_counter() - start, peak_mebibytes()

    # The same error from the entries and the factors, by NumPy alone.
    core, factors, (coords, values) = np.asarray(core), list(map(np.asarray, factors)), tensor.to_coo()
    a, b, c = (factor[indices] for factor, indices in zip(factors, coords, strict=True))
    inner = sum(values @ (a[:, p] * ((b @ core[p]) * c).sum(1)) for p in range(len(core)))
    model = np.einsum("pqr,ps,qt,ru,stu", core, *(factor.T @ factor for factor in factors), core, optimize=True)
    error = np.sqrt(1 + (model - 2 * inner) / (values @ values))
    return f"| {method} | {seconds:.1f} | {peak:.0f} | {float(errors[-1]):.8f} | {error:.8f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tensor", type=Path, help="a file of order 3")
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--sweeps", type=int, default=10)
    options = parser.parse_args()
    print("| Decomposition | Seconds | Peak MiB | Relative error | The same by NumPy |\n|---|---|---|---|---|")
    for method in ("CP", "Tucker"):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply(row, (method, options.tensor, options.rank, options.sweeps)), flush=True)


if __name__ == "__main__":
    main()
