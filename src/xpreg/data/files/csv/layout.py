"""Find a CSV file's header and separator, from the names that it should have."""

from __future__ import annotations

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from xpreg.backends import MEBIBYTE
from xpreg.data.files import paths
from xpreg.data.files.csv.options import CsvOptions
from xpreg.data.files.header import folded, folded_header
from xpreg.errors import FileError

LONGEST_ROW = 64 * MEBIBYTE
_SEPARATORS = ",;\t| "
_COMMENT = re.compile(r"\s*(#|%|//|--|!|\*)(?![,;\t|])")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
#: Beyond any comments, the search goes over this much text, and this many lines past a header.
_SEARCHED_CHARACTERS, _SEARCHED_LINES = 4 * MEBIBYTE, 50
#: So many rows of numbers below a line confirm it as the header.
_SAMPLE_ROWS = 5


class Layout(NamedTuple):
    names: list[str]
    separator: str
    #: The bytes before the first row.
    offset: int
    #: The first few rows.
    sample: list[list[str]]
    #: Whether a row with too few fields is an error. Otherwise its last ones are missing.
    exact: bool

    @property
    def n_fields(self) -> int:
        """In the usual row, which may end in separators."""
        return max(len(self.names), statistics.mode([*map(len, self.sample)] or [0]))


class _Lines:
    """A text's lines, with their ends, read as they are asked for."""

    def __init__(self, text: io.TextIOBase) -> None:
        self._text = text
        self.read: list[str] = []

    def since(self, start: int) -> Iterator[str]:
        for number in itertools.count(start):
            if number == len(self.read):
                if not (line := self._text.readline(LONGEST_ROW)):
                    return
                if "\0" in line and number == 0:
                    raise UnicodeError("A NUL is no text.")
                self.read.append(line)
            yield self.read[number].removeprefix("\ufeff") if number == 0 else self.read[number]

    def rows(self, start: int, separator: str) -> Iterator[tuple[list[str], int, int]]:
        """Each row that is not blank, with its first line and the one after its last."""
        reader = csv.reader(self.since(start), delimiter=separator, skipinitialspace=True)
        first = start
        with suppress(csv.Error):  # A field past its limit, as under the wrong separator.
            for row in reader:
                if any(fields := [field.strip() for field in row]):
                    yield fields, first, start + reader.line_num
                first = start + reader.line_num


class _Score(NamedTuple):
    """The best header has the highest of these, in their order."""

    names_found: int
    has_rows: bool
    is_no_comment: bool
    is_no_sentence: bool
    rows_below: int
    words: int


class _Candidate(NamedTuple):
    score: _Score
    fields: list[str]
    separator: str
    next_line: int


def find_layout(file: Path, wanted: Sequence[str], options: CsvOptions) -> Layout:
    separators = "\t" + _SEPARATORS if paths.extension(file) == ".tsv" else _SEPARATORS
    with io.TextIOWrapper(options.open(file), "utf-8", newline="") as text:
        lines = _Lines(text)
        header = _find_header(lines, wanted, separators) or _likeliest(lines, separators)
        if header is None:
            raise FileError(f"{file} is empty.")
        names, separator = _without_trailing_blanks(header.fields), header.separator
        if len(header.fields) == 1:
            separator = _lone_separator(next(lines.since(header.next_line), ""), options)
        below = list(itertools.islice(lines.rows(header.next_line, separator), _SAMPLE_ROWS))
    sample = [fields for fields, _, _ in below]
    quoted = all(lines.read[first].startswith('"') for _, first, _ in below)
    has_row_names = _has_row_names(len(header.fields), sample, separator, quoted)
    offset = sum(len(line.encode()) for line in lines.read[: header.next_line])
    names = ["", *names] if has_row_names else names
    return Layout(names, separator, offset, sample, exact=has_row_names or separator == " ")


def _find_header(lines: _Lines, wanted: Sequence[str], separators: str) -> _Candidate | None:
    """Titles and comments may stand above it, and may mention its names."""
    keys = set(map(folded, wanted))
    some = "|".join(re.escape(folded(name).split('"')[0]) for name in [*wanted[:4], *wanted[-4:]])
    mention = re.compile(rf"(?<!\w)({some})(?!\w)")
    best, characters, since_best, covered = None, 0, 0, 0
    for number, line in enumerate(lines.since(0)):
        if number >= covered and (line.count('"') % 2 or mention.search(folded(line))):
            own = max(_candidates(lines, number, keys, separators), key=_score, default=None)
            if own and own.score.names_found and (best is None or own.score > best.score):
                best, since_best, covered = own, 0, own.next_line
                if best.score[:-1] == (len(keys), True, True, True, _SAMPLE_ROWS):
                    break
        if line.strip() and not _COMMENT.match(line):
            characters, since_best = characters + len(line), since_best + 1
        likely = best is not None and best.score.has_rows and best.score.is_no_sentence
        if since_best > _SEARCHED_LINES and (likely or characters > _SEARCHED_CHARACTERS):
            break
    return best


def _likeliest(lines: _Lines, separators: str) -> _Candidate | None:
    """Where no line has any name that is wanted: the header to show in the message."""
    plain = (j for j, line in enumerate(lines.read) if line.strip() and not _COMMENT.match(line))
    numbers = [*itertools.islice(plain, _SAMPLE_ROWS), *range(len(lines.read[:1]))]
    found = (own for j in numbers for own in _candidates(lines, j, set(), separators))
    return max(found, key=_score, default=None)


def _score(candidate: _Candidate) -> _Score:
    return candidate.score


def _candidates(
    lines: _Lines, number: int, keys: set[str], separators: str
) -> Iterator[_Candidate]:
    """The row that starts at that line, as each separator would split it."""
    for separator in separators:
        rows = lines.rows(number, separator)
        if (row := next(rows, None)) is None:
            continue
        fields, first, next_line = row
        found, sample = len(keys.intersection(folded_header(fields))), 0
        if found or not keys:
            for below, _, _ in itertools.islice(rows, _SAMPLE_ROWS):
                fits = len(_without_trailing_blanks(below)) <= len(fields) + 1 <= 2 * len(below)
                if not (fits and any(map(_NUMBER.fullmatch, below))):
                    break
                sample += 1
        words = sum(any(map(str.isalpha, field)) for field in fields)
        line = next(lines.since(first))
        is_sentence = separator == " " and not line.startswith('"')
        score = _Score(found, sample > 0, not _COMMENT.match(line), not is_sentence, sample, words)
        yield _Candidate(score, fields, separator, next_line)


def _lone_separator(first_row: str, options: CsvOptions) -> str:
    """A header of one name shows none. R puts one after each row's name."""
    after_name = re.match(rf'"[^"]*"([{_SEPARATORS}])', first_row)
    return after_name[1] if after_name else ";" if options.decimal == "," else ","


def _without_trailing_blanks(fields: list[str]) -> list[str]:
    return fields[: max(position for position, field in enumerate(fields) if field) + 1]


def _has_row_names(n_names: int, sample: list[list[str]], separator: str, quoted: bool) -> bool:
    """R's `write.table` gives their column no name. A split number would add a field too."""
    if not any(row[-1] for row in sample) or any(len(row) != n_names + 1 for row in sample):
        return False
    names = [row[0] for row in sample]
    if len(set(names)) < len(names):
        return False
    if quoted:
        return True
    counted = all(map(str.isdecimal, names)) and names == sorted(names, key=int)
    if not counted and any(map(_NUMBER.fullmatch, names)):
        return False
    return separator not in ", " or not _may_split_numbers(sample, separator)


def _may_split_numbers(sample: list[list[str]], separator: str) -> bool:
    """Whether two fields could be one number in every row, with thousands or a decimal comma."""
    has_points = any("." in field and _NUMBER.fullmatch(field) for row in sample for field in row)
    pattern = r"[+-]?\d{1,3} \d{3}([.,]\d*)?"
    pattern += r"|[+-]?\d+ \d+" * (separator == "," and not has_points)
    pairs = zip(*(map(" ".join, itertools.pairwise(row)) for row in sample), strict=True)
    return any(all(re.fullmatch(pattern, pair) for pair in column) for column in pairs)
