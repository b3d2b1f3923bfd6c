"""The container of a saved fit: an uncompressed ZIP file of a JSON manifest, raw arrays and a checksum."""

from __future__ import annotations

import hashlib
import io
import json
import os
import zipfile
from collections.abc import Sequence
from typing import Any

from wilks.errors import DataError

FORMAT_NAME, FORMAT_VERSION = "wilks fit", 2
_MANIFEST, _CHECKSUM = "manifest.json", "manifest.sha256"


def build_archive(content: dict[str, Any], buffers: Sequence[bytes]) -> bytes:
    """Return the bytes of a file. Members have a constant timestamp, so that equal fits give equal files."""
    header = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "arrays": list(map(_compute_digest, buffers))}
    manifest = json.dumps(header | content, indent=1, allow_nan=False).encode()
    members = {_MANIFEST: manifest, _CHECKSUM: _compute_digest(manifest).encode()}
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, data in (members | {f"arrays/{index}": data for index, data in enumerate(buffers)}).items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return stream.getvalue()


def read_archive(path: str) -> tuple[dict[str, Any], list[bytes]]:
    """Return the manifest and the array buffers, after checking the format, the version and the checksums."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            members = _read_members(file)
        manifest = json.loads(members[_MANIFEST])
        if manifest["format"] != FORMAT_NAME:
            raise ValueError
        is_newer = manifest["version"] > FORMAT_VERSION
    except OSError as error:
        raise DataError(f"Cannot read {path!r}: {error.strerror or error}.") from None
    except (zipfile.BadZipFile, EOFError, LookupError, RuntimeError, TypeError, ValueError):
        raise DataError(f"{path!r} is not a fit saved by wilks, or it is truncated or corrupt.") from None
    if is_newer:
        raise DataError(
            f"{path!r} has format version {manifest['version']}, but this version of wilks reads versions up to "
            f"{FORMAT_VERSION}. Upgrade wilks."
        )
    buffers = [members.get(f"arrays/{index}", b"") for index in range(len(members) - 2)]
    is_intact = members.get(_CHECKSUM) == _compute_digest(members[_MANIFEST]).encode()
    if not is_intact or manifest.get("arrays") != list(map(_compute_digest, buffers)):
        raise DataError(f"{path!r} was modified after it was saved: its checksum does not match. Save the fit again.")
    return manifest, buffers


def _read_members(file: io.BufferedReader) -> dict[str, bytes]:
    """Read every member. Compressed and overlapping ones are rejected, so memory is bounded by the file's size."""
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        is_compressed = any(member.compress_type != zipfile.ZIP_STORED for member in members)
        if is_compressed or sum(member.compress_size for member in members) > os.fstat(file.fileno()).st_size:
            raise ValueError
        return {member.filename: archive.read(member) for member in members}


def _compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
