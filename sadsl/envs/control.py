"""Optimal values and gains, by policy iteration."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from attrs import evolve, frozen

from sadsl.diagnostics import SadslWarning, warn
from sadsl.envs.mdp import MDP
from sadsl.markov import sparse
from sadsl.markov.chains import DENSE, deviation, discounted, limit
from sadsl.markov.graph import Bools, Floats, Graph, Ints, distances

_MAX_ITERATIONS = 2000
_PATIENCE = 20  # iterations that change the policy but, beyond rounding, no value
_ROUNDS = 40
_ROUNDING = 1e-13
_ALMOST_NEVER = 1e-30  # in place of a probability whose underflow would split a chain into classes
_NOISE = 1e-10  # of a solve, relative to its largest entry


@frozen(eq=False)
class Solution:
    value: float
    """The optimal discounted return from the start."""
    state_values: Floats
    policy: Ints
    """An action a state that attains `state_values`."""
    gain: float
    """The optimal average reward from the start; its policy may be another."""


def solve(mdp: MDP) -> Solution:
    values, policy = _optimal(mdp, mdp.mean_reward, mdp.gamma)
    starts = np.flatnonzero(mdp.start)
    value, gain = (float(mdp.start[starts] @ x[starts]) for x in (values, _optimal_gains(mdp, mdp.mean_reward)[0]))
    return Solution(value, values, policy, gain)


def optimum(mdp: MDP, reward: Floats, entropy: float = 0, gamma: float | None = None) -> tuple[Floats, Floats]:
    """The best discounted value from each state, or without `gamma` the best gain, and a policy that attains them.

    They are soft if `entropy` is positive. One that does not exist is NaN.
    """
    reward, unknown = np.where(mdp.legal, reward, 0), np.full(mdp.legal.shape, np.nan)
    if not (np.isfinite(reward).all() and np.isfinite(entropy + (gamma or 0))):
        return unknown[:, 0], unknown
    if entropy < 0 or not 0 <= (gamma or 0) <= 1:
        return _unknown(mdp, "an optimum needs gamma between 0 and 1, and an entropy weight of at least 0"), unknown
    if entropy:
        return _soft_optimal(mdp, reward, gamma, entropy)
    values, policy = _optimal_gains(mdp, reward) if gamma is None else _optimal(mdp, reward, gamma)
    return values, (np.arange(mdp.actions) == policy[:, None]) * 1.0


def _optimal_gains(mdp: MDP, reward: Floats) -> tuple[Floats, Ints]:
    policy = _greedy(mdp, reward)
    if mdp.states > DENSE:
        policy, _, gain = _sweep(mdp, reward, 1, mdp.start, np.zeros(mdp.states))
        if gain is not None:
            return np.full(mdp.states, gain), policy
        policy = _toward(mdp, mdp.legal & (reward == reward[mdp.legal].max()), policy)
    return _undiscounted(mdp, mdp.graph, reward, policy)


@np.errstate(all="ignore")  # an overflow is reported as a value that could not be computed
def _optimal(mdp: MDP, reward: Floats, gamma: float) -> tuple[Floats, Ints]:
    def evaluate(policy: Ints) -> Floats:
        paid = _chosen(reward, policy)[None]
        return discounted(mdp.graph, _weights(mdp, policy)[None], np.array([float(gamma)]), paid, False)

    def improve(policy: Ints, levels: Floats) -> Ints:
        q = _backup(mdp, reward, gamma, levels[0])
        size = _ROUNDING * _backup(mdp, np.abs(reward), gamma, np.abs(levels[0]))
        best = _greedy(mdp, q)
        gained = _chosen(q, best) - _chosen(q, policy)
        return np.where(gained > _chosen(size, best) + _chosen(size, policy), best, policy)

    def look_ahead(levels: Floats) -> Ints:
        return _sweep(mdp, reward, gamma, None, levels[0])[0]

    policy = _greedy(mdp, reward)
    if gamma < 1:
        if mdp.states > DENSE:
            policy, values, rise = _sweep(mdp, reward, gamma, None, np.zeros(mdp.states))
            if rise is not None:
                return values + rise / (1 - gamma), policy
        return _iterate(mdp, policy, evaluate, improve, look_ahead)
    # With the end as an absorbing state, the total reward is the bias of a policy whose gain is zero.
    if mdp.states > DENSE:
        policy = _toward(mdp, _mean(mdp, mdp.done.astype(np.float64)) > 0, policy)
    gains, policy = _undiscounted(mdp, evolve(mdp.graph, restart=None), reward, policy)
    return gains if np.isnan(gains).any() else evaluate(policy)[0], policy


@np.errstate(all="ignore")
def _undiscounted(mdp: MDP, graph: Graph, reward: Floats, policy: Ints) -> tuple[Floats, Ints]:
    """Howard's multichain iteration. Without restarts, Veinott's third level makes the bias optimal too."""
    depth = 3 if graph.restart is None else 2

    def evaluate(policy: Ints) -> Floats:
        weights, paid = _weights(mdp, policy), _chosen(reward, policy)
        if mdp.states > DENSE:
            try:
                chain = sparse.Chain(graph, weights, graph.restart)  # factorised once for all levels
                bias = chain.deviation(paid, False)
                return np.stack([chain.limit(paid, False), bias, *([-chain.deviation(bias, False)] * (depth - 2))])
            except sparse.IllConditioned:
                pass
        levels = [operator(graph, weights[None], paid[None], False) for operator in (limit, deviation)]
        if depth == 3:
            levels.append(-deviation(graph, weights[None], levels[1], False))
        return np.concatenate(levels)

    def improve(policy: Ints, levels: Floats) -> Ints:
        tied, paid = mdp.legal, np.abs(_chosen(reward, policy)).max()
        for level, values in enumerate(levels):
            ahead = np.append(values, 0 if graph.restart is None else graph.restart @ values)[graph.target]
            here = values[graph.source]
            # Differences, not sums: an outcome of probability 1e-18 can decide the long run.
            change = ahead - here
            if level == 0:
                change[np.abs(change) <= _NOISE * np.abs(values).max() + _ROUNDING * paid] = 0
                score, slack = _mean(mdp, change), _NOISE * _mean(mdp, np.abs(change))
            else:
                score = _mean(mdp, change) + reward * (level == 1)
                slack = _ROUNDING * (_mean(mdp, (np.abs(ahead) + np.abs(here)) * (change != 0)) + np.abs(reward) + paid)
            slack = slack + _chosen(slack, policy)[:, None]
            score = score - _chosen(score, policy)[:, None]
            better = tied & (score > slack)
            if better.any():
                return np.where(better.any(axis=1), np.where(better, score, -np.inf).argmax(axis=1), policy)
            tied = tied & (score >= -slack)
        return policy

    def look_ahead(levels: Floats) -> Ints:
        return _sweep(mdp, reward, 1, graph.restart, levels[1])[0]

    return _iterate(mdp, policy, evaluate, improve, look_ahead)


def _iterate(
    mdp: MDP,
    policy: Ints,
    evaluate: Callable[[Ints], Floats],
    improve: Callable[[Ints, Floats], Ints],
    look_ahead: Callable[[Floats], Ints],
) -> tuple[Floats, Ints]:
    """Improve until nothing changes. `evaluate` gives the values that rank policies, most important first."""
    levels, idle = evaluate(policy), 0
    record = levels[:2]
    for iteration in range(1, _MAX_ITERATIONS):
        if not np.isfinite(levels).all():
            return _unknown(mdp, "the values of a policy could not be computed in floating point"), policy
        better = improve(policy, levels)
        changed = better != policy
        if not changed.any() or idle == _PATIENCE:
            return levels[0], policy
        policy, levels = better, evaluate(better)
        # News travels one state an iteration. On a large problem, try two guesses of where it will lead.
        if mdp.states > DENSE and iteration >= 2 and np.isfinite(levels).all():
            if iteration.bit_count() == 1:
                worth = levels[:2][-1]
                reached = changed | (worth >= np.median(worth[changed]))
                rival = _toward(mdp, reached[:, None] & (np.arange(mdp.actions) == policy[:, None]), policy)
                policy, levels = _merge(policy, levels, rival, evaluate)
            if iteration.bit_count() <= 2 and not idle:
                policy, levels = _merge(policy, levels, look_ahead(levels), evaluate)
        rose = levels[:2] - record > _NOISE * np.abs(levels[:2]).max(axis=1, keepdims=True)
        idle = 0 if rose.any() else idle + 1
        record = levels[:2] if rose[0].any() else np.maximum(record, levels[:2])
    return _unknown(mdp, f"policy iteration did not settle in {_MAX_ITERATIONS:,} steps"), policy


def _merge(policy: Ints, levels: Floats, rival: Ints, evaluate: Callable[[Ints], Floats]) -> tuple[Ints, Floats]:
    """Follow `rival` from the states where it does better, if that makes no state worse."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SadslWarning)
        values = evaluate(rival)
        difference = _compare(values, levels, _NOISE)
        if (difference < 0).any() and (difference > 0).any():
            rival = np.where(_compare(values, levels) > 0, rival, policy)
            values = evaluate(rival)
            difference = _compare(values, levels, _NOISE)
    if np.isfinite(values).all() and (difference >= 0).all() and (_compare(values, levels) > 0).any():
        return rival, values
    return policy, levels


def _compare(new: Floats, old: Floats, slack: float = 0) -> Floats:
    """For each state, the first difference between its levels that matters."""
    last = min(len(old), 2) - 1
    lead, difference = new[0] - old[0], new[last] - old[last]
    difference[np.abs(difference) <= slack * np.abs(old[last]).max()] = 0
    return np.asarray(np.where(np.abs(lead) > _NOISE * np.abs(old[0]).max(), lead, difference))


def _soft_optimal(mdp: MDP, reward: Floats, gamma: float | None, entropy: float) -> tuple[Floats, Floats]:
    logits, values, previous = np.where(mdp.legal, 0, -np.inf), np.full(mdp.states, np.inf), np.inf
    for _ in range(_MAX_ITERATIONS):
        log_policy = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
        policy = np.exp(log_policy) + _ALMOST_NEVER * mdp.legal * (gamma is None)
        paid = (policy * (reward - entropy * np.where(policy > 0, log_policy, 0))).sum(axis=1)[None]
        chain, old = (mdp.graph, (policy.ravel()[mdp.pair] * mdp.probability)[None]), values
        if gamma is None:
            result, values = limit(*chain, paid, False)[0], deviation(*chain, paid, False)[0]
            q = reward + _mean(mdp, np.append(values, mdp.start @ values)[mdp.graph.target])
            # Where a move changes the gain, the bias does not rank the actions.
            moved = np.append(result, mdp.start @ result)[mdp.graph.target] - result[mdp.graph.source]
            if not np.abs(moved).max() <= 100 * _NOISE * np.abs(paid).max():
                return _unknown(mdp, "a soft optimal gain needs states that can all reach each other"), policy
        else:
            result = values = discounted(*chain, np.array([float(gamma)]), paid, False)[0]
            q = _backup(mdp, reward, gamma, values)
        known = np.isfinite(values)
        change, scale = (np.abs(x).max(initial=0) for x in (values[known] - old[known], values[known]))
        if change <= _ROUNDING * scale or previous <= change <= 10 * _NOISE * scale:
            return result, policy
        previous = change
        q = np.where(mdp.legal, q, -np.inf)
        with np.errstate(over="ignore", invalid="ignore"):
            improved = (q - q.max(axis=1, keepdims=True)) / entropy
        logits = np.where(np.isnan(improved).any(axis=1, keepdims=True), logits, improved)
    return _unknown(mdp, f"soft policy iteration did not settle in {_MAX_ITERATIONS:,} steps"), policy


def _sweep(
    mdp: MDP, reward: Floats, gamma: float, restart: Floats | None, values: Floats
) -> tuple[Ints, Floats, float | None]:
    """Modified policy iteration: a good policy and rough values, cheaply.

    If a Bellman backup raises all the values by one amount, that comes third. The policy is then optimal.
    """
    from scipy.sparse import csr_array

    edges = gamma * mdp.probability, mdp.graph.target.astype(np.int32), mdp.first.astype(np.int32)
    moves = csr_array(edges, shape=(mdp.states * mdp.actions, mdp.states + 1))
    paid, first = np.where(mdp.legal, reward, -np.inf).ravel(), np.arange(mdp.states) * mdp.actions
    endless = restart is not None or not mdp.done.any()
    values = np.append(values, 0.0)

    def advance(change: Floats) -> None:
        change *= 0.97  # a shortened step settles on periodic chains too
        values[:-1] += change
        if restart is not None:
            values[-1] = (restart * values[:-1]).sum()

    advance(np.zeros(mdp.states))
    policy = np.full(mdp.states, -1)
    for _ in range(_ROUNDS):
        q = moves @ values + paid
        before, policy = policy, q.reshape(mdp.states, mdp.actions).argmax(axis=1)
        if not endless and (policy == before).all():
            break
        change = q[first + policy] - values[:-1]
        low, high = float(change.min()), float(change.max())
        if endless and high - low <= 10 * _ROUNDING * max(abs(low), abs(high)):
            return policy, values[:-1], (low + high) / 2
        followed, earned = moves[first + policy], paid[first + policy]
        for _ in range(10):
            advance(followed @ values + earned - values[:-1])
        if endless:
            values -= values[0]
    return policy, values[:-1], None


def _toward(mdp: MDP, goals: Bools, policy: Ints) -> Ints:
    """The policy that takes the pairs `goals` and otherwise heads for them; `policy` where it cannot."""
    from scipy.sparse import csr_array

    # Pairs are nodes too, after the states; the edges point backwards, and are long where they are unlikely.
    pairs, live = np.flatnonzero(mdp.legal), ~mdp.done
    heads = np.concatenate([mdp.successor[live], mdp.states + pairs]).astype(np.int32)
    tails = np.concatenate([mdp.states + mdp.pair[live], pairs // mdp.actions]).astype(np.int32)
    chance: Any = csr_array(
        (np.append(mdp.probability[live], np.ones(len(pairs))), (heads, tails)), shape=(mdp.states + goals.size,) * 2
    )
    chance.data = 1 / np.maximum(chance.data, 1e-100)
    far = distances(chance, mdp.states + np.flatnonzero(goals))[mdp.states :].reshape(goals.shape)
    return np.where(np.isfinite(far).any(axis=1), far.argmin(axis=1), policy)


def _mean(mdp: MDP, by_outcome: Floats) -> Floats:
    total = np.bincount(mdp.pair, mdp.probability * by_outcome, mdp.states * mdp.actions)
    return np.asarray(total, np.float64).reshape(mdp.states, mdp.actions)


def _backup(mdp: MDP, reward: Floats, gamma: float, values: Floats) -> Floats:
    return reward + gamma * _mean(mdp, np.append(values, 0.0)[mdp.graph.target])


def _greedy(mdp: MDP, q: Floats) -> Ints:
    return np.asarray(np.where(mdp.legal, q, -np.inf).argmax(axis=1))


def _chosen(table: Floats, policy: Ints) -> Floats:
    return table[np.arange(len(policy)), policy]


def _weights(mdp: MDP, policy: Ints) -> Floats:
    return np.asarray(mdp.probability * (np.arange(mdp.actions) == policy[:, None]).ravel()[mdp.pair])


def _unknown(mdp: MDP, reason: str) -> Floats:
    warn(f"{reason}, so the result is NaN")
    return np.full(mdp.states, np.nan)
