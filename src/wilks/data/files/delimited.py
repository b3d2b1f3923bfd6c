"""CSV and other delimited text.

Python's `csv` module defines the result. DuckDB accelerates large files: it is given the complete format and converts
only plain numbers. At the first irregular row or cell, the `csv` module continues.
"""

from __future__ import annotations

import codecs
import csv
import gzip
import math
import re
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np

from wilks.data.files import duckdb_backend
from wilks.data.files.cells import NumberParser, detect_decimal_mark
from wilks.data.files.grid import TAIL_ROW_COUNT, ColumnParsers, GridReader
from wilks.data.files.header import Record, TableLayout, find_layout, iter_records
from wilks.data.files.reader import ColumnBlock
from wilks.data.table import HEAD_ROW_COUNT
from wilks.errors import DataError

MIN_DUCKDB_BYTES = 2**19
"""The file size from which DuckDB saves more time than its import takes."""
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
"""For a single column, whose numbers may have decimal commas."""
_BUFFER_SIZE, _TAIL_BYTES = 2**21, 2**13
"""The bytes that are read at once, and those at the end of a large file that are searched for a summary row."""
_GZIP_COMPRESSION_RATIO = 3
"""A typical value for numeric text, used only to decide whether to stream."""
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""The encodings in which spreadsheets export text, from the most to the least restrictive."""
_NON_ASCII_BYTES = bytes(range(128, 256))


class TextFile:
    """The lines of a text file, which may be a table under several separators."""

    def __init__(self, path: Path, source: str, encoding: str | None, decimal: str | None, is_gzipped: bool) -> None:
        self.path, self.source, self.decimal, self.is_gzipped = path, source, decimal, is_gzipped
        self.encoding = encoding or self._detect_encoding()
        self.first_lines = list(islice(self.read_lines(), HEAD_ROW_COUNT))

    @contextmanager
    def _open_stream(self, mode: str, encoding: str | None = None) -> Iterator[Any]:
        opener: Any = gzip.open if self.is_gzipped else open
        try:
            with opener(self.path, mode, encoding=encoding) as stream:
                yield stream
        except (OSError, EOFError, zlib.error) as error:
            raise DataError(f"{self.source} cannot be read: {error}.") from None

    def _detect_encoding(self) -> str:
        """Return the encoding of the first block that is not ASCII, without a character that the block's end splits."""
        with self._open_stream("rb") as stream:
            sample = next(filterfalse(bytes.isascii, iter(partial(stream.read, _BUFFER_SIZE), b"")), b"")
        sample = sample.rstrip(_NON_ASCII_BYTES) if len(sample) == _BUFFER_SIZE else sample
        # Tables are full of symbols, so the library's ranking by resemblance to prose is not used.
        matches = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=math.inf)
        return min((match.encoding for match in matches), key=_ENCODINGS.index, default="utf_8").replace("_", "-")

    def read_lines(self) -> Iterator[str]:
        """Yield the decoded lines, without a byte-order mark."""
        try:
            with self._open_stream("rt", self.encoding) as stream:
                yield stream.readline().removeprefix("\ufeff")
                yield from stream
        except UnicodeError:
            raise DataError(
                f"{self.source} is not {self.encoding} text. Name its encoding with --encoding (encoding= in Python). "
                "If it is not text, save it as CSV, Parquet or xlsx."
            ) from None
        except LookupError:
            raise DataError(f"Unknown encoding {self.encoding!r}. Try utf-8, cp1252, latin-1 or utf-16.") from None

    def read_last_lines(self) -> list[str]:
        """Return the complete lines in the last `_TAIL_BYTES` of UTF-8 text."""
        with self._open_stream("rb") as stream:
            # A compressed file has no random access, so it is read to its end.
            stream.seek(0 if self.is_gzipped else max(self.path.stat().st_size - _TAIL_BYTES, 0))
            last_blocks = deque(iter(partial(stream.read, _BUFFER_SIZE), b""), maxlen=2)
        return b"".join(last_blocks)[-_TAIL_BYTES:].decode(errors="replace").splitlines()[1:]

    def find_reader(self, names: Sequence[str]) -> DelimitedReader | None:
        """Return the most plausible interpretation that has all columns `names`, or None."""
        text, readers = "".join(self.first_lines), []
        for separator in (*(separator for separator in _SEPARATORS if separator in text), _NO_SEPARATOR):
            head: list[Record] = []
            with suppress(csv.Error):
                head.extend(iter_records(parse_csv_lines(self.first_lines, separator, strict=False)))
            if (layout := find_layout(head, names)) and _is_plausible(separator, layout):
                readers.append(DelimitedReader(self, separator, layout))
        return max(readers, key=lambda reader: reader.layout.score, default=None)


def _is_plausible(separator: str, layout: TableLayout) -> bool:
    if separator == ",":
        # The commas in "life, h;rig" over "17,88;A" are not separators, even if the requested column is "life".
        rows = ["".join(map(str.strip, cells)) for _, cells in (layout.header, *layout.head[:20])]
        if any(all(other in row for row in rows) for other in ";\t"):
            return False
    return len(layout.names) > 1 or separator == _NO_SEPARATOR


def parse_csv_lines(lines: Iterable[str], separator: str, strict: bool) -> Iterator[list[str]]:
    """Split lines into cells, ignoring spaces around quoted cells."""
    trimmed = (line.rstrip(" \n") + "\n" for line in lines)
    rows = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=strict)
    # Programs write a missing value in a single column as "". A blank line is an empty row.
    return (["NaN"] if row == [""] else row for row in rows)


class DelimitedReader(GridReader):
    """Reads a text file whose cells are divided by `separator`."""

    def __init__(self, file: TextFile, separator: str, layout: TableLayout) -> None:
        super().__init__(file.source, layout, file.decimal)
        self._file, self._separator = file, separator

    def read_records(self) -> Iterator[Record]:
        number = 0
        try:
            for record in iter_records(parse_csv_lines(self._file.read_lines(), self._separator, strict=True)):
                number = record[0]
                yield record
        except csv.Error as error:
            raise DataError(
                f"A double quote at {self._format_row_number(number + 1)} is not closed at the end of its cell "
                f'({error}). Inside a quoted cell, write a quote as "".'
            ) from None

    @cached_property
    def _table_mark(self) -> str | None:
        """The decimal mark that the separator or the unambiguous cells of any column imply."""
        if self._separator == ",":
            return "."
        return detect_decimal_mark(cell for _, cells in self.layout.head[:100] for cell in cells)

    def infer_default_mark(self, head: Sequence[str]) -> str | None:
        # Semicolons occur with both marks, and 2.464 beside 941 may have a thousands separator.
        is_unknown = self._separator == ";" or any(re.fullmatch(r"\s*\d{3}\s*", cell) for cell in head)
        return self._table_mark or (None if is_unknown else ".")

    def is_quoted(self, text: str) -> bool:
        return any(f'"{text}"' in line for line in self._file.first_lines[self.layout.header[0] :])

    def estimate_row_count(self) -> int:
        lines = self._file.first_lines
        if len(lines) < HEAD_ROW_COUNT:
            return len(self.layout.head)
        size = self._file.path.stat().st_size * (_GZIP_COMPRESSION_RATIO if self._file.is_gzipped else 1)
        return size * len(lines) // sum(map(len, lines))

    def _parse_blocks(
        self, parsers: ColumnParsers, block_size: int | None, skipped_count: int = 0
    ) -> Iterator[ColumnBlock]:
        if self._can_use_duckdb():
            results = duckdb_backend.fetch_columns(self._build_query(parsers), block_size)
            with suppress(duckdb_backend.DuckDBReadError), closing(results):
                for result in filter(lambda result: len(result["column0"]), results):
                    format_location = partial(self._format_offset_location, skipped_count)
                    yield {
                        request: np.asarray(values)
                        if isinstance(parser, NumberParser)
                        else parser.parse_cells(values.tolist(), format_location)
                        for (request, (_, parser)), values in zip(parsers.items(), result.values(), strict=True)
                    }
                    skipped_count += len(result["column0"])
                return
        yield from super()._parse_blocks(parsers, block_size, skipped_count)

    def _format_offset_location(self, row_offset: int, index: int) -> str:
        return self.format_location(row_offset + index)

    def _can_use_duckdb(self) -> bool:
        """Return whether the file is large, UTF-8, and has no irregularity that DuckDB would not report."""
        file = self._file
        if file.path.stat().st_size < MIN_DUCKDB_BYTES or not codecs.lookup(file.encoding).name.startswith("utf-8"):
            return False
        if any(line.count('"') % 2 for line in file.first_lines[: self.layout.header[0]]):
            return False  # DuckDB might count the rows above the data differently.
        records = list(iter_records(parse_csv_lines(file.read_last_lines(), self._separator, strict=False)))
        return self.find_summary_row(records[-TAIL_ROW_COUNT:]) is None

    def _build_query(self, parsers: ColumnParsers) -> str:
        """Return SQL that selects the requested columns from the non-empty rows, with every auto-detection disabled."""
        cells = [f"c{column}" for column in range(len(self.layout.names))]
        selections = (
            _build_number_cast(cells[column], parser)
            if isinstance(parser, NumberParser)
            else f"coalesce({cells[column]}, '')"
            for column, parser in parsers.values()
        )
        first_cell = cells[next(iter(parsers.values()))[0]]
        is_nonempty = f"{first_cell} >= '!'" if len(cells) > 1 else f"{first_cell} >= '!' OR {first_cell} = ''"
        return f"""
            SELECT {", ".join(f"{selection} AS column{index}" for index, selection in enumerate(selections))}
            FROM read_csv(
                {duckdb_backend.quote_local_path(self._file.path)},
                auto_detect = false, hive_partitioning = false, strict_mode = true,
                header = false, skip = {self.layout.header[0]}, delim = {duckdb_backend.quote_string(self._separator)},
                quote = '"', escape = '"', comment = '', allow_quoted_nulls = false,
                compression = '{"gzip" if self._file.is_gzipped else "none"}', buffer_size = {_BUFFER_SIZE},
                columns = {{{", ".join(f"{cell}: 'VARCHAR'" for cell in cells)}}}
            )
            WHERE CASE WHEN {is_nonempty} THEN true ELSE trim(concat({", ".join(cells)}), ' \t') <> '' END"""


def _build_number_cast(cell: str, parser: NumberParser) -> str:
    """Return SQL that converts a plain number or a literal, and fails otherwise. DuckDB alone accepts 1_0 and +-1."""
    mark = parser.decimal_mark or parser.default_mark
    is_irregular = " OR ".join(f"contains({cell}, '{text}')" for text in ("_", "+-", *"." * (mark != ".")))
    text = f"replace({cell}, ',', '.')" if mark == "," else cell
    literals = ", ".join(map(duckdb_backend.quote_string, parser.literals))
    values = ", ".join(f"'{value}'::DOUBLE" for value in parser.literals.values())
    return f"""coalesce(
        CASE WHEN {is_irregular} THEN NULL ELSE try_cast({text} AS DOUBLE) END,
        list_extract([{values}], list_position([{literals}], lower(trim(coalesce({cell}, ''))))),
        error('not a plain number')
    )"""
