"""Which solver runs when none is named."""

import numpy as np
import pytest
from scipy import sparse

import xpreg
from tests.support import assert_close, sparse_plane
from xpreg.errors import TooLargeError
from xpreg.factor import footprint


@pytest.mark.parametrize(
    ("dense", "n", "options", "solver"),
    [
        (False, 9000, {}, "ClosedForm"),
        (False, 9000, {"alpha": 1.0}, "Iterative"),
        (False, 9000, {"l1": 20.0}, "Iterative"),
        (False, 40, {"alpha": 1.0}, "ClosedForm"),
        (True, 300, {"alpha": 1.0}, "ClosedForm"),
        (True, 40, {"l1": 1.0}, "Iterative"),
    ],
)
def test_the_choice(rng, dense, n, options, solver):
    X, y = sparse_plane(rng, n, 1100)
    fit = xpreg.fit(X.toarray() if dense else X, y, **options)
    assert fit.solver == solver
    assert bool(fit.why_no_inference) == bool(options)


def test_what_iterations_cannot_vouch_for_falls_to_the_factor(rng):
    X, y = sparse_plane(rng, 9000, 1100)
    X = sparse.hstack([X, X[:, :1] + 1e-7 * X[:, 1:2].power(2)])
    fit = xpreg.fit(X, y, alpha=1e-18)
    assert fit.solver == "ClosedForm"
    assert_close(fit.coef, xpreg.fit(X, y, alpha=1e-18, solver=xpreg.ClosedForm()).coef)


def test_with_no_room_for_the_factor(rng, monkeypatch):
    X, y = sparse_plane(rng, 9000, 1100)
    expected = np.linalg.lstsq(np.c_[np.ones(9000), X.toarray()], y)[0][1:]
    monkeypatch.setattr(footprint, "fits_in_memory", lambda *_: False)
    for fit in (xpreg.fit(X, y), xpreg.fit_batches([(X[:99], y[:99]), (X[99:], y[99:])])):
        assert_close(fit.coef, expected, 0, 1e-9)
    with pytest.raises(TooLargeError, match="reads the data many times"):
        xpreg.fit_batches(iter([(X, y)]))
    with pytest.raises(TooLargeError, match="folds=5"):
        xpreg.fit(X, y, alpha=xpreg.CrossValidation())
    with pytest.raises(TooLargeError, match="Robust standard errors"):
        xpreg.fit(X, y, cov_type="HC1")
