"""Seeded random graphs of everything that is not a chain."""

import torch
from torch import nn
from torch.nn import functional


class Wired(nn.Module):
    """``function(x, *parts)``."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def activation(pick):
    return pick(nn.ReLU, nn.Tanh, nn.SiLU, nn.ReLU6, nn.Identity, lambda: nn.LeakyReLU(0.2))()


def image_block(pick, shape):
    """For (channels, one or two axes)."""
    channels, axes, size = shape[0], len(shape) - 1, pick(2, 3)

    def kind(name):
        return getattr(nn, f"{name}{axes}d")

    def same(outputs=channels, **settings):
        return kind("Conv")(channels, outputs, 3, padding="same", **settings)

    def convolution():
        groups = pick(1, 1, channels, 2 - channels % 2)
        settings = {"stride": pick(1, 2), "dilation": pick(1, 2), "padding": pick(0, 1, 2), "groups": groups}
        settings |= {"padding_mode": pick("zeros", "zeros", "reflect", "replicate"), "bias": pick(True, False)}
        return kind("Conv")(channels, outputs := groups * pick(1, 2), size, **settings), kind("BatchNorm")(outputs)

    pooling = {"stride": pick(1, 2), "padding": pick(0, 1), "ceil_mode": pick(False, True)}
    over_the_image = tuple(range(2, 2 + axes))
    return pick(
        lambda: nn.Sequential(*convolution(), activation(pick)),
        lambda: nn.Sequential(activation(pick), kind("BatchNorm")(channels), *convolution()),
        lambda: nn.Sequential(kind("ConstantPad")((2, 0) * axes, pick(0.0, 1.5)), convolution()[0]),
        lambda: nn.Sequential(kind("MaxPool")(size, dilation=pick(1, 2), **pooling), activation(pick)),
        lambda: kind("AvgPool")(size, count_include_pad=pick(False, True), **pooling),
        lambda: nn.Upsample(scale_factor=pick(2, 1.5)),
        lambda: nn.PReLU(channels),
        lambda: Wired(lambda x, f, g: g(x + f(x)), same(groups=pick(1, channels)), activation(pick)),
        lambda: Wired(lambda x, f, g: (f(x) - g(x)).relu(), same(3), kind("Conv")(channels, 3, 1)),
        lambda: Wired(lambda x, f, g: torch.cat([f(x), x, g(x).tanh()], 1).relu(), same(2), same(1)),
        lambda: Wired(lambda x, f: functional.glu(f(x), 1), same(4)),
        lambda: Wired(
            lambda x, f: x * f(x.mean(over_the_image, keepdim=True)).sigmoid(), kind("Conv")(channels, channels, 1)
        ),
        lambda: (
            Wired(lambda x, f: f(x.movedim(1, -1)).movedim(-1, 1), nn.LayerNorm(channels))
            if channels > 2
            else nn.Tanh()
        ),
    )()


def recurrent_block(pick, shape):
    settings = {"num_layers": pick(1, 1, 2), "bidirectional": pick(False, False, True), "bias": pick(True, True, False)}
    layer = pick(nn.GRU, nn.LSTM, nn.RNN)(shape[0], pick(3, 4), batch_first=True, **settings)
    return Wired(lambda x, f: f(x.transpose(1, 2))[0].transpose(1, 2), layer)


def vector_block(pick, shape):
    (width,) = shape

    def dense(outputs=width):
        return nn.Sequential(nn.Linear(width, outputs), activation(pick))

    return pick(
        lambda: dense(5),
        lambda: Wired(lambda x, f: x + f(x), dense()),
        lambda: Wired(lambda x, f, g: f(x) * g(x) - 2 * x, dense(), dense()),
        lambda: Wired(lambda x, f, g: torch.maximum(f(x), g(x)), dense(4), dense(4)),
        lambda: Wired(lambda x, f: torch.cat([x, f(x)], 1), dense(3)),
        lambda: Wired(lambda x, f: torch.mul(*f(x).chunk(2, 1)), dense(8)),
        lambda: nn.Sequential(nn.Linear(width, 6), nn.LayerNorm(6, eps=0.01)),
        lambda: Wired(lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 0.1)),
    )()


def random_graph(pick):
    """The module, and the shape of one row."""
    shape = pick((4,), (2, 9), (3, 8), (2, 7, 6))
    x, blocks = torch.zeros(2, *shape), []

    def add(make):
        nonlocal x
        while True:
            block = make().eval()
            try:
                x = block(x)
            except RuntimeError:  # The window does not fit.
                continue
            return blocks.append(block)

    for _ in range(pick(2, 3) * (len(shape) > 1)):
        add(lambda: pick(image_block, image_block, recurrent_block if x.ndim == 3 else image_block)(pick, x.shape[1:]))
    ending = pick(lambda x: x, lambda x: x[..., -1], lambda x: x.mean(-1), lambda x: x.sum(1), lambda x: x.amax(-1))
    add(lambda: Wired(lambda x: (ending(x) if x.ndim > 2 else x).flatten(1)))
    for _ in range(3 if len(shape) == 1 else 1):
        add(lambda: vector_block(pick, x.shape[1:]))
    return nn.Sequential(*blocks, nn.Linear(x.shape[1], 3)), shape
