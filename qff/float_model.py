"""Reads the float model behind a stream, whose import options may be given for one step."""

from dataclasses import replace
from typing import Any

import numpy as np

from qff.arrays import Ints
from qff.errors import QffError
from qff.importers import ImportOptions, load_network
from qff.network import Network


def load_window_network(model: Any, options: ImportOptions, row_shape: tuple[int, ...] = ()) -> Network:
    """Its ``window`` is known. It has no names for its inputs, as those of a stream are its channels'."""
    if options.state:
        raise QffError("--stream keeps a window for a model without state; with --state, the model keeps its own")
    network = load_network(model, replace(options, input_names=None), row_shape=row_shape, by_channel=True)
    if network.next_state or network.window is None:
        cause = "keeps a state of its own" if network.next_state else "has several"
        raise QffError(f"--stream needs a model whose one input is a window, and this one {cause}")
    return replace(network, input_names=None)


def channel_of(window: Ints) -> Ints:
    """For each input of the float model."""
    return np.argsort(window.ravel()) % window.shape[1]
