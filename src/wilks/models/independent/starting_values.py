"""Starting values for every group."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from wilks.data.dataset import EXACT, INTERVAL_CENSORED, UNINFORMATIVE, UPPER, Dataset
from wilks.families.family import Values
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import Range
from wilks.families.starting_values import compute_calibrated_start
from wilks.models.parametrization import Parametrization
from wilks.models.solution import ModelSpecification
from wilks.numerics.arrays import Array, Numeric, any_true
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.threads import map_parallel_chunks
from wilks.symbolic.graph import make_symbol

if TYPE_CHECKING:
    from wilks.models.independent import start_search
else:
    start_search = LazyModule("wilks.models.independent.start_search")

_GOLDEN_RATIO = (1 + 5**0.5) / 2
"""The fractional parts of its multiples are evenly spread."""
_MIN_BLOCKS_PER_THREAD = 4
"""With less work, starting a thread costs more than it saves."""


def compute_initial_reference_values(
    specification: ModelSpecification,
    parametrization: Parametrization,
    dataset: Dataset,
    search: bool = False,
    has_interior_maximum: bool = True,
) -> Array:
    """Return (parameters, groups) reference values from the user's `start`, the family's rule, or else a search.

    With `search`, the rule's values are only one candidate; this is for groups whose fit from them failed. Searched
    candidates are compared by Newton's method, which requires `has_interior_maximum`.
    """
    if len(dataset.group_sizes) == 1 and not search:
        rule_values = compute_single_group_reference_values(specification, parametrization, dataset)
        if rule_values is not None:
            return rule_values[:, None]
    reference_values = np.ones((len(parametrization.reference_symbols), dataset.group_count))
    x, best_candidates = impute_censored_values(dataset), None
    get_search_values = cache(lambda: x if parametrization.family.discrete else _separate_censored_values(dataset, x))
    for batch in dataset.mixed_kind_batches:
        columns = {name: batch.gather_column(dataset.columns[name]) for name in parametrization.family.columns[1:]}
        data = InitializationData(batch.gather_column(x), batch.weights, columns, specification.family.fixed_parameters)
        values = _compute_start_in_blocks(specification, parametrization, data)
        if values is None or (search and not parametrization.family.is_vector):
            data = replace(data, x=batch.gather_column(get_search_values()))
            candidates = _search_start(specification, parametrization, data, values)
            search_result = np.array(parametrization.compute_reference_values(candidates))
            if best_candidates is None:
                best_candidates = np.ones((*reference_values.shape, search_result.shape[2]))
            best_candidates[:, batch.groups] = search_result
            continue
        for row, reference_value in enumerate(parametrization.compute_reference_values(values)):
            reference_values[row, batch.groups] = np.ravel(reference_value)
    if best_candidates is None:
        return reference_values
    family = parametrization.public_family
    is_smooth = has_interior_maximum and not (family.has_kinks or dataset.designs or specification.start)
    if not is_smooth or best_candidates.shape[2] == 1:
        return best_candidates[..., 0]
    return start_search.select_best_reference_values(parametrization, dataset, best_candidates)


def compute_single_group_reference_values(
    specification: ModelSpecification, parametrization: Parametrization, dataset: Dataset
) -> Array | None:
    """Return the reference values of a dataset of one group, or None if they need a search."""
    if not len(x := impute_censored_values(dataset)):
        return None
    columns = {name: dataset.columns[name] for name in parametrization.family.columns[1:]}
    data = InitializationData(x, dataset.weights, columns, specification.family.fixed_parameters)
    values = _compute_rule_based_start(specification, parametrization, data)
    return None if values is None else np.array(parametrization.compute_reference_values(values), dtype=float)


def impute_censored_values(dataset: Dataset) -> Array:
    """Return one value for each row: its censoring limit, or the midpoint of its censoring interval."""
    x = dataset.columns["x"]
    if dataset.kinds is None:
        return x
    if UPPER in dataset.columns:
        x = np.where(dataset.censoring_codes == INTERVAL_CENSORED, (x + dataset.columns[UPPER]) / 2, x)
    if any_true(is_uninformative := dataset.kinds == UNINFORMATIVE):
        lowest = np.repeat(dataset.reduce_by_group(np.minimum, x), dataset.group_sizes)
        x = np.where(is_uninformative, lowest, x)
    return x


def _separate_censored_values(dataset: Dataset, x: Array) -> Array:
    """Move each censored value of `x` toward its group's mean, since a search would fit a spike to tied limits."""
    if dataset.kinds is None:
        return x
    groups = dataset.compute_group_indices()
    means = dataset.reduce_by_group(np.add, x)[groups] / dataset.group_sizes[groups]
    fractions = (np.arange(len(x)) - dataset.group_offsets[groups]) * _GOLDEN_RATIO % 1
    return np.where(dataset.censoring_codes == EXACT, x, x + fractions * (means - x) / 2)


def _compute_start_in_blocks(
    specification: ModelSpecification, parametrization: Parametrization, data: InitializationData
) -> Values | None:
    """Return `_compute_rule_based_start`, computed for a few samples at a time, whose temporaries stay in cache."""
    apply_rule, blocks = partial(_compute_rule_based_start, specification, parametrization), data.split_samples()
    if (first := apply_rule(blocks[0])) is None or len(blocks) == 1:
        return first
    # Whether there is a rule depends only on the family.
    results = filter(None, [first, *map_parallel_chunks(apply_rule, blocks[1:], _MIN_BLOCKS_PER_THREAD)])
    pairs = list(zip(results, (len(block.x) for block in blocks), strict=True))
    return {
        name: np.concatenate([np.broadcast_to(np.ravel(values[name]), count) for values, count in pairs])[:, None]
        for name in first
    }


def _compute_rule_based_start(
    specification: ModelSpecification, parametrization: Parametrization, data: InitializationData
) -> Values | None:
    """Return starting values of the working parameters, or None if they need a search."""
    family = specification.family
    if specification.start:
        user_start = {**family.fix(**specification.start).fixed_parameters, **family.fixed_parameters}
        if len(user_start) < len(family.ranges):
            if not (rule_values := family.compute_start(data) or compute_calibrated_start(family, data)):
                return None
            user_start = {**_replace_out_of_range(rule_values, family.ranges), **user_start}
        return _replace_out_of_range(parametrization.to_working_values(user_start), parametrization.links)
    rule = parametrization.family.compute_start(data)
    if rule is None:
        if (rule := compute_calibrated_start(family, data)) is None:
            return None
        rule = parametrization.to_working_values({**rule, **family.fixed_parameters})
    return _replace_out_of_range({**rule, **family.fixed_parameters}, parametrization.links)


def _search_start(
    specification: ModelSpecification, parametrization: Parametrization, data: InitializationData, hint: Values | None
) -> dict[str, Array]:
    """Return candidate starting values of the working parameters, with those that the user gave held constant."""
    family = specification.family
    user_start = family.fix(**specification.start).fixed_parameters if specification.start and hint is None else {}
    if parametrization.family is not family:
        user_start = {name: value for name, value in user_start.items() if family.from_base[name] is make_symbol(name)}
    constrained_values = {
        name: (hint or {}).get(name, parametrization.family.ranges[name].typical_value)
        for name in parametrization.fixed_parameters
    }
    fixed_values = {**constrained_values, **user_start, **family.fixed_parameters}
    return start_search.search_starting_values(parametrization, data, fixed_values, hint or {})


def _replace_out_of_range(values: Values, ranges: Mapping[str, Range]) -> dict[str, Numeric]:
    """Return `values` with each missing or out-of-range one replaced by the typical value of its range."""
    valid_values: dict[str, Numeric] = dict(values)
    for name, bounds in ranges.items():
        value = values.get(name, bounds.typical_value)
        if isinstance(value, float):
            valid_values[name] = value if bounds.lower < value < bounds.upper else bounds.typical_value
        else:
            valid_values[name] = np.where(bounds.contains(value), value, bounds.typical_value)
    return valid_values
