"""The premise of a study: a generating model with its sample size, and a target."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wilks.data.columns import as_float_array
from wilks.data.dataset import Dataset
from wilks.errors import DataError, NonRegularError
from wilks.estimation.generating_model import GeneratingModel
from wilks.estimation.status_messages import build_failure_error
from wilks.families.family import Family
from wilks.inference.targets import Quantity, build_quantity, compute_estimate_and_error
from wilks.models.capabilities import (
    Simulator,
    SupportsRows,
    SupportsSimulation,
    get_conditional_model,
    require_capability,
)
from wilks.models.independent.likelihood import Likelihood
from wilks.models.parametrization import get_default_parametrization
from wilks.models.simulation.replicates import create_generator, validate_integer
from wilks.models.simulation.rows import replace_responses
from wilks.models.solution import ModelSpecification, Solution
from wilks.numerics.arrays import Array
from wilks.optimize.diagnosis import Status
from wilks.symbolic.emit import evaluate_expression

MAX_SAMPLE_SIZE = 10**15
"""Sample sizes are stored as floats, which hold every integer up to about 9e15."""


@dataclass(frozen=True)
class Scenario:
    """The model that generates the samples, and the target whose inference is studied."""

    truth: GeneratingModel
    quantity: Quantity
    censoring_times: Array | None = None
    """The planned time at which each row is right-censored."""
    cycle_length: int = 1
    """The number of rows after which a planned design repeats."""
    resize: Callable[[int], Scenario] | None = None
    """Returns a planned design's scenario at another sample size."""

    @property
    def row_model(self) -> SupportsRows:
        """The generating model, for a study that needs the distribution of each row."""
        return require_capability(self.truth.model, SupportsRows, "This study")

    @property
    def n(self) -> int:
        return int(self.truth.model.observation_counts[0])

    @property
    def true_value(self) -> float:
        value = self.quantity.compute_value(self.truth.model, self.truth.point)[0]
        return float(self.quantity.convert_to_reported(value))

    @property
    def true_parameters(self) -> dict[str, float]:
        """The true values of the free parameters."""
        _, model, point = self.truth
        return dict(zip(model.names, model.compute_parameters(point)[0][:, 0].tolist(), strict=True))

    @property
    def all_parameters(self) -> dict[str, float]:
        """The true values of the free and the fixed parameters."""
        return {**self.true_parameters, **self.truth.model.fixed_parameters}

    def replace_sample_size(self, n: int) -> Scenario:
        """Return the scenario with `n` rows. Without `resize`, the rows must be identically distributed."""
        if self.resize is not None:
            return self.resize(n)
        model: Any = self.row_model
        resized = model.with_dataset(replace(model.dataset, weights=np.array([float(n)])), model.reference_values)
        return Scenario(self.truth._replace(model=resized), self.quantity)

    def build_simulator(self) -> Simulator:
        """Return the simulator of samples before their planned censoring."""
        return self.truth.build_simulator(allow_frequency_table=self.censoring_times is None)

    def fit_replicates(self, replicates: Any) -> Solution:
        """Apply the planned censoring to a batch from the simulator, and fit each replicate."""
        if self.censoring_times is not None:
            x, times = replicates.columns["x"], np.tile(self.censoring_times, replicates.group_count)
            bounds = np.minimum(x, times), np.where(x > times, np.inf, x)
            rows = require_capability(get_conditional_model(self.truth.model), SupportsRows, "Censoring")
            replicates = replace_responses(replicates, rows.family, *bounds)
        return self.truth.fit_replicates(replicates)

    def fit_first_replicate(self, seed: int, purpose: str) -> Solution:
        """Return the fit of one simulated sample, or raise the error that `wilks.fit` gives for it."""
        solution = self.fit_replicates(self.build_simulator().draw_replicates(1, create_generator(seed, purpose)))
        if not solution.is_usable[0]:
            raise build_failure_error(solution)
        return solution


def build_fitted_scenarios(solution: Solution, target: Any, at: Mapping[str, Any] | None) -> list[Scenario | None]:
    """Return each group's scenario at its estimates; None if it has no fit or its target is on a boundary."""
    require_capability(solution.model, SupportsSimulation, "Coverage")
    quantity = build_quantity(solution.model, target, at)
    is_on_boundary = (solution.status == Status.BOUNDARY) & np.isnan(compute_estimate_and_error(solution, quantity)[1])
    if not (is_valid := solution.is_usable & ~is_on_boundary).any():
        raise NonRegularError(
            f"The estimate of {quantity.label} is on the boundary of its range, so it cannot serve as the true value. "
            "Call wilks.coverage with values inside the range."
        )
    return [
        Scenario(GeneratingModel.from_solution(solution, group), quantity) if is_valid[group] else None
        for group in range(len(is_valid))
    ]


def build_scenario(
    family: Family, values: Mapping[str, float], n: Any, target: Any, trials: Any = None, estimator: str = "mle"
) -> Scenario:
    """Validate a user's description of `n` independent rows, and return its scenario."""
    if not family.parameters:
        raise DataError(f"Every parameter of {family!r} is fixed, so there is nothing to estimate.")
    if not isinstance(values, Mapping):
        raise DataError(f"values must be a dict of the true {' and '.join(family.parameters)}, not {values!r}.")
    if family.is_vector:  # Drawing a row validates the values jointly.
        family.sample({**values, "trials": 1} if family.discrete else values, 1, rng=0)
    family = family.specialize_for_values(values)
    all_values = family.complete_values(values)
    for name, fixed_value in family.fixed_parameters.items():
        if values.get(name, fixed_value) != fixed_value:
            raise DataError(f"{name} is fixed at {fixed_value:g}, but values has {values[name]}. Give it once.")
    if family.support_parameters and not evaluate_expression(family.support[1] - family.support[0], all_values) > 0:
        raise DataError(f"At these values the support of the {family.name} family, {family.support}, is empty.")
    space = get_default_parametrization(family)
    reference_values = np.array(space.compute_reference_values(space.to_working_values(all_values)), dtype=float)
    dataset = _build_template_dataset(family, validate_integer("n", n, 1, MAX_SAMPLE_SIZE), trials)
    model = Likelihood(space, dataset, reference_values[:, None])
    truth = GeneratingModel(ModelSpecification(family, estimator), model, np.zeros((len(space.step_symbols), 1)))
    scenario = Scenario(truth, build_quantity(model, target))
    if not np.isfinite(value := scenario.true_value):
        raise DataError(f"The target {scenario.quantity.label} is {value} at these values; it must be finite.")
    return scenario


def validate_trials(family: Family, n: int, trials: Any) -> Array | None:
    """Return `trials` as one value or `n` values, or None for a family without trials."""
    if ("trials" in family.columns) != (trials is not None):
        requirement = "needs trials=: one number, or one for each row" if trials is None else "has no trials"
        raise DataError(f"The {family.name} family {requirement}.")
    if trials is None:
        return None
    counts = np.ravel(as_float_array(trials, "trials"))
    if len(counts) not in (1, n) or not ((counts >= 1) & (counts % 1 == 0)).all():
        raise DataError(f"trials must be one positive integer, or one for each of the {n:,} rows.")
    return counts


def _build_template_dataset(family: Family, n: int, trials: Any) -> Dataset:
    """Return a dataset with the design of `n` rows and placeholder responses. Identical rows are stored once."""
    trials = validate_trials(family, n, trials)
    row_count = 1 if trials is None else len(trials)
    columns = {name: np.zeros(row_count) for name in family.columns} | ({} if trials is None else {"trials": trials})
    return Dataset(columns, np.array([row_count], dtype=np.intp), np.array([float(n)]) if row_count == 1 else None)
