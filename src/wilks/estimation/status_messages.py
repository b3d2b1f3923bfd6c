"""The text for a solution's status: the error for a failed fit, and the notes for any other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

import numpy as np

from wilks.data.dataset import LEFT_CENSORED, RIGHT_CENSORED
from wilks.errors import (
    ConvergenceError,
    DataError,
    NoMaximumError,
    NotIdentifiableError,
    WilksError,
    format_list,
    warn_caller,
)
from wilks.families import catalog
from wilks.models.capabilities import SupportsCovariates, SupportsRandomEffects
from wilks.models.solution import RowSolution, Solution, has_rows
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.tolerances import LOGLIK_TOLERANCE
from wilks.optimize.diagnosis import Status

if TYPE_CHECKING:
    from wilks.estimation import effect_dispersion, mle_nonexistence, overdispersion
else:
    effect_dispersion = LazyModule("wilks.estimation.effect_dispersion")
    mle_nonexistence = LazyModule("wilks.estimation.mle_nonexistence")
    overdispersion = LazyModule("wilks.estimation.overdispersion")

_group_warnings_enabled = ContextVar("group_warnings_enabled", default=True)
_ERROR_TYPE_BY_STATUS = {
    Status.INVALID_DATA: DataError,
    Status.NO_MAXIMUM: NoMaximumError,
    Status.NOT_IDENTIFIABLE: NotIdentifiableError,
    Status.NOT_CONVERGED: ConvergenceError,
}
_LIMITING_CASES = {
    ("size", np.inf): ("negative_binomial", "The counts are not overdispersed, so the fit is the Poisson."),
    ("df", np.inf): ("student_t", "The tails are no heavier than the normal's, so the fit is the normal."),
    ("zero", 0.0): ("zero_inflated_poisson", "There are no excess zeros, so the fit is the Poisson."),
    ("kappa", 0.0): ("von_mises", "The angles have no mean direction, so the fit is uniform on the circle."),
}
"""(parameter, limit) -> the catalog family that has a well-known limit there, and a sentence that names it."""


def build_failure_error(solution: Solution, group: int = 0) -> WilksError:
    """Return the exception that explains why `group` could not be fitted."""
    solution = solution.select_groups(np.array([group]))
    status, name = Status(solution.status[0]), solution.model.name
    if solution.failure_message:
        message = solution.failure_message
    elif status == Status.NO_MAXIMUM:
        message = mle_nonexistence.explain_mle_nonexistence(solution)
    elif status == Status.NOT_IDENTIFIABLE:
        names = list(mle_nonexistence.get_parameter_limits(solution)) or solution.model.names
        advice = "Set one of them with fixed=, or use fewer parameters." if len(names) > 1 else "Set it with fixed=."
        message = f"These data cannot identify {format_list(names)}: other values fit equally well. {advice}"
    elif status == Status.INVALID_DATA:
        message = "There are no rows that can be used."
    elif not np.isfinite(solution.loglik[0]):
        message = (
            f"No values of the {name} parameters were found that give every row a positive density. "
            "Check that the data lie in the support and agree with any fixed values, or give start=."
        )
    else:
        message = f"The {name} fit did not converge. Try other values with start=, or another model."
    return _ERROR_TYPE_BY_STATUS[status](message)


@contextmanager
def suppress_group_warnings() -> Iterator[None]:
    """Disable `warn_failed_groups` in this thread. Changing the warning filters would affect all threads."""
    token = _group_warnings_enabled.set(False)
    try:
        yield
    finally:
        _group_warnings_enabled.reset(token)


def warn_failed_groups(solution: Solution) -> None:
    """Issue one warning that counts the failed groups by status."""
    failed = Counter(Status(code).name.lower() for code in solution.status[~solution.is_usable])
    if failed and _group_warnings_enabled.get():
        causes = ", ".join(f"{count:,} {status}" for status, count in failed.items())
        warn_caller(
            f"{failed.total():,} of {len(solution.status):,} groups could not be fitted ({causes}). "
            "fit.status shows which; fit one alone to see why."
        )


def build_status_notes(solution: Solution) -> list[str]:
    """Return the notes on boundary estimates and overdispersion."""
    notes = _build_boundary_notes(solution)
    for component in solution.list_components():
        if has_rows(component) and component.model.family.discrete and component.model.has_scalar_rows:
            notes += overdispersion.build_overdispersion_notes(component)
    if isinstance(solution.model, SupportsRandomEffects):
        notes += effect_dispersion.build_dispersion_notes(solution)
    return notes


def _build_boundary_notes(solution: Solution) -> list[str]:
    """Return the notes on estimates at a boundary, unless a regression has given its own."""
    count = np.count_nonzero(
        (solution.status == Status.BOUNDARY) | (solution.is_usable & solution.boundary_signs.any(0))
    )
    if not count or (isinstance(solution.model, SupportsCovariates) and solution.notes):
        return []
    if len(solution.status) > 1:
        return [f"In {count:,} of the groups an estimate is at the boundary of its range, and has no standard error."]
    limits = mle_nonexistence.get_parameter_limits(solution)
    estimates = " and ".join(f"{name} is {mle_nonexistence.format_limit(limit)}" for name, limit in limits.items())
    cause = _describe_boundary_cause(solution, limits) if has_rows(solution) else ""
    notes = [
        f"{cause}The estimate of {estimates}, the boundary of its range: "
        "it has no standard error, and the data bound it on one side at most."
    ]
    others = [name for name in solution.model.names if name not in limits]
    if others and np.isnan(solution.covariance).all():
        notes.append(f"In that limit {format_list(others)} has no effect, so the value shown for it is arbitrary.")
    return notes


def _describe_boundary_cause(solution: RowSolution, limits: dict[str, float]) -> str:
    """Return a sentence with a trailing space if the boundary estimate has a well-known cause, else nothing."""
    family, dataset = solution.specification.family, solution.model.dataset
    if family.is_vector:
        return "Some cells are empty. " if family.discrete else ""
    if dataset.kinds is not None:
        for kind, cause in ((RIGHT_CENSORED, "There are no events"), (LEFT_CENSORED, "Every row is left-censored")):
            if (dataset.censoring_codes == kind).all():
                return f"{cause}. "
    if family.discrete and not dataset.is_censored:
        x = dataset.columns["x"]
        if family.traits.has_canonical_link and any(solution.model.ranges[name].link == "logit" for name in limits):
            return "There are no successes. " if 0 in limits.values() else "Every trial is a success. "
        if x.min() == x.max() and solution.loglik[0] > -LOGLIK_TOLERANCE:
            return f"Every count is {x[0]:g}. "
    cases = (_LIMITING_CASES[pair] for pair in limits.items() if pair in _LIMITING_CASES)
    return "".join(f"{cause} " for name, cause in cases if family.has_same_density(catalog.load_family(name)))
