"""`goalc.load` and `goalc.save`: the command's tensor files, read and written alone or on a communicator's ranks."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._engine import Distributed
from ._importing import NAMES, stored_type
from ._operands import value_of
from ._tensor import Operand, Tensor, wrap
from ._world import Comm, optional_world

Path: TypeAlias = str | os.PathLike[str]


class _Reading(NamedTuple):
    """The options of `load`, as the compiled module takes them."""

    dtype: str | None
    index_bases: list[int]
    read_as: str | None


def _with_keywords(message: str) -> str:
    """The library advises the command's flags, and here they are keywords."""
    message = re.sub(r"--read-as ([a-z]+)", r'read_as="\1"', message)
    message = re.sub(r"--index-base ([01](,[01])+)", r"index_base=(\1)", message)
    return message.replace("--index-base ", "index_base=").replace("--dtype i64", 'dtype="int64"')


def load(
    path: Path,
    *,
    dtype: DTypeLike | None = None,
    index_base: int | Sequence[int] | None = None,
    read_as: str | None = None,
    symmetry: str | None = None,
    comm: Comm | None = None,
) -> Tensor:
    """Reads a tensor file of any format that the command reads.

    Args:
        dtype: The type to read values as. Values that it cannot hold are refused.
        index_base: What indices count from in a text file that does not say: 0, 1, or one of them for each mode.
        read_as: What the lines hold in a text file that does not say: `"entries"`, `"pattern"`, `"edges"`, `"sized"`,
            `"rows"` or `"columns"`.
        symmetry: As for `Tensor.with_symmetry`. A large dense file is then never in memory whole.
        comm: An mpi4py communicator, each of whose ranks reads a share.
    """
    bases = [] if index_base is None else np.ravel(index_base).tolist()
    if any(base not in (0, 1) for base in bases):
        raise ValueError(f"index_base must be 0 or 1, or one of them for each mode, not {index_base}")
    reading = _Reading(None if dtype is None else NAMES[stored_type(np.dtype(dtype))], bases, read_as)
    if symmetry is not None and comm is not None:
        raise ValueError("a distributed tensor is stored without symmetry: declare it in the program instead")
    world = optional_world(comm)
    if world is None:
        # This raises the exception that callers look for, such as FileNotFoundError.
        os.stat(path)
    try:
        if world is None:
            return wrap(_native.Tensor.read(path, reading, symmetry))
        return wrap(Distributed.of(world, world.native.read(path, reading)))
    except OSError as error:
        raise OSError(_with_keywords(str(error))) from None


def save(path: Path, tensor: Operand) -> None:
    """Writes a tensor, in the format that the extension names. All ranks write a distributed one together."""
    path = os.fspath(path)
    value = value_of(tensor, 0)
    try:
        if isinstance(value, Distributed):
            value.world.native.write(value.share, path)
        else:
            value.write(path)
    except RuntimeError as error:
        raise OSError(*error.args) from None
