"""`goalc.einsum` against NumPy's, for every kind of operand."""

import pickle
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from support import Array, arrays, einsums, random_array

import goalc
import goalc.numpy

Draw = Callable[[st.SearchStrategy[Any]], Any]
STORED = [np.float64, np.float32, np.int64, np.complex128, np.complex64]


def strided(array: Array, draw: Draw) -> Any:
    """The same values with their modes in any order, with gaps, backwards, or not aligned."""
    order = draw(st.permutations(range(array.ndim)))
    steps = [draw(st.sampled_from([1, 2, -1, 3])) for _ in order]
    shape = [array.shape[mode] * abs(step) for mode, step in zip(order, steps, strict=True)]
    offset = draw(st.sampled_from([0, 0, 0, 1]))
    whole = np.ndarray(shape, array.dtype, bytearray(int(np.prod(shape)) * array.itemsize + 1), offset)
    view = whole[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))
    view[...] = array
    return view


def with_duplicates(array: Array) -> tuple[Array, Array]:
    """Each entry in two parts, backwards, and a stored zero."""
    coords, values = np.argwhere(array).T, array[array != 0]
    zero = np.zeros((array.ndim, min(array.size, 1)), int)
    parts = [values - 1, np.ones_like(values), np.zeros(zero.shape[1], array.dtype)]
    return np.hstack([coords, coords, zero])[:, ::-1], np.concatenate(parts)[::-1]


def in_scipy(array: Array, draw: Draw) -> Any:
    if array.ndim == 0 or array.size == 0:
        return array
    coords, values = with_duplicates(array)
    entries = scipy.sparse.coo_array((values, tuple(coords)), shape=array.shape)
    formats = {1: ["coo", "csr", "dok"], 2: ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]}.get(array.ndim, ["coo"])
    entries = scipy.sparse.coo_matrix(entries) if array.ndim == 2 and draw(st.booleans()) else entries
    return entries.asformat(draw(st.sampled_from(formats)))


def in_pydata(array: Array, draw: Draw) -> Any:
    import sparse

    if array.ndim == 0:
        return array
    return draw(st.sampled_from([sparse.COO, sparse.GCXS, sparse.DOK])).from_numpy(array)


def in_torch(array: Array, draw: Draw) -> Any:
    torch = pytest.importorskip("torch")
    dense = torch.from_numpy(array)
    if array.ndim == 0:
        return dense
    forms = [
        lambda: dense.conj().resolve_conj().conj().requires_grad_(array.dtype.kind != "i"),
        lambda: dense.to_sparse(draw(st.integers(1, array.ndim))),
        lambda: torch.sparse_coo_tensor(*(part.copy() for part in with_duplicates(array)), array.shape),
    ]
    forms += [dense.to_sparse_csr, dense.to_sparse_csc, lambda: dense.to_sparse_bsr((1, 1))] * (array.ndim == 2)
    return draw(st.sampled_from(forms))()


def in_jax(array: Array, draw: Draw) -> Any:
    """BCOO with any batch and dense modes, padded. JAX would narrow the types, so it gets NumPy's arrays as they are."""
    sparse = pytest.importorskip("jax.experimental.sparse")
    if array.ndim == 0:
        return array
    n_batch = draw(st.integers(0, array.ndim - 1))
    n_sparse = draw(st.integers(1, array.ndim - n_batch))
    batch, modes, block = array.shape[:n_batch], array.shape[n_batch:][:n_sparse], array.shape[n_batch + n_sparse :]
    points = np.vstack([np.argwhere(np.ones(modes)), modes])
    values = np.concatenate(
        [array.reshape(*batch, len(points) - 1, *block), np.ones((*batch, 1, *block), array.dtype)], n_batch
    )
    known = {"shape": array.shape, "indices_sorted": False, "unique_indices": False}
    return sparse.BCOO.tree_unflatten(known, (values, points.reshape((1,) * n_batch + points.shape)))


def in_graphblas(array: Array, draw: Draw) -> Any:
    graphblas = pytest.importorskip("graphblas")
    if array.ndim not in (1, 2) or array.size == 0:
        return array
    if array.ndim == 1:
        return graphblas.Vector.from_dense(array, missing_value=0)
    return draw(
        st.sampled_from([graphblas.Matrix.from_dense(array, missing_value=0), graphblas.Matrix.from_dense(array.T).T])
    )


def in_goalc(array: Array, draw: Draw) -> Any:
    is_sparse = draw(st.booleans())
    return goalc.Tensor.from_coo(*with_duplicates(array), array.shape) if is_sparse else goalc.Tensor(array)


def mixed(array: Array, draw: Draw) -> Any:
    return draw(st.sampled_from([strided, in_scipy, in_goalc]))(array, draw)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:no gradient flows")
@pytest.mark.parametrize("kind", [strided, in_scipy, in_pydata, in_torch, in_jax, in_graphblas, in_goalc, mixed])
def test_agrees_with_numpy(kind: Callable[[Array, Draw], Any]) -> None:
    pytest.importorskip({in_torch: "torch", in_jax: "jax", in_graphblas: "graphblas"}.get(kind, "numpy"))

    @given(einsums(), st.data())
    def agrees(case: tuple[str, list[tuple[int, ...]]], data: st.DataObject) -> None:
        subscripts, shapes = case
        dense = [data.draw(arrays(shape, STORED)) for shape in shapes]
        wanted, operands = np.einsum(subscripts, *dense), [kind(array, data.draw) for array in dense]
        # With a memory limit even the smallest product goes through the planner.
        for memory in (None, "1GiB"):
            found = goalc.einsum(subscripts, *operands, memory=memory)
            np.testing.assert_array_equal(found.to_numpy(), wanted, strict=True)
            assert found.nnz == np.count_nonzero(wanted)

    agrees()


@pytest.mark.parametrize("threads", [1, 3])
def test_large_operands_of_odd_strides(threads: int) -> None:
    line, square = random_array((400,)), random_array((300, 300), seed=1)
    sparse = scipy.sparse.csr_array(random_array((150, 150), density=0.02))
    windows = np.lib.stride_tricks.sliding_window_view(line, 150)[:150]
    for a in (windows, np.broadcast_to(line[:150], (150, 150)), square[::2, ::2], square.T[:150, 7:157]):
        for b, dense in ((a, a), (sparse, sparse.toarray())):
            found = goalc.einsum("ij,jk,kl", a, b, a, threads=threads)
            np.testing.assert_array_equal(found.to_numpy(), a @ dense @ a)
            np.testing.assert_array_equal(goalc.einsum("ij,kj", b, a, threads=threads).to_numpy(), dense @ a.T)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("i4", "u1", "i8"),
        ("?", "?", "i8"),
        ("?", "f4", "f4"),
        ("i4", "f4", "f8"),
        ("i2", "c8", "c8"),
        ("u8", "i1", "f8"),
        ("f2", "f2", "f4"),
        (">f8", ">c8", "c16"),
        ("u8", "u8", "i8"),
    ],
)
def test_other_types_are_widened_however_they_are_wrapped(a: str, b: str, result: str) -> None:
    x, y = random_array((4, 5), a, 0.7), random_array((5,), b)
    wanted = x.astype(result) @ y.astype(result)
    wrapped = goalc.Tensor(x)
    sparse = goalc.Tensor.from_coo(np.argwhere(x).T, x[x != 0], x.shape)
    for first in (x, wrapped, wrapped, sparse, wrapped.T.T[:], pickle.loads(pickle.dumps(sparse))):
        for second in (y, goalc.Tensor(y)):
            np.testing.assert_array_equal(goalc.einsum("ij,j", first, second).to_numpy(), wanted, strict=True)
            assert (goalc.Tensor(first) @ second).dtype == wanted.dtype


def test_sublists_lists_and_numbers() -> None:
    a, b = random_array((2, 3, 4)), random_array((4, 5))
    for arguments in [(a, [..., 60], b, [60, 1]), (a, [30, 2, 0], b, [0, 1]), (a, [0, 1, 2], b, [2, 3], [3, 0])]:
        wanted = np.einsum(*[[50 if i == 60 else i for i in x] if isinstance(x, list) else x for x in arguments])
        np.testing.assert_array_equal(goalc.einsum(*arguments).to_numpy(), wanted)
    assert goalc.einsum("α,,α", [1, 2], 0.5, [3, 4], memory=1 << 30).item() == 5.5
    assert goalc.einsum("×÷,÷ - > ×", a[0], b[:, 0]).to_numpy().tolist() == (a[0] @ b[:, 0]).tolist()
    assert f"{goalc.einsum('i,i', [1, 2], [3, 4], optimize='greedy'):.1f}" == "11.0"


@given(einsums(), st.data())
def test_the_drop_in_returns_what_numpy_does(case: tuple[str, list[tuple[int, ...]]], data: st.DataObject) -> None:
    subscripts, shapes = case
    dense = [data.draw(arrays(shape, [*STORED, np.int8, np.uint64, np.bool_, np.float16, object])) for shape in shapes]
    if any(array.dtype == np.float16 for array in dense):
        dense = [np.asarray(array != 0, array.dtype) for array in dense]
    options = data.draw(st.sampled_from([{}, {}, {"order": "C"}, {"dtype": np.complex128, "casting": "unsafe"}]))
    found, wanted = (einsum(subscripts, *dense, **options) for einsum in (goalc.numpy.einsum, np.einsum))
    np.testing.assert_array_equal(found, wanted, strict=True)
    assert type(found) is type(wanted) and np.shares_memory(found, dense[0]) == np.shares_memory(wanted, dense[0])
    assert (
        not np.ndim(found)
        or found.flags.writeable
        and found.flags.c_contiguous >= ("order" in options and found.base is None)
    )


def test_out_and_dtype() -> None:
    a, x = random_array((300, 300), np.float32, 0.1), random_array((300,), np.float32)
    for einsum in (goalc.einsum, goalc.numpy.einsum):
        for operand in (a, scipy.sparse.csr_array(a), goalc.Tensor(a)):
            out = np.zeros(600)[::2]
            assert einsum("ij,jk,k", operand, operand, x, out=out) is out and (out == a @ a @ x).all()
            assert einsum("ij,j", operand, x, dtype=np.complex128).dtype == np.complex128
            assert einsum("ij,j", operand, x, dtype=int, casting="unsafe").dtype == np.int64
            for options, error in [
                ({"dtype": int}, TypeError),
                ({"out": out[1:]}, ValueError),
                ({"out": out.astype(int)}, TypeError),
            ]:
                with pytest.raises(error):
                    einsum("ij,j", operand, x, **options)


def test_jaxs_own_arrays() -> None:
    jax, sparse = pytest.importorskip("jax"), pytest.importorskip("jax.experimental.sparse")
    a = random_array((4, 4), np.float32, 0.5)
    matrix = scipy.sparse.csr_array(a)
    for operand in [
        jax.device_put(a.astype(jax.numpy.bfloat16)),
        sparse.BCOO.from_scipy_sparse(matrix),
        sparse.BCSR.from_scipy_sparse(matrix),
    ]:
        np.testing.assert_array_equal(goalc.einsum("ij,jk", operand, a).to_numpy(), a @ a, strict=True)
    assert (jax.numpy.from_dlpack(goalc.Tensor(a)) == a).all()


def test_operands_are_read_in_place_and_never_kept() -> None:
    a = np.ones((1000, 2000))[:, ::2]
    tracemalloc.start()
    results = [goalc.einsum("ij->ji", a), goalc.Program("b[j,i] = a[i,j]")(a=a)["b"], goalc.Tensor(a)]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    a[:] = 2
    assert peak < a.nbytes / 10 and all(result.to_numpy().max() == 1 for result in results)


def test_zero_annihilates_and_index_spaces_may_be_huge() -> None:
    assert goalc.einsum("i,i", [0.0, 2.0], [np.nan, 3.0]).item() == 6
    huge = goalc.Tensor.from_coo([[0, 10**15], [10**15, 7]], [2.0, 3.0], (10**16, 10**16))
    coords, values = goalc.einsum("ij,jk", huge, huge).to_coo()
    assert (coords.tolist(), values.tolist()) == ([[0], [7]], [6.0])
    with pytest.raises(MemoryError, match="not enough memory"):
        huge.to_numpy()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("ij,jk", np.ones((2, 3)), np.ones((4, 2))), ValueError, "`j` has extent 3 in operand 1, but 4 in operand 2"),
        (("ij,jk", np.ones((2, 3))), ValueError, "takes 2 operands, not 1"),
        (("ijk", np.ones((2, 3))), ValueError, "operand 1 has 2 modes, but 3 indices"),
        (("ii", np.ones((1, 3))), ValueError, "`i` has extents 1 and 3 in operand 1"),
        (("i->ii", np.ones(2)), ValueError, "the result repeats index `i`"),
        (("i->j", np.ones(2)), ValueError, "no operand has the result's index `j`"),
        (("...i->i", np.ones((2, 2))), ValueError, "the result has no `...`"),
        (("i..j", np.ones((2, 2))), ValueError, "`.` is not a letter"),
        (("i", ["a"]), TypeError, "not <U1"),
        (("i,i", [1.0], [None]), TypeError, "not object"),
        (("i", np.array([2**63], np.uint64)), OverflowError, "too large"),
    ],
)
def test_errors_name_their_cause(arguments: tuple[Any, ...], error: type[Exception], message: str) -> None:
    with pytest.raises(error, match=message):
        goalc.einsum(*arguments)


def test_a_fill_value_and_broken_pointers_are_refused() -> None:
    import sparse

    broken = scipy.sparse.csr_array(np.eye(3))
    broken.indptr[1] = 9
    with pytest.raises(ValueError, match="index pointers must rise"):
        goalc.einsum("ij", broken)

    with pytest.raises(ValueError, match="filled with zeros, not 1"):
        goalc.einsum("i", sparse.COO.from_numpy(np.ones(2), fill_value=1))
