"""Fits a dense layer or a convolution."""

import numpy as np

from qff.network import operations
from qff.program import Scale
from qff.program.stages import Dense
from qff.quantizer.fit.moments import moments, over_groups
from qff.quantizer.fit.refit import refit
from qff.quantizer.fit.rounding import round_layer
from qff.quantizer.fit.task import Task
from qff.quantizer.fit.whole_weights import kept_whole


def fit_dense(dense: operations.Dense, task: Task, before: Scale) -> Dense:
    weights = dense.weights * task.code_scale.step.ravel() / before.step[:, None]
    codes = task.codes.reshape(len(task.codes), -1).astype(np.float64)
    values, largest_code = (task.values - before.zero) / before.step, int(np.abs(task.code_bounds).max())
    if task.was_quantized and task.bits == 8 and (kept := kept_whole(weights, codes, values, largest_code)):
        return Dense(kept[0], task.bits, kept[1], windows=task.windows)
    found = moments(weights, codes, values, task.importance, task.typical)
    if groups := task.groups:
        found = over_groups(
            found,
            groups._replace(codes=groups.codes.astype(np.float64), values=(groups.values - before.zero) / before.step),
        )
    if task.inherits_error:  # Otherwise there is only noise to fit.
        found = refit(found)
    rounded, rescale = round_layer(found, task.bits, largest_code)
    return Dense(rounded, task.bits, rescale, windows=task.windows)
