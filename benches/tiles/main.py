"""Times goalc on tensors with blocks and symmetry beside its peers, checks that they agree, and prints Markdown tables."""

import argparse
import os
from pathlib import Path

PARTS = ["blocks", "dmrg", "spin_orbital", "closed_shell", "triples"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--folder", type=Path, required=True, help="where integrals are kept from run to run")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--molecule", help="in place of each part's own")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes of blocks and dmrg")
    arguments = parser.parse_args()
    # The libraries read these when they are first imported.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ[variable] = str(arguments.threads)
    import block_sparse
    import coupled_cluster

    for part in arguments.parts:
        if part in ("blocks", "dmrg"):
            getattr(block_sparse, part)(arguments.scale)
        else:
            coupled_cluster.compare(part, arguments.folder, arguments.molecule)
        print()


if __name__ == "__main__":
    main()
