"""Whether the components at a local maximum are sound."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from wilks.data.dataset import EXACT, LEFT_CENSORED, RIGHT_CENSORED
from wilks.families.combinators.components import ComponentFamily
from wilks.families.density import CAUSE
from wilks.models.capabilities import SupportsRows
from wilks.models.components.breakpoints import find_breakpoints
from wilks.models.independent.starting_values import impute_censored_values
from wilks.numerics.arrays import Array, Numeric
from wilks.optimize.diagnosis import Status, set_status_where
from wilks.symbolic.emit import compile_expressions

_NEGLIGIBLE_COUNT = 1e-3
"""A component with fewer expected rows has vanished."""
_FEW_ROWS_PER_PARAMETER = 5
"""Chance clusters of fewer rows than this give spurious maxima."""
_NARROW_WIDTH_RATIO = 0.15
"""A chance cluster is narrower than this, relative to the widest component."""
_CHANCE_LOGLIK_GAIN = 7.0
"""About (e n / m)**p exp(-g (m - p) / m) chance clusters of m rows about p position parameters gain g. One is
accepted if that number is below exp(-7)."""
_MAX_LINK_DISTANCE = 33.0
"""A scale that has shrunk by exp(-33) is rounding error, so its spike may seem to have no rows."""
_MAX_BATCH_ROWS = 2**18
"""The rows that are copied at once to diagnose several points."""


class ComponentDiagnosis(NamedTuple):
    """Arrays of shape (components, groups)."""

    counts: Array
    """The expected number of rows that belong to each component."""
    is_collapsed: Array
    is_vanished: Array
    """Whether a component has no rows from which to estimate its free parameters."""


def compute_memberships(model: SupportsRows, point: Array) -> Array:
    """Return the (components, rows) probability that each row belongs to each component."""
    family, dataset = cast(ComponentFamily, model.parametrization.family), model.dataset
    inputs = {**dataset.columns, **model.compute_row_parameters(point), "x": impute_censored_values(dataset)}

    def evaluate_memberships(kind: str) -> Numeric:
        if (terms := family.get_cached(("memberships", kind), lambda: family.build_log_memberships(kind))) is None:
            return 0.0
        outputs = compile_expressions(tuple(terms), tuple(inputs))(inputs.values())
        return np.exp(np.broadcast_arrays(*outputs, inputs["x"])[:-1])

    memberships: Array = evaluate_memberships("log_density")
    for code, kind in ((RIGHT_CENSORED, "log_survival"), (LEFT_CENSORED, "log_cdf")):
        if dataset.kinds is not None and (is_censored := dataset.censoring_codes == code).any():
            memberships = np.where(is_censored, evaluate_memberships(kind), memberships)
    if (causes := dataset.columns.get(CAUSE)) is not None:
        memberships = np.where(causes > 0, causes == np.arange(1, len(memberships) + 1)[:, None], memberships)
    return np.nan_to_num(memberships)


def _compute_widths(model: SupportsRows, point: Array, memberships: Array, counts: Array) -> Array:
    """Return the reciprocal of the geometric mean density of each component at its own exact rows."""
    dataset = model.dataset
    values = {**dataset.columns, **model.compute_row_parameters(point)}
    log_densities = model.parametrization.family.evaluate_formula("log_density", values, dataset.columns["x"])
    weights = memberships if dataset.kinds is None else memberships * (dataset.censoring_codes == EXACT)
    totals = dataset.sum_by_group(np.where(weights > 0, weights * (log_densities + np.log(memberships)), 0.0))
    widths: Array = counts / dataset.n * np.exp(-totals / dataset.sum_by_group(weights))
    return widths


def _has_two_values(model: SupportsRows, memberships: Array) -> Array:
    """Return whether the rows of each component have at most two values, with shape (components, groups)."""
    dataset, has_inner_values = model.dataset, []
    for x in np.where(memberships > _NEGLIGIBLE_COUNT, dataset.columns["x"], np.nan):
        lowest, highest = (dataset.reduce_by_group(each, x).repeat(dataset.group_sizes) for each in (np.fmin, np.fmax))
        has_inner_values.append(dataset.reduce_by_group(np.add, (lowest < x) & (x < highest)) > 0)
    return ~np.array(has_inner_values)


def diagnose_components(model: SupportsRows, point: Array, effect_names: Sequence[str] = ()) -> ComponentDiagnosis:
    """Find the components that have vanished, or collapsed onto a few rows.

    One that can shrink to a point has collapsed if it has no more rows than parameters, or if its rows are few, close
    together, and explained no better than the tightest cluster that chance would give. `effect_names` repeats a
    parameter once for each parameter of its random effects.
    """
    family, dataset = cast(ComponentFamily, model.family), model.dataset
    memberships = compute_memberships(model, point)
    coordinate_counts = Counter(
        dict.fromkeys(family.parameters, 1) | {name: len(x) for name, x in dataset.designs.items()}
    )
    coordinate_counts.update(effect_names)
    sizes = np.array([[sum(coordinate_counts[name] for name in each.ranges)] for each in family.components])
    counts = dataset.sum_by_group(memberships)
    is_empty = counts < _NEGLIGIBLE_COUNT
    is_suspect = (sizes > 1) & ~is_empty & (counts < _FEW_ROWS_PER_PARAMETER * sizes) & (not family.discrete)
    if (causes := dataset.columns.get(CAUSE)) is not None:
        is_suspect &= dataset.sum_by_group(causes == np.arange(1, len(sizes) + 1)[:, None]) == 0
    if is_suspect.any():
        widths = _compute_widths(model, point, memberships, counts)
        gains = dataset.sum_by_group(-np.log1p(-np.minimum(memberships, 1))) - counts
        is_narrow = widths < _NARROW_WIDTH_RATIO * np.fmax.reduce(widths)
        log_chances = (sizes - 1) * (1 + np.log(dataset.n / counts)) - gains * (1 - (sizes - 1) / counts)
        is_chance = is_narrow & (log_chances > -_CHANCE_LOGLIK_GAIN)
        is_suspect &= (counts < sizes + 0.5) | is_chance
    if names := {each.name for each in find_breakpoints(model.parametrization)}:
        # On tied rows at a breakpoint, the scale converges to the rounding error of its position instead of diverging.
        components = cast(ComponentFamily, model.parametrization.family).components
        has_breakpoint = np.array([[not names.isdisjoint(each.ranges)] for each in components])
        is_suspect |= has_breakpoint & (sizes > 1) & ~is_empty & _has_two_values(model, memberships)
    return ComponentDiagnosis(counts, is_suspect, is_empty & (sizes > 0))


def find_coincident_groups(model: SupportsRows, point: Array) -> Array:
    """Return the groups whose rows all have the same memberships, so that the components are one distribution."""
    dataset, memberships = model.dataset, compute_memberships(model, point)
    ranges = [
        dataset.reduce_by_group(np.maximum, row) - dataset.reduce_by_group(np.minimum, row) for row in memberships
    ]
    is_coincident: Array = (np.max(ranges, axis=0) < _NEGLIGIBLE_COUNT) & np.isfinite(point).all(0)
    return is_coincident


def find_sound_points(model: SupportsRows, points: Array, groups: Array, status: Array) -> Array:
    """Return whether each of `points` may win the search of its entry of `groups`, in batches of bounded memory."""
    batches = np.cumsum(model.dataset.group_sizes[groups]) // _MAX_BATCH_ROWS
    return np.concatenate(
        [
            classify_results(model.select_groups(groups[indices]), points[:, indices], status[indices])[1]
            for indices in np.split(np.arange(len(groups)), np.flatnonzero(np.diff(batches)) + 1)
        ]
    )


def classify_results(model: SupportsRows, point: Array, status: Array) -> tuple[Array, Array, Array]:
    """Return the status of each maximization, whether it may win the search, and its smallest component's count.

    A redundant fit may win, since a lower maximum is then not an estimate.
    """
    diagnosis = diagnose_components(model, point)
    status = set_status_where(status, np.logical_or.reduce(diagnosis.is_vanished), Status.NOT_IDENTIFIABLE)
    is_candidate = (status <= Status.BOUNDARY) | (status == Status.NOT_IDENTIFIABLE)
    is_unresolved = ((np.abs(point) > _MAX_LINK_DISTANCE) & (model.max_step < np.inf)).any(0)
    is_candidate &= ~(is_unresolved & (status == Status.NOT_IDENTIFIABLE))
    return status, is_candidate & ~diagnosis.is_collapsed.any(0), diagnosis.counts.min(0)
