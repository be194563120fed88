"""Passes over the rows' scores, gᵢ = weightᵢ · pullᵢ · [1, xᵢ − centre].

In least squares a row's pull is its residual. `influence` has those of the other losses.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpreg import backends
from xpreg.arguments import require_moderate
from xpreg.backends import HOST, Array, Backend, Floats, to_host
from xpreg.backends.compiled import StoredRows
from xpreg.backends.cuda import FusedKernels
from xpreg.data import Fused, Rows, Source
from xpreg.data.tables import Index
from xpreg.design import Block, DenseDesign, Design, Origin
from xpreg.inference import influence
from xpreg.inference.diagnostics import Diagnostics
from xpreg.inference.influence import Residuals, Window
from xpreg.losses import Loss

#: Up to this amplification, whitening the small result is as good as whitening every row.
_WELL_CONDITIONED = 100.0

#: Of a block: [1, X − shift], and what to scale its rows by for each target.
Scaling: TypeAlias = Callable[..., tuple[Design, Array]]


class _Plane(NamedTuple):
    """The fitted plane: y − shift = [1, X − shift] · parameters."""

    origin: Origin
    parameters: Array
    #: For a loss other than the squared one.
    window: Window | None = None


class Scores:
    """Its results are whitened: a score g counts as Pᵀg, for the `bread_root` P."""

    def __init__(self, source: Source, diagnostics: Diagnostics) -> None:
        self._diagnostics = diagnostics
        reduced, solution = diagnostics.reduced, diagnostics.solution
        self.source, self.solution = source.recoded(reduced.factor.schema.columns), solution
        self.bread_root = self.whitener = diagnostics.bread_root
        self.n_obs, self.df, self._loss = reduced.factor.counts.n_obs, reduced.df, solution.loss
        for size in to_host(reduced.factor.centred_norms):
            require_moderate("X or y", float(size), power=4)
        origin = Origin(reduced.centre, shift_remainder=reduced.centre_remainder)
        coef, intercept = solution.coef, _height_at_centre(diagnostics)
        if source.is_sparse and reduced.fit_intercept:
            # The centre would fill every column. [1, x − centre] = [1, x − shift] − [0, offset].
            origin, offset = Origin(reduced.factor.shift), to_host(reduced.factor.offset)
            of_X, of_y = offset[: len(coef)], offset[len(coef) :]
            intercept, self.whitener = intercept + of_y - of_X @ coef, self.bread_root.copy()
            self.whitener[0] -= of_X @ self.bread_root[1:]
        elif reduced.fit_intercept:  # A later part may be sparse.
            self.source = self.source.densified()
        self._plane = _Plane(origin, HOST.from_host(np.vstack([intercept, coef])))
        #: What stands for σ under another loss.
        self.noise: Floats | None = None
        if not self._loss.is_squared:
            window, self.noise = influence.window(solution, self._histogram, self._scale_step)
            self._plane = self._plane._replace(window=window)

    def _histogram(self, window: Window) -> Floats:
        return to_host(self.source.reduce(_histogram_kernel, self._plane._replace(window=window)))

    def _scale_step(self, window: Window) -> Floats:
        sums = self.source.reduce(_log_size_kernel, self._plane._replace(window=window))
        return self.whitener @ (self.whitener.T @ to_host(sums))

    def outer_products(self, leverage_power: int) -> tuple[Floats, int]:
        """For each target Σ gᵢgᵢᵀ / (1 − leverageᵢ)^power, less the rows of leverage 1; and how
        many those are."""
        fused = None
        if self._loss.is_squared and self._plane.origin.only_shifts:
            kernel = functools.partial(_fused_outer_products, leverage_power=leverage_power)
            n_columns = self.source.schema.n_augmented + self.whitener.shape[1] + 1
            fused = Fused(kernel, "products", n_columns)
        sums, n_saturated = self._products(_pulls, leverage_power, fused)
        if n_saturated and fused is not None and self.source.backend.fused is not None:
            return self._products(_pulls, leverage_power)  # The fused kernel only counts them.
        return sums, n_saturated

    def saturated_products(self) -> Floats:
        """Σ xᵢxᵢᵀ over the rows of leverage 1, which is the projection onto them."""
        noise = self._diagnostics.leverage_noise
        return to_host(self.source.reduce(_saturated_kernel, self._plane, self.whitener, noise))

    def curvature(self) -> Floats:
        """For each target, the cost's Hessian Σ weightᵢ · curvatureᵢ · xᵢxᵢᵀ."""
        return self._products(_root_curvatures)[0]

    def _products(
        self, scaling: Scaling, leverage_power: int = 0, fused: Fused | None = None
    ) -> tuple[Floats, int]:
        P, diagnostics = self.whitener, self._diagnostics
        whiten_rows = leverage_power or diagnostics.system.amplification > _WELL_CONDITIONED
        products, n_saturated = self.source.reduce(
            _outer_product_kernel,
            self._plane,
            P if whiten_rows else None,
            diagnostics.leverage_noise,
            scaling=scaling,
            loss=self._loss,
            leverage_power=leverage_power,
            least_rows=1024 if whiten_rows or not self.source.is_sparse else len(P) ** 2 // 8,
            made=len(P),
            fused=fused,
        )
        sums = to_host(products)
        return sums if whiten_rows else P.T @ sums @ P, int(n_saturated)

    @property
    def each_row(self) -> RowScores:
        return RowScores(self._plane, self._loss)

    def whitened(self, sums: Floats) -> Floats:
        """From rows that hold the targets side by side, to shape (targets, rows, ·)."""
        P, n_targets = self.whitener, self._plane.parameters.shape[1]
        return np.swapaxes(sums.reshape(len(sums), n_targets, len(P)), 0, 1) @ P


class RowScores(NamedTuple):
    """What a part needs for the scores of its rows, not yet whitened."""

    plane: _Plane
    loss: Loss

    @property
    def width(self) -> int:
        split, n_targets = self.plane.parameters.shape
        return split * n_targets

    def reader(self, rows: Rows) -> Callable[[Index], tuple[Design, ...]]:
        """It gives a block's scores for each target."""
        backend, plane = rows.backend, backends.move(self.plane, rows.backend)
        return lambda index: backend.run(_score_kernel, rows.read(index), plane, loss=self.loss)


def _height_at_centre(diagnostics: Diagnostics) -> Floats:
    """The prediction at X's centre, less y's. Least squares passes through both."""
    solution, factor = diagnostics.solution, diagnostics.factor
    d, n_targets = solution.coef.shape
    if solution.loss.is_squared or not solution.fit_intercept:
        return np.zeros(n_targets)
    shift, intercept = solution.shifted or (np.zeros(d + n_targets), solution.intercept)
    centre = (to_host(factor.shift) - shift) + to_host(factor.offset)
    height: Floats = intercept + centre[:d] @ solution.coef - centre[d:]
    return height


def _features_and_residuals(backend: Backend, block: Block, plane: _Plane) -> tuple[Design, Array]:
    """[1, X − shift] and the residuals, each times the square root of the weights."""
    Z, split = block.augmented(backend, plane.origin), plane.parameters.shape[0]
    F, targets = Z.columns(0, split), Z.columns(split, Z.shape[1]).to_dense()
    return F, targets - F.matvec(plane.parameters)


def _unweighted(backend: Backend, block: Block, plane: _Plane) -> tuple[Design, Residuals, Array]:
    """The weighted features, the residuals as they are, and the weights' roots."""
    assert plane.window is not None
    xp, (F, residuals) = backend.xp, _features_and_residuals(backend, block, plane)
    roots = xp.sqrt(block.weights_like(backend, residuals[:, 0]))[:, None]
    divisors = xp.where(roots > 0, roots, 1.0)
    values, widths = residuals / divisors, xp.exp(F.matvec(plane.window.parameters) / divisors)
    return F, Residuals(values, widths, xp.abs(values) <= plane.window.ties), roots


def _pulls(backend: Backend, block: Block, plane: _Plane, loss: Loss) -> tuple[Design, Array]:
    if plane.window is None:
        return _features_and_residuals(backend, block, plane)
    F, residuals, roots = _unweighted(backend, block, plane)
    return F, roots * influence.pull(backend.xp, loss, residuals)


def _root_curvatures(
    backend: Backend, block: Block, plane: _Plane, loss: Loss
) -> tuple[Design, Array]:
    F, residuals, _ = _unweighted(backend, block, plane)
    return F, backend.xp.sqrt(influence.curvature(backend, loss, residuals))


def _histogram_kernel(backend: Backend, block: Block, plane: _Plane) -> Array:
    _, residuals, roots = _unweighted(backend, block, plane)
    return influence.histogram(backend, residuals, backend.cast(roots > 0))


def _log_size_kernel(backend: Backend, block: Block, plane: _Plane) -> Array:
    F, residuals, roots = _unweighted(backend, block, plane)
    return F.rmatvec(backend, roots * influence.log_sizes(backend.xp, residuals))


def _score_kernel(
    backend: Backend, block: Block, plane: _Plane, *, loss: Loss
) -> tuple[Design, ...]:
    F, pulls = _pulls(backend, block, plane, loss)
    return tuple(F.scaled_rows(pulls[:, j]) for j in range(pulls.shape[1]))


def _outer_product_kernel(
    backend: Backend,
    block: Block,
    plane: _Plane,
    P: Array | None,
    leverage_noise: float,
    *,
    scaling: Scaling,
    loss: Loss,
    leverage_power: int,
) -> tuple[Array, Array]:
    xp, n_saturated = backend.xp, backend.zeros()
    F, scales = scaling(backend, block, plane, loss)
    if P is not None:
        F = DenseDesign(F.matvec(P))
    if leverage_power:
        complement = 1 - F.row_squares(backend)  # A whitened row's square is its leverage.
        n_saturated = xp.sum(backend.cast(saturated := complement < leverage_noise))
        scales = scales / xp.where(saturated, xp.inf, complement)[:, None] ** (leverage_power / 2)
    targets = range(scales.shape[1])
    return xp.stack([F.scaled_rows(scales[:, j]).gram(backend) for j in targets]), n_saturated


def _saturated_kernel(
    backend: Backend, block: Block, plane: _Plane, P: Array, leverage_noise: float
) -> Array:
    F = DenseDesign(_features_and_residuals(backend, block, plane)[0].matvec(P))
    return F.scaled_rows(backend.cast(1 - F.row_squares(backend) < leverage_noise)).gram(backend)


def _fused_outer_products(
    kernels: FusedKernels,
    rows: StoredRows,
    plane: _Plane,
    P: Floats | None,
    leverage_noise: float,
    *,
    leverage_power: int,
) -> tuple[Any, Any]:
    parameters = to_host(plane.parameters)
    split, n_targets = parameters.shape
    # Z times these is the whitened features, and each target's residual.
    whitening = np.pad(np.eye(split) if P is None else P, [(0, n_targets), (0, 0)])
    to_residuals = np.vstack([-parameters, np.eye(n_targets)])
    matrices = (np.column_stack([whitening, column]) for column in to_residuals.T)
    shift = plane.origin.shift
    results = [kernels.scores(rows, shift, M, leverage_power, leverage_noise) for M in matrices]
    return kernels.runtime.xp.stack([sums for sums, _ in results]), results[0][1]
