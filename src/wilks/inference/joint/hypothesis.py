"""The joint test that several targets have given values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wilks.errors import ConvergenceError, DataError, NonRegularError, format_list
from wilks.estimation.generating_model import GeneratingModel
from wilks.inference import methods
from wilks.inference.joint.calibration import JointTestResult, NestedModels, calibrate_likelihood_ratio
from wilks.inference.joint.wald import run_joint_wald_test
from wilks.inference.method_results import METHOD_NAMES
from wilks.inference.profile import build_maximum
from wilks.inference.request import InferenceOptions
from wilks.inference.rival_maxima import find_rivals
from wilks.inference.targets import Quantity, depends_on_nonregular_parameter
from wilks.models.base import Model
from wilks.models.capabilities import Simulator
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import get_diagonal
from wilks.numerics.tolerances import LOGLIK_RELATIVE_ROUNDING, LOGLIK_ROUNDING, LOGLIK_TOLERANCE
from wilks.optimize.constrained import ConstrainedMaximum, Constraints, maximize_with_constraints
from wilks.optimize.diagnosis import Status

_MIN_SINGULAR_VALUE = 1e-9
"""Targets whose unit gradients have a smaller singular value are redundant."""
_RELATIVE_TOLERANCE = 10 * LOGLIK_RELATIVE_ROUNDING
"""The counterpart of `LOGLIK_TOLERANCE` for a large log-likelihood."""

Hypothesis = Sequence[tuple[Quantity, float]]
"""Targets, each with its value."""


class _Comparison(NamedTuple):
    """The null model satisfies both hypotheses, and the larger one only `maintained`."""

    tested: Hypothesis
    maintained: Hypothesis

    def concentrate_solution(self, solution: Solution) -> Solution:
        """Return a solution with the same constrained maxima, in as few coordinates as is worthwhile."""
        return solution.concentrate_on_target(*(quantity for quantity, _ in (*self.tested, *self.maintained)))

    def find_maxima(self, solution: Solution) -> tuple[ConstrainedMaximum, ConstrainedMaximum]:
        """Return the maxima of the larger model and of the null model."""
        maximum, size = build_maximum(solution), len(solution.point)
        # The standard error of each coordinate given the others, which is finite even if an estimate is not.
        scale = 1 / np.sqrt(np.abs(get_diagonal(solution.information)))
        scale = np.where((scale > 0) & (scale < np.inf) & (solution.status == Status.OK), scale, 1.0)
        starts = [np.nan_to_num(maximum.point), np.zeros(scale.shape)]

        def maximize_submodel(hypothesis: Hypothesis) -> ConstrainedMaximum:
            constraints = _compile_constraints(solution.model, hypothesis)
            return maximize_with_constraints(maximum.objective, constraints, starts, scale)

        information = solution.information
        if any(map(solution.is_separated, range(len(solution.status)))):
            # The solution's own has artificial curvature along the directions of recession.
            information = maximum.objective(maximum.point, solution.group_indices).information
        identity = np.broadcast_to(np.eye(size)[..., None], information.shape)
        full = ConstrainedMaximum(maximum.point, maximum.value, identity, information)
        return maximize_submodel(self.maintained) if self.maintained else full, maximize_submodel(
            [*self.tested, *self.maintained]
        )

    def compute_replicate_statistics(self, truth: GeneratingModel, replicates: Any) -> Array:
        solution = self.concentrate_solution(truth.fit_replicates(replicates))
        return _compute_statistic(solution, *self.find_maxima(solution))


def _compile_constraints(model: Model, hypothesis: Hypothesis) -> Constraints:
    """Return `hypothesis` in the model's coordinates, with each affine target as a linear form."""
    forms, form_values, functions = [], [], []
    origin, groups = np.zeros((len(model.max_step), model.group_count)), np.arange(model.group_count)
    for quantity, value in hypothesis:
        if (target := quantity.compile_target(model)).is_affine:
            constant, gradient = target.compute_value_and_gradient(origin, groups)
            forms.append(gradient[:, 0])
            form_values.append(value - constant)
        else:
            functions.append((target, value))
    return Constraints(np.reshape(forms, (-1, len(origin))), np.reshape(form_values, (-1, len(groups))), functions)


def _compute_statistic(solution: Solution, larger: ConstrainedMaximum, null: ConstrainedMaximum) -> Array:
    """Return the likelihood ratio, which is NaN if the null model is the better, since `larger` is then local."""
    statistic = 2 * (larger.value - null.value)
    is_valid = solution.is_usable & (statistic > -LOGLIK_TOLERANCE - _RELATIVE_TOLERANCE * np.abs(null.value))
    return np.where(is_valid, np.where(statistic < LOGLIK_ROUNDING, 0.0, statistic), np.nan)


class ConstrainedModels(NestedModels):
    """The submodels of one fit in which some targets have given values."""

    def __init__(self, solution: Solution, tested: Hypothesis, maintained: Hypothesis = ()) -> None:
        self.solution, self.df, self.comparison = solution, len(tested), _Comparison(tested, maintained)
        self.concentrated = self.comparison.concentrate_solution(solution)
        self.larger, self.null = self.comparison.find_maxima(self.concentrated)
        self.statistic = _compute_statistic(solution, self.larger, self.null)

    @property
    def located_solution(self) -> Solution:
        return self.concentrated

    def apply_dispersions(self, solution: Solution, dispersions: Array) -> ConstrainedModels:
        return ConstrainedModels(solution, *self.comparison)

    def list_tested_quantities(self, max_count: int) -> list[Quantity]:
        return [quantity for quantity, _ in self.comparison.tested[:: -(-self.df // max_count)]]

    def compute_residual_ratios(self) -> Array | None:
        model, n = self.solution.model, self.solution.model.observation_counts
        for quantity, _ in (*self.comparison.tested, *self.comparison.maintained):
            direction = quantity.compile_target(model).direction
            if direction is None or ("sigma" in model.names and direction[model.names.index("sigma")]):
                return None
        ratios: Array = np.exp(2 * (self.solution.loglik - self.larger.value) / n) * np.expm1(self.statistic / n)
        return ratios

    def locate_maxima(self, groups: Array) -> tuple[ConstrainedMaximum, ConstrainedMaximum]:
        larger, null = (
            ConstrainedMaximum(*(array[..., groups] for array in each)) for each in (self.larger, self.null)
        )
        return larger, null

    def build_null_simulation(self, group: int) -> tuple[Simulator, Callable[[Any], Array]]:
        solution, point = self.concentrated.expand_point(self.null.point[:, [group]])
        truth = GeneratingModel.from_solution(solution, group)._replace(point=point)
        simulator = truth.build_simulator(allow_subsample=True)
        return simulator, partial(self.comparison.compute_replicate_statistics, truth)

    def run_test(self, method: str, request: InferenceOptions) -> JointTestResult:
        """Return the calibrated test. That of a single target is the one that agrees with its interval."""
        if self.df > 1 or self.comparison.maintained:
            return self._allow_for_rivals(calibrate_likelihood_ratio(self, method, request))
        return _run_single_test(self.solution, self.comparison.tested, self.statistic, method, request)

    def _allow_for_rivals(self, result: JointTestResult) -> JointTestResult:
        """Return `result` with the least statistic about any lower maximum, discounted as in the intervals."""
        statistic = np.nan_to_num(result.statistic, nan=np.inf)
        if self.comparison.maintained or not (rivals := find_rivals(self.solution, np.sqrt(statistic))):
            return result
        own_statistics = _compute_statistic(rivals.solution, *self.comparison.find_maxima(rivals.solution))
        np.fmin.at(statistic, rivals.groups, 2 * rivals.deficits + own_statistics)
        is_lower = statistic < np.nan_to_num(result.statistic, nan=np.inf) - LOGLIK_TOLERANCE
        pvalue = np.where(is_lower, np.fmax(result.pvalue, self.compute_limiting_pvalue(statistic)), result.pvalue)
        return result._replace(statistic=np.where(is_lower, statistic, result.statistic), pvalue=pvalue)


def _run_single_test(
    solution: Solution, hypothesis: Hypothesis, statistic: Array, method: str, request: InferenceOptions
) -> JointTestResult:
    ((quantity, value),) = hypothesis
    results = methods.compute_test(solution, quantity, value, method, request)
    return JointTestResult(statistic, 1, results.values[0, 1], METHOD_NAMES[results.method_indices[0]])


def run_group_tests(is_usable: Array, df: int, run_test: Callable[[Array], JointTestResult]) -> JointTestResult:
    """Join `run_test` of each usable group by itself, for `has_separate_groups`. A group without a test gets NaN."""
    statistics, pvalues = np.full((2, len(is_usable)), np.nan)
    names = ["profile"] * len(is_usable)
    for group in np.flatnonzero(is_usable).tolist():
        with suppress(ConvergenceError, NonRegularError):
            (statistics[group],), _, (pvalues[group],), (names[group],) = run_test(np.array([group]))
    return JointTestResult(statistics, df, pvalues, np.array(names))


def run_joint_test(
    solution: Solution, tested: Hypothesis, method: str, request: InferenceOptions, maintained: Hypothesis = ()
) -> JointTestResult:
    """Test the hypothesis `tested`, within the submodel in which `maintained` holds."""
    if solution.has_separate_groups:
        return run_group_tests(
            solution.is_usable,
            len(tested),
            lambda group: run_joint_test(solution.select_groups(group), tested, method, request, maintained),
        )
    _validate_hypothesis(solution, [*tested, *maintained])
    if solution.df is not None or method == "wald":
        if method not in ("auto", "wald", "jackknife"):
            raise NonRegularError(f'method="{method}" is not valid with a sandwich covariance. Use method="auto".')
        result = run_joint_wald_test(solution, tested, maintained, method)
        if len(tested) == 1 and not maintained:
            result = _run_single_test(solution, tested, result.statistic, method, request)
    else:
        result = ConstrainedModels(solution, tested, maintained).run_test(method, request)
    if len(result.pvalue) == 1 and np.isnan(result.pvalue[0]):
        raise ConvergenceError(
            f"No maximum was found with {format_list(f'{quantity.label} = {value:g}' for quantity, value in tested)}. "
            "Check that these values are compatible with each other and with the support of the data."
        )
    return result


def _validate_hypothesis(solution: Solution, hypothesis: Hypothesis) -> None:
    """Raise an error unless the targets are regular and functionally independent, with values inside their ranges."""
    gradients, groups = [], np.flatnonzero(solution.is_usable)[:1]
    for quantity, value in hypothesis:
        quantity.require_continuous("Test")
        if not quantity.bounds[0] < value < quantity.bounds[1]:
            raise DataError(
                f"A joint test needs a value of {quantity.label} inside its range, {tuple(quantity.bounds[:2])}, not "
                f"{value}. For a model on a boundary, use wilks.lr_test."
            )
        if depends_on_nonregular_parameter(solution, quantity):
            raise NonRegularError(f"The model is not regular in {quantity.label}, so test that target alone.")
        if len(groups):
            point = np.where(solution.status[groups] == Status.OK, solution.point[:, groups], 0.0)
            gradients.append(quantity.compile_target(solution.model).compute_value_and_gradient(point, groups)[1][:, 0])
    if gradients:
        directions = np.nan_to_num(gradients / np.linalg.norm(gradients, axis=1, keepdims=True))
        if np.linalg.matrix_rank(directions, _MIN_SINGULAR_VALUE) < len(hypothesis):
            labels = format_list(quantity.label for quantity, _ in hypothesis)
            raise DataError(f"One of the targets {labels} is a constant or is determined by the others. Remove it.")
