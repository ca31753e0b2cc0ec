"""A label's rule must hold on the scores that qff gives out, and several outputs must all be there."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from qff.network import Decision
from tests.importers import test_sklearn
from tests.importers.support import assert_answers, assert_labels, load, refusal, sample
from tests.importers.test_torch import Custom, exported, randomised

pytestmark = pytest.mark.filterwarnings("ignore")
COSTS = torch.tensor([1.0, 4.0])


def saved(function, folder, names=("score", "label")):
    """The file, and PyTorch's outputs by name."""
    module = randomised(Custom(function))
    outputs = module(torch.from_numpy(sample()))
    return exported(module, folder, output_names=names), dict(zip(names, (y.detach() for y in outputs), strict=True))


def of_logits(function, count):
    def forward(m, x):
        logits = 3 * m.last(m.first(x).tanh())
        return function(logits[:, :count])

    return forward


@pytest.mark.parametrize("options", [{}, {"output_scale": 100, "output_offset": -7}])
@pytest.mark.parametrize(
    "count, function",
    [
        (1, lambda z: (z.sigmoid(), z > 0)),
        (1, lambda z: (z, z.sigmoid() > 0.8)),
        (1, lambda z: (1 - z.sigmoid(), z.sigmoid() < 0.3)),
        (1, lambda z: (z.relu(), z > 0)),
        (1, lambda z: (functional.hardsigmoid(z), z >= 1)),
        (2, lambda z: (-z, z.softmax(1).argmax(1))),
        (2, lambda z: (z.softmax(1), z.log_softmax(1).argmin(1))),
    ],
)
def test_the_rule_is_carried_to_the_scores(tmp_path, count, function, options):
    path, expected = saved(of_logits(function, count), tmp_path)
    network = load(path, **options)
    scores = options.get("output_scale", 1) * expected["score"] + options.get("output_offset", 0)
    assert_answers(network, sample(), scores)
    assert_labels(network, sample(), expected["label"])


@pytest.mark.parametrize(
    "count, function",
    [
        (1, lambda z: (1 - z.sigmoid(), z.sigmoid() > 0.5)),
        (1, lambda z: (functional.hardsigmoid(z), functional.hardsigmoid(z) >= 1)),
        (1, lambda z: (z.relu(), z > -1)),
        (1, lambda z: (z.sigmoid(), z > 30)),
        (1, lambda z: (functional.silu(z), z > -2)),
        (2, lambda z: (z.softmax(1), (z.softmax(1) * COSTS).argmax(1))),
        (2, lambda z: (z.softmax(1), (z + COSTS).argmax(1))),
        (2, lambda z: (z.softmax(1), z.softmax(1)[:, 1] > 0.2)),
        (2, lambda z: (z.softmax(1)[:, [1, 0]] * COSTS, z.argmax(1))),
        (2, lambda z: (z.relu(), z.argmax(1))),
    ],
)
def test_a_rule_that_cannot_be_carried_is_never_applied(tmp_path, count, function):
    path, expected = saved(of_logits(function, count), tmp_path)
    assert "several outputs" in refusal(path)
    network = load(path, output="score")
    assert_answers(network, sample(), expected["score"])
    assert network.decision is None
    assert "--decision" in refusal(path, output="score", classes="a,b")


def test_the_label_of_costs_gives_the_scores_that_it_is_chosen_from(tmp_path):
    path, expected = saved(of_logits(lambda z: ((p := z.softmax(1)), (p * COSTS).argmax(1)), 2), tmp_path)
    assert_labels(load(path, output="label"), sample(), expected["label"])


@pytest.mark.parametrize("label", [lambda z: functional.hardsigmoid(z) >= 1, lambda z: z < 0.5])
def test_a_lone_label_that_is_no_score_above_a_threshold(label):
    assert "cannot be had as a score above a threshold" in refusal(Custom(of_logits(label, 1)))


def test_each_of_two_labels_has_its_own_threshold(tmp_path):
    path, _ = saved(of_logits(lambda z: (z, z > 1, z > 2), 1), tmp_path, ("score", "warn", "trip"))
    assert "'trip': a class" in refusal(path)
    assert [load(path, output=name).decision.threshold for name in ("warn", "trip")] == [1, 2]
    assert load(path, output="score").decision is None


@pytest.mark.parametrize("options", [{"output_scale": [1, 5]}, {"output_offset": [0, 1]}, {"output_clip": (0, 0.4)}])
def test_options_that_would_change_the_class_are_refused(options):
    model = test_sklearn.classifier().fit(test_sklearn.ROWS, np.resize(["a", "b"], 64))
    softmax = Custom(of_logits(lambda z: z.softmax(1), 2))
    for source in (model, softmax):
        assert "picks the model's own class" in refusal(source, classes="a,b", **options)
        assert load(source, classes="a,b", decision="highest", **options).decision == Decision(("a", "b"))
    assert load(softmax, classes="a,b", output_clip=(0, 1), output_scale=0.5).decision.rule == "highest"
    assert load(softmax, classes="a,b", output_scale=-1, output_offset=1).decision.rule == "lowest"


@pytest.mark.parametrize("form", ["live", "skops", "onnx"])
def test_a_threshold_on_a_binary_classifier_applies_to_its_second_class(tmp_path, form):
    model = test_sklearn.classifier().fit(test_sklearn.ROWS, np.resize(["fault", "ok"], 64))
    network = load(test_sklearn.saved(model, form, tmp_path), decision="0.2")
    assert_answers(network, test_sklearn.ROWS, model.predict_proba(test_sklearn.ROWS)[:, 1])
    assert (network.decision, network.output_names) == (Decision(("fault", "ok"), "threshold", 0.2), ("p_ok",))


def heads(first, second):
    return lambda m, x: (first(m.last(h := m.first(x).relu())), second(m.middle(h)[:, :1]))


@pytest.mark.parametrize(
    "first, second",
    [
        (torch.clone, torch.clone),
        (torch.tanh, lambda z: 3 * z.tanh() + 1),
        (lambda z: z.clamp(-1, 1), torch.clone),
        (lambda z: z.sigmoid().clamp(max=0.7), torch.sigmoid),
        (torch.relu, lambda z: z.clamp(-1, 2)),
        (torch.tanh, torch.sigmoid),
        (lambda z: z.softmax(1), torch.sigmoid),
    ],
)
def test_several_outputs_lie_side_by_side_in_the_order_asked(tmp_path, first, second):
    path, expected = saved(heads(first, second), tmp_path, ("steer", "speed"))
    network = load(path, output="speed,steer")
    assert_answers(network, sample(), np.hstack([expected["speed"], expected["steer"]]))
    assert network.output_names == ("speed", "steer_0", "steer_1")
    assert load(path, output=["steer", "speed"]).output_names == ("steer_0", "steer_1", "speed")


@pytest.mark.parametrize(
    "first, output, words",
    [
        (lambda z: z.argmax(1), "steer,speed", "stands for a class"),
        (torch.sigmoid, "steer,steer", "twice"),
        (torch.sigmoid, "steer,sped", "no output 'sped'"),
    ],
)
def test_outputs_that_cannot_lie_side_by_side(tmp_path, first, output, words):
    assert words in refusal(saved(heads(first, torch.sigmoid), tmp_path, ("steer", "speed"))[0], output=output)
