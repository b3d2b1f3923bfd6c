"""The likelihood-ratio test of a fitted model against a larger one that contains it."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wilks.data.dataset import EXACT, OFFSET, Dataset
from wilks.errors import ConvergenceError, DataError, NonRegularError, format_list
from wilks.estimation.dispatch import get_estimator
from wilks.families.substitution import KNOWN_PREFIX
from wilks.inference.joint.calibration import JointTestResult, calibrate_likelihood_ratio
from wilks.inference.joint.hypothesis import ConstrainedModels, run_group_tests
from wilks.inference.joint.nested_fits import NestedFits
from wilks.inference.nesting import find_nesting_boundary
from wilks.inference.nonlinear_nesting import validate_nonlinear_nesting
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import build_quantity
from wilks.models.capabilities import SupportsCovariates, SupportsRandomEffects
from wilks.models.solution import RowSolution, Solution, has_rows
from wilks.numerics.arrays import Array
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.tolerances import LOGLIK_RELATIVE_ROUNDING, LOGLIK_ROUNDING, LOGLIK_TOLERANCE
from wilks.optimize.diagnosis import Status

if TYPE_CHECKING:
    from wilks.inference.joint import component_count as component_tests
else:
    component_tests = LazyModule("wilks.inference.joint.component_count")

_SUBOPTIMALITY_FACTOR = 1e3
"""A negative statistic of this many times the rounding error shows that the larger fit is a local maximum."""
_HASH_SUM_TOLERANCE = 1e-11
"""Sums of row hashes differ by rounding error when the rows are reordered."""


class LikelihoodRatioResult(NamedTuple):
    """The test in each group, and the parameters that the null model puts on a boundary."""

    test: JointTestResult
    boundary_parameters: dict[str, float]
    is_nesting_verified: bool
    """False for models without a row dataset, whose data and nesting cannot be compared."""


def run_likelihood_ratio_test(
    smaller: Solution, larger: Solution, method: str, request: InferenceOptions
) -> LikelihoodRatioResult:
    """Test `smaller` against `larger`, after verifying that they share their data and are nested."""
    for solution in (smaller, larger):
        _require_likelihood(solution)
    is_usable = smaller.is_usable & larger.is_usable
    inner, outer = smaller.remove_effects(), larger.remove_effects()
    with_rows = (inner, outer) if has_rows(inner) and has_rows(outer) else None
    if with_rows and not _have_same_rows(with_rows[0].model.dataset, with_rows[1].model.dataset, is_usable):
        raise DataError(
            "The two fits are not of the same rows, with the same censoring, truncation and counts. If a column that "
            "only one of them uses has missing values, drop those rows first."
        )
    if (df := larger.parameter_count - smaller.parameter_count) <= 0:
        advice = "Swap them." if df else "Rank them with wilks.compare, or by their aic."
        raise DataError(
            f"The first model must have fewer parameters than the second, but they have {smaller.parameter_count} and "
            f"{larger.parameter_count}. {advice}"
        )
    if with_rows and with_rows[1].model.family.has_components and component_tests.adds_components(*with_rows):
        if any(isinstance(each.model, SupportsRandomEffects) for each in (smaller, larger)):
            raise DataError("The test for the number of components takes no random terms. Compare the fits' aic.")
        test = component_tests.run_component_count_test(*with_rows, method, request)
        return LikelihoodRatioResult(test, {}, True)
    boundary = _find_boundary_parameters(*with_rows) if with_rows else {}
    if isinstance(smaller.model, SupportsRandomEffects):
        smaller.model.validate_nested_terms(larger.model)
    sd_names = larger.model.sd_names if isinstance(larger.model, SupportsRandomEffects) else []
    boundary |= {name: 0.0 for name in sd_names if name not in smaller.model.names}
    # Covariance matrices form a convex cone, for which the mixture for one boundary bounds the p-value (Perlman, 1969).
    if (len(boundary) > 1 and not boundary.keys() <= set(sd_names)) or boundary.keys() & set(
        larger.model.covariate_parameters
    ):
        raise NonRegularError(
            f"The smaller model is on the boundary of the larger in several directions ({format_list(boundary)}), so "
            "the likelihood ratio has no standard null distribution. Compare their aic."
        )
    is_usable &= _find_regular_groups(smaller, larger)
    statistic = np.where(is_usable, 2 * (larger.loglik - smaller.loglik), np.nan)
    tolerance = LOGLIK_ROUNDING + LOGLIK_RELATIVE_ROUNDING * np.abs(larger.loglik)
    is_suboptimal = statistic < -_SUBOPTIMALITY_FACTOR * tolerance
    if len(is_suboptimal) == 1 and is_suboptimal[0]:
        raise ConvergenceError(
            "The larger model's fit is worse than the smaller one's, so it is not at its global maximum. "
            "Refit it with start= near the smaller one's estimates."
        )
    statistic = np.where(is_suboptimal, np.nan, np.where(statistic < tolerance, 0.0, statistic))

    def calibrate_groups(groups: Array) -> JointTestResult:
        fits = smaller.select_groups(groups), larger.select_groups(groups), statistic[groups]
        constrained, is_equal = (None, np.zeros(len(groups), bool)) if boundary else _express_as_constraints(*fits)
        if is_equal.any() and not is_equal.all():  # No group may change the method of another.
            parts = calibrate_groups(groups[is_equal]), calibrate_groups(groups[~is_equal])
            order = np.argsort(np.argsort(~is_equal, kind="stable"))
            pvalues, names = (np.concatenate(each)[order] for each in zip(*(part[2:] for part in parts), strict=True))
            return JointTestResult(statistic[groups], df, pvalues, names)
        if (
            constrained
            and is_equal.all()
            and not np.isnan((test := constrained.run_test(method, request)).pvalue).all()
        ):
            return test
        return calibrate_likelihood_ratio(NestedFits(*fits, bool(boundary)), method, request)

    if larger.has_separate_groups:
        test = run_group_tests(~np.isnan(statistic), df, calibrate_groups)
    else:
        test = calibrate_groups(larger.group_indices)
    test = test._replace(statistic=statistic, pvalue=np.where(np.isnan(statistic), np.nan, test.pvalue))
    return LikelihoodRatioResult(test, boundary, bool(with_rows))


def _express_as_constraints(
    smaller: Solution, larger: Solution, statistic: Array
) -> tuple[ConstrainedModels | None, Array]:
    """Return constraints on `larger` that omit coefficients and fix parameters, and where they give `smaller`."""
    model, names, nowhere = larger.model, set(smaller.model.names), np.zeros(len(statistic), dtype=bool)
    if not names < set(model.names) or larger.nonregular_parameters or larger.objective_factory:
        return None, nowhere
    values = {name: smaller.model.fixed_parameters.get(name, 0.0) for name in model.names if name not in names}
    if len(values) > larger.max_concentrated_forms or not all(model.ranges[n].contains(v) for n, v in values.items()):
        return None, nowhere
    models = ConstrainedModels(larger, [(build_quantity(model, name), value) for name, value in values.items()])
    tolerance = LOGLIK_TOLERANCE + LOGLIK_RELATIVE_ROUNDING * np.abs(larger.loglik)
    return models, (np.abs(models.statistic - statistic) < tolerance) | np.isnan(statistic)


def _require_likelihood(solution: Solution) -> None:
    """Raise DataError unless `solution` maximizes a likelihood that is assumed to be correctly specified."""
    if has_rows(solution) and solution.model.dataset.has_sampling_weights:
        raise DataError("Sampling weights give a pseudo-likelihood, which has no likelihood-ratio test. Use fit.anova.")
    if solution.specification.use_sandwich:
        raise DataError("The likelihood-ratio test is not valid with a sandwich covariance. Use fit.anova.")
    if not get_estimator(solution).maximizes_likelihood:
        estimator = solution.specification.estimator
        raise DataError(f'The likelihood-ratio test requires estimator="mle", but a fit has estimator="{estimator}".')


def _find_regular_groups(smaller: Solution, larger: Solution) -> Array:
    """Return the groups in which Wilks's theorem holds: every non-regular parameter is free in both models."""
    is_same_family = (
        has_rows(smaller) and has_rows(larger) and smaller.model.family.has_same_density(larger.model.family)
    )
    tested = larger.nonregular_parameters - (set(smaller.model.names) if is_same_family else set())
    is_regular: Array = (larger.status != Status.NON_REGULAR) | (not tested)
    if len(is_regular) == 1 and not is_regular[0]:
        raise NonRegularError(
            f"The larger model is not regular in {format_list(sorted(tested))}, so the likelihood "
            "ratio has no chi-square distribution. Use fit.test on that parameter."
        )
    return is_regular


def _have_same_rows(first: Dataset, second: Dataset, groups: Array) -> bool:
    """Return whether two datasets have the same responses in the `groups` of a mask."""
    unshared = {name for name in first.columns.keys() ^ second.columns.keys() if name.startswith(KNOWN_PREFIX)}
    names = sorted(first.columns.keys() - {*first.offset_columns, *unshared})
    if names != sorted(second.columns.keys() - {*second.offset_columns, *unshared}):
        return False
    if _are_datasets_identical(first, second, names):
        return True
    # Covariates are matched row by row. Without them, rows may have been aggregated or reordered.
    in_order = (first.designs or OFFSET in first.columns) and not (first.chunks or second.chunks)
    if in_order and not np.array_equal(_compute_row_hashes(first, names), _compute_row_hashes(second, names)):
        return False
    first_hashes, second_hashes = (
        dataset.sum_over_chunks(partial(_sum_row_hashes, names))[groups] for dataset in (first, second)
    )
    return np.array_equal(first.n[groups], second.n[groups]) and np.allclose(
        first_hashes, second_hashes, rtol=_HASH_SUM_TOLERANCE, atol=0
    )


def _are_datasets_identical(first: Dataset, second: Dataset, names: list[str]) -> bool:
    """Return whether two in-memory datasets have equal arrays, which is cheaper than hashing."""

    def get_arrays(dataset: Dataset) -> list[Any]:
        return [dataset.group_sizes, dataset.kinds, dataset.weights, *(dataset.columns[name] for name in names)]

    return not (first.chunks or second.chunks) and all(map(np.array_equal, get_arrays(first), get_arrays(second)))


def _sum_row_hashes(names: list[str], dataset: Dataset) -> Array:
    return dataset.sum_by_group(_compute_row_hashes(dataset, names))


def _find_boundary_parameters(smaller: RowSolution, larger: RowSolution) -> dict[str, float]:
    """Return the parameters that `smaller` puts on a boundary. Raise DataError unless it is nested in `larger`."""
    if smaller.model.family.predictor or larger.model.family.predictor:
        validate_nonlinear_nesting(smaller, larger)
        return {}
    datasets = smaller.model.dataset, larger.model.dataset
    if any(dataset.chunks for dataset in datasets) and any(d.designs or OFFSET in d.columns for d in datasets):
        # Streamed designs cannot be compared row by row, so the smaller model may only omit terms.
        if _get_structure(smaller) == _get_structure(larger) and set(smaller.model.names) <= set(larger.model.names):
            return {}
        for dataset in datasets:
            dataset.require_in_memory("A test between regressions that differ in more than their terms")
    return find_nesting_boundary(smaller, larger)


def _get_structure(solution: RowSolution) -> tuple[Any, ...]:
    """Return what defines a regression apart from its terms: the density, fixed parameters and offset."""
    model = solution.model
    offset = model.design.offset if isinstance(model, SupportsCovariates) else None
    return model.parametrization.get_loglik_term(EXACT), model.fixed_parameters, offset


def _compute_row_hashes(dataset: Dataset, names: list[str]) -> Array:
    """Return a hash in [0, 1) of each row's columns `names` and its censoring kind."""
    hashes = np.zeros(dataset.row_count, dtype=np.uint64) if dataset.kinds is None else dataset.kinds.astype(np.uint64)
    for name in names:
        hashes = hashes + (dataset.columns[name] + 0.0).view(np.uint64)
        hashes = (hashes ^ (hashes >> 31)) * np.uint64(0x9E3779B97F4A7C15)
    return ((hashes ^ (hashes >> 29)) * np.uint64(0xBF58476D1CE4E5B9)) / 2.0**64
