"""Writing of a saved fit: the public call that creates it, and its estimates."""

from __future__ import annotations

import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from wilks.errors import DataError
from wilks.numerics.arrays import ignore_float_errors
from wilks.output.file_writer import PathLike, write_atomically
from wilks.output.storage.archive import build_archive
from wilks.output.storage.families import FamilyEncoder
from wilks.output.storage.values import UnsupportedValueError

_EXTERNAL_ARGUMENTS = {"fit": ("family",), "fit_likelihood": ("loglik", "simulate", "data")}
"""By function, the arguments that are passed to `load` again if they have no JSON form."""


@ignore_float_errors
def save_fit(fit: Any, path: PathLike) -> Path:
    """Write `fit` atomically. Its data files are never overwritten."""
    encoder = _FitEncoder()
    content = {"wilks": version("wilks"), "fit": encoder.encode_fit(fit, "")}
    return write_atomically(path, build_archive(content, encoder.buffers), fit._input_paths)


class _FitEncoder(FamilyEncoder):
    """Encodes a fit as its call and its results."""

    def encode_fit(self, fit: Any, prefix: str) -> dict[str, Any]:
        """Return the JSON form of `fit`. `prefix` starts the keyword of each argument that `load` needs again."""
        function, arguments = fit._recipe
        arguments = arguments() if callable(arguments) else arguments
        call = {name: value for name, value in (fit._call or {}).items() if name != "source"}
        if isinstance(call.get("data"), str):
            call["data"] = os.path.basename(os.path.abspath(call["data"]))
        return {
            "function": function,
            "arguments": {name: self._encode_argument(function, name, arguments[name], prefix) for name in arguments},
            "displayed_call": self.encode_value(call),
            "names": list(fit.names),
            "estimates": self.encode_value(fit.solution.estimates),
            "loglik": self.encode_value(fit.loglik),
        }

    def _encode_argument(self, function: str, name: str, value: Any, prefix: str) -> Any:
        """Return the JSON form of one argument, or the keyword under which `load` needs it again."""
        if (function, name) == ("fit_joint", "fits"):
            return {label: self.encode_fit(fit, f"{prefix}{label}_") for label, fit in value.items()}
        buffer_count = len(self.buffers)
        try:
            if value is ...:
                raise UnsupportedValueError("iterator")
            if function == "fit_likelihood" and name == "data":
                _require_plain_data(value)
            return self.encode_value(value)
        except UnsupportedValueError as error:
            if name not in _EXTERNAL_ARGUMENTS.get(function, ()):
                raise DataError(
                    f"This fit cannot be saved, since {name}= contains a value of type {error}. "
                    "Convert it to an array of numbers or strings, and fit again."
                ) from None
            del self.buffers[buffer_count:]
            return {"type": "external", "keyword": prefix + name}

    def _split_value(self, value: Any) -> tuple[str, dict[str, Any]]:
        return ("omitted", {}) if value is ... else super()._split_value(value)


def _require_plain_data(value: Any) -> None:
    """Raise UnsupportedValueError unless `value` is decoded with the type that a user's function expects."""
    if type(value) in (dict, list, tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _require_plain_data(item)
    elif not isinstance(value, str | int | float) and (type(value) is not np.ndarray or value.dtype.kind == "V"):
        raise UnsupportedValueError(type(value).__name__)
