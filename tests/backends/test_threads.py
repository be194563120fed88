from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import xpreg
from tests.support import assert_same_plane, noisy_plane


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_global_state_is_restored_after_overlapping_and_failing_fits(rng):
    X, y = noisy_plane(rng, 100_000, 8)
    expected, before = xpreg.fit(X, y), (blas_threads(), np.geterr())
    with ThreadPoolExecutor(4) as pool:
        for fit in pool.map(lambda _: xpreg.fit(X, y), range(12)):
            assert_same_plane(fit, expected)
    X[-1, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        xpreg.fit(X, y)
    assert (blas_threads(), np.geterr()) == before


def test_a_fit_is_repeatable_to_the_bit(rng):
    X, y = noisy_plane(rng, 200_000, 8)
    assert len({xpreg.fit(X, y).coef.tobytes() for _ in range(4)}) == 1
