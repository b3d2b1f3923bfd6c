"""The test for the number of components, by parametric bootstrap (McLachlan, 1987).

The further components' parameters are not identified under the null model, so no chi-square limit holds.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from wilks.data.dataset import Dataset
from wilks.errors import DataError
from wilks.estimation.dispatch import estimate_parameters
from wilks.families.combinators.components import ComponentFamily
from wilks.families.exceedances import ExceedanceFamily, get_excess_family
from wilks.families.family import Family
from wilks.inference.joint.calibration import JointTestResult, has_scanned_components
from wilks.inference.joint.nested_fits import attach_larger_designs, split_dataset
from wilks.inference.nesting import sum_offsets
from wilks.inference.request import InferenceOptions
from wilks.models.capabilities import (
    Simulator,
    SupportsCovariates,
    SupportsRows,
    SupportsSimulation,
    require_capability,
)
from wilks.models.simulation.replicates import derive_seed
from wilks.models.solution import ModelSpecification, RowSolution
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.tolerances import LOGLIK_TOLERANCE

_DEFAULT_REPLICATES = 199
"""Each needs a full search for the maximum. The smallest p-value is then 0.005."""
_SEQUENTIAL_BATCHES = (19, 20, 40, 40, 80)
"""The same number, for a costly search. The test ends after any batch that settles it (Besag and Clifford, 1991)."""
_MAX_EXCEEDANCES = 8
"""With this many replicates above the statistic, the p-value is above 0.05 and known to about a third of its size."""
_DECISIVE_MARGIN = 15.0
"""The tail falls at least as exp(-t / 3), so this far beyond every replicate of a batch it is below 0.001."""
_PURPOSE = "The test for the number of components"


def _list_components(family: Family) -> list[Family]:
    if not family.has_components:
        return [get_excess_family(cast(ExceedanceFamily, family)) if family.traits.threshold else family]
    composed = cast(ComponentFamily, family)
    return [composed.get_source(index) for index in range(len(composed.sources))]


def adds_components(smaller: RowSolution, larger: RowSolution) -> bool:
    """Return whether `larger` has more components than `smaller`."""
    return len(_list_components(larger.model.family)) > len(_list_components(smaller.model.family))


def _describe_predictors(model: SupportsRows, index: int, component: Family) -> dict[str, set[Any]]:
    """Return the design columns and link of each parameter of the component at `index`."""
    suffix, links = f"_{index + 1}" * model.family.has_components, model.parametrization.links
    encoders = model.design.encoders if isinstance(model, SupportsCovariates) else {}
    description: dict[str, set[Any]] = {}
    for name in component.parameters:
        columns = encoders[name + suffix].names if name + suffix in encoders else ("Intercept",)
        description[name] = {*columns, links[name + suffix].link} if len(columns) > 1 else {*columns}
    return description


def _list_offsets(model: SupportsRows, index: int, component: Family) -> list[Numeric]:
    """Return the offset of each parameter of the component at `index`, or 0."""
    return [sum_offsets(model, name + f"_{index + 1}" * model.family.has_components) for name in component.ranges]


def _require_nesting(smaller_model: SupportsRows, larger_model: SupportsRows) -> None:
    """Raise DataError unless the larger model has every component of the smaller, combined in the same way."""
    smaller, larger = smaller_model.family, larger_model.family
    remaining = sorted(enumerate(_list_components(larger)), key=lambda pair: len(pair[1].parameters))
    is_comparable = not smaller.has_components or type(smaller) is type(larger)
    is_comparable &= smaller.traits.threshold == larger.traits.threshold
    for index, component in enumerate(_list_components(smaller)):
        required = _describe_predictors(smaller_model, index, component)
        offsets = _list_offsets(smaller_model, index, component)
        matches = [
            (k, each)
            for k, each in remaining
            if each.log_density is component.log_density
            and each.fixed_parameters.items() <= component.fixed_parameters.items()
            and all(terms <= _describe_predictors(larger_model, k, each)[name] for name, terms in required.items())
            and all(map(np.array_equal, offsets, _list_offsets(larger_model, k, each)))
        ]
        if not matches or not is_comparable:
            raise DataError(f"{smaller!r} is not nested in {larger!r}, with their covariates. Rank them by their aic.")
        remaining.remove(matches[0])
    if (getattr(smaller, "total_yield", None) is None) != (getattr(larger, "total_yield", None) is None):
        raise DataError(
            "Only one of the fits has an extended likelihood. For the background alone, fit "
            "wilks.mixture([background], extended=True)."
        )


def _compute_statistics(specifications: tuple[ModelSpecification, ModelSpecification], replicates: Dataset) -> Array:
    """Return each replicate's statistic, which is 0 where the further components are redundant or collapse."""
    smaller, larger = map(estimate_parameters, specifications, split_dataset(replicates))
    statistic = np.where(larger.is_usable, 2 * np.maximum(larger.loglik - smaller.loglik, 0), 0.0)
    return np.where(smaller.is_usable, statistic, np.nan)


def _simulate_pvalue(
    simulator: Simulator,
    specifications: tuple[ModelSpecification, ModelSpecification],
    statistic: float,
    batches: Sequence[int],
    seed: int,
) -> float:
    """Return the Monte Carlo p-value of `statistic`, from as many of the `batches` of replicates as it needs."""
    values = np.zeros(0)
    for index, count in enumerate(batches):
        batch = simulator.run_replicates(partial(_compute_statistics, specifications), count, seed + index, _PURPOSE)
        values = np.append(values, batch[~np.isnan(batch)])
        if (exceedance_count := np.count_nonzero(values >= statistic - LOGLIK_TOLERANCE)) >= _MAX_EXCEEDANCES:
            break
        if index + 1 < len(batches) and values.any() and statistic > values.max() + _DECISIVE_MARGIN:
            return 1 / (1 + sum(batches))
    return float((1 + exceedance_count) / (1 + len(values)))


def run_component_count_test(
    smaller: RowSolution, larger: RowSolution, method: str, request: InferenceOptions
) -> JointTestResult:
    """Compare the likelihood ratio with its values in replicates of the fitted `smaller` model."""
    if method not in ("auto", "bootstrap"):
        raise DataError(f'{_PURPOSE} is not regular, so method="{method}" does not apply. Use method="bootstrap".')
    _require_nesting(smaller.model, larger.model)
    is_usable = smaller.is_usable & larger.is_usable
    statistic = np.where(is_usable, 2 * np.maximum(larger.loglik - smaller.loglik, 0), np.nan)
    specifications = replace(smaller.specification, start=None), replace(larger.specification, start=None)
    has_covariates = isinstance(larger.model, SupportsCovariates)
    pvalues, seed = np.full(len(statistic), np.nan), derive_seed(request.rng)
    is_costly = has_covariates or has_scanned_components(larger) or len(_list_components(larger.model.family)) > 2
    batches = (
        _SEQUENTIAL_BATCHES if is_costly and not request.replicates else (request.replicates or _DEFAULT_REPLICATES,)
    )
    for group in np.flatnonzero(is_usable):
        null, alternative = (solution.select_groups(np.array([group])) for solution in (smaller, larger))
        model = attach_larger_designs(null.model, alternative.model) if has_covariates else null.model
        simulator = require_capability(model, SupportsSimulation, _PURPOSE).build_simulator(null.point)
        pvalues[group] = _simulate_pvalue(simulator, specifications, statistic[group], batches, seed)
    df = larger.parameter_count - smaller.parameter_count
    return JointTestResult(statistic, df, pvalues, np.full(len(statistic), "bootstrap"))
