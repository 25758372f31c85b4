"""Random MDPs. They use integer arithmetic and exact float operations only, so a seed's MDP never changes."""

from __future__ import annotations

import numpy as np

from sadsl.diagnostics import as_count
from sadsl.envs.mdp import GAMMA, MDP, check_size
from sadsl.markov.graph import Floats, Ints


def garnet(
    states: int = 10, actions: int = 4, branching: int | None = None, seed: int = 0, gamma: float = GAMMA
) -> MDP:
    """A random MDP that never ends, irreducible under every policy."""
    as_count(states, "`states` of `garnet`", 1)
    pairs = states * as_count(actions, "`actions` of `garnet`", 1)
    branching = min(3, states) if branching is None else as_count(branching, "`branching` of `garnet`", 1, states)
    check_size(states, actions, pairs * branching)
    as_count(seed, "`seed` of `garnet`")

    state, action = np.divmod(np.arange(pairs)[:, None], actions)
    others = _distinct(seed, pairs, branching - 1, states - 1)
    successor = (state + 1 + np.column_stack([np.zeros(pairs, np.int64), 1 + others])) % states
    # The gaps between sorted uniform numbers are Dirichlet(1).
    cuts = np.sort(_uniform(seed, 0, pairs * (branching - 1)).reshape(pairs, -1), axis=1)
    probability = np.diff(cuts, axis=1, prepend=0, append=1)
    return MDP.from_outcomes(state, action, successor, probability, _uniform(seed, 1, pairs)[:, None], gamma=gamma)


def _distinct(seed: int, rows: int, count: int, among: int) -> Ints:
    """For each row, a uniformly chosen set of `count` numbers below `among`, in order."""
    if 4 * count > among:
        keys = _uniform(seed, 2, rows * among).reshape(rows, among)
        return np.sort(np.argsort(keys, axis=1, kind="stable")[:, :count], axis=1)
    chosen = np.zeros((rows, count), np.int64)
    again, stream = np.ones(chosen.shape, bool), 2
    while again.any():
        chosen[again] = (_uniform(seed, stream, int(again.sum())) * among).astype(np.int64)
        chosen.sort(axis=1)
        again, stream = np.diff(chosen, axis=1, prepend=-1) == 0, stream + 1
    return chosen


def _uniform(seed: int, stream: int, count: int) -> Floats:
    """`count` numbers strictly between 0 and 1."""
    key = splitmix(int(splitmix(seed, stream + 1)[-1]), count)
    return np.asarray(((key >> np.uint64(12)).astype(np.float64) + 0.5) / 2**52)


def splitmix(state: int, count: int) -> np.ndarray:
    """The first outputs of SplitMix64."""
    z = np.uint64(state) + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(z ^ (z >> np.uint64(31)))
