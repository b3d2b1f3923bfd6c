"""The marginal posterior of any target, and the selection of the method that computes it."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from wilks.errors import DataError, NonRegularError, make_unknown_name_error
from wilks.estimation.dispatch import get_estimator
from wilks.inference.posterior.conjugate import ConjugatePosterior, find_conjugate_posterior
from wilks.inference.posterior.grid import MAX_GRID_DIMENSION, PosteriorGrid, PosteriorStatus, integrate_posterior
from wilks.inference.posterior.grid_quantiles import compute_grid_quantiles
from wilks.inference.posterior.laplace import compute_laplace_quantiles, compute_laplace_status, is_approximately_normal
from wilks.inference.posterior.mode import PosteriorMode, build_posterior_density, count_rows, find_mode
from wilks.inference.posterior.priors import parse_prior
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity, build_quantity, compute_estimate_and_error
from wilks.models.solution import Solution, has_rows
from wilks.numerics.arrays import Array
from wilks.numerics.special import get_scipy_special
from wilks.optimize.diagnosis import Status

POSTERIOR_METHODS = ("auto", "conjugate", "normal", "quadrature", "laplace")
_MIN_LAPLACE_ROWS = 1000
"""From this many rows the Laplace approximation is as accurate as quadrature, and far cheaper."""
_MAX_NODE_COST = 6000
"""Multiplications at each of the 43,000 nodes of a three-dimensional grid, above which aligning it takes seconds."""
_MAX_CACHED_GROUPS = 32
"""The grids of more groups take too much memory, and are recomputed for each target."""
_NORMAL_SCORES = np.linspace(-3.7, 3.7, 76)
DENSITY_LEVELS = np.array([NormalDist().cdf(score) for score in _NORMAL_SCORES])
"""The levels of the quantiles from which `compute_density` works."""


def compute_density(quantiles: Array) -> tuple[Array, Array]:
    """Return a grid and the density on it, by central differences of the quantiles at `DENSITY_LEVELS`."""
    derivative = (quantiles[..., 2:] - quantiles[..., :-2]) / (_NORMAL_SCORES[2] - _NORMAL_SCORES[0])
    return quantiles[..., 1:-1], np.exp(-(_NORMAL_SCORES[1:-1] ** 2) / 2) / np.sqrt(2 * np.pi) / derivative


class PosteriorQuantiles(NamedTuple):
    """Quantiles, (levels, groups), with each group's method and status. NaN unless the status is OK."""

    values: Array
    methods: Array
    status: Array


class MarginalPosteriors:
    """The posterior of every group of a solution. Modes and grids are cached between targets."""

    def __init__(self, solution: Solution, prior: Any, method: str = "auto") -> None:
        if method not in POSTERIOR_METHODS:
            raise make_unknown_name_error("posterior method", method, POSTERIOR_METHODS)
        if has_rows(solution) and solution.model.dataset.has_sampling_weights:
            raise DataError(
                "Sampling weights give no likelihood, so there is no posterior. For repeated rows, use counts=."
            )
        if solution.specification.use_sandwich:
            raise DataError(
                "A posterior assumes a correctly specified model, so it is not valid with a sandwich covariance."
            )
        if method == "normal" and not get_estimator(solution).maximizes_likelihood:
            raise DataError('method="normal" is centered on the maximum-likelihood estimate. Fit with estimator="mle".')
        self.method, self.group_count = method, len(solution.status)
        self.fitted_groups = np.flatnonzero(solution.is_usable)
        self.solution = solution.select_groups(self.fitted_groups)
        self.prior = parse_prior(prior, solution.model.names)
        self.notes: tuple[str, ...] = ()
        if method == "normal" or not len(self.fitted_groups):
            return
        self.density = build_posterior_density(self.solution, self.prior)
        self.notes = tuple(filter(None, [self.density.jeffreys_prior.note]))
        if method == "conjugate" and not self._conjugate:
            raise DataError(
                'method="conjugate" does not apply: the prior is not conjugate to the likelihood. Use method="auto".'
            )
        if method == "quadrature" and self.density.dimension > MAX_GRID_DIMENSION:
            raise DataError(f'method="quadrature" takes at most {MAX_GRID_DIMENSION} parameters. Use method="auto".')

    @cached_property
    def _conjugate(self) -> ConjugatePosterior | None:
        return find_conjugate_posterior(self.solution, self.density) if self.method in ("auto", "conjugate") else None

    @cached_property
    def _mode(self) -> PosteriorMode:
        return find_mode(self.solution, self.density)

    @cached_property
    def _laplace_selection(self) -> tuple[Array, Array]:
        """Whether each group uses the Laplace approximation, and the status of that approximation."""
        density, is_forced = self.density, self.method == "laplace" or self.density.dimension > MAX_GRID_DIMENSION
        is_large = (count_rows(self.solution) >= _MIN_LAPLACE_ROWS) & (self.method != "quadrature")
        # If coefficients diverge and the prior gives no mode, a grid would only chase them: the posterior is improper.
        is_costly = (self.solution.status == Status.BOUNDARY) & ~self._mode.converged
        is_costly &= bool(density.model.covariate_parameters) and not self.solution.has_kinks
        if self.method == "auto" and density.dimension == MAX_GRID_DIMENSION:
            is_costly |= density.count_operations() > _MAX_NODE_COST
        if not is_forced and not (is_large | is_costly).any():
            return is_large, np.zeros(len(is_large), dtype=int)
        status = compute_laplace_status(self.solution, density, self._mode)
        if self.method == "auto" and density.model.covariate_parameters and density.design_prior:
            # Under separation Jeffreys' prior alone determines the tails, and the approximation errs by about 20%.
            status[(status == PosteriorStatus.OK) & (self.solution.status == Status.BOUNDARY)] = PosteriorStatus.FAILED
        is_preferred = is_costly | (is_large & is_approximately_normal(density, self._mode))
        return is_forced | (is_preferred & (status != PosteriorStatus.FAILED)), status

    def _integrate_posterior(self) -> Iterable[PosteriorGrid]:
        if has_rows(self.solution):
            self.solution.model.dataset.require_in_memory("A posterior that is far from normal")
        groups = np.flatnonzero(~self._laplace_selection[0])
        return integrate_posterior(self.density, self._mode, groups, self.solution.has_kinks)

    @cached_property
    def _cached_grids(self) -> list[PosteriorGrid] | None:
        return list(self._integrate_posterior()) if len(self.fitted_groups) <= _MAX_CACHED_GROUPS else None

    def compute_quantiles(self, quantity: Quantity, levels: Array) -> PosteriorQuantiles:
        """Return the target's quantiles at `levels` in every group, fitted or not."""
        count, fitted = self.group_count, self.fitted_groups
        values, status = np.full((len(levels), count), np.nan), np.full(count, PosteriorStatus.FAILED)
        methods = np.full(count, self.method, dtype=np.array(POSTERIOR_METHODS).dtype)
        if len(fitted):
            values[:, fitted], methods[fitted], status[fitted] = self._compute_fitted_quantiles(quantity, levels)
        values = np.where(status == PosteriorStatus.OK, quantity.convert_to_reported(values), np.nan)
        return PosteriorQuantiles(values, methods, status)

    def _compute_fitted_quantiles(self, quantity: Quantity, levels: Array) -> tuple[Array, Any, Array]:
        """Return the quantiles, the methods and the statuses of the groups that have a fit."""
        if self.method == "normal":
            value, error = compute_estimate_and_error(self.solution, quantity)
            if self.group_count == 1 and len(levels) and np.isnan(error[0]):
                raise NonRegularError(
                    f"The posterior of {quantity.label} has no normal limit: its estimate is on the boundary of its "
                    'range, or the model is non-regular in it. Use method="auto".'
                )
            return value + error * get_scipy_special().ndtri(levels)[:, None], "normal", np.zeros(len(value), dtype=int)
        conjugate = self._conjugate
        if conjugate and (quantiles := conjugate.compute_quantiles(quantity, levels)) is not None:
            return quantiles, "conjugate", np.where(conjugate.is_improper, PosteriorStatus.IMPROPER, PosteriorStatus.OK)

        uses_laplace, status = self._laplace_selection
        values, status = np.full((len(levels), len(status)), np.nan), status.copy()
        if len(levels) and (usable := uses_laplace & (status == PosteriorStatus.OK)).any():
            values = compute_laplace_quantiles(self.solution, self.density, self._mode, usable, quantity, levels)
        if not uses_laplace.all():
            target = quantity.compile_target(self.density.model)
            for grid in self._cached_grids or self._integrate_posterior():
                status[grid.groups] = grid.status
                if len(levels) and (grid.status == PosteriorStatus.OK).any():
                    values[:, grid.groups] = compute_grid_quantiles(grid, target, quantity.bounds, levels)
        if conjugate:
            status[conjugate.is_improper] = PosteriorStatus.IMPROPER
        return values, np.where(uses_laplace, "laplace", "quadrature"), status

    def compute_status(self) -> PosteriorQuantiles:
        """Return the method and the status in each group, which are the same for every parameter."""
        model = self.solution.model
        return self.compute_quantiles(build_quantity(model, model.names[0]), np.empty(0))

    def compute_credible_limits(self, quantity: Quantity, options: InferenceOptions) -> PosteriorQuantiles:
        """Return the lower limit, the median and the upper limit of an equal-tailed interval or a one-sided bound."""
        result = self.compute_quantiles(
            quantity, np.array([options.tail_probability, 0.5, 1 - options.tail_probability])
        )
        if options.side != "both":
            unused = int(options.side == "lower")
            result.values[2 * unused] = np.where(np.isnan(result.values[1]), np.nan, quantity.bounds[unused])
        return result
