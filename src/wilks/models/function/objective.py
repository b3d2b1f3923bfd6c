"""`NumericalObjective`: one group's function as an objective, with finite-difference derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from wilks.models.function.bfgs import BfgsEvaluator, Iterate
from wilks.models.function.finite_differences import FiniteDifferences, Floats
from wilks.models.parametrization import ParameterSpace
from wilks.numerics.arrays import Array, lazy_property
from wilks.optimize.objective import ObjectiveEvaluation
from wilks.symbolic.callables import ElementwiseFunction
from wilks.symbolic.emit import compile_expressions
from wilks.symbolic.kernels import Kernel

_MAX_LINK_DIFFERENCE_STEP = 2.0**-4
"""On a log or logit link, so that a difference stays local where the likelihood is flat."""


@dataclass
class SequentialObjective:
    """The objective that calls `evaluate_scalar` at each point in turn."""

    evaluate_scalar: Callable[[Floats], Floats]
    max_step: Array

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        size, outputs = len(point), list(map(self.evaluate_scalar, point.T.tolist()))
        return ObjectiveEvaluation(np.array(outputs).reshape(-1, 1 + size + size * size).T, size)


class NumericalObjective:
    """`function` of every parameter of `space`, in steps from `reference_values`.

    Differences are taken along the columns of `axes`, by default the coordinates. `curvatures` estimates the second
    derivatives along them at the reference values.
    """

    def __init__(
        self,
        space: ParameterSpace,
        function: Callable[..., Any],
        reference_values: Array,
        curvatures: Floats = (),
        axes: Array | None = None,
    ) -> None:
        self.space, self.function, self.reference_values = space, function, reference_values
        self.curvatures, self.axes = curvatures, axes
        self.inverse_axes = None if axes is None else np.linalg.inv(axes)

    def to_axis_coordinates(self, point: Array) -> Array:
        """Return `point` in the basis `axes`."""
        return point if self.inverse_axes is None else self.inverse_axes.dot(point)

    @lazy_property
    def compute_loglik(self) -> Callable[[Floats], float]:
        """The function of the coordinates, with NaN outside its domain."""
        function = ElementwiseFunction(self.function, is_vectorized=False).evaluate_element
        # As NumPy floats, the parameters give NaN for a power of a negative base, where Python's would give a complex.
        return partial(_compute_loglik, function, _compile_parameter_kernel(self.space), list(self.reference_values))

    @lazy_property
    def finite_differences(self) -> FiniteDifferences:
        """The derivatives along `axes`."""
        loglik, axes = self.compute_loglik, self.axes
        by_name = dict(zip(self.space.ranges, self.reference_values.tolist(), strict=True))
        has_link = {name: link.link != "identity" for name, link in self.space.links.items()}
        magnitudes = [1.0 if is_linked else abs(by_name[name]) for name, is_linked in has_link.items()]
        max_steps = [_MAX_LINK_DIFFERENCE_STEP if is_linked else math.inf for is_linked in has_link.values()]
        if axes is None or self.inverse_axes is None:
            return FiniteDifferences(loglik, magnitudes, max_steps, self.curvatures)
        magnitudes = np.abs(self.inverse_axes).dot(magnitudes).tolist()
        max_steps = (max_steps / np.abs(axes.T)).min(1).tolist()
        return FiniteDifferences(lambda point: loglik(axes.dot(point).tolist()), magnitudes, max_steps, self.curvatures)

    def _build_objective(self, evaluate: Callable[[Floats], Floats]) -> SequentialObjective:
        """Return the objective in the coordinates, given its derivatives along `axes`."""
        if self.inverse_axes is not None:
            evaluate = partial(_evaluate_in_basis, evaluate, self.inverse_axes)
        return SequentialObjective(evaluate, self.space.max_step)

    @property
    def evaluate_scalar(self) -> Callable[[Floats], Floats]:
        """The packed value, score and information, by central differences."""
        return self._build_objective(self.finite_differences).evaluate_scalar

    def build_quasi_newton_objective(self) -> SequentialObjective:
        """Return a cheaper objective for one maximization from 0, whose information is a BFGS approximation."""
        return self._build_objective(BfgsEvaluator(self.finite_differences))

    def build_profile_objective(self, argmax: Array, loglik: float, covariance: Array) -> SequentialObjective:
        """Return a BFGS objective for constrained maximizations around `argmax`."""
        information = np.linalg.inv(self.to_axis_coordinates(self.to_axis_coordinates(covariance).T))
        iterate = Iterate(self.to_axis_coordinates(argmax).tolist(), loglik, [0.0] * len(argmax), information.tolist())
        return self._build_objective(BfgsEvaluator(self.finite_differences, iterate))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return NumericalObjective, (self.space, self.function, self.reference_values, self.curvatures, self.axes)


@lru_cache(maxsize=64)
def _compile_parameter_kernel(space: ParameterSpace) -> Kernel:
    expressions = tuple(space.working_expressions.values())
    return compile_expressions(expressions, space.reference_symbols, space.step_symbols, is_scalar=True)


def _compute_loglik(function: Callable[..., float], kernel: Kernel, reference_values: Floats, point: Floats) -> float:
    try:
        return function(*kernel(reference_values, point)) if math.isfinite(sum(point)) else math.nan
    except OverflowError:
        return math.nan


def _evaluate_in_basis(evaluate: Callable[[Floats], Floats], inverse_axes: Array, point: Floats) -> list[float]:
    """Convert packed derivatives along the axes to those in the coordinates."""
    value, *derivatives = evaluate(inverse_axes.dot(point).tolist())
    information = inverse_axes.T @ np.reshape(derivatives[len(point) :], inverse_axes.shape) @ inverse_axes
    return [value, *inverse_axes.T.dot(derivatives[: len(point)]).tolist(), *information.ravel().tolist()]
