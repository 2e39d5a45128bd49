"""How each library takes SciPy's and NumPy's arrays, and how its results are compared."""

import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import graphblas as gb
import numpy as np
import scipy.sparse as sp
import torch

import goalc

gb.ss.config["nthreads"] = 1
torch.set_num_threads(1)
warnings.filterwarnings("ignore", "Sparse")


def to_graphblas(array: Any) -> Any:
    if sp.issparse(array):
        is_vector = array.ndim == 1
        return (
            gb.Vector.from_coo(*array.coords, array.data, size=array.shape[0])
            if is_vector
            else gb.io.from_scipy_sparse(array)
        )
    return gb.Vector.from_dense(array) if array.ndim == 1 else gb.Matrix.from_dense(array)


def to_torch(array: Any) -> Any:
    if sp.issparse(array):
        return torch.sparse_csr_tensor(*map(torch.from_numpy, (array.indptr, array.indices, array.data)), array.shape)
    return torch.from_numpy(array)


CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "goalc": lambda array: goalc.Tensor(array) if sp.issparse(array) else array,
    "SciPy": lambda array: array,
    "MKL": lambda array: array,
    "GraphBLAS": to_graphblas,
    "PyTorch": to_torch,
}


def finished(result: Any) -> Any:
    """GraphBLAS computes only when it must."""
    if type(result).__module__.startswith("graphblas"):
        result = result if isinstance(result, gb.Matrix | gb.Vector) else result.new()
        result.wait("complete")
    return result


def comparable(result: Any) -> Any:
    """A SciPy matrix or a NumPy array."""
    if isinstance(result, goalc.Tensor):
        return result.to_scipy() if result.is_sparse and result.ndim == 2 else result.to_numpy()
    if isinstance(result, gb.Vector):
        return result.to_dense(fill_value=0)
    if isinstance(result, gb.Matrix):
        return gb.io.to_scipy_sparse(result)
    if isinstance(result, torch.Tensor) and result.layout != torch.strided:
        entries = result.to_sparse_coo().coalesce()
        return sp.csr_array((entries.values().numpy(), tuple(entries.indices().numpy())), shape=result.shape)
    return result if sp.issparse(result) else np.asarray(result)


def ensure_agreement(name: str, results: Mapping[str, Any]) -> None:
    own = comparable(results["goalc"])
    for library, result in results.items():
        theirs = comparable(result)
        if not sp.issparse(own) and not sp.issparse(theirs):
            own, theirs = (np.where(np.isinf(array), 0, array) for array in (own, theirs.reshape(own.shape)))
        if not abs(own - theirs).sum() <= 1e-4 * abs(theirs).sum() > 0:
            raise SystemExit(f"{name}: goalc and {library} disagree")


def in_turns(runs: Mapping[str, Callable[[], Any]], seconds: float, fewest_turns: int) -> dict[str, float]:
    """Each one's median time. One that is far behind the best stops taking turns."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    playing, end = list(runs), time.perf_counter() + seconds
    while len(times[playing[0]]) < fewest_turns or time.perf_counter() < end:
        for name in playing:
            start = time.perf_counter()
            finished(runs[name]())
            times[name].append(time.perf_counter() - start)
        best = min(min(own) for name, own in times.items() if name != "goalc")
        playing = [name for name in playing if name == "goalc" or len(times[name]) < 2 or min(times[name]) < 3 * best]
    return {name: float(np.median(own)) for name, own in times.items()}
