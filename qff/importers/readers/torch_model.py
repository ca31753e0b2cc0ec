"""A live PyTorch module, by way of PyTorch's own ONNX export."""

import inspect
import io
import logging
import math
import operator
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from typing import Any
from unittest.mock import patch

import numpy as np
import onnx
import torch
from onnx.reference import ReferenceEvaluator

from qff import limits
from qff.errors import QffError
from qff.importers.input_order import RowSource
from qff.importers.options import ImportOptions, listed
from qff.importers.readers import onnx_model
from qff.importers.record.graph import ModelOutput
from qff.importers.refusals import first_line, named_kind, reader, unsupported

_MAX_WIDTH_TRIED = 1024


def from_live(
    module: Any, options: ImportOptions, rows: RowSource | None, row_shape: Sequence[int]
) -> list[ModelOutput]:
    module = getattr(module, "_orig_mod", module)  # What torch.compile wrapped.
    if not isinstance(module, torch.nn.Module):
        raise QffError(f"a PyTorch model is a torch.nn.Module, not a {type(module).__name__}")
    for part in module.modules():
        if ".quantized" in type(part).__module__:
            raise unsupported(f"quantized {type(part).__name__}")
    with _evaluating(module), _left_as_it_was(module), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if options.input_shape is None:
            model = _exported(module, (_example(module, options, rows, row_shape),), {})
        else:
            model = _exported(module, *_arguments(module, options.input_shape))
    return onnx_model.model_outputs(model, options)


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules() if hasattr(part, "training")]
    validating = torch.distributions.Distribution._validate_args
    try:
        torch.distributions.Distribution.set_default_validate_args(False)  # Its checks branch on the data.
        for part, _ in modes:
            part.training = False
        with torch.no_grad():
            yield
    finally:
        torch.distributions.Distribution.set_default_validate_args(validating)
        for part, training in modes:
            part.training = training


@contextmanager
def _left_as_it_was(module: Any) -> Iterator[None]:
    """``forward`` may write to its own attributes and buffers."""
    with ExitStack() as undo:
        for part in module.modules():
            undo.enter_context(patch.dict(vars(part)))
            for name, tensor in (*part.named_buffers(recurse=False), *vars(part).items()):
                if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided:
                    undo.callback(_put_back, part, name, tensor, tensor.clone())
        yield


def _put_back(part: Any, name: str, tensor: Any, values: Any) -> None:
    if getattr(part, name, None) is not tensor:
        setattr(part, name, tensor)
    if not torch.equal(tensor, values):
        tensor.copy_(values)


def _weights(module: Any) -> list[Any]:
    tensors = [tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]
    if not tensors:
        raise QffError("the module has no weights")
    return tensors


def _arguments(module: Any, given: Any) -> tuple[tuple[Any, ...], dict[str, list[str]]]:
    """Tensors of the shapes that the user states, and names for the graph's inputs and outputs."""
    try:
        shapes = [tuple(map(operator.index, shape)) for shape in (given if np.ndim(given[0]) else [given])]
    except (TypeError, IndexError):
        raise QffError(f"input_shape takes a shape such as (1, 3, 32), or a list of them, not {given!r}") from None
    limits.check_limit(sum(map(math.prod, shapes)), limits.MAX_INPUTS, "inputs")
    try:
        arguments = tuple(_weights(module)[0].new_zeros(shape) for shape in shapes)
        outputs = _leaves(module(*arguments))
    except Exception as error:  # The user's own code may raise anything.
        raise QffError(f"the module does not run on input_shape={given!r} ({first_line(error)})") from error
    names = list(inspect.signature(module.forward).parameters)[: len(shapes)]
    names = names if len(names) == len(shapes) else [f"input_{i}" for i in range(len(shapes))]
    return arguments, {"input_names": names, "output_names": [f"output_{i}" for i in range(len(outputs))]}


def _leaves(result: Any) -> list[Any]:
    if isinstance(result, list | tuple | dict):
        return [leaf for inner in (result.values() if isinstance(result, dict) else result) for leaf in _leaves(inner)]
    return [] if result is None else [result]


@contextmanager
def _requiring_batches(module: Any) -> Iterator[None]:
    """A convolution or a recurrence would take a batch of one row for a single channel, or a single step."""

    def check(part: Any, arguments: tuple[Any, ...]) -> None:
        if arguments and getattr(arguments[0], "ndim", None) == 2:
            raise QffError(f"{type(part).__name__} needs more axes than a row has")

    kinds = torch.nn.RNNBase | torch.nn.Conv1d
    with ExitStack() as hooks:
        for part in module.modules():
            if isinstance(part, kinds):
                hooks.enter_context(part.register_forward_pre_hook(check))
        yield


def _example(module: Any, options: ImportOptions, rows: RowSource | None, row_shape: Sequence[int]) -> Any:
    """One row that the module accepts. A module does not state its input's size, so its tensors' sizes are tried."""
    tensors = _weights(module)
    first = next((tensor.shape[1] for tensor in tensors if tensor.ndim == 2), None)
    # The first layer's size is the likeliest. 1 comes last, since it broadcasts to any other.
    sizes = sorted({size for tensor in tensors for size in tensor.shape}, key=lambda n: (n == 1, n != first, n))
    names = listed(options.input_names)
    errors = []

    def runs(*shape: int) -> bool:
        try:
            with _requiring_batches(module):
                module(tensors[0].new_zeros(1, *shape))
        except Exception as error:  # The user's own code may raise anything.
            errors.append(first_line(error))
            return False
        return True

    if len(row_shape) > 1 and not runs(math.prod(row_shape)) and runs(*row_shape):
        return tensors[0].new_zeros(1, *row_shape)
    width = next(filter(runs, [len(names)] if names else sizes), None)
    if rows and not names and (width is None or runs(width + 1)):  # A module that slices its input takes many sizes.
        widths = filter(runs, range(1, _MAX_WIDTH_TRIED + 1))
        width = next((count for count in widths if _has_columns(rows, count)), width)
    if width:
        return tensors[0].new_zeros(1, width)
    for part in module.modules():
        if type(part).__module__.startswith("torch.") and (refusal := named_kind(type(part).__name__)):
            raise refusal
    raise QffError(
        f"the module does not run on one batch of rows ({''.join(errors[:1])}). Give the shape that it takes, as in "
        "input_shape=(1, 3, 32), or export the module to ONNX"
    )


def _has_columns(rows: RowSource, count: int) -> bool:
    with suppress(QffError):
        return np.shape(rows(None, count))[1:] == (count,)
    return False


def _probing_rows(examples: tuple[Any, ...]) -> list[list[Any]]:
    generator = torch.Generator().manual_seed(0)
    return [
        [(size * torch.randn(example.shape, generator=generator)).to(example) for example in examples]
        for size in np.geomspace(0.1, 100, 8)
    ]


def _answers(module: Any, row: list[Any]) -> list[Any]:
    """Copies go in and come out, as ``forward`` may write to its arguments, or return a buffer."""
    with torch.random.fork_rng(devices=[]):  # Each call draws the same, so that noise is not taken for a memory.
        result = module(*(part.clone() for part in row))
    return [torch.as_tensor(leaf).cpu().double().numpy().copy() for leaf in _leaves(result)]


def _check_has_no_memory(module: Any, examples: tuple[Any, ...]) -> None:
    """Both exporters silently freeze what a module keeps from one call to the next."""
    rows = _probing_rows(examples)
    try:
        forwards = [_answers(module, row) for row in rows]
        backwards = [_answers(module, row) for row in reversed(rows)]
    except Exception:  # The user's own code may raise anything. The exporter says what is wrong.
        return
    share = max(1e-5, torch.finfo(examples[0].dtype).eps)
    for first, again in zip(chain(*forwards), chain(*reversed(backwards)), strict=False):
        tolerance = share * np.abs(first[np.isfinite(first)]).max(initial=0)
        if first.shape != again.shape or not np.allclose(first, again, rtol=0, atol=tolerance, equal_nan=True):
            raise QffError(
                "the module answers the same row differently after other rows, so it keeps values between calls. Pass "
                "them to forward as an argument, return the new ones, and pair the two with --state"
            )


def _traced(module: Any, examples: tuple[Any, ...], names: Any) -> onnx.ModelProto | None:
    """PyTorch's tracer is many times faster than its exporter, but it freezes branches and skips some settings.

    Its graph is used only if it gave no warning of the first, and agrees with the module on some rows.
    """
    file: Any = io.BytesIO()
    # When it fails, the tracer prints its whole graph from C++, and no setting stops that.
    with warnings.catch_warnings(record=True) as caught, patch.object(torch._C, "_jit_onnx_log", create=True):
        warnings.simplefilter("always")
        torch.onnx.export(module, examples, file, dynamo=False, **names)
    caught = [warning for warning in caught if warning.filename != torch.nn.modules.rnn.__file__]  # It checks sizes.
    if any(warning.category.__name__ == "TracerWarning" for warning in caught):
        return None
    model = onnx.load_model_from_string(file.getvalue())
    graph = ReferenceEvaluator(model)
    for row in _probing_rows(examples):
        answers: Any = graph.run(None, dict(zip(graph.input_names, (part.cpu().numpy() for part in row), strict=True)))
        for answer, own in zip(answers, _answers(module, row), strict=True):
            tolerance = max(1e-4, 20 * torch.finfo(row[0].dtype).eps) * np.abs(answer).max()
            if not np.abs(answer - own).max() <= tolerance:
                return None
    return model


def _exported(module: Any, examples: tuple[Any, ...], names: Any) -> onnx.ModelProto:
    _check_has_no_memory(module, examples)
    with suppress(Exception):  # The exporter says what is wrong, if anything is.
        if model := _traced(module, examples, names):
            return model
    reader("onnxscript", "onnxscript")
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)  # It warns of every optional package that is absent.
    try:
        program: Any = torch.onnx.export(module, examples, dynamo=True, verbose=False, **names)
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise QffError(f"PyTorch cannot export the module; does forward branch on its input? ({cause})") from error
    finally:
        log.setLevel(level)
    return program.model_proto
