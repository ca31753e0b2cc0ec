"""Group bare arrays into layers by their names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qff import limits
from qff.errors import QffError
from qff.importers.refusals import unsupported

_ROLES = {
    "weight": r"weights?|kernels?|coefs?|coefficients?|matrix|theta|gamma|w",
    "bias": r"bias(es)?|intercepts?|beta|b",
    "mean": r"(running|moving)_mean",
    "variance": r"(running|moving)_var(iance)?",
    "counter": r"num_batches_tracked",
}


@dataclass(eq=False)
class Module:
    """A dense layer or a batch normalisation. ``arrays`` is keyed by role."""

    name: str
    arrays: dict[str, Any] = field(default_factory=dict)
    keys: list[str] = field(default_factory=list)

    @property
    def is_norm(self) -> bool:
        return "variance" in self.arrays

    @property
    def container(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def position(self) -> tuple[str, int] | None:
        """The container and the index, for a member of a torch.nn.Sequential."""
        container, _, index = self.name.rpartition(".")
        return (container, int(index)) if index.isdecimal() else None

    @property
    def family(self) -> str:
        """What the names of layers that differ only in number share."""
        return re.sub(r"[_.]?\d+", "", self.name)


def dotted(key: str) -> str:
    return key.replace("/", ".")


def is_under(name: str, prefix: str) -> bool:
    return name == prefix or name.startswith(f"{prefix}.")


def some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:12])) + ", ..." * (len(names) > 12) or "none"


def by_number(name: str) -> list[tuple[str, int]]:
    """A sort key in which 10 follows 9, and "dense" comes before "dense_1"."""
    return [(text.strip("_."), int(number or -1)) for text, number in re.findall(r"(\D*)(\d{0,18})", name)]


def modules(arrays: Mapping[str, Any]) -> tuple[list[Module], list[str]]:
    """The layers in order of their numbers, and the names of arrays that belong to none."""
    limits.check_limit(len(arrays), limits.MAX_OPERATORS, "arrays")
    arrays = _as_used(arrays)
    found: dict[str, Module] = {}
    unnamed = []
    for key in sorted(arrays, key=by_number):
        if parts := _split(key):
            module = found.setdefault(parts[0], Module(parts[0]))
            if parts[1] in module.arrays:
                raise QffError(f"{key!r} and one of {module.keys} both look like the {parts[1]} of one layer")
            module.arrays[parts[1]] = arrays[key]
            module.keys.append(key)
        else:
            unnamed.append(key)
    if not found and len({re.sub(r"\d+", "", key) for key in unnamed}) == 1:
        return _positional(unnamed, arrays)
    layers = [module for module in found.values() if module.is_norm or "weight" in module.arrays]
    strays = [
        key for module in found.values() if not module.is_norm and "weight" not in module.arrays for key in module.keys
    ]
    return sorted(layers, key=lambda module: by_number(module.name)), unnamed + strays


def _as_used(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The weights that PyTorch computes from what ``prune`` and ``weight_norm`` keep in their place."""
    used = dict(arrays)
    for key, array in arrays.items():
        name, _, suffix = key.rpartition("_")
        if name.rpartition(".")[2] not in ("weight", "bias") or name in arrays:
            continue
        if suffix == "orig" and f"{name}_mask" in arrays:
            used[name] = used.pop(key) * used.pop(f"{name}_mask")
        elif suffix == "v" and array.ndim == 2 and f"{name}_g" in arrays:
            gain, direction = used.pop(f"{name}_g"), used.pop(key).astype(np.float64)
            axes = tuple(axis for axis in (0, 1) if gain.ndim == 0 or gain.shape[axis] == 1)
            used[name] = gain * direction / np.sqrt(np.sum(direction**2, axes, keepdims=True))
    return used


def is_dense(module: Module) -> bool:
    try:
        check(module)
    except QffError:
        return False
    return not module.is_norm


def check(module: Module) -> None:
    """Refuse by name what the shapes show to be no dense layer."""
    weight = module.arrays.get("weight")
    if module.is_norm:
        if (
            "mean" not in module.arrays
            or len({array.shape for role, array in module.arrays.items() if role != "counter"}) > 1
        ):
            raise QffError(f"the batch normalisation {module.name!r} lacks its mean, or its arrays differ in size")
        return
    assert weight is not None
    label = module.keys[-1]
    if module.arrays.keys() - {"weight", "bias"}:
        raise QffError(f"{module.name!r} has statistics beside its weights, but no variance: {module.keys}")
    if re.search(r"parametrizations\.|\.weight_(orig|mask|[guv])$", label):
        raise QffError(
            f"{label!r} is not a layer's weights, but what they are computed from, and the file does not say how; "
            "export the model to ONNX"
        )
    if re.search(r"\blora_|in_proj_weight", label):
        raise QffError(f"{label!r} is part of a LoRA adapter or of attention, not a layer; export the model to ONNX")
    if re.search(r"(^|[._])(ih|hh)(_l\d|$)|recurrent", module.name):
        raise QffError(
            f"{label!r} belongs to a recurrence, which weights alone do not describe; export the model to ONNX"
        )
    if weight.dtype.kind in "iu" and weight.dtype.itemsize < 4:
        raise unsupported(f"quantized {weight.dtype} weights {label!r}")
    if weight.ndim > 2:
        raise QffError(
            f"{label!r} belongs to a convolution, which weights alone do not describe; export the model to ONNX"
        )
    if weight.ndim < 2:
        raise QffError(
            f"{label!r} is a vector of weights, as in layer normalisation, which weights alone do not describe. If it "
            "is a layer with one neuron, save it as a matrix; otherwise export the model to ONNX"
        )
    for array in module.arrays.values():
        if not np.can_cast(array.dtype, np.float64, "same_kind"):
            raise QffError(f"{label!r} holds {array.dtype} values, which are not real numbers")
    limits.check_limit(max(weight.shape), limits.MAX_WIDTH, f"values in the layer {label!r}")


def _split(key: str) -> tuple[str, str] | None:
    """The layer's name and the array's role: ``fc1.weight``, ``W1``, ``layer_1_b``, ``dense/kernel:0``."""
    name = re.sub(r":0$", "", key).replace("/", ".")
    name = re.sub(r"(?<=[a-z])(?=Weight|Bias|Kernel)", "_", name)
    if keras := re.fullmatch(r"(.*dense(_\d+)?)\.vars\.([01])", name):
        return keras[1], "bias" if keras[3] == "1" else "weight"
    matches = [
        (match.end(), len(match[0]), match.start(), role)
        for role, pattern in _ROLES.items()
        for match in re.finditer(rf"(?<![a-z])({pattern})(?![a-z])", name, re.IGNORECASE)
    ]
    if not matches:
        return None
    end, _, start, role = max(matches)
    return ".".join(filter(None, (name[:start].strip("._"), name[end:].strip("._")))), role


def _positional(keys: list[str], arrays: Mapping[str, Any]) -> tuple[list[Module], list[str]]:
    """``arr_0``, ``arr_1``, ...: each matrix is followed by its bias, if it has one."""
    layers: list[Module] = []
    strays = []
    for key in keys:
        if arrays[key].ndim > 1:
            layers.append(Module(key, {"weight": arrays[key]}, [key]))
        elif layers and "bias" not in layers[-1].arrays:
            layers[-1].arrays["bias"] = arrays[key]
            layers[-1].keys.append(key)
        else:
            strays.append(key)
    return layers, strays
