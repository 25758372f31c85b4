"""The `sadsl` command. Each command imports what it needs when it runs, so that mistakes are reported quickly."""

from __future__ import annotations

import os
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

import sadsl
from sadsl.cli.common import INTERRUPTED, guarded

COMMANDS = {
    "run": "studies.run",
    "resume": "studies.resume",
    "plot": "studies.plot",
    "solve": "library.solve",
    "show": "show.show",
    "list": "library.list_everything",
    "new": "library.new",
}


def application(only: str | None = None) -> typer.Typer:
    """Each flag takes typer a moment to set up, so a known command is set up alone."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_overview)
    for name in [only] if only in COMMANDS else COMMANDS:
        module, function = COMMANDS[name].split(".")
        app.command(name)(guarded(getattr(import_module(f"sadsl.cli.{module}"), function)))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"sadsl {sadsl.__version__}")
        raise typer.Exit


def _overview(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Write a stochastic-approximation algorithm as a short spec; run it, check its theory and plot it.

    \b
    A first session:
      sadsl list                         what is built in
      sadsl new mine.sa                  a small spec to edit
      sadsl run mine.sa --plot mine.png  a table of results, and a figure

    Exit status: 0 fine; 1 a run failed or diverged; 2 a mistake in a spec, a file or the flags; 130 interrupted.
    """


def main() -> None:
    # Runs fill the cores already, and starting idle BLAS threads takes time.
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    # A batch system's time limit saves the work, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        application(*sys.argv[1:2])(prog_name="sadsl")
    except SystemExit as end:
        if end.code == INTERRUPTED:
            # A thread that is compiling cannot be stopped, and Python would wait for it.
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(INTERRUPTED)
        raise
