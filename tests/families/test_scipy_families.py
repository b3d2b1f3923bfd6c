"""SciPy's distributions as families: their formulas, and their maxima against SciPy's own fit."""

import pickle

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats
from scipy.stats._distr_params import distcont, distdiscrete

import wilks
from wilks.families.scipy_formulas import LOG_DENSITIES, SHORTCUTS
from wilks.families.scipy_tracing import wrap_distribution

FORMULA_CASES = [(name, shapes) for name, shapes in [*distcont, *distdiscrete] if name in LOG_DENSITIES | SHORTCUTS]


@pytest.mark.parametrize(("name", "shapes"), FORMULA_CASES)
def test_formula_equals_scipy_log_density(name, shapes):
    family = wrap_distribution(getattr(stats, name))
    values = dict(zip(family.ranges, [*shapes, 0.7, 1.3], strict=False))
    frozen = getattr(stats, name)(**values)
    x = frozen.rvs(size=6, random_state=0)
    with np.errstate(all="ignore"):
        actual = family.evaluate_formula("log_density", values, x)
    assert actual == approx(frozen.logpmf(x) if family.discrete else frozen.logpdf(x), rel=1e-9)
    for kind in SHORTCUTS.get(name, ()):
        at, compute_expected = (
            (np.array([0.1, 0.8]), frozen.ppf)
            if kind == "quantile"
            else (x, frozen.logcdf if kind == "log_cdf" else frozen.logsf)
        )
        with np.errstate(all="ignore"):
            assert family.evaluate_formula(kind, values, at) == approx(compute_expected(at), rel=1e-8)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("skewnorm", (4,)),
        ("levy", ()),
        ("dweibull", (2.5,)),
        ("gennorm", (0.7,)),
        ("loglaplace", (3,)),
        ("trapezoid", (0.3, 0.7)),
        ("halfgennorm", (0.7,)),
        ("truncpareto", (2, 5)),
        ("kappa4", (0.1, 0.1)),
        ("vonmises", (4,)),
    ],
)
def test_maximum_is_at_least_as_high_as_scipy_fit(name, shapes):
    distribution = getattr(stats, name)
    x = distribution.rvs(*shapes, size=200, random_state=3)
    fit = wilks.fit(x, distribution)
    # SciPy's search starts at the true shapes, which favors it.
    expected = max(distribution.logpdf(x, *values).sum() for values in (shapes, distribution.fit(x, *shapes)))
    assert fit.loglik > expected - 1e-6
    assert fit.loglik == approx(distribution.logpdf(x, **fit.estimates).sum())


def test_coupled_kink_of_a_group_does_not_depend_on_other_groups():
    x = stats.loglaplace.rvs(3, size=(2, 150), random_state=1)
    fit = pickle.loads(pickle.dumps(wilks.fit(x, stats.loglaplace, axis=1)))
    assert fit.loglik == approx([wilks.fit(row, stats.loglaplace).loglik for row in x])


def test_higher_limit_is_reported_instead_of_a_local_maximum():
    """A local maximum at d = 0.65 has log-likelihood 236.65, and the Fréchet limit has 237.88."""
    x = stats.burr.rvs(10.5, 4.3, size=500, random_state=0)
    with pytest.raises(wilks.NoMaximumError, match="d tends to infinity"):
        wilks.fit(x, stats.burr)


@pytest.mark.parametrize(("name", "shapes"), [("genpareto", (0.1,)), ("truncnorm", (-1, 2))])
def test_quantile_interval_with_parameter_dependent_support(name, shapes):
    distribution = getattr(stats, name)
    fit = wilks.fit(distribution.rvs(*shapes, size=60, random_state=0), distribution)
    interval = fit.interval("quantile(0.9)", replicates=199)
    assert interval.estimate == approx(distribution.ppf(0.9, **fit.estimates))
    assert interval.estimate / 2 < interval.lower < interval.estimate < interval.upper < 2 * interval.estimate


def test_redundant_scale_is_fixed():
    x = stats.loguniform.rvs(2, 30, size=50, random_state=1)
    fit = wilks.fit(x, stats.loguniform, fixed={"loc": 0})
    assert fit.estimates == approx({"a": x.min(), "b": x.max()})
    assert any("scale is fixed at 1" in note for note in fit.notes)


def test_noncentral_hypergeometric_odds_match_the_mean():
    x = stats.nchypergeom_fisher.rvs(40, 20, 15, 0.5, size=50, random_state=1)
    fit = wilks.fit(x, stats.nchypergeom_fisher, fixed={"M": 40, "n": 20, "N": 15})
    expected = optimize.brentq(lambda odds: stats.nchypergeom_fisher.mean(40, 20, 15, odds) - x.mean(), 0.1, 2)
    assert fit.estimates["odds"] == approx(expected, rel=1e-4)


def test_vector_parameter_is_refused():
    with pytest.raises(wilks.DataError, match="is a vector"):
        wilks.fit([1, 2], stats.poisson_binom)


@pytest.mark.parametrize("shape", [-0.4, 0.3])
def test_extreme_quantile_beside_a_fixed_endpoint_when_the_other_is_conditional(shape):
    ranges, support = {"c": (-np.inf, np.inf), "scale": (0, np.inf)}, (0, "where(c < 0, -scale / c, inf)")
    family = wilks.Family("-log(scale) - (1 + 1 / c) * log1p(c * x / scale)", ranges, support)
    levels = np.array([1e-40, 0.5, 1 - 1e-6])
    with np.errstate(all="ignore"):
        actual = family.evaluate_formula("quantile", {"c": shape, "scale": 2.0}, levels)
    assert actual == approx(stats.genpareto.ppf(levels, shape, scale=2), rel=1e-8, abs=0)


def test_maximum_at_endpoints_that_are_discontinuous_for_some_shapes():
    """Above lam = 1 the density is positive at both endpoints, and a lower local maximum lies below lam = 1."""
    x = stats.tukeylambda.rvs(3, size=60, random_state=0)
    center, half_range = (x.max() + x.min()) / 2, np.ptp(x) / 2 * (1 + 1e-12)
    expected = optimize.minimize_scalar(
        lambda lam: -stats.tukeylambda.logpdf(x, lam, center, lam * half_range).sum(), bounds=(2, 5)
    )
    fit = wilks.fit(x, stats.tukeylambda)
    assert fit.loglik == approx(-expected.fun, abs=1e-5)
    assert fit.estimates["lam"] == approx(expected.x, rel=1e-3)


@pytest.mark.parametrize(("name", "shape"), [("vonmises_line", 4.0), ("gennorm", 1.3)])
def test_maximum_is_found_beside_a_discontinuous_endpoint_or_among_cusps(name, shape):
    distribution = getattr(stats, name)
    x = distribution.rvs(shape, size=120, random_state=1)
    assert wilks.fit(x, distribution).loglik > distribution.logpdf(x, shape).sum()


def test_intervals_with_a_fixed_integer_parameter():
    fit = wilks.fit(stats.betabinom.rvs(5, 2.3, 0.6, size=120, random_state=1), stats.betabinom, fixed={"n": 5})
    interval = fit.interval("a")
    assert interval.lower < 2.3 < interval.upper


@pytest.mark.parametrize(("name", "shapes"), [("moyal", ()), ("skewnorm", (3,)), ("dgamma", (2.5,))])
def test_integrals_of_the_standardized_density(name, shapes):
    family = wrap_distribution(getattr(stats, name))
    values = dict(zip(family.ranges, [*shapes, np.array([-3.0, 0.7]), 1.3], strict=True))
    frozen, x = getattr(stats, name)(**values), np.array([-2.0, 0.2])
    with np.errstate(all="ignore"):
        assert family.evaluate_formula("log_survival", values, x) == approx(frozen.logsf(x), rel=1e-8)
        assert family.evaluate_formula("quantile", values, 0.9) == approx(frozen.ppf(0.9), rel=1e-8)
        assert family.evaluate_formula("mean", values) == approx(frozen.mean(), rel=1e-8)
        assert family.evaluate_formula("sd", values) == approx(frozen.std()[0], rel=1e-8)


def test_costly_target_gets_fewer_replicates_without_affecting_the_parameters():
    fit = wilks.fit(stats.foldcauchy.rvs(1.5, size=60, random_state=1), stats.foldcauchy, fixed={"c": 1.5})
    intervals = fit.intervals(targets=["loc", "cdf(0.5)"])
    assert tuple(intervals["cdf(0.5)"]) == approx(tuple(fit.interval("cdf(0.5)", replicates=199)), rel=1e-3)
    assert tuple(intervals["loc"]) == approx(tuple(fit.interval("loc")))


def test_f_density_is_accurate_near_its_chi_square_limit():
    values = {"dfn": 3.0, "dfd": 1e15, "loc": 0.0, "scale": 1.0}
    actual = wrap_distribution(stats.f).evaluate_formula("log_density", values, 0.8)
    assert actual == approx(stats.chi2.logpdf(0.8, 3, scale=1 / 3), abs=1e-10)
