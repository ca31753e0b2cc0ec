"""A Stable-Baselines3 ``.zip``, as its ``predict(deterministic=True)``."""

import logging
import math
import re
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qff import limits
from qff.errors import QffError
from qff.importers.options import ImportOptions, activate_as_typed
from qff.importers.readers import inert_pickle
from qff.importers.readers.inert_pickle import Call, Name
from qff.importers.readers.sb3_archive import Archive
from qff.importers.record.graph import ModelOutput, numbered
from qff.importers.record.scores import Scores
from qff.importers.record.tensor import Tensor
from qff.importers.refusals import not_understood


class _Family(NamedTuple):
    layers: tuple[str, ...]  # The modules that an observation goes through.
    others: str  # Matches the tensors that play no part in the action.
    activation: str
    squashes: bool


# Before 1.8, an actor and its critic could share their first layers.
_ACTOR_CRITIC = _Family(
    ("mlp_extractor.shared_net", "mlp_extractor.policy_net", "action_net"),
    r"log_std|(mlp_extractor\.)?value_net\..*",
    "tanh",
    squashes=False,
)
_SAC = _Family(("actor.latent_pi", "actor.mu"), r"actor\.log_std.*|critic(_target)?\..*", "relu", squashes=True)
_TD3 = _Family(("actor.mu",), r"(actor_target|critic|critic_target)\..*", "relu", squashes=True)
_DQN = _Family(("q_net.q_net",), r"q_net_target\..*", "relu", squashes=False)
_POLICIES = {
    f"{module}.policies.{name}": family
    for module, names, family in (
        ("stable_baselines3.common", ("ActorCriticPolicy", "MultiInputActorCriticPolicy"), _ACTOR_CRITIC),
        ("stable_baselines3.sac", ("SACPolicy", "MultiInputPolicy"), _SAC),
        ("sb3_contrib.tqc", ("TQCPolicy", "MultiInputPolicy"), _SAC),
        ("stable_baselines3.td3", ("TD3Policy", "MultiInputPolicy"), _TD3),
        ("stable_baselines3.dqn", ("DQNPolicy", "MultiInputPolicy"), _DQN),
    )
    for name in names
}
# A policy makes each with its default parameters, which are also qff's.
_ACTIVATIONS = {
    f"torch.nn.modules.activation.{name}": name
    for name in (
        *("ReLU", "ReLU6", "LeakyReLU", "ELU", "SELU", "GELU", "SiLU", "Mish", "Softplus"),
        *("Tanh", "Sigmoid", "Softsign", "Hardtanh", "Hardsigmoid", "Hardswish"),
    )
} | {"torch.nn.modules.activation.CELU": "elu", "torch.nn.modules.linear.Identity": "linear"}
_FLATTENING = [f"stable_baselines3.common.torch_layers.{name}Extractor" for name in ("Flatten", "Combined")]
# The policy_kwargs that the code below follows, or that bear only on training, exploration, images or the shapes.
_SETTINGS = {"activation_fn", "squash_output", "use_sde", "clip_mean", "features_extractor_class", "net_arch"}
_SETTINGS |= {"ortho_init", "log_std_init", "full_std", "use_expln", "sde_net_arch", "normalize_images", "n_critics"}
_SETTINGS |= {"n_quantiles", "share_features_extractor", "optimizer_class", "optimizer_kwargs"}
_EXPORT = "export the policy to ONNX"
_ADD_NORMALISER = (
    "give its obs_rms.mean as --input-mean, sqrt(obs_rms.var + epsilon) as --input-std, and -clip_obs:clip_obs as "
    "--input-clip"
)


def read(path: Path, options: ImportOptions) -> list[ModelOutput]:
    archive = Archive(path)
    family = _known(_POLICIES, archive.setting("policy_class"), "policy")
    settings = _settings(archive)
    has_own = "activation_fn" in settings
    activation = _known(_ACTIVATIONS, settings["activation_fn"], "activation") if has_own else family.activation
    *hidden, last = _layers(archive, family)
    inputs, input_names = _observations(archive.setting("observation_space"))
    action_limits = _action_limits(archive.setting("action_space"))
    squashes = family.squashes or bool(settings.get("squash_output"))
    if squashes and not family.squashes and not archive.setting("use_sde"):
        raise QffError(f"squash_output without use_sde is not the same in each release of Stable-Baselines3; {_EXPORT}")
    # With gSDE, SAC clips the mean before its tanh. The same clip after the tanh takes no layer.
    clip_mean = settings.get("clip_mean", 2.0) if family is _SAC and settings.get("use_sde") else 0.0
    reach = math.tanh(clip_mean) if clip_mean > 0 else math.inf
    _mention_normaliser(path, archive, family, options)

    def run(x: Tensor) -> Tensor | Scores:
        for weights, bias in hidden:
            x = activate_as_typed(x.dense(weights, bias), activation)
        x = x.dense(*last)
        if action_limits is None:
            return Scores(x, classes=tuple(map(str, range(x.width))), is_label=True)
        low, high = action_limits
        if len(low) != x.width:
            raise QffError(f"the policy has {x.width} outputs, and its action space {len(low)}")
        if squashes:
            return activate_as_typed(x, "tanh").clip(-reach, reach).scaled((high - low) / 2, (high + low) / 2)
        return x.clip(low, high)

    return [ModelOutput(inputs, run, input_names=input_names)]


def _name(value: Any) -> str:
    """A class that was not importable, such as one in ``__main__``, is in the file as its code."""
    name = value.dotted if isinstance(value, Name) else value.name if isinstance(value, Call) else ""
    return repr(name) if name and not name.startswith("cloudpickle") else "that the file holds as Python code"


def _known(table: dict[str, Any], value: Any, noun: str) -> Any:
    if isinstance(value, Name) and value.dotted in table:
        return table[value.dotted]
    raise QffError(f"the {noun} {_name(value)} cannot be read from a .zip; {_EXPORT}")


def _settings(archive: Archive) -> dict[str, Any]:
    settings = inert_pickle.entries(archive.setting("policy_kwargs"))
    if "features_extractor_class" in settings:
        _known(dict.fromkeys(_FLATTENING), settings["features_extractor_class"], "features extractor")
    for name, value in settings.items():
        if name not in _SETTINGS and (name != "features_extractor_kwargs" or value):
            raise not_understood("policy_kwargs", "entry", name)
    return settings


def _layers(archive: Archive, family: _Family) -> list[tuple[Any, Any]]:
    """In an ``nn.Sequential``, every other module is a dense layer."""
    names, layers = archive.tensor_names, []
    for module in family.layers:
        members = [module, *(f"{module}.{2 * number}" for number in range(limits.MAX_DEPTH))]
        layers += [member for member in members if f"{member}.weight" in names]
    for name in names:
        if name.rpartition(".")[0] not in layers and not re.fullmatch(family.others, name):
            raise QffError(f"the policy is no plain MLP, since it has {name!r}; {_EXPORT}")
    if not layers:
        raise QffError("its policy.pth holds no layer of a policy")
    return [(archive.tensor(f"{layer}.weight"), archive.tensor(f"{layer}.bias")) for layer in layers]


def _space(space: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(space, Call) and (found := re.fullmatch(r"gym(?:nasium)?\.spaces\.\w+\.(\w+)", space.name)):
        return found[1], inert_pickle.entries(space.state)
    raise QffError(f"the space {_name(space)} cannot be read from a .zip; {_EXPORT}")


def _observations(space: Any) -> tuple[int, tuple[str, ...] | None]:
    """The size of a row. The parts of a ``Dict`` lie side by side, and have names."""
    kind, fields = _space(space)
    if kind != "Dict":
        return _size(space), None
    sizes = {key: _size(part) for key, part in inert_pickle.entries(fields["spaces"]).items()}
    limits.check_limit(sum(sizes.values()), limits.MAX_INPUTS, "inputs")
    return sum(sizes.values()), tuple(chain(*(numbered(str(key), size) for key, size in sizes.items())))


def _size(space: Any) -> int:
    kind, fields = _space(space)
    if kind != "Box":
        raise QffError(f"a {kind} observation cannot be read from a .zip, only a Box or a Dict of those; {_EXPORT}")
    low = inert_pickle.array(fields["low"])
    if low.ndim == 3 and low.dtype == np.uint8:
        raise QffError(f"an image as the observation cannot be read from a .zip; {_EXPORT}")
    return low.size


def _action_limits(space: Any) -> tuple[Any, Any] | None:
    """None if the action is one of several."""
    kind, fields = _space(space)
    if kind == "Discrete":
        return None
    if kind != "Box":
        raise QffError(f"a {kind} action cannot be run, since a model chooses one class; export the policy's logits")
    low, high = (inert_pickle.array(fields[end]).astype(np.float64).ravel() for end in ("low", "high"))
    return low, high


def _mention_normaliser(path: Path, archive: Archive, family: _Family, options: ImportOptions) -> None:
    if options.input_mean is not None or options.input_std is not None:
        return
    # An on-policy agent keeps this only under a VecNormalize. The others always do.
    if family is _ACTOR_CRITIC and archive.has("_last_original_obs"):
        raise QffError(
            f"the agent was trained with a VecNormalize, which is not in this file; {_ADD_NORMALISER}. If it left the "
            "observations alone, or your program normalises them, give --input-std 1"
        )
    logging.getLogger(__name__).warning(
        f"{path}: a VecNormalize is not in this file. If the agent was trained with one, {_ADD_NORMALISER}."
    )
