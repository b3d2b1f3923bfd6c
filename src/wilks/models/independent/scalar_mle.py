"""The scalar fit of one uncensored group with a unimodal likelihood, from the same start and kernels as a batch."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from wilks.data.dataset import EXACT, Dataset
from wilks.models.density_properties import is_unimodal
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.independent.scalar_fit import maximize_with_scalars
from wilks.models.independent.starting_values import compute_single_group_reference_values
from wilks.models.independent.totals import build_single_group_totals
from wilks.models.parametrization import Parametrization
from wilks.models.solution import ModelSpecification
from wilks.numerics.arrays import BLOCK_SIZE, Array, Numeric
from wilks.numerics.linalg import MAX_VARIANCE_INFLATION, compute_variance_inflation, get_diagonal, transform_covariance
from wilks.numerics.scalarize import MAX_SCALAR_DIMENSION, compile_scalar_kernel
from wilks.symbolic.emit import compile_expressions

_INITIALIZATION_ROW_COUNT = 1024
"""Rows for the starting values of an exponential family, which needs one pass from any nearby start."""


class _ScalarFitPlan(NamedTuple):
    """What a parametrization's scalar fits share."""

    is_exponential_family: bool
    compute_covariance: Callable[..., Any]


def _compute_covariances(information: Array, max_step: Array, reported: Array) -> tuple[Array, ...]:
    """Return the variance inflation factors, the covariance, and the reported covariance, values and errors."""
    covariance, inflations = compute_variance_inflation(information, max_step)
    reported_covariance = transform_covariance(reported[:, 1:], covariance)
    return inflations, covariance, reported_covariance, reported[:, 0], np.sqrt(get_diagonal(reported_covariance))


@lru_cache(maxsize=256)
def _build_scalar_fit_plan(parametrization: Parametrization) -> _ScalarFitPlan | None:
    """Return None if the likelihood has too many parameters, or needs more than one Newton maximization."""
    size, family = len(parametrization.step_symbols), parametrization.public_family
    if size > MAX_SCALAR_DIMENSION or family.support_parameters or family.has_kinks:
        return None
    if not (family.is_vector or is_unimodal(parametrization)):
        return None
    symbols, max_step = (parametrization.reference_symbols, parametrization.step_symbols), parametrization.max_step
    compute_reported = compile_expressions(parametrization.reported_expressions, *symbols, is_scalar=True)
    shapes = (size, size, 1), (size, 1), (len(parametrization.names), 1 + size, 1)
    kernel, scalar_max_step = compile_scalar_kernel(_compute_covariances, *shapes), max_step[:, 0].tolist()

    def compute_covariance(reference_values: list[float], point: list[float], information: Numeric) -> Numeric | None:
        outputs = kernel(information, scalar_max_step, compute_reported(reference_values, point))
        return outputs[size:] if sum(outputs[:size]) < MAX_VARIANCE_INFLATION else None

    is_exponential_family = parametrization.build_totals_kernel(EXACT, weighted=False).accumulate is None
    return _ScalarFitPlan(is_exponential_family, compute_covariance)


def fit_with_scalars(
    specification: ModelSpecification, parametrization: Parametrization, dataset: Dataset
) -> LikelihoodSolution | None:
    """Return the solution, or None if the dataset is not eligible or has no regular maximum near the start."""
    if len(dataset.group_sizes) != 1 or dataset.kinds is not None or dataset.chunks is not None or specification.start:
        return None
    if (plan := _build_scalar_fit_plan(parametrization)) is None or not len(x := dataset.columns["x"]):
        return None
    if len(x) > BLOCK_SIZE and not plan.is_exponential_family:
        return None
    if x.item(0) == x.item(-1) and not parametrization.family.discrete:
        return None  # If all values are equal, rounding can create a spurious maximum.
    subsample = dataset if len(x) <= BLOCK_SIZE else dataset.subsample_rows(_INITIALIZATION_ROW_COUNT)
    if (reference_values := compute_single_group_reference_values(specification, parametrization, subsample)) is None:
        return None
    totals = build_single_group_totals(parametrization, EXACT, dataset.columns, dataset.weights, reference_values)
    model = Likelihood(parametrization, dataset, reference_values[:, None])
    model.batch_evaluators = [totals]
    compute_covariance = partial(plan.compute_covariance, totals.scalar_reference_values)
    start = [0.0] * len(parametrization.step_symbols)
    return maximize_with_scalars(specification, model, totals.evaluate_scalar, start, compute_covariance)
