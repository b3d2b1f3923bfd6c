"""DuckDB queries, with extension downloads, progress output and spilling to disk disabled."""

from __future__ import annotations

import glob
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_VECTOR_SIZE = 2048
"""DuckDB returns rows in multiples of this."""
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "enable_external_file_cache": False,
    "temp_directory": "",
}


class DuckDBReadError(Exception):
    """The file does not match the format that the query specified."""


def quote_string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quote_local_path(path: Path) -> str:
    """Return an SQL literal for exactly this file: an absolute path is never a URL, and an escaped one never a glob."""
    return quote_string(glob.escape(str(path.absolute())))


@contextmanager
def open_connection(streaming: bool = False) -> Iterator[Any]:
    """Open an in-memory database, and translate its exceptions."""
    import duckdb

    try:
        with duckdb.connect(config=_SETTINGS) as database:
            database.execute("SET enable_progress_bar = false")
            if streaming:  # With more threads, memory grows with the length of the file.
                database.execute("SET threads = 1")
            try:
                yield database
            finally:
                database.interrupt()  # Otherwise closing waits for a query that Ctrl-C has abandoned.
    except duckdb.Error as error:
        raise DuckDBReadError(str(error).partition("\n")[0]) from None
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # How DuckDB reports Ctrl-C.
            raise KeyboardInterrupt from None
        raise


def fetch_columns(query: str, block_size: int | None) -> Generator[dict[str, Any], None, None]:
    """Yield the columns of a query, all at once or in blocks of about `block_size` rows. Only blocks need pandas."""
    with open_connection(streaming=block_size is not None) as database:
        result = database.execute(query)
        if block_size is None:
            yield result.fetchnumpy()
            return
        while len(frame := result.fetch_df_chunk(max(block_size // _VECTOR_SIZE, 1))):
            yield dict(frame.items())
