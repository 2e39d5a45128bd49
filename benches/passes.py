"""What the passes that restructure gain, and the time that they take. `tools/compare regions` runs this."""

import argparse
import itertools
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
WITHOUT_RESTRUCTURING = "dead,copies,merge,pipeline,scratch,prune"
NETBED_BYTES_PER_SECOND = 200e6 / 8


def run(*command: object) -> tuple[dict[str, Any], float]:
    """The JSON that a command of goalc prints, and its seconds."""
    started = time.perf_counter()
    done = subprocess.run([*map(str, command), "--json"], stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout), time.perf_counter() - started


def heading(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n|{'---|' * len(titles)}")


def row(*cells: object) -> None:
    print(f"| {' | '.join(f'{cell:.3f}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)


def summary(ratios: Sequence[float]) -> str:
    return f"least {min(ratios):.2f}, mean {statistics.geometric_mean(ratios):.2f}, most {max(ratios):.2f}"


def proofs(goalc: Path, _: Path) -> None:
    heading("Checked and optimised", "Ranks", "Seconds, median of 3")
    cases = [("transpose", "rows=4096", 16), ("transpose", "rows=10000", 24), ("transpose", "rows=4096", 64)]
    for name, size, ranks in [*cases, ("halo", "n=64", 512), ("halo", "n=100", 343), ("halo", "n=200", 1000)]:
        seconds = [run(goalc, "optimize", f"tensor/{name}", "--ranks", ranks, "-D", size)[1] for _ in range(3)]
        row(f"`tensor/{name}`, {size}", ranks, statistics.median(seconds))


def summa(goalc: Path, folder: Path) -> None:
    """By hand, the broadcasts are any of the library's trees or chains, with two buffers or one for each step."""
    trees = ["binomial", "knomial", "chain", "circulant"]
    for tree in trees:
        (folder / f"{tree}.goal").write_text(
            (ROOT / "schedules/tensor/summa.goal").read_text().replace("binomial", tree)
        )
    heading("SUMMA: ranks", "Block", "Naive, ms", "Optimised", "Best by hand", "Optimised over that")
    tuned_on = [(3, 200), (4, 64), (4, 128), (4, 384), (5, 96), (6, 256), (8, 32), (8, 128)]
    others = [(2, 500), (3, 50), (4, 1000), (5, 20), (5, 300), (7, 80), (7, 170), (10, 100)]
    for side, block in tuned_on + others:
        size = ["--ranks", side * side, "-D", f"m={block}"]
        naive = run(goalc, "optimize", ROOT / "examples/schedules/naive_summa.goal", *size)[0]
        by_hand = [
            run(goalc, "optimize", folder / f"{tree}.goal", *size, "-D", f"depth={depth}", "--passes", "pipeline")[0]
            for tree, depth in itertools.product(trees, [2, side])
        ]
        before, after = naive["predicted_before"] / 1e6, naive["predicted_after"] / 1e6
        best = min(report["predicted_after"] for report in by_hand) / 1e6
        row(side * side, block, before, after, best, after / best)


def collectives() -> list[Path]:
    """The library's schedules whose size is one count."""
    paths = [path for path in sorted(ROOT.glob("schedules/*/*.goal")) if "\nparam n = " in path.read_text()]
    return [path for path in paths if path.parent.name != "tensor" and not path.parent.name.endswith("v")]


def library(goalc: Path, folder: Path) -> None:
    """Each collective of the library is optimised with the passes that restructure, and without them."""
    (folder / "hosts.toml").write_text("version = 1\nhosts = [0, 0, 0, 0]\n")
    hosts: list[list[object]] = [[], ["--machine", folder / "hosts.toml"]]
    results = []
    for path, (ranks, count), machine in itertools.product(collectives(), [(7, 100_000), (16, 8), (24, 3000)], hosts):
        command = [goalc, "optimize", path, "--ranks", ranks, "-D", f"n={count}", *machine]
        (new, new_seconds), (old, old_seconds) = run(*command), run(*command, "--passes", WITHOUT_RESTRUCTURING)
        case = f"{path.parent.name}/{path.stem} on {ranks} ranks{', 4 a host' if machine else ''}"
        results.append((new["predicted_after"] / old["predicted_after"], new_seconds / old_seconds, case))
    print(f"\nThe library, {len(results)} cases, with the passes that restructure over without them:")
    for title, column in [("Predicted time", 0), ("Time to optimise", 1)]:
        worst = max(results, key=lambda result: result[column])[2]
        print(f"- {title}: {summary([float(result[column]) for result in results])} ({worst})")


def network(goalc: Path, _: Path) -> None:
    heading("`bcast/direct`: hosts", "MiB", "Floor, s", "Optimised, median of 5", "Over the floor")
    for hosts, mebibytes in [(8, 4), (7, 4), (8, 1), (5, 10)]:
        command = [goalc, "run", "bcast/direct", "-D", f"n={mebibytes << 17}", "--repeat", 5]
        report = run(ROOT / "tools/netbed", hosts, "200mbit", *command)[0]
        assert report["verified"]
        floor = (mebibytes << 20) / NETBED_BYTES_PER_SECOND
        row(hosts, mebibytes, floor, report["seconds"], report["seconds"] / floor)


def rewritten(goalc: Path, folder: Path) -> None:
    """Runs each collective of the library that the passes restructure for 8 ranks, on 8 hosts and on 4."""
    heading("Schedule", "Ranks a host", "Without restructuring, ms", "With it", "Ratio")
    for path, slots in itertools.product(collectives(), [1, 2]):
        (folder / "hosts.toml").write_text(f"version = 1\nhosts = {[0] * slots}\n")
        command = [goalc, "optimize", path, "--ranks", 8, "-D", "n=32768", "--machine", folder / "hosts.toml"]
        old = run(*command, "--passes", WITHOUT_RESTRUCTURING, "-o", folder / "old.goal")[0]
        if run(*command, "-o", folder / "new.goal")[0]["predicted_after"] == old["predicted_after"]:
            continue
        launch = ["env", f"SLOTS={slots}", ROOT / "tools/netbed", 8 // slots, "200mbit", goalc, "run", "--no-optimize"]
        before, after = (run(*launch, folder / name, "--repeat", 5)[0]["seconds"] for name in ["old.goal", "new.goal"])
        row(f"`{path.parent.name}/{path.stem}`", slots, 1e3 * before, 1e3 * after, after / before)


def main() -> None:
    parts = {part.__name__: part for part in [proofs, summa, library, network, rewritten]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("goalc", type=Path)
    parser.add_argument("--only", choices=parts, action="append", help="the last two need root")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.only or parts:
            parts[name](arguments.goalc.resolve(), Path(folder))


if __name__ == "__main__":
    main()
