"""Files of named arrays with no graph: ``.npz``, ``.safetensors`` and PyTorch state dicts."""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import count
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from qff import limits
from qff.errors import QffError
from qff.importers.options import ImportOptions
from qff.importers.readers import bare_weights, torch_checkpoint
from qff.importers.readers.archives import check_archive
from qff.importers.record.graph import ModelOutput
from qff.importers.refusals import reader, unsupported

_BOOKKEEPING = re.compile(
    r"((best|last|final|train|training|val|valid|validation|test|eval|avg|mean|global|current|start)_)*"
    r"(loss(es)?|epochs?|steps?|iter(ation)?s?|accuracy|accuracies|history)(_history)?"
    r"|((best|train|val|test)_)+accs?|acc|(\w+_)?rng(_states?)?|(lr_)?schedulers?(_state(_dict)?)?|callbacks|loops"
)
# Other single numbers are passed over, but one of these may well be part of the model.
_SCALING = re.compile(
    r"(mean|std|mu|sigma)"
    r"|(.*[._])?(obs|observation|state|input|x|feature|output|y|target)s?[._](\w+[._])?(mean|std|var|scale|offset)"
    r"|(.*[._])?act(ion)?s?[._](scale|offset|bias)",
    re.IGNORECASE,
)


def read(path: Path, options: ImportOptions) -> list[ModelOutput]:
    match path.suffix.lower():
        case ".npz":
            return bare_weights.model_outputs(_npz(path), options, None)
        case ".safetensors":
            return _safetensors(path, options)
    return from_state_dict(torch_checkpoint.load(path), options)


def from_state_dict(state: Any, options: ImportOptions) -> list[ModelOutput]:
    arrays = dict(_tensors(state, "", count()))
    # torch.nn.Linear keeps "weight" with one row for each neuron. A parameter of any other name could be either way.
    is_linear = all(name.split(".")[-1] == "weight" for name, array in arrays.items() if array.ndim == 2)
    return bare_weights.model_outputs(arrays, options, "out-in" if is_linear else None)


def _npz(path: Path) -> dict[str, Any]:
    check_archive(path)
    arrays = {}
    with np.load(path, allow_pickle=False) as archive:
        for name in archive.zip.namelist():
            with archive.zip.open(name) as member:
                old = np.lib.format.read_magic(member) == (1, 0)
                header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
                shape, _, dtype = header(member)
            if dtype.hasobject:
                raise QffError(f"{name!r} is a pickle, which qff does not open; save each array under its own name")
            limits.check_limit(math.prod(shape) * dtype.itemsize, limits.MAX_MODEL_BYTES, f"bytes in {name!r}")
            arrays[name.removesuffix(".npy")] = archive[name]
    return arrays


def _safetensors(path: Path, options: ImportOptions) -> list[ModelOutput]:
    safetensors = reader("safetensors", "safetensors")
    reader("ml_dtypes", "ml_dtypes")  # Gives NumPy its bfloat16.
    with safetensors.safe_open(path, framework="numpy") as file:
        names = file.keys()
        for name in names:
            if (dtype := file.get_slice(name).get_dtype()).startswith(("F8_", "F6_", "F4")):
                raise unsupported(f"quantized {dtype} weights")
        arrays = {name: file.get_tensor(name) for name in names}
        from_torch = (file.metadata() or {}).get("format") == "pt"
    return from_state_dict(arrays, options) if from_torch else bare_weights.model_outputs(arrays, options, None)


def _tensors(value: Any, name: str, visits: Iterator[int]) -> Iterator[tuple[str, Any]]:
    """A checkpoint's arrays by dotted name, without its optimizer's state and its record of the training."""
    limits.check_limit(next(visits), 2**20, "entries in the checkpoint")
    if isinstance(value, Mapping):
        if "param_groups" in value:
            return
        # In a state dict itself, every entry is a parameter or a buffer of the model, whatever its name.
        is_checkpoint = not name and not any(map(_is_of_a_layer, value.items()))
        for key, inner in value.items():
            if not (is_checkpoint and _is_bookkeeping(str(key), inner)):
                yield from _tensors(inner, f"{name}.{key}" if name else str(key), visits)
    elif isinstance(value, list | tuple):
        if value and all(isinstance(inner, float) for inner in value):
            yield name, np.array(value)
            return
        for number, inner in enumerate(value):
            yield from _tensors(inner, f"{name}.{number}" if name else str(number), visits)
    elif isinstance(value, Real) and _SCALING.fullmatch(name):
        yield name, np.array(value)
    elif isinstance(value, torch_checkpoint.StoredArray):
        yield name, value.array
    elif isinstance(value, np.ndarray):
        yield name, value
    elif hasattr(value, "is_quantized"):
        if value.is_quantized or (value.is_floating_point() and value.element_size() == 1):
            raise unsupported(f"quantized {name}")
        limits.check_limit(value.numel(), limits.MAX_WEIGHTS, f"values in {name!r}")
        is_bfloat = str(value.dtype) == "torch.bfloat16"
        yield name, (value.float() if is_bfloat else value).detach().cpu().numpy()
    elif "_extra_state" in name or hasattr(value, "state_dict") or hasattr(value, "transform"):
        yield name, np.array(None)  # A module's own state, or a live module or scaler: it is to be accounted for.


def _is_of_a_layer(entry: tuple[Any, Any]) -> bool:
    return len(getattr(entry[1], "shape", ())) > 1 and not _BOOKKEEPING.fullmatch(str(entry[0]))


def _is_bookkeeping(key: str, value: Any) -> bool:
    holds_layers = isinstance(value, Mapping) and any(str(name).endswith("weight") for name in value)
    return not holds_layers and bool(_BOOKKEEPING.fullmatch(key))
