"""Atomic output files that never replace an input."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from wilks.data.files import open_table
from wilks.errors import DataError

PathLike: TypeAlias = str | os.PathLike[str]


def validate_output_path(path: PathLike, inputs: Iterable[PathLike] = ()) -> Path:
    """Resolve `path`, and raise DataError unless it is a writable file other than `inputs`."""
    name, target = os.fspath(path), Path(os.path.realpath(os.path.expanduser(path)))
    if not os.path.isdir(target.parent):
        raise DataError(f"Cannot write {name!r}: the directory {str(target.parent)!r} does not exist.")
    if name.endswith(("/", os.sep)) or (os.path.exists(target) and not target.is_file()):
        raise DataError(f"Cannot write {name!r}: it is a directory or a device. Give a file name.")
    if os.path.exists(target) and any(_is_read_from(target, os.path.expanduser(source)) for source in inputs):
        raise DataError(f"Cannot write {name!r}: it is an input file. Choose another name.")
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise DataError(f"Cannot write {name!r}: it is read-only. Choose another name.")
    return target


def _is_read_from(file: Path, source: str) -> bool:
    """Return whether `file` is `source`, or is one of the data files of that directory."""
    if file.is_relative_to(os.path.realpath(source)) and os.path.isdir(source):
        return any(map(file.samefile, open_table(source).files))
    return os.path.exists(source) and file.samefile(source)


def write_atomically(path: PathLike, content: str | bytes, inputs: Iterable[PathLike] = ()) -> Path:
    """Write a temporary file in the directory of `path` and rename it, so that a failure keeps the existing file."""
    target = validate_output_path(path, inputs)
    temporary_path = target.with_name(f".wilks-{os.urandom(8).hex()}.part")
    try:
        with open(temporary_path, "xb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, target)
    except OSError as error:
        raise DataError(f"Cannot write {os.fspath(path)!r}: {error.strerror or error}.") from None
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()
    return target
