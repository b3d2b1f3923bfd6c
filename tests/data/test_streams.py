"""Streamed files and Dask collections give the fit of the same rows in memory; so does any number of threads."""

import multiprocessing
import os
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from pytest import approx

import wilks
from wilks.data.streams import partitions, sources, stores, subsample
from wilks.families import catalog

ROW_COUNT = 12_000


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(5)
    load = np.linspace(1, 4, ROW_COUNT)  # Sorted, so that no chunk is like the reference_fit.
    supplier = np.where(load > 3.5, "zeta", rng.choice(["beta", "gamma"], ROW_COUNT))
    supplier[7000:7006] = "alpha"
    life = np.exp(3 - 0.4 * load) * rng.weibull(1.8, ROW_COUNT)
    table = pd.DataFrame(
        {
            "hours": np.minimum(life, 15),
            "failed": (life < 15) * 1,
            "load": load,
            "supplier": supplier,
            "site": rng.choice([2, 10, 33], ROW_COUNT),
            "faults": rng.poisson(load),
            "tried": rng.integers(20, 30, ROW_COUNT),
            "maximum": rng.gumbel(10, 2, ROW_COUNT),
            "weight": load**3 * rng.integers(0, 4, ROW_COUNT),
            "batch": pd.array(rng.integers(0, 300, ROW_COUNT), "Int64"),
            "crew": [f"crew {number}" for number in rng.integers(0, 40, ROW_COUNT)],
            "night": rng.random(ROW_COUNT) < 0.3,
        }
    )
    table.loc[[5, 9000], "hours"] = np.nan
    table.loc[7, "batch"] = None
    return table


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(sources, "MAX_IN_MEMORY_ROWS", 1000)
    monkeypatch.setattr(partitions, "CHUNK_ELEMENT_COUNT", 8000)
    monkeypatch.setattr(subsample, "_SUBSAMPLE_SIZE", 600)


FITS = {
    "plain": ("hours", "weibull", {}),
    "exponential family": ("hours", "gamma", {}),
    "censored groups": ("hours", "weibull", {"event": "failed", "by": "supplier"}),
    "censored totals": ("hours", "exponential", {"event": "failed", "by": "site", "counts": "faults"}),
    "exact": ("faults", "binomial", {"trials": "tried"}),
    "parameter-dependent support": ("maximum", "gev", {}),
    "discontinuous endpoint": ("maximum", "pareto", {}),
    "regression": ("hours ~ scale(load) + supplier + C(site)", "weibull", {"event": "failed"}),
    "polynomial": ("faults ~ poly(load, 3) + poly(center(maximum), 2)", "poisson", {"offset": "log(tried)"}),
    "codings": ("maximum ~ night + C(site, contr.sum) + load:site", "normal", {}),
    "sandwich": ("faults", "poisson", {"covariance": "sandwich", "counts": "tried", "by": "supplier"}),
    "weights": ("hours", "weibull", {"weights": "weight", "event": "failed", "by": "supplier"}),
    "clusters in groups": ("maximum", "gumbel", {"cluster": "batch", "by": "site"}),
    "weighted clusters": ("faults ~ load", "poisson", {"cluster": "crew", "weights": "weight"}),
    "moments": ("hours", "weibull", {"estimator": "moments", "by": "supplier", "weights": "weight"}),
    "clustered moments": ("maximum", "gev", {"estimator": "moments", "cluster": "batch"}),
    "firth": ("failed ~ load + supplier", "bernoulli", {"estimator": "firth"}),
}


def assert_same_fit(fit, expected, intervals=True):
    assert fit.solution.model.dataset.chunks is not None
    assert fit.names == expected.names
    for field in ("n", "dropped", "groups", "status"):
        assert np.array_equal(getattr(fit, field), getattr(expected, field))
    assert fit.loglik == approx(expected.loglik, abs=1e-5)
    for name, se in expected.se.items():
        assert np.all(np.abs(fit.estimates[name] - expected.estimates[name]) <= 1e-4 * np.nan_to_num(se))
        assert fit.se[name] == approx(se, rel=1e-4, nan_ok=True)
    if intervals:
        name = fit.names[0]
        for method in ("auto", "wald") if fit.solution.specification.estimator == "moments" else ("auto",):
            actual, reference = (each.interval(name, method=method) for each in (fit, expected))
            # Two bootstraps resample different subsamples. Their limits differ by a Monte Carlo error of 0.085 se.
            tolerance = np.where(reference.method == "bootstrap", 0.3, 0.02) * expected.se[name]
            assert np.all(np.abs(np.subtract(tuple(actual), tuple(reference))) <= tolerance)


@pytest.fixture(scope="module")
def streamed_sources(table, tmp_path_factory):
    csv_path, parquet_directory = tmp_path_factory.mktemp("csv") / "pumps.csv", tmp_path_factory.mktemp("parquet")
    table.to_csv(csv_path, index=False)
    for start in range(0, ROW_COUNT, 5000):
        table[start : start + 5000].to_parquet(parquet_directory / f"part-{start:05}.parquet")
    return [csv_path, parquet_directory, dd.from_pandas(table, npartitions=3)]


@pytest.mark.parametrize("case", FITS)
def test_chunks_agree_with_memory(table, streamed_sources, case):
    response, family, options = FITS[case]
    expected = wilks.fit(response, family, data=table, **options)
    for index, data in enumerate(streamed_sources):
        assert_same_fit(wilks.fit(response, family, data=data, **options), expected, intervals=index == 0)


@pytest.mark.parametrize(
    ("response", "family", "options", "cause"),
    [
        ("maximum", "laplace", {}, "The laplace family"),
        ("maximum", "gumbel", {"estimator": "spacing"}, 'estimator="spacing"'),
        ("maximum", "gumbel", {"counts": np.ones(ROW_COUNT)}, "An array"),
        ("scale(load) ~ maximum", "normal", {}, "scale"),
        ("faults ~ bs(load, knots=[2, 3])", "poisson", {}, "bs"),  # Most chunks lie outside these knots.
    ],
)
def test_loading_a_large_table_warns(table, response, family, options, cause):
    with pytest.warns(wilks.WilksWarning, match=f"^{cause}.* loaded into memory") as caught:
        fit = wilks.fit(response, family, data=dd.from_pandas(table, npartitions=4), **options)
    assert [warning.filename for warning in caught if warning.category is wilks.WilksWarning] == [__file__]
    assert fit.estimates == approx(wilks.fit(response, family, data=table, **options).estimates)


def test_a_dask_matrix_is_loaded_for_vector_rows(table):
    matrix = table[["load", "maximum"]].to_numpy()
    with pytest.warns(wilks.WilksWarning, match="loaded into memory"):
        fit = wilks.fit(da.from_array(matrix, 5000), "multivariate_normal")
    assert list(fit.estimates.values())[:2] == approx(matrix.mean(0))


def test_compare_does_not_load_a_large_table_by_default(table, tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "SCALAR_NAMES", ("normal", "laplace"))
    table.to_parquet(path := tmp_path / "pumps.parquet")
    assert [fit.family.name for fit in wilks.compare("maximum", data=path)] == ["normal"]


@pytest.mark.parametrize("terms", ["treated + spared", "dose"])
def test_rare_events_that_a_subsample_misses_are_no_separation(terms):
    row = np.arange(100_000)
    rare = pd.DataFrame({"treated": row % 2, "dose": 5 * (row % 2), "spared": row % 10 > 7})
    rare["ill"] = np.isin(row, [1000, 20_002, 40_001, 60_004, 80_003])
    fit = wilks.fit(f"ill ~ {terms}", "bernoulli", data=dd.from_pandas(rare, npartitions=2))
    if terms == "dose":
        assert fit.estimates["dose"] == approx(np.log(2 / 49_998 / (3 / 49_997)) / 5)
    else:
        assert fit.estimates["treated"] == approx(np.log(2 / 39_998 / (3 / 39_997)))
        assert fit.estimates["spared"] == -np.inf


def test_a_value_that_a_transform_cannot_take_is_named(table, tmp_path):
    table.assign(maximum=table.maximum.where(table.index != 9000, 0)).to_csv(
        path := tmp_path / "pumps.csv", index=False
    )
    with pytest.raises(wilks.DataError, match="not finite at row 9002"):
        wilks.fit("faults ~ scale(log(maximum))", "poisson", data=path)


def test_dask_arrays(table):
    rows = table.dropna()
    hours, failed = da.from_array(rows.hours.to_numpy(), 5000), rows.failed.to_numpy()
    design = np.column_stack([np.ones(len(rows)), rows.load])
    assert_same_fit(
        wilks.fit(hours, "lognormal", event=failed), wilks.fit(rows.hours, "lognormal", event=failed), False
    )
    fit = wilks.fit(hours, "gamma", design=da.from_array(design, (3000, 1)))
    assert_same_fit(fit, wilks.fit(rows.hours, "gamma", design=design), False)
    labels = {"by": rows.supplier, "cluster": [np.nan, *rows.crew[1:]], "missing": "drop"}
    assert_same_fit(wilks.fit(hours, "gamma", **labels), wilks.fit(rows.hours, "gamma", **labels))
    with pytest.raises(wilks.DataError, match="index 5 of partition 0"):
        wilks.fit(da.from_array(table.hours.to_numpy()[:8000], 5000), "weibull")


def test_declared_levels_and_empty_partitions(table):
    ordered = table.assign(supplier=pd.Categorical(table.supplier, ["zeta", "gamma", "beta", "alpha"]))
    frame = dd.from_pandas(ordered, npartitions=4)
    fit = wilks.fit("maximum ~ supplier", "normal", data=frame[frame.load > 2])
    assert_same_fit(fit, wilks.fit("maximum ~ supplier", "normal", data=ordered[ordered.load > 2]))


def test_an_invalid_value_invalidates_its_group_in_every_chunk(table, tmp_path):
    corrupted = table.copy()
    corrupted.loc[11_000, "hours"] = -1
    corrupted.to_csv(path := tmp_path / "pumps.csv", index=False)
    with pytest.raises(wilks.DataError, match="-1 at row 11002"):
        wilks.fit("hours", "weibull", data=path)
    with pytest.warns(wilks.WilksWarning):
        fit = wilks.fit("hours", "weibull", data=path, by="site")
    assert fit.groups[fit.status == "invalid_data"].tolist() == [corrupted.site[11_000]]


def test_a_streamed_fit_outlives_its_file_and_leaves_none(table, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    table.to_parquet(path := tmp_path / "pumps.parquet")
    fit, expected = (wilks.fit("hours", "weibull", data=data, event="failed") for data in (path, table))
    path.unlink()
    assert not list(tmp_path.iterdir())
    assert_same_fit(pickle.loads(pickle.dumps(fit)), expected)
    assert fit.to_dict().get("censored") == expected.to_dict().get("censored")
    with pytest.raises(wilks.DataError, match="in chunks"):
        fit.coverage("shape")


def test_likelihood_ratio_between_streamed_fits(table, tmp_path):
    table.to_parquet(path := tmp_path / "pumps.parquet")
    streamed, loaded = (
        wilks.lr_test(
            *(wilks.fit(text, "poisson", data=data) for text in ("faults ~ load", "faults ~ load + supplier"))
        )
        for data in (path, table)
    )
    assert (streamed.statistic, streamed.df) == approx((loaded.statistic, 3))
    with pytest.raises(wilks.DataError, match="same rows"):
        wilks.lr_test(wilks.fit("hours", "exponential", data=path), wilks.fit("maximum", "weibull", data=path))


def test_an_exponential_family_needs_its_totals_once(table, tmp_path, monkeypatch):
    table.to_parquet(path := tmp_path / "pumps.parquet")
    fit = wilks.fit("hours", "gamma", data=path)
    monkeypatch.setattr(stores.TemporaryFileStore, "map_chunks", lambda *_: pytest.fail("another pass"))
    expected = wilks.fit("hours", "gamma", data=table).interval("shape", method="profile")
    assert tuple(fit.interval("shape", method="profile")) == approx(tuple(expected))


def test_a_cluster_gives_the_same_fit_when_a_worker_is_lost(table, monkeypatch):
    response, family, options = FITS["regression"]
    expected = wilks.fit(response, family, data=table, **options)
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        frame = dd.from_pandas(table, npartitions=4)
        reference_fit = wilks.fit(response, family, data=frame, **options)
        assert_same_fit(reference_fit, expected, intervals=False)

        passes, map_chunks = [], stores.DaskStore.map_chunks

        def map_with_worker_loss(store, *arguments):
            passes.append(store)
            if len(passes) == 5:  # Between two Newton steps.
                worker = next(iter(client.who_has(store._chunks).values()))[0]
                os.kill(client.run(os.getpid, workers=[worker])[worker], 9)
            return map_chunks(store, *arguments)

        monkeypatch.setattr(stores.DaskStore, "map_chunks", map_with_worker_loss)
        assert wilks.fit(response, family, data=frame, **options).estimates == reference_fit.estimates
        assert len(passes) > 5
        monkeypatch.undo()
    with pytest.raises(wilks.DataError, match="Client is now closed"):
        reference_fit.interval("shape", method="profile")


def compute_large_results(_=None):
    x = np.random.default_rng(6).weibull(2, 600_000)
    groups = wilks.fit(x.reshape(-1, 100), "weibull", axis=1)
    return [*wilks.fit(x, "weibull").estimates.values(), *groups.se["shape"], *groups.interval("scale").lower]


def test_results_do_not_depend_on_threads_or_processes():
    try:
        wilks.set_threads(1)
        expected = compute_large_results()
        wilks.set_threads(3)
        assert compute_large_results() == expected
        with ThreadPoolExecutor(2) as threads:
            assert list(threads.map(compute_large_results, range(2))) == [expected] * 2
        if "fork" in multiprocessing.get_all_start_methods():
            with multiprocessing.get_context("fork").Pool(1) as child:
                assert child.apply_async(compute_large_results).get(60) == expected
    finally:
        wilks.set_threads(None)
    with pytest.raises(wilks.DataError, match="positive integer"):
        wilks.set_threads(0)
