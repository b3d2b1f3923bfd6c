"""The hazard plot, and the overlays of a regression by a covariate."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import wilks
from wilks.output.plots.kinds import build_plot


def get_marks(plot, style):
    return [mark for mark in plot.marks if mark.style == style]


def test_an_exponential_sample_has_a_constant_hazard():
    x = stats.expon(scale=4).ppf((np.arange(400) + 0.5) / 400)
    plot = build_plot(wilks.fit(x, "exponential"), "hazard")
    assert get_marks(plot, "curve")[0].y == approx(1 / x.mean())
    assert get_marks(plot, "steps")[0].y == approx(0.25, rel=0.05)


@pytest.mark.parametrize("kind", ["survival", "hazard"])
def test_the_curve_of_a_stratum_averages_over_its_rows(kind):
    rng = np.random.default_rng(0)
    data = {"arm": np.tile(["a", "b"], 30), "age": rng.normal(size=60), "t": rng.weibull(2, 60)}
    fit = wilks.fit("t ~ arm + age", "weibull", data=data, event=rng.random(60) < 0.8)
    curve, values = get_marks(build_plot(fit, kind, by="arm"), "curve")[0], fit.estimates
    scales = np.exp(values["Intercept"] + values["age"] * data["age"][::2, None])
    rows = stats.weibull_min(values["shape"], scale=scales)
    survival = rows.sf(curve.x).mean(0)
    assert curve.label == "arm = a"
    assert curve.y == approx(survival if kind == "survival" else rows.pdf(curve.x).mean(0) / survival)
