import time
import tracemalloc

import numpy as np
import pytest

import xpreg
from tests.support import (
    assert_close,
    assert_same_plane,
    conditioned,
    exact,
    householder_error,
    in_batches,
    noisy_plane,
)
from xpreg.errors import InputError


def ragged(*arrays):
    cuts = [0, 1, 1, 3, 50, 12_000, 12_001]
    return list(zip(*(np.split(array, cuts) for array in arrays), strict=True))


@pytest.mark.parametrize("options", [{}, {"alpha": 3.0}, {"fit_intercept": False}])
def test_sorted_ragged_and_singular_batches(xp, rng, options):
    X, y = noisy_plane(rng, 25_000)
    X = np.c_[np.sort(X, axis=0)[:, 0] + 1e3, X[:, 1:], np.arange(len(y)) > 20_000]
    X, y, w = xp.stored(X, y, rng.random(len(y)) * (np.arange(len(y)) > 2))
    fit = xpreg.fit_batches((tuple(map(xp, batch)) for batch in ragged(X, y, w)), **options)
    assert xp.owns(fit.coef)
    assert fit.n_obs == len(y) - 3
    assert_same_plane(fit, xpreg.fit(X, y, sample_weight=w, **options), xp.tolerance(1e-9))


def test_host_batches_go_to_the_chosen_backend(xp, rng):
    if xp.name == "strict":
        pytest.skip("has no name")
    X, y = noisy_plane(rng)
    fit = xpreg.fit_batches(in_batches(50, X, y), backend=xp.backend)
    assert xp.owns(fit.coef)
    assert_same_plane(fit, exact(X, y))


@pytest.mark.parametrize("condition", [1e2, 1e4, 1e8, 1e11])
@pytest.mark.parametrize("size", [5, 3000])
@pytest.mark.parametrize("gathered", [True, False])
def test_within_a_digit_of_householder(rng, monkeypatch, condition, size, gathered):
    if not gathered:
        monkeypatch.setattr("xpreg.data.gathering._SMALL_SHARE", 0)
    X, y = conditioned(rng, 300 if size == 5 else 6000, 12, condition, 1e-6)
    expected = exact(X, y).coef
    error = np.linalg.norm(xpreg.fit_batches(in_batches(size, X, y)).coef - expected)
    assert error < 10 * householder_error(X, y, expected)


@pytest.mark.parametrize("pause", [0, 0.005])
def test_a_reader_may_refill_its_buffer(rng, pause):
    X, y = noisy_plane(rng, 2000)

    def refill():
        buffers = np.empty((100, 3)), np.empty(100)
        for batch in in_batches(100, X, y):
            buffers[0][:], buffers[1][:] = batch
            time.sleep(pause)
            yield buffers

    assert_same_plane(xpreg.fit_batches(refill()), exact(X, y))


def test_memory_does_not_grow_with_the_stream(rng):
    X, y = noisy_plane(rng, 20_000)
    tracemalloc.start()
    fit = xpreg.fit_batches((X.copy(), y.copy()) for _ in range(200))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.n_obs == 4_000_000
    assert peak < 15 * X.nbytes


@pytest.mark.parametrize("loss", [xpreg.losses.Squared(), xpreg.losses.Huber()])
@pytest.mark.parametrize("size", [None, 16])
def test_descent_reads_again(rng, loss, size):
    X, y = noisy_plane(rng, 1000)
    X, y = X[np.argsort(y)], np.sort(y)
    solver = xpreg.GradientDescent(size)
    fit = xpreg.fit_batches(lambda: iter(in_batches(130, X, y)), loss=loss, solver=solver)
    assert_same_plane(fit, xpreg.fit(X, y, loss=loss), 1e-7)


@pytest.mark.parametrize("options", [{"solver": xpreg.GradientDescent()}, {"cov_type": "HC1"}])
def test_a_one_shot_iterator_is_refused_unread(rng, options):
    batches = iter(in_batches(50, *noisy_plane(rng)))
    with pytest.raises(InputError, match="only once"):
        xpreg.fit_batches(batches, **options)
    assert len(list(batches)) == 4


def test_a_source_that_changes_is_refused(rng):
    spent = iter(in_batches(50, *noisy_plane(rng)))
    with pytest.raises(InputError, match="same rows"):
        xpreg.fit_batches(lambda: spent, cov_type="HC1")


def test_a_late_error_names_its_batch_and_row(rng):
    X, y = noisy_plane(rng)
    X[157, 1] = np.nan
    with pytest.raises(InputError, match=r"batch 3: X has NaN at row 7, column 1"):
        xpreg.fit_batches(in_batches(50, X, y))
    with pytest.raises(InputError, match=r"batch 1: X has 2 columns"):
        xpreg.fit_batches([(X[:9], y[:9]), (X[:9, :2], y[:9])])


@pytest.mark.parametrize("batches", [[], [(np.ones((0, 2)), np.ones(0))]])
def test_no_rows(batches):
    with pytest.raises(InputError, match="no rows"):
        xpreg.fit_batches(batches)


def test_frames_are_matched_by_name(pd, rng):
    X, y = noisy_plane(rng)
    frame = pd.DataFrame(X, columns=list("abc"))
    fit = xpreg.fit_batches([(frame[:80], y[:80]), (frame[80:][list("cab")], y[80:])])
    assert_close(fit.coef, exact(X, y).coef)


def test_batches_whose_names_cannot_be_matched(pd, rng):
    frame = pd.DataFrame(rng.normal(size=(9, 3)), columns=list("aby"))
    X = frame[["a", "b"]]
    with pytest.raises(InputError, match="first batch it was 'y'"):
        xpreg.fit_batches([(X, frame["y"]), (X, frame["a"])])
    with pytest.raises(InputError, match="first batch had none"):
        xpreg.fit_batches([(X.to_numpy(), frame["y"]), (X, frame["y"])])
