"""Saving and loading of fits."""

import hashlib
import json
import pickle
import tracemalloc
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import wilks

POSITIVE = (0, np.inf)


def make_table(row_count=60):
    rng = np.random.default_rng(3)
    x = rng.normal(size=row_count)
    return pd.DataFrame(
        {
            "y": rng.weibull(2, row_count) * np.exp(0.3 * x),
            "x": np.where(np.arange(row_count) == 4, np.nan, x),
            "count": rng.poisson(3, row_count),
            "state": rng.choice(["F", "F", "S"], row_count),
            "arm": pd.Categorical(rng.choice(["low", "mid", "high"], row_count), ["low", "mid", "high"]),
            "band": pd.cut(x, [-9, 0, 9]),
            "day": pd.to_datetime("2024-01-01") + pd.to_timedelta(np.arange(row_count) % 6, "D"),
            "batch": np.arange(row_count) % 6,
            "secret": "not used by any fit",
        }
    )


TABLE = make_table()
Y = TABLE["y"].to_numpy()
EXPONENTIAL = wilks.Family("log(rate) - rate * x", {"rate": POSITIVE}, POSITIVE)
FIT_BUILDERS = {
    "list": lambda: wilks.fit(list(Y), "gamma"),
    "fixed": lambda: wilks.fit(Y, wilks.family("weibull").fix(shape=2), truncate=(0.01, None)),
    "between": lambda: wilks.fit(wilks.between(np.floor(2 * Y), np.floor(2 * Y) + 1), "weibull"),
    "censored_data": lambda: wilks.fit(stats.CensoredData(Y[:40], right=Y[40:]), "weibull"),
    "detection_limit": lambda: wilks.fit(["<0.5", 1.0, 2.0, 0.7, 4.0], "lognormal"),
    "axis": lambda: wilks.fit(Y.reshape(20, 3), "normal", axis=0),
    "dates_as_groups": lambda: wilks.fit("y", "normal", data=TABLE, by="day"),
    "frequency_table": lambda: wilks.fit(np.arange(50_000) % 7, "poisson"),
    "expressions": lambda: wilks.fit("log(y) ~ x + arm + band", "normal", data=TABLE, event="state == 'F'"),
    "cluster": lambda: wilks.fit("count ~ batch", "poisson", data=TABLE, cluster="batch", offset="log(y)"),
    "dot": lambda: wilks.fit("y ~ . - count", "gamma", data=TABLE[["x", "count", "y", "arm"]]),
    "design": lambda: wilks.fit(Y, "normal", design=pd.DataFrame({"one": 1, "count": TABLE["count"]})),
    "ordinal": lambda: wilks.fit("arm ~ x", "ordinal", data=TABLE),
    "label_series": lambda: wilks.fit(TABLE["arm"], "categorical"),
    "vector_matrix": lambda: wilks.fit(Y.reshape(20, 3), "multivariate_normal"),
    "vector_frame": lambda: wilks.fit(TABLE[["x", "y"]], "multivariate_normal"),
    "random_effects": lambda: wilks.fit("y ~ x + (1|arm)", "normal", data=TABLE, estimator="reml"),
    "nonlinear": lambda: wilks.fit("y ~ a * exp(b * x)", "normal", data=TABLE, coefficients={"a": 1, "b": 0}),
    "known_per_row": lambda: wilks.fit(Y, "normal", fixed={"sigma": np.linspace(1, 2, 60)}),
    "combinator": lambda: wilks.fit(Y * (TABLE["count"] > 1), wilks.zero_inflated("gamma")),
    "threshold": lambda: wilks.fit(Y, "gpd", threshold=0.5, rows_per_period=12, fixed={"shape": 0}),
    "scipy": lambda: wilks.fit(Y, stats.gamma, fixed={"loc": 0}),
    "converted_scipy": lambda: wilks.fit(Y, wilks.family(stats.norm).fix(loc=1)),
    "reparametrized": lambda: wilks.fit(Y, EXPONENTIAL.reparametrize({"rate": "1 / mean"}, {"mean": POSITIVE})),
    "joint": lambda: wilks.fit_joint({"a": wilks.fit(Y[:30], "normal"), "b": wilks.fit(Y[30:], "normal")}, ["sigma"]),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.wilks"


def rewrite_manifest(path, old, new, update_checksum=False, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert old.encode() in members["manifest.json"]
    members["manifest.json"] = members["manifest.json"].replace(old.encode(), new.encode())
    if update_checksum:
        members["manifest.sha256"] = hashlib.sha256(members["manifest.json"]).hexdigest()
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


@pytest.mark.parametrize("name", FIT_BUILDERS)
def test_loaded_fit_equals_original(name, path):
    fit = FIT_BUILDERS[name]()
    loaded = wilks.load(pickle.loads(pickle.dumps(fit)).save(path))
    assert (loaded.names, loaded.call, loaded.notes) == (fit.names, fit.call, fit.notes)
    np.testing.assert_equal([loaded.estimates, loaded.n, loaded.groups], [fit.estimates, fit.n, fit.groups])
    np.testing.assert_equal(loaded.cov, fit.cov)
    assert b"not used" not in path.read_bytes()
    assert wilks.load(loaded.save(path)).names == fit.names


def test_later_changes_to_inputs_have_no_effect(path):
    table, fixed = {"y": Y.copy(), "x": np.arange(60.0), "t": np.arange(1.0, 61)}, {"shape": 2.0}
    fit = wilks.fit("y ~ x", "weibull", data=table, offset="log(t)", fixed=fixed)
    for column in table.values():
        column[:] = 1
    fixed["shape"] = 5.0
    assert wilks.load(fit.save(path)).estimates == fit.estimates


def test_large_design_is_not_stored_twice(path):
    rng = np.random.default_rng(1)
    design = np.column_stack([rng.normal(5, 1, (20_000, 9)), np.ones(20_000)])
    response = rng.poisson(2, 20_000)
    wilks.fit(response, "poisson", design=design)
    tracemalloc.start()
    fit = wilks.fit(response, "poisson", design=design)
    retained_size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained_size < 1.6 * design.nbytes
    assert wilks.load(fit.save(path)).estimates == approx(fit.estimates, abs=1e-9)


def test_python_functions_are_passed_again(path):
    family = wilks.Family(lambda x, rate: np.log(rate) - rate * x, {"rate": POSITIVE}, POSITIVE)
    wilks.fit(Y, family).save(path)
    with pytest.raises(wilks.DataError, match=r"load\(path, family=\.\.\.\)"):
        wilks.load(path)
    with pytest.raises(wilks.DataError, match="does not give its saved estimates"):
        wilks.load(path, family="rayleigh")
    assert wilks.load(path, family=family).estimates["rate"] == approx(1 / Y.mean())

    def compute_loglik(waits, rate):
        return np.sum(np.log(rate) - rate * waits)

    wilks.fit_likelihood(compute_loglik, {"rate": 1}, {"rate": POSITIVE}, data=Y).save(path)
    assert wilks.load(path, loglik=compute_loglik).estimates["rate"] == approx(1 / Y.mean())


def test_file_has_no_directory_and_keeps_its_source(tmp_path, path):
    TABLE.to_csv(source := tmp_path / "rows.csv", index=False)
    fit = wilks.fit("y ~ x + C(batch)", "gamma", data=source, event="state == 'F'")
    assert tmp_path.name.encode() not in fit.save(path).read_bytes()
    with pytest.raises(wilks.DataError, match="input file"):
        fit.save(source)
    source.unlink()
    assert wilks.load(path).predict().rows.tolist() == fit.predict().rows.tolist()


def test_streamed_fit_is_saved_unless_its_file_has_changed(tmp_path, path, monkeypatch):
    monkeypatch.setattr("wilks.data.streams.sources.MAX_IN_MEMORY_ROWS", 10)
    TABLE.to_csv(source := tmp_path / "rows.csv", index=False)
    fit = wilks.fit("y ~ x", "normal", data=source)
    assert fit.solution.model.dataset.chunks is not None
    fit.save(path)
    TABLE[1:].to_csv(source, index=False)
    with pytest.raises(wilks.DataError, match="its data have changed"):
        fit.save(path)
    assert tuple(wilks.load(path).interval("x")) == pytest.approx(tuple(fit.interval("x")))


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ('"version": 2', '"version": 3', {}, "format version 3.*Upgrade"),
        ("y ~ x", "y ~ 1", {}, "modified after it was saved"),
        ("y ~ x", "y ~ x", {"compression": zipfile.ZIP_DEFLATED}, "not a fit saved by wilks"),
        ("y ~ x", "y ~ 1", {"update_checksum": True}, "does not give its saved estimates"),
        ("y ~ x", "y ~ print(x)", {"update_checksum": True}, "print"),
        ('"function": "fit"', '"function": "set_threads"', {"update_checksum": True}, "not describe a valid fit"),
        ('"<f8"', '"O"', {"update_checksum": True}, "not describe a valid fit"),
    ],
)
def test_edited_file_raises(old, new, options, message, path):
    rewrite_manifest(wilks.fit("y ~ x", "normal", data=TABLE).save(path), old, new, **options)
    with pytest.raises(wilks.DataError, match=message):
        wilks.load(path)


def test_truncated_file_raises(path):
    content = wilks.fit(Y, "normal").save(path).read_bytes()
    for size in (0, 10, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:size])
        with pytest.raises(wilks.DataError, match="truncated"):
            wilks.load(path)


def load_fixture(version):
    fixture_path = Path(__file__).with_name(f"format_version_{version}.wilks")
    with zipfile.ZipFile(fixture_path) as archive:
        assert json.loads(archive.read("manifest.json"))["version"] == version
    return wilks.load(fixture_path)


def test_version_2_file_loads():
    """The file holds the least-squares line through (0, 1), (1, 2), (2, 5) and (3, 6), with a data frame as design."""
    new_rows = pd.DataFrame({"dose": [0.0, 10.0], "constant": 1.0})
    assert load_fixture(2).predict(new_rows).value == approx([0.8, 18.8])


def test_boundary_fit_is_saved_and_loaded_without_a_warning(path):
    table = {"y": [1, 2, 3, 2] * 4, "batch": np.repeat(np.arange(4), 4)}
    with warnings.catch_warnings(action="error"):
        assert wilks.load(wilks.fit("y ~ (1|batch)", "poisson", data=table).save(path)).status == "boundary"


def test_version_1_file_loads():
    """The file holds an exponential regression, whose means are each arm's total time over its failures."""
    fit = load_fixture(1)
    assert fit.dropped == 1
    assert fit.predict({"arm": ["new", "old"]}, "mean()").value == approx([30 / 2, 6 / 3])
