"""The global maximum of a likelihood of independent rows, from given reference values."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wilks.models.density_properties import find_parameter_dependent_kink, is_unimodal
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.independent.local_maximum import build_solution, recenter_solution, restart_groups
from wilks.models.maximization import maximize_likelihood
from wilks.models.solution import ModelSpecification
from wilks.numerics.arrays import any_true
from wilks.numerics.lazy_import import LazyModule

if TYPE_CHECKING:
    from wilks.models.independent import kinked_mle, multistart
else:
    kinked_mle = LazyModule("wilks.models.independent.kinked_mle")
    multistart = LazyModule("wilks.models.independent.multistart")

_MAX_ITERATIONS_WITHOUT_RECENTERING = 5
"""A maximization this short ends near its reference values."""


def find_global_maximum(specification: ModelSpecification, model: Likelihood) -> LikelihoodSolution:
    """Maximize a likelihood that may have kinks."""
    if specification.family.has_kinks and (kink := find_parameter_dependent_kink(model.parametrization)):
        return kinked_mle.maximize_kinked_likelihood(specification, model, kink)
    return maximize_smooth_likelihood(specification, model)


def maximize_smooth_likelihood(specification: ModelSpecification, model: Likelihood) -> LikelihoodSolution:
    """Maximize from the reference values, and from further starts if that fails or the likelihood may be multimodal."""
    result = maximize_likelihood(model)
    solution = build_solution(specification, model, result)
    if not is_unimodal(model.parametrization) or any_true(solution.status):
        groups, points = multistart.find_better_maxima(solution)
        if len(groups):
            return recenter_solution(restart_groups(solution, groups, model.reference_values[:, groups], points))
    if specification.start or any_true(result.iteration_counts > _MAX_ITERATIONS_WITHOUT_RECENTERING):
        return recenter_solution(solution)
    return solution
