"""Reads a list of profiles from a CSV file, as a spreadsheet or a person saves one.

No error quotes a cell: when columns have slipped, any of them may hold a proxy's password.
"""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice, zip_longest
from string import punctuation
from typing import NamedTuple

from msgspec import Struct

from profilelease.core.parsers.proxy import Proxy, parse_proxy
from profilelease.protocol.errors import InvalidInput
from profilelease.protocol.names import check_name, printable

MAX_FILE_BYTES = 10_000_000
MAX_PROFILES = 50_000
SETTING_COLUMNS = ("check_url", "logged_in", "logged_in_text", "login_url", "min_gap", "approve")
COLUMNS = ("name", "dir", "proxy", "account", "tags", "browser", *SETTING_COLUMNS)

_REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "description")  # not imported
_UNIQUE_COLUMNS = ("name", "dir", "account")
_WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]|\\\\|%\w+%")
_DELIMITERS = ",;\t"
_HEADER_WITHIN_ROWS = 50
_MAX_LINES = 1 << 20  # a whole sheet of blank rows, as Excel can save


class Row(Struct, frozen=True):
    line: int  # the row's number, as a spreadsheet shows it
    name: str
    dir: str | None = None
    proxy: Proxy | None = None
    account: str | None = None
    tags: tuple[str, ...] = ()
    browser: str | None = None
    check_url: str | None = None
    logged_in: str | None = None
    logged_in_text: str | None = None
    login_url: str | None = None
    min_gap: str | None = None
    approve: str | None = None


class _Record(NamedTuple):
    line: int
    cells: list[str]
    runaway: int | None  # the position of a cell whose quote seems to have taken in the rows below


def parse_profiles(data: bytes) -> list[Row]:
    """Return every row, or raise `InvalidInput` for the first one that is wrong."""
    text = _decode(data)
    header_line, delimiter, header = _find_header(text)
    _check_header(header_line, header)
    below = (
        record
        for record in _records(text, delimiter)
        # A title may have several lines, but must not hide a header. Files that were joined repeat theirs.
        if (record.runaway and (record.line > header_line or _hides_a_header(record, delimiter)))
        or (record.line > header_line and any(record.cells) and _as_header(record.cells) != header)
    )
    records = list(islice(below, MAX_PROFILES + 1))
    if len(records) > MAX_PROFILES:
        raise InvalidInput(f"The file has more than {MAX_PROFILES:,} profiles. Import it in parts.")
    if not records:
        raise InvalidInput(
            f"The file has no profiles below its header in row {header_line}. Add a row for each."
        )
    rows = [_parse_row(record, header) for record in records]
    _check_unique(rows)
    return rows


def _decode(data: bytes) -> str:
    if len(data) > MAX_FILE_BYTES:
        raise InvalidInput(f"The file is larger than {MAX_FILE_BYTES // 10**6} MB. Import it in parts.")
    if max(data.count(b"\n"), data.count(b"\r")) > _MAX_LINES:
        raise InvalidInput(f"The file has more than {_MAX_LINES:,} lines. Remove its blank rows.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f'Line {line} of the file is not UTF-8 text. Save it as "CSV UTF-8".') from None


def _records(text: str, delimiter: str) -> Iterator[_Record]:
    line = start = 0
    source = io.StringIO(text, newline="")
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
    try:
        for line, cells in enumerate(reader, start=1):
            written, start = text[start : source.tell()], source.tell()
            yield _Record(line, [cell.strip() for cell in cells], _runaway(cells, written, delimiter))
    except csv.Error:
        raise InvalidInput(
            f"Row {line + 1} has a cell that is too long. Look for an unclosed quote."
        ) from None


def _runaway(cells: list[str], written: str, delimiter: str) -> int | None:
    """A note may have several lines, if it is properly quoted and they could not be rows."""
    if '"' not in written:
        return None
    is_well_quoted = cache(partial(_is_well_quoted, written, delimiter))
    for before, cell in enumerate(cells):
        first, *rest = re.split(r"[\r\n]", cell.rstrip())
        # A second stray quote in the same column closes the first, with a row's separators between them.
        like_rows = any(part.count(delimiter) >= before for part in rest) if before else delimiter in first
        if rest and (like_rows or not is_well_quoted()):
            return before + 1
    return None


def _is_well_quoted(written: str, delimiter: str) -> bool:
    tight = re.sub(rf'" +(?=[{delimiter}\r\n]|$)', '"', written)
    try:
        list(
            csv.reader(
                io.StringIO(tight, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
            )
        )
    except csv.Error:
        return False
    return True


def _as_header(cells: list[str]) -> list[str]:
    return [cell.lstrip("\ufeff").lower() for cell in cells]


def _hides_a_header(record: _Record, delimiter: str) -> bool:
    parts = re.split(rf"[\r\n{delimiter}]", delimiter.join(record.cells))
    return "name" in _as_header([part.strip(' "') for part in parts])


def _find_header(text: str) -> tuple[int, str, list[str]]:
    """The header is the row, under whichever delimiter, that names the most columns. Above it is a title."""
    candidates = []
    for delimiter in _DELIMITERS:
        with suppress(InvalidInput):  # the delimiter may be the wrong one
            for line, cells, _ in islice(_records(text, delimiter), _HEADER_WITHIN_ROWS):
                if "name" in (header := _as_header(cells)):
                    candidates.append((line, delimiter, header))
    if not candidates:
        raise InvalidInput(
            f'None of the first {_HEADER_WITHIN_ROWS} rows is a header with a "name" column. Start the file '
            f'with a row like "{",".join(COLUMNS)}", separated by commas, semicolons or tabs.'
        )
    return max(candidates, key=lambda found: (len(set(found[2]) & set(COLUMNS)), -found[0]))


def _check_header(line: int, header: list[str]) -> None:
    for position, column in enumerate(header, start=1):
        if column in COLUMNS and header.index(column) < position - 1:
            raise refusal(line, position, f'"{column}" is there twice. Remove one.')
        # Other columns are not ignored: a misspelt "proxy" would leave every account without its proxy.
        if column and column not in COLUMNS + _REMARKS:
            shown = f'"{column}"' if re.fullmatch(r"[\w -]{1,40}", column) else "This"
            raise refusal(line, position, f"{shown} is not one of {', '.join(COLUMNS)}. Rename or remove it.")


def _parse_row(record: _Record, header: list[str]) -> Row:
    line, cells, runaway = record
    if runaway:
        raise refusal(
            line,
            dict(enumerate(header, start=1)).get(runaway) or runaway,
            "It runs on over lines that may be rows. Look for an unclosed quote, or put it on one line.",
        )
    values = {}
    for position, (column, cell) in enumerate(zip_longest(header[: len(cells)], cells), start=1):
        if cell and not column:
            raise refusal(
                line, position, "It has no heading. Add one, or quote a cell that contains the separator."
            )
        if cell and column in COLUMNS:
            try:
                values[column] = _parse_cell(column, cell)
            except InvalidInput as error:
                raise refusal(line, column, str(error)) from None
    if "name" not in values:
        raise refusal(line, "name", "It is empty. Every profile needs a name.")
    for given, missing in (
        ("check_url", "logged_in"),
        ("logged_in", "check_url"),
        ("logged_in_text", "check_url"),
    ):
        if given in values and missing not in values:
            raise refusal(line, missing, f"It is empty, and {given} is of no use without it. Fill it in.")
    return Row(line, **values)  # type: ignore[arg-type]


def _parse_cell(column: str, cell: str) -> str | Proxy | tuple[str, ...]:
    if printable(cell) != cell:
        raise InvalidInput("It has a line break or a control character. Look for an unclosed quote.")
    if column == "proxy":
        return parse_proxy(cell)
    if _has_proxy_password(cell):  # it would be stored and shown in the clear
        raise InvalidInput("It holds a proxy. Check that the row's cells are under the right headings.")
    if column in ("dir", "browser") and _WINDOWS_PATH.match(cell):  # it would pass for a relative one
        raise InvalidInput("It is a Windows path. Write it as this machine sees it, such as /mnt/c/Users.")
    if column == "name" and not cell.strip(punctuation):  # a rule or a fence around the table
        raise InvalidInput("It is only punctuation. Remove the row, or give it a name.")
    if column in ("name", "account"):
        return check_name(column, cell)
    if column == "tags":
        tags = filter(None, map(str.strip, re.split("[,;]", cell)))
        return tuple(dict.fromkeys(check_name("tag", tag) for tag in tags))
    return cell


def _has_proxy_password(cell: str) -> bool:
    if ":" not in cell:
        return False
    try:
        return parse_proxy(cell).password is not None
    except InvalidInput:
        return False


def _check_unique(rows: list[Row]) -> None:
    first_lines: dict[tuple[str, str], int] = {}
    for row in rows:
        for column in _UNIQUE_COLUMNS:
            if value := getattr(row, column):
                key = (column, value.rstrip("/") if column == "dir" else value)
                if (first := first_lines.setdefault(key, row.line)) != row.line:
                    raise refusal(
                        row.line, column, f"Row {first} has the same {column}. Change or remove one."
                    )


def refusal(line: int, column: str | int, cause: str) -> InvalidInput:
    return InvalidInput(f"Row {line}, column {column}: {cause}")
