"""Array type aliases and low-overhead array helpers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Numeric: TypeAlias = Any
"""A float or an array of floats; kernels and formulas accept either."""

BLOCK_SIZE = 8192
"""The number of values processed at once, so that temporaries stay in the CPU cache."""
ONES = np.ones(BLOCK_SIZE)
"""A dot product with these is the fastest way to sum a short vector."""
ONES.flags.writeable = False

_BOOL = np.dtype(bool)
_MAX_LIST_SIZE = 16
"""A shorter array is scanned faster as a list than by NumPy."""
_Value = TypeVar("_Value")
_Callable = TypeVar("_Callable", bound=Callable[..., Any])


class lazy_property(Generic[_Value]):
    """`functools.cached_property` without its lock, which before Python 3.12 all instances and threads share."""

    def __init__(self, getter: Callable[[Any], _Value]) -> None:
        self.getter, self.name, self.__doc__ = getter, getter.__name__, getter.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self.name] = self.getter(instance)
        return value

    if TYPE_CHECKING:

        def __set__(self, instance: Any, value: _Value) -> None:
            """Allow the cached value to be assigned."""


def all_true(mask: Array) -> bool:
    """Return `mask.all()` at a tenth of its call overhead, which matters in a small fit."""
    return 0 not in mask.tobytes() if mask.dtype is _BOOL else bool(mask.all())


def any_true(mask: Array) -> bool:
    """Return `mask.any()` at a tenth of its call overhead."""
    if mask.dtype is _BOOL:
        return 1 in mask.tobytes()
    return any(mask.ravel().tolist()) if mask.size < _MAX_LIST_SIZE else bool(np.count_nonzero(mask))


def compute_min_max(values: Array) -> tuple[float, float]:
    """Return the minimum and maximum of a vector, or NaN if it contains NaN; faster than `min` on a short one."""
    if len(values) > BLOCK_SIZE:  # `argmin` copies a read-only array.
        return values.min().item(), values.max().item()
    return values.item(values.argmin()), values.item(values.argmax())


def take_indices(values: Array, indices: Array, axis: int) -> Array:
    """Return `values.take(indices, axis)`, as a view if the `indices` are consecutive."""
    if len(indices) and indices[-1] - indices[0] == len(indices) - 1 and all_true(indices[1:] > indices[:-1]):
        return values[(slice(None),) * axis + (slice(indices[0], indices[-1] + 1),)]
    return values.take(indices, axis)


def ignore_float_errors(function: _Callable) -> _Callable:
    """Decorate an entry point so that overflow and NaN, which the code checks for, emit no NumPy warning."""
    return np.errstate(all="ignore")(function)
