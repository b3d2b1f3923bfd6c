"""Regression with a link that can leave the parameter's range, such as the log link for a probability.

The range is a linear constraint on each row's predictor. A maximum on it is found by the quadratic penalty method: each
row's term is continued past the constraint by its tangent, minus a penalty whose stiffness grows until the maximizer is
feasible. Unlike a barrier, that leaves an interior maximum unchanged and accepts any starting point.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from wilks.data.batches import ObservationBatch
from wilks.data.dataset import OFFSET, Dataset
from wilks.models.capabilities import ScoreProducts
from wilks.models.independent.likelihood import LikelihoodSolution
from wilks.models.independent.local_maximum import build_solution
from wilks.models.maximization import maximize_likelihood
from wilks.models.regression.chain_rule import ChainRuleTotals
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.links import CustomLink
from wilks.models.regression.multistart import refine_by_multistart
from wilks.models.regression.separated_solution import DampedLikelihood
from wilks.models.regression.separation import resolve_separation
from wilks.models.regression.structure import RegressionParametrization
from wilks.models.solution import ModelSpecification, compute_newton_tolerance
from wilks.numerics.arrays import Array, lazy_property
from wilks.optimize.diagnosis import Status, set_status_where
from wilks.optimize.newton import maximize_objective, update_result
from wilks.optimize.objective import Objective
from wilks.symbolic.calculus import differentiate, substitute_symbols
from wilks.symbolic.functions import absolute, less, where
from wilks.symbolic.graph import Expr, make_symbol
from wilks.symbolic.kernels import build_rows_kernel

_STIFFNESS = "@stiffness"
_STIFFNESSES = 10.0 ** np.arange(1, 18, 2)
"""The successive weights of the penalty. The last makes a maximizer feasible with up to 1e10 observations."""
_MARGIN = 1e-7
"""The penalty starts this far inside the range, relative to the predictor's scale, so that it can be enforced."""
_MAX_INTERIOR_ITERATIONS, _MAX_INTERIOR_BACKTRACKS = 10, 4
"""Newton's method that needs more is probably stalled at the constraint."""


@lru_cache(maxsize=64)
def _build_penalized_term(term: Expr, parametrization: RegressionParametrization, name: str) -> Expr:
    """Return `term`, continued and penalized where the predictor of the parameter `name` leaves its bounds."""
    link, index = parametrization.links[name], list(parametrization.ranges).index(name)
    assert isinstance(link, CustomLink)
    step, reference_value = f"@step {name}", make_symbol(parametrization.reference_symbols[index])
    constant = reference_value + (make_symbol(OFFSET) if OFFSET in term.free_names else 0)
    penalized = term
    for bound, outward_sign in zip(link.predictor_bounds, (-1, 1), strict=True):
        if math.isfinite(bound):
            has_units = bound == 0 and link.link != "log"
            scale = (
                where(less(0, absolute(reference_value)), absolute(reference_value), 1) if has_units else 1 + abs(bound)
            )
            last_step = bound - outward_sign * _MARGIN * scale - constant
            excess = make_symbol(step) - last_step
            value, slope = (substitute_symbols(expr, {step: last_step}) for expr in (term, differentiate(term, step)))
            exterior = value + slope * excess - make_symbol(_STIFFNESS) * (excess / scale) ** 2 / 2
            penalized = where(less(0, outward_sign * excess), exterior, penalized)
    return penalized


class _PenalizedLikelihood(RegressionLikelihood):
    """The likelihood inside the range, and its penalized continuation outside."""

    evaluate_scalar = None

    def __init__(self, model: RegressionLikelihood, stiffness: float) -> None:
        super().__init__(model.regression, model.dataset, model.reference_values)
        self.stiffness = stiffness

    def with_dataset(self, dataset: Dataset, reference_values: Array) -> _PenalizedLikelihood:
        return _PenalizedLikelihood(super().with_dataset(dataset, reference_values), self.stiffness)

    def get_loglik_term(self, kind: int) -> Expr:
        return _build_penalized_term(super().get_loglik_term(kind), self.parametrization, self.modeled_parameter)

    def build_totals(self, term: Expr, batch: ObservationBatch, dataset: Dataset | None = None) -> ChainRuleTotals:
        space, columns = self.parametrization, self.parametrization.find_columns(term)
        columns = tuple(name for name in columns if name != _STIFFNESS)
        kernel = build_rows_kernel(term, columns, (*space.reference_symbols, _STIFFNESS), space.step_symbols, 2)
        constants = np.vstack([self.reference_values, np.full(self.group_count, self.stiffness)])
        return ChainRuleTotals(kernel, columns, self.coordinate_blocks, dataset or self.dataset, batch, constants)


class RangeConstrainedLikelihood(RegressionLikelihood):
    """A regression whose likelihood is NaN where a row's parameter is outside its range."""

    def with_dataset(self, dataset: Dataset, reference_values: Array) -> RangeConstrainedLikelihood:
        return RangeConstrainedLikelihood(self.regression, dataset, reference_values)

    @lazy_property
    def penalty_stages(self) -> Sequence[Objective]:
        """The objectives to maximize in turn, until the maximizer is feasible."""
        return [DampedLikelihood(_PenalizedLikelihood(self, stiffness)) for stiffness in _STIFFNESSES]

    def build_score_products(self, point: Array, observed: bool = False) -> ScoreProducts:
        # As a row's distribution degenerates at the constraint, the scores of its unobserved outcomes diverge.
        # So counts take the observed sums first, and the integrals only if a table has too few rows for those.
        return super().build_score_products(point, observed != self.family.discrete)


def fit_within_range(
    specification: ModelSpecification, model: RegressionLikelihood, start: Array
) -> LikelihoodSolution:
    """Fit every group. One whose maximum is on the constraint gets the status BOUNDARY."""
    model = RangeConstrainedLikelihood(model.regression, model.dataset, model.reference_values)
    result = maximize_likelihood(
        model, start, max_iterations=_MAX_INTERIOR_ITERATIONS, max_backtracks=_MAX_INTERIOR_BACKTRACKS
    )
    tolerances = np.broadcast_to(compute_newton_tolerance(model.dataset), model.group_count)
    groups, is_on_constraint = np.flatnonzero(~result.converged), np.zeros(model.group_count, dtype=bool)
    if not len(groups):
        return resolve_separation(refine_by_multistart(build_solution(specification, model, result)), result)
    for stiffness in _STIFFNESSES:
        penalized = _PenalizedLikelihood(model, stiffness)
        stage = maximize_objective(DampedLikelihood(penalized), result.point[:, groups], groups, tolerances[groups])
        update_result(
            result, groups, stage._replace(iteration_counts=stage.iteration_counts + _MAX_INTERIOR_ITERATIONS)
        )
        is_outside = np.isnan(model.compute_loglik(stage.point, groups)) & stage.converged
        is_on_constraint[groups[is_outside]] = True
        if not is_outside.any():
            break
        groups = np.flatnonzero(is_on_constraint)
    # The penalized likelihood is stationary at its maximum, so the usual diagnosis applies to it.
    solution = resolve_separation(refine_by_multistart(build_solution(specification, penalized, result)), result)
    groups = np.flatnonzero(is_on_constraint & solution.is_usable)
    status = set_status_where(solution.status, is_on_constraint & solution.is_usable, Status.BOUNDARY)
    notes = (_describe_constraint(model, len(groups)),) if len(groups) else ()
    model = model.with_dataset(model.dataset, solution.model.reference_values)
    return replace(solution, model=model, status=status, notes=(*solution.notes, *notes))


def _describe_constraint(model: RegressionLikelihood, group_count: int) -> str:
    name = model.modeled_parameter
    subject = "The maximum" if model.group_count == 1 else f"In {group_count:,} of the groups the maximum"
    return (
        f'{subject} has {name} on the boundary of its range in some rows, as link="{model.regression.link}" allows. '
        "Standard errors treat those rows as fixed there, and are too small; the default intervals and tests do not."
    )
