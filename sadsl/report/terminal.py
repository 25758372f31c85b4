"""Text for people: in colour on a terminal, unless `NO_COLOR` is set, and plain in a pipe."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


def console(stderr: bool = False) -> Console:
    """Nothing that it prints is read as markup."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def write(message: str, styles: Mapping[str, str], stderr: bool = False) -> None:
    """On a terminal, whatever matches a pattern of `styles` gets that style."""
    stream = sys.stderr if stderr else sys.stdout
    if not stream.isatty():
        print(message, file=stream)
        return
    from sadsl.report.lexer import with_excerpts

    text = with_excerpts(message)
    for pattern, style in styles.items():
        text.highlight_regex(pattern, style)
    console(stderr).print(text, soft_wrap=True)


def tell(message: str) -> None:
    """A message on standard error."""
    write(message, {r"(?<!\S)error:": "bold red", r"(?<!\S)warning:": "bold yellow", r"(?<!\S)hint:": "cyan"}, True)
