"""The unnormalized log-posterior, in the solver's coordinates."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from wilks.families.ranges import REAL, Range
from wilks.inference.posterior.constraints import generate_constraints
from wilks.inference.posterior.jeffreys import select_jeffreys_prior
from wilks.inference.posterior.priors import Prior
from wilks.models.base import Model
from wilks.models.capabilities import SupportsRows
from wilks.models.evaluation_cost import count_operations, select_distinct_rows
from wilks.numerics.arrays import BLOCK_SIZE, Array
from wilks.numerics.linalg import get_diagonal
from wilks.optimize.central_differences import evaluate_by_differences
from wilks.optimize.objective import ObjectiveEvaluation
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.functions import log
from wilks.symbolic.graph import ZERO, Expr, make_symbol, sum_expressions

_JACOBIAN_TOLERANCE = 1e-9
"""A log-Jacobian that varies by less than this is constant but for rounding error."""
_NEGLIGIBLE_LOGLIK_DEFICIT = 300.0
"""No Jeffreys prior gives mass to a point this far below the likelihood's maximum, so none is integrated there."""
_RELATIVE_DIFFERENCE_STEP = 1e-3
"""In standard deviations: about the fourth root of the error in a numerically integrated prior."""


def _apply_link(bounds: Range, value: Expr) -> tuple[Expr, Expr]:
    """Return a parameter on its link scale, and the logarithm of its derivative with respect to that scale."""
    if bounds.link == "identity":
        return value, ZERO
    above = log(value - bounds.lower) if np.isfinite(bounds.lower) else ZERO
    below = log(bounds.upper - value) if np.isfinite(bounds.upper) else ZERO
    return above - below, above + below


class PosteriorDensity:
    """Likelihood times prior. As an `Objective` it omits the numeric part of the prior, which has no formula."""

    def __init__(self, model: Model, prior: Prior) -> None:
        self.model, self.prior, self.max_step = model, prior, model.max_step
        self.dimension, self.ranges, family = len(model.max_step), model.ranges, None
        jeffreys_names = prior.jeffreys_parameters
        if isinstance(model, SupportsRows):
            family, space = model.family, model.parametrization
            if space.family is not family and not prior.marginals:
                # Jeffreys' prior is invariant to reparametrization, and the working parameters keep more digits.
                family, jeffreys_names = space.family.fix(**family.fixed_parameters), tuple(space.links)
                self.ranges = {name: family.ranges.get(name, Range(*REAL)) for name in jeffreys_names}
        self._family = family
        self.jeffreys_prior, self.design_prior = select_jeffreys_prior(model, family, jeffreys_names, prior)
        # The last proportion of a simplex is determined by the others, and has no coordinate.
        links = {name: _apply_link(self.ranges[name], make_symbol(name)) for name in [*self.ranges][: self.dimension]}
        self.links = {name: model.compile_target(link) for name, (link, _) in links.items()}
        terms = [marginal.log_density(make_symbol(name)) for name, marginal in prior.marginals.items()]
        terms.append(self.jeffreys_prior.symbolic_term)
        if not self.design_prior:
            terms += [jacobian for name, (_, jacobian) in links.items() if name not in self.jeffreys_prior.names]
        self.symbolic_log_prior = model.compile_target(
            substitute_symbols(sum_expressions(terms), model.fixed_parameters)
        )
        self.constraints = list(generate_constraints(model, prior))

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        packed = self.model(point, groups).packed + self.symbolic_log_prior(point, groups).packed
        return ObjectiveEvaluation(packed, self.dimension)

    def compute_numeric_log_prior(self, point: Array, groups: Array) -> Array:
        """Return the part of the log-prior that has no formula."""
        if self.design_prior:
            return self.design_prior(point, groups)
        log_prior = self._compute_log_jacobian(point, groups) if self._has_varying_jacobian else np.zeros(len(groups))
        if self.jeffreys_prior.numeric_term:
            link_values = [self.links[name].compute_value(point, groups) for name in self.jeffreys_prior.names]
            log_prior += self.jeffreys_prior.numeric_term(np.array(link_values))
        return log_prior

    def _compute_log_jacobian(self, point: Array, groups: Array) -> Array:
        jacobian = np.array([link.compute_value_and_gradient(point, groups)[1] for link in self.links.values()])
        return np.linalg.slogdet(jacobian.transpose(2, 0, 1))[1]

    @cached_property
    def _has_varying_jacobian(self) -> bool:
        """Whether the Jacobian from the coordinates to the parameters' link scales is not constant."""
        model, family = self.model, self._family
        if isinstance(model, SupportsRows) and family:
            space = model.parametrization
            if model.covariate_parameters or family.has_same_density(space.family):
                return any(
                    link != space.family.ranges[name] for name, link in space.links.items() if name in self.ranges
                )
        points = np.sin(np.arange(1.0, 1 + 4 * self.dimension)).reshape(self.dimension, 4)
        return not np.ptp(self._compute_log_jacobian(points, np.zeros(4, dtype=np.intp))) < _JACOBIAN_TOLERANCE

    @cached_property
    def _distinct_model(self) -> Model:
        return select_distinct_rows(self.model) if isinstance(self.model, SupportsRows) else self.model

    @cached_property
    def _min_relevant_loglik(self) -> Array:
        groups = np.arange(self.model.group_count)
        loglik = self.model.compute_loglik(np.zeros((self.dimension, len(groups))), groups)
        return np.fmax(loglik - _NEGLIGIBLE_LOGLIK_DEFICIT, -np.inf)

    def compute_log_density(self, point: Array, groups: Array) -> Array:
        """Return the complete log-density, which is -inf outside the model. `constraints` are not applied."""
        log_density = np.empty(len(groups))
        for start in range(0, len(groups), BLOCK_SIZE):
            block = slice(start, start + BLOCK_SIZE)
            arguments = np.ascontiguousarray(point[:, block]), groups[block]
            if self.design_prior and self.design_prior.is_canonical:
                evaluation = self._distinct_model(*arguments)
                values = evaluation.value + self.design_prior(*arguments, evaluation.information)
            else:
                values = self._distinct_model.compute_loglik(*arguments)
                is_relevant = values > (self._min_relevant_loglik[groups[block]] if self.design_prior else -np.inf)
                if len(indices := np.flatnonzero(is_relevant)):
                    values[indices] += self.compute_numeric_log_prior(*(array[..., indices] for array in arguments))
            log_density[block] = values + self.symbolic_log_prior.compute_value(*arguments)
        return np.where(log_density < np.inf, log_density, -np.inf)

    def count_operations(self) -> Array:
        """Return the cost of `compute_log_density` at one point in each group, in multiplications; 0 if unknown."""
        model, prior = self._distinct_model, self.design_prior
        if not isinstance(model, SupportsRows) or not model.has_scalar_rows or model.has_sufficient_statistics:
            return np.zeros(model.group_count)
        # Such a prior takes a quadrature for each row at each point.
        return count_operations(model, 0) + (np.inf if prior and not prior.is_canonical else 0.0)

    def compute_length_scale(self, groups: Array) -> Array:
        """Return each coordinate's conditional standard deviation at the origin; NaN if the likelihood is flat."""
        curvature = np.abs(get_diagonal(self.model(np.zeros((self.dimension, len(groups))), groups).information))
        return np.where(curvature > 0, np.minimum(curvature**-0.5, self.max_step / 3), np.nan)


class FullPosteriorDensity(PosteriorDensity):
    """A density whose `Objective` includes the numeric part of the prior, differentiated by central differences."""

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        prior = evaluate_by_differences(self.compute_numeric_log_prior, point, groups, self._difference_step[:, groups])
        return ObjectiveEvaluation(super().__call__(point, groups).packed + prior.packed, len(point))

    @cached_property
    def _difference_step(self) -> Array:
        return _RELATIVE_DIFFERENCE_STEP * self.compute_length_scale(np.arange(self.model.group_count))
