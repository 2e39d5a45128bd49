"""Trains a two-layer graph network, with learnt edge weights, on goalc's einsum and on plain PyTorch side by side."""

from collections.abc import Callable

import torch

import goalc.torch

NODES, FEATURES, HIDDEN, CLASSES = 600, 32, 16, 4

Layer = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


def with_goalc(graph: torch.Tensor, features: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return goalc.torch.einsum("ij,jf,fg->ig", graph, features, weights)


def with_pytorch(graph: torch.Tensor, features: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return graph.to_dense() @ features @ weights


def train(layer: Layer, steps: int = 60) -> list[float]:
    """Nodes of a class are more often joined, and have slightly alike features."""
    torch.manual_seed(0)
    labels = torch.arange(NODES) % CLASSES
    joined = torch.rand(NODES, NODES) < torch.where(labels[:, None] == labels, 0.03, 0.004)
    edges = (joined | torch.eye(NODES, dtype=torch.bool)).nonzero().T
    features = torch.randn(NODES, FEATURES) + 0.3 * torch.randn(CLASSES, FEATURES)[labels]

    strengths = 1 / edges[0].bincount()[edges[0]]
    first, second = 0.2 * torch.randn(FEATURES, HIDDEN), 0.2 * torch.randn(HIDDEN, CLASSES)
    optimizer = torch.optim.SGD([x.requires_grad_() for x in (strengths, first, second)], lr=0.2, momentum=0.5)
    losses = []
    for _ in range(steps):
        graph = torch.sparse_coo_tensor(edges, strengths, (NODES, NODES), check_invariants=False)
        scores = layer(graph, layer(graph, features, first).tanh(), second)
        loss = torch.nn.functional.cross_entropy(scores, labels)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    print("step     goalc   PyTorch")
    for step, (own, theirs) in enumerate(zip(train(with_goalc), train(with_pytorch), strict=True)):
        print(f"{step:4}  {own:.6f}  {theirs:.6f}")
