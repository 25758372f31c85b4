"""Environments that users bring: tables in a spec, Gymnasium, and files."""

from __future__ import annotations

import numpy as np

from sadsl.envs.mdp import GAMMA, MDP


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
