"""What to subtract from each column, so that its offset costs no digits.

A column whose mean lies k standard deviations from its shift loses a factor of 1 + k² in its
centred sum of squares.
"""

from __future__ import annotations

import numpy as np

from xpreg import backends
from xpreg.backends import Array, Backend, to_host
from xpreg.data import EPSILON, Rows
from xpreg.data.tables import Index
from xpreg.design import Block
from xpreg.factor.triangular import Factor

_SAMPLE_ROWS = 15
#: The largest k that is accepted. It costs under two digits.
_FAR = 8.0


def first_shift(rows: Rows) -> Array:
    """A median of a few rows. As a value of the data, it shifts most columns exactly."""
    with rows.backend.scope():
        block = rows.read(_sample(rows))
        if not rows.is_sparse:
            return _medians(rows, block)
        # A column that is mostly zero has a shift of zero, and stays sparse.
        occupied = np.flatnonzero(
            to_host(block.X.shifted(rows.backend, None).column_peaks(rows.backend))
        )
        medians = _medians(rows, block._replace(X=block.X.take_columns(rows.backend, occupied)))
        shift = np.zeros(rows.schema.n_augmented - 1)
        shift[np.r_[occupied, rows.schema.n_features : len(shift)]] = to_host(medians)
        return rows.algebra.from_host(shift)


def _medians(rows: Rows, block: Block) -> Array:
    sample = backends.move(rows.backend.run(_values_kernel, block), rows.algebra)
    return rows.algebra.xp.sort(sample, axis=0, stable=False)[(sample.shape[0] - 1) // 2, :]


def _sample(rows: Rows) -> Index:
    """Evenly spaced observations. A row without weight may hold any filler."""
    n_obs = rows.counts.n_obs
    spaced = slice(None, None, max(1, n_obs // _SAMPLE_ROWS))
    if n_obs == len(rows):
        return rows.index[spaced]
    found = rows.select(spaced).observations()
    return found.index if len(found) else rows.observations().index[spaced]


def _values_kernel(backend: Backend, block: Block) -> Array:
    X, y = block.X.shifted(backend, None).to_dense(), block.y.shifted(backend, None)
    return backend.xp.concat([X, y], axis=1)


def better_shift(factor: Factor) -> Array | None:
    """The factor's shift, with the mean wherever it was far from that. None if it was nowhere."""
    xp = factor.backend.xp
    # k is the norm of a column's constant part, √(Σ weights) · |offset|, over that of the rest.
    constant_parts, pivots = xp.abs(factor.R[0, 1:]), xp.abs(xp.linalg.diagonal(factor.R))[1:]
    # A pivot is at most its column's centred norm, and nearly always settles this in O(d).
    if pivots.shape == constant_parts.shape and xp.all(constant_parts <= _FAR * pivots):
        return None
    means = factor.means
    far = (constant_parts > _FAR * factor.centred_norms) & (means != factor.shift)
    if not xp.any(far):
        return None
    # Such a mean is only the rounding of the old shift.
    means = xp.where(xp.abs(means) < 8 * EPSILON * xp.abs(factor.shift), 0.0, means)
    return xp.where(far, means, factor.shift)
