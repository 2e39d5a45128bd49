"""`goalc.Program`: a program of the tensor language with its options, and its gradient. `_engine` plans and runs it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from . import _native
from ._engine import Call, Engine, Repeat, Source, Value
from ._files import Path
from ._importing import ensure_detached
from ._operands import value_of
from ._tensor import Operand, Tensor, wrap
from ._world import Comm, optional_world

# Version 1 could hold a bracket that is now refused as ambiguous.
PICKLE_VERSION = 2


def _names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class Program:
    """Statements such as `E[K,i,a] = I[K,m,n] * C[m,i] * P[n,a]`, planned once for each set of shapes and types.

    Args:
        outputs: The results. By default they are the tensors that no later statement uses.
        memory: A limit, in bytes or as `"2GiB"`, that fusing and slicing meet. With `comm`, each rank's.
        device: With `"cuda"`, inputs on the host are sent to a GPU. Inputs that lie on one need no such option.
        threads: By default one for each core, which the ranks of a host share.
        drop: Entries of each statement's result that are smaller in magnitude are discarded.
        comm: An mpi4py communicator, all of whose ranks make the same calls. A plain array is then the whole tensor,
            the same on every rank, and results are distributed.
    """

    def __init__(
        self,
        text: str,
        *,
        outputs: str | Iterable[str] | None = None,
        memory: int | str | None = None,
        device: str = "cpu",
        threads: int | None = None,
        drop: float = 0.0,
        comm: Comm | None = None,
    ) -> None:
        native = text if isinstance(text, _native.Program) else _native.Program(text)
        self._source = Source(native if outputs is None else native.with_outputs(_names(outputs)))
        self._engine = Engine(memory, device, threads, drop)
        self._world = optional_world(comm)
        self._record: _native.Record | None = None
        self._repeat: Repeat | None = None

    @classmethod
    def load(cls, path: Path, *, function: str | None = None, **options: Any) -> Program:
        """Reads a `.ein` file, or imports a function of a `.mlir` file. The options are those of the class."""
        os.stat(path)
        native: Any = _native.Program.read(path, function)
        return cls(native, **options)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the tensors that a call needs."""
        return self._source.inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        return self._source.outputs

    def symmetry(self, name: str) -> str | None:
        """The symmetry that is declared for an input, as `Tensor.with_symmetry` takes it."""
        return self._source.native.symmetry(name)

    def _operands(self, mapping: Mapping[str, Operand] | None, named: Mapping[str, Operand]) -> dict[str, Operand]:
        """A mapping is read only at the names that are needed, since it may be a file."""
        for name in named:
            if name not in self.inputs and not self._source.native.takes(name):
                raise ValueError(f"the program has no input `{name}`; it takes: {' '.join(self.inputs)}")
        sources = {name: named if mapping is None or name in named else mapping for name in self.inputs}
        return {name: source[name] for name, source in sources.items() if name in source}

    def _values(self, operands: Mapping[str, Operand]) -> dict[str, Value]:
        return {name: value_of(operand, self._engine.threads) for name, operand in operands.items()}

    def __call__(self, inputs: Mapping[str, Operand] | None = None, /, **named: Operand) -> dict[str, Tensor]:
        """Runs the program, and returns its outputs by name.

        The inputs are keywords, or come from a mapping, which may hold other things too. A keyword takes precedence.
        """
        source, threads = self._source, self._engine.threads
        operands = inputs if type(inputs) is dict and not named else named if inputs is None else {}
        if tuple(operands) != source.inputs:
            operands = self._operands(inputs, named)
        values = []
        for name, operand in operands.items():
            if type(operand) is Tensor:
                values.append(operand._value)
            else:
                ensure_detached(operand, f"the input `{name}`")
                values.append(value_of(operand, threads))
        outcome = self._repeat.run(values) if self._repeat else None
        if outcome is None:
            call = Call(source, dict(zip(operands, values, strict=True)), self._engine, self._world)
            outcome, self._repeat = call.run(), call.repeat()
        results, self._record = outcome
        return dict(zip(source.outputs, map(wrap, results)))

    def explain(self, inputs: Mapping[str, Operand] | None = None, /, **named: Operand) -> str:
        """The plan for these inputs, without running it. Without inputs, the last run's, with the actual sizes."""
        if inputs is None and not named:
            if self._record is not None:
                return self._record.explain()
            if self.inputs:
                raise ValueError("the program has not run: give explain() the inputs to plan for")
        return Call(self._source, self._values(self._operands(inputs, named)), self._engine, self._world).plan.explain()

    def gradient(
        self,
        inputs: Mapping[str, Operand],
        wrt: str | Iterable[str] | None = None,
        *,
        sparse: str | Iterable[str] | None = None,
    ) -> Program:
        """The program that carries gradients from the outputs back to the inputs `wrt`, which are by default all.

        It takes this program's inputs and `grad_Y` for each output `Y`, and returns `grad_X` for each `X` of `wrt`.
        If names start with `grad_` already, the prefix is `grad2_`, and so on. It has this program's options, and
        holds for inputs with the shapes and types of these.

        The gradient of an input in `sparse` is computed only at its own nonzeros. By default those are the inputs
        that are stored sparse.
        """
        kinds = self._values(self._operands(inputs, {}))
        masked = [name for name, kind in kinds.items() if not kind.is_dense] if sparse is None else _names(sparse)
        if unknown := set(masked) - set(self.inputs):
            raise ValueError(f"the program has no input `{min(unknown)}`; it takes: {' '.join(self.inputs)}")
        wanted = [(name, name if name in masked else None) for name in _names(self.inputs if wrt is None else wrt)]
        native = self._source.native.gradient(wanted, {name: (kind.shape, kind.dtype) for name, kind in kinds.items()})
        result = object.__new__(type(self))
        result._source, result._engine = Source(native), Engine(*self._engine.options)
        result._world, result._record, result._repeat = self._world, None, None
        return result

    def __getstate__(self) -> dict[str, Any]:
        if self._world is not None:
            raise TypeError("a program that has a communicator cannot be pickled")
        return {
            "version": PICKLE_VERSION,
            "text": str(self),
            "outputs": self.outputs,
            **dict(zip(("memory", "device", "threads", "drop"), self._engine.options, strict=True)),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state.pop("version", 1)
        if version > PICKLE_VERSION:
            raise ValueError(f"the pickle has version {version}, and this goalc reads up to version {PICKLE_VERSION}")
        if version == 1:
            state["text"] = _native.Program.migrate(state["text"])
        Program.__init__(self, **state)

    def __str__(self) -> str:
        return self._source.text

    def __repr__(self) -> str:
        return f"<goalc.Program: {', '.join(self.inputs)} -> {', '.join(self.outputs)}>"


Program.__module__ = "goalc"
