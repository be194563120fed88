"""What a fit asks of a device, counted on the stand-in."""

import numpy as np
import pytest

import xpreg
from tests.standin import ledger
from tests.support import assert_close, assert_same_plane, conditioned, fit_and_passes
from xpreg import backends
from xpreg.backends import kernels
from xpreg.losses import Huber

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::xpreg.errors.RankWarning")]


def plane(rng, n, d, dtype="f8"):
    X = rng.normal(1, 1, (n, d))
    return X.astype(dtype), (d + X @ rng.normal(size=d) + rng.normal(size=n)).astype(dtype)


def counted(function):
    """A second call's result and ledger. The first also checks the kernels."""
    function()
    with ledger.recording() as counts:
        return function(), counts


def counted_fit(cupy, X, y, **options):
    expected = xpreg.fit(X, y, **options)
    options = {k: cupy.asarray(v) if k == "sample_weight" else v for k, v in options.items()}
    arrays = cupy.asarray(X), cupy.asarray(y)
    (fit, passes), counts = counted(lambda: fit_and_passes(*arrays, **options))
    assert_same_plane(fit, expected, 1e-6)
    return counts, passes


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(("n", "d"), [(40_000, 5), (40_000, 10), (20_000, 32)])
def test_a_narrow_fit_reads_its_rows_once(standin, rng, n, d, dtype):
    X, y = plane(rng, n, d, dtype)
    assert counted_fit(standin, X, y)[0].moved_bytes <= 1.3 * X.nbytes


def test_weights_are_read_twice(standin, rng):
    (X, y), w = plane(rng, 60_000, 10), rng.random(60_000)
    counts, _ = counted_fit(standin, X, y, sample_weight=w)
    assert counts.moved_bytes <= 1.3 * X.nbytes + w.nbytes
    assert counts.syncs <= 3


def test_hc3(standin, rng):
    X, y = plane(rng, 20_000, 10)
    assert counted_fit(standin, X, y, cov_type="HC3")[0].moved_bytes <= 4 * X.nbytes


@pytest.mark.parametrize("condition", [1, 1e6])
def test_refinement_and_the_second_pass(standin, rng, condition):
    X, y = conditioned(rng, 20_000, 10, condition, 0.1)
    counts, passes = counted_fit(standin, X, y, solver=xpreg.ClosedForm(refine=True))
    assert "gradient" in counts.names
    assert counts.moved_bytes <= 1.5 * passes * X.nbytes


@pytest.mark.parametrize("dtype", ["f8", "i4"])
@pytest.mark.parametrize(("n", "d"), [(30, 2), (3000, 10), (30_000, 10), (3000, 100), (5000, 512)])
def test_syncs_in_a_well_conditioned_fit(standin, rng, monkeypatch, n, d, dtype):
    monkeypatch.setattr(type(backends.named("cupy")), "block_bytes", 1 << 18)
    X, y = plane(rng, n, d)
    counts, _ = counted_fit(standin, (100 * X).astype(dtype), y)
    assert counts.syncs <= 3


def test_syncs_in_a_huber_fit(standin, rng):
    X, y = plane(rng, 20_000, 10)
    assert counted_fit(standin, X, y + rng.standard_cauchy(20_000), loss=Huber())[0].syncs <= 150


@pytest.mark.parametrize("kind", ["array", "Fortran", "frame", "dependent"])
@pytest.mark.parametrize(
    "options",
    [
        {"loss": Huber()},
        {"solver": xpreg.ClosedForm(refine=True), "cov_type": "HC3"},
        {"alpha": xpreg.CrossValidation(3)},
    ],
    ids=["Huber", "HC3", "folds"],
)
def test_host_data_is_uploaded_once(standin, rng, pd, monkeypatch, kind, options):
    monkeypatch.setattr(type(backends.named("cupy")), "block_bytes", 1 << 19)
    (X, y), w = plane(rng, 20_000, 10), 1 + rng.random(20_000)
    X[:, 0] = X[:, 1 if kind == "dependent" else 0]
    given = {"Fortran": np.asfortranarray, "frame": pd.DataFrame}.get(kind, np.asarray)(X)
    fit, counts = counted(lambda: xpreg.fit(given, y, sample_weight=w, backend="cupy", **options))
    assert_same_plane(fit, xpreg.fit(X, y, sample_weight=w, **options), 1e-7)
    assert 1 <= counts.uploaded_bytes / (X.nbytes + y.nbytes + w.nbytes) < 1.05


def test_host_data_that_does_not_fit_goes_in_blocks(standin, rng, monkeypatch):
    (X, y), kind = plane(rng, 20_000, 10), type(backends.named("cupy"))
    sizes, from_host = [], kind.from_host
    monkeypatch.setattr(kind, "block_bytes", 1 << 18)
    monkeypatch.setattr(kind, "free_memory", lambda _: X.nbytes)
    monkeypatch.setattr(kind, "from_host", lambda b, a: sizes.append(a.nbytes) or from_host(b, a))
    fit = xpreg.fit(X, y, backend="cupy", cov_type="HC1")
    assert_close(fit.stderr, xpreg.fit(X, y, cov_type="HC1").stderr)
    assert max(sizes) <= 1 << 18


@pytest.mark.parametrize(
    ("d", "options"),
    [
        (130, {"cov_type": "HC1"}),
        (130, {"solver": xpreg.GradientDescent()}),
        (4, {"loss": Huber()}),
    ],
)
def test_no_product_sums_many_rows(standin, rng, d, options):
    counts, _ = counted_fit(standin, *plane(rng, 20_000, d), **options)
    assert 0 < counts.longest_sum <= kernels.ROWS_IN_A_SUM


@pytest.mark.parametrize(("d", "name"), [(200, "panel"), (1250, "syrk")])
def test_wide_data_takes_a_symmetric_product(standin, rng, d, name):
    X, y = plane(rng, 3 * d, d)
    counts, _ = counted_fit(standin, X, y)
    assert name in counts.names


def test_a_stack_is_factored_at_once(standin, rng):
    X, y = rng.normal(size=(200, 12, 3)), rng.normal(size=(200, 12))
    (coef, _), counts = counted(lambda: xpreg.lstsq(standin.asarray(X), standin.asarray(y)))
    assert_close(coef, xpreg.lstsq(X, y)[0], 1e-11)
    assert "geqrf" not in counts.names
