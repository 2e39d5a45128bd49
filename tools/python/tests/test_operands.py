"""Operands that carry more than their values: masks, another `*`, a byte order, or Boolean duplicates."""

import ctypes
import io
import operator

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from support import random_array

import goalc

MATRIX = np.array([[1.5, 0], [2, 4]])


def test_masked_values_are_refused_wherever_they_come_in(tmp_path):
    masked, tensor = np.ma.masked_equal(MATRIX, 2), goalc.Tensor(MATRIX)
    for attempt in [
        lambda: tensor * masked,
        lambda: np.multiply(masked, tensor),
        lambda: tensor @ masked,
        lambda: tensor < masked,
        lambda: tensor + np.ma.masked,
        lambda: goalc.Tensor([masked, masked]),
        lambda: goalc.Tensor([[MATRIX], [masked]]),
        lambda: goalc.Tensor.from_coo([[0, 1]], masked[1], [2]),
        lambda: goalc.Tensor.from_coo([np.ma.masked_equal([0, 1], 1)], [1, 1], [2]),
        lambda: goalc.einsum("ij->", masked),
        lambda: goalc.Program("s = A[i,j]")(A=masked),
        lambda: goalc.save(tmp_path / "a.npy", masked),
    ]:
        with pytest.raises(TypeError, match=r"filled\(0\)"):
            attempt()
    assert (masked * tensor).tolist() == (masked * MATRIX).tolist()
    assert goalc.einsum("ij->", masked.filled(0)).item() == masked.sum()
    # netCDF returns masked arrays even where nothing is missing.
    assert goalc.einsum("ij->", np.ma.masked_equal(MATRIX, 9)).item() == MATRIX.sum()


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("kind", [np.matrix, scipy.sparse.csr_matrix, scipy.sparse.coo_matrix, scipy.sparse.lil_matrix])
def test_a_star_with_a_matrix_is_never_elementwise(kind):
    matrix, tensor = kind(MATRIX), goalc.Tensor(MATRIX)
    with pytest.raises(TypeError, match=f"matrix product for a {kind.__name__}"):
        tensor * matrix
    if kind is np.matrix:
        with pytest.raises(TypeError, match="matrix product"):
            matrix * tensor
    else:
        np.testing.assert_array_equal(matrix * tensor, MATRIX @ MATRIX)
    np.testing.assert_array_equal(tensor @ matrix, MATRIX @ MATRIX)
    np.testing.assert_array_equal(tensor * goalc.Tensor(matrix), MATRIX * MATRIX)
    np.testing.assert_array_equal(tensor - matrix, np.zeros((2, 2)))


def test_arrays_from_loadmat_and_ctypes():
    file = io.BytesIO()
    scipy.io.savemat(file, {"dense": MATRIX, "sparse": scipy.sparse.csc_array(MATRIX), "complex": MATRIX + 0j})
    loaded = scipy.io.loadmat(io.BytesIO(file.getvalue()), spmatrix=False)
    from_c = np.ctypeslib.as_array(((ctypes.c_double * 2) * 2)((1.5, 0), (2, 4)))
    for operand in (loaded["dense"], loaded["sparse"], loaded["complex"], from_c):
        np.testing.assert_array_equal(goalc.einsum("ij,jk", operand, operand), MATRIX @ MATRIX)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("code", ["f4", "f8", "c8", "c16", "i8", "i4"])
def test_any_byte_order(order, code):
    def spelled(array):
        return array.astype(array.dtype.newbyteorder(order)).view(array.dtype.newbyteorder(order))

    array = random_array((3, 4), code, 0.6)
    coords = np.argwhere(array).T.copy()
    sparse = goalc.Tensor.from_coo(spelled(coords), spelled(array[array != 0]), array.shape)
    for tensor in (goalc.Tensor(spelled(array)), sparse, goalc.einsum("ij", spelled(array))):
        np.testing.assert_array_equal(tensor.to_numpy(), goalc.Tensor(array).to_numpy(), strict=True)


def test_duplicates_of_true_are_true():
    import sparse

    coords, values = np.array([[0, 0, 1, 1], [1, 1, 0, 0]]), np.array([True, True, True, False])
    for operand in [
        goalc.Tensor.from_coo(coords, values, (2, 2)),
        scipy.sparse.coo_array((values, tuple(coords)), shape=(2, 2)),
        scipy.sparse.csr_array((values, coords[1], [0, 2, 4]), shape=(2, 2)),
        sparse.COO(coords, values, (2, 2), has_duplicates=False, sorted=True),
    ]:
        assert goalc.einsum("ij->", operand).item() == 2
        assert goalc.einsum("ij,ij", operand, MATRIX + 1).item() == 4
        assert goalc.Program("s = A[i,j]")(A=operand)["s"].item() == 2


def test_an_operand_that_is_no_array_is_unequal_and_has_no_order():
    tensor = goalc.Tensor(MATRIX)
    assert operator.eq(tensor, None) is False and (tensor != "text") is True
    assert {tensor: 1}[tensor] == 1
    with pytest.raises(TypeError, match="not supported"):
        operator.lt(tensor, None)
