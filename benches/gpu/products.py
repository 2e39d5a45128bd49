"""The five contractions against cuSPARSE, from CSR to CSR on the device, and as tensors through the command."""

import json
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cupy as cp
import cupyx.scipy.sparse
import numpy as np
from cupyx.cusparse import spgemm
from library import ROUNDS, Goalc, copy_of, milliseconds
from workloads import CONTRACTIONS, Contraction, Sparse

TITLES = ["Workload", "goalc, ms", "cuSPARSE", "Speed", "cuSPARSE again", "goalc on tensors, ms"]


def flat(tensor: Sparse, modes: list[int]) -> Any:
    return np.ravel_multi_index([tensor.indices[mode] for mode in modes], [tensor.shape[mode] for mode in modes])


def numbered(keys: Any) -> Any:
    return cp.unique(cp.asarray(keys), return_inverse=True)[1]


def matrices(case: Contraction) -> tuple[Any, Any]:
    """Without empty rows and columns."""
    summed = case.summed_modes()
    rows, columns = (
        numbered(flat(tensor, [mode for mode in range(len(tensor.shape)) if mode not in modes]))
        for tensor, modes in zip((case.a, case.b), summed, strict=True)
    )
    inner = numbered(np.concatenate([flat(case.a, summed[0]), flat(case.b, summed[1])]))
    m, k, n = (int(numbers.max()) + 1 for numbers in (rows, inner, columns))
    a = cupyx.scipy.sparse.csr_matrix((cp.asarray(case.a.values), (rows, inner[: rows.size])), (m, k))
    b = cupyx.scipy.sparse.csr_matrix((cp.asarray(case.b.values), (inner[rows.size :], columns)), (k, n))
    a.sum_duplicates()
    b.sum_duplicates()
    return a, b


def on_tensors(command: Path, case: Contraction) -> float:
    """The milliseconds of a kept plan, from coordinates to coordinates. Its result must equal the CPU's."""
    with tempfile.TemporaryDirectory() as folder:

        def run(*arguments: str) -> Any:
            return json.loads(subprocess.check_output([command, *arguments, "--json"], cwd=folder))

        for name, tensor in ("a", case.a), ("b", case.b):
            arrays = {"coords": np.stack(tensor.indices), "data": tensor.values, "shape": np.array(tensor.shape)}
            np.savez(f"{folder}/{name}.npz", format=np.array(b"coo"), **arrays)  # type: ignore[arg-type]
        contract = ("contract", case.einsum, "a.npz", "b.npz")
        run(*contract, "-o", "cpu.gtn")
        report = run(*contract, "-o", "gpu.gtn", "--device=cuda", f"--repeat={ROUNDS}")
        indices = ",".join(case.einsum.split("->")[1])
        Path(folder, "difference.ein").write_text(f"D[{indices}] = cpu[{indices}] - gpu[{indices}]")
        if run("eval", "difference.ein", "--inputs", ".")["outputs"]["D"]["nnz"] > 0:
            raise SystemExit("the GPU's result differs from the CPU's")
    return 1e3 * float(report["seconds"]["repeat_steps"])


def compare(goalc: Goalc, a: Any, b: Any) -> list[float]:
    peer, own = milliseconds(lambda: spgemm(a, b)), milliseconds(lambda: goalc.multiply(a, b))
    control, expected, product = milliseconds(lambda: spgemm(a, b)), spgemm(a, b), goalc.product
    found = (
        copy_of(product.offsets, product.rows + 1, "int32"),
        copy_of(product.indices, product.nnz, "int32"),
        copy_of(product.values, product.nnz, "float64"),
    )
    if not all(map(cp.array_equal, found, (expected.indptr, expected.indices, expected.data))):
        raise SystemExit("the products differ")
    return [own, peer, peer / own, peer / control]


def rows(goalc: Goalc, command: Path) -> Iterator[list[str | float]]:
    speeds = []
    for name, make in CONTRACTIONS.items():
        case = make()
        figures = compare(goalc, *matrices(case))
        speeds.append(figures[2])
        yield [name, *figures, on_tensors(command, case)]
    yield ["Geometric mean", "", "", statistics.geometric_mean(speeds), "", ""]
