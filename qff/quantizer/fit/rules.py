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
_LARGEST_WEIGHT = LARGEST_CODE - 1
_LARGEST_FLOOR = 1 << 28


class FitRule(NamedTuple):
    """``fit`` takes the operation, a task and the scale of its results, and gives the stage.

    Most stages give wide values, in whatever scale the activation wants. One that gives codes has its ``own_scale``,
    which takes the operation and the scale of its columns.
    """

    fit: Callable[[Any, Task, Scale], stages.Operation]
    own_scale: Callable[[Any, Scale], Scale] | None = None


def _fit_sum(operation: operations.Sum, task: Task, before: Scale) -> stages.Sum:
    gains = operation.weights * task.code_scale.step / before.step
    weights, rescale = _whole_weights(gains, np.abs(task.code_bounds).max(axis=0), task.codes, _exact(task, before))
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
    whole, rescale = _whole_weights(gains / before.step, sizes, terms(task.codes), _exact(task, before))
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


def _exact(task: Task, before: Scale) -> Floats:
    """The values that the float operation gives for the codes of the typical samples."""
    windows = task.code_scale.real(task.codes[: task.typical, None])
    return (task.layer.operation.forward(windows)[:, 0] - before.zero) / before.step


def _whole_weights(gains: Floats, sizes: Ints, terms: Floats | Ints, exact: Floats) -> tuple[Ints, stages.Rescale]:
    """For a sum of ``gains * terms``, whose terms are at most ``sizes``. Tries each multiplier, and keeps the best."""
    room = np.minimum(
        (SMALL_INT - 2 * sizes.sum(axis=0)) / np.maximum((np.abs(gains) * sizes).sum(axis=0), 2.0**-20),
        _LARGEST_WEIGHT / np.maximum(np.abs(gains).max(axis=0), 2.0**-35),
    )
    shifts = np.maximum(np.floor(np.log2(room * _MULTIPLIERS)), 0)
    units = _MULTIPLIERS / 2**shifts
    errors = [(np.abs(np.rint(gains / unit) * unit - gains) * sizes).sum(axis=0) for unit in units]
    best = np.argmin(errors, axis=0), np.arange(gains.shape[1])
    weights = np.rint(gains / units[best]).clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT)
    offset = exact.mean(axis=0) - units[best] * (weights * terms[: len(exact)].mean(axis=0)).sum(axis=0)
    largest = (np.abs(weights) * sizes).sum(axis=0)
    return weights.astype(np.int64), exact_rescale(_MULTIPLIERS[best[0], 0], shifts[best], offset, largest, 0)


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
