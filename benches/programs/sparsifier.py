"""goalc against the code that MLIR's sparsifier compiles from goalc's exported plans. Both run on one thread."""

import os
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from setting import Setting, ensure_close, header, row

RUNNERS = {19: "mlir-cpu-runner", 22: "mlir-runner"}
# Each input's shape and its entries, or None if it is dense.
Inputs = dict[str, tuple[list[int], int | None]]
CASES: dict[str, tuple[str, Inputs]] = {
    "MTTKRP": (
        "R[i,r] = T[i,j,k] * B[j,r] * C[k,r]",
        {"B": ([5000, 16], None), "C": ([5000, 16], None), "T": ([5000] * 3, 500_000)},
    ),
    "SDDMM": (
        "R[i,j] = A[i,j] * U[i,k] * V[j,k]",
        {"A": ([10_000] * 2, 500_000), "U": ([10_000, 32], None), "V": ([10_000, 32], None)},
    ),
    "Sparse matrix product": (
        "R[i,k] = A[i,j] * B[j,k]",
        {"A": ([20_000] * 2, 150_000), "B": ([20_000] * 2, 150_000)},
    ),
    "Three-index transform": (
        "R[K,i,a] = I[K,m,n] * C[m,i] * P[n,a]",
        {"C": ([100, 30], None), "I": ([300, 100, 100], 450_000), "P": ([100, 100], None)},
    ),
}


def write(path: Path, shape: list[int], entries: int | None, rng: np.random.Generator) -> None:
    """A .tns file with the header that MLIR needs."""
    size = int(np.prod(shape))
    places = np.arange(size) if entries is None else np.unique(rng.integers(size, size=entries))
    lines = np.column_stack([*np.unravel_index(places, shape), rng.integers(4, size=len(places))]) + 1
    np.savetxt(path, lines, fmt="%d", header=f"{len(shape)} {len(places)}\n{' '.join(map(str, shape))}", comments="")


def with_mlir(version: int, source: Path, files: list[Path]) -> float | None:
    """The median time of the exported function; None if this version cannot run here."""
    root = Path(os.environ.get(f"GOALC_MLIR_{version}", f"/usr/lib/llvm-{version}"))
    libraries = sorted((root / "lib").glob("libmlir_c_runner_utils.so*"))
    if not libraries:
        return None
    environment = {f"TENSOR{number}": str(file) for number, file in enumerate(files)}
    environment["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, [root / "lib", *root.parent.glob("*-linux-gnu")]))
    medians = []
    for options in ("enable-runtime-library=true", "enable-runtime-library=true vl=4 reassociate-fp-reductions"):
        lowered = subprocess.check_output([root / "bin/mlir-opt", source, f"--sparsifier={options}"], env=environment)
        runner = [
            str(root / "bin" / RUNNERS[version]),
            "-O3",
            "-entry-point-result=void",
            f"-shared-libs={libraries[0]}",
        ]
        times = [float(subprocess.check_output(runner, input=lowered, env=environment)) for _ in range(3)]
        medians.append(statistics.median(times))
    return min(medians)


def sparsifier(setting: Setting) -> None:
    header(
        "Milliseconds",
        "goalc, first run with assembly and planning",
        "goalc, kept plan",
        *(f"MLIR {v}" for v in RUNNERS),
    )
    for name, (text, inputs) in ((name, case) for name, case in CASES.items() if setting.only in name):
        with tempfile.TemporaryDirectory() as scratch:
            folder, rng = Path(scratch), np.random.default_rng(0)
            program, exported, result = folder / "case.ein", folder / "case.mlir", folder / "R.tns"
            program.write_text(text)
            files = [folder / f"{input_name}.tns" for input_name in inputs]
            for file, (shape, entries) in zip(files, inputs.values(), strict=True):
                write(file, shape, entries, rng)
            report = setting.run("eval", program, "--inputs", folder, "--repeat", 11)
            subprocess.check_output([setting.goalc, "convert", program, "--inputs", folder, "--main", "-o", exported])
            times = [report["seconds"]["compute"], report["seconds"]["repeat"]]
            for version in RUNNERS:
                times.append(with_mlir(version, exported, [*files, result]))
                if times[-1] is not None:
                    total = float(np.loadtxt(result, skiprows=3)[:, -1].sum())
                    ensure_close(f"MLIR {version}'s {name}", total, report["outputs"]["R"]["sum"])
            row(name, *("-" if seconds is None else f"{1e3 * seconds:.1f}" for seconds in times))
