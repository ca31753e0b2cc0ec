"""What the importers' tests share."""

import numpy as np
import pytest

from qff.errors import QffError
from qff.importers import ImportOptions, load_network
from qff.network.operations import Maximum, Normalise


def load(model, rows=None, **options):
    return load_network(model, ImportOptions(**options), rows)


def refusal(model, rows=None, **options):
    with pytest.raises(QffError) as caught:
        load(model, rows, **options)
    assert "cannot be read;" not in str(caught.value), "a refusal by name was expected"
    return str(caught.value).removeprefix(f"{model}: ")


def sample(width=4, count=64):
    return np.random.default_rng(0).normal(0, 2, (count, width)).astype(np.float32)


def assert_answers(network, rows, expected, tolerance=2e-5):
    expected = np.asarray(expected, np.float64).reshape(len(rows), -1)
    assert np.ptp(expected, axis=0).max() > 1e-4, "a constant answer would show nothing"
    answers = network.predict(rows)
    assert answers.shape == expected.shape
    np.testing.assert_allclose(answers, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def activations(network):
    return [layer.activation.name for layer in network.layers]


def assert_labels(network, rows, expected):
    """As the board chooses: a threshold must be passed, in float32."""
    scores, decision = network.predict(rows).astype(np.float32), network.decision
    if decision.rule == "threshold":
        chosen = (scores[:, 0] > np.float32(decision.threshold)).astype(int)
    else:
        chosen = scores.argmax(axis=1) if decision.rule == "highest" else scores.argmin(axis=1)
    names = [str(int(label) if isinstance(label, bool | float) else label) for label in np.ravel(expected).tolist()]
    assert len(set(names)) > 1, "one class would show nothing"
    assert [decision.classes[index].removeprefix("y") for index in chosen] == names


def outline(network):
    return [
        f"{type(layer.operation).__name__} {layer.activation.name}".removesuffix(" linear") for layer in network.layers
    ]


def assert_sound(network):
    """What the quantizer relies on."""
    views = [layer.view for layer in network.layers] + [network.next_state] * bool(network.states)
    read = {source for view in views for source in view.source.ravel().tolist()}
    for index, layer in enumerate(network.layers):
        is_weightless = isinstance(layer.operation, Maximum | Normalise)
        assert (index in read) != (index in network.output_layers)
        assert not is_weightless or layer.activation.name == "linear"
        assert index not in network.output_layers or (layer.view.positions == 1 and not is_weightless)
        loop = next((loop for loop in network.loops if index in loop), range(index, index))
        assert layer.view.source.max() < loop.stop
        for other in loop:
            positions, taps, channels = np.nonzero(layer.view.source == other)
            back = positions - layer.view.element[positions, taps, channels] // network.layers[other].neurons
            assert network.layers[other].view.positions == layer.view.positions
            assert set(back.tolist()) <= ({0, 1} if other < index else {1})
