"""Reads the float model behind a stream, whose import options may be given for one step."""

from dataclasses import replace
from typing import Any

import numpy as np

from qff.arrays import Ints
from qff.errors import QffError
from qff.importers import ImportOptions, load_network
from qff.network import Network

_BY_CHANNEL = ("input_mean", "input_std", "input_clip")


def load_window_network(model: Any, options: ImportOptions, row_shape: tuple[int, ...] = ()) -> Network:
    """Its ``window`` is known. It has no names for its inputs, as those of a stream are its channels'."""
    if options.state:
        raise QffError("--stream keeps a window for a model without state; with --state, the model keeps its own")
    options = replace(options, input_names=None)
    network = load_network(model, replace(options, **dict.fromkeys(_BY_CHANNEL)), row_shape=row_shape)
    if network.next_state or network.window is None:
        cause = "keeps a state of its own" if network.next_state else "has several"
        raise QffError(f"--stream needs a model whose one input is a window, and this one {cause}")
    if given := {name: value for name in _BY_CHANNEL if (value := getattr(options, name)) is not None}:
        channels = channel_of(network.window)
        for name, value in given.items():
            if np.ndim(value) == 1 + (name == "input_clip") and len(value) == network.window.shape[1]:
                given[name] = np.asarray(value)[channels]
        network = load_network(model, replace(options, **given), row_shape=row_shape)
    return replace(network, input_names=None)


def channel_of(window: Ints) -> Ints:
    """For each input of the float model."""
    return np.argsort(window.ravel()) % window.shape[1]
