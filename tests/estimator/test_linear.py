import pickle

import numpy as np
import pytest

import xpreg
from tests.support import assert_close, exact, in_batches, noisy_plane, real_data

pytest.importorskip("sklearn")
from sklearn import linear_model, model_selection, pipeline, preprocessing
from sklearn.utils.estimator_checks import parametrize_with_checks


@pytest.mark.filterwarnings("ignore::xpreg.errors.RankWarning")
@parametrize_with_checks([xpreg.LinearRegression(), xpreg.LinearRegression(alpha=0.01)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_one_import_changes_in_a_search():
    X, y = real_data("diabetes")
    ours, theirs = (
        model_selection.GridSearchCV(
            pipeline.Pipeline([("scale", preprocessing.StandardScaler()), ("model", model)]),
            {"model__alpha": [0.1, 10, 1000]},
        ).fit(X, y)
        for model in (xpreg.LinearRegression(), linear_model.Ridge())
    )
    assert_close(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], 1e-10)
    assert_close(pickle.loads(pickle.dumps(ours)).predict(X), theirs.predict(X), 1e-10)


def test_partial_fit_is_exact_and_arrays_stay(xp, rng):
    X, y, w = xp.stored(*noisy_plane(rng), rng.random(200))
    model = xpreg.LinearRegression().fit(xp(X[:2]), xp(y[:2]), w[:2])
    for batch in in_batches(66, X[2:], y[2:], w[2:]):
        model.partial_fit(*map(xp, batch))
    assert_close(model.coef_, exact(X, y, w).coef, xp.tolerance(1e-12))
    assert xp.owns(model.coef_)
    assert xp.owns(model.predict(xp(X)))
    assert_close(model.score(xp(X), y, w), model.result_.r2, xp.tolerance(1e-12))


def test_partial_fit_meets_levels_late(pd, rng):
    X = pd.DataFrame({"x": rng.normal(size=90), "kind": pd.Categorical(np.arange(90) // 30)})
    y, model = rng.normal(size=90), xpreg.LinearRegression()
    with pytest.warns(xpreg.errors.RankWarning):
        model.partial_fit(X[:30], y[:30])
    model.partial_fit(X[30:][["kind", "x"]].astype({"kind": int}), y[30:])
    assert model.feature_names_in_.tolist() == ["x", "kind"]
    assert_close(model.predict(X[["kind", "x"]]), xpreg.fit(X, y).predict(X), 1e-10)
    with pytest.raises(ValueError, match="kind"):
        model.predict(X[["x"]])


def test_other_losses_have_no_partial_fit(rng):
    X, y = noisy_plane(rng)
    model = xpreg.LinearRegression(loss=xpreg.losses.Huber()).fit(X, y)
    assert_close(model.coef_, xpreg.fit(X, y, loss=xpreg.losses.Huber()).coef)
    assert not hasattr(model, "partial_fit")


def test_predictions_follow_the_attributes(pd, rng):
    X, y = noisy_plane(rng)
    frame = pd.DataFrame(X, columns=list("abc"))
    model = xpreg.LinearRegression().fit(frame, y)
    model.coef_[0] = 0
    model.intercept_ += 100
    expected = X @ model.coef_ + model.intercept_
    assert_close(model.predict(frame[["c", "b", "a"]]), expected)
    assert_close(model.score(frame, y), 1 - np.mean((y - expected) ** 2) / y.var())
    assert_close(model.result_.coef, exact(X, y).coef)


def test_attributes_alone_make_a_model(rng):
    X, model = rng.normal(size=(9, 2)), xpreg.LinearRegression()
    model.coef_, model.intercept_ = np.array([[1.0, 2], [3, 4]]), 5
    assert_close(model.predict(X), X @ model.coef_.T + 5)


def test_a_feature_may_be_pruned_from_the_attributes(pd, rng):
    X, y = noisy_plane(rng)
    model = xpreg.LinearRegression().fit(pd.DataFrame(X, columns=list("abc")), y)
    model.coef_, model.feature_names_in_ = model.coef_[1:], model.feature_names_in_[1:]
    model.n_features_in_ = 2
    pruned = pd.DataFrame(X[:, 1:], columns=list("bc"))
    assert_close(model.predict(pruned), X[:, 1:] @ model.coef_ + model.intercept_)
