"""A fit's absorbed effects: by label, and for given rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from xpreg.backends import Floats, HostArray, Integers
from xpreg.data import Rows, frames, kinds, listing
from xpreg.data.files.labels import as_known
from xpreg.data.groups import Groups, open_groups
from xpreg.data.labels import Labels, find_labels
from xpreg.errors import InputError
from xpreg.solve import Solution
from xpreg.solve.effects import Effect, Effects


def by_label(solution: Solution) -> dict[str, dict[Any, Any]]:
    if (effects := solution.effects) is None or solution.shifted is None:
        return {}
    shift, d = solution.shifted.shift, len(solution.coef)
    constant = shift[d:] - shift[:d] @ solution.coef
    mappings = {}
    for name, effect in zip(effects.names, effects.each, strict=True):
        values = effect.values + constant * (effect is effects.each[0])
        each = values[:, 0].tolist() if solution.schema.single_target else list(values)
        mappings[name] = dict(zip(_as_python(effect.labels), each, strict=True))
    return mappings


def _as_python(labels: HostArray) -> list[Any]:
    """NumPy would give an instant in nanoseconds as an integer."""
    if labels.dtype.kind not in "Mm":
        return list(labels.tolist())
    coarse = labels.astype(f"{labels.dtype.kind}8[us]")
    return list(coarse.tolist() if (labels == coarse).all() else labels)


def with_labels(effects: Effects, given: dict[str, Any]) -> dict[str, Any]:
    """For `Reading.convert`: `absorb` in the fit's order, by default from X's columns."""
    names, X = [effect.name for effect in effects.each], given["X"]
    if (labels := given["absorb"]) is None:
        frame = frames.wrap("X", X) if kinds.is_frame(X) else None
        keys = {str(key): key for key in getattr(frame, "columns", ())}
        if frame is None or not set(names) <= set(keys):
            raise InputError(
                f"This fit absorbed {listing(effects.names)}. Pass the rows' labels as absorb=, or "
                "as columns of those names in a frame X."
            )
        labels = [frame.get_column(keys[str(name)]) for name in names]
    columns = open_groups("absorb", labels).columns
    own = [column.name for column in columns]
    if len(set(names)) == len(names) and None not in names and set(own) == set(names):
        columns = tuple(columns[own.index(name)] for name in names)
    elif len(own) != len(names) or any(
        a in names and a != b for a, b in zip(own, names, strict=True) if a
    ):
        raise InputError(f"absorb has the columns {own}, and the fit absorbed {names}.")
    return given | {"absorb": Groups(columns)}


def row_effects(effects: Effects, rows: Rows, *, refuse_unseen: bool) -> Floats:
    """The sum of each row's effects, for each target. It is NaN where the fit cannot tell."""
    assert rows.absorb is not None
    each = zip(effects.names, effects.each, rows.labels(rows.absorb), strict=True)
    levels = [_levels(*own, refuse_unseen) for own in each]
    sums, linked = effects.sums(levels)
    known = np.all([own >= 0 for own in levels], axis=0)
    if refuse_unseen and (apart := known & ~linked).any():
        raise InputError(
            f"Row {rows.numbering[rows.index[apart.argmax()]]} combines levels of "
            f"{listing(effects.names)} that the fit's data do not connect, so the sum of their "
            "effects is not identified. Drop such rows, or let predict give NaN with unseen='nan'."
        )
    return np.where((known & linked)[:, None], sums, np.nan)


def _levels(name: str, effect: Effect, labels: Labels, refuse_unseen: bool) -> Integers:
    places = find_labels(effect.labels, labels.values)
    if (spelled := as_known(labels.values[places < 0], effect.labels)) is not None:
        places[places < 0] = find_labels(effect.labels, spelled)
    absent = labels.values[places < 0]
    if refuse_unseen and len(unseen := absent[find_labels(effect.excluded, absent) < 0]):
        raise InputError(
            f"The absorbed column {name!r} has the unseen level {listing(_as_python(unseen))}. "
            "Drop those rows, or let predict give NaN with unseen='nan'."
        )
    return np.append(places, -1).take(labels.codes)
