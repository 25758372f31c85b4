"""Text to syntax trees, with one diagnostic for each statement that is malformed."""

from __future__ import annotations

import contextlib
import functools
import os
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken
from lark.visitors import Transformer_NonRecursive
from platformdirs import user_cache_dir

from sadsl.diagnostics import MAX_REPORTED, Diagnostic, Error, Source, Span, suggest
from sadsl.frontend import syntax as s

MAX_CHARACTERS = 1_000_000
STATEMENT_WORDS = (
    *("param", "axis", "env", "schedule", "var", "let", "draw", "operator", "projection", "regularizer"),
    *("update", "track", "sweep", "run", "use"),
)
INNER_WORDS = (
    *("at", "toward", "along", "penalty", "onto", "when", "like", "without"),
    *("in", "if", "then", "else", "and", "or", "not"),
)

_ASCII = str.maketrans(dict.fromkeys("−–‐‑", "-") | dict.fromkeys("·⋅×∗", "*") | {"≤": "<=", "≥": ">=", "≠": "!="})
_TYPE_INSTEAD = {
    "²³¹⁰⁴⁵⁶⁷⁸⁹⁻ⁿ": "write a power with `^`, as in `x^2`",
    "¼½¾": "write a fraction with `/`, as in `1/2`",
    ";": "statements need no separator",
    "{}": "use round brackets to group, and square ones to index",
    "&|!": "write `and`, `or` and `not`, and `abs(x)` or `norm(x)`",
    '"“”': 'close the text with `"` on the same line',
    "←": "write `update x at STEP along ..`, or `let x' = ..`",
    "∼": "type `~`",
    "∞": "type `inf`",
    "√": "write `sqrt(x)`",
    "∇": "write `grad(e, x)`",
    "∑": "write `sum(b in A: ..)`",
    "∈": "type `in`",
    "÷": "type `/`",
    "—": "type `-`",
    "‘`´″": "type `'` for a next value, and put text in double quotes",
    "‖∥": "write `norm(x)`",
    "⊤": "write `dot(x, y)` or `transpose(m)`",
}
_EXPECTED = {  # the first that the parser accepts
    "NUMBER": "a value",
    "PARAM": "a statement",
    "THEN": "`then`",
    "ELSE": "`else`",
    "RPAR COMMA": "`,` or `)`",
    "RSQB COMMA": "`,` or `]`",
    "RPAR TIMES": "`)`",
    "TOWARD": "`toward` or `along`",
    "AT": "`at`",
    "EQUAL TILDE": "`=` or `~`",
    "EQUAL": "`=`",
    "TILDE": "`~`",
    "$END TIMES": "an operator or a new statement",
    "$END": "a new statement",
    "NAME": "a name",
    "STRING": "text in double quotes",
}


@functools.cache
def grammar(strict: bool = False) -> Lark:
    text = Path(__file__).with_name("grammar.lark").read_text("utf-8")
    cache: str | bool = False  # lark checks the saved tables, and builds them again if they are stale or broken
    with contextlib.suppress(OSError):
        folder = Path(os.environ.get("SADSL_CACHE") or user_cache_dir("sadsl"))
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        cache = not strict and os.access(folder, os.W_OK) and str(folder / "grammar.pickle")
    start = ["statement", "expr"]
    return Lark(text, parser="lalr", lexer="basic", start=start, propagate_positions=True, strict=strict, cache=cache)


def normal_name(text: str) -> str:
    """One spelling for letters that look alike, such as ϕ and φ."""
    return unicodedata.normalize("NFKC", str(text))


def parse_statements(source: Source) -> list[s.Syntax]:
    tokens, unreadable = _tokens(source)
    starts = [k for k, token in enumerate(tokens) if k == 0 or _starts_statement(source, token, tokens[k - 1])]
    statements, problems = [], list(unreadable)
    for start, end in zip(starts, [*starts[1:], len(tokens)], strict=False):
        first = _span(source, tokens[start]).start
        last = _span(source, tokens[end]).start if end < len(tokens) else len(source.text)
        if len(problems) < MAX_REPORTED and not any(d.span and first <= d.span.start < last for d in unreadable):
            try:
                statements.append(_parse(source, tokens[start:end], "statement"))
            except Error as error:
                problems += error.diagnostics
    if problems:
        raise Error.in_order(problems)
    return statements


def parse_expression(source: Source) -> s.Syntax:
    tokens, unreadable = _tokens(source)
    if unreadable or not tokens:
        raise Error.of(unreadable or [Diagnostic(f"{source.name} is empty")])
    return _parse(source, tokens, "expr")


def _starts_statement(source: Source, token: Token, previous: Token) -> bool:
    """A statement's word in the middle of an unfinished line is a misused name, and reported as one."""
    same_line = previous.end_line == token.line and "\n" not in source.text[previous.end_pos : token.start_pos]
    finished = previous.type in ("NAME", "NUMBER", "STRING", "PRIME") or previous in (")", "]", "env")
    dropped = token == "env" and previous in ("without", ",")
    return token in STATEMENT_WORDS and not dropped and (finished or not same_line)


def _span(source: Source, token: Token) -> Span:
    return Span(source, token.start_pos or 0, token.end_pos or 0)


def _tokens(source: Source) -> tuple[list[Token], list[Diagnostic]]:
    if len(source.text) > MAX_CHARACTERS:
        raise Error(
            f"{source.name} has more than {MAX_CHARACTERS:,} characters", hint='keep large tables in `load("..")` files'
        )
    text, problems = source.text, list[Diagnostic]()
    while len(problems) < 10:
        try:
            lexer: Any = grammar().parse_interactive(text, "expr").lexer_thread  # `Lark.lex` would build a new one
            return list(lexer.lex(None)), problems
        except UnexpectedCharacters as error:
            at = error.pos_in_stream or 0
            hint = next((hint for characters, hint in _TYPE_INSTEAD.items() if text[at] in characters), None)
            problems.append(Diagnostic(f"unexpected character {text[at]!r}", Span(source, at, at + 1), hint))
            rest_of_line = len(text[at:].partition("\n")[0])
            text = text[:at] + " " * rest_of_line + text[at + rest_of_line :]
    raise Error.of(problems)


def _parse(source: Source, tokens: Sequence[Token], start: str) -> s.Syntax:
    parser = grammar().parse_interactive(start=start)
    position = 0
    try:
        for position in range(len(tokens)):
            parser.feed_token(tokens[position])
        position = len(tokens)
        tree = parser.feed_eof(tokens[-1])  # type: ignore[no-untyped-call]
    except UnexpectedToken:
        parser = grammar().parse_interactive(start=start)  # the failed one has reduced past the point of choice
        for token in tokens[:position]:
            parser.feed_token(token)
        raise _unexpected(source, tokens, position, parser.accepts()) from None  # type: ignore[no-untyped-call]
    result: s.Syntax = _Builder(source).transform(tree)
    return result


def _unexpected(source: Source, tokens: Sequence[Token], position: int, choices: set[str]) -> Error:
    seen = tokens[:position]
    unclosed: list[Token] = []
    for token in seen:
        if token in ("(", "["):
            unclosed.append(token)
        elif token in (")", "]"):
            unclosed.pop()
    expected = _expected(choices)
    if position == len(tokens):
        if unclosed and "NUMBER" not in choices:
            return Error(f"this `{unclosed[-1]}` is never closed", _span(source, unclosed[-1]))
        return Error(f"expected {expected} after `{seen[-1]}`", _span(source, seen[-1]))
    token, hint = tokens[position], None
    if unclosed and seen[-1].end_line != token.line and token in INNER_WORDS[:6]:
        return Error(f"this `{unclosed[-1]}` is never closed", _span(source, unclosed[-1]))
    if token in STATEMENT_WORDS + INNER_WORDS and token != "if" and "NAME" in choices:
        hint = f"`{token}` is a reserved word, so it cannot be a name"
    elif token == "if":
        hint = "write `if c then x else y`, in brackets when it is an operand"
    elif token.type == "NAME" and (not seen or seen[-1].end_line != token.line):
        hint = suggest(token, STATEMENT_WORDS + INNER_WORDS) or f"a statement starts with a word: `let {token} = ..`"
    elif token.type in ("NAME", "NUMBER") and "TIMES" in choices:
        clause = ", or start a clause with `penalty`, `onto` or `when`" * ("ONTO" in choices)
        hint = suggest(token, INNER_WORDS[:6]) or f"write `*` to multiply{clause}"
    elif token == "=" and "COMPARE" in choices:
        hint = "write `==` to compare"
    elif token.type == "COMPARE" and any(t.type == "COMPARE" for t in seen):
        hint = "join two comparisons with `and`"
    elif token.type == "PRIME" and "STRING" in choices:
        hint = "text goes in double quotes"
    return Error(f"expected {expected}, not `{token}`", _span(source, token), hint)


def _expected(choices: set[str]) -> str:
    """What would finish the open construct, rather than all that could extend it."""
    for terminals, words in _EXPECTED.items():
        if choices.issuperset(terminals.split()):
            return words
    return " or ".join(f"`{t.pattern.value}`" for t in grammar().terminals if t.name in choices)


class _Builder(Transformer_NonRecursive[Token, Any]):
    def __init__(self, source: Source) -> None:
        super().__init__(visit_tokens=False)
        self._source = source

    def __default__(self, data: str, children: list[Any], meta: Any) -> Any:
        span = Span(self._source, meta.start_pos, meta.end_pos) if not meta.empty else None
        return _RULES[data](span, *children)


def _number(span: Span, token: Token) -> s.Number:
    return s.Number(span, float(token.translate(_ASCII).replace("_", "")))


def _let(span: Span, target: s.Target, value: s.Syntax, when: s.Syntax | None) -> s.Syntax:
    if target.primed:
        return s.Next(span, target, value, when)
    if target.block or when:
        raise Error("only a next value has a block or `when`", target.span, f"write `let {target.path}' = ..`")
    return s.Definition(span, "let", target.name, None, target.subscripts, value)


def _update(span: Span, target: s.Target, step: s.Syntax, mode: str, value: s.Syntax, *clauses: Any) -> s.Update:
    if target.primed:
        raise Error("`update` takes the var itself", target.span, "leave out the prime")
    given: dict[str, s.Syntax] = {}
    for word, expression in clauses:
        if given.setdefault(word, expression) is not expression:
            raise Error(f"this update has a second `{word}`", expression.span, "combine the two in one expression")
    return s.Update(span, target, step, mode, value, **given)


def _var(span: Span, place: Any, axes: Any, like: Any, index_axis: Any, given: str, value: s.Syntax) -> s.Var:
    target = s.Target(place[0].span, place[0], place[1], False, axes or ())
    return s.Var(span, target, like, index_axis, given == "~", value)


def _operator(token: Token) -> str:
    return token.translate(_ASCII).replace("**", "^")


_RULES: dict[str, Callable[..., Any]] = {
    "param": lambda span, name, axes, index_axis, value: s.Param(span, name, axes or (), index_axis, value),
    "axis": s.AxisSize,
    "env": s.Env,
    "var": _var,
    "definition": lambda span, kind, name, parameters, value: s.Definition(span, kind, name, parameters, (), value),
    "function": lambda span, name, parameters, value: s.Definition(span, "let", name, parameters, (), value),
    "let": _let,
    "draw": lambda span, *parts: s.Draw(span, parts[:-1], parts[-1]),
    "update": _update,
    "track": s.Track,
    "sweep": s.Sweep,
    "run": lambda span, *options: s.Run(span, options),
    "use": lambda span, path, *without: s.Use(span, path, without),
    **dict.fromkeys(["kind", "given", "mode"], lambda span, word: str(word)),
    **dict.fromkeys(["place", "subscripts", "parameters", "bindings"], lambda span, *items: items),
    **dict.fromkeys(["name", "dropped"], lambda span, token: s.Name(span, normal_name(token))),
    "clause": lambda span, word, value: (str(word), value),
    "target": lambda span, place, prime, subscripts: s.Target(span, place[0], place[1], bool(prime), subscripts or ()),
    "parameter": s.Parameter,
    "conditional": lambda span, *operands: s.Operation(span, "if", operands),
    "binary": lambda span, left, op, right: s.Operation(span, _operator(op), (left, right)),
    "unary": lambda span, op, operand: s.Operation(span, _operator(op), (operand,)),
    "index": lambda span, base, *indices: s.Subscript(span, base, indices),
    "call": lambda span, function, *arguments: s.Call(span, function, arguments),
    "reduction": s.Comprehension,
    "field": s.Field,
    "prime": lambda span, base, _: s.Prime(span, base),
    "number": _number,
    "text": lambda span, token: s.Text(span, token.strip('"“”')),
    "literal": lambda span, *items: s.Literal(span, items),
    "comprehension": lambda span, bindings, body: s.Comprehension(span, None, bindings, body),
    "keyword": s.Keyword,
    "binding": s.Binding,
}
