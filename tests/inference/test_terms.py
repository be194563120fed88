"""Coefficients and restrictions by name."""

import numpy as np
import pytest

import xpreg
from tests import tables
from tests.support import assert_close
from xpreg.errors import InputError

FORMULA = "wage ~ educ * race + I(exper**2) + region + C(job)"


@pytest.fixture(scope="module")
def both():
    data, smf = tables.wages(), pytest.importorskip("statsmodels.formula.api")
    peer = smf.ols(FORMULA, data).fit(cov_type="HC1", use_t=True)
    return xpreg.fit_formula(FORMULA, data, cov_type="HC1"), peer


@pytest.mark.parametrize(
    ("ours", "starts"),
    [
        ("region", "region"),
        ("region = 0", "region"),
        ("job", "C(job)"),
        ("race:educ", "educ:race"),
        ("I(exper**2)", "I(exper"),
        (["race", "educ:race"], ("race", "educ:race")),
    ],
)
def test_a_whole_term(both, ours, starts):
    fit, peer = both
    expected = peer.f_test(np.eye(len(peer.params))[peer.params.index.str.startswith(starts)])
    test = fit.wald_test(ours)
    assert test.df_numerator == expected.df_num
    assert_close([test.statistic, test.p_value], [expected.fvalue, expected.pvalue], 1e-7)


@pytest.mark.parametrize(
    "text",
    [
        "educ = 0.1",
        "educ + educ:race[T.other] = 0.5",
        "region[T.south] = region[T.west], 2 * educ - 1 = Intercept / 4",
        "region[T.north east] = region[T.south] = 0",
        "I(exper ** 2) = 1e-2",
    ],
)
def test_a_stated_restriction(both, text):
    fit, peer = both
    assert_close(fit.wald_test(text).statistic, peer.f_test(text).fvalue, 1e-8)


@pytest.mark.parametrize("text", ["edu = 1", "educ * educ = 1", "educ > 1", "print(educ)", "1 = 2"])
def test_what_is_no_restriction(both, text):
    with pytest.raises(InputError):
        both[0].wald_test(text)


def test_lookup(both):
    fit, peer = both
    assert fit["educ"] == pytest.approx(peer.params["educ"], 1e-9)
    assert fit["intercept"] == pytest.approx(peer.params["Intercept"], 1e-9)
    assert fit["region"] == pytest.approx(peer.params.filter(like="region").to_dict(), 1e-9)
    table = fit.table(terms=["race", "educ"])
    assert_close(table["stderr"], peer.bse[["race[T.hispanic]", "race[T.other]", "educ"]], 1e-8)
    with pytest.raises(InputError, match="No feature is called 'edu'"):
        fit["edu"]


def test_a_categorical_column_of_a_frame_is_a_term(both):
    data = tables.wages().astype({"region": "category"})
    test = xpreg.fit(data[["educ", "region"]], data.wage).wald_test("region")
    short, long = (xpreg.fit(data[names], data.wage) for names in (["educ"], ["educ", "region"]))
    assert_close(test.statistic, (short.rss - long.rss) / 3 / long.noise_variance, 1e-9)
