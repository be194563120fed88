"""The one kind of row source that every solver reads."""

from __future__ import annotations

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from xpreg import backends
from xpreg.backends import HOST, Backend, Integers
from xpreg.data.blocks import Fused, Override
from xpreg.data.combining import T, add, add_into
from xpreg.data.counts import Counts
from xpreg.data.levels import Column
from xpreg.data.schema import Schema
from xpreg.errors import InputError

if TYPE_CHECKING:
    from xpreg.data.rows import Rows

LEAST_BLOCK_ROWS = 16
BEYOND_FLOAT64 = "The data reaches the limits of float64. Rescale X, y or the weights."


class Source(ABC):
    """Rows in parts, each of which can be held in memory and read more than once."""

    #: What computes, and what gets the results. They differ where NumPy reads another's memory.
    backend: Backend
    home: Backend
    schema: Schema
    #: Whether its blocks keep only the stored values, going by the first part.
    is_sparse: bool = False
    #: Whether it can be read only once.
    one_shot: bool = False
    #: Whether another pass costs no more than its arithmetic and a read of an array.
    at_hand: ClassVar[bool] = False
    #: Whether all rows are one part. Then the counts cost no pass, and no result has to be merged.
    in_memory: ClassVar[bool] = False

    @property
    def algebra(self) -> Backend:
        """Where the small results of a pass live."""
        return backends.algebra(self.backend, self.schema.n_augmented)

    def scope(self) -> AbstractContextManager[object]:
        """The settings under which to compute on these rows."""
        return HOST.scope() if self.backend is HOST else self._both_scopes()

    def brief_scope(self) -> AbstractContextManager[object]:
        """`scope`, for work that enters `threads.for_algebra` itself, around matrix products."""
        return self.scope()

    @contextmanager
    def _both_scopes(self) -> Iterator[None]:
        with self.backend.scope(), HOST.scope():
            yield

    @abstractmethod
    def map_parts(self, function: Callable[[Rows], T], combine: Callable[[T, T], T]) -> T:
        """Apply `function` to each part where it lives, and combine the results in order."""

    @abstractmethod
    def fold_parts(self, function: Callable[[T, Rows], T], state: T) -> T:
        """Carry a state through the parts in order."""

    def specimen(self) -> tuple[Rows, int] | None:
        """Rows that take the same kernels as all others, and the number of all, where known."""
        return None

    def check_values(self) -> None:
        """Raise at the first value that is not finite, or is a negative weight."""
        self.map_parts(operator.methodcaller("check_values"), lambda *_: None)

    def explain_overflow(self) -> NoReturn:
        """Raise, for sums over these rows that are not finite."""
        self.check_values()
        raise InputError(BEYOND_FLOAT64)

    def count(self) -> Counts:
        return self.map_parts(operator.attrgetter("counts"), Counts.__add__)

    def recoded(self, columns: tuple[Column, ...] | None) -> Source:
        """These rows, with other levels in their categorical columns."""
        if not self.schema.has_levels:
            return self
        change = operator.methodcaller("recoded", columns)
        return Mapped(self, change, self.schema.recoded(columns))

    def for_model(self, intercept: bool) -> Source:
        """These rows with only the levels that have observations. It may take a pass."""
        if not self.schema.has_levels:
            return self
        return self.recoded(self.count().model_columns(intercept))

    def mapped(self, change: Callable[[Rows], Rows], schema: Schema) -> Source:
        """These rows, with each part as `change` leaves it, which gives it `schema`."""
        return Mapped(self, change, schema)

    def without_features(self) -> Source:
        """These rows, for kernels that need only y and the weights."""
        change = operator.methodcaller("without_features")
        return Mapped(self, change, replace(self.schema, roundoff=(), columns=None))

    def take_features(self, columns: Integers) -> Source:
        change = operator.methodcaller("take_features", columns)
        return Mapped(self, change, self.schema.of_features(columns))

    def densified(self) -> Source:
        """These rows in dense blocks, for a kernel that would fill every column."""
        return Mapped(self, operator.methodcaller("densified"), self.schema)

    def reduce(
        self,
        kernel: Callable[..., T],
        *arrays: Any,
        combine: Callable[[T, T], T] = add,
        least_rows: int = LEAST_BLOCK_ROWS,
        made: int = 0,
        override: Override | None = None,
        fused: Fused | None = None,
        **settings: Any,
    ) -> T:
        """Combine `kernel(backend, block, *arrays, **settings)` over all blocks, on `algebra`.

        `made` is how many dense columns the kernel makes of sparse rows, or of their Gram matrix.
        """

        def over_part(rows: Rows) -> Any:
            if override is not None and rows.compiled is not None:
                return rows.reduce_compiled(
                    override, arrays, add_into if combine is add else combine
                )
            if fused is not None and rows.can_fuse(fused.name, fused.n_columns):
                total = rows.reduce_fused(fused, arrays, combine)
            else:
                moved = backends.move(arrays, rows.backend)
                total = rows.map_blocks(
                    lambda index: rows.backend.run(kernel, rows.read(index), *moved, **settings),
                    combine,
                    least_rows,
                    made,
                )
            return backends.fetch(total, rows.backend, rows.algebra)

        return self.map_parts(over_part, combine)


class Mapped(Source):
    """Another source, each part of which goes through `change`."""

    def __init__(self, source: Source, change: Callable[[Rows], Rows], schema: Schema) -> None:
        self._source, self._change = source, change
        self.backend, self.home, self.schema = source.backend, source.home, schema
        self.is_sparse, self.one_shot = source.is_sparse, source.one_shot

    def map_parts(self, function: Callable[[Rows], T], combine: Callable[[T, T], T]) -> T:
        return self._source.map_parts(functools.partial(_changed, self._change, function), combine)

    def fold_parts(self, function: Callable[[T, Rows], T], state: T) -> T:
        return self._source.fold_parts(functools.partial(_changed, self._change, function), state)


def _changed(change: Callable[[Rows], Rows], function: Callable[..., T], *arguments: Any) -> T:
    return function(*arguments[:-1], change(arguments[-1]))
