"""`Table`: named columns from a data frame, a dict of arrays or a file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from itertools import islice
from typing import Any, NamedTuple

from wilks.data.labels import Factor, get_library_name, is_dask
from wilks.errors import DataError, make_unknown_name_error

HEAD_ROW_COUNT = 1000
"""The number of leading rows from which a table's format is inferred."""

LocationFormatter = Callable[[int], str]
"""Maps a row index to its description in an error message, such as "index 3" or "row 5 of pumps.csv"."""


class ColumnType(Enum):
    """How a column is used, which determines how text is parsed: 007 is 7 as a number, but not as a label."""

    NUMERIC = auto()
    RESPONSE = auto()
    """Numeric, but may contain censored values such as <0.5."""
    INDICATOR = auto()
    """Numeric, with values 0 and 1."""
    CATEGORICAL = auto()
    INFERRED = auto()


class ColumnRequest(NamedTuple):
    name: str
    column_type: ColumnType = ColumnType.INFERRED


def as_column_requests(names: Iterable[str | ColumnRequest]) -> list[ColumnRequest]:
    """Convert names to requests and remove duplicates."""
    return list(dict.fromkeys(ColumnRequest(name) if isinstance(name, str) else name for name in names))


def format_index(index: int) -> str:
    return f"index {index}"


class Table:
    """The columns of a data frame, a structured array or a dict of arrays."""

    path: str | None = None
    """The file or directory that the rows come from."""
    native: Any = None
    """The object that contains the rows, unless they come from files."""
    files: Sequence[str] = ()
    """The input files, which an output must not overwrite."""

    def __init__(self, data: Any, keep_totals: bool = False) -> None:
        self.native, self._data, self._is_lazy = data, data, False
        # A dict is assembled by a program, not exported from a report, so it is not searched for total rows.
        self.keep_totals = keep_totals or isinstance(data, Mapping)
        library = get_library_name(data)
        if isinstance(data, Mapping):
            self._names = list(data)
        elif library == "numpy" and data.dtype.names:
            self._names = list(data.dtype.names)
        elif (library in ("pandas", "polars") or is_dask(data)) and type(data).__name__ == "DataFrame":
            self._names, self._is_lazy = list(data.columns), is_dask(data)
        else:
            self._data, self._is_lazy = _wrap_data_frame(data)
            self._names = self._data.collect_schema().names()

    @property
    def names(self) -> list[str]:
        return self._names

    @property
    def estimated_row_count(self) -> int:
        """The approximate number of rows to be read from files, or 0 for a table that is not a file."""
        return 0

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> Any:
        return self.select_columns([name]).get_column(ColumnRequest(name))

    def build_unknown_column_error(self, name: str) -> DataError:
        return make_unknown_name_error("column", name, map(str, self.names))

    def select_columns(self, names: Iterable[str | ColumnRequest]) -> Table:
        """Return an in-memory table with at least these columns."""
        if not self._is_lazy:
            return self
        selected = list(dict.fromkeys(self._validate_column_name(name) for name, _ in as_column_requests(names)))
        if self._data is self.native:
            return Table(self._data[selected].compute())
        return Table(self._data.select(selected).collect().to_native())

    def iter_chunks(self, names: Iterable[str | ColumnRequest], chunk_size: int) -> Iterator[Table]:
        """Yield in-memory tables with these columns. Chunks of a file have at most `chunk_size` rows."""
        yield self.select_columns(names)

    def get_column(self, request: ColumnRequest) -> Any:
        """Return a column of an in-memory table in its library's native type."""
        column = self._data[self._validate_column_name(request.name)]
        return column.to_native() if get_library_name(column) == "narwhals" else column

    def read_head(self) -> Sequence[Sequence[Any]]:
        """Return all cells of at most the first `HEAD_ROW_COUNT` rows, including a pandas index."""
        if is_dask(data := self.native):
            rows = (row for partition in data.partitions for row in partition.compute().itertuples(name=None))
            return list(islice(rows, HEAD_ROW_COUNT))
        if get_library_name(data) == "pandas":
            return list(data.head(HEAD_ROW_COUNT).itertuples(name=None))
        if get_library_name(data) == "numpy":
            return data[:HEAD_ROW_COUNT].tolist()
        return _wrap_data_frame(data)[0].head(HEAD_ROW_COUNT).lazy().collect().rows()

    def format_location(self, index: int) -> str:
        """Describe the row at `index` for an error message."""
        return format_index(index)

    def infer_label_types(self, labels: Factor) -> Factor:
        """Convert labels collected from `iter_chunks` to the type that `select_columns` would return."""
        return labels

    def _validate_column_name(self, name: str) -> str:
        if name not in self.names:
            raise self.build_unknown_column_error(name)
        if self.names.count(name) > 1:
            raise DataError(f"The table has {self.names.count(name)} columns named {name!r}. Rename all but one.")
        return name


class TableSlice(Table):
    """The requested columns of consecutive rows of a file."""

    def __init__(
        self, columns: Mapping[ColumnRequest, Any], format_location: LocationFormatter, row_offset: int = 0
    ) -> None:
        super().__init__({request.name: column for request, column in columns.items()})
        self.columns, self._format_source_location, self.row_offset = columns, format_location, row_offset

    def get_column(self, request: ColumnRequest) -> Any:
        return self.columns[request] if request in self.columns else super().get_column(request)

    def format_location(self, index: int) -> str:
        return self._format_source_location(self.row_offset + index)


def get_pandas_index(values: Any) -> Any:
    """Return the index of a pandas Series or DataFrame, and None for any other object."""
    return getattr(values, "index", None) if get_library_name(values) == "pandas" else None


def get_column_labels(matrix: Any) -> tuple[Any, ...]:
    """Return the column labels of a pandas or Polars data frame if they are distinct names, and otherwise ()."""
    if not hasattr(matrix, "columns") or len(getattr(matrix, "shape", ())) != 2:
        return ()
    labels = tuple(matrix.columns)
    return labels if all(isinstance(label, str) for label in labels) and len(set(labels)) == len(labels) else ()


def validate_indexes(indexes: Mapping[str, Any]) -> None:
    """Raise DataError if pandas `indexes` of equal length differ. They are keyed by display name, and may be None."""
    present = [(name, index) for name, index in indexes.items() if index is not None]
    for name, index in present[1:]:
        first_name, first_index = present[0]
        if len(index) == len(first_index) and not index.equals(first_index):
            raise DataError(
                f"{first_name} and {name} have different pandas indexes, so their rows could be paired by label or by "
                "position. Pass series.reindex(other.index) to pair by label, or series.to_numpy() to pair by position."
            )


def validate_row_alignment(data: Any, **arguments: Any) -> None:
    """Raise DataError if the pandas indexes of a table, or of a dict's columns, and of per-row `arguments` differ."""
    columns = {f"Column {name!r}": c for name, c in data.items()} if isinstance(data, Mapping) else {"data": data}
    validate_indexes({name: get_pandas_index(values) for name, values in (columns | arguments).items()})


def _wrap_data_frame(data: Any) -> tuple[Any, bool]:
    """Return the Narwhals wrapper of a data frame, and whether it is lazy."""
    import narwhals.stable.v2 as nw

    try:
        frame = nw.from_native(data)
    except TypeError:
        type_name = type(data).__name__
        raise DataError(f"data must be a data frame, a dict of arrays or a file path, not {type_name}.") from None
    except nw.exceptions.DuplicateError as error:
        raise DataError(f"The table has duplicate column names. {error}") from None
    return frame, isinstance(frame, nw.LazyFrame)
