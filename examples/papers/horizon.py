"""Theorems 1 and 2 of Wang, Wang, Zhou and Zou, arXiv 2406.01762: AC and NAC against the horizon T.

The step sizes depend on T, so each horizon is a run of its own. The theorems bound a mean and a minimum over the
whole run, which are computed here from the checkpoints.

Usage: python horizon.py [FIGURE [HORIZON..]]
"""

import sys

import sadsl

figure = sys.argv[1] if len(sys.argv) > 1 else "horizon.png"
horizons = [float(text) for text in sys.argv[2:]] or [1e4, 3e4, 1e5, 3e5, 1e6, 3e6, 1e7]

data = sadsl.run(["compatible_ac", "compatible_nac"], steps=horizons, seeds=32, every="log(40)")

# A plot against `steps` reads each track at the end of its run.
for name in ("gradient_sq", "critic_error", "gap"):
    data[f"mean {name}"] = (data[name].cumulative_integrate("step") / data["step"]).assign_attrs(data[name].attrs)
best = data["gap"].mean("seed", skipna=False).argmin("step")
data["least gap"] = data["gap"].isel(step=best, drop=True).broadcast_like(data["gap"])

sadsl.plot(data, ["mean gradient_sq", "mean critic_error", "mean gap", "least gap"], x="steps", loglog=True, out=figure)
