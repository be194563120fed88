"""A pytest plugin that runs scikit-learn's own tests, from its wheel, on xpreg's estimators.

Only a test that makes one of them counts. Each failure must be of a kind that `kinds.py` explains.
"""

import collections
import functools
import sys

import pytest
import sklearn.linear_model

import xpreg.estimator
from tests.scikit_learn.kinds import kind_of

_made = []
_tally = collections.Counter()
UNEXPLAINED = "failed, and not explained"


def _watched(method):
    @functools.wraps(method)
    def watched(*arguments, **keywords):
        _made.append(method)
        return method(*arguments, **keywords)

    return watched


def pytest_configure():
    modules = [m for name, m in sys.modules.items() if name.startswith("sklearn.linear_model")]
    for name in xpreg.estimator.__all__:
        ours, theirs = getattr(xpreg, name), getattr(sklearn.linear_model, name)
        ours.__init__, ours.fit = _watched(ours.__init__), _watched(ours.fit)
        for module in modules:
            if vars(module).get(name) is theirs:
                setattr(module, name, ours)


def pytest_runtest_setup():
    _made.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call" and (report.failed or (_made and report.passed)):
        kind = "passed" if report.passed else kind_of(item.originalname) or UNEXPLAINED
        report.user_properties.append(("kind", kind))
        if kind != UNEXPLAINED and report.failed:
            report.outcome, report.wasxfail = "skipped", kind
    return report


def pytest_runtest_logreport(report):
    if report.when == "call":
        _tally.update(value for name, value in report.user_properties if name == "kind")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section(f"scikit-learn {sklearn.__version__}'s tests that use an estimator")
    for kind, count in _tally.most_common():
        terminalreporter.line(f"{count:5}  {kind}")
