"""Replicates have the fit's sampling design, and do not depend on where they are drawn."""

import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import wilks
from wilks.data.dataset import TRUNCATION_LOWER
from wilks.estimation.generating_model import GeneratingModel


def draw_replicates(fit, count=2000, **options):
    with np.errstate(all="ignore"):
        return (
            GeneratingModel.from_solution(fit.solution, 0)
            .build_simulator(**options)
            .draw_replicates(count, np.random.default_rng(1))
        )


def draw_censoring_bounds(fit, count=2000):
    return (end.reshape(count, -1) for end in draw_replicates(fit, count, allow_frequency_table=False).censoring_bounds)


def generate_lifetimes(n=40):
    return np.random.default_rng(0).weibull(2, n)


def test_merged_replicates_have_the_rows_of_unmerged_ones():
    lifetimes = generate_lifetimes()
    fit = wilks.fit(wilks.between(np.floor(4 * lifetimes) / 4, np.ceil(4 * lifetimes) / 4), "weibull")
    merged, unmerged = (draw_replicates(fit, 5, allow_frequency_table=is_merged) for is_merged in (True, False))
    assert merged.row_count < unmerged.row_count / 3
    for actual, expected in zip(merged.censoring_bounds, unmerged.censoring_bounds, strict=True):
        rows = np.repeat(actual, merged.weights.astype(int))
        assert np.array_equal(np.sort(rows.reshape(5, -1)), np.sort(expected.reshape(5, -1)))


def test_counts_are_drawn_as_rows():
    fit = wilks.fit([1.0, 2.0, 4.0], "gamma", counts=[5, 1, 4])
    dataset = draw_replicates(fit)
    assert (dataset.group_sizes == 10).all()
    assert stats.kstest(dataset.columns["x"], fit.distribution.cdf).pvalue > 0.001


def test_many_counts_are_drawn_as_a_frequency_table():
    fit = wilks.fit([0, 1, 2, 3], "poisson", counts=[4 * 10**8, 3 * 10**8, 2 * 10**8, 10**8])
    dataset = draw_replicates(fit)
    assert (dataset.n == 10**9).all()
    totals = dataset.reduce_by_group(np.add, dataset.columns["x"] * dataset.weights)
    assert stats.kstest(totals, stats.norm(1e9, 1e9**0.5).cdf).pvalue > 0.001


def test_each_row_keeps_its_trials_and_covariates():
    data = {"x": [-1.0, 0.0, 1.0, 2.0], "y": [1, 9, 30, 4], "n": [10, 20, 40, 5]}
    fit = wilks.fit("y ~ x", "binomial", data=data, trials="n")
    distribution = stats.binom(
        data["n"], stats.logistic.cdf(fit.estimates["Intercept"] + fit.estimates["x"] * np.array(data["x"]))
    )
    x, _ = draw_censoring_bounds(fit)
    assert (np.abs(x.mean(0) - distribution.mean()) < 4 * distribution.std() / 2000**0.5).all()


@pytest.mark.parametrize("entry", [0.5, 1000.0])
def test_truncated_draws_follow_the_conditional_distribution_in_the_far_tail(entry):
    fit = wilks.fit(entry + np.array([0.2, 0.5, 1.1, 2.2]), "exponential", truncate=(entry, None))
    dataset = draw_replicates(fit)
    assert (dataset.columns[TRUNCATION_LOWER] == entry).all()
    assert stats.kstest(dataset.columns["x"], stats.expon(entry, 1.0).cdf).pvalue > 0.001


def test_zero_truncated_counts_have_no_zeros():
    fit = wilks.fit([1, 1, 1, 2, 3], "poisson", truncate=(0, None))
    x, rate = draw_replicates(fit).columns["x"], fit.estimates["rate"]
    assert x.min() == 1
    assert np.mean(x == 1) == approx(rate / np.expm1(rate), abs=4 * 0.5 / len(x) ** 0.5)


def test_type_one_censoring_is_preserved():
    x = generate_lifetimes()
    fit = wilks.fit(np.minimum(x, 0.9), "weibull", event=x <= 0.9)
    lower, upper = draw_censoring_bounds(fit)
    assert (lower[np.isinf(upper)] == 0.9).all()
    assert lower.max() == 0.9
    assert np.isinf(upper).mean() == approx(fit.distribution.sf(0.9), abs=4 * 0.5 / upper.size**0.5)


def test_type_two_censoring_is_preserved():
    x = np.sort(generate_lifetimes())
    lower, upper = draw_censoring_bounds(wilks.fit(np.minimum(x, x[14]), "weibull", event=x <= x[14]))
    assert (np.isfinite(upper).sum(1) == 15).all()
    assert (np.where(np.isfinite(upper), lower, 0).max(1) == lower.max(1)).all()


def test_censoring_times_follow_the_conditional_kaplan_meier_estimate():
    # Censored at 2 with 3 at risk and at 4 with 1, so a row that failed at 1 is censored at 2 with probability 1/3.
    fit = wilks.fit([1.0, 2.0, 3.0, 4.0], "exponential", event=[1, 0, 1, 0])
    lower, upper = draw_censoring_bounds(fit, 20_000)
    censoring_times = np.where(np.isinf(upper), lower, np.nan)
    at_two, at_four = fit.distribution.sf([2, 4])
    assert (censoring_times == 2).mean(0) == approx([at_two / 3, at_two, 0, 0], abs=0.015)
    assert (censoring_times == 4).mean(0) == approx([2 * at_four / 3, 0, at_four, at_four], abs=0.015)


def test_detection_limit_is_preserved():
    x = generate_lifetimes()
    lower, upper = draw_censoring_bounds(
        wilks.fit(wilks.between(np.where(x > 0.5, x, 0), np.maximum(x, 0.5)), "weibull")
    )
    assert upper.min() == 0.5
    assert ((lower == upper) == (upper > 0.5)).all()


@pytest.mark.parametrize("inspection_times", [[0.3, 0.5, 0.6, 1.0, 1.3], [0.25, 0.5, 0.75, 1.0, 1.25]])
def test_inspection_schedule_is_preserved(inspection_times):
    interval_index, grid = (
        np.searchsorted(inspection_times, generate_lifetimes(200)),
        np.array([-np.inf, *inspection_times, np.inf]),
    )
    fit = wilks.fit(wilks.between(grid[interval_index], grid[interval_index + 1]), "weibull")
    lower, upper = draw_censoring_bounds(fit, 200)
    fractions = [np.mean((lower == a) & (upper == b)) for a, b in pairwise(grid)]
    assert fractions == approx(np.diff(fit.distribution.cdf(grid)), abs=4 * 0.5 / lower.size**0.5)


def test_current_status_inspection_times_are_preserved():
    inspection_times = np.linspace(0.2, 1.6, 40)
    failed = generate_lifetimes() <= inspection_times
    lower, upper = draw_censoring_bounds(
        wilks.fit(
            wilks.between(np.where(failed, 0, inspection_times), np.where(failed, inspection_times, np.inf)), "weibull"
        )
    )
    assert (np.where(np.isinf(upper), lower, upper) == inspection_times).all()


def test_subsample_contains_enough_events():
    x = generate_lifetimes(50_000)
    assert draw_replicates(wilks.fit(x, "weibull"), 2, allow_subsample=True).group_sizes[0] == 1000
    rare = draw_replicates(wilks.fit(np.minimum(x, 0.15), "weibull", event=x <= 0.15), 2, allow_subsample=True)
    assert rare.group_sizes[0] < 50_000
    assert np.isfinite(rare.censoring_bounds[1]).sum() > 2 * 200


def run_studies():
    fit = wilks.fit(generate_lifetimes(), "gamma")
    return [
        wilks.coverage("weibull", {"shape": 2, "scale": 1}, 100, "shape", "profile", replicates=6000, rng=3).to_dict(),
        tuple(fit.interval("shape", method="bootstrap", replicates=7999)),
        fit.goodness_of_fit(replicates=7999).to_dict(),
    ]


def test_results_do_not_depend_on_the_worker_count():
    distributed = pytest.importorskip("distributed")
    expected = run_studies()
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        with wilks.on_cluster(), distributed.get_task_stream() as tasks:
            assert run_studies() == expected
        assert len({task["worker"] for task in tasks.data}) == 2
        client.retire_workers(n=1, close_workers=True)
        with wilks.on_cluster(client):
            assert run_studies() == expected


def test_dask_is_imported_only_on_request():
    code = "import sys, wilks; wilks.fit([1, 2, 4], 'weibull').goodness_of_fit(); assert 'dask' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_on_cluster_takes_only_a_client():
    with pytest.raises(wilks.DataError, match="Client"), wilks.on_cluster("fast"):
        pass
