"""scikit-learn estimators, live or from a ``.skops`` file."""

import inspect
import io
import json
import zipfile
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from qff.errors import QffError
from qff.importers.options import ImportOptions, activate_as_typed
from qff.importers.readers import sklearn_linear
from qff.importers.readers.archives import check_archive
from qff.importers.record.graph import ModelOutput
from qff.importers.record.operators import named_classes
from qff.importers.record.scores import Scores
from qff.importers.record.tensor import Tensor, concatenated
from qff.importers.refusals import named_kind, not_understood, reader, unsupported

# Parts of an ordinary fitted model that some releases of skops do not trust by themselves.
_TRUSTED = (
    "numpy.dtype",
    "sklearn.compose._column_transformer._RemainderColsList",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.feature_selection._univariate_selection.f_regression",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
)
_SEARCHES = ("sklearn.model_selection.", "sklearn.feature_selection.", "sklearn.linear_model.")
# What a search or a selection keeps only for fitting. It is left unloaded, since it may hold functions of any kind.
_FOR_FITTING = {"cv", "_checked_cv_orig", "scoring", "scorer_", "refit", "score_func"}
_FOR_FITTING |= {"param_grid", "param_distributions", "cv_results_", "best_params_", "_loss_function_"}
# The parameters that the code below follows, or whose whole effect is in what was fitted. Any other, as a later
# release may add, must be at its default.
_PARAMETERS = {
    **dict.fromkeys(
        ("MLPRegressor", "MLPClassifier"),
        "activation alpha batch_size beta_1 beta_2 early_stopping epsilon hidden_layer_sizes learning_rate "
        "learning_rate_init loss max_fun max_iter momentum n_iter_no_change nesterovs_momentum power_t random_state "
        "shuffle solver tol validation_fraction verbose warm_start",
    ),
    **dict.fromkeys(
        ("PCA", "IncrementalPCA", "TruncatedSVD"),
        "algorithm batch_size copy iterated_power n_components n_iter n_oversamples power_iteration_normalizer "
        "random_state svd_solver tol whiten",
    ),
    **dict.fromkeys(("MinMaxScaler", "MaxAbsScaler"), "clip copy feature_range"),
    **dict.fromkeys(sklearn_linear.KINDS, sklearn_linear.PARAMETERS),
    "StandardScaler": "copy with_mean with_std",
    "RobustScaler": "copy quantile_range unit_variance with_centering with_scaling",
    "ColumnTransformer": (
        "force_int_remainder_cols n_jobs remainder sparse_threshold transformer_weights transformers verbose "
        "verbose_feature_names_out"
    ),
    "Pipeline": "memory steps transform_input verbose",
    "TransformedTargetRegressor": "check_inverse func inverse_func regressor transformer",
}


def read(path: Path, options: ImportOptions) -> list[ModelOutput]:
    check_archive(path)
    skops, data = reader("skops.io", "skops"), _as_needed_to_predict(path)
    found = skops.get_untrusted_types(data=data)
    if untrusted := [name for name in found if name not in _TRUSTED]:
        problem = QffError(f"the file holds {', '.join(untrusted)}, which could run code, so qff does not load it")
        raise next(filter(None, (named_kind(name) for name in untrusted if name.startswith("sklearn.tree."))), problem)
    return from_live(skops.loads(data, trusted=found), options)


def _as_needed_to_predict(path: Path) -> bytes:
    def pruned(node: dict[str, Any]) -> dict[str, Any]:
        is_search = str(node.get("__module__")).startswith(_SEARCHES)
        if is_search and node.get("__loader__") == "ObjectNode" and (state := node.get("content")):
            kept = [name not in _FOR_FITTING for name in state["content"]]
            state["content"] = dict(compress(state["content"].items(), kept))
            state["key_types"]["content"] = list(compress(state["key_types"]["content"], kept))
        return node

    data = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(data, "w") as target:
        for name in source.namelist():
            member = source.read(name)
            target.writestr(
                name, json.dumps(json.loads(member, object_hook=pruned)) if name == "schema.json" else member
            )
    return data.getvalue()


def from_live(model: Any, options: ImportOptions) -> list[ModelOutput]:
    first = model
    while _kind(first) == "Pipeline":
        first = next(step for _, step in first.steps if step not in (None, "passthrough"))
    if not hasattr(first, "n_features_in_"):
        raise QffError(f"the {type(model).__name__} is not a fitted model")
    names = tuple(map(str, getattr(first, "feature_names_in_", ()))) or None
    return [ModelOutput(first.n_features_in_, lambda row: _predicted(model, row), input_names=names)]


def _kind(step: Any) -> str:
    """A user's subclass may compute anything, so it goes by its full name, which matches nothing."""
    kind = type(step)
    return kind.__name__ if kind.__module__.startswith("sklearn.") else f"{kind.__module__}.{kind.__name__}"


def _checked_kind(step: Any) -> str:
    kind = _kind(step)
    if kind in _PARAMETERS:
        for name, parameter in inspect.signature(type(step)).parameters.items():
            if name not in _PARAMETERS[kind].split() and getattr(step, name, parameter.default) != parameter.default:
                raise not_understood(kind, "parameter", name)
    return kind


def _predicted(model: Any, x: Tensor) -> Tensor | Scores:
    match _checked_kind(model):
        case "Pipeline":
            for _, step in model.steps[:-1]:
                x = _transformed(step, x)
            return _predicted(model.steps[-1][1], x)
        case "GridSearchCV" | "RandomizedSearchCV" | "HalvingGridSearchCV" | "HalvingRandomSearchCV":
            return _predicted(model.best_estimator_, x)
        case "TransformedTargetRegressor":
            targets = _predicted(model.regressor_, x)
            if not isinstance(targets, Tensor):
                raise unsupported("TransformedTargetRegressor of a classifier", "estimator")
            gain, offset = _scaling(model.transformer_, "inverse_func")
            return targets.scaled(1 / gain, -offset / gain)
        case "MLPRegressor":
            return _perceptron(model, x)
        case "MLPClassifier":
            scores = _perceptron(model, x)
            if scores.width == 1:
                scores = sklearn_linear.both_classes(scores)
            elif model.out_activation_ != "softmax":
                return scores  # Several independent labels.
            return named_classes(Scores(scores), model.classes_)
        case kind if kind in sklearn_linear.KINDS:
            if not hasattr(model, "coef_"):
                raise QffError(f"the {kind} is not a fitted model")
            return sklearn_linear.predicted(kind, model, x)
    raise unsupported(_kind(model), "estimator")


def _perceptron(model: Any, x: Tensor) -> Tensor:
    if not hasattr(model, "coefs_"):
        raise QffError(f"the {_kind(model)} is not a fitted model")
    activations = [model.activation] * (len(model.coefs_) - 1) + [model.out_activation_]
    for weights, bias, activation in zip(model.coefs_, model.intercepts_, activations, strict=True):
        x = activate_as_typed(x.dense(weights.T, bias), activation)
    return x


def _transformed(step: Any, x: Tensor) -> Tensor:
    match _checked_kind(step):
        case "Pipeline":
            for _, inner in step.steps:
                x = _transformed(inner, x)
            return x
        case "ColumnTransformer":
            return _by_column(step, x)
        case "PCA" | "IncrementalPCA":
            spread = np.sqrt(step.explained_variance_) if step.whiten else np.ones(1)
            return x.scaled(1, -step.mean_).dense(step.components_).scaled(1 / spread.clip(np.finfo(spread.dtype).eps))
        case "TruncatedSVD":
            return x.dense(step.components_)
        case "VarianceThreshold" | "SelectKBest" | "SelectPercentile" | "SelectFromModel" | "RFE" | "RFECV":
            return x.picked(step.get_support(indices=True))
    x = x.scaled(*_scaling(step))
    return x.clip(*getattr(step, "feature_range", (-1, 1))) if getattr(step, "clip", False) else x


def _scaling(step: Any, function: str = "func") -> tuple[Any, Any]:
    """The gain and the offset of a step that scales each value by itself.

    ``function`` is the one that a FunctionTransformer would run: its inverse, where it transforms the targets.
    """

    def number(attribute: str, used: bool, default: float) -> Any:
        return np.asarray(getattr(step, attribute), np.float64) if used else default

    match _checked_kind(step):
        case "Pipeline":
            gain, offset = 1.0, 0.0
            for next_gain, next_offset in (_scaling(inner, function) for _, inner in step.steps):
                gain, offset = gain * next_gain, offset * next_gain + next_offset
            return gain, offset
        case "MinMaxScaler":
            return number("scale_", True, 1), number("min_", True, 0)
        case "StandardScaler":
            centre, spread = number("mean_", step.with_mean, 0), number("scale_", step.with_std, 1)
        case "RobustScaler":
            centre, spread = number("center_", step.with_centering, 0), number("scale_", step.with_scaling, 1)
        case "MaxAbsScaler":
            centre, spread = 0, number("scale_", True, 1)
        case kind:
            if not (
                step in (None, "passthrough") or (kind == "FunctionTransformer" and getattr(step, function) is None)
            ):
                raise unsupported(kind, "step")
            centre, spread = 0, 1
    return 1 / spread, -centre / spread


def _by_column(step: Any, x: Tensor) -> Tensor:
    parts = []
    for name, inner, _ in step.transformers_:
        columns = step._transformer_to_input_indices[name]  # Names, masks and slices, as scikit-learn resolved them.
        if inner != "drop" and len(columns):
            part = _transformed(inner, x.picked(np.array(columns)))
            parts.append(part.scaled((step.transformer_weights or {}).get(name, 1.0)))
    return concatenated(parts)
