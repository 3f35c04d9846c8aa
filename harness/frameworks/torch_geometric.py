"""PyTorch Geometric. Its loaders are DataLoaders, and take the same arguments."""

from pitfalls.frameworks.advice import ACTIVATIONS, Advice, Setting, is_off

ADVICE = (
    Advice(
        ("repeated_work.SAME_GRAPH",),
        Setting("torch_geometric.MessagePassing", "cached"),
        "If each layer only ever gets this one graph, pass cached=True to all of them.",
        when=is_off,
    ),
    Advice(
        (*ACTIVATIONS, "out_of_memory.ONE_REQUEST", "memory_spike.BRIEF"),
        None,
        "Give the layers a sparse adj_t, from ToSparseTensor, in place of edge_index, so that they "
        "make no row for each edge. Or sample the graph with NeighborLoader.",
        "torch_geometric.MessagePassing.",
    ),
)
