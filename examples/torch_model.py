"""A few training steps of a small model, with each operator as an ITT task.

    itt-collector run -- python examples/torch_model.py

It has a common mistake: it keeps each step's output, so that memory grows.
"""

import torch
from torch import nn

STEPS = 20


def main() -> None:
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 32, 3, padding=1),
        nn.Sigmoid(),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    images, wanted = torch.randn(32, 3, 64, 64), torch.rand(32, 32, 32, 32)
    outputs = []
    with torch.autograd.profiler.emit_itt():
        for _ in range(STEPS):
            output = model(images)
            nn.functional.mse_loss(output, wanted).backward()
            optimizer.step()
            optimizer.zero_grad()
            outputs.append(output.detach())


if __name__ == "__main__":
    main()
