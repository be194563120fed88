"""A fit's predictions for the rows of some files, as Arrow tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from xpreg.backends import to_host
from xpreg.data import Column, listing
from xpreg.data.files.dataset import Dataset
from xpreg.data.files.scan import Form, Wanted
from xpreg.data.tables import Index
from xpreg.errors import FileError, InputError, located
from xpreg.progress import Progress
from xpreg.result.file_inputs import Inputs
from xpreg.result.fit import Fit


@dataclass(frozen=True)
class FilePredictions:
    fit: Fit
    columns: Sequence[Column]
    #: Columns of the files, which come first.
    kept: Sequence[str]
    interval: str | None
    level: float
    unseen: str

    @property
    def _titles(self) -> list[str]:
        schema = self.fit.schema
        targets = schema.target_names or range(schema.n_targets)
        suffixes = [""] if schema.single_target else [f"_{name}" for name in targets]
        kinds = ["prediction", "lower", "upper"] if self.interval else ["prediction"]
        return [*self.kept, *(kind + suffix for kind in kinds for suffix in suffixes)]

    def tables(self, dataset: Dataset, progress: Progress, *, one_schema: bool) -> Iterator[Any]:
        """At least one. With `one_schema`, all have the types of the first."""
        import pyarrow

        titles, schema = self._titles, None
        if repeated := [title for title, count in Counter(titles).items() if count > 1]:
            raise InputError(f"The output would have two columns called {listing(repeated)}.")
        reader = Inputs(self.fit, self.columns, dataset)
        wanted, split = (
            [*reader.wanted, *(Wanted(name, Form.STORED) for name in self.kept)],
            len(reader.wanted),
        )
        for piece in dataset.read(wanted, blanks=self.fit.missing == "drop"):
            place, columns, numbering, _ = piece
            if len(numbering):
                with located(place):
                    values = self._predict(
                        *reader.arguments(piece._replace(columns=columns[:split])), numbering
                    )
                table = pyarrow.table([*columns[split:], *values], titles)
                schema = schema or table.schema
                yield _cast(table, schema, place) if one_schema else table
                progress.advance(len(table))
        if schema is None:
            kinds = ["string" if title in self.kept else "double" for title in titles]
            yield pyarrow.schema(zip(titles, kinds, strict=True)).empty_table()

    def _predict(self, X: Any, absorb: Any, numbering: Index) -> list[Any]:
        """A column for each title."""
        fit, unseen = self.fit, self.unseen
        results = [fit.predictor.taking(unseen).predict(X, absorb, numbering)]
        if self.interval:
            results += fit.predict_interval(X, self.level, self.interval, unseen=unseen)
        matrices = (to_host(own).astype(float).reshape(len(X), -1) for own in results)
        return [column for matrix in matrices for column in matrix.T]


def _cast(table: Any, schema: Any, place: str) -> Any:
    """Only where that changes no value, as it would the id 007."""
    import pyarrow

    for position, (column, field) in enumerate(zip(table.columns, schema, strict=True)):
        if column.type == field.type:
            continue
        try:
            cast = column.cast(field.type)
            is_same = column.null_count == len(column) or cast.cast(column.type).equals(column)
        except pyarrow.ArrowException:
            is_same = False
        if not is_same:
            raise FileError(
                f"{place}: column {field.name!r} holds {column.type}, and in the first file "
                f"{field.type}. Give it one type, or write CSV."
            )
        table = table.set_column(position, field, cast)
    return table
