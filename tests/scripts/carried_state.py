"""An LSTM whose state is never detached."""

import torch
from torch import nn

lstm, head = nn.LSTMCell(16, 16), nn.Linear(16, 1)
optimizer = torch.optim.SGD(head.parameters(), lr=0.01)
state = None
for _ in range(20):
    outputs = []
    for token in torch.randn(30, 4, 16):
        state = lstm(token, state)  # <retained_graph state[*]
        outputs.append(state[0])
    loss = head(torch.stack(outputs)).square().mean()
    optimizer.zero_grad()
    loss.backward(retain_graph=True)
    optimizer.step()
