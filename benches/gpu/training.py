"""`goalc.torch` on the GPU: what a call costs beside its kernels, and graph attention beside PyTorch Geometric."""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import everyday
import torch
from library import milliseconds
from torch.profiler import ProfilerActivity, profile

import goalc.torch

CALL_TITLES = ["Call", "µs", "Kernels, µs", "Beyond them, µs"]
ATTENTION_TITLES = ["Graph", "goalc, ms", "PyTorch Geometric, ms", "Speed", "goalc, MiB", "Its MiB", "It again"]
CALLS = 200
HEADS, WIDTH = 4, 32

ATTENTION = f"""
    score[i,j,h] = A[i,j] * Q[i,h,d] * K[j,h,d] * {WIDTH**-0.5}
    top[i,h] = max(j: score[i,j,h] where A[i,j])
    weight[i,j,h] = A[i,j] * exp(score[i,j,h] - top[i,h])
    total[i,h] = weight[i,j,h]
    out[i,h,f] = weight[i,j,h] * V[j,h,f] / total[i,h]
"""


def cost_of_call(run: Callable[[], Any]) -> list[float]:
    """From an idle GPU to an idle GPU, and the time of the kernels alone."""
    times = []
    for _ in range(CALLS):
        start = time.perf_counter()
        run()
        torch.cuda.synchronize()
        times.append(1e6 * (time.perf_counter() - start))
    with profile(activities=[ProfilerActivity.CUDA]) as recorded:
        for _ in range(CALLS):
            run()
        torch.cuda.synchronize()
    kernels = sum(event.self_device_time_total for event in recorded.key_averages()) / CALLS
    return [statistics.median(times), kernels, statistics.median(times) - kernels]


def call_rows() -> Iterator[list[str | float]]:
    matrix = everyday.on_torch(everyday.matrix("other", "medium graph", "f32"))
    x, kept = torch.rand(matrix.shape[1], 64, device="cuda"), goalc.Tensor(matrix)
    learnt = x.clone().requires_grad_()
    calls: dict[str, Callable[[], Any]] = {
        "A `goalc.Tensor` times columns": lambda: goalc.torch.einsum("ij,jf->if", kept, x),
        "PyTorch's CSR times columns": lambda: goalc.torch.einsum("ij,jf->if", matrix, x),
        "The first, recorded by autograd": lambda: goalc.torch.einsum("ij,jf->if", kept, learnt),
        "PyTorch's own product": lambda: matrix @ x,
    }
    for name, run in calls.items():
        torch.testing.assert_close(run(), matrix @ x, rtol=1e-4, atol=1e-4)
        yield [name, *cost_of_call(run)]


def by_messages(edges: Any) -> Callable[..., Any]:
    """The message passing of `TransformerConv`, without its linear layers."""
    from torch_geometric.nn import TransformerConv

    layer = TransformerConv(WIDTH, WIDTH, HEADS)
    return lambda q, k, v: layer.propagate(edges, query=q, key=k, value=v, edge_attr=None)


def attention_rows() -> Iterator[list[str | float]]:
    program = goalc.torch.Program(ATTENTION)
    for chosen, kind in (
        ("large", "uniform"),
        ("large", "skewed"),
        ("tuning", "graph"),
        ("other", "graph"),
        ("other", "mesh"),
    ):
        host = everyday.matrix(chosen, kind, "f32").sign()
        graph, entries = goalc.Tensor(host).to("cuda"), host.tocoo()
        edges = torch.stack([torch.as_tensor(mode, device="cuda").long() for mode in (entries.col, entries.row)])
        inputs = [torch.randn(host.shape[0], HEADS, WIDTH, device="cuda", requires_grad=True) for _ in "QKV"]
        slope = torch.randn_like(inputs[0])

        def both_ways(layer: Callable[..., Any], inputs: list[Any] = inputs, slope: Any = slope) -> Callable[[], Any]:
            return lambda: torch.autograd.grad(layer(*inputs), inputs, slope)

        own = both_ways(lambda q, k, v, graph=graph: program(A=graph, Q=q, K=k, V=v)["out"])
        peer = both_ways(by_messages(edges))
        torch.testing.assert_close(own(), peer(), rtol=2e-3, atol=2e-3)
        ours, theirs, again = map(milliseconds, (own, peer, peer))
        yield [f"{chosen} {kind}", ours, theirs, theirs / ours, mebibytes(own), mebibytes(peer), theirs / again]


def mebibytes(run: Callable[[], Any]) -> float:
    """The peak of PyTorch's memory above its level before, and the peak of all that goalc holds, graph included."""
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    goalc.cuda.take_peak_memory()
    run()
    torch.cuda.synchronize()
    return float(torch.cuda.max_memory_allocated() - before + goalc.cuda.take_peak_memory()) / 2**20
