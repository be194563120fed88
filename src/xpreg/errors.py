"""Exceptions and warnings."""

from __future__ import annotations

import inspect
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class XpregError(Exception):
    """Base of every error that xpreg raises on purpose."""


class InputError(XpregError, ValueError):
    """An argument has a value that cannot be used."""


class InputTypeError(InputError, TypeError):
    """An argument is of a kind that cannot be used."""


class TooLargeError(InputError):
    """The problem's factor would not fit in memory."""


class FileError(InputError):
    """A data file or a saved result cannot be read or written."""


class InferenceError(XpregError, ValueError):
    """The statistic is not defined for this fit."""


class MissingDependencyError(XpregError, ImportError, ValueError):
    """An optional library, or the device that it needs, is absent."""

    @classmethod
    def for_extra(cls, purpose: str, library: str, extra: str) -> MissingDependencyError:
        return cls(
            f"{purpose} needs {library}, which is not installed. "
            f'Install it with: pip install "xpreg[{extra}]"'
        )


class ConvergenceError(XpregError, RuntimeError):
    """Iterations did not reach the optimum. `fit` holds descent's last iterate, if any."""

    def __init__(self, message: str, fit: Any = None) -> None:
        super().__init__(message)
        self.fit = fit


class DivergenceError(ConvergenceError, ValueError):
    """The learning rate is too large. `stable_learning_rate` is one that is not."""

    def __init__(self, message: str, stable_learning_rate: float | None = None) -> None:
        super().__init__(message)
        self.stable_learning_rate = stable_learning_rate


class XpregWarning(UserWarning):
    """Base of every warning that xpreg gives."""


class RankWarning(XpregWarning):
    """Some columns of a tall design depend on others."""


class KernelWarning(XpregWarning):
    """A CUDA kernel failed its first check, and the generic one takes its place."""


class GridEdgeWarning(XpregWarning):
    """Cross-validation chose the first or last of the penalties that it was given."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Say where in a larger source a complaint about input arose."""
    try:
        yield
    except InputError as error:
        error.args = (f"In {place}: {error}",)
        raise


@contextmanager
def renamed(argument: str, name: str) -> Iterator[None]:
    """Call an argument by another name in a complaint about input."""
    try:
        yield
    except InputError as error:
        error.args = (re.sub(rf"(?<!')\b{argument}\b(?!')", name, str(error)),)
        raise


def warn(warning: XpregWarning) -> None:
    """Warn, pointing at the first caller outside the package."""
    package = os.path.dirname(__file__) + os.sep
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)
