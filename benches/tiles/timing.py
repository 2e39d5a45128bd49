"""What the comparisons share: timing calls in turn, and printing tables."""

import time
from collections.abc import Callable, Mapping
from typing import Any


def best_times(calls: Mapping[str, Callable[[], Any]], rounds: int) -> tuple[dict[str, float], dict[str, Any]]:
    """The least seconds of each call, and its result. The calls take turns, so that a busy machine slows all alike."""
    seconds = dict.fromkeys(calls, float("inf"))
    results: dict[str, Any] = {}
    for _ in range(rounds):
        for name, call in calls.items():
            results[name] = None
            start = time.perf_counter()
            results[name] = call()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    return seconds, results


def print_row(*cells: object) -> None:
    print("|", *(f"{cell:.3g} |" if isinstance(cell, float) else f"{cell} |" for cell in cells), flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")


def ensure_agree(what: str, error: float, tolerance: float) -> None:
    if not error <= tolerance:
        raise SystemExit(f"{what} differs from its peer's by {error}")
