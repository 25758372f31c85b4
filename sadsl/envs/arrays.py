"""MDPs from dense or sparse arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from attrs import frozen
from numpy.typing import ArrayLike

from sadsl.diagnostics import Error
from sadsl.envs.mdp import MDP, as_numbers, check_size
from sadsl.markov.graph import Floats, Ints

_SHAPES = {"SAS": "[S, A, S]", "ASS": "[A, S, S]"}


@frozen(eq=False)
class _Table:
    """The entries that are not zero, by increasing flat position."""

    shape: tuple[int, ...]
    position: Ints
    value: Floats

    def at(self, position: Ints) -> Floats:
        found = np.searchsorted(self.position, position)
        return np.where(np.append(self.position, -1)[found] == position, np.append(self.value, 0.0)[found], 0.0)


def from_arrays(
    P: Any,
    R: Any,
    layout: str | None,
    gamma: float,
    start: ArrayLike | None,
    done: Any,
    legal: ArrayLike | None,
    features: ArrayLike | None,
) -> MDP:
    moves = _table(P, "P")
    layout, states, actions = _layout(moves.shape, layout, hasattr(P, "tocoo"))
    check_size(states, actions, len(moves.value))
    full = (states, actions, states) if layout == "SAS" else (actions, states, states)
    major, minor, successor = np.unravel_index(moves.position, full)
    state, action = (major, minor) if layout == "SAS" else (minor, major)
    pair = state * actions + action

    def by_outcome(table: _Table, what: str) -> Floats:
        places = {moves.shape: moves.position, full: moves.position}
        places |= {(states, actions): pair, (states,): state, (): 0 * state}
        if table.shape not in places:
            raise Error(f"`{what}` must have shape {(states, actions)} or {full}, not {table.shape}")
        return table.at(places[table.shape])

    rewards = _table(R, "R")
    reward, ends = by_outcome(rewards, "R"), by_outcome(_table(0 if done is None else done, "done"), "done")
    allowed = np.ones(states * actions, bool)
    if legal is not None:
        mask = as_numbers(legal, "legal")
        if mask.shape != (states, actions):
            raise Error(f"`legal` must have shape {(states, actions)}, not {mask.shape}")
        for s, a in np.argwhere((mask != 0) & (mask != 1))[:1]:
            raise Error(f"legal[{s}, {a}] is {mask[s, a]:g}; it must be 0 or 1")
        allowed = mask.ravel() == 1
    banned = rewards.position[rewards.value == -np.inf]
    if rewards.shape == (states, actions):
        allowed[banned] = False
    elif rewards.shape in (full, moves.shape):
        rows = np.bincount(banned // states, minlength=states * actions).reshape(full[:2]) == states
        allowed &= ~(rows if layout == "SAS" else rows.T).ravel()
        allowed[pair[reward == -np.inf]] = False

    def row(s: int, a: int) -> str:
        return f"{s}, {a}" if layout == "SAS" else f"{a}, {s}"

    for empty in np.flatnonzero(allowed & (np.bincount(pair, minlength=len(allowed)) == 0))[:1]:
        s, a = divmod(int(empty), actions)
        raise Error(
            f"P[{row(s, a)}]: the probabilities of state {s}, action {a} sum to 0, not 1",
            hint="mark an illegal action in `legal`",
        )
    if not allowed.any():
        raise Error("state 0 has no legal action")
    keep = allowed[pair]
    state, action, successor, probability = state[keep], action[keep], successor[keep], moves.value[keep]

    def where(i: int) -> str:
        return f"P[{row(state[i], action[i])}{'' if probability[i] >= 0 else f', {successor[i]}'}]"

    columns = state, action, successor, probability, reward[keep], ends[keep]
    return MDP.from_outcomes(
        *columns, gamma=gamma, start=start, shape=(states, actions), features=features, where=where
    )


def _layout(shape: tuple[int, ...], layout: str | None, sparse: bool) -> tuple[str, int, int]:
    """The order of P's axes, and the numbers of states and of actions."""
    if layout is not None and layout not in _SHAPES:
        raise Error(f'`layout` must be "SAS" or "ASS", not {layout!r}')
    fits = {}
    if len(shape) == 3 and 0 not in shape:
        fits = {name: shape[i] for name, i in (("SAS", 1), ("ASS", 0)) if shape[1 - i] == shape[2]}
    elif sparse and len(shape) == 2 and 0 not in shape and shape[0] % shape[1] == 0:
        fits = dict.fromkeys(_SHAPES, shape[0] // shape[1])
    if layout is None and len(fits) == 2 and fits["SAS"] > 1:
        raise Error(
            f"`P` of shape {shape} could be [S, A, S] or [A, S, S]", hint='say which: layout = "SAS" or layout = "ASS"'
        )
    layout = layout or next(iter(fits), None)
    if layout is None or layout not in fits:
        raise Error(f"`P` must be {_SHAPES.get(layout or '', '[S, A, S] or [A, S, S]')}, not of shape {shape}")
    return layout, shape[-1], fits[layout]


def _table(array: Any, what: str) -> _Table:
    if hasattr(array, "tocoo"):
        entries = array.tocoo(copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        position = np.asarray(np.ravel_multi_index(entries.coords, entries.shape), np.int64)
        order = np.argsort(position, kind="stable")
        return _Table(entries.shape, position[order], as_numbers(entries.data, what)[order])
    listed = isinstance(array, list | tuple) or (isinstance(array, np.ndarray) and array.dtype == object and array.ndim)
    if listed and any(hasattr(part, "tocoo") for part in array):
        parts = [_table(part, what) for part in array]
        if len({part.shape for part in parts}) > 1:
            raise Error(f"the matrices of `{what}` differ in shape")
        cells = int(np.prod(parts[0].shape))
        position = np.concatenate([part.position + i * cells for i, part in enumerate(parts)])
        return _Table((len(parts), *parts[0].shape), position, np.concatenate([part.value for part in parts]))
    table = as_numbers(array, what)
    position = np.flatnonzero(table)
    return _Table(table.shape, position, table.ravel()[position])
