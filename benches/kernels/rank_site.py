"""Starts goalc on ranks for the benchmarks, and writes their inputs."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from workloads import CONTRACTIONS, Array, Sparse

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
Words = Sequence[Any]
Rows = Iterator[list[str]]

# The modes of each input of the closed-shell programs, and the generators of its symmetry.
INTEGRALS: dict[str, tuple[str, list[tuple[int, ...]]]] = {
    "t1": ("ov", []),
    "t2": ("oovv", [(1, 0, 3, 2)]),
    "foo": ("oo", [(1, 0)]),
    "fov": ("ov", []),
    "fvv": ("vv", [(1, 0)]),
    "oooo": ("oooo", [(1, 0, 2, 3), (0, 1, 3, 2), (2, 3, 0, 1)]),
    "ovoo": ("ovoo", [(0, 1, 3, 2)]),
    "oovv": ("oovv", [(1, 0, 2, 3), (0, 1, 3, 2)]),
    "ovov": ("ovov", [(2, 3, 0, 1)]),
    "ovvv": ("ovvv", [(0, 1, 3, 2)]),
    "vvvv": ("vvvv", [(1, 0, 2, 3), (0, 1, 3, 2), (2, 3, 0, 1)]),
}


def run(command: Words) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done


def answer(command: Words) -> Any:
    return json.loads(run(command).stdout.splitlines()[-1])


def mpirun(ranks: int) -> Words:
    return ["mpirun", "-n", ranks, "--bind-to", *(["core"] if ranks <= 2 else ["none", "--oversubscribe"])]


def ensure_agree(what: object, *norms: float) -> None:
    if max(norms) - min(norms) > 1e-9 * max(norms):
        raise SystemExit(f"the results of {what} differ: {norms}")


def norm(fields: Any) -> float:
    return float(sum(output["norm"] for output in fields["outputs"].values()))


def side_by_side(command: Words, field: str) -> float:
    """The seconds of the slower of two separate jobs that run at once."""
    with ThreadPoolExecutor(2) as pool:
        return float(max(one["seconds"][field] for one in pool.map(answer, [command, command])))


def blocks(extents: Sequence[int], repeats: int, share: float) -> tuple[list[int], Array, Array]:
    """The sizes of a square matrix's blocks, which of them it has, and its elements."""
    sizes = list(extents) * repeats
    occupied = np.random.default_rng(0).random((len(sizes),) * 2) < share
    return sizes, occupied, pattern(sum(sizes)) * occupied.repeat(sizes, 0).repeat(sizes, 1)


def pattern(side: int) -> Array:
    """The elements that the peers in C make for themselves."""
    return np.asarray(1 + np.add.outer(np.arange(side), 2 * np.arange(side)) % 7 / 8)


@dataclass(frozen=True)
class Site:
    goalc: Path
    driver: Path
    folder: Path
    rounds: int
    plot: Path | None

    def file(self, name: str, tensor: Sparse, ending: str = "gtn") -> Path:
        archive, path = self.folder / f"{name}.npz", self.folder / f"{name}.{ending}"
        scipy.sparse.save_npz(
            archive, scipy.sparse.coo_array((tensor.values, tuple(tensor.indices)), tensor.shape), False
        )
        if path != archive:
            run([self.goalc, "convert", archive, "-o", path])
        return path

    def array(self, name: str, elements: Array) -> Path:
        np.save(self.folder / f"{name}.npy", elements)
        return self.folder / f"{name}.npy"

    def listed(self, name: str, elements: Array) -> Path:
        indices = np.nonzero(elements)
        return self.file(name, Sparse([mode.astype(np.int32) for mode in indices], elements[indices], elements.shape))

    def contract(self, einsum: str, a: Path, b: Path) -> Words:
        return [self.goalc, "contract", einsum, a, b, "--threads", 1, "--json"]

    def workload(self, name: str) -> Words:
        work = CONTRACTIONS[name]()
        return self.contract(work.einsum, self.file(f"{name}-a", work.a), self.file(f"{name}-b", work.b))

    def coupled_cluster(self, program: str, occupied: int, virtual: int) -> Words:
        """A closed-shell program on random inputs that have its symmetries. No time depends on their values."""
        folder, rng = self.folder / f"orbitals-{occupied}-{virtual}", np.random.default_rng(0)
        folder.mkdir(exist_ok=True)
        for name, (modes, generators) in INTEGRALS.items():
            if not (folder / f"{name}.npy").exists():
                elements = (rng.random([occupied if mode == "o" else virtual for mode in modes]) - 0.5) / 100
                for generator in generators:
                    elements = elements + elements.transpose(generator)
                if name in ("foo", "fvv"):
                    elements += np.eye(len(elements)) * (-1 if name == "foo" else 1)
                np.save(folder / f"{name}.npy", elements)
        text = ROOT / f"examples/coupled_cluster/{program}.ein"
        outputs = ["--output", "t1new", "--output", "t2new", "--output", "ecc"] if program == "rccsd" else []
        return [self.goalc, "eval", text, "--inputs", folder, *outputs, "--threads", 1, "--json"]

    def best(self, *commands: Words, field: str = "compute") -> list[float]:
        """The least seconds of each command. They take turns, and must agree in their results."""
        turns = [[answer(command) for command in commands] for _ in range(self.rounds)]
        ensure_agree(commands, *(norm(one) for turn in turns for one in turn))
        return [float(time) for time in np.min([[one["seconds"][field] for one in turn] for turn in turns], axis=0)]
