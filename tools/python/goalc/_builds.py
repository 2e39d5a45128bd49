"""Chooses the compiled module, before any other of the package imports it.

MPI's libraries have no ABI in common, so the portable wheel holds one build without MPI, and one for each library under
`_mpi/SONAME/`. The one for mpi4py's library is taken, if there is such a one. MPI is not started.
"""

import ctypes
import importlib.util
import os
import sys
from pathlib import Path


def _is_loaded(soname: str) -> bool:
    try:
        ctypes.CDLL(soname, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _load_mpi4pys_library() -> bool:
    """Opens mpi4py's extension as a plain library. Importing it would start MPI."""
    try:
        spec = importlib.util.find_spec("mpi4py.MPI")
        return spec is not None and spec.origin is not None and bool(ctypes.CDLL(spec.origin))
    except (ImportError, OSError, RuntimeError):
        # mpi4py is not installed, or finds no MPI. A call with `comm=` then says what is missing.
        return False


def choose() -> None:
    builds = sorted(Path(__file__).parent.glob("_mpi/*/_native*.so"))
    if not builds or not _load_mpi4pys_library():
        return
    for path in builds:
        spec = importlib.util.spec_from_file_location("goalc._native", path)
        if _is_loaded(path.parent.name) and spec is not None and spec.loader is not None:
            sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return


choose()
