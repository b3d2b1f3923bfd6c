"""Memoization of results that depend on a family and its fixed parameters."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, TypeVar, cast

from wilks.families.density import Density

_Function = TypeVar("_Function", bound=Callable[..., Any])


def cache_per_family(function: _Function) -> _Function:
    """Cache a function of a family and further hashable arguments, for as long as the family exists."""

    @wraps(function)
    def call_cached(family: Density, *arguments: Hashable) -> Any:
        key = (function, arguments, *family.fixed_parameters.items())
        return family.get_cached(key, lambda: function(family, *arguments))

    return cast(_Function, call_cached)
