"""Choosing l1, a penalty for each target, and folds from labels, against refits by peers."""

import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_optimal, exact, fit_and_passes, in_batches
from xpreg import CrossValidation
from xpreg.errors import GridEdgeWarning, InputError

pytest.importorskip("sklearn")
from sklearn import linear_model, model_selection, pipeline, preprocessing

ALPHAS = [0.01, 1, 10, 100, 1e4]
pytestmark = pytest.mark.filterwarnings("ignore::xpreg.errors.GridEdgeWarning")


def few_signals(rng, n=90, d=12):
    X = rng.normal(size=(n, d)) * rng.uniform(0.5, 3, d) + 4
    return X, X[:, :3] @ [1, -1, 0.5] + 2 * rng.normal(size=n)


def refit_scores(make, X, y, labels):
    """`make(penalty, share of the rows)` gives the peer."""
    errors = np.zeros(len(ALPHAS))
    for held in (labels == label for label in np.unique(labels)):
        models = [make(alpha, 1 - held.mean()).fit(X[~held], y[~held]) for alpha in ALPHAS]
        errors += [np.sum((y[held] - model.predict(X[held])) ** 2) for model in models]
    return errors / len(y)


def test_the_largest_penalty_counts_the_weights():
    fit = xpreg.fit([0, 1, 2], [0, 0, 3], sample_weight=[1, 1, 4], l1=CrossValidation())
    assert_close(fit.path.alphas[-1], 6.0)
    assert fit.path.coefs[-1] == 0 < fit.path.coefs[-2]


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("name", ["alpha", "l1"])
def test_scores_are_those_of_refits(rng, name, standardize):
    (X, y), labels = few_signals(rng), rng.choice(["a", "b", "c"], 90)

    def make(penalty, share):
        lasso = linear_model.Lasso(penalty / 90, tol=1e-13, max_iter=10**5)
        scaler = preprocessing.StandardScaler(with_std=standardize)
        return pipeline.make_pipeline(
            scaler, lasso if name == "l1" else linear_model.Ridge(penalty)
        )

    fit = xpreg.fit(X, y, standardize=standardize, **{name: CrossValidation(labels, ALPHAS)})
    scores = refit_scores(make, X, y, labels)
    assert_close(fit.path.scores, scores, 1e-9)
    assert getattr(fit, name) == ALPHAS[np.argmin(scores)]
    assert_close(fit.predict(X), make(getattr(fit, name), 1).fit(X, y).predict(X), 1e-9)
    assert_close(
        X @ fit.path.coefs[1] + fit.path.intercepts[1], make(1, 1).fit(X, y).predict(X), 1e-9
    )


def test_the_generalised_score_counts_the_free_slopes(rng):
    X, y = few_signals(rng)
    path = xpreg.SufficientStats.from_data(X, y).fit(l1=CrossValidation(alphas=ALPHAS)).path
    for l1, score in zip(ALPHAS, path.scores, strict=True):
        peer = linear_model.Lasso(l1 / 90, tol=1e-13, max_iter=10**5).fit(X, y)
        df = 90 - 1 - np.count_nonzero(peer.coef_)
        assert_close(score, np.mean((y - peer.predict(X)) ** 2) * (90 / df) ** 2, 1e-9)


def test_a_whole_path_takes_one_pass(rng):
    X, y = few_signals(rng, 40_000)
    fit, passes = fit_and_passes(X, y, l1=CrossValidation(5), solver=xpreg.ClosedForm(refine=False))
    assert passes < 1.01
    assert fit.path.coefs.shape == (100, 12)
    assert_optimal(fit, X, y)


@pytest.mark.parametrize(("n", "d"), [(200, 12), (60, 300)])
def test_the_default_path_reaches_columns_in_small_units(rng, n, d):
    X = rng.normal(size=(n, d))
    y = X[:, 0] + X[:, 1] + 1e-3 * rng.normal(size=n)
    X[:, 0] *= 1e4
    assert_close(xpreg.fit(X, y, l1=CrossValidation(4)).coef[:2], [1e-4, 1], 0.01)


@pytest.mark.parametrize("solver", [None, xpreg.Iterative()])
@pytest.mark.parametrize(("n", "d", "unit"), [(50, 40, 1e4), (60, 90, 1e4), (200, 9, 3e16)])
def test_a_large_column_of_noise_does_not_end_the_path(rng, solver, n, d, unit):
    X = rng.normal(size=(n, d))
    y = 3 * X[:, 0] - 2 * X[:, 1] + 0.1 * rng.normal(size=n)
    X[:, -1] *= unit
    fit = xpreg.fit(X, y, l1=CrossValidation(3, 30), solver=solver)
    assert_close(fit.coef[:2], [3, -2], 0.1)


@pytest.mark.parametrize(
    ("name", "folds", "solver"),
    [
        ("l1", 5, None),
        ("l1", None, None),
        ("l1", 5, xpreg.Iterative()),
        ("alpha", 5, xpreg.Iterative()),
    ],
)
def test_the_path_outlasts_many_columns_in_large_units(rng, name, folds, solver):
    X = rng.normal(size=(40, 25))
    y = 2 * X[:, 0] + X[:, 1] + 0.1 * rng.normal(size=40)
    X[:, 1:] *= 1000
    fit = xpreg.fit(X, y, solver=solver, **{name: CrossValidation(folds, 20)})
    assert_close(fit.coef[:2], [2, 1e-3], 0.1)


@pytest.mark.parametrize("name", ["l1", "alpha"])
def test_under_bounds_more_large_columns_than_rows_leave_a_residual(rng, name):
    X = rng.normal(size=(40, 45))
    y = 3 * X[:, :2].sum(axis=1) + 0.1 * rng.normal(size=40)
    X[:, 2:] *= 1e6
    fit = xpreg.fit(X, y, bounds=(0, None), **{name: CrossValidation(5, 30)})
    assert_close(fit.coef[:2], [3, 3], 0.05)


@pytest.mark.parametrize("solver", [None, xpreg.Iterative()])
@pytest.mark.parametrize("d", [0, 3])
def test_the_path_ends_above_a_last_bit(solver, d):
    for rng in map(np.random.default_rng, range(20, 30)):
        X = rng.normal(size=(100, d))
        y = X @ [1, 2, 3][:d] + rng.normal(size=100)
        X = np.c_[X, np.where(rng.random(100) < 0.5, 0.3, 0.1 + 0.2)]
        assert not xpreg.fit(X, y, l1=CrossValidation(2, 5), solver=solver).path.coefs[:, -1].any()


@pytest.mark.parametrize("folds", [None, 4])
def test_each_target_gets_the_penalty_that_it_would_alone(rng, folds):
    X, y = few_signals(rng)
    Y = np.c_[y, X[:, 0] + 1e-2 * rng.normal(size=90), rng.normal(size=90)]
    fit = xpreg.fit(X, Y, alpha=CrossValidation(folds, ALPHAS, per_target=True))
    for j, target in enumerate(Y.T):
        alone = xpreg.fit(X, target, alpha=CrossValidation(folds, ALPHAS))
        assert fit.alpha[j] == alone.alpha
        assert_close(fit.path.scores[:, j], alone.path.scores, 1e-9)
        assert_close(fit.coef[j], exact(X, target, alpha=alone.alpha).coef)
    assert len(set(fit.alpha)) > 1


def test_groups_stay_together_by_every_route(rng, pd, tmp_path):
    (X, y), groups = few_signals(rng), rng.integers(7, size=90)
    splitter, labels = model_selection.GroupKFold(3), np.zeros(90, int)
    for number, (_, test) in enumerate(splitter.split(X, y, groups)):
        labels[test] = number
    expected = refit_scores(lambda alpha, _: linear_model.Ridge(alpha), X, y, labels)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, fold=labels)
    table.to_csv(tmp_path / "rows.csv", index=False)
    files = xpreg.read_batches(tmp_path / "rows.csv", target="y", groups="fold")
    by_labels, by_groups = CrossValidation(labels, ALPHAS), CrossValidation("groups", ALPHAS)
    for fit in (
        xpreg.fit(X, y, alpha=CrossValidation(splitter, ALPHAS), groups=groups),
        xpreg.fit(X, y, alpha=CrossValidation(list(splitter.split(X, y, groups)), ALPHAS)),
        xpreg.fit(X, y, alpha=by_groups, groups=labels),
        xpreg.fit_batches(iter(in_batches(7, X, y)), alpha=by_labels),
        xpreg.fit_batches(files, alpha=by_groups),
        xpreg.fit(pytest.importorskip("dask.array").from_array(X, 20), y, alpha=by_labels),
    ):
        assert_close(fit.path.scores, expected, 1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": CrossValidation(model_selection.ShuffleSplit(3))}, "does not make folds"),
        ({"alpha": CrossValidation(model_selection.TimeSeriesSplit(3))}, "does not make folds"),
        ({"alpha": CrossValidation(model_selection.GroupKFold(3))}, "cannot split"),
        ({"alpha": CrossValidation([0, 1] * 3)}, "fold labels has 6"),
        ({"alpha": CrossValidation([None, *[0] * 89])}, "fold labels has a missing label at row 0"),
        ({"alpha": CrossValidation([1] * 90)}, "one fold label"),
        ({"alpha": CrossValidation("groups")}, "needs groups="),
        ({"alpha": CrossValidation(), "l1": CrossValidation()}, "not both"),
        ({"l1": CrossValidation(per_target=True)}, "alpha alone"),
    ],
)
def test_folds_that_cannot_be_are_refused(rng, options, message):
    with pytest.raises(InputError, match=message):
        xpreg.fit(*few_signals(rng), **options)


def test_a_stream_refuses_a_splitter_before_it_is_read():
    with pytest.raises(InputError, match="needs the rows in memory"):
        xpreg.fit_batches(lambda: 1 / 0, l1=CrossValidation(model_selection.KFold(3)))


def test_the_edge_of_given_penalties_warns(rng):
    with pytest.warns(GridEdgeWarning):
        xpreg.fit(*few_signals(rng), l1=CrossValidation(3, [200, 300]))
