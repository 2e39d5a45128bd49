"""Random operands, and ways to start other processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from hypothesis import strategies as st
from numpy.typing import NDArray

import goalc

ROOT = Path(__file__).resolve().parents[3]
Array = NDArray[Any]

# A schedule for two ranks, of which the checker warns.
NEEDS_BUFFERING = "rank r in 0..2 {\nx: send 1b to 1 - r\ny: recv 1b from 1 - r\ny requires x\n}"

needs_mpi = pytest.mark.skipif(not (goalc.has_mpi and shutil.which("mpirun")), reason="there is no MPI")


def random_array(shape: tuple[int, ...], dtype: Any = np.float64, density: float = 1.0, seed: int = 0) -> Array:
    """Small whole numbers, so that sums are exact in any order."""
    rng = np.random.default_rng(seed)
    values = rng.integers(1, 4, shape) * rng.choice([1, 1 if np.dtype(dtype).kind == "u" else -1], shape)
    values = values + 1j * rng.integers(-2, 3, shape) if np.dtype(dtype).kind == "c" else values
    return np.array(values * (rng.random(shape) < density), dtype)


@st.composite
def arrays(draw: st.DrawFn, shape: tuple[int, ...], dtypes: list[Any]) -> Array:
    density = draw(st.sampled_from([1.0, 0.3, 0.6, 0.05]))
    return random_array(shape, draw(st.sampled_from(dtypes)), density, draw(st.integers(0, 99)))


@st.composite
def einsums(draw: st.DrawFn, extents: tuple[int, ...] = (3, 2, 5, 4, 7, 1, 6, 0)) -> tuple[str, list[tuple[int, ...]]]:
    """Subscripts and shapes, with repeated indices, stretched modes, `...` and implicit results."""
    sizes = {letter: draw(st.sampled_from(extents)) for letter in "ijkAb"}
    batch = draw(st.lists(st.sampled_from(extents[:2]), max_size=2))
    terms, shapes = [], []
    for _ in range(draw(st.sampled_from([2, 3, 1, 4]))):
        letters = [draw(st.sampled_from(list(sizes))) for _ in range(draw(st.sampled_from([2, 3, 1, 2, 0])))]
        stretched = draw(st.sampled_from([*"???????", *letters]))
        shape = [1 if letter == stretched else sizes[letter] for letter in letters]
        if draw(st.integers(0, 3)) == 3:
            place, own = draw(st.integers(0, len(letters))), batch[draw(st.integers(0, len(batch))) :]
            shape[place:place] = [draw(st.sampled_from([extent, 1])) for extent in own]
            letters.insert(place, "...")
        terms.append("".join(letters))
        shapes.append(tuple(shape))
    left = ",".join(terms)
    kept = [letter for letter in sizes if letter in left and draw(st.booleans())] + ["..."] * ("..." in left)
    return draw(st.sampled_from([f"{left} -> {''.join(draw(st.permutations(kept)))}", left])), shapes


def python(*arguments: object, ranks: int = 0, check: bool = True) -> subprocess.CompletedProcess[str]:
    """Runs this interpreter alone, or under `mpirun`."""
    launcher = ["mpirun", "-n", str(ranks)] if ranks else []
    allowed = ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"]
    environment = os.environ | dict.fromkeys([*allowed, "OMP_NUM_THREADS"], "1")
    command = [*launcher, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, check=False)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done
