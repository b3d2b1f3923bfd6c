"""Arrays, data frames and labels: every container of the same values gives the same rows."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wilks
from wilks.data.columns import as_covariate, as_float_array
from wilks.data.gather import gather_rows
from wilks.data.labels import Factor, argsort_by_group, factorize
from wilks.data.table import Table

NULLABLE_VALUES, TEXT_LABELS = [1, None, 3], ["b", None, "a", "b"]
NUMBERS = {
    "list": NULLABLE_VALUES,
    "texts": ["1", None, "3.0"],
    "decimals": [Decimal(1), None, Decimal(3)],
    "masked": np.ma.array([1, 2, 3], mask=[0, 1, 0]),
    "masked text": np.ma.array(["1", "?", "3"], mask=[0, 1, 0]),
    **{
        f"pandas {variant}": pd.Series(NULLABLE_VALUES, dtype=variant)
        for variant in ("Int8", "Float32", "int64[pyarrow]", "category")
    },
    "pandas NA": pd.Series([1, pd.NA, 3], dtype=object),
    "pandas array": pd.array(NULLABLE_VALUES),
    "pandas frame": pd.DataFrame({"x": pd.array(NULLABLE_VALUES)}),
    "polars": pl.Series(NULLABLE_VALUES),
    "polars NaN": pl.Series([1.0, np.nan, 3.0]),
    "polars decimals": pl.Series([Decimal(1), None, Decimal(3)]),
    "polars frame": pl.DataFrame({"x": NULLABLE_VALUES}),
    "arrow": pa.chunked_array([[1], [None, 3]]),
    "arrow decimals": pa.array([Decimal(1), None, Decimal(3)]),
    "arrow dictionary": pa.array(NULLABLE_VALUES).dictionary_encode(),
    "arrow table": pa.table({"x": NULLABLE_VALUES}),
}
LABELS = {
    "list": TEXT_LABELS,
    "list with NaN": ["b", np.nan, "a", "b"],
    "objects": np.array(TEXT_LABELS, dtype=object),
    "masked": np.ma.array(["b", "?", "a", "b"], mask=[0, 1, 0, 0]),
    **{
        f"pandas {variant}": pd.Series(TEXT_LABELS, dtype=variant)
        for variant in ("object", "string", "string[pyarrow]", "category")
    },
    "pandas categorical": pd.Categorical(TEXT_LABELS, categories=["c", "b", "a"]),
    "pandas frame": pd.DataFrame({"g": TEXT_LABELS}),
    "polars": pl.Series(TEXT_LABELS),
    "polars categorical": pl.Series(TEXT_LABELS, dtype=pl.Categorical),
    "polars enum": pl.Series(TEXT_LABELS, dtype=pl.Enum(["c", "b", "a"])),
    "arrow": pa.chunked_array([TEXT_LABELS[:2], TEXT_LABELS[2:]]),
    "arrow dictionaries": pa.chunked_array(
        [pa.array(half).dictionary_encode() for half in (TEXT_LABELS[:2], TEXT_LABELS[2:])]
    ),
}
FRAMES = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "lazy polars": pl.LazyFrame,
    "arrow": pa.table,
}


@pytest.mark.parametrize("variant", NUMBERS)
def test_numbers_with_a_missing_value(variant):
    rows = gather_rows(NUMBERS[variant], {}, missing="drop")
    assert (rows.columns["x"].tolist(), rows.dropped_count, rows.format_location(1)) == ([1, 3], 1, "index 2")
    with pytest.raises(wilks.DataError, match=r'missing value .* index 1\. .*missing="drop"'):
        gather_rows(NUMBERS[variant], {})


@pytest.mark.parametrize("container", [list, pl.Series, pa.array, lambda values: pd.Series(values, dtype="boolean")])
def test_booleans_with_a_missing_value(container):
    assert_array_equal(as_float_array(container([True, None, False]), "event"), [1, np.nan, 0])


@pytest.mark.parametrize("variant", LABELS)
def test_groups_are_sorted_labels(variant):
    rows = gather_rows([1, 2, 3, np.nan], {"by": LABELS[variant]}, missing="drop")
    assert (rows.labels.tolist(), rows.columns["by"].tolist()) == (["a", "b"], [1, 0])
    assert (rows.dropped_count.tolist(), rows.unlabelled_count) == ([0, 1], 1)


@pytest.mark.parametrize("container", [list, pl.Series, pa.array, pd.array])
@pytest.mark.parametrize("labels", [[2**60 + 1, None, 2**60], [2.5, None, -1.0], [True, None, False]])
def test_labels_that_are_not_text(container, labels):
    factor = factorize(container(labels), "by")
    assert (factor.levels.tolist(), factor.codes.tolist()) == ([labels[2], labels[0]], [1, -1, 0])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64, bool, "datetime64[D]", "U4"])
def test_labels_agree_with_unique(dtype):
    labels = np.random.default_rng(1).integers(-128, 128, 400).astype(dtype)
    factor, (levels, codes) = factorize(labels, "by"), np.unique(labels, return_inverse=True)
    assert_array_equal(factor.levels, levels)
    assert_array_equal(factor.codes, codes)


@pytest.mark.parametrize("count", [3, 300, 70_000])
def test_grouping_order_is_a_stable_sort(count):
    codes = np.random.default_rng(2).integers(count, size=100_000)
    assert_array_equal(argsort_by_group(codes, count), np.argsort(codes, kind="stable"))


@pytest.mark.parametrize("variant", FRAMES)
def test_only_missing_values_in_used_columns_drop_rows(variant):
    columns = {"x": [1.0, np.nan, 2.0, None, 6.0, 5.0, 9.0], "g": list("aaabbbb"), "unused": [None] * 6 + [1]}
    fit = wilks.fit("x", "exponential", data=FRAMES[variant](columns), by="g")
    assert (fit.groups.tolist(), fit.n.tolist(), fit.dropped.tolist()) == (["a", "b"], [2, 3], [1, 1])
    assert_allclose(fit.estimates["rate"], [2 / 3, 3 / 20])
    with pytest.raises(wilks.DataError, match=r"Unknown column 'xx'\. Did you mean 'x'"):
        wilks.fit("xx", "exponential", data=FRAMES[variant](columns))


def test_unlabelled_rows_are_reported():
    fit = wilks.fit("x", "exponential", data={"x": [1, 2, 3], "g": ["a", None, "a"]}, by="g")
    assert "1 row" in " ".join(fit.notes)


@pytest.mark.parametrize("variant", ["pandas categorical", "polars enum"])
def test_a_categorical_covariate_keeps_its_order(variant):
    factor = gather_rows("x", {}, Table({"x": [1, 2, 3, 4], "g": LABELS[variant]}), covariates=["g"]).covariates["g"]
    assert (factor.levels.tolist(), factor.codes.tolist()) == (["b", "a"], [0, 1, 0])


def test_covariates_are_numbers_unless_declared_otherwise():
    for variant in ("list", "decimals", "masked", "pandas Int8", "pandas NA", "polars", "arrow decimals"):
        assert_array_equal(as_covariate(NUMBERS[variant], "z"), [1, np.nan, 3])
    for labels in (NUMBERS["pandas category"], ["1", None, "3"], [date(2020, 1, 1), None, date(2021, 1, 1)]):
        factor = as_covariate(labels, "z")
        assert isinstance(factor, Factor)
        assert factor.codes.tolist() == [0, -1, 1]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_missing_values_along_an_axis(axis):
    x = np.array([[1, 2, np.nan], [3, 4, 5]])
    x, location = (x.T, r"\[2, 0\]") if axis == 0 else (x, r"\[0, 2\]")
    fit = wilks.fit(x, "exponential", axis=axis, missing="drop")
    assert (fit.n.tolist(), fit.dropped.tolist()) == ([2, 3], [1, 0])
    assert_allclose(fit.estimates["rate"], [2 / 3, 3 / 12])
    with pytest.raises(wilks.DataError, match=f"index {location}"):
        wilks.fit(x, "exponential", axis=axis)


@pytest.mark.parametrize("size", [5, 100_000])
@pytest.mark.parametrize("container", [np.asarray, pd.Series, pl.Series, pa.array])
def test_the_input_is_copied_and_a_trailing_nan_is_detected(size, container):
    x = np.random.default_rng(3).random(size)
    rows = gather_rows(container(x), {})
    assert not np.shares_memory(rows.columns["x"], x)
    assert rows.get_range("x") == (x.min(), x.max())
    x[-1] = np.nan
    with pytest.raises(wilks.DataError, match=f"index {size - 1}"):
        gather_rows(container(x), {})


@pytest.mark.parametrize(
    ("response", "options", "message"),
    [
        ([], {}, "empty"),
        (np.array([]), {}, "empty"),
        ([1, "two"], {}, "'two' at index 1, which is not a number"),
        ([[1, 2], [3]], {}, "different lengths"),
        (np.ones((2, 3)), {}, "Give axis="),
        (np.array([1j]), {}, "complex"),
        (pd.to_timedelta([1, 2], "h"), {}, "timedelta"),
        ([1, 2], {"by": ["a", 1]}, "mixes label types"),
        ([1, 2], {"by": ["a"]}, "has 1 values"),
        ([1, 2], {"by": 3}, "one label per row"),
        ("x", {}, "no table was given"),
        ("x", {"data": 3}, "must be a data frame"),
        ("x", {"data": pd.DataFrame([[1, 2]], columns=["x", "x"])}, "2 columns named 'x'"),
        ("x", {"data": {"x": [None, None]}}, "No rows are left"),
    ],
)
def test_invalid_input_errors(response, options, message):
    with pytest.raises(wilks.DataError, match=message):
        wilks.fit(response, "normal", **options)
