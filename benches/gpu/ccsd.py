"""A step of spin-orbital CCSD on random integrals that lie on the GPU, beside `torch.einsum` ordered by opt_einsum."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from library import milliseconds

import goalc

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "benches/tiles"))
from statements import evaluate

TITLES = ["Occupied, virtual", "goalc, ms", "PyTorch, ms", "Speed", "PyTorch again"]
OUTPUTS = ["ecc", "t1new", "t2new"]


def integrals(occupied: int, virtual: int) -> dict[str, Any]:
    def drawn(kinds: str, *exchanged: tuple[int, int]) -> Any:
        shape = [occupied if kind == "o" else virtual for kind in kinds]
        array = torch.randn(shape, dtype=torch.float64, device="cuda") / 100
        for pair in exchanged:
            array = array - array.transpose(*pair)
        return array + array.permute(2, 3, 0, 1) if kinds in ("oooo", "vvvv") else array

    first, last = (0, 1), (2, 3)
    arrays = {kinds: drawn(kinds, first, last) for kinds in ("oooo", "oovv", "vvvv")}
    arrays |= {"ooov": drawn("ooov", first), "ovvv": drawn("ovvv", last), "ovvo": drawn("ovvo")}
    arrays |= {"t1": drawn("ov"), "t2": drawn("oovv", first, last), "foo": drawn("oo"), "fov": drawn("ov")}
    return arrays | {"fvv": drawn("vv") + torch.eye(virtual, device="cuda")}


def rows() -> Iterator[list[str | float]]:
    text = (ROOT / "examples/coupled_cluster/ccsd_spin_orbital.ein").read_text()
    program = goalc.Program(text, outputs=OUTPUTS)
    for sizes in (32, 160), (20, 110):
        arrays = integrals(*sizes)
        tensors = {name: goalc.from_dlpack(array) for name, array in arrays.items()}
        found, expected = program(tensors), evaluate(text, arrays)
        for name in OUTPUTS:
            torch.testing.assert_close(torch.from_dlpack(found[name]), expected[name], rtol=1e-9, atol=1e-9)
        del found, expected
        ours = milliseconds(lambda tensors=tensors: program(tensors))  # type: ignore[misc]
        theirs, again = (milliseconds(lambda arrays=arrays: evaluate(text, arrays)) for _ in range(2))  # type: ignore[misc]
        yield [str(sizes)[1:-1], ours, theirs, theirs / ours, theirs / again]
