"""Runs on MPI ranks, and prints the megabytes that CUDA copies for rank 0 in the first run of a program and in a repeat."""

import json
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from mpi4py import MPI

import goalc

NODES = 200_000
# The results are small, so whatever else passes through the host shows.
PROGRAMS = {
    "Sparse times dense": "Y[i,f] = A[i,j] * X[j,f]\nZ[j,f] = A[i,j] * tanh(Y[i,f])\nr[f] = tanh(Z[j,f])",
    "Sparse times sparse": "P[i,k] = A[i,j] * A[j,k]\nr[] = tanh(P[i,k]) * P[k,i]",
    "Dense times dense": "P[i,k] = D[i,j] * D[j,k] / 2000\nr[] = tanh(P[i,k]) * P[k,i]",
}


def copied_megabytes(run: Callable[[], object]) -> list[float]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run()
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
    copied: Counter[str] = Counter()
    for event in events:
        if event.get("cat") == "gpu_memcpy":
            copied[event["name"].split()[1]] += event["args"]["bytes"]
    return [size / 1e6 for size in (copied["HtoD"], copied["DtoH"], copied["DtoD"] + copied["PtoP"])]


def main() -> None:
    comm, rng, rows = MPI.COMM_WORLD, np.random.default_rng(0), []
    edges = np.random.default_rng(comm.rank + 1).integers(NODES, size=(2, 8 * NODES // comm.size))
    spread = goalc.Program("S[i,j] = 1 * W[i,j]", comm=comm)
    for name, text in PROGRAMS.items():
        inputs = {
            "A": goalc.Tensor.from_coo(edges, np.full(edges.shape[1], 0.1), (NODES, NODES), comm=comm),
            "X": spread(W=rng.random((NODES, 32)))["S"],
            "D": spread(W=rng.random((2000, 2000)))["S"],
        }
        program = goalc.Program(text, outputs=["r"], comm=comm, device="cuda")
        for run in "first", "repeat":
            rows.append([name, run, *copied_megabytes(lambda: program(inputs))])  # noqa: B023
        found = program(inputs)["r"].gather().to_numpy()
        if not np.allclose(found, goalc.Program(text, outputs=["r"], comm=comm)(inputs)["r"].gather().to_numpy()):
            raise SystemExit(f"{name}: the GPU and the CPU disagree")
    if comm.rank == 0:
        print(json.dumps(rows))


if __name__ == "__main__":
    main()
