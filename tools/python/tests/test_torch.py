"""`goalc.torch`, against `gradcheck` and plain PyTorch."""

import operator
import pickle
from typing import Any

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from support import arrays, einsums, random_array

import goalc

torch = pytest.importorskip("torch")
einsum, Program, Sparse = operator.attrgetter("einsum", "Program", "Sparse")(pytest.importorskip("goalc.torch"))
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


def test_a_gradient_follows_the_extents_of_an_input_that_it_does_not_read() -> None:
    for shape in (1, 1, 3), (2, 2, 3), (3, 2, 3):
        x = torch.ones(shape, requires_grad=True)
        assert torch.equal(torch.autograd.grad(einsum("kib->b", x).sum(), x)[0], x)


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


def test_a_score_of_zero_keeps_its_edge_and_its_gradient() -> None:
    edges = torch.tensor([[True, True, False], [False, True, True]])
    keys = torch.tensor([[1.0, 2], [0, 1], [3, 0]])
    weights = torch.arange(6.0).reshape(2, 3)
    in_scipy = scipy.sparse.csr_array(edges.float().numpy())
    stored_zeros = torch.sparse_coo_tensor(edges.nonzero().T, torch.tensor([1.0, 0, 1, 1]))
    masks = [edges.float().to_sparse(), edges.float().to_sparse_csr(), edges, edges.numpy(), in_scipy]
    for mask in [*masks, goalc.Tensor(in_scipy), goalc.Tensor(weights * edges + edges) > 0, stored_zeros]:
        queries = torch.zeros(2, 2, requires_grad=True)
        scores = einsum("ij,id,jd->ij", mask, queries, keys, layout=torch.sparse_coo)
        assert torch.equal(scores.indices(), edges.nonzero().T)
        assert torch.equal(torch.sparse.softmax(scores, 1).to_dense(), edges / 2)
        (gradient,) = torch.autograd.grad((scores.to_dense() * weights).sum(), queries)
        assert torch.equal(gradient, (goalc.Tensor(mask).to_torch().to_dense() * weights) @ keys)


@given(einsums(extents=(2, 3, 1)), st.data())
def test_a_sparse_result_has_the_pattern_of_its_masks(
    case: tuple[str, list[tuple[int, ...]]], data: st.DataObject
) -> None:
    subscripts, shapes = case
    values = [data.draw(arrays(shape, [np.float64])) for shape in shapes]
    patterns = [
        data.draw(arrays(shape, [np.bool_])) if shape and data.draw(st.booleans()) else None for shape in shapes
    ]
    leaves = [torch.from_numpy(x if at is None else x[at]).requires_grad_() for x, at in zip(values, patterns)]
    operands = [
        leaf if at is None else torch.sparse_coo_tensor(np.argwhere(at).T, leaf, at.shape)
        for leaf, at in zip(leaves, patterns)
    ]
    found = einsum(subscripts, *operands, layout=torch.sparse_coo)
    wanted = torch.einsum(subscripts, *(operand.to_dense() for operand in operands))
    assert torch.equal(found.to_dense(), wanted)
    if wanted.ndim:
        terms = np.einsum(subscripts, *(np.ones(s) if at is None else 1.0 * at for s, at in zip(shapes, patterns)))
        assert found.indices().T.tolist() == np.argwhere(terms).tolist()
    weights = torch.from_numpy(random_array(tuple(wanted.shape)))
    losses = [(result.to_dense() * weights).sum() for result in (found, wanted)]
    torch.testing.assert_close(*(torch.autograd.grad(loss, leaves, retain_graph=True) for loss in losses))


@pytest.mark.parametrize("first", ["bool", "uint8", "int64", "float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("second", ["bfloat16", "float32", "complex64"])
def test_the_type_does_not_depend_on_the_wrapping(first: str, second: str) -> None:
    a, x = torch.eye(3, dtype=getattr(torch, first)), torch.ones(3, 2, dtype=getattr(torch, second))
    operands = [a, a.to_sparse(), goalc.Tensor(a), pickle.loads(pickle.dumps(goalc.Tensor(a.to_sparse()).T))]
    operands += [] if first == "bfloat16" else [a.numpy()]
    for operand in operands:
        assert einsum("ij,jf->if", operand, x).dtype == torch.promote_types(a.dtype, x.dtype)
    assert len({goalc.einsum("ij,jf->if", operand, x).dtype for operand in operands}) == 1


def test_duplicates_of_true_are_true() -> None:
    repeated = torch.sparse_coo_tensor([[0, 0, 1]], [True, True, True])
    assert goalc.einsum("i->", repeated).item() == einsum("i->", repeated).item() == 2


def test_nothing_leaves_autograd_silently() -> None:
    program, tensor = goalc.Program("y = x[i] * x[i]"), goalc.Tensor([1.0, 2.0])
    dense = torch.nn.Parameter(torch.tensor([1.0, 2.0]))
    for x in (dense, dense.to_sparse()):
        with pytest.raises(TypeError, match="the input `x` requires a gradient"):
            program(x=x)
        with pytest.raises(TypeError, match="the other operand requires a gradient"):
            tensor @ x
        with pytest.warns(RuntimeWarning, match="no gradient flows through goalc.einsum"):
            assert goalc.einsum("i,i", x, x).item() == 5
        assert program(x=x.detach())["y"].item() == 5
        with torch.no_grad():
            assert program(x=x)["y"].item() == (tensor @ x).item() == 5
        assert program.gradient({"x": x})(x=x.detach(), grad_y=1.0)["grad_x"].to_numpy().tolist() == [2, 4]


ATTENTION = """
score[i,j] = A[i,j] * Q[i,d] * K[j,d]
top[i] = max(j: score[i,j] where A[i,j])
weight[i,j] = A[i,j] * exp(score[i,j] - top[i])
total[i] = weight[i,j]
out[i,f] = weight[i,j] * V[j,f] / total[i]
"""


def batch(nodes: int, dtype: Any = torch.float32) -> tuple[Any, Any]:
    """The edges of a graph with loops, in no order, and features."""
    generator = torch.Generator().manual_seed(nodes)
    edges = ((torch.rand(nodes, nodes, generator=generator) < 0.2) | torch.eye(nodes, dtype=torch.bool)).nonzero().T
    return edges[:, torch.randperm(edges.shape[1], generator=generator)], torch.randn(
        nodes, 4, generator=generator, dtype=dtype
    )


def network(is_goalcs: bool) -> Any:
    """A graph convolution and an attention layer."""
    attention = Program(ATTENTION)

    def loss(weights: Any, edges: Any, x: Any) -> Any:
        nodes, ones = x.shape[0], x.new_ones(edges.shape[1])
        if is_goalcs:
            graph = Sparse(edges, ones, (nodes, nodes))
            h = einsum("ij,jf,fg->ig", graph, x, weights[0]).tanh()
            return (attention(A=graph, Q=h @ weights[1], K=h, V=h)["out"] - x).square().mean()
        graph = x.new_zeros(nodes, nodes).index_put((edges[0], edges[1]), ones)
        h = (graph @ x @ weights[0]).tanh()
        return ((h @ weights[1] @ h.T).masked_fill(graph == 0, -torch.inf).softmax(1) @ h - x).square().mean()

    return loss


@pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])
def test_a_network_trains_as_pytorchs_on_changing_shapes(backend: str | None) -> None:
    def train(loss: Any) -> list[float]:
        weights = torch.linspace(-1, 1, 32).sin().reshape(2, 4, 4).requires_grad_()
        optimizer, losses = torch.optim.SGD([weights], lr=0.3), []
        for step in range(12):
            with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
                value = loss(weights, *batch(20 + step % 6))
            optimizer.zero_grad()
            value.backward()
            optimizer.step()
            losses.append(value.item())
        return losses

    torch.compiler.reset()
    own = (
        network(True)
        if backend is None
        else torch.compile(network(True), fullgraph=True, dynamic=True, backend=backend)
    )
    found, wanted = train(own), train(network(False))
    assert found == pytest.approx(wanted, rel=1e-4) and found[-1] < found[5]


def test_torch_func() -> None:
    edges, x = batch(9, torch.float64)
    weights, xs = torch.linspace(-1, 1, 32, dtype=torch.float64).reshape(2, 4, 4), torch.stack([x, x.cos(), 2 * x])
    for transform in [
        lambda f: torch.func.grad(f, (0, 2))(weights, edges, x),
        lambda f: torch.func.vmap(f, (None, None, 0))(weights, edges, xs),
        lambda f: torch.func.vmap(torch.func.grad(f), (None, None, 0))(weights, edges, xs),
        lambda f: torch.func.grad(lambda w: torch.func.vmap(f, (None, None, 0))(w, edges, xs).sum())(weights),
        lambda f: torch.func.jacrev(torch.func.grad(f))(weights, edges, x),
    ]:
        torch.testing.assert_close(transform(network(True)), transform(network(False)))


def test_the_backward_pass_reuses_the_forward_one(monkeypatch: pytest.MonkeyPatch) -> None:
    from goalc.torch import _operator

    def inputs_of_backward(program: Any, **inputs: Any) -> set[str]:
        (result,), call, sources = program(inputs).values(), _operator.Call, []
        with monkeypatch.context() as patch:
            patch.setattr(_operator, "Call", lambda source, *rest: sources.append(source) or call(source, *rest))
            result.sum().backward()
        return set(sources[0].inputs)

    edges, x = batch(30)
    inputs = {"A": Sparse(edges, torch.ones(edges.shape[1]), (30, 30)), "Q": x.requires_grad_(), "K": x, "V": x}
    assert {"weight", "total"} <= inputs_of_backward(Program(ATTENTION), **inputs)
    assert not {"weight", "total"} & inputs_of_backward(Program(ATTENTION, memory="1GiB"), **inputs)


def test_a_programs_outputs_and_their_gradients() -> None:
    program = Program(
        "S[i,j] = A[i,j] * tanh(x[i,f] * x[j,f]); y[i] = S[i,j] * x[j, 0] * c; z[i] = x[i in 2.., 1] * 2",
        outputs=["S", "y", "z"],
        sparse={"S": "A"},
    )
    edges, x = batch(6, torch.float64)
    values = torch.linspace(0, 1, edges.shape[1], dtype=torch.float64)

    def outputs(values: Any, x: Any) -> tuple[Any, ...]:
        found = program({"A": Sparse(edges, values, (len(x), len(x))), "x": x, "unused": None}, c=0.5)
        return found["S"].values, found["y"], found["z"]

    scores = values * (x[edges[0]] * x[edges[1]]).tanh().sum(1)
    wanted = scores, x.new_zeros(6).index_add(0, edges[0], scores * x[edges[1], 0] / 2), 2 * x[2:, 1]
    torch.testing.assert_close(outputs(values, x), wanted)
    torch.testing.assert_close(
        torch.compile(outputs, fullgraph=True, dynamic=True, backend="aot_eager")(values, x), wanted
    )
    leaves = values.requires_grad_(), x.requires_grad_()
    assert torch.autograd.gradcheck(outputs, leaves, fast_mode=True)
    assert torch.autograd.gradgradcheck(outputs, leaves, fast_mode=True)
    with pytest.raises(ValueError, match="duplicates"):
        program(A=Sparse(edges.repeat(1, 2), values.repeat(2), (6, 6)), x=x, c=1)
    with pytest.raises(ValueError, match="values of the shape"):
        program(A=Sparse(edges, values[1:], (6, 6)), x=x, c=1)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_short_floats_and_autocast(dtype: str) -> None:
    short, x = getattr(torch, dtype), torch.ones(3, 3, requires_grad=True)
    program = Program("y[i] = tanh(a[i,j] * b[j,i])")
    for function in [lambda x: einsum("ij,jk", x, x), lambda x: program(a=x, b=x)["y"]]:
        for run in [function, torch.compile(function, fullgraph=True, backend="aot_eager")]:
            assert run(x.to(short)).dtype == short and run(x).dtype == torch.float32
            with torch.autocast("cpu", short):
                result = run(x)
                assert result.dtype == short and run(x.double()).dtype == torch.float64
            assert torch.autograd.grad(result.sum(), x)[0].dtype == torch.float32
