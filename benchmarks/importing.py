"""Load and solve a list of a million transitions, beside the time that pandas takes only to read it.

Usage: python benchmarks/importing.py
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

from sadsl.envs.control import solve
from sadsl.envs.registry import build_environment

STATES, ACTIONS, BRANCHING, REPEATS = 50_000, 4, 5, 5
TIME_TARGET, MEMORY_TARGET = 5, 1e9


def write(path):
    mdp = build_environment("garnet", [STATES, ACTIONS, BRANCHING], {}, None)
    columns = {"state": mdp.pair // ACTIONS, "action": mdp.pair % ACTIONS, "next_state": mdp.successor}
    pd.DataFrame(columns | {"probability": mdp.probability, "reward": mdp.reward}).to_csv(path, index=False)


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "million.csv")
        # Another process writes the file, so that the peak memory here is that of reading and solving.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(write, path).result()
        times = []
        for _ in range(REPEATS):
            baseline = timed(pd.read_csv, path)[0]
            loading, mdp = timed(build_environment, "file", [str(path)], {}, lambda name: Path(name).read_bytes())
            times.append((baseline, loading, timed(solve, mdp)[0]))
    baseline, loading, solving = map(min, zip(*times, strict=True))
    ratio = (loading + solving) / baseline
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{len(mdp.successor):,} transitions, best of {REPEATS}")
    print(f"pandas reads in {baseline:.2f} s; sadsl loads in {loading:.2f} s and solves in {solving:.2f} s")
    print(
        f"ratio {ratio:.1f} (target {TIME_TARGET}); peak memory {peak / 1e6:.0f} MB (target {MEMORY_TARGET / 1e6:.0f})"
    )
    return 0 if ratio <= TIME_TARGET and peak < MEMORY_TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
