"""Sparse and distributed tensors, and a compiler for group communication.

The package is the tensors' namespace in the Python array API standard. `goalc.numpy`, `goalc.torch`, `goalc.tensorly` and
`goalc.opt_einsum` serve those libraries, and each is imported on its own.
"""

import builtins as _builtins
import math as _math

from . import _builds as _builds

# isort: split
from . import _dispatch as _dispatch
from . import _dtypes, _native
from . import cuda as cuda
from . import linalg as linalg
from ._axes import broadcast_shapes as broadcast_shapes
from ._creation import *
from ._dense import *
from ._dtypes import *
from ._einsum import einsum as einsum
from ._elementwise import *
from ._files import load as load
from ._files import save as save
from ._indexing import *
from ._manipulation import *
from ._products import *
from ._program import Program as Program
from ._reductions import *
from ._schedule import CompiledSchedule as CompiledSchedule
from ._schedule import Schedule as Schedule
from ._tensor import Tensor as Tensor

# A star import would hide Python's own `sum`, `max` and others, so it takes only these.
__all__ = ["CompiledSchedule", "Program", "Schedule", "Tensor", "einsum", "has_mpi", "load", "save"]
__version__: str = _native.VERSION
__array_api_version__ = "2024.12"
__array_namespace_info__ = _dtypes.Info

has_mpi: _builtins.bool = _native.HAS_MPI
"""Whether this build takes `comm=`."""

bool, int64, float32, float64, complex64, complex128 = _dtypes.ALL.values()
e, inf, nan, pi, newaxis = _math.e, _math.inf, _math.nan, _math.pi, None
