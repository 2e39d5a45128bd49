"""The MP2 energy of two water molecules, from PySCF's density-fitted integrals.

python mp2.py
mpirun -n 4 python mp2.py      # needs goalc built with MPI, and mpi4py
"""

from typing import Any

import numpy as np
from pyscf import gto, lib, mp, scf

import goalc

GEOMETRY = """
O -1.551007 -0.114520  0.000000;  H -1.934259  0.762503  0.000000;  H -0.599677  0.040712  0.000000
O  1.350625  0.111469  0.000000;  H  1.680398 -0.373741 -0.758561;  H  1.680398 -0.373741  0.758561
"""

MP2 = """
R[Q,i,a] = B[Q,m,n] * Cocc[m,i] * Cvir[n,a]
W[i,a,j,b] = R[Q,i,a] * R[Q,j,b]
gap[i,a] = eocc[i] - evir[a]
T[i,a,j,b] = W[i,a,j,b] / (gap[i,a] + gap[j,b])
energy = 2 * T[i,a,j,b] * W[i,a,j,b] - T[i,a,j,b] * W[i,b,j,a]
"""


def hartree_fock() -> tuple[dict[str, Any], float]:
    """The program's inputs, and PySCF's own correlation energy."""
    molecule = gto.M(atom=GEOMETRY, basis="cc-pvdz", verbose=0)
    field = scf.RHF(molecule).density_fit().run(conv_tol=1e-10)
    occupied = field.mo_occ > 0
    inputs = {
        "B": np.concatenate([lib.unpack_tril(block) for block in field.with_df.loop()]),
        "Cocc": field.mo_coeff[:, occupied],
        "Cvir": field.mo_coeff[:, ~occupied],
        "eocc": field.mo_energy[occupied],
        "evir": field.mo_energy[~occupied],
    }
    return inputs, mp.MP2(field).run().e_corr


def main() -> None:
    comm: Any = None
    if goalc.has_mpi:
        from mpi4py import MPI

        comm = MPI.COMM_WORLD
    rank, size = (comm.rank, comm.size) if comm else (0, 1)

    # A plain array must be the same on every rank, and two runs of PySCF can differ in the signs of their orbitals.
    inputs, reference = hartree_fock() if rank == 0 else ({}, 0.0)
    inputs = comm.bcast(inputs) if comm else inputs

    program = goalc.Program(MP2, memory="1GiB", comm=comm)
    energy = float(program(**inputs)["energy"].gather())
    if rank == 0:
        print(f"goalc  {energy:.10f} hartree, on {size} rank{'s' * (size > 1)}\nPySCF  {reference:.10f}")


if __name__ == "__main__":
    main()
