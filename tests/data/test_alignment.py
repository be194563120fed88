import numpy as np
import pytest

import xpreg
from tests.support import assert_close, exact, noisy_plane
from xpreg.errors import InputError

REMEDIES = r"same labels in another order.*\.loc\[.*\.index\].*\.to_numpy\(\)"


@pytest.fixture(params=["numbers", "text", "ties", "two levels"])
def frame(request, pd, rng):
    X, y = noisy_plane(rng, 60, 2)
    index = {
        "numbers": pd.RangeIndex(60),
        "text": pd.Index([f"row {i}" for i in range(60)]),
        "ties": pd.Index(np.arange(60) // 3),
        "two levels": pd.MultiIndex.from_product([range(6), range(10)]),
    }[request.param]
    columns = {"a": X[:, 0], "b": X[:, 1], "y": y, "w": rng.random(60), "g": np.arange(60) % 7}
    return pd.DataFrame(columns, index)


@pytest.mark.parametrize("moved", ["X", "y", "sample_weight", "groups"])
def test_the_same_labels_in_another_order_are_refused(frame, moved):
    given = {"X": frame[["a", "b"]], "y": frame.y, "sample_weight": frame.w, "groups": frame.g}
    given[moved] = given[moved].iloc[::-1]
    with pytest.raises(InputError, match=REMEDIES):
        xpreg.fit(**given, cov_type="cluster")


def test_every_entrance_refuses_them(frame):
    X, y, fit = frame[["a"]], frame.y.iloc[::-1], xpreg.fit(frame[["a"]], frame.y)
    halves = [(X.iloc[:30], y.iloc[:30]), (X.iloc[30:], y.iloc[30:])]
    for call in [
        lambda: xpreg.lstsq(X, y),
        lambda: xpreg.cost([1.0], 0.0, X, y),
        lambda: xpreg.SufficientStats.from_data(X, y),
        lambda: fit.score(X, y),
        lambda: fit.studentized_residuals(X, y),
        lambda: xpreg.fit_batches(halves),
        lambda: xpreg.fit_batches([(X, frame.y)], cov_type="cluster", groups=frame.g.iloc[::-1]),
    ]:
        with pytest.raises(InputError, match=REMEDIES):
            call()


def test_labels_are_compared_by_value(pd):
    times = pd.date_range("2020", periods=3, tz="UTC")
    pairs = pd.MultiIndex.from_tuples([(0, "a"), (0, "b"), (1, "a")], names=["u", "v"])
    for ours, theirs in [
        ([0, 1, 2], [2.0, 1.0, 0.0]),
        (times, times.tz_convert("Etc/GMT-9")[::-1]),
        (pairs, pairs.swaplevel()[::-1]),
    ]:
        with pytest.raises(InputError, match=REMEDIES):
            xpreg.fit(pd.Series([1, 2, 4], ours), pd.Series([1, 2, 4], theirs))


def test_other_labels_go_by_position(frame):
    y = frame.y.set_axis(range(1, 61))
    assert_close(xpreg.fit(frame[["a"]], y).coef, exact(frame[["a"]], frame.y).coef)


def test_the_estimator_goes_by_position(frame):
    pytest.importorskip("sklearn")
    X, y, w = frame[["a"]], frame.y.iloc[::-1], frame.w.sample(frac=1, random_state=0)
    for method in ("fit", "partial_fit"):
        model = getattr(xpreg.LinearRegression(), method)(X, y, w)
        assert_close(model.coef_, exact(X, y, w).coef)
        assert_close(model.score(X, y, w), model.result_.r2, 1e-9)
