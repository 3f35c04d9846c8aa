"""What grows by design, and is then used or reset."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(32, 128), nn.Tanh(), nn.Linear(128, 256))
inputs = torch.randn(128, 32)


def fit_with_history():
    optimizer = torch.optim.LBFGS(model.parameters(), lr=0.01, max_iter=2)

    def closure():
        optimizer.zero_grad()
        loss = model(inputs).sub(1).square().mean()
        loss.backward()
        return loss

    for _ in range(20):
        optimizer.step(closure)


def train_with_a_metric():
    optimizer, outputs = torch.optim.SGD(model.parameters(), lr=0.01), []
    for _ in range(3):
        for _ in range(20):
            output = model(inputs)
            output.mean().backward()
            optimizer.step()
            outputs.append(output.detach())
        print(torch.cat(outputs).mean().item())
        outputs.clear()


class Attention(nn.Linear):
    keys = torch.zeros(32, 0, 256)

    def forward(self, token):
        self.keys = torch.cat([self.keys, super().forward(token)], 1)
        return nn.functional.scaled_dot_product_attention(token, self.keys, self.keys)


@torch.no_grad()
def generate():
    attention, token = Attention(256, 256), torch.randn(32, 1, 256)
    for _ in range(50):
        token = attention(token)


@torch.no_grad()
def predict():
    predictions = []
    for _ in range(40):
        predictions.append(model(inputs))
    return torch.cat(predictions)


fit_with_history()
train_with_a_metric()
generate()
print(predict().sum().item())
