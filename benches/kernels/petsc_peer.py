"""Multiplies the matrix of an .npz file by itself or a vector with PETSc, and prints the median seconds and the norm."""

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

x, y = matrix.createVecs()
x.array[:] = 1 + np.arange(first, end) % 3 / 4

times = []
for _ in range(int(sys.argv[3])):
    world.barrier()
    start = PETSc.Log.getTime()
    square = matrix.matMult(matrix) if sys.argv[2] == "square" else matrix.mult(x, y)
    world.barrier()
    times.append(PETSc.Log.getTime() - start)
    if square is not None:
        norm = square.norm(PETSc.NormType.FROBENIUS)
        square.destroy()
PETSc.Sys.Print(json.dumps({"seconds": np.median(times), "norm": norm if sys.argv[2] == "square" else y.norm()}))
