"""The p-value of a likelihood ratio, by the first method that applies in each group."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wilks.errors import DataError, make_unknown_name_error
from wilks.estimation.dispatch import get_estimator
from wilks.estimation.dispersion import estimate_dispersion, has_counts_with_effects
from wilks.inference.counts.quasi import estimate_target_dispersion, has_overdispersed_counts, is_overdispersed
from wilks.inference.exact.method import is_normal_linear_model
from wilks.inference.joint.skovgaard import are_covariances_simulated, compute_adjusted_root
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity, build_quantity
from wilks.models.capabilities import Simulator, SupportsRandomEffects, SupportsScores, SupportsSimulation
from wilks.models.simulation.replicates import derive_seed
from wilks.models.solution import Solution, has_rows
from wilks.numerics.arrays import Array
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.progress import track_progress
from wilks.numerics.special import get_scipy_special
from wilks.optimize.constrained import ConstrainedMaximum
from wilks.optimize.diagnosis import Status
from wilks.optimize.profile_path import NEAR_BOUNDARY_THRESHOLD

if TYPE_CHECKING:
    from wilks.inference.joint import random_effects as effect_tests
else:
    effect_tests = LazyModule("wilks.inference.joint.random_effects")

_ASYMPTOTIC_UNITS_PER_PARAMETER = 100
"""From this many, times sqrt(df), the size of a nominal 5% test by the limiting distribution is within 0.007."""
_PILOT_REPLICATES, _MAX_REPLICATES = 199, 1999
_SPARSE_PILOT_REPLICATES, _MAX_SPARSE_PILOT_PVALUE = 9, 1e-8
"""A sparse fit's replicates are fitted one by one, so a statistic far beyond the first few needs no more."""
_MAX_DISPERSION_TARGETS = 32
"""The mean dispersion of more targets is estimated from this many, since each takes one value for each row."""
_MIN_PILOT_PVALUE = 0.2
"""A larger p-value is known well enough from the pilot replicates."""
_MIN_EXCEEDANCES = 10
"""Beyond the replicate of this rank, the tail is extrapolated in proportion to that of the limiting distribution."""
_TIE_TOLERANCE = 1e-6
"""Statistics of discrete data that are equal in exact arithmetic differ by the solver's error."""
_MAX_CHUNK_ELEMENTS = 2**15
"""Observations times parameters in the groups that are adjusted together, each with about 30 quadrature nodes."""


class JointTestResult(NamedTuple):
    """The statistic, p-value and method in each group. A group with no test has NaN."""

    statistic: Array
    df: int
    pvalue: Array
    method: Array


class NestedModels(ABC):
    """A null model within a larger one, both of which are submodels of the model of `solution`."""

    solution: Solution
    statistic: Array
    """Twice the difference of their maximized log-likelihoods, or NaN."""
    df: int
    is_on_boundary: bool = False
    """Whether the null model puts one parameter on a bound of its range."""

    @abstractmethod
    def compute_residual_ratios(self) -> Array | None:
        """Return the F test's extra sum of squares over the full model's residual one, if only the mean is tested."""

    @abstractmethod
    def locate_maxima(self, groups: Array) -> tuple[ConstrainedMaximum, ConstrainedMaximum] | None:
        """Return the larger and the null model's maxima in `groups`, or None if the latter cannot be located."""

    @abstractmethod
    def build_null_simulation(self, group: int) -> tuple[Simulator, Callable[[Any], Array]] | None:
        """Return the fitted null model's simulator and the function from replicates to their statistics, or None."""

    @abstractmethod
    def apply_dispersions(self, solution: Solution, dispersions: Array) -> NestedModels:
        """With random effects, return the models in the quasi-likelihood that `solution` maximizes."""

    @property
    def located_solution(self) -> Solution:
        """The solution in whose coordinates `locate_maxima` gives the maxima."""
        return self.solution

    def list_tested_quantities(self, max_count: int) -> list[Quantity]:
        """Return at most `max_count` of the tested targets or, if they are unknown, of the parameters."""
        names = self.solution.model.names
        return [build_quantity(self.solution.model, name) for name in names[:: -(-len(names) // max_count)]]

    def compute_limiting_pvalue(self, statistic: Array) -> Array:
        """Return the chi-square tail; on a boundary, the mean of those with df and df - 1 (Self and Liang, 1987)."""
        chdtrc = get_scipy_special().chdtrc
        pvalue = chdtrc(self.df, statistic)
        if self.is_on_boundary:
            pvalue = (pvalue + (chdtrc(self.df - 1, statistic) if self.df > 1 else 0.0)) / 2
        return np.where(statistic == 0, 1.0, pvalue)


def _compute_exact_pvalues(models: NestedModels, groups: Array, request: InferenceOptions) -> Array | float:
    """Return the p-values of the F test in a normal linear model, or of the chi-square test if sigma is known."""
    solution = models.solution
    if not has_rows(solution) or not is_normal_linear_model(solution.model.parametrization):
        return np.nan
    model, dataset = solution.model, solution.model.dataset
    if model.covariate_parameters != ("mu",) or not get_estimator(solution).maximizes_likelihood:
        return np.nan
    if (ratios := models.compute_residual_ratios()) is None:
        return np.nan
    if "sigma" in model.fixed_parameters:
        pvalues = models.compute_limiting_pvalue(models.statistic)
    else:
        residual_df = dataset.n - (solution.parameter_count - 1)
        pvalues = get_scipy_special().fdtrc(models.df, residual_df, ratios * residual_df / models.df)
    is_complete = dataset.kinds is None or (dataset.reduce_by_group(np.maximum, dataset.kinds) == 0)
    return np.where(is_complete, pvalues, np.nan)[groups]


def _compute_quasi_likelihood_pvalues(models: NestedModels, groups: Array, request: InferenceOptions) -> Array | float:
    """Return, for overdispersed counts, the p-values of the F test of the statistic divided by the dispersion."""
    if has_counts_with_effects(solution := models.solution):
        quantities = models.list_tested_quantities(_MAX_DISPERSION_TARGETS)
        return effect_tests.compute_quasi_pvalues(models, quantities, groups)
    if not has_overdispersed_counts(solution):
        return np.nan
    # The dispersion often grows with the mean, so each target has its own. Their mean is too noisy to lower it.
    quantities = models.list_tested_quantities(_MAX_DISPERSION_TARGETS)
    dispersions, dfs = estimate_target_dispersion(solution, quantities)[:2]
    dispersion, residual_df = dispersions.mean(0), dfs.min(0)
    if has_rows(solution):
        pooled = estimate_dispersion(solution)
        dispersion, residual_df = np.fmax(dispersion, pooled.ratio), pooled.df
    pvalues = get_scipy_special().fdtrc(models.df, residual_df, models.statistic / (models.df * dispersion))
    return np.where(is_overdispersed(solution, quantities, request).any(0), pvalues, np.nan)[groups]


def _compute_satterthwaite_pvalues(models: NestedModels, groups: Array, request: InferenceOptions) -> Array | float:
    """Return the p-values of the approximate F test in a normal model with random effects."""
    model = models.solution.model
    if not isinstance(model, SupportsRandomEffects) or not model.supports_reml or models.is_on_boundary:
        return np.nan
    maxima = models.locate_maxima(groups)
    return np.nan if maxima is None else effect_tests.compute_f_pvalues(models.solution, groups, *maxima)


def _compute_limiting_pvalues(models: NestedModels, groups: Array, request: InferenceOptions) -> Array:
    return models.compute_limiting_pvalue(models.statistic[groups])


def _compute_large_sample_pvalues(models: NestedModels, groups: Array, request: InferenceOptions) -> Array:
    """Return the limiting p-values where no correction would change them."""
    model = models.solution.model
    unit_counts = model.count_informative_units() if isinstance(model, SupportsScores) else model.observation_counts
    if isinstance(model, SupportsRandomEffects):
        unit_counts = model.min_level_counts
    is_large = unit_counts >= _ASYMPTOTIC_UNITS_PER_PARAMETER * len(model.max_step) * np.sqrt(models.df)
    return np.where(
        (is_large | (models.statistic == 0))[groups], _compute_limiting_pvalues(models, groups, request), np.nan
    )


def _compute_adjusted_pvalues(models: NestedModels, groups: Array, request: InferenceOptions) -> Array | float:
    """Return the p-values of Skovgaard's statistic, where both maxima are regular and interior."""
    solution, pvalues = models.located_solution, np.full(len(models.statistic), np.nan)
    model = solution.model
    if (
        isinstance(model, SupportsRandomEffects)
        and not solution.objective_factory
        and (maxima := models.locate_maxima(groups))
    ):
        return models.compute_limiting_pvalue(effect_tests.compute_adjusted_statistics(model, groups, *maxima))
    if (
        not isinstance(model, SupportsScores)
        or models.is_on_boundary
        or solution.has_kinks
        or solution.objective_factory
    ):
        return np.nan
    regular = groups[solution.status[groups] == Status.OK]
    size = (
        1
        if are_covariances_simulated(model)
        else _MAX_CHUNK_ELEMENTS // model.observation_counts.max() // len(solution.point)
    )
    for chunk in np.array_split(regular, np.ceil(len(regular) / max(1, size))) if len(regular) else ():
        if (maxima := models.locate_maxima(chunk)) is None:
            return np.nan
        roots = compute_adjusted_root(model.select_groups(chunk), *maxima, derive_seed(request.rng))
        is_distant = [(np.abs(each.point) > NEAR_BOUNDARY_THRESHOLD) & (model.max_step < np.inf) for each in maxima]
        pvalues[chunk] = np.where(np.any(is_distant, axis=(0, 1)), np.nan, models.compute_limiting_pvalue(roots**2))
    return pvalues[groups]


def _compute_limiting_model_pvalues(models: NestedModels, groups: Array, request: InferenceOptions) -> Array | float:
    """Return the p-values of Skovgaard's statistic without the separated rows, if they are the same in both models.

    The bootstrap would simulate from infinite coefficients, and reject twice as often as it should.
    """
    solution, pvalues = models.located_solution, np.full(len(groups), np.nan)
    model = solution.model
    if not isinstance(model, SupportsScores) or models.is_on_boundary or solution.objective_factory:
        return np.nan
    for index, group in enumerate(groups[:, None]):
        if not solution.is_separated(group.item()) or (maxima := models.locate_maxima(group)) is None:
            continue
        larger, null = (maximum.drop_flat_directions() for maximum in maxima)
        if len(null.information) and len(larger.information) - len(null.information) == models.df:
            root = compute_adjusted_root(model.select_groups(group), larger, null, derive_seed(request.rng))
            pvalues[index] = models.compute_limiting_pvalue(root**2).item()
    return pvalues


def _compute_bootstrap_pvalues(models: NestedModels, groups: Array, request: InferenceOptions) -> Array | float:
    """Return the p-values from replicates of each group's fitted null model."""
    if not isinstance(models.solution.model, SupportsSimulation):
        return np.nan
    seed, pvalues = derive_seed(request.rng), np.full(len(groups), np.nan)
    # Each stage is a number of replicates, and the range of p-values for which it does not suffice.
    stages = [(_PILOT_REPLICATES, 0.0, _MIN_PILOT_PVALUE), (_MAX_REPLICATES, 0.0, 0.0)]
    if request.replicates is not None:
        stages = [(request.replicates, 0.0, 0.0)]
    elif not models.solution.has_batched_refits:
        stages = [(_SPARSE_PILOT_REPLICATES, _MAX_SPARSE_PILOT_PVALUE, np.inf), (_PILOT_REPLICATES, 0.0, 0.0)]
    for index, group in track_progress(enumerate(groups.tolist()), "Bootstrap", len(groups)):
        if (simulation := models.build_null_simulation(group)) is None:
            continue
        simulator, statistic = simulation
        for count, lower, upper in stages:
            replicates = simulator.run_replicates(statistic, count, seed, "Bootstrap")
            pvalues[index] = _estimate_tail_probability(models, replicates, models.statistic[group])
            if not lower <= pvalues[index] < upper:
                break
    return pvalues


def _compute_affordable_pvalues(models: NestedModels, groups: Array, request: InferenceOptions) -> Array | float:
    """Return the bootstrap's p-values, unless each replicate would need a multistart search with scans of the rows."""
    if request.replicates is None and any(map(has_scanned_components, models.solution.list_components())):
        return np.nan
    return _compute_bootstrap_pvalues(models, groups, request)


def has_scanned_components(solution: Solution) -> bool:
    """Return whether the solution has components with kinks or non-regular endpoints."""
    is_irregular = solution.has_kinks or bool(solution.nonregular_parameters)
    return is_irregular and has_rows(solution) and solution.model.family.has_components


def _estimate_tail_probability(models: NestedModels, replicates: Array, statistic: float) -> float:
    """Return the fraction of `replicates` above `statistic`, with half of the ties; NaN if most of them failed."""
    if 2 * len(fitted := np.sort(replicates[~np.isnan(replicates)])) < len(replicates):
        return np.nan
    threshold = min(statistic, fitted[-min(_MIN_EXCEEDANCES, len(fitted))])
    count = ((fitted > threshold + _TIE_TOLERANCE).sum() + (fitted > threshold - _TIE_TOLERANCE).sum()) / 2
    bartlett_factor = max(fitted.mean() / (models.df - models.is_on_boundary / 2), 1.0)
    tails = models.compute_limiting_pvalue(np.array([statistic, threshold]) / bartlett_factor)
    return float((count + 1) / (len(fitted) + 1) * (tails[0] / tails[1] if statistic > threshold else 1))


_RULES = (
    ("exact", _compute_exact_pvalues),
    ("satterthwaite", _compute_satterthwaite_pvalues),
    ("quasi", _compute_quasi_likelihood_pvalues),
    ("profile", _compute_large_sample_pvalues),
    ("rstar", _compute_limiting_model_pvalues),
    ("rstar", _compute_adjusted_pvalues),
    ("bootstrap", _compute_affordable_pvalues),
    ("profile", _compute_limiting_pvalues),
    ("bootstrap", _compute_bootstrap_pvalues),
)
"""Each group takes its p-value from the first rule that does not give NaN. An explicit method is its last rule."""
JOINT_METHODS = ("auto", *dict(_RULES))


def calibrate_likelihood_ratio(models: NestedModels, method: str, request: InferenceOptions) -> JointTestResult:
    """Return the test of the null model against the larger one in each group."""
    if method not in JOINT_METHODS:
        raise make_unknown_name_error("method of a likelihood-ratio test", method, JOINT_METHODS)
    pvalues, names = np.full(len(models.statistic), np.nan), np.full(len(models.statistic), method, dtype=object)
    for name, compute_pvalues in _RULES if method == "auto" else [(method, dict(_RULES)[method])]:
        if len(groups := np.flatnonzero(np.isnan(pvalues) & ~np.isnan(models.statistic))):
            pvalues[groups], names[groups] = compute_pvalues(models, groups, request), name
    if len(pvalues) == 1 and np.isnan(pvalues[0]) and not np.isnan(models.statistic[0]):
        raise DataError(f'method="{method}" does not apply to this likelihood-ratio test. Use method="auto".')
    return JointTestResult(models.statistic, models.df, pvalues, names.astype(str))
