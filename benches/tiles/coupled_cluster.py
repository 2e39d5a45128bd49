"""The coupled-cluster examples beside PySCF and opt_einsum. Each side runs in a process of its own, to measure its memory."""

import multiprocessing
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from statements import evaluate
from timing import best_times, ensure_agree, print_header, print_row

EXAMPLES = Path(__file__).resolve().parents[2] / "examples/coupled_cluster"
sys.path.append(str(EXAMPLES))

MOLECULES = {
    "water": ("O 0 0 0.1173; H 0 0.7572 -0.4692; H 0 -0.7572 -0.4692", "aug-cc-pvdz"),
    "ethene": (
        "C 0 0 0.667; C 0 0 -0.667; H 0 0.923 1.232; H 0 -0.923 1.232; H 0 0.923 -1.232; H 0 -0.923 -1.232",
        "cc-pvdz",
    ),
    "ethanol": (
        (
            "C 1.168 -0.400 0; C 0 0.559 0; O -1.190 -0.228 0; H -1.946 0.382 0; H 2.118 0.140 0; H 1.127 -1.039 0.885;"
            "H 1.127 -1.039 -0.885; H 0.043 1.207 0.886; H 0.043 1.207 -0.886"
        ),
        {"C": "aug-cc-pvdz", "O": "aug-cc-pvdz", "H": "cc-pvdz"},
    ),
    "formaldehyde": ("C 0 0 -0.529; O 0 0 0.674; H 0 0.935 -1.110; H 0 -0.935 -1.110", "cc-pvtz"),
}
# For each part: its program, the energy that it gives, its molecule, its peer, and goalc's memory limit.
PARTS = {
    "spin_orbital": ("ccsd_spin_orbital", "ecc", "ethene", "opt_einsum", None),
    "closed_shell": ("rccsd", "ecc", "ethanol", "PySCF", None),
    "triples": ("triples", "et", "ethanol", "PySCF", "256MiB"),
}


def _field(molecule: str, folder: Path) -> Any:
    """Hartree-Fock, whose orbitals are computed once."""
    from pyscf import gto, scf

    atoms, basis = MOLECULES[molecule]
    field, kept = scf.RHF(gto.M(atom=atoms, basis=basis, verbose=0)), folder / "field.npz"
    if not kept.exists():
        field.run(conv_tol=1e-11)
        np.savez(kept, mo_coeff=field.mo_coeff, mo_occ=field.mo_occ, mo_energy=field.mo_energy)
    field.__dict__.update(np.load(kept))
    return field


def _write_inputs(part: str, molecule: str, folder: Path) -> None:
    """The integrals, and amplitudes after one step. No time depends on their having converged."""
    import integrals
    from pyscf import cc

    field = _field(molecule, folder)
    solver = cc.CCSD(field)
    transformed = solver.ao2mo()
    t1, t2 = solver.update_amps(*solver.init_amps(transformed)[1:], transformed)
    if part == "spin_orbital":
        arrays = integrals.spin_orbital(field) | {"t1": cc.addons.spatial2spin(t1), "t2": cc.addons.spatial2spin(t2)}
    else:
        arrays = integrals.closed_shell(field) | {"t1": t1, "t2": t2}
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", np.ascontiguousarray(array))


def _with_goalc(part: str, _: str, folder: Path) -> Callable[[], float]:
    import goalc

    name, energy, _, _, memory = PARTS[part]
    outputs = [energy] if part == "triples" else [energy, "t1new", "t2new"]
    program = goalc.Program.load(EXAMPLES / f"{name}.ein", outputs=outputs, memory=memory)
    inputs = {own: goalc.load(folder / f"{own}.npy", symmetry=program.symmetry(own)) for own in program.inputs}
    program.explain(**inputs)
    return lambda: float(program(**inputs)[energy])


def _with_peer(part: str, molecule: str, folder: Path) -> Callable[[], float]:
    if part == "spin_orbital":
        text = (EXAMPLES / "ccsd_spin_orbital.ein").read_text()
        arrays = {path.stem: np.load(path) for path in folder.glob("*.npy")}
        return lambda: float(evaluate(text, arrays)["ecc"])
    from pyscf import cc

    solver, (t1, t2) = cc.CCSD(_field(molecule, folder)), (np.load(folder / f"{name}.npy") for name in ("t1", "t2"))
    transformed = solver.ao2mo()
    if part == "triples":
        return lambda: float(solver.ccsd_t(t1, t2, transformed))
    return lambda: float(solver.energy(*solver.update_amps(t1, t2, transformed), transformed))


def _measure(side: Callable[..., Callable[[], float]], part: str, molecule: str, folder: Path) -> tuple[float, ...]:
    """The seconds, the energy, and the peak resident memory of the whole process in MiB."""
    seconds, results = best_times({part: side(part, molecule, folder)}, 1 if part == "triples" else 3)
    [peak] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return seconds[part], results[part], int(peak) / 1024


def _in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def compare(part: str, root: Path, molecule: str | None) -> None:
    molecule, peer = molecule or PARTS[part][2], PARTS[part][3]
    folder = root / f"{molecule}-{'spin' if part == 'spin_orbital' else 'spatial'}"
    if not (folder / "t2.npy").exists():
        folder.mkdir(parents=True, exist_ok=True)
        _in_new_process(_write_inputs, part, molecule, folder)
    own, theirs = (_in_new_process(_measure, side, part, molecule, folder) for side in (_with_goalc, _with_peer))
    ensure_agree(part, abs(own[1] / theirs[1] - 1), 1e-7)
    print_header("Work", "Occupied, virtual", "goalc, s", f"{peer}, s", "Speed", "goalc, MiB", f"{peer}, MiB")
    sizes = ", ".join(map(str, np.load(folder / "t1.npy").shape))
    print_row(f"{part}, {molecule}", sizes, own[0], theirs[0], theirs[0] / own[0], round(own[2]), round(theirs[2]))
