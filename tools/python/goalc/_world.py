"""What goalc keeps for each mpi4py communicator: its own communicator over those ranks, and their plans.

mpi4py is imported only when a call is given a communicator.
"""

import functools
import sys
from collections.abc import Hashable
from types import TracebackType
from typing import Any, TypeAlias

from . import _native

Comm: TypeAlias = Any
"""An `mpi4py.MPI.Intracomm`."""


class World:
    def __init__(self, comm: Comm) -> None:
        self.native = _native.World(comm.py2f())
        self.size: int = comm.Get_size()
        # Planning is collective. These see the same calls on every rank, so all ranks find the same ones missing.
        self.plans: dict[Hashable, _native.Plan] = {}


@functools.cache
def _key() -> int:
    """The attribute under which a communicator keeps its world, so that both are freed in one collective call."""
    from mpi4py import MPI

    key: int = MPI.Comm.Create_keyval(delete_fn=lambda comm, key, world: world.native.close())
    return key


@functools.cache
def _abort_on_uncaught_exceptions() -> None:
    """A rank that died quietly would wait in MPI_Finalize for the others, and they for it."""
    from mpi4py.run import set_abort_status

    earlier = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        earlier(kind, error, traceback)
        set_abort_status(1)

    sys.excepthook = hook


def world_of(comm: Comm) -> World:
    """The first call for a communicator is collective."""
    if not _native.HAS_MPI:
        raise RuntimeError(
            'this goalc has no build for mpi4py\'s MPI: install it with `-C build-args="--features mpi"`'
        )
    from mpi4py import MPI

    if not isinstance(comm, MPI.Intracomm):
        raise TypeError(f"comm must be an intracommunicator of mpi4py, not {type(comm).__name__}")
    if comm == MPI.COMM_NULL:
        raise ValueError("comm is null, or has been freed")
    world: World | None = comm.Get_attr(_key())
    if world is None:
        if comm.Get_size() > 1:
            _abort_on_uncaught_exceptions()
        world = World(comm)
        comm.Set_attr(_key(), world)
    return world


def optional_world(comm: Comm | None) -> World | None:
    return None if comm is None else world_of(comm)
