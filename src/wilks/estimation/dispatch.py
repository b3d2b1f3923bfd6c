"""The entry point to estimation: apply the estimator, then the covariance estimator."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from wilks.errors import DataError, make_unknown_name_error
from wilks.models.search import find_maximum
from wilks.models.solution import Solution, Specification, has_rows
from wilks.numerics.lazy_import import LazyModule

if TYPE_CHECKING:
    from wilks.estimation import firth, sandwich, spacing, truncation_plateau
    from wilks.estimation.moments import estimator as moments
else:
    firth, moments = LazyModule("wilks.estimation.firth"), LazyModule("wilks.estimation.moments.estimator")
    sandwich, spacing = LazyModule("wilks.estimation.sandwich"), LazyModule("wilks.estimation.spacing")
    truncation_plateau = LazyModule("wilks.estimation.truncation_plateau")


class Estimator(NamedTuple):
    """A value of `estimator=`."""

    estimate: Callable[[Any, Any], Solution[Any, Any]]
    """(specification, data) -> the solution of every group."""
    description: str
    """What completes "fitted by" in a summary."""
    maximizes_likelihood: bool = False
    is_restricted: bool = False
    """Whether it allows for the degrees of freedom that the mean takes, so that its variances are nearly unbiased."""
    needs_scalar_rows: bool = True
    supports_components: bool = False
    has_own_sandwich: bool = False
    """Whether it solves estimating equations other than the score's, and so has no likelihood-based interval."""
    objective_name: str | None = None
    """What it maximizes, if that stays bounded where the likelihood does not. Its root then needs the bootstrap."""


# The lambdas defer each module's import until its estimator is used.
ESTIMATORS = {
    "mle": Estimator(
        find_maximum, "maximum likelihood", maximizes_likelihood=True, needs_scalar_rows=False, supports_components=True
    ),
    "reml": Estimator(find_maximum, "restricted maximum likelihood", is_restricted=True, supports_components=True),
    "moments": Estimator(
        lambda *args: moments.estimate_by_moments(*args), "the method of moments", has_own_sandwich=True
    ),
    "spacing": Estimator(
        lambda *args: spacing.estimate_by_maximum_spacing(*args),
        "maximum product of spacings",
        objective_name="product of spacings",
    ),
    "firth": Estimator(lambda *args: firth.estimate_by_firth(*args), "Firth's penalized likelihood"),
}


def get_estimator(solution: Solution) -> Estimator:
    """Return the estimator that gave `solution`."""
    return ESTIMATORS[solution.specification.estimator]


def is_model_based_mle(specification: Specification) -> bool:
    """Return whether the estimates maximize the likelihood, and inference takes it to be correctly specified."""
    return ESTIMATORS[specification.estimator].maximizes_likelihood and not specification.use_sandwich


def estimate_parameters(specification: Any, data: Any) -> Solution[Any, Any]:
    """Fit every group of `data` as a `Specification` says. A group that fails gets a status, not an exception."""
    if (estimator := ESTIMATORS.get(name := specification.estimator)) is None:
        raise make_unknown_name_error("estimator", name, ESTIMATORS)
    if estimator.needs_scalar_rows and specification.family.is_vector:
        raise DataError(f'Vector rows are fitted by maximum likelihood only, not with estimator="{name}".')
    if not estimator.supports_components and (family := specification.family).has_components:
        raise DataError(f'The {family.name} family is fitted by maximum likelihood only, not with estimator="{name}".')
    solution = estimator.estimate(specification, data)
    if has_rows(solution) and solution.model.dataset.is_truncated and not estimator.has_own_sandwich:
        solution = truncation_plateau.reject_plateau_maxima(solution)
    if specification.use_sandwich and not estimator.has_own_sandwich:
        return sandwich.apply_sandwich_covariance(solution)
    return solution
