"""Convolution, pooling, padding, upsampling and reductions. Images are (batch, one or two axes, channels)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qff import limits
from qff.arrays import Flags, Floats, Ints
from qff.errors import QffError
from qff.importers.record import timing
from qff.importers.record.nodes import Largest, Normalised, Summed, Values
from qff.importers.record.tensor import Tensor, concatenated, rearrange

Pads = Sequence[Sequence[int]]  # Before and after, for each axis.


class Sliding(NamedTuple):
    """How a window moves along one axis."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    overhangs: bool = False  # ONNX's and PyTorch's ceil mode: a last window may reach past the padding.

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def padded(self, padding: str, length: int) -> "Sliding":
        """``same`` puts an odd cell after the values, and ``same_lower`` before them."""
        total = max((-(-length // max(self.stride, 1)) - 1) * self.stride + self.span - length, 0)
        before, after = {
            "valid": (0, 0),
            "same": (total // 2, total - total // 2),
            "same_lower": (total - total // 2, total // 2),
            "causal": (self.span - 1, 0),
        }.get(padding, (-1, -1))
        if before < 0:
            raise QffError(f"the padding {padding!r} cannot be run")
        return self._replace(before=before, after=after)

    def places(self, length: int) -> Ints:
        """(positions, taps). Those in the padding are negative, or ``length`` and above."""
        if min(self.size, self.stride, self.dilation) < 1 or min(self.before, self.after) < 0:
            raise QffError("a window's size, stride and dilation must be at least 1, and its padding at least 0")
        room = length + self.before + self.after - self.span
        positions = room // self.stride + 1
        if self.overhangs and room % self.stride and positions * self.stride < length + self.before:
            positions += 1
        if positions < 1:
            raise QffError(f"a window that spans {self.span} values does not fit in {length}")
        limits.check_limit(positions * self.size, limits.MAX_VIEW_CELLS, "values in a layer's windows")
        return np.arange(positions)[:, None] * self.stride + np.arange(self.size) * self.dilation - self.before


def channels_last(x: Tensor) -> Tensor:
    return x.moved(lambda cells: np.moveaxis(cells, 1, -1))


def channels_first(x: Tensor) -> Tensor:
    return x.moved(lambda cells: np.moveaxis(cells, -1, 1))


def convolve(x: Tensor, kernel: Floats, bias: ArrayLike | None, sliding: Sequence[Sliding], groups: int = 1) -> Tensor:
    """``kernel`` is (filters, the window's axes, the channels of a group)."""
    filters, channels = len(kernel), x.shape[-1]
    if groups < 1 or kernel.shape[-1] * groups != channels or filters % groups:
        raise QffError(f"a convolution of shape {kernel.shape} in {groups} groups does not fit {channels} channels")
    biases = np.zeros(filters) if bias is None else np.asarray(bias, np.float64)
    if biases.shape != (filters,):
        raise QffError(f"a convolution with {filters} filters has {biases.size} biases")
    windows, weights = _windows(x, sliding), kernel.reshape(filters, -1)
    # A kernel that covers an axis, or is one value wide along it, only mixes what lies at one time.
    for axis in sorted(range(len(sliding)), key=lambda i: (windows.shape[1 + i] == 1, sliding[i].size == 1)):
        timing.note_axis(x, 1 + axis)
    if groups == channels > 1:
        repeated = windows.moved(lambda cells: np.repeat(cells, filters // groups, axis=-1))
        sums = _summed(repeated, weights.T)
        return sums.scaled(1, sums.row(biases))
    limits.check_limit(groups, limits.MAX_DEPTH, "groups in a convolution")
    parts = []
    for group, (own_weights, own_biases) in enumerate(
        zip(*(np.split(a, groups) for a in (weights, biases)), strict=True)
    ):
        own = windows.moved(lambda cells, i=group: np.split(cells, groups, -1)[i].reshape(*cells.shape[:-2], -1))  # type: ignore[misc]
        parts.append(own.dense(own_weights, own_biases, taps=windows.shape[-2]))
    return concatenated(parts)


def max_pool(x: Tensor, sliding: Sequence[Sliding]) -> Tensor:
    return largest(_windows(x, sliding, repeats_a_tap=True))


def average_pool(x: Tensor, sliding: Sequence[Sliding], counts_padding: bool = False) -> Tensor:
    windows, counts = _windows(x, sliding), np.ones(())
    for axis, length in zip(sliding, x.shape[1:-1], strict=True):
        first, end = (-axis.before, length + axis.after) if counts_padding else (0, length)
        counts = np.multiply.outer(counts, _inside(axis.places(length), first, end).sum(axis=1))
    sums = _summed(windows, np.ones(windows.shape[-2:]))
    return sums.scaled(sums.row(1 / counts[..., None]))


def reduce(kind: str, x: Tensor, axes: ArrayLike | None, keeps_axes: bool) -> Tensor:
    """A ``mean``, ``sum``, ``max`` or ``min``. No axes means all."""
    chosen = _axes(x, axes)
    taps = math.prod(x.shape[axis] for axis in chosen)
    rest = [axis for axis in range(len(x.shape)) if axis not in chosen]
    shape = [1 if axis in chosen else size for axis, size in enumerate(x.shape) if keeps_axes or axis in rest]
    if taps > limits.MAX_WIDTH and sum(x.shape[axis] > 1 for axis in chosen) > 1:  # Too many for one neuron.
        longest = max(chosen, key=x.shape.__getitem__)
        return reduce(kind, reduce(kind, x, longest, keeps_axes=True), chosen, keeps_axes)
    channels = x.width // taps
    if x.batch > 1 or channels > limits.MAX_WIDTH:
        channels = x.shape[rest[-1]] if rest and rest[-1] else 1
    result = x.moved(lambda cells: cells.transpose(*rest, *chosen).reshape(-1, channels, taps).swapaxes(1, 2))
    if taps > 1:
        x.record.series.append(result.windows(taps, channels).cells.swapaxes(1, 2).reshape(-1, taps))
    if taps > 1 and kind in ("max", "min"):
        sign = 1 if kind == "max" else -1
        result = largest(result.scaled(sign)).scaled(sign)
    elif taps > 1:
        result = _summed(result, np.full((taps, channels), 1 / taps if kind == "mean" else 1.0))
    return result.moved(lambda cells: cells.reshape(shape))


def normalise(x: Tensor, axes: ArrayLike, centred: bool, epsilon: float) -> Tensor:
    """LayerNorm or RMSNorm, without their gain and bias."""
    chosen = _axes(x, axes)
    ends = list(range(-len(chosen), 0))
    moved = x.moved(lambda cells: np.moveaxis(cells, chosen, ends))
    node = Normalised(moved.windows(1, math.prod(moved.shape[-len(chosen) :])), centred, float(epsilon))
    return moved.holding(x.record.add(node)).moved(lambda cells: np.moveaxis(cells, ends, chosen))


def pad(x: Tensor, pads: Pads, mode: str = "constant", value: Any = 0.0) -> Tensor:
    """``mode`` is one of NumPy's. A negative amount crops."""
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise QffError(f"padding in the mode {mode!r} cannot be run")
    sizes = list(zip(x.shape, pads, strict=True))
    limits.check_limit(math.prod(abs(size + a + b) for size, (a, b) in sizes), limits.MAX_WEIGHTS, "padded values")
    kept = tuple(slice(max(-before, 0), size + min(after, 0)) for size, (before, after) in sizes)

    def padded(parts: list[Ints]) -> Ints:
        settings: Any = {"mode": mode} | ({"constant_values": parts[1].item()} if mode == "constant" else {})
        return np.pad(parts[0][kept], np.maximum(pads, 0), **settings)

    return rearrange(padded, [x, np.asarray(value, np.float64)])


def resample(x: Tensor, places: Sequence[Ints]) -> Tensor:
    """For each axis, which of its old values each new one is."""
    limits.check_limit(math.prod(map(len, places)), limits.MAX_WEIGHTS, "upsampled values")
    inside = [np.clip(along, 0, size - 1) for along, size in zip(places, x.shape, strict=True)]
    return x.moved(lambda cells: cells[np.ix_(*inside)])


def counted(size: float) -> Ints:
    """The places along an upsampled axis."""
    limits.check_limit(int(size), limits.MAX_VIEW_CELLS, "upsampled values")
    return np.arange(int(size))


def largest(windows: Tensor) -> Tensor:
    """Along the last axis but one."""
    return _over_taps(windows, windows.record.add(Largest(windows.windows(*windows.shape[-2:]))))


def _summed(windows: Tensor, weights: Floats) -> Tensor:
    return _over_taps(windows, windows.record.add_once(Summed(windows.windows(*windows.shape[-2:]), weights)))


def _over_taps(windows: Tensor, values: Values) -> Tensor:
    return replace(windows, values=values, shape=(*windows.shape[:-2], windows.shape[-1]))


def _axes(x: Tensor, axes: ArrayLike | None) -> list[int]:
    rank = len(x.shape)
    chosen = list(range(rank)) if axes is None else np.ravel(axes).tolist()
    if not chosen or not all(-rank <= axis < rank for axis in chosen):
        raise QffError(f"a tensor of shape {x.shape} has no axes {chosen}")
    return sorted({axis % rank for axis in chosen})


def _inside(places: Ints, first: int, end: int) -> Flags:
    inside = (first <= places) & (places < end)
    if not inside.any(axis=1).all():
        raise QffError("a pooling window that holds only padding cannot be run")
    return inside


def _windows(x: Tensor, sliding: Sequence[Sliding], repeats_a_tap: bool = False) -> Tensor:
    """(batch, the positions' axes, taps, channels), padded with zeros or else with one of the window's own taps."""
    x.note_shape(fewest_axes=1)
    if len(sliding) not in (1, 2):
        raise QffError(f"convolution and pooling along {len(sliding)} axes cannot be run; qff runs them along 1 or 2")
    if len(x.shape) != len(sliding) + 2:
        raise QffError(f"a window along {len(sliding)} axes does not fit a tensor of shape {x.shape}")
    numbers, is_real = np.zeros((1, 1), np.int64), np.ones((1, 1), bool)  # Both are (positions, taps).
    counts = []
    for axis, length in zip(sliding, x.shape[1:-1], strict=True):
        places = axis.places(length)
        if repeats_a_tap:
            inside = _inside(places, 0, length)
            places = np.where(inside, places, np.take_along_axis(places, inside.argmax(1, keepdims=True), 1))
        size = numbers.size * places.size * x.shape[-1] * x.shape[0] // x.batch
        limits.check_limit(size, limits.MAX_VIEW_CELLS, "values in a layer's windows")
        shape = (len(numbers) * len(places), -1)
        numbers = (length * numbers[:, None, :, None] + places[:, None].clip(0, length - 1)).reshape(shape)
        is_real = (is_real[:, None, :, None] & ((places >= 0) & (places < length))[:, None]).reshape(shape)
        counts.append(len(places))

    def gathered(parts: list[Ints]) -> Ints:
        cells = parts[0].reshape(x.shape[0], -1, x.shape[-1])[:, numbers]
        return np.where(is_real[..., None], cells, parts[1]).reshape(x.shape[0], *counts, -1, x.shape[-1])

    return rearrange(gathered, [x, np.zeros(())])
