"""The Fock matrix and the two-electron integrals of a PySCF calculation, in the blocks that the programs here take."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pyscf import ao2mo

Arrays: TypeAlias = dict[str, NDArray[Any]]


def _blocks(whole: NDArray[Any], occupied: int, names: str) -> Arrays:
    """The blocks whose names end in their ranges: `o` for the occupied orbitals, and `v` for the virtual ones."""
    ranges = {"o": slice(occupied), "v": slice(occupied, None)}
    return {name: whole[tuple(ranges[letter] for letter in name[-whole.ndim :])] for name in names.split()}


def _in_orbitals(field: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    orbitals = field.mo_coeff
    return orbitals.T @ field.get_fock() @ orbitals, ao2mo.restore(
        1, ao2mo.kernel(field.mol, orbitals), len(orbitals.T)
    )


def closed_shell(field: Any) -> Arrays:
    """In spatial orbitals, with (pq|rs) in chemists' order."""
    (fock, coulomb), occupied = _in_orbitals(field), field.mol.nelectron // 2
    return _blocks(fock, occupied, "foo fov fvv") | _blocks(coulomb, occupied, "oooo ovoo oovv ovov ovvv vvvv")


def spin_orbital(field: Any) -> Arrays:
    """In spin orbitals, whose spins alternate, with <pq||rs>."""
    (fock, coulomb), occupied, same_spin = _in_orbitals(field), field.mol.nelectron, np.eye(2)
    direct = np.kron(coulomb, np.multiply.outer(same_spin, same_spin)).transpose(0, 2, 1, 3)
    integrals = _blocks(direct - direct.transpose(0, 1, 3, 2), occupied, "oooo ooov oovv ovvo ovvv vvvv")
    return _blocks(np.kron(fock, same_spin), occupied, "foo fov fvv") | integrals
