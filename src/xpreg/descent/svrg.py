"""Mini-batch sweeps whose noise shrinks with the distance to the optimum (SVRG).

From the snapshot θ = 0, where a full pass gave the gradient G, each batch B takes the step
θ ← θ − rate · (G + ∇_B(θ) − ∇_B(0)).
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpreg import backends
from xpreg.backends import Array, Backend, Operand
from xpreg.backends.kernels import probes
from xpreg.data import Rows
from xpreg.descent.kernels import Point, chain_rule, of_slopes, predict
from xpreg.descent.objective import Evaluation, Objective
from xpreg.descent.preconditioning import Preconditioner
from xpreg.descent.sweep import for_batches, mean_gradient, sweep
from xpreg.design import Block
from xpreg.linalg import norm
from xpreg.losses import Loss

_POWER_STEPS = 3
_LEAST_SAMPLE = 32
#: A sweep that leaves more than this share of the gradient is a setback, and quarters the rate.
_PROGRESS = 0.7
_MOST_SETBACKS = 3


class _Snapshot(NamedTuple):
    point: Point
    preconditioner: Preconditioner
    gradient: Array
    #: The penalty's curvature, and the rows, for each unit of weight.
    alpha: Operand
    rows_per_weight: float


@dataclass(frozen=True)
class _Rule:
    loss: Loss

    def gradient(self, backend: Backend, block: Block, theta: Array, fixed: _Snapshot) -> Array:
        """∇_B(θ) − ∇_B(0), times the batch's size."""
        X, at_snapshot, target = predict(backend, block, fixed.point)
        change, smoothing = fixed.preconditioner.apply(backend, theta), fixed.point.smoothing
        prediction = at_snapshot + (X.matvec(change[1:]) + change[0])
        difference = self.loss.derivative(prediction, target, smoothing)
        difference = difference - self.loss.derivative(at_snapshot, target, smoothing)
        total = fixed.rows_per_weight * chain_rule(backend, X, block.weighted(backend, difference))
        total = total + X.shape[0] * of_slopes(backend, fixed.alpha * change[1:])
        return fixed.preconditioner.apply_transpose(backend, total)

    def step(
        self, backend: Backend, theta: Array, mean: Array, rate: Array | float, fixed: _Snapshot
    ) -> Array:
        return theta - rate * (mean + fixed.gradient)


class Sweeps:
    """Proposes each epoch's step from mini-batches of one size, for as long as they get on."""

    def __init__(self, objective: Objective, batch_size: int, seed: int) -> None:
        self._objective, self._batch_size, self._seed = objective, batch_size, seed
        self._n_rows = objective.counts.n_kept
        self._setbacks = self._parts_swept = 0

    @property
    def active(self) -> bool:
        return 2 * self._batch_size <= self._n_rows and self._setbacks < _MOST_SETBACKS

    def propose(self, here: Evaluation, length: float) -> Array:
        """A step from `here`. `length` is a guess at its norm."""
        objective, weight = self._objective, self._objective.total_weight
        snapshot = _Snapshot(
            here.point,
            objective.preconditioner,
            here.gradient,
            alpha=objective.penalty.curvature / weight,
            rows_per_weight=self._n_rows / weight,
        )
        damping = 0.25**self._setbacks
        plan = _Plan(_Rule(objective.loss), snapshot, self._batch_size, length, damping, self._seed)
        start = 0 * here.gradient, self._parts_swept
        step, self._parts_swept = objective.source.fold_parts(
            functools.partial(_sweep, plan), start
        )
        return step

    def record(self, before: Evaluation, after: Evaluation) -> None:
        backend = self._objective.backend
        if not norm(backend, after.gradient) < _PROGRESS * norm(backend, before.gradient):
            self._setbacks += 1


class _Plan(NamedTuple):
    rule: _Rule
    snapshot: _Snapshot
    batch_size: int
    length: float
    damping: float
    seed: int


def _sweep(plan: _Plan, state: tuple[Array, int], rows: Rows) -> tuple[Array, int]:
    """As many batches as the part has room for, drawn with replacement."""
    (theta, part), size = state, min(plan.batch_size, len(rows))
    if size == 0:
        return state
    rows = for_batches(rows, size)
    random, count = np.random.default_rng((plan.seed, part)), len(rows) // size
    sample = rows.select(random.integers(len(rows), size=max(size, _LEAST_SAMPLE)))
    curvature = _largest_curvature(plan, sample) * len(sample) / size
    if not curvature > 0:
        return theta, part + 1
    # A rate that falls to zero leaves less noise in the result than any constant one.
    rates = plan.damping / curvature * (1 - np.arange(count) / count)
    order = random.integers(len(rows), size=count * size)
    return sweep(rows, plan.rule, theta, plan.snapshot, order, size, rates), part + 1


def _largest_curvature(plan: _Plan, sample: Rows) -> float:
    """That one batch sees, by power iteration on differences of its gradient."""
    backend = sample.backend
    snapshot = backends.move(plan.snapshot, backend)
    direction = probes(backend, snapshot.gradient.shape[0], 1)[:, 0]
    for _ in range(_POWER_STEPS):
        if not (size := norm(backend, direction)) > 0:
            return 0.0
        direction = mean_gradient(sample, plan.rule, direction * (plan.length / size), snapshot)
    return norm(backend, direction) / plan.length
