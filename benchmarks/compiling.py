"""Compile time against the size of a spec."""

import os
import re
import subprocess
import sys
import tempfile
import time
from unittest import mock

from benchmarks.kernels import RUNS, with_sadsl


def copies(text, count):
    """Independent copies of a spec in one file, each with its own names."""
    text = re.sub(r"^(use|run) .*|#.*", "", text, flags=re.MULTILINE)
    names = re.findall(r"^(?:param|axis|schedule|var|let|draw|projection|track) (\w+)", text, re.MULTILINE)
    return "\n".join(re.sub(rf"\b({'|'.join(names)})\b", rf"\1_{k}", text) for k in range(count))


def from_text_to_first_step(text, runs):
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, SADSL_CACHE=folder):
        began = time.process_time()
        with_sadsl(text, 1)(runs)
        return time.process_time() - began


def compiling():
    largest = subprocess.check_output([sys.executable, "-m", "sadsl", "show", "compatible_ac_acrobot"], text=True)
    with_sadsl("offpac_kl", 1)(1)  # loads the grammar and LLVM
    for runs in (RUNS, 1):
        one, ten = (from_text_to_first_step(copies(largest, count), runs) for count in (1, 10))
        what = f"compiling ten times the largest spec, {runs} run{'s' * (runs > 1)}"
        yield what, ten / one, None, f"{ten:.1f} s against {one:.1f} s"
