"""The profile log-likelihood curves of simulated samples."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wilks.errors import NonRegularError
from wilks.estimation.dispatch import estimate_parameters
from wilks.families.ranges import Range
from wilks.inference.profile import PROFILE
from wilks.inference.targets import compute_estimate_and_error, depends_on_nonregular_parameter
from wilks.inference.wald import build_link_transform
from wilks.models.simulation.replicates import create_generator
from wilks.models.solution import RowSolution, has_rows, require_rows
from wilks.numerics.arrays import Array
from wilks.study.estimates import simulate_estimates
from wilks.study.scenario import Scenario
from wilks.symbolic.emit import evaluate_expression

_GRID_SIZE = 121
_PILOT_REPLICATES, _ERROR_QUANTILE, _RANGE_FACTOR = 400, 0.98, 1.5
"""The grid extends a multiple of a high quantile of the estimation error, which a pilot simulation estimates."""
_DEFAULT_HALF_RANGE = 3.0
"""On the link scale, if every simulated estimate is infinite or equals the true value."""


def simulate_likelihood_curves(scenario: Scenario, sample_count: int, seed: int) -> tuple[Array, Array, Array]:
    """Return a grid of target values, each sample's profile log-likelihood minus its maximum, and the estimates."""
    truth, quantity = scenario.truth, scenario.quantity
    replicates = truth.build_simulator().draw_replicates(sample_count, create_generator(seed, "Curves"))
    solution, grid = truth.fit_replicates(replicates), _build_grid(scenario, seed)
    estimates = compute_estimate_and_error(solution, quantity)[0]
    is_constrained = solution.model.constrained_parameter_count > 0
    if is_constrained and has_rows(solution) and depends_on_nonregular_parameter(solution, quantity):
        if (name := quantity.parameter_name) is None:
            raise NonRegularError(
                f"The likelihood is discontinuous in {quantity.label}. Use a parameter as the target."
            )
        # Each curve jumps at its maximum, so the estimates are added to the grid.
        grid = np.unique(np.concatenate([grid, estimates[np.isfinite(estimates)]]))
        curves = np.array([_compute_endpoint_profile(solution, name, value) for value in grid])
        return grid, (curves - solution.loglik).T, estimates
    repeated = truth.fit_replicates(replicates.select_groups(np.repeat(solution.group_indices, _GRID_SIZE)))
    signed_roots = PROFILE.compute_statistic(repeated, quantity, np.tile(grid, sample_count))
    return grid, -0.5 * np.square(signed_roots).reshape(sample_count, _GRID_SIZE), estimates


def _build_grid(scenario: Scenario, seed: int) -> Array:
    """Return target values, evenly spaced on the link scale, that span nearly all estimates."""
    link = build_link_transform(Range(*scenario.quantity.bounds))
    center = link.forward(np.float64(scenario.true_value))
    errors = np.abs(link.forward(simulate_estimates(scenario, _PILOT_REPLICATES, seed)) - center)
    errors = errors[np.isfinite(errors) & (errors > 0)]
    half_range = _RANGE_FACTOR * np.quantile(errors, _ERROR_QUANTILE) if len(errors) else _DEFAULT_HALF_RANGE
    return link.inverse(center + half_range * np.linspace(-1, 1, _GRID_SIZE))


def _compute_endpoint_profile(solution: RowSolution, name: str, value: float) -> Array:
    """Return each group's maximum log-likelihood with `name`, which sets a support endpoint, fixed at `value`."""
    family, dataset = solution.model.family.fix(**{name: value}), solution.model.dataset
    values, x = family.fixed_parameters, dataset.columns["x"]
    if family.parameters:
        refit = require_rows(estimate_parameters(replace(solution.specification, family=family), dataset), "A profile")
        values = refit.model.compute_row_parameters(refit.point)
    lower, upper = (evaluate_expression(endpoint, values) for endpoint in family.support)
    terms = np.where((lower <= x) & (x <= upper), family.evaluate_formula("log_density", values, x), -np.inf)
    return dataset.sum_by_group(terms)
