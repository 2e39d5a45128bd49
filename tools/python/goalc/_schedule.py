"""`goalc.Schedule`: a schedule in GOAL to prove, optimise, simulate or draw, or to compile and run over MPI."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._files import Path
from ._functions import Functions, Kernel, Reduction
from ._importing import Array, ensure_unmasked
from ._warnings import warn
from ._world import Comm, World, world_of

Parameter: TypeAlias = int | float | str | Iterable[int] | DTypeLike


def _written(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float | np.floating):
        return repr(float(value))
    if isinstance(value, type | np.dtype):
        dtype = np.dtype(value)
        return "bf16" if dtype.name == "bfloat16" else f"{dtype.kind}{8 * dtype.itemsize}"
    return str([operator.index(item) for item in value] if isinstance(value, Iterable) else operator.index(value))


def _as_buffer(array: Array) -> Array:
    """Python's buffers have at least one axis, and no type for `bf16`."""
    if isinstance(array, np.ndarray) and array.dtype.name == "bfloat16":
        array = array.view(np.uint16)
    return array if getattr(array, "ndim", 1) else array[None]


def _warn_of(messages: Iterable[str]) -> None:
    for message in messages:
        warn(message)


class _Svg(str):
    """Text that a notebook shows as a picture."""

    def _repr_svg_(self) -> str:
        return str(self)


class Schedule:
    """A schedule in GOAL, with its rank count and parameters.

    Args:
        ranks: Needed unless the text fixes it, or the schedule only runs on a communicator.
        machine: A machine file, for optimising, simulating and drawing.
        parameters: Values for the text's `param`s: numbers, lists, NumPy types, or names such as `"max"`.
    """

    report: dict[str, Any] | None = None
    """What the passes did, if this schedule came from `optimize`, as in `goalc optimize --json`."""

    def __init__(
        self, text: str, /, ranks: int | None = None, *, machine: Path | None = None, **parameters: Parameter
    ) -> None:
        native = text if isinstance(text, _native.Schedule) else _native.Schedule.parse(text)
        self._native = native.given(ranks, [(name, _written(value)) for name, value in parameters.items()], machine)
        self._name, self._ranks = "schedule", ranks

    @classmethod
    def load(
        cls, name: Path, /, ranks: int | None = None, *, machine: Path | None = None, **parameters: Parameter
    ) -> Schedule:
        """Opens a file, or a schedule of the library such as `"allreduce/ring"`."""
        native: Any = _native.Schedule.open(name)
        schedule = cls(native, ranks, machine=machine, **parameters)
        schedule._name = os.fspath(name)
        return schedule

    @staticmethod
    def library() -> list[str]:
        """The names of the built-in schedules."""
        return _native.library()

    def check(self) -> dict[str, Any]:
        """Proves that it finishes and computes what it claims, or raises `ValueError`. As `goalc check --json`."""
        totals, report = json.loads(self._native.check())
        _warn_of(report["warnings"])
        return {**totals, **report}

    def optimize(self, passes: Iterable[str] | None = None) -> Schedule:
        """A faster schedule that is proved equal to this one. By default all passes run."""
        names = passes.split(",") if isinstance(passes, str) else None if passes is None else list(passes)
        result = object.__new__(type(self))
        result._native, report = self._native.optimize(names)
        fields = json.loads(report)
        _warn_of(fields["warnings"])
        result.report = fields
        result._name = f"{self._name}, optimised"
        result._ranks = fields["after"]["ranks"]
        return result

    def simulate(self) -> dict[str, Any]:
        """The predicted nanoseconds: `finish`, and `per_rank`."""
        per_rank = self._native.simulate()
        return {"finish": max(per_rank), "per_rank": per_rank}

    def draw(self, format: Literal["svg", "dot"] = "svg") -> str:
        """The predicted timeline as SVG, which a notebook shows inline, or the dependencies as DOT."""
        if format not in ("svg", "dot"):
            raise ValueError(f"format must be 'svg' or 'dot', not {format!r}")
        return _Svg(self._native.draw_timeline(self._name)) if format == "svg" else self._native.draw_graph()

    def compile(
        self,
        comm: Comm,
        *,
        optimize: bool = True,
        kernels: Mapping[str, Kernel] | None = None,
        reductions: Mapping[str, Reduction] | None = None,
        ordered_reductions: Mapping[str, Reduction] | None = None,
    ) -> CompiledSchedule:
        """Checks and optimises it for a communicator's ranks, all of which must call this.

        Args:
            kernels: What `exec NAME(...)` calls, with a NumPy view of each region. An exception ends the job.
            reductions: What `reduce NAME` calls with two arrays. It returns their elementwise combination, and must be
                associative and commutative.
            ordered_reductions: The same for those that do not commute.
        """
        functions = Functions(kernels or {}, reductions or {}, ordered_reductions or {})
        world = world_of(comm)
        if self._ranks not in (None, world.size):
            raise ValueError(f"this schedule is for {self._ranks} ranks, but there are {world.size}")
        loaded, warnings = world.native.load(self._native, optimize, functions)
        _warn_of(warnings)
        return CompiledSchedule(world, loaded, functions)

    def run(self, comm: Comm, /, **buffers: Array) -> None:
        """Compiles it and runs it once."""
        self.compile(comm).run(**buffers)

    def _repr_svg_(self) -> str | None:
        try:
            return self.draw()
        except ValueError:
            # A notebook shows the text of one that is wrong, too large to draw, or without a rank count.
            return None

    def __str__(self) -> str:
        """The operations of each rank, as GOAL."""
        return self._native.text()

    def __repr__(self) -> str:
        return f"<goalc.Schedule: {self._name}{f' on {self._ranks} ranks' if self._ranks else ''}>"


class CompiledSchedule:
    """What `Schedule.compile` returns. It runs any number of times."""

    def __init__(self, world: World, loaded: _native.Loaded, functions: Functions) -> None:
        self._world, self._loaded, self._functions = world, loaded, functions

    def run(self, /, **buffers: Array) -> None:
        """Runs on contiguous arrays, in place, which are given under the schedule's names. All ranks must call this."""
        for array in buffers.values():
            ensure_unmasked(array)
        arrays = [(name, _as_buffer(array)) for name, array in buffers.items()]
        self._world.native.execute(self._loaded, arrays, self._functions)
