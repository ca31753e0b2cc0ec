"""Agents laid out as Stable-Baselines3 saves them, against its ``predict`` written out in PyTorch."""

import base64
import functools
import io
import json
import os
import pickle
import sys
import types
import zipfile
from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn

from qff.errors import QffError
from qff.importers.readers import inert_pickle
from tests.importers.support import assert_answers, assert_labels, load, refusal, sample
from tests.importers.test_torch import answer, randomised

LOW, HIGH = np.float32([-0.123456789, 0, -2]), np.float32([0.7654321, 1e-1, 5])
PPO = "stable_baselines3.common.policies.ActorCriticPolicy"
SAC = "stable_baselines3.sac.policies.SACPolicy"
TD3 = "stable_baselines3.td3.policies.TD3Policy"
DQN = "stable_baselines3.dqn.policies.DQNPolicy"


@pytest.fixture(autouse=True)
def forget_made_up_modules():
    yield
    for name in [name for name, module in sys.modules.items() if vars(module).get("is_made_up")]:
        del sys.modules[name]


def named(dotted):
    """A class that pickle can find under this name."""
    *path, name = dotted.split(".")
    for depth in range(len(path)):
        module = types.ModuleType(".".join(path[: depth + 1]))
        module.is_made_up = True
        module = sys.modules.setdefault(module.__name__, module)
    return vars(module).setdefault(name, type(name, (), {"__module__": module.__name__}))


def space(kind, **fields):
    made = named(f"gymnasium.spaces.{kind.lower()}.{kind}")()
    vars(made).update(fields)
    return made


def box(low, high=None):
    return space("Box", dtype=low.dtype, _shape=low.shape, low=low, high=low + 1 if high is None else high)


def entry(value, protocol):
    try:
        return json.loads(json.dumps(value))
    except TypeError:
        # As under np.set_printoptions(precision=1).
        printed = {"low": "[-0.1  0.  -2. ]", "high": "[0.8 0.1 5. ]"}
        return {":serialized:": base64.b64encode(pickle.dumps(value, protocol)).decode(), **printed}


def saved(folder, policy, modules, protocol=5, **data):
    defaults = {"observation_space": box(np.zeros(4)), "action_space": box(LOW, HIGH), "policy_kwargs": {}}
    data = {"policy_class": named(policy), "use_sde": False, "_last_original_obs": None} | defaults | data
    state, weights = OrderedDict(), io.BytesIO()
    for name, module in modules.items():
        module.state_dict(destination=state, prefix=f"{name}.")
    torch.save(state, weights)
    with zipfile.ZipFile(folder / "agent.zip", "w") as archive:
        archive.writestr("data", json.dumps({name: entry(value, protocol) for name, value in data.items()}))
        archive.writestr("policy.pth", weights.getvalue())
    return folder / "agent.zip"


def mlp(activation):
    return randomised(nn.Sequential(nn.Linear(4, 6), activation(), nn.Linear(6, 5), activation(), nn.Linear(5, 3)))


def actor_critic(net):
    return {"mlp_extractor.policy_net": net[:4], "action_net": net[4], "value_net": nn.Linear(5, 1)}


def unscaled(actions):
    return LOW + (actions + 1) / 2 * (HIGH - LOW)


@pytest.mark.parametrize("protocol", [4, 5])
def test_ppo_is_clipped_to_the_exact_limits(tmp_path, protocol):
    net = mlp(nn.Tanh)
    network = load(saved(tmp_path, PPO, actor_critic(net), protocol))
    assert_answers(network, sample(), answer(net, sample()).clip(LOW, HIGH))
    assert (network.output_map.low.tolist(), network.output_map.high.tolist()) == (LOW.tolist(), HIGH.tolist())


@pytest.mark.parametrize("activation", [nn.ReLU, nn.LeakyReLU, nn.CELU, nn.SELU, nn.GELU, nn.Hardsigmoid, nn.Identity])
def test_the_activation_is_the_agents(tmp_path, activation):
    net = mlp(activation)
    path = saved(tmp_path, PPO, actor_critic(net), policy_kwargs={"activation_fn": activation, "net_arch": [6, 5]})
    assert_answers(load(path), sample(), answer(net, sample()).clip(LOW, HIGH))


def test_ppo_squashes_with_gsde_and_may_share_layers(tmp_path):
    net = mlp(nn.Tanh)
    modules = {
        "action_net": net[4],
        "mlp_extractor.policy_net": nn.Sequential(net[2]),
        "mlp_extractor.shared_net": net[:2],
    }
    path = saved(tmp_path, PPO, modules, policy_kwargs={"squash_output": True}, use_sde=True)
    assert_answers(load(path), sample(), unscaled(np.tanh(answer(net, sample()))))


@pytest.mark.parametrize(
    "settings, reach",
    [
        ({}, np.inf),
        ({"use_sde": True}, 2),
        ({"use_sde": True, "clip_mean": 0.5}, 0.5),
        ({"use_sde": True, "clip_mean": 0}, np.inf),
    ],
)
def test_sac_clips_its_mean_only_with_gsde(tmp_path, settings, reach):
    net, rows = mlp(nn.ReLU), 3 * sample()
    mean = nn.Sequential(net[4]) if reach < np.inf else net[4]
    modules = {"actor.latent_pi": net[:4], "actor.mu": mean, "actor.log_std": nn.Linear(5, 3), "critic.qf0": net}
    path = saved(tmp_path, SAC, modules, policy_kwargs=settings, _last_original_obs=np.zeros(4))
    assert_answers(load(path), rows, unscaled(np.tanh(answer(net, rows).clip(-reach, reach))))


def test_td3_runs_its_actor_on_the_parts_of_a_dict_in_their_order(tmp_path):
    net = mlp(nn.ReLU)
    parts = space("Dict", spaces=OrderedDict(rate=box(np.zeros((1, 3))), height=box(np.zeros(1))))
    network = load(saved(tmp_path, TD3, {"actor_target.mu": mlp(nn.Tanh), "actor.mu": net}, observation_space=parts))
    assert_answers(network, sample(), unscaled(np.tanh(answer(net, sample()))))
    assert network.input_names == ("rate_0", "rate_1", "rate_2", "height")


def test_dqn_chooses_the_highest_value(tmp_path):
    net, rows = mlp(nn.ReLU), 5 * sample()
    net[4].bias.data -= torch.from_numpy(answer(net, rows).mean(axis=0))
    network = load(saved(tmp_path, DQN, {"q_net.q_net": net}, action_space=space("Discrete", n=np.int64(3))))
    assert_answers(network, rows, answer(net, rows))
    assert_labels(network, rows, answer(net, rows).argmax(axis=1))


def test_a_normaliser_is_mentioned_and_is_asked_for_where_the_file_shows_one(tmp_path, caplog):
    net = mlp(nn.Tanh)
    load(saved(tmp_path, PPO, actor_critic(net)))
    assert "VecNormalize is not in this file" in caplog.text
    assert "--input-mean" in caplog.text
    caplog.clear()
    path = saved(tmp_path, PPO, actor_critic(net), _last_original_obs=np.zeros(4))
    assert "was trained with a VecNormalize" in refusal(path)
    expected = answer(net, ((sample() - 1) / 2).clip(-1, 1)).clip(LOW, HIGH)
    assert_answers(load(path, input_mean=1, input_std=2, input_clip=(-1, 1)), sample(), expected)
    assert not caplog.text


@pytest.mark.parametrize(
    "data, words",
    [
        (lambda: {"policy_class": named("my_robot.Policy")}, "policy 'my_robot.Policy'"),
        (lambda: {"policy_kwargs": {"activation_fn": named("my_robot.ReLU")}}, "activation 'my_robot.ReLU'"),
        (lambda: {"policy_kwargs": {"activation_fn": functools.partial(nn.ELU, 2)}}, "'functools.partial'"),
        (lambda: {"policy_kwargs": {"features_extractor_class": named("my_robot.Scale")}}, "features extractor"),
        (lambda: {"policy_kwargs": {"gain": 2}}, "'gain'"),
        (lambda: {"policy_kwargs": {"squash_output": True}}, "squash_output without use_sde"),
        (lambda: {"observation_space": space("Discrete", n=4)}, "a Discrete observation"),
        (lambda: {"observation_space": box(np.zeros((1, 2, 2), np.uint8))}, "an image"),
        (lambda: {"action_space": space("MultiDiscrete", nvec=np.array([1, 2]))}, "a MultiDiscrete action"),
        (lambda: {"action_space": box(np.zeros(2))}, "3 outputs, and its action space 2"),
        (lambda: {"action_space": None}, "without its action_space"),
    ],
)
def test_refusals_name_the_cause(tmp_path, data, words):
    assert words in refusal(saved(tmp_path, PPO, actor_critic(mlp(nn.Tanh)), **data()))


def test_a_tensor_that_is_not_accounted_for_is_refused(tmp_path):
    modules = actor_critic(mlp(nn.Tanh)) | {"features_extractor.norm": nn.LayerNorm(4)}
    assert "'features_extractor.norm.weight'" in refusal(saved(tmp_path, PPO, modules))


def test_another_zip_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "models.zip", "w") as archive:
        archive.writestr("model.onnx", "")
    assert "unpack this one" in refusal(tmp_path / "models.zip")


def test_nothing_in_a_pickle_is_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    net = mlp(nn.Tanh)
    path = saved(tmp_path, PPO, actor_critic(net), policy_kwargs={"optimizer_class": MakesAFolder()})
    assert_answers(load(path), sample(), answer(net, sample()).clip(LOW, HIGH))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_a_pickle_is_described_as_it_would_be_loaded(protocol):
    shared = [1.5, None, True, -(2**70), b"x" * 300]
    plain = {"a": shared, "b": (shared, (), (1,), (1, 2, 3, 4)), 3: list(map(str, range(1500)))}
    assert inert_pickle.described(pickle.dumps(plain, protocol)) == plain
    grid = np.arange(6).reshape(2, 3)
    for array in (grid.astype("f4"), grid.astype(">f8"), grid.T, grid[:, ::2], np.array(2.5)):
        np.testing.assert_array_equal(inert_pickle.array(inert_pickle.described(pickle.dumps(array, protocol))), array)
    with pytest.raises(QffError, match="NumPy"):
        inert_pickle.array(inert_pickle.described(pickle.dumps(np.array([None]), protocol)))
