"""Starting values for a family of components: each component is fitted to one window of the ordered rows."""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import islice, pairwise, permutations
from typing import cast

import numpy as np

from wilks.data.dataset import OFFSET, RIGHT_CENSORED, UNINFORMATIVE, Dataset
from wilks.families.combinators.components import ComponentFamily
from wilks.families.density import CAUSE
from wilks.families.family import Family, Values
from wilks.families.ranges import Range
from wilks.models.independent.likelihood import Likelihood
from wilks.models.independent.starting_values import compute_initial_reference_values, impute_censored_values
from wilks.models.parametrization import get_default_parametrization
from wilks.models.solution import ModelSpecification
from wilks.numerics.arrays import Array, Numeric
from wilks.optimize.multistart import generate_quasirandom_points

_MIN_RESPONSIBILITY = 0.005
"""Every row has this weight in every component, so that a window of tied values still has a positive variance."""
MIN_PEAK_RESPONSIBILITY = 1e-5
"""The same for a narrow peak, which distant rows of a greater weight would widen out of its basin."""
_NARROW_WINDOWS = (*pairwise(np.linspace(0, 1, 6)), (0.0, 0.06), (0.94, 1.0))
"""Quantile levels between which a peak may lie on top of the other components."""
_NARROWER_WINDOWS = tuple(pairwise(np.linspace(0, 1, 11)))
"""Further ones for three or more exchangeable components. Unlike ones have more starts, and rely on relocation."""
_BUMP_HALF_WIDTH, _SIDEBAND_WIDTH = 0.025, 0.075
"""In quantile levels: the window in which a sharper peak is sought, and the band on each side of it."""
_BUMP_CENTERS = np.linspace(0.1, 0.9, 161)
_MIN_BUMP_SCORE = 2.0
"""The excess density of a peak, in standard errors, below which its start is not worth the time."""
_SPLITS_PER_CUT, _MAX_SPLIT_COUNT = 4, 28
"""The quasirandom partitions, whose number grows with the square of the number of cuts, and its limit in all orders."""
_MAX_ORDER_COUNT = 6
"""Every order of three different families."""
_MIN_KNOWN_COUNT, _MIN_KNOWN_FRACTION = 8, 0.5
"""With this many failures of each cause, and this fraction of all, the other starts reach no higher maximum."""
_ENDPOINT_GAPS = 2.0
"""In mean gaps between rows: how far beyond the last row the support of a competing risk ends at the start."""


@lru_cache(maxsize=64)
def generate_windows(labels: tuple[int, ...]) -> tuple[Array, Array]:
    """Return (components, starts, 2) windows in [0, 1], and whether each start's are in values instead of ranks.

    Components with equal `labels` are exchangeable, so only one of their orders is needed.
    """
    count = len(labels)

    def split_at(cuts: Array) -> Array:
        return np.column_stack([np.append(0.0, cuts), np.append(cuts, 1.0)])

    if count == 1:
        return np.array([[[0.0, 1.0]]]), np.zeros(1, dtype=bool)
    orders = {tuple(labels[index] for index in np.argsort(order)): order for order in permutations(range(count))}
    split_count = min(_SPLITS_PER_CUT * (count - 1) ** 2, _MAX_SPLIT_COUNT // min(len(orders), _MAX_ORDER_COUNT))
    points = generate_quasirandom_points(count - 1, split_count)
    equal_split = split_at(np.arange(1, count) / count)
    splits = [equal_split, equal_split, *map(split_at, 0.03 + 0.94 * np.sort(points.T))]
    windows = [split[list(order)] for order in islice(orders.values(), _MAX_ORDER_COUNT) for split in splits]
    is_by_value = [index % len(splits) == 1 for index in range(len(windows))]
    background = split_at(np.arange(1, count - 1) / (count - 1))
    for index in _list_class_indices(labels):
        windows += [np.insert(background, index, window, axis=0) for window in _list_narrow_windows(labels)]
    return np.stack(windows, axis=1), np.append(is_by_value, np.zeros(len(windows) - len(is_by_value), dtype=bool))


def _list_narrow_windows(labels: tuple[int, ...]) -> tuple[tuple[float, float], ...]:
    return _NARROW_WINDOWS + _NARROWER_WINDOWS * (len(labels) > 2 and len(set(labels)) == 1)


def _list_class_indices(labels: tuple[int, ...]) -> list[int]:
    """Return the index of the first component with each label."""
    return sorted(map(labels.index, set(labels)))


def _find_bump_rows(dataset: Dataset, scores: Array, ranks: Array, order: Array) -> Array:
    """Return the rows in each group's window of the greatest density relative to both sidebands, if that is notable."""
    groups, outer = dataset.compute_group_indices(), _BUMP_HALF_WIDTH + _SIDEBAND_WIDTH
    levels = np.array([-outer, -_BUMP_HALF_WIDTH, _BUMP_HALF_WIDTH, outer])[:, None, None] + _BUMP_CENTERS[:, None]
    # Shifting each group's ranks by twice its index makes one increasing sequence.
    indices = np.searchsorted((ranks + 2 * groups)[order], 0.999 * levels + 2 * np.arange(dataset.group_count) + 1e-4)
    left, width, right = np.diff(scores[order[np.minimum(indices, len(order) - 1)]], axis=0)
    ratios = np.where(width > 0, np.minimum(left, right) / _SIDEBAND_WIDTH * (2 * _BUMP_HALF_WIDTH) / width, 0.0)
    is_notable = np.log(ratios.max(0)) * np.sqrt(2 * _BUMP_HALF_WIDTH * dataset.n) > _MIN_BUMP_SCORE
    is_in_bump: Array = is_notable[groups] & (
        np.abs(ranks - _BUMP_CENTERS[ratios.argmax(0)][groups]) < _BUMP_HALF_WIDTH
    )
    return is_in_bump


def has_only_known_causes(dataset: Dataset) -> bool:
    """Return whether every failure has a recorded cause, so that the components cannot trade rows."""
    if CAUSE not in dataset.columns or dataset.kinds is None:
        return False
    is_running = (dataset.censoring_codes == RIGHT_CENSORED) | (dataset.kinds == UNINFORMATIVE)
    return bool((is_running | (dataset.columns[CAUSE] > 0)).all())


def has_anchored_components(dataset: Dataset, component_count: int) -> bool:
    """Return whether recorded causes determine each component so well, in every group, that one start suffices."""
    if CAUSE not in dataset.columns or has_only_known_causes(dataset):
        return CAUSE in dataset.columns
    counts = dataset.sum_by_group(dataset.columns[CAUSE] == np.arange(1, component_count + 1)[:, None])
    failure_counts = dataset.sum_by_group(dataset.censoring_codes != RIGHT_CENSORED)
    return bool((counts >= _MIN_KNOWN_COUNT).all() and (counts.sum(0) >= _MIN_KNOWN_FRACTION * failure_counts).all())


def compute_scores(family: Family, dataset: Dataset) -> Array:
    """Return the value by which each row is ordered: its response, its proportion of successes, or its angle."""
    x = impute_censored_values(dataset)
    if family.is_circular:  # The circle is cut opposite the mean direction.
        return (
            x - np.arctan2(*dataset.sum_by_group(np.array([-np.sin(x), -np.cos(x)]))).repeat(dataset.group_sizes)
        ) % math.tau
    return x / np.maximum(dataset.columns["trials"], 1) if "trials" in family.columns else x


def compute_ranks(dataset: Dataset, scores: Array) -> tuple[Array, Array, Array]:
    """Return the upper end and the width of each row's range of quantile levels in its group, and the sorting order."""
    groups, weights = dataset.compute_group_indices(), dataset.row_weights
    widths, ranks = weights / dataset.reduce_by_group(np.add, weights)[groups], np.empty(len(scores))
    order = np.lexsort((scores, groups))
    ranks[order] = np.cumsum(widths[order]) - groups
    return ranks, widths, order


def compute_window_shares(ranks: Array, widths: Array, lower: Array, upper: Array) -> Array:
    """Return the share of each row that lies between the quantile levels `lower` and `upper`."""
    shares: Array = np.clip((np.minimum(ranks, upper) - np.maximum(ranks - widths, lower)) / widths, 0, 1)
    return shares


def compute_responsibilities(dataset: Dataset, labels: tuple[int, ...], scores: Array) -> Array:
    """Return the (components, starts, rows) share of each row that lies in each window of the ordered `scores`."""
    windows, is_by_value = generate_windows(labels)
    lower, upper, groups = windows[..., :1], windows[..., 1:], dataset.compute_group_indices()
    ranks, widths, order = compute_ranks(dataset, scores)
    shares = np.maximum(compute_window_shares(ranks, widths, lower, upper), _MIN_RESPONSIBILITY)
    lowest, highest = (dataset.reduce_by_group(operation, scores)[groups] for operation in (np.minimum, np.maximum))
    positions = (scores - lowest) / (highest - lowest)
    is_inside = (lower[:, is_by_value] <= positions) & (positions <= upper[:, is_by_value])
    shares[:, is_by_value] = np.maximum(is_inside, _MIN_RESPONSIBILITY)
    if len(labels) > 1 and (is_in_bump := _find_bump_rows(dataset, scores, ranks, order)).any():
        # Each class of components starts once on the bump, with the others as in its first narrow window.
        has_bump, class_indices = dataset.reduce_by_group(np.add, is_in_bump)[groups] > 0, _list_class_indices(labels)
        window_count = len(_list_narrow_windows(labels))
        bump_shares = shares[:, -len(class_indices) * window_count :: window_count].copy()
        for start, index in enumerate(class_indices):
            bump_shares[index, start, has_bump] = np.maximum(is_in_bump[has_bump], MIN_PEAK_RESPONSIBILITY)
        shares = np.concatenate([shares, bump_shares], axis=1)
    if (causes := dataset.columns.get(CAUSE)) is not None:
        is_possible = (causes == 0) | (causes == np.arange(1, len(labels) + 1)[:, None])
        shares[:, 0] = np.maximum(is_possible, _MIN_RESPONSIBILITY)
        if has_anchored_components(dataset, len(labels)):
            shares = shares[:, :1]
    responsibilities: Array = shares * dataset.row_weights
    return responsibilities


def split_rows_equally(dataset: Dataset, component_count: int) -> Array:
    """Return the (components, rows) responsibilities of the first start: equally many rows for each component."""
    groups, ranks = dataset.compute_group_indices(), np.empty(dataset.row_count)
    ranks[np.lexsort((dataset.columns["x"], groups))] = np.arange(dataset.row_count) - dataset.group_offsets[groups]
    is_member = ranks * component_count // dataset.group_sizes[groups] == np.arange(component_count)[:, None]
    return np.maximum(is_member, _MIN_RESPONSIBILITY)


def initialize_starts(model: Likelihood, dataset: Dataset, responsibilities: Array) -> Likelihood:
    """Return a model with a copy of each group for each start, from (components, starts, rows) `responsibilities`."""
    copies = dataset.select_groups(np.tile(np.arange(dataset.group_count), responsibilities.shape[1]))
    family = cast(ComponentFamily, model.family)
    values = _compute_starting_values(family, copies, responsibilities.reshape(len(responsibilities), -1))
    return model.with_dataset(copies, convert_to_reference_values(model, values))


def convert_to_reference_values(model: Likelihood, values: Values) -> Array:
    """Return the reference values about which the origin has the parameter `values`."""
    parametrization = model.parametrization
    return np.array(parametrization.compute_reference_values(parametrization.to_working_values(values)))


def _compute_starting_values(family: ComponentFamily, dataset: Dataset, responsibilities: Array) -> dict[str, Numeric]:
    """Return every parameter in each group of `dataset`, given each component's weight of each row."""
    values = compute_starting_weights(family, dataset, responsibilities)
    for index, weights in enumerate(responsibilities):
        if (source := family.get_source(index)).parameters:
            space, rows = get_default_parametrization(source), select_component_rows(source, dataset, weights)
            if not family.weight_names and source.support[1].free_names & source.endpoint_names:
                rows = _extend_beyond_last_row(rows, dataset)
            reference_values = compute_initial_reference_values(ModelSpecification(source), space, rows)
            own_values = space.compute_parameter_values(reference_values, np.zeros(len(space.step_symbols)))
            values |= {f"{name}_{index + 1}": own_values[name] for name in source.parameters}
    return values


def _extend_beyond_last_row(rows: Dataset, dataset: Dataset) -> Dataset:
    """Return `rows` with the largest moved beyond all of `dataset`: every unit must be able to survive a risk."""
    groups, (lowest, highest) = dataset.compute_group_indices(), dataset.extrema
    beyond = highest + _ENDPOINT_GAPS * (highest - lowest) / dataset.n
    x = np.where(rows.columns["x"] == rows.extrema[1, groups], beyond[groups], rows.columns["x"])
    return rows.replace_columns(rows.columns | {"x": x}, {})


def compute_starting_weights(family: ComponentFamily, dataset: Dataset, responsibilities: Array) -> dict[str, Numeric]:
    """Return the weights or yields, and the fixed parameters, in each group of `dataset`."""
    counts = np.array([dataset.reduce_by_group(np.add, weights) for weights in responsibilities])
    fixed = {name: np.full(dataset.group_count, value) for name, value in family.fixed_parameters.items()}
    return family.convert_counts(counts * dataset.n / counts.sum(0)) | fixed


def select_component_rows(source: Family, dataset: Dataset, weights: Array) -> Dataset:
    """Return the rows as exact values with `weights`, which become 0 outside the support of `source`.

    If that support has a free endpoint, it starts around the rows of the component's window.
    """
    x, (lower, upper) = impute_censored_values(dataset), source.constant_support
    is_inside = (x > lower - source.discrete) & (x < upper + source.discrete)
    columns = {name: dataset.columns[name] for name in (*source.columns[1:], OFFSET) if name in dataset.columns}
    placeholders: Numeric = Range(lower, upper).typical_value
    if source.support_parameters & source.endpoint_names:
        is_inside &= weights > _MIN_RESPONSIBILITY * dataset.row_weights
        placeholders = dataset.reduce_by_group(np.fmax, np.where(is_inside, x, np.nan)).repeat(dataset.group_sizes)
    columns["x"] = np.where(is_inside, x, placeholders)
    return Dataset(columns, dataset.group_sizes, weights * is_inside)
