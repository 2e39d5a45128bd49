"""A backend for TensorLy. Importing this module lets `tensorly.set_backend("goalc")` find it."""

from typing import Any

import numpy as np
import scipy.sparse.linalg
import scipy.special
import tensorly.backend
from numpy.typing import DTypeLike
from tensorly.backend.core import Backend, backend_array, backend_basic_math, backend_types

import goalc

from ._importing import Array
from ._tensor import Axes, Operand, Tensor

__all__ = ["GoalcBackend", "truncated_svd"]

# A matrix with a side no longer than this, or than this many times the wanted vectors, is not worth a Krylov method.
_SHORT_SIDE = 64
_KRYLOV_FROM = 3


class GoalcBackend(Backend, backend_name="goalc"):  # type: ignore[misc, call-arg]
    """TensorLy's tensors are `goalc.Tensor`."""

    @staticmethod
    def context(tensor: Tensor) -> dict[str, Any]:
        return {"dtype": tensor.dtype}

    @staticmethod
    def tensor(data: Operand, dtype: DTypeLike | None = None, **context: Any) -> Tensor:
        return goalc.asarray(data, dtype)

    @staticmethod
    def is_tensor(obj: object) -> bool:
        return isinstance(obj, Tensor)

    @staticmethod
    def to_numpy(tensor: Operand) -> Array:
        return np.array(tensor.to_numpy() if isinstance(tensor, Tensor) else tensor)

    @staticmethod
    def index_update(tensor: Tensor, indices: Any, values: Operand) -> Tensor:
        """Tensors are immutable, so this changes a dense copy."""
        array = np.array(tensor)
        array[indices] = values
        return Tensor(array)

    @staticmethod
    def clip(tensor: Tensor, a_min: Operand = None, a_max: Operand = None) -> Tensor:
        return goalc.clip(tensor, a_min, a_max)

    @staticmethod
    def cumsum(tensor: Operand, axis: int | None = None) -> Tensor:
        return Tensor(tensor).cumsum(axis)

    @staticmethod
    def sort(tensor: Tensor, axis: int | None) -> Tensor:
        return Tensor(np.sort(tensor, axis))

    @staticmethod
    def argsort(tensor: Tensor, axis: int | None) -> Tensor:
        return Tensor(np.argsort(tensor, axis))

    @staticmethod
    def logsumexp(tensor: Tensor, axis: Axes = 0) -> Tensor:
        return Tensor(scipy.special.logsumexp(np.asarray(tensor), axis))

    @staticmethod
    def svd(matrix: Tensor, full_matrices: bool = True) -> Any:
        try:
            return goalc.linalg.svd(matrix, full_matrices=full_matrices)
        except TypeError as error:
            error.add_note(
                'A decomposition needs only a few singular vectors: pass svd=goalc.tensorly.truncated_svd or init="random".'
            )
            raise


_FUNCTIONS = "arange argmax argmin concatenate conj diag dot flip kron log2 max mean moveaxis sign stack sum tensordot"
for _name in [*backend_array, *backend_basic_math, *_FUNCTIONS.split(), "trace", "transpose"]:
    if _name not in vars(GoalcBackend):
        GoalcBackend.register_method(_name, getattr(goalc, _name.replace("arc", "a")))
for _name in ["eigh", "lstsq", "qr", "solve"]:
    GoalcBackend.register_method(_name, getattr(goalc.linalg, _name))
for _name in [*backend_types, "nan", "ndim", "shape"]:
    GoalcBackend.register_method(_name, getattr(np, _name))
GoalcBackend.register_method("copy", Tensor)
tensorly.backend.available_backend_names.append("goalc")


def truncated_svd(
    matrix: Operand, n_eigenvecs: int | None = None, random_state: Any = None, **options: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """The largest singular triplets of a sparse matrix, for the `svd=` of a decomposition.

    The shorter side's vectors are the Gram matrix's eigenvectors, which ARPACK finds by products with the matrix alone.
    """
    matrix = Tensor(matrix)
    rows, columns = matrix.shape
    if rows > columns:
        triplets = truncated_svd(matrix.T, n_eigenvecs, random_state)
        return triplets[2].T, triplets[1], triplets[0].T
    count = rows if n_eigenvecs is None else min(n_eigenvecs, rows)
    if rows <= max(_SHORT_SIDE, _KRYLOV_FROM * count):
        _, vectors = np.linalg.eigh((matrix @ matrix.T.conj()).to_numpy())
    else:
        operator = scipy.sparse.linalg.aslinearoperator(matrix)
        start = Backend.check_random_state(random_state).standard_normal(rows)
        _, vectors = scipy.sparse.linalg.eigsh(operator @ operator.H, count, v0=start)
    # The Gram matrix squares the condition number, so only its subspace is used, as in Rayleigh and Ritz's method.
    basis, _ = np.linalg.qr(vectors[:, -count:])
    # An unfolding may have billions of columns, of which few have entries.
    coords, entries = matrix.to_coo()
    used, coords[1] = np.unique(coords[1], return_inverse=True)
    projected = basis.conj().T @ Tensor.from_coo(coords, entries, (rows, max(len(used), count)))
    rotation, values, right = np.linalg.svd(projected.to_numpy(), full_matrices=False)
    places = [np.repeat(np.arange(count), len(used)), np.tile(used, count)]
    right_vectors = Tensor.from_coo(places, right[:, : len(used)].ravel(), (count, columns))
    return Tensor(basis @ rotation), Tensor(values), right_vectors
