"""The number types that Newton's iteration runs on: NumPy arrays for a batch, Python floats for one small problem.

A backend makes no decision. It evaluates the objective and the Newton step, and converts to and from arrays.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Protocol

import numpy as np

from wilks.numerics.arrays import Array, Numeric, all_true
from wilks.numerics.linalg import compute_newton_step, dot, get_lapack
from wilks.numerics.scalarize import MAX_SCALAR_DIMENSION, compile_scalar_kernel
from wilks.optimize.objective import Objective, ObjectiveEvaluation, ScalarObjective


class Backend(Protocol):
    """Operations on vectors of coordinates, and on evaluations in the layout of `ObjectiveEvaluation.packed`."""

    def evaluate(self, point: Numeric, groups: Array) -> Numeric: ...
    def compute_step(self, packed: Numeric) -> tuple[Numeric, Numeric, Numeric]: ...
    def add(self, point: Numeric, step: Numeric, /) -> Numeric: ...
    def all_true(self, condition: Numeric, /) -> bool: ...
    def get_value(self, packed: Numeric) -> Numeric:
        """Return the objective's value, or NaN where it or a derivative is not finite."""

    def to_array(self, values: Numeric) -> Array: ...
    def from_array(self, array: Array) -> Numeric: ...


def select_backend(objective: Objective, start: Array) -> Backend:
    """Return the scalar backend if `start` is one point and `objective` can be evaluated on floats."""
    evaluate_scalar = getattr(objective, "evaluate_scalar", None) if start.shape[1] == 1 and len(start) else None
    return ScalarBackend(objective, evaluate_scalar) if evaluate_scalar else _ArrayBackend(objective)


def _compute_step(packed: Array, max_step: Array) -> tuple[Array, Array, Array]:
    """Return the Newton decrement, the squared length of the step in units of `max_step`, and the step."""
    evaluation = ObjectiveEvaluation(packed, len(max_step))
    step, decrement = compute_newton_step(evaluation.information, evaluation.score)
    relative_step = step / max_step
    return decrement, dot(relative_step, relative_step), step


class _ArrayBackend:
    """A batch of problems, on the last axis."""

    add, all_true = staticmethod(np.add), staticmethod(all_true)

    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    def evaluate(self, point: Array, groups: Array) -> Array:
        return self.objective(point, groups).packed

    def compute_step(self, packed: Array) -> tuple[Array, Array, Array]:
        return _compute_step(packed, self.objective.max_step)

    def get_value(self, packed: Array) -> Array:
        return (
            packed[0] if all_true(is_finite := np.isfinite(packed)) else np.where(is_finite.all(0), packed[0], np.nan)
        )

    def to_array(self, values: Array) -> Array:
        return values

    from_array = to_array


class ScalarBackend:
    """One problem, whose vectors are sequences of floats. Where floats raise and arrays give NaN, it uses arrays."""

    all_true = staticmethod(bool)

    def __init__(self, objective: Objective, evaluate_scalar: ScalarObjective) -> None:
        self.objective, self.evaluate_scalar = objective, evaluate_scalar
        self.max_step = objective.max_step.ravel().tolist()
        self.step_kernel = _get_step_kernel(len(self.max_step))

    def evaluate(self, point: list[float], groups: Array) -> Sequence[float]:
        try:
            return self.evaluate_scalar(point)
        except (ArithmeticError, ValueError):
            return self.from_array(self.objective(self.to_array(point), groups).packed)

    def compute_step(self, packed: Sequence[float]) -> tuple[float, float, list[float]]:
        try:
            decrement, squared_length, *step = self.step_kernel(packed, self.max_step)
        except (ArithmeticError, ValueError):
            return math.nan, math.nan, [math.nan] * len(self.max_step)
        return decrement, squared_length, step

    def add(self, point: list[float], step: list[float]) -> list[float]:
        return [*map(operator.add, point, step)]

    def get_value(self, packed: Numeric) -> float:
        total = packed.dot(packed) if type(packed) is np.ndarray else sum(packed)
        return float(packed[0]) if math.isfinite(total) else math.nan

    def to_array(self, values: Numeric) -> Array:
        return np.array(values)[..., None]

    def from_array(self, array: Array) -> Numeric:
        return array[..., 0].tolist()


def _compute_step_by_cholesky(packed: Sequence[float], max_step: list[float]) -> list[float]:
    """Return `_compute_step` as a flat list, for more coordinates than straight-line code suits."""
    size, entries = len(max_step), np.asarray(packed)
    _, step, failed = get_lapack().dposv(entries[1 + size :].reshape(size, size).T, score := entries[1 : 1 + size])
    if failed:
        raise ValueError("The information is not positive definite.")
    steps = step.tolist()
    return [float(step.dot(score)), math.hypot(*map(operator.truediv, steps, max_step)) ** 2, *steps]


@cache
def _get_step_kernel(size: int) -> Callable[..., Sequence[float]]:
    if size > MAX_SCALAR_DIMENSION:
        return _compute_step_by_cholesky
    return compile_scalar_kernel(_compute_step, (1 + size + size * size, 1), (size, 1))
