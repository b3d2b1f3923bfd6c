"""The highest sound maximum of a family of components, from one batch of starts."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np

from wilks.data.dataset import Dataset
from wilks.errors import DataError
from wilks.families.combinators.components import ComponentFamily
from wilks.families.combinators.mixtures import MixtureFamily
from wilks.families.exceedances import EXCEEDANCE
from wilks.models.components.alignment import align_components, get_aligned_parametrization
from wilks.models.components.diagnosis import diagnose_components, find_coincident_groups
from wilks.models.components.extended import ExtendedLikelihood
from wilks.models.components.local_maximum import maximize_from_starts
from wilks.models.components.search import (
    count_start_elements,
    find_certifiable_groups,
    search_from_first_start,
    search_groups,
)
from wilks.models.components.subsample import find_displaced_groups, subsample_with_outliers
from wilks.models.excesses import select_excesses
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.multimodal import MAX_RIVAL_COUNT, MultimodalSolution
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.starting_values import absorb_reference_value
from wilks.models.regression.structure import Regression, select_modeled_parameter
from wilks.models.solution import ModelSpecification
from wilks.numerics.arrays import Array
from wilks.numerics.tolerances import LOGLIK_TOLERANCE
from wilks.optimize.diagnosis import Status

_SEARCH_ROW_COUNTS = (2**11, 2**15, 2**18)
"""A large group is searched on subsamples of these sizes in turn, until one is decisive."""
_MAX_BATCH_ELEMENTS, _MAX_GROUP_ELEMENTS = 2**19, 2**24
"""The rows times columns of all starts, in one batch of groups and in one group, which bound the memory in use."""
_CLOSE_RIVAL_DEFICIT = 3.84
"""A maximum that is lower by less than this is inside the 95% intervals."""
_FAILURE_MESSAGES = {
    Status.NO_MAXIMUM: (
        "The {} likelihood has no interior maximum for these data: from every start, a component collapses onto a few "
        "rows or a parameter diverges. Use fewer components, or set a component's scale or threshold with fixed=."
    ),
    Status.NOT_IDENTIFIABLE: (
        "A component of {} is redundant for these data: it vanishes or coincides with another, so its parameters are "
        "not identifiable. Use fewer components, or set that component's parameters with fixed=."
    ),
}


def estimate_components(specification: ModelSpecification, dataset: Dataset) -> LikelihoodSolution:
    """Fit every group. Components of the same family are ordered by median."""
    _validate_model(specification, dataset)
    if specification.family.traits.threshold:
        return _estimate_from_excesses(specification, dataset)
    model = _build_model(specification, dataset.to_frequency_table() if specification.family.discrete else dataset)
    sizes, count = model.dataset.group_sizes, model.group_count
    starts = np.vstack([model.reference_values, np.zeros((len(model.max_step), count))])
    rival_starts = np.full((1 + len(starts), MAX_RIVAL_COUNT, count), np.nan)
    status, element_count = np.full(count, Status.INVALID_DATA, np.int8), count_start_elements(model)
    row_counts = np.unique(np.minimum(_SEARCH_ROW_COUNTS, _MAX_GROUP_ELEMENTS // element_count)).tolist()

    def split_into_batches(groups: Array, row_count: int) -> list[Array]:
        batches = np.cumsum(np.minimum(sizes[groups], row_count)) * element_count // _MAX_BATCH_ELEMENTS
        return np.split(groups, np.flatnonzero(np.diff(batches)) + 1) if len(groups) else []

    for groups in split_into_batches(find_certifiable_groups(specification, model), row_counts[0]):
        starts[:, groups], is_certified = search_from_first_start(model.select_groups(groups), row_counts[0])
        status[groups[is_certified]] = Status.OK
    pending = np.flatnonzero((sizes > 0) & (status != Status.OK))
    searched_counts = np.full(count, row_counts[0])
    for row_count in row_counts:
        is_decisive, searched_counts[pending] = sizes <= row_count, row_count
        for groups in split_into_batches(pending, row_count):
            result = search_groups(specification, model.select_groups(groups), row_count)
            starts[:, groups], rival_starts[..., groups], status[groups] = result[:3]
            is_decisive[groups] |= result.is_decisive
        pending = pending[~is_decisive[pending]]
    solution = maximize_from_starts(specification, model, starts)
    if sizes.max() > row_counts[0] and model.dataset.chunks is None:
        # A few distant rows, which the subsample lacks, can be a component of the highest maximum.
        displaced, old_starts = find_displaced_groups(model, starts, solution, searched_counts / sizes), starts.copy()
        for groups in split_into_batches(displaced, row_counts[0]):
            subset = model.select_groups(groups)
            rows = subsample_with_outliers(subset, starts[:, groups], row_counts[0])
            result = search_groups(specification, subset.with_dataset(rows, subset.reference_values), rows.row_count)
            refit = _report_failures(maximize_from_starts(specification, subset, result.starts), result.status)
            is_lower = solution.is_usable[groups] & (refit.loglik < solution.loglik[groups] + LOGLIK_TOLERANCE)
            for array, values in zip((starts, rival_starts, status), result, strict=False):
                array[..., groups] = np.where(refit.is_usable & ~is_lower, values, array[..., groups])
        if not np.array_equal(starts, old_starts, equal_nan=True):
            solution = maximize_from_starts(specification, model, starts)
    return _note_close_rivals(_report_failures(replace(solution, rival_starts=rival_starts), status))


def _note_close_rivals(solution: LikelihoodSolution) -> LikelihoodSolution:
    """Explain why the intervals may be far wider than the standard errors suggest."""
    deficits = np.where(solution.is_usable, solution.min_rival_deficits, np.inf)
    if not (count := np.count_nonzero(deficits < _CLOSE_RIVAL_DEFICIT)):
        return solution
    subject = "The likelihood" if len(deficits) == 1 else f"In {count:,} of the groups, the likelihood"
    note = (
        f"{subject} has another local maximum that is nearly as high, such as one with the components exchanged. "
        "The default intervals span both, while the standard errors describe only the higher one."
    )
    return replace(solution, notes=(*solution.notes, note))


def _estimate_from_excesses(specification: ModelSpecification, dataset: Dataset) -> LikelihoodSolution:
    """Fit peaks over a threshold, by adding the probability of an exceedance to each maximum for the excesses."""
    excess_specification, excess_rows = select_excesses(specification, dataset)
    user_start = {name: value for name, value in (specification.start or {}).items() if EXCEEDANCE not in name}
    excesses = cast(
        MultimodalSolution, estimate_components(replace(excess_specification, start=user_start), excess_rows)
    )
    model, count = _build_model(specification, dataset), dataset.group_count
    probability = specification.family.fixed_parameters.get(
        EXCEEDANCE,
        excess_rows.sum_by_group(np.ones(excess_rows.row_count)) / dataset.sum_by_group(np.ones(dataset.row_count)),
    )
    link = model.parametrization.links.get(EXCEEDANCE)
    reference_values = np.vstack(
        [
            excesses.model.reference_values,
            np.full(count, link.compute_reference_value(probability) if link else probability),
        ]
    )
    point = np.pad(
        excesses.point * (excesses.status == Status.OK), ((0, len(model.max_step) - len(excesses.point)), (0, 0))
    )
    if isinstance(model, RegressionLikelihood):
        absorb_reference_value(model.regression, dataset, EXCEEDANCE, reference_values, point)
    starts = np.vstack([reference_values, point])
    rival_starts = np.vstack([np.zeros(count), starts])[:, None].repeat(MAX_RIVAL_COUNT, axis=1)
    excess_indices = np.delete(np.arange(len(rival_starts)), len(reference_values))[: len(excesses.rival_starts)]
    rival_starts[excess_indices] = excesses.rival_starts
    solution = maximize_from_starts(specification, model, starts)
    status = np.where(excesses.is_usable, solution.status, excesses.status)
    return replace(solution, status=status, rival_starts=rival_starts, failure_message=excesses.failure_message)


def _build_model(specification: ModelSpecification, dataset: Dataset) -> Likelihood:
    """Return the likelihood about arbitrary reference values."""
    family = specification.family
    reference_values = np.ones((len(family.ranges), dataset.group_count))
    regression = specification.regression
    if regression is None and any(source.predictor for source in cast(ComponentFamily, family).sources):
        regression = Regression(family, select_modeled_parameter(family))  # Its starts follow the trends.
    if regression is not None:
        # A regression reports its working parameters.
        regression = replace(regression, family=align_components(family) or family)
        return RegressionLikelihood(regression, dataset, reference_values)
    is_extended = isinstance(family, MixtureFamily) and family.total_yield is not None
    return (ExtendedLikelihood if is_extended else Likelihood)(
        get_aligned_parametrization(family), dataset, reference_values
    )


def _validate_model(specification: ModelSpecification, dataset: Dataset) -> None:
    """Raise DataError for a model whose highest maximum this search cannot find."""
    family = cast(ComponentFamily, specification.family)
    if isinstance(family, MixtureFamily) and family.total_yield is not None and not family.window:
        raise DataError("An extended mixture must be fitted by wilks.fit. Use the methods of its result for studies.")
    for number, source in enumerate(map(family.get_source, range(len(family.sources))), 1):
        for name in sorted(source.endpoint_names):
            if f"{name}_{number}" in dataset.designs:
                raise DataError(f"{name}_{number} sets an endpoint of its component, so it can take no covariates.")


def _report_failures(solution: LikelihoodSolution, search_status: Array) -> LikelihoodSolution:
    """Give a failed status to each group whose search failed, or whose final fit left a sound maximum."""
    model, status = solution.model, solution.status
    if model.dataset.group_sizes.max() > _SEARCH_ROW_COUNTS[0] or (status != Status.OK).any():
        is_checked = (status == Status.BOUNDARY) | (model.dataset.group_sizes <= _SEARCH_ROW_COUNTS[1])
        if len(groups := np.flatnonzero(is_checked & solution.is_usable & (search_status <= Status.BOUNDARY))):
            diagnosis, status = (
                diagnose_components(model.select_groups(groups), solution.point[:, groups]),
                status.copy(),
            )
            status[groups[diagnosis.is_vanished.any(0)]] = Status.NOT_IDENTIFIABLE
            status[groups[diagnosis.is_collapsed.any(0)]] = Status.NO_MAXIMUM
    status = np.where(search_status > Status.BOUNDARY, search_status, status)
    # Where components coincide the weights have no effect, which the solver sees as a failure to converge.
    is_failed = np.isin(status, (Status.NO_MAXIMUM, Status.NOT_CONVERGED)) & np.isfinite(solution.loglik)
    if len(groups := np.flatnonzero(is_failed)):
        is_coincident = find_coincident_groups(model.select_groups(groups), solution.point[:, groups])
        status[groups[is_coincident]] = Status.NOT_IDENTIFIABLE
    message = _FAILURE_MESSAGES.get(Status(status[0]), "").format(model.name) if len(status) == 1 else None
    return replace(solution, status=status, failure_message=message or None)
