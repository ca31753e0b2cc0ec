"""The wording of refusals that several importers share."""

import importlib
import re
from pathlib import Path
from types import ModuleType

from qff.errors import QffError

# Matched against an operator's or a layer's name in lower case, without underscores.
_KINDS = {
    r"quantize|qlinear|integer$|nbits|^qgemm|fakequant": (
        "the model is already quantized ({}); give qff the float model that it was made from"
    ),
    r"conv(\d|\b|olution|transpose|lstm)|(max|average|avg|lp|l2)(un)?pool": (
        "convolution and pooling ({}) cannot be run; qff runs dense layers"
    ),
    r"^(simple|cudnn|stacked|.*sequence)?(lstm|gru|rnn)(cells?|base)?\b|^(loop|scan|while|bidirectional)$": (
        "recurrence ({}) cannot be run; qff runs feed-forward networks"
    ),
    r"forest|(decision|extra)tree|treeensemble|gradientboosting|^sklearn\.tree\.": (
        "decision trees ({}) cannot be run; qff runs neural networks"
    ),
    r"layernorm|rmsnorm|groupnorm|instancenorm|meanvariancenorm": (
        "layer normalisation ({}) cannot be run; train with batch normalisation, which qff folds, or with none"
    ),
    r"^(reduce)?mean$": "a mean over a layer's values ({}) cannot be run",
    r"logsoftmax|logsumexp": "log-softmax ({}) cannot be run; end the model with a softmax, or with its logits",
    r"^random(standard)?(normal|uniform)|^(multinomial|bernoulli)$": (
        "random sampling ({}) cannot be run; export the deterministic model"
    ),
    r"imputer": ("filling in missing values ({}) cannot be run, since the board flags NaN inputs; leave that step out"),
    r"^lambda$": "{} holds Python code, which qff does not run; export the model to ONNX or TFLite",
}
SKIP_CONNECTION = "a skip connection or parallel branches cannot be run; qff runs one chain of dense layers"


class MixesRowsError(QffError):
    def __init__(self) -> None:
        super().__init__("the model mixes the rows of a batch, and the board runs one row at a time")


def named_kind(name: str) -> QffError | None:
    for pattern, message in _KINDS.items():
        if re.search(pattern, name.lower().replace("_", "")):
            return QffError(message.format(name))
    return None


def unsupported(name: str, noun: str = "operator") -> QffError:
    message = f"the {noun} {name} cannot be run; qff runs dense layers, scaling and the usual activations"
    return named_kind(name) or QffError(message)


def not_understood(owner: str, noun: str, name: str) -> QffError:
    return QffError(f"{owner} has the {noun} {name!r}, which qff does not understand, and which may change its result")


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
