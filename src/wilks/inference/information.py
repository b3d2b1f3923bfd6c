"""The log-likelihood and the information matrix as functions of the reported parameters."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from wilks.errors import NonRegularError, make_unknown_name_error
from wilks.models.capabilities import SupportsRows, SupportsScores, require_capability
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array
from wilks.symbolic.graph import make_symbol

_SINGULAR_VALUE_CUTOFF = 1e-300
"""Parameters may differ in scale by any factor, so only a singular value that underflows counts as 0."""


def compute_loglik(solution: Solution, values: Mapping[str, float]) -> Array:
    """Return each group's log-likelihood at `values`: -inf outside the model, and NaN for an empty group."""
    model = solution.model.release_constraints()
    loglik = model.compute_loglik(model.compute_coordinates(values), solution.group_indices)
    is_empty = isinstance(model, SupportsRows) and model.dataset.group_sizes == 0
    return np.where(is_empty, np.nan, np.where(np.isnan(loglik), -np.inf, loglik))


def compute_information(solution: Solution, kind: str, values: Mapping[str, float] | None) -> Array:
    """Return the observed or expected information, (names, names, groups), at `values` or else at the estimates."""
    if kind not in ("observed", "expected"):
        raise make_unknown_name_error("kind of information", kind, ("observed", "expected"))
    model, groups = solution.model, solution.group_indices
    if model.constrained_parameter_count:
        raise NonRegularError(
            "The information is undefined: the likelihood is discontinuous where a support endpoint meets the data."
        )
    if kind == "observed" and solution.has_kinks:
        raise NonRegularError('kind="observed" is undefined for a log-density with a kink. Use kind="expected".')
    point = solution.point if values is None else model.compute_coordinates(values)
    jacobian = np.nan_to_num(model.compute_parameters(point)[1].transpose(2, 0, 1))
    inverse_jacobian = np.linalg.pinv(jacobian, rcond=_SINGULAR_VALUE_CUTOFF)
    if kind == "expected":
        scored_model = require_capability(model, SupportsScores, "The expected information")
        information = scored_model.compute_expected_information(point)
    else:
        evaluation = model(point, groups)
        information = evaluation.information
        # Away from the maximum the score is not 0, so the chain rule has a term in each parameter's Hessian.
        for name, score in zip(model.names, np.einsum("gij,ig->jg", inverse_jacobian, evaluation.score), strict=True):
            information = information - score * model.compile_target(make_symbol(name))(point, groups).information
    return np.einsum("gia,ijg,gjb->abg", inverse_jacobian, information, inverse_jacobian, optimize=True)
