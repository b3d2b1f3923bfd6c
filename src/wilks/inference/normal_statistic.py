"""`NormalStatisticMethod`: the intervals and tests of a statistic that is standard normal at the true value."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from wilks.inference.method_base import InferenceMethod
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity, compute_estimate_and_error, compute_estimates_and_errors
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array, Numeric, any_true
from wilks.optimize.diagnosis import Status

_MAX_CONTAINED_BIAS = 3.0
"""In standard errors. Incidental parameters can bias an estimate by more, so that the data reject it decisively."""


class NormalStatisticMethod(InferenceMethod):
    """Inverts a statistic that decreases with the tested value. A two-sided interval is extended to the estimate."""

    is_zero_at_estimate = False
    """Whether the statistic has no correction for bias, so that every two-sided interval contains the estimate."""

    @abstractmethod
    def find_limits(self, solution: Solution, quantities: Sequence[Quantity], critical_values: Array) -> Array:
        """Return where the statistic equals `critical_values`, broadcast to (quantities, 2, groups)."""

    @abstractmethod
    def compute_statistics(self, solution: Solution, quantities: Sequence[Quantity], value: Numeric) -> Array:
        """Return the statistics, (quantities, groups), with each quantity in turn constrained to `value`."""

    def compute_statistic(self, solution: Solution, quantity: Quantity, value: Numeric) -> Array:
        """Return the statistic in each group, with `quantity` constrained to `value`."""
        statistic: Array = self.compute_statistics(solution, [quantity], value)[0]
        return statistic

    def compute_limits(self, solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Array:
        z = request.normal_critical_value
        limits = self.find_limits(solution, quantities, np.array([[z], [-z]]))
        if request.side == "both" and not self.is_zero_at_estimate:
            estimates = compute_estimates_and_errors(solution, quantities)[0]
            lower, upper = limits[:, 0], limits[:, 1]
            if any_true(is_extended := (lower > estimates) | (upper < estimates)):
                for index in np.flatnonzero(is_extended.any(1)).tolist():
                    is_extended[index] = self._exclude_biased_estimates(solution, quantities[index], is_extended[index])
                np.minimum(lower, estimates, out=lower, where=is_extended)
                np.maximum(upper, estimates, out=upper, where=is_extended)
        return limits

    def compute_test(self, solution: Solution, quantity: Quantity, value: Numeric, request: InferenceOptions) -> Array:
        results: Array = self.compute_tests(solution, [quantity], value, request)[0]
        return results

    def compute_tests(
        self, solution: Solution, quantities: Sequence[Quantity], value: Numeric, request: InferenceOptions
    ) -> Array:
        statistics = self.compute_statistics(solution, quantities, value)
        if any_true(is_infinite := np.isinf(statistics)):  # A path ends just short of an estimate on a boundary.
            estimates = compute_estimates_and_errors(solution, quantities)[0]
            statistics[is_infinite & (estimates == value)] = 0.0
        results = request.compute_normal_test(statistics)
        if request.side == "both":
            estimates = compute_estimates_and_errors(solution, quantities)[0]
            is_extended = (np.sign(results[0]) * (estimates - value) < 0) | (estimates == value)
            for index in np.flatnonzero(is_extended.any(1)).tolist():
                results[1, index, self._exclude_biased_estimates(solution, quantities[index], is_extended[index])] = 1.0
        return results.swapaxes(0, 1)

    def _exclude_biased_estimates(self, solution: Solution, quantity: Quantity, is_selected: Array) -> Array:
        """Return the selected groups whose two-sided intervals are extended to contain the estimate.

        r* is not 0 at the estimate, so at a low level or on a flat likelihood both crossings can be on one side of it.
        """
        is_extended = is_selected.copy()
        groups = np.flatnonzero(is_selected & (solution.status <= Status.BOUNDARY))
        if len(groups) and not self.is_zero_at_estimate:
            subset = solution.select_groups(groups)
            bias = np.abs(self.compute_statistic(subset, quantity, compute_estimate_and_error(subset, quantity)[0]))
            is_extended[groups] = ~(np.isfinite(bias) & (bias > _MAX_CONTAINED_BIAS))
        return is_extended
