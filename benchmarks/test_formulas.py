"""Formulas and absorbed effects with clustered errors, beside pyfixest and statsmodels."""

import contextlib
import importlib.util
from functools import partial

import numpy as np
import pytest

import xpreg
from benchmarks.peers import need
from benchmarks.report import MOBILITY
from tests import tables

pytestmark = pytest.mark.filterwarnings("ignore:.*singleton")


def race_pyfixest(race, group, formula, data, cluster):
    """Every setting that converges joins in. The first is its default."""
    pf, options = need("pyfixest"), {"cov_type": "cluster", "groups": cluster, "missing": "drop"}
    contenders = {"xpreg": partial(xpreg.fit_formula, formula, data, **options)}
    ours, theirs = contenders["xpreg"](), partial(pf.feols, formula, data, {"CRV1": cluster})
    lean = partial(theirs, copy_data=False, store_data=False, lean=True)
    settings = {"pyfixest": theirs, "pyfixest, LSMR": partial(lean, demeaner=pf.LsmrDemeaner())}
    for backend in ["rust", *["numba"] * bool(importlib.util.find_spec("numba"))]:
        settings[f"pyfixest, {backend}"] = partial(lean, demeaner=pf.MapDemeaner(backend=backend))
    for name, setting in settings.items():
        with contextlib.suppress(ValueError):
            peer, contenders[name] = setting(), setting
            np.testing.assert_allclose([ours.coef, ours.stderr], [peer.coef(), peer.se()], 1e-4)
    race(group, contenders, rounds=3)


def test_flights(race, quick):
    formula = "arr_delay ~ dep_delay + air_time | carrier + origin + dest + tailnum"
    race_pyfixest(race, "flights", formula, tables.flights()[: 3000 if quick else None], "tailnum")


def workers(n_rows, mobility):
    """Ten rows for each worker, and twenty workers for each firm."""
    rng, n_firms = np.random.default_rng(0), n_rows // 200
    worker = rng.integers(n_rows // 10, size=n_rows)
    own = rng.integers(n_firms, size=n_rows // 10)[worker]
    steps = (
        rng.integers(-5, 6, n_rows) if "nearby" in mobility else rng.integers(n_firms, size=n_rows)
    )
    firm = (own + steps * (rng.random(n_rows) < MOBILITY[mobility])) % n_firms
    effects = rng.normal(size=n_rows // 10)[worker] + rng.normal(size=n_firms)[firm]
    a, b, noise = rng.normal(size=(3, n_rows)) + effects
    columns = {"y": a - 2 * b + noise, "a": a, "b": b, "worker": worker, "firm": firm}
    return need("pandas").DataFrame(columns)


@pytest.mark.parametrize("mobility", MOBILITY)
def test_two_large_effects(race, quick, mobility):
    data = workers(2000 if quick else 2_000_000, mobility)
    race_pyfixest(race, f"two effects, {mobility}", "y ~ a + b | worker + firm", data, "firm")


@pytest.mark.parametrize("name", ["xpreg", "statsmodels"])
def test_a_hundred_terms(measure, quick, name):
    """Sixty columns, twenty functions, nineteen products, and a text column with four levels."""
    rng, n = np.random.default_rng(0), 2000 if quick else 1_000_000
    data = need("pandas").DataFrame(rng.uniform(1, 3, (60, n)).T).add_prefix("x")
    terms = [*data, "kind", *(f"x{j}:x{j + 1}" for j in range(20, 39))]
    terms += [f"np.log(x{j})" for j in range(10)] + [f"I(x{j}**2)" for j in range(10, 20)]
    data = data.assign(y=data.x0 + rng.normal(size=n), g=rng.integers(1000, size=n))
    data["kind"], formula = rng.choice(list("abcd"), n), f"y ~ {' + '.join(terms)}"

    def by_statsmodels():
        model = need("statsmodels.formula.api").ols(formula, data)
        return model.fit(cov_type="cluster", cov_kwds={"groups": data.g}).bse["x0"]

    def by_xpreg():
        return xpreg.fit_formula(formula, data, cov_type="cluster", groups="g").stderr[0]

    measure("100 terms", name, by_xpreg if name == "xpreg" else by_statsmodels)
