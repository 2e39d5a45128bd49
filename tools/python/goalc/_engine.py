"""Plans and runs programs, in this process or on a world's ranks, and remembers the plans."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from . import _native
from ._world import World

_MOST_PLANS = 512


class Spread(NamedTuple):
    """A distributed tensor. Its nonzeros were counted while all ranks were at hand."""

    world: World
    share: _native.Share
    nnz: int

    @classmethod
    def of(cls, world: World, share: _native.Share, threads: int = 0) -> Spread:
        return cls(world, share, world.native.nnz(share, threads))


Value: TypeAlias = _native.Tensor | Spread


def outline(value: Value) -> _native.Tensor | _native.Share:
    """What has the value's shape and type."""
    return value.share if isinstance(value, Spread) else value


def thread_count(threads: int | None) -> int:
    if threads is None:
        return 0
    if not 1 <= operator.index(threads) <= 4096:
        raise ValueError(f"threads must be from 1 to 4096, not {threads}")
    return threads


class Engine:
    """Checked options, and the workspace that is kept from run to run."""

    def __init__(
        self, memory: int | str | None = None, device: str = "cpu", threads: int | None = None, drop: float = 0.0
    ) -> None:
        if not drop >= 0:
            raise ValueError(f"drop must be a magnitude, not {drop}")
        size = memory if memory is None or isinstance(memory, str) else str(int(memory))
        self.options, self.threads = (size, str(device), threads, drop), thread_count(threads)
        self.native = _native.Engine(size, str(device), self.threads, drop)


shared_engine = functools.lru_cache(4)(Engine)
"""For calls that have no `Program` to keep one. Workspace can be large, so only a few are kept."""


class Source:
    """A parsed program, and a key to its plans."""

    def __init__(self, native: _native.Program) -> None:
        self.native, self.inputs, self.outputs = native, tuple(native.inputs), tuple(native.outputs)
        self.key = (native.text, self.outputs)


@functools.lru_cache(256)
def parsed(text: str) -> Source:
    return Source(_native.Program(text))


def common_world(values: Iterable[Value], given: World | None) -> World | None:
    worlds = {value.world for value in values if isinstance(value, Spread)} | ({given} if given else set())
    if len(worlds) > 1:
        raise ValueError("the tensors are distributed over different communicators: gather() one of them")
    return worlds.pop() if worlds else None


_local_plans: dict[Hashable, _native.Plan] = {}
_plans_lock = threading.Lock()


def _remembered(plans: dict[Hashable, _native.Plan], key: Hashable, make: Callable[[], _native.Plan]) -> _native.Plan:
    plan = plans.get(key) or make()
    with _plans_lock:
        plans.pop(key, None)
        plans[key] = plan
        if len(plans) > _MOST_PLANS:
            del plans[next(iter(plans))]
    return plan


class Call:
    """A program with its inputs in place, and its plan."""

    def __init__(self, source: Source, inputs: Mapping[str, Value], engine: Engine, world: World | None = None) -> None:
        # All ranks must take the inputs in one order.
        named = [(name, inputs[name]) for name in source.inputs if name in inputs]
        kinds = [(name, outline(value)) for name, value in named]
        key = (source.key, engine.options, *((name, *kind.shape, kind.dtype, kind.is_dense) for name, kind in kinds))
        self._engine, self._threads = engine.native, engine.threads
        self._world = world = common_world(inputs.values(), world)
        if world is None:
            self._tensors = [(name, value) for name, value in named if not isinstance(value, Spread)]
            self.plan = _remembered(_local_plans, key, lambda: self._engine.plan(source.native, self._tensors))
        else:
            native = world.native
            self._shares = [
                (name, value.share if isinstance(value, Spread) else native.share_out(value, engine.threads))
                for name, value in named
            ]
            self.plan = _remembered(world.plans, key, lambda: native.plan(self._engine, source.native, self._shares))

    def run(self) -> tuple[list[Value], str]:
        """The outputs in order, and an account of the run."""
        if self._world is None:
            tensors, account = self._engine.run(self.plan, self._tensors)
            return list(tensors), account
        shares, account = self._world.native.run(self._engine, self.plan, self._shares)
        return [Spread.of(self._world, share, self._threads) for share in shares], account


def evaluate(text: str, inputs: Mapping[str, Value]) -> Value:
    """The one result of a program, wherever its inputs are."""
    return Call(parsed(text), inputs, shared_engine()).run()[0][0]
