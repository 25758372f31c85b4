"""Usage: python -m benchmarks [NAME..]

Each line is a ratio of two things that were timed side by side. Needs `pip install ".[bench]"`.
"""

import operator
import subprocess
import sys

from benchmarks import compiling, kernels, processes

RATIOS = [
    *(kernels.paper_a, kernels.array_libraries, kernels.natural_actor_critic, kernels.q_learning, kernels.td_lambda),
    *(kernels.network, kernels.sweep, kernels.garnet, processes.threads, processes.start_up, processes.memory),
    compiling.compiling,
]
# Each has a process to itself, since they measure memory.
SCRIPTS = ["operators", "importing", "study"]

known = {benchmark.__name__: benchmark for benchmark in RATIOS} | dict.fromkeys(SCRIPTS)
if not known.keys() >= set(sys.argv[1:]):
    sys.exit(f"the benchmarks are: {', '.join(known)}")
for name in sys.argv[1:] or known:
    if name in SCRIPTS:
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False)
        continue
    for what, ratio, target, detail in known[name]():
        met = not target or {">=": operator.ge, "<=": operator.le}[target[0]](ratio, target[1])
        aim = f"{target[0]} {target[1]}{'' if met else ' MISSED'}" if target else ""
        print(f"{what:58}{ratio:7.2f}  {aim:15}{detail}", flush=True)
