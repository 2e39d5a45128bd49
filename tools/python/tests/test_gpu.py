"""Tensors on a GPU, and the arrays of PyTorch, CuPy and JAX there. Without a GPU only the refusals are tested."""

import gc
import operator
from typing import Any

import numpy as np
import pytest
import scipy.sparse
from support import random_array

import goalc

torch = pytest.importorskip("torch")
einsum, Program, Sparse = operator.attrgetter("einsum", "Program", "Sparse")(pytest.importorskip("goalc.torch"))
needs_gpu = pytest.mark.skipif(not (goalc.cuda.device_count() and torch.cuda.is_available()), reason="there is no GPU")

A, X = random_array((40, 30), density=0.1), random_array((30, 6), seed=1)
ATTENTION = """
    score[i,j,h] = A[i,j] * Q[i,h,d] * K[j,h,d]
    top[i,h] = max(j: score[i,j,h] where A[i,j])
    weight[i,j,h] = A[i,j] * exp(score[i,j,h] - top[i,h])
    total[i,h] = weight[i,j,h]
    out[i,h,d] = weight[i,j,h] * K[j,h,d] / total[i,h]
"""


def on_gpu(array: Any) -> Any:
    return torch.as_tensor(array, device="cuda")


def test_devices_that_do_not_exist_are_refused() -> None:
    with pytest.raises(ValueError, match="not 'tpu'"):
        goalc.Tensor(A).to("tpu")
    with pytest.raises((RuntimeError, ValueError), match="cannot use a GPU|there is no GPU 99"):
        goalc.Tensor(A).to("cuda:99")


@needs_gpu
@pytest.mark.parametrize("dtype", [np.int64, np.float32, np.float64, np.complex64])
def test_the_array_functions_keep_a_tensor_on_its_gpu(dtype: Any) -> None:
    dense, columns = random_array((40, 30), dtype, 0.1), X.astype(dtype)
    for given in dense, scipy.sparse.csr_array(dense):
        a, x = goalc.Tensor(given).to("cuda"), goalc.asarray(columns, device="cuda")
        for function in [
            lambda a, x: a @ x,
            lambda a, x: a.T @ a - 2,
            lambda a, x: (a * x[:, 0]).sum(axis=1),
            lambda a, x: a[3:20:2, ::-1].reshape(-1),
            lambda a, x: abs(a).max(axis=0) + (x[:, 1] != 1),
            lambda a, x: np.hypot(a.real, x.real[:, 0]),
            lambda a, x: np.concatenate([a, x.T]),
        ]:
            found = function(a, x)
            assert found.device == "cuda:0"
            np.testing.assert_allclose(found.to("cpu").to_numpy(), function(dense, columns), rtol=1e-6)
    with pytest.raises(ValueError, match="different devices"):
        goalc.einsum("ij,jk", a, columns)


@needs_gpu
def test_dense_arrays_come_and_go_without_a_copy() -> None:
    array = on_gpu(X)
    shared, copied = goalc.from_dlpack(array), goalc.Tensor(array)
    assert torch.from_dlpack(shared).data_ptr() == array.data_ptr() != torch.from_dlpack(copied).data_ptr()
    assert torch.equal(goalc.einsum("ij->ji", array[::2, 1:]).to_torch(), array[::2, 1:].T)
    assert goalc.Tensor(array > 0).dtype == bool and goalc.einsum("ij->", array.int()).item() == X.sum()
    result = torch.from_dlpack(shared + 1)
    del shared, copied
    gc.collect()
    goalc.cuda.release_memory()
    assert torch.equal(result, array + 1) and np.array_equal(np.from_dlpack(goalc.Tensor(array), device="cpu"), X)


@needs_gpu
def test_pytorchs_sparse_layouts_are_checked_and_followed_through_changes() -> None:
    dense, x = on_gpu(A), on_gpu(X)
    for sparse in dense.to_sparse(), dense.to_sparse_csr(), dense.to_sparse_csc(), dense.to_sparse(1):
        assert torch.equal(einsum("ij,jf->if", sparse, x), dense @ x)
        assert torch.equal(goalc.Tensor(sparse).to_torch().to_dense(), dense)
    indices, values = on_gpu([[2, 0, 2], [1, 5, 1]]), on_gpu([1.0, 2.0, 3.0]).double()
    for row in 0, 7:
        indices[0, 1] = row
        matrix = Sparse(indices, values, (40, 30))
        assert torch.equal(einsum("ij,jf->if", matrix, x), matrix.to_torch().to_dense() @ x)
    indices[1, 0] = 30
    with pytest.raises(ValueError, match="an index in mode 1 is outside its extent"):
        einsum("ij,jf->if", matrix, x)
    falling = torch.sparse_csr_tensor(on_gpu([0, 3, 2, 3]), indices[0], values, (3, 30), check_invariants=False)
    with pytest.raises(ValueError, match="index pointers must rise"):
        goalc.Tensor(falling)


@needs_gpu
def test_cupy_and_jax_share_their_arrays() -> None:
    cp, jax = pytest.importorskip("cupy"), pytest.importorskip("jax")
    sparse, bcoo = pytest.importorskip("cupyx.scipy.sparse"), pytest.importorskip("jax.experimental.sparse").BCOO
    a, x = A.astype(np.float32), X.astype(np.float32)
    for form in "csr", "csc", "coo":
        with cp.cuda.Stream(non_blocking=True):
            product = goalc.einsum("ij,jf", sparse.csr_matrix(cp.asarray(a)).asformat(form), cp.asarray(x)[:, ::-1])
            np.testing.assert_array_equal(cp.from_dlpack(product).get(), (a @ x[:, ::-1]).T)
    padded = bcoo.fromdense(jax.numpy.asarray(a), nse=500)
    np.testing.assert_array_equal(jax.numpy.from_dlpack(goalc.einsum("ij,jf->if", padded, jax.numpy.asarray(x))), a @ x)
    indices, values = map(cp.from_dlpack, goalc.Tensor(padded).entries())
    np.testing.assert_array_equal(sparse.coo_matrix((values, tuple(indices)), a.shape).toarray().get(), a)


@needs_gpu
def test_work_is_ordered_on_the_current_stream() -> None:
    x, stream = torch.zeros(1 << 22, device="cuda"), torch.cuda.Stream()
    einsum("i,i->", x, x).item()
    with torch.cuda.stream(stream):
        for value in range(1, 4):
            torch.cuda._sleep(20_000_000)
            assert (einsum("i,i->", x + value, x + 1) / len(x)).item() == value


@needs_gpu
@pytest.mark.parametrize("mode", ["eager", "compiled", "functional"])
def test_attention_and_its_gradients_equal_those_on_the_host(mode: str) -> None:
    torch.manual_seed(0)
    edges, program = ((torch.rand(300, 300) < 0.1) | torch.eye(300, dtype=torch.bool)).nonzero().T, Program(ATTENTION)
    given = [torch.rand(edges.shape[1]).double() + 0.5, *torch.randn(2, 300, 2, 8).double()]

    def loss(edges: Any, a: Any, q: Any, k: Any) -> Any:
        return program(A=Sparse(edges, a, (300, 300)), Q=q, K=k)["out"].square().sum()

    found = []
    for device in "cpu", "cuda":
        inputs = [x.detach().to(device).requires_grad_() for x in given]
        if mode == "functional":
            found.append(torch.func.grad(loss, (1, 2, 3))(edges.to(device), *inputs))
        else:
            run = torch.compile(loss, fullgraph=True, backend="aot_eager") if mode == "compiled" else loss
            found.append(torch.autograd.grad(run(edges.to(device), *inputs), inputs))
    assert all(gradient.is_cuda for gradient in found[1])
    torch.testing.assert_close([gradient.cpu() for gradient in found[1]], list(found[0]))


@needs_gpu
def test_sparse_results_constants_and_short_floats() -> None:
    dense, x = on_gpu(A), on_gpu(X)
    left = on_gpu(random_array((40, 6), seed=2)).requires_grad_()
    scores = einsum("ij,if,jf->ij", dense.to_sparse(), left, x, layout=torch.sparse_coo)
    assert torch.equal(scores.to_dense(), dense * (left @ x.T))
    assert torch.equal(torch.autograd.grad(scores.values().sum(), left)[0], dense @ x)
    assert torch.equal(einsum("ij,jf->if", scipy.sparse.csr_array(A), x), dense @ x)
    # In its own type, this sum would stop at 256.
    ones = torch.ones(1024, dtype=torch.bfloat16, device="cuda")
    assert einsum("i,i->", ones, ones).dtype == torch.bfloat16 and einsum("i,i->", ones, ones) == 1024
    constant = goalc.Tensor(x)
    constant.to_torch().zero_()
    einsum("jf->jf", x).zero_()
    assert torch.equal(constant.to_torch(), x) and np.array_equal(x.cpu(), X)
