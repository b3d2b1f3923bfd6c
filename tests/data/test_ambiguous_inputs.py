"""From every source, an input gives the clean result or a DataError that names the ambiguity. Data are simulated."""

import gzip
import pickle
import zipfile
from dataclasses import FrozenInstanceError

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from pytest import approx

import wilks
from wilks.data.files import delimited, open_table
from wilks.data.gather import gather_rows
from wilks.data.streams import partitions, sources

TEXT_SOURCES = ["csv", "duckdb csv", "streamed csv", "xlsx"]
TYPED_SOURCES = ["parquet", "streamed parquet", "pandas", "polars", "dask"]
all_sources = pytest.mark.parametrize("source", TEXT_SOURCES + TYPED_SOURCES)
text_sources = pytest.mark.parametrize("source", TEXT_SOURCES)
typed_sources = pytest.mark.parametrize("source", TYPED_SOURCES)

HOURS = np.array([121.0, 347, 560, 783, 912, 458, 230, 675, 199, 841, 306, 524])
EVENTS = np.array([1, 1, 0, 1, 0, 1, 1, 1, 1, 0, 1, 1])


@pytest.fixture
def source():
    return "pandas"


@pytest.fixture
def export_table(source, tmp_path, monkeypatch):
    """Return a function that converts columns to the `source`. Streamed files have chunks of at most 5 rows."""
    if source == "duckdb csv":
        monkeypatch.setattr(delimited, "MIN_DUCKDB_BYTES", 0)
    if source.startswith("streamed"):
        monkeypatch.setattr(sources, "MAX_IN_MEMORY_ROWS", 1)
        monkeypatch.setattr(partitions, "CHUNK_ELEMENT_COUNT", 10)

    def export_columns(**columns):
        frame, file_format = pd.DataFrame(columns), source.split()[-1]
        if converter := {"pandas": pd.DataFrame, "polars": pl.from_pandas}.get(source):
            return converter(frame)
        if source == "dask":
            return dd.from_pandas(frame, npartitions=2)
        path = tmp_path / f"data.{file_format}"
        getattr(frame, "to_excel" if source == "xlsx" else f"to_{file_format}")(path, index=False)
        return path

    return export_columns


TOTAL_LAYOUTS = {
    "last": ([12], [HOURS.sum()]),
    "first": ([0], [HOURS.sum()]),
    "middle": ([7], [HOURS.sum()]),
    "subtotals below": ([4, 8, 12], HOURS.reshape(3, 4).sum(1)),
    "subtotals above": ([0, 4, 8], HOURS.reshape(3, 4).sum(1)),
    "subtotals at the end": ([12, 12, 12], HOURS.reshape(3, 4).sum(1)),
    "subtotals and total": ([4, 8, 12, 12], [*HOURS.reshape(3, 4).sum(1), HOURS.sum()]),
}


@all_sources
@pytest.mark.parametrize("layout", TOTAL_LAYOUTS)
def test_total_rows_are_rejected(export_table, layout):
    indices, totals = TOTAL_LAYOUTS[layout]
    data = export_table(hours=np.insert(HOURS, indices, totals), site=np.insert(["north"] * 12, indices, "Razem"))
    with pytest.raises(wilks.DataError, match=r"'hours' has the sum of other rows at (row|index) \d+.*keep_totals"):
        wilks.fit("hours", "exponential", data=data)


@pytest.mark.parametrize(
    "values",
    [
        [*HOURS, HOURS.sum()],
        [*np.round(HOURS / 7, 2), round(HOURS.sum() / 7, 2)],
        [*(signed := np.random.default_rng(0).normal(size=30)), signed.sum()],
        [*(counts := np.random.default_rng(1).poisson(2, 500)), counts.sum()],
    ],
    ids=["integers", "rounded", "signed", "frequency table"],
)
def test_arithmetic_alone_shows_a_total(values):
    family = "poisson" if len(values) > 100 else "normal"
    with pytest.raises(wilks.DataError, match=f"index {len(values) - 1},"):
        wilks.fit("x", family, data=pd.DataFrame({"x": values}))
    assert wilks.fit("x", family, data=pd.DataFrame({"x": values}), keep_totals=True).n == len(values)


def test_total_in_a_transformed_response_or_an_index():
    frame = pd.DataFrame({"hours": HOURS, "faults": EVENTS})
    frame.loc["Total"] = frame.sum()
    for response, family in (("log(hours) ~ 1", "normal"), ("faults", "poisson")):
        with pytest.raises(wilks.DataError, match="sum of other rows"):
            wilks.fit(response, family, data=frame)


def test_subtotals_in_a_large_file(tmp_path):
    x = np.random.default_rng(2).integers(1, 900, (2000, 60))
    pd.DataFrame({"x": np.column_stack([x, x.sum(1)]).ravel(), "site": "a"}).to_csv(path := tmp_path / "data.csv.gz")
    with pytest.raises(wilks.DataError, match="sum of other rows"):
        wilks.fit("x", "exponential", data=path)


@pytest.mark.parametrize(
    "values", [[1, 2, 3], [10, 20, 30, 60], [1, 1, 2, 4, 8, 16, 32], [0, 0, 0, 1, 1], [2, 0, 1, 1, 4]]
)
def test_coincidental_sums_are_data(values):
    assert wilks.fit("x", "poisson", data=pd.DataFrame({"x": values, "unit": list("abcdefg")[: len(values)]})).n == len(
        values
    )


def test_an_unlabelled_total_is_dropped_as_missing():
    frame = pd.DataFrame({"hours": [*HOURS, HOURS.sum()], "site": ["a"] * 12 + [None]})
    assert wilks.fit("hours", "exponential", data=frame, by="site").estimates["rate"] == approx([1 / HOURS.mean()])


@pytest.mark.parametrize("argument", ["event", "by", "offset", "design", "dict", "response", "dask"])
def test_differing_pandas_indexes_are_rejected(argument):
    frame = pd.DataFrame({"hours": HOURS, "failed": EVENTS})
    reordered = frame.sort_values("hours")
    response, options = {
        "design": ("hours", {"data": reordered, "design": frame[["failed"]]}),
        "dict": ("hours ~ failed", {"data": {"hours": reordered.hours, "failed": frame.failed}}),
        "response": (reordered.hours, {"event": frame.failed}),
        "dask": (dd.from_pandas(reordered, 2, sort=False).hours, {"event": dd.from_pandas(frame, 2).failed}),
    }.get(argument, ("hours", {"data": reordered, argument: frame.failed}))
    with pytest.raises(wilks.DataError, match="indexes, so their rows could be paired by label or by position"):
        wilks.fit(response, "exponential", **options)


def test_a_reindexed_series_is_paired_by_label():
    frame = pd.DataFrame({"hours": HOURS}).sort_values("hours")
    fit = wilks.fit("hours", "weibull", data=frame, event=pd.Series(EVENTS).reindex(frame.index))
    assert fit.estimates == approx(wilks.fit(HOURS, "weibull", event=EVENTS).estimates)


@pytest.mark.parametrize("source", ["csv", "duckdb csv", "streamed csv"])
@pytest.mark.parametrize(("separator", "mark"), [(";", ","), (";", "."), ("\t", ","), ("\t", ".")])
def test_possible_thousands_separators_need_the_decimal_mark(export_table, separator, mark):
    path = export_table(x=[0])
    path.write_text("x;site\n208;a\n2_464;a\n3_119;a\n941;a\n1_268;a\n".replace(";", separator).replace("_", mark))
    with pytest.raises(wilks.DataError, match=r"at row 3 .* ambiguous.*--decimal"):
        wilks.fit("x", "normal", data=path)
    assert wilks.fit("x", "normal", data=path, decimal=",.".replace(mark, "")).estimates["mu"] == approx(1600)


@pytest.mark.parametrize("marker", ["_delta_log/0.json", "metadata/v1.metadata.json", ".hoodie/0.commit"])
@pytest.mark.parametrize("directory", [".", "table", "table/year=2026"])
def test_transactional_tables_are_rejected(tmp_path, marker, directory):
    for path in (tmp_path / "table" / marker, data_path := tmp_path / "table/year=2026/part.parquet"):
        path.parent.mkdir(parents=True)
        path.touch()
    pd.DataFrame({"hours": HOURS}).to_parquet(data_path)
    with pytest.raises(wilks.DataError, match="include deleted and superseded rows"):
        wilks.fit("hours", "weibull", data=tmp_path / directory)


@typed_sources
def test_names_that_differ_in_case(export_table):
    assert wilks.fit("T", "normal", data=export_table(t=HOURS, T=HOURS + 300)).estimates["mu"] == approx(
        HOURS.mean() + 300
    )


@typed_sources
@pytest.mark.parametrize("response", ["life", "hours ~ life"])
def test_durations_are_not_read_as_counts(export_table, response):
    with pytest.raises(wilks.DataError, match="dates or durations"):
        wilks.fit(response, "exponential", data=export_table(life=pd.to_timedelta(HOURS, "h"), hours=HOURS))


def test_masked_rows_inside_a_list():
    row = np.ma.masked_equal([2.0, -9999, 4, 9], -9999)
    assert wilks.fit([row, [1, 2, 3, 6]], "normal", axis=1, missing="drop").estimates["mu"] == approx([5, 3])
    assert wilks.fit(list(row), "normal", missing="drop").estimates["mu"] == approx(5)
    design = list(np.ma.masked_equal([[1.0], [-9999], [1], [1]], -9999))
    assert wilks.fit([2, 50, 4, 9], "normal", design=design, missing="drop").estimates["x0"] == approx(5)


@all_sources
@pytest.mark.parametrize(
    "cells", [["2026-01-01", "2026-02-01", "2026-03-01"], ["60%", "80%", "100%"], ["5 mg", "20 mg", "1 g"]]
)
def test_quantities_do_not_become_dummy_variables(export_table, cells):
    data = export_table(hours=HOURS, x=cells * 4)
    with pytest.raises(wilks.DataError, match=r"would become dummy variables.*C\(x\)"):
        wilks.fit("hours ~ x", "exponential", data=data)
    assert len(wilks.fit("hours ~ C(x)", "exponential", data=data).names) == 3


@pytest.mark.parametrize(
    "cells",
    [
        "01/02/2026|15/02/2026",
        "3 Jan 2026|Feb 2026",
        "08:30|14:00",
        "2026Q1|2026Q2",
        "$5|$7.50",
        "20 °C|35 °C",
        "0|5kg|10kg",
        "1,5|2,5",
        "0.7|<0.5|1.2",
    ],
)
def test_spellings_of_quantities(cells):
    with pytest.raises(wilks.DataError, match="would become dummy variables"):
        wilks.fit("y ~ x", "exponential", data={"y": HOURS, "x": np.resize(cells.split("|"), 12)})


@pytest.mark.parametrize(
    "cells", ["1st|2nd|3rd", "0-4|5-9|10+", "<5|5-10|>10", "1|2|3", "A1|A2|B1", "1a|1b|2a", "1 Poor|2 Fair|3 Good"]
)
def test_ordinary_labels_with_digits(cells):
    assert len(wilks.fit("y ~ x", "exponential", data={"y": HOURS, "x": cells.split("|") * 4}).names) == 3


@pytest.mark.parametrize("source", ["parquet", "streamed parquet"])
@pytest.mark.parametrize("doses", [[1, 2, 10], [0.5, 1.0, 2.5]])
def test_numeric_partition_keys(export_table, tmp_path, doses):
    frame = pd.DataFrame({"hours": HOURS, "dose": doses * 4, "region": ["NA", "a b"] * 6})
    frame.to_parquet(tmp_path / "table", partition_cols=["dose", "region"])
    fit, expected = (wilks.fit("hours ~ dose + region", "exponential", data=d) for d in (tmp_path / "table", frame))
    assert fit.estimates == approx(expected.estimates, rel=1e-4)


@typed_sources
def test_category_order_is_kept(export_table):
    levels = ["9%", "50%", "100%"]  # Declared categories are never taken for quantities.
    data = export_table(hours=HOURS, grade=pd.Categorical(np.repeat(levels[::-1], 4), levels, ordered=True))
    if isinstance(data, pl.DataFrame):
        data = data.cast({"grade": pl.String}).cast({"grade": pl.Enum(levels)})
    assert wilks.fit("hours ~ grade", "exponential", data=data).names[1:] == ("grade[T.50%]", "grade[T.100%]")


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_parquet_categoricals_match_their_data_frame(tmp_path, library):
    path = tmp_path / "data.parquet"
    if library == "polars":
        frame = pl.DataFrame({"hours": HOURS, "g": pl.Series(list("cab") * 4, dtype=pl.Categorical)})
        frame.write_parquet(path)
    else:
        frame = pd.DataFrame({"hours": HOURS, "g": pd.Categorical([8, 4, 6] * 4)})
        frame.to_parquet(path)
    assert (
        wilks.fit("hours ~ g", "exponential", data=path).names
        == wilks.fit("hours ~ g", "exponential", data=frame).names
    )


@all_sources
def test_nullable_booleans_keep_coefficient_names(export_table):
    data = export_table(hours=HOURS, flag=pd.array([None, *[True, False] * 5, True], "boolean"))
    assert wilks.fit("hours ~ flag", "exponential", data=data).names == ("Intercept", "flag")
    assert wilks.fit("hours ~ C(flag)", "exponential", data=data).names == ("Intercept", "C(flag)[T.True]")


def test_merged_workbook_cells(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "data.xlsx"
    for row in (["Trial"], ["rig", "hours"], ["a", 2], [None, 5], ["b", 11], [None, 19]):
        book.active.append(row)
    for cells in ("A1:B1", "A3:A4", "A5:A6"):
        book.active.merge_cells(cells)
    book.save(path)
    assert wilks.fit("hours", "normal", data=path, by="rig").estimates["mu"] == approx([3.5, 15])
    with pytest.raises(wilks.DataError, match="merged cell at row 4"):
        wilks.fit("rig", "normal", data=path)


@all_sources
def test_na_is_a_region(export_table):
    fit = wilks.fit("hours", "exponential", data=export_table(hours=HOURS, area=["NA", "EU", "APAC"] * 4), by="area")
    assert (fit.groups.tolist(), fit.n.tolist()) == (["APAC", "EU", "NA"], [4, 4, 4])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,country\n1,US\n2,NA\n", ["NA", "US"]),
        ("x,g\n1,M\n2,NA\n3,F\n", ["F", "M"]),
        ('"x","g"\n1,"CA"\n2,NA\n', ["CA"]),
        ("x,g\n5,CA\n2,NA\nNA,CA\n", ["CA"]),
        ("x,g\n1,CA\n2,NA\n", None),
        ("x,region\n1,Europe\n2,NA\n", None),
        ("x,region\n1,EU\n2,NA\nNA,EU\n", None),
    ],
)
def test_na_among_other_labels(tmp_path, text, expected):
    (path := tmp_path / "data.csv").write_text(text)
    table = open_table(path)
    if expected is None:
        with pytest.raises(wilks.DataError, match=r"'NA' at row 3 .* a label or a missing value"):
            gather_rows("x", {"by": table.names[1]}, table)
    else:
        assert gather_rows("x", {"by": table.names[1]}, table).labels.tolist() == expected


@all_sources
def test_an_event_column_of_ones_and_blanks(export_table):
    data = export_table(hours=HOURS, failed=np.where(EVENTS, 1, np.nan), partial=[1] * 10 + [np.nan, 0])
    with pytest.raises(wilks.DataError, match=r"'failed' contains only 1 and blanks \(3\)"):
        wilks.fit("hours", "exponential", data=data, event="failed")
    assert wilks.fit("hours", "exponential", data=data, event="failed", missing="drop").dropped == 3
    assert wilks.fit("hours", "exponential", data=data, event="partial").dropped == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_encodings_are_detected_from_late_characters(tmp_path, monkeypatch, encoding, compress):
    monkeypatch.setattr(delimited, "_BUFFER_SIZE", 1024)
    (path := tmp_path / "data.csv").write_bytes(compress(("x,g\n" + "1,a\n" * 1500 + "2,Süd ±5 €\n").encode(encoding)))
    assert gather_rows("x", {"by": "g"}, open_table(path)).labels.tolist() == ["Süd ±5 €", "a"]


@all_sources
def test_event_codes_and_expressions(export_table):
    data = export_table(hours=HOURS, failed=np.where(EVENTS, "Y", "N"), state=np.where(EVENTS, "F", "S"))
    for response, event in (("hours", "failed"), ("hours", "state == 'F'"), ("hours ~ 1", "state not in ['S', 'X']")):
        fit = wilks.fit(response, "exponential", data=data, event=event)
        assert fit.loglik == approx(9 * np.log(9 / HOURS.sum()) - 9)
    with pytest.raises(wilks.DataError, match=r"'S' at .* give an expression"):
        wilks.fit("hours", "exponential", data=data, event="state")
    with pytest.raises(wilks.DataError, match="has the label 'S', but not 's'"):
        wilks.fit("hours", "exponential", data=data, event="state != 's'")


def test_trials_as_an_expression():
    data = {"dead": [1, 4, 9], "alive": [9, 8, 2]}
    fit = wilks.fit("dead", "binomial", data=data, trials="dead + alive")
    assert fit.estimates["p"] == approx(14 / 33)
    assert fit.predict(data).value == approx(np.array([10, 12, 11]) * 14 / 33)
    with pytest.raises(wilks.DataError, match="Unknown column 'alve'"):
        wilks.fit("dead", "binomial", data=data, trials="dead + alve")


@all_sources
def test_inequalities_in_the_response_are_censored(export_table):
    cells = ["0.7", "1.9", "3.1", "0.9", "2.2", "1.4", "<0.5", "≤ 0.2", ">10", "4.5", "0.8", "1.1"]
    lower = [0.7, 1.9, 3.1, 0.9, 2.2, 1.4, np.nan, np.nan, 10, 4.5, 0.8, 1.1]
    upper = [0.7, 1.9, 3.1, 0.9, 2.2, 1.4, 0.5, 0.2, np.nan, 4.5, 0.8, 1.1]
    data = export_table(conc=cells)
    fit = wilks.fit("conc", "lognormal", data=data)
    assert fit.estimates == approx(wilks.fit(wilks.between(lower, upper), "lognormal").estimates, rel=1e-4)
    assert "2 left-censored" in str(fit)
    assert "1 right-censored" in str(fit)
    with pytest.raises(wilks.DataError):
        wilks.fit("log(conc) ~ 1", "normal", data=data)


def test_strict_and_weak_inequalities_of_counts():
    fit = wilks.fit([3, 4, "<2", "<=2", ">5", ">=5"], "poisson")
    expected = wilks.fit(wilks.between([3, 4, np.nan, np.nan, 5, 4], [3, 4, 1, 2, np.nan, np.nan]), "poisson")
    assert fit.loglik == approx(expected.loglik)


def test_censored_values_that_cannot_be_used():
    with pytest.raises(wilks.DataError, match="contradicts the < or >"):
        wilks.fit([1, 2, "<0.5"], "lognormal", event=[1, 1, 0])
    with pytest.raises(wilks.DataError, match=r"'ND' at index 2.*as <0\.5"):
        wilks.fit([1, 2, "ND"], "lognormal")


@pytest.mark.parametrize("term", ["cr(x, df=4)", "cc(x, df=4)", "bs(x, df=5, include_intercept=True)"])
def test_splines_with_an_intercept_span_the_same_model(term):
    data = {"y": HOURS, "x": np.linspace(0, 1, 12)}
    fit, expected = (wilks.fit(f"y ~ {intercept} + {term}", "normal", data=data) for intercept in "10")
    assert fit.names[0] == "Intercept"
    assert fit.predict({"x": [0.3, 0.8]}).value == approx(expected.predict({"x": [0.3, 0.8]}).value)


def test_the_dataset_is_immutable():
    original = wilks.fit("y ~ x", "weibull", data={"y": HOURS, "x": np.arange(12)}, event=EVENTS).solution.model.dataset
    for dataset in (original, pickle.loads(pickle.dumps(original))):
        with pytest.raises(FrozenInstanceError):
            dataset.weights = HOURS
        with pytest.raises(TypeError):
            dataset.columns["x"] = HOURS
        arrays = dataset.columns["x"], dataset.kinds, dataset.n, *dataset.designs.values()
        assert not any(array.flags.writeable for array in arrays)


@pytest.mark.parametrize("argument", ["trials", "offset"])
@pytest.mark.parametrize("convert", [pd.DataFrame, dict, lambda frame: frame[["x"]]], ids=["frame", "dict", "design"])
def test_differing_pandas_indexes_are_rejected_in_predictions(argument, convert):
    frame = pd.DataFrame({"x": HOURS / 1000, "k": EVENTS, "n": np.arange(12) + 2})
    fit = wilks.fit("k", "binomial", data=frame, design=frame[["x"]], trials="n", offset=0.5)
    with pytest.raises(wilks.DataError, match=f"{argument} have different pandas indexes"):
        fit.predict(convert(frame[::-1]), **{"offset": 0, "trials": 1, argument: frame.n})


def test_differing_pandas_labels_are_rejected_with_axis():
    hours, events = pd.DataFrame({"a": HOURS, "b": HOURS[::-1]}), pd.DataFrame({"a": EVENTS, "b": 1})
    for response, event, axis in (
        (hours[::-1], events.a, 0),
        (hours, events[["b", "a"]], 0),
        (hours.T, events.a[::-1], 1),
    ):
        with pytest.raises(wilks.DataError, match="different pandas indexes"):
            wilks.fit(response, "exponential", event=event, axis=axis)
    assert wilks.fit(hours.T, "exponential", event=events.a, axis=1).estimates["rate"] == approx(9 / HOURS.sum())


def test_design_columns_are_matched_by_label(tmp_path):
    design = pd.DataFrame({"a": EVENTS, "b": np.arange(12.0)})
    expected = design.to_numpy() @ np.linalg.lstsq(design, HOURS)[0]
    fit = wilks.fit(HOURS, "normal", design=design)
    for each in (fit, wilks.load(fit.save(tmp_path / "fit.wilks"))):
        for data in (design[["b", "a"]].assign(c=1), design.to_numpy(), design.set_axis(["u", "v"], axis=1)):
            assert each.predict(data).value == approx(expected)
        with pytest.raises(wilks.DataError, match="Unknown column 'a'"):
            each.predict(design[["b"]].assign(c=1))


def test_predictions_take_file_options(tmp_path):
    (path := tmp_path / "new.csv").write_text("x;rig\n1,250;a\n")
    fit = wilks.fit("y ~ x", "normal", data={"x": [0, 0, 1, 1], "y": [-1, 1, 1, 3]})
    assert fit.predict(path, decimal=",").value == approx([2.5])


@pytest.mark.parametrize("convert", [pd.Series, pl.Series, lambda values: pd.Series(values, dtype="Float64")])
def test_total_in_a_series(convert):
    series = convert([*HOURS, HOURS.sum()])
    with pytest.raises(wilks.DataError, match="sum of other rows at index 12"):
        wilks.fit(series, "exponential")
    assert wilks.fit(series, "exponential", keep_totals=True).n == 13


@pytest.mark.parametrize("labels", [("", ""), ("A yht.", "B yht."), ("A total", "B total")])
@pytest.mark.parametrize("counts", [(1, 2, 3, 1, 1, 2), (0, 2, 2, 1, 0, 1)])
def test_subtotals_of_small_counts(tmp_path, labels, counts):
    frame = pd.DataFrame({"site": ["A", "A", labels[0], "B", "B", labels[1]], "faults": counts})
    frame.to_csv(path := tmp_path / "data.csv", index=False)
    for data in (frame, path):
        with pytest.raises(wilks.DataError, match="sum of other rows"):
            wilks.fit("faults", "poisson", data=data)


def test_merged_cells_of_an_opendocument_sheet(tmp_path):
    def format_cell(value, attributes=""):
        return f'<table:table-cell {attributes} office:value-type="float" office:value="{value}"/>'

    merged, covered = 'table:number-rows-spanned="2"', "<table:covered-table-cell/>"
    header = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = [header.format("rig") + header.format("hours")]
    for rig, first, second in ((1, 2, 5), (2, 11, 19)):
        rows += [format_cell(rig, merged) + format_cell(first), covered + format_cell(second)]
    margin = '<table:table-cell table:number-columns-repeated="2"/>'
    body = f'<table:table-row table:number-rows-repeated="3">{margin}</table:table-row>'
    body += "".join(f"<table:table-row>{margin}{row}</table:table-row>" for row in rows)
    names = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    with zipfile.ZipFile(path := tmp_path / "data.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {names}><table:table table:name="a">{body}</table:table>'
            "</office:document-content>",
        )
    assert wilks.fit("hours", "normal", data=path, by="rig").estimates["mu"] == approx([3.5, 15])


def test_values_at_an_endpoint_with_known_columns():
    data = {"y": ["<200", *map(str, HOURS[1:])], "x": EVENTS}
    linear = wilks.fit("y ~ x", "normal", data=data)
    assert wilks.fit("y ~ a + b * x", "normal", data=data, coefficients={"a": 1, "b": 1}).loglik == approx(
        linear.loglik
    )
    fit = wilks.fit("y ~ a * x", "exponential", data={"y": [0, 1, 2], "x": [1, 1, 2]}, coefficients={"a": 1})
    assert fit.estimates["a"] == approx(2 / 3)  # The mean of y / x.


def test_open_censoring_limit_does_not_mark_a_total_row():
    lower = np.array([2.0, 2, 0, 0, 0, 2, 0, 0, 6, 2, 0, 2, 0, 2])
    table = pd.DataFrame({"lower": lower, "upper": np.where(lower == 6, np.inf, lower + 2)})
    assert wilks.fit(wilks.between("lower", "upper"), "exponential", data=table).n == len(table)
