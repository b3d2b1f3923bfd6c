"""Plotted values, compared with formulas and SciPy."""

import io
from itertools import pairwise

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import wilks
from wilks.inference import contours
from wilks.output.plots import bands, plot_coverage
from wilks.output.plots.kinds import PLOT_KINDS, build_plot

RNG = np.random.default_rng(1)
LIFETIMES, LOAD = 80 * RNG.weibull(1.7, 40), RNG.uniform(1, 5, 40)
NORMAL = RNG.normal(10, 2, 25)


def create_axes():
    return Figure(layout="constrained").add_subplot()


def get_marks(plot, style):
    return [mark for mark in plot.marks if mark.style == style]


def get_mark(plot, style):
    return get_marks(plot, style)[0]


def get_line_data(ax, index):
    return ax.lines[index].get_xydata().T


GENERAL_KINDS = [kind for kind in PLOT_KINDS if kind not in ("threshold", "effects", "forest")]
"""The others need a threshold or random effects, and are tested with those models."""


@pytest.mark.parametrize("kind", GENERAL_KINDS)
def test_each_kind_draws_on_given_axes(kind):
    ax, settings = create_axes(), dict(matplotlib.rcParams)
    assert wilks.fit(np.minimum(LIFETIMES, 100), "weibull", event=LIFETIMES < 100).plot(kind, ax=ax) is ax
    assert any(np.isfinite(line.get_xydata()).any() for line in ax.lines)
    assert dict(matplotlib.rcParams) == settings
    ax.figure.savefig(io.BytesIO(), format="png", dpi=30)


def test_interpolated_band_matches_exact_limits():
    band = get_mark(build_plot(wilks.fit(LIFETIMES, "exponential"), "survival", level=0.9), "band")
    for limit, tail in ((band.y, 0.95), (band.extent, 0.05)):
        assert limit == pytest.approx(np.exp(-band.x * stats.gamma(40).ppf(tail) / LIFETIMES.sum()), abs=2e-3)


def test_cdf_band_with_estimated_endpoint_matches_intervals():
    fit = wilks.fit(stats.genextreme(-0.1).ppf((np.arange(60) + 0.5) / 60), "gev")
    band = get_mark(build_plot(fit, "cdf"), "band")
    for x in (-0.5, 1.0, 3.0):
        limits = [np.interp(x, band.x, side) for side in (band.y, band.extent)]
        assert limits == pytest.approx(list(fit.interval(f"cdf({x})")), abs=3e-3)


def test_weighted_histogram_and_density():
    counts = RNG.integers(1, 9, 25)
    plot, repeated = build_plot(wilks.fit(NORMAL, "normal", counts=counts), "fit"), np.repeat(NORMAL, counts)
    bars, curve = get_mark(plot, "bars"), get_mark(plot, "curve")
    assert bars.y @ bars.extent == pytest.approx(1)
    edges = np.append(bars.x - bars.extent / 2, bars.x[-1] + bars.extent[-1] / 2) + np.r_[-1e-9, 0 * bars.x[1:], 1e-9]
    assert bars.y == pytest.approx(np.histogram(repeated, edges, density=True)[0], rel=1e-6)
    assert curve.y == pytest.approx(stats.norm.pdf(curve.x, repeated.mean(), repeated.std()))


def test_truncated_counts_are_conditional_on_truncation():
    fit = wilks.fit([1, 2, 3, 4], "poisson", counts=[50, 30, 15, 5], truncate=(0, None))
    plot, distribution = build_plot(fit, "fit"), stats.poisson(fit.estimates["rate"])
    assert get_mark(plot, "bars").y[:4] == pytest.approx([0.5, 0.3, 0.15, 0.05])
    dots = get_mark(plot, "dots")
    assert dots.y == pytest.approx(distribution.pmf(dots.x) / distribution.sf(0))
    assert "> 0" in plot.title


def test_qq_envelope_matches_order_statistics():
    plot = build_plot(wilks.fit(NORMAL, "normal"), "qq")
    distribution, rank = stats.norm(NORMAL.mean(), NORMAL.std()), np.arange(1, 26)
    assert get_mark(plot, "points").x == pytest.approx(distribution.ppf((rank - 0.5) / 25))
    assert get_mark(plot, "points").y == pytest.approx(np.sort(NORMAL))
    assert get_mark(plot, "band").extent == pytest.approx(distribution.ppf(stats.beta(rank, 26 - rank).ppf(0.975)))


@pytest.mark.parametrize("family", ["weibull", "lognormal", "gumbel", "normal", "loglogistic"])
def test_family_is_linear_on_its_probability_paper(family):
    ax = wilks.fit(LIFETIMES, family).plot("probability", ax=create_axes(), band=False)
    x, y = ax.transData.transform(ax.lines[1].get_xydata()).T
    assert np.corrcoef(x, y)[0, 1] == pytest.approx(1, abs=1e-7)


def test_return_levels_match_scipy():
    fit = wilks.fit(LIFETIMES, "gumbel")
    curve = get_mark(build_plot(fit, "return_level", longest=500), "curve")
    assert curve.x[-1] == pytest.approx(500)
    assert curve.y == pytest.approx(stats.gumbel_r(*stats.gumbel_r.fit(LIFETIMES)).isf(1 / curve.x), rel=1e-5)


def test_profile_of_normal_mean():
    plot = build_plot(wilks.fit(NORMAL, "normal"), "profile", target="mu")
    curve, parabola = get_mark(plot, "curve"), get_mark(plot, "dashed")
    assert curve.y == pytest.approx(-12.5 * np.log1p((curve.x - NORMAL.mean()) ** 2 / NORMAL.var()), abs=1e-3)
    assert parabola.y == pytest.approx(-12.5 * (parabola.x - NORMAL.mean()) ** 2 / NORMAL.var(), abs=1e-5)


def test_profile_at_boundary():
    curve = get_mark(build_plot(wilks.fit([0] * 12, "bernoulli"), "profile"), "curve")
    assert curve.y == pytest.approx(12 * np.log1p(-curve.x), abs=0.02)


def test_region_that_exhausts_its_budget_is_labeled_incomplete(monkeypatch):
    monkeypatch.setattr(contours, "_MAX_OPERATION_COUNT", 3e7)
    values = stats.lognorm(0.8, 3).ppf(np.linspace(0.05, 0.95, 10))
    assert get_mark(build_plot(wilks.fit(values, "lognormal3"), "region"), "curve").label == "95% region (incomplete)"


def test_region_boundary_is_likelihood_contour():
    fit, cutoff = wilks.fit(LIFETIMES[:10], "gamma"), stats.chi2(2).ppf(0.95) / 2
    boundary = get_mark(build_plot(fit, "region"), "curve")
    loglik = stats.gamma.logpdf(LIFETIMES[:10, None], boundary.x, scale=1 / boundary.y).sum(0)
    assert loglik == pytest.approx(fit.loglik - cutoff, abs=0.01)


@pytest.mark.parametrize("shift", [0, 2000])
def test_region_profiles_out_nuisance_parameters(shift):
    fit = wilks.fit("t ~ load", "normal", data={"t": LIFETIMES, "load": LOAD + shift})
    boundary = get_mark(build_plot(fit, "region", target=("Intercept", "load"), level=0.9), "curve")
    squares = ((LIFETIMES[:, None] - boundary.x - boundary.y * (LOAD[:, None] + shift)) ** 2).sum(0)
    min_squares = np.polyfit(LOAD, LIFETIMES, 1, full=True)[1][0]
    assert 40 * np.log(squares / min_squares) == pytest.approx(stats.chi2(2).ppf(0.9), abs=0.02)


def test_intervals_by_method():
    plot = build_plot(wilks.fit(10, "binomial", trials=100), "intervals", methods=["exact", "score"])
    reference, spans = stats.binomtest(10, 100), get_mark(plot, "spans")
    assert [text for _, text in plot.y.ticks] == ["exact", "score"]
    assert (
        pytest.approx(np.array([reference.proportion_ci(method=m) for m in ("exact", "wilson")]))
        == np.array([spans.x, spans.extent]).T
    )


def test_many_groups_are_ranked_with_correct_labels():
    x = np.random.default_rng(2).normal(size=(500, 6))
    plot = build_plot(wilks.fit(x, "normal", axis=1), "intervals", target="mu")
    points = get_mark(plot, "points")
    assert (np.diff(points.x) > 0).all()
    assert [points.x[int(row)] for row, _ in plot.y.ticks] == pytest.approx([x[int(g)].mean() for _, g in plot.y.ticks])
    assert "of 500 groups" in plot.title


def test_regression_is_plotted_against_its_covariate():
    fit = wilks.fit("t ~ log(load)", "normal", data={"t": LIFETIMES, "load": LOAD})
    plot, coefficients = build_plot(fit, "fit"), np.polyfit(np.log(LOAD), LIFETIMES, 1)
    assert (plot.x.label, plot.y.label) == ("load", "t")
    assert get_mark(plot, "points").x == pytest.approx(LOAD)
    assert get_mark(plot, "curve").y == pytest.approx(np.polyval(coefficients, np.log(get_mark(plot, "curve").x)))
    errors = LIFETIMES - np.polyval(coefficients, np.log(LOAD))
    assert get_mark(build_plot(fit, "residuals"), "points").y == pytest.approx(errors / errors.std())
    conditional = get_mark(build_plot(fit, "cdf", at={"load": 1.0}), "curve")
    assert conditional.y == pytest.approx(stats.norm.cdf(conditional.x, coefficients[1], errors.std()))


def test_large_sample_is_thinned_but_keeps_extremes():
    x = np.random.default_rng(3).normal(size=200_000)
    fit = wilks.fit(x, "normal")
    for kind in ("qq", "cdf", "residuals"):
        assert max(np.size(mark.x) for mark in build_plot(fit, kind).marks) < 4000
    assert get_mark(build_plot(fit, "qq"), "points").y[[0, 1, -1]] == pytest.approx(np.sort(x)[[0, 1, -1]])


def test_angles_are_wrapped_around_mean():
    angles = np.random.default_rng(4).vonmises(3, 2, 50)
    mean = stats.circmean(angles, np.pi, -np.pi)
    expected = np.sort(mean + np.angle(np.exp(1j * (angles - mean))))
    assert get_mark(build_plot(wilks.fit(angles, "von_mises"), "qq"), "points").y == pytest.approx(expected)


def test_band_falls_back_to_wald_when_budget_is_exhausted(monkeypatch):
    monkeypatch.setattr(bands, "_MAX_OPERATION_COUNT", 10)
    fit = wilks.fit(NORMAL, "logistic", event=NORMAL < 12)
    band = get_mark(build_plot(fit, "survival"), "band")
    # The logit of this survival function is (loc - x) / scale.
    loc, scale = fit.estimates.values()
    gradient = np.array([1 / scale + 0 * band.x, (band.x - loc) / scale**2])
    half_width = stats.norm.ppf(0.975) * np.sqrt((gradient * (fit.cov @ gradient)).sum(0))
    assert band.extent == pytest.approx(stats.logistic.cdf((loc - band.x) / scale + half_width), abs=3e-3)


def test_labels_are_not_parsed_as_mathtext():
    names = ["$\\nonsense{$", "_hidden", "a\\$b$c$", "\x1b[1m"]
    fit = wilks.fit("$^$", "weibull", data={"$^$": LIFETIMES, "g": names * 10}, by="g")
    for kind in ("survival", "intervals"):
        ax, file = fit.plot(kind, ax=create_axes()), io.StringIO()
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            ax.figure.savefig(file, format="svg")
        assert all(f">{name}</text>" in file.getvalue() for name in [*names[:3], r"\x1b[1m"])


def test_two_fits_share_axes_and_legend():
    ax = wilks.fit(LIFETIMES, "weibull").plot("cdf", ax=create_axes(), label="Weibull")
    wilks.fit(LIFETIMES, "gamma").plot("cdf", ax=ax, color="red", label="gamma", band=False)
    assert [text.get_text() for text in ax.get_legend().texts] == ["data", "Weibull", "95% band", "gamma"]
    assert ax.lines[-1].get_color() == "red"


def test_invalid_options_raise():
    fit, grouped = wilks.fit(LIFETIMES, "weibull"), wilks.fit(LIFETIMES, "weibull", by=["a", "b"] * 20)
    for fitted, options, message in (
        (fit, {"kind": "q-q"}, "Did you mean 'qq'"),
        (fit, {"kind": "profile", "taget": "shape"}, "Did you mean 'target'"),
        (fit, {"level": 95}, "between 0 and 1"),
        (fit, {"group": "a"}, "has no groups"),
        (fit, {"kind": "region", "target": ("shape", "2 * shape")}, "collinear"),
        (grouped, {"group": "c"}, "Unknown group"),
        (wilks.fit(LIFETIMES, "weibull", weights=LOAD), {"kind": "profile"}, "sandwich"),
    ):
        with pytest.raises(wilks.WilksError, match=message):
            fitted.plot(**options)


def test_posterior_and_normal_limit():
    ax = wilks.fit(10, "binomial", trials=100).posterior("beta(1, 1)").plot("p", ax=create_axes())
    (grid, density), (x, limit) = get_line_data(ax, 0), get_line_data(ax, 1)
    assert density == pytest.approx(stats.beta(11, 91).pdf(grid), rel=0.01, abs=0.01)
    assert limit == pytest.approx(stats.norm.pdf(x, 0.1, 0.03), rel=1e-4)


def test_sampling_distribution_and_likelihood_curves():
    distribution = wilks.sampling_distribution("exponential", {"rate": 2.0}, 8, "rate")
    ax = distribution.plot(ax=create_axes(), samples=500)
    (x, exact), (grid, limit) = get_line_data(ax, 0), get_line_data(ax, 1)
    assert exact == pytest.approx(stats.invgamma(8, scale=16).pdf(x), abs=1e-3)
    assert limit == pytest.approx(stats.norm.pdf(grid, 2, 2 / 8**0.5))
    ax = distribution.plot("likelihoods", samples=3, ax=create_axes())
    (rate, loglik), maximizer = get_line_data(ax, 0), get_line_data(ax, 3)[0, 0]
    assert loglik == pytest.approx(np.maximum(8 * (np.log(rate / maximizer) - rate / maximizer + 1), -100), abs=1e-4)


def test_coverage_against_parameter():
    p, k = np.array([0.1, 0.3, 0.5]), np.arange(1, 100)[:, None]
    study = wilks.coverage("bernoulli", {"p": p}, 100, "p", method="wald")
    is_covered = np.abs(k / 100 - p) <= stats.norm.ppf(0.975) * np.sqrt(k * (100 - k) / 100**3)
    assert get_line_data(study.plot(ax=create_axes()), 0) == pytest.approx(
        np.array([p, (stats.binom.pmf(k, 100, p) * is_covered).sum(0)])
    )
    assert get_line_data(plot_coverage([study], create_axes(), tails=True), 1)[1] == pytest.approx(study.below)


@pytest.mark.parametrize("kind", ["cdf", "survival"])
def test_censored_empirical_cdf_ends_at_last_observation(kind):
    values, event = [1, 2, 3, 4, 5, 6, 7, 8.0], [1, 0, 1, 1, 0, 1, 1, 1]
    for last_event in (0, 1):
        fit = wilks.fit(values, "weibull", event=[*event[:-1], last_event])
        steps = get_mark(build_plot(fit, kind, band=False), "steps")
        survival = 0 if last_event else 7 / 8 * 5 / 6 * 4 / 5 * 2 / 3 * 1 / 2
        assert (steps.x[-1], steps.y[-1]) == pytest.approx((8, 1 - survival if kind == "cdf" else survival))


@pytest.mark.parametrize("last_event", [0, 1])
def test_empirical_cdf_stays_flat_where_axis_omits_outlier(last_event):
    fit = wilks.fit([*range(1, 10), 1e5], "lognormal", event=[*[1] * 9, last_event])
    steps = get_mark(build_plot(fit, "cdf", band=False), "steps")
    assert 9 < steps.x[-1] < 1e5
    assert steps.y.max() == pytest.approx(0.9)


@pytest.mark.parametrize("shape", [-0.5, -0.2, 0.3])
def test_gev_density_band_is_bounded_near_endpoint(shape):
    plot = build_plot(wilks.fit(stats.genextreme(shape).ppf((np.arange(30) + 0.5) / 30), "gev"), "density")
    band, curve = get_mark(plot, "band"), get_mark(plot, "curve")
    assert ((band.y <= curve.y) & (curve.y <= band.extent)).all()
    assert band.extent.max() < 2 * curve.y.max()
    assert max(band.extent[0], band.extent[-1]) < 0.75 * curve.y.max()


def test_density_band_matches_delta_method_in_large_sample():
    x = np.random.default_rng(5).normal(size=20_000)
    band = get_mark(build_plot(wilks.fit(x, "normal"), "density"), "band")
    z = (band.x - x.mean()) / x.std()
    se = stats.norm.pdf(band.x, x.mean(), x.std()) * np.sqrt((z**2 + (z**2 - 1) ** 2 / 2) / len(x))
    assert (band.extent - band.y) / 2 == pytest.approx(stats.norm.ppf(0.975) * se, rel=0.02)


def test_return_level_plot_marks_censoring_bounds():
    limit = np.quantile(LIFETIMES, 0.75)
    fit = wilks.fit(np.minimum(LIFETIMES, limit), "gumbel", event=limit > LIFETIMES)
    plot = build_plot(fit, "return_level", band=False)
    censored = get_mark(plot, "^")
    assert (censored.label, *censored.x, *censored.y) == ("10 right-censored", pytest.approx(4), limit)
    assert len(get_mark(plot, "points").x) == 30


def test_residual_plot_draws_censored_rows_at_their_bounds():
    lower, upper = [np.nan, 9, 12, *NORMAL], [8, 11, np.inf, *NORMAL]
    fit = wilks.fit(wilks.between(lower, upper), "normal")
    plot, (mu, sigma) = build_plot(fit, "residuals"), fit.estimates.values()
    interval = get_mark(plot, "ranges")
    bounds = np.r_[get_mark(plot, "v").y, interval.y, interval.extent, get_mark(plot, "^").y]
    assert bounds == pytest.approx((np.array([8, 9, 11, 12]) - mu) / sigma)
    assert len(get_mark(plot, "points").x) == len(NORMAL)


@pytest.mark.parametrize(
    ("term", "scale"),
    [("log10(dose)", "log"), ("sqrt(dose)", "linear"), ("log(dose + 1)", "linear"), ("bs(dose, df=3)", "linear")],
)
def test_dose_response_plot_follows_transformed_covariate(term, scale):
    table = {"dose": np.array([0.1, 0.3, 1, 3, 10, 30, 100]), "deaths": [1, 2, 5, 9, 14, 17, 19]}
    fit = wilks.fit(f"deaths ~ {term}", "binomial", data=table, trials=20)
    plot = build_plot(fit, "fit", band=False)
    curve = get_mark(plot, "curve")
    assert (plot.x.label, plot.x.scale) == ("dose", scale)
    assert get_mark(plot, "points").x == pytest.approx(table["dose"], rel=1e-5)
    to_axis = np.log if scale == "log" else np.asarray
    fitted = np.interp(to_axis(table["dose"]), to_axis(curve.x), curve.y)
    assert fitted == pytest.approx(fit.predict().value / 20, abs=0.005)


def test_noninvertible_covariate_is_replaced_by_fitted_values():
    fit = wilks.fit("y ~ I(x**2)", "normal", data={"y": LIFETIMES, "x": LOAD - 3})
    assert build_plot(fit, "fit").x.label == "fitted median"


@pytest.mark.parametrize("bins", [1, 7, [0, 10, 30, 60, 300]])
def test_bins_match_numpy(bins):
    values = np.ceil(LIFETIMES / 10) * 10
    bars = get_mark(build_plot(wilks.fit(values, "weibull"), "fit", bins=bins, band=False), "bars")
    heights, edges = np.histogram(values, bins, density=True)
    assert np.array([bars.y, bars.extent]) == pytest.approx(np.array([heights, np.diff(edges)]))


def test_log_histogram_shows_density_of_logarithm():
    plot = build_plot(wilks.fit(LIFETIMES, "lognormal"), "density", bins=8, xscale="log")
    curve, logs = get_mark(plot, "curve"), np.log10(LIFETIMES)
    assert get_mark(plot, "bars").y == pytest.approx(np.histogram(logs, 8, density=True)[0])
    assert curve.y == pytest.approx(stats.norm.pdf(np.log10(curve.x), logs.mean(), logs.std()))


@pytest.mark.parametrize("kind", GENERAL_KINDS)
def test_each_kind_takes_log_axis(kind):
    ax = wilks.fit(LIFETIMES, "weibull").plot(kind, ax=create_axes(), xscale="log")
    assert ax.get_xscale() == "log"
    assert 1e-3 < ax.get_xlim()[0] < ax.get_xlim()[1] < 1e4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bins": 0}, "bins must be"),
        ({"bins": [3, 1]}, "bins must be"),
        ({"bins": "auto"}, "bins must be"),
        ({"xscale": "logg"}, "Unknown xscale"),
        ({"xscale": "log"}, "needs positive values"),
        ({"kind": "qq", "yscale": "log"}, "needs positive values"),
        ({"kind": "intervals", "yscale": "log"}, "lists categories"),
        ({"kind": "intervals", "reference": "zero"}, "reference must be"),
    ],
)
def test_invalid_bins_and_scales_raise(options, message):
    with pytest.raises(wilks.DataError, match=message):
        wilks.fit(NORMAL - 10, "normal").plot(**options)


def test_interval_plot_reference_line():
    regression = wilks.fit("t ~ load", "weibull", data={"t": LIFETIMES, "load": LOAD})
    grouped, means = wilks.fit(NORMAL.reshape(5, 5), "normal", axis=1), NORMAL.reshape(5, 5).mean(1)
    for fit, options, expected in (
        (regression, {"method": "wald"}, 0),
        (regression, {"method": "wald", "target": "exp(load)"}, 1),
        (grouped, {}, np.median(means)),
        (grouped, {"reference": 12.5}, 12.5),
    ):
        assert [guide.x for guide in get_marks(build_plot(fit, "intervals", **options), "guide")] == [
            pytest.approx(expected)
        ]


@pytest.mark.parametrize("group_count", [4, 40])
def test_interval_plot_labels_do_not_overlap(group_count):
    names = [f"Northern regional treatment plant, line {index:02}" for index in range(group_count)]
    ax = Figure((6, 3), layout="constrained").add_subplot()
    wilks.fit(np.resize(NORMAL, 3 * group_count), "normal", by=np.repeat(names, 3)).plot("intervals", ax=ax)
    ax.figure.draw_without_rendering()
    labels = ax.get_yticklabels()
    assert len({label.get_text() for label in labels}) == len(labels) >= min(group_count, 20)
    assert not any(first.get_window_extent().overlaps(second.get_window_extent()) for first, second in pairwise(labels))


@pytest.mark.parametrize(
    ("first", "family", "expected_mass", "label"),
    [
        ("<1", "lognormal", 0.5, "value"),
        ("<1", "normal", 0, "value (50% of the data lie beyond the plot)"),
        ("0", wilks.zero_inflated("gamma"), 0, "value (50% of the data are 0)"),
    ],
)
def test_histogram_keeps_censored_and_point_masses_out_of_other_bins(first, family, expected_mass, label):
    fit = wilks.fit([first] * 4 + ["1.2", "1.7", "2.4", "2.9"], family)
    plot = build_plot(fit, "density", bins=[0, 1, 2, 3], band=False)
    assert get_mark(plot, "bars").y == pytest.approx([expected_mass, 0.25, 0.25], abs=1e-9)
    assert plot.x.label == label


def test_regression_on_levels_shows_the_probability_of_each():
    data = {"x": [0] * 4 + [1] * 4, "y": list("aabcabcc")}
    plot = build_plot(wilks.fit("y ~ x", "categorical", data=data), "fit", band=False)
    curves = {mark.label: mark.y[[0, -1]].tolist() for mark in plot.marks if mark.style == "curve"}
    assert curves == {
        "a": pytest.approx([0.5, 0.25]),
        "b": pytest.approx([0.25, 0.25]),
        "c": pytest.approx([0.25, 0.5]),
    }
