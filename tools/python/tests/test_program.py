"""`goalc.Program`, its gradient, and the planner under opt_einsum."""

import pickle
from typing import Any

import numpy as np
import opt_einsum
import pytest
import scipy.sparse
from support import ROOT, random_array

import goalc
import goalc.opt_einsum
from goalc import _engine

LAYER = "H[i,f] = A[i,j] * X[j,g] * W[g,f]; loss = tanh(H[i,f] / 8)"


def layer_inputs(seed: int) -> dict[str, Any]:
    graph = scipy.sparse.csr_array(random_array((40, 40), density=0.05, seed=seed))
    return {"A": graph, "X": random_array((40, 6), seed=seed), "W": random_array((6, 3), seed=seed)}


def test_plans_once_and_explains() -> None:
    program = goalc.Program(LAYER, outputs=["H", "loss"], threads=2, memory="64MiB")
    assert repr(program) == "<goalc.Program: A, X, W -> H, loss>" and str(program) == LAYER
    planned, plans = program.explain(**layer_inputs(0)), set(_engine._local_plans.values())
    for seed in range(3):
        inputs = layer_inputs(seed)
        results, wanted = pickle.loads(pickle.dumps(program))(**inputs), inputs["A"] @ inputs["X"] @ inputs["W"]
        np.testing.assert_array_equal(results["H"].to_numpy(), wanted)
        assert float(program(**inputs)["loss"]) == pytest.approx(np.tanh(wanted / 8).sum())
    assert set(_engine._local_plans.values()) == plans
    assert "tanh" in planned and "tanh" in program.explain() and planned != program.explain()


def test_memory_is_met_by_loops_or_refused() -> None:
    x, text = np.linspace(0, 1, 3000), "s = exp(x[i] * x[j])"
    program = goalc.Program(text, memory=40 << 20)
    assert float(program(x=x)["s"]) == pytest.approx(np.exp(np.outer(x, x)).sum()) and " for " in program.explain()
    with pytest.raises(MemoryError, match="would do"):
        goalc.Program(text, memory=100)(x=x)


def test_a_mapping_may_hold_more_than_the_inputs() -> None:
    program, held = goalc.Program("y = x[i] * w[i]"), {"x": [1, 2], "w": [3, 4], "note": "not an array"}
    assert (program(held)["y"].item(), program(held, w=[1, 1])["y"].item()) == (11, 3)
    assert program.gradient(held, "x")(held, grad_y=1)["grad_x"].tolist() == [3, 4] and "x" in program.explain(held)


def test_files_and_dropping() -> None:
    folder = ROOT / "examples/mp2"
    energy = goalc.Program.load(folder / "mp2.ein")(**{name: goalc.load(folder / f"{name}.npy") for name in "BCe"})
    assert float(energy["Emp2"]) == pytest.approx(-0.128821783985, abs=1e-11)
    assert goalc.Program.load(ROOT / "tests/programs/mlir/samples/spgemm.mlir").outputs == ("result",)
    assert goalc.Program("y[i] = x[i] * x[i]", drop=0.5)(x=[0.5, 2])["y"].to_numpy().tolist() == [0, 4]


def test_gradient_is_a_program_restricted_to_sparse_entries() -> None:
    program, inputs = goalc.Program(LAYER), layer_inputs(1)
    a, x, w = inputs["A"].toarray(), inputs["X"], inputs["W"]
    slope = (1 - np.tanh(a @ x @ w / 8) ** 2) / 8
    gradient = program.gradient(inputs, ["A", "W"])
    found = gradient(**inputs, grad_loss=1.0)
    assert repr(gradient).endswith("-> grad_A, grad_W>") and found["grad_A"].is_sparse
    np.testing.assert_allclose(found["grad_A"].to_numpy(), slope @ (x @ w).T * (a != 0), atol=1e-12)
    np.testing.assert_allclose(found["grad_W"].to_numpy(), (a @ x).T @ slope, atol=1e-12)
    whole = program.gradient(inputs, "A", sparse=[])(**inputs, grad_loss=1.0)
    np.testing.assert_allclose(whole["grad_A"].to_numpy(), slope @ (x @ w).T, atol=1e-12)


def test_a_gpu_agrees_with_the_cpu() -> None:
    try:
        on_gpu = goalc.Program(LAYER, outputs="H", device="cuda")
    except RuntimeError as error:
        pytest.skip(f"there is no GPU: {error}")
    inputs = layer_inputs(2)
    inputs["A"], inputs["X"] = goalc.Tensor(inputs["A"]), np.asfortranarray(np.repeat(inputs["X"], 2, 0))[::2]
    for _ in range(2):
        # The second call finds the graph on the GPU, and must not find the array that has changed.
        inputs["X"] += 1
        wanted = inputs["A"].to_numpy() @ inputs["X"] @ inputs["W"]
        np.testing.assert_array_equal(on_gpu(**inputs)["H"].to_numpy(), wanted)
        np.testing.assert_array_equal(goalc.einsum("ij,jg,gf->if", *inputs.values(), device="cuda").to_numpy(), wanted)
    slopes = [
        program.gradient(inputs)(**inputs, grad_H=wanted) for program in (on_gpu, goalc.Program(LAYER, outputs="H"))
    ]
    for name, slope in slopes[0].items():
        np.testing.assert_array_equal(slope.to_numpy(), slopes[1][name].to_numpy())


def test_errors_point_at_the_text() -> None:
    program = goalc.Program("y[i] = A[i,j] * x[j]")
    for attempt, message in [
        (lambda: goalc.Program("y[i] = A[i,j] *"), r"(?s)expected a tensor.*1:16"),
        (lambda: program(A=np.ones((2, 3))), "unknown name `x`"),
        (lambda: program(A=np.ones((2, 3)), x=np.ones(2)), r"(?s)extents disagree at `j`.*y\[i\] = A\[i,j\]"),
        (lambda: program(A=1, x=1, z=1), "no input `z`; it takes: A x"),
        (lambda: program.explain(), "has not run"),
        (lambda: goalc.Program("y = x", memory="lots"), "not `lots`"),
        (lambda: goalc.einsum("i", [1], device="tpu"), "unknown device `tpu`"),
        (lambda: goalc.Program("y = x", threads=0), "threads must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()


def test_the_planner_serves_opt_einsum() -> None:
    from opt_einsum.testing import rand_equation

    optimizer = goalc.opt_einsum.Optimizer(threads=1)
    for count, peer in [(8, "dp"), (30, "greedy")]:
        subscripts, shapes = rand_equation(count, 3, n_out=2, d_min=2, d_max=3, seed=count)
        operands = [np.random.default_rng(0).random(shape) for shape in shapes]
        costs = [opt_einsum.contract_path(subscripts, *operands, optimize=o)[1].opt_cost for o in (optimizer, peer)]
        assert costs[0] <= 1.02 * float(costs[1])
        found, wanted = (opt_einsum.contract(subscripts, *operands, optimize=o) for o in (optimizer, peer))
        np.testing.assert_allclose(found, wanted)
    with pytest.raises(MemoryError, match="within 2 elements"):
        opt_einsum.contract(subscripts, *operands, optimize=optimizer, memory_limit=2)


def test_batches_of_other_shapes_take_over_a_plan(monkeypatch: pytest.MonkeyPatch) -> None:
    program = goalc.Program("y[i,g] = A[i,j] * X[j,f] * W[f,g] + sum(k: (i < k) + 0 * A[i,k]) + max(j: A[i,j])")
    plans, refitted = [], _engine._cached_plan

    def counted(kept, key, make):
        return refitted(kept, key, make if kept is _engine._local_plans else lambda: plans.append(key) or make())

    monkeypatch.setattr(_engine, "_cached_plan", counted)
    for rows, width in [(70, 70), *((rows, 65) for rows in range(66, 90))]:
        A, X, W = np.eye(rows) - np.eye(rows, k=3), np.arange(rows * width).reshape(rows, width), np.ones((width, 3))
        wanted = A @ X @ W + (np.arange(rows)[::-1] + 1)[:, None]
        np.testing.assert_allclose(program(A=scipy.sparse.csr_array(A), X=X, W=W)["y"].to_numpy(), wanted)
    assert len(plans) == 2


def test_the_gradient_of_a_maximum_stays_sparse_beside_empty_rows() -> None:
    A = goalc.Tensor.from_coo([[3, 3, 8], [1, 2, 5]], [2.0, 7.0, -1.0], (200_000, 200_000))
    inputs = {"A": A, "x": np.ones(200_000)}
    forward = goalc.Program("S[i,j] = A[i,j] * x[j]; y = sum(i: max(j: S[i,j] where A[i,j]))", memory="200MiB")
    found = forward.gradient(inputs, "x")(inputs, grad_y=1.0)["grad_x"]
    assert found.nnz == 2 and found[:6].tolist() == [0, 0, 7, 0, 0, -1]


def test_a_program_follows_its_inputs_from_one_kind_to_another() -> None:
    program = goalc.Program("y[i] = s * A[i,j] * x[j]")
    for size, dtype, is_sparse in [
        (3, "f8", False),
        (3, "f8", False),
        (3, "f8", True),
        (3, "c16", True),
        (5, "f8", True),
    ]:
        a, x = np.diag(np.arange(size)).astype(dtype), np.ones(size)
        matrix = goalc.Tensor.from_coo(a.nonzero(), a[a.nonzero()], a.shape) if is_sparse else a
        for inputs in ({"s": 2.0, "A": matrix, "x": x}, {"x": x, "A": matrix, "s": 2.0, "other": None}):
            np.testing.assert_array_equal(program(inputs)["y"].to_numpy(), 2 * a @ x, strict=True)
