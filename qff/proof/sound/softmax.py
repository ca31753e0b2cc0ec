"""From the error of the logits to the error of the probabilities."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from qff.arrays import Floats
from qff.network.activations import Activation
from qff.program.stages.softmax import EXP_TABLE, PROBABILITY_BITS
from qff.proof.sound.forms import Forms
from qff.proof.sound.maps import Matrix
from qff.proof.sound.span import Span, slack

MOST_PAIRED_CLASSES = 32  # Beyond this, a form for each pair of classes costs too much.
_EXP_LIMIT = 300.0
_EXP_ROUNDING = 1 + 1e-9
_SECOND_ORDER = 1.001  # Allows for the products of small errors.
_sigmoid = Activation("sigmoid")


def table_error() -> float:
    """The most that the exponential table can move one logit against another."""
    exact = EXP_TABLE[0] * 2.0 ** -np.linspace(0, 1, len(EXP_TABLE))
    entries = np.log(EXP_TABLE / exact)
    chord = (math.log(2) / (len(EXP_TABLE) - 1)) ** 2 / 8  # Hoeffding's lemma: the logarithm of chord over curve.
    return (
        float(np.ptp(entries) + chord + 1 / EXP_TABLE[-1]) * _SECOND_ORDER
    )  # Interpolation rounds up, by less than 1.


def division_error(classes: int) -> float:
    """The most that rounding the powers, their sum, its reciprocal and the product can move a probability."""
    one = int(EXP_TABLE[0]) / 2  # The largest power. The sum, cut short, and its reciprocal are no smaller.
    return (max(classes - 1, 1) / 2 / one + 1 / one + 2.0**-PROBABILITY_BITS) * _SECOND_ORDER


@cache
def pairs(classes: int) -> Matrix:
    """Takes the difference of each pair of classes, in the order of ``np.triu_indices``."""
    first, second = np.triu_indices(classes, 1)
    return Matrix(np.eye(classes)[:, first] - np.eye(classes)[:, second])


def leads(logits: Forms, narrow: Callable[[Forms], Forms] | None = None) -> Floats:
    """The most by which each logit can exceed each other, as (box, class, other class)."""
    classes = logits.centre.shape[1]
    if not 1 < classes <= MOST_PAIRED_CLASSES:
        span = logits.mapped(Matrix(np.eye(classes) - 1 / classes)).tightened().span
        most = Span(span.low[:, :, None], span.high[:, :, None]).minus(Span(span.low[:, None], span.high[:, None])).high
        return most * (1 - np.eye(classes))
    forms = logits.mapped(pairs(classes)).tightened()
    differences = (narrow(forms) if narrow else forms).span
    first, second = np.triu_indices(classes, 1)
    most = np.zeros((len(differences.low), classes, classes))
    most[:, first, second], most[:, second, first] = differences.high, -differences.low
    return most


def probability_error(value_leads: Floats, error_leads: Floats) -> Floats:
    """Bounds the distance between the two networks' probabilities, from the leads of the logits and of their error.

    A class's log-odds move by no more than a mean of its error's leads, weighted by the rivals' shares (Jensen).
    """
    classes = value_leads.shape[1]
    if classes == 1:
        return np.full((len(value_leads), 1), division_error(1))
    others = 1 - np.eye(classes)
    moves = error_leads + table_error()
    lead = value_leads + np.maximum(moves, 0)  # Holds for both networks.
    lead += slack(np.abs(value_leads) + np.abs(moves))

    # Odds of the other class against this one, at their least. Cutting a large exponent only weakens that.
    least = np.exp(np.minimum(-lead, _EXP_LIMIT))
    shares = others / np.maximum((least @ others).swapaxes(1, 2), 1) * _EXP_ROUNDING
    move = np.maximum(_largest_mean(moves, shares), _largest_mean(moves.swapaxes(1, 2), shares))
    move = np.maximum(move, 0) + slack(classes * np.abs(moves).max(axis=(1, 2)))[:, None]

    rivals = np.where(others > 0, 0, -np.inf)
    odds = Span(*(-np.logaddexp.reduce(rivals + gaps, axis=2) for gaps in (lead.swapaxes(1, 2), -lead)))
    odds = odds.padded(slack(classes + np.abs(lead).max(axis=(1, 2)))[:, None])
    worst = np.clip(-move / 2, *odds)
    return _sigmoid(worst + move) - _sigmoid(worst) + slack(1 + move) + division_error(classes)


def _largest_mean(values: Floats, shares: Floats) -> Floats:
    """The largest mean along the last axis whose weights are at most ``shares``."""
    order = np.argsort(-values, axis=2)
    filled = np.minimum(np.cumsum(np.take_along_axis(shares, order, 2), axis=2), 1)
    return (np.diff(filled, axis=2, prepend=0) * np.take_along_axis(values, order, 2)).sum(axis=2)
