"""Validation of input rows against a family, and their assembly into a `Dataset`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wilks.data.dataset import (
    INTERVAL_CENSORED,
    LEFT_CENSORED,
    LEFT_TRUNCATED,
    OFFSET,
    RIGHT_CENSORED,
    RIGHT_TRUNCATED,
    TRUNCATION_LOWER,
    TRUNCATION_UPPER,
    UNINFORMATIVE,
    UPPER,
    Dataset,
)
from wilks.data.labels import argsort_by_group
from wilks.data.literals import Relation
from wilks.data.rows import RELATION, InputRows
from wilks.errors import DataError
from wilks.families.density import CAUSE
from wilks.families.family import Family
from wilks.numerics.arrays import BLOCK_SIZE, Array, Numeric, any_true, compute_min_max
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import Expr, Number, Symbol

_NO_GROUPS, _EMPTY_MASK = np.zeros(0, dtype=np.intp), np.zeros(0, dtype=bool)
_ROUNDING_WIDTH = 1e-13
"""A censoring interval of less relative width is an exact value with rounding error, and its probability is noise."""


class Violation(NamedTuple):
    """The rows of one column that break a rule. An empty `mask` means that none does."""

    role: str
    mask: Array
    problem: str
    hint: str = ""


def build_dataset(rows: InputRows, family: Family) -> Dataset:
    """Validate `rows`, reduce them to the dataset's rows, and return the dataset.

    Invalid data raise DataError, unless there are groups and some group is valid: invalid groups are then left empty.
    """
    error = drop_invalid_groups(rows, *find_invalid_groups(rows, family))
    drop_zero_weight_rows(rows)
    if rows.source_indices is not None and not len(rows):
        raise error or DataError("All counts or weights are 0, so there is nothing to fit.")
    return build_sorted_dataset(rows, family)


def find_invalid_groups(rows: InputRows, family: Family) -> tuple[Array, DataError | None]:
    """Return the indices of the groups with invalid data, and the error for the first violation."""
    _validate_options(rows, family)
    return summarize_violations(rows, list(_iter_violations(rows, family)))


def summarize_violations(rows: InputRows, violations: Sequence[Violation]) -> tuple[Array, DataError | None]:
    """Return the indices of the groups with a violation, and the error for the first one."""
    if not (violations := [violation for violation in violations if any_true(violation.mask)]):
        return _NO_GROUPS, None
    is_invalid = np.logical_or.reduce([violation.mask for violation in violations])
    groups = _NO_GROUPS if rows.labels is None else np.unique(rows.columns["by"][is_invalid])
    return groups, rows.build_error(*violations[0])


def drop_invalid_groups(rows: InputRows, invalid_groups: Array, error: DataError | None) -> DataError | None:
    """Remove the rows of `invalid_groups` and return `error`, or raise it if no valid group remains."""
    if error is not None:
        if rows.labels is None or len(invalid_groups) == len(rows.labels):
            raise error
        rows.retain_rows(~np.isin(rows.columns["by"], invalid_groups))
    return error


def drop_zero_weight_rows(rows: InputRows) -> None:
    for role in ("counts", "weights"):
        if role in rows.columns and not rows.columns[role].all():
            rows.retain_rows(rows.columns[role] > 0)


def build_sorted_dataset(rows: InputRows, family: Family) -> Dataset:
    """Sort validated `rows` by group, in place, and return their dataset."""
    group_count = 0 if rows.labels is None else len(rows.labels)
    if group_count and isinstance(order := argsort_by_group(rows.columns["by"], group_count), np.ndarray):
        rows.retain_rows(order)
    inputs = rows.columns
    sizes = np.diff(inputs["by"].searchsorted(np.arange(group_count + 1))) if group_count else np.array([len(rows)])
    columns, kinds = {name: inputs[name] for name in (*family.columns, CAUSE) if name in inputs}, None
    if not inputs.keys().isdisjoint(("lower", "event", CAUSE, RELATION, "truncation_lower", "truncation_upper")):
        kinds, bounds = classify_observations(family, inputs, *_get_censoring_bounds(inputs, family))
        columns = bounds | {name: column for name, column in columns.items() if name != "x"}
    if "offset" in inputs:
        columns[OFFSET] = inputs["offset"]
    weights = inputs.get("counts")
    if "weights" in inputs:
        weights = inputs["weights"] / inputs["weights"].max()  # The sum of the raw weights could overflow.
        weights /= np.repeat(Dataset(columns, sizes).reduce_by_group(np.add, weights) / sizes, sizes)
    return Dataset(
        columns, sizes, weights, kinds, clusters=inputs.get("cluster"), has_sampling_weights="weights" in inputs
    )


def _validate_options(rows: InputRows, family: Family) -> None:
    if len(family.fixed_parameters) == len(family.ranges):
        raise DataError(f"Every parameter of {family!r} is fixed, so there is nothing to estimate.")
    if "trials" in family.columns and "trials" not in rows.columns:
        raise DataError(f"The {family.name} family needs trials=: one number, or one per row.")
    if "trials" in rows.columns and "trials" not in family.columns:
        raise DataError(f"The {family.name} family has no trials. Use the binomial family, or omit trials=.")
    if "counts" in rows.columns and "weights" in rows.columns:
        raise DataError("Give counts= (frequency weights) or weights= (sampling weights), not both.")


def compute_support_bounds(family: Family, columns: Mapping[str, Array]) -> tuple[Numeric, Numeric]:
    """Return the endpoints of the union of the family's supports over all values of its free parameters."""
    lower, upper = family.support
    if isinstance(lower, Number) and isinstance(upper, Number):
        return lower.value, upper.value
    constants = {**family.fixed_parameters, **{name: columns[name] for name in family.columns[1:] if name in columns}}

    def evaluate_endpoint(endpoint: Expr, side: int) -> Numeric:
        if endpoint.free_names <= constants.keys():
            return evaluate_expression(endpoint, constants)
        return family.parameters[endpoint.name][side] if isinstance(endpoint, Symbol) else (-math.inf, math.inf)[side]

    lowest, highest = evaluate_endpoint(lower, 0), evaluate_endpoint(upper, 1)
    if family.atom is not None:
        return np.minimum(lowest, family.atom[0] - math.ulp(0.0)), np.maximum(highest, family.atom[0])
    return lowest, highest


def _find_outside_support(x: Array, family: Family, rows: InputRows) -> Array:
    """Return the mask of the values `x` that the family cannot take, or an empty mask."""
    lower, upper = compute_support_bounds(family, rows.columns)
    minimum, maximum = rows.get_range("x") if x is rows.columns.get("x") else compute_min_max(x)
    margin = 0.5 * family.discrete
    if isinstance(lower, float) and isinstance(upper, float) and lower - margin < minimum <= maximum < upper + margin:
        return _EMPTY_MASK
    is_outside: Array = (x < lower) | (x > upper) | np.isinf(x)
    if not family.discrete and (is_endpoint := (x == lower) | (x == upper)).any():
        # An endpoint belongs to the support if the log-density is finite there.
        base = family
        while base.known_columns and base.base is not None:
            base = base.base
        values = base.typical_values | dict(base.fixed_parameters)
        values |= {name: value for name, value in family.fixed_parameters.items() if name in base.ranges}
        values |= base.get_typical_columns(1.0)
        is_outside[is_endpoint] |= ~np.isfinite(base.evaluate_formula("log_density", values, x[is_endpoint]))
        for endpoint, limit in zip(family.support, (lower, upper), strict=True):
            if endpoint.free_names & family.parameters.keys():
                is_outside |= x == limit  # A parameter's range is an open interval.
    return is_outside


def _find_non_integers(values: Array) -> Array:
    """Return the mask of non-integers, or an empty mask. Valid data are checked in cache-sized blocks."""
    for start in range(0, len(values), 4 * BLOCK_SIZE):
        if any_true((block := values[start : start + 4 * BLOCK_SIZE]) != np.floor(block)):
            return values != np.floor(values)
    return _EMPTY_MASK


def _get_censoring_bounds(columns: Mapping[str, Array], family: Family) -> tuple[Array, Array]:
    """Return each row as an interval (lower, upper], with infinite open ends. Equal bounds mean an exact value."""
    if "x" not in columns:
        return np.fmax(columns["lower"], -np.inf), np.fmin(columns["upper"], np.inf)
    lower = upper = x = columns["x"]
    if "event" in columns:
        upper = np.maximum(x, (0.5 - columns["event"]) * np.inf)  # `where` is slow on a mask in random order.
    if (relations := columns.get(RELATION)) is not None:
        # For counts, X < 3 is X <= 2, and X >= 3 is X > 2.
        limit = x - family.discrete * np.isin(relations, (Relation.LESS, Relation.GREATER_EQUAL))
        lower = np.where(relations < 0, -np.inf, limit)
        upper = np.select([relations < 0, relations > 0], [limit, np.inf], upper)
    return lower, upper


def _iter_violations(rows: InputRows, family: Family) -> Iterator[Violation]:
    """Yield the result of each check, in the order in which errors are reported."""
    columns = rows.columns
    for role in ("trials", "counts", "weights"):
        if role in columns and (rows.get_range(role)[0] < 0 or rows.get_range(role)[1] == math.inf):
            yield Violation(role, (columns[role] < 0) | np.isinf(columns[role]), "must be finite and non-negative")
        if role in columns and role != "weights":
            hint = "For sampling weights, use weights=." if role == "counts" else ""
            yield Violation(role, _find_non_integers(columns[role]), "must be integers", hint)
    for role, (name, _, bounds) in family.known_columns.items():
        if not all(map(bounds.contains, rows.get_range(role))):
            problem = "must be finite" if bounds.link == "identity" else f"must be inside {bounds}, the range of {name}"
            yield Violation(role, ~bounds.contains(columns[role]), problem)
    if "offset" in columns:
        yield Violation("offset", np.isinf(columns["offset"]), "must be finite")
    if (event := columns.get("event")) is not None:
        hint = 'For other codes, give an expression, such as event="status == 2".'
        yield Violation("event", (event != 0) & (event != 1), "must be 1 (observed) or 0 (censored)", hint)
        if RELATION in columns:
            is_contradictory = np.where(event == 0, columns[RELATION] < 0, columns[RELATION] > 0)
            hint = "event=0 means that the value is exceeded. Correct those rows, or omit event=."
            yield Violation("event", is_contradictory, "contradicts the < or > in the response", hint)
    lower, upper = _get_censoring_bounds(columns, family)
    if CAUSE in columns:
        yield from _iter_cause_violations(columns, family, upper == np.inf)
    role = "x" if "x" in columns else "lower"
    yield from _iter_support_violations(rows, family, role, lower, upper)
    if (threshold := family.traits.threshold) and upper is not lower:
        is_ambiguous = (lower < threshold.value) & (upper > threshold.value) & np.isfinite(lower)
        problem = f"is censored to an interval that contains threshold={threshold.value:g}"
        yield Violation(role, is_ambiguous, problem, "Choose a threshold at or below the lower limit of each such row.")
    if family.discrete:
        problem, hint = f"must be integers for the {family.name} family", "For measurements, use a continuous family."
        for name, values in ({"x": columns["x"]} if role == "x" else {"lower": lower, "upper": upper}).items():
            yield Violation(name, _find_non_integers(values), problem, hint)
    if "truncation_lower" in columns or "truncation_upper" in columns:
        start, stop = columns.get("truncation_lower", -np.inf), columns.get("truncation_upper", np.inf)
        # A continuous value at the lower bound has the same likelihood as one just above it.
        is_below = (upper < start) | ((upper == start) & (bool(family.support_margin) | (lower < upper)))
        is_above = (lower > stop) | ((lower == stop) & (lower < upper))
        problem = "must lie inside the truncation interval (lower, upper]"
        yield Violation(role, is_below | is_above | (start >= stop), problem)


def _iter_cause_violations(columns: Mapping[str, Array], family: Family, is_running: Array) -> Iterator[Violation]:
    """Check the causes of competing risks, in which a missing value has become 0."""
    causes, count = columns[CAUSE], len(getattr(family, "components", ()))
    problem, hint = f"must be a component's number, from 1 to {count}", "Leave an unknown cause missing."
    yield Violation(CAUSE, ~np.isin(causes, np.arange(count + 1)), problem, hint)
    yield Violation(CAUSE, (causes > 0) & is_running, "must be 0 or missing in a right-censored row")


def _iter_support_violations(
    rows: InputRows, family: Family, role: str, lower: Array, upper: Array
) -> Iterator[Violation]:
    """Check that exact values lie in the support, and that censoring intervals overlap it."""
    is_outside = _find_outside_support(lower, family, rows)
    if upper is not lower:
        yield Violation(role, lower > upper, "is above the upper bound")
    # A continuous row whose lower limit is inside the support overlaps it.
    if upper is not lower and (len(is_outside) or family.discrete):
        support_lower, support_upper = compute_support_bounds(family, rows.columns)
        is_disjoint = (lower >= support_upper) | (upper < support_lower if family.discrete else upper <= support_lower)
        if role == "x":  # A negative censored lifetime is an error, although it would carry no information.
            is_disjoint |= rows.columns["x"] < support_lower - family.discrete
        is_outside = (is_disjoint & (lower != upper)) | ((lower == upper) & (is_outside if len(is_outside) else False))
    if len(is_outside):
        limits = zip(compute_support_bounds(family, rows.columns), family.support, strict=True)
        support = " to ".join(repr(endpoint) if np.ndim(limit) else f"{limit:g}" for limit, endpoint in limits)
        hint = "Check the values, treat them as censored with between(), or choose another family."
        yield Violation(role, is_outside, f"must lie in the support of the {family.name} family ({support})", hint)


def classify_observations(
    family: Family, input_columns: Mapping[str, Array], lower: Array, upper: Array
) -> tuple[Array | None, dict[str, Array]]:
    """Return the kind of each row (None if all are exact and untruncated) and the dataset columns for those kinds.

    `input_columns` may contain `truncation_lower`, `truncation_upper`, and the family's auxiliary columns.
    """
    support_lower, support_upper = compute_support_bounds(family, input_columns)
    support_lower = support_lower - family.support_margin
    if threshold := family.traits.threshold:  # Censoring within the atom loses no information.
        lower = np.where(upper <= threshold.value, upper, lower)
    is_exact, kinds, columns = lower == upper, np.zeros(len(lower), dtype=np.int8), {}
    if not family.discrete and any_true(~is_exact & (upper < np.inf)):
        is_exact |= upper - lower < _ROUNDING_WIDTH * np.abs(lower)
    if (bound := input_columns.get("truncation_lower")) is not None and (is_truncated := bound > support_lower).any():
        columns[TRUNCATION_LOWER] = np.where(is_truncated, np.floor(bound) if family.discrete else bound, -np.inf)
        kinds[is_truncated] += LEFT_TRUNCATED
        lower = np.maximum(lower, columns[TRUNCATION_LOWER])
    if (bound := input_columns.get("truncation_upper")) is not None and (is_truncated := bound < support_upper).any():
        columns[TRUNCATION_UPPER] = np.where(is_truncated, np.floor(bound) if family.discrete else bound, np.inf)
        kinds[is_truncated] += RIGHT_TRUNCATED
        upper = np.minimum(upper, columns[TRUNCATION_UPPER])
    is_open_below, is_open_above = lower <= support_lower, upper >= support_upper
    is_left, has_lower = ~is_exact & is_open_below, ~(is_exact | is_open_below)
    is_right, is_interval = has_lower & is_open_above, has_lower & ~is_open_above
    x = np.where(is_left, np.where(is_open_above, np.inf, upper), lower) if any_true(is_left) else lower
    if any_true(is_interval):
        columns[UPPER] = upper
    # Arithmetic on masks is several times faster than `where` when the kinds are in random order.
    for mask, code in (is_left, LEFT_CENSORED), (is_right, RIGHT_CENSORED), (is_interval, INTERVAL_CENSORED):
        kinds += mask.view(np.int8) * code
    kinds[np.isinf(x)] = UNINFORMATIVE
    # A recorded cause censors the lifetimes of the other causes.
    return kinds if np.count_nonzero(kinds) or CAUSE in input_columns else None, {"x": x, **columns}
