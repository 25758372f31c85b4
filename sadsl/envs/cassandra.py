"""Cassandra's .mdp format."""

from __future__ import annotations

import math
import re
from array import array
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from sadsl.diagnostics import Error, suggest
from sadsl.envs.mdp import GAMMA, MAX_OUTCOMES, MDP, check_size, start_law
from sadsl.envs.tables import decode
from sadsl.markov.graph import Floats, Ints

_PREAMBLE = ("discount", "values", "states", "actions", "start", "start include", "start exclude")
_KEYWORDS = {*_PREAMBLE, "t", "r", "o", "observations"}
_ANY = -1

Statement = tuple[int, str, list[str]]  # its line, its keyword, and the words after the colon


class _Axis:
    """The states or the actions."""

    def __init__(self, what: str, words: list[str]) -> None:
        self.what = what
        counted = len(words) == 1 and re.fullmatch(r"[-+.\d]+", words[0]) is not None
        if not words or (counted and not re.fullmatch("0*[1-9][0-9]{0,17}", words[0])):
            raise Error(f"`{what}s:` needs a count of at least 1, or names")
        self.names = None if counted else words
        self.size = int(words[0]) if counted else len(words)
        self.numbers = {word: i for i, word in enumerate(self.names or ())} | {"*": _ANY}
        if self.names and len(self.numbers) != self.size + 1:
            raise Error(f"the names of the {what}s must differ from each other and from `*`")

    def index(self, word: str) -> int:
        if word in self.numbers:
            return self.numbers[word]
        if word.isdecimal() and len(word) < 19 and int(word) < self.size:
            return int(word)
        hint = suggest(word, self.names or ()) or f"the {self.what}s are numbered from 0 to {self.size - 1}"
        raise Error(f"unknown {self.what} `{word}`", hint=hint)


def read_cassandra(name: str, data: bytes, gamma: float | None, start: ArrayLike | None) -> MDP:
    statements = list(_statements(name, decode(name, data)))
    preamble: dict[str, Statement] = {}
    for line, keyword, words in statements:
        if keyword in ("observations", "o"):
            raise Error(f"{name}, line {line}: the file has observations, so it is a POMDP; only MDPs can be read")
        if keyword in _PREAMBLE and preamble.setdefault(keyword.split()[0], (line, keyword, words))[1:] != (
            keyword,
            words,
        ):
            raise Error(f"{name}, line {line}: a second `{keyword}:` differs from the first")
    for keyword in ("states", "actions"):
        if keyword not in preamble:
            raise Error(f"{name} has no `{keyword}:` line")

    tables = {"t": array("d"), "r": array("d")}
    discount, sign, law, line = GAMMA, 1, None, 0
    try:
        line, _, words = preamble["states"]
        states = _Axis("state", words)
        line, _, words = preamble["actions"]
        actions = _Axis("action", words)
        check_size(states.size, actions.size, 0)
        for line, keyword, words in statements:
            if keyword == "discount":
                (discount,) = _numbers(words, 1)
                if not 0 <= discount <= 1:
                    raise Error(f"the discount must be between 0 and 1, not {discount:g}")
            elif keyword == "values":
                sign = {"reward": 1, "cost": -1}.get(" ".join(words).casefold().removesuffix("s"), 0)
                if not sign:
                    raise Error(f"`values:` must be `reward` or `cost`, not `{' '.join(words[:5])}`")
            elif keyword.startswith("start"):
                law = _start(keyword, words, states)
            elif keyword in tables:
                _enter(tables[keyword], line, keyword, words, states, actions)
    except Error as error:
        raise Error(f"{name}, line {line}: {error.diagnostics[0].message}", hint=error.diagnostics[0].hint) from None

    shape = actions.size, states.size, states.size
    moves, rewards = (np.frombuffer(tables[keyword]).reshape(-1, 5) for keyword in "tr")
    cells = _covered(moves[moves[:, 3] != 0, :3].astype(np.int64), shape)
    probability, lines = _last(moves, cells, shape).T
    action, state, successor = cells.T
    for pair in np.flatnonzero(np.bincount(state * shape[0] + action, minlength=shape[0] * shape[1]) == 0)[:1]:
        s, a = divmod(int(pair), shape[0])
        s_name, a_name = (axis.names[i] if axis.names else i for axis, i in ((states, s), (actions, a)))
        raise Error(f"{name} has no transitions for action {a_name} in state {s_name}")
    return MDP.from_outcomes(
        state,
        action,
        successor,
        probability,
        sign * _last(rewards, cells, shape)[:, 0] + 0.0,
        gamma=discount if gamma is None else gamma,
        start=law if start is None else start,
        shape=(states.size, actions.size),
        state_names=states.names,
        action_names=actions.names,
        where=lambda i: f"{name}, line {lines[i]:.0f}",
    )


def _statements(name: str, text: str) -> Iterator[Statement]:
    words: list[str] = []
    lines: list[int] = []
    for number, line in enumerate(text.replace("−", "-").split("\n"), 1):
        found = line.partition("#")[0].replace(":", " : ").split()
        words += found
        lines += [number] * len(found)
    # A word before a colon is a keyword unless a colon comes before it too: an action may be called R.
    heads = []
    for i in range(1, len(words)):
        if words[i] == ":" and (i < 2 or words[i - 2] != ":"):
            first = i - 2 if i >= 2 and words[i - 1].casefold() in ("include", "exclude") else i - 1
            keyword = " ".join(words[first:i]).casefold()
            if keyword not in _KEYWORDS:
                raise Error(
                    f"{name}, line {lines[first]}: unknown keyword `{keyword}`", hint=suggest(keyword, _PREAMBLE)
                )
            heads.append((first, i + 1, keyword))
    if words and (not heads or heads[0][0]):
        raise Error(f"{name}, line {lines[0]}: expected a keyword such as `states:`, not `{words[0][:40]}`")
    ends = [head[0] for head in heads[1:]] + [len(words)]
    for (first, body, keyword), end in zip(heads, ends, strict=False):
        yield lines[first], keyword, words[body:end]


def _numbers(words: Sequence[str], count: int) -> list[float]:
    values = []
    for word in words:
        try:
            values.append(float(word))
        except ValueError:
            values.append(math.nan)
        if not math.isfinite(values[-1]):
            raise Error(f"`{word[:40]}` is not a number")
    if len(values) != count:
        raise Error(f"expected {count:,} number{'s' * (count > 1)}, but found {len(values):,}")
    return values


def _start(keyword: str, words: list[str], states: _Axis) -> Floats:
    if words == ["uniform"] or (states.size == 1 and len(words) == 1):
        return start_law(None, states.size)
    if keyword == "start" and len(words) != 1 and not (states.names and set(words) <= set(states.names)):
        return start_law(_numbers(words, states.size), states.size)
    listed = np.full(states.size, "*" in words)
    listed[[states.index(word) for word in words]] = True
    listed ^= keyword == "start exclude"
    if not listed.any():
        raise Error("no state is left to start from")
    return np.asarray(listed / listed.sum())


def _enter(table: array[float], line: int, keyword: str, words: list[str], states: _Axis, actions: _Axis) -> None:
    """Add a `T:` or `R:` statement to its table, as rows of (action, state, next state, value, line)."""
    given = 1
    while words[2 * given - 1 : 2 * given] == [":"]:
        given += 1
    labels, values = words[: 2 * given : 2], words[2 * given - 1 :]
    if keyword == "r" and labels[3:] in (["*"], ["0"]):
        labels.pop()
    if not 1 <= len(labels) <= 3 or len(words) < 2 * given:
        raise Error(f"expected `{keyword.upper()}: action : state : next state` and a number")
    place = [actions.index(labels[0]), *map(states.index, labels[1:])]
    free = 3 - len(place)
    if not free:
        table.extend((*place, *_numbers(values, 1), line))
        return
    uniform = keyword == "t" and values == ["uniform"]
    table.extend((*place, *[_ANY] * free, uniform / states.size, line))
    if uniform:
        return
    if keyword == "t" and values == ["identity"] and free == 2:
        check_size(1, 1, len(table) // 5 + states.size)
        rest, entries = (np.arange(states.size),) * 2, np.ones(1)
    else:
        block = np.reshape(_numbers(values, states.size**free), (states.size,) * free)
        rest, entries = np.nonzero(block), block[block != 0]  # type: ignore[assignment]
    table.frombytes(np.column_stack(np.broadcast_arrays(*place, *rest, entries, line)).tobytes())


def _covered(places: Ints, shape: tuple[int, int, int]) -> Ints:
    """Every (action, state, next state) that one of `places` matches."""
    count = np.where(places == _ANY, np.array(shape, float), 1).prod(axis=1).sum()
    if count > MAX_OUTCOMES:
        check_size(1, 1, int(count))
    for axis, size in enumerate(shape):
        wild = places[:, axis] == _ANY
        spread = np.repeat(places[wild], size, axis=0)
        spread[:, axis] = np.arange(len(spread)) % size
        places = np.concatenate([places[~wild], spread])
    flat = np.sort(np.ravel_multi_index(tuple(places.T), shape))
    return np.column_stack(np.unravel_index(flat[np.diff(flat, prepend=-1) != 0], shape))


def _last(table: Floats, cells: Ints, shape: tuple[int, int, int]) -> Floats:
    """For each cell, the value and line of the last row that matches it, or zeros."""
    places, strides = table[:, :3].astype(np.int64), np.array([shape[1] * shape[2], shape[2], 1])
    pattern, bits = (places != _ANY) @ np.array([1, 2, 4]), np.array([1, 2, 4])
    latest = np.full(len(cells), -1)
    for fixed in np.unique(pattern):
        rows, weights = np.flatnonzero(pattern == fixed), strides * (fixed & bits > 0)
        rows = rows[np.argsort(places[rows] @ weights, kind="stable")]
        keys, wanted = places[rows] @ weights, cells @ weights
        found = np.searchsorted(keys, wanted, side="right") - 1
        latest = np.maximum(latest, np.where(keys[found] == wanted, rows[found], -1))
    return np.asarray(np.concatenate([table[:, 3:], np.zeros((1, 2))])[latest])
