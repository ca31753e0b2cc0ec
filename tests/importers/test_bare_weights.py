"""Named arrays with no graph: .npz, .safetensors and state dicts."""

import sys
import zipfile
from collections import OrderedDict

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from qff import limits
from tests.importers.support import assert_answers, load, refusal, sample
from tests.importers.test_torch import answer, randomised, small

pytestmark = pytest.mark.filterwarnings("ignore")


def saved(state, folder, suffix=".pt"):
    path = folder / f"model{suffix}"
    if suffix == ".npz":
        np.savez(path, **state)
    else:
        (torch.save if suffix == ".pt" else save_file)(state, path)
    return path


def named(**parts):
    return randomised(nn.Sequential(OrderedDict(parts)))


@pytest.mark.parametrize("suffix", [".pt", ".safetensors", ".npz"])
def test_layer_10_follows_layer_9(tmp_path, suffix):
    hidden = [part for _ in range(11) for part in (nn.Linear(5, 5), nn.Tanh())]
    module = randomised(nn.Sequential(nn.Linear(4, 5, bias=False), nn.ReLU(), *hidden, nn.Linear(5, 2)))
    path = saved(dict(sorted(module.state_dict().items())), tmp_path, suffix)
    assert_answers(load(path, activations=["ReLU", *["tanh"] * 11, "linear"]), sample(), answer(module, sample()))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    "names",
    [
        "W1 b1 W2 b2",
        "arr_0 arr_1 arr_2 arr_3",
        "coefs_0 intercepts_0 coefs_1 intercepts_1",
        "layer9_weights layer9_biases layer10_weights layer10_biases",
        "dense/kernel:0 dense/bias:0 dense_1/kernel:0 dense_1/bias:0",
        "w_hidden b_hidden w_final b_final",
        "W b W2 b2",
        "layer0Weights layer0Bias layer1Weights layer1Bias",
        "hidden.W hidden.b action.W action.b",
    ],
)
def test_names_as_people_choose_them(tmp_path, names, transposed):
    module = small()
    arrays = [tensor.numpy().T if transposed else tensor.numpy() for tensor in module.state_dict().values()]
    path = saved(dict(zip(names.split(), arrays, strict=True)), tmp_path, ".npz")
    assert_answers(load(path, activations="tanh,linear"), sample(), answer(module, sample()))


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_float_widths(tmp_path, suffix, dtype):
    module = small().to(dtype)
    network = load(saved(module.state_dict(), tmp_path, suffix), activations="tanh,linear")
    assert_answers(network, sample(), answer(module.double(), sample()), 1e-12)


def test_activations_are_asked_for(tmp_path):
    path = saved(small().state_dict(), tmp_path)
    assert "give --activations one for each of the 2 layers (4-6-2)" in refusal(path)
    assert "--activations has 1 entries" in refusal(path, activations=["tanh"])
    assert "unknown activation 'tahn'" in refusal(path, activations="tahn,linear")


def test_square_layers_need_a_layout_unless_the_format_settles_it(tmp_path):
    module = randomised(nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)))
    state, expected = module.state_dict(), answer(module, sample())
    for suffix in (".npz", ".safetensors"):
        path = saved(state, tmp_path, suffix)
        assert "--layout" in refusal(path, activations="tanh,linear")
        assert_answers(load(path, activations="tanh,linear", layout="out-in"), sample(), expected)
    assert_answers(load(saved(state, tmp_path), activations="tanh,linear"), sample(), expected)
    path = saved({name: tensor.numpy().T for name, tensor in state.items()}, tmp_path, ".npz")
    assert_answers(load(path, activations="tanh,linear", layout="in-out"), sample(), expected)


def test_a_checkpoint_gives_its_model(tmp_path):
    module = small()
    optimizer = torch.optim.Adam(module.parameters())
    module(torch.ones(1, 4)).sum().backward()
    optimizer.step()
    state = {"epoch": 3, "loss": torch.tensor(0.1), "model": module.state_dict(), "opt": optimizer.state_dict()}
    assert_answers(load(saved(state, tmp_path), activations="tanh,linear"), sample(), answer(module, sample()))
    assert_answers(load(state, activations="tanh,linear"), sample(), answer(module, sample()))


def test_what_cannot_be_placed_is_named_and_output_picks_the_layers(tmp_path):
    module = small()
    parts = {"policy_net.0": module[0], "action_net": module[2], "value_net": nn.Linear(6, 1)}
    state = {f"{name}.{key}": tensor for name, part in parts.items() for key, tensor in part.state_dict().items()}
    assert "--output" in refusal(saved(state, tmp_path), activations="tanh,linear")
    path = saved(state | {"log_std": torch.zeros(2)}, tmp_path)
    assert "'log_std'" in refusal(path, activations="tanh,linear")
    network = load(path, activations="tanh,linear", output="policy_net,action_net")
    assert_answers(network, sample(), answer(module, sample()))


def test_a_normaliser_inside_the_chosen_part_is_not_dropped(tmp_path):
    state = {"actor": small().state_dict() | {"obs_mean": torch.ones(4)}, "critic": small().state_dict()}
    assert "'actor.obs_mean'" in refusal(saved(state, tmp_path), activations="tanh,linear", output="actor")


def test_an_order_that_names_and_shapes_leave_open_is_asked_for(tmp_path):
    module = named(encoder=nn.Linear(4, 2), squash=nn.Tanh(), decoder=nn.Linear(2, 4))
    path = saved(module.state_dict(), tmp_path)
    assert "more than one order" in refusal(path, activations="tanh,linear")
    assert_answers(load(path, activations="tanh,linear", output="encoder,decoder"), sample(), answer(module, sample()))


@pytest.mark.parametrize("output", [None, "1,5,8"])
def test_batch_normalisation_is_placed_by_its_index(tmp_path, output):
    first = (nn.BatchNorm1d(4), nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout())
    module = randomised(nn.Sequential(*first, nn.Linear(6, 6), nn.Tanh(), nn.BatchNorm1d(6), nn.Linear(6, 2)))
    network = load(saved(module.state_dict(), tmp_path), activations="relu,tanh,linear", output=output)
    assert_answers(network, sample(), answer(module, sample()))


def test_batch_normalisation_with_no_index_is_placed_by_the_user(tmp_path):
    first = {"fc1": nn.Linear(4, 6), "bn1": nn.BatchNorm1d(6, eps=0.1), "a": nn.ReLU()}
    module = named(**first, fc2=nn.Linear(6, 6), b=nn.Tanh(), bn2=nn.BatchNorm1d(6), out=nn.Linear(6, 2))
    path = saved(module.state_dict(), tmp_path)
    assert "write bn+relu or relu+bn" in refusal(path, activations="relu,tanh,linear")
    assert_answers(load(path, activations="bn:0.1+relu,tanh+bn,linear"), sample(), answer(module, sample()))


@pytest.mark.parametrize(
    "part, words",
    [(nn.LayerNorm(6), "layer normalisation"), (nn.Conv1d(6, 6, 1), "convolution"), (nn.GRU(6, 6), "recurrence")],
)
def test_other_layers_are_refused_by_name(tmp_path, part, words):
    state = nn.Sequential(nn.Linear(4, 6), part, nn.Linear(6, 2)).state_dict()
    assert words in refusal(saved(state, tmp_path), activations="relu,linear")


def test_integer_and_nan_weights(tmp_path):
    assert "already quantized" in refusal(saved({"W0": np.ones((2, 3), np.int8)}, tmp_path, ".npz"))
    path = saved({"W0": np.full((2, 3), np.nan), "b0": np.ones(2)}, tmp_path, ".npz")
    assert "NaN" in refusal(path, activations="linear")


class Marker:
    """Unpickling it would make a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_checkpoint_may_hold_numpy_values(tmp_path, is_zip):
    module, mean, path = named(first=nn.Linear(4, 3)), np.arange(4.0), tmp_path / "model.pt"
    state = {"model": module.state_dict(), "reward": np.float32(3), "frame": np.int64(9), "losses": np.ones((2, 3)).T}
    state["task"] = np.str_("hover")
    torch.save(state, path, _use_new_zipfile_serialization=is_zip)
    assert_answers(load(path, activations="linear"), sample(), answer(module, sample()))
    torch.save(state | {"obs_mean": mean}, path)
    assert "'obs_mean'" in refusal(path, activations="linear")
    assert_answers(load(path, activations="linear", input_mean=mean), sample() + mean, answer(module, sample()))
    torch.save(state | {"notes": np.array([{}])}, path)
    assert "not plain numbers" in refusal(path, activations="linear")


def test_no_pickle_is_run(tmp_path):
    marker = Marker(tmp_path / "ran")
    assert "state_dict()" in refusal(saved({"0.weight": marker}, tmp_path))
    assert "state_dict()" in refusal(saved(small(), tmp_path))
    assert "pickle" in refusal(saved({"W0": np.array([marker])}, tmp_path, ".npz"))
    torch.jit.script(small()).save(tmp_path / "script.pt")
    assert "TorchScript" in refusal(tmp_path / "script.pt")
    assert not marker.path.exists()


def test_sizes_are_checked_before_unpacking(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "claim.npz", "w") as archive, archive.open("W0.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    assert "too many bytes" in refusal(tmp_path / "claim.npz")
    monkeypatch.setattr(limits, "MAX_MODEL_BYTES", 10_000)
    np.savez_compressed(tmp_path / "packed.npz", W0=np.zeros((100, 100)))
    assert "unpacked" in refusal(tmp_path / "packed.npz")


def test_a_missing_reader_gives_its_command(tmp_path, monkeypatch):
    path = saved(small().state_dict(), tmp_path, ".safetensors")
    monkeypatch.setitem(sys.modules, "safetensors", None)
    assert "python -m pip install safetensors" in refusal(path)


@pytest.mark.parametrize("output", [None, "net"])
@pytest.mark.parametrize("name", ["mean_acc", "max_step", "step_size", "step", "loss_scale", "obs_log_std", "count"])
def test_no_buffer_is_passed_over_for_its_name(tmp_path, name, output):
    state = named(net=small()).state_dict() | {name: torch.ones(4)}
    assert repr(name) in refusal(saved(state, tmp_path), activations="tanh,linear", output=output)


@pytest.mark.parametrize("extra", [{"mean_acc": torch.ones(4)}, {"max_step": torch.tensor(2.0)}, {"mean": [0.5] * 4}])
def test_nor_is_an_array_beside_the_model_in_a_checkpoint(tmp_path, extra):
    path = saved({"model": small().state_dict(), "val_loss": torch.ones(3)} | extra, tmp_path)
    assert f"holds {next(iter(extra))!r}, which" in refusal(path, activations="tanh,linear", output="model")


def test_an_array_is_accounted_for_by_an_option_or_left_out_by_name(tmp_path):
    module, mean, variance = named(net=small()), torch.arange(1.0, 5), torch.arange(2.0, 6)
    path = saved(module.state_dict() | {"rms.mean": mean, "rms.var": variance, "rms.count": torch.ones(1)}, tmp_path)
    assert "'rms.var'" in refusal(path, activations="tanh,linear", input_mean=mean)
    network = load(path, activations="tanh,linear", input_mean=mean, input_std=variance.sqrt())
    assert_answers(network, sample(), answer(module, ((torch.from_numpy(sample()) - mean) / variance.sqrt()).numpy()))
    assert_answers(load(path, activations="tanh,linear", output="-rms"), sample(), answer(module, sample()))


@pytest.mark.parametrize(
    "part, words",
    [
        (nn.GRU(6, 6), "recurrence"),
        (nn.LayerNorm(6), "layer normalisation"),
        (nn.BatchNorm1d(6), "batch normalisation"),
    ],
)
def test_naming_layers_does_not_drop_what_lies_between_them(tmp_path, part, words):
    module = named(body=nn.Linear(4, 6), core=part, actor=nn.Linear(6, 2), critic=nn.Linear(6, 1))
    assert words in refusal(saved(module.state_dict(), tmp_path), activations="relu,linear", output="body,actor")


def test_a_layer_skipped_in_a_sequential_is_refused(tmp_path):
    state = nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 6), nn.Linear(6, 2)).state_dict()
    assert "leaves out the layer '1'" in refusal(saved(state, tmp_path), activations="relu,linear", output="0,2")


def test_a_batch_normalisation_goes_where_it_is_listed(tmp_path):
    module = named(norm=nn.BatchNorm1d(4), body=nn.Linear(4, 4), squash=nn.Tanh(), actor=nn.Linear(4, 2))
    critic = named(critic=nn.Sequential(nn.Linear(4, 3), nn.LayerNorm(3)))
    path = saved(module.state_dict() | critic.state_dict(), tmp_path)
    network = load(path, activations="tanh,linear", output="norm,body,actor")
    assert_answers(network, sample(), answer(module, sample()))


@pytest.mark.parametrize(
    "output", [None, "0,2", "0.parametrizations.original,2", "0.parametrizations.original1,2", "0.orig,2"]
)
@pytest.mark.parametrize(
    "change", [nn.utils.parametrizations.weight_norm, nn.utils.parametrizations.orthogonal, nn.utils.spectral_norm]
)
def test_weights_that_code_computes_are_refused(tmp_path, change, output):
    module = small()
    change(module[0])
    message = refusal(saved(module.state_dict(), tmp_path), activations="tanh,linear", output=output)
    assert "what they are computed from" in message or "no layer is named" in message


@pytest.mark.parametrize("number", [float, np.float32])
def test_a_normaliser_of_single_numbers_is_not_passed_over(number, tmp_path):
    layer, path = torch.nn.Linear(3, 2), tmp_path / "policy.pth"
    scalars = {"obs_mean": number(2), "obs_std": number(4), "mean_reward": number(9), "action_std": number(0.5)}
    torch.save({"model": torch.nn.Sequential(layer).state_dict(), **scalars}, path)
    assert "'obs_mean', 'obs_std', which qff cannot place" in refusal(path, activations="linear")
    network = load(path, activations="linear", input_mean=2, input_std=4)
    assert network.predict([6, 6, 6]) == pytest.approx(layer(torch.ones(3)).detach().numpy(), abs=1e-6)
