"""PageRank, shortest paths, triangles and attention on a graph: `graphs.py [FILE.mtx]`."""

import sys
from pathlib import Path

import numpy as np

import goalc

A = goalc.load(sys.argv[1] if sys.argv[1:] else Path(__file__).parents[1] / "graph/A.mtx").astype(float)
nodes = A.shape[0]

# The rank of a node without links is shared among all, as is what does not follow a link.
pagerank = goalc.Program("""
    degree[i] = A[i,j]
    followed[j] = 0.85 * A[i,j] * (rank[i] / degree[i])
    next[j] = followed[j] + (1 - sum(i: followed[i])) / nodes
""")
rank: goalc.Tensor = goalc.full(nodes, 1 / nodes)
for _ in range(100):
    rank = pagerank(A=A, rank=rank, nodes=nodes)["next"]
print("PageRank:", rank.to_numpy()[:8].round(6))

# Bellman and Ford's method, from node 0.
relax = goalc.Program("nearer[j] = minimum(d[j], min(i: d[i] + A[i,j] where A[i,j] else inf))")
distance = goalc.Tensor(np.where(np.arange(nodes) == 0, 0, np.inf))
while ((nearer := relax(A=A, d=distance)["nearer"]) < distance).any():
    distance = nearer
print("Distances:", distance.to_numpy()[:8])

triangles = goalc.Program("count = (A[i,j] != 0) * (A[j,k] != 0) * (A[k,i] != 0) / 6")
print("Triangles:", round(triangles(A=A)["count"].item()))

attention = goalc.Program("""
    score[i,j] = (A[i,j] != 0) * X[i,d] * X[j,d]
    top[i] = max(j: score[i,j] where A[i,j])
    weight[i,j] = (A[i,j] != 0) * exp(score[i,j] - top[i])
    out[i,d] = weight[i,j] * X[j,d] / sum(k: weight[i,k])
""")
features = np.cos(np.arange(nodes * 4.0)).reshape(nodes, 4)
print("Attention:", attention(A=A, X=features)["out"].to_numpy()[0].round(6))
