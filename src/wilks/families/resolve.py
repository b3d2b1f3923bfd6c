"""Conversion of a user's `family` argument to a `Family`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from wilks.errors import DataError
from wilks.families import catalog
from wilks.families.family import Family
from wilks.families.recipe import attach_recipe
from wilks.numerics.lazy_import import LazyModule

if TYPE_CHECKING:
    from wilks.families import scipy_families
else:
    scipy_families = LazyModule("wilks.families.scipy_families")


def resolve_family(family: Any, fixed: Mapping[str, float] | None = None) -> Family:
    """Return `family` as a validated `Family` with the parameters in `fixed` set."""
    if isinstance(family, str) and fixed is None:
        return catalog.load_family(family)
    resolved = _convert_to_family(family, {} if fixed is None else fixed)
    resolved.validate_definition()
    return resolved


def is_level_family(family: Any) -> bool:
    """Return whether a user's `family` argument is a family of labels."""
    resolved = catalog.load_family(family) if isinstance(family, str) else family
    return isinstance(resolved, Family) and resolved.traits.has_levels


def _convert_to_family(family: Any, fixed: Mapping[str, float]) -> Family:
    """Return the `Family` that `family` names or describes, with the `fixed` parameters set."""
    if fixed and not (isinstance(fixed, Mapping) and all(isinstance(name, str) for name in fixed)):
        raise DataError(f'fixed must give values by name, as in {{"sigma": 2.0}}, not {fixed!r}.')
    if isinstance(family, str):
        family = catalog.load_family(family)
    if isinstance(family, Family):
        return family.fix(**fixed) if fixed else family
    if scipy_families.is_distribution(family):
        return scipy_families.convert_scipy_distribution(family, fixed)
    advice = " Wrap a log-density as wilks.Family(function, parameters={...})." * callable(family)
    raise DataError(
        f"family must be a name, a wilks.Family or a distribution such as scipy.stats.gamma, not {family!r}.{advice}"
    )


def family(name: Any) -> Family:
    """Return a built-in family, or the family of a `scipy.stats` distribution.

    Parameters
    ----------
    name : str, scipy.stats distribution or Family
        One of `list_families()`, or an unfrozen distribution such as `scipy.stats.gamma`. A `Family` is returned as is.

    Returns
    -------
    Family

    Raises
    ------
    DataError
        If the name is unknown, or the distribution is frozen.

    Examples
    --------
    >>> import wilks
    >>> wilks.family("gamma").parameters
    {'shape': (0.0, inf), 'rate': (0.0, inf)}
    """
    resolved = _convert_to_family(name, {})
    return resolved if isinstance(name, str | Family) else attach_recipe(resolved.fix(), "family", name=name)


def list_families() -> list[str]:
    """List the built-in families.

    Returns
    -------
    list of str
        The names that `family` and `fit` accept.

    Examples
    --------
    >>> import wilks
    >>> wilks.list_families()[:3]
    ['normal', 'student_t', 'cauchy']
    """
    return list(catalog.NAMES)
