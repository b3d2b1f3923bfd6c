"""The solution of a separated regression, some of whose coefficients are infinite."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from wilks.errors import NonRegularError
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.level_limits import resolve_level_limit
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.recession_cone import RecessionCone
from wilks.models.row_sum_target import RowSumTarget
from wilks.models.solution import ModelSpecification, Solution, restore_infinities
from wilks.models.target import Target
from wilks.numerics.arrays import Array, lazy_property
from wilks.numerics.linalg import fill_rows_and_columns, transform_covariance
from wilks.numerics.tolerances import INFINITE_COORDINATE
from wilks.optimize.objective import Objective, ObjectiveEvaluation

_RELATIVE_DAMPING = 1e-12
"""Added curvature, relative to the largest, that exceeds the rounding error of the information."""
_PROFILE_DAMPING = 1e-9
"""A profile path multiplies the inverse information by a large score, and so needs more."""


@dataclass(eq=False)
class SeparatedSolution(Solution[Likelihood, ModelSpecification]):
    """In a group with a recession cone, `boundary_signs` holds only the signs of the cone's direction."""

    cones: dict[int, RecessionCone] = field(default_factory=dict)

    def select_groups(self, groups: Array) -> LikelihoodSolution:
        subset = super().select_groups(groups)
        if subset is self or not isinstance(subset, SeparatedSolution):
            return subset
        return replace(
            subset, cones={new: self.cones[old] for new, old in enumerate(groups.tolist()) if old in self.cones}
        )

    @lazy_property
    def objective(self) -> Objective:
        return DampedLikelihood(self.model, _PROFILE_DAMPING)

    @lazy_property
    def axis_boundary_signs(self) -> Array:
        """`boundary_signs` of the coordinates that are not part of a recession cone."""
        boundary_signs = self.boundary_signs.copy()
        for group, cone in self.cones.items():
            boundary_signs[cone.basis.any(1), group] = 0
        return boundary_signs

    @lazy_property
    def limit_point(self) -> Array:
        return np.where(self.axis_boundary_signs != 0, self.axis_boundary_signs * INFINITE_COORDINATE, self.point)

    @lazy_property
    def estimates_and_covariance(self) -> tuple[Array, Array]:
        estimates, jacobian = self.model.compute_parameters(self.point)
        is_undefined = ((jacobian != 0) & (self.axis_boundary_signs != 0)).any(1)
        estimates = np.where(
            is_undefined, restore_infinities(self.model.compute_parameters(self.limit_point)[0]), estimates
        )
        for group, cone in self.cones.items():
            is_nonconstant = cone.is_nonconstant(jacobian[..., group])
            estimates[is_nonconstant, group] = cone.compute_limit_signs(jacobian[is_nonconstant, :, group]) * np.inf
            is_undefined[:, group] |= is_nonconstant
        is_undefined |= ~self.is_usable
        covariance = fill_rows_and_columns(transform_covariance(jacobian, self.covariance), is_undefined, np.nan)
        return np.where(self.is_usable, estimates, np.nan), covariance

    def evaluate_target_limit(self, target: Target) -> tuple[Array, Array]:
        assert target.matrix is not None
        forms, is_nonconstant = target.matrix @ self.limit_point, np.zeros(len(self.status), dtype=bool)
        for group, cone in self.cones.items():
            forms[:, group] += (
                INFINITE_COORDINATE
                * np.abs(cone.compute_directional_derivative(target.matrix))
                * cone.compute_limit_signs(target.matrix)
            )
            is_nonconstant[group] = cone.is_nonconstant(target.matrix).any()
        limit = restore_infinities(replace(target, matrix=None).compute_value(forms, self.group_indices))
        if not self.model.family.traits.has_levels:
            return limit, is_nonconstant
        value, gradient = target.compute_value_and_gradient(self.point, self.group_indices)
        drift = np.zeros(len(value))
        for group, cone in self.cones.items():
            drift[group] = np.abs(gradient[:, group] @ cone.basis).sum()
        resolved, is_regular = resolve_level_limit(value, limit, drift, np.abs(gradient).sum(0))
        return np.where(is_nonconstant, resolved, limit), is_nonconstant & ~is_regular

    def can_profile(self, target: Target) -> Array:
        """Return False where the target is a nonlinear function of several infinite linear forms, such as a ratio."""
        assert target.matrix is not None
        result = np.ones(len(self.status), dtype=bool)
        for group, cone in self.cones.items():
            result[group] = np.count_nonzero(cone.is_nonconstant(target.matrix)) < 2
        if isinstance(target, RowSumTarget) or self.model.family.traits.has_levels:
            # Each row's probabilities tend to their own limits, so no two infinite forms compete.
            result |= np.isfinite(self.evaluate_target_limit(target)[0])
        if len(result) == 1 and not result[0]:
            raise NonRegularError(
                "The data are separated, and this target is a nonlinear function of several infinite coefficients, so "
                'it has no profile interval or test. For a logistic or Poisson fit, use estimator="firth".'
            )
        return result

    def is_separated(self, group: int) -> bool:
        return group in self.cones and not self.axis_boundary_signs[:, group].any()

    def compute_divergence_signs(self, forms: Array, span: slice, groups: Array) -> Array:
        signs = np.zeros(len(groups))
        for group, cone in self.cones.items():
            indices = np.flatnonzero(groups == group)
            full_forms = np.zeros((len(indices), len(self.point)))
            full_forms[:, span] = forms[:, indices].T
            rates = cone.compute_directional_derivative(full_forms)
            signs[indices] = np.where(cone.is_nonconstant(full_forms), rates / np.abs(rates), 0.0)
        return signs

    def classify_recession_directions(self, forms: Array, groups: Array) -> Array:
        assert isinstance(self.model, RegressionLikelihood)
        model, result, others = self.model, np.zeros(len(groups)), np.zeros(len(forms), dtype=bool)
        for name, span, _ in () if model.family.traits.has_levels else model.coordinate_blocks:
            others[span] = name != model.modeled_parameter or name not in model.encoders
        for profile_index, group in enumerate(groups.tolist()):
            cone, form = self.cones.get(group), forms[:, profile_index]
            # The cone says nothing about other parameters, which may have directions of recession of their own.
            is_unknown = form[others].any() or self.axis_boundary_signs[:, group].any()
            if cone and (cone.is_nonconstant(form) or not is_unknown):
                result[profile_index] = 1 if cone.can_increase(form) else -1
        return result


class DampedLikelihood:
    """The likelihood with slightly increased curvature, so that rounding errors cause no step in a flat direction."""

    def __init__(self, model: Likelihood, damping: float = _RELATIVE_DAMPING) -> None:
        assert isinstance(model, RegressionLikelihood)
        self.model, self.max_step, self.damping = model, model.max_step, damping
        if hasattr(model, "penalty_stages"):
            self.penalty_stages = model.penalty_stages

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        model = self.model
        evaluation = model(point, groups)
        curvatures = np.einsum("iib->ib", evaluation.information)
        for name, span, can_saturate in model.coordinate_blocks:
            if name in model.encoders:
                curvatures[span] += self.damping * (np.abs(curvatures[span]).max(0) + 3 * can_saturate)
        return evaluation
