"""Formulas and absorbed effects with clustered errors, beside pyfixest and statsmodels."""

from functools import partial

import numpy as np
import pytest

import xpreg
from benchmarks.peers import need
from benchmarks.report import MOBILITY
from tests import tables

pytestmark = pytest.mark.filterwarnings("ignore:.*singleton")


#: pyfixest by default, and then with each demeaner and no copy of the data.
SETTINGS = ["xpreg", "pyfixest", "pyfixest, LSMR", "pyfixest, numba"]


def measure_setting(measure, group, name, formula, data, cluster):
    """Alternating projections may take minutes, so they get one run, after one on a few rows."""
    ours = partial(xpreg.fit_formula, formula, cov_type="cluster", groups=cluster, missing="drop")
    if name == "xpreg":
        measure(group, name, partial(ours, data))
        return
    pf, options = need("pyfixest"), {}
    if name != "pyfixest":
        on_numba = name.endswith("numba") and need("numba")
        options = {"copy_data": False, "store_data": False, "lean": True}
        options["demeaner"] = pf.MapDemeaner(backend="numba") if on_numba else pf.LsmrDemeaner()
    theirs, best = partial(pf.feols, formula, vcov={"CRV1": cluster}, **options), ours(data)

    def error(peer):
        ratios = np.r_[peer.coef() / best.coef, peer.se() / best.stderr]
        return {"error": float(abs(ratios - 1).max())}

    few = need("pandas").DataFrame(np.random.default_rng(0).integers(5, size=(100, 4)))
    pf.feols("c0 ~ c1 | c2 + c3", few.add_prefix("c"), {"CRV1": "c2"}, **options)
    try:
        measure(group, name, partial(theirs, data), error, once="LSMR" not in name)
    except ValueError as failure:
        pytest.skip(f"{name}: {failure}")


@pytest.mark.parametrize("name", SETTINGS)
def test_flights(measure, quick, name):
    formula = "arr_delay ~ dep_delay + air_time | carrier + origin + dest + tailnum"
    data = tables.flights()[: 20_000 if quick else None]
    measure_setting(measure, "flights", name, formula, data, "tailnum")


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


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("mobility", MOBILITY)
def test_two_large_effects(measure, quick, mobility, name):
    if "few movers" in mobility and name in ("pyfixest", "pyfixest, numba"):
        pytest.skip("alternating projections give up here, after minutes")
    data = workers(2000 if quick else 2_000_000, mobility)
    group, formula = f"two effects, {mobility}", "y ~ a + b | worker + firm"
    measure_setting(measure, group, name, formula, data, "firm")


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


@pytest.mark.parametrize(("name", "n_parts"), [("a tenth", 8), ("all", 80)])
def test_memory_on_files(measure, quick, tmp_path, name, n_parts):
    """The levels are the same at either length."""
    rng, n = np.random.default_rng(0), 100 if quick else 250_000
    for part in range(n_parts):
        y, x = rng.normal(size=(2, n))
        worker, year = rng.integers([n // 10, 10], size=(n, 2)).T
        columns = {
            "y": y,
            "x": x,
            "kind": rng.choice(list("abc"), n),
            "worker": worker,
            "year": year,
        }
        need("pandas").DataFrame(columns).to_parquet(tmp_path / f"{part}.parquet")
    fit = partial(xpreg.fit_formula, "y ~ scale(x) * kind | worker + year", tmp_path)
    xpreg.fit_formula("y ~ x | year", tmp_path / "0.parquet")  # It loads the libraries.
    measure(
        "a formula on files", name, partial(fit, cov_type="cluster", groups="worker"), once=True
    )
