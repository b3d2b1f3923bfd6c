"""Separation: covariates that predict some rows perfectly, so that the MLE of their coefficients is infinite."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wilks.errors import format_list
from wilks.models.independent.likelihood import LikelihoodSolution
from wilks.models.regression.chain_rule import run_kernel_with_saturation
from wilks.models.regression.level_separation import find_level_recession_cones
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.recession_cone import RecessionCone, find_recession_cone
from wilks.models.regression.separated_solution import DampedLikelihood, SeparatedSolution
from wilks.models.solution import compute_newton_tolerance
from wilks.numerics.arrays import Array, all_true
from wilks.numerics.linalg import get_diagonal, matvec, transform_covariance
from wilks.optimize.diagnosis import Status, diagnose_convergence
from wilks.optimize.newton import OptimizeResult, maximize_objective
from wilks.optimize.objective import ObjectiveEvaluation

MAX_UNIT_VARIANCE = 1e3
"""Separation is suspected if a whitened coefficient's variance times the number of rows exceeds this."""
SATURATION_TOLERANCE = 1e-4
"""A row whose log-likelihood is this close to its supremum may be separated; the recession cone then decides."""
_PROJECTOR_TOLERANCE = 1e-9
"""The rounding error in the diagonal of a projection matrix."""
SATURATING_STEP = 60
"""A step on a log or logit scale after which a probability equals its limit in floating point."""
_DAMPED_SEARCH_LIMITS = 40, 12
"""Iterations and backtracks. Separated rows saturate within them; a longer search is approaching a singularity."""
_MAX_LOGLIK_DECREASE = 0.01
"""A larger decrease along a subsample's direction of recession shows that the full data are not separated."""
_MAX_CENSORED_VARIANCE_INFLATION = 1e3
"""On the identity link, a larger variance of a coefficient times the largest information suggests separation."""
IDENTITY_DISTANCE = 1e3
"""On the identity link, the multiple of the response's range at which a censored row has reached its limit."""
_MIN_RELATIVE_CURVATURE = 1e-6
"""Bounds the probe along a direction of recession, in which the curvature is nearly 0."""


def resolve_separation(solution: LikelihoodSolution, result: OptimizeResult) -> LikelihoodSolution:
    """Return `solution` with the limiting model's fit in each group that is separated."""
    model = solution.model
    assert isinstance(model, RegressionLikelihood)
    candidates = _find_candidate_groups(solution, model, result)
    if not len(candidates):
        return solution
    subset = model.select_groups(candidates)
    # The last Newton step may have been a ratio of rounding errors, so finish with damping.
    tolerance = compute_newton_tolerance(subset.dataset)
    start, problems = result.point[:, candidates], np.arange(len(candidates))
    point = maximize_objective(DampedLikelihood(subset), start, problems, tolerance, *_DAMPED_SEARCH_LIMITS).point
    find_cones = find_level_recession_cones if subset.family.traits.has_levels else _find_recession_cones
    cones, gains, counts = find_cones(subset, point)
    if cones and subset.dataset.chunks is not None:
        cones = _verify_cones(subset, point, cones)
    if not cones:
        return solution
    detected = np.array(list(cones))
    groups, start = candidates[detected], point[:, detected]
    constrained = _ProjectedLikelihood(subset.select_groups(detected), list(cones.values()), start)
    restricted = maximize_objective(
        constrained, start, np.arange(len(groups)), compute_newton_tolerance(constrained.model.dataset)
    )
    status, boundary_signs, covariance = diagnose_convergence(constrained, restricted, np.arange(len(groups)))
    if model.parametrization.names and not model.parametrization.family.discrete:
        # If every row is separated, none is left to determine the parameters that have no covariates.
        status[counts[detected] == constrained.model.dataset.group_sizes] = Status.NO_MAXIMUM
    is_usable = status <= Status.BOUNDARY
    directions = np.sign([cone.direction for cone in cones.values()]).T
    is_determined = get_diagonal(constrained.null_projector) < 1 - _PROJECTOR_TOLERANCE
    changes = {
        "point": restricted.point,
        "loglik": restricted.evaluation.value + gains[detected],
        "information": restricted.evaluation.information,
        "covariance": (covariance - constrained.null_projector / constrained.null_curvature)
        * (is_determined[:, None] & is_determined),
        "status": np.where(is_usable, Status.BOUNDARY, status),
        "boundary_signs": np.where(is_usable & (directions != 0), directions, boundary_signs),
    }
    merged = {name: getattr(solution, name).copy() for name in changes}
    for name, values in changes.items():
        merged[name][..., groups] = values
    usable_cones = {int(group): cone for group, cone, ok in zip(groups, cones.values(), is_usable, strict=True) if ok}
    limit = SeparatedSolution.from_solution(solution, **merged, cones=usable_cones)
    if len(solution.status) == 1 and not usable_cones:
        message = (
            f"The covariates predict {int(counts[0]):,} rows perfectly (separation), and the other rows do not "
            "identify the remaining parameters. Use fewer terms, or set a parameter with fixed=."
        )
        return replace(limit, failure_message=message)
    return replace(limit, notes=(*limit.notes, *_build_separation_notes(limit, model, int(counts.sum()))))


def _find_candidate_groups(solution: LikelihoodSolution, model: RegressionLikelihood, result: OptimizeResult) -> Array:
    """Return the groups that may be separated: those that failed, or have a coefficient with almost no information."""
    dataset = model.dataset
    variance, signs = get_diagonal(solution.covariance), [result.converged[None], solution.status[None] == 0]
    for name, span, can_saturate in model.coordinate_blocks:
        if can_saturate or model.family.traits.has_levels:
            signs.append(variance[span] * dataset.n < MAX_UNIT_VARIANCE)
        elif name in dataset.designs and dataset.is_censored:
            signs += [
                result.iteration_counts[None] <= 5,
                variance[span] * get_diagonal(solution.information)[span].max(0) < _MAX_CENSORED_VARIANCE_INFLATION,
            ]
    if all(map(all_true, signs)):
        return np.zeros(0, dtype=np.intp)
    return np.flatnonzero(
        ~np.concatenate(signs).all(0) & (dataset.group_sizes > 0) & np.isfinite(result.evaluation.value)
    )


def _compute_row_logliks(model: RegressionLikelihood, steps: list[Array]) -> Array:
    """Return the weighted log-likelihood of each row at these per-row `steps`."""
    dataset, parametrization = model.dataset, model.parametrization
    values, groups = np.zeros(dataset.row_count), dataset.compute_group_indices()
    kinds = np.zeros(dataset.row_count, dtype=np.int8) if dataset.kinds is None else dataset.kinds
    for kind in {observation_batch.kind for observation_batch in dataset.observation_batches}:
        kernel, indices = parametrization.build_rows_kernel(kind, order=1), np.flatnonzero(kinds == kind)
        for rows in np.array_split(indices, 1 + len(indices) // 2**14):
            reference_values = model.reference_values[:, groups[rows]]
            precomputed = kernel.prepare(
                [dataset.columns[name][rows] for name in parametrization.get_loglik_term(kind)[1]], reference_values
            )
            values[rows] = run_kernel_with_saturation(
                kernel, precomputed, reference_values, [step[rows] for step in steps], model.coordinate_blocks
            )[0]
    return values if dataset.weights is None else values * np.maximum(dataset.weights, 0.0)


def _find_recession_cones(model: RegressionLikelihood, point: Array) -> tuple[dict[int, RecessionCone], Array, Array]:
    """Return the recession cones by group, with each group's remaining log-likelihood gain and separated row count."""
    dataset, parametrization = model.dataset, model.parametrization
    steps = model.compute_row_steps(point, dataset.compute_group_indices())
    values = _compute_row_logliks(model, steps)
    cones: dict[int, RecessionCone] = {}
    gains, is_separated = np.zeros(dataset.row_count), np.zeros(dataset.row_count, dtype=bool)
    for index, (name, span, _) in enumerate(model.coordinate_blocks):
        if name not in dataset.designs or parametrization.links[name].link == "inverse":
            continue
        distance = np.abs(steps[index]) + sum(map(np.abs, dataset.offset_columns.values()))
        if parametrization.links[name].link == "identity":
            deviation = np.abs(
                np.nan_to_num(dataset.columns["x"], posinf=0.0)
                - np.repeat(model.get_reference_value(name), dataset.group_sizes)
            )
            distance = IDENTITY_DISTANCE * np.repeat(
                dataset.reduce_by_group(np.maximum, distance + deviation), dataset.group_sizes
            )
        up, down = (
            _compute_row_logliks(
                model, [*steps[:index], steps[index] + side * (distance + SATURATING_STEP), *steps[index + 1 :]]
            )
            - values
            for side in (1, -1)
        )
        rises, falls = np.abs(up) < SATURATION_TOLERANCE, np.abs(down) < SATURATION_TOLERANCE
        signs = np.where(rises & falls, np.nan, 1.0 * rises - falls)
        for group in np.flatnonzero(dataset.reduce_by_group(np.add, rises != falls, 0)).tolist():
            rows_slice = slice(dataset.group_offsets[group], dataset.group_offsets[group] + dataset.group_sizes[group])
            if detected := find_recession_cone(
                dataset.designs[name][:, rows_slice], signs[rows_slice], point[span, group]
            ):
                rows = rows_slice.start + detected[1]
                gains[rows], is_separated[rows] = np.where(rises, up, down)[rows], True
                cones[group] = _merge_cones(cones.get(group), detected[0], span, len(point))
    return (
        dict(sorted(cones.items())),
        dataset.reduce_by_group(np.add, gains),
        dataset.reduce_by_group(np.add, is_separated, 0),
    )


def _verify_cones(
    model: RegressionLikelihood, point: Array, cones: dict[int, RecessionCone]
) -> dict[int, RecessionCone]:
    """Return the cones along which the full likelihood does not decrease; a subsample can omit rare events."""
    groups, directions = np.array(list(cones)), np.array([cone.direction for cone in cones.values()]).T
    base = model(point[:, groups], groups)
    curvature = (directions * matvec(base.information, directions)).sum(0)
    step = 3 * directions / np.sqrt(np.maximum(curvature, _MIN_RELATIVE_CURVATURE * base.information.max((0, 1))))
    decreases = model(point[:, groups] + step, groups).value < base.value - _MAX_LOGLIK_DECREASE
    return {group: cone for (group, cone), is_refuted in zip(cones.items(), decreases, strict=True) if not is_refuted}


def _merge_cones(others: RecessionCone | None, cone: RecessionCone, span: slice, size: int) -> RecessionCone:
    """Return the product of `others` with `cone`, which is in the coordinates `span` out of `size`."""
    from scipy.linalg import block_diag

    embedding = np.eye(size)[:, span]
    basis, direction = embedding @ cone.basis, embedding @ cone.direction
    if others is None:
        return RecessionCone(basis, cone.face_normals, direction)
    return RecessionCone(
        np.hstack([others.basis, basis]),
        block_diag(others.face_normals, cone.face_normals),
        others.direction + direction,
    )


class _ProjectedLikelihood:
    """The likelihood restricted to the orthogonal complement of the span of each group's recession cone."""

    def __init__(self, model: RegressionLikelihood, cones: list[RecessionCone], point: Array) -> None:
        self.model, self.max_step = model, model.max_step
        self.null_projector = np.stack([cone.basis @ cone.basis.T for cone in cones], axis=-1)
        involved = get_diagonal(self.null_projector) > 0
        largest = (np.abs(get_diagonal(model(point, np.arange(len(cones))).information)) * involved).max(0)
        self.null_curvature = np.where(involved.sum(0) - get_diagonal(self.null_projector).sum(0) > 0.5, largest, 0.0)
        self.null_curvature[~(self.null_curvature > 0)] = 1.0

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        evaluation, null_projector = self.model(point, groups), self.null_projector[..., groups]
        projector = np.eye(len(point))[..., None] - null_projector
        information = transform_covariance(projector, evaluation.information)
        information += null_projector * self.null_curvature[groups]
        return ObjectiveEvaluation.from_components(evaluation.value, matvec(projector, evaluation.score), information)


def _build_separation_notes(solution: SeparatedSolution, model: RegressionLikelihood, rows: int) -> list[str]:
    """Return the notes that name the infinite coefficients, given the number of separated `rows`."""
    if not solution.cones:
        return []
    jacobian = model.compute_parameters(solution.point)[1]
    is_nonconstant = np.any(
        [cone.is_nonconstant(jacobian[..., group]) for group, cone in solution.cones.items()], axis=0
    )
    notes = describe_separation(solution, model, is_nonconstant, rows, len(solution.cones))
    return (
        notes if len(solution.status) > 1 else notes + describe_axis_boundaries(solution, solution.axis_boundary_signs)
    )


def describe_separation(
    solution: LikelihoodSolution, model: RegressionLikelihood, is_nonconstant: Array, rows: int, group_count: int = 1
) -> list[str]:
    """Return the notes on the coefficients that are infinite, given the numbers of separated `rows` and groups."""
    regression, names = model.regression, np.array(model.names)
    advice = ' Merge levels or use fewer terms; estimator="firth" is for logistic and Poisson fits.'
    if regression.family.traits.has_canonical_link and solution.specification.estimator == "mle":
        advice = ' For finite estimates, use estimator="firth"' + " with the default link" * bool(regression.link) + "."
    cause = "Separation"
    if not regression.family.traits.has_levels and not any(
        is_nonconstant[span].any() for name, span, _ in model.coordinate_blocks if name == regression.modeled_parameter
    ):
        cause, advice = "A parameter is at the boundary of its range", " Give it fewer covariates, or none."
    if len(solution.status) > 1:
        where = f"{group_count:,} group{'s' * (group_count > 1)}"
        return [
            f"{cause} in {where}: some coefficients ({format_list(names[is_nonconstant], 10)}) are "
            f"infinite there.{advice}"
        ]
    estimates = solution.estimates[:, 0]
    sign_undetermined = is_nonconstant & np.isnan(estimates)
    limits = [f"{names[i]} tends to {estimates[i]:+g}" for i in np.flatnonzero(is_nonconstant & np.isinf(estimates))]
    divergence = format_list(limits, 10) if limits else "the coefficients diverge"
    subsample_suffix = " of a subsample" * (model.dataset.chunks is not None)
    notes = [
        f"{cause}: the likelihood increases as {divergence}, which takes {rows:,} of the "
        f"{model.dataset.row_count:,} rows{subsample_suffix} to a limit. Such a coefficient has no standard error, "
        f"and at most one finite confidence limit.{advice}"
    ]
    if any(sign_undetermined):
        undetermined = format_list(names[sign_undetermined], 10)
        notes.append(f"The data do not determine even the sign of {undetermined}: the estimate is undefined (NaN).")
    return notes


def describe_axis_boundaries(solution: LikelihoodSolution, signs: Array) -> list[str]:
    """Return a note for each parameter of a single group that is on a boundary, where `signs` is not 0."""
    return [
        f"The estimate of {solution.model.names[index]} is {solution.estimates[index, 0]:g}, the boundary of its range."
        for index in np.flatnonzero(signs[:, 0])
    ]
