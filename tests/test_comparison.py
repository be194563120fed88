import numpy as np

import xpreg
from tests.support import assert_close, noisy_plane, sparse_plane


def test_every_solver_on_each_backend(xp, rng):
    X, y = xp.stored(*noisy_plane(rng, 300))
    table = xpreg.compare(
        xp(X), xp(y), backends=[xp.name.replace("strict", "array_api_strict")], repeats=1
    ).table()
    assert sorted(table["solver"]) == ["ClosedForm", "GradientDescent", "Iterative"]
    assert max(table["error"]) < 1e-8
    assert min(table["passes"]) >= 1


def test_error_passes_and_failure(rng):
    X, y = noisy_plane(rng, 30_000)
    slow, wild = (xpreg.PlainGradientDescent(rate, 2, None) for rate in (0.01, 100))
    solvers = {"slow": slow, "wild": wild, "exact": xpreg.ClosedForm(refine=False)}
    result = xpreg.compare(X, y, solvers=solvers, backends=["numpy"], repeats=1)
    trials, best = {trial.solver: trial for trial in result.trials}, xpreg.fit(X, y).predict(X)
    distance = np.sqrt(np.mean((xpreg.fit(X, y, solver=slow).predict(X) - best) ** 2))
    assert_close(trials["slow"].error, distance / best.std(), 1e-9)
    assert (trials["exact"].passes, trials["slow"].note) == (1, "not converged")
    assert "DivergenceError" in repr(result)


def test_a_loss_that_one_backend_cannot_run(jax, rng):
    loss = xpreg.losses.Custom(lambda p, t: np.cosh(p - t), lambda p, t: np.sinh(p - t))
    table = xpreg.compare(
        *noisy_plane(rng), loss=loss, backends=["jax", "numpy"], repeats=1
    ).table()
    assert table["note"] == ["", "InputTypeError"]


def test_sparse_rows_stay_sparse_and_the_default_is_named(rng):
    X, y = sparse_plane(rng, 3000, 1010)
    result = xpreg.compare(X, y, l1=20.0, alpha=1.0, repeats=1)
    assert (result.default, result.table()["backend"]) == ("Iterative", ["numpy"] * 2)
    assert sorted(result.table()["solver"]) == ["ClosedForm", "Iterative"]
    assert max(result.table()["error"]) < 1e-9
    assert "fit runs Iterative" in repr(result)
