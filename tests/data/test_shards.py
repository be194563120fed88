"""JAX arrays on four devices of the CPU."""

import contextlib
import functools
import math
import pickle

import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_same_plane, conditioned, exact, noisy_plane
from xpreg.backends.jax import backend as jax_backend
from xpreg.errors import InputError

jax = pytest.importorskip("jax")
P = jax.sharding.PartitionSpec
pytestmark = pytest.mark.usefixtures("quick_compiles")

#: The mesh's shape, and how X and y lie on it.
LAYOUTS = {
    "rows": ((4, 1), P("a"), P("a")),
    "rows over two axes": ((2, 2), P(("b", "a")), P(("b", "a"))),
    "rows with replicas": ((2, 2), P("a"), P("b")),
    "one device": ((1, 1), P("a"), P("a")),
    "replicated": ((4, 1), P(), P("a")),
    "columns": ((2, 2), P(None, "a"), P()),
    "rows and columns": ((2, 2), P("a", "b"), P(("a", "b"))),
}


class Mesh:
    def __init__(self, layout, axes):
        shape, *self.specs = LAYOUTS[layout]
        if len(devices := jax.devices("cpu")) < 4:
            pytest.skip("needs four devices")
        types = (getattr(jax.sharding.AxisType, axes),) * 2
        self.mesh = jax.make_mesh(
            shape, ("a", "b"), types, devices=devices[::-1][: math.prod(shape)]
        )

    def put(self, array, spec):
        return jax.device_put(array, jax.sharding.NamedSharding(self.mesh, spec))

    def __call__(self, X, *others):
        return self.put(X, self.specs[0]), *(self.put(other, self.specs[1]) for other in others)

    def assert_sharded_as_rows(self, array):
        rows = jax.sharding.NamedSharding(self.mesh, P(*self.specs[0][:1]))
        assert array.sharding.is_equivalent_to(rows, array.ndim)


@pytest.fixture(params=["Explicit", "Auto"])
def axes(request, jax):
    return request.param


@pytest.fixture(params=LAYOUTS)
def mesh(request, axes):
    return Mesh(request.param, axes)


@pytest.fixture
def by_rows(axes):
    return Mesh("rows", axes)


@pytest.fixture(params=["mesh in force", "none in force"])
def context(request):
    return lambda mesh: (
        jax.set_mesh(mesh.mesh) if request.param == "mesh in force" else contextlib.nullcontext()
    )


@pytest.mark.parametrize("backend", [None, "jax", "numpy"])
def test_fit_and_predict(mesh, context, rng, backend):
    (X, y), w = noisy_plane(rng, d=4), rng.random(200)
    expected, (*data, weights) = exact(X, y, w), mesh(X, y, w)
    with context(mesh):
        fit = xpreg.fit(*data, sample_weight=weights, backend=backend)
        assert_same_plane(pickle.loads(pickle.dumps(fit)), expected, 1e-15)
        predictions = fit.predict(data[0])
    assert_close(predictions, X @ expected.coef + expected.intercept)
    mesh.assert_sharded_as_rows(predictions)


@pytest.mark.parametrize("backend", [None, "jax"])
@pytest.mark.parametrize("layout", ["rows", "rows with replicas", "replicated"])
def test_x_never_moves(axes, rng, monkeypatch, backend, layout):
    """The guard stops what JAX would move unasked, and the spies see what is asked."""

    def spy(module, name):
        def call(value, *arguments, **settings):
            result = original(value, *arguments, **settings)
            for given, moved in zip(*map(jax.tree.leaves, (value, result)), strict=True):
                viewed = name == "device_get" and backend is None
                if not viewed and getattr(given, "device", 0) != getattr(moved, "device", 1):
                    sizes.append(np.size(given))
            return result

        original = getattr(module, name)
        monkeypatch.setattr(module, name, call)

    mesh, sizes, (X, y) = Mesh(layout, axes), [], noisy_plane(rng, 80_000, 4)
    on_mesh = mesh.put(X, mesh.specs[0]), mesh.put(y, mesh.specs[0])
    spy(jax, "device_put")
    spy(jax, "device_get")
    with jax.transfer_guard("disallow"):
        fit = xpreg.fit(*on_mesh, backend=backend, cov_type="HC3")
        huber = xpreg.fit(*on_mesh, backend=backend, loss=xpreg.losses.Huber())
        cost = xpreg.cost(fit.coef, fit.intercept, *on_mesh)
        assert 0 < max(sizes) < 200
        predictions = fit.predict(on_mesh[0])
    assert_close(cost, fit.rss / 2)
    assert_close(fit.stderr, xpreg.fit(X, y, cov_type="HC3").stderr, 1e-10)
    assert_same_plane(huber, xpreg.fit(X, y, loss=xpreg.losses.Huber()), 1e-7)
    assert_close(predictions, on_mesh[0] @ fit.coef + fit.intercept)


@pytest.mark.parametrize(
    "options",
    [
        {"solver": xpreg.GradientDescent(20)},
        {"solver": xpreg.PlainGradientDescent(0.01, 20, batch_size=None)},
        {"loss": xpreg.losses.Custom(lambda prediction, target: (prediction - target) ** 4)},
        {"alpha": xpreg.CrossValidation(3)},
        {"cov_type": "cluster", "groups": [f"g{i % 7}" for i in range(200)]},
        {"sample_weight": [1, 0, 2, 3] * 50, "fit_intercept": False},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options(by_rows, rng, options):
    X, y = noisy_plane(rng)
    fit, expected = xpreg.fit(by_rows(X)[0], y, **options), xpreg.fit(X, y, **options)
    assert_same_plane(fit, expected, 1e-6)
    assert fit.why_no_inference or np.allclose(fit.stderr, expected.stderr)


def test_results_for_each_row(mesh, rng):
    (X, y), w = noisy_plane(rng, d=4), rng.random(200)
    y = np.c_[y, y**2]
    fit = xpreg.fit(X, y, sample_weight=w)

    def results(X, y, w):
        lower, upper = fit.predict_interval(X, sample_weight=w)
        t = fit.studentized_residuals(X, y, sample_weight=w)
        return lower, upper, t, fit.leverage(X, sample_weight=w)

    for actual, expected in zip(results(*mesh(X, y, w)), results(X, y, w), strict=True):
        assert_close(actual, expected, 1e-10)
        mesh.assert_sharded_as_rows(actual)
    assert_close(fit.score(*mesh(X, y)), fit.score(X, y))


def test_the_other_ways_in(by_rows, context, rng):
    X, y = conditioned(rng, 200, 4, 1e6, 0.1)
    expected = exact(X, y)

    def batches():
        assert jax.sharding.get_abstract_mesh() == outside
        return (by_rows(X[at : at + 100], y[at : at + 100]) for at in (0, 100))

    on_mesh, alone = by_rows(X, y), jax.device_put(X, jax.devices("cpu")[0])
    with context(by_rows):
        outside = jax.sharding.get_abstract_mesh()
        assert_same_plane(xpreg.fit_batches(batches, cov_type="HC1"), expected, 1e-8)
        assert_same_plane(xpreg.SufficientStats.from_data(*on_mesh).fit(), expected, 1e-8)
        assert_same_plane(xpreg.fit(alone, on_mesh[1]), expected, 1e-14)
        assert_close(xpreg.LinearRegression().fit(*on_mesh).coef_, expected.coef, 1e-14)


def test_columns_are_brought_together_a_few_rows_at_a_time(axes, rng, monkeypatch):
    monkeypatch.setattr(jax_backend, "_GATHERED_BYTES", 1000)
    mesh, (X, y) = Mesh("rows and columns", axes), noisy_plane(rng, d=4)
    assert max(len(shard.rows) for shard in xpreg.backends.shards(mesh(X)[0])) == 32
    fit = xpreg.fit(*mesh(X, y))
    assert_same_plane(fit, exact(X, y))
    assert_close(fit.predict(mesh(X)[0]), fit.predict(X))


def test_the_host_merges_wide_factors(by_rows, rng, monkeypatch):
    monkeypatch.setattr(xpreg.backends.base.NativeBackend, "small_on_host", lambda *_: False)
    X, y = noisy_plane(rng)
    fit = xpreg.fit(*by_rows(X, y), backend="jax", solver=xpreg.GradientDescent())
    assert_same_plane(fit, exact(X, y), 1e-8)


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("layout", ["rows", "rows and columns", "one device"])
def test_pure_functions(axes, layout, context, rng, transform):
    mesh, (X, y), coef = Mesh(layout, axes), noisy_plane(rng, d=4), rng.normal(size=4)
    residuals, data, fit = X @ coef + 1 - y, mesh(X, y), xpreg.fit(X, y)
    with context(mesh):
        assert_close(transform(xpreg.cost)(coef, 1.0, *data), residuals @ residuals / 2)
        assert_close(transform(xpreg.gradient)(coef, 1.0, *data)[0], residuals @ X)
        assert_close(transform(jax.grad(xpreg.cost))(coef, 1.0, *data), residuals @ X)
        assert_close(transform(xpreg.lstsq)(*data)[0], exact(X, y).coef)
        predictions = transform(fit.predict)(data[0])
    assert_close(predictions, fit.predict(X))
    mesh.assert_sharded_as_rows(predictions)


def test_a_traced_cost_does_not_gather_x(by_rows, rng, monkeypatch):
    monkeypatch.setattr(jax_backend.JaxBackend, "block_bytes", 1000)
    traced = jax.jit(jax.grad(xpreg.cost)).lower(np.ones(3), 0.0, *by_rows(*noisy_plane(rng)))
    program = traced.compile().as_text()
    assert "all-reduce" in program
    assert "all-gather" not in program
    monkeypatch.delattr(jax_backend.sharding, "rows_on")
    X, y = noisy_plane(rng)
    assert_close(jax.grad(xpreg.cost)(np.zeros(3), 0.0, *by_rows(X, y)), -y @ X)


def test_lstsq(mesh, rng):
    X, y, w = rng.normal(size=(8, 12, 2)), rng.normal(size=(8, 12)), rng.random((8, 12))
    coef, intercept = xpreg.lstsq(*mesh(X, y), sample_weight=w, alpha=0.5)
    answers = [exact(*problem, alpha=0.5) for problem in zip(X, y, w, strict=True)]
    assert_close(coef, np.array([answer.coef for answer in answers]))
    assert_close(intercept, np.array([answer.intercept for answer in answers]))
    mesh.assert_sharded_as_rows(coef)
    one = xpreg.lstsq(*mesh(X[0].astype("f4"), y[0].astype("f4")), sample_weight=w[0], alpha=0.5)
    assert one[0].dtype == one[1].dtype == "float32"
    assert_close(one[0], answers[0].coef, 1e-5)
    X[0, 3, 1] = np.nan
    assert np.isnan(xpreg.lstsq(*mesh(X[0], y[0]))[0]).all()


def test_lstsq_promotes_as_on_one_device(by_rows, rng):
    X, y = noisy_plane(rng)
    coef, _ = xpreg.lstsq(*by_rows(X.astype("f2")), 1e5 * y)
    assert_close(coef, exact(X.astype("f2"), 1e5 * y).coef)


def test_a_trace_may_close_over_shards(by_rows, context, rng):
    X, y = noisy_plane(rng)
    fit = xpreg.fit(X, y)

    def results(X, y):
        return xpreg.lstsq(X, y)[0], fit.predict(X), xpreg.cost(np.ones(3), 0.0, X, y)

    def check(data):
        for actual, wanted in zip(results(*data), expected, strict=True):
            assert_close(actual, wanted, 1e-11)

    expected = results(X, y)
    for data in by_rows(X, y), jax.device_put((X, y)):
        with context(by_rows):
            jax.jit(functools.partial(check, data))()


def test_errors_count_rows_from_the_first_shard(by_rows, rng):
    X, y = noisy_plane(rng)
    fit, X[133, 2] = xpreg.fit(X, y), np.nan
    for call in (lambda: xpreg.fit(*by_rows(X, y)), lambda: fit.predict(by_rows(X)[0])):
        with pytest.raises(InputError, match="NaN at row 133, column 2"):
            call()
    with pytest.raises(InputError, match="X has 200 rows but y has 204"):
        xpreg.fit(*by_rows(X, np.r_[y, y[:4]]))
    with pytest.raises(InputError, match=r"got shape \(200, 3, 1\)"):
        xpreg.fit(*by_rows(X[..., None], y))
    assert xpreg.fit(*by_rows(X, y), missing="drop").n_dropped == 1
