"""What the importers' tests share."""

import numpy as np
import pytest

from qff.errors import QffError
from qff.importers import ImportOptions, load_network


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
