"""The Cramér-Rao bound."""

from __future__ import annotations

import numpy as np

from wilks.errors import NonRegularError, NotIdentifiableError
from wilks.models.capabilities import SupportsRows, SupportsScores, require_capability
from wilks.models.parametrization import format_row_parameter
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import invert_positive_definite
from wilks.study.scenario import Scenario

_MAX_VARIANCE_INFLATION = 1e11
"""Beyond this the information, which is a quadrature, is singular to within its own error."""


def compute_cramer_rao_bound(scenario: Scenario) -> float:
    """Return the minimum variance of an unbiased estimator of the target, or raise if the bound does not hold."""
    quantity, (_, model, point) = scenario.quantity, scenario.truth
    if quantity.is_integer:
        raise NonRegularError(
            f"{quantity.label} of a discrete family is a step function, so it has no Cramér-Rao bound."
        )
    gradient = quantity.compile_target(model).compute_value_and_gradient(point, np.zeros(1, dtype=np.intp))[1][:, 0]
    if isinstance(model, SupportsRows) and (model.has_parameter_dependent_support or model.family.has_kinks):
        gradient, information = _integrate_information(scenario, gradient)
    else:
        scored_model = require_capability(model, SupportsScores, "The Cramér-Rao bound")
        information = scored_model.compute_expected_information(point)[..., 0]
    covariance = invert_positive_definite(information[..., None])[0][..., 0]
    if not (covariance.diagonal() * information.diagonal() < _MAX_VARIANCE_INFLATION).all():
        raise NotIdentifiableError(
            f"The Fisher information of the {model.name} family is singular at these values, so there is no "
            "Cramér-Rao bound. Set a parameter with fixed=."
        )
    return float(gradient @ covariance @ gradient)


def _integrate_information(scenario: Scenario, gradient: Array) -> tuple[Array, Array]:
    """Return the target's gradient and the information in the reported parameters, by adaptive quadrature.

    Non-regular parameters are treated as known if the target does not involve them: a bound that holds when they are
    known also holds when they are not.
    """
    model, values, target_names = scenario.row_model, scenario.true_parameters, scenario.quantity.expr.free_names
    family, endpoint_names = model.family, model.family.support_parameters
    if not (regularity := family.regularity(values)).has_information:
        is_involved = any(name in target_names or format_row_parameter(name) in target_names for name in endpoint_names)
        is_reparametrized = model.parametrization.family.ranges is not family.ranges
        if is_involved or is_reparametrized or not endpoint_names or endpoint_names == set(values):
            raise NonRegularError(
                f"The Cramér-Rao bound does not hold for {scenario.quantity.label}. {' '.join(regularity.reasons)} "
                "Use wilks.sampling_distribution for the distribution of its estimate."
            )
        family = family.fix(**{name: values[name] for name in endpoint_names})
    gradient = np.linalg.solve(model.compute_parameters(scenario.truth.point)[1][:, :, 0].T, gradient)
    is_free = np.isin(model.names, list(family.parameters))
    return gradient[is_free], scenario.n * family.information({name: values[name] for name in family.parameters})
