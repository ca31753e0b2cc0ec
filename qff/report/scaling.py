"""The scaling that was folded into a model, as tables."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from qff.arrays import Floats
from qff.float_model import channel_of
from qff.importers import ImportOptions
from qff.model import Model
from qff.reference import Original
from qff.report.wording import Table
from qff.stream_rows import channel_names, window_names

_NAMES_IN_A_LINE = 4


def input_scaling(model: Model, original: Original) -> Table | None:
    """The options' and the model's own together, as a mean and a deviation."""
    network, names = original.network, model.input_names
    if network.input_scaling is None:
        return None
    gain, offset = network.input_scaling
    columns = {"minus": -offset / gain, "divided by": 1 / gain}
    if np.all(np.isnan(gain) | (gain == 1) & (offset == 0)):
        columns = {}
    options = ImportOptions(**original.options)
    if options.input_clip is not None:
        columns |= dict(zip(("held from", "to"), _input_limits(options, model, original), strict=True))
    values = np.transpose(list(columns.values()))
    if columns and model.program.stream and (window := network.window) is not None:
        names = channel_names(names, model.program.stream.steps)
        by_channel = np.allclose(values[window], values[window[-1]], atol=0, equal_nan=True)
        names, values = (names, values[window[-1]]) if by_channel else (window_names(names, window), values)
    return _table(["input", *columns], names, values) if columns else None


def _input_limits(options: ImportOptions, model: Model, original: Original) -> Floats:
    """In physical units."""
    network = original.network

    def for_each(given: Any, default: float, *shape: int) -> Floats:
        values = np.asarray(default if given is None else given, np.float64).reshape(-1, *shape)
        if model.program.stream and network.window is not None and len(values) == network.window.shape[1]:
            return values[channel_of(network.window)]
        return np.broadcast_to(values, (network.inputs, *shape))

    return for_each(options.input_clip, 0, 2).T * for_each(options.input_std, 1) + for_each(options.input_mean, 0)


def output_scaling(model: Model, original: Original) -> Table | None:
    """A scale on a linear output goes into the last weights, so only that of the options can be told apart."""
    network, options, mapping = original.network, original.options, original.network.output_map
    last = [network.layers[index] for index in network.output_layers]
    linear = np.repeat([layer.activation.name == "linear" for layer in last], [layer.width for layer in last])
    scale = np.where(linear, np.ravel(options.get("output_scale", 1.0)), mapping.scale)
    offset = np.where(linear, np.ravel(options.get("output_offset", 0.0)), mapping.offset)
    values = np.transpose([scale, offset, mapping.low, mapping.high])
    if (values == [1, 0, -np.inf, np.inf]).all():
        return None
    return _table(["output", "times", "plus", "held from", "to"], model.output_names, values)


def _table(header: list[str], names: Sequence[str], values: Floats) -> Table:
    """Many values with the same numbers, such as one channel of a window, share a line."""
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name, line in zip(names, values.tolist(), strict=True):
        alike[tuple(f"{value + 0.0:.7g}" if np.isfinite(value) else "-" for value in line)].append(name)
    table = [header]
    for cells, own in alike.items():
        more = len(own) - _NAMES_IN_A_LINE
        table.append([", ".join(own[:_NAMES_IN_A_LINE]) + f" and {more:,} more" * (more > 0), *cells])
    return table
