"""scikit-learn models, live, from skops and from skl2onnx, against their own answer."""

import joblib
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import skl2onnx
import skops.io
from scipy.stats import loguniform
from sklearn import linear_model, svm
from sklearn import preprocessing as pre
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold, RandomizedSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

import qff
from qff.network import Decision
from tests.importers.support import assert_answers, assert_labels, load, refusal, sample

pytestmark = pytest.mark.filterwarnings("ignore")
ROWS = sample() * np.float32([1, 10, 0.1, 3]) + np.float32([5, -20, 0, 1])
UNSEEN = 1.5 * ROWS
TARGETS = np.stack([100 + ROWS[:, 0] * ROWS[:, 3], ROWS[:, 2]], axis=1)


def regressor(activation="tanh"):
    return MLPRegressor(hidden_layer_sizes=(6, 5), activation=activation, max_iter=5, random_state=0)


def classifier():
    return make_pipeline(pre.StandardScaler(), MLPClassifier(hidden_layer_sizes=(6,), max_iter=5, random_state=0))


def saved(model, form, folder, rows=ROWS, **settings):
    path = folder / f"model.{form}"
    if form == "skops":
        skops.io.dump(model, path)
    elif form == "onnx":
        path.write_bytes(skl2onnx.to_onnx(model, rows[:1], **settings).SerializeToString())
    return model if form == "live" else path


@pytest.mark.parametrize("form", ["live", "skops", "onnx"])
@pytest.mark.parametrize(
    "step, activation",
    [
        (pre.StandardScaler(), "relu"),
        (pre.StandardScaler(with_mean=False), "logistic"),
        (pre.MinMaxScaler((-1, 2)), "identity"),
        (pre.MinMaxScaler(clip=True), "tanh"),
        (pre.RobustScaler(), "tanh"),
        (pre.MaxAbsScaler(), "tanh"),
        (make_pipeline(pre.StandardScaler(), PCA(3, whiten=True)), "tanh"),
        (SelectKBest(f_regression, k=2), "tanh"),
        (ColumnTransformer([("a", pre.StandardScaler(), [3, 1]), ("b", "drop", [0])], remainder="passthrough"), "tanh"),
    ],
)
def test_pipelines(tmp_path, form, step, activation):
    model = make_pipeline(step, regressor(activation)).fit(ROWS, TARGETS[:, 0])
    assert_answers(load(saved(model, form, tmp_path)), UNSEEN, model.predict(UNSEEN))


@pytest.mark.parametrize("form", ["live", "skops"])  # skl2onnx has no converter for it.
def test_scaled_targets(tmp_path, form):
    inner = make_pipeline(pre.StandardScaler(), regressor())
    model = TransformedTargetRegressor(inner, transformer=pre.MinMaxScaler()).fit(ROWS, TARGETS)
    assert_answers(load(saved(model, form, tmp_path)), UNSEEN, model.predict(UNSEEN))


@pytest.mark.parametrize("form", ["live", "skops", "onnx"])
def test_several_targets(tmp_path, form):
    model = regressor().fit(ROWS, TARGETS)
    assert_answers(load(saved(model, form, tmp_path)), UNSEEN, model.predict(UNSEEN))


@pytest.mark.parametrize("form, zipmap", [("live", None), ("skops", None), ("onnx", True), ("onnx", False)])
@pytest.mark.parametrize("classes", [("fault", "ok"), ("high", "low", "stall"), (3, 7), (1, 2, 5)])
def test_classifiers_give_predict_proba_and_keep_their_classes(tmp_path, form, zipmap, classes):
    model = classifier().fit(ROWS, np.resize(classes, len(ROWS)))
    network = load(saved(model, form, tmp_path, options={"zipmap": zipmap}))
    assert_answers(network, UNSEEN, model.predict_proba(UNSEEN))
    assert network.decision == Decision(tuple(map(str, classes)))
    assert network.output_names == tuple(f"p_{name}" for name in classes)


def test_independent_labels_have_no_one_class():
    model = classifier().fit(ROWS, ROWS[:, :3] > ROWS[:, :3].mean(axis=0))
    network = load(model)
    assert_answers(network, UNSEEN, model.predict_proba(UNSEEN))
    assert network.decision is None


@pytest.mark.parametrize("form", ["live", "skops", "onnx"])
def test_column_names_are_kept(tmp_path, form):
    table = pd.DataFrame(ROWS, columns=["mach", "alt", "aoa", "q"])
    scale = ColumnTransformer([("a", pre.StandardScaler(), ["q", "alt"]), ("b", pre.MinMaxScaler(), ["mach", "aoa"])])
    model = make_pipeline(scale, regressor()).fit(table, TARGETS[:, 0])
    network = load(saved(model, form, tmp_path, table))
    assert network.input_names == ("mach", "alt", "aoa", "q")
    assert_answers(network, ROWS, model.predict(table))


def own_score(model, rows, targets):
    return -np.abs(model.predict(rows) - targets).max()


@pytest.mark.parametrize("form", ["live", "skops"])
@pytest.mark.parametrize(
    "search",
    [
        GridSearchCV(regressor(), {"alpha": [0.1, 1]}, cv=2),
        GridSearchCV(regressor(), {"alpha": [0.1, 1]}, cv=KFold(2), scoring=["r2", "explained_variance"], refit="r2"),
        RandomizedSearchCV(
            regressor(), {"alpha": loguniform(0.1, 1)}, n_iter=2, cv=2, scoring=own_score, random_state=0
        ),
    ],
)
def test_a_search_gives_its_best_model(tmp_path, form, search):
    search.fit(ROWS, TARGETS)
    assert_answers(load(saved(search, form, tmp_path)), ROWS, search.predict(ROWS))


@pytest.mark.parametrize("form", ["live", "skops", "onnx"])
def test_a_random_forest_is_refused_as_trees(tmp_path, form):
    model = RandomForestRegressor(2, random_state=0).fit(ROWS, TARGETS[:, 0])
    assert "decision trees" in refusal(saved(model, form, tmp_path))


def test_a_parameter_of_a_later_release_must_be_at_its_default():
    class StandardScaler(pre.StandardScaler):
        __module__ = pre.StandardScaler.__module__

        def __init__(self, squash=False):
            super().__init__()
            self.squash = squash

    model = make_pipeline(StandardScaler(), regressor()).fit(ROWS, TARGETS)
    assert_answers(load(model), ROWS, model.predict(ROWS))
    assert "parameter 'squash'" in refusal(model.set_params(standardscaler__squash=True))


class Doubled(MLPRegressor):
    def predict(self, rows):
        return 2 * super().predict(rows)


@pytest.mark.parametrize(
    "model, words",
    [
        (make_pipeline(pre.PolynomialFeatures(), regressor()), "PolynomialFeatures"),
        (make_pipeline(pre.Normalizer(), regressor()), "Normalizer"),
        (make_pipeline(SimpleImputer(), regressor()), "SimpleImputer"),
        (TransformedTargetRegressor(regressor(), func=np.arcsinh, inverse_func=np.sinh), "FunctionTransformer"),
        (
            TransformedTargetRegressor(
                regressor(), transformer=pre.FunctionTransformer(None, np.sinh, check_inverse=False)
            ),
            "FunctionTransformer",
        ),
        (DecisionTreeRegressor(), "DecisionTreeRegressor"),
        (Doubled(max_iter=2), "Doubled"),
    ],
)
def test_other_steps_are_refused_by_name(model, words):
    assert words in refusal(model.fit(ROWS, TARGETS))


def test_an_unfitted_model():
    assert "not a fitted model" in refusal(classifier())


def test_a_skops_file_with_foreign_types_is_not_loaded(tmp_path):
    assert "Doubled, which could run code" in refusal(saved(Doubled(), "skops", tmp_path))


def test_the_line_offered_for_a_pickle_works(tmp_path, monkeypatch):
    model = regressor().fit(ROWS, TARGETS)
    monkeypatch.chdir(tmp_path)
    joblib.dump(model, "model.joblib")
    exec(refusal("model.joblib").split('"')[1])
    assert_answers(load("model.skops"), ROWS, model.predict(ROWS))


@pytest.mark.parametrize("form", ["live", "skops", "onnx"])
@pytest.mark.parametrize(
    "estimator, targets",
    [
        (linear_model.LinearRegression(), TARGETS),
        (linear_model.Ridge(fit_intercept=False), TARGETS),
        (linear_model.LassoCV(cv=KFold(2), alphas=3), TARGETS[:, 0]),
        (linear_model.SGDRegressor(), TARGETS[:, 0]),
        (linear_model.BayesianRidge(), TARGETS[:, 0]),
        (svm.LinearSVR(), TARGETS[:, 1]),
    ],
)
def test_linear_regressors(tmp_path, form, estimator, targets):
    model = make_pipeline(pre.StandardScaler(), estimator).fit(ROWS, targets)
    network = load(saved(model, form, tmp_path))
    assert_answers(network, UNSEEN, model.predict(UNSEEN))
    assert len(network.layers) == 1


@pytest.mark.parametrize("form", ["live", "skops", "onnx"])
@pytest.mark.parametrize("edges", [[5], [4, 6]])
@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.LogisticRegression(),
        linear_model.LogisticRegressionCV(Cs=[1], cv=2, scoring="accuracy"),
        linear_model.SGDClassifier("log_loss", alpha=0.1, random_state=0),
        linear_model.SGDClassifier(random_state=0),
        linear_model.RidgeClassifier(),
        svm.LinearSVC(),
        LinearDiscriminantAnalysis(),
    ],
)
def test_linear_classifiers(tmp_path, form, edges, estimator):
    labels = np.array(["low", "mid", "high"])[np.digitize(ROWS[:, 0], edges)]
    model = make_pipeline(pre.StandardScaler(), estimator).fit(ROWS, labels)
    options = {} if isinstance(estimator, svm.LinearSVC) else {"zipmap": False}
    path, case = saved(model, form, tmp_path, options={id(estimator): options}), (form, len(edges) + 1)
    if case == ("onnx", 3) and getattr(estimator, "loss", "") == "log_loss":
        # That is the converter's guard against a sum of 0. Both outputs need it, so there is none to choose.
        assert refusal(path) == "a Cast of a layer's values to bool cannot be run"
        return
    if case == ("onnx", 2) and isinstance(estimator, linear_model.RidgeClassifier | svm.LinearSVC):
        assert_labels(load(path, output="label"), ROWS, model.predict(ROWS))  # It is chosen from (-z, z).
        assert_answers(load(path, output="label"), ROWS, model.decision_function(ROWS)[:, None] * [-1, 1])
        return
    if form == "onnx":  # The converter's scores are not always scikit-learn's.
        expected = onnxruntime.InferenceSession(path).run(None, {"X": ROWS})[1]
    else:
        expected = getattr(model, "predict_proba", model.decision_function)(ROWS)
    network = load(path)
    assert_answers(network, ROWS, expected)
    assert_labels(network, ROWS, model.predict(ROWS))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_logistic_model_is_one_layer_in_onnx_too(tmp_path, classes):
    model = linear_model.LogisticRegression().fit(ROWS, np.arange(len(ROWS)) % classes)
    network = load(saved(model, "onnx", tmp_path))
    assert_answers(network, ROWS, model.predict_proba(ROWS))
    assert len(network.layers) == 1


def test_a_logistic_model_of_an_older_release_keeps_its_scheme():
    model = linear_model.LogisticRegression().fit(ROWS, np.arange(len(ROWS)) % 3)
    model.multi_class = "ovr"
    odds = 1 / (1 + np.exp(-model.decision_function(ROWS)))
    assert_answers(load(model), ROWS, odds / odds.sum(axis=1, keepdims=True))
    model.fit(ROWS, np.arange(len(ROWS)) % 2).multi_class = "multinomial"
    odds = np.exp(model.decision_function(ROWS)[:, None] * [-1, 1])
    assert_answers(load(model), ROWS, odds / odds.sum(axis=1, keepdims=True))


def test_linear_models_with_other_rules_are_refused():
    assert "modified_huber" in refusal(linear_model.SGDClassifier("modified_huber").fit(ROWS, ROWS[:, 0] > 5))
    assert "independent labels" in refusal(linear_model.RidgeClassifier().fit(ROWS, ROWS > 1))
    assert "PoissonRegressor" in refusal(linear_model.PoissonRegressor().fit(ROWS, ROWS[:, 0] ** 2))


@pytest.mark.parametrize("form", ["live", "skops"])
def test_one_against_the_rest_where_every_class_is_unlikely(tmp_path, form):
    model = linear_model.SGDClassifier("log_loss", random_state=0).fit(ROWS, np.digitize(ROWS[:, 0], [4, 6]))
    model.coef_ /= np.abs(model.decision_function(ROWS)).max() / 50
    model.intercept_[:] = -200
    rows = ROWS.astype(np.float64)
    assert -700 < model.decision_function(rows).min() < model.decision_function(rows).max() < -70
    assert_answers(load(saved(model, form, tmp_path)), rows, model.predict_proba(rows))
    quantized = qff.quantize(model, rows, bits=16, proof_effort=0)
    np.testing.assert_allclose(quantized.predict(rows), model.predict_proba(rows), atol=0.02)
