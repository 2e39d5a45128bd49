"""Tensors in blocks and with symmetry, against NumPy."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import goalc

SIZES = [[2, 3], [1, 4, 2]]
BLOCKS = {(0, 2): np.arange(4.0).reshape(2, 2), (1, 0): np.full((3, 1), 7.0)}


def test_blocks_come_back_as_they_were_given_or_at_other_edges() -> None:
    tensor = goalc.Tensor.from_blocks(BLOCKS, SIZES)
    expected = np.zeros((5, 7))
    expected[:2, 5:], expected[2:, :1] = BLOCKS[0, 2], BLOCKS[1, 0]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(tensor)), expected)
    assert tensor.is_sparse and tensor.block_sizes == SIZES
    np.testing.assert_equal(tensor.to_blocks(), BLOCKS)
    np.testing.assert_equal(tensor.to_blocks([[5], [3, 4]]), {(0, 0): expected[:, :3], (0, 1): expected[:, 3:]})
    np.testing.assert_equal(goalc.Tensor(expected).to_blocks(SIZES), BLOCKS)
    np.testing.assert_array_equal(goalc.einsum("ij,kj", tensor, tensor), expected @ expected.T)
    np.testing.assert_array_equal(2 * tensor.T - (tensor.T > 1), 2 * expected.T - (expected.T > 1))
    assert goalc.Tensor.from_blocks({}, SIZES).nnz == 0


def test_wrong_blocks_are_named() -> None:
    with pytest.raises(ValueError, match=r"block \(0, 1\) has the shape \(4, 2\), but the sizes make it \(2, 4\)"):
        goalc.Tensor.from_blocks({(0, 1): np.ones((4, 2))}, SIZES)
    with pytest.raises(ValueError, match=r"block \(-1, 0\) is outside the \(2, 3\) blocks"):
        goalc.Tensor.from_blocks({(-1, 0): np.ones((3, 1))}, SIZES)
    with pytest.raises(ValueError, match="a block of mode 1 has the extent 0"):
        goalc.Tensor.from_blocks({}, [[1], [0]])


@pytest.mark.parametrize("size", [4, 8])
def test_bsr_matrices_multiply_by_blocks(size: int) -> None:
    rng = np.random.default_rng(0)
    dense = np.kron(rng.random((30, 30)) < 0.2, np.ones((size, size))) * rng.integers(1, 9, (30 * size,) * 2)
    tensor = goalc.Tensor(scipy.sparse.bsr_array(dense, blocksize=(size, size)))
    square = goalc.einsum("ij,jk->ik", tensor, tensor)
    assert square.block_sizes == [[size] * 30] * 2
    np.testing.assert_array_equal(square, dense @ dense)


def test_symmetry_is_checked_kept_and_saved(tmp_path: Path) -> None:
    half = np.random.default_rng(1).standard_normal((3, 3, 20, 20))
    array = half - half.transpose(0, 1, 3, 2)
    tensor = goalc.Tensor(array).with_symmetry("ijab = -ijba")
    assert tensor.symmetry == (2 * tensor).symmetry == "ijkl = -ijlk" and not tensor.is_sparse
    assert abs(tensor).symmetry == "ijkl = ijlk" and goalc.Tensor(array).symmetry is None
    goalc.save(tmp_path / "t.gtn", tensor)
    goalc.save(tmp_path / "t.npy", tensor)
    for loaded in goalc.load(tmp_path / "t.gtn"), goalc.load(tmp_path / "t.npy", symmetry="ijab = -ijba"):
        assert loaded.symmetry == tensor.symmetry
        np.testing.assert_array_equal(loaded, array)

    program = goalc.Program("symmetry T[i,j,a,b] = -T[i,j,b,a]; y[i] = T[i,j,a,b] * T[i,j,a,b]")
    assert program.symmetry("T") == tensor.symmetry
    np.testing.assert_allclose(program(T=array)["y"], np.einsum("ijab,ijab->i", array, array))
    with pytest.raises(ValueError, match=r"`T` lacks its symmetry: T\[\d+, \d+, \d+, \d+\] is"):
        program(T=half)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_memmap_is_read_in_pieces_under_a_limit_that_it_passes(tmp_path, order):
    half = np.random.default_rng(0).integers(-3, 4, (1500, 1500)).astype(float)
    matrix, x = np.asarray(half + half.T, order=order), np.arange(1500.0)
    np.save(tmp_path / "A.npy", matrix)
    mapped = np.load(tmp_path / "A.npy", mmap_mode="r")
    program = goalc.Program("y[i] = A[i,j] * x[j]", memory="8MB")
    assert np.array_equal(program(A=mapped, x=x)["y"], matrix @ x) and " for " in program.explain()
    assert np.array_equal(program(A=mapped[100:, ::2], x=x[::2])["y"], matrix[100:, ::2] @ x[::2])
    symmetric = goalc.Program("symmetry A[i,j] = A[j,i]; y[i] = A[i,j] * x[j]")
    assert np.array_equal(symmetric(A=mapped, x=x)["y"], matrix @ x)

    private = np.load(tmp_path / "A.npy", mmap_mode="c")
    private[:] = 1
    assert np.array_equal(goalc.einsum("ij,j->i", private, x), np.full(1500, x.sum())) and private.min() == 1
