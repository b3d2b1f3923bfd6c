"""`wilks.fit_joint`: one fit of several data sets that share parameters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from wilks.api.result import Fit
from wilks.errors import DataError
from wilks.estimation.dispatch import is_model_based_mle
from wilks.estimation.status_messages import build_failure_error, warn_failed_groups
from wilks.families.recipe import Recipe, copy_containers
from wilks.models.barrier import needs_barrier
from wilks.models.joint.maximum import maximize_joint_likelihood
from wilks.models.joint.specification import JointSpecification, SharedParameters, build_joint_specification
from wilks.models.solution import Solution
from wilks.numerics.arrays import ignore_float_errors
from wilks.numerics.progress import show_progress


@show_progress("Fitting")
@ignore_float_errors
def fit_joint(fits: Mapping[str, Fit], shared: SharedParameters = ()) -> Fit:
    """Maximize the sum of the log-likelihoods of several fits, with some parameters in common.

    The data sets must be independent. Their families, censoring and covariates may differ.

    Parameters
    ----------
    fits : dict
        Maximum-likelihood fits by label. Each label is an identifier, and becomes the prefix of the parameters that
        are not shared, such as `old_mu`, and of that distribution's targets, such as `old_quantile(0.1)`.
    shared : list of str, or dict
        The parameters or coefficients that are equal in all the fits that have them. To share ones with different
        names, map a new name to the prefixed ones: `{"rate": ["signal_rate_2", "control_rate"]}`.

    Returns
    -------
    Fit
        The joint fit. If `fits` have groups, which must be the same in all, each group has its own.

    Raises
    ------
    DataError
        A fit is not a maximum-likelihood fit, or a name in `shared` cannot be shared.
    NoMaximumError, NotIdentifiableError, ConvergenceError
        The joint likelihood has no unique maximum, or it was not found.

    Examples
    --------
    >>> import wilks
    >>> old, new = wilks.fit([9.0, 10.0, 11.0], "normal"), wilks.fit([10.0, 13.0, 16.0], "normal")
    >>> joint = wilks.fit_joint({"old": old, "new": new}, shared=["sigma"])
    >>> {name: round(value, 3) for name, value in joint.estimates.items()}
    {'old_mu': 10.0, 'new_mu': 13.0, 'sigma': 1.826}
    """
    if not isinstance(fits, Mapping) or len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits.values()):
        raise DataError('fits must be a dict of at least two fits by label, such as {"old": fit1, "new": fit2}.')
    if not isinstance(shared, Iterable):
        raise DataError(f'shared must list the names of parameters, such as ["sigma"], not {shared!r}.')
    first = next(iter(fits.values()))
    for label, fit in fits.items():
        _validate_component(label, fit, first)
    solutions = {label: fit.solution for label, fit in fits.items()}
    specification = build_joint_specification(solutions, [shared] if isinstance(shared, str) else shared)
    _validate_inner_endpoints(specification, solutions)
    solution = maximize_joint_likelihood(specification, list(solutions.values()))
    if first.groups is not None:
        warn_failed_groups(solution)
    elif not solution.is_usable[0]:
        raise build_failure_error(solution)
    dropped, unlabelled = (sum(getattr(fit, name) for fit in fits.values()) for name in ("dropped", "unlabelled"))
    recipe = Recipe("fit_joint", {"fits": dict(fits), "shared": copy_containers(shared)})
    return Fit(solution, first.groups, dropped, unlabelled=unlabelled, _recipe=recipe)


def _validate_component(label: str, fit: Fit, first: Fit) -> None:
    """Raise DataError unless `fit` contributes a likelihood, for the same groups as `first`."""
    solution = fit.solution
    if not isinstance(label, str) or not label.isidentifier():
        raise DataError(f"The label {label!r} prefixes parameter names, so it must be an identifier, such as 'old'.")
    if not np.array_equal(fit.groups, first.groups):  # type: ignore[arg-type]
        raise DataError(f"The fits must have the same groups, but those of {label} differ from the first fit's.")
    if not is_model_based_mle(solution.specification):
        raise DataError(
            f'fit_joint adds likelihoods, so {label} needs estimator="mle" and covariance="model", '
            "without weights= or cluster=."
        )
    if solution.model.constrained_parameter_count and (not needs_barrier(solution) or fit.family.discrete):
        raise DataError(f"{label} has an integer endpoint, or one beside a kink. For fit_joint, set it with fixed=.")


def _validate_inner_endpoints(specification: JointSpecification, solutions: Mapping[str, Solution]) -> None:
    """Raise DataError unless each free endpoint of a mixture's component is a parameter of that mixture alone."""
    for label, solution in solutions.items():
        for name in sorted(solution.nonregular_parameters) if solution.has_endpoint_profiles else ():
            is_own = specification.joint_names[label].get(name) == f"{label}_{name}"
            if not is_own or any(needs_barrier(each) and each.nonregular_parameters for each in solutions.values()):
                raise DataError(
                    f"In fit_joint, an endpoint of a component of {label} must be one parameter that is not shared, "
                    "and the other fits can have no endpoint at their data. Set the endpoint with fixed=."
                )
