"""The solution of a family of components at the local maximum nearest to a start."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any, cast

import numpy as np

from wilks.families.combinators.components import ComponentFamily
from wilks.families.family import Family
from wilks.models.components import nonsmooth
from wilks.models.components.breakpoints import (
    Breakpoint,
    compute_positions,
    find_breakpoints,
    get_axis,
    get_reference_index,
    select_nearby_rows,
)
from wilks.models.components.endpoint_profile import list_nonregular_endpoints, profile_endpoints
from wilks.models.independent.kink_information import apply_expected_information
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.independent.local_maximum import recenter_groups
from wilks.models.maximization import diagnose_result, maximize_likelihood
from wilks.models.multimodal import MultimodalSolution
from wilks.models.parametrization import Parametrization
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.solution import EndpointProfiles, ModelSpecification, Solution, compute_newton_tolerance
from wilks.models.support_endpoints import Endpoint, estimate_endpoint_exponent
from wilks.numerics.arrays import Array, any_true, lazy_property
from wilks.optimize.diagnosis import Status, invert_submatrix, set_status_where
from wilks.optimize.newton import maximize_objective
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import make_symbol

_ROW_TOLERANCE = 1e-12
"""A breakpoint that is this close to a row, relative to the magnitude of the rows around it, is at that row."""
_MAX_NONREGULAR_EXPONENT = 2.001
"""A density of order d**(k - 1) at a distance d from its endpoint has infinite information if k <= 2 (Smith 1985)."""
_ENDPOINT_NOTE = (
    "The model is non-regular: a component's density does not vanish faster than linearly at its endpoint {0}, which "
    "therefore has no standard error. The intervals allow for every position of {0} that the likelihood supports."
)


@dataclass(eq=False)
class ComponentSolution(MultimodalSolution):
    """A solution whose non-regular parameters are endpoints of the components' supports."""

    has_profile_branches = has_endpoint_profiles = True

    @lazy_property
    def endpoint_profiles(self) -> EndpointProfiles:
        return profile_endpoints(self)

    def fix_endpoints(self, groups: Array, points: Array) -> Solution:
        model, names = self.model.select_groups(groups), list_nonregular_endpoints(self)
        reference_values = model.reference_values.copy()
        for name in names:
            reference_values[get_reference_index(model, name)] = compute_positions(model, name, points)
        # The kernels read a fixed parameter from the reference values, so each group can have its own.
        if isinstance(model, RegressionLikelihood):
            family = model.family.fix(**{name: model.family.ranges[name].typical_value for name in names})
            structure: Any = replace(model.regression, family=family)
        else:
            structure = _get_constrained_parametrization(model.parametrization, frozenset(names))
        start = np.delete(points, [get_axis(model, name) for name in names], axis=0)
        return find_nearest_maximum(self.specification, type(model)(structure, model.dataset, reference_values), start)


@lru_cache(maxsize=64)
def _get_constrained_parametrization(original: Parametrization, names: frozenset[str]) -> Parametrization:
    """Return `original` without a step for the working parameters `names`."""
    return Parametrization(original.public_family, original.fixed_parameters | names, original.family)


def find_nearest_maximum(specification: ModelSpecification, model: Likelihood, start: Array) -> ComponentSolution:
    """Return the solution, without rival maxima, that is reached from a point in each group."""
    if nonsmooth.list_kinks(model) or nonsmooth.list_jumps(model):
        solution = _maximize_nonsmooth_likelihood(specification, model, start)
    else:
        solution = diagnose_result(specification, model, maximize_likelihood(model, start))
    solution = _flag_nonregular_endpoints(solution)
    return ComponentSolution(
        *(getattr(solution, entry.name) for entry in fields(Solution)),
        rival_starts=np.empty((1, 0, model.group_count)),
        maximize_rivals=maximize_from_starts,
    )


def maximize_from_starts(specification: ModelSpecification, model: Likelihood, starts: Array) -> ComponentSolution:
    """Return `find_nearest_maximum` for `starts`, each column of which has reference values and then a point."""
    reference_values, point = np.split(starts, [len(model.reference_values)])
    return find_nearest_maximum(specification, model.with_dataset(model.dataset, reference_values), point)


def _maximize_nonsmooth_likelihood(
    specification: ModelSpecification, model: Likelihood, start: Array
) -> LikelihoodSolution:
    """Locate the kinks and jumps, and fit the other parameters. With kinks, the information is the expected one."""
    groups = np.arange(model.group_count)
    model, start = _move_breakpoints_to_reference(model, nonsmooth.locate_breakpoints(model, start, groups))
    objective = nonsmooth.build_smooth_objective(model)
    result = maximize_objective(objective, start, groups, compute_newton_tolerance(model.dataset))
    solution = diagnose_result(specification, model, result, objective)
    solution = replace(solution, objective_factory=nonsmooth.build_profile_objective)
    is_regular = solution.status == Status.OK
    if nonsmooth.has_smoothed_kinks(model):
        widths = nonsmooth.SMOOTHING_WIDTHS[nonsmooth.SEARCH_STAGE_COUNT :]
        point = np.where(is_regular, nonsmooth.reduce_smoothing(model, solution.point, widths), solution.point)
        solution = replace(solution, point=point, loglik=model.compute_loglik(point, groups))
    elif not isinstance(model, RegressionLikelihood):
        # A kink's smoothing interval is measured at the reference values.
        model, point = recenter_groups(model, solution.point, is_regular)
        solution = replace(solution, model=model, point=point)
    if nonsmooth.list_kinks(model):
        solution = apply_expected_information(solution)
    if axes := [get_axis(model, name) for name in nonsmooth.list_jumps(model)]:
        is_constrained = np.isin(np.arange(len(start)), axes)[:, None] | (solution.boundary_signs != 0)
        solution = replace(solution, covariance=invert_submatrix(solution.information, is_constrained))
    return solution


def _move_breakpoints_to_reference(model: Likelihood, point: Array) -> tuple[Likelihood, Array]:
    """Return the same parameters with a step of 0 for each scanned breakpoint, which can then equal its row exactly."""
    reference_values, steps = model.reference_values.copy(), point.copy()
    for each in nonsmooth.list_scanned_breakpoints(model):
        positions = compute_positions(model, name := each.name, point)
        # The hazard of a competing risk is infinite at its upper endpoint.
        is_defined = each.support_index == 0 or (model.family.mixture_terms if each.is_endpoint else not each.side)
        if is_defined and each.crossing is make_symbol("x"):
            groups, rows = select_nearby_rows(model.dataset, each, positions, 1)
            magnitudes = np.abs(rows) + np.abs(reference_values[get_reference_index(model, name), groups])
            is_at_row = np.abs(rows - positions[groups]) <= _ROW_TOLERANCE * magnitudes
            positions[groups[is_at_row]] = rows[is_at_row]
        link = model.parametrization.links[name]
        reference_values[get_reference_index(model, name)] = link.compute_reference_value(positions)
        steps[get_axis(model, name)] = 0.0
    return model.with_dataset(model.dataset, reference_values), steps


def _flag_nonregular_endpoints(solution: LikelihoodSolution) -> LikelihoodSolution:
    """Set the status NON_REGULAR where a component's density has a jump or a steep slope at a free endpoint."""
    model, names, notes, status = solution.model, set(), [], solution.status
    for each in (each for each in find_breakpoints(model.parametrization) if each.is_endpoint):
        if any_true(is_nonregular := solution.is_usable & (each.is_jump or _is_steep(solution, each))):
            status = set_status_where(status, is_nonregular, Status.NON_REGULAR)
            names.add(each.name)
            notes.append(_ENDPOINT_NOTE.format(model.family.to_base.get(each.name, make_symbol(each.name))))
    if not names:
        return solution
    derived_names = {name for name, expr in model.family.from_base.items() if expr.free_names <= names}
    notes = [*solution.notes, *dict.fromkeys(notes)]
    return replace(solution, status=status, nonregular_parameters=frozenset(names | derived_names), notes=tuple(notes))


def _is_steep(solution: LikelihoodSolution, moved: Breakpoint) -> Array:
    """Return the groups in which the fitted density vanishes no faster than linearly at the endpoint `moved`."""
    model, index = solution.model, cast(int, moved.support_index)
    dataset, components = model.dataset, cast(ComponentFamily, model.parametrization.family).components
    component: Family = next(each for each in components if moved.name in each.ranges)
    values, endpoint = (
        model.compute_row_arguments(solution.point),
        Endpoint(index, component.support[index], moved.name),
    )
    distances = component.evaluate_formula("quantile", values, 0.5) - evaluate_expression(endpoint.position, values)
    exponents = estimate_endpoint_exponent(component, endpoint, values, np.abs(distances))
    return dataset.reduce_by_group(np.minimum, exponents) < _MAX_NONREGULAR_EXPONENT
