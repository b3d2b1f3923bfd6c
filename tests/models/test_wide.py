"""Regressions with wide factors: agreement with the dense route and with formulas, and their limits."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import optimize, sparse, special, stats

import wilks
from wilks.data.designs import wide_blocks
from wilks.models.wide.deferred_matrices import DeferredMatrices
from wilks.models.wide.score_moments import ScoreMoments

LEVEL_COUNT = wide_blocks.MIN_WIDE_LEVELS + 2


@pytest.fixture(scope="module")
def data():
    rng, row_count = np.random.default_rng(1), 8 * LEVEL_COUNT
    g, h = np.arange(row_count) % LEVEL_COUNT, rng.permutation(row_count) % (LEVEL_COUNT - 1)
    x = rng.normal(10, 3, row_count)
    eta = 0.1 * (x - 10) + rng.normal(0, 0.3, LEVEL_COUNT)[g]
    life = np.exp(eta) * rng.weibull(2, row_count)
    return {
        "g": g,
        "h": h,
        "x": x,
        "site": rng.integers(0, 3, row_count),
        "count": rng.poisson(np.exp(eta + 2)),
        "dispersed": rng.negative_binomial(3, 3 / (3 + np.exp(eta + 2))),
        "value": eta + rng.normal(size=row_count),
        "life": np.minimum(life, 2.0),
        "failed": life < 2.0,
        "grade": np.digitize(eta + rng.logistic(size=row_count), [-1, 0, 1]),
        "heavy": eta + rng.standard_cauchy(row_count),
        "copies": rng.integers(1, 4, row_count),
    }


@pytest.fixture
def fit_densely(monkeypatch):
    def fit(*arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr("wilks.data.designs.layout.MIN_WIDE_LEVELS", np.inf)
            patch.setattr(wide_blocks, "MIN_WIDE_LEVELS", np.inf)
            return wilks.fit(*arguments, **options)

    return fit


def assert_same_estimates(first, second):
    assert first.names == second.names
    assert first.loglik == pytest.approx(second.loglik, abs=1e-6)
    for field in ("estimates", "se"):
        assert getattr(first, field) == pytest.approx(getattr(second, field), abs=1e-6, nan_ok=True)


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("count ~ C(g)", "poisson", {"offset": "log(x + 10)"}),
        ("count ~ x + C(h) + C(g)", "poisson", {}),
        ("count ~ 0 + C(g) + x", "poisson", {"counts": "copies"}),
        ("dispersed ~ 0 + C(site) + C(g) + x", "poisson", {}),
        ("value ~ x + site + C(g)", "normal", {"fixed": {"site": 0.1}}),
        ("value ~ x + C(g, Treatment(5))", "normal", {}),
        ("heavy ~ x + C(g)", "cauchy", {}),
        ("value ~ x + C(g)", "normal", {"predictors": {"sigma": "~ x"}}),
        ("value ~ x + C(g)", "normal", {"predictors": {"sigma": "~ C(g)"}}),
        ("life ~ x + C(g)", "weibull", {}),
    ],
)
def test_results_equal_the_dense_route(data, fit_densely, formula, family, options):
    fit, dense = (function(formula, family, data=data, **options) for function in (wilks.fit, fit_densely))
    assert isinstance(fit.solution, DeferredMatrices)
    assert not isinstance(dense.solution, DeferredMatrices)
    assert_same_estimates(fit, dense)
    for name in (fit.names[1], fit.names[-1]):
        actual, expected = fit.interval(name), dense.interval(name)
        assert actual.method == expected.method
        assert tuple(actual) == pytest.approx(tuple(expected), abs=1e-4)
    assert fit.test(fit.names[5], 0.1).pvalue == pytest.approx(dense.test(fit.names[5], 0.1).pvalue, abs=1e-4)
    np.testing.assert_allclose(fit.cov, dense.cov, atol=1e-6)
    np.testing.assert_allclose(fit.predict(target="cdf(2)").se, dense.predict(target="cdf(2)").se, rtol=1e-5)
    rows = {name: column[:2] for name, column in data.items()}
    np.testing.assert_allclose(*(tuple(each.predict(rows, "cdf(2)").interval()) for each in (fit, dense)), atol=1e-4)


@pytest.mark.parametrize(("factor", "level"), [("g", 0), ("g", 7), ("h", 0), ("h", 7)])
def test_separated_level_equals_the_dense_route(data, fit_densely, factor, level):
    data = data | {"count": data["count"] * (data[factor] != level)}
    fit, dense = (function("count ~ x + C(g) + C(h)", "poisson", data=data) for function in (wilks.fit, fit_densely))
    name = f"C({factor})[T.7]"
    assert isinstance(fit.solution, DeferredMatrices)
    assert fit.status == "boundary"
    assert fit.estimates[name] == (-np.inf if level else np.inf)
    assert_same_estimates(fit, dense)
    assert fit.notes[0] == dense.notes[0]
    assert tuple(fit.interval(name)) == pytest.approx(tuple(dense.interval(name)), abs=1e-4)
    np.testing.assert_allclose(fit.predict().value, dense.predict().value, rtol=1e-6)


@pytest.mark.parametrize("site", [0, 2])
def test_separated_level_of_a_narrow_factor_stays_sparse(data, fit_densely, site):
    data = data | {"count": data["count"] * (data["site"] != site)}
    fit, dense = (f("count ~ x + C(site) + C(g)", "poisson", data=data) for f in (wilks.fit, fit_densely))
    assert isinstance(fit.solution, DeferredMatrices)
    assert fit.estimates["C(site)[T.2]"] == (-np.inf if site else np.inf)
    assert_same_estimates(fit, dense)


@pytest.mark.parametrize(
    ("response", "family", "options"),
    [("life", "weibull", {"event": "failed"}), ("dispersed", "negative_binomial", {})],
)
def test_profile_equals_the_dense_route(data, fit_densely, response, family, options):
    """Here only the sparse r* uses expectations, since sums over the few rows of a level are biased."""
    fit, dense = (f(f"{response} ~ x + C(g)", family, data=data, **options) for f in (wilks.fit, fit_densely))
    assert_same_estimates(fit, dense)
    actual, expected = (each.interval(fit.names[-1], method="profile") for each in (fit, dense))
    assert tuple(actual) == pytest.approx(tuple(expected), abs=1e-4)


def test_laplace_fit_equals_the_dense_route(data, fit_densely):
    """Each level has seven rows, since the median of an even number is not unique."""
    data = {name: column[: 7 * LEVEL_COUNT] for name, column in data.items()}
    fit, dense = (function("value ~ x + C(g)", "laplace", data=data) for function in (wilks.fit, fit_densely))
    assert isinstance(fit.solution, DeferredMatrices)
    assert_same_estimates(fit, dense)
    assert set(dense.notes) <= set(fit.notes)
    for name, options in [("x", {"method": "profile"}), ("scale", {"level": 0.5, "replicates": 3})]:
        actual, expected = fit.interval(name, **options), dense.interval(name, **options)
        assert actual.method == expected.method
        assert tuple(actual) == pytest.approx(tuple(expected), abs=0.02 * fit.se[name])


@pytest.mark.parametrize("options", [{"event": "failed"}, {"predictors": {"scale": "~ x"}, "cluster": "h"}])
def test_laplace_fit_with_options_equals_the_dense_route(data, fit_densely, options):
    data = {name: column[: 7 * LEVEL_COUNT] for name, column in data.items()}
    fit, dense = (f("life ~ x + C(g)", "laplace", data=data, **options) for f in (wilks.fit, fit_densely))
    assert isinstance(fit.solution, DeferredMatrices)
    assert fit.loglik == pytest.approx(dense.loglik)
    assert (fit.estimates["x"], fit.se["x"]) == pytest.approx((dense.estimates["x"], dense.se["x"]), rel=1e-4)


@pytest.mark.parametrize(("level_count", "cluster"), [(6, "h"), (LEVEL_COUNT, "g")])
def test_clustered_laplace_errors_do_not_depend_on_the_encoding(data, level_count, cluster):
    data = {name: column[: 7 * LEVEL_COUNT] for name, column in data.items()}
    first, second = (
        wilks.fit("value ~ x + C(g)", "laplace", data=data | {"g": sign * (data["g"] % level_count)}, cluster=cluster)
        for sign in (1, -1)
    )
    assert first.se["x"] == pytest.approx(second.se["x"], rel=1e-4)
    assert np.isfinite(limits := tuple(first.interval("x"))).all()
    assert limits == pytest.approx(tuple(second.interval("x")), abs=1e-3 * first.se["x"])


def test_laplace_fit_with_many_levels_solves_the_linear_program():
    rng, level_count = np.random.default_rng(6), 5100
    g, x = np.arange(level_count).repeat(4), rng.normal(size=4 * level_count)
    y = x + rng.normal(size=level_count)[g] + rng.laplace(size=len(g))
    fit = wilks.fit("y ~ x + C(g)", "laplace", data={"y": y, "x": x, "g": g})
    constraints = sparse.vstack([sparse.csr_array((np.ones(len(g)), (g, np.arange(len(g))))), sparse.csr_array([x])])
    dual = optimize.linprog(-y, A_eq=constraints, b_eq=np.zeros(level_count + 1), bounds=(-1, 1), method="highs-ipm")
    assert fit.estimates["scale"] == pytest.approx(-dual.fun / len(g))
    assert fit.estimates["x"] == pytest.approx(-dual.eqlin.marginals[-1], abs=1e-5)
    assert fit.estimates["scale"] < 1 - 10 * fit.se["scale"]
    test = fit.test("scale", 1.0)
    assert test.method == "corrected_wald"
    assert abs(test.statistic) < 2.5


def test_laplace_limits_for_pairs_are_those_of_their_differences():
    """A difference of two standard Laplace errors has a density of 1/4 at 0, and its modulus has moments 3/2 and 4."""
    rng, count = np.random.default_rng(10), 2000
    x, errors = rng.normal(size=(count, 2)), rng.laplace(size=(count, 2))
    table = {"y": (x + errors).ravel(), "x": x.ravel(), "g": np.arange(count).repeat(2)}
    fit, z = wilks.fit("y ~ x + C(g)", "laplace", data=table), stats.norm.isf(0.025)
    scale, relative_error = fit.estimates["scale"] / 0.75, np.sqrt((4 - 1.5**2) / count) / 1.5
    assert tuple(fit.interval("scale")) == pytest.approx(scale * np.exp([-z, z] * np.array(relative_error)), rel=2e-3)
    lower, upper = fit.interval("x")
    assert (upper - lower) / 2 == pytest.approx(z * 2 * scale / np.linalg.norm(np.diff(x)), rel=5e-3)
    assert [fit.test("x", limit).pvalue for limit in (lower, upper)] == pytest.approx([0.05, 0.05])


@pytest.mark.parametrize(("family", "level_count"), [("bernoulli", 250), ("gamma", 250), ("gamma", 2500)])
def test_large_fit_has_the_limits_of_rstar_on_all_rows(monkeypatch, family, level_count):
    rng, g = np.random.default_rng(11), np.arange(20_000) % level_count
    x = rng.normal(1, 1, len(g))
    y = rng.gamma(2, np.exp(x)) if family == "gamma" else rng.random(len(g)) < special.expit(x - 1)
    fit, exact = (wilks.fit("y ~ x + C(g)", family, data={"y": y, "x": x, "g": g}) for _ in range(2))
    name = "shape" if family == "gamma" else "x"
    intervals = fit.intervals(targets=["Intercept", name])
    assert intervals[name].method == "corrected_wald"
    assert fit.test(name, intervals[name].lower).pvalue == pytest.approx(0.05)
    monkeypatch.setattr("wilks.models.wide.solution.MIN_EXPANDED_ROWS", np.inf)
    for target, interval in intervals.items():
        assert tuple(interval) == pytest.approx(
            tuple(exact.interval(target, method="rstar")), abs=0.06 * fit.se[target]
        )


def test_tabulated_score_moments_equal_the_integrals():
    rng, g = np.random.default_rng(12), np.arange(20_000) % 2000
    x = rng.normal(size=len(g))
    table = {"y": rng.negative_binomial(3, special.expit(1 - 0.3 * x)), "x": x, "g": g}
    solution = wilks.fit("y ~ x + C(g)", "negative_binomial", data=table, offset="0.1 * x**2").solution
    point, rows = solution.point[:, 0], np.arange(500)
    moved = point + rng.normal(0, 0.03, len(point))
    subset = solution.model.with_dataset(
        solution.model.dataset.select_rows(rows, np.array([500])), solution.model.reference_values
    )
    assert solution.score_moments.table is not None
    expected = ScoreMoments(subset, point)(moved)
    np.testing.assert_allclose(solution.score_moments(moved)[..., rows], expected, atol=2e-3)


def test_censored_shape_is_corrected_for_the_levels():
    rng, g = np.random.default_rng(5), np.arange(1000).repeat(5)
    life = np.exp(rng.normal(0, 0.5, 1000))[g] * rng.weibull(1.5, len(g))
    fit = wilks.fit("y ~ C(g)", "weibull", data={"y": np.minimum(life, 1.5), "g": g}, event=life < 1.5)
    assert fit.estimates["shape"] > 1.5 + 5 * fit.se["shape"]
    assert abs(fit.test("shape", 1.5).statistic) < 2.5


@pytest.mark.parametrize("separated_level", [None, 0, 7])
def test_ordinal_fit_equals_the_dense_route(data, fit_densely, separated_level):
    data = data | {"grade": data["grade"] * (data["g"] != separated_level)}
    fit, dense = (function("grade ~ x + C(g)", "ordinal", data=data) for function in (wilks.fit, fit_densely))
    assert isinstance(fit.solution, DeferredMatrices)
    assert_same_estimates(fit, dense)


@pytest.mark.parametrize(("formula", "options"), [("x + C(g)", {"cluster": "h"}), ("x + C(g) + C(h)", {})])
def test_categorical_fit_equals_the_dense_route(data, fit_densely, formula, options):
    """With eight rows each, many levels lack an outcome."""
    data = {name: np.tile(column, 1 if options else 3) for name, column in data.items()}
    choice = np.random.default_rng(7).integers(0, 3, len(data["g"]))
    data["choice"] = np.select(
        [data["g"] == 6, data["g"] == 5, data["h"] == 0], [1, choice.clip(1), choice % 2], choice
    )
    fit, dense = (f(f"choice ~ {formula}", "categorical", data=data, **options) for f in (wilks.fit, fit_densely))
    assert isinstance(fit.solution, DeferredMatrices)
    assert (fit.estimates["1~C(g)[T.5]"], fit.status) == (np.inf, "boundary")
    assert_same_estimates(fit, dense)
    np.testing.assert_allclose(*(each.predict(target="probability(2)").se for each in (fit, dense)), atol=1e-5)


@pytest.mark.parametrize("level_count", [4, 2600])
def test_categorical_probabilities_are_each_levels_proportions(level_count):
    """The levels lack no outcome, the first, the last, or two of the three."""
    counts = np.tile([[2, 1, 3], [0, 4, 2], [5, 1, 0], [0, 6, 0]], (level_count // 4, 1))
    table = {"y": np.tile(np.arange(3), level_count).repeat(counts.ravel()), "g": np.arange(level_count).repeat(6)}
    fit, p = wilks.fit("y ~ C(g)", "categorical", data=table), counts[:, 1] / 6
    prediction = fit.predict({"g": np.arange(level_count)}, "probability(1)")
    assert prediction.value == pytest.approx(p)
    assert prediction.se == pytest.approx(np.where(p < 1, np.sqrt(p * (1 - p) / 6), np.nan), rel=1e-5, nan_ok=True)
    assert fit.loglik == pytest.approx(special.xlogy(counts, counts / 6).sum())
    assert fit.estimate("probability(1)", at={"g": 1}).value == pytest.approx(4 / 6)
    if level_count == 4:
        assert tuple(fit.interval("probability(1)", at={"g": 3})) == pytest.approx((0.025 ** (1 / 6), 1), abs=1e-5)


def test_estimates_do_not_depend_on_the_order_of_levels(data):
    first, second = (wilks.fit("count ~ x + C(g)", "poisson", data=data | {"g": g}) for g in (data["g"], -data["g"]))
    assert tuple(first.interval("x")) == pytest.approx(tuple(second.interval("x")), abs=1e-8)
    np.testing.assert_allclose(first.predict().value, second.predict().value)


def test_separated_levels_do_not_affect_the_slope(fit_densely):
    """With matched pairs the MLE is twice the log odds ratio, and the concordant pairs are separated."""
    rng = np.random.default_rng(2)
    pair, x = np.arange(100).repeat(2), np.tile([0.0, 1.0], 100)
    y = rng.random(200) < special.expit(rng.normal(size=100)[pair] + 0.5 * x)
    data, is_discordant = {"y": y, "x": x, "pair": pair}, (y[1::2] != y[::2]).repeat(2)
    fit = wilks.fit("y ~ x + C(pair)", "bernoulli", data=data)
    dense = fit_densely("y ~ x + C(pair)", "bernoulli", data={name: v[is_discordant] for name, v in data.items()})
    assert fit.estimates["x"] == pytest.approx(2 * np.log((y[1::2] > y[::2]).sum() / (y[1::2] < y[::2]).sum()))
    assert tuple(fit.interval("x", method="rstar")) == pytest.approx(
        tuple(dense.interval("x", method="rstar")), abs=1e-4
    )
    assert any("incidental" in note for note in fit.notes)


def test_gamma_shape_has_the_limits_of_the_conditional_likelihood():
    rng, size = np.random.default_rng(3), 5
    y = rng.gamma(2.0, np.exp(rng.normal(size=(300, 1))), (300, size))
    fit = wilks.fit("y ~ C(g)", "gamma", data={"y": y.ravel(), "g": np.arange(300).repeat(size)})

    def compute_loglik(shape):
        """Given their sum, a level's rows are Dirichlet."""
        return stats.dirichlet.logpdf((y / y.sum(1, keepdims=True)).T, [shape] * size).sum()

    best = optimize.minimize_scalar(lambda shape: -compute_loglik(shape), bounds=(1, 4))
    expected = optimize.brentq(lambda s: compute_loglik(s) + best.fun + stats.chi2.ppf(0.95, 1) / 2, best.x, 4)
    assert fit.interval("shape", 0.975, side="upper").upper == pytest.approx(expected, rel=0.01)


def test_many_levels_need_linear_memory():
    rng, level_count = np.random.default_rng(4), 8000
    g, x = np.arange(level_count).repeat(3), rng.normal(size=3 * level_count)
    y = x + rng.normal(size=level_count)[g] + rng.normal(size=len(g))
    tracemalloc.start()
    fit = wilks.fit("y ~ x + C(g)", "normal", data={"y": y, "x": x, "g": g})
    text, frame, errors = str(fit), fit.to_frame().set_index("target"), fit.predict().se
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * level_count**2 / 10
    x_within, y_within = ((v.reshape(-1, 3) - v.reshape(-1, 3).mean(1, keepdims=True)).ravel() for v in (x, y))
    slope, df = x_within @ y_within / (x_within @ x_within), 2 * level_count - 1
    residual_sum = ((y_within - slope * x_within) ** 2).sum()
    expected = stats.t.interval(0.95, df, slope, np.sqrt(residual_sum / df / (x_within @ x_within)))
    assert tuple(fit.interval("x")) == pytest.approx(expected)
    assert tuple(fit.interval("sigma")) == pytest.approx(np.sqrt(residual_sum / stats.chi2.ppf([0.975, 0.025], df)))
    assert errors == pytest.approx(np.sqrt(residual_sum / len(y) * (1 / 3 + x_within**2 / (x_within @ x_within))))
    assert tuple(frame.loc["C(g)[T.9]", ["lower", "upper"]]) == pytest.approx(tuple(fit.interval("C(g)[T.9]")))
    assert not fit.solution.model.has_sufficient_statistics  # A report reads this.
    assert "Not shown: 7,999 coefficients of C(g)" in text
    assert pickle.loads(pickle.dumps(fit)).estimates == fit.estimates
    with pytest.raises(wilks.DataError, match="dense matrix over all 8,002 coefficients"):
        _ = fit.cov


def test_long_factor_is_shown_in_brief_unless_requested(data):
    fit = wilks.fit("value ~ x + C(site) + C(g)", "normal", data=data)
    assert "C(site)[T.2]" in str(fit)
    assert "C(g)[T.7]" not in str(fit)
    assert "C(g)[T.7]" in fit.summary("C(g)[T.7]")
    assert fit.summary(max_levels=None).count("C(g)[T.") == LEVEL_COUNT - 1
    assert len(fit.to_frame()) == len(fit.names)
    with pytest.raises(wilks.DataError, match="max_levels must be a positive integer"):
        fit.summary(max_levels=0)


def test_firth_fit_equals_the_dense_route(data, fit_densely):
    data = data | {"count": data["count"] * (data["g"] != 7)}
    fit, dense = (f("count ~ x + C(g)", "poisson", data=data, estimator="firth") for f in (wilks.fit, fit_densely))
    assert isinstance(fit.solution, DeferredMatrices)
    assert_same_estimates(fit, dense)
    assert tuple(fit.interval("C(g)[T.7]")) == pytest.approx(tuple(dense.interval("C(g)[T.7]")), abs=1e-4)


def test_firth_adds_half_an_event_to_each_of_many_levels():
    y, g = np.random.default_rng(8).poisson(1, (5100, 2)), np.arange(5100).repeat(2)
    fit = wilks.fit("y ~ 0 + C(g)", "poisson", data={"y": y.ravel(), "g": g}, estimator="firth")
    assert list(fit.estimates.values()) == pytest.approx(np.log((y.sum(1) + 0.5) / 2), abs=1e-6)


@pytest.mark.parametrize(
    ("response", "family", "options"), [("y", "normal", {"cluster": "h"}), ("count", "poisson", {})]
)
def test_groups_equal_separate_fits(response, family, options):
    """The third group lacks most levels. Together the groups have too many coefficients for a dense matrix."""
    rng, g = np.random.default_rng(9), np.r_[np.tile(np.arange(5100), 4), :9]
    x, h = rng.normal(size=len(g)), rng.integers(0, 300, len(g))
    table = {"g": g, "x": x, "h": h, "y": x + rng.normal(size=len(g)), "count": rng.poisson(np.exp(1 + 0.01 * x))}
    table["year"], formula = np.arange(len(g)) // 10_200, f"{response} ~ x + C(g)"
    with pytest.warns(wilks.WilksWarning, match="1 not_identifiable"):
        grouped = wilks.fit(formula, family, data=table, by="year", **options)
    rows = table["year"] == 1
    single = wilks.fit(formula, family, data={name: column[rows] for name, column in table.items()}, **options)
    for compute in (
        lambda fit: [fit.estimates["x"], fit.se["C(g)[T.3]"], fit.loglik],
        lambda fit: tuple(fit.interval("x")),
        lambda fit: [fit.test(["x", "C(g)[T.3]"], [0, 0]).statistic],
    ):
        actual = np.array(compute(grouped))
        assert actual[:, 1] == pytest.approx(compute(single), rel=1e-6)
        assert np.isnan(actual[:, 2]).all()
    np.testing.assert_allclose(grouped.predict().se[rows], single.predict().se, rtol=1e-6)
    frame = grouped.to_frame(method="wald").set_index(["group", "target"])
    assert frame.loc[(1, "C(g)[T.3]"), "upper"] == pytest.approx(single.interval("C(g)[T.3]", method="wald").upper)


@pytest.mark.parametrize(
    ("response", "family", "target", "options"),
    [
        ("count", "poisson", "mean()", {}),
        ("life", "weibull", "survival(1)", {}),
        ("value", "normal", "mean()", {}),
        ("count", "poisson", "mean()", {"cluster": "h"}),
    ],
)
def test_contrast_equals_the_dense_route(data, fit_densely, response, family, target, options):
    data = data | {"z": data["x"][::-1]}
    fits = [
        function(f"{response} ~ x + z + C(g)", family, data=data, **options) for function in (wilks.fit, fit_densely)
    ]
    cases = [({"x": 11}, {"x": 10}, "difference"), ({"x": 11, "z": 9, "g": 3}, {"x": 10, "z": 9, "g": 4}, "difference")]
    for arguments in cases + [({"x": 11}, {"x": 10}, "ratio")] * (family != "normal"):
        actual, expected = (fit.contrast(target, *arguments) for fit in fits)
        assert actual.method == expected.method
        assert tuple(actual) == pytest.approx(tuple(expected), rel=2e-4)
    assert "dense_solution" not in vars(fits[0].solution)


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("count ~ x + C(g)", "poisson", {"cluster": "h"}),
        ("count ~ x + C(h) + C(g)", "poisson", {"cluster": "g"}),
        ("count ~ x + C(g)", "poisson", {"cluster": "h", "estimator": "firth"}),
        ("value ~ x + C(g)", "normal", {"weights": "copies"}),
        ("life ~ x + C(g)", "weibull", {"cluster": "g", "event": "failed"}),
        ("grade ~ x + C(g)", "ordinal", {"cluster": "h"}),
        ("count ~ x + C(g)", "poisson", {"covariance": "sandwich", "counts": "copies"}),
    ],
)
def test_sandwich_equals_the_dense_route(data, fit_densely, formula, family, options):
    fit, dense = (function(formula, family, data=data, **options) for function in (wilks.fit, fit_densely))
    assert isinstance(fit.solution, DeferredMatrices)
    assert_same_estimates(fit, dense)
    for name in ("x", "C(g)[T.5]", fit.names[-1]):
        actual, expected = fit.interval(name), dense.interval(name)
        assert actual.method == "jackknife"
        assert tuple(actual) == pytest.approx(tuple(expected), rel=1e-3, abs=1e-4)
    np.testing.assert_allclose(fit.predict(target="cdf(2)").se, dense.predict(target="cdf(2)").se, rtol=1e-5)


@pytest.mark.parametrize(("response", "family"), [("value", "normal"), ("life", "gamma"), ("dispersed", "poisson")])
def test_anova_equals_the_dense_route(data, fit_densely, response, family):
    formula = f"{response} ~ x * C(site) + C(g)"
    actual, expected = (function(formula, family, data=data).anova() for function in (wilks.fit, fit_densely))
    for term, test in expected.items():
        assert (actual[term].method, actual[term].df) == (test.method, test.df)
        assert actual[term].statistic == pytest.approx(test.statistic, abs=1e-5)
        assert stats.norm.isf(actual[term].pvalue) == pytest.approx(stats.norm.isf(test.pvalue), abs=0.05)


def test_tests_and_clusters_need_no_dense_matrix():
    rng, level_count = np.random.default_rng(4), 5100
    g, (x, y) = np.arange(level_count).repeat(3), rng.normal(size=(2, 3 * level_count))
    table = {"y": y, "x": x, "g": g}
    smaller, larger = (wilks.fit(formula, "normal", data=table) for formula in ("y ~ x", "y ~ x + C(g)"))
    x_within, y_within = ((v.reshape(-1, 3) - v.reshape(-1, 3).mean(1, keepdims=True)) for v in (x, y))
    squares = (x_within**2).sum(1)
    residuals = y_within - x_within * (x_within * y_within).sum() / squares.sum()
    df = level_count - 1, 2 * level_count - 1
    ratio = len(y) * y.var() * (1 - np.corrcoef(x, y)[0, 1] ** 2) / (residuals**2).sum() - 1
    expected = stats.f.sf(ratio * df[1] / df[0], *df)
    assert larger.anova()["C(g)"].pvalue == pytest.approx(expected)
    assert wilks.lr_test(smaller, larger).pvalue == pytest.approx(expected)
    clustered = wilks.fit("y ~ x + C(g)", "normal", data=table, cluster="g")
    error = np.sqrt(((x_within * residuals).sum(1) ** 2).sum() * level_count / df[0]) / squares.sum()
    assert clustered.se["x"] == pytest.approx(error)
    assert np.diff(tuple(clustered.interval("x"))) == pytest.approx(2 * stats.norm.isf(0.025) * error, rel=2e-3)
    assert np.isnan(clustered.anova()["C(g)"].pvalue)


def test_large_file_with_a_wide_factor_is_fitted_sparsely(tmp_path, monkeypatch):
    monkeypatch.setattr("wilks.data.streams.sources.MAX_IN_MEMORY_ROWS", 10)
    g = np.arange(1000) % 250
    y = np.random.default_rng(0).poisson(20, 1000)
    np.savetxt(path := tmp_path / "rows.csv", np.c_[y, g], "%d", ",", header="y,g", comments="")
    with pytest.warns(wilks.WilksWarning, match="The factor g, with 250 levels, needs all rows"):
        fit = wilks.fit("y ~ C(g)", "poisson", data=path)
    assert isinstance(fit.solution, DeferredMatrices)
    assert fit.estimates["Intercept"] == pytest.approx(np.log(y[g == 0].mean()))


def test_inverse_link_stays_sparse(data, fit_densely):
    fit, dense = (f("life ~ x + C(g)", "gamma", link="inverse", data=data) for f in (wilks.fit, fit_densely))
    assert isinstance(fit.solution, DeferredMatrices)
    assert_same_estimates(fit, dense)


def test_fixed_coefficients_of_any_formula(data):
    table = data | {"z": data["x"][::-1]}
    fixed = wilks.fit("grade ~ x + z + C(g)", "ordinal", data=table, fixed={"x": 0.1})
    assert_same_estimates(fixed, wilks.fit("grade ~ z + C(g)", "ordinal", data=table, offset="0.1 * x"))
    for formula, family, name, larger, smaller in [
        ("grade ~ x + z", "categorical", "2~z", {}, {"2": "~ x"}),
        ("value ~ x", "normal", "sigma~z", {"sigma": "~ x + z"}, {"sigma": "~ x"}),
    ]:
        fixed = wilks.fit(formula, family, data=table, predictors=larger, fixed={name: 0})
        assert fixed.to_dict(method="wald")["fixed"] == {name: 0}
        assert_same_estimates(fixed, wilks.fit(formula, family, data=table, predictors=smaller))


def test_collinear_column_is_named(data):
    with pytest.raises(wilks.NotIdentifiableError, match=r"size is a linear combination .* levels of C\(g\)"):
        wilks.fit("count ~ x + size + C(g)", "poisson", data=data | {"size": np.sqrt(data["g"])})


def test_factors_past_their_limits_are_refused():
    rows = np.arange(100_001)
    data = {"y": rows % 3, "g": rows, "first": rows % 7000, "second": rows % 6001}
    with pytest.raises(wilks.DataError, match="100,001 levels; the limit is 100,000"):
        wilks.fit("y ~ C(g)", "poisson", data=data)
    with pytest.raises(wilks.DataError, match=r"6,000 of them for C\(second\); the limit is 5,000"):
        wilks.fit("y ~ C(first) + C(second)", "poisson", data=data)
