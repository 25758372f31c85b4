"""Counter-based random numbers.

Each (seed, run, stream name) keys a SplitMix64 sequence (Steele, Lea and Flood, 2014), and entry `e` of a draw of `n`
entries at step `t` takes its output number `t * n + e`. A run therefore depends on nothing beside it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sadsl.ir.nodes import Floats

Words = NDArray[np.uint64]

INCREMENT = 0x9E3779B97F4A7C15
ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
LAST_SHIFT = 31


def splitmix(key: Words, position: Words) -> Words:
    word = key + (position + np.uint64(1)) * np.uint64(INCREMENT)
    for shift, multiplier in ROUNDS:
        word = (word ^ (word >> np.uint64(shift))) * np.uint64(multiplier)
    return word ^ (word >> np.uint64(LAST_SHIFT))


def stream_keys(seed: int, runs: Sequence[int], name: str) -> Words:
    digest = hashlib.blake2b(f"{seed} {name}".encode(), digest_size=8).digest()
    return splitmix(np.frombuffer(digest, "<u8"), np.asarray(runs, dtype=np.uint64))


def uniform(key: Words, position: Words) -> Floats:
    """The top 52 bits, as the midpoint of their cell, so never 0 or 1."""
    return ((splitmix(key, position) >> np.uint64(12)).astype(np.float64) + 0.5) * 2.0**-52
