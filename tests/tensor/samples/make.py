"""Writes one matrix in the forms that NumPy, SciPy and pydata/sparse have, into the current folder."""

import zipfile

import numpy as np
import scipy.sparse
import sparse

matrix = np.array([[1.0, 0, 0, -2], [0, 3, 0, 0]])
for form in ("coo", "csr", "csc", "dia"):
    scipy.sparse.save_npz(f"{form}.npz", scipy.sparse.coo_array(matrix).asformat(form))
scipy.sparse.save_npz("bsr.npz", scipy.sparse.bsr_array(matrix, blocksize=(2, 2)), compressed=False)
np.save("fortran.npy", np.asfortranarray(matrix))
np.save("swapped.npy", matrix.astype(">i2"))
np.save("half.npy", matrix.astype(np.float16))
sparse.save_npz("gcxs.npz", sparse.GCXS.from_numpy(matrix, compressed_axes=[1]))
with zipfile.ZipFile("archive.zip", "w") as archive:
    archive.write("text/coordinate.mtx", "m.mtx")
