"""Maximum likelihood for vector rows: Newton's method, with a diagnosis from the degeneracy of the data."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from wilks.data.dataset import Dataset
from wilks.errors import DataError, format_list
from wilks.families.initialization_data import InitializationData
from wilks.families.vector import VectorFamily, get_component_names
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.independent.scalar_mle import fit_with_scalars
from wilks.models.independent.starting_values import compute_initial_reference_values
from wilks.models.maximization import maximize_likelihood
from wilks.models.parametrization import Parametrization, get_default_parametrization
from wilks.models.solution import ModelSpecification, Solution
from wilks.numerics.arrays import BLOCK_SIZE, Array, lazy_property
from wilks.numerics.linalg import fill_rows_and_columns, get_diagonal, invert_positive_definite, transform_covariance
from wilks.optimize.diagnosis import Status, diagnose_convergence

_SATURATED_LOGIT = 36.0
"""On the logit scale, a proportion this far out is 0 or 1 to double precision."""
_MAX_CONSTRAINED_COLUMNS = 4
"""Up to this dimension, a fit can be solved in the reported parameters, as a fixed sd or correlation requires."""
_MAX_MEAN_LOGLIK = 15
"""A higher log-likelihood per row indicates a distribution as narrow as the rounding error."""


@dataclass(eq=False)
class _MultinomialSolution(Solution[Likelihood, ModelSpecification]):
    """An empty cell leaves the other proportions regular, although they depend on its coordinate."""

    @lazy_property
    def estimates_and_covariance(self) -> tuple[Array, Array]:
        proportions = np.where(self.is_usable, self.model.compute_parameters(self.limit_point)[0], np.nan)
        is_undefined = ~((proportions > 0) & (proportions < 1))
        covariance = transform_covariance(self.model.compute_parameters(self.point)[1], self.covariance)
        return proportions, fill_rows_and_columns(covariance, is_undefined, np.nan)


def estimate_vector_family(specification: ModelSpecification, dataset: Dataset) -> LikelihoodSolution:
    """Return the maximum likelihood solution of every group."""
    family, parametrization = specification.family, get_default_parametrization(specification.family)
    assert isinstance(family, VectorFamily)
    if family.base and parametrization.family is not family.base and family.dimension > _MAX_CONSTRAINED_COLUMNS:
        raise DataError(f"With more than {_MAX_CONSTRAINED_COLUMNS} columns, only the means can be fixed.")
    solution = (
        _estimate_proportions(specification, parametrization, dataset)
        if family.spec.has_counts
        else _maximize_vector_likelihood(specification, family, parametrization, dataset)
    )
    solution.status[dataset.group_sizes == 0] = Status.INVALID_DATA
    legend = format_list(
        (f"{index} is {title}" for index, title in enumerate(family.column_names, 1)), family.dimension
    )
    return replace(solution, notes=(f"In the parameters' names, {legend}.",)) if family.column_names else solution


def _estimate_proportions(
    specification: ModelSpecification, parametrization: Parametrization, dataset: Dataset
) -> LikelihoodSolution:
    """Return the multinomial MLE in closed form: each continuation ratio is its observed proportion."""
    names = get_component_names(len(parametrization.step_symbols) + 1)
    totals = np.array([dataset.sum_by_group(dataset.columns[name]) for name in names])
    logits = np.log(totals[:-1] / totals[:0:-1].cumsum(0)[::-1])
    boundary_signs = np.where(np.isinf(logits), np.sign(logits), 0).astype(np.int8)
    model = Likelihood(parametrization, dataset, np.where(np.isfinite(logits), logits, 0.0))
    point = _SATURATED_LOGIT * boundary_signs + 0.0
    evaluation = model(point, np.arange(dataset.group_count))
    variances = np.where(np.isfinite(logits), 1 / get_diagonal(evaluation.information), 0.0)
    status = np.select([~totals.any(0), ~totals.all(0)], [Status.NOT_IDENTIFIABLE, Status.BOUNDARY]).astype(np.int8)
    covariance = np.eye(len(point))[:, :, None] * variances
    arrays = point, evaluation.value, evaluation.information, covariance, status, boundary_signs
    message = "All the counts are 0, so the proportions are not identifiable."
    return _MultinomialSolution(specification, model, *arrays, failure_message=message)


def _maximize_vector_likelihood(
    specification: ModelSpecification, family: VectorFamily, parametrization: Parametrization, dataset: Dataset
) -> LikelihoodSolution:
    """Return the solution of a continuous family, with NO_MAXIMUM for a group whose rows are degenerate."""
    # Iterations are cheap once the totals are formed, so a non-degenerate subsample suffices for the start.
    subsample = dataset.subsample_rows(BLOCK_SIZE // 8)
    if ((degenerate := _find_degenerate_columns(family, subsample)) >= 0).any() and subsample is not dataset:
        subsample, degenerate = dataset, _find_degenerate_columns(family, dataset)
    if degenerate[0] < 0 and (solution := fit_with_scalars(specification, parametrization, dataset)):
        return solution
    model = Likelihood(
        parametrization, dataset, compute_initial_reference_values(specification, parametrization, subsample)
    )
    result = maximize_likelihood(model)
    status, boundary_signs, covariance = diagnose_convergence(model, result, np.arange(dataset.group_count))
    # These likelihoods have one maximum, however sharp, unless the rows are degenerate.
    inverse_information, log_determinant = invert_positive_definite(result.evaluation.information)
    if not family.fixed_parameters:
        has_maximum = result.converged & np.isfinite(log_determinant)
        status[has_maximum], boundary_signs[:, has_maximum] = Status.OK, 0
        covariance[..., has_maximum] = inverse_information[..., has_maximum]
    else:
        degenerate[(status == Status.OK) & (result.evaluation.value < _MAX_MEAN_LOGLIK * dataset.n)] = -1
    status[degenerate >= 0], failure_message = Status.NO_MAXIMUM, None
    if (index := degenerate[0]) >= 0:
        cause = family.spec.degeneracy_message.format(
            column=f"column {repr(family.column_names[index]) if family.column_names else index + 1}"
        )
        failure_message = f"The {family.name} likelihood has no maximum for these data. {cause}"
    arrays = result.point, result.evaluation.value, result.evaluation.information, covariance, status, boundary_signs
    return Solution(specification, model, *arrays, failure_message=failure_message)


def _find_degenerate_columns(family: VectorFamily, dataset: Dataset) -> Array:
    """Return the index of a degenerate column in each group, or -1 if there is none."""
    assert family.spec.find_degenerate_component is not None
    degenerate = np.full(dataset.group_count, -1)
    for batch in dataset.mixed_kind_batches:
        first, *others = (batch.gather_column(dataset.columns[name]) for name in family.columns)
        columns = dict(zip(family.columns[1:], others, strict=True))
        rows = InitializationData(first, batch.weights, columns, family.fixed_parameters)
        degenerate[batch.groups] = np.ravel(family.spec.find_degenerate_component(rows))
    return degenerate
