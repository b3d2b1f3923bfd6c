"""Variants of a file give the result of the clean file, or an error that names the cause."""

import _thread
import gzip
import signal
import struct
import subprocess
import sys
import threading
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import wilks
from wilks.data.files import delimited, duckdb_backend, open_table
from wilks.data.gather import build_column_requests, gather_rows
from wilks.data.labels import Factor, concatenate_factors

HOURS, FAILED, SITES = [17.88, 1234.5, 0.25, 33.0], [1, 0, 1, 1], ["north", "south", "north", "São Paulo"]
CLEAN = "hours,failed,site\n17.88,1,north\n1234.5,0,south\n0.25,1,north\n33,1,São Paulo\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
OPTIONS = {"event": "failed", "by": "site"}


@pytest.fixture(params=["csv module", "duckdb"])
def write_file(request, tmp_path, monkeypatch):
    """Return a function that writes a file. Each test that uses it runs with both CSV parsers."""
    if request.param == "duckdb":
        monkeypatch.setattr(delimited, "MIN_DUCKDB_BYTES", 0)

    def write_content(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


def read_numbers(path, name="x", **read_options):
    return gather_rows(name, {}, open_table(path, **read_options)).columns["x"]


def assert_clean(path, **read_options):
    rows = gather_rows("hours", OPTIONS, open_table(path, **read_options))
    assert rows.columns["x"].tolist() == HOURS
    assert rows.columns["event"].tolist() == FAILED
    assert rows.labels[rows.columns["by"]].tolist() == SITES
    assert rows.dropped_count.sum() + rows.unlabelled_count == 0


FILE_VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": "".join('"' + line.replace(";", '","') + '"\n' for line in EUROPEAN.splitlines()),
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "byte-order mark": "\ufeff" + CLEAN.replace("hours", '"hours"'),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "mixed line endings": CLEAN.replace("\n", "\r\n", 2),
    "no last line ending": CLEAN.rstrip(),
    "title": "Pump trial, spring 2026\n\n" + CLEAN,
    "padded title": "Hours,,\nYear,2026,\n,,\n" + CLEAN,
    "title on two lines": '"Pump\ntrial",,\n' + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "empty rows": "\n" + CLEAN.replace("south\n", "south\n\n,,\n") + "\n\n",
    "row of spaces": CLEAN.replace("south\n", "south\n   \n"),
    "header case": CLEAN.replace("hours,failed,site", " Hours , FAILED,Site "),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "index column": "".join(f"{index or ''},{line}\n" for index, line in enumerate(CLEAN.splitlines())),
    "notes in some rows": CLEAN.replace("site", "site,note").replace("south", 'south,"leaked;\n""badly"""'),
    "booleans": CLEAN.replace(",1,", ",TRUE,").replace(",0,", ",false,"),
    "yes and no": CLEAN.replace(",1,", ",Yes,").replace(",0,", ",no,"),
    "wide digits": CLEAN.replace("17.88", "１７．８８"),
    "exponents": CLEAN.replace("1234.5", "+1.2345E+03"),
    "decomposed accent": CLEAN.replace("ã", "a\u0303"),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants(write_file, variant):
    assert_clean(write_file(FILE_VARIANTS[variant]))


def test_encodings_and_gzip(write_file):
    assert_clean(write_file(gzip.compress(CLEAN.encode()), "data.csv.gz"))
    assert_clean(write_file(gzip.compress(CLEAN.encode()), "download"))
    for encoding in ("cp1252", "utf-16"):
        path = write_file(CLEAN.encode(encoding))
        assert_clean(path, encoding=encoding)
        assert_clean(path)
        with pytest.raises(wilks.DataError, match="--encoding"):
            assert_clean(path, encoding="utf-8")
    with pytest.raises(wilks.DataError, match="Unknown encoding 'ansi-ish'"):
        open_table(path, encoding="ansi-ish")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n17,88\n\n3\n1,234\n", [17.88, 3, 1.234]),
        ("Lives, 1956\nx\n17,88\n3,5\n", [17.88, 3.5]),
        ("X\n\nx\n1.5\n\u22122\n", [1.5, -2]),
        ("x\n1.234\n5.678\n", [1.234, 5.678]),
        ("x;y\n1,234;0,5\n5,678;2\n", [1.234, 5.678]),
        ("x;y\n1.234;0.5\n5.678;2\n", [1.234, 5.678]),
        ('x,y\n"1,234",a\n"2,345.5",b\n', [1234, 2345.5]),
        ("x,2020\n007,1\n-inf,2\n", [7, -np.inf]),
        ("y,x\nx,1\nb,2\n", [1, 2]),
    ],
)
def test_columns_that_could_be_misread(write_file, text, expected):
    assert read_numbers(write_file(text)).tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title\n\nx,y\n1,a\n\n,\n12 kg,b\n", "'12 kg' at row 7 of .*data.csv, which is not a number"),
        ("x,y\n(h),\n1,a\n2,b\n", r"'\(h\)' at row 2"),
        ("x\nabc\n1\n2\n", "'abc' at row 2"),
        ("x\n1\n1_000\n", "'1_000' at row 3"),
        ("x\n1\n+-1\n", r"'\+-1' at row 3"),
        ("x\n1\nno\n", "'no' at row 3"),
        ("x\n1\n10²\n", "'10²' at row 3"),
        ('x,y\n1.5,a\n"1,234",b\n', "'1,234' at row 3 .* ambiguous.*--decimal"),
        ("x\n987\n1,234\n", "'1,234' at row 3 .* ambiguous"),
        ("x;y\n987;a\n1.234;b\n", "'1.234' at row 3 .* ambiguous"),
        ("x;y\n1,5;a\n2,5;a\n3.5;b\n", "'3.5' at row 4 .* decimal comma"),
        ("x,y\n1.5,a\n2,5,b\n", "3 cells at row 3 .* but 2 in the header"),
        ('x,y\n1,a\n2,"b\n3,c\n4,"d"\n', "double quote at row 3"),
        ("y,x\na,1\nb,2\nTotal,3\n", "'Total' at row 4"),
        ("x,X,x\n1,2,3\n", "Columns 1, 3 of .* named 'x'"),
        ("title\nxs,y\n1,2\n", "Unknown column 'x'. Did you mean 'xs'. The choices are: xs, y"),
        ("x, h;rig\n17,88;A\n", "The choices are: x, h, rig"),
        ("1,2\n3,4\n", "first row must name the columns"),
        ("1,2,north\n3,4,south\n", "first row must name the columns"),
        ("x y\n3 1\n4 0\n", "not by spaces"),
        ("x,y\n", "no rows of data"),
        ("\n\n", "is empty"),
    ],
)
def test_errors_name_the_cause(write_file, text, message):
    with pytest.raises(wilks.DataError, match=message):
        read_numbers(write_file(text))


def test_the_decimal_mark_can_be_named(write_file):
    path = write_file("x\n987\n1,234\n")
    assert read_numbers(path, decimal=".").tolist() == [987, 1234]
    assert read_numbers(path, decimal=",").tolist() == [987, 1.234]


def test_missing_cells_are_counted_and_later_errors_name_the_row(write_file):
    path = write_file("Trial\n\nx,y\n1,a\nNA,b\n\n,c\nn/a,d\n-2,e\n4,f\n")
    assert wilks.fit("x", "normal", data=path).dropped == 3
    with pytest.raises(wilks.DataError, match=r"support .* -2 at row 9 of"):
        wilks.fit("x", "weibull", data=str(path))
    with pytest.raises(wilks.DataError, match=r"row 5 of .*row 7 of .*row 8 of"):
        wilks.fit("x", "normal", data=path, missing="raise")


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ("10 2 NA 2", [2, 10]),
        ("007 7 08", ["007", "08", "7"]),
        ("1.10 1.1", ["1.1", "1.10"]),
        ("10,5 2,5", [2.5, 10.5]),
        ("9007199254740993 9007199254740992", [9007199254740992, 9007199254740993]),
        ("1E5 2E5", ["1E5", "2E5"]),
        ("None Na", ["Na", "None"]),
        ("TRUE false", [False, True]),
    ],
)
def test_label_conversion_is_lossless(write_file, cells, labels):
    rows = gather_rows(
        "x", {"by": "g"}, open_table(write_file("x;g\n" + "".join(f"1;{cell}\n" for cell in cells.split())))
    )
    assert [(type(label), label) for label in rows.labels.tolist()] == [(type(label), label) for label in labels]


def test_covariates_are_numbers_or_categories(write_file):
    table = open_table(write_file("x,dose,code,ward\n1,2,007,1\n2,10,010,2\n3,2,007,3a\n"))
    covariates = gather_rows("x", {}, table, covariates=["dose", "code", "ward"], factors=["ward"]).covariates
    assert (covariates["dose"].dtype, covariates["dose"].tolist()) == (np.int64, [2, 10, 2])
    assert covariates["code"].levels.tolist() == ["007", "010"]
    assert covariates["ward"].levels.tolist() == ["1", "2", "3a"]
    with pytest.raises(wilks.DataError, match="'3a' at row 4"):
        gather_rows("x", {}, table, covariates=["ward"])


# DuckDB's auto-detection silently misreads each of the following files.


@pytest.mark.parametrize(("separator", "last"), [(",", "2.6"), (";", "2,6"), (";", "2.6"), ("\t", "2,6")])
def test_a_late_fraction_is_not_rounded(write_file, separator, last):
    x = read_numbers(write_file(f"x{separator}y\n" + f"1{separator}a\n" * 30_000 + f"{last}{separator}a\n"))
    assert (len(x), x[-1]) == (30_001, 2.6)


def test_a_long_last_row_does_not_hide_the_others(write_file):
    with pytest.raises(wilks.DataError, match="4 cells at row 3002"):
        read_numbers(write_file("x,y\n" + "1,2\n" * 3000 + "1,2,3,4\n"))


def test_a_hash_is_not_a_comment(write_file):
    rows = gather_rows("x", {"by": "g"}, open_table(write_file("g,x\n#1,1\n#2,2\nunit #3,3\n")))
    assert (rows.labels.tolist(), rows.columns["x"].tolist()) == (["#1", "#2", "unit #3"], [1, 2, 3])


@pytest.mark.parametrize("name", ["d[1]", "d?", "d*", "it's"])
def test_a_path_is_not_a_glob(write_file, name):
    directory = write_file("x\n1\n", "d1.csv").parent
    assert read_numbers(write_file("x\n2\n", f"{name}.csv")).tolist() == [2]
    for stem, value in (("d1", 1), (name, 2)):
        pq.write_table(pa.table({"x": [value]}), directory / f"{stem}.parquet")
    assert read_numbers(directory / f"{name}.parquet").tolist() == [2]


def test_a_partition_key_does_not_overwrite_a_column(write_file):
    path = write_file("x\n1\n", "x=9/data.csv")
    assert read_numbers(path).tolist() == [1]
    path.unlink()
    pq.write_table(pa.table({"x": [2]}), path.with_suffix(".parquet"))
    assert read_numbers(path.parent.parent).tolist() == [2]


def test_ctrl_c_in_duckdb_is_a_keyboard_interrupt(request):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    with pytest.raises(KeyboardInterrupt), duckdb_backend.open_connection() as database:  # noqa: PT012
        threading.Timer(0.1, _thread.interrupt_main).start()
        database.execute("SELECT sum(hash(i)) FROM range(300000000) t(i)").fetchall()


def test_only_local_paths(tmp_path):
    with pytest.raises(wilks.DataError, match="only local files"):
        open_table(tmp_path.as_uri())
    with pytest.raises(wilks.DataError, match="There is no file"):
        open_table(tmp_path / "absent.csv")
    with pytest.raises(wilks.DataError, match="contains no CSV"):
        open_table(tmp_path)


def test_every_digit_is_kept(write_file):
    x = np.random.default_rng(0).standard_normal(3000) * 10.0 ** np.arange(-150, 150, 0.1)
    assert_array_equal(read_numbers(write_file("x\n" + "\n".join(map(repr, x.tolist())))), x)


def test_duckdb_reads_regular_rows_and_falls_back_for_irregular_ones(tmp_path, monkeypatch):
    x = np.arange(120_000) + 0.5
    path = tmp_path / "large.csv"
    path.write_text("x,y\n" + "".join(f"{value},TRUE\n" for value in x.tolist()) + "NA,false\n,\n")
    with monkeypatch.context() as patch:
        patch.delattr(delimited.DelimitedReader, "read_records")
        assert_array_equal(read_numbers(path), x)
        assert read_numbers(path, "y").sum() == len(x)
    with path.open("a") as file:
        file.write("   \n7\n")
    assert_array_equal(
        np.concatenate([chunk["x"] for chunk in open_table(path).iter_chunks(["x"], 5000)]), [*x, np.nan, 7]
    )


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_chunks_of_a_directory_concatenate_to_the_table(write_file, file_format):
    x, g = np.arange(9000) + 0.5, np.arange(9000) // 800
    for file_index, rows in enumerate(np.split(np.arange(9000), [10, 6000])):
        path = write_file(
            "x;g\n" + "".join(f"{x[row]};{g[row]}\n" for row in rows).replace(".", ","), f"d/{file_index}.{file_format}"
        )
        if file_format == "parquet":
            pq.write_table(pa.table({"g": g[rows], "x": x[rows]}), path)
    write_file("", "d/_SUCCESS")
    table = open_table(path.parent)
    assert table.estimated_row_count == pytest.approx(9000, rel=0.3)
    chunks = list(table.iter_chunks(build_column_requests("x", {"by": "g"}), 2500))
    chunk_rows = [gather_rows("x", {"by": "g"}, chunk) for chunk in chunks]
    assert max(map(len, chunk_rows)) <= 2500
    assert_array_equal(np.concatenate([rows.columns["x"] for rows in chunk_rows]), x)
    groups = table.infer_label_types(
        concatenate_factors([Factor(rows.labels, rows.columns["by"]) for rows in chunk_rows], "g")
    )
    assert_array_equal(groups.levels[groups.codes], g)
    assert groups.levels.tolist() == list(range(12))
    assert chunk_rows[-1].format_location(len(chunk_rows[-1]) - 1) == f"row {3000 + (file_format == 'csv')} of {path}"


def test_parquet(tmp_path):
    path = tmp_path / "data.parquet"
    columns = {"Hours": [Decimal(str(h)) for h in HOURS], "failed": list(map(bool, FAILED)), "site": SITES}
    pq.write_table(pa.table(columns | {"lists": [[1]] * 4, "nullable": [1, None, 3, 4], "id": [2, None, 2, 10]}), path)
    assert_clean(path)
    rows = gather_rows("nullable", {"by": "id"}, open_table(path))
    assert (rows.columns["x"].tolist(), rows.labels.tolist(), rows.unlabelled_count) == ([1, 3, 4], [2, 10], 1)
    with pytest.raises(wilks.DataError, match="'São Paulo' at row 4 of"):
        read_numbers(path, "site")
    with pytest.raises(wilks.DataError, match="not one value in each row"):
        read_numbers(path, "lists")
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(wilks.DataError, match="cannot be read as Parquet"):
        read_numbers(path)


def test_parquet_partitions_are_columns(tmp_path):
    pq.write_to_dataset(pa.table({"x": [1, 2, 3], "g": ["a b", "c", "a b"]}), tmp_path, partition_cols=["g"])
    rows = gather_rows("x", {"by": "g"}, open_table(tmp_path))
    assert sorted(zip(rows.columns["x"], rows.labels[rows.columns["by"]], strict=True)) == [
        (1, "a b"),
        (2, "c"),
        (3, "a b"),
    ]


def test_workbook(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "data.xlsx"
    book.active.append(["About this trial"])
    sheet = book.create_sheet("Data")
    for row in (["Pumps"], [], [None, "Hours", "failed", "site"]):
        sheet.append(row)
    for hours, failed, site in zip(HOURS, FAILED, SITES, strict=True):
        sheet.append([None, str(hours) if hours < 1 else hours, bool(failed), site])
    book.save(path)
    assert_clean(path)
    assert_clean(path, decimal=".")
    book.copy_worksheet(sheet)["B5"] = "#DIV/0!"
    book.save(path)
    assert_clean(path, sheet="data")
    with pytest.raises(wilks.DataError, match=r"Several sheets .*'Data', 'Data Copy'.*--sheet"):
        assert_clean(path)
    with pytest.raises(wilks.DataError, match="'#DIV/0!' at row 5 of"):
        assert_clean(path, sheet="Data Copy")
    with pytest.raises(wilks.DataError, match="Unknown sheet 'Dta'"):
        assert_clean(path, sheet="Dta")
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(wilks.DataError, match="cannot be read as a workbook"):
        assert_clean(path)


def test_a_small_file_needs_no_table_library(tmp_path):
    (path := tmp_path / "data.csv").write_text(CLEAN, encoding="utf-8")
    code = f"import sys, wilks; wilks.fit('hours', 'weibull', data={str(path)!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert "numpy" in loaded
    assert not {"pandas", "pyarrow", "duckdb", "narwhals"} & set(loaded)


def test_labels_that_differ_only_in_case_warn(write_file):
    with pytest.warns(wilks.WilksWarning, match="'North' and 'north' are kept apart"):
        rows = gather_rows("x", {"by": "g"}, open_table(write_file("x,g\n1,north\n2,North\n")))
    assert rows.labels.tolist() == ["North", "north"]


def test_a_quoted_empty_cell_in_a_single_column_is_a_missing_value(write_file):
    assert gather_rows("x", {}, open_table(write_file('x\n1\n""\n\n2\n'))).dropped_count == 1


def test_workbook_with_a_truncated_sheet_is_rejected(tmp_path):
    def encode_text(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    # An xlsb workbook: the record of one sheet, then the records that end the list of sheets and the workbook.
    sheet = struct.pack("<II", 0, 1) + encode_text("rId1") + encode_text("Data")
    with zipfile.ZipFile(path := tmp_path / "data.xlsb", "w") as archive:
        archive.writestr("xl/workbook.bin", b"\x9c\x01%c%b\x90\x01\x00\x84\x01\x00" % (len(sheet), sheet))
        archive.writestr("xl/_rels/workbook.bin.rels", '<Relationship Id="rId1" Target="sheet.bin"/>')
        archive.writestr("xl/sheet.bin", b"")
    with pytest.raises(wilks.DataError, match="cannot be read as a workbook"):
        open_table(path)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_summary_row_at_the_end_is_rejected(write_file, compress):
    path = write_file(compress(b"site,hours\na,17.5\nb,12.25\nc,30\nAverage,19.92\n"))
    with pytest.raises(wilks.DataError, match="'Average' at row 5"):
        wilks.fit("hours", "exponential", data=path)
