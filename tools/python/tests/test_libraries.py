"""Other libraries, with their sources unchanged, on goalc's tensors and on NumPy's arrays."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import opt_einsum
import pytest
import scipy.sparse.linalg
from operations import FORMS, agree, stored
from opt_einsum.testing import rand_equation
from support import ROOT, python, random_array

import goalc


@pytest.mark.parametrize("form", FORMS)
def test_opt_einsum(form: str) -> None:
    for seed in range(6):
        subscripts, shapes = rand_equation(6, 3, n_out=seed % 3, d_min=2, d_max=4, seed=seed, global_dim=seed > 2)
        arrays = [random_array(shape, density=0.6, seed=seed) for shape in shapes]
        found = opt_einsum.contract(subscripts, *(stored(array, form) for array in arrays), backend="goalc")
        agree(found, opt_einsum.contract(subscripts, *arrays))


@pytest.mark.parametrize("form", FORMS[:3])
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_scipys_solvers(form: str, dtype: Any) -> None:
    a, b = random_array((60, 40), dtype, 0.1), random_array((40,), dtype)
    gram = a.conj().T @ a + np.eye(40)
    solution, status = scipy.sparse.linalg.cg(stored(gram, form), b, rtol=1e-12)
    assert status == 0
    np.testing.assert_allclose(solution, np.linalg.solve(gram, b), atol=1e-9)
    values, _ = scipy.sparse.linalg.eigsh(stored(gram, form), 3, v0=b)
    np.testing.assert_allclose(np.sort(values), np.linalg.eigvalsh(gram)[-3:])
    left, values, right = scipy.sparse.linalg.svds(stored(a, form), 3, v0=b)
    np.testing.assert_allclose(np.sort(values), np.linalg.svd(a)[1][2::-1])
    np.testing.assert_allclose(a @ right.conj().T, left * values, atol=1e-9)


@pytest.mark.parametrize("algebra", ["einsum", "core"])
def test_tensorly(algebra: str) -> None:
    import tensorly as tl
    from tensorly.decomposition import non_negative_parafac, parafac, tensor_train, tucker

    from goalc.tensorly import truncated_svd

    array = abs(random_array((70, 9, 12), density=0.08)) * np.random.default_rng(0).random((70, 9, 12))

    def models(tensor: Any, svd: Any) -> list[Any]:
        return [
            parafac(tensor, 3, n_iter_max=5, svd=svd, random_state=0).to_tensor(),
            parafac(tensor, 3, n_iter_max=5, init="random", normalize_factors=True, random_state=0).to_tensor(),
            non_negative_parafac(tensor, 2, n_iter_max=3, init="random", random_state=0).to_tensor(),
            tucker(tensor, [3, 2, 3], n_iter_max=3, svd=svd, random_state=0).to_tensor(),
            tensor_train(tensor, [1, 3, 3, 1]).to_tensor(),
        ]

    wanted = models(array, "truncated_svd")
    with tl.backend_context("goalc"), tl.tenalg.backend_context(algebra):
        for found, own in zip(models(stored(array, "sparse"), truncated_svd), wanted, strict=True):
            assert isinstance(found, goalc.Tensor)
            np.testing.assert_allclose(found.to_numpy(), own, atol=1e-8)


def test_tensorly_decomposes_a_knowledge_graph_in_a_gibibyte() -> None:
    if "GOALC_CORPUS" not in os.environ:
        pytest.skip("GOALC_CORPUS is not set")
    graph = Path(os.environ["GOALC_CORPUS"]) / "learning/wn18rr.tns.gz"
    rows = python(ROOT / "benches/libraries/decompositions.py", graph, "--rank", 4, "--sweeps", 2).stdout.splitlines()[
        2:
    ]
    for _, _, _, mebibytes, error, recomputed, _ in (row.split("|") for row in rows):
        assert float(mebibytes) < 1024 and float(error) < 1 and float(error) == pytest.approx(float(recomputed))
    assert len(rows) == 2


@pytest.mark.filterwarnings("ignore")
def test_a_quimb_circuits_amplitude() -> None:
    qtn = pytest.importorskip("quimb.tensor")

    def amplitudes(**options: Any) -> list[Any]:
        circuit, rng = qtn.Circuit(6, **options), np.random.default_rng(0)
        for layer in range(4):
            for qubit in range(6):
                circuit.u3(*rng.random(3), qubit)
            for qubit in range(layer % 2, 5, 2):
                (circuit.cz if layer < 2 else circuit.cx)(qubit, qubit + 1)
        return [
            circuit.amplitude("010110", optimize="greedy", simplify_sequence=sequence) for sequence in ("ADCRS", "")
        ]

    found = amplitudes(to_backend=goalc.asarray)
    assert all(isinstance(amplitude, goalc.Tensor) for amplitude in found)
    np.testing.assert_allclose(list(map(complex, found)), amplitudes())
