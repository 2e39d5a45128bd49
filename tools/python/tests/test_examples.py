"""The examples, and the code in the manual."""

import importlib.util
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse.csgraph
from support import ROOT, needs_mpi, python

import goalc


def blocks_of(page: str, start: str) -> str:
    return "".join(re.findall(rf"```python\n({start}.*?)```", (ROOT / page).read_text(), re.DOTALL))


@pytest.mark.parametrize(
    "page",
    ["README.md", *(f"docs/{name}.md" for name in ["python", "symmetry"])]
    + [f"docs/python-{name}.md" for name in ["arrays", "scipy", "networks", "ebcc"]],
)
def test_the_manual(page: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """A page's blocks run in order. Those that start with a comment need MPI or another library."""
    monkeypatch.chdir(tmp_path)
    code = blocks_of(page, "[^#]")
    assert code
    Path("page.py").write_text(code)
    runpy.run_path("page.py")


@pytest.mark.parametrize(
    ("page", "library"), [("tensorly", "tensorly"), ("torch", "torch"), ("networks", "quimb"), ("ebcc", "ebcc")]
)
def test_the_pages_of_other_libraries(page: str, library: str) -> None:
    """Each has a process of its own, since it changes the library's settings."""
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"{library} is not installed")
    code = blocks_of(f"docs/python-{page}.md", "")
    assert library in code
    python("-c", code)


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


def test_the_graph_algorithms_agree_with_dense_ones(capsys, monkeypatch, tmp_path) -> None:
    rng = np.random.default_rng(0)
    upper = np.triu(rng.integers(1, 5, (30, 30)) * (rng.random((30, 30)) < 0.15), 1).astype(float)
    upper[:, 7] = upper[7] = 0
    A, linked = upper + upper.T, upper + upper.T != 0
    goalc.save(tmp_path / "graph.mtx", scipy.sparse.csr_array(A))
    monkeypatch.setattr("sys.argv", ["graphs.py", str(tmp_path / "graph.mtx")])
    runpy.run_path(str(ROOT / "examples/python/graphs.py"))
    printed = re.split(r"\w+:", capsys.readouterr().out)[1:]
    rank, distances, triangles, attention = ([float(x) for x in part.strip(" []\n").split()] for part in printed)

    steps = np.where(linked.any(axis=1, keepdims=True), A, 1)
    stationary = np.linalg.solve(np.eye(30) - 0.85 * (steps / steps.sum(axis=1, keepdims=True)).T, np.full(30, 0.005))
    assert rank == pytest.approx(stationary[:8], abs=2e-6)
    assert distances == list(scipy.sparse.csgraph.dijkstra(A, indices=0)[:8])
    assert triangles == [np.trace(np.linalg.matrix_power(linked * 1, 3)) / 6]
    features = np.cos(np.arange(120.0)).reshape(30, 4)
    weights = linked[0] * np.exp(features @ features[0])
    assert attention == pytest.approx(weights @ features / weights.sum(), abs=2e-6)
