"""The CCSD(T) energy of water, from PySCF's integrals. The amplitudes are converged with DIIS."""

from pathlib import Path

import integrals
import numpy as np
from pyscf import cc, gto, scf

import goalc

FOLDER = Path(__file__).parent
TOLERANCE = 1e-8
MOST_STEPS = 50
# DIIS extrapolates from this many of the latest steps.
HISTORY = 8

Amplitudes = dict[str, goalc.Tensor]


def overlap(a: Amplitudes, b: Amplitudes) -> float:
    return float(goalc.einsum("ia,ia", a["t1"], b["t1"])) + float(goalc.einsum("ijab,ijab", a["t2"], b["t2"]))


def extrapolate(steps: list[Amplitudes], changes: list[Amplitudes]) -> Amplitudes:
    """Pulay's DIIS: the combination of steps, with weights that add up to 1, whose change is least."""
    overlaps = np.array([[overlap(a, b) for a in changes] for b in changes])
    weights = np.linalg.solve(overlaps, np.ones(len(steps)))
    weights /= weights.sum()
    mixed = {name: float(weights[0]) * tensor for name, tensor in steps[0].items()}
    for weight, step in zip(weights[1:], steps[1:], strict=True):
        mixed = {name: tensor + float(weight) * step[name] for name, tensor in mixed.items()}
    return mixed


def main() -> None:
    molecule = gto.M(atom="O 0 0 0.1173; H 0 0.7572 -0.4692; H 0 -0.7572 -0.4692", basis="cc-pvdz", verbose=0)
    field = scf.RHF(molecule).run(conv_tol=1e-12)
    step = goalc.Program.load(FOLDER / "rccsd.ein", outputs=["t1new", "t2new", "ecc"])

    # Tensors that have their symmetry already are checked and packed once, and not in every step.
    fixed = {name: goalc.Tensor(array) for name, array in integrals.closed_shell(field).items()}
    fixed |= {name: fixed[name].with_symmetry(own) for name in fixed if (own := step.symmetry(name))}

    occupied, virtual = fixed["fov"].shape
    amplitudes = {"t1": goalc.Tensor(np.zeros((occupied, virtual)))}
    amplitudes["t2"] = goalc.Tensor(np.zeros((occupied, occupied, virtual, virtual)))
    steps: list[Amplitudes] = []
    changes: list[Amplitudes] = []
    for _ in range(MOST_STEPS):
        results = step(**fixed, **amplitudes)
        steps.append({name: results[f"{name}new"] for name in amplitudes})
        changes.append({name: steps[-1][name] - amplitudes[name] for name in amplitudes})
        if overlap(changes[-1], changes[-1]) < TOLERANCE**2:
            break
        del steps[:-HISTORY], changes[:-HISTORY]
        amplitudes = extrapolate(steps, changes)
    else:
        raise SystemExit(f"CCSD has not converged in {MOST_STEPS} steps")

    triples = goalc.Program.load(FOLDER / "triples.ein", memory="256MiB")
    correction = triples(**{name: (fixed | steps[-1])[name] for name in triples.inputs})["et"]
    peer = cc.CCSD(field).run(conv_tol=1e-10)
    print(f"goalc: CCSD {float(results['ecc']):.8f}, (T) {float(correction):.8f}")
    print(f"PySCF: CCSD {peer.e_corr:.8f}, (T) {peer.ccsd_t():.8f}")


if __name__ == "__main__":
    main()
