"""`Recipe`: the public call that creates an object, which is what a saved fit stores in place of the object."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

_Family = TypeVar("_Family")


class Recipe(NamedTuple):
    """The name of a public function and its keyword arguments, which share no mutable state with the caller's."""

    function: str
    arguments: Any
    """A mapping, or for a fit that does not hold its rows, a function that reads them and returns the mapping."""


def attach_recipe(family: _Family, function: str, /, **arguments: Any) -> _Family:
    """Record that `function(**arguments)` creates `family`, and return `family`."""
    vars(family)["recipe"] = Recipe(function, copy_containers(arguments))
    return family


def copy_containers(value: Any) -> Any:
    """Copy nested dicts, lists and tuples, and keep their other items."""
    if isinstance(value, Mapping):
        return {key: copy_containers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(copy_containers, value))
    return value
