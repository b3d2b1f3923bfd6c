"""`InferenceMethod`, the interface of an interval method, and the conditions that several methods share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from wilks.errors import DataError, NonRegularError, WilksError
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity, compute_estimates_and_errors, depends_on_nonregular_parameter
from wilks.models.capabilities import describe_requirement
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array, Numeric
from wilks.optimize.diagnosis import Status


def extend_to_estimates(solution: Solution, quantities: Sequence[Quantity], limits: Array) -> None:
    """Widen two-sided `limits`, (quantities, 2, groups), in place to contain the estimates of `solution`."""
    estimates = compute_estimates_and_errors(solution, quantities)[0]
    np.copyto(limits[:, 0], estimates, where=estimates < limits[:, 0])
    np.copyto(limits[:, 1], estimates, where=estimates > limits[:, 1])


class InferenceMethod(ABC):
    """Confidence limits and the test that they invert. By default it requires a regular, correctly specified model."""

    name: str
    """The value of `method=` that requests it, and of `interval.method`."""

    def find_obstacle(self, solution: Solution, quantity: Quantity) -> WilksError | None:
        """Return the error that says why the method does not apply to `quantity` in any group, or None."""
        return self.find_sandwich_obstacle(solution) or self.find_regularity_obstacle(solution, quantity)

    def find_valid_groups(self, solution: Solution, quantities: Sequence[Quantity]) -> Numeric:
        """Return where the method is valid if it has no obstacle: a bool, or a mask over (quantities, groups)."""
        if not solution.nonregular_parameters:
            return True
        is_nonregular = np.array([depends_on_nonregular_parameter(solution, quantity) for quantity in quantities])
        return ~(is_nonregular[:, None] & (solution.status == Status.NON_REGULAR))

    @abstractmethod
    def compute_limits(self, solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Array:
        """Return the lower and upper limits, (quantities, 2, groups), or NaN. A one-sided request uses one of them."""

    @abstractmethod
    def compute_test(self, solution: Solution, quantity: Quantity, value: Numeric, request: InferenceOptions) -> Array:
        """Return the statistic and the p-value, (2, groups), for the null hypothesis that `quantity` is `value`."""

    def compute_tests(
        self, solution: Solution, quantities: Sequence[Quantity], value: Numeric, request: InferenceOptions
    ) -> Array:
        """Return `compute_test` of each quantity: (quantities, 2, groups). A method may override it to share work."""
        return np.array([self.compute_test(solution, quantity, value, request) for quantity in quantities])

    def find_capability_obstacle(self, solution: Solution, capability: Any) -> WilksError | None:
        """Return an error unless the model has `capability`, a class from `wilks.models.capabilities`."""
        if isinstance(solution.model, capability):
            return None
        return DataError(f'method="{self.name}" {describe_requirement(solution.model, capability)}')

    def find_sandwich_obstacle(self, solution: Solution) -> WilksError | None:
        """Return an error if the fit has a sandwich covariance."""
        if solution.df is None:
            return None
        return NonRegularError(
            f'method="{self.name}" assumes a correctly specified likelihood and is not valid with a sandwich '
            'covariance. Use method="auto" or method="wald".'
        )

    def find_regularity_obstacle(self, solution: Solution, quantity: Quantity) -> WilksError | None:
        """Return an error if the fit has one group, and `quantity` depends on a non-regular parameter."""
        if not solution.nonregular_parameters or len(solution.status) > 1 or solution.status[0] != Status.NON_REGULAR:
            return None
        if not depends_on_nonregular_parameter(solution, quantity):
            return None
        return NonRegularError(
            f'method="{self.name}" is not valid, since the model is not regular in '
            f'{" and ".join(sorted(solution.nonregular_parameters))}. {" ".join(solution.notes)} Use method="auto".'
        )
