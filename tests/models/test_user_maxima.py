"""Maxima of users' densities and functions that are hard to find, and mistakes that must not give a number."""

from math import inf

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import wilks

POSITIVE, REAL = (0, inf), (-inf, inf)


def test_censored_weibull_mixture_needs_no_start():
    component = "(log({k} / {s}) + ({k} - 1) * log(x / {s}) - (x / {s})**{k})".format
    family = wilks.Family(
        f"logaddexp(log(p) + {component(k='k1', s='s1')}, log1p(-p) + {component(k='k2', s='s2')})",
        {"p": (0, 1)} | dict.fromkeys(["k1", "s1", "k2", "s2"], POSITIVE),
        POSITIVE,
        shortcuts=wilks.Shortcuts(log_survival="logaddexp(log(p) - (x / s1)**k1, log1p(-p) - (x / s2)**k2)"),
    )
    rng = np.random.default_rng(5)
    life = np.where(rng.random(200) < 0.2, 50 * rng.weibull(0.8, 200), 1000 * rng.weibull(4, 200))
    time, event = np.minimum(life, 1100), life < 1100

    def compute_loss(log_values):
        p, k1, s1, k2, s2 = np.exp(log_values)
        first, second = (
            (k / s * (time / s) ** (k - 1)) ** event * np.exp(-((time / s) ** k)) for k, s in ((k1, s1), (k2, s2))
        )
        return -np.log(p * first + (1 - p) * second).sum()

    expected = -optimize.minimize(
        compute_loss, np.log([0.2, 0.8, 50, 4, 1000]), method="Nelder-Mead", options={"maxfev": 5000, "fatol": 1e-8}
    ).fun
    assert wilks.fit(time, family, event=event).loglik > expected - 1e-6


@pytest.mark.parametrize("convert", [lambda value: value, float], ids=["traced", "numerical"])
def test_ill_conditioned_curve_reaches_the_certified_values(convert):
    """The problem MGH10 of NIST's Statistical Reference Datasets, from its second start."""
    x = np.arange(50.0, 130, 5)
    y = np.array(
        [34780, 28610, 23650, 19630, 16370, 13720, 11540, 9744, 8261, 7030, 6005, 5147, 4427, 3820, 3307, 2872]
    )

    def compute_loglik(a, b, c, sigma):
        return np.sum(-0.5 * ((y - convert(a) * np.exp(b / (x + c))) / sigma) ** 2 - np.log(sigma))

    fit = wilks.fit_likelihood(compute_loglik, {"a": 0.02, "b": 4000, "c": 250, "sigma": 1e4}, {"sigma": POSITIVE})
    assert [fit.estimates[name] for name in "abc"] == approx([5.609636471e-3, 6181.3463463, 345.22363462], rel=1e-6)


def test_negative_loglik_is_named_in_the_error():
    with pytest.raises(wilks.NoMaximumError, match=r"minimum at p = 0\.3\. If it is a negative log-likelihood"):
        wilks.fit_likelihood(lambda p: -3 * np.log(p) - 7 * np.log1p(-p), {"p": 0.5}, {"p": (0, 1)})


def test_undeclared_support_of_an_untraceable_density_is_refused():
    family = wilks.Family(lambda x, upper: stats.uniform.logpdf(x, 0, upper), {"upper": POSITIVE}, POSITIVE)
    with pytest.raises(wilks.DataError, match=r"depends on upper\. Declare it with support="):
        wilks.fit([1.0, 2.5, 4.0], family)


def test_square_root_of_a_square_is_a_kink():
    x = np.random.default_rng(1).laplace(3, 2, 101)
    fit = wilks.fit(x, wilks.Family("-log(2 * s) - sqrt((x - m)**2) / s", {"m": REAL, "s": POSITIVE}))
    scale = np.abs(x - np.median(x)).mean()
    assert fit.estimates == approx({"m": np.median(x), "s": scale})
    assert fit.se["m"] == approx(scale / len(x) ** 0.5, rel=1e-4)
