"""Squares the matrix of an .npz file of coordinates with PETSc, and prints the best seconds and the nonzeros."""

import json
import sys

import numpy as np
from petsc4py import PETSc

arrays, world = np.load(sys.argv[1]), PETSc.COMM_WORLD
side, rows, columns = int(arrays["shape"][0]), arrays["row"], arrays["col"]
first, end = (side * rank // world.size for rank in (world.rank, world.rank + 1))
starts = np.searchsorted(rows, np.arange(first, end + 1)).astype(PETSc.IntType)
own = slice(starts[0], starts[-1])
matrix = PETSc.Mat().createAIJ([(end - first, side)] * 2, csr=(starts - starts[0], columns[own], arrays["data"][own]))
matrix.assemble()

times = []
for _ in range(3):
    world.barrier()
    start = PETSc.Log.getTime()
    square = matrix.matMult(matrix)
    world.barrier()
    times.append(PETSc.Log.getTime() - start)
    nnz = int(square.getInfo(PETSc.Mat.InfoType.GLOBAL_SUM)["nz_used"])
    square.destroy()
PETSc.Sys.Print(json.dumps({"seconds": min(times), "nnz": nnz}))
