"""Environments that users bring: tables in a spec, Gymnasium, and files."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sadsl.diagnostics import Error, warn
from sadsl.envs.cassandra import read_cassandra
from sadsl.envs.mdp import GAMMA, MDP
from sadsl.envs.tables import MAX_BYTES, read_arrays
from sadsl.envs.transition_list import COLUMNS, read_transitions

_SYNONYMS = {"q": "p", "beta": "gamma", "discount": "gamma"}  # QuantEcon's and pymdptoolbox's names


def mdp(
    P: np.ndarray,
    R: np.ndarray | float,
    start: np.ndarray | float | None = None,
    gamma: float = GAMMA,
    done: np.ndarray | float | None = None,
    legal: np.ndarray | None = None,
    X: np.ndarray | None = None,
) -> MDP:
    """Tables written in the spec: P[S, A, S], and R over [S, A] or [S, A, S]."""
    return MDP.from_arrays(P, R, "SAS", gamma, start, done, legal, X)


def gym(name: str = "FrozenLake-v1", gamma: float = GAMMA, **options: Any) -> MDP:
    """The transition table of a Gymnasium toy-text environment."""
    try:
        import gymnasium
    except ImportError:
        raise Error("`gym` needs Gymnasium", hint="install it with: pip install 'sadsl[gym]'") from None
    if ":" in name:
        raise Error(f"`{name}` would import a Python module", hint="register the environment in a file for `use`")
    options = {key: int(v) if isinstance(v, float) and v.is_integer() else v for key, v in options.items()}
    if isinstance(options.get("desc"), str):
        options["desc"] = options["desc"].split("/")
    if options.get("fickle_passenger") or "max_episode_steps" in options:
        raise Error(f"the transition table of `{name}` has no time limit and no fickle passenger")
    try:
        env: Any = gymnasium.make(name, **options).unwrapped
    except Exception as error:  # an environment's constructor may raise anything
        raise Error(f"Gymnasium cannot make `{name}`: {type(error).__name__}: {error}") from None
    env.close()
    if not (hasattr(env, "P") and hasattr(env, "initial_state_distrib")):
        raise Error(f"`{name}` has no transition table", hint="FrozenLake, CliffWalking and Taxi have one")
    rows = [(s, a, to, p, r, done) for s in env.P for a in env.P[s] for p, to, r, done in env.P[s][a]]
    return MDP.from_outcomes(*np.array(rows, float).T, gamma=gamma, start=env.initial_state_distrib)


def file(
    path: str,
    gamma: float | None = None,
    start: np.ndarray | float | str | None = None,
    layout: str | None = None,
    *,
    read: Callable[[str], bytes],
) -> MDP:
    """A transition list, a Cassandra .mdp file or .npz arrays."""
    data, suffix = read(path), path.rpartition(".")[2].lower()
    if len(data) > MAX_BYTES:
        raise Error(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
    if suffix == "npz":
        return _read_npz(path, read_arrays(path, data), gamma, start, layout)
    if layout is not None:
        raise Error("`layout` is for .npz files only")
    if suffix in ("mdp", "pomdp"):
        return read_cassandra(path, data, gamma, start)
    if suffix in ("xlsx", "xls", "ods", "npy", "mat", "json", "gz", "zip"):
        raise Error(f"{path}: a .{suffix} file cannot be read as an MDP", hint="save it as .csv, .mdp or .npz")
    return read_transitions(path, data, GAMMA if gamma is None else gamma, start)


def _read_npz(path: str, stored: dict[str, Any], gamma: float | None, start: Any, layout: str | None) -> MDP:
    arrays = {_SYNONYMS.get(key.lower(), key.lower()): value for key, value in stored.items()}
    if len(arrays) < len(stored):
        raise Error(f"{path} has two arrays for one purpose among {', '.join(stored)}")
    for key, value in (("gamma", gamma), ("start", start), ("layout", layout)):
        if value is not None:
            arrays[key] = value
    shared = {
        "gamma": np.squeeze(arrays.pop("gamma", GAMMA)),
        "start": arrays.pop("start", None),
        "features": arrays.pop("x", None),
    }
    try:
        if {"p", "r"} <= set(arrays):
            order = str(np.squeeze(arrays.pop("layout")).astype(str)).upper() if "layout" in arrays else None
            masks = {key: arrays.pop(key, None) for key in ("done", "legal")}
            result = MDP.from_arrays(arrays.pop("p"), arrays.pop("r"), order, **masks, **shared)
        elif set(COLUMNS[:5]) <= set(arrays):
            result = MDP.from_outcomes(*(arrays.pop(key, 0) for key in COLUMNS), **shared)
        else:
            hint = "save them with numpy.savez(path, P=P, R=R)"
            raise Error(f"expected arrays named P and R, but found {', '.join(stored) or 'none'}", hint=hint)
    except Error as error:
        raise Error(f"{path}: {error.diagnostics[0].message}", hint=error.diagnostics[0].hint) from None
    for key in arrays:
        warn(
            f"{path}: the array `{key}` is not read",
            hint="the arrays are P, R, gamma, start, done, legal, X and layout",
        )
    return result
