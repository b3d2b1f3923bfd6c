"""Random effects on every log odds of a categorical response, against integrals on a grid."""

import numpy as np
import pytest
from pytest import approx
from scipy import special

import wilks

RNG = np.random.default_rng(1)
LEVEL_COUNT, ROW_COUNT = 12, 150
G, X = np.sort(RNG.integers(LEVEL_COUNT, size=ROW_COUNT)), RNG.normal(size=ROW_COUNT)
LOG_ODDS = np.outer(X, [0, 0.7, -0.5]) + RNG.normal(size=(LEVEL_COUNT, 3))[G]
CODES = (LOG_ODDS + RNG.gumbel(size=LOG_ODDS.shape)).argmax(1)
TABLE = {"y": np.array(list("abc"))[CODES], "x": X, "g": G, "h": np.arange(ROW_COUNT) % 4}
NODES = np.stack(np.meshgrid(*[np.linspace(-6, 6, 41)] * 2)).reshape(2, -1)
LOG_WEIGHTS = special.log_softmax(-0.5 * (NODES**2).sum(0))


def compute_log_probabilities(parameters, x):
    """Return an array with shape (response levels, rows, nodes)."""
    b0, b1, c0, c1, sd_b, sd_c, cor = parameters
    b = (b0 + b1 * x)[:, None] + sd_b * NODES[0]
    c = (c0 + c1 * x)[:, None] + sd_c * (cor * NODES[0] + np.sqrt(1 - cor**2) * NODES[1])
    return np.array([0 * b, b, c]) - np.log(1 + np.exp(b) + np.exp(c))


def compute_loglik(parameters):
    rows = compute_log_probabilities(parameters, X)[CODES, np.arange(ROW_COUNT)]
    return special.logsumexp(np.eye(LEVEL_COUNT)[G].T @ rows + LOG_WEIGHTS, axis=1).sum()


@pytest.fixture(scope="module")
def fit():
    return wilks.fit("y ~ x + (1|g)", "categorical", data=TABLE)


def test_loglik_and_standard_errors_match_grid_integral(fit):
    estimates, step = np.array([fit.estimates[name] for name in fit.names]), 1e-3
    assert fit.names[4:] == ("sd(b~Intercept|g)", "sd(c~Intercept|g)", "cor(b~Intercept,c~Intercept|g)")
    assert fit.loglik == approx(compute_loglik(estimates), abs=1e-3)
    offsets, hessian = step * np.eye(7), np.zeros((7, 7))
    for i, j in zip(*np.triu_indices(7), strict=True):
        values = [compute_loglik(estimates + s * offsets[i] + t * offsets[j]) for s in (1, -1) for t in (1, -1)]
        hessian[i, j] = hessian[j, i] = np.dot(values, [1, -1, -1, 1]) / (4 * step**2)
    score = [(compute_loglik(estimates + each) - compute_loglik(estimates - each)) / (2 * step) for each in offsets]
    assert score == approx(np.zeros(7), abs=5e-3)
    assert [fit.se[name] for name in fit.names] == approx(np.sqrt(np.diag(np.linalg.inv(-hessian))), rel=2e-3)


def test_probabilities_are_integrated_or_conditional(fit):
    estimates = np.array([fit.estimates[name] for name in fit.names])
    population = np.exp(compute_log_probabilities(estimates, np.ones(1))[:, 0] + LOG_WEIGHTS).sum(1)
    modes = np.asarray(fit.random_effects["g"]["mode"])[:2]
    conditional = special.softmax([0, *(estimates[:4].reshape(2, 2).sum(1) + modes)])
    assert fit.predict({"x": [1, 1], "g": [99, 0]}).value == approx(np.array([population, conditional]), abs=1e-5)
    interval = fit.interval("density(2)", at={"x": 1})
    assert interval.estimate == approx(population[1], abs=1e-5)
    assert interval.lower < population[1] < interval.upper


def test_crossed_factors_maximize_the_laplace_approximation():
    table = TABLE | {"h": (2 * CODES + np.arange(ROW_COUNT) % 5) % 6}
    fit = wilks.fit("y ~ x + (1|g) + (1|h)", "categorical", data=table, quadrature_points=1)

    def compute_laplace_loglik(values):
        roots = [[[b, 0], [c * cor, c * np.sqrt(max(1 - cor**2, 0))]] for b, c, cor in values[4:].reshape(2, 3)]
        indicators = np.eye(LEVEL_COUNT)[G], np.eye(6)[table["h"]]
        loadings = np.hstack([np.kron(z, root) for z, root in zip(indicators, roots, strict=True)])
        effects, outcomes = np.zeros(loadings.shape[1]), np.eye(3)[CODES]
        for _ in range(12):
            log_odds = values[0:4:2] + np.outer(X, values[1:4:2]) + (loadings @ effects).reshape(-1, 2)
            p = special.softmax(np.pad(log_odds, ((0, 0), (1, 0))), axis=1)
            weighted = (p[:, 1:, None] * (np.eye(2) - p[:, None, 1:])) @ loadings.reshape(ROW_COUNT, 2, -1)
            precision = loadings.T @ weighted.reshape(loadings.shape) + np.eye(len(effects))
            effects += np.linalg.solve(precision, loadings.T @ (outcomes - p)[:, 1:].ravel() - effects)
        return (outcomes * np.log(p)).sum() - (effects @ effects + np.linalg.slogdet(precision)[1]) / 2

    estimates = np.array(list(fit.estimates.values()))
    assert fit.loglik == approx(compute_laplace_loglik(estimates), abs=1e-7)
    for step in 1e-4 * np.eye(10)[np.abs(estimates) != 1]:
        assert compute_laplace_loglik(estimates + step) == approx(compute_laplace_loglik(estimates - step), abs=1e-7)


def test_simulated_levels_have_the_population_probabilities(fit):
    estimates = np.array([fit.estimates[name] for name in fit.names])
    expected = np.exp(compute_log_probabilities(estimates, X) + LOG_WEIGHTS).sum(2).mean(1)
    simulator = fit.solution.model.build_simulator(fit.solution.point)
    codes = simulator.draw_replicates(2000, np.random.default_rng(0)).columns["x"]
    assert [np.mean(codes == code) for code in (1, 2, 3)] == approx(expected, abs=0.008)
