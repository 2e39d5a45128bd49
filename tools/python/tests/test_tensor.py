"""`goalc.Tensor`: operators, conversions and files."""

import operator
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes
from support import Array, arrays, random_array

import goalc

TYPES = [np.float64, np.float32, np.int64, np.complex128]


def stored(array: Array, is_sparse: bool) -> goalc.Tensor:
    if not is_sparse:
        return goalc.Tensor(array)
    return goalc.Tensor.from_coo(np.argwhere(array).T, array[array != 0], array.shape)


def same(found: Any, wanted: Any) -> None:
    assert isinstance(found, goalc.Tensor) and found.dtype == wanted.dtype and found.shape == wanted.shape
    np.testing.assert_allclose(found.to_numpy(), wanted, rtol=1e-6)


@given(shapes.mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0, max_side=4), st.data())
def test_arithmetic_follows_numpy(broadcast: Any, data: st.DataObject) -> None:
    a, b = (data.draw(arrays(shape, TYPES)) for shape in broadcast.input_shapes)
    x, y = stored(a, data.draw(st.booleans())), stored(b, data.draw(st.booleans()))
    for apply in (operator.add, operator.sub, operator.mul):
        for left, right in ((x, y), (a, y), (x, b)):
            same(apply(left, right), apply(a, b))
    exponent = data.draw(st.sampled_from([2, 0, 1, 5, -3, 0.5, -0.5]))
    same((abs(x) + 0.5) ** exponent, np.power(abs(a) + 0.5, exponent))
    number = data.draw(st.sampled_from([2, 0.5, 1j]))
    same(x / (abs(y) + 1), a / (abs(b) + 1))
    same(number - x * number, np.subtract(number, a * number))
    same(number / (1 + abs(-x.conj().T)), np.divide(number, 1 + abs(a.T)))


@given(shapes.mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0, max_side=4), st.data())
def test_comparisons_follow_numpy(broadcast: Any, data: st.DataObject) -> None:
    a, b = (data.draw(arrays(shape, [*TYPES, np.int8, np.bool_])) for shape in broadcast.input_shapes)
    for array in (a, b):
        if array.size and array.dtype.kind == "f":
            array.flat[-1] = data.draw(st.sampled_from([0.1, np.nan, np.inf, -np.inf]))
    x, y = stored(a, data.draw(st.booleans())), stored(b, data.draw(st.booleans()))
    number = data.draw(st.sampled_from([0, 1, 0.1, -1.5, np.inf, np.nan, True, np.float64(0.1)]))
    orders = [] if "c" in (a.dtype.kind, b.dtype.kind) else [operator.lt, operator.le, operator.gt, operator.ge]
    for apply in [operator.eq, operator.ne, *orders]:
        for left, right in ((x, y), (a, y), (x, b)):
            same(apply(left, right), apply(a, b))
        same(apply(x, number), apply(a, number))
        same(apply(number, y), apply(number, b))
    for apply in (operator.and_, operator.or_, operator.xor):
        same(apply(x != 0, ~(y == 1)), apply(a != 0, b != 1))
        same(apply(np.asarray(a != 0), y == 1), apply(a != 0, b == 1))
    assert ((x == y).any(), np.all(x == y)) == ((a == b).any(), (a == b).all())


def test_a_comparison_serves_as_a_mask() -> None:
    array = np.array([[0, 1, 3], [2, 0, 1]], np.float32)
    for tensor in (stored(array, True), stored(array, False)):
        same(tensor * (tensor != 1), array * (array != 1))
        same(pickle.loads(pickle.dumps(tensor > 1)).T[1:], (array > 1).T[1:])
        assert array[np.asarray(tensor > 1)].tolist() == [3, 2]
        assert np.where(tensor != 0, 1, -1).tolist() == [[-1, 1, 1], [1, -1, 1]]
        assert (tensor > 1).to_scipy().dtype == (tensor > 1).to_coo()[1].dtype == bool
        assert (tensor > 1).any(axis=0).tolist() == [True, False, True]
        assert goalc.einsum("ij->", tensor > 0).item() == 4
        with pytest.raises(ValueError, match="not one number"):
            bool(tensor == tensor)  # noqa: PLR0124
        with pytest.raises(TypeError, match="not supported for the input types"):
            tensor & tensor
    with pytest.raises(ValueError, match="complex values have no order"):
        operator.lt(goalc.Tensor([1j]), 1)


def test_comparisons_are_exact_and_stay_sparse() -> None:
    large = 2**60
    assert (goalc.Tensor([large, large + 1]) == np.array([large, large], np.uint64)).to_numpy().tolist() == [
        True,
        False,
    ]
    huge = goalc.Tensor.from_coo([[0, 10**11], [10**11, 7]], [2.0, -3.0], (10**12, 10**12))
    counts = [mask.nnz for mask in (huge > 0, huge != 0, huge <= -3, huge != huge.T, huge < 2 * huge)]
    assert counts == [1, 2, 1, 4, 1] and ((huge > 0) | (huge < 0)).nnz == 2
    assert (huge == np.inf).nnz == 0 and ((huge == 2) * np.float32(3)).dtype == np.float32
    with pytest.raises(MemoryError):
        operator.eq(huge, 0)


@given(shapes.mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2, max_side=3), st.data())
def test_matmul_follows_numpy(broadcast: Any, data: st.DataObject) -> None:
    a, b = (data.draw(arrays(shape, TYPES)) for shape in broadcast.input_shapes)
    same(stored(a, True) @ b, a @ b)
    same(a @ stored(b, data.draw(st.booleans())), a @ b)


def test_the_other_operand_may_be_scipys() -> None:
    a = random_array((4, 4), density=0.5)
    for apply in (operator.matmul, operator.add, operator.sub, operator.mul):
        same(apply(stored(a, True), scipy.sparse.csr_array(a)), apply(a, a))


@given(shapes.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=6), st.booleans(), st.data())
def test_slicing_follows_numpy(shape: tuple[int, ...], is_sparse: bool, data: st.DataObject) -> None:
    array, key = data.draw(arrays(shape, TYPES)), data.draw(shapes.basic_indices(shape, allow_newaxis=True))
    np.testing.assert_array_equal(np.asarray(stored(array, is_sparse)[key]), array[key], strict=True)


@given(shapes.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=6), st.booleans(), st.data())
def test_conversions_and_pickles_keep_everything(shape: tuple[int, ...], is_sparse: bool, data: st.DataObject) -> None:
    array = data.draw(arrays(shape, TYPES))
    for tensor, wanted in ((stored(array, is_sparse), array), (stored(array, is_sparse).T, array.T)):
        assert (tensor.shape, tensor.ndim, tensor.nnz) == (wanted.shape, wanted.ndim, np.count_nonzero(wanted))
        same(pickle.loads(pickle.dumps(tensor)), wanted)
        same(goalc.Tensor.from_coo(*tensor.to_coo(), tensor.shape), wanted)
        if shape:
            np.testing.assert_array_equal(tensor.to_scipy().toarray(), wanted, strict=True)


def test_stored_pickles_open() -> None:
    def sample(name: str) -> Any:
        return pickle.loads((Path(__file__).parent / f"samples/{name}.pickle").read_bytes())

    matrix = np.array([[0, 1.5], [2, 0]])
    same(sample("tensor-1"), matrix)
    dense, program = sample("dense-and-program-1")
    same(dense, matrix.astype(np.float32))
    same(program(A=matrix, x=[2.0, 0.1])["y"], np.array([0.0, 4]))
    same(sample("tensor-2"), matrix > 0)
    x = np.array([3.0, 5])
    # Release 1 summed outside a bracket, and so counted its other terms once for each position.
    outside = x - 2 * x * (2 * x - matrix @ x) + x * (1 / (1 + matrix)).sum(axis=1)
    same(sample("bracket-1")(A=matrix, x=x)["y"], outside)
    same(sample("bracket-2")(A=matrix, x=x)["y"], x * (x - matrix @ x))


def test_results_cannot_be_changed_through_their_arrays() -> None:
    matrix = scipy.sparse.random_array((256, 256), density=0.02, rng=np.random.default_rng(0), format="csr")
    product = goalc.einsum("ij,jk", matrix, matrix)
    converted = product.to_scipy()
    converted.check_format()
    converted.sort_indices()
    converted.data *= 2
    assert abs(product.to_scipy() - matrix @ matrix).max() < 1e-12 and converted.format == "csr"
    dense = goalc.Tensor(np.ones((3, 3)))
    assert np.shares_memory(dense.to_numpy(), np.asarray(dense))
    with pytest.raises(ValueError, match="WRITEABLE"):
        dense.to_numpy().flags.writeable = True


def test_stored_zeros_are_left_out() -> None:
    tensor = goalc.Tensor.from_coo([[0, 1, 1, 2], [0, 1, 1, 0]], [0, 2, -2, 5], (3, 10**12))
    assert (tensor.nnz, tensor.to_scipy().nnz, tensor.to_coo()[0].tolist()) == (1, 1, [[2], [0]])
    assert tensor.T.to_scipy().format == "coo"
    assert repr(tensor) == "<goalc.Tensor: shape=(3, 1000000000000), dtype=int64, nnz=1, sparse>\n  (2, 0)  5"


@pytest.mark.parametrize("name", ["t.mtx", "t.tns.gz", "t.npz", "t.npy", "t.gtn"])
def test_files(tmp_path: Path, name: str) -> None:
    array = random_array((5, 7), density=0.3)
    goalc.save(tmp_path / name, scipy.sparse.csc_array(array))
    same(goalc.load(str(tmp_path / name), dtype=np.float32), array.astype(np.float32))
    if name.endswith("mtx"):
        np.testing.assert_array_equal(scipy.io.mmread(tmp_path / name, spmatrix=False).toarray(), array)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(6,), (5, 7), (3, 4, 5), (2, 0)])
def test_pydata_sparse_and_goalc_read_each_other(tmp_path: Path, shape: tuple[int, ...], dtype: Any) -> None:
    import sparse

    array, path = random_array(shape, dtype, 0.4), tmp_path / "t.npz"
    goalc.save(path, stored(array.T, True).T)
    np.testing.assert_array_equal(sparse.load_npz(path).todense(), array, strict=True)
    np.testing.assert_array_equal(scipy.sparse.load_npz(path).toarray(), array, strict=True)
    for kind in (sparse.COO, sparse.GCXS):
        sparse.save_npz(path, kind.from_numpy(array))
        same(goalc.load(path), array)


@pytest.mark.parametrize(
    ("text", "options", "advice", "wanted"),
    [
        ("0 1 1.0\n1 2 2.0\n", {"index_base": 0}, "index_base=0 if", [[0, 1, 0], [0, 0, 2]]),
        ("0 1 1.0\n1 2 2.0\n", {"index_base": (0, 1)}, "index_base=(0,1)", [[1, 0], [0, 2]]),
        ("1,2,3\n4,5,6\n", {"read_as": "rows"}, 'read_as="rows"', [[1, 2, 3], [4, 5, 6]]),
        ("0 1\n1 1\n", {"read_as": "edges"}, 'read_as="edges"', [[0, 1], [0, 1]]),
        ("2 2 1\n1 2 2.5\n", {"read_as": "sized"}, 'read_as="sized"', [[0, 2.5], [0, 0]]),
    ],
)
def test_an_ambiguous_file_names_the_keyword_that_settles_it(
    tmp_path: Path, text: str, options: dict[str, Any], advice: str, wanted: list[list[float]]
) -> None:
    (tmp_path / "t.txt").write_text(text)
    with pytest.raises(OSError, match=re.escape(advice)):
        goalc.load(tmp_path / "t.txt")
    assert goalc.load(tmp_path / "t.txt", **options).to_numpy().tolist() == wanted


def test_errors_name_their_cause(tmp_path: Path) -> None:
    tensor = goalc.Tensor(np.ones((2, 3)))
    (tmp_path / "bad.tns").write_text("1 1 1\n1 x 2\n")
    for attempt, error, message in [
        (lambda: goalc.load(tmp_path / "none.mtx"), FileNotFoundError, "none.mtx"),
        (lambda: goalc.load(tmp_path / "bad.tns"), OSError, "bad.tns: line 2"),
        (lambda: goalc.load(tmp_path / "bad.tns", read_as="table"), ValueError, "not as `table`"),
        (lambda: goalc.load(tmp_path / "bad.tns", index_base=[1, -1]), ValueError, "must be 0 or 1"),
        (lambda: goalc.Tensor.from_coo([[0, 2]], [1, 1], [2]), ValueError, "entry 1 in mode 0 is outside 0..2"),
        (lambda: goalc.Tensor.from_coo(np.int8([[-1]]), [1], [2]), ValueError, "entry 0 in mode 0 is outside"),
        (lambda: goalc.Tensor.from_coo(np.zeros((3, 2), int), [1, 1, 1], [2, 2]), ValueError, "order × entries"),
        (lambda: goalc.Tensor.from_coo([[0.5]], [1], [2]), TypeError, "must be integers"),
        (lambda: tensor + np.ones(2), ValueError, r"\[2, 3\] and \[2\] do not broadcast"),
        (lambda: tensor @ tensor, ValueError, "do not fit a matrix product"),
        (lambda: tensor[2], IndexError, "outside mode 0"),
        (lambda: tensor[[0.5]], IndexError, "not by list of float64"),
        (lambda: goalc.save(tmp_path / "none/t.mtx", tensor), OSError, "cannot write"),
        (lambda: float(tensor), ValueError, "not one number"),
    ]:
        with pytest.raises(error, match=message):
            attempt()
