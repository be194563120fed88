"""What every file and lazy table offers: some of its columns, a piece at a time."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from xpreg.data.files.header import Header
from xpreg.data.tables import Index
from xpreg.errors import MissingDependencyError


class Form(enum.Enum):
    """How a column is wanted."""

    #: Numbers, or lists of them.
    NUMBER = enum.auto()
    #: Cluster labels: with no spaces around them, decimal points, and null where empty.
    TEXT = enum.auto()
    #: The levels of a category, which are numbers or anything else.
    NUMBER_LEVEL = enum.auto()
    TEXT_LEVEL = enum.auto()
    STORED = enum.auto()


class Wanted(NamedTuple):
    name: str
    form: Form = Form.NUMBER


class Piece(NamedTuple):
    """Some rows, as an Arrow array for each column wanted. `numbering` counts from 1."""

    place: str
    columns: list[Any]
    numbering: Index
    #: A few columns that were not asked for as numbers. None where the source is no spreadsheet.
    captions: Sequence[Any] | None = None


class Scan(ABC):
    header: Header

    @abstractmethod
    def read(self, wanted: Sequence[Wanted], *, blanks: bool = False) -> Iterator[Piece]:
        """`blanks` keeps the rows of a text file that have no value at all."""

    def feature_form(self, name: str) -> Form | None:
        """A dictionary-typed column is categorical. None is for a column that has only nulls."""
        return Form.NUMBER

    def holds_text(self, name: str) -> bool | None:
        """Whether the column is typed as text, or None where the format has no types."""
        return None

    def stored_type(self, name: str) -> Any:
        """The column's Arrow type, or None where the format has no types."""
        return None

    def counted_unit(self, name: str) -> str | None:
        """The type of a column of periods or durations, which are stored as counts of a unit."""
        return None


def require_arrow() -> None:
    try:
        import pyarrow  # noqa: F401
    except ImportError as error:
        raise MissingDependencyError.for_extra("Reading files", "PyArrow", "files") from error
