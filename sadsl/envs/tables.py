"""Tables in files, as spreadsheets and NumPy save them."""

from __future__ import annotations

from sadsl.diagnostics import Error


def decode(name: str, data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Error(f"{name}, line {line}: the file is not UTF-8 text", hint="save it as UTF-8") from None
