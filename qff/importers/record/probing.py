"""Which activation a formula is, judged by its values."""

from collections.abc import Callable, Sequence

import numpy as np

from qff.arrays import Floats
from qff.importers.record.tensor import Tensor
from qff.network.activations import Activation

_POSITIVE = np.concatenate([np.geomspace(1e-4, 1e4, 161), np.geomspace(1e4, 1e38, 35), np.linspace(0.03, 8, 200)])
PROBES = np.unique([*-_POSITIVE, 0.0, *_POSITIVE])
_STEPS = np.geomspace(1e-15, 1, 61)
_NEARBY = np.concatenate([-_STEPS, [0.0], _STEPS])
_MAX_BREAKPOINTS = 32
_MAX_CROSSINGS = 1024  # Neurons with constants of their own each count.
_TOLERANCE = 3e-5  # Wide enough for constants in float16, and 15 times below the gap between the two GELUs.
_NOISE = 1e-14
_CURVES = ("tanh", "sigmoid", "silu", "softplus", "gelu", "gelu_tanh", "mish", "hard_swish", "softsign")


def with_breakpoints(gaps: Sequence[Callable[[Floats], Floats]]) -> Floats | None:
    """The probes, and more on each side of every point where one of ``gaps`` changes sign, unless there are too many.

    Those of an operator come after its operands', so that a notch such as ``abs(x + 999) < 0.5`` is probed at its
    centre before its edges are looked for.
    """
    points, found = PROBES, set[float]()
    for gap in gaps:
        changes = _sign_changes(gap, points)
        if changes is None:
            return None
        new = set(changes.tolist()) - found
        found |= new
        if len(found) > _MAX_BREAKPOINTS:
            return None
        points = np.unique(np.concatenate([points, *(point + (abs(point) or 1) * _NEARBY for point in new)]))
    return points


def _sign_changes(gap: Callable[[Floats], Floats], points: Floats) -> Floats | None:
    signs = np.sign(gap(points[:, None]))
    lone_zeros = (signs[1:-1] == 0) & (signs[:-2] * signs[2:] != 0)
    rows, columns = np.nonzero(signs[:-1] * signs[1:] < 0)
    if len(rows) > _MAX_CROSSINGS:
        return None
    low, high = points[rows], points[rows + 1]
    for _ in range(64 * bool(len(rows))):
        middle = (low + high) / 2
        same = np.sign(gap(middle[:, None]))[np.arange(len(rows)), columns] == signs[rows, columns]
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    return np.concatenate([high, points[1:-1][lone_zeros.any(axis=1)]])


def match(tensor: Tensor, z: Floats, result: Floats) -> Tensor | None:
    # A spelling such as log(1 + exp(z)) overflows far out, where the activation that it stands for does not.
    usable = np.isfinite(result).all(axis=1) | (np.abs(z).min(axis=1) < 700)
    z, result = z[usable], result[usable]
    if not (np.isfinite(z).all() and np.isfinite(result).all()):
        return None
    positive, negative = np.maximum(z, 0), np.minimum(z, 0)
    if fit := _fit(result, positive, negative):
        offset, scale, slope = fit
        # Straight pieces have no scale of their own: inputs may be millionths, with weights to match.
        rounding = 1e-9 * np.abs(scale * z) + 1e-13 * (np.abs(offset) + np.abs(scale))
        if np.any(np.abs(offset + scale * positive + slope * negative - result) > rounding):
            return None
        if np.all(_rounded(slope / scale) == -1):
            return tensor.activate(Activation("abs")).scaled(scale, offset)
        return tensor.prelu(np.broadcast_to(_rounded(slope / scale), tensor.width)).scaled(scale, offset)
    if (fit := _fit(result, positive, np.expm1(negative))) and np.ptp(alpha := _rounded(fit[2] / fit[1])) == 0:
        return tensor.activate(Activation("elu", (alpha[0],))).scaled(fit[1], fit[0])
    for curve in map(Activation, _CURVES):
        if fit := _fit(result, curve(z)):
            return tensor.activate(curve).scaled(fit[1], fit[0])
    return None


def _rounded(values: Floats) -> Floats:
    return np.round(values, 10)


def _fit(result: Floats, *curves: Floats) -> list[Floats] | None:
    """For each column, the offset and the gain of each curve that give ``result`` at every probe, if any do."""
    basis = np.stack([np.ones_like(result), *curves], axis=-1)
    weight = 1 / np.abs(basis).sum(axis=-1)
    basis, target = (basis * weight[..., None]).transpose(1, 0, 2), (result * weight).T[..., None]
    gains = np.linalg.pinv(basis) @ target
    # Where z is constant, huge gains cancel each other, and must not widen the tolerance.
    size = np.minimum(np.abs(gains[:, 1:2]), 2 * np.abs(target).max(axis=1, keepdims=True))
    if np.all(size > 1e-9 * np.abs(gains[:, :1])) and np.all(np.abs(basis @ gains - target) < _TOLERANCE * size):
        # A logarithm or a quotient further on would magnify what the fit's rounding leaves of an offset of 0.
        gains[:, :1] *= np.abs(gains[:, :1]) > _NOISE * size
        return list(gains[..., 0].T)
    return None
