"""Refits of a peaks-over-threshold fit: of the excesses alone, and at other thresholds."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

from wilks.errors import DataError
from wilks.estimation.dispatch import estimate_parameters
from wilks.families.exceedances import EXCEEDANCE, ExceedanceFamily, build_exceedance_family, get_excess_family
from wilks.models.excesses import select_excesses
from wilks.models.solution import RowSolution, Solution


def _require_exceedance_family(solution: RowSolution, purpose: str) -> ExceedanceFamily:
    """Return the family of `solution`, or raise DataError if it is only derived from one with a threshold."""
    if (family := solution.specification.family).known_columns or family.predictor:
        raise DataError(f"{purpose} is not available if threshold= is combined with coefficients= or fixed= by row.")
    return cast(ExceedanceFamily, family)


def fit_excesses(solution: RowSolution, purpose: str) -> Solution:
    """Return the fit of the excesses alone. The likelihood factorizes, so its estimates are those of `solution`."""
    _require_exceedance_family(solution, purpose)
    solution.model.dataset.require_in_memory(purpose)
    return estimate_parameters(*select_excesses(solution.specification, solution.model.dataset))


def refit_at_threshold(solution: RowSolution, value: float) -> Solution:
    """Return the fit of the same rows at the threshold `value`."""
    family, dataset = _require_exceedance_family(solution, "A refit at another threshold"), solution.model.dataset
    if dataset.is_censored or EXCEEDANCE in family.fixed_parameters:
        raise DataError(f"A fit with censored rows, or with {EXCEEDANCE} fixed, applies to one threshold only.")
    other = build_exceedance_family(get_excess_family(family), family.threshold._replace(value=value))
    regression = solution.specification.regression
    specification = replace(
        solution.specification, family=other, regression=regression and replace(regression, family=other)
    )
    return estimate_parameters(specification, dataset)
