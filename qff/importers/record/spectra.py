"""The discrete Fourier transform, as dense layers."""

from dataclasses import replace
from typing import Any

import numpy as np

from qff import limits
from qff.arrays import Floats
from qff.errors import QffError
from qff.importers.record import windows
from qff.importers.record.formulas import Complex, apply, recorded
from qff.importers.record.nodes import Added, Values
from qff.importers.record.tensor import Tensor, concatenated

# Pairing the samples takes a layer of its own, which short frames do not repay, and which is stored for each frame.
_LONGEST_UNPAIRED, _MOST_PAIRED_FRAMES = 64, 8


def dft(x: Any, axis: int, length: int | None = None, one_sided: bool = True, inverse: bool = False) -> Complex:
    """Of real or complex values, which are cut or padded with zeros to ``length``."""
    if isinstance(x, Complex):
        real, imaginary = (dft(part, axis, length, one_sided, inverse) for part in (x.real, x.imaginary))
        return Complex(apply("subtract", real.real, imaginary.imaginary), apply("add", real.imaginary, imaginary.real))
    x = recorded(x).moved(lambda cells: np.moveaxis(cells, axis, -1))
    length = x.shape[-1] if length is None else int(length)
    if length < 1:
        raise QffError(f"a DFT of {length} values cannot be run")
    limits.check_limit(length, limits.MAX_WIDTH, "values in a DFT")
    x = x.moved(lambda cells: cells[..., :length])
    frames = x.windows(1, x.shape[-1])[:, 0]
    x.record.series.append(frames.cells)
    turns = np.outer(np.arange(length // 2 + 1 if one_sided else length), np.arange(x.shape[-1])) % length / length
    # Whole quarters of a turn are exact, so that the first bin has no imaginary part at all.
    cosines, sines = (np.round(wave(2 * np.pi * turns), 15) for wave in (np.cos, np.sin))
    waves = (cosines / length, sines / length) if inverse else (cosines, -sines)
    parts = _transformed(Tensor(x.record, frames.moved(np.ravel), frames.cells.shape), waves, x.shape[-1] == length)
    shaped = (replace(x, values=part.values, shape=(*x.shape[:-1], len(turns))) for part in parts)
    return Complex(*(part.moved(lambda cells: np.moveaxis(cells, -1, axis)) for part in shaped))


def stft(x: Any, window: Floats, step: int, length: int | None = None, one_sided: bool = True) -> Complex:
    """From (..., samples) to (..., frames, bins)."""
    places = windows.Sliding(len(window), int(step)).places(x.shape[-1])
    frames = recorded(x).moved(lambda cells: cells[..., places])
    return dft(frames.scaled(frames.row(window)), -1, length, one_sided)


def _transformed(frames: Tensor, waves: tuple[Floats, Floats], is_whole: bool) -> list[Tensor]:
    """``frames`` is (frames, samples), and each of ``waves`` is (bins, samples)."""
    count, length = frames.shape
    frames, level = _without_level(frames)
    parts = [(frames, wave) for wave in waves]
    if is_whole and length > _LONGEST_UNPAIRED and count <= _MOST_PAIRED_FRAMES:
        even, odd = _paired(frames)
        parts = [(even, waves[0][:, : even.shape[1]]), (odd, waves[1][:, 1 : 1 + odd.shape[1]])]
    if level is None:
        return [part.dense(weights) for part, weights in parts]
    return [
        concatenated([part, level[0]]).dense(np.column_stack([weights, wave @ level[1]]))
        for (part, weights), wave in zip(parts, waves, strict=True)
    ]


def _without_level(frames: Tensor) -> tuple[Tensor, tuple[Tensor, Floats] | None]:
    """A value that is added to a whole frame, such as its mean, needs only one more column.

    Gives the rest of the frames, that value for each, and its weight in each sample.
    """
    node, index = frames.origin()
    if isinstance(node, Added):
        terms = node.read_by(index).without_offset().scaled(frames.values.scale)
        for side in (0, 1):
            cells, scale = (array[side].reshape(frames.shape) for array in (terms.cells, terms.scale))
            if not (np.ptp(cells, axis=1).any() or np.ptp(scale, axis=0).any()):
                level = Tensor(frames.record, Values.of(cells[:, 0]), (len(cells), 1))
                return frames.holding(terms[1 - side].scaled(1, frames.values.offset)), (level, scale[0])
    return frames, None


def _paired(frames: Tensor) -> tuple[Tensor, Tensor]:
    """Cosines are even and sines odd, so each needs half the weights on sums or differences of mirrored samples."""
    count, length = frames.shape
    even, odd = np.arange(length // 2 + 1), np.arange(1, (length + 1) // 2)
    values, samples = frames.values.moved(lambda array: array.reshape(count, length)), np.append(even, odd)
    share = np.where(2 * samples % length, 1.0, 0.5)  # These two are their own mirror images.
    sign = np.repeat([1, -1], [len(even), len(odd)])
    both = Values.joined([values[:, samples].scaled(share), values[:, -samples].scaled(share * sign)], np.stack)
    both = both.moved(lambda array: array.reshape(2, -1))
    order = np.lexsort((both.cells[0], -np.tile(sign, count)))  # So that a board reads neighbours.
    sums = frames.record.add(Added(both[:, order]))[np.argsort(order)].scaled(1, both.offset.sum(axis=0))
    paired = frames.holding(sums)
    return paired.moved(lambda cells: cells[:, : len(even)]), paired.moved(lambda cells: cells[:, len(even) :])
