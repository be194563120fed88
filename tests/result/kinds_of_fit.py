"""The fits behind `fixtures/<kind>-v<version>.npz`. Never write those files again."""

import numpy as np
import pandas as pd

import xpreg
from xpreg.losses import Custom, Huber, LogCosh, Quantile

_ROW = np.arange(24)
X = np.c_[_ROW * 7 % 11, _ROW**2 % 13].astype(float)
Y = np.c_[3 + X @ [2, -1] + (_ROW * 5 % 7 - 3) / 2, X @ [0.5, 0.25] + _ROW * 3 % 5]
y = Y[:, 0]
WEIGHTS = (_ROW % 4) / 2
GROUPS = _ROW % 5
KIND = np.array(list("abc") * 7 + ["a", "b", "gone"])
FRAME = pd.DataFrame({"x": X[:, 0], "kind": pd.Categorical(KIND, ["c", "a", "b", "gone"])})
#: The only row of the level "gone" has no target.
GAPPED = np.r_[y[:-1], np.nan]
OUTLYING = y + 40 * (_ROW % 9 == 0)
CLOCK = 1_800_000_000_000_000_000 + 3 * _ROW
ALPHAS = [0.0, 0.5, 5.0, 50.0]
#: Too many columns for descent to make a factor.
WIDE = np.random.RandomState(0).normal(size=(4000, 260))

#: Commit 9b3793b wrote these, in version 1.
KINDS = {
    "categories": lambda: xpreg.fit(FRAME, GAPPED, missing="drop"),
    "weights": lambda: xpreg.fit(X, y, sample_weight=WEIGHTS, cov_type="HC3"),
    "clusters": lambda: xpreg.fit(X, y, cov_type="cluster", groups=GROUPS),
    "targets": lambda: xpreg.fit(X, pd.DataFrame(Y, columns=["u", "v"]), fit_intercept=False),
    "ridge": lambda: xpreg.fit(X, y, alpha=5.0),
    "ridge-path": lambda: xpreg.fit(X, Y, alpha=xpreg.CrossValidation(3, ALPHAS)),
    "huber": lambda: xpreg.fit(X, np.c_[OUTLYING, Y[:, 1]], loss=Huber()),
    "quantile": lambda: xpreg.fit(X, OUTLYING, loss=Quantile(0.3)),
    "logcosh": lambda: xpreg.fit(X, OUTLYING, loss=LogCosh()),
    "custom": lambda: xpreg.fit(X, y, loss=Custom(lambda p, t: (p - t) ** 2)),
    "singular-float32": lambda: xpreg.fit(np.c_[X, 2 * X[:, 0]].astype("f4"), y.astype("f4")),
    "clock": lambda: xpreg.fit(CLOCK, y),
    "no-factor": lambda: xpreg.fit(WIDE, WIDE[:, 0] + 1, solver=xpreg.GradientDescent()),
    "statistics-of-levels": lambda: xpreg.SufficientStats.from_data(
        FRAME, GAPPED, WEIGHTS, missing="drop"
    ),
}
#: These need version 2.
PENALISED = {
    "bounded": lambda: xpreg.fit(X, y, l1=[3.0, 0.0], bounds=(-0.5, None), standardize=True),
    "lasso-path": lambda: xpreg.fit(X, y, alpha=1.0, l1=xpreg.CrossValidation(3, ALPHAS)),
    "per-target": lambda: xpreg.fit(X, Y, alpha=xpreg.CrossValidation(3, per_target=True)),
}
TABLE = FRAME.assign(z=X[:, 1], y=y, firm=GROUPS, day=pd.to_datetime(_ROW // 6, unit="D"))
FORMULA = "y ~ bs(x, df=4) + log(z + 1):kind + I(kind == 'a') + scale(z)"
TWO_WAY = {"cov_type": "cluster", "groups": np.c_[GROUPS, _ROW // 6]}
#: And these version 3.
MODELS = {
    "formula": lambda: xpreg.fit_formula(FORMULA, TABLE[:-1]),
    "effects": lambda: xpreg.fit_formula("y ~ x + z | firm + day", TABLE),
    "two-way": lambda: xpreg.fit(X, y, **TWO_WAY),
    "huber-errors": lambda: xpreg.fit(X, OUTLYING, loss=Huber(2.0), cov_type="HC0"),
    "leverage-one": lambda: xpreg.fit(np.c_[X, _ROW == 0], y, cov_type="HC3"),
}
