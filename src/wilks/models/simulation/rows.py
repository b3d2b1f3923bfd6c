"""Replicates of a dataset under a known model: the same size, design, trials, truncation and kind of censoring."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from wilks.data.dataset import TRUNCATION_LOWER, TRUNCATION_UPPER, UPPER, Dataset
from wilks.data.deferred_designs import DeferredDesigns
from wilks.data.distinct_rows import merge_equal_rows
from wilks.data.validation import classify_observations
from wilks.errors import DataError
from wilks.families.density import CAUSE
from wilks.families.family import Family, Values
from wilks.families.vector import VectorFamily, get_component_names
from wilks.models.capabilities import SupportsRows
from wilks.models.simulation.censoring import CensoringModel
from wilks.models.simulation.replicates import ChunkedSimulator
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.roots import find_threshold
from wilks.symbolic.emit import evaluate_expression

if TYPE_CHECKING:
    from wilks.families.combinators.risks import CompetingRisksFamily

MAX_SIMULATED_ROWS = 10**7
ASYMPTOTIC_ROW_COUNT = 1000
"""With this many informative rows, the distribution of a standardized statistic is close to its limit."""
_MIN_FREQUENCY_TABLE_ROWS = 200
"""With fewer rows, drawing each is as cheap as drawing the frequency of each value."""
_NEGLIGIBLE_PROBABILITY, _MAX_MISSING_PROBABILITY = 1e-18, 1e-9
"""A table omits values below the first, which no dataset would contain. The second allows for rounding in its sum."""
_MIN_RELATIVE_SINGULAR_VALUE, _MAX_LEVERAGE = 1e-9, 0.25
"""A subsample's design must have full rank, with no coefficient that depends on four rows or fewer."""
_MAX_DENSE_ELEMENTS = 2**18
"""A wide design with more elements than this fills a batch of replicates by itself."""
_MAX_DISTINCT_FRACTION = 0.85
"""With more of the rows distinct, merging the others does not repay the sort."""
_FAR_TAIL_LOG_SURVIVAL = -20
"""Below this, the distribution function keeps too few digits of the tail probability to be inverted."""


class RowSimulator(ChunkedSimulator):
    """Draws replicates as the groups of one dataset.

    With `allow_subsample`, a long dataset is represented by fewer rows. With `allow_frequency_table`, many counts are
    drawn as the frequency of each value, and equal rows of a censored or truncated sample are merged.
    """

    is_sparse = False
    """Whether each replicate is fitted by itself, which keeps a wide design sparse."""

    def __init__(self, model: SupportsRows, point: Array, allow_subsample: bool, allow_frequency_table: bool) -> None:
        dataset, parametrization = model.dataset, model.parametrization
        self.family = family = parametrization.family if model.has_scalar_rows else model.family
        self.n = int(dataset.n[0])
        is_complete = dataset.is_simple_sample
        self.is_iid = is_complete and model.has_iid_rows
        if has_shared_values := family.is_vector or model.has_iid_rows:
            steps = model.compute_row_steps(point, np.zeros(1, dtype=np.intp))
            values = parametrization.compute_parameter_values(model.reference_values, steps)
            self.values: Values = {name: np.ravel(value)[0] for name, value in values.items()}
        self.probability_table = None
        if allow_frequency_table and self.is_iid and family.discrete and self.n >= _MIN_FREQUENCY_TABLE_ROWS:
            self.probability_table = tabulate_probabilities(family, self.values, max_count=self.n // 2)
        if self.probability_table:
            self.elements_per_replicate = len(self.probability_table[0])
            return
        self.is_sparse = isinstance(dataset.designs, DeferredDesigns) and dataset.design_size > _MAX_DENSE_ELEMENTS
        if allow_subsample and not self.is_sparse:
            template = _select_sufficient_subsample(dataset, family)
        else:
            dataset.require_in_memory("A study by simulation")
            template = _expand_frequency_weights(dataset, self.n)
        self.template, self.n = template, template.row_count
        self.elements_per_replicate = self.n * len(family.columns) + template.design_size
        if not has_shared_values:
            self.values = model.with_dataset(template, model.reference_values).compute_row_parameters(point)
        self.values = {**self.values, **{name: template.columns[name] for name in family.columns[1:]}}
        self.censoring = CensoringModel(template, family.discrete) if template.is_censored else None
        is_mergeable = allow_frequency_table and template.kinds is not None and model.has_iid_rows
        is_mergeable &= template.clusters is None and not (template.has_sampling_weights or family.has_components)
        self.merges_rows = is_mergeable and merge_equal_rows(template).row_count < _MAX_DISTINCT_FRACTION * self.n

    def draw_replicates(self, count: int, rng: np.random.Generator) -> Dataset:
        if self.probability_table:
            x, probabilities = self.probability_table
            counts = rng.multinomial(self.n, probabilities, count)
            is_observed = counts > 0
            return Dataset({"x": x[np.nonzero(is_observed)[1]]}, is_observed.sum(1), counts[is_observed].astype(float))
        family, template, shape, sizes = self.family, self.template, (count, self.n), np.full(count, self.n)
        if self.is_iid:
            return Dataset({"x": np.asarray(family.draw_variates(self.values, shape, rng), dtype=float).ravel()}, sizes)
        tiled = template.select_rows(np.tile(np.arange(self.n), count), sizes)
        if isinstance(family, VectorFamily):
            rows = family.spec.draw_variates(self.values, family.dimension, shape, rng).reshape(-1, family.dimension)
            components = zip(get_component_names(family.dimension), np.array(rows.T, float, order="C"), strict=True)
            return replace(tiled, columns=tiled.columns | dict(components))
        if template.is_truncated:
            limits = template.truncation_limits
            x = _draw_truncated(family, self.values, *limits, rng.random(shape))
        else:
            x = np.asarray(family.draw_variates(self.values, shape, rng), dtype=float)
        lower, upper = self.censoring(x, rng) if self.censoring else (x, x)
        if CAUSE in template.columns:
            causes = self._draw_causes(x, upper < np.inf, rng).ravel()
            tiled = tiled.replace_columns(tiled.columns | {CAUSE: causes}, tiled.designs)
        replicates = replace_responses(tiled, family, lower.ravel(), upper.ravel())
        return merge_equal_rows(replicates) if self.merges_rows else replicates

    def _evaluate_replicates(self, statistic: Callable[[Any], Array], count: int, rng: np.random.Generator) -> Array:
        if not self.is_sparse:
            return super()._evaluate_replicates(statistic, count, rng)
        return np.concatenate([statistic(self.draw_replicates(1, rng)) for _ in range(count)], axis=-1)

    def _draw_causes(self, x: Array, has_failed: Array, rng: np.random.Generator) -> Array:
        """Return the cause of each failure, which is unknown as often as in the data."""
        failure_count = int(np.count_nonzero(self.template.censoring_bounds[1] < np.inf))
        known_fraction = np.count_nonzero(self.template.columns[CAUSE]) / max(failure_count, 1)
        causes = cast("CompetingRisksFamily", self.family).draw_causes(self.values, x, rng)
        return np.where(has_failed & (rng.random(x.shape) < known_fraction), causes, 0.0)


def replace_responses(dataset: Dataset, family: Family, lower: Array, upper: Array) -> Dataset:
    """Return `dataset` with responses that lie between `lower` and `upper`."""
    other_columns = {name: column for name, column in dataset.columns.items() if name not in ("x", UPPER)}
    truncation_limits = {
        role: other_columns[name]
        for role, name in (("truncation_lower", TRUNCATION_LOWER), ("truncation_upper", TRUNCATION_UPPER))
        if name in other_columns
    }
    kinds, columns = classify_observations(family, other_columns | truncation_limits, lower, upper)
    return replace(dataset, columns=columns | other_columns, kinds=kinds)


def tabulate_probabilities(family: Family, values: Values, max_count: int) -> tuple[Array, Array] | None:
    """Return the values of non-negligible probability and their probabilities, or None if over `max_count`."""
    lowest, highest = (
        evaluate_expression(endpoint, {**family.fixed_parameters, **values}) for endpoint in family.support
    )
    median, half_width = float(family.evaluate_formula("quantile", values, 0.5)), 16
    while half_width <= 4 * max_count:
        x = np.arange(max(median - half_width, lowest), min(median + half_width, highest) + 1)
        mass = np.exp(family.evaluate_formula("log_density", values, x) + 0 * x)
        is_negligible = mass < _NEGLIGIBLE_PROBABILITY
        if (
            mass.sum() > 1 - _MAX_MISSING_PROBABILITY
            and (is_negligible[[0, -1]] | (x[[0, -1]] == (lowest, highest))).all()
        ):
            kept_indices = np.flatnonzero(~is_negligible)
            x, mass = x[kept_indices[0] : kept_indices[-1] + 1], mass[kept_indices[0] : kept_indices[-1] + 1]
            return (x, mass / mass.sum()) if len(x) <= max_count else None
        half_width *= 2
    return None


def _expand_frequency_weights(dataset: Dataset, size: int) -> Dataset:
    """Return `size` evenly spaced rows of `dataset`, in which a frequency weight counts as that many rows."""
    if size > MAX_SIMULATED_ROWS:
        raise DataError(
            f"Samples of more than {MAX_SIMULATED_ROWS:,} rows cannot be simulated, and this one has {size:,}."
        )
    if dataset.weights is None or dataset.has_sampling_weights:
        return dataset.subsample_rows(size)
    totals = np.cumsum(dataset.weights)
    rows = np.searchsorted(totals, (np.arange(size) + 0.5) * (totals[-1] / size))
    return replace(dataset.select_rows(rows), weights=None)


def _select_sufficient_subsample(dataset: Dataset, family: Family) -> Dataset:
    """Return the fewest rows, by doubling, that contain enough events and determine every coefficient."""
    size = required_rows = max(ASYMPTOTIC_ROW_COUNT, 50 * sum(len(design) for design in dataset.designs.values()))
    while size < dataset.n[0]:
        subsample = _expand_frequency_weights(dataset, size)
        lower, upper = subsample.censoring_bounds
        events = np.isfinite(upper - lower).sum() or min(np.isinf(lower).sum(), np.isinf(upper).sum())
        if family.discrete:
            events = min(events, size - np.unique(lower, return_counts=True)[1].max())
        if family.traits.threshold:
            events = min(events, np.count_nonzero(upper > family.traits.threshold.value))
        if 4 * events >= required_rows and all(_has_low_leverage(design) for design in subsample.designs.values()):
            return subsample
        size *= 2
    return _expand_frequency_weights(dataset, int(dataset.n[0]))


def _has_low_leverage(design: Array) -> bool:
    """Return whether no coefficient is determined by only a few rows."""
    _, singular_values, singular_vectors = np.linalg.svd(design, full_matrices=False)
    is_full_rank = singular_values[-1] > _MIN_RELATIVE_SINGULAR_VALUE * singular_values[0]
    return bool(is_full_rank and np.square(singular_vectors).sum(0).max() < _MAX_LEVERAGE)


def _draw_truncated(family: Family, values: Values, lower: Numeric, upper: Numeric, uniform: Array) -> Array:
    """Return draws from (`lower`, `upper`], by inverting the distribution function at `uniform`."""
    log_survival_lower, log_survival_upper = (
        family.evaluate_formula("log_survival", values, x) for x in (lower, upper)
    )
    first, last = -np.expm1(log_survival_lower), -np.expm1(log_survival_upper)
    x = np.array(family.evaluate_formula("quantile", values, first + (last - first) * uniform), dtype=float)
    if (is_far_tail := np.broadcast_to(log_survival_lower < _FAR_TAIL_LOG_SURVIVAL, x.shape)).any():
        required = log_survival_lower + np.log1p(uniform * np.expm1(log_survival_upper - log_survival_lower))
        required, start = required[is_far_tail], np.broadcast_to(lower, x.shape)[is_far_tail]
        tail_values = {name: np.broadcast_to(value, x.shape)[is_far_tail] for name, value in values.items()}

        def is_past_quantile(trial: Array, indices: Array) -> Array:
            selected = {name: value[indices] for name, value in tail_values.items()}
            is_past: Array = ~(family.evaluate_formula("log_survival", selected, trial) > required[indices])
            return is_past

        x[is_far_tail] = find_threshold(is_past_quantile, start, is_integer=family.discrete)
    result: Array = np.clip(x, lower + family.discrete, upper)
    return result
