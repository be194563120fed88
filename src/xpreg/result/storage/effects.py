"""Absorbed effects in a file: their labels in the header, and their values as arrays."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from xpreg.backends import Floats, HostArray
from xpreg.data import Schema
from xpreg.result.storage.archive import Archive
from xpreg.result.storage.contents import require
from xpreg.solve.effects import Effect, Effects

_DTYPE = re.compile(r"str|bool|u?int\d+|float\d+|(datetime|timedelta)64\[\w+\]")


def encode(effects: Effects) -> tuple[dict[str, Any], dict[str, Floats]]:
    header = {
        "labels": [_encode_labels(effect.labels) for effect in effects.each],
        "excluded": [_encode_labels(effect.excluded) for effect in effects.each],
        "explained": effects.explained,
        "counted_in_clusters": effects.n_counted_in_clusters,
    }
    return header, {
        "effect_values": np.concat([effect.values for effect in effects.each]),
        "effect_tags": np.concat([effect.tags for effect in effects.each]),
        "within_norm": effects.within_norm,
    }


def _encode_labels(labels: HostArray) -> list[Any]:
    if labels.dtype.kind == "U":
        return ["str", labels.tolist()]
    return [
        labels.dtype.name,
        (labels.view("i8") if labels.dtype.kind in "Mm" else labels).tolist(),
    ]


def decode(stored: Any, archive: Archive, schema: Schema) -> Effects:
    labels, excluded = (list(map(_labels, stored[key])) for key in ("labels", "excluded"))
    ends, k = np.cumsum(list(map(len, labels))).tolist(), schema.n_targets
    values = np.split(archive.floats("effect_values", ends[-1], k), ends[:-1])
    tags = np.split(archive.floats("effect_tags", ends[-1]), ends[:-1])
    require(all(map(len, labels)), set(stored["explained"]) <= set(range(schema.n_features)))
    return Effects(
        tuple(
            Effect(*own) for own in zip(schema.effects, labels, excluded, values, tags, strict=True)
        ),
        archive.floats("within_norm", k),
        tuple(stored["explained"]),
        int(stored["counted_in_clusters"]),
    )


def _labels(stored: Any) -> HostArray:
    dtype, values = stored
    require(_DTYPE.fullmatch(dtype))
    labels = np.array(values, dtype)
    require(labels.ndim == 1, (labels[:-1] < labels[1:]).all())
    return labels
