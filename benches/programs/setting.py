"""What the comparisons share: running goalc, and printing tables."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROGRAMS = Path(__file__).resolve().parents[2] / "tests/programs/ein"


@dataclass
class Setting:
    goalc: Path
    corpus: Path
    threads: int
    only: str

    def run(self, *arguments: object) -> dict[str, Any]:
        """The command's JSON, with its peak resident memory added as `peak_mib`."""
        command = [str(self.goalc), *map(str, arguments), "--threads", str(self.threads), "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            assert child.stdout is not None
            output = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
        if status != 0:
            raise SystemExit(f"failed: {' '.join(command)}")
        return {**json.loads(output), "peak_mib": usage.ru_maxrss / 1024}


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*titles: str) -> None:
    row(*titles)
    print("|---" * len(titles) + "|")


def ensure_close(what: str, got: float, wanted: float, tolerance: float = 1e-8) -> None:
    if not abs(got - wanted) <= tolerance * abs(wanted):
        raise SystemExit(f"{what} is {got}, not {wanted}")
