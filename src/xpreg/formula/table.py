"""The columns of some terms, made a block at a time from the raw ones."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from xpreg import backends
from xpreg.backends import HOST, MEBIBYTE, Array, Backend, Floats, HostArray, Mask
from xpreg.backends.sparse import SparseMatrix
from xpreg.data import EPSILON, Column
from xpreg.data.levels import in_order
from xpreg.data.tables import Index, Table, readable, sparse_pays
from xpreg.design import DenseDesign, Design, SparseDesign
from xpreg.formula.columns import Columns
from xpreg.formula.expressions import Code, Variable, staying_infinite
from xpreg.formula.factors import Entry, Factor, Product, width_of


class TermTable(Table):
    """With `any_level`, a level that the fit never saw gives zeros, and is one of `unseen_rows`."""

    read_bytes = 8 * MEBIBYTE
    gap = "a missing or undefined value"
    may_be_empty = True

    def __init__(
        self,
        products: Sequence[Product],
        features: tuple[Column, ...],
        raw: Columns,
        *,
        flat: bool = False,
        any_level: bool = False,
    ) -> None:
        super().__init__((len(raw),) if flat else (len(raw), len(features)), "float64")
        self.columns, self._products, self._raw = features, products, raw
        self._starts = [0, *itertools.accumulate(map(width_of, products))]
        self._known: dict[Factor, Column | None] = {}
        # Whatever is cached is made now, before several threads read.
        for factor in {factor: None for product in products for factor, _ in product}:
            self._known[factor] = self._prepared(factor, any_level)

    def _prepared(self, factor: Factor, any_level: bool) -> Column | None:
        raw, column = self._raw, factor.column
        if column is None:
            factor.entries(raw, range(0), False, None)
            return None
        categories = factor.categories(raw)
        if not any_level:
            return column
        unseen = categories.levels_in(range(len(raw))).difference(column.levels or ())
        return replace(column, unseen=in_order(unseen))

    def unseen_rows(self) -> Mask | None:
        masks = [
            factor.categories(self._raw).has_any(known.unseen)
            for factor, known in self._known.items()
            if known and known.unseen
        ]
        return np.any(masks, axis=0) if masks else None

    def _as_stored(self, product: Product) -> str | None:
        """The name of the raw column that it is, if it is one."""
        factor = product[0][0]
        is_plain = len(product) == 1 and factor.column is None
        return factor.expression.column(self._raw) if is_plain else None

    @functools.cached_property
    def roundoff(self) -> tuple[float, ...]:
        each: list[float] = []
        for product in self._products:
            nodes = (own for f, _ in product if f.column is None for own in f.expression.walk())
            names = (own.column(self._raw) for own in nodes if isinstance(own, Variable | Code))
            roundoffs = [self._raw.table(name).roundoff[0] for name in names]
            least = [] if self._as_stored(product) else [EPSILON]
            each += [max(roundoffs + least)] * width_of(product)
        return tuple(each)

    @functools.cached_property
    def _long(self) -> dict[int, str]:
        stored = zip(self._starts, map(self._as_stored, self._products), strict=False)
        return {j: name for j, name in stored if name and self._raw.table(name).long_columns}

    @property
    def long_columns(self) -> Sequence[int]:
        return list(self._long)

    def remainder(self, rows: Index) -> Floats:
        values = super().remainder(rows)
        for position, name in self._long.items():
            values[:, position] = self._raw.table(name).remainder(rows)[:, 0]
        return values

    def _entries(self, rows: Index) -> Iterator[tuple[Product, list[Entry]]]:
        """Each product, with its entries at positions among its own columns."""
        made: dict[tuple[Factor, bool], list[Entry]] = {}
        for product in self._products:
            if (name := self._as_stored(product)) is not None:
                yield product, [(0, self._raw.stored(name, rows))]
                continue
            for factor, reduced in set(product).difference(made):
                made[factor, reduced] = factor.entries(
                    self._raw, rows, reduced, self._known[factor]
                )
            entries, stride = made[product[0]], width_of(product[:1])
            for factor, reduced in product[1:]:
                pairs = itertools.product(made[factor, reduced], entries)
                with np.errstate(all="ignore"):
                    entries = [
                        (p + stride * q, staying_infinite(u * v, (u, v)))
                        for (q, v), (p, u) in pairs
                    ]
                stride *= factor.width(reduced)
            yield product, entries

    def _features(self, rows: Index) -> Iterator[HostArray]:
        """Vectors, and matrices with a row for each feature."""
        for product, entries in self._entries(rows):
            if len(entries) == (width := width_of(product)):
                yield from (values for _, values in entries)
                continue
            block, each_row = np.zeros((width, len(rows))), np.arange(len(rows))
            for places, values in entries:
                block[places, each_row] = values
            yield block

    def pieces(self, rows: Index) -> tuple[HostArray, ...]:
        return tuple(readable(features.T) for features in self._features(rows))

    def read(self, rows: Index) -> Array:
        values, start = np.empty((self.n_columns, len(rows))), 0
        for features in self._features(rows):
            stop = start + (len(features) if features.ndim == 2 else 1)
            values[start:stop], start = features, stop
        return HOST.from_host(values[0] if self.flat else values.T)

    @functools.cached_property
    def _n_entries(self) -> list[int]:
        return [
            math.prod(f.width(reduced) for f, reduced in product if not f.is_dummies(reduced))
            for product in self._products
        ]

    @property
    def stored_per_row(self) -> float:
        return sum(self._n_entries)

    @functools.cached_property
    def is_sparse(self) -> bool:
        pairs = zip(map(width_of, self._products), self._n_entries, strict=True)
        scattered = [(width, count) for width, count in pairs if count < width]
        return bool(scattered) and sparse_pays(*map(sum, zip(*scattered, strict=True)))

    def sparse_design(self, rows: Index, backend: Backend) -> Design:
        """Products with dummies are sparse, and the others dense."""
        filled, scattered = list[Entry](), list[Entry]()
        for start, (product, entries) in zip(self._starts, self._entries(rows), strict=False):
            kind = filled if len(entries) == width_of(product) else scattered
            kind += [(start + (j if kind is filled else p), v) for j, (p, v) in enumerate(entries)]
        positions = np.array([place for place, _ in filled], np.intp)
        values = np.array([own for _, own in filled], float).reshape(len(filled), len(rows)).T
        remainder = self.remainder(rows)[:, positions] if self._long else None
        dense = backends.move(DenseDesign(values, remainder), backend)  # type: ignore[arg-type]
        places, stored = (np.column_stack(own) for own in zip(*scattered, strict=True))
        order = np.argsort(places, axis=1)
        places, stored = (np.take_along_axis(own, order, 1).ravel() for own in (places, stored))
        starts = np.arange(len(rows) + 1, dtype=np.int32) * len(scattered)
        data, indices, ends = map(HOST.from_host, (stored, places.astype(np.int32), starts))
        sparse = SparseMatrix.of(HOST, data, indices, ends, self.n_columns)
        return SparseDesign(sparse.on(backend), dense, positions)
