"""Tables and a plot of the figures."""

import statistics
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

Results = Mapping[str, Mapping[str, Any]]


def speed(figures: Mapping[str, Any]) -> float:
    """The best time of the peers over that of the first contestant."""
    (_, first), *others = figures["seconds"].items()
    return float(min(time for name, time in others if not name.startswith("goalc")) / first)


def table(titles: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [titles, ["---"] * len(titles), *rows])


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def contraction_row(name: str, figures: Mapping[str, Any]) -> list[str]:
    seconds = figures["seconds"]
    libraries = ("SciPy", "MKL", "GraphBLAS")
    peers = [min(time for peer, time in seconds.items() if peer.startswith(library)) for library in libraries]
    ratios = [
        speed(figures),
        seconds["goalc"] / seconds["goalc, 2 threads"],
        figures["peak_bytes"] / figures["plain_bytes"],
    ]
    return [name, *map(milliseconds, [seconds["goalc"], *peers]), *(f"{ratio:.2f}" for ratio in ratios)]


def other_row(name: str, figures: Mapping[str, Any]) -> list[str]:
    times = "; ".join(f"{contestant} {milliseconds(time)}" for contestant, time in figures["seconds"].items())
    return [name, times, f"{speed(figures):.2f}"]


def tables(results: Results) -> str:
    contractions = {name: figures for name, figures in results.items() if "plain_bytes" in figures}
    parts = []
    if contractions:
        titles = ["Workload", "goalc, ms", "SciPy", "MKL", "GraphBLAS", "Speed", "2 threads over 1", "Memory"]
        mean = statistics.geometric_mean(map(speed, contractions.values()))
        rows = [contraction_row(*item) for item in contractions.items()]
        parts.append(table(titles, [*rows, ["Geometric mean", "", "", "", "", f"{mean:.2f}", "", ""]]))
    if len(contractions) < len(results):
        rows = [other_row(*item) for item in results.items() if item[0] not in contractions]
        parts.append(table(["Case", "Milliseconds", "Speed"], rows))
    return "\n".join(parts)


def plot(results: Results, path: Path) -> None:
    speeds = {name: speed(figures) for name, figures in results.items() if name != "control"}
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "goalc"}):
        figure = Figure(figsize=(7, 1 + 0.28 * len(speeds)), layout="constrained")
        axes = figure.subplots()
        axes.bar_label(axes.barh(list(speeds), list(speeds.values()), color="#14427a"), fmt="%.2f", padding=3)
        axes.axvline(1, color="#c44e52", linewidth=1)
        axes.invert_yaxis()
        axes.set_xlabel("Speed of goalc over the best peer, on as many threads")
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None})
