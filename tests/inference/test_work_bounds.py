"""The shortcuts that bound the work of costly intervals give the same results, or conservative ones."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import wilks
from wilks.inference import methods, path_tracer
from wilks.inference.curve_targets import build_curve_point
from wilks.inference.request import InferenceOptions
from wilks.numerics.roots import narrow_integer_brackets

RNG = np.random.default_rng(0)
TABLE = {"y": 3 * RNG.weibull(2, 25), "x": RNG.normal(size=25)}


@pytest.mark.parametrize(("response", "at"), [("y", None), ("y ~ x", {"x": 0.5})])
def test_points_of_a_curve_share_a_kernel_and_have_their_own_limits(response, at):
    fit, arguments = wilks.fit(response, "weibull", data=TABLE), (0.8, 2.0, 4.5)
    quantities = [build_curve_point(fit.solution.model, "cdf", argument, at) for argument in arguments]
    assert len({quantity.compile_target(fit.solution.model).expr for quantity in quantities}) == 1
    limits = methods.compute_limits(fit.solution, quantities, "profile", InferenceOptions(0.95)).values[..., 0]
    expected = [tuple(fit.interval(f"cdf({argument})", method="profile", at=at)) for argument in arguments]
    assert limits == approx(np.array(expected), rel=1e-5)


def test_path_that_exhausts_its_work_gives_a_conservative_limit(monkeypatch):
    fit = wilks.fit([1.2, 1.9, 2.3, 2.4, 3.1, 3.3, 4.0, 5.2, 9.5], "gev")
    expected = fit.interval("quantile(0.99)", method="profile")
    assert np.isfinite(expected.upper)
    monkeypatch.setattr(path_tracer, "_MIN_ITERATION_LIMIT", 1)
    monkeypatch.setattr(path_tracer, "_MAX_OPERATION_COUNT", 0)
    with pytest.warns(UserWarning, match="could not be followed"):
        assert fit.interval("quantile(0.99)", method="profile").upper == np.inf


def test_simultaneous_trials_find_thresholds_far_from_their_starts():
    distribution, levels, calls = stats.nbinom(0.05, 1e-9), np.array([0.1, 0.5, 0.9, 0.999]), []

    def reaches_level(x, indices):
        calls.append(len(x))
        return distribution.cdf(x) >= levels[indices]

    lower, upper = narrow_integer_brackets(reaches_level, -1.0, np.inf, np.array([1e12, 3.0, np.nan, 0.0]))
    solved = [0, 1, 3]
    assert upper[solved] == approx(distribution.ppf(levels[solved]), abs=1)
    assert (upper - lower).tolist() == [1, 1, np.inf, 1]
    assert len(calls) < 12
