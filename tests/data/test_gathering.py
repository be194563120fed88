"""Small batches are factored together, and nothing else shows it."""

import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_same_plane, exact, in_batches, noisy_plane
from xpreg.data import gathering
from xpreg.errors import InputError
from xpreg.factor import parts


@pytest.fixture
def factored(monkeypatch):
    """The length of each part, where 100 rows of 3 features fill one."""
    monkeypatch.setattr(gathering, "_LEAST_BYTES", 100 * 5 * 8)
    lengths, factorise = [], parts._factorise_part
    watched = lambda purpose, rows: lengths.append(len(rows)) or factorise(purpose, rows)  # noqa: E731
    monkeypatch.setattr(parts, "_factorise_part", watched)
    return lengths


def test_small_batches_share_a_factor_and_large_ones_keep_their_own(factored, rng):
    X, y = noisy_plane(rng, 400)
    batches = [*in_batches(7, X[:140], y[:140]), (X[140:390], y[140:390]), (X[390:], y[390:])]
    assert_same_plane(xpreg.fit_batches(batches), exact(X, y))
    assert factored == [98, 42, 250, 10]


def test_a_reader_may_refill_its_buffer(factored, rng):
    X, y = noisy_plane(rng, 400)

    def refilled():
        buffers = np.empty((10, 3)), np.empty(10)
        for buffers[0][...], buffers[1][...] in in_batches(10, X, y):
            yield buffers

    assert_same_plane(xpreg.fit_batches(refilled()), exact(X, y))


def test_batches_may_differ_in_weights_dtype_and_gaps(factored, rng):
    (X, y), weights = noisy_plane(rng, 60), np.r_[np.ones(20), rng.random(20), np.ones(20)]
    X[40:] = X[40:].astype("f4")
    X[[3, 25], 1] = np.nan
    batches = in_batches(5, X[:20], y[:20]) + in_batches(5, X[20:40], y[20:40], weights[20:40])
    batches += in_batches(5, X[40:].astype("f4"), y[40:])
    fit, kept = xpreg.fit_batches(batches, missing="drop"), ~np.isnan(X[:, 1])
    assert_same_plane(fit, exact(X[kept], y[kept], weights[kept]))
    assert (fit.n_obs, fit.n_dropped, factored) == (58, 2, [19, 19, 20])


@pytest.mark.parametrize(("role", "value"), [(0, np.nan), (1, np.inf), (2, -1.0), (2, np.nan)])
def test_an_error_names_the_batch_and_its_own_row(rng, role, value):
    arrays = *noisy_plane(rng, 50), np.ones(50)
    arrays[role][32] = value
    with pytest.raises(InputError, match=r"^In batch 3: .* at row 2"):
        xpreg.fit_batches(in_batches(10, *arrays))


def test_a_value_past_float64_is_placed_in_its_own_batch(rng):
    X, y = (array.astype(np.longdouble) for array in noisy_plane(rng, 50))
    X[32, 1] = np.finfo(np.longdouble).max if X.itemsize > 8 else np.inf
    with pytest.raises(InputError, match=r"^In batch 3: "):
        xpreg.fit_batches(in_batches(10, X, y))


@pytest.mark.parametrize("heavy", [1e12, 1e20])
def test_a_batch_of_heavy_rows_costs_the_light_ones_no_digits(rng, heavy):
    (X, y), weights = noisy_plane(rng, 100, 4), np.r_[np.ones(98), heavy, heavy]
    assert_same_plane(xpreg.fit_batches(in_batches(49, X, y, weights)), exact(X, y, weights), 1e-13)


def test_folds_and_robust_errors_are_those_of_the_rows_in_memory(factored, rng):
    X, y = noisy_plane(rng, 333)
    options = {"alpha": xpreg.CrossValidation(4, 20)}
    assert_same_plane(xpreg.fit_batches(in_batches(9, X, y), **options), xpreg.fit(X, y, **options))
    robust = xpreg.fit_batches(in_batches(9, X, y), cov_type="HC3")
    assert_close(robust.stderr, xpreg.fit(X, y, cov_type="HC3").stderr)
