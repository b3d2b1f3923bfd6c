"""Recognition of conjugate posteriors.

With a conjugate prior, the log-posterior of an exponential family is a linear combination of a few basis functions.
The coefficients are solved for at a few points and verified at others, so user-defined families and SciPy priors are
recognized too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from wilks.estimation.dispatch import get_estimator
from wilks.inference.posterior.density import PosteriorDensity
from wilks.inference.posterior.mode import get_start_point
from wilks.inference.targets import Quantity
from wilks.models.solution import Solution
from wilks.models.target import Target
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.linalg import dot, invert_positive_definite, matvec
from wilks.numerics.special import get_scipy_special, softplus
from wilks.optimize.diagnosis import Status
from wilks.symbolic.graph import make_symbol

_PROBE_POINTS = np.array([-1.0, 0.0, 1.0, -1.7, 0.4, 2.1])[:, None]
"""Three points to solve for the coefficients, and three to verify them."""
_VALIDATION_LEVELS = np.array([1e-4, 0.1, 0.5, 0.9, 1 - 1e-4])[:, None]
_INTERPOLATION_MATRIX = np.maximum(1 - np.abs(np.linspace(0, 4, 33)[:, None] - np.arange(5)), 0)
"""Linear interpolation from the five levels to 33."""
_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = 1e-8, 1e-12
"""The rounding error of a log-posterior, which grows with its magnitude."""
_QUADRATIC_TOLERANCE, _EXTRAPOLATION_TOLERANCE = 1e-9, 1e-7
"""The relative tolerance where a prediction rests on the information matrix, and where it is extrapolated to a tail."""
_MIN_COEFFICIENT, _MIN_REGRESSED_COEFFICIENT = 1e-9, 1e-6
"""A shape or rate below the error of solving for it is 0, which makes the posterior improper."""


class ConjugatePosterior(NamedTuple):
    """`compute_quantiles(quantity, levels)` gives (levels, groups), or None if that marginal has no closed form."""

    compute_quantiles: Callable[[Quantity, Array], Array | None]
    is_improper: Array


def find_conjugate_posterior(solution: Solution, density: PosteriorDensity) -> ConjugatePosterior | None:
    """Return the posterior in closed form, if every group has the same conjugate form."""
    if density.constraints or solution.has_kinks or density.model is not solution.model:
        return None
    if len(density.model.names) > density.dimension:
        return _match_dirichlet(density)
    if density.dimension > 1:
        return _match_normal_inverse_chi_square(solution, density)
    start = get_start_point(solution, density)
    matches = (_match_univariate_form(density, start, form) for form in _generate_conjugate_forms(density, start))
    return next(filter(None, matches), None)


def _are_close(predicted: Array, values: Array, relative_tolerance: float = _RELATIVE_TOLERANCE) -> Array:
    """Return, for each group, whether all of `values`, (probes, groups), are finite and as predicted."""
    tolerance = _ABSOLUTE_TOLERANCE + relative_tolerance * np.abs(values).max(0)
    return ((np.abs(predicted - values) <= tolerance) & np.isfinite(values)).all(0)


def _evaluate_at_points(function: Callable[[Array, Array], Array], points: Array) -> Array:
    """Evaluate `function(point, groups)` at (coordinates, probes, groups), giving (probes, groups)."""
    groups = np.tile(np.arange(points.shape[2]), points.shape[1])
    return function(points.reshape(len(points), -1), groups).reshape(points.shape[1:])


def _compute_monotone_quantiles(target: Target, build_points: Callable[[Array], Array], levels: Array) -> Array | None:
    """Return the quantiles of a target that is monotone along the straight line `build_points(level)`, else None."""
    line = _INTERPOLATION_MATRIX @ build_points(_VALIDATION_LEVELS)
    changes = np.diff(_evaluate_at_points(target.compute_value, line), axis=0)
    is_decreasing = (changes < 0).any(0)
    if (is_decreasing & (changes > 0).any(0)).any():
        return None
    points = build_points(np.where(is_decreasing, 1 - levels[:, None], levels[:, None]))
    return _evaluate_at_points(target.compute_value, points)


class _ConjugateForm(NamedTuple):
    """A log-density a * f(u) + b * g(u), where `basis(u)` is (f, g) and u is a displacement on the link scale."""

    basis: Callable[[Array], tuple[Array, Array]]
    quantile_function: Callable[[Array, Array, Array], Array]
    """(a, b, level) -> u."""
    probe_scale: Numeric
    is_normal: bool = False
    """Whether `a` may have either sign, and u is not on a logarithmic scale."""


def _generate_conjugate_forms(density: PosteriorDensity, start: Array) -> Iterator[_ConjugateForm]:
    """Yield the beta, normal and gamma forms that a single parameter's range allows."""
    special, groups, ((name, link),) = get_scipy_special(), np.arange(start.shape[1]), density.links.items()
    center, (derivative,) = link.compute_value_and_gradient(start, groups)
    sd = np.abs(derivative) * density.compute_length_scale(groups)[0]

    def build_log_gamma_form(power: float) -> _ConjugateForm:
        inverse = special.gammaincinv if power > 0 else special.gammainccinv
        return _ConjugateForm(
            lambda u: (power * u, -np.expm1(power * u)),
            lambda a, b, level: np.log(inverse(a, level) / b) / power,
            1 / abs(power),
        )

    beta = _ConjugateForm(
        lambda u: (-softplus(-u - center), -softplus(u + center)),
        lambda a, b, level: np.log(special.betaincinv(a, b, level) / special.betainccinv(b, a, level)) - center,
        1.0,
    )
    normal = _ConjugateForm(
        lambda u: (u / sd, -((u / sd) ** 2) / 2),
        lambda a, b, level: sd * (a / b + special.ndtri(level) / np.sqrt(b)),
        sd,
        is_normal=True,
    )
    yield from {"logit": [beta], "identity": [normal, beta]}.get(density.ranges[name].link, [])
    # These powers of a rate, a mean, a standard deviation, its inverse, or a scale with a fixed shape are gamma.
    powers = [1, -1, -2, 2, *(-value for value in density.model.fixed_parameters.values() if value > 0)]
    yield from map(build_log_gamma_form, powers)


def _match_univariate_form(density: PosteriorDensity, start: Array, form: _ConjugateForm) -> ConjugatePosterior | None:
    """Return the posterior of a single parameter if its log-density has this `form`."""
    (link,) = density.links.values()
    center, (derivative,) = link.compute_value_and_gradient(start, np.arange(start.shape[1]))

    def build_points(u: Array) -> Array:
        return (start + u / derivative)[None]

    probes = _PROBE_POINTS * form.probe_scale + np.zeros(len(derivative))
    values = _evaluate_at_points(density.compute_log_density, build_points(probes))
    (f0, f2), (g0, g2), (y0, y2) = (term[[0, 2]] - term[1] for term in (*form.basis(probes), values))
    a, b = np.array([y0 * g2 - y2 * g0, y2 * f0 - y0 * f2]) / (f0 * g2 - f2 * g0)

    def predict_log_density(u: Array) -> Array:
        (f, g), (f1, g1) = form.basis(u), form.basis(probes[1])
        return values[1] + a * (f - f1) + b * (g - g1)

    is_linear = _are_close(center + probes, _evaluate_at_points(link.compute_value, build_points(probes)))
    if not (is_linear & _are_close(predict_log_density(probes), values)).all():
        return None
    min_coefficient = _MIN_COEFFICIENT + _RELATIVE_TOLERANCE / 10 * np.abs(values).max(0)
    is_improper = ~((b > min_coefficient) & ((a > min_coefficient) | form.is_normal))
    # A prior may have the conjugate form only near the estimate, so the tails are verified too.
    max_distance = np.inf if form.is_normal else 12
    tails = np.clip(np.nan_to_num(form.quantile_function(a, b, _VALIDATION_LEVELS)), -max_distance, max_distance)
    tail_values = _evaluate_at_points(density.compute_log_density, build_points(tails))
    if not (is_improper | _are_close(predict_log_density(tails), tail_values, _EXTRAPOLATION_TOLERANCE)).all():
        return None

    def compute_quantiles(quantity: Quantity, levels: Array) -> Array | None:
        target = quantity.compile_target(density.model)
        return _compute_monotone_quantiles(target, lambda p: build_points(form.quantile_function(a, b, p)), levels)

    return ConjugatePosterior(compute_quantiles, is_improper)


def _match_normal_inverse_chi_square(solution: Solution, density: PosteriorDensity) -> ConjugatePosterior | None:
    """Return the posterior of a normal linear model whose prior is flat in the mean and a power of sigma."""
    is_scale = density.max_step[:, 0] < np.inf
    if is_scale.sum() != 1 or (solution.status != Status.OK).any() or not get_estimator(solution).maximizes_likelihood:
        return None
    special, scale, size, mle = get_scipy_special(), int(is_scale.argmax()), density.dimension, solution.point[:, None]
    information = density.model(solution.point, solution.group_indices).information
    covariance, n = invert_positive_definite(information)[0], information[scale, scale] / 2
    probes = 3 * np.sin(np.arange(1.0, 1 + 6 * size)).reshape(size, 6, 1) * np.sqrt(covariance.diagonal().T)[:, None]
    probes[:, :2], probes[scale] = 0, _PROBE_POINTS[[1, 0, 2, 3, 4, 5]] / 4
    log_sigma, mean_probes = probes[scale], np.where(is_scale[:, None, None], 0.0, probes)
    sum_of_squares = n + np.einsum("ipg,ijg,jpg->pg", mean_probes, information, mean_probes)
    values = _evaluate_at_points(density.compute_log_density, mle + probes)
    linear_term = values + np.exp(-2 * log_sigma) * sum_of_squares / 2
    power = (linear_term[0] - linear_term[1]) / log_sigma[1]
    if not _are_close(values - linear_term + linear_term[0] - power * log_sigma, values, _QUADRATIC_TOLERANCE).all():
        return None
    df = power - (size - 1)

    def compute_quantiles(quantity: Quantity, levels: Array) -> Array | None:
        target = quantity.compile_target(density.model)
        if (form := target.direction) is None or (form[scale] and form[~is_scale].any()):
            return None
        direction = matvec(covariance, form[:, None])
        variance = dot(direction, form[:, None])

        def build_points(level: Array) -> Array:
            if form[scale]:
                return mle + 0.5 * np.log(n / (2 * special.gammainccinv(df / 2, level))) * is_scale[:, None, None]
            return mle + special.stdtrit(df, level) * np.sqrt(n / df / variance) * direction[:, None]

        return _compute_monotone_quantiles(target, build_points, levels)

    return ConjugatePosterior(compute_quantiles, ~(df > _MIN_REGRESSED_COEFFICIENT))


def _match_dirichlet(density: PosteriorDensity) -> ConjugatePosterior | None:
    """Return the posterior of proportions that sum to 1, if on the logit scale it is sum(alpha * log(proportion))."""
    model, size = density.model, density.dimension
    probes = np.hstack([np.eye(size), [[0, -1, 0.6, -0.3]] * size * np.cos(np.arange(size))[:, None]])
    points = probes[:, :, None] + np.zeros(model.group_count)
    logs = np.log(
        [_evaluate_at_points(model.compile_target(make_symbol(n)).compute_value, points) for n in model.names]
    )
    design = np.concatenate([logs, np.ones_like(logs[:1])]).T
    values = _evaluate_at_points(density.compute_log_density, points)
    if not np.isfinite(values).all():
        return None
    coefficients = np.linalg.pinv(design) @ values.T[..., None]
    if not _are_close((design @ coefficients)[..., 0].T, values).all():
        return None
    alphas = coefficients[:, :-1, 0].T

    def compute_quantiles(quantity: Quantity, levels: Array) -> Array | None:
        if quantity.parameter_name not in model.names:
            return None
        alpha = alphas[model.names.index(quantity.parameter_name)]
        return get_scipy_special().betaincinv(alpha, alphas.sum(0) - alpha, levels[:, None])

    min_alpha = _MIN_REGRESSED_COEFFICIENT + _RELATIVE_TOLERANCE * np.abs(values).max(0)
    return ConjugatePosterior(compute_quantiles, ~(alphas > min_alpha).all(0))
