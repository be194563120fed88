"""Cross every feature with every other, and hold each fit to exact arithmetic or to optimality.

`--cases START:STOP` chooses the seeds, and `--on` the backend. A failure prints the
options that its seed drew.
"""

from fractions import Fraction

import numpy as np
import pytest
from scipy import optimize

import xpreg
from tests.support import assert_close, eliminate, exact, host, worst_gains
from tests.tables import dummies
from xpreg.absorb import elimination
from xpreg.backends import compiled, kernels
from xpreg.backends.base import Backend
from xpreg.data import blocks, gathering, lazy_arrays, tables
from xpreg.descent import preconditioning, sweep
from xpreg.design import SparseDesign
from xpreg.factor import float32, footprint, level_gram, moments, route
from xpreg.inference import clusters
from xpreg.solve import automatic, refine
from xpreg.solve.iterative import projected, ridge
from xpreg.solve.selection import working_set

for library in (
    "dask.dataframe",
    "duckdb",
    "h5py",
    "zarr",
    "xarray",
    "jax",
    "sklearn",
    "array_api_strict",
):
    pytest.importorskip(library)
from tests.routes import sources  # noqa: E402
from tests.routes.cases import draw_case  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::xpreg.errors.RankWarning")

#: With these, a few hundred rows take the routes of millions.
SMALL_THRESHOLDS = [
    (Backend, "block_bytes", 4096),
    (moments, "_LEAST_GRAM_ROWS", 64),
    (kernels, "ROWS_IN_A_SUM", 20),
    (moments, "FEW_TARGETS", 1),
    (route, "_SMALL_QR", 0),
    (float32, "_LEAST_VALUES", 0),
    (float32, "_SAMPLE", 6),
    (float32, "_LEAST_SAMPLE_FEATURES", 8),
    (refine, "_FREE", 0),
    (refine, "_AFFORDABLE", 1000),
    (refine, "_AFFORDABLE_COMPILED", 1000),
    (float32, "_LEAST_COMPILED_FEATURES", 0),
    (blocks, "_HANDOVER", 3000),
    (gathering, "_LEAST_BYTES", 1 << 14),
    (preconditioning, "_NARROW", 2),
    (lazy_arrays, "_SLICE_BYTES", 2000),
    (lazy_arrays, "_MOST_BYTES", 4000),
    (level_gram, "_DUMMY", 100),
    (tables, "_LEAST_SPARSE_FEATURES", 0),
    (tables, "_FEATURES_PER_STORED", 0),
    (sweep, "_SMALL_BATCH", 40),
    (automatic, "_NARROW", 2),
    (footprint, "_ALGEBRA_COST", 1e6),
    (working_set, "_FEW_COLUMNS", 2),
    (working_set, "_LEAST_JOINING", 2),
    (elimination, "_MOST_DENSE", 0),
    (clusters, "_CELL_BYTES", 2000),
]


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize(
            "seed", range(*map(int, metafunc.config.getoption("cases").split(":")))
        )


def lower_thresholds(monkeypatch):
    for threshold in SMALL_THRESHOLDS:
        monkeypatch.setattr(*threshold)
    monkeypatch.setattr("xpreg.data.files.csv.scan._MOST_BYTES", 6000)
    monkeypatch.setattr("xpreg.data.files.typed._PIECE_VALUES", 1)
    monkeypatch.setattr("xpreg.data.files.typed._LEAST_ROWS", 60)


class Reference:
    """The observations, centred in exact arithmetic and then rounded."""

    def __init__(self, case):
        self.options, self.intercept = case.options, case.options["intercept"]
        self.X, self.groups = case.design(), case.groups[case.used]
        self.Y = case.y[case.used].astype(float).reshape(len(self.X), -1)
        self.w = np.ones(len(self.X)) if case.weights is None else case.weights[case.used]
        rational, w = np.vectorize(Fraction)(self.X), np.vectorize(Fraction)(self.w)
        self.A = (rational - self.intercept * (w @ rational) / w.sum()).astype(float)
        self.level = self.intercept * np.average(self.Y, axis=0, weights=self.w)
        #: What the absorbed effects explain of Y, and their rank.
        self.explained, self.n_absorbed = 0.0, 0
        if case.absorb is not None:
            self._take_out(dummies(*case.absorb[case.used].T).astype(int), rational, w)
        self.design = np.c_[np.ones(len(w)), self.A][:, int(not self.intercept) :]

    def _take_out(self, D, X, w):
        left = []
        for column in np.c_[X, np.vectorize(Fraction)(self.Y)].T:
            effects, self.n_absorbed = eliminate((D.T * w) @ D, (D.T * w) @ column)
            left.append((column - D @ effects).astype(float))
        self.X, Y = np.split(np.transpose(left), [X.shape[1]], axis=1)
        self.A, self.Y, self.explained = self.X, Y, self.Y - Y
        self.intercept, self.level = False, 0 * self.level

    def norm(self, values):
        return np.sqrt(self.w @ values**2)

    def solve(self, alpha, X=None):
        X = self.X if X is None else X
        return [exact(X, y, self.w, self.intercept, alpha) for y in self.Y.T]

    def check_squared(self, coef, alpha, tolerance):
        """Returns the rank, and the fitted values."""
        sizes = self.norm(self.Y - self.level) + self.norm(self.Y) * 1e-6
        constant = self.intercept or self.options["categories"]
        if self.options["rank"] == "rounded copy" and constant and not alpha:
            return self.check_rounded_copy(coef, sizes)
        answers = self.solve(alpha)
        best = np.column_stack([answer.coef for answer in answers])
        off = coef - best
        distance = np.hypot(self.norm(self.A @ off), np.sqrt(alpha) * np.linalg.norm(off, axis=0))
        rounding = self.norm(abs(self.A) @ abs(best)) * tolerance
        assert (distance <= tolerance * sizes + rounding).all(), distance / sizes
        if self.options["rank"] != "rounded copy":  # Within the null space too.
            assert np.linalg.norm(off) <= 1e3 * tolerance * np.linalg.norm(best)
        return answers[0].rank, self.level + self.A @ best

    def check_rounded_copy(self, coef, sizes):
        copy = self.options["shape"][1] - 1
        answers = self.solve(0, np.delete(self.X, copy, axis=1))
        fitted = np.delete(self.A, copy, axis=1) @ np.column_stack([a.coef for a in answers])
        assert (self.norm(self.A @ coef - fitted) <= 0.02 * sizes).all()
        if self.intercept:
            assert_close(coef[copy], 1.8 * coef[0], 0.05)
        return answers[0].rank, self.level + self.A @ coef

    def scale(self):
        """Each column's standard deviation or, for a constant, its size."""
        if not self.options["standardize"]:
            return np.ones(self.A.shape[1])
        rational, w = np.vectorize(Fraction)(self.X), np.vectorize(Fraction)(self.w)
        means = w @ rational / w.sum()
        std = np.sqrt((w @ (rational - means) ** 2 / w.sum()).astype(float))
        return np.where(std > 0, std, np.where(means != 0, abs(means.astype(float)), 1))

    def check_optimal(self, fit, coef, tolerance):
        """No slope gains by a move. Returns the fitted values."""
        lower, upper = fit.bounds or (-np.inf, np.inf)
        scale, norms = self.scale(), self.norm(self.A)
        for w, y, alpha in zip(
            coef.T, (self.Y - self.level).T, np.resize(fit.alpha, 2), strict=False
        ):
            assert ((lower <= w) & (w <= upper)).all()
            gradient = (self.w * (self.A @ w - y)) @ self.A + alpha * scale**2 * w
            gains = worst_gains(w, gradient, fit.l1 * scale, lower, upper)
            size = self.norm(y) + np.linalg.norm(norms * w)
            assert (gains <= tolerance * size * np.hypot(norms, alpha**0.5 * scale)).all(), gains
        return self.level + self.A @ coef

    def check_stationary(self, loss, coef, fitted, alpha):
        """The gradient, in columns of unit length, is small beside the rows' own pulls."""
        for target, y in enumerate(self.Y.T):
            own = loss.for_target(target)
            pulls = self.w * own.derivative(fitted[:, target], y)
            penalty = np.r_[[0.0] * self.intercept, alpha * coef[:, target]]
            gradient, scale = pulls @ self.design + penalty, abs(pulls) @ abs(self.design)
            blur = (
                1e-12 * self.w @ abs(self.design) * (1 + abs(self.A) @ abs(coef[:, target])).max()
            )
            # A column's few rows may all be fitted exactly, to within descent's tolerance.
            blur += 1e-10 * self.norm(self.design) * self.norm(y - self.level[target])
            assert (abs(gradient) <= 1e-6 * scale + blur).all(), gradient / scale

    def check_quantile(self, q, coef, fitted):
        """By the dual linear program."""
        A = self.design / np.maximum(abs(self.design).max(axis=0), 1e-300)
        U, values, _ = np.linalg.svd(A, full_matrices=False)
        U, bounds = U[:, values > 1e-12 * values[0]], np.c_[(q - 1) * self.w, q * self.w]
        for y, prediction in zip(self.Y.T, fitted.T, strict=True):
            least = -optimize.linprog(-y, A_eq=U.T, b_eq=0 * U[0], bounds=bounds).fun
            cost = self.w @ np.maximum(q * (y - prediction), (q - 1) * (y - prediction))
            blur = 1e-12 * np.max(self.w @ abs(self.A) @ abs(coef))
            assert_close(cost, least, 1e-6, 1e-8 * self.w @ abs(y) + blur)

    def check_sandwich(self, fit, stderr, case):
        """By the plainest route, which tests/inference holds to the formulas."""
        cov_type = sources.COV_TYPES.get(self.options["cov_type"], self.options["cov_type"])
        groups = None if case.clusters is None else case.clusters[case.used]
        model = {"fit_intercept": self.intercept, "sample_weight": self.w, "groups": groups}
        for target, y in enumerate(self.Y.T):
            loss = fit.loss.for_target(target)
            plain = xpreg.fit(self.A, y, loss=loss, cov_type=cov_type, **model)
            assert_close(stderr[target], plain.stderr, 1e-3)

    def variances(self, fitted, cov_type):
        sizes = self.norm(self.design)
        Z = np.sqrt(self.w)[:, None] * self.design / sizes
        inverse, df = np.linalg.pinv(Z, 0) / sizes[:, None], len(Z) - Z.shape[1] - self.n_absorbed
        variances = []
        for residuals in (np.sqrt(self.w)[:, None] * (self.Y - fitted)).T:
            if cov_type == "classical":
                variances.append(residuals @ residuals / df * np.sum(inverse**2, axis=1))
            else:
                scores = inverse * residuals
                variances.append(np.sum(scores @ self._pair_weights(cov_type, df) * scores, axis=1))
        return np.array(variances)[:, int(self.intercept) :]

    def _pair_weights(self, cov_type, df):
        """What the product of two rows' scores counts."""
        rows = np.arange(len(self.w))
        if cov_type == "Newey-West":
            return np.maximum(0, 1 - abs(rows[:, None] - rows) / 4)

        def together(labels, count=None):
            count = count or len(set(labels))
            return (labels[:, None] == labels) * count / (count - 1) * (len(rows) - 1) / df

        a, b = self.groups.T
        if cov_type != "two-way":
            return together(a if cov_type == "cluster" else rows)
        count = min(len(set(a)), len(set(b))) if self.n_absorbed else None
        return together(a, count) + together(b, count) - together(9 * a + b, count)


def _check_settings(fit, given):
    for name in ("alpha", "l1"):
        if isinstance(given[name], xpreg.CrossValidation):
            given[name] = getattr(fit.path, name)
        np.testing.assert_equal(getattr(fit, name), given[name])
    assert (fit.bounds is None, fit.standardize) == (given["bounds"] is None, given["standardize"])
    if fit.bounds:
        np.testing.assert_equal(fit.bounds[0], given["bounds"][0])


def check(case, folder):
    o, reference = case.options, Reference(case)
    n, d = reference.X.shape
    single = o["dtype"] == "float32"
    promised = xpreg.GradientDescent().tol if o["solver"] == "descent" else 1e-9
    tolerance = 1e-6 if single else promised
    if o["source"] == "lstsq":
        reference.check_squared(sources.lstsq(case)[0].reshape(-1, d).T, o["alpha"], tolerance)
        return
    fit = sources.fit(case, folder)
    fit.save(folder / "fit.npz")
    fit = xpreg.load(folder / "fit.npz")
    coef = fit.table()["coef"].reshape(o["targets"], -1)[:, int(reference.intercept) :].T
    assert (fit.converged, fit.n_obs, coef.shape) == (True, n, (d, o["targets"]))
    assert fit.n_dropped == (len(case.y[2::11]) if o["missing"] else 0)
    X, labels = sources.features(case), {"absorb": None if o["formula"] else case.absorb}
    predictions = host(fit.predict(X, **labels))[case.used].reshape(n, -1).astype(float)
    predictions -= reference.explained
    # What rounding to float32 hides of the plane's height, the mean of its slopes' part gives.
    fitted = reference.A @ coef
    fitted += reference.intercept * np.average(predictions - fitted, axis=0, weights=reference.w)
    _check_settings(fit, case.penalties())
    plain = not (o["l1"] or o["bounds"] or np.ndim(fit.alpha) or (o["standardize"] and fit.alpha))
    if o["loss"] == "squared" and not plain:
        fitted = reference.check_optimal(fit, coef, 1e-9 if o["solver"] == "descent" else 1e-10)
    elif o["loss"] == "squared":
        rank, fitted = reference.check_squared(coef, fit.alpha, tolerance)
        rounded = o["rank"] == "rounded copy"
        assert fit.rank in (rank, None) or (rounded and (fit.alpha or not o["intercept"]))
    elif not (single and o["intercept"]):
        if o["loss"] == "Quantile":
            reference.check_quantile(fit.loss.q, coef, fitted)
        else:
            reference.check_stationary(fit.loss, coef, fitted, fit.alpha * reference.scale() ** 2)
    terms = abs(reference.A) @ abs(coef) + abs(reference.Y + reference.explained)
    assert_close(predictions, fitted, 0, 100 * max(tolerance, 1e-9) * terms.max())
    residuals, Y = reference.Y - fitted, reference.Y + reference.explained
    r2 = 1 - (reference.norm(residuals) / reference.norm(Y - np.average(Y, 0, reference.w))) ** 2
    assert_close(fit.score(X, case.y, sample_weight=case.weights, **labels), r2.mean(), 1e-4, 1e-4)
    assert fit.summary()
    if (
        "stderr" in fit.table()
        and fit.rank == d
        and fit.df_resid > 0
        and fit.condition_number < 1e6
    ):
        stderr = fit.table()["stderr"].reshape(o["targets"], -1)[:, int(reference.intercept) :]
        if o["loss"] != "squared":
            reference.check_sandwich(fit, stderr, case)
            return
        variances = reference.variances(fitted, o["cov_type"])
        assert_close(
            stderr, np.where(variances > 0, variances, np.nan) ** 0.5, 100 * max(tolerance, 1e-9)
        )


def test_a_drawn_case(seed, tmp_path, monkeypatch, pytestconfig):
    case = draw_case(seed, pytestconfig.getoption("--on"))
    print(case.options)
    name = compiled.CHOICES[case.options["kernels"] % len(compiled.CHOICES)]
    monkeypatch.setattr(compiled, "IN_USE", compiled.named(name))
    if case.options["small_thresholds"]:
        lower_thresholds(monkeypatch)
    check(case, tmp_path)


def test_the_cases_enter_every_route(tmp_path_factory, monkeypatch):
    def watch(owner, name, label=lambda *arguments, **keywords: None):
        def watched(*arguments, **keywords):
            result = original(*arguments, **keywords)
            entered.add((name, label(*arguments, **keywords)) if result is not None else None)
            return result

        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, watched)

    def kind(gram, purpose):
        return "sampled" if gram.origin.to_residuals is not None else str(gram.origin.shift.dtype)

    entered = {None}
    watch(route, "by_householder")
    watch(route, "by_float32_products")
    watch(route, "by_cholesky", kind)
    watch(float32, "by_cholesky", kind)
    watch(route, "by_second_pass")
    watch(refine, "refine")
    watch(level_gram, "measure")
    watch(preconditioning, "eigenvalue_lower_bound")
    watch(ridge, "minimise", lambda *_: "ridge")
    watch(projected, "minimise", lambda *_: "projected")
    watch(SparseDesign, "gram")
    watch(SparseDesign, "sliced")
    lower_thresholds(monkeypatch)
    for seed in range(5000):
        o = (case := draw_case(seed)).options
        if seed >= 300 and (o["dtype"] != "float32" or o["alpha"] or o["selection"]):
            continue  # Only float32 products are so rare.
        if o["small_thresholds"] and o["backend"] == "numpy" and o["source"] != "lstsq":
            sources.fit(case, tmp_path_factory.mktemp("case"))
        if len(entered) == 13 + bool(compiled.IN_USE):
            break
    names = (
        "by_householder",
        "by_float32_products",
        "by_second_pass",
        "refine",
        "gram",
        "sliced",
        *["measure"] * bool(compiled.IN_USE),
        "eigenvalue_lower_bound",
    )
    expected = {("by_cholesky", kind) for kind in ("sampled", "float32", "float64")}
    expected |= {("minimise", "ridge"), ("minimise", "projected")}
    assert entered - {None} == expected | {(name, None) for name in names}
