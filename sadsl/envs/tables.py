"""Tables in files, as spreadsheets and NumPy save them."""

from __future__ import annotations

import csv
import io
import re
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sadsl.diagnostics import Error
from sadsl.envs.mdp import as_numbers
from sadsl.markov.graph import Floats

MAX_BYTES = 2**31
COMMENT = re.compile(r"^#+(?: (.*))?$", re.MULTILINE)  # the space tells a comment from a cell such as #DIV/0!

_NUMBER = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,' \xa0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def decode(name: str, data: bytes) -> str:
    """A file's text, with plain newlines."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Error(f"{name}, line {line}: the file is not UTF-8 text", hint="save it as UTF-8") from None
    if "\0" in text:
        raise Error(f"{name} is not UTF-8 text: it has NUL bytes", hint="save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_table(name: str, data: bytes) -> Floats:
    """The numbers in a .npy or CSV file. A single row or column of a CSV file is a vector."""
    if name.lower().endswith(".npy"):
        arrays = read_arrays(name, data)
        if "" not in arrays:
            raise Error(f"{name} is an archive of arrays, not one array")
        return as_numbers(arrays[""], name)
    text = COMMENT.sub("", decode(name, data))
    rows = _rows(name, text)
    header: list[str] = []
    while rows and not any(map(_is_number, rows[0][1])):
        header = rows.pop(0)[1]
    if not rows:
        raise Error(f"{name} has no numbers")
    # pandas and R label the rows in a first column that has no heading; blank columns frame a sheet.
    width = max(len(cells) for _, cells in rows)
    filled = [j for j in range(width) if any(j < len(cells) and cells[j] for _, cells in rows)]
    first, last = filled[0] + (len(filled) > 1 and any(header[1:]) and not header[0] and not filled[0]), filled[-1] + 1
    if rows[0][1] == ["", *map(str, range(width - 1))] and width > 1 and len(rows) > 1:
        rows, first = rows[1:], 1
    if len(rows) * (last - first) > len(data):
        raise Error(f"{name}: the rows differ in length")
    cells = [row[j] if j < len(row) else "" for _, row in rows for j in range(first, last)]

    def where(i: int) -> str:
        return f"{name}, row {rows[i // (last - first)][0]}, column {first + i % (last - first) + 1}"

    table = parse_numbers(cells, where).reshape(len(rows), -1)
    return table.ravel() if 1 in table.shape else table


def read_arrays(name: str, data: bytes) -> dict[str, Any]:
    """The arrays of a .npz file by name, or that of a .npy file under "". Pickles are never loaded."""
    if not data.startswith((b"PK", b"\x93NUMPY")):
        raise Error(f"{name} is not a NumPy file")
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        if sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_BYTES:
            raise Error(f"{name} unpacks to more than the limit of {MAX_BYTES:,} bytes")
        return dict(loaded)
    except Error:
        raise
    except Exception as error:  # a damaged archive fails in zipfile, zlib, tokenize or NumPy, each in its own way
        if "allow_pickle" in str(error):
            raise Error(
                f"{name} holds pickled objects, which are never loaded", hint="save arrays of numbers"
            ) from None
        raise Error(f"{name} is damaged: {error}") from None


def parse_numbers(cells: Sequence[str], where: Callable[[int], str]) -> Floats:
    """Numbers as spreadsheets write them. The cells share one decimal mark, which they must make clear."""
    texts = [cell.strip().replace("−", "-") for cell in cells]
    marks: dict[str | None, int] = {}
    for i, text in enumerate(texts):
        marks.setdefault(_decimal_mark(text), i)
    if "," in marks and "." in marks:
        early, late = sorted((marks[","], marks["."]))
        raise Error(f"{where(late)}: {texts[late]!r} has another decimal mark than {texts[early]!r} ({where(early)})")
    decimal = "," if "," in marks else "."
    values = np.empty(len(texts))
    for i, text in enumerate(texts):
        if "," in text and "," not in marks and "." not in marks and _EITHER.fullmatch(text):
            hint = f"write {text.replace(',', '')} or {text.replace(',', '.')}"
            raise Error(f"{where(i)}: the comma in {text!r} could mark thousands or decimals", hint=hint)
        value = _number(text, decimal)
        if value is None:
            raise Error(f"{where(i)}: " + (f"{text[:40]!r} is not a number" if text else "the cell is empty"))
        values[i] = value
    return values


def _decimal_mark(text: str) -> str | None:
    """The decimal mark that a cell needs in order to be a number, if only one will do."""
    if "," not in text and "." not in text:
        return None
    fits = [mark for mark in ".," if _number(text, mark) is not None]
    return fits[0] if len(fits) == 1 else None


def _number(text: str, decimal: str) -> float | None:
    digits = text.removesuffix("%").rstrip()
    if (grouped := _GROUPED.fullmatch(digits)) and grouped[1] != decimal:
        digits = digits.replace(grouped[1], "")
    if (decimal == "," and "." in digits) or not _NUMBER.fullmatch(digits := digits.replace(decimal, ".")):
        return _TRUTH.get(text.casefold())
    return float(digits) / 100 if text.endswith("%") else float(digits)


def _is_number(text: str) -> bool:
    """Whether a cell holds a number or a failed one, rather than a heading."""
    failed = re.fullmatch(r"(?i)nan|na|#?n/a|#[\w/]+[!?]", text) is not None
    return failed or any(_number(text.replace("−", "-"), mark) is not None for mark in ".,")


def _rows(name: str, text: str) -> list[tuple[int, list[str]]]:
    """The rows that are not blank, with their numbers. The last of them shows the separator; a title would not."""
    last = re.sub('"[^"]*"', "x", text.rstrip("\n ").rpartition("\n")[2]).strip(" ")
    separator = next((mark for mark in ";\t|, " if mark in last), ",")
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(number, [cell.strip() for cell in cells]) for number, cells in enumerate(reader, 1)]
    except csv.Error as error:
        raise Error(f"{name}, row {reader.line_num}: {error}") from None
    return [row for row in rows if any(row[1])]
