"""The JSON form of a family: the public call that creates it."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from wilks.families import catalog
from wilks.families.family import Family, get_builtin_name
from wilks.families.shortcuts import Shortcuts
from wilks.output.storage.values import UnsupportedValueError, ValueEncoder


class FamilyEncoder(ValueEncoder):
    """Also encodes families, their shortcuts and SciPy's distributions, unless they contain a Python function."""

    def _split_value(self, value: Any) -> tuple[str, dict[str, Any]]:
        if isinstance(value, Family):
            if (name := get_builtin_name(value)) and value.parameters.keys() <= catalog.load_family(name).ranges.keys():
                function, arguments = "family", dict[str, Any](name=name)
            elif value.recipe is not None:
                function, arguments = value.recipe.function, dict(value.recipe.arguments)
            else:
                raise UnsupportedValueError("Family")
            return "family", {"function": function, "arguments": arguments, "fixed": value.fixed_parameters}
        if isinstance(value, Shortcuts):
            return "shortcuts", {"arguments": {field.name: getattr(value, field.name) for field in fields(value)}}
        if hasattr(value, "numargs") and hasattr(value, "name"):
            from scipy import stats

            public: Any = getattr(stats, value.name, None)
            if type(public) is type(value) and (value.a, value.b) == (public.a, public.b):
                return "scipy", {"name": value.name}
        if callable(value):
            raise UnsupportedValueError(type(value).__name__)
        return super()._split_value(value)


def load_scipy_distribution(name: str) -> Any:
    """Return the distribution `name` of `scipy.stats`, and raise ValueError for any other attribute."""
    from scipy import stats

    if not isinstance(distribution := vars(stats)[name], stats.rv_continuous | stats.rv_discrete):
        raise ValueError(name)
    return distribution
