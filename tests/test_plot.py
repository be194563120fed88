import numpy as np
import pytest
from scipy import stats

import xpreg
from tests import tables
from tests.support import assert_close, exact, noisy_plane
from xpreg.errors import InputError

Figure = pytest.importorskip("matplotlib.figure").Figure


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()


def test_line_and_band(xp, rng, ax):
    X, y = xp.stored(*noisy_plane(rng, 50, 1))
    fit, expected = xpreg.fit(xp(X), xp(y)), exact(X, y)
    assert xpreg.plot.line(fit, xp(X), xp(y), ax=ax) is ax
    across, up = ax.lines[0].get_data()
    assert_close(up, expected.intercept + expected.coef * across)
    assert_close(ax.collections[0].get_offsets(), np.c_[X, y])
    lower = xpreg.fit(X, y).predict_interval(across, kind="mean")[0]
    assert_close(ax.collections[1].get_paths()[0].vertices[:, 1].min(), lower.min(), 1e-6)


def test_a_line_among_several_features_needs_a_name(rng, ax):
    X, y = noisy_plane(rng, noise=0)
    fit = xpreg.fit(X, y)
    across, up = xpreg.plot.line(fit, X, y, feature="x2", ax=ax).collections[0].get_offsets().T
    assert_close(up, y.mean() + 2 * (across - X[:, 2].mean()))
    with pytest.raises(InputError, match="feature must be"):
        xpreg.plot.line(fit, X, y, ax=ax)


def test_many_residuals_become_a_density(rng, ax):
    X, y = noisy_plane(rng, 50_000)
    y[7] += 100
    xpreg.plot.residuals(xpreg.fit(X, y), X, y, ax=ax)
    assert ax.collections[0].get_array().sum() == len(y)
    assert ax.get_ylim()[1] > 99


@pytest.mark.parametrize("n", [40, 100_000])
def test_qq_keeps_the_tails(rng, ax, n):
    X, y = noisy_plane(rng, n)
    fit = xpreg.fit(X, y)
    points = xpreg.plot.qq(fit, X, y, ax=ax).collections[0].get_offsets()
    assert len(points) <= 5000
    assert_close(points[-1], [stats.norm.isf(0.5 / n), np.max(y - fit.predict(X))], 1e-9)


def test_coefficients_by_names_that_stay_text(pd, rng, ax):
    X, y = noisy_plane(rng, d=2)
    fit = xpreg.fit(pd.DataFrame(X, columns=["$\\bad{$", "b"]), y)
    segments = xpreg.plot.coefficients(fit, ax=ax).collections[0].get_segments()
    assert_close(np.array(segments)[:, :, 0].T, fit.confidence_interval())


def test_cost_curve(rng, ax):
    X, y = noisy_plane(rng)
    fit = xpreg.fit(X, y, solver=xpreg.PlainGradientDescent(0.001, 5))
    assert tuple(xpreg.plot.cost(fit, ax=ax).lines[0].get_ydata()) == fit.history
    with pytest.raises(InputError, match="no cost curve"):
        xpreg.plot.cost(xpreg.fit(X, y), ax=ax)


def test_comparison(rng, ax):
    result = xpreg.compare(*noisy_plane(rng), backends=["numpy"], repeats=1)
    widths = [bar.get_width() for bar in xpreg.plot.comparison(result, ax=ax).patches]
    assert widths == result.table()["seconds"]


@pytest.mark.parametrize("name", ["alpha", "l1"])
def test_path(rng, ax, name):
    X, y = noisy_plane(rng, 80, 9, noise=5)
    fit = xpreg.fit(X, np.c_[y, -y], **{name: xpreg.CrossValidation(4, 20)})
    assert xpreg.plot.path(fit, target=1, ax=ax) is ax
    *slopes, chosen = ax.lines
    drawn = sorted(line.get_ydata()[0] for line in slopes)
    assert_close(np.array(drawn), np.sort(fit.path.coefs[0, 1]))
    assert (chosen.get_xdata()[0], ax.get_xlabel()) == (getattr(fit, name), name)
    assert_close(ax.figure.axes[1].lines[0].get_ydata(), fit.path.scores)
    with pytest.raises(InputError, match="no path"):
        xpreg.plot.path(xpreg.fit(X, y))


@pytest.mark.parametrize("effects", ["", "| year"])
def test_a_line_follows_a_variable_through_its_terms(ax, effects):
    data = tables.wages()
    fit = xpreg.fit_formula(f"log(wage) ~ exper * race + I(exper**2) + educ {effects}", data)
    across, up = xpreg.plot.line(fit, data, feature="exper", ax=ax).lines[0].get_data()
    slope, curvature = fit["exper"] + fit["exper:race[T.other]"], fit["I(exper ** 2)"]
    assert_close(np.polyfit(across, up, 2)[:2], [curvature, slope], 1e-8)
    x, y = ax.collections[0].get_offsets().T
    assert_close(y - np.polyval(np.polyfit(across, up, 2), x), fit.residuals(data), 0, 1e-9)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("exper", "log(wage), adjusted")


def test_a_line_over_levels(ax):
    data = tables.wages()
    xpreg.plot.line(xpreg.fit_formula("wage ~ race", data), data, ax=ax)
    means = data.groupby("race").wage.mean()
    assert_close(ax.lines[0].get_ydata(), means)
    assert [label.get_text() for label in ax.get_xticklabels()] == list(means.index)


def test_a_choice_of_terms(ax):
    fit = xpreg.fit_formula("wage ~ educ + race + C(job)", tables.wages())
    xpreg.plot.coefficients(fit, terms=["race", "educ"], ax=ax)
    names = ["race[T.hispanic]", "race[T.other]", "educ"]
    assert [label.get_text() for label in ax.get_yticklabels()] == names
    assert_close(ax.collections[1].get_offsets()[:, 0], [fit[name] for name in names])
