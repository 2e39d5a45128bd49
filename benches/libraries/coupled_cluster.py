"""ebcc's CCSD and CCSDT with its own einsum and with `goalc.numpy.einsum`, in turns."""

import argparse
import math
import time
from typing import Any

import ebcc
import pyscf

import goalc.numpy

MOLECULES = {
    "water": "O 0 0 0; H 0 0.757 0.587; H 0 -0.757 0.587",
    "N2": "N 0 0 0; N 0 0 1.098",
    "LiH": "Li 0 0 0; H 0 0 1.595",
}
CASES = ["CCSD/water/6-31g", "CCSD/N2/cc-pvdz", "CCSD/water/cc-pvtz", "CCSDT/LiH/6-31g", "CCSDT/water/6-31g"]
EINSUMS = {"goalc": goalc.numpy.einsum, "ebcc": ebcc.util.einsum, "ebcc again": ebcc.util.einsum}


def solved(mean_field: Any, ansatz: str, einsum: Any, iterations: int) -> tuple[float, float]:
    """The seconds and the correlation energy."""
    method = ebcc.REBCC(mean_field, ansatz=ansatz, log=ebcc.NullLogger(), max_iter=iterations)
    method._eqns.einsum = einsum
    integrals, start = method.get_eris(), time.perf_counter()
    method.kernel(eris=integrals)
    return time.perf_counter() - start, method.e_corr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help="each as ANSATZ/MOLECULE/BASIS")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--iterations", type=int, default=200, help="at most so many")
    options = parser.parse_args()
    print("| ebcc | goalc, s | Its own, s | Speed | Its own again | Energies differ by |\n|---|---|---|---|---|---|")
    for case in options.cases:
        ansatz, molecule, basis = case.split("/")
        mean_field = pyscf.M(atom=MOLECULES[molecule], basis=basis, verbose=0).RHF().run()
        best, energies = dict.fromkeys(EINSUMS, math.inf), {}
        for _ in range(options.rounds):
            for name, einsum in EINSUMS.items():
                seconds, energies[name] = solved(mean_field, ansatz, einsum, options.iterations)
                best[name] = min(best[name], seconds)
        own, theirs, again = best.values()
        difference = abs(energies["goalc"] - energies["ebcc"])
        speeds = f"{theirs / own:.2f} | {theirs / again:.2f}"
        print(f"| {ansatz}, {molecule}, {basis} | {own:.2f} | {theirs:.2f} | {speeds} | {difference:.0e} |", flush=True)
        if difference > 1e-9:
            raise SystemExit(f"the energies differ: {energies}")


if __name__ == "__main__":
    main()
