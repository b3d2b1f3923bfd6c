"""An immutable dictionary."""

from __future__ import annotations

from typing import Any, NoReturn, TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class FrozenDict(dict[_Key, _Value]):
    """An immutable dict. Unlike `types.MappingProxyType` it pickles, and prints and unpacks as a dict."""

    __slots__ = ()

    def _reject_modification(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("This mapping is immutable. Copy it with dict(...) to modify it.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _reject_modification

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)
