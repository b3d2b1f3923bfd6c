"""The bootstrap as an `InferenceMethod`, and the conditions under which it is the default."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from wilks.errors import WilksError
from wilks.estimation.dispatch import get_estimator
from wilks.inference.large_sample import MIN_UNCALIBRATED_SAMPLE_SIZE
from wilks.inference.method_base import InferenceMethod
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity
from wilks.models.capabilities import SupportsRandomEffects, SupportsScores, SupportsSimulation
from wilks.models.solution import Solution, has_rows
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.lazy_import import LazyModule
from wilks.optimize.diagnosis import Status

if TYPE_CHECKING:
    from wilks.inference.bootstrap import inversion
else:
    inversion = LazyModule("wilks.inference.bootstrap.inversion")


class _BootstrapMethod(InferenceMethod):
    """The likelihood root, referred to its distribution in replicates of the fitted model."""

    name = "bootstrap"

    def find_obstacle(self, solution: Solution, quantity: Quantity) -> WilksError | None:
        obstacle = None if get_estimator(solution).has_own_sandwich else self.find_sandwich_obstacle(solution)
        return obstacle or self.find_capability_obstacle(solution, SupportsSimulation)

    def find_valid_groups(self, solution: Solution, quantities: Sequence[Quantity]) -> Numeric:
        return True

    def compute_limits(self, solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Array:
        return inversion.compute_limits(solution, quantities, request)

    def compute_test(self, solution: Solution, quantity: Quantity, value: Numeric, request: InferenceOptions) -> Array:
        return inversion.compute_test(solution, quantity, value, request)


BOOTSTRAP = _BootstrapMethod()


def needs_calibrated_wald(solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Numeric:
    """Return the groups with a moment estimate, whose Wald statistic is far from normal except in a large sample."""
    if not get_estimator(solution).has_own_sandwich or request.link:
        return False
    unit_counts = np.minimum(solution.model.observation_counts, np.inf if solution.df is None else solution.df + 1)
    return (solution.status == Status.OK) & (unit_counts < MIN_UNCALIBRATED_SAMPLE_SIZE)


def is_bootstrap_preferred(solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Numeric:
    """Return the groups that r* cannot correct: kinked, non-regular, fitted by maximum spacing, or without scores."""
    if solution.has_kinks:
        # Each replicate of a mixture would need a multistart search with scans of the rows.
        return not any(has_rows(each) and each.model.family.has_components for each in solution.list_components())
    if get_estimator(solution).objective_name or not isinstance(solution.model, SupportsScores | SupportsRandomEffects):
        return (solution.status == Status.OK) | (solution.status == Status.NON_REGULAR)
    return bool(solution.nonregular_parameters) and solution.status == Status.NON_REGULAR
