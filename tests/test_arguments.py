import math
from fractions import Fraction

import numpy as np
import pytest

import xpreg
from xpreg.errors import InputError, InputTypeError


@pytest.mark.parametrize("alpha", [-1, math.nan, math.inf, 10**400, Fraction(-(10**400))])
def test_a_number_out_of_range_is_refused_by_name(alpha):
    with pytest.raises(InputError, match="alpha must be finite"):
        xpreg.fit([1, 2, 3], [1, 2, 4], alpha=alpha)


@pytest.mark.parametrize(
    "alpha", ["1", True, ["1"], [[1]], np.array(1j), np.datetime64("2020"), np.array("a")]
)
def test_what_is_no_real_number_is_refused_by_name(alpha):
    with pytest.raises(InputTypeError, match="alpha must be a"):
        xpreg.fit([1, 2, 3], [1, 2, 4], alpha=alpha)
