"""File readers, shared by the command and `data=path`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from wilks.data.table import Table
from wilks.errors import DataError
from wilks.numerics.lazy_import import LazyModule

if TYPE_CHECKING:
    from wilks.data.files import file_table
else:
    file_table = LazyModule("wilks.data.files.file_table")

FILE_OPTIONS = ("encoding", "sheet", "decimal")
"""The arguments of `open_table` that apply only to a file."""


def open_table(
    data: Any,
    encoding: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    keep_totals: bool | None = None,
) -> Table:
    """Wrap a data frame, a dict of arrays, or the path of a file or directory ("-" is standard input)."""
    if isinstance(data, Table):
        data.keep_totals |= bool(keep_totals)
        return data
    if isinstance(data, str | os.PathLike):
        return file_table.FileTable(os.fsdecode(data), encoding, sheet, decimal, bool(keep_totals))
    if (encoding, sheet, decimal) != (None, None, None):
        raise DataError("encoding, sheet and decimal apply only to files, but data is not a file path.")
    return Table(data, bool(keep_totals))
