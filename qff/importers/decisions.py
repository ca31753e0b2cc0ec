"""A model's rule for choosing a class, restated on the scores that qff gives out."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qff.arrays import Floats
from qff.importers.formulas import folded
from qff.importers.graph import Scores
from qff.importers.signal import Bounds, Signal, common_factor
from qff.network.activations import Activation

_RISING = ("linear", "tanh", "sigmoid", "softplus")
_RISING_WITH_A_POSITIVE_PARAMETER = ("leaky_relu", "elu")
_FAR = 1e30
_Curve = Callable[[Floats], Floats]


def carried(rule: Scores, scores: Signal) -> Scores | None:
    """The rule that picks the same class from ``scores``, if there is one. Both come from one run of the model."""
    judged = folded(rule.values)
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


def is_judged_by(rule: Scores, scores: Signal) -> bool:
    """Whether a rule reads the same neurons as ``scores``, unlike an actor's rule and its critic."""
    judged, scores = _neurons(folded(rule.values)), _neurons(scores)
    if judged.stage is not scores.stage:
        return False
    return bool(
        np.linalg.matrix_rank(np.vstack([judged.weights(), scores.weights()]))
        == np.linalg.matrix_rank(scores.weights())
    )


def second_class(scores: Signal) -> Signal | None:
    """The second column, if ``scores`` are the probabilities of two classes."""
    stage = scores.stage
    if scores.width != 2 or scores.matrix is not None or stage is None:
        return None
    columns = list(zip(scores.index.tolist(), scores.scale.tolist(), scores.offset.tolist(), strict=True))
    neuron = columns[0][0]
    is_softmax = stage.activation == Activation("softmax") and scores.sources == 2
    if (is_softmax and sorted(columns) == [(0, 1, 0), (1, 1, 0)]) or (
        stage.activation == Activation("sigmoid") and sorted(columns) == [(neuron, -1, 1), (neuron, 1, 0)]
    ):
        return scores.picked(np.array([1]))
    return None


def _neurons(signal: Signal) -> Signal:
    """The last weighted sums that a tensor is made from."""
    while signal.matrix is None and signal.stage:
        before = signal.stage.before
        signal = before if signal.stage.activation == Activation("softmax") else before.picked(signal.index)
    return signal


def _rises(activation: Activation | Bounds) -> bool:
    """Strictly, so that it keeps any two values in order."""
    if isinstance(activation, Bounds):
        return False
    return activation.name in _RISING or (
        activation.name in _RISING_WITH_A_POSITIVE_PARAMETER and activation.parameters[0] > 0
    )


def _relative_order(first: Signal, second: Signal) -> float | None:
    """1 if the two always rank their values alike, and -1 if in reverse."""
    for one, one_sign in _in_the_same_order(first):
        for other, other_sign in _in_the_same_order(second):
            if one.stage is other.stage and (factor := common_factor(_leads(one), _leads(other))):
                return one_sign * other_sign * np.sign(factor)
    return None


def _leads(signal: Signal) -> Floats:
    """The weights and the bias of each value's lead over the first."""
    coefficients = signal.coefficients()
    return coefficients - coefficients[0]


def _in_the_same_order(signal: Signal) -> list[tuple[Signal, float]]:
    """A tensor, and those before it whose values rank as its own do. The sign is -1 for the reverse."""
    found = [(signal, 1.0)]
    while signal.matrix is None and (stage := signal.stage):
        alike = signal.scale[0] != 0 and np.ptp(signal.scale) == 0 and np.ptp(signal.offset) == 0
        if not (alike and (_rises(stage.activation) or stage.activation == Activation("softmax") or _is_idle(signal))):
            break
        sign, signal = found[-1][1] * np.sign(signal.scale[0]), stage.before.picked(signal.index)
        found.append((signal, sign))
    return found


def _is_idle(clipped: Signal) -> bool:
    """Whether a tensor is a clip of probabilities that never meets them."""
    assert clipped.stage
    bounds, before = clipped.stage.activation, clipped.stage.before
    if not isinstance(bounds, Bounds) or before.matrix is not None or before.stage is None:
        return False
    ends = np.array([before.offset, before.offset + before.scale])
    is_probability = before.stage.activation in (Activation("softmax"), Activation("sigmoid"))
    return is_probability and bool(np.all((bounds.low <= ends) & (ends <= bounds.high)))


def _as_curves(signal: Signal) -> list[tuple[Signal, _Curve]]:
    """One value as a monotonic function of itself, and of each earlier value that decides it."""
    found: list[tuple[Signal, _Curve]] = [(signal, lambda values: values)]
    while signal.matrix is None and (stage := signal.stage):
        if not (_rises(stage.activation) or stage.as_clip()):
            break

        def curve(values: Floats, signal: Signal = signal, outer: _Curve = found[-1][1]) -> Floats:
            assert signal.stage
            activation, index = signal.stage.activation, signal.index
            if isinstance(activation, Bounds):
                values = np.clip(values, activation.low[index], activation.high[index])
            else:
                values = activation(values)
            return outer(signal.scale * values + signal.offset)

        signal = stage.before.picked(signal.index)
        found.append((signal, curve))
    return found


def _threshold(rule: Scores, judged: Signal, scores: Signal) -> float | None:
    """Both are traced back to one value, along which the class changes at one point."""
    for one, judged_at in reversed(_as_curves(judged)):
        for other, score_at in _as_curves(scores):
            if one.stage is other.stage and (gain := common_factor(one.weights(), other.weights())):
                shift = other.offset - gain * one.offset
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
