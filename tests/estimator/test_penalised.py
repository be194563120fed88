"""Each estimator beside scikit-learn's, which gets a tight tolerance."""

import inspect

import numpy as np
import pytest
from scipy import sparse

import xpreg
from tests.support import assert_close, real_data, sparse_plane

pytest.importorskip("sklearn")
import sklearn
from sklearn import linear_model, model_selection
from sklearn.utils.estimator_checks import parametrize_with_checks

NAMES = ["Ridge", "RidgeCV", "Lasso", "LassoCV", "ElasticNet", "ElasticNetCV"]
TIGHT = {"tol": 1e-13, "max_iter": 10**6}
OURS_ALONE = {"n_iter_", "solver_", "dual_gap_"}


@pytest.mark.filterwarnings("ignore::xpreg.errors.RankWarning")
@parametrize_with_checks(
    [
        *(
            getattr(xpreg, name)(**{"alphas": 5} if name[0] != "R" and "CV" in name else {})
            for name in NAMES
        ),
        xpreg.LinearRegression(positive=True),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", [*NAMES, "LinearRegression"])
def test_it_takes_all_of_scikit_learns_parameters(name):
    ours, theirs = (inspect.signature(getattr(m, name)).parameters for m in (xpreg, linear_model))
    for parameter in theirs.values():
        if parameter.default not in ("deprecated", "warn"):
            assert ours[parameter.name].replace(annotation=parameter.empty) == parameter


def assert_alike(name, X, y, w=None, tolerance=1e-7, fit_params=None, **settings):
    tight = {} if name in ("Ridge", "RidgeCV", "LinearRegression") else TIGHT
    ours, theirs = (
        getattr(module, name)(**settings, **tight).fit(X, y, sample_weight=w, **fit_params or {})
        for module in (xpreg, linear_model)
    )
    for attribute in filter(lambda own: own.endswith("_"), vars(theirs)):
        actual, expected = np.asarray(getattr(ours, attribute)), getattr(theirs, attribute)
        if attribute not in OURS_ALONE:
            assert_close(actual, expected, tolerance, tolerance * np.max(np.abs(expected)))
    assert_close(ours.predict(X), theirs.predict(X), tolerance, tolerance)
    assert ours.coef_.dtype == theirs.coef_.dtype == ours.predict(X).dtype
    return ours


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("targets", [(), (1,), (2,)])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
def test_scales_shapes_and_attributes(rng, name, intercept, targets):
    X, w = rng.normal(size=(60, 7)) + 1, rng.uniform(0.1, 2, 60)
    targets = () if targets == (2,) and name in ("LassoCV", "ElasticNetCV") else targets
    y = X @ rng.normal(size=(7, *targets)) + 3 * rng.normal(size=(60, *targets))
    settings = {"alpha": 0.3} if "CV" not in name else {}
    ours = assert_alike(name, X, y, w, fit_intercept=intercept, **settings)
    assert np.all(abs(np.asarray(getattr(ours, "dual_gap_", 0))) < 1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_float32_rows_give_float32_results(rng, name):
    X = rng.normal(size=(60, 4)).astype("f4")
    model = getattr(xpreg, name)().fit(X, 9 * X[:, 0].astype(float))
    assert model.coef_.dtype == model.intercept_.dtype == model.predict(X).dtype == np.float32


def test_positive_least_squares(rng):
    X, y = real_data("diabetes")
    assert_alike("LinearRegression", X, y, positive=True)
    assert_alike("LinearRegression", X, y, rng.random(len(y)))
    model = (
        xpreg.LinearRegression(positive=True).fit(X[:200], y[:200]).partial_fit(X[200:], y[200:])
    )
    assert_close(model.coef_, linear_model.LinearRegression(positive=True).fit(X, y).coef_, 1e-9)


@pytest.mark.parametrize(
    "cv", [3, model_selection.ShuffleSplit(3, random_state=0), model_selection.TimeSeriesSplit(3)]
)
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("RidgeCV", {"alphas": [30, 0, 3]}),
        ("RidgeCV", {"scoring": "neg_mean_absolute_error"}),
        ("LassoCV", {"alphas": 20, "positive": True}),
        ("ElasticNetCV", {"alphas": 9, "l1_ratio": [0.2, 1], "eps": 0.01}),
        ("ElasticNetCV", {"alphas": [0.01, 1, 0.1], "l1_ratio": [0, 0.7]}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning:sklearn")
def test_any_splitter(rng, cv, name, settings):
    X = rng.normal(size=(50, 6))
    y = X[:, :2] @ [1, 0.5] + rng.normal(size=50)
    assert_alike(name, X, y, rng.uniform(0.5, 2, 50), cv=cv, **settings)


@pytest.mark.parametrize("shape", [(40, 5), (12, 30), (30, 300), (150, 30)])
@pytest.mark.parametrize("intercept", [False, True])
def test_leave_one_out_is_that_of_refits(rng, shape, intercept):
    X, y = sparse_plane(rng, *shape)
    X = X.toarray() if shape[1] < 100 and shape[0] < 100 else X
    w, alphas = rng.integers(4, size=len(y)) / 2, [1e-3, 2.0]
    model = xpreg.RidgeCV(alphas, fit_intercept=intercept, store_cv_results=True, scoring="r2")
    model.fit(X, y, w)
    dense = sparse.csr_array(X).toarray()
    for row in range(6):
        others = w * (np.arange(len(y)) != row)
        for alpha, prediction in zip(alphas, model.cv_results_[row], strict=True):
            peer = linear_model.Ridge(alpha, fit_intercept=intercept, solver="svd")
            assert_close(prediction, peer.fit(dense, y, others).predict(dense)[row], 1e-8, 1e-10)


def test_leave_one_out_on_sparse_rows_beside_a_clock(rng):
    X, y = sparse_plane(rng, 40, 300)
    X = sparse.hstack([X, 1.7e9 + rng.uniform(0, 3e7, (40, 1))]).tocsr()
    errors = xpreg.RidgeCV([0.1], store_cv_results=True).fit(X, y).cv_results_[:, 0]
    for row in range(3):
        others = np.arange(40) != row
        residual = y[row] - xpreg.fit(X.toarray()[others], y[others], alpha=0.1).predict(X)[row]
        assert_close(errors[row], residual**2, 1e-7)


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_a_penalty_for_each_target(rng, scoring):
    X = rng.normal(size=(40, 9))
    Y = X @ rng.normal(size=(9, 3)) + [0.01, 3, 30] * rng.normal(size=(40, 3))
    settings = {"alpha_per_target": True, "store_cv_results": True, "scoring": scoring}
    model = assert_alike("RidgeCV", X, Y, alphas=np.geomspace(1e-3, 1e4, 8), **settings)
    assert len(set(model.alpha_)) == 3
    assert_alike("Ridge", X, Y, alpha=model.alpha_)
    assert_alike("Ridge", X, Y, alpha=np.array([0.7]))


@pytest.mark.parametrize("name", ["RidgeCV", "LassoCV"])
def test_groups_reach_the_splitter(rng, name):
    X, groups = rng.normal(size=(60, 4)), {"groups": np.arange(60) % 7}
    y, cv = X[:, 0] + rng.normal(size=60), model_selection.GroupKFold(3)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = assert_alike(name, X, y, fit_params=groups, cv=cv)
    assert getattr(xpreg, name)(cv=cv).fit(X, y, **groups).alpha_ == routed.alpha_


def test_a_wide_sparse_lasso_has_no_duality_gap(rng):
    X, y = sparse_plane(rng, 3000, 2000)
    model = assert_alike("Lasso", X, y, alpha=5e-3)
    assert model.result_.solver == "Iterative"
    assert model.dual_gap_ < 1e-12
    assert model.sparse_coef_.nnz == np.count_nonzero(model.coef_) > 0


def test_a_search_reaches_nested_settings():
    X, y = real_data("diabetes")
    model = xpreg.LinearRegression(loss=xpreg.losses.Huber(), solver=xpreg.GradientDescent())
    grid = {"loss__delta": [1e-3, 100.0], "solver__tol": [1e-8]}
    best = model_selection.GridSearchCV(model, grid, cv=3).fit(X, y).best_estimator_
    assert (best.loss.delta, best.get_params()["solver__tol"], model.loss.delta) == (
        100,
        1e-8,
        None,
    )
    assert_close(best.coef_, xpreg.fit(X, y, loss=xpreg.losses.Huber(100.0)).coef, 1e-5)
    with pytest.raises(ValueError, match="loss__q"):
        model.set_params(loss__q=0.5)
