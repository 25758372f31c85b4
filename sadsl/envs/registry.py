"""Environments by name, and the arguments that a spec gives them."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sadsl.diagnostics import Error, as_count, suggest
from sadsl.envs import classic, importers
from sadsl.envs.garnet import garnet
from sadsl.envs.gridworld import gridworld
from sadsl.envs.mdp import MDP

ENVIRONMENTS: dict[str, Callable[..., MDP]] = {
    build.__name__: build
    for build in (*classic.PROBLEMS, garnet, gridworld, importers.mdp, importers.gym, importers.file)
}


def build_environment(
    name: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    read: Callable[[str], bytes],
    builders: Mapping[str, Callable[..., MDP]] = ENVIRONMENTS,
) -> MDP:
    """Arguments are converted by the annotations `int`, `bool`, `float`, `str` and `ndarray`, or a union of them.

    A keyword-only parameter `read` gets the function that gives a file's bytes.
    """
    if name not in builders:
        known = f"the environments are {', '.join(sorted(builders))}"
        raise Error(f"unknown environment `{name}`", hint=suggest(name, builders) or known)
    build = builders[name]
    parameters = dict(inspect.signature(build).parameters)
    supplied = {}
    if "read" in parameters and parameters["read"].kind is inspect.Parameter.KEYWORD_ONLY:
        supplied[parameters.pop("read").name] = read
    usage = f"`{name}` takes {', '.join(parameters) or 'no arguments'}"
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in kwargs:
            if key not in parameters:
                raise Error(f"`{name}` has no argument `{key}`", hint=suggest(key, parameters) or usage)
    try:
        bound = inspect.Signature(list(parameters.values())).bind(*args, **kwargs)
    except TypeError as error:
        raise Error(f"`{name}`: {error}", hint=usage) from None
    for key, value in bound.arguments.items():
        if parameters[key].kind not in (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL):
            bound.arguments[key] = _convert(value, _kinds(build, parameters[key]), f"`{key}` of `{name}`")
    result = build(*bound.args, **(bound.kwargs | supplied))
    if not isinstance(result, MDP):
        raise Error(f"the environment `{name}` must return an MDP, not {type(result).__name__}")
    return result


def _kinds(build: Callable[..., MDP], parameter: inspect.Parameter) -> set[Any]:
    """The types that a parameter accepts, by its annotation."""
    try:
        hint = typing.get_type_hints(inspect.unwrap(build)).get(parameter.name)
    except (NameError, TypeError):
        hint = None
    if hint is None:
        return set()
    options = (hint,) if typing.get_origin(hint) is np.ndarray else typing.get_args(hint) or (hint,)
    return {typing.get_origin(option) or option for option in options}


def _convert(value: Any, kinds: set[Any], what: str) -> Any:
    words = {
        int: "a whole number",
        float: "a number",
        bool: "true or false",
        str: "text in quotes",
        np.ndarray: "a table",
    }
    expected = " or ".join(word for kind, word in words.items() if kind in kinds)
    if not expected:
        return value
    if isinstance(value, str):
        if str in kinds:
            return value
        raise Error(f"{what} must be {expected}, not text")
    if np.ndim(value):
        if np.ndarray in kinds:
            return np.asarray(value, np.float64)
        raise Error(f"{what} must be {expected}, not a table")
    if float in kinds:
        return float(value)
    if int in kinds:
        return as_count(value, what, -(2**53))
    if bool in kinds and value in (0, 1):
        return bool(value)
    raise Error(f"{what} must be {expected}, not {value:g}")
