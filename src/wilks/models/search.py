"""The entry points to each model's own search for its maximum."""

from __future__ import annotations

from functools import singledispatch
from typing import TYPE_CHECKING, Any

from wilks.data.deferred_designs import DeferredDesigns
from wilks.models.base import Model
from wilks.models.independent.likelihood import Likelihood
from wilks.models.independent.local_maximum import build_solution
from wilks.models.independent.maximum import estimate_by_maximum_likelihood
from wilks.models.maximization import diagnose_result, maximize_likelihood, reject_rounding_artifacts
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.threads import limit_blas_threads

if TYPE_CHECKING:
    from wilks.models.components import maximum as components
    from wilks.models.nonlinear import maximum as nonlinear
    from wilks.models.regression import maximum as regression
    from wilks.models.vector import maximum as vector
    from wilks.models.wide import maximum as wide
else:
    regression, vector = LazyModule("wilks.models.regression.maximum"), LazyModule("wilks.models.vector.maximum")
    components = LazyModule("wilks.models.components.maximum")
    wide, nonlinear = LazyModule("wilks.models.wide.maximum"), LazyModule("wilks.models.nonlinear.maximum")


@singledispatch
def find_maximum(specification: Any, data: Any) -> Solution:
    """Return the maximum likelihood solution of every group. A group that fails gets a status, not an exception.

    This implementation is for a `ModelSpecification`. Another kind of model registers its own `Specification`.
    """
    if specification.family.is_vector:
        return vector.estimate_vector_family(specification, data)
    if specification.family.predictor is not None:
        return nonlinear.estimate_nonlinear_regression(specification, data)
    if specification.family.has_components:
        return components.estimate_components(specification, data)
    if specification.regression is not None:
        with limit_blas_threads(data.design_size):
            if isinstance(data.designs, DeferredDesigns):
                return wide.estimate_wide_regression(specification, data)
            return regression.estimate_regression(specification, data)
    return estimate_by_maximum_likelihood(specification, data)


def find_local_maximum(specification: Any, model: Model, start: Array, **limits: int) -> Solution:
    """Return the diagnosed solution that Newton's method reaches from `start`, a point in each group.

    `limits` go to `maximize_objective`.
    """
    result = maximize_likelihood(model, start, **limits)
    if not isinstance(model, Likelihood):
        return diagnose_result(specification, model, result)
    solution = build_solution(specification, model, result)
    return reject_rounding_artifacts(solution) if model.dataset.is_truncated and len(start) else solution
