"""The default fit beside the quickest peers, over shapes from tiny to large."""

import importlib.util
from functools import partial

import pytest

from benchmarks.peers import CONTENDERS
from benchmarks.problems import problem
from benchmarks.report import BARE, INTELEX, LSTSQ, MAP, SCIKIT_LEARN

pytestmark = pytest.mark.filterwarnings("ignore")

#: With more values than this, the peers that factor X itself are far behind, and slow to time.
_MOST_FOR_FACTORING = 10_000_000


@pytest.mark.parametrize(("n", "d"), MAP)
def test_map(race, quick, n, d):
    if quick and n * d > 5000:
        pytest.skip("not in quick mode")
    data, names = problem(n, d, "correlated"), ["xpreg", BARE, *SCIKIT_LEARN, LSTSQ]
    if n * d > _MOST_FOR_FACTORING:
        names = names[:3]
    if importlib.util.find_spec("sklearnex"):
        names.append(INTELEX)
    contenders = {name: partial(CONTENDERS[name], data.X, data.y) for name in names}
    error = data.error(contenders["xpreg"]())
    race(f"map: {n:,} × {d:,}", contenders, 5, n=n, d=d)
    assert error < 1e-12
