"""Distributed products beside other libraries'. Both sides start from matrices that are assembled and distributed."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.sparse
from rank_site import HERE, Rows, Site, Words, answer, blocks, ensure_agree, mpirun, norm, pattern, run
from workloads import Sparse, graph

TITLES = ["Peer", "Work", "Ranks", "Its time, ms", "goalc, ms", "Speed"]


def compiled(site: Site, source: str, *options: str) -> Path:
    program = site.folder / Path(source).stem
    if not program.exists():
        run(["mpicxx", "-O3", "-march=native", "-w", HERE / source, "-o", program, *options])
    return program


def row(site: Site, names: list[str], ranks: int, peer: Words, own: Words, repeats: int) -> list[str]:
    """Each side's median of so many products, in the best of its turns."""
    commands = [[*mpirun(ranks), *peer, repeats], [*mpirun(ranks), *own, "--repeat", repeats]]
    turns = [[answer(command) for command in commands] for _ in range(site.rounds)]
    ensure_agree(names, turns[0][0]["norm"], norm(turns[0][1]))
    theirs, ours = min(turn[0]["seconds"] for turn in turns), min(turn[1]["seconds"]["repeat"] for turn in turns)
    return [*names, str(ranks), f"{theirs * 1e3:.4g}", f"{ours * 1e3:.4g}", f"{theirs / ours:.2f}"]


def stencil(side: int, reach: int) -> Sparse:
    """Seven points on a cube if `reach` is 1, and 27 if it is 3."""
    steps = [step for step in np.ndindex(3, 3, 3) if sum(each != 1 for each in step) <= reach]
    shifts = [[scipy.sparse.eye_array(side, k=each - 1) for each in step] for step in steps]
    matrix = sum(scipy.sparse.kron(scipy.sparse.kron(x, y, "coo"), z, "csr") for x, y, z in shifts)
    entries = scipy.sparse.coo_array(matrix)
    return Sparse([entries.row, entries.col], 1 + (entries.row + entries.col) % 5 / 8, entries.shape)


def sparse(site: Site) -> Rows:
    yield TITLES
    petsc: Words = ["/usr/bin/python3", HERE / "petsc_peer.py"]
    matrices: dict[str, Callable[[], Sparse]] = {
        "7 points on 80³": lambda: stencil(80, 1),
        "27 points on 50³": lambda: stencil(50, 3),
        "rmat of 2¹⁸": lambda: graph(scale=18, degree=12),
    }
    for name, make in matrices.items():
        matrix = make()
        path, vector = site.file("matrix", matrix), site.array("vector", 1 + np.arange(matrix.shape[1]) % 3 / 4)
        peer, own = [*petsc, path.with_suffix(".npz"), "vector"], site.contract("ij,j->i", path, vector)
        yield row(site, ["PETSc", f"{name} times a vector"], 2, peer, own, 101)
    own, text = site.workload("rmat"), site.file("rmat", graph(), "mtx")
    yield row(site, ["PETSc", "rmat squared"], 2, [*petsc, text.with_suffix(".npz"), "square"], own, 3)
    combblas = compiled(
        site, "combblas_peer.cpp", "-I/usr/include/CombBLAS", "-lCombBLAS", "-lGraphGenlib", "-lUsortlib"
    )
    yield row(site, ["CombBLAS", "rmat squared"], 1, [combblas, text], own, 1)


def dense(site: Site) -> Rows:
    yield TITLES
    scalapack = compiled(site, "scalapack_peer.cpp", "-lscalapack-openmpi", "-lopenblas")
    for side in (1000, 3000):
        matrix = site.array("dense", pattern(side))
        yield row(
            site,
            ["ScaLAPACK", f"{side} by {side}"],
            2,
            [scalapack, side],
            site.contract("ij,jk->ik", matrix, matrix),
            3,
        )
    libraries = ["-ldbcsr_c", "-ldbcsr", "-lopenblas", "-lgfortran", "-fopenmp", "-lmpi_mpifh"]
    dbcsr = compiled(site, "dbcsr_peer.cpp", *libraries)
    for extents, repeats, share in [([23], 174, 0.1), ([5, 13, 23], 98, 0.2), ([5], 600, 0.1), ([64], 48, 0.3)]:
        sizes, occupied, elements = blocks(extents, repeats, share)
        structure, matrix = site.folder / "blocks.txt", site.listed("blocks", elements)
        np.savetxt(structure, np.r_[len(sizes), sizes, occupied.ravel()], "%d")
        name = f"Blocks of {'/'.join(map(str, extents))}, {share:.0%} of {sum(sizes)}²"
        yield row(site, ["DBCSR", name], 2, [dbcsr, structure], site.contract("ij,jk->ik", matrix, matrix), 5)
