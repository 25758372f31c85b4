"""A small language for stochastic-approximation algorithms."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sadsl.api import load as load
    from sadsl.api import parse as parse
    from sadsl.api import plot as plot
    from sadsl.api import resume as resume
    from sadsl.api import run as run
    from sadsl.api import summary as summary
    from sadsl.diagnostics import Error as Error
    from sadsl.diagnostics import SadslWarning as SadslWarning
    from sadsl.envs.mdp import MDP as MDP

# Each public name and its module, which is imported on first use. Type checkers read the imports above.
_EXPORTS = {
    "Error": "sadsl.diagnostics",
    "MDP": "sadsl.envs.mdp",
    "SadslWarning": "sadsl.diagnostics",
    "load": "sadsl.api",
    "parse": "sadsl.api",
    "plot": "sadsl.api",
    "resume": "sadsl.api",
    "run": "sadsl.api",
    "summary": "sadsl.api",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("sadsl")
    if name not in _EXPORTS:
        raise AttributeError(f"module 'sadsl' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
