"""The JSON form of data: scalars, containers and arrays. Each JSON object has a `type`, and decoding runs no code."""

from __future__ import annotations

import datetime
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from wilks.data.columns import CensoredColumn, as_covariate
from wilks.data.frequency_table import FrequencyTable
from wilks.data.gather import get_response_roles
from wilks.data.labels import Factor, get_library_name
from wilks.data.retained_inputs import ColumnStack, Indicator, WhitenedMatrix
from wilks.data.rows import Between
from wilks.data.table import get_column_labels
from wilks.numerics.arrays import Array

_BUFFER_KINDS = "biufmMSU"
"""The dtype kinds whose bytes are plain values, not pointers."""
_TEMPORAL_TYPES: dict[str, Any] = {"datetime": datetime.datetime, "date": datetime.date, "time": datetime.time}


class UnsupportedValueError(Exception):
    """A value has no JSON form. The argument is the name of its type."""


class ValueEncoder:
    """Converts values to strict JSON, and collects the bytes of their arrays in `buffers`."""

    def __init__(self) -> None:
        self.buffers: list[bytes] = []

    def encode_value(self, value: Any) -> Any:
        """Return the JSON form of `value`, or raise UnsupportedValueError."""
        if isinstance(value, np.generic) and value.dtype.kind not in "mM":
            value = float(value) if isinstance(value, np.floating) else value.item()
        if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if labels := value.encoder.labels if isinstance(value, WhitenedMatrix) else get_column_labels(value):
            matrix = value.build_array() if isinstance(value, WhitenedMatrix) else np.asarray(value)
            return {"type": "frame", "labels": list(labels), "values": self.encode_value(matrix)}
        if isinstance(value, ColumnStack | FrequencyTable | Indicator | WhitenedMatrix):
            return self.encode_value(value.build_array())
        if isinstance(value, list | range):
            return [self.encode_value(item) for item in value]
        if type(value).__name__ == "CensoredData":
            value = Between(**get_response_roles(value, {}))
        type_name, fields = self._split_value(value)
        return {"type": type_name, **{name: self.encode_value(field) for name, field in fields.items()}}

    def _split_value(self, value: Any) -> tuple[str, dict[str, Any]]:
        """Return the type name and the fields of a value that has no JSON type."""
        if isinstance(value, float | Decimal):
            return "float" if isinstance(value, float) else "decimal", {"text": str(value)}
        if isinstance(value, Mapping):
            return "dict", {"items": [list(item) for item in value.items()]}
        if isinstance(value, tuple):
            return "tuple", {"items": list(value)}
        if isinstance(value, Between):
            return "between", {"lower": value.lower, "upper": value.upper}
        if isinstance(value, Factor):
            return "labels", {"levels": value.levels, "codes": value.codes, "categories": value.categories}
        if isinstance(value, CensoredColumn):
            return "censored", {"values": value.values, "relations": value.relations}
        if type(value) is np.ndarray or isinstance(value, np.generic):
            return self._split_array(np.asarray(value))
        if get_library_name(value) == "pandas" and type(value).__name__ == "Interval":
            return "interval", {"left": value.left, "right": value.right, "closed": value.closed}
        for type_name, temporal_type in _TEMPORAL_TYPES.items():
            if isinstance(value, temporal_type):
                return type_name, {"text": value.isoformat()}
        if np.ndim(value) == 1:
            return self._split_value(as_covariate(value, "A saved column"))
        if isinstance(value, np.ma.MaskedArray):
            return self._split_array(np.ma.filled(value.astype(float), np.nan))
        if np.ndim(value) == 2:
            return self._split_array(np.asarray(value.toarray() if hasattr(value, "toarray") else value))
        raise UnsupportedValueError(type(value).__name__)

    def _split_array(self, array: Array) -> tuple[str, dict[str, Any]]:
        if array.dtype.kind not in _BUFFER_KINDS:
            return "objects", {"shape": list(array.shape), "items": array.ravel().tolist()}
        self.buffers.append(array.tobytes())
        return "array", {"shape": list(array.shape), "dtype": array.dtype.str, "index": len(self.buffers) - 1}


class ValueDecoder:
    """Inverts `ValueEncoder`. A malformed value raises LookupError, TypeError or ValueError."""

    def __init__(self, buffers: Sequence[bytes]) -> None:
        self._unused_buffers = dict(enumerate(buffers))

    def decode_value(self, node: Any) -> Any:
        """Return the value of a JSON node."""
        if isinstance(node, list):
            return [self.decode_value(item) for item in node]
        if not isinstance(node, dict):
            return node
        return self._build_value(**{name: self.decode_value(field) for name, field in node.items()})

    def _build_value(self, **fields: Any) -> Any:
        """Return the value of a JSON object whose `fields` are already decoded."""
        match fields.pop("type"):
            case "float":
                return float(fields["text"])
            case "decimal":
                return Decimal(fields["text"])
            case "dict":
                return dict(fields["items"])
            case "tuple":
                return tuple(fields["items"])
            case "between":
                return Between(fields["lower"], fields["upper"])
            case "labels":
                return Factor(fields["levels"], fields["codes"].astype(np.intp), categories=fields["categories"])
            case "censored":
                return CensoredColumn(fields["values"], fields["relations"])
            case "objects":
                return np.fromiter(fields["items"], object).reshape(fields["shape"])
            case "array" if np.dtype(fields["dtype"]).kind in _BUFFER_KINDS:
                buffer = bytearray(self._unused_buffers.pop(fields["index"]))
                return np.frombuffer(buffer, fields["dtype"]).reshape(fields["shape"])[()]
            case "frame":
                import pandas as pd

                return pd.DataFrame(fields["values"], columns=fields["labels"])
            case "interval":
                import pandas as pd

                return pd.Interval(fields["left"], fields["right"], fields["closed"])
            case type_name:
                return _TEMPORAL_TYPES[type_name].fromisoformat(fields["text"])
