"""The wording of refusals that several importers share."""

import importlib
import re
from pathlib import Path
from types import ModuleType

from qff.errors import QffError

# Matched against an operator's or a layer's name in lower case, without underscores.
# qff runs some of each of these kinds, so they only explain a name that a reader has already refused.
_PARTLY_RUN = {
    r"conv(\d|\b|olution|transpose|lstm)|transposeconv|(max|average|avg|lp|l2)(un)?pool": (
        "this kind of convolution or pooling ({}) cannot be run; qff runs the plain kinds, along one or two axes"
    ),
    r"^(simple|cudnn|stacked|.*sequence)?(lstm|gru|rnn)(cells?|base)?\b|^(loop|scan)$": (
        "this kind of recurrence ({}) cannot be run; qff runs the usual GRU, LSTM and RNN layers"
    ),
    r"groupnorm|instancenorm|meanvariancenorm": (
        "this kind of normalisation ({}) cannot be run; qff runs batch normalisation, LayerNorm and RMSNorm"
    ),
}
_NEVER_RUN = {
    r"quantize|qlinear|integer$|nbits|^qgemm|fakequant": (
        "the model is already quantized ({}); give qff the float model that it was made from"
    ),
    r"forest|(decision|extra)tree|treeensemble|gradientboosting|^sklearn\.tree\.": (
        "decision trees ({}) cannot be run; qff runs neural networks"
    ),
    r"^random(standard)?(normal|uniform)|^(multinomial|bernoulli)$": (
        "random sampling ({}) cannot be run; export the deterministic model"
    ),
    r"imputer": ("filling in missing values ({}) cannot be run, since the board flags NaN inputs; leave that step out"),
    r"^lambda$": "{} holds Python code, which qff does not run; export the model to ONNX or TFLite",
}


class MixesRowsError(QffError):
    def __init__(self) -> None:
        super().__init__("the model mixes the rows of a batch, and the board runs one row at a time")


def named_kind(name: str, kinds: dict[str, str] = _NEVER_RUN) -> QffError | None:
    for pattern, message in kinds.items():
        if re.search(pattern, name.lower().replace("_", "")):
            return QffError(message.format(name))
    return None


def unsupported(name: str, noun: str = "operator") -> QffError:
    message = f"the {noun} {name} cannot be run; see docs/models.md for what qff runs"
    return named_kind(name) or named_kind(name, _PARTLY_RUN) or QffError(message)


def not_understood(owner: str, noun: str, name: str) -> QffError:
    return QffError(f"{owner} has the {noun} {name!r}, which qff does not understand, and which may change its result")


def free_length(name: str) -> QffError:
    return QffError(
        f"the length of the input {name!r} is not fixed; export the model with only its batch left free, or run it "
        "one step at a time with --state"
    )


def training_mode(kind: str) -> QffError:
    return QffError(f"{kind} is set to run as in training, so it gives no one answer; export the model for inference")


def refuse_lfs_pointer(path: Path, subject: str) -> None:
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            raise QffError(f"{subject} is a Git LFS pointer, not the file itself; fetch that with: git lfs pull")


def pickle_refusal() -> QffError:
    return QffError(
        "this is a pickle, which can run any code, so qff does not open it. If you trust it, export it where it was "
        "made, with your file's name:\n"
        "  python -c \"import joblib, skops.io; skops.io.dump(joblib.load('model.joblib'), 'model.skops')\""
    )


def reader(module: str, package: str) -> ModuleType:
    """Import an optional reader."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise QffError(f"reading this model needs {package}: python -m pip install {package}") from error


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]
