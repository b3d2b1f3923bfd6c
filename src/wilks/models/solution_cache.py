"""Memoization of a summary of the data for the lifetime of a solution."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

_SolutionT = TypeVar("_SolutionT")
_ResultT = TypeVar("_ResultT")


def cache_by_solution(function: Callable[[_SolutionT], _ResultT]) -> Callable[[_SolutionT], _ResultT]:
    """Compute `function` once for each solution. The result must not refer to the solution, which would then leak."""
    results: WeakKeyDictionary[_SolutionT, _ResultT] = WeakKeyDictionary()

    @wraps(function)
    def get_result(solution: _SolutionT) -> _ResultT:
        if (result := results.get(solution)) is None:
            result = results[solution] = function(solution)
        return result

    return get_result
