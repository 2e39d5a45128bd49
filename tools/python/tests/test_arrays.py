"""The array namespace and NumPy's protocols, against NumPy."""

import inspect
import operator
from typing import Any

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from operations import CASES, FORMS, agree, check, stored
from support import ROOT, random_array

import goalc

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")

LONG = 10**9
HUGE = goalc.Tensor.from_coo([[0, 5, LONG - 1], [7, 5, 0]], [2.0, -3.0, 4.0], (LONG, LONG))


@pytest.mark.parametrize("name", CASES)
def test_follows_numpy(name: str) -> None:
    # Indexing has far more kinds of argument than any function.
    @settings(max_examples=settings().max_examples * (15 if name == "getitem" else 1) // 5)
    @given(st.data())
    def follows(data: st.DataObject) -> None:
        case = CASES[name](data.draw)
        for form in FORMS[:3]:
            check(case, lambda array, form=form: stored(array, form))
        check(case, lambda array: stored(array, data.draw(st.sampled_from(FORMS))))

    follows()


def test_every_function_is_held_against_numpy_and_the_manual_lists_the_rest() -> None:
    import array_api_strict

    def public(namespace: Any) -> set[str]:
        return {name for name in dir(namespace) if name[0] != "_" and not inspect.ismodule(getattr(namespace, name))}

    elsewhere = "asarray from_dlpack zeros ones full full_like empty empty_like eye arange linspace broadcast_shapes"
    elsewhere += " can_cast finfo iinfo isdtype result_type concatenate einsum load save"
    functions = {name for name in public(goalc) if inspect.isfunction(getattr(goalc, name))}
    assert functions - CASES.keys() == set(elsewhere.split())
    manual = (ROOT / "docs/python-arrays.md").read_text()
    standard = {name for name in array_api_strict.__all__ if "strict" not in name.lower() and name[0] != "_"}
    lacking = standard - set(dir(goalc)) - {"Device", "ModuleType"} | set(array_api_strict.linalg.__all__) - public(
        goalc.linalg
    )
    assert {name for name in lacking if f"`{name}`" not in manual} == set()


def test_creation_and_types() -> None:
    for name, arguments, options in [
        ("zeros", [(2, 3)], {"dtype": bool}),
        ("ones", [4], {}),
        ("full", [(2, 1), 2], {}),
        ("full", [(2, 2), 0], {"dtype": np.complex64}),
        ("eye", [3, 5], {"k": -1, "dtype": np.float32}),
        ("eye", [3], {"k": 4}),
        ("arange", [2, 9, 3], {}),
        ("linspace", [0, 1, 5], {"endpoint": False}),
        ("full_like", [np.ones(3, np.float32), 2], {}),
        ("asarray", [[[1, 0], [2, 3]]], {"dtype": np.float32}),
    ]:
        agree(getattr(goalc, name)(*arguments, **options), getattr(np, name)(*arguments, **options))
    x = goalc.empty((LONG, LONG), dtype=goalc.float32)
    assert x.__array_namespace__() is goalc and (x.size, x.nnz, x.device) == (LONG**2, 0, "cpu")
    assert goalc.result_type(x, 1j) == goalc.complex64 and goalc.finfo(x).bits == 32 and goalc.can_cast(x, float)
    assert goalc.isdtype(x.dtype, ("bool", "numeric")) and goalc.iinfo(goalc.int64).max == 2**63 - 1
    assert list(goalc.__array_namespace_info__().dtypes(kind="real floating")) == ["float32", "float64"]
    assert [10, 20][goalc.asarray(1)] == 20
    for attempt, error in [
        (lambda: x.astype(np.int32), TypeError),
        (lambda: x.to("tpu"), ValueError),
        (lambda: goalc.zeros(-1), ValueError),
        (lambda: goalc.zeros([1] * 65), ValueError),
        (lambda: goalc.asarray([1.0], copy=False), ValueError),
        (lambda: x.__array_namespace__(api_version="2099.12"), ValueError),
        (lambda: x[0.5], IndexError),
        (lambda: goalc.ones(2, dtype=int) + 2**70, OverflowError),
    ]:
        with pytest.raises(error):
            attempt()


@pytest.mark.parametrize("form", FORMS)
def test_methods_operators_and_numpys_functions_give_tensors(form: str) -> None:
    a = random_array((4, 6), density=0.5)
    whole, x = a.astype(int), stored(a, form)
    for function in [
        lambda x: [x.reshape(2, -1), x.reshape((24,)), x.transpose(), x.transpose(1, 0), x.mT, x.flatten(), x.copy()],
        lambda x: [
            x.sum(0),
            x.prod(1),
            x.mean(),
            x.var(1, ddof=1),
            x.std(),
            x.max(0),
            x.min(),
            x.argmax(1),
            x.argmin(),
        ],
        lambda x: [x.any(0), x.all(1), x.cumsum(), x.cumprod(0), x.clip(0, 2), x.round(1), x.trace(), x.diagonal(1)],
        lambda x: [x.swapaxes(0, 1), x[None].squeeze(), x.repeat(2, 0), x.take([1, 2]), x.dot(a.T), x.real, x.imag],
        lambda x: [x // 2, 7 // (x + 4), x % 2, 2.0**x, x**3, *x, *x.nonzero(), x.astype(bool), x.conjugate()],
        lambda x: [f(x.astype(int), whole + 3) for f in (operator.and_, operator.or_, operator.xor, operator.lshift)],
        lambda x: [
            np.sum(x, 1),
            np.amax(x, axis=0, out=None),
            np.concatenate([x, a]),
            np.where(x > 0, x, 0),
            *np.where(x),
        ],
        lambda x: [
            np.add.reduce(x),
            np.maximum.reduce(x, 1),
            np.multiply.outer(x[0], x[1]),
            np.cbrt(x),
            np.fmax(x, a.T[0, 0]),
        ],
        lambda x: [a - x, a.T @ x, np.float64(2) * x, scipy.special.erf(x), np.linalg.norm(x), np.nan_to_num(x)],
        lambda x: [
            np.einsum("ij,kj", x, a, optimize=["einsum_path", (0, 1)]),
            np.tensordot(a, x),
            np.moveaxis(x, 0, 1),
        ],
    ]:
        agree(function(x), function(a))
    assert np.allclose(x, a + 1e-10) and not np.allclose(x, a + 1) and np.array_equal(x, a) and x.tolist() == a.tolist()


def test_numpy_does_the_rest_on_dense_arrays() -> None:
    a = random_array((4, 6), density=0.5)
    x, total = stored(a, "sparse"), np.ones((4, 6))
    total += x
    for found, wanted in [(np.median(x, 0), np.median(a, 0)), (np.sum(x, initial=1), a.sum() + 1), (total, a + 1)]:
        assert not isinstance(found, goalc.Tensor)
        np.testing.assert_array_equal(found, wanted)
    with pytest.raises(TypeError, match="immutable"):
        np.add(a, a, out=x)


def test_a_huge_sparse_tensor_stays_sparse() -> None:
    x = HUGE
    for result, nnz in [
        (x.reshape(10, -1, 100).transpose(2, 0, 1), 3),
        (np.concatenate([x, 2 * x]), 6),
        (np.stack([x, x.T], -1)[::-1, 5::2], 4),
        (x[[0, -1, 0], :], 3),
        (x[x > 0], 2),
        (np.where(x > 0, x, 0), 2),
        (np.maximum(x, x.T), 5),
        (np.clip(x, 0, 3), 2),
        (np.hypot(x, x.T), 5),
        (np.sin(x) ** 3 % 5, 3),
        (np.isnan(x), 0),
        (x / np.sum(x, axis=1, keepdims=True), 3),
        (np.roll(np.flip(x), 3, 0), 3),
        (np.diff(x), 5),
        (x.diagonal(), 1),
        (x.max(0), 2),
        (x.std(1), 3),
        (x.any(0), 3),
        (x.all(0), 0),
        (np.kron(x, np.eye(2)), 6),
    ]:
        assert result.nnz == nnz and (result.is_sparse or result.size < 10)
    assert (x.argmax().item(), x.argmin().item(), x.min().item()) == ((LONG - 1) * LONG, 5 * LONG + 5, -3)
    assert np.shape(x) == (LONG, LONG) and np.allclose(x, x + 1e-12 * x) and float(np.linalg.norm(x)) == 29**0.5
    assert goalc.unique_counts(x).counts.tolist() == [1, LONG**2 - 3, 1, 1]


def test_a_large_sparse_tensor_is_never_made_dense_unasked() -> None:
    large = goalc.eye(20_000)
    for attempt in [np.asarray, np.sort, np.median, np.linalg.svd, goalc.linalg.inv, np.add.accumulate, np.modf]:
        with pytest.raises(TypeError, match=r"2\.98 GiB.*to_numpy\(\)"):
            attempt(large)
    with pytest.raises(TypeError, match="to_numpy"):
        scipy.sparse.eye_array(20_000) @ large
    for attempt in [np.cos, np.exp, lambda x: x + 1, lambda x: x == 0, lambda x: np.logaddexp(x, x), lambda x: 2**x]:
        with pytest.raises(MemoryError):
            attempt(HUGE)


def test_tiles_stay_tiles() -> None:
    x = goalc.Tensor.from_blocks(
        {(0, 1, 0): np.ones((4, 8, 4)), (1, 0, 1): np.full((4, 4, 4), 2.0)}, [[4, 4], [4, 8], [4, 4]]
    )
    for result in [
        x.reshape(96, 8),
        x.reshape(8, 3, 4, 8),
        x[::-1],
        x[:, [0, 1, 5, 7]],
        x[0],
        np.sinh(x),
        x.astype("f4"),
    ]:
        assert result.is_sparse and max(map(len, result.block_sizes)) > 1
    half = random_array((30, 30))
    antisymmetric = goalc.Tensor(half - half.T).with_symmetry("ij = -ji")
    assert (-antisymmetric).symmetry == "ij = -ji" and (antisymmetric**2).symmetry == "ij = ji"
    agree(np.ceil(antisymmetric / 4), np.ceil((half - half.T) / 4))


def test_dlpack_shares_dense_memory() -> None:
    a = random_array((3, 4))
    x = goalc.from_dlpack(a)
    shared = np.from_dlpack(x.T)
    assert np.shares_memory(shared, x.to_numpy()) and not shared.flags.writeable and (shared == a.T).all()
    assert not np.shares_memory(x.to_numpy(), a) and np.shares_memory(goalc.from_dlpack(a, copy=False).to_numpy(), a)
    np.testing.assert_array_equal(np.from_dlpack(x > 0), a > 0, strict=True)
    with pytest.raises(BufferError, match="only dense"):
        np.from_dlpack(HUGE)
