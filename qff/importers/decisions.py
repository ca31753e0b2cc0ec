"""A model's rule for choosing a class, restated on the scores that qff gives out."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from qff.arrays import Floats, Ints
from qff.importers.record.formulas import recorded
from qff.importers.record.linear import common_factor, shared_coefficients, shared_weights
from qff.importers.record.nodes import Activated, Bounds, Multiplied
from qff.importers.record.scores import Scores
from qff.importers.record.tensor import Tensor
from qff.network.activations import Activation

_RISING = ("linear", "tanh", "sigmoid", "softplus")
_RISING_WITH_A_POSITIVE_PARAMETER = ("leaky_relu", "elu")
_FAR = 1e30
_SOFTMAX, _SIGMOID = Activation("softmax"), Activation("sigmoid")
_Curve = Callable[[Floats], Floats]


def carried(rule: Scores, scores: Tensor) -> Scores | None:
    """The rule that picks the same class from ``scores``, if there is one. Both come from one run of the model."""
    judged = recorded(rule.values)
    if judged.width != scores.width:
        return None
    if rule.rule != "threshold":
        sign = _relative_order(judged, scores)
        if sign is None:
            return None
        return replace(rule, values=scores, rule="highest" if (rule.rule == "highest") == (sign > 0) else "lowest")
    if scores.width > 1:  # Independent labels, which leave no one class to choose.
        return replace(rule, values=scores) if is_judged_by(rule, scores) else None
    threshold = _threshold(rule, judged, scores)
    return None if threshold is None else Scores(scores, "threshold", rule.classes, threshold, rule.is_label)


def is_judged_by(rule: Scores, scores: Tensor) -> bool:
    """Whether a rule reads the same neurons as ``scores``, unlike an actor's rule and its critic."""
    judged, offered = shared_weights(_neurons(recorded(rule.values)), _neurons(scores))
    return bool(np.linalg.matrix_rank(np.vstack([judged, offered])) == np.linalg.matrix_rank(offered))


def second_class(scores: Tensor) -> Tensor | None:
    """The second column, if ``scores`` are the probabilities of two classes."""
    node, index = _activated(scores)
    if scores.width != 2 or node is None:
        return None
    columns = sorted(zip(index.tolist(), scores.values.scale.tolist(), scores.values.offset.tolist(), strict=True))
    neuron = columns[0][0]
    if (node.is_softmax and node.size == 2 and columns == [(0, 1, 0), (1, 1, 0)]) or (
        node.activation == _SIGMOID and columns == [(neuron, -1, 1), (neuron, 1, 0)]
    ):
        return scores.picked(np.array([1]))
    return None


def _activated(tensor: Tensor) -> tuple[Activated | None, Ints]:
    """The activation that a tensor only picks from and rescales, if there is one, and what it picks."""
    node, index = tensor.origin()
    return node if isinstance(node, Activated) else None, index


def _neurons(tensor: Tensor) -> Tensor:
    """The last weighted sums that a tensor is made from."""
    while node := _activated(tensor)[0]:
        tensor = tensor.as_row(node.reads if node.is_softmax else node.read_by(tensor.origin()[1]))
    return tensor


def _rises(activation: Activation | Bounds) -> bool:
    """Strictly, so that it keeps any two values in order."""
    if isinstance(activation, Bounds):
        return False
    return activation.name in _RISING or (
        activation.name in _RISING_WITH_A_POSITIVE_PARAMETER and activation.parameters[0] > 0
    )


def _relative_order(first: Tensor, second: Tensor) -> float | None:
    """1 if the two always rank their values alike, and -1 if in reverse."""
    for one, one_sign in _in_the_same_order(first):
        for other, other_sign in _in_the_same_order(second):
            # The weights and the bias of each value's lead over the first.
            leads = (coefficients - coefficients[0] for coefficients in shared_coefficients(one, other))
            if factor := common_factor(*leads):
                return one_sign * other_sign * np.sign(factor)
    return None


def _in_the_same_order(tensor: Tensor) -> list[tuple[Tensor, float]]:
    """A tensor, and those before it whose values rank as its own do. The sign is -1 for the reverse."""
    found = [(tensor, 1.0)]
    if numerators := _over_one_divisor(tensor):
        found.append((tensor := numerators, 1.0))
    while node := _activated(tensor)[0]:
        scale, offset = tensor.values.scale, tensor.values.offset
        alike = scale[0] != 0 and np.ptp(scale) == 0 and np.ptp(offset) == 0
        if not (alike and (_rises(node.activation) or node.is_softmax or _is_idle(node, tensor))):
            break
        tensor = tensor.as_row(node.read_by(tensor.origin()[1]))
        found.append((tensor, found[-1][1] * np.sign(scale[0])))
    return found


def _over_one_divisor(tensor: Tensor) -> Tensor | None:
    """The numerators, if all values are divided by the same one, which must always be above 0."""
    node, index = tensor.origin()
    if not isinstance(node, Multiplied):
        return None
    factor = tensor.as_row(node.reads[1, index])
    curve, places = _activated(factor)
    is_shared = curve is not None and curve.activation == Activation("reciprocal") and np.ptp(places) == 0
    is_plain = all(np.all(each.values.scale == 1) and not each.values.offset.any() for each in (tensor, factor))
    return tensor.as_row(node.reads[0, index]) if is_shared and is_plain else None


def _is_idle(node: Activated, clipped: Tensor) -> bool:
    """Whether a node is a clip of probabilities that never meets them."""
    bounds, before = node.activation, _activated(clipped.as_row(node.reads))[0]
    if not isinstance(bounds, Bounds) or before is None or before.activation not in (_SOFTMAX, _SIGMOID):
        return False
    ends = np.array([node.reads.offset, node.reads.offset + node.reads.scale])
    return bool(np.all((bounds.low <= ends) & (ends <= bounds.high)))


def _as_curves(tensor: Tensor) -> list[tuple[Tensor, _Curve]]:
    """One value as a monotonic function of itself, and of each earlier value that decides it."""
    found: list[tuple[Tensor, _Curve]] = [(tensor, lambda values: values)]
    while (node := _activated(tensor)[0]) and (_rises(node.activation) or node.as_clip()):
        found.append((tensor.as_row(node.read_by(tensor.origin()[1])), partial(_through, node, tensor, found[-1][1])))
        tensor = found[-1][0]
    return found


def _through(node: Activated, after: Tensor, outer: _Curve, values: Floats) -> Floats:
    activation, index = node.activation, after.origin()[1]
    if isinstance(activation, Bounds):
        values = np.clip(values, activation.low[index], activation.high[index])
    else:
        values = activation(values)
    return outer(after.values.scale * values + after.values.offset)


def _threshold(rule: Scores, judged: Tensor, scores: Tensor) -> float | None:
    """Both are traced back to one value, along which the class changes at one point."""
    for one, judged_at in reversed(_as_curves(judged)):
        for other, score_at in _as_curves(scores):
            if gain := common_factor(*shared_weights(one, other)):
                shift = other.values.offset - gain * one.values.offset
                return _score_at_the_change(rule, judged_at, lambda x: score_at(gain * x + shift))  # noqa: B023
    return None


def _score_at_the_change(rule: Scores, judged_at: _Curve, score_at: _Curve) -> float | None:
    def is_second(x: Floats) -> bool:
        return bool(getattr(np, rule.comparison)(judged_at(x), rule.threshold).item())

    ends = np.array([-_FAR]), np.array([_FAR])
    if is_second(ends[0]) == is_second(ends[1]):
        return None
    first, second = ends[::-1] if is_second(ends[0]) else ends
    top = score_at(second).item()
    for _ in range(256):
        middle = (first + second) / 2
        first, second = (first, middle) if is_second(middle) else (middle, second)
    threshold = float(f"{score_at(first).item():.13g}")
    # The board compares in float32, and a score that is flat beyond the change never passes the threshold.
    beyond = score_at(second + np.sign(second - first) * 1e-6 * (1 + np.abs(second))).item()
    rises = beyond > score_at(second).item() and np.float32(top) > np.float32(threshold)
    return threshold if rises else None
