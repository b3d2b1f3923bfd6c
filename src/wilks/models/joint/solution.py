"""`JointSolution`: a joint maximum, with the separate fit of each component."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wilks.models.joint.component import Component
from wilks.models.joint.likelihood import JointLikelihood
from wilks.models.joint.local_maximum import find_nearest_maximum
from wilks.models.multimodal import MultimodalSolution
from wilks.models.solution import EndpointProfiles, Solution
from wilks.numerics.arrays import Array, lazy_property
from wilks.numerics.tolerances import LOGLIK_TOLERANCE
from wilks.optimize.multistart import select_top_per_group
from wilks.optimize.newton import maximize_objective

_MAX_FITTED_DEFICIT = 12.0
"""A knot that is lower in its separate fit is outside the usual intervals in the joint one, and keeps its deficit."""
_KNOT_LIMITS = 1e-6, 20, 8
"""The tolerance, iterations and backtracks at a knot, which starts near its maximum."""


@dataclass(eq=False)
class JointSolution(MultimodalSolution):
    """The separate fits measure each data set's dispersion, apart from any disagreement between the data sets."""

    model: JointLikelihood
    separate_solutions: Sequence[Solution] = ()

    @property
    def has_endpoint_profiles(self) -> bool:  # type: ignore[override]
        return any(part.inner_endpoints for part in self.model.parts)

    @lazy_property
    def endpoint_profiles(self) -> EndpointProfiles:
        tables = [
            self._refit_knots(solution, part, selection, joint_names)
            for solution, (part, joint_names), selection in zip(
                self.separate_solutions, self.model.iterate_parts(), self.model.selections, strict=True
            )
            if part.inner_endpoints
        ]
        return EndpointProfiles(*(np.concatenate(arrays, axis=-1) for arrays in zip(*tables, strict=True)))

    def _refit_knots(
        self, solution: Solution, part: Component, selection: Array, joint_names: Mapping[str, str]
    ) -> EndpointProfiles:
        """Return the joint maxima at the knots of one component's separate fit."""
        knots, model = solution.endpoint_profiles, self.model
        groups, is_endpoint = knots.groups, np.isin(model.names, [joint_names[name] for name in part.inner_endpoints])
        changes = selection.T @ (part.evaluate_links(knots.points, groups)[0] - part.base_values[:, groups])
        points = np.where(is_endpoint[:, None], changes, self.point[:, groups] + changes)
        deficits = solution.loglik[groups] - knots.logliks
        logliks, fitted = self.loglik[groups] - deficits, np.flatnonzero(deficits < _MAX_FITTED_DEFICIT)
        if len(fitted):
            result = maximize_objective(self.objective, points[:, fitted], groups[fitted], *_KNOT_LIMITS)
            points[:, fitted], logliks[fitted] = result.point, np.fmax(result.evaluation.value, -np.inf)
        return knots._replace(names=np.array([*map(joint_names.get, knots.names)]), points=points, logliks=logliks)

    def fix_endpoints(self, groups: Array, points: Array) -> Solution:
        return find_nearest_maximum(self.specification, self.model.select_groups(groups), points)

    def move_to_highest_knots(self) -> JointSolution:
        """Return the solution with each endpoint at the row that is best given the shared parameters."""
        knots, start = self.endpoint_profiles, self.point.copy()
        is_higher = knots.logliks > self.loglik[knots.groups] + LOGLIK_TOLERANCE
        if not len(best := select_top_per_group(knots.groups, np.where(is_higher, knots.logliks, np.nan), 1)):
            return self
        start[:, knots.groups[best]] = knots.points[:, best]
        moved = find_nearest_maximum(self.specification, self.model, start)
        return replace(
            self, **{name: getattr(moved, name) for name in ("point", "loglik", "information", "covariance")}
        )

    def list_components(self) -> list[Solution]:
        return [component for solution in self.separate_solutions for component in solution.list_components()]

    def split_directions(self, directions: Array) -> list[Array]:
        components = self.model.iterate_components(self.point, self.group_indices)
        return [
            own_directions
            for solution, (_, _, jacobian) in zip(self.separate_solutions, components, strict=True)
            for own_directions in solution.split_directions(np.einsum("aig,qig->qag", jacobian, directions))
        ]

    def select_groups(self, groups: Array) -> JointSolution:
        if (selected := super().select_groups(groups)) is self:
            return self
        assert isinstance(selected, JointSolution)
        return replace(selected, separate_solutions=[each.select_groups(groups) for each in self.separate_solutions])
