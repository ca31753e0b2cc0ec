"""A live PyTorch module, by way of PyTorch's own ONNX export."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import onnx
import torch

from qff.errors import QffError
from qff.importers import onnx_model
from qff.importers.graph import Head
from qff.importers.options import ImportOptions, listed
from qff.importers.refusals import first_line, named_kind, reader, unsupported


def from_live(module: Any, options: ImportOptions) -> list[Head]:
    module = getattr(module, "_orig_mod", module)  # What torch.compile wrapped.
    if not isinstance(module, torch.nn.Module):
        raise QffError(f"a PyTorch model is a torch.nn.Module, not a {type(module).__name__}")
    for part in module.modules():
        if ".quantized" in type(part).__module__:
            raise unsupported(f"quantized {type(part).__name__}")
    with _evaluating(module):
        model = _exported(module, _example(module, options))
    return onnx_model.heads(model, options)


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules() if hasattr(part, "training")]
    try:
        for part, _ in modes:
            part.training = False
        with torch.no_grad():
            yield
    finally:
        for part, training in modes:
            part.training = training


def _example(module: Any, options: ImportOptions) -> Any:
    """One row that the module accepts. A module does not state its input's size, so its tensors' sizes are tried."""
    tensors = [tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]
    if not tensors:
        raise QffError("the module has no weights")
    tensors.sort(key=lambda tensor: tensor.ndim != 2)
    names = listed(options.input_names)
    widths = [len(names)] if names else dict.fromkeys(size for tensor in tensors for size in tensor.shape[::-1])
    errors = []
    for width in widths:
        example = tensors[0].new_zeros(1, width)
        try:
            module(example)
        except Exception as error:  # The user's own code may raise anything.
            errors.append(first_line(error))
        else:
            return example
    for part in module.modules():
        if refusal := named_kind(type(part).__name__):
            raise refusal
    raise QffError(
        f"the module does not run on one batch of rows ({''.join(errors[:1])}). Give input_names, so that qff knows "
        "a row's size, or export the module to ONNX"
    )


def _exported(module: Any, example: Any) -> onnx.ModelProto:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # The tracer is many times faster, but would freeze a branch on the data. It warns wherever it might.
        with warnings.catch_warnings(record=True) as caught, suppress(Exception):
            warnings.simplefilter("always", torch.jit.TracerWarning)
            file = io.BytesIO()
            torch.onnx.export(module, (example,), file, dynamo=False, training=torch.onnx.TrainingMode.EVAL)  # type: ignore[arg-type]
            if not any(issubclass(warning.category, torch.jit.TracerWarning) for warning in caught):
                return onnx.load_model_from_string(file.getvalue())
        reader("onnxscript", "onnxscript")
        try:
            program: Any = torch.onnx.export(module, (example,), dynamo=True, verbose=False)
        except torch.onnx.OnnxExporterError as error:
            cause = first_line(error.__cause__ or error)
            raise QffError(f"PyTorch cannot export the module; does forward branch on its input? ({cause})") from error
    return program.model_proto
