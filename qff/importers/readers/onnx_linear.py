"""The ONNX operators that skl2onnx writes for linear models."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qff.errors import QffError
from qff.importers.decisions import second_class
from qff.importers.readers.sklearn_linear import both_classes
from qff.importers.record import operators
from qff.importers.record.formulas import recorded
from qff.importers.record.log_softmax import sigmoid_shares
from qff.importers.record.tensor import Tensor
from qff.importers.refusals import not_understood
from qff.network.activations import Activation

ATTRIBUTES = {
    "LinearRegressor": "coefficients intercepts targets post_transform",
    # Runtimes pay no heed to multi_class.
    "LinearClassifier": "coefficients intercepts classlabels_ints classlabels_strings multi_class post_transform",
    "Normalizer": "norm",
}


def run(kind: str, attributes: Mapping[str, Any], value: Any) -> list[Any]:
    x = recorded(value)
    if len(x.shape) > 2:
        raise QffError(f"{kind} on a tensor of shape {x.shape} cannot be run; it takes rows")
    if kind == "Normalizer":
        return [_normalised(x, attributes.get("norm", b"MAX").decode())]
    x, transform = x.flattened(), attributes.get("post_transform", b"NONE").decode()
    classes = attributes.get("classlabels_strings") or attributes.get("classlabels_ints", ())
    weights = np.reshape(attributes["coefficients"], (-1, x.width))
    bias = np.array(attributes["intercepts"]) if any(attributes.get("intercepts", ())) else np.zeros(len(weights))
    if kind == "LinearRegressor" and transform == "NONE":
        return [x.dense(weights, bias)]
    if kind == "LinearRegressor" or transform not in ("NONE", "SOFTMAX", "LOGISTIC"):
        raise not_understood(kind, "attribute", f"post_transform={transform}")
    if len(classes) != len(weights):
        raise QffError(f"a {kind} cannot be run without one row of coefficients for each class")
    scores = x.dense(weights, bias)
    if transform == "SOFTMAX":
        scores = scores.softmax()
    elif transform == "LOGISTIC" and len(classes) == 2 and not (weights.sum(axis=0).any() or bias.sum()):
        scores = both_classes(x.dense(weights[1:], bias[1:]).activate(Activation("sigmoid")))
    elif transform == "LOGISTIC":
        scores = scores.activate(Activation("sigmoid"))
    return [operators.named_classes(operators.arg_best(scores, -1, highest=True), classes), scores]


def _normalised(x: Tensor, norm: str) -> Any:
    if norm not in ("L1", "L2"):
        raise not_understood("Normalizer", "attribute", f"norm={norm}")
    if norm == "L1" and (logits := x.before_sigmoid()) and x.width > 1:
        return sigmoid_shares(logits)
    sums_to_one = x.before_softmax() or second_class(x)
    return x if norm == "L1" and sums_to_one else operators.unit_length(x, int(norm[1]))
