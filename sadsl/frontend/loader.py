"""Finds a spec and the files that it uses, and settles which statement defines each name."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attrs import define, field

from sadsl.diagnostics import Diagnostic, Error, Source, Span, suggest
from sadsl.frontend import syntax as s
from sadsl.frontend.parser import parse_statements

if TYPE_CHECKING:
    from sadsl.extend.decorators import Custom

MAX_FILE_BYTES = 2**30
RUN_OPTIONS = ("steps", "seeds", "every")

_PACKAGE = Path(__file__).resolve().parent.parent
LIBRARY = next((path for path in (_PACKAGE / "specs", _PACKAGE.parent / "specs") if path.is_dir()), _PACKAGE / "specs")

Key = tuple[str, str]  # (namespace, name)


@define(eq=False)
class Spec:
    """A parsed spec. It keeps every file that it has read, so that a copy compiles anywhere."""

    name: str
    text: str = field(repr=False)
    files: dict[str, bytes] = field(factory=dict, repr=False)
    folders: dict[str, str] = field(factory=dict, repr=False)  # where each source's relative paths start
    python: list[tuple[str, Span]] = field(factory=list, repr=False)  # the Python files that it uses
    # By namespace: "name", "equation", "track", "sweep", "run" or "env". Only a var of blocks has several.
    statements: dict[Key, tuple[Any, ...]] = field(factory=dict, repr=False)
    kept: Mapping[str, bytes] = field(factory=dict, repr=False)  # copies of files, to read in their place
    carried: dict[str, Custom] | None = field(default=None, repr=False)  # on another machine: all its Python
    origin: tuple[Source, str | None] = field(default=(Source("", ""), None), repr=False)  # its own text and path

    def section(self, namespace: str) -> dict[str, Any]:
        return {name: found[0] for (space, name), found in self.statements.items() if space == namespace}

    def read(self, path: str, beside: Span | None) -> bytes:
        """A file that the spec names: relative to the source of `beside`, or else to the working folder."""
        folder = self.folders.setdefault(beside.source.name if beside else "", os.getcwd())
        return self.contents(os.path.normpath(os.path.join(folder, os.path.expanduser(path))), path)

    def contents(self, location: str, shown: str | None = None) -> bytes:
        if location not in self.files:
            kept = self.kept.get(location)
            self.files[location] = read_bytes(Path(location), shown or location) if kept is None else kept
        return self.files[location]

    def has(self, location: str) -> bool:
        return location in self.files or location in self.kept or os.path.isfile(location)


def read_bytes(path: Path, shown: str) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise Error(f"{shown} is not a file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Error(f"{shown} is larger than {MAX_FILE_BYTES:,} bytes")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {shown}: {getattr(error, 'strerror', error)}") from None


def library() -> dict[str, Path]:
    """The built-in specs. Those in `parts` are only for `use`."""
    return {path.stem: path for path in sorted(LIBRARY.rglob("*.sa")) if path.parent.name != "parts"}


def load_spec(
    path_or_name: str | os.PathLike[str], allow_python: bool = True, kept: Mapping[str, bytes] | None = None
) -> Spec:
    given, spec = os.fspath(path_or_name), Spec("", "", kept=kept or {})
    path = Path(given) if spec.has(given) else library().get(given.removesuffix(".sa"))
    if path is None:
        folder = os.path.dirname(given)
        nearby = [str(p) for p in Path(folder).glob("*.sa")] if os.path.isdir(folder or ".") else []
        hint = "for the text of a spec, use `sadsl.parse`" if "\n" in given else suggest(given, [*library(), *nearby])
        shown = given.strip().partition("\n")[0][:200]
        raise Error(f"there is no spec `{shown}`", hint=hint or "`sadsl list` shows the built-in ones")
    source = _source(spec, path, given if spec.has(given) else path.name)
    spec.name, spec.text, spec.origin = path.stem, source.text, (source, next(iter(spec.files)))
    spec.statements = _merged(spec, source, allow_python)
    return spec


def parse(text: str, name: str = "spec", allow_python: bool = True, kept: Mapping[str, bytes] | None = None) -> Spec:
    """The spec with this text. Files that it names are relative to the working folder."""
    source = Source(f"<{name}>", _unix(text.removeprefix("\ufeff")))
    spec = Spec(name, text, folders={source.name: os.getcwd()}, kept=kept or {}, origin=(source, None))
    spec.statements = _merged(spec, source, allow_python)
    return spec


def current(spec: Spec, allow_python: bool = True) -> Spec:
    """The same text, with the files that it names as they are now. One that has gone stays as it was."""
    source, path = spec.origin
    if not spec.files:
        return spec
    gone = {location: data for location, data in spec.files.items() if not os.path.isfile(location)}
    new = Spec(spec.name, spec.text, folders={source.name: spec.folders[source.name]}, kept=gone, origin=spec.origin)
    new.files = {path: spec.files[path]} if path else {}
    new.statements = _merged(new, source, allow_python)
    return new


def _unix(text: str) -> str:
    return "\n".join(text.splitlines()) + "\n"


def _source(spec: Spec, path: Path, shown: str) -> Source:
    path = path.resolve()
    shown = str(path) if shown in spec.folders else shown
    spec.folders[shown] = str(path.parent)
    data = spec.contents(str(path), shown)
    try:
        return Source(shown, _unix(data.decode("utf-8-sig")))
    except UnicodeDecodeError:
        raise Error(f"{shown} is not UTF-8 text", hint="save it with the encoding UTF-8") from None


def _merged(spec: Spec, source: Source, allow_python: bool, chain: tuple[str, ...] = ()) -> dict[Key, tuple[Any, ...]]:
    statements = parse_statements(source)
    merged: dict[Key, tuple[Any, ...]] = {}
    for use in (statement for statement in statements if isinstance(statement, s.Use)):
        try:
            _override(merged, _used(spec, use, allow_python, chain or tuple(spec.files)))
        except Error as error:
            raise error.at(use.path.span) from None
    own: dict[Key, tuple[Any, ...]] = {}
    problems = []
    for statement in statements:
        for key, span, value in _claims(statement):
            earlier = own.get(key, ())
            blocks = [v.target.block.id for v in (*earlier, value) if isinstance(v, s.Var) and v.target.block]
            if earlier and len(set(blocks)) <= len(earlier):
                what = {"equation": "a next value", "name": "a definition", "env": "an `env`"}.get(
                    key[0], f"a `{key[0]}`"
                )
                subject = "this spec" if key[0] == "env" else f"`{key[1]}`"
                problems.append(Diagnostic(f"{subject} already has {what}, on line {earlier[0].span.line}", span))
            elif key[0] == "run" and key[1] not in RUN_OPTIONS:
                hint = suggest(key[1], RUN_OPTIONS) or f"the options are {', '.join(RUN_OPTIONS)}"
                problems.append(Diagnostic(f"`run` has no option `{key[1]}`", span, hint))
            own[key] = (*earlier, value)
    if problems:
        raise Error.of(problems)
    _override(merged, own)
    return merged


def _override(merged: dict[Key, tuple[Any, ...]], newer: dict[Key, tuple[Any, ...]]) -> None:
    for (space, name), (statement, *_) in newer.items():
        if space == "name":
            merged.pop(("sweep", name), None)
        if space == "name" and not isinstance(statement, s.Var):
            merged.pop(("equation", name), None)
        if space == "equation":  # of a whole var in place of its blocks'
            for key in [key for key in merged if key[0] == space and key[1].startswith(f"{name}.")]:
                del merged[key]
    merged.update(newer)


def _used(spec: Spec, use: s.Use, allow_python: bool, chain: tuple[str, ...]) -> dict[Key, tuple[Any, ...]]:
    name = use.path.value
    beside = Path(spec.folders[use.span.source.name], name)
    built_in = sorted(LIBRARY.rglob("*.sa"))
    moved = [path for path in map(Path, spec.kept) if LIBRARY.name in path.parts]  # another installation's library
    candidates = [beside, *(path for path in (*moved, *built_in) if name in (path.name, path.stem)), LIBRARY / name]
    found = [Path(real) for path in candidates if "\0" not in name and spec.has(real := os.path.realpath(path))]
    path = next((path for path in found if str(path) not in chain), None)
    if path is None and found:
        raise Error(f"{name} uses itself")
    if path is None:
        raise Error(
            f"there is no file {name} beside the spec or in the library", hint=suggest(name, [p.name for p in built_in])
        )
    if str(path) in spec.files:  # a second copy would undo what has replaced parts of the first
        return {}
    if path.suffix == ".py":
        if not allow_python:
            raise Error(f"this spec would run the Python in {name}, and Python is turned off")
        for dropped in use.without:
            raise Error("`without` is for specs", dropped.span, "a spec's own definition hides a Python function")
        spec.contents(str(path), name)
        spec.python.append((str(path), use.path.span))
        return {}
    statements = _merged(spec, _source(spec, path, name), allow_python, (*chain, str(path)))
    names = {key: key[1].partition(".")[0] for key in statements if key[0] != "run"}
    for dropped in use.without:
        if dropped.id not in names.values():
            raise Error(f"{name} does not define `{dropped.id}`", dropped.span, suggest(dropped.id, names.values()))
    return {key: found for key, found in statements.items() if names.get(key) not in {n.id for n in use.without}}


def _claims(statement: s.Syntax) -> Iterator[tuple[Key, Span, s.Syntax]]:
    match statement:
        case s.Param() | s.AxisSize() | s.Definition():
            yield ("name", statement.name.id), statement.name.span, statement
        case s.Var():
            yield ("name", statement.target.name.id), statement.target.span, statement
        case s.Next() | s.Update():
            yield ("equation", statement.target.path), statement.target.span, statement
        case s.Draw():
            for target in statement.targets:
                if target.path != "_":
                    yield ("equation" if target.primed else "name", target.path), target.span, statement
        case s.Track() | s.Sweep():
            yield (type(statement).__name__.lower(), statement.name.id), statement.name.span, statement
        case s.Env():
            yield ("env", "env"), statement.span, statement
        case s.Run():
            for option in statement.options:
                yield ("run", option.name.id), option.name.span, option
