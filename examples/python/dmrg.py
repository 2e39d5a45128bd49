"""One step of two-site DMRG: the lowest state of a Heisenberg chain's effective Hamiltonian, by the Lanczos method.

The environments here are exact, so the energy is that of the whole chain. Spin along z is conserved, which leaves most
blocks of every tensor zero. goalc finds those blocks, although the states of a bond are not sorted by their spin.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import goalc

SITES = 16
LANCZOS_STEPS = 40

APPLY = goalc.Program("O[x,p,q,y] = L[x,w,a] * P[a,s,t,b] * W[w,v,p,s] * W[v,u,q,t] * R[y,u,b]")


def site_operator() -> NDArray[Any]:
    """The matrix product operator W[w,v,p,s] of the sum of S(i) · S(i + 1). It starts in channel 0, and ends in 4."""
    up, z, one = np.array([[0, 1.0], [0, 0]]), np.diag([0.5, -0.5]), np.eye(2)
    operator = np.zeros((5, 5, 2, 2))
    operator[0, :4] = one, up, up.T, z
    operator[1:, 4] = up.T / 2, up / 2, z, one
    return operator


def environment(operator: NDArray[Any], channel: int, sites: int) -> goalc.Tensor:
    """E[x,w,a] for some sites at one end of the chain, with all of their states kept."""
    block = np.eye(5)[None, channel, :, None]
    for _ in range(sites):
        block = np.einsum("xwa,wvps->xpvas", block, operator).reshape(2 * len(block), 5, -1)
    return goalc.Tensor(block)


def main() -> None:
    operator, half = site_operator(), SITES // 2 - 1
    left, right = environment(operator, 0, half), environment(operator.transpose(1, 0, 2, 3), 4, half)

    # A random state in which half of the spins are down.
    down = np.array([state.bit_count() for state in range(2**half)])
    is_allowed = down[:, None, None, None] + np.add.outer([0, 1], [0, 1])[:, :, None] + down == SITES // 2
    start = np.random.default_rng(0).standard_normal(is_allowed.shape) * is_allowed
    state = goalc.Tensor.from_coo(np.nonzero(start), start[is_allowed] / np.linalg.norm(start), start.shape)

    diagonal, beside, previous = [], [0.0], 0.0 * state
    for _ in range(LANCZOS_STEPS):
        image = APPLY(L=left, P=state, W=operator, R=right)["O"]
        diagonal.append(float(goalc.einsum("astb,astb", state, image)))
        image = image - diagonal[-1] * state - beside[-1] * previous
        beside.append(float(goalc.einsum("astb,astb", image, image)) ** 0.5)
        previous, state = state, image / beside[-1]
    energy = np.linalg.eigvalsh(np.diag(diagonal) + np.diag(beside[1:-1], -1))[0]
    print(f"the ground state of {SITES} spins has the energy {energy:.8f}")


if __name__ == "__main__":
    main()
