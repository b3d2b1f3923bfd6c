"""`wilks.load`: repeat the public call that a saved fit describes, and check it against the saved estimates."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import wilks
from wilks.api.result import Fit
from wilks.errors import DataError, WilksError, format_list, warn_caller
from wilks.families.family import Family
from wilks.families.shortcuts import Shortcuts
from wilks.numerics.arrays import ignore_float_errors
from wilks.output.file_writer import PathLike
from wilks.output.storage.archive import read_archive
from wilks.output.storage.families import load_scipy_distribution
from wilks.output.storage.values import ValueDecoder

_FIT_FUNCTIONS = ("fit", "fit_joint", "fit_likelihood")
_FAMILY_FUNCTIONS = ("family", "Family", "ExponentialFamily", "mixture", "competing_risks", "zero_inflated", "cure")
"""With `_FIT_FUNCTIONS` and `Family.reparametrize`, the only functions that a file can name."""
_TOLERANCE_IN_SE, _RELATIVE_TOLERANCE = 1e-3, 1e-6
"""A repeated estimate may differ by this much, which allows for another solver version or linear algebra library."""


@ignore_float_errors
def load(path: PathLike, **objects: Any) -> Fit:
    """Read a fit that `Fit.save` wrote.

    The file holds the arguments and the columns of the fit. The fit is repeated, and checked against the saved
    estimates. Nothing in the file is run as code.

    Parameters
    ----------
    path : str or path
        The file.
    **objects
        The arguments that a file cannot hold: `family`, if it is defined by a Python function; `loglik` and `simulate`
        of `fit_likelihood`, and its `data` unless they are arrays. For a component of `fit_joint`, the keyword has the
        component's label as a prefix, as in `old_family`.

    Returns
    -------
    Fit
        A fit with the same estimates, intervals and predictions.

    Raises
    ------
    DataError
        The file is truncated, was modified or has a newer format; or one of `objects` is missing, or gives other
        estimates than the saved ones.

    Examples
    --------
    >>> import wilks
    >>> path = wilks.fit([1.0, 2.0, 5.0], "exponential").save("waits.wilks")
    >>> round(wilks.load(path).estimates["rate"], 3)
    0.375
    """
    manifest, buffers = read_archive(path := os.fsdecode(path))
    decoder = _FitDecoder(buffers, objects, path, manifest.get("wilks"))
    try:
        fit = decoder.decode_fit(manifest["fit"])
    except WilksError:
        raise
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        suspect = f", or {format_list(objects)} is not the original" if objects else ""
        raise DataError(f"{path!r} does not describe a valid fit{suspect}: {error!r}.") from error
    if unused_keywords := objects.keys() - decoder.used_keywords:
        raise DataError(f"{path!r} does not need {format_list(sorted(unused_keywords))}. Omit it.")
    return fit


class _FitDecoder(ValueDecoder):
    """Repeats the calls that a file describes."""

    def __init__(self, buffers: Sequence[bytes], objects: Mapping[str, Any], path: str, version: Any) -> None:
        super().__init__(buffers)
        self._objects, self._path, self._version = objects, path, version
        self.used_keywords: set[str] = set()

    def decode_fit(self, node: Mapping[str, Any]) -> Fit:
        """Return the fit of a JSON node, after checking it against the saved results."""
        function, arguments = node["function"], {}
        for name, value in node["arguments"].items():
            if (function, name) == ("fit_joint", "fits"):
                arguments[name] = {label: self.decode_fit(component) for label, component in value.items()}
            else:
                arguments[name] = self.decode_value(value)
        # A string in place of the columns would be opened as a path.
        if function not in _FIT_FUNCTIONS or (function == "fit" and not isinstance(arguments.get("data", {}), dict)):
            raise ValueError(function)
        fit: Fit = getattr(wilks, function)(**arguments)
        self._verify_results(fit, node)
        call = self.decode_value(node["displayed_call"])
        return replace(fit, _call={name: value for name, value in call.items() if name != "source"} or None)

    def _build_value(self, **fields: Any) -> Any:
        """Also build families, and substitute the user's objects for those that a file cannot hold."""
        match fields["type"]:
            case "omitted":
                return ...
            case "external":
                if (keyword := fields["keyword"]) not in self._objects:
                    raise DataError(
                        f"The fit in {self._path!r} has a Python object as its {keyword}, which a file cannot hold. "
                        f"Pass it again: wilks.load(path, {keyword}=...)."
                    )
                self.used_keywords.add(keyword)
                return self._objects[keyword]
            case "scipy":
                return load_scipy_distribution(fields["name"])
            case "shortcuts":
                return Shortcuts(**fields["arguments"])
            case "family":
                family = _build_family(fields["function"], fields["arguments"])
                return family if fields["fixed"] == family.fixed_parameters else family.fix(**fields["fixed"])
        return super()._build_value(**fields)

    def _verify_results(self, fit: Fit, node: Mapping[str, Any]) -> None:
        """Raise DataError if `fit` differs from the saved one; only warn if the cause can only be an upgrade."""
        estimates, loglik = self.decode_value(node["estimates"]), self.decode_value(node["loglik"])
        if list(fit.names) == node["names"] and estimates.shape == fit.solution.estimates.shape:
            tolerance = _TOLERANCE_IN_SE * np.nan_to_num(fit.solution.standard_errors, posinf=0.0)
            is_same = np.isclose(fit.solution.estimates, estimates, _RELATIVE_TOLERANCE, tolerance, equal_nan=True)
            if is_same.all() and np.allclose(fit.loglik, loglik, _RELATIVE_TOLERANCE, _TOLERANCE_IN_SE, equal_nan=True):
                return
        problem = f"Repeating the fit in {self._path!r} does not give its saved estimates and log-likelihood."
        if self._objects:
            raise DataError(f"{problem} Check that {format_list(self._objects)} is as in the original call.")
        if self._version == wilks.__version__:
            raise DataError(f"{problem} Fit the data again.")
        warn_caller(f"{problem} It was saved by wilks {self._version}; the results are those of {wilks.__version__}.")


def _build_family(function: str, arguments: dict[str, Any]) -> Family:
    """Call one of the allowed functions that create a family."""
    if function == "reparametrize":
        return Family.reparametrize(arguments.pop("family"), **arguments)
    if function not in _FAMILY_FUNCTIONS or not all(map(str.isidentifier, arguments.get("columns", ()))):
        raise ValueError(function)
    family: Family = getattr(wilks, function)(**arguments)
    return family
