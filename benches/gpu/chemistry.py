"""The medium chemistry program against dense torch.einsum, which orders its operands with opt_einsum."""

import json
import math
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from library import ROUNDS, milliseconds
from torch import einsum

TITLES = ["Engine", "Steps, ms", "With results on the host, ms"]
PROGRAM = Path(__file__).parents[2] / "tests/programs/ein/chemistry.ein"


def with_torch(t: dict[str, Any], points: int) -> dict[str, Any]:
    """Shares what a careful author would, and forms G so many Laplace points at a time."""
    r = {"E": einsum("Kmn,mi,na->Kia", t["I"], t["C"], t["P"])}
    r["Em"], r["B"] = t["Maux"][:, :, None] * t["Mpao"] * r["E"], einsum("KQ,Kia->Qia", t["V"], r["E"])
    r["J"] = einsum("Kmn,KQ,LQ,Lrs,rs->mn", t["I"], t["V"], t["V"], t["I"], t["D"])
    r["E1"], r["EJ"] = einsum("mn,mn", t["D"], t["H"]), 0.5 * einsum("mn,mn", t["D"], r["J"])
    half = einsum("Kmn,KQ,mr->Qnr", t["I"], t["V"], t["D"])
    r["EK"], r["Epair"] = -0.25 * einsum("Qnr,Qrn", half, half), torch.zeros_like(t["Mpair"])
    for w, x, y in zip(*(t[name].split(points) for name in "wXY"), strict=True):
        z = einsum("Qjb,tji,tba->tQia", r["B"], x, y)
        g = einsum("tQia,tQjb->tiajb", z, z)
        r["Epair"] += einsum("t,tij->ij", w, einsum("tiajb,tibja->tij", g, g) - 2 * einsum("tiajb,tiajb->tij", g, g))
    r["Elaplace"], r["Enear"] = r["Epair"].sum(), einsum("ij,ij", t["Mpair"], r["Epair"])
    canonical = einsum("Qia,ip,av->Qpv", r["B"], t["Uo"], t["Uv"])
    pairs, gaps = einsum("Qpv,Qqu->pvqu", canonical, canonical), t["eo"][:, None] - t["ev"]
    amplitudes = pairs / (gaps[:, :, None, None] + gaps)
    r["Edivide"] = 2 * einsum("pvqu,pvqu", amplitudes, pairs) - einsum("pvqu,puqv", amplitudes, pairs)
    return r


def ensure_right(norms: dict[str, float], expected: dict[str, Any]) -> None:
    for name, wanted in expected.items():
        if not math.isclose(norms[name], wanted["norm"] if isinstance(wanted, dict) else abs(wanted), rel_tol=1e-8):
            raise SystemExit(f"{name} has the wrong norm, {norms[name]}")


def on_device(path: Path, shape: list[int]) -> Any:
    entries = torch.as_tensor(np.loadtxt(path, ndmin=2), device="cuda")
    return entries.new_zeros(shape).index_put(tuple(entries[:, :-1].T.long() - 1), entries[:, -1])


def rows(command: Path, corpus: Path) -> Iterator[list[str | float]]:
    assert torch.backends.opt_einsum.is_available()
    folder = corpus / "chemistry/medium"
    expected = json.loads((folder / "expected.json").read_text())
    for limit in [], ["--memory=1GiB"]:
        options = [f"--inputs={folder}", "--device=cuda", f"--repeat={ROUNDS}", "--json", *limit]
        outputs = (f"--output={name}" for name in expected["results"])
        report = json.loads(subprocess.check_output([command, "eval", PROGRAM, *options, *outputs]))
        ensure_right({name: result["norm"] for name, result in report["outputs"].items()}, expected["results"])
        yield [" ".join(["goalc", *limit]), *(1e3 * report["seconds"][part] for part in ("repeat_steps", "repeat"))]
    tensors = {name: on_device(folder / f"{name}.tns.gz", about["shape"]) for name, about in expected["inputs"].items()}
    for points in 1, len(tensors["w"]):

        def run(points: int = points) -> dict[str, Any]:
            return with_torch(tensors, points)

        ensure_right({name: float(result.norm()) for name, result in run().items()}, expected["results"])
        fetched = milliseconds(lambda: [result.cpu() for result in run().values()])
        yield [f"PyTorch, G for {points} of the points at a time", milliseconds(run), fetched]
