"""Rows from CSV and TSV, as spreadsheets and people save them.

The csv module splits the cells. This finds the delimiter and the header, and refuses rows that are no cases.
"""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from proveout._formats.cases.rows import LARGEST_FILE, CasesError, Numbered
from proveout_common.matching.previews import counted
from proveout_common.text.i18n import N_, sentences
from proveout_common.text.truncation import start_of

_DELIMITERS = ",;\t|"
# How many rows the layout is worked out from.
_SAMPLE = 50
# A StringIO would copy the whole text, at four bytes a character, for each sample.
_LINE = re.compile(r"[^\r\n]*+(?:\r{0,2}\n|\r)|[^\r\n]+")
_NAME = re.compile(r"[^\W\d][\w .\-/()%#]{0,63}")
_UNIT = re.compile(r"|[-–—%$€£°]\w?|[(\[].{1,20}[)\]]|[a-zA-Zµ/]{1,3}")
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)

_Record: TypeAlias = tuple[int, list[str]]


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    quoted: bool = True
    spaced: bool = False


def read_table(
    text: str, usual: str, delimiter: str | None, columns: Sequence[str] = ()
) -> Iterator[Numbered]:
    """The rows of a table. `usual` is the delimiter if none fits. With `columns`, it has no header."""
    if hint := re.match(r'"?sep=(.)"?[,;\t]*(?=[\r\n])', text, re.IGNORECASE):
        text, delimiter = text[hint.end() :], delimiter or hint[1]
    earlier_limit = csv.field_size_limit(LARGEST_FILE)
    try:
        dialect = _dialect(text, delimiter or _delimiter(text, usual, len(columns)))
        yield from _rows_under(columns, text, dialect) if columns else _rows(text, dialect)
    finally:
        csv.field_size_limit(earlier_limit)


def _records(text: str, dialect: _Dialect) -> Iterator[_Record]:
    """Each record that is not empty, after the line that it starts on."""
    reader = csv.reader(
        (line[0] for line in _LINE.finditer(text)),
        delimiter=dialect.delimiter,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        skipinitialspace=dialect.spaced,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise CasesError(
            N_(
                'A quoted cell in this row does not end at its closing quote. Write a quote inside one as "".'
            ),
            line,
        ) from None


def _sample(text: str, dialect: _Dialect) -> list[_Record]:
    sample: list[_Record] = []
    try:
        for record in itertools.islice(_records(text, dialect), _SAMPLE):
            sample.append(record)
    except CasesError:
        pass  # The rows before a broken one still show the layout.
    return sample


def _delimiter(text: str, usual: str, columns: int) -> str:
    """The delimiter that splits the header, and the most rows into as many cells, or into `columns`."""
    fits = {}
    for delimiter in _DELIMITERS:
        sample = _sample(text, _dialect(text, delimiter))
        table = sample if columns else sample[_titles(sample) :]
        if table and len(table[0][1]) > 1 and columns in (0, len(table[0][1])):
            fits[delimiter] = sum(len(cells) == len(table[0][1]) for _, cells in table)
    best = [delimiter for delimiter, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1 and "\t" not in best:
        message = N_("Both {first} and {second} could separate the cells. Choose one with delimiter=.")
        raise CasesError(message.format(first=repr(best[0]), second=repr(best[1])), 1)
    return "\t" if "\t" in best else next(iter(best), usual)


def _dialect(text: str, delimiter: str) -> _Dialect:
    dialect = _Dialect(delimiter)
    if delimiter == "\t" and ('\t"' in text or '\n"' in text):
        # Much TSV has no quoting, so a quote is text unless the whole file reads well with it.
        plain = replace(dialect, quoted=False)
        if not _is_even(_records(text, dialect)) and _is_even(_records(text, plain)):
            dialect = plain
    sample = _sample(text, dialect)
    header = next((cells for _, cells in sample[_titles(sample) :]), [])
    return replace(dialect, spaced=len(header) > 1 and all(cell.startswith(" ") for cell in header[1:]))


def _is_even(records: Iterable[_Record]) -> bool:
    try:
        return len({len(cells) for _, cells in records}) == 1
    except CasesError:
        return False


def _titles(sample: list[_Record]) -> int:
    """How many records stand above the header. Where they could be a table of one column, none."""
    filled = [[cell.strip() for cell in cells if cell.strip()] for _, cells in sample]
    above = next((index for index, cells in enumerate(filled) if len(cells) > 1), 0)
    if not above or above + 1 == len(sample) or not all(map(_NAME.fullmatch, filled[above])):
        return 0
    (title_line, title), (header_line, header) = sample[above - 1], sample[above]
    if not title[0].strip() and header[0].strip():
        return 0  # A header with no name for its first column.
    set_apart = header_line > title_line + 1 or title[0].startswith("#")
    is_phrase = not filled[0][0].isidentifier()
    return above if set_apart or (is_phrase and (len(title) > 1 or len(header) > 2)) else 0


def _rows_under(columns: Sequence[str], text: str, dialect: _Dialect) -> Iterator[Numbered]:
    for line, cells in _records(text, replace(dialect, spaced=False)):
        if len(cells) < len(columns) or any(map(str.strip, cells[len(columns) :])):
            message = N_("This row has {cells} cells, but columns= names {columns}. Make them agree.")
            raise CasesError(message.format(cells=len(cells), columns=len(columns)), line)
        row = dict(zip(columns, cells, strict=False))
        if all(name == cell.strip() for name, cell in row.items()):
            raise CasesError(N_("This row is a header. Remove it, or leave out columns=."), line)
        yield line, row


def _rows(text: str, dialect: _Dialect) -> Iterator[Numbered]:
    sample = _sample(text, dialect)
    records = itertools.islice(_records(text, dialect), _titles(sample), None)
    if (first := next(records, None)) is None:
        return
    header_line, header = first
    names = [cell.strip() for cell in header]
    body = [cells for line, cells in sample if line > header_line]
    # pandas and R write a table's index first, with no name. This is the name that pandas reads it under.
    for index in range(next(index for index, name in enumerate(names) if name)):
        if any(cells[index].strip() for cells in body if index < len(cells)):
            # A table that pandas has read and written again has that name already.
            name = f"Unnamed: {index}"
            candidates = itertools.chain([name], (f"{name}.{number}" for number in itertools.count(1)))
            names[index] = next(itertools.filterfalse(set(names).__contains__, candidates))
    # An export may end every row with a delimiter, and not the header.
    if len(body) > 1 and all(len(cells) == len(names) + 1 and not cells[-1] for cells in body):
        names.append("")
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        message = N_("The header has the column {name} twice. Rename one or, if this is no header, add one.")
        raise CasesError(message.format(name=repr(start_of(repeated[0], 80))), header_line)
    unnamed = [index for index, name in enumerate(names) if not name]
    needed = max(index for index, name in enumerate(names) if name) + 1
    if len(body) > 1 and _is_units(body[0], body[1:]):
        line = sample[-len(body)][0]
        raise CasesError(N_("This looks like a row of units, not a case. Remove it, or fill it in."), line)
    line, cells = first
    for line, cells in records:
        if not needed <= len(cells) <= len(names):
            raise _ragged(len(cells), needed, line, header_line, is_first=cells == body[0] if body else False)
        if cells == header:
            message = N_("This row repeats the header from line {line}. Remove it.")
            raise CasesError(message.format(line=header_line), line)
        row = dict(zip(names, cells, strict=False))
        for index in unnamed:
            if index >= len(cells):
                break
            if cells[index].strip():
                raise CasesError(
                    N_(
                        "Column {column} has a value here, but no name in the header on line {line}. "
                        "Name the column or, if that line is a title, remove the line."
                    ).format(column=index + 1, line=header_line),
                    line,
                )
            row.pop("", None)
        yield line, row
    if len(body) > 1 and _is_total(cells, body[:-1]):
        raise CasesError(N_("This looks like a row of totals, not a case. Remove it, or fill it in."), line)


def _is_units(cells: list[str], others: list[list[str]]) -> bool:
    return not cells[0] and all(other[0] for other in others) and all(map(_UNIT.fullmatch, cells))


def _is_total(cells: list[str], others: list[list[str]]) -> bool:
    """Whether a row is named "total", has only numbers, and has a gap in a column that the others fill."""
    if not _TOTAL.fullmatch(cells[0]) or any(re.search(r"[^\W\d]", cell) for cell in cells[1:]):
        return False
    return any(not cell and all(column) for cell, *column in zip(cells, *others, strict=False))


def _ragged(cells: int, columns: int, line: int, header_line: int, *, is_first: bool) -> CasesError:
    problem = N_("The header on line {line} has {columns}, but this row has {cells}.").format(
        line=header_line, columns=counted(columns, "column"), cells=cells
    )
    if cells < columns:
        return CasesError(sentences(problem, N_("Add the missing cells, or remove the row.")), line)
    advice = N_("Put quotes around a cell that holds the delimiter.")
    if is_first:
        advice += " " + N_("If line {line} is a title above the header, remove it.").format(line=header_line)
    return CasesError(sentences(problem, advice), line)
