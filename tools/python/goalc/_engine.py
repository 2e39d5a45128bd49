"""Plans and runs programs, in this process or on a communicator's ranks, and keeps the plans.

`Program`, `einsum`, the operators of `Tensor` and `goalc.torch` all run through `Call`.
"""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from . import _native
from ._exporting import writable
from ._world import World

# Enough for the different calls of a large loop. The least recently used are dropped.
_MOST_PLANS = 512
_MOST_PARSED_PROGRAMS = 256
# An engine's workspace can be large, so only a few are kept.
_MOST_SHARED_ENGINES = 4
# The library's limit, which is more than any host has cores.
_MOST_THREADS = 4096


class Distributed(NamedTuple):
    """A distributed tensor, with the members of `_native.Tensor` that need no other rank, and its collective `change`.

    Its nonzeros were counted while all ranks were at hand.
    """

    world: World
    share: _native.Share
    nnz: int

    @classmethod
    def of(cls, world: World, share: _native.Share, threads: int = 0) -> Distributed:
        return cls(world, share, world.native.nnz(share, threads))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.share.shape

    @property
    def dtype(self) -> str:
        return self.share.dtype

    @property
    def is_dense(self) -> bool:
        return self.share.is_dense

    @property
    def kind(self) -> tuple[Hashable, ...]:
        return self.shape, self.dtype, self.is_dense

    def change(self, change: _native.Change) -> Distributed:
        return self.of(self.world, self.world.native.change(self.share, change))


Value: TypeAlias = _native.Tensor | Distributed


def share_of(value: Value, world: World, threads: int = 0) -> _native.Share:
    """This rank's part of a tensor, which is either distributed already or whole on every rank."""
    return value.share if isinstance(value, Distributed) else world.native.share_out(value, threads)


def thread_count(threads: int | None) -> int:
    if threads is None:
        return 0
    if not 1 <= operator.index(threads) <= _MOST_THREADS:
        raise ValueError(f"threads must be from 1 to {_MOST_THREADS}, not {threads}")
    return threads


class Engine:
    """Checked options, and the workspace that is kept from run to run."""

    def __init__(
        self, memory: int | str | None = None, device: str = "cpu", threads: int | None = None, drop: float = 0.0
    ) -> None:
        if not drop >= 0:
            raise ValueError(f"drop must be a magnitude, not {drop}")
        size = memory if memory is None or isinstance(memory, str) else str(int(memory))
        self.options = (size, str(device), threads, drop)
        self.threads = thread_count(threads)
        self.native = _native.Engine(size, str(device), self.threads, drop)


shared_engine = functools.lru_cache(_MOST_SHARED_ENGINES)(Engine)
"""For calls that have no `Program` to keep one."""


class Source:
    """A parsed program, and the keys to its plans.

    Programs of one `family` differ at most in extents that they took from their inputs, so a plan can be refitted from
    one to another. A program that states extents of its own has none.
    """

    def __init__(self, native: _native.Program, family: Hashable = None) -> None:
        self.native = native
        self.text = native.text
        self.inputs = tuple(native.inputs)
        self.outputs = tuple(native.outputs)
        self.key = (self.text, self.inputs, self.outputs)
        self.family = family if native.names_extents else self.key

    def derived(self, native: _native.Program, *how: Hashable) -> Source:
        return Source(native, self.family and (self.family, *how))


@functools.lru_cache(_MOST_PARSED_PROGRAMS)
def parsed(text: str) -> Source:
    return Source(_native.Program(text))


def common_world(values: Iterable[Value], given: World | None) -> World | None:
    worlds = {value.world for value in values if isinstance(value, Distributed)} | ({given} if given else set())
    if len(worlds) > 1:
        raise ValueError("the tensors are distributed over different communicators: gather() one of them")
    return worlds.pop() if worlds else None


_local_plans: dict[Hashable, _native.Plan] = {}
_refitted_plans: dict[Hashable, _native.Plan] = {}
_plans_lock = threading.Lock()


def _cached_plan(plans: dict[Hashable, _native.Plan], key: Hashable, make: Callable[[], _native.Plan]) -> _native.Plan:
    plan = plans.get(key) or make()
    with _plans_lock:
        plans.pop(key, None)
        plans[key] = plan
        if len(plans) > _MOST_PLANS:
            del plans[next(iter(plans))]
    return plan


def _local_plan(
    source: Source, engine: Engine, tensors: list[tuple[str, _native.Tensor]], given: Iterable[Value]
) -> _native.Plan:
    """Inputs whose extents and entries have the same highest power of four as earlier ones take over their plan."""

    def plan() -> _native.Plan:
        return engine.native.plan(source.native, tensors)

    if source.family is None:
        return plan()
    sizes = [
        (name, own.kind[1:], *[size.bit_length() // 2 for size in (0 if own.is_dense else own.stored, *own.shape)])
        for name, own in tensors
    ]
    # A plan cannot tell apart two modes that happened to have one extent.
    extents = [extent for _, own in tensors for extent in own.shape]
    # A gradient states the extents of inputs that it does not read, and only those of the others are refitted.
    places = [extents.index(extent) if extent in extents else (extent,) for own in given for extent in own.shape]
    key = (source.family, engine.options, *sizes, *map(extents.index, extents), *places)
    return _cached_plan(_refitted_plans, key, plan).refitted(tensors) or plan()


class Call:
    """A program with its inputs in place, and its plan."""

    def __init__(self, source: Source, inputs: Mapping[str, Value], engine: Engine, world: World | None = None) -> None:
        # All ranks must take the inputs in one order.
        named = [(name, inputs[name]) for name in source.inputs if name in inputs]
        key = (source.key, engine.options, *((name, value.kind) for name, value in named))
        self._engine, self._threads = engine.native, engine.threads
        self._world = world = common_world(inputs.values(), world)
        if world is None:
            self._tensors = [(name, value) for name, value in named if not isinstance(value, Distributed)]
            self.plan = _cached_plan(
                _local_plans, key, lambda: _local_plan(source, engine, self._tensors, inputs.values())
            )
        else:
            native = world.native
            self._shares = [(name, share_of(value, world, engine.threads)) for name, value in named]
            self.plan = _cached_plan(world.plans, key, lambda: native.plan(self._engine, source.native, self._shares))

    def run(self) -> tuple[list[Value], _native.Record]:
        """The outputs in order, and the account of the run."""
        if self._world is None:
            return self._engine.run(self.plan, self._tensors, ())
        shares, record = self._world.native.run(self._engine, self.plan, self._shares)
        return [Distributed.of(self._world, share, self._threads) for share in shares], record

    def repeat(self) -> Repeat | None:
        return Repeat(self) if self._world is None else None

    def run_to_arrays(self, wanted: Sequence[bool]) -> list[Any]:
        """The outputs of a call in one process. Those that are `wanted` as arrays are NumPy's, and writable."""
        outputs, _ = self._engine.run(self.plan, self._tensors, wanted)
        return [writable(output) if isinstance(output, _native.OwnedArray) else output for output in outputs]


class Repeat:
    """The plan of a call in one process, for further calls on tensors of the same kinds. It spares them the look-up."""

    def __init__(self, call: Call) -> None:
        self._engine, self._plan = call._engine, call.plan
        self._names = [name for name, _ in call._tensors]
        self._kinds = [tensor.kind for _, tensor in call._tensors]

    def run(self, values: list[Any]) -> tuple[list[Value], _native.Record] | None:
        """As `Call.run`, or `None` if the kinds differ."""
        if [value.kind for value in values] != self._kinds:
            return None
        return self._engine.run(self._plan, list(zip(self._names, values)), ())


def evaluate(text: str, inputs: Mapping[str, Value]) -> Value:
    """The one result of a program, wherever its inputs are."""
    return Call(parsed(text), inputs, shared_engine()).run()[0][0]
