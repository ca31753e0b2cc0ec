"""PyTorch modules, live and through both ONNX exporters, against PyTorch's own answer."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import qff
from qff.network import Decision
from qff.network.operations import Product
from tests.importers.support import activations, assert_answers, load, refusal, sample

pytestmark = pytest.mark.filterwarnings("ignore")


class Custom(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(4, 6), nn.Linear(6, 6), nn.Linear(6, 2)
        self.function = function

    def forward(self, x):
        return self.function(self, x)


def between(activation):
    return Custom(lambda m, x: m.last(activation(4 * m.first(x))))


def randomised(module):
    torch.manual_seed(1)
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(torch.rand(tensor.shape) + 0.3 if "var" in name else torch.randn(tensor.shape) * 0.6)
    return module.eval()


def small():
    return randomised(nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2)))


def answer(module, rows):
    with torch.no_grad():
        return module(torch.from_numpy(rows).to(next(module.parameters()).dtype)).double().numpy()


def exported(module, folder, shape=(1, 4), dynamo=False, **settings):
    path = folder / "model.onnx"
    torch.onnx.export(module, (torch.zeros(shape),), path, dynamo=dynamo, verbose=False, **settings)
    return path


ACTIVATIONS = [
    (nn.ReLU(inplace=True), "relu"),
    (nn.ReLU6(), "relu6"),
    (nn.LeakyReLU(0.2), "leaky_relu"),
    (nn.PReLU(), "leaky_relu"),
    (nn.PReLU(6), "relu"),
    (nn.ELU(0.7), "elu"),
    (nn.SELU(), "elu"),
    (nn.CELU(0.5), "elu"),
    (nn.SiLU(), "silu"),
    (nn.GELU(), "gelu"),
    (nn.GELU("tanh"), "gelu_tanh"),
    (nn.Softplus(), "softplus"),
    (nn.Softplus(beta=3), "softplus"),
    (nn.Hardsigmoid(), "hard_sigmoid"),
    (nn.Hardtanh(), "hard_tanh"),
    (nn.Hardtanh(-2, 0.5), "clip"),
    (nn.Sigmoid(), "sigmoid"),
    (nn.Tanh(), "tanh"),
]


@pytest.mark.parametrize("dynamo, opset", [(False, 12), (False, 20), (True, 18), (True, 21)])
def test_every_activation_from_each_exporter(tmp_path, dynamo, opset):
    class Chain(nn.Module):
        """One output for each activation, so that one export covers them all."""

        def __init__(self):
            super().__init__()
            self.heads = nn.ModuleList(nn.Sequential(nn.Linear(4, 6), a, nn.Linear(6, 2)) for a, _ in ACTIVATIONS)

        def forward(self, x):
            return tuple(head(x) for head in self.heads)

    module, rows = randomised(Chain()), 3 * sample()
    names = [f"head{i}" for i in range(len(ACTIVATIONS))]
    path = exported(module, tmp_path, dynamo=dynamo, opset_version=opset, output_names=names)
    for name, head, (_, expected) in zip(names, module.heads, ACTIVATIONS, strict=True):
        network = load(path, output=name)
        assert activations(network) == [expected, "linear"]
        assert_answers(network, rows, answer(head, rows))


@pytest.mark.parametrize(
    "formula, expected",
    [
        (lambda z: z * torch.sigmoid(1.702 * z), "silu"),
        (lambda z: z / (1 + torch.exp(-z)), "silu"),
        (lambda z: 1 / (1 + torch.exp(-z)), "sigmoid"),
        (lambda z: torch.log(1 + torch.exp(z)), "softplus"),
        (lambda z: z.clamp(min=0) + torch.log1p(torch.exp(-z.abs())), "softplus"),
        (lambda z: z * 0.5 * (1 + torch.erf(z / math.sqrt(2))), "gelu"),
        (lambda z: 0.5 * z * (1 + torch.tanh(0.7978845608 * z * (1 + 0.044715 * z * z))), "gelu_tanh"),
        (lambda z: torch.where(z > 0, z, 0.5 * (torch.exp(z) - 1)), "elu"),
        (lambda z: torch.maximum(z, 0.1 * z), "leaky_relu"),
        (lambda z: z.abs(), "abs"),
        (lambda z: z * (z > 0), "relu"),
        (lambda z: torch.where(z > 20, z, torch.log1p(z.clamp(max=20).exp())), "softplus"),
        (lambda z: functional.relu6(z + 3) / 6, "relu6"),
        (lambda z: z.clamp(max=1.5), "relu"),
        (lambda z: z.clamp(-torch.arange(1.0, 7), torch.arange(6.0)), "hard_tanh"),
    ],
)
def test_activations_spelled_out_by_hand(formula, expected):
    module = randomised(between(formula))
    network = load(module)
    assert activations(network) == [expected, "linear"]
    assert_answers(network, sample(), answer(module, sample()))


@pytest.mark.parametrize(
    "formula",
    [
        nn.Softplus(threshold=2),
        torch.tan,
        lambda z: torch.where(z > 1e6, 0 * z, z.relu()),
        lambda z: torch.where(z > 0.5, z, 0 * z),
        lambda z: z.int().float(),
        lambda z: torch.where(z == -999, 0.0, z),
        lambda z: z * (z != -999),
        lambda z: torch.where((z > -999.5) & (z < -998.5), 0.0, z),
        lambda z: torch.where((z >= 77.7) & (z <= 77.7), 0.0, z.tanh()),
        lambda z: torch.where((z * z - 999).abs() < 0.01, 0.0, z),
        lambda z: z * (z + 999).sign().abs(),
        lambda z: torch.where(z.abs() < 1e-6, 0.0, z),
        lambda z: torch.where(z + torch.arange(6.0) == 50, 0.0, z),
    ],
)
def test_near_misses_are_not_taken_for_an_activation(formula):
    assert "cannot be run" in refusal(randomised(between(formula)))


@pytest.mark.parametrize(
    "formula",
    [
        lambda z: z / (1.01 + z.abs()) ** 2,
        lambda z: z * z,
        lambda z: z * torch.sigmoid(z + 0.01),
        lambda z: z * (z + 999).abs().clamp(max=1),
        lambda z: z * (100 * (z + 999)).tanh() ** 2,
    ],
)
def test_near_misses_that_are_products_run_as_such(formula):
    module = randomised(between(formula))
    network = load(module)
    assert any(isinstance(layer.operation, Product) for layer in network.layers)
    assert_answers(network, sample(), answer(module, sample()))


@pytest.mark.parametrize("dynamo, batch", [(False, 1), (False, 5), (True, 5)])
def test_surrounding_steps_fold_into_the_layers(tmp_path, dynamo, batch):
    class Policy(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.zeros(4))
            self.register_buffer("var", torch.ones(4))
            self.body = nn.Sequential(
                *(nn.BatchNorm1d(4), nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout()),
                *(nn.Linear(6, 5), nn.Tanh(), nn.BatchNorm1d(5, affine=False), nn.Linear(5, 4)),
            )

        def forward(self, x):
            x = (x.view(x.size(0), -1) - self.mean) / torch.sqrt(self.var + 1e-8)
            mean, _ = self.body(x[:, [2, 0, 1, 3]]).chunk(2, dim=-1)
            return (torch.tanh(mean) * torch.tensor([3.0, -2.0]) + 1).clamp(-1.5, 2.0).unsqueeze(1)

    module = randomised(Policy())
    network = load(exported(module, tmp_path, (batch, 2, 2), dynamo))
    assert activations(network) == ["relu", "tanh", "tanh"]
    assert_answers(network, sample(), answer(module, sample()))
    assert network.output_map.low.tolist() == [-1.5, -1.5]


def test_a_live_module_in_training_mode_is_read_as_in_inference_and_left_as_it_was():
    module = randomised(nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout(), nn.Linear(6, 2)))
    expected = answer(module, sample())
    module.train()
    module[3].eval()
    assert_answers(load(module), sample(), expected)
    assert [part.training for part in module.modules()] == [True, True, True, True, False, True]
    np.testing.assert_array_equal(answer(module.eval(), sample()), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_float_widths(dtype):
    module = small().to(dtype)
    assert_answers(load(module), sample(), answer(module.double(), sample()), 1e-12)


@pytest.mark.parametrize("wrap", [torch.jit.script, torch.compile])
def test_wrapped_modules(wrap):
    module = small()
    assert_answers(load(wrap(module)), sample(), answer(module, sample()))


@pytest.mark.parametrize("shape", [(4,), (1, 1, 4)])
def test_inputs_without_the_usual_batch(tmp_path, shape):
    module = randomised(between(torch.tanh))
    assert_answers(load(exported(module, tmp_path, shape)), sample(), answer(module, sample()))


def test_a_batch_on_the_second_axis(tmp_path):
    module = randomised(Custom(lambda m, x: (m.last.weight @ (m.first.weight @ x.T).tanh()).softmax(0).T))
    for batch in (2, 4):
        assert_answers(load(exported(module, tmp_path, (batch, 4))), sample(), answer(module, sample()))


def test_the_input_size_is_found_where_the_last_layer_is_defined_first():
    module = Custom(lambda m, x: m.first(m.last(x - torch.ones(4)).tanh()))
    module.first, module.last = nn.Linear(6, 1), nn.Linear(4, 6)
    assert load(module).inputs == 4


def test_a_check_on_the_shape_is_no_branch_on_the_data():
    module = randomised(Custom(lambda m, x: m.last(m.first(x).relu()) if x.shape[-1] == 4 else x))
    assert_answers(load(module), sample(), answer(module, sample()))


def test_a_branch_on_the_data_is_refused():
    assert "branch" in refusal(Custom(lambda m, x: m.last(m.first(x)) * (2 if x.sum() > 1e3 else 1)))


@pytest.mark.parametrize(
    "module, words",
    [
        (nn.Sequential(nn.Linear(4, 3), nn.Softmax(1), nn.Linear(3, 1)), "only the last layer"),
        (nn.Sequential(nn.Linear(4, 3), nn.Softmax(0)), "softmax over axis 0"),
        (Custom(lambda m, x: m.last(m.first(x)) + torch.randn_like(x[:, :2])), "random sampling"),
        (Custom(lambda m, x: m.last(functional.dropout(m.first(x), training=True))), "as in training"),
    ],
)
def test_refusals_name_the_cause(module, words):
    assert words in refusal(module)


def test_several_outputs_are_listed_and_the_unneeded_are_not_refused(tmp_path):
    module = randomised(Custom(lambda m, x: (m.last(h := m.first(x).tanh()), m.middle(h), h.tan())))
    path = exported(module, tmp_path, output_names=["action", "value", "odd"])
    action = module(torch.from_numpy(sample()))[0].detach().numpy()
    message = refusal(path, lambda names, count: sample(count))
    assert f"'action': 2 values, from {action.min():.4g} to {action.max():.4g}" in message
    assert "weights: first.weight, middle.weight" in message
    assert "'odd': the operator Tan" in message
    assert "no output 'critic'" in refusal(path, output="critic")
    network = load(path, output="action")
    assert_answers(network, sample(), action)
    assert network.output_names == ("action_0", "action_1")


@pytest.mark.parametrize(
    "outputs, decision",
    [
        (lambda z: (z.argmax(1), z.softmax(1)), Decision(("y0", "y1"))),
        (lambda z: z.argmin(1), Decision(("y0", "y1"), "lowest")),
        (lambda z: z.softmax(1)[:, 1], Decision(("0", "1"), "threshold")),
        (lambda z: ((p := z[:, :1].sigmoid()), (p > 0.75).long()), Decision(("0", "1"), "threshold", 0.75)),
        (lambda z: ((p := z[:, :1].sigmoid()), (p > 0.75).float()), Decision(("0", "1"), "threshold", 0.75)),
    ],
)
def test_a_label_is_a_decision_and_not_a_second_output(outputs, decision):
    assert load(Custom(lambda m, x: outputs(m.last(m.first(x).tanh())))).decision == decision


def test_a_chosen_action_is_not_taken_for_a_label_of_the_critic():
    module = Custom(lambda m, x: (m.last(h := m.first(x).tanh()).argmax(1), m.middle(h)[:, :1]))
    assert "several outputs" in refusal(module)
    one_layer = Custom(lambda m, x: ((z := m.first(x))[:, :3].argmax(1), z[:, 3:]))
    assert "several outputs" in refusal(one_layer)


def test_the_mean_of_a_distribution_does_not_need_its_spread():
    def policy(m, x):
        hidden = m.first(x).relu()
        return torch.distributions.Normal(m.last(hidden), m.middle(hidden)[:, :2].clamp(-20, 2).exp()).mean.tanh()

    module = randomised(Custom(policy))
    assert_answers(load(module), sample(), answer(module, sample()))


@pytest.mark.parametrize(
    "probabilities", [lambda z: torch.distributions.Categorical(logits=z).probs, lambda z: z.log_softmax(1).exp()]
)
def test_probabilities_by_way_of_their_logarithms(probabilities):
    module = randomised(Custom(lambda m, x: probabilities(m.last(m.first(x).tanh()))))
    assert_answers(load(module), sample(), answer(module, sample()))


@pytest.mark.parametrize("features", [lambda x: x[:, :3] - x[:, 3:], lambda x: x[:, -3:]])
def test_the_calibration_rows_give_the_size_of_the_input(features):
    module = Custom(lambda m, x: m.last(m.first(features(x)).tanh()))
    module.first, module.middle, module.last = nn.Linear(3, 5), None, nn.Linear(5, 2)
    rows = sample(6)
    model = qff.quantize(randomised(module), rows, bits=16, proof_effort=0)
    np.testing.assert_allclose(model.predict(rows), answer(module, rows), atol=0.02)


def assigning(m, x):
    y = m.first(x)
    y[:, 0] = y[:, 0].sigmoid()
    y[:, 3:] *= 2
    return y


def filling(m, x):
    y = torch.zeros(x.shape[0], 5)
    y[:, 1:3] = m.last(m.first(x).tanh())
    return y.flip(1)[:, 1:] + x


def masking(m, x):
    z = m.first(x)
    return torch.where(torch.tensor([True, False, False] * 2), z.tanh(), z).masked_fill(torch.arange(6) == 4, 3)


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("function", [assigning, filling, masking])
def test_part_of_a_tensor_may_be_assigned_or_masked(tmp_path, function, dynamo):
    module = randomised(Custom(function))
    assert_answers(load(exported(module, tmp_path, (3, 4), dynamo)), sample(), answer(module, sample()))


def test_a_switch_between_two_branches_is_refused_as_that():
    module = Custom(lambda m, x: torch.where(x[:, :1] > 0, m.first(x), m.middle(m.first(x))))
    assert "a comparison (greater) that switches" in refusal(module)


def test_a_module_that_the_tracer_cannot_follow_is_read_in_silence(capfd):
    module = randomised(Custom(lambda m, x: torch.diff(m.first(x))))
    assert_answers(load(module), sample(), answer(module, sample()))
    assert not capfd.readouterr().out


def shifting(m, x):
    m.kept[:, 2:] = m.kept[:, :2].clone()
    m.kept[:, :2] = x[:, :2]
    return m.first(m.kept)


def integrating(m, x):
    m.kept = m.kept + 0.001 * x
    return m.first(x + m.kept)


def differencing(m, x):
    change, m.previous = x - m.previous, x
    return m.first(change)


def stacking(m, x):
    m.frames.append(x)
    return m.first(m.frames[-3] + x)


def remembering(function):
    module = randomised(Custom(function))
    module.register_buffer("kept", torch.zeros(1, 4))
    module.previous, module.frames = 0, [0, 0]
    return module


@pytest.mark.parametrize("function", [shifting, integrating, differencing, stacking])
def test_a_module_that_keeps_values_between_calls_is_refused(function):
    module = remembering(function)
    assert "keeps values between calls" in refusal(module)
    assert not module.kept.any() and module.previous == 0


def test_a_buffer_may_serve_as_scratch_space():
    def through_the_buffer(m, x):
        m.kept[:, :2] = x[:, 2:]
        return m.first(m.kept + x)

    module = remembering(through_the_buffer)
    network = load(module)
    assert not module.kept.any()
    assert_answers(network, sample(), np.vstack([answer(module, row[None]) for row in sample()]))
