"""scikit-learn's linear models."""

from typing import Any

import numpy as np

from qff.importers.record.log_softmax import sigmoid_shares
from qff.importers.record.operators import named_classes
from qff.importers.record.scores import Scores
from qff.importers.record.tensor import Tensor
from qff.importers.refusals import not_understood, unsupported
from qff.network.activations import Activation

_REGRESSORS = (
    *("LinearRegression", "Ridge", "RidgeCV", "Lasso", "LassoCV", "ElasticNet", "ElasticNetCV", "Lars", "LarsCV"),
    *("LassoLars", "LassoLarsCV", "LassoLarsIC", "MultiTaskLasso", "MultiTaskLassoCV", "MultiTaskElasticNet"),
    *("MultiTaskElasticNetCV", "OrthogonalMatchingPursuit", "OrthogonalMatchingPursuitCV", "BayesianRidge"),
    *("ARDRegression", "HuberRegressor", "QuantileRegressor", "TheilSenRegressor", "SGDRegressor", "LinearSVR"),
)
_LOGISTIC = ("LogisticRegression", "LogisticRegressionCV")
_WITHOUT_PROBABILITIES = ("RidgeClassifier", "RidgeClassifierCV", "LinearSVC", "Perceptron")
KINDS = (*_REGRESSORS, *_LOGISTIC, *_WITHOUT_PROBABILITIES, "LinearDiscriminantAnalysis", "SGDClassifier")
# The code below follows these, or their whole effect is in what was fitted.
PARAMETERS = (
    "C Cs alpha alpha_1 alpha_2 alpha_init alpha_per_target alphas average class_weight compute_score copy copy_X "
    "covariance_estimator criterion cv dual early_stopping eps epsilon eta0 fit_intercept fit_path gcv_mode "
    "intercept_scaling jitter l1_ratio l1_ratios lambda_1 lambda_2 lambda_init learning_rate loss max_iter "
    "max_n_alphas max_subpopulation multi_class n_alphas n_components n_iter_no_change n_jobs n_nonzero_coefs "
    "n_subsamples noise_variance penalty positive power_t precompute priors quantile random_state refit scoring "
    "selection shrinkage shuffle solver solver_options store_covariance store_cv_results threshold_lambda tol "
    "use_legacy_attributes validation_fraction verbose warm_start"
)


def predicted(kind: str, model: Any, x: Tensor) -> Tensor | Scores:
    """``predict`` for a regressor. For a classifier, ``predict_proba``, or without that ``decision_function``."""
    weights = np.atleast_2d(model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_)
    scores = x.dense(weights, np.broadcast_to(model.intercept_, len(weights)))
    if kind in _REGRESSORS:
        return scores
    if kind.startswith("Ridge") and model._label_binarizer.y_type_.startswith("multilabel"):
        raise unsupported(f"{kind} with several independent labels", "estimator")
    if kind == "SGDClassifier" and model.loss in ("modified_huber", "log"):
        raise not_understood(kind, "loss", model.loss)
    if kind in _WITHOUT_PROBABILITIES or (kind == "SGDClassifier" and model.loss != "log_loss"):
        rule = Scores(scores, "threshold", threshold=0.0) if scores.width == 1 else Scores(scores)
        return named_classes(rule, model.classes_)
    return named_classes(Scores(_probabilities(kind, model, scores)), model.classes_)


def _probabilities(kind: str, model: Any, scores: Tensor) -> Tensor:
    scheme = getattr(model, "multi_class", None)  # A model from before scikit-learn 1.8 has that.
    if scores.width == 1:  # A softmax of (-z, z) is a sigmoid of 2 z.
        return both_classes(scores.scaled(2 if scheme == "multinomial" else 1).activate(Activation("sigmoid")))
    if kind == "SGDClassifier" or scheme in ("ovr", "warn") or model.solver == "liblinear":
        return sigmoid_shares(scores)
    return scores.softmax()


def both_classes(probability: Tensor) -> Tensor:
    """As ``predict_proba`` has them, from the second's probability."""
    return probability.picked(np.array([0, 0])).scaled([-1, 1], [1, 0])
