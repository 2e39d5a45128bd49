"""Sparse and distributed tensor contraction, and a compiler for group communication.

`goalc.torch` has an einsum with autograd, and `goalc.opt_einsum` a path optimiser. Each is imported on its own.
"""

from . import _native
from ._einsum import einsum
from ._files import load, save
from ._program import Program
from ._schedule import CompiledSchedule, Schedule
from ._tensor import Tensor

__all__ = ["CompiledSchedule", "Program", "Schedule", "Tensor", "einsum", "has_mpi", "load", "save"]
__version__: str = _native.VERSION

has_mpi: bool = _native.HAS_MPI
"""Whether this build takes `comm=`."""
