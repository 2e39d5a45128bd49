"""The examples, and the code in the manual."""

import re
import runpy
from pathlib import Path

import pytest
from support import ROOT, needs_mpi, python


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/symmetry.md"])
def test_the_manual(page: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """A page's blocks run in order. Those that start with a comment need PyTorch or MPI, and are tested elsewhere."""
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n([^#].*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    Path("page.py").write_text("".join(blocks))
    runpy.run_path("page.py")


@pytest.mark.parametrize("ranks", [0, pytest.param(2, marks=needs_mpi)])
def test_mp2_matches_pyscf(ranks: int) -> None:
    pytest.importorskip("pyscf")
    output = python(ROOT / "examples/python/mp2.py", ranks=ranks).stdout
    own, theirs = map(float, re.findall(r"-0\.\d+", output))
    assert abs(own - theirs) < 1e-6 and f"{max(ranks, 1)} rank" in output


def test_coupled_cluster_matches_pyscf() -> None:
    pytest.importorskip("pyscf")
    energies = [
        float(own) for own in re.findall(r"-0\.\d+", python(ROOT / "examples/coupled_cluster/ccsd_t.py").stdout)
    ]
    assert energies[:2] == pytest.approx(energies[2:], abs=1e-7) and len(energies) == 4


def test_dmrg_finds_the_known_energy() -> None:
    """That of the open Heisenberg chain of 16 spins, by exact diagonalisation."""
    assert "-6.911737" in python(ROOT / "examples/python/dmrg.py").stdout


def test_the_graph_network_follows_pytorch() -> None:
    pytest.importorskip("torch")
    rows = [line.split() for line in python(ROOT / "examples/python/graph_network.py").stdout.splitlines()[1:]]
    own, theirs = [float(row[1]) for row in rows], [float(row[2]) for row in rows]
    assert own == pytest.approx(theirs, abs=1e-5) and own[-1] < own[0] / 4
