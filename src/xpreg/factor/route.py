"""Choose the cheapest way to an accurate triangular factor of some rows."""

from __future__ import annotations

from dataclasses import replace

from xpreg import backends
from xpreg.backends import Array, Backend
from xpreg.data import Rows
from xpreg.data.combining import reduce_pairwise
from xpreg.design import Block, Origin
from xpreg.factor import moments
from xpreg.factor.cholesky import by_cholesky
from xpreg.factor.float32 import by_float32_products, float32_pays
from xpreg.factor.gram import FLOAT64, ScaledGram
from xpreg.factor.second_pass import by_second_pass
from xpreg.factor.triangular import Factor, Purpose
from xpreg.linalg import power_of_two

#: Below this many operations, Householder QR is quicker than setting up the Gram route.
_SMALL_QR = 500_000
#: Above this many, a compiled Gram pass is worth trying even on nearly square data.
_LARGE_QR = 20_000_000
#: The second pass costs a column of light rows the root of the weights' span: here four digits.
_GRADED = 1e8


def is_small(rows: Rows) -> bool:
    return len(rows) * rows.schema.n_augmented**2 <= _SMALL_QR


def by_cheapest_route(rows: Rows, shift: Array, purpose: Purpose) -> Factor:
    """Each route returns None where it would lose digits, and the next one takes over."""
    d, operations = rows.schema.n_features, len(rows) * rows.schema.n_augmented**2
    nearly_square = len(rows) <= 2 * d + 2
    quick_gram = rows.compiled is not None or rows.is_sparse
    worth_a_try = quick_gram and operations > _LARGE_QR and len(rows) > 1.25 * d
    if is_small(rows) or (nearly_square and not worth_a_try):
        return by_householder(rows, shift)
    one_solution = purpose is not Purpose.ANY_SOLUTION
    if one_solution and float32_pays(rows) and (factor := by_float32_products(rows, shift)):
        return factor
    gram = ScaledGram.measure(rows, Origin(shift), FLOAT64) or _rescaled_gram(rows, shift)
    if (factor := by_cholesky(gram, purpose)) is None:
        with rows.scope():
            if nearly_square:
                factor = by_householder(rows, shift)
            elif rows.weight_span() > _GRADED:
                factor = _by_blocks(rows, shift)
            else:
                factor = by_second_pass(gram)
    return factor if gram.origin.scale is None else _finite(rows, factor)


def by_householder(rows: Rows, shift: Array) -> Factor:
    rows = rows.densified()
    backend, kernels, d = rows.algebra, rows.compiled, rows.schema.n_features
    if kernels is not None and kernels.beats_lapack(len(rows), 1 + d):
        R = kernels.augmented_qr(rows.stored(rows.index), shift, d)
        factor = Factor(backend, R, shift, rows.counts)
    else:
        with rows.backend.scope():
            origin = Origin(backends.move(shift, rows.backend))
            Z = backends.move(rows.backend.run(_augmented_kernel, rows.read(), origin), backend)
        factor = Factor.from_rows(backend, Z, shift, rows.counts)
    return _finite(rows, factor)


def _by_blocks(rows: Rows, shift: Array) -> Factor:
    """Householder QR of each block, and merges. Unlike the second pass, they mix no columns."""
    size = rows.densified().block_rows(2 * rows.schema.n_augmented)
    blocks = (rows.select(slice(start, start + size)) for start in range(0, len(rows), size))
    merged = reduce_pairwise(Factor.merge, (by_householder(block, shift) for block in blocks))
    return replace(merged, counts=rows.counts)


def _finite(rows: Rows, factor: Factor) -> Factor:
    xp = factor.backend.xp
    return factor if xp.all(xp.isfinite(factor.R)) else rows.explain_overflow()


def _augmented_kernel(backend: Backend, block: Block, origin: Origin) -> Array:
    return block.augmented(backend, origin).to_dense()


def _rescaled_gram(rows: Rows, shift: Array) -> ScaledGram:
    """For sums that left float64's range. Dividing by a power of two is exact."""
    rows.check_values()
    scale = power_of_two(rows.algebra, moments.peaks(rows, shift))
    return ScaledGram.measure(rows, Origin(shift, scale), FLOAT64) or rows.explain_overflow()
