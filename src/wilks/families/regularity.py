"""Numerical Fisher information, regularity conditions, and validation of a user's family."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from wilks.errors import ConvergenceError, DataError, NonRegularError, NotIdentifiableError, format_list
from wilks.families.core import CoreFamily
from wilks.families.distribution import IDENTITY_TOLERANCE, FamilyDistribution, generate_test_distributions
from wilks.families.kinks import find_branch_conditions
from wilks.families.ranges import REAL
from wilks.numerics.arrays import Array, Numeric
from wilks.symbolic.calculus import build_derivatives
from wilks.symbolic.finite_differences import AdaptiveScale, BlackBoxFunction
from wilks.symbolic.graph import Call, traverse_graph

_MAX_SCORE_BIAS = 0.01
"""A larger mean score, in standard deviations, reveals an undeclared endpoint that depends on the parameter."""
_MAX_FOURTH_DIFFERENCE = 1e-3
"""On the tested steps, the fourth differences of a smooth function are below 1e-5, and those at a kink near 1e-2."""
_CONSTANT_LOG_MASS_TOLERANCE = 1e-8
"""Log-totals that agree this closely at all test values indicate a missing constant."""
_MAX_FINITE_LOG_MASS = 100
"""A larger log-total is reported as infinite."""


@dataclass(frozen=True)
class Regularity:
    """Whether standard asymptotic theory holds for a family, and if not, why."""

    reasons: tuple[str, ...]
    """One sentence for each violated condition."""
    has_information: bool
    """Whether the Fisher information and the Cramér-Rao bound hold, as they do if the only violation is a kink."""
    values: dict[str, float]
    """The parameter values at which the residuals were computed."""
    score_residual: Array
    """E[score], which is 0 in a regular model."""
    information_residual: Array
    """E[score score'] - E[observed information], which is 0 in a regular model."""

    @property
    def regular(self) -> bool:
        """Whether no condition is violated."""
        return not self.reasons

    def __str__(self) -> str:
        return "Regular." if self.regular else " ".join(["Not regular.", *self.reasons])


def build_validated_distribution(family: CoreFamily, values: Mapping[str, float]) -> FamilyDistribution:
    """Return the distribution at a user's `values`, or raise if its density does not integrate to 1."""
    distribution = FamilyDistribution(family, family.complete_values_with_columns(values))
    if math.isnan(distribution.log_mass):
        raise ConvergenceError(f"The {family.name} density could not be integrated at {_format_values(distribution)}.")
    if not distribution.is_normalized:
        raise _build_normalization_error([distribution])
    return distribution


def compute_fisher_information(family: CoreFamily, values: Mapping[str, float]) -> Array:
    """Return the Fisher information in one observation, or raise NonRegularError if it is not defined."""
    distribution = build_validated_distribution(family, values)
    if reason := next(distribution.find_regularity_violations(), None):
        raise NonRegularError(f"{family!r} has no Fisher information at {_format_values(distribution)}. {reason}")
    return distribution.information


def assess_regularity(family: CoreFamily, values: Mapping[str, float] | None) -> Regularity:
    """Check the regularity conditions at `values`, or at several test values."""
    if values is None:
        candidates = generate_test_distributions(family)
        if not (distributions := [candidate for candidate in candidates if candidate.is_normalized]):
            raise _build_normalization_error(candidates)
    else:
        distributions = [build_validated_distribution(family, values)]
    violations = [list(distribution.find_regularity_violations()) for distribution in distributions]
    distribution, reasons = max(zip(distributions, violations, strict=True), key=lambda pair: bool(pair[1]))
    names, sd = distribution.names, distribution.score_sd
    if reasons and not all(violations):
        reasons.append(f"This holds at {_format_values(distribution)}, but not everywhere: use regularity(values).")
    if all(other.unidentified_parameters for other in distributions):
        unidentified = format_list(distribution.unidentified_parameters)
        reasons.append(f"The information is singular: the data cannot identify {unidentified}.")
    has_information = not reasons
    if family.has_kinks:
        kink_names = format_list(sorted({name for kink in family.kinks for name in kink.free_names & {*names}}))
        reasons.append(f"The log-density has a kink that depends on {kink_names}, where it is not differentiable.")
    means = distribution.compute_expectations(build_derivatives(family.log_density, names)[1:], distribution.scores)
    score, residual = means[: len(names)], distribution.information - means[len(names) :].reshape(len(names), -1)
    if not reasons and max(np.max(abs(score) / sd), np.max(abs(residual) / np.outer(sd, sd))) > IDENTITY_TOLERANCE:
        reasons.append("The score identities fail. If the support depends on a parameter, declare it with support=.")
        has_information = False
    return Regularity(tuple(reasons), has_information, dict(distribution.values), score, residual)


def validate_family(family: CoreFamily) -> None:
    """Raise if a user's family is not a density, or if its free parameters are not identifiable."""
    candidates = generate_test_distributions(family)
    normalized = (distribution for distribution in candidates if distribution.is_normalized)
    if (first := next(normalized, None)) is None:
        raise _build_normalization_error(candidates)
    _validate_numerical_smoothness(first)
    has_branches = any(find_branch_conditions(family.log_density))
    may_hide_endpoint = (has_branches or _has_numerical_derivatives(family)) and not (
        family.support_parameters or family.has_kinks
    )
    if may_hide_endpoint and (names := first.find_biased_scores(_MAX_SCORE_BIAS)):
        raise DataError(
            f"The support of the {family.name} density depends on {format_list(names)}. Declare it with support=, as "
            f'in support=(0, "{names[0]}"), and give the log-density inside the support.'
        )
    if (names := first.unidentified_parameters) and all(other.unidentified_parameters for other in normalized):
        cause = (
            f"does not depend on {names[0]}" if len(names) == 1 else f"cannot identify {format_list(names)} separately"
        )
        raise NotIdentifiableError(
            f"The {family.name} family {cause}: different values give the same distribution. Set "
            f"{'it' if len(names) == 1 else 'one of them'} with fixed=, or write the density with fewer parameters."
        )


def _has_numerical_derivatives(family: CoreFamily) -> bool:
    """Return whether the log-density calls a user's function that could not be traced."""
    functions = (node.function for node in traverse_graph(family.log_density) if isinstance(node, Call))
    return any(isinstance(f, BlackBoxFunction) and isinstance(f.scale, AdaptiveScale) for f in functions)


def _validate_numerical_smoothness(distribution: FamilyDistribution) -> None:
    """Raise DataError if a numerically differentiated log-density has a kink, which invalidates finite differences."""
    family, values = distribution.family, distribution.values
    if not _has_numerical_derivatives(family):
        return
    x = family.evaluate_formula("quantile", values, (np.arange(24) + 0.5) / 24)[:, None]
    for name in distribution.names:

        def compute_log_density(at: Numeric, value: Numeric, name: str = name) -> Numeric:
            return family.evaluate_formula("log_density", {**values, name: value}, at)

        compute_scale = AdaptiveScale(compute_log_density, [REAL, family.parameters[name]], is_logarithmic=True)
        grid = values[name] + compute_scale(1, x, values[name]) * np.linspace(-0.25, 0.25, 33)
        if (np.abs(np.diff(compute_log_density(x, grid), 4)) > _MAX_FOURTH_DIFFERENCE).any():
            raise DataError(
                f"The {family.name} log-density has a kink or a jump that depends on {name}, so it cannot be "
                "differentiated numerically. Give it to wilks.Family as an expression, or as a function that uses "
                "only NumPy operations, such as np.abs and np.where."
            )


def _format_values(distribution: FamilyDistribution) -> str:
    return ", ".join(f"{name} = {value:.4g}" for name, value in distribution.values.items())


def _build_normalization_error(candidates: list[FamilyDistribution]) -> DataError:
    """Return an error that gives the density's total, and the missing constant if there is one."""
    family = candidates[0].family
    verb, support = "sums" if family.discrete else "integrates", " to ".join(map(repr, family.support))
    advice = "Check that it is the logarithm of the density, and check support=, discrete= and the parameters' ranges."
    log_masses = np.array([distribution.log_mass for distribution in candidates])
    if not np.isfinite(log_masses).any():
        return DataError(
            f"The {family.name} density never {verb} to 1 from {support}: it has no finite total. {advice}"
        )
    index = int(np.isfinite(log_masses).argmax())
    log_mass = log_masses[index]
    is_constant = len(candidates) > 1 and np.ptp(log_masses) < _CONSTANT_LOG_MASS_TOLERANCE
    if is_constant and abs(log_mass) < _MAX_FINITE_LOG_MASS:
        advice = f"A constant is missing: add {-log_mass:.10g} to the log-density."
    elif log_mass < _MAX_FINITE_LOG_MASS:
        advice = f"Include every normalizing term. {advice}"
    total = "infinity" if log_mass > _MAX_FINITE_LOG_MASS else f"{math.exp(log_mass):.6g}"
    return DataError(
        f"The {family.name} density does not {verb[:-1]} to 1: from {support} it {verb} to {total} "
        f"at {_format_values(candidates[index])}. {advice}"
    )
