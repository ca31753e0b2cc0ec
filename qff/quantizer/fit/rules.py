"""The quantizer's rule for each operation. Those that need no more than a few lines are here."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from qff.arrays import Floats, Ints
from qff.errors import QffError
from qff.network import operations
from qff.program import Scale, stages
from qff.program.stages.elementwise import PRODUCT_SHIFT
from qff.program.stages.stage import CODE_BITS, LARGEST_CODE, SMALL_INT
from qff.quantizer.fit.dense import fit_dense
from qff.quantizer.fit.rescale import exact_rescale
from qff.quantizer.fit.task import Task

_MULTIPLIERS = np.arange(128, 256)[:, None]  # Short, because the total gives up as many bits.
_SHORTER_MULTIPLIERS = np.arange(1, 256)[:, None]  # For a steep activation, which needs the low bits too.
_SMALL_SHARE = 0.05  # Of the samples.
_LARGEST_WEIGHT = LARGEST_CODE - 1
_LARGEST_FLOOR = 1 << 28


class FitRule(NamedTuple):
    """``fit`` takes the operation, a task and the scale of its results, and gives the stage.

    Most stages give wide values, in whatever scale the activation wants. One that gives codes has its ``own_scale``,
    which takes the operation and the scale of its columns.
    """

    fit: Callable[[Any, Task, Scale], stages.Operation]
    own_scale: Callable[[Any, Scale], Scale] | None = None


class _Aim(NamedTuple):
    """Before a steep activation it is the small values that must be right, and otherwise their mean."""

    exact: Floats  # What the float operation gives for the codes of the typical samples.
    at_zero: Floats | None = None  # Before a steep activation: what it gives where every term is 0.
    addends: int = 0


def _fit_sum(operation: operations.Sum, task: Task, before: Scale) -> stages.Sum:
    gains = operation.weights * task.code_scale.step / before.step
    sizes = np.abs(task.code_bounds).max(axis=0)
    weights, rescale = _whole_weights(gains, sizes, task.codes, _aim(operation, task, before))
    return stages.Sum(weights, rescale, windows=task.windows)


def _fit_product(operation: operations.Product, task: Task, before: Scale) -> stages.Product:
    count, (step, zero), bounds = len(operation.offsets), vars(task.code_scale).values(), task.code_bounds
    shifts, offsets = _factors((zero[:count] + operation.offsets) / step[:count], bounds[:, :count])

    def terms(codes: Ints) -> Floats:
        left, right = np.split((codes[:, :count] >> shifts[:, None]) + offsets, 2, axis=1)
        return np.hstack([left * right / 2**PRODUCT_SHIFT, codes[:, count:]])

    left, right = np.split(step[:count] * 2.0 ** shifts[:, None], 2)
    gains = np.vstack([operation.gains * left * right * 2**PRODUCT_SHIFT, operation.rest.weights * step[count:]])
    sizes = np.abs(bounds).max(axis=0)
    sizes[: count // 2] = LARGEST_CODE**2 >> PRODUCT_SHIFT
    sizes = np.delete(sizes, slice(count // 2, count), axis=0)
    whole, rescale = _whole_weights(gains / before.step, sizes, terms(task.codes), _aim(operation.rest, task, before))
    return stages.Product(shifts, offsets, whole[: count // 2], whole[count // 2 :], rescale, windows=task.windows)


def _factors(origins: Floats, bounds: Ints) -> tuple[Ints, Ints]:
    """For factors that are ``code + origin``: the least shifts, and offsets, that keep each inside 16 signed bits."""
    shifts = np.arange(CODE_BITS)[:, None, None]
    offsets = np.rint(origins / 2.0**shifts + (1 - 2.0**-shifts) / 2)  # A shift floors.
    fits = (np.abs((bounds[:, None] >> shifts) + offsets) < LARGEST_CODE).all(axis=(0, 3))
    fits &= (np.abs(offsets) < LARGEST_CODE).all(axis=2)
    if not fits.any(axis=0).all():
        raise QffError("a factor of a product hardly moves beside its own size; multiply by a constant instead")
    least = fits.argmax(axis=0)
    return least, offsets[least, np.arange(len(least))].astype(np.int64)


def _aim(addends: operations.Sum, task: Task, before: Scale) -> _Aim:
    windows = task.code_scale.real(task.codes[: task.typical, None])
    exact = (task.layer.operation.forward(windows)[:, 0] - before.zero) / before.step
    if not task.layer.activation.is_steep:
        return _Aim(exact)
    zeros = task.code_scale.zero[len(task.code_scale.zero) - len(addends.weights) :]
    return _Aim(exact, (addends.forward(zeros[None, None])[0, 0] - before.zero) / before.step, len(addends.weights))


def _whole_weights(gains: Floats, sizes: Ints, terms: Floats | Ints, aim: _Aim) -> tuple[Ints, stages.Rescale]:
    """For a sum of ``gains * terms``, whose terms are at most ``sizes``. Tries each multiplier, and keeps the best."""
    room = np.minimum(
        (SMALL_INT - 2 * sizes.sum(axis=0)) / np.maximum((np.abs(gains) * sizes).sum(axis=0), 2.0**-20),
        _LARGEST_WEIGHT / np.maximum(np.abs(gains).max(axis=0), 2.0**-35),
    )
    exact, channels = aim.exact, np.arange(gains.shape[1])
    multipliers = _MULTIPLIERS if aim.at_zero is None else _SHORTER_MULTIPLIERS
    shifts = np.maximum(np.floor(np.log2(room * multipliers)), 0)
    units = multipliers / 2**shifts
    errors = np.array([(np.abs(np.rint(gains / unit) * unit - gains) * sizes).sum(axis=0) for unit in units])
    if aim.at_zero is not None:  # A small value shrinks the weights' error, but not what the first shift drops.
        reach = np.maximum((np.abs(gains) * sizes).sum(axis=0), 1)
        small = np.abs(np.quantile(exact, _SMALL_SHARE, axis=0))
        errors = (errors * small + multipliers * reach**2 / SMALL_INT) / reach
    errors[:-1][np.abs(gains).max(axis=0) > _LARGEST_WEIGHT * units[:-1]] = np.inf  # The weights would be clipped.
    best = errors.argmin(axis=0), channels
    weights = np.rint(gains / units[best]).clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT)
    if aim.at_zero is None:
        offset = exact.mean(axis=0) - units[best] * (weights * terms[: len(exact)].mean(axis=0)).sum(axis=0)
    else:  # Right where the products are 0, and the addends are those of the least sample.
        missed = (gains - units[best] * weights) * terms[exact.argmin(axis=0), :, channels].T
        offset = aim.at_zero + missed[len(missed) - aim.addends :].sum(axis=0)
    largest = (np.abs(weights) * sizes).sum(axis=0)
    return weights.astype(np.int64), exact_rescale(multipliers[best[0], 0], shifts[best], offset, largest, 0)


def _fit_maximum(_: operations.Maximum, task: Task, __: Scale) -> stages.Maximum:
    return stages.Maximum(windows=task.windows)


def _fit_normalise(operation: operations.Normalise, task: Task, _: Scale) -> stages.Normalise:
    step, zero = float(task.code_scale.step[0, 0]), float(task.code_scale.zero[0, 0])
    origin, floor = round(-zero / step), round(math.sqrt(task.layer.neurons * operation.epsilon) / abs(step))
    if max(floor, 0 if operation.centred else abs(origin)) > _LARGEST_FLOOR:
        raise QffError("the values that a normalisation reads hardly move, beside its epsilon or their own size")
    return stages.Normalise(None if operation.centred else origin, max(floor, 1), windows=task.windows)


def _normalised_scale(_: operations.Normalise, columns: Scale) -> Scale:
    neurons = columns.step.shape[1]
    return Scale(np.full(neurons, math.sqrt(neurons) / LARGEST_CODE), np.zeros(neurons))


RULES: dict[type[operations.Operation], FitRule] = {
    operations.Dense: FitRule(fit_dense),
    operations.Sum: FitRule(_fit_sum),
    operations.Product: FitRule(_fit_product),
    operations.Maximum: FitRule(_fit_maximum, lambda _, columns: Scale(columns.step[0], columns.zero[0])),
    operations.Normalise: FitRule(_fit_normalise, _normalised_scale),
}
