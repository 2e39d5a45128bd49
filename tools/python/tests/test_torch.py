"""`goalc.torch.einsum`, against `gradcheck` and PyTorch's own einsum."""

from typing import Any

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from support import arrays, einsums, random_array

import goalc

torch = pytest.importorskip("torch")
einsum = pytest.importorskip("goalc.torch").einsum
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@given(einsums(extents=(2, 3, 1)), st.data())
def test_gradcheck(case: tuple[str, list[tuple[int, ...]]], data: st.DataObject) -> None:
    subscripts, shapes = case
    dense = [torch.from_numpy(data.draw(arrays(shape, [np.float64, np.complex128]))) for shape in shapes]
    patterns = [x.nonzero().T if x.ndim and x.any() and data.draw(st.booleans()) else None for x in dense]
    leaves = [(x if at is None else x[tuple(at)]).requires_grad_() for x, at in zip(dense, patterns, strict=True)]

    def function(*values: Any) -> Any:
        parts = zip(values, patterns, shapes, strict=True)
        return einsum(subscripts, *(x if at is None else torch.sparse_coo_tensor(at, x, s) for x, at, s in parts))

    wanted = np.einsum(subscripts, *(x.detach().numpy() for x in dense))
    np.testing.assert_array_equal(function(*leaves).detach().numpy(), wanted, strict=True)
    assert torch.autograd.gradcheck(function, leaves, fast_mode=True)
    if all(at is None for at in patterns):
        assert torch.autograd.gradgradcheck(function, leaves, fast_mode=True)


@pytest.mark.parametrize("layout", ["sparse_coo", "sparse_csr", "sparse_csc"])
def test_sparse_leaves_get_sparse_gradients(layout: str) -> None:
    dense = torch.from_numpy(random_array((5, 4), density=0.4))
    a = dense.to_sparse(layout=getattr(torch, layout)).requires_grad_()
    x = torch.from_numpy(random_array((4, 3))).requires_grad_()
    assert torch.autograd.gradcheck(lambda a, x: einsum("ij,jk", a, x), (a, x), masked=True)
    (gradient,) = torch.autograd.grad(einsum("ij,jk->", a, x), a)
    assert gradient.layout == a.layout and torch.equal(gradient.to_dense(), (dense != 0) * x.sum(1))


def test_stored_zeros_and_dense_fibres_have_gradients() -> None:
    values = torch.zeros(2, 3, requires_grad=True)
    weights = torch.arange(12.0).reshape(4, 3)
    einsum("ij,ij", torch.sparse_coo_tensor([[2, 0]], values, (4, 3)), weights).backward()
    assert torch.equal(values.grad, weights[[2, 0]])


def test_a_sparse_result_of_a_large_graph() -> None:
    count, generator = 100_000, torch.Generator().manual_seed(0)
    edges = torch.stack([torch.arange(count), torch.randint(count, (count,), generator=generator)])
    inputs = [torch.rand(shape, generator=generator).add(1).requires_grad_() for shape in [count, (count, 4)]]
    weights, u = inputs
    scores = einsum(
        "ij,ik,jk->ij", torch.sparse_coo_tensor(edges, weights), u, u[: edges[1].max() + 1], layout=torch.sparse_coo
    )
    wanted = weights * (u[edges[0]] * u[edges[1]]).sum(1)
    torch.testing.assert_close(scores.values(), wanted)
    gradients = [torch.autograd.grad(result.square().sum(), inputs) for result in (scores.values(), wanted)]
    torch.testing.assert_close(*gradients)


def test_other_operands_are_constants_and_types_are_kept() -> None:
    matrix = random_array((3, 4), np.float32, 0.5)
    x = torch.ones(4, requires_grad=True)
    einsum("ij,j->", scipy.sparse.csr_array(matrix), x).backward()
    assert x.grad.tolist() == matrix.sum(0).tolist()
    assert einsum("i,i", x.bfloat16(), x.bfloat16()).dtype == torch.bfloat16
    assert goalc.Tensor(matrix).to_torch().tolist() == matrix.tolist()
    assert goalc.Tensor(scipy.sparse.csr_array(matrix)).T.to_torch().to_dense().tolist() == matrix.T.tolist()
