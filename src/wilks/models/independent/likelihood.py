"""`Likelihood`: the model of independent rows from one family."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from wilks.data.batches import ObservationBatch
from wilks.data.dataset import OFFSET, Dataset
from wilks.errors import DataError
from wilks.families.ranges import REAL, Range
from wilks.models.capabilities import ScoreProducts, Simulator, SupportsRows, SupportsScores, SupportsSimulation
from wilks.models.independent.totals import MultiGroupTotals, SingleGroupTotals, build_batch_totals
from wilks.models.parametrization import Parametrization
from wilks.models.shared_limits import find_shared_limits
from wilks.models.solution import ModelSpecification, Solution
from wilks.numerics.arrays import Array, Numeric, lazy_property
from wilks.numerics.lazy_import import LazyModule
from wilks.optimize.objective import ObjectiveEvaluation, ScalarObjective, stack_outputs
from wilks.symbolic.kernels import TotalsKernel

if TYPE_CHECKING:
    from wilks.models import expectation, outer_products, pointwise
    from wilks.models.independent import loglik_values
    from wilks.models.simulation import rows
else:
    loglik_values = LazyModule("wilks.models.independent.loglik_values")
    outer_products, pointwise = LazyModule("wilks.models.outer_products"), LazyModule("wilks.models.pointwise")
    expectation, rows = LazyModule("wilks.models.expectation"), LazyModule("wilks.models.simulation.rows")

BatchEvaluator = Callable[[Array, Array], Array]
"""(point, each problem's row of the observation batch) -> packed value, score and information."""

_MIN_VALUE_ONLY_POINTS = 256
"""At fewer points, omitting the derivatives does not repay the compilation of another kernel."""
_UNPICKLED_CACHES = ("batch_evaluators", "evaluate_scalar", "_sufficient_statistics")


class Likelihood(SupportsRows, SupportsScores, SupportsSimulation):
    """Independent scalar or vector rows, which share their parameters within each group."""

    def __init__(self, parametrization: Parametrization, dataset: Dataset, reference_values: Array) -> None:
        self.parametrization, self.dataset, self.reference_values = parametrization, dataset, reference_values
        self.names, self.max_step = parametrization.names, parametrization.max_step

    @property
    def name(self) -> str:
        return self.family.name

    @property
    def ranges(self) -> Mapping[str, Range]:
        own_names, ranges = self.parametrization.names, self.family.ranges
        return {name: ranges[name] if name in own_names else Range(*REAL) for name in self.names}

    @property
    def fixed_parameters(self) -> Mapping[str, float]:
        return self.family.fixed_parameters

    @property
    def observation_counts(self) -> Array:
        return self.dataset.n

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(self.family.notes)

    @property
    def has_parameter_dependent_support(self) -> bool:
        return bool(self.family.support_parameters)

    @property
    def constrained_parameter_count(self) -> int:
        return len(self.parametrization.fixed_parameters - self.family.fixed_parameters.keys())

    def with_dataset(self, dataset: Dataset, reference_values: Array) -> Self:
        return type(self)(self.parametrization, dataset, reference_values)

    def select_groups(self, groups: Array) -> Self:
        return self.with_dataset(self.dataset.select_groups(groups), self.reference_values[:, groups])

    def compute_coordinates(self, values: Mapping[str, float]) -> Array:
        values = self.family.complete_values(values) | self.get_fixed_values()
        return self.parametrization.compute_steps(self.reference_values, self.parametrization.to_working_values(values))

    def get_fixed_values(self) -> dict[str, Numeric]:
        """Return the value in each group of each working parameter that has no step."""
        by_name = zip(self.parametrization.ranges, self.reference_values, strict=True)
        return {name: value for name, value in by_name if name in self.parametrization.fixed_parameters}

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        size = len(point)
        if self.dataset.chunks is not None:
            return ObjectiveEvaluation(self._evaluate_chunks(point, groups), size)
        evaluators, group_count = self.batch_evaluators, self.reference_values.shape[1]
        if len(evaluators) == 1 and (
            group_count == 1 or len(self.dataset.observation_batches[0].groups) == group_count
        ):
            return ObjectiveEvaluation(evaluators[0](point, groups), size)
        packed = np.zeros((1 + size + size * size, len(groups)))
        for index, problems, group_rows in self.locate_groups(groups):
            packed[:, problems] += evaluators[index](point[:, problems], group_rows)
        return ObjectiveEvaluation(packed, size)

    def compute_loglik(self, point: Array, groups: Array) -> Array:
        if len(groups) < _MIN_VALUE_ONLY_POINTS or self.dataset.chunks is not None or self.has_sufficient_statistics:
            return Likelihood.__call__(self, point, groups).value
        return loglik_values.sum_row_logliks(self, point, groups)

    @property
    def has_sufficient_statistics(self) -> bool:
        return all(
            isinstance(evaluator, SingleGroupTotals | MultiGroupTotals) and evaluator.kernel.accumulate is None
            for evaluator in self.batch_evaluators
        )

    @lazy_property
    def batch_evaluators(self) -> list[BatchEvaluator]:
        """The evaluator of each of the dataset's observation batches."""
        return [self.build_batch_evaluator(batch) for batch in self.dataset.observation_batches]

    def build_batch_evaluator(self, batch: ObservationBatch) -> BatchEvaluator:
        """Return the function that sums the log-likelihood and its derivatives over `batch`."""
        limits = find_shared_limits(self.dataset, batch)
        return build_batch_totals(self.parametrization, self.dataset, batch, self.reference_values, limits)

    @property
    def evaluate_scalar(self) -> ScalarObjective | None:
        """The objective of a single group on floats. None if a pass is too costly to repeat should that path fail."""
        if self.reference_values.shape[1] > 1 or self.dataset.chunks is not None:
            return None
        terms = [
            evaluator.evaluate_scalar
            for evaluator in self.batch_evaluators
            if isinstance(evaluator, SingleGroupTotals) and evaluator.is_low_cost
        ]
        return sum_scalar_evaluators(terms) if len(terms) == len(self.batch_evaluators) else None

    def sum_over_chunks(self, summand: Callable[[Any], Any]) -> Any:
        dataset = self.dataset
        if dataset.chunks is None:
            return summand(self)
        # Workers receive the model without its rows.
        no_rows = dataset.select_rows(np.zeros(0, dtype=np.intp), 0 * dataset.group_sizes)
        empty_model = self.with_dataset(no_rows, self.reference_values)
        return dataset.sum_over_chunks(partial(_apply_to_chunk, summand, empty_model))

    def _evaluate_chunks(self, point: Array, groups: Array) -> Numeric:
        """Return the packed value, score and information of chunked data."""
        if self._sufficient_statistics is None:
            return self.sum_over_chunks(partial(_evaluate_packed, point, groups))
        packed: Numeric = 0
        for kernel, totals in self._sufficient_statistics:
            outputs = kernel.assemble(totals[1:, groups], (), self.reference_values[:, groups], point)
            packed += np.where(totals[0, groups] > 0, stack_outputs(outputs, len(groups)), 0)
        return packed

    @lazy_property
    def _sufficient_statistics(self) -> list[tuple[TotalsKernel, Array]] | None:
        """For an exponential family, the kernel and totals of each kind of row: one pass then serves every point."""
        kinds = sorted({batch.kind for batch in self.dataset.observation_batches})
        kernels = [self.parametrization.build_totals_kernel(kind, weighted=False) for kind in kinds]
        if self.dataset.designs or OFFSET in self.dataset.columns or any(kernel.accumulate for kernel in kernels):
            return None
        return list(zip(kernels, self.sum_over_chunks(partial(_compute_constant_totals, kinds)), strict=True))

    def build_score_products(self, point: Array, observed: bool = False) -> ScoreProducts:
        use_expectation = not observed and expectation.are_expectations_reliable(self)
        model = expectation.build_expected_likelihood(self, point) if use_expectation else self
        return pointwise.build_score_products(model, point)

    def compute_expected_information(self, point: Array) -> Array:
        if self.dataset.is_censored:
            raise DataError('The expected information depends on how the rows were censored. Use "observed".')
        return expectation.compute_expected_information(self, point)

    def compute_score_variance(self, point: Array, groups: Array) -> Array:
        return expectation.compute_score_variance(self, point, groups)

    def sum_score_outer_products(self, point: Array) -> tuple[Array, Array]:
        return outer_products.sum_score_outer_products(self, point)

    def count_informative_units(self) -> Array:
        return expectation.count_informative_rows(self.dataset, self.family)

    def build_simulator(
        self, point: Array, allow_subsample: bool = False, allow_frequency_table: bool = True
    ) -> Simulator:
        return rows.RowSimulator(self, point, allow_subsample, allow_frequency_table)

    def compute_design_keys(self) -> Array | None:
        return self.dataset.n if self.dataset.is_simple_sample and self.has_iid_rows else None

    def align_replicates(self, replicate_model: Self) -> Self:
        family, reference_values = self.parametrization.family, replicate_model.reference_values
        if not family.is_circular:
            return replicate_model
        is_angle = np.isin(list(family.ranges), list(family.angle_names))
        periods = np.round((self.reference_values - reference_values) / math.tau) * is_angle[:, None]
        return replicate_model.with_dataset(replicate_model.dataset, reference_values + math.tau * periods)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name not in _UNPICKLED_CACHES}


LikelihoodSolution: TypeAlias = Solution[Likelihood, ModelSpecification]


def sum_scalar_evaluators(terms: Sequence[ScalarObjective]) -> ScalarObjective | None:
    """Return the sum of scalar objectives, or None if there are none."""
    if len(terms) < 2:
        return terms[0] if terms else None
    return lambda point: list(map(sum, zip(*[term(point) for term in terms], strict=True)))


def _apply_to_chunk(summand: Callable[[Likelihood], Any], model: Likelihood, chunk: Dataset) -> Any:
    return summand(model.with_dataset(chunk, model.reference_values))


def _evaluate_packed(point: Array, groups: Array, model: Likelihood) -> Array:
    return Likelihood.__call__(model, point, groups).packed


def _compute_constant_totals(kinds: list[int], model: Likelihood) -> Array:
    """Return, for each kind of row, the number of batches that hold each group, then the kernel's constant totals."""
    parametrization, dataset = model.parametrization, model.dataset
    result = np.empty(len(kinds), dtype=object)
    for index, kind in enumerate(kinds):
        total_count = parametrization.build_totals_kernel(kind, weighted=False).fixed_total_count
        result[index] = totals = np.zeros((1 + total_count, dataset.group_count))
        for batch in dataset.observation_batches:
            if batch.kind == kind:
                batch_totals = build_batch_totals(parametrization, dataset, batch, model.reference_values, {})
                totals[0, batch.groups] += 1
                totals[1:, batch.groups] += np.reshape(batch_totals.constant_totals, (-1, len(batch.groups)))
    return result
