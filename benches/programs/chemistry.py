"""The medium chemistry program against dense NumPy with opt_einsum, and the work that masks save."""

import json
import resource
import time
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from opt_einsum import contract
from setting import PROGRAMS, Setting, ensure_close, header, row

Array: TypeAlias = NDArray[np.float64]


def load(folder: Path, name: str, shape: list[int]) -> Array:
    entries = np.loadtxt(folder / f"{name}.tns.gz", ndmin=2)
    dense = np.zeros(shape)
    dense[tuple(entries[:, :-1].astype(np.int64).T - 1)] = entries[:, -1]
    return dense


def with_numpy(t: dict[str, Array]) -> dict[str, Array]:
    """Shares what a careful author would, and forms G one Laplace point at a time."""
    r = {"E": contract("Kmn,mi,na->Kia", t["I"], t["C"], t["P"])}
    r["Em"] = t["Maux"][:, :, None] * t["Mpao"] * r["E"]
    r["B"] = contract("KQ,Kia->Qia", t["V"], r["E"])
    r["J"] = contract("Kmn,KQ,LQ,Lrs,rs->mn", t["I"], t["V"], t["V"], t["I"], t["D"])
    r["E1"] = contract("mn,mn", t["D"], t["H"])
    r["EJ"] = 0.5 * contract("mn,mn", t["D"], r["J"])
    half = contract("Kmn,KQ,mr->Qnr", t["I"], t["V"], t["D"])
    r["EK"] = -0.25 * contract("Qnr,Qrn", half, half)
    r["Epair"] = np.zeros_like(t["Mpair"])
    for w, x, y in zip(t["w"], t["X"], t["Y"], strict=True):
        z = contract("Qjb,ji,ba->Qia", r["B"], x, y)
        flat = z.reshape(len(z), -1)
        g = (flat.T @ flat).reshape(z.shape[1:] * 2)
        r["Epair"] += w * (np.einsum("iajb,ibja->ij", g, g) - 2 * np.einsum("iajb,iajb->ij", g, g))
    r["Elaplace"], r["Enear"] = r["Epair"].sum(), (t["Mpair"] * r["Epair"]).sum()
    canonical = contract("Qia,ip,av->Qpv", r["B"], t["Uo"], t["Uv"])
    flat = canonical.reshape(len(canonical), -1)
    pairs = (flat.T @ flat).reshape(canonical.shape[1:] * 2)
    gaps = t["eo"][:, None] - t["ev"]
    amplitudes = pairs / (gaps[:, :, None, None] + gaps)
    r["Edivide"] = 2 * np.vdot(amplitudes, pairs) - np.einsum("pvqu,puqv", amplitudes, pairs)
    return r


def with_goalc(setting: Setting, results: dict[str, Any]) -> dict[str, Any]:
    folder, outputs = setting.corpus / "chemistry/medium", (f"--output={name}" for name in results)
    report = setting.run("eval", PROGRAMS / "chemistry.ein", "--inputs", folder, "--memory", "1GiB", *outputs)
    for name, result in report["outputs"].items():
        ensure_close(f"goalc's {name}", result["norm"], norm_of(results[name]))
    return report


def norm_of(expected: float | dict[str, Any]) -> float:
    return float(expected["norm"] if isinstance(expected, dict) else abs(expected))


def chemistry(setting: Setting) -> None:
    folder = setting.corpus / "chemistry/medium"
    expected = json.loads((folder / "expected.json").read_text())
    header("Engine", "Seconds, without reading", "Peak MiB")
    if setting.only in "goalc":
        report = with_goalc(setting, expected["results"])
        row("goalc --memory 1GiB", f"{report['seconds']['compute']:.1f}", f"{report['peak_mib']:.0f}")
    if setting.only in "numpy":
        tensors = {name: load(folder, name, about["shape"]) for name, about in expected["inputs"].items()}
        start = time.perf_counter()
        results = with_numpy(tensors)
        seconds = time.perf_counter() - start
        for name, wanted in expected["results"].items():
            ensure_close(f"NumPy's {name}", float(np.linalg.norm(np.ravel(results[name]))), norm_of(wanted))
        row("NumPy with opt_einsum", f"{seconds:.1f}", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)


def masks(setting: Setting) -> None:
    results = json.loads((setting.corpus / "chemistry/medium/expected.json").read_text())["results"]
    header("Masked", "Multiply-adds", "Whole", "Multiply-adds", "Ratio")
    for masked, whole in [("Em", "E"), ("Enear", "Elaplace")]:
        few, many = (with_goalc(setting, {name: results[name]})["multiply_adds"] for name in (masked, whole))
        row(masked, f"{few:.3g}", whole, f"{many:.3g}", f"{few / many:.3f}")
