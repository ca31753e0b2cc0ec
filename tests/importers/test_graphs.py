"""What the fold makes of graphs: the right function, in few layers."""

import click
import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

from qff.cli.options import import_options
from qff.errors import QffError
from qff.importers import load_network
from qff.network import Decision
from qff.network.view import CONSTANTS, STATE
from tests.importers.random_torch import Wired
from tests.importers.support import assert_answers, assert_sound, load, outline, refusal, sample
from tests.importers.test_torch import Custom, answer, exported, randomised

pytestmark = pytest.mark.filterwarnings("ignore")
LSTM_STEP = ["Dense sigmoid", "Dense tanh", "Product", "Sum tanh", "Product"]
GRU_STEP = ["Dense sigmoid", "Dense", "Dense", "Product tanh", "Product"]


def checked(module, shape, folder, dynamo=False, **settings):
    module, rows = randomised(module), sample(int(np.prod(shape)), 16)
    network = load(exported(module, folder, (1, *shape), dynamo, **settings))
    assert_answers(network, rows, answer(module, rows.reshape(-1, *shape)), 1e-4)
    assert_sound(network)
    return network


def then_dense(width, *parts):
    return nn.Sequential(*parts, nn.Flatten(), nn.Linear(width, 2))


def last_step(layer):
    return Wired(lambda x, f: f(x)[0][:, -1], layer)


def stepped(cell):
    """A loop in Python, which the exporters write out."""

    def run(x, cell, last):
        zeros = 0 * x[:, 0, :1] + torch.zeros(cell.hidden_size)
        state = (zeros, zeros) if isinstance(cell, nn.LSTMCell) else zeros
        for step in x.unbind(1):
            state = cell(step, state)
        return last(state[0] if isinstance(cell, nn.LSTMCell) else state)

    return Wired(run, cell, nn.Linear(cell.hidden_size, 2))


@pytest.mark.parametrize(
    "module, shape, layers",
    [
        (then_dense(24, nn.BatchNorm1d(2), nn.Conv1d(2, 3, 3, padding=1), nn.ReLU()), (2, 8), ["Dense relu"]),
        (then_dense(24, nn.Conv1d(4, 4, 3, groups=2), nn.ReLU()), (4, 8), ["Dense relu", "Dense relu"]),
        (then_dense(24, nn.Conv1d(2, 4, 3, groups=2), nn.ReLU()), (2, 8), ["Sum relu"]),
        (then_dense(9, nn.Conv1d(2, 3, 3), nn.MaxPool1d(2), nn.ReLU()), (2, 8), ["Dense relu", "Maximum"]),
        (then_dense(3, nn.Conv2d(2, 3, 2), nn.Tanh(), nn.AdaptiveAvgPool2d(1)), (2, 4, 5), ["Dense tanh", "Sum"]),
        (then_dense(6, nn.Linear(4, 6), nn.LayerNorm(6)), (4,), ["Dense", "Normalise"]),
        (then_dense(4, Wired(lambda x, f: (x + f(x)).relu(), nn.Linear(4, 4))), (4,), ["Dense relu"]),
        (then_dense(4, Wired(lambda x, f: x + f(x).tanh(), nn.Linear(4, 4))), (4,), ["Dense tanh", "Sum"]),
        (then_dense(4, Wired(lambda x: x.clamp(-1, 2))), (4,), ["Sum clip"]),
        (
            then_dense(
                18, Wired(lambda x, f, g: (f(x) + g(x[..., 2:])).relu(), nn.Conv1d(2, 3, 3), nn.Conv1d(2, 3, 1))
            ),
            (2, 8),
            ["Dense relu"],
        ),
    ],
)
def test_what_shares_a_layer(tmp_path, module, shape, layers):
    assert outline(checked(module, shape, tmp_path)) == [*layers, "Dense"]


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("kind, step", [(nn.LSTM, LSTM_STEP), (nn.GRU, GRU_STEP), (nn.RNN, ["Dense tanh"])])
def test_a_window_is_a_loop_that_stores_its_weights_once(tmp_path, kind, step, dynamo):
    network = checked(then_dense(4, last_step(kind(3, 4, 2, batch_first=True))), (6, 3), tmp_path, dynamo)
    looped = [network.layers[index] for loop in network.loops for index in loop]
    assert len(network.loops) == 2
    assert {layer.view.positions for layer in looped} <= {5, 6}  # The exporter may simplify the first step.
    if not dynamo or kind is not nn.RNN:
        assert sorted(outline(network)) == sorted([*step, *step, "Dense"])
        assert CONSTANTS in looped[0].view.source[0]


@pytest.mark.parametrize("kind, step", [(nn.LSTMCell, LSTM_STEP), (nn.GRUCell, GRU_STEP)])
def test_a_loop_that_the_exporter_wrote_out_is_found(tmp_path, kind, step):
    network = checked(stepped(kind(3, 4)), (20, 3), tmp_path)
    (loop,) = network.loops
    assert network.layers[loop.start].view.positions >= 19
    assert len(network.layers) <= 2 * len(step) + 1


class Stepping(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.cell, self.last = cell, nn.Linear(4, 2)

    def forward(self, x, h, c=None):
        if isinstance(self.cell, nn.RNNBase):
            y, state = self.cell(x[None], h if c is None else (h, c))
            return self.last(y[0]), state
        state = self.cell(x, h if c is None else (h, c))
        return self.last(state if c is None else state[0]), state


def sequence_answers(module, sequences, shapes):
    state, answers = [torch.zeros(*shape[:-2], len(sequences), shape[-1]) for shape in shapes], []
    for step in torch.from_numpy(sequences).unbind(1):
        y, state = module(step, *state)
        state = state if isinstance(state, tuple) else [state]
        answers.append(y.detach().numpy())
    return np.stack(answers, 1)


@pytest.mark.parametrize("dynamo, batch", [(False, 1), (False, 2), (True, 1)])
@pytest.mark.parametrize(
    "kind, step", [(nn.LSTM, LSTM_STEP), (nn.GRU, GRU_STEP), (nn.LSTMCell, LSTM_STEP), (nn.GRUCell, GRU_STEP)]
)
def test_one_step_at_a_time(tmp_path, kind, step, dynamo, batch):
    module, names = randomised(Stepping(kind(3, 4))), ["h", "c"][: 1 + (step is LSTM_STEP)]
    shapes = [(1, batch, 4) if issubclass(kind, nn.RNNBase) else (batch, 4)] * len(names)
    examples, state = tuple(map(torch.zeros, [(batch, 3), *shapes])), {name: f"next_{name}" for name in names}
    ends = {"input_names": ["x", *state], "output_names": ["action", *state.values()]}
    torch.onnx.export(module, examples, path := tmp_path / "model.onnx", dynamo=dynamo, verbose=False, **ends)
    network, sequences = load(path, state=state), sample(3, 40).reshape(4, 10, 3)
    np.testing.assert_allclose(network.predict(sequences), sequence_answers(module, sequences, shapes), atol=1e-5)
    assert (network.inputs, network.states, network.output_names) == (3, 4 * len(names), ("action_0", "action_1"))
    assert sorted(outline(network)) == sorted([*step, "Dense"])
    assert any(STATE in layer.view.source for layer in network.layers)
    assert_sound(network)


def test_a_gru_as_an_old_exporter_miswrote_it_is_refused(tmp_path):
    module, examples = randomised(Stepping(nn.GRU(3, 4))), (torch.zeros(1, 3), torch.zeros(1, 1, 4))
    torch.onnx.export(module, examples, path := tmp_path / "model.onnx", dynamo=False)
    model = onnx.load(path)
    (gru,) = (node for node in model.graph.node if node.op_type == "GRU")
    gru.attribute.remove(next(each for each in gru.attribute if each.name == "linear_before_reset"))
    onnx.save(model, path)
    assert "upgrade onnxscript and export the model again" in refusal(path)


def test_a_live_module_with_state():
    module, sequences = randomised(Stepping(nn.GRU(3, 4, 2))), sample(3, 40).reshape(4, 10, 3)
    shapes = {"input_shape": [(1, 3), (2, 1, 4)]}
    network = load(module, state={"h": "output_1"}, **shapes)
    np.testing.assert_allclose(network.predict(sequences), sequence_answers(module, sequences, [(2, 1, 4)]), atol=1e-5)
    assert "no input 'hidden'; it has 'x', 'h'" in refusal(module, state={"hidden": "output_1"}, **shapes)
    assert "no output 'next'" in refusal(module, state={"h": "next"}, **shapes)
    assert "has the shape (2, 1, 4), and the output paired with it (1, 2)" in refusal(
        module, state={"h": "output_0"}, **shapes
    )
    assert "must leave" in refusal(module, state={"h": "output_1", "x": "output_0"}, **shapes)


class History(nn.Module):
    def __init__(self):
        super().__init__()
        self.policy = nn.Linear(8, 2)

    def forward(self, frame, past):
        action = self.policy(torch.cat([frame, past], 1)).clamp(-1, 1)
        return action, torch.cat([past[:, 2:4], frame, action], 1)


@pytest.mark.parametrize("mean", [0, 3])
def test_past_frames_and_actions_as_state(mean):
    module, sequences = randomised(History()), sample(2, 40).reshape(4, 10, 2)
    network = load(module, input_shape=[(1, 2), (1, 6)], state={"past": "output_1"}, input_mean=mean)
    expected = sequence_answers(module, sequences, [(1, 6)])
    np.testing.assert_allclose(network.predict(sequences.astype(float) + mean), expected, atol=1e-5)
    assert len(network.layers) == 2 + bool(mean)


def test_a_live_module_is_asked_for_the_shape_of_its_input():
    module, rows = randomised(then_dense(9, nn.Conv1d(1, 3, 2), nn.Tanh())), sample()
    assert "input_shape=" in refusal(module)
    assert "input_shape=" in refusal(nn.GRU(4, 3))
    assert "does not run on input_shape" in refusal(module, input_shape=(1, 4, 1))
    assert "takes a shape" in refusal(module, input_shape=4)
    assert_answers(load(module, input_shape=(1, 1, 4)), rows, answer(module, rows[:, None]))
    assert_answers(load_network(module, row_shape=(1, 4)), rows, answer(module, rows[:, None]))


@pytest.mark.parametrize("batch_first", [False, True])
def test_the_batch_may_be_left_free_but_not_the_length_of_a_window(tmp_path, batch_first):
    module = randomised(Wired(lambda x, f: f(x)[1][0], nn.GRU(3, 4, batch_first=batch_first)))
    shape, steps = ((1, 5, 3), 1) if batch_first else ((5, 1, 3), 0)

    def with_free(axis):
        return exported(module, tmp_path, shape, input_names=["x"], dynamic_axes={"x": [axis]})

    assert "the length of the input 'x' is not fixed" in refusal(with_free(steps))
    expected = [answer(module, row.reshape(shape)) for row in sample(15)]
    assert_answers(load(with_free(1 - steps)), sample(15), expected)


def test_a_recurrence_that_is_too_long_is_refused(tmp_path):
    module = last_step(nn.LSTM(1, 256, batch_first=True)).eval()
    assert "too many weights" in refusal(exported(module, tmp_path, (1, 200, 1)))


def test_positions_and_channels_that_nothing_reads_are_dropped(tmp_path):
    causal = [nn.ConstantPad1d((4, 0), 0), nn.Conv1d(3, 5, 3, dilation=2), nn.ReLU(), Wired(lambda x: x[:, :4, -1])]
    network = checked(then_dense(4, nn.Conv1d(2, 3, 2), nn.ReLU(), *causal), (2, 32), tmp_path)
    assert [(layer.view.positions, layer.neurons) for layer in network.layers] == [(3, 3), (1, 4), (1, 2)]


def test_padding_holds_what_the_normaliser_turns_into_zero(tmp_path):
    module, rows = randomised(then_dense(24, nn.Conv1d(2, 3, 3, padding=1), nn.ReLU())), sample(16)
    path = exported(module, tmp_path, (1, 2, 8))
    for mean, layers in [(np.repeat([5.0, -7.0], 8), 2), (np.arange(16.0), 3)]:
        network = load(path, input_mean=mean, input_std=2)
        assert_answers(network, 2 * rows.astype(float) + mean, answer(module, rows.reshape(-1, 2, 8)))
        assert len(network.layers) == layers
    assert load(path, input_mean=np.repeat([5.0, -7.0], 8)).constants.tolist() == [5, -7]


@pytest.mark.parametrize("gain", [0.0, -1.0])
@pytest.mark.parametrize(
    "reader", [lambda: nn.Conv1d(2, 2, 3, padding=1), lambda: nn.MaxPool1d(3, 1, 1), lambda: Wired(lambda x: x * x)]
)
def test_a_gain_that_cannot_pass_through_its_reader(tmp_path, gain, reader):
    scaling = Wired(lambda x: x.tanh() * torch.tensor([[gain], [2.0]]) + 0.5)
    checked(then_dense(16, scaling, reader()), (2, 8), tmp_path)


def by_hand(x, norm):
    deviations = x - x.mean(-1, keepdim=True)
    return deviations / (deviations.square().mean(-1, keepdim=True) + 0.1).sqrt() * norm.weight + norm.bias


def from_moments(x):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * (((x * x).mean(-1, keepdim=True) - mean * mean).relu() + 0.1).rsqrt()


def spread_over_a_sum(x, norm):
    mean = x.mean(-1, keepdim=True)
    inverse = (((x - mean) ** 2).mean(-1, keepdim=True) + 0.1).rsqrt() * norm.weight
    return x * inverse + (norm.bias - mean * inverse)


@pytest.mark.parametrize("shape", [(4,), (3, 4)])
@pytest.mark.parametrize(
    "norm, settings, centred",
    [
        (nn.LayerNorm(6), {"opset_version": 13}, True),
        (Wired(from_moments), {}, True),
        (Wired(by_hand, nn.LayerNorm(6)), {}, True),
        (Wired(spread_over_a_sum, nn.LayerNorm(6)), {}, True),
        (Wired(lambda x: (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True) + 0.1).sqrt()), {}, True),
        (Wired(lambda x: x * (x.pow(2).sum(-1, keepdim=True) + 1) ** -0.5), {}, False),
        (nn.RMSNorm(6, 0.1), {"dynamo": True}, False),
        (nn.RMSNorm(6, 0.1), {"dynamo": True, "opset_version": 23}, False),
    ],
)
def test_normalisation_that_is_spelled_out(tmp_path, shape, norm, settings, centred):
    network = checked(then_dense(6 * int(np.prod(shape[:-1])), nn.Linear(4, 6), norm), shape, tmp_path, **settings)
    assert outline(network) == ["Dense", "Normalise", "Dense"]
    assert network.layers[1].operation.centred == centred


@pytest.mark.parametrize(
    "formula",
    [
        lambda z: z / (z.square().mean(1, keepdim=True).sqrt() + 0.1),
        lambda z: (z + 1) / (z.square().mean(1, keepdim=True) + 0.1).sqrt(),
        lambda z: z.flip(1) / (z.square().mean(1, keepdim=True) + 0.1).sqrt(),
        lambda z: z / (z[:, :3].square().mean(1, keepdim=True) + 0.1).sqrt(),
        lambda z: z / (z.var(1, keepdim=True) + 0.1).sqrt(),
        lambda z: (z - z.mean(1, True)) / (z.square().mean(1, True) - 0.5 * z.mean(1, True) ** 2 + 0.1).sqrt(),
        lambda z: z * (z.square().mean(1, keepdim=True) + 0.1).sqrt(),
    ],
)
def test_near_misses_are_not_taken_for_a_normalisation(formula):
    module = randomised(Custom(lambda m, x: m.last(formula(m.first(x)))))
    network = load(module)
    assert "Normalise" not in outline(network)
    assert_answers(network, sample(), answer(module, sample()), 1e-4)


def test_one_normalisation_straight_after_another(tmp_path):
    twice = Wired(lambda x, norm: by_hand(spread_over_a_sum(x, norm), norm), nn.LayerNorm(4))
    assert outline(checked(then_dense(4, twice), (4,), tmp_path)) == ["Normalise", "Sum", "Normalise", "Dense"]


def test_outputs_that_are_read_or_windowed_or_inputs_are_copied(tmp_path):
    def outputs(x, first, second):
        hidden = first(x).tanh()
        return torch.cat([x[:, 0], hidden.flatten(1), (y := second(hidden.flatten(1))), y.sigmoid()], 1)

    network = checked(Wired(outputs, nn.Conv1d(2, 3, 3), nn.Linear(9, 2)), (2, 5), tmp_path)
    assert outline(network) == ["Dense tanh", "Dense", "Sum", "Sum sigmoid"]


def test_the_decision_is_about_the_one_softmax_among_several_outputs(tmp_path):
    module = randomised(Custom(lambda m, x: (m.middle(h := m.first(x).relu()).tanh(), m.last(h).softmax(1))))
    path, both = exported(module, tmp_path, output_names=["torque", "mode"]), {"output": "torque,mode"}
    network = load(path, **both)
    assert_answers(network, sample(), torch.cat(module(torch.from_numpy(sample())), 1).detach())
    assert network.decision == Decision(("mode_0", "mode_1"), first=6)
    assert load(path, classes="hover,land", **both).decision == Decision(("hover", "land"), first=6)
    assert load(path, output_scale=[1] * 7 + [5], **both).decision is None


def test_an_image_of_96_by_96_fits_and_much_more_is_refused(tmp_path):
    parts = [nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.AdaptiveAvgPool2d(1)]
    module = then_dense(8, *parts)
    checked(module, (3, 96, 96), tmp_path)
    checked(then_dense(2, nn.Conv2d(1, 2, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1)), (1, 96, 96), tmp_path)
    assert "too many inputs" in refusal(exported(module, tmp_path, (1, 3, 128, 128)))
    wide = then_dense(8, nn.Conv2d(3, 8, 15, padding=7), nn.AdaptiveAvgPool2d(1))
    assert "too many values in a layer's windows" in refusal(exported(wide, tmp_path, (1, 3, 96, 96)))


@pytest.mark.parametrize(
    "part, words",
    [
        (nn.ConvTranspose1d(2, 2, 2), "convolution or pooling (ConvTranspose)"),
        (nn.Sequential(nn.Unflatten(2, (2, 2, 2)), nn.Conv3d(2, 2, 2)), "along 3 axes"),
        (nn.InstanceNorm1d(2), "InstanceNormalization"),
        (nn.Upsample(scale_factor=2, mode="linear"), "linear upsampling"),
        (Wired(lambda x: x / x.erf().sum(1, keepdim=True)), "made of erf"),
        (Wired(lambda x: x @ x.transpose(1, 2)), "attention"),
        (Wired(lambda x: functional.conv1d(x, x)), "depend on the model's input"),
    ],
)
def test_refusals_name_the_cause(tmp_path, part, words):
    assert words in refusal(exported(part.eval(), tmp_path, (1, 2, 8)))


def test_state_on_the_command_line():
    @click.command()
    @import_options
    def command(state, **_):
        return state

    def parsed(*arguments):
        return command.main(arguments, standalone_mode=False)

    assert parsed("--state", "h_in=h_out", "--state", " c_in = c_out") == {"h_in": "h_out", "c_in": "c_out"}
    with pytest.raises(QffError, match="--state takes INPUT=OUTPUT, not 'h_in'"):
        parsed("--state", "h_in")
    with pytest.raises(QffError, match="--state is given twice for h"):
        parsed("--state", "h=a", "--state", "h=b")


def test_options_that_a_model_has_no_use_for(tmp_path):
    np.savez(path := tmp_path / "bare.npz", W0=np.ones((2, 3)), b0=np.ones(2))
    assert "no such graph" in refusal(path, activations="relu", state={"h": "g"})
    assert "live PyTorch module" in refusal(path, activations="relu", input_shape=(1, 3))
