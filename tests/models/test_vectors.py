"""The contract of the families whose rows are vectors, and what is particular to each."""

import pickle
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import integrate, special, stats

import wilks


class Case(NamedTuple):
    name: str
    values: dict
    distribution: object

    def draw_rows(self, n=40, seed=0):
        return self.distribution.rvs(n, random_state=np.random.default_rng(seed))

    def compute_log_density(self, rows, distribution=None):
        distribution = distribution or self.distribution
        return (
            distribution.logpmf(rows)
            if self.name == "multinomial"
            else distribution.logpdf(rows.T if self.name == "dirichlet" else rows)
        )

    @property
    def trials(self):
        return {"trials": 12} if self.name == "multinomial" else {}


COVARIANCE = np.array([[1, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1]]) * np.outer([1, 2, 3], [1, 2, 3])
MULTINOMIAL = Case("multinomial", {"p1": 0.2, "p2": 0.5, "p3": 0.3}, stats.multinomial(12, [0.2, 0.5, 0.3]))
DIRICHLET = Case("dirichlet", {"alpha1": 0.7, "alpha2": 3, "alpha3": 5}, stats.dirichlet([0.7, 3, 5]))
NORMAL = Case(
    "multivariate_normal",
    {
        "mu1": 4,
        "mu2": 0,
        "mu3": -2,
        "sigma1": 1,
        "sigma2": 2,
        "sigma3": 3,
        "rho1_2": 0.5,
        "rho1_3": -0.3,
        "rho2_3": 0.2,
    },
    stats.multivariate_normal([4, 0, -2], COVARIANCE),
)
every_family = pytest.mark.parametrize("case", [MULTINOMIAL, DIRICHLET, NORMAL], ids=lambda case: case.name)


@every_family
def test_density_equals_scipy(case):
    rows = case.draw_rows()
    fit = wilks.fit(rows, case.name)
    assert fit.names == tuple(case.values)
    assert fit.loglik_at(case.values) == approx(case.compute_log_density(rows).sum())
    assert fit.loglik == approx(case.compute_log_density(rows, fit.distribution).sum())
    assert fit.aic == approx(2 * (len(case.values) - len(case.trials)) - 2 * fit.loglik)


@every_family
def test_the_sampler_and_the_information_agree_with_the_fits(case):
    family, n, groups = wilks.family(case.name), 300, 400
    rows = family.sample(case.values | case.trials, n * groups, rng=1)
    fit = wilks.fit(rows, family, by=np.repeat(np.arange(groups), n))
    estimates = np.array(list(fit.estimates.values()))
    # The last proportion follows from the others.
    free = slice(len(case.values) - len(case.trials))
    bound = np.linalg.inv(family.information(case.values)[free, free]) / n
    if case.trials:
        bound = stats.multinomial(1, list(case.values.values())).cov()[free, free] / 12 / n
    errors = np.sqrt(bound.diagonal())
    assert (np.abs(estimates.mean(1) - list(case.values.values()))[free] < errors * (0.15 + 4 / groups**0.5)).all()
    assert estimates.std(1)[free] == approx(errors, rel=4 / (2 * groups) ** 0.5)
    assert fit.cov.mean(0)[free, free] / np.outer(errors, errors) == approx(bound / np.outer(errors, errors), abs=0.04)


@every_family
def test_expected_information_equals_the_observed_at_the_maximum(case):
    fit = wilks.fit(case.draw_rows(), case.name)
    assert fit.information("expected") == approx(fit.information("observed"), rel=1e-5, abs=1e-6)


@every_family
def test_groups_counts_tables_and_missing_values(case):
    rows, repeats = case.draw_rows(), np.arange(40) % 3
    table = pd.DataFrame(rows, columns=list("abc"), dtype=float).assign(site=np.arange(40) // 25, times=repeats)
    table.loc[0, "b"] = np.nan
    joint = wilks.fit(list("abc"), case.name, data=table, by="site", counts="times")
    separate = wilks.fit(np.repeat(rows, repeats, axis=0)[repeats[:25].sum() :], case.name)
    assert list(joint.dropped) == [1, 0]
    assert joint.cov[1] == approx(separate.cov, rel=1e-5, abs=1e-10)
    first = separate.names[0]
    assert [limit[1] for limit in joint.interval(first)] == approx(list(separate.interval(first)), rel=1e-5)
    assert "2 is b" in str(joint)
    assert wilks.fit(table[list("abc")], case.name).n == 39
    with pytest.raises(wilks.DataError, match=r"Column '2'.*index 0"):
        wilks.fit(table[list("abc")].to_numpy(), case.name)


@every_family
def test_an_invalid_group_fails_alone(case):
    rows = case.draw_rows().astype(float)
    rows[0, 2] = np.inf
    with pytest.warns(wilks.WilksWarning):
        fit = wilks.fit(rows, case.name, by=np.arange(40) // 20)
    assert list(fit.status) == ["invalid_data", "ok"]
    assert fit.loglik[1] == approx(wilks.fit(rows[20:], case.name).loglik)
    assert np.isnan(fit.interval(fit.names[1]).lower).tolist() == [True, False]


@every_family
def test_the_input_is_neither_changed_nor_kept(case):
    rows = np.asfortranarray(case.draw_rows() * (1 + 1e-7 * (case is DIRICHLET)))
    before, fit = rows.copy(), wilks.fit(rows, case.name)
    assert np.array_equal(rows, before)
    rows[:] = 1
    assert pickle.loads(pickle.dumps(fit)).loglik_at(case.values) == wilks.fit(before, case.name).loglik_at(case.values)


@every_family
def test_fits_and_families_pickle(case):
    fit = wilks.fit(case.draw_rows(), pickle.loads(pickle.dumps(wilks.family(case.name))))
    target = f"{fit.names[0]} - {fit.names[1]}"
    assert pickle.loads(pickle.dumps(fit)).interval(target) == fit.interval(target)


@every_family
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: {"response": np.ones((3, 51))}, "rows of 2 to"),
        (lambda rows: {"response": rows[:, :1]}, "rows of 2 to"),
        (lambda rows: {"response": rows[None]}, "needs a matrix"),
        (lambda rows: {"response": ["a", "b"]}, "with data="),
        (lambda rows: {"event": np.ones(40)}, "event cannot be used"),
        (lambda rows: {"axis": 0}, "axis cannot be used"),
        (lambda rows: {"estimator": "moments"}, "maximum likelihood only"),
        (lambda rows: {"fixed": {"q": 1}}, "cannot be fixed|Unknown"),
    ],
)
def test_invalid_options_raise(case, change, message):
    rows = case.draw_rows()
    with pytest.raises(wilks.DataError, match=message):
        wilks.fit(**{"response": rows, "family": case.name} | change(rows))


def test_multinomial_proportions_with_empty_cells():
    counts = np.array([3, 0, 5, 0, 0])
    fit, proportions = wilks.fit(counts, "multinomial"), counts / 8
    assert fit.status == "boundary"
    assert list(fit.estimates.values()) == approx(proportions)
    assert list(fit.se.values()) == approx(
        np.where(counts, np.sqrt(proportions * (1 - proportions) / 8), np.nan), nan_ok=True
    )
    for count, name in zip(counts, fit.names, strict=True):
        assert tuple(fit.interval(name)) == approx(tuple(stats.binomtest(count, 8).proportion_ci()))
        assert tuple(fit.posterior().interval(name)) == approx(stats.beta(count + 0.5, 10 - count).interval(0.95))
    assert fit.interval("p5", method="profile").upper == approx(-np.expm1(-stats.chi2(1).ppf(0.95) / 16))
    with pytest.raises(wilks.NotIdentifiableError):
        wilks.fit([0, 0], "multinomial")


def test_two_cells_of_a_multinomial_are_a_binomial():
    odds = wilks.fit([7, 30, 12], "multinomial").interval("p1 / p3", method="profile")
    assert tuple(odds) == approx(tuple(wilks.fit(7, "binomial", trials=19).interval("p / (1 - p)", method="profile")))


def test_dirichlet_solves_its_equations_and_is_a_beta_in_two_dimensions():
    rows = DIRICHLET.draw_rows()
    fit = wilks.fit(rows, "dirichlet")
    alpha = np.array(list(fit.estimates.values()))
    assert special.psi(alpha) - special.psi(alpha.sum()) == approx(np.log(rows).mean(0))
    information = np.diag(special.polygamma(1, alpha)) - special.polygamma(1, alpha.sum())
    assert fit.cov == approx(np.linalg.inv(40 * information), rel=1e-5)
    proportion = rows[:10, 1]
    pair = wilks.fit(np.column_stack([proportion, 1 - proportion]), "dirichlet")
    assert tuple(pair.interval("alpha1")) == approx(tuple(wilks.fit(proportion, "beta").interval("a")), rel=1e-3)


@pytest.mark.parametrize(
    ("rows", "family", "error", "message"),
    [
        ([[0.5, 0.6], [0.2, 0.8]], "dirichlet", wilks.DataError, "1.1 at index 0"),
        ([[0.5, 0.5], [1, 0]], "dirichlet", wilks.DataError, "above 0: 0 at index 1"),
        ([[0.3, 0.7]] * 4, "dirichlet", wilks.NoMaximumError, "rows are equal"),
        ([[1, 2.5]], "multinomial", wilks.DataError, "must be counts"),
        ([[1, 2], [2, 4], [4, 8]], "multivariate_normal", wilks.NoMaximumError, "column 2"),
        ([[0.1, 2], [0.1, 4], [0.1, 5]], "multivariate_normal", wilks.NoMaximumError, "column 1"),
        (NORMAL.draw_rows(3), "multivariate_normal", wilks.NoMaximumError, "more rows than columns"),
    ],
)
def test_unusable_rows(rows, family, error, message):
    with pytest.raises(error, match=message):
        wilks.fit(rows, family)


def test_normal_estimates_and_intervals_in_any_units():
    rows = NORMAL.draw_rows(12) * [1e-9, 1, 1e6] + [0, 1e9, 0]
    fit = wilks.fit(rows, "multivariate_normal")
    expected = [*rows.mean(0), *rows.std(0), *np.corrcoef(rows.T)[np.triu_indices(3, 1)]]
    assert list(fit.estimates.values()) == approx(expected, rel=1e-6, abs=0)
    assert tuple(fit.interval("mu3")) == approx(tuple(stats.ttest_1samp(rows[:, 2], 0).confidence_interval()))
    assert tuple(fit.interval("sigma3")) == approx(rows[:, 2].std() * np.sqrt(12 / stats.chi2(11).isf([0.025, 0.975])))
    assert fit.test("rho1_3", 0).pvalue == approx(stats.pearsonr(rows[:, 0], rows[:, 2]).pvalue, rel=1e-4)
    rows = NORMAL.draw_rows(12)
    paired = stats.ttest_rel(rows[:, 0], rows[:, 1]).confidence_interval()
    difference = wilks.fit(rows, "multivariate_normal").interval("mu1 - mu2")
    assert tuple(difference) == approx(tuple(paired), abs=0.01 * (paired.high - paired.low))


@pytest.mark.parametrize("n", [4, 10, 200])
def test_correlation_interval_inverts_the_sampling_distribution(n):
    interval = wilks.fit(NORMAL.draw_rows(n)[:, :2], "multivariate_normal").interval("rho1_2")

    def compute_density(r, rho):
        """Hotelling's form, up to a constant."""
        series = special.hyp2f1(0.5, 0.5, n - 0.5, (1 + r * rho) / 2)
        return (1 - r * r) ** (n / 2 - 2) * (1 - rho * r) ** (1.5 - n) * series

    for rho, probability in zip(interval, (0.025, 0.975), strict=True):
        above, below = (
            integrate.quad(compute_density, *limits, args=(rho,))[0]
            for limits in ((interval.estimate, 1), (-1, interval.estimate))
        )
        assert above / (above + below) == approx(probability, abs=1e-5)


def test_a_fixed_correlation_gives_the_test_of_independence():
    rows = NORMAL.draw_rows()[:, :2]
    independent, joint = (wilks.fit(rows, "multivariate_normal", fixed=fixed) for fixed in ({"rho1_2": 0}, None))
    assert wilks.lr_test(independent, joint).statistic == approx(-40 * np.log1p(-(np.corrcoef(rows.T)[0, 1] ** 2)))


def test_impossible_values_and_targets():
    with pytest.raises(wilks.DataError, match="add up to 1"):
        wilks.family("multinomial").sample({"p1": 0.5, "p2": 0.6, "trials": 3}, 2)
    with pytest.raises(wilks.DataError, match="positive definite"):
        wilks.family("multivariate_normal").sample(NORMAL.values | {"rho1_2": 0.99, "rho1_3": -0.99}, 2)
    with pytest.raises(wilks.DataError, match="alpha1, alpha2"):
        wilks.fit(DIRICHLET.draw_rows(), "dirichlet").interval("mean()")
