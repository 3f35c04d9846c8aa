"""Trains a two-layer GCN on one fixed graph with PyTorch Geometric."""
import torch
from torch import nn
from torch_geometric.nn import GCNConv

torch.set_num_threads(1)
torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = GCNConv(32, 8)
        self.second = GCNConv(8, 4)

    def forward(self, features, adjacency):
        return self.second(self.first(features, adjacency).relu(), adjacency)


edges = torch.randint(10_000, (2, 150_000))
adjacency = torch.sparse_coo_tensor(edges, torch.ones(150_000), (10_000, 10_000)).coalesce().to_sparse_csr()
features, labels = torch.randn(10_000, 32), torch.randint(4, (10_000,))
model = Net()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(40):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(features, adjacency), labels)
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.4f}")
