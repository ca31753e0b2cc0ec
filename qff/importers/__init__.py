"""Users' models, from a file or live, as a float Network."""

import importlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from qff import limits
from qff.errors import QffError
from qff.importers.build import build_network
from qff.importers.input_order import RowSource
from qff.importers.options import ImportOptions
from qff.importers.record.graph import ModelOutput
from qff.importers.refusals import first_line, pickle_refusal, refuse_lfs_pointer
from qff.network import Network

__all__ = ["ImportOptions", "RowSource", "load_network", "source_files"]

# The module that reads each. It is imported on demand, since it imports its library.
_BY_SUFFIX = {
    ".json": "json_model",
    ".onnx": "onnx_model",
    **dict.fromkeys((".tflite", ".tfl", ".lite"), "tflite_model"),
    **dict.fromkeys((".h", ".hpp", ".c", ".cc", ".cpp"), "tflite_in_c"),
    ".skops": "sklearn_model",
    ".zip": "sb3_model",
    **dict.fromkeys((".keras", ".h5", ".hdf5"), "keras_model"),
    **dict.fromkeys((".npz", ".safetensors", ".pt", ".pth", ".ckpt"), "weight_files"),
}
_BY_PACKAGE = {"keras": "keras_model", "tf_keras": "keras_model", "sklearn": "sklearn_model", "torch": "torch_model"}
_PICKLES = (".joblib", ".pkl", ".pickle", ".sav")
_DEFAULTS = ImportOptions()


def load_network(
    model: Any,
    options: ImportOptions = _DEFAULTS,
    rows: RowSource | None = None,
    *,
    calibrating: bool = False,
    row_shape: Sequence[int] = (),
    by_channel: bool = False,
) -> Network:
    """Read a model file, or a live scikit-learn, PyTorch or Keras model.

    ``rows(input_names, input_count)`` lists each output's range when there are several to choose from, and settles the
    size of a live module's input. When ``calibrating``, those rows must also settle any doubt about the inputs' order.
    ``row_shape`` is that of one of them as the user holds it, for a live module that takes no flat rows.
    With ``by_channel``, the input's mean, std and clip may each be given for one step of the model's window.
    """
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    prefix = f"{path}: " if path else ""
    try:
        if options.layout not in (None, "out-in", "in-out"):
            raise QffError(f"--layout takes out-in or in-out, not {options.layout!r}")
        if not isinstance(options.output, str | None):
            options = replace(options, output=",".join(options.output))
        if options.input_shape is not None and _package(model) != "torch":
            raise QffError("input_shape is for a live PyTorch module; this model states its own")
        with np.errstate(all="ignore"):  # NaN and infinity are refused by name once the layers are folded.
            offered = _from_file(path, options) if path else _from_live(model, options, rows, row_shape)
            if options.state and not all(output.graph for output in offered):
                raise QffError("--state pairs an input of a graph with an output, and this model is no such graph")
            return build_network(offered, options, rows, calibrating, by_channel)
    except QffError as error:
        raise QffError(f"{prefix}{error}") from error.__cause__
    except PermissionError as error:
        raise QffError(f"{error.filename or path}: {error.strerror}") from None
    except MemoryError:
        raise
    except Exception as error:  # On a damaged file, each library raises errors of its own.
        problem = f"{type(error).__name__}: {first_line(error)}"
        raise QffError(f"{prefix}the model cannot be read; it is damaged or of another kind ({problem})") from error


def source_files(path: str | os.PathLike[str]) -> list[Path]:
    """The model's file, and each other file that holds its weights. Faults in them are left to ``load_network``."""
    path = Path(path)
    if _BY_SUFFIX.get(path.suffix.lower()) != "onnx_model":
        return [path]
    return [path, *importlib.import_module(f"{__name__}.readers.onnx_model").external_files(path)]


def _from_file(path: Path, options: ImportOptions) -> list[ModelOutput]:
    limits.check_file(path, limits.MAX_MODEL_BYTES)
    refuse_lfs_pointer(path, "this")
    suffix = path.suffix.lower()
    if suffix not in _BY_SUFFIX:
        if any(part.lower() in _PICKLES for part in path.suffixes):
            raise pickle_refusal()
        raise QffError(f"qff does not read this kind of file; it reads {', '.join(_BY_SUFFIX)}")
    name = _BY_SUFFIX[suffix]
    if name not in ("json_model", "weight_files", "keras_model"):
        options.require_whole_model()
    return importlib.import_module(f"{__name__}.readers.{name}").read(path, options)


def _from_live(
    model: Any, options: ImportOptions, rows: RowSource | None, row_shape: Sequence[int]
) -> list[ModelOutput]:
    if isinstance(model, Mapping):
        return importlib.import_module(f"{__name__}.readers.weight_files").from_state_dict(model, options)
    package = _package(model)
    if package is None:
        raise QffError(f"a model is a path, or a scikit-learn, PyTorch or Keras model, not a {type(model).__name__}")
    options.require_whole_model()
    from_live = importlib.import_module(f"{__name__}.readers.{_BY_PACKAGE[package]}").from_live
    return from_live(model, options, rows, row_shape) if package == "torch" else from_live(model, options)


def _package(model: Any) -> str | None:
    """Keras comes first: on its torch back end, a model is a torch module too."""
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    return next((package for package in _BY_PACKAGE if package in packages), None)
