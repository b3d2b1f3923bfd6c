"""`MixedLikelihood`: the `Model` of a regression with random effects."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from wilks.data.dataset import Dataset
from wilks.models.capabilities import Simulator, SupportsSimulation
from wilks.models.mixed.chunks import ChunkedIntegrator
from wilks.models.mixed.covariance import apply_chain_rule
from wilks.models.mixed.formula import INTERCEPT
from wilks.models.mixed.gaussian import GaussianIntegrator
from wilks.models.mixed.integrator import Integrator, invert_stacked, sum_by_index
from wilks.models.mixed.parameters import MixedParameters
from wilks.models.mixed.quadrature import QuadratureIntegrator
from wilks.models.mixed.rows import ConditionalRows
from wilks.models.mixed.simulation import MixedSimulator
from wilks.models.mixed.specification import MIN_ACCURATE_NODE_COUNT
from wilks.numerics.arrays import Array, lazy_property
from wilks.numerics.lazy_import import LazyModule
from wilks.optimize.objective import Objective, ObjectiveEvaluation

if TYPE_CHECKING:
    from wilks.models.mixed import laplace
else:
    laplace = LazyModule("wilks.models.mixed.laplace")

_MIN_LOG_SD_RANGE, _MAX_LOG_TAIL = 2.0, 8.0
"""With df degrees of freedom, an sd exceeds its estimate by exp(2 + 8 / df) with a probability below exp(-8)."""
_VARIANCE_INFLATION = 1.0
"""Intervals for levels then cover about 95% with eight levels, even where an sd is often estimated as 0."""
_PER_GROUP_FIELDS = (
    "origin",
    "units",
    "node_counts",
    "effect_references",
    "effect_scales",
    "correction",
    "dispersions",
    "loglik_offsets",
)


@dataclass(eq=False, repr=False)
class MixedLikelihood(MixedParameters, SupportsSimulation):
    """The likelihood that is integrated over the effects. Every array has the groups on its last axis."""

    quadrature_points: int | None
    """As the user gave it."""
    needs_restricted_likelihood: bool
    origin: Array
    """The estimate without effects, in the coordinates of `conditional_model`."""
    units: Array
    """See `Integrator`."""
    node_counts: Array
    effect_scales: Array
    """For each entry of the roots, the sampling error of an effect in a typical level."""
    correction: Array | None = None
    """See `LaplaceIntegrator`."""
    dispersions: Array | None = None
    """See `ConditionalRows`."""
    loglik_offsets: Array | None = None
    """Added to the log-likelihood, so that at the estimates it does not have the error of a smoothed kink."""

    @lazy_property
    def rows(self) -> ConditionalRows:
        return ConditionalRows(self.conditional_model, self.factors, self.dispersions)

    @property
    def has_normal_rows(self) -> bool:
        """Whether the rows are jointly normal, so that Laplace's approximation is exact."""
        return self.rows.is_quadratic

    @property
    def coefficient_span(self) -> slice:
        if (predictor := self.conditional_model.family.predictor) is not None:
            return slice(0, len(predictor.start.keys() & set(self.names)))
        span = slice(
            self.rows.spans[self.rows.effect_indices[0]].start, self.rows.spans[self.rows.effect_indices[-1]].stop
        )
        return span if span.stop else slice(0, self.regression_size)  # Without covariates, an ordinal family has cuts.

    @property
    def has_nuisance_parameters(self) -> bool:
        return self.coefficient_span.stop - self.coefficient_span.start < self.regression_size

    @property
    def supports_reml(self) -> bool:
        return self.rows.is_linear_normal and self.conditional_model.dataset.chunks is None

    @property
    def has_closed_form(self) -> bool:
        """Whether there is one factor, and the rows are normal with a known or a constant sd."""
        has_known_scale = self.rows.is_linear_normal and len(self.rows.steps) == 1
        return len(self.factors) == 1 and (has_known_scale or self.rows.has_constant_scale)

    @lazy_property
    def integrator(self) -> Integrator:
        """The likelihood in the entries of the roots."""
        arguments = self.rows, self.covariance, self.units
        if self.conditional_model.dataset.chunks is not None:
            return ChunkedIntegrator(*arguments, lambda chunk: self.with_dataset(chunk).integrator)
        if self.has_closed_form:
            return GaussianIntegrator(*arguments, self.origin)
        return self.build_integrator(self.rows, self.units, self.correction)

    def build_integrator(self, rows: ConditionalRows, units: Array, correction: Array | None = None) -> Integrator:
        """Return this model's numerical integrator, for `rows` in memory."""
        if len(self.factors) > 1 or self.needs_restricted_likelihood or (points := self.quadrature_points) == 1:
            return laplace.LaplaceIntegrator(rows, self.covariance, units, correction)
        is_accurate = points is None or points >= MIN_ACCURATE_NODE_COUNT or self.has_normal_rows
        return QuadratureIntegrator(rows, self.covariance, units, self.node_counts, is_accurate, points is None)

    @property
    def is_meta_analysis(self) -> bool:
        has_one_effect = [factor.effect_names for factor in self.factors] == [(INTERCEPT,)]
        return self.supports_reml and self.conditional_model.names == (INTERCEPT,) and has_one_effect

    def describe_integration(self) -> str:
        if self.has_normal_rows:
            return ""
        if len(self.factors) > 1 or self.quadrature_points == 1:
            name = "expectation propagation" if self.rows.has_kinks else "Laplace's approximation"
            return name + ", corrected by quadrature" * (self.correction is not None)
        low, high = self.node_counts.min(), self.node_counts.max()
        return f"adaptive quadrature with {low}{f' to {high}' * int(high > low)} nodes"

    def inflate_variances(self, point: Array) -> Array:
        """Return `point` with each variance of the effects raised by about its standard error at a true value of 0."""
        size, covariance, entries = self.regression_size, self.covariance, []
        roots = map(np.nan_to_num, self.build_roots(point))
        for factor, span, root in zip(self.factors, covariance.spans, roots, strict=True):
            errors = self.effect_scales[span][: factor.dimension] ** 2 * np.sqrt(2 / self.level_counts[factor.name])
            inflation = np.eye(factor.dimension) * np.nan_to_num(_VARIANCE_INFLATION * errors.T[..., None], nan=1.0)
            upper: Any = np.linalg.qr(np.concatenate([root.mT, np.sqrt(inflation)], axis=1), "r")
            entries.append((upper * np.sign(upper.diagonal(axis1=1, axis2=2))[..., None]).T[factor.entry_indices])
        original_entries = np.linalg.solve(covariance.whitening, np.concatenate(entries))
        return np.concatenate([point[:size], covariance.compute_steps(self.effect_references, original_entries)])

    @lazy_property
    def _max_log_sds(self) -> Array:
        """The steps beyond which a search may not try an sd, since its integrals would be inaccurate and slow."""
        df = self.min_level_counts - self.regression_size
        steps: Array = _MIN_LOG_SD_RANGE + _MAX_LOG_TAIL / np.maximum(df, 1)
        return steps

    def __call__(self, point: Array, groups: Array, /, is_restricted: bool = False) -> ObjectiveEvaluation:
        converted, entries = self._convert_with_derivatives(point, groups, 2)
        if not self.has_normal_rows:
            log_sds = point[self.regression_size :][self.covariance.is_sd]
            converted[:, (log_sds > self._max_log_sds[groups]).any(0)] = np.nan
        evaluation = apply_chain_rule(self.integrator.evaluate(converted, groups, is_restricted), entries)
        if self.loglik_offsets is not None:
            evaluation.value += self.loglik_offsets[groups]
        return evaluation

    def compute_loglik(self, point: Array, groups: Array) -> Array:
        loglik = self.integrator.compute_loglik(self.convert_to_entries(point, groups), groups)
        return loglik if self.loglik_offsets is None else loglik + self.loglik_offsets[groups]

    def build_restricted_objective(self) -> Objective:
        """Return the log-likelihood plus REML's penalty, whose maximum has the REML and the GLS estimates."""
        return _RestrictedObjective(self, self.max_step)

    def with_dataset(self, dataset: Dataset) -> MixedLikelihood:
        """Return the model of some of the clusters. It shares `node_counts`."""
        rows = self.conditional_model
        return replace(self, conditional_model=rows.with_dataset(dataset, rows.reference_values))

    def select_groups(self, groups: Array) -> MixedLikelihood:
        arrays: dict[str, Any] = {
            n: a[..., groups] for n, a in vars(self).items() if n in _PER_GROUP_FIELDS and a is not None
        }
        arrays["level_counts"] = {name: counts[groups] for name, counts in self.level_counts.items()}
        return replace(self, conditional_model=self.conditional_model.select_groups(groups), **arrays)

    def compute_log_prior(self, point: Array, groups: Array) -> Array:
        # The density of a block's covariance matrix S is det(M)**size, where M is the mean over levels of the marginal
        # information in a level's effects. In a balanced normal design, this is Geisser and Cornfield's prior.
        log_prior = self.covariance.compute_log_density(point[self.regression_size :])
        posteriors = self.integrator.find_modes(self.convert_to_entries(point, groups), groups)
        for factor, posterior in zip(self.factors, posteriors, strict=True):
            shrinkage = np.eye(factor.dimension) - posterior.covariances
            reliability = sum_by_index(posterior.problems, shrinkage.T, len(groups)).T
            for block in factor.blocks:
                span = slice(block.start, block.stop)
                log_prior += len(block) * np.log(np.linalg.det(reliability[:, span, span]))
        return log_prior

    def compute_coefficient_covariance(self, point: Array, groups: Array) -> Array:
        information = self.integrator.compute_coefficient_information(self.convert_to_entries(point, groups), groups)
        return invert_stacked(information.T)[0].T

    def build_simulator(
        self, point: Array, allow_subsample: bool = False, allow_frequency_table: bool = True
    ) -> Simulator:
        roots = [root[0] for root in self.build_roots(point)]
        return MixedSimulator(self.conditional_model, point[: self.regression_size], self.factors, roots)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name not in ("rows", "integrator")}


@dataclass
class _RestrictedObjective:
    model: MixedLikelihood
    max_step: Array

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        return self.model(point, groups, is_restricted=True)
