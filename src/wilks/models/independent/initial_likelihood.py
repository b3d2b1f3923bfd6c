"""The likelihood of a family's independent rows, for an estimator that does not maximize it."""

from __future__ import annotations

from wilks.data.dataset import Dataset
from wilks.models.independent.bounded_likelihood import build_likelihood
from wilks.models.independent.likelihood import Likelihood
from wilks.models.independent.starting_values import compute_initial_reference_values
from wilks.models.parametrization import get_default_parametrization
from wilks.models.solution import ModelSpecification
from wilks.numerics.arrays import BLOCK_SIZE


def initialize_likelihood(specification: ModelSpecification, dataset: Dataset) -> Likelihood:
    """Return the likelihood of `dataset`, with reference values at the starting values."""
    parametrization, subsample = get_default_parametrization(specification.family), dataset.subsample_rows(BLOCK_SIZE)
    reference_values = compute_initial_reference_values(specification, parametrization, subsample)
    return build_likelihood(parametrization, dataset, reference_values)
