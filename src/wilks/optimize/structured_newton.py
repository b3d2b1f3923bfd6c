"""Newton's method for one problem whose Hessian is never formed densely, so that the caller solves for each step."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from wilks.numerics.arrays import Array
from wilks.numerics.tolerances import LOGLIK_RELATIVE_ROUNDING, LOGLIK_ROUNDING
from wilks.optimize.newton import MAX_ITERATIONS, clip_step


class _Evaluation(Protocol):
    @property
    def point(self) -> Array: ...

    @property
    def value(self) -> float: ...


_EvaluationT = TypeVar("_EvaluationT", bound=_Evaluation)
_FactorizationT = TypeVar("_FactorizationT")


class NewtonStep(NamedTuple, Generic[_EvaluationT, _FactorizationT]):
    """The step from `evaluation`, and the factorized information that gave it."""

    evaluation: _EvaluationT
    information: _FactorizationT
    step: Array
    decrement: float
    is_damped: bool = False
    """Whether the information had to be modified to be positive definite."""


class NewtonSettings(NamedTuple):
    """When the iteration stops, and how it shortens a step."""

    tolerance: float
    stalled_decrement: float = LOGLIK_ROUNDING
    """Below this, a decrement that no longer halves is rounding error."""
    max_iterations: int = MAX_ITERATIONS
    max_trials: int = 25
    backtrack_factor: float = 0.5
    max_relative_decrease: float = LOGLIK_RELATIVE_ROUNDING
    """A step is accepted unless it lowers the value by more than `LOGLIK_ROUNDING` plus this fraction."""


def maximize_structured_objective(
    evaluate: Callable[[Array], _EvaluationT],
    compute_step: Callable[[_EvaluationT], NewtonStep[_EvaluationT, _FactorizationT] | None],
    evaluation: _EvaluationT,
    settings: NewtonSettings,
    max_step: Array | None = None,
) -> NewtonStep[_EvaluationT, _FactorizationT] | None:
    """Iterate from `evaluation`, and return the first negligible step, or None on failure."""
    previous_decrement = np.inf
    for _ in range(settings.max_iterations):
        if (result := compute_step(evaluation)) is None or not math.isfinite(decrement := result.decrement):
            break
        if decrement < settings.tolerance or previous_decrement / 2 < decrement < settings.stalled_decrement:
            return result
        step = result.step if max_step is None else clip_step(result.step[:, None], max_step)[:, 0]
        if (accepted := _search_line(evaluate, evaluation, step, settings)) is None:
            break
        evaluation, previous_decrement = accepted, decrement
    return None


def _search_line(
    evaluate: Callable[[Array], _EvaluationT], evaluation: _EvaluationT, step: Array, settings: NewtonSettings
) -> _EvaluationT | None:
    """Return the evaluation at the longest of a sequence of shrinking steps that does not lower the value."""
    min_value = evaluation.value - LOGLIK_ROUNDING - settings.max_relative_decrease * abs(evaluation.value)
    for index in range(settings.max_trials):
        if (candidate := evaluate(evaluation.point + step * settings.backtrack_factor**index)).value > min_value:
            return candidate
    return None
