"""What users can add to a model file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from qff.arrays import Floats, Ints
from qff.errors import QffError
from qff.importers.record import formulas
from qff.importers.record.log_softmax import log_softmax
from qff.importers.record.tensor import Tensor
from qff.network.activations import NAMES, Activation

_SPELLINGS = {name.replace("_", ""): name for name in NAMES} | {
    "identity": "linear",
    "none": "linear",
    "logistic": "sigmoid",
    "swish": "silu",
    "hardsilu": "hard_swish",
    "clamp": "clip",
    "lrelu": "leaky_relu",
}
_AXES_FOR_EACH_INPUT = {"input_mean": 1, "input_std": 1, "input_clip": 2}


@dataclass(frozen=True)
class ImportOptions:
    """The model sees ``clip((x - input_mean) / input_std)``, and users get ``clip(output_scale * y + output_offset)``.

    Each of those takes one number, or one ``(low, high)``, for all values, or else one for each.
    """

    output: str | None = None
    activations: Sequence[str] | None = None
    layout: Literal["out-in", "in-out"] | None = None
    input_mean: ArrayLike | None = None
    input_std: ArrayLike | None = None
    input_clip: ArrayLike | None = None
    output_scale: ArrayLike | None = None
    output_offset: ArrayLike | None = None
    output_clip: ArrayLike | None = None
    input_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = None
    classes: Sequence[str] | None = None
    decision: str | float | None = None
    state: Mapping[str, str] | None = None  # For some inputs, the output that each is in the next step.
    input_shape: Sequence[int] | Sequence[Sequence[int]] | None = None  # For a live PyTorch module: its arguments'.

    def require_whole_model(self) -> None:
        """An option that would have no effect is refused."""
        if listed(self.activations) or self.layout:
            raise QffError("--activations and --layout are for bare weights; this model states its own")

    @property
    def changes_inputs(self) -> bool:
        return any(getattr(self, name) is not None for name in _AXES_FOR_EACH_INPUT)

    def spread_over(self, window: Ints) -> "ImportOptions":
        """What is given for each channel, for each input. ``window`` has their indices as (steps, channels)."""
        spread: dict[str, Any] = {}
        for name, axes in _AXES_FOR_EACH_INPUT.items():
            if (given := getattr(self, name)) is not None:
                values = _array(f"--{name.replace('_', '-')}", given)
                if values.ndim == axes and len(values) == window.shape[1]:
                    spread[name] = np.empty((window.size, *values.shape[1:]))
                    spread[name][window] = values
        return replace(self, **spread)

    def normaliser(self, inputs: int) -> tuple[Floats, Floats]:
        std = _numbers("--input-std", self.input_std, 1.0, inputs, "inputs")
        if np.any(std <= 0):
            raise QffError(f"--input-std must be above 0, not {std.min():g}")
        return _numbers("--input-mean", self.input_mean, 0.0, inputs, "inputs"), std

    def model_input(self, inputs: int) -> Tensor:
        row = Tensor.inputs(inputs)
        mean, std = self.normaliser(inputs)
        return row.scaled(1 / std, -mean / std).clip(*_limits("--input-clip", self.input_clip, inputs, "inputs"))

    def user_output(self, output: Tensor) -> Tensor:
        scale = _numbers("--output-scale", self.output_scale, 1.0, output.width, "outputs")
        offset = _numbers("--output-offset", self.output_offset, 0.0, output.width, "outputs")
        return output.scaled(scale, offset).clip(*_limits("--output-clip", self.output_clip, output.width, "outputs"))


def listed(names: Sequence[str] | None) -> tuple[str, ...] | None:
    """A list, given as such or as one string with commas."""
    if names is None:
        return None
    return tuple(str(name).strip() for name in (names.split(",") if isinstance(names, str) else names)) or None


def activate_as_typed(tensor: Tensor, text: str) -> Tensor:
    """End a layer with an activation as people write it: ``ReLU``, ``leaky-relu:0.2``, ``nn.Hardtanh(-2, 2)``."""
    name, *parameters = re.split(r"[:(,]", text.strip().removesuffix(")").removesuffix("("))
    key = re.sub(r"^.*\.|[\s_-]", "", name.lower())
    try:
        numbers = tuple(map(float, parameters))
    except ValueError:
        raise QffError(f"the activation {text!r} needs numbers after its name, as in leaky_relu:0.2") from None
    if key == "selu" and not numbers:
        return formulas.recorded(formulas.selu(tensor))
    if key == "logsoftmax" and not numbers:
        return log_softmax(tensor)
    if key == "hardtanh" and numbers:
        key = "clip"
    return tensor.activate(Activation(_SPELLINGS.get(key, name), numbers))


def _array(option: str, given: ArrayLike) -> Floats:
    try:
        return np.asarray(given, np.float64)
    except (TypeError, ValueError):
        raise QffError(f"{option} takes numbers, not {given!r}") from None


def _numbers(option: str, given: ArrayLike | None, default: float, count: int, noun: str) -> Floats:
    values = _array(option, default if given is None else given).ravel()
    if len(values) not in (1, count):
        raise QffError(f"{option} has {len(values)} numbers, and the model has {count} {noun}; give one, or one each")
    if not np.isfinite(values).all():
        raise QffError(f"{option} has a number that is NaN or infinite")
    return np.broadcast_to(values, count)


def _limits(option: str, given: ArrayLike | None, count: int, noun: str) -> tuple[Floats, Floats]:
    pairs = _array(option, (-np.inf, np.inf) if given is None else given)
    if pairs.shape not in ((2,), (1, 2), (count, 2)):
        raise QffError(f"{option} takes one LO:HI, or one for each of the model's {count} {noun}")
    low, high = np.broadcast_to(pairs, (count, 2)).T
    if not np.all(low < high):
        raise QffError(f"{option} needs each low limit below its high one")
    return low, high
