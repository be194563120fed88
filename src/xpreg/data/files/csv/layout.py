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
from xpreg.data.files.csv.options import MISSING, CsvOptions
from xpreg.data.files.header import folded, folded_header
from xpreg.errors import FileError

LONGEST_ROW = 64 * MEBIBYTE
_SEPARATORS = ",;\t| "
_COMMENT = re.compile(r"\s*(#|%|//|--|!|\*)(?![,;\t|])")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_NAME = re.compile(r"(?!\d{4}-\d\d).*[^\W\d]")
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
    #: Whether each row starts with R's name for it. R escapes a quote with a backslash.
    from_r: bool

    @property
    def exact(self) -> bool:
        """Whether a row with too few fields is an error. Otherwise its last ones are missing."""
        return self.from_r or self.separator == " "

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

    def rows(
        self, start: int, separator: str, from_r: bool = False
    ) -> Iterator[tuple[list[str], int, int]]:
        """Each row that is not blank, with its first line and the one after its last."""
        lines = (line.replace('\\"', '""') if from_r else line for line in self.since(start))
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        first = start
        with suppress(csv.Error):  # A field past its limit, as under the wrong separator.
            for row in reader:
                if any(fields := [field.strip() for field in row]):
                    yield fields, first, start + reader.line_num
                first = start + reader.line_num

    def sample(self, start: int, separator: str, from_r: bool) -> tuple[list[list[str]], list[str]]:
        """The first few rows: their fields, and their first lines."""
        rows = list(itertools.islice(self.rows(start, separator, from_r), _SAMPLE_ROWS))
        return [fields for fields, _, _ in rows], [self.read[first] for _, first, _ in rows]


class _Score(NamedTuple):
    """The best header has the highest of these, in their order."""

    names_found: int
    has_rows: bool
    is_no_comment: bool
    is_no_sentence: bool
    words: int


class _Candidate(NamedTuple):
    score: _Score
    line: str
    fields: list[str]
    separator: str
    next_line: int
    rows_below: int

    @property
    def is_plain(self) -> bool:
        return self.score.is_no_comment and self.score.is_no_sentence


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
        sample, texts = lines.sample(header.next_line, separator, from_r=True)
        quoted = all(line.startswith('"') for line in [header.line, *texts])
        from_r = quoted and _has_row_names(len(header.fields), sample, texts, separator)
        if not from_r:
            sample, _ = lines.sample(header.next_line, separator, from_r=False)
        elif not any(row[-1] for row in sample):
            raise FileError(
                f"{file}: its rows have one more field than its header, and end with an empty one. "
                "If they start with R's row names, give those a name in the header. If they end "
                "with a separator, end the header with one too."
            )
    offset = sum(len(line.encode()) for line in lines.read[: header.next_line])
    names = ["", *names] if from_r else names
    return Layout(names, separator, offset, sample, from_r)


def _find_header(lines: _Lines, wanted: Sequence[str], separators: str) -> _Candidate | None:
    """Titles and comments may stand above it, and may mention its names."""
    keys = set(map(folded, wanted))
    some = "|".join(re.escape(folded(name).split('"')[0]) for name in [*wanted[:4], *wanted[-4:]])
    mention = re.compile(rf"(?<!\w)({some})(?!\w)")
    best: _Candidate | None = None
    characters = since_best = 0
    for number, line in enumerate(lines.since(0)):
        is_within_best = best is not None and best.is_plain and number < best.next_line
        if not is_within_best and (line.count('"') % 2 or mention.search(folded(line))):
            own = max(_candidates(lines, number, keys, separators), key=_score, default=None)
            if own and own.score.names_found and (best is None or own.score > best.score):
                if best is not None and _is_repeated(best, own, lines.read[:number]):
                    break
                best, since_best = own, 0
                # Two columns may be a list of settings, one of which names the target.
                is_table = best.rows_below == _SAMPLE_ROWS and len(best.fields) > 2
                if is_table and best.is_plain and best.score.names_found == len(keys):
                    break
        if line.strip() and not _COMMENT.match(line):
            characters, since_best = characters + len(line), since_best + 1
        likely = best is not None and best.score.has_rows and best.score.is_no_sentence
        if since_best > _SEARCHED_LINES and (likely or characters > _SEARCHED_CHARACTERS):
            break
    return best


def _is_repeated(first: _Candidate, later: _Candidate, above: list[str]) -> bool:
    """As in files that were joined. To start from the later header would drop the rows between."""
    names = set(folded_header(first.fields)) - {""}
    shared = names.intersection(folded_header(later.fields))
    rows = (line for line in above[first.next_line :] if not _COMMENT.match(line))
    has_rows = first.score.has_rows or (first.is_plain and any(map(_NUMBER.search, rows)))
    return has_rows and len(shared) >= min(2, len(later.fields))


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
        line = next(lines.since(first))
        if separator == " " and fields[0] == "#" and any(fields[1:]):  # From `numpy.savetxt`
            fields = fields[1:]
        found, sample = len(keys.intersection(folded_header(fields))), 0
        if found or not keys:
            for below, _, _ in itertools.islice(rows, _SAMPLE_ROWS):
                fits = len(_without_trailing_blanks(below)) <= len(fields) + 1 <= 2 * len(below)
                if not (fits and any(map(_is_value, below))):
                    break
                sample += 1
        words = sum(any(map(str.isalpha, field)) for field in fields)
        is_sentence = separator == " " and not line.startswith('"')
        if is_sentence and not sample and any(other in line for other in _SEPARATORS[:-1]):
            continue
        score = _Score(found, sample > 0, not _COMMENT.match(line), not is_sentence, words)
        yield _Candidate(score, line, fields, separator, next_line, sample)


def _is_value(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field) or (field and field in MISSING) or field.lower() == "nan")


def _lone_separator(first_row: str, options: CsvOptions) -> str:
    """A header of one name shows none. R puts one after each row's name."""
    after_name = re.match(rf'"[^"]*"([{_SEPARATORS}])', first_row)
    return after_name[1] if after_name else ";" if options.decimal == "," else ","


def _without_trailing_blanks(fields: list[str]) -> list[str]:
    return fields[: max(position for position, field in enumerate(fields) if field) + 1]


def _has_row_names(n_names: int, sample: list[list[str]], lines: list[str], separator: str) -> bool:
    """R's `write.table` quotes them and the header, and gives their column no name.

    A split number, a last column without a name or a trailing separator would add a field too.
    """
    names = [row[0] for row in sample]
    if {len(row) for row in sample} != {n_names + 1} or len(set(names)) < len(names):
        return False
    numbers = (field for field in sample[0][1:] if _NUMBER.fullmatch(field))
    quotes_numbers = [f'{separator}"{field}"' in lines[0] for field in numbers]
    if quotes_numbers and all(quotes_numbers):  # R never does.
        return False
    if all(map(str.isdecimal, names)):
        return True
    worded = all(_NAME.match(name) for name in names)
    return worded and any(row[-1] for row in sample) and not _may_split_numbers(sample, separator)


def _may_split_numbers(sample: list[list[str]], separator: str) -> bool:
    """Whether two fields could be one number in every row, with thousands or a decimal comma."""
    if separator not in ", ":
        return False
    has_points = any("." in field and _NUMBER.fullmatch(field) for row in sample for field in row)
    pattern = r"[+-]?\d{1,3} \d{3}([.,]\d*)?"
    pattern += r"|[+-]?\d+ \d+" * (separator == "," and not has_points)
    pairs = zip(*(map(" ".join, itertools.pairwise(row)) for row in sample), strict=True)
    return any(all(re.fullmatch(pattern, pair) for pair in column) for column in pairs)
