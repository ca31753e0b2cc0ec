"""Teaches a small CNN to tell a motor's faults from simulated vibration, and writes motor.qff. Needs PyTorch."""

import torch
from torch import nn

import qff

CONDITIONS = ("healthy", "unbalanced", "worn_bearing")


def vibration(conditions: torch.Tensor, steps: int = 64) -> torch.Tensor:
    """(windows, axes, steps) in g, at 1 kHz. Unbalance shakes with the rotor, and a worn bearing rattles."""
    size = (len(conditions), 1, 1)
    rotor = 2 * torch.pi * ((60 + 60 * torch.rand(size)) * torch.arange(steps) / 1000 + torch.rand(size))
    shake = torch.cat([rotor.sin(), rotor.cos(), 0 * rotor], dim=1) * torch.where(conditions == 1, 0.8, 0.2).view(size)
    rattle = torch.randn_like(shake) * torch.where(conditions == 2, 0.4, 0.1).view(size)
    return shake + rattle + torch.tensor([[0.0], [0], [1]])


torch.manual_seed(0)
layers = [nn.Conv1d(3, 8, 4, stride=2), nn.ReLU(), nn.Conv1d(8, 8, 3, stride=2), nn.ReLU()]
detector = nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(8, len(CONDITIONS)))
optimiser = torch.optim.Adam(detector.parameters(), lr=0.01)
for conditions in torch.randint(len(CONDITIONS), (300, 64)):
    optimiser.zero_grad()
    nn.functional.cross_entropy(detector(vibration(conditions)), conditions).backward()
    optimiser.step()

qff.quantize(
    detector.eval(),
    vibration(torch.arange(600) % len(CONDITIONS)),
    classes=CONDITIONS,
    stream=4,  # The two strides, multiplied.
    # A step in an MPU-6050's FIFO, at ±4 g.
    input_counts=1 / 8192,
    input_format=">3h",
).save("motor.qff")
