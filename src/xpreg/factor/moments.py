"""Passes over the data that measure inner products of Z = √weights · [1, X − shift, y − shift].

Z = [F, Y], where F is the constant and the features, and Y is the targets.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from xpreg.backends import HOST, Array, Backend
from xpreg.backends.compiled import Kernels, StoredRows
from xpreg.backends.cuda import FusedKernels
from xpreg.data import Fused, Override, Rows
from xpreg.design import Block, DenseDesign, Design, Origin
from xpreg.factor import level_gram

#: Up to this many, one symmetric product of all columns is quicker than leaving out YᵀY.
FEW_TARGETS = 8
_LEAST_GRAM_ROWS = 1536
#: The compiled kernel multiplies several columns at once, even where it needs one.
_PADDING = 6


class Moments(NamedTuple):
    """For columns [U, T]: UᵀU and UᵀT side by side, and the diagonal of TᵀT."""

    products: Array
    squares: Array


def gram(rows: Rows, origin: Origin) -> Moments:
    """The moments of [F, Y]."""
    if origin.only_shifts and origin.to_residuals is None and level_gram.pays(rows):
        return Moments(*level_gram.measure(rows, origin.shift))
    split, size = 1 + rows.schema.n_features, rows.schema.n_augmented
    override = _override(rows, origin, _compiled_gram, split * (size - split // 2), split * size)
    fused = _fused(origin, _compiled_gram, size)
    least = _least_rows(rows)
    if rows.is_sparse:
        least = max(least, size**2 // rows.row_width)
    return rows.reduce(
        _gram_kernel, origin, least_rows=least, made=size, override=override, fused=fused
    )


def project(
    rows: Rows, origin: Origin, directions: Array, provisional: Array, *, cross: bool
) -> tuple[Moments, Array | None]:
    """The moments of W = [F · directions, Y − F · provisional] and, if `cross`, FᵀW."""
    least = _least_rows(rows) if directions.shape[1] > FEW_TARGETS else 256
    arrays = origin, directions, provisional
    (split, n_directions), n_targets = directions.shape, provisional.shape[1]
    n_sums = (cross * split + n_directions) * (n_directions + n_targets)
    operations = n_sums + split * (n_directions + n_targets + _PADDING)
    kernel = functools.partial(_compiled_projection, cross=cross)
    override = _override(rows, origin, kernel, operations, n_sums)
    fused = _fused(origin, kernel, rows.schema.n_augmented + n_directions + n_targets)
    return rows.reduce(
        _project_kernel,
        *arrays,
        least_rows=least,
        made=n_directions + n_targets,
        override=override,
        fused=fused,
        cross=cross,
    )


def peaks(rows: Rows, shift: Array) -> Array:
    """The largest magnitude in each column of Z."""
    return rows.reduce(_peak_kernel, Origin(shift), combine=rows.backend.xp.maximum)


def _override(
    rows: Rows, origin: Origin, kernel: Callable[..., Any], operations: int, n_sums: int
) -> Override | None:
    if origin.only_shifts and rows.compiled is not None and rows.compiled.beats_blas(n_sums):
        return Override(kernel, operations, n_sums)
    return None


def _fused(origin: Origin, kernel: Callable[..., Any], n_columns: int) -> Fused | None:
    plain = origin.only_shifts and origin.to_residuals is None
    return Fused(kernel, "products", n_columns) if plain else None


def _least_rows(rows: Rows) -> int:
    """Enough rows in a block that its Gram matrix costs far more to compute than to add up."""
    d = rows.schema.n_features
    return _LEAST_GRAM_ROWS if d <= 1024 else 2 * d


def _moments(backend: Backend, W: Design, split: int) -> Moments:
    """In float64. U is the first `split` columns of W."""
    xp, size = backend.xp, W.shape[1]
    if split and size - split <= FEW_TARGETS:
        products = backend.cast(W.gram(backend))
        return Moments(products[:split, :], xp.linalg.diagonal(products)[split:])
    T = W.columns(split, size).to_dense()
    return Moments(backend.cast(W.gram(backend, split)), backend.cast(xp.vecdot(T, T, axis=-2)))


def _gram_kernel(backend: Backend, block: Block, origin: Origin) -> Moments:
    return _moments(backend, block.augmented(backend, origin), 1 + block.X.shape[1])


def _compiled_gram(kernels: Kernels | FusedKernels, rows: StoredRows, origin: Origin) -> Moments:
    # `to_residuals` is [−B; I], and the kernel adds Y itself.
    matrix = origin.to_residuals
    matrix = None if matrix is None else matrix[: matrix.shape[0] - matrix.shape[1], :]
    return Moments(*kernels.moments(rows, origin.shift, matrix))


def _project_kernel(
    backend: Backend,
    block: Block,
    origin: Origin,
    directions: Array,
    provisional: Array,
    *,
    cross: bool,
) -> tuple[Moments, Array | None]:
    Z, (split, n_targets) = block.augmented(backend, origin), provisional.shape
    F, Y = Z.columns(0, split), Z.columns(split, split + n_targets).to_dense()
    # Cancellation happens here, in each row, and not in the sums over rows.
    W = Y - F.matvec(provisional)
    if directions.shape[1]:
        W = backend.xp.concat([F.matvec(directions), W], axis=1)
    crossed = None
    if cross:
        # A few columns too many cost less than a slice.
        left = Z if n_targets <= FEW_TARGETS else F
        crossed = backend.cast(left.rmatvec(backend, W)[:split, :])
    return _moments(backend, DenseDesign(W), directions.shape[1]), crossed


def _compiled_projection(
    kernels: Kernels | FusedKernels,
    rows: StoredRows,
    origin: Origin,
    directions: Array,
    provisional: Array,
    *,
    cross: bool,
) -> tuple[Moments, Array | None]:
    xp, split = HOST.xp, directions.shape[0]
    slopes = -HOST.cast(provisional)
    if origin.to_residuals is not None:
        slopes = slopes + origin.to_residuals[:split, :]
    matrix = xp.concat([HOST.cast(directions), slopes], axis=1)
    products, squares = kernels.moments(rows, origin.shift, matrix, "cross" if cross else "own")
    if not cross:
        return Moments(products, squares), None
    return Moments(products[split:, :], squares), products[:split, :]


def _peak_kernel(backend: Backend, block: Block, origin: Origin) -> Array:
    return block.augmented(backend, origin).column_peaks(backend)
