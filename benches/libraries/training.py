"""A training step on small graphs, whose nodes and edges change with every batch, with goalc and in plain PyTorch."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from goalc.torch import Program, Sparse, einsum

CLASSES = 8
WARM_UP_STEPS = 20

Layer = Callable[[Any, Any, Any, Any], Any]
"""From the edges, their weights, the features and the layer's three matrices to new features."""

ATTENTION = Program("""
    score[i,j] = A[i,j] * Q[i,d] * K[j,d]
    top[i] = max(j: score[i,j] where A[i,j])
    weight[i,j] = A[i,j] * exp(score[i,j] - top[i])
    total[i] = weight[i,j]
    out[i,f] = weight[i,j] * V[j,f] / total[i]
""")


def convolution(edges: Any, strengths: Any, x: Any, w: Any) -> Any:
    return einsum("ij,jf,fg->ig", Sparse(edges, strengths, (len(x), len(x))), x, w[0])


def convolution_by_scatter(edges: Any, strengths: Any, x: Any, w: Any) -> Any:
    h = x @ w[0]
    return torch.zeros_like(h).index_add(0, edges[0], strengths[:, None] * h.index_select(0, edges[1]))


def dense_convolution(edges: Any, strengths: Any, x: Any, w: Any) -> Any:
    return x.new_zeros(len(x), len(x)).index_put((edges[0], edges[1]), strengths) @ (x @ w[0])


def attention(edges: Any, strengths: Any, x: Any, w: Any) -> Any:
    graph = Sparse(edges, torch.ones_like(strengths), (len(x), len(x)))
    return ATTENTION(A=graph, Q=x @ w[0], K=x @ w[1], V=x @ w[2])["out"]


def attention_by_scatter(edges: Any, strengths: Any, x: Any, w: Any) -> Any:
    (rows, columns), values = edges, x @ w[2]
    scores = ((x @ w[0]).index_select(0, rows) * (x @ w[1]).index_select(0, columns)).sum(1)
    top = x.new_zeros(len(x)).scatter_reduce(0, rows, scores.detach(), "amax", include_self=False)
    weights = (scores - top.index_select(0, rows)).exp()
    sums = torch.zeros_like(values).index_add(0, rows, weights[:, None] * values.index_select(0, columns))
    return sums / torch.zeros_like(top).index_add(0, rows, weights)[:, None]


def dense_attention(edges: Any, strengths: Any, x: Any, w: Any) -> Any:
    mask = x.new_full((len(x), len(x)), -torch.inf).index_put((edges[0], edges[1]), torch.zeros_like(strengths))
    return ((x @ w[0]) @ (x @ w[1]).T + mask).softmax(1) @ (x @ w[2])


MODELS: dict[str, list[Layer]] = {
    "convolution": [convolution, convolution_by_scatter, dense_convolution, convolution_by_scatter],
    "attention": [attention, attention_by_scatter, dense_attention, attention_by_scatter],
}


def batch(seed: int, rows: int, degree: int, width: int) -> tuple[Any, ...]:
    """Edges, their weights, features and labels. The number of nodes varies by a third either way."""
    torch.manual_seed(seed)
    nodes = int(torch.randint(rows - rows // 3, rows + rows // 3 + 1, ()))
    edges = ((torch.rand(nodes, nodes) < degree / nodes) | torch.eye(nodes, dtype=torch.bool)).nonzero().T.contiguous()
    features = torch.randn(nodes, width)
    return edges, 1 / edges[0].bincount()[edges[0]], features, features[:, :CLASSES].argmax(1)


def steps(layer: Layer, batches: list[tuple[Any, ...]], width: int, is_compiled: bool) -> Iterator[tuple[float, float]]:
    """Trains two layers, and yields each step's seconds and loss."""

    def loss(weights: Any, edges: Any, strengths: Any, x: Any, labels: Any) -> Any:
        hidden = layer(edges, strengths, x, weights[:3]).tanh()
        return torch.nn.functional.cross_entropy(layer(edges, strengths, hidden, weights[3:])[:, :CLASSES], labels)

    # The compiler keeps its graphs with the code object, so each contestant gets one of its own.
    loss.__code__ = loss.__code__.replace()
    run = torch.compile(loss, fullgraph=True, dynamic=True) if is_compiled else loss
    torch.manual_seed(0)
    # Larger weights would make the softmax so sharp that training amplifies rounding, and no two runs could be compared.
    weights = [(torch.randn(width, width) / width**0.75).requires_grad_() for _ in range(6)]
    optimizer = torch.optim.SGD(weights, lr=0.1)
    for inputs in batches:
        start = time.perf_counter()
        optimizer.zero_grad()
        value = run(weights, *inputs)
        value.backward()
        optimizer.step()
        yield time.perf_counter() - start, value.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=150)
    parser.add_argument("--degree", type=int, default=8)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--modes", nargs="+", default=["eager", "compiled"], choices=["eager", "compiled"])
    options = parser.parse_args()
    torch.set_num_threads(1)
    batches = [
        batch(seed, options.rows, options.degree, options.width) for seed in range(WARM_UP_STEPS + options.steps)
    ]
    print(
        "| Step | goalc, µs | Gather and scatter, µs | Dense, µs | Speed | Gather and scatter again |\n"
        + "|---" * 6
        + "|"
    )
    for mode in options.modes:
        for name, layers in MODELS.items():
            # The contestants take each batch in turn.
            turns = list(
                zip(*(steps(layer, batches, options.width, mode == "compiled") for layer in layers), strict=True)
            )
            if any(abs(loss - turn[1][1]) > 1e-3 for turn in turns for _, loss in turn):
                raise SystemExit(f"the losses of {name} differ: {turns[-1]}")
            own, scatter, dense, again = (
                1e6 * statistics.mean(turn[n][0] for turn in turns[WARM_UP_STEPS:]) for n in range(4)
            )
            speeds = f"{min(scatter, dense) / own:.2f} | {scatter / again:.2f}"
            print(f"| {name}, {mode} | {own:.0f} | {scatter:.0f} | {dense:.0f} | {speeds} |", flush=True)


if __name__ == "__main__":
    main()
