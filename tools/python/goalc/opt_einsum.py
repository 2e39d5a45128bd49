"""goalc's planner as a path optimiser: `opt_einsum.contract(..., optimize=goalc.opt_einsum.Optimizer())`."""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta

from opt_einsum.paths import PathOptimizer, ssa_to_linear

from . import _native
from ._engine import thread_count

__all__ = ["Optimizer"]


class Optimizer(PathOptimizer):  # type: ignore[misc]
    """Finds the order with the fewest multiply-adds.

    Args:
        time: Seconds to search. Without it the search does a fixed amount of work, and is repeatable.
        seed: Seeds its random choices.
        threads: Independent searches. By default there is one for each core.
    """

    def __init__(self, time: float | None = None, *, seed: int = 0, threads: int | None = None) -> None:
        self._search = None if time is None else timedelta(seconds=time), seed, thread_count(threads)

    def __call__(
        self,
        inputs: Sequence[Collection[str]],
        output: Collection[str],
        size_dict: Mapping[str, int],
        memory_limit: int | None = None,
    ) -> list[tuple[int, ...]]:
        if len(inputs) == 1:
            return [(0,)]
        # The labels come in sets, whose order changes from process to process.
        sizes = [(label, max(size, 1)) for label, size in size_dict.items()]
        network = [sorted(labels) for labels in inputs], sorted(output), sizes
        pairs, sliced = _native.contraction_path(network, *self._search, memory_limit)
        if sliced:
            raise MemoryError(f"no order was found within {memory_limit} elements; goalc.einsum can slice to fit")
        return [tuple(step) for step in ssa_to_linear([tuple(pair) for pair in pairs])]
