"""Passes over the rows' scores, gᵢ = residualᵢ · [1, xᵢ − centre], each times its weight."""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from xpreg import backends
from xpreg.arguments import require_moderate
from xpreg.backends import HOST, Array, Backend, Floats, HostArray, to_host
from xpreg.backends.compiled import StoredRows
from xpreg.backends.cuda import FusedKernels
from xpreg.data import Fused, Rows, Source
from xpreg.data.groups import join_labels
from xpreg.data.tables import Index, as_key
from xpreg.design import Block, DenseDesign, Design, Origin
from xpreg.errors import InputError
from xpreg.inference.diagnostics import Diagnostics

#: Up to this amplification, whitening the small result is as good as whitening every row.
_WELL_CONDITIONED = 100.0


class _Plane(NamedTuple):
    """The fitted plane: y − shift = [1, X − shift] · parameters."""

    origin: Origin
    parameters: Array


class _GroupSums(NamedTuple):
    """A row for each label: a number that is positive if it has weight, then each target's sum."""

    labels: HostArray
    sums: Floats


class Scores:
    """Its results are whitened: a score g counts as Pᵀg, for the `bread_root` P."""

    def __init__(self, source: Source, diagnostics: Diagnostics) -> None:
        self._diagnostics, reduced = diagnostics, diagnostics.reduced
        self._source = source.recoded(reduced.factor.schema.columns)
        self.bread_root = diagnostics.bread_root
        self.n_obs, self.df = reduced.factor.counts.n_obs, reduced.df
        for size in to_host(reduced.factor.centred_norms):
            require_moderate("X or y", float(size), power=4)
        origin = Origin(reduced.centre, shift_remainder=reduced.centre_remainder)
        coef, self._whitener = diagnostics.solution.coef, self.bread_root
        intercept = np.zeros(coef.shape[1])
        if source.is_sparse and reduced.fit_intercept:
            # The centre would fill every column. [1, x − centre] = [1, x − shift] − [0, offset].
            origin, offset, d = (
                Origin(reduced.factor.shift),
                to_host(reduced.factor.offset),
                len(coef),
            )
            intercept, self._whitener = offset[d:] - offset[:d] @ coef, self.bread_root.copy()
            self._whitener[0] -= offset[:d] @ self.bread_root[1:]
        elif reduced.fit_intercept:  # A later part may be sparse.
            self._source = self._source.densified()
        self._plane = _Plane(origin, HOST.from_host(np.vstack([intercept, coef])))

    def outer_products(self, leverage_power: int) -> tuple[Floats, int]:
        """For each target Σ gᵢgᵢᵀ / (1 − leverageᵢ)^power; and how many leverages are 1."""
        P, diagnostics = self._whitener, self._diagnostics
        whiten_rows = leverage_power or diagnostics.system.amplification > _WELL_CONDITIONED
        kernel = functools.partial(_fused_outer_products, leverage_power=leverage_power)
        fused = Fused(kernel, "products", self._source.schema.n_augmented + P.shape[1] + 1)
        plain = self._plane.origin.only_shifts
        products, n_saturated = self._source.reduce(
            _outer_product_kernel,
            self._plane,
            P if whiten_rows else None,
            diagnostics.leverage_noise,
            leverage_power=leverage_power,
            least_rows=1024 if whiten_rows or not self._source.is_sparse else len(P) ** 2 // 8,
            made=len(P),
            fused=fused if plain else None,
        )
        sums = to_host(products)
        return sums if whiten_rows else P.T @ sums @ P, int(n_saturated)

    def sums_by_group(self) -> Floats:
        """Shape (targets, groups with observations, ·)."""
        by_part = functools.partial(_sums_by_group, self._plane)
        sums = self._source.map_parts(by_part, _merge_groups).sums
        sums, P = sums[sums[:, 0] > 0, 1:], self._whitener
        n_targets = self._plane.parameters.shape[1]
        return np.swapaxes(sums.reshape(len(sums), n_targets, len(P)), 0, 1) @ P


def _features_and_residuals(backend: Backend, block: Block, plane: _Plane) -> tuple[Design, Array]:
    """[1, X − shift] and the residuals, each times the square root of the weights."""
    Z, split = block.augmented(backend, plane.origin), plane.parameters.shape[0]
    F, targets = Z.columns(0, split), Z.columns(split, Z.shape[1]).to_dense()
    return F, targets - F.matvec(plane.parameters)


def _outer_product_kernel(
    backend: Backend,
    block: Block,
    plane: _Plane,
    P: Array | None,
    leverage_noise: float,
    *,
    leverage_power: int,
) -> tuple[Array, Array]:
    xp, n_saturated = backend.xp, backend.zeros()
    F, residuals = _features_and_residuals(backend, block, plane)
    if P is not None:
        F = DenseDesign(F.matvec(P))
    if leverage_power:
        complement = 1 - F.row_squares(backend)  # A whitened row's square is its leverage.
        n_saturated = xp.sum(backend.cast(complement < leverage_noise))
        residuals = residuals / xp.abs(complement[:, None]) ** (leverage_power / 2)
    targets = range(residuals.shape[1])
    return xp.stack([F.scaled_rows(residuals[:, j]).gram(backend) for j in targets]), n_saturated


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


def _group_kernel(
    backend: Backend, block: Block, plane: _Plane, codes: Array, *, count: int
) -> Array:
    F, residuals = _features_and_residuals(backend, block, plane)
    parts = [F.columns(0, 1), *(F.scaled_rows(residuals[:, j]) for j in range(residuals.shape[1]))]
    return backend.xp.concat([part.segment_sums(backend, codes, count) for part in parts], axis=1)


def _sums_by_group(plane: _Plane, rows: Rows) -> _GroupSums:
    """Rows are visited by group, so a block holds few groups."""
    backend, (split, n_targets) = rows.backend, plane.parameters.shape
    if rows.groups is None:
        raise InputError("cov_type='cluster' needs groups=, or a label in each batch.")
    if len(rows) == 0:
        return _GroupSums(np.zeros(0, dtype=bool), np.zeros((0, 1 + split * n_targets)))
    labels, codes = np.unique_inverse(rows.groups.labels)
    plane = backends.move(plane, backend)

    def over_block(index: Index) -> list[_GroupSums]:
        present, own_codes = np.unique_inverse(codes[as_key(index)])
        count = 1 << (len(present) - 1).bit_length()  # Few sizes mean few compilations.
        arrays = rows.read(index), plane, backend.from_host(own_codes)
        sums = to_host(backend.run(_group_kernel, *arrays, count=count))
        return [_GroupSums(labels[present], sums[: len(present)])]

    by_group = rows.select(np.argsort(codes[as_key(rows.index)], stable=True))
    return _merge_groups(*by_group.map_blocks(over_block, operator.iadd, made=split))


def _merge_groups(*parts: _GroupSums) -> _GroupSums:
    labels, codes = np.unique_inverse(join_labels([part.labels for part in parts]))
    sums = HOST.from_host(np.concat([part.sums for part in parts]))
    return _GroupSums(labels, to_host(HOST.segment_sum(sums, HOST.from_host(codes), len(labels))))
