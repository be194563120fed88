"""Cut CSV text into blocks of whole rows, which can be parsed side by side."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from xpreg.backends import Integers
from xpreg.data.files.csv.layout import LONGEST_ROW, Layout


def blocks(stream: Any, size: int, layout: Layout) -> Iterator[bytes | None]:
    """None ends them at a row whose quotes do not pair up, which would swallow later rows."""
    rest, separator = b"", layout.separator
    while data := stream.read(max(size, len(rest))):
        data = _with_plain_quotes(rest + data, layout)
        # A last CR may be half of a CRLF.
        end, broken = _whole_rows(data, _line_start(data, len(data) - (data[-1] == 13)), separator)
        if end:
            yield data[:end]
        if broken or len(rest := data[end:]) > LONGEST_ROW:
            yield None
            return
    if rest:
        rest += b"\n"
        end, _ = _whole_rows(rest, len(rest), separator)
        if end:
            yield rest[:end]
        if end < len(rest):
            yield None


def _with_plain_quotes(data: bytes, layout: Layout) -> bytes:
    """The parser takes a quote for text after a space, and for a value's end after a backslash."""
    if b'"' not in data:
        return data
    if layout.from_r and b"\\" in data:
        data = re.sub(rb'(?<!\\)\\"', b'""', data)
    edge = re.escape(layout.separator).encode() + b"\r\n"
    if layout.separator != " " and re.search(b' "[^"' + edge + b"]", data):
        quoted = b"(?<![^" + edge + rb']) *("[^"]*(?:""[^"]*)*(?:"|\Z))'
        data = re.sub(quoted, rb"\1", data)
    return data


def _line_start(data: bytes, position: int) -> int:
    start = data.rfind(b"\n", 0, position) + 1
    return max(start, data.rfind(b"\r", start, position) + 1)


def _whole_rows(data: bytes, end: int, separator: str) -> tuple[int, bool]:
    """Where the last sound row ends, up to the line start `end`, and whether the next is broken."""
    if data.find(b'"', 0, end) < 0:
        return end, False
    text = np.frombuffer(data, np.uint8, end)
    is_edge = np.isin(np.arange(256), list(f"{separator}\r\n".encode()))
    opens, closes = _quoted_fields(text, is_edge)
    field_end = re.compile(f"[ \t]*[{re.escape(separator)}\r\n]".encode())
    followed = np.flatnonzero(~is_edge[text[closes + 1]]).tolist()
    broken = next((j for j in followed if not field_end.match(data, closes[j] + 1)), None)
    if broken is not None:
        end = _line_start(data, opens[broken])
    while (last := int(opens.searchsorted(end)) - 1) >= 0:
        if last < len(closes) and closes[last] < end:
            break
        end = _line_start(data, opens[last])
    return end, broken is not None


def _quoted_fields(text: Any, is_edge: Any) -> tuple[Integers, Integers]:
    """Where they open and close, as the parser sees it. The last may still be open.

    Only a run of an odd number of quotes counts. At a field's start it opens one or closes one.
    Anywhere else it closes one or is text, as in 12" pipe: either way none is open after it.
    """
    quotes = np.flatnonzero(text == ord('"'))
    apart = np.diff(quotes) > 1
    first, last = quotes[np.concat([[True], apart])], quotes[np.concat([apart, [True]])]
    first, last = first[odd := (last - first) & 1 == 0], last[odd]
    count = np.arange(1, len(first) + 1)
    # The text ends with a line end, so the byte before the first is an edge too.
    resets = np.where(is_edge[text[first - 1]], 0, count)
    is_open = (count - np.maximum.accumulate(resets)) & 1 == 1
    return first[is_open], last[1:][is_open[:-1]]
