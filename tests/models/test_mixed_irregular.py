"""Random effects whose posterior has several modes or kinks, against integrals on a fine grid."""

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import wilks

LEVEL_COUNT, LEVEL_SIZE = 8, 6
G = np.repeat(np.arange(LEVEL_COUNT), LEVEL_SIZE)
GRID = np.linspace(-6, 6, 81)
FIRST, SECOND = np.reshape(np.meshgrid(GRID, GRID), (2, -1, 1))


def compute_log_posteriors(compute_row_logliks, intercepts, sds, correlation):
    """Return (nodes, levels) terms whose exponentials sum to each level's likelihood."""
    deviates = FIRST, correlation * FIRST + np.sqrt(1 - correlation**2) * SECOND
    rows = compute_row_logliks(*(mean + sd * u for mean, sd, u in zip(intercepts, sds, deviates, strict=True)))
    return rows.reshape(-1, LEVEL_COUNT, LEVEL_SIZE).sum(2) + special.log_softmax(-(FIRST**2 + SECOND**2) / 2)


def assert_is_stationary(fit, compute_loglik, loglik_tolerance=1e-3, score_tolerance=5e-3):
    """Check the value, and the score in standard errors along each column of the covariance."""
    estimates = np.array(list(fit.estimates.values()))
    assert fit.loglik == approx(compute_loglik(*estimates), abs=loglik_tolerance)
    errors = np.sqrt(np.diag(fit.cov))
    for step in np.nan_to_num(0.02 * fit.cov / errors[:, None])[np.isfinite(errors)]:
        assert abs(compute_loglik(*estimates + step) - compute_loglik(*estimates - step)) < 0.04 * score_tolerance


def test_mixture_fit_integrates_over_every_mode():
    rng = np.random.default_rng(0)
    components = rng.integers(2, size=len(G))
    y = rng.normal(4 * components + rng.normal(0, 2.2, (LEVEL_COUNT, 2))[G, components])

    def integrate_levels(first, second, weight, *covariance):
        def compute_row_logliks(a, b):
            densities = weight * np.exp(-((y - a) ** 2) / 2) + (1 - weight) * np.exp(-((y - b) ** 2) / 2)
            return np.log(densities / np.sqrt(2 * np.pi))

        return compute_log_posteriors(compute_row_logliks, (first, second), covariance[:2], covariance[2])

    options = {"data": {"y": y, "g": G}, "fixed": {"sigma_1": 1, "sigma_2": 1}}
    fit = wilks.fit("y ~ (1|g)", wilks.mixture(["normal", "normal"]), **options)
    assert_is_stationary(fit, lambda *values: special.logsumexp(integrate_levels(*values), axis=0).sum())
    first, second, _, first_sd, _, _ = estimates = list(fit.estimates.values())
    assert first < second
    posteriors = special.softmax(integrate_levels(*estimates), axis=0)
    grids = posteriors.reshape(len(GRID), len(GRID), -1)
    is_mode = np.all([grids >= np.roll(grids, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)], axis=0)
    assert (is_mode & (grids > 0.01 * grids.max((0, 1)))).sum((0, 1)).max() > 1
    effects, deviations = fit.random_effects["g"][::2], FIRST - FIRST.T @ posteriors
    assert effects["mode"].to_numpy() == approx(first_sd * FIRST[posteriors.argmax(0), 0], abs=0.15 * first_sd)
    assert effects["sd"].to_numpy() == approx(first_sd * np.sqrt((posteriors * deviations**2).sum(0)), rel=1e-3)
    total, *terms = (line.get_ydata() for line in fit.plot("density").lines)
    assert len(terms) == 2
    assert sum(terms) == approx(total)
    independent = wilks.fit("y ~ 1", wilks.mixture(["normal", "normal"]), **options)
    assert wilks.lr_test(independent, fit).statistic == approx(2 * (fit.loglik - independent.loglik))
    with pytest.raises(wilks.DataError, match="number of components takes no random terms"):
        wilks.lr_test(wilks.fit("y ~ (1|g)", "normal", data=options["data"]), fit)


def test_competing_risks_without_causes_maximize_the_integral():
    rng = np.random.default_rng(0)
    scales = np.exp(rng.normal([0.5, 0], [1.0, 0.3], (LEVEL_COUNT, 2)))[G]
    t = (scales * rng.weibull([1, 4], scales.shape)).min(1)

    def compute_row_logliks(a, b):
        first, second = t * np.exp(-a), (t * np.exp(-b)) ** 4
        return np.log((first + 4 * second) / t) - first - second

    def compute_loglik(*values):
        return special.logsumexp(
            compute_log_posteriors(compute_row_logliks, values[:2], values[2:4], values[4]), 0
        ).sum()

    family = wilks.competing_risks(["weibull", "weibull"])
    fit = wilks.fit("t ~ (1|g)", family, data={"t": t, "g": G}, fixed={"shape_1": 1, "shape_2": 4})
    assert_is_stationary(fit, compute_loglik)


def test_cauchy_fit_integrates_over_the_mode_at_each_row():
    rng, grid = np.random.default_rng(3), np.linspace(-6, 6, 1201)[:, None, None]
    y = rng.normal(0, 15, (12, 1)) + rng.standard_cauchy((12, 2))

    def compute_loglik(intercept, scale, sd):
        rows = -np.log(np.pi * scale * (1 + ((y - intercept - sd * grid) / scale) ** 2))
        return special.logsumexp(rows.sum(2) + special.log_softmax(-(grid[..., 0] ** 2) / 2), axis=0).sum()

    assert_is_stationary(
        wilks.fit("y ~ (1|g)", "cauchy", data={"y": y.ravel(), "g": np.arange(24) // 2}), compute_loglik
    )


def test_nested_laplace_fit_is_close_to_the_maximum_of_the_integral():
    rng, shape = np.random.default_rng(1), (5, 3, 4)
    y, (a, b, _) = rng.laplace(rng.normal(0, 2, (5, 1, 1)) + rng.normal(0, 1.5, (5, 3, 1)), 1, shape), np.indices(shape)
    grid = np.linspace(-15, 15, 601)

    def compute_loglik(intercept, scale, outer_sd, inner_sd):
        cells = np.exp(-np.abs(y[..., None] - grid).sum(2) / scale) / (2 * scale) ** shape[2]
        inner = cells @ special.softmax(-(((grid[:, None] - grid) / inner_sd) ** 2) / 2, axis=0)
        return np.log(inner.prod(1) @ special.softmax(-(((grid - intercept) / outer_sd) ** 2) / 2)).sum()

    fit = wilks.fit("y ~ (1|a/b)", "laplace", data={"y": y.ravel(), "a": a.ravel(), "b": b.ravel()})
    assert_is_stationary(fit, compute_loglik, loglik_tolerance=0.03, score_tolerance=0.05)


def test_a_kink_with_crossed_factors_matches_importance_sampling():
    rng, (a, b) = np.random.default_rng(1), np.indices((6, 5)).reshape(2, -1).repeat(2, axis=1)
    y = rng.normal(0, 1, 6)[a] + rng.normal(0, 0.8, 5)[b] + rng.laplace(0, 0.5, 60)
    fit = wilks.fit("y ~ 1 + (1|a) + (1|b)", "laplace", data={"y": y, "a": a, "b": b})
    values = fit.estimates
    design = np.c_[values["sd(Intercept|a)"] * np.eye(6)[a], values["sd(Intercept|b)"] * np.eye(5)[b]]
    residuals, variance = y - values["Intercept"], 2 * values["scale"] ** 2
    covariance = np.linalg.inv(design.T @ design / variance + np.eye(11))
    proposal = stats.multivariate_t(covariance @ design.T @ residuals / variance, covariance, df=12, seed=rng)
    effects = proposal.rvs(40_000)
    log_weights = stats.laplace.logpdf(residuals - effects @ design.T, scale=values["scale"]).sum(1)
    log_weights += stats.norm.logpdf(effects).sum(1) - proposal.logpdf(effects)
    assert fit.loglik == approx(special.logsumexp(log_weights) - np.log(len(effects)), abs=0.04)
