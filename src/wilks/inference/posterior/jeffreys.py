"""Jeffreys' prior, derived from the density.

It is the square root of the determinant of the Fisher information, with a location parameter excluded and given a
flat prior (the independence Jeffreys prior). For a location-scale family that is 1 / sigma.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from wilks.errors import DataError, format_list
from wilks.families.family import Family
from wilks.families.memoization import cache_per_family
from wilks.inference.posterior.parameter_roles import detect_parameter_roles, generate_interior_values
from wilks.inference.posterior.priors import Prior
from wilks.inference.posterior.root_information import DesignRootInformation, FamilyRootInformation
from wilks.models.base import Model
from wilks.models.capabilities import SupportsRows
from wilks.numerics.arrays import Array
from wilks.symbolic.calculus import differentiate
from wilks.symbolic.functions import absolute, log
from wilks.symbolic.graph import ZERO, Expr, make_symbol, sum_expressions


class JeffreysPrior(NamedTuple):
    """A log-prior: `symbolic_term`, a density in the parameters, plus `numeric_term`, in `names` on their links."""

    symbolic_term: Expr = ZERO
    names: tuple[str, ...] = ()
    numeric_term: Callable[[Array], Array] | None = None
    note: str | None = None


def select_jeffreys_prior(
    model: Model, family: Family | None, names: tuple[str, ...], prior: Prior
) -> tuple[JeffreysPrior, DesignRootInformation | None]:
    """Return the prior of `names`: from the `family` alone where that suffices, and else from the whole design."""
    if not names:
        return JeffreysPrior(), None
    if family is None or not isinstance(model, SupportsRows) or (prior.marginals and not model.has_scalar_rows):
        raise DataError(
            f'prior="jeffreys" does not apply to this fit. Give a prior, or "flat", for {format_list(names)}.'
        )
    links = model.parametrization.links
    if not model.has_scalar_rows:
        location_indices = [index for index, name in enumerate(links) if name in family.location_names]
        return JeffreysPrior(), DesignRootInformation(model, location_indices)
    if family.known_columns and not prior.marginals:
        return JeffreysPrior(_build_independence_term(model, family)), DesignRootInformation(model)
    if family.known_columns:
        # The information in one row depends on its columns, except for that of a scale parameter.
        if family.base is None or names != (detect_parameter_roles(family.base)[1],):
            raise DataError(f'With priors for other parameters, give a prior, or "flat", for {format_list(names)} too.')
        return JeffreysPrior(-log(make_symbol(names[0]))), None
    if not prior.marginals and not all(
        name in detect_parameter_roles(family) and links[name] == family.ranges[name]
        for name in model.covariate_parameters
    ):
        return JeffreysPrior(), DesignRootInformation(model)
    shared_names = (name for name in names if name in family.parameters and name not in model.covariate_parameters)
    return _build_family_prior(family, tuple(shared_names)), None


def _build_independence_term(model: SupportsRows, family: Family) -> Expr:
    """Return the term that cancels the factor 1 / scale which each coefficient of a location's formula contributes."""
    if family.predictor is None or model.covariate_parameters:
        return ZERO
    location, scale = detect_parameter_roles(family.without_formula.release_fixed_parameters())
    if location != family.predictor.parameter or scale not in family.parameters:
        return ZERO
    return sum(name in family.parameters for name in family.predictor.start) * log(make_symbol(str(scale)))


@cache_per_family
def _build_family_prior(family: Family, requested_names: tuple[str, ...]) -> JeffreysPrior:
    """Return the prior of `requested_names`, as if the other parameters were known."""
    names, (lower, upper) = [name for name in family.parameters if name in requested_names], family.support
    is_uniform = "x" not in family.log_density.free_names
    if is_uniform and len(names) == 2 and all(endpoint.free_names & set(names) for endpoint in family.support):
        # A uniform distribution is a location-scale family in any parametrization.
        (a, b), (c, d) = ([differentiate(endpoint, name) for name in names] for endpoint in family.support)
        return JeffreysPrior(log(absolute(a * d - b * c)) - log(upper - lower))
    location, scale = detect_parameter_roles(family)
    is_threshold = location in names and make_symbol(str(location)) in family.support
    names = [name for name in names if name != location]
    if is_threshold and len(names) > 1:
        raise DataError(
            f'With prior="jeffreys" the posterior of the {family.name} family is improper: the likelihood has '
            f"a positive limit as {location} moves away from the data. Give it a proper prior, as in "
            f'{{"{location}": "normal(0, 10)"}}.'
        )
    scale_prior = -log(make_symbol(str(scale))) if scale in names else ZERO
    if names == [scale]:
        return JeffreysPrior(scale_prior)
    endpoint_names = lower.free_names | upper.free_names
    scores = [differentiate(family.log_density, name) for name in names if name in endpoint_names]
    if any("x" in score.free_names or score is ZERO for score in scores):
        replacement = f"1 / {scale}, flat in the other parameters" if scale in names else "a flat prior"
        cause = f"The Fisher information of the {family.name} family is not finite everywhere"
        return JeffreysPrior(scale_prior, note=f"{cause}, so Jeffreys' prior is replaced by {replacement}.")
    # Where the density jumps at a support endpoint, that endpoint's score replaces the root of the information.
    symbolic_term = sum_expressions(log(absolute(score)) for score in scores)
    if not (regular_names := tuple(name for name in names if name not in endpoint_names)):
        return JeffreysPrior(symbolic_term)
    values = generate_interior_values(family)[0]
    reduced_family = family.fix(**{name: values[name] for name in family.parameters if name not in regular_names})
    return JeffreysPrior(symbolic_term, regular_names, FamilyRootInformation(reduced_family))
