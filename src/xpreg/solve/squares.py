"""The squared error of some rows, as the penalties and cross-validation see it."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import numpy as np

from xpreg.arguments import require_moderate
from xpreg.backends import HOST, Floats
from xpreg.factor import ColumnMoments
from xpreg.solve import selection
from xpreg.solve.penalty import Penalty
from xpreg.solve.selection import Quadratic, Separable


def require_moderate_columns(sizes: Floats, n_features: int) -> None:
    """Of [X, y], whose squares must neither overflow nor vanish."""
    for name, own in (("X", sizes[:n_features]), ("y", sizes[n_features:])):
        require_moderate(name, float(own.max(initial=0)))
        require_moderate(name, float(own.min(initial=1.0, where=own > 0)))


class Squares(ABC):
    """It is held as a factor or as the rows themselves. Slopes are d × k arrays on the host."""

    fit_intercept: bool

    @property
    @abstractmethod
    def moments(self) -> ColumnMoments:
        """On the host."""

    @property
    def n_features(self) -> int:
        return self.moments.counts.schema.n_features

    @property
    def n_targets(self) -> int:
        return self.moments.counts.schema.n_targets

    @functools.cached_property
    def standard_units(self) -> Floats:
        return np.asarray(self.moments.standard_units(HOST))

    def scale(self, penalty: Penalty) -> Floats:
        return self.standard_units if penalty.standardize else np.ones(self.n_features)

    def intercepts(self, coefs: Floats) -> Floats:
        """The best for these slopes, which may be a stack."""
        centre, d = self.fit_intercept * np.asarray(self.moments.means), self.n_features
        return np.asarray(centre[d:] - centre[:d] @ coefs)

    @abstractmethod
    def quadratic(self, target: int, *, penalised: bool = True) -> Quadratic:
        """Under a penalty the stored values count as exact, and under bounds alone they do not."""

    @abstractmethod
    def ridge_path(self, penalties: Iterable[Penalty]) -> Iterator[Floats]:
        """`path`, for penalties that are smooth and differ only in `alpha`."""

    @abstractmethod
    def errors(self, fitted: Squares, coef: Floats) -> Floats:
        """Each target's residual sum of squares here, under these slopes fitted to other rows."""

    def path(self, penalties: list[Penalty]) -> Iterator[Floats]:
        """The optimum under each penalty. Each is the next one's start, so let them fall."""
        if all(penalty.is_smooth for penalty in penalties):
            return self.ridge_path(penalties)
        return self.selection_path(penalties)

    def selection_path(self, penalties: Iterable[Penalty]) -> Iterator[Floats]:
        quadratic = functools.cache(self.quadratic)
        coef = np.zeros((self.n_features, self.n_targets))
        for penalty in penalties:
            coef, scale = coef.copy(), self.scale(penalty)
            for target in range(self.n_targets):
                error = quadratic(target, penalised=penalty.has_l1 or penalty.has_ridge)
                separable = Separable.of(penalty, scale, target)
                coef[:, target] = selection.minimise(error, separable, coef[:, target])
            yield coef

    def largest_l1(self, penalty: Penalty) -> float:
        """The least at which no slope leaves zero, or the bound that is nearest to zero."""
        scale, largest = self.scale(penalty), 0.0
        for target in range(self.n_targets):
            separable = Separable.of(penalty, scale, target)._replace(l1=0 * scale)
            w = separable.rest
            gains = separable.gains(w, self.quadratic(target).gradient(w) + separable.ridge * w)
            largest = max(largest, float((np.maximum(*gains) / scale).max()))
        return largest
