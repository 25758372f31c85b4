"""Transition lists: a row an outcome."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from sadsl.diagnostics import Error, warn
from sadsl.envs.mdp import MAX_OUTCOMES, MDP
from sadsl.envs.tables import COMMENT, decode, parse_numbers
from sadsl.markov.graph import Floats, Ints

if TYPE_CHECKING:
    import pandas as pd

_HEADINGS = {
    "state": "state idstatefrom statefrom fromstate from s",
    "action": "action idaction a",
    "next_state": "nextstate idstateto stateto tostate to next successor s' s2",
    "probability": "probability prob p",
    "reward": "reward r",
    "done": "done terminal terminated",
}
COLUMNS = tuple(_HEADINGS)
_COLUMN_OF = {heading: column for column, headings in _HEADINGS.items() for heading in headings.split()}
_HEADER_LINES = 100
_MAX_COLUMNS = 100
_LARGE = 2**20  # bytes


def read_transitions(name: str, data: bytes, gamma: float, start: ArrayLike | None) -> MDP:
    frame, rows = _frame(name, data)

    def where(i: int) -> str:
        return f"{name}, row {rows[i % len(rows)]}"

    for column in frame:
        if frame[column].hasnans:
            raise Error(f"{where(int(frame[column].isna().argmax()))}: the {column} cell is empty")
    probability, reward = np.split(_numbers(frame, ["probability", "reward"], where), 2)
    done = _numbers(frame, ["done"], where) if "done" in frame else np.zeros(len(rows))
    both, state_names = _indices(frame, ["state", "next_state"])
    action, action_names = _indices(frame, ["action"])
    state, successor = np.split(both, 2)

    states = int(both.max()) + 1
    listed = np.bincount(state, minlength=states) > 0
    for i in np.flatnonzero(~listed[successor] & (done == 0) & (probability != 0))[:1]:
        raise Error(
            f"{where(i)}: the next state `{state_names[successor[i]] if state_names else successor[i]}` has no rows",
            hint="check its spelling; if the episode ends there, add a column `done` with 1 in this row",
        )
    if start is None:
        start = listed / listed.sum()
    elif state_names and isinstance(start, float) and f"{start:.15g}" in state_names:
        start = f"{start:.15g}"
    elif state_names and isinstance(start, float) and all(map(str.isdigit, state_names)):
        raise Error(f"{name} has no state {start:g} to start from", hint=f"its first state is {state_names[0]}")

    # A state that only ends episodes needs no rows, and ends them again.
    final = np.flatnonzero(~listed)
    given = state, action, successor, probability, reward, done
    added = np.broadcast_arrays(final, 0, final, 1, 0, 1)
    return MDP.from_outcomes(
        *(np.concatenate(parts) for parts in zip(given, added, strict=True)) if len(final) else given,
        gamma=gamma,
        start=start,
        state_names=state_names,
        action_names=action_names,
        where=where,
    )


def _frame(name: str, data: bytes) -> tuple[pd.DataFrame, Ints]:
    """The known columns of the rows that are not blank, and those rows' numbers."""
    import pandas as pd

    if not data.isascii() or b"\0" in data or b"#" in data or b"\n" not in data:  # else spare a large file the copies
        data = COMMENT.sub(lambda m: _uncommented(m[1] or ""), decode(name, data)).encode()
    lines = data[: 2**16].splitlines(keepends=True)[:_HEADER_LINES]
    skip, separator, headings = _header(name, [line.decode(errors="ignore").rstrip("\r\n") for line in lines])
    place = {_column(heading): j for j, heading in enumerate(headings) if _column(heading)}

    def too_long(row: int) -> Error:
        hint = "with decimal commas, separate the cells by semicolons" if separator == "," else None
        return Error(f"{name}, row {row}: it has more cells than the header", hint=hint)

    def read(as_text: bool) -> pd.DataFrame:
        body = io.BytesIO(data)
        body.seek(sum(map(len, lines[:skip])))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", pd.errors.ParserWarning)
                warnings.simplefilter("error", pd.errors.DtypeWarning)
                return pd.read_csv(
                    body,
                    sep=r"\s+" if separator == " " else separator,
                    names=range(len(headings) + as_text),  # a spare cell allows a trailing separator
                    index_col=False,
                    nrows=MAX_OUTCOMES + 1,
                    dtype=object if as_text else None,
                    skipinitialspace=b" " in data,  # it slows pandas by a third
                    skip_blank_lines=False,
                    keep_default_na=False,
                    na_values=[""],
                )
        except (ValueError, OverflowError, pd.errors.DtypeWarning, pd.errors.ParserWarning) as error:
            if not as_text:
                return read(True)
            line = re.search(r"(line|row) (\d+)", str(error))
            row = skip + (int(line[2]) + (line[1] == "row") if line else 1)
            if "inside string" in str(error):
                raise Error(f"{name}, row {row}: a quote is never closed") from None
            raise too_long(row) from None

    # pandas' own numbers are for speed, so only for a large file. They cannot tell whether 1.000 is one or a thousand
    # beside a decimal comma, and some versions drop the digits after the 17th, leading zeros included.
    frame = read(as_text=len(data) < _LARGE)
    if len(frame) > MAX_OUTCOMES:
        raise Error(f"{name} has more than the limit of {MAX_OUTCOMES:,} rows")
    if len(data) >= _LARGE:
        numeric = all(frame[place[column]].dtype.kind in "iuf" for column in ("probability", "reward"))
        if not numeric or (frame[place["probability"]].min() < 1e-9 and b".00000000" in data):
            frame = read(as_text=True)
    if frame[place["state"]].hasnans:
        frame = frame.dropna(how="all")
    rows = frame.index.to_numpy() + skip + 1
    if not len(rows):
        raise Error(f"{name} has no transitions")
    if len(headings) in frame and (spare := frame[len(headings)].notna()).any():
        raise too_long(rows[int(spare.argmax())])
    for j, heading in enumerate(headings):
        if not _column(heading) and (heading or j) and frame[j].notna().any():
            warn(f"{name}: column {j + 1} ({heading!r}) is not read", hint=f"the columns are {', '.join(COLUMNS)}")
    return frame[list(place.values())].set_axis([str(column) for column in place], axis=1), rows


def _header(name: str, lines: list[str]) -> tuple[int, str, list[str]]:
    """How many lines come before the outcomes, the separator, and the headings."""
    splits = [
        (number, separator, [cell.strip() for cell in cells])
        for number, line in enumerate(lines, 1)
        for separator in ",;\t| "
        for cells in csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True)
        if len(cells) <= _MAX_COLUMNS
    ]
    known = [set(map(_column, cells)) - {None} for _, _, cells in splits]
    best = max(range(len(splits)), key=lambda i: min(len(known[i]), 5), default=None)
    expected = "a transition list has the header state,action,next_state,probability,reward and, optionally, done"
    if best is None or len(known[best]) < 3:
        for number, separator, cells in splits:
            if number == splits[0][0] and len(cells) in (5, 6) and re.fullmatch(r"[\d.,eE+-]+", cells[3]):
                return number - 1, separator, list(COLUMNS[: len(cells)])
        raise Error(f"{name} has no header", hint=expected)
    number, separator, cells = splits[best]
    for column in COLUMNS:
        count = [_column(cell) for cell in cells].count(column)
        if count > 1 or (count == 0 and column != "done"):
            raise Error(f"{name}, row {number}: the header has {count or 'no'} `{column}` columns", hint=expected)
    return number, separator, cells


def _uncommented(comment: str) -> str:
    """What is left of a comment line: nothing, unless it is the header as numpy.savetxt writes it."""
    return comment if {*COLUMNS[:5]} <= set(map(_column, re.split(r"[,;|\s]", comment))) else ""


def _column(heading: str) -> str | None:
    return _COLUMN_OF.get(re.sub(r"[^\w']|_", "", heading.casefold().replace("’", "'").replace("′", "'")))


def _numbers(frame: pd.DataFrame, columns: list[str], where: Callable[[int], str]) -> Floats:
    import pandas as pd

    cells = np.concatenate([frame[column].to_numpy() for column in columns])
    if cells.dtype.kind in "biuf":
        return cells.astype(np.float64, copy=False)
    codes, texts = pd.factorize(cells)

    def place(code: int) -> str:
        i = int((codes == code).argmax())
        return f"{where(i)}, {columns[i // len(frame)]}"

    return parse_numbers([str(text) for text in texts], place)[codes]


def _indices(frame: pd.DataFrame, columns: list[str]) -> tuple[Ints, list[str] | None]:
    """Labels as indices in their natural order, whatever the order of the rows; names unless they are 0, 1, .."""
    import pandas as pd

    parts = [frame[column].to_numpy() for column in columns]
    cells = np.concatenate(parts, dtype=None if all(part.dtype.kind in "iuf" for part in parts) else object)
    if cells.dtype.kind == "i" and cells.min() == 0 and cells.max() < len(cells) and np.bincount(cells).all():
        return cells, None
    codes, values = pd.factorize(cells)
    labels = [_label(value) for value in values]
    names = sorted(set(labels), key=_natural_order)
    number = {label: i for i, label in enumerate(names)}
    plain = names == list(map(str, range(len(names))))
    return np.array([number[label] for label in labels])[codes], None if plain else names


def _natural_order(label: str) -> tuple[float, str, str]:
    value = float(label) if re.fullmatch(r"-?\d+(\.\d+)?", label) else np.inf
    return value, re.sub(r"\d+", lambda digits: digits[0].zfill(20), label.casefold()), label


def _label(cell: object) -> str:
    """A cell as a name; a whole number reads the same however it is written."""
    text = unicodedata.normalize("NFC", str(cell).strip())
    whole = re.fullmatch(r"(-?\d+)(?:[.,]0+)?", text)
    return whole[1] if whole else text
