"""Block-sparse products: matrices beside SciPy and NumPy, and DMRG's effective Hamiltonian beside a loop over blocks."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from timing import best_times, ensure_agree, print_header, print_row

import goalc

Array: TypeAlias = NDArray[Any]
Blocks: TypeAlias = dict[tuple[int, ...], Array]

# The extents of the blocks, how often they repeat, and the share of blocks that is occupied.
MATRICES = [([23], 87, 0.1), ([23], 87, 0.3), ([5], 400, 0.1), ([5, 13, 23], 49, 0.2)]
DROP = 1e-7
PURIFICATION_STEPS = 7

EFFECTIVE_HAMILTONIAN = "O[x,p,q,y] = L[x,w,a] * P[a,s,t,b] * W[w,v,p,s] * W[v,u,q,t] * R[y,u,b]"
# Twice the spin along z that each channel of the Heisenberg chain's operator carries, and that of each site's states.
CHANNELS = [0, 2, -2, 0, 0]
SPINS = [1, -1]


def blocks(scale: float) -> None:
    print_header("Blocks", "Occupied", "goalc, s", "SciPy, s", "NumPy, s", "Speed over the better")
    rng = np.random.default_rng(0)
    for extents, repeats, share in MATRICES:
        sizes = extents * round(repeats * scale)
        occupied = rng.random((len(sizes),) * 2) < share
        dense = rng.standard_normal((sum(sizes),) * 2) * occupied.repeat(sizes, 0).repeat(sizes, 1)
        _row("/".join(map(str, extents)), share, _squares(dense, extents), 1e-10)
    _row("13, McWeeny purification", "band", _purifications(round(100 * scale), 13, rng), 1e-4)


def _row(name: str, share: object, calls: dict[str, Callable[[], Any]], tolerance: float) -> None:
    seconds, results = best_times(calls, 3)
    ensure_agree(name, abs(results["goalc"].to_numpy() - results["numpy"]).max(), tolerance)
    print_row(name, share, *seconds.values(), min(seconds["scipy"], seconds["numpy"]) / seconds["goalc"])


def _squares(dense: Array, extents: list[int]) -> dict[str, Callable[[], Any]]:
    """goalc is given CSR, and has to find the blocks. SciPy gets BSR if they are of one size."""
    rows = scipy.sparse.csr_array(dense)
    peer, tensor = rows.tobsr(extents * 2) if len(extents) == 1 else rows, goalc.Tensor(rows)
    return {
        "goalc": lambda: goalc.einsum("ij,jk->ik", tensor, tensor),
        "scipy": lambda: peer @ peer,
        "numpy": lambda: dense @ dense,
    }


def _purifications(atoms: int, size: int, rng: np.random.Generator) -> dict[str, Callable[[], Any]]:
    distance = abs(np.arange(atoms)[:, None] - np.arange(atoms))
    decay = np.kron(np.exp(-2.0 * distance) * (distance < 4), np.ones((size, size)))
    coupling = 0.03 * rng.standard_normal(decay.shape) * decay
    hamiltonian = coupling + coupling.T + np.diag(np.tile(np.where(np.arange(size) < 5, -1.0, 1.0), atoms))
    first = 0.5 * np.eye(atoms * size) - hamiltonian / 3.2
    step = goalc.Program("Q[i,k] = P[i,j] * P[j,k]; N[i,k] = 3 * Q[i,k] - 2 * Q[i,j] * P[j,k]", drop=DROP)

    def with_goalc() -> Any:
        density = goalc.Tensor(scipy.sparse.csr_array(first))
        for _ in range(PURIFICATION_STEPS):
            density = step(P=density)["N"]
        return density

    def filtered(matrix: Any) -> Any:
        matrix.data[abs(matrix.data).max((1, 2)) < DROP] = 0
        matrix.eliminate_zeros()
        return matrix

    def purify(density: Any, finish: Callable[[Any], Any]) -> Any:
        for _ in range(PURIFICATION_STEPS):
            square = finish(density @ density)
            density = finish(3 * square - 2 * (square @ density))
        return density

    return {
        "goalc": with_goalc,
        "scipy": lambda: purify(scipy.sparse.bsr_array(first, blocksize=(size, size)), filtered),
        "numpy": lambda: purify(first, lambda matrix: matrix),
    }


def _heisenberg() -> Array:
    raising, along_z, identity = np.array([[0, 1.0], [0, 0]]), np.diag([0.5, -0.5]), np.eye(2)
    operator = np.zeros((5, 5, 2, 2))
    operator[0, :4] = identity, raising, raising.T, along_z
    operator[1:, 4] = 0.5 * raising.T, 0.5 * raising, along_z, identity
    return operator


def _loop_over_blocks(left: Blocks, state: Blocks, right: Blocks) -> Callable[[], Blocks]:
    """The product as DMRG codes write it. Keys hold the numbers of sectors, which ascend by a charge of 2."""
    both_sites = np.einsum("wvps,vuqt->wstupq", _heisenberg(), _heisenberg())
    terms: dict[tuple[int, ...], list[tuple[tuple[int, ...], float]]] = {}
    for index in np.argwhere(both_sites).tolist():
        terms.setdefault(tuple(index[:3]), []).append((tuple(index[3:]), both_sites[tuple(index)]))

    def add(sums: Blocks, key: tuple[int, ...], term: Array) -> None:
        if key in sums:
            sums[key] += term
        else:
            sums[key] = term

    def product() -> Blocks:
        half: Blocks = {}
        for (a, s, t, b), block in state.items():
            for w, charge in enumerate(CHANNELS):
                if (x := a + charge // 2, w, a) in left and (w, s, t) in terms:
                    applied = left[x, w, a] @ block
                    for (u, p, q), coefficient in terms[w, s, t]:
                        add(half, (x, u, p, q, b), coefficient * applied)
        result: Blocks = {}
        for (x, u, p, q, b), block in half.items():
            if (y := b + CHANNELS[u] // 2, u, b) in right:
                add(result, (x, p, q, y), block @ right[y, u, b].T)
        return result

    return product


def dmrg(scale: float) -> None:
    rng, weights = np.random.default_rng(0), np.exp(-(np.arange(-10, 11, 2) ** 2) / 18)
    bond = np.maximum(1, np.round(1000 * scale * weights / weights.sum())).astype(int).tolist()

    def random_blocks(keys: list[tuple[int, ...]]) -> Blocks:
        inside = [key for key in keys if 0 <= key[0] < len(bond) and 0 <= key[-1] < len(bond)]
        return {key: rng.standard_normal((bond[key[0]], bond[key[-1]])) for key in inside}

    def tensor(matrices: Blocks, middle: list[list[int]]) -> goalc.Tensor:
        shaped = {key: np.expand_dims(block, tuple(range(1, len(middle) + 1))) for key, block in matrices.items()}
        return goalc.Tensor.from_blocks(shaped, [bond, *middle, bond])

    sectors = range(len(bond))
    left, right = (random_blocks([(a + c // 2, w, a) for a in sectors for w, c in enumerate(CHANNELS)]) for _ in "LR")
    state = random_blocks([(a, s, t, a + (SPINS[s] + SPINS[t]) // 2) for a in sectors for s in (0, 1) for t in (0, 1)])
    given = {"L": tensor(left, [[1] * 5]), "R": tensor(right, [[1] * 5]), "P": tensor(state, [[1, 1]] * 2)}
    given["W"] = goalc.Tensor(_heisenberg())
    listed = {name: goalc.Tensor.from_coo(*own.to_coo(), own.shape) for name, own in given.items()}
    program = goalc.Program(EFFECTIVE_HAMILTONIAN)
    calls: dict[str, Callable[[], Any]] = {
        "blocks": lambda: program(**given)["O"],
        "coordinates": lambda: program(**listed)["O"],
        "loop": _loop_over_blocks(left, state, right),
    }
    seconds, results = best_times(calls, 7)
    expected = tensor(results["loop"], [[1, 1]] * 2).to_numpy()
    print_header("Bond dimension", "Given as", "goalc, s", "Loop over blocks, s", "Speed over the loop")
    for name in ("blocks", "coordinates"):
        ensure_agree(name, abs(results[name].to_numpy() - expected).max(), 1e-9 * abs(expected).max())
        print_row(sum(bond), name, seconds[name], seconds["loop"], seconds["loop"] / seconds[name])
