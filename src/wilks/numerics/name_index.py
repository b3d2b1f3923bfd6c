"""`IndexedNames`: a tuple of distinct names that is searched and hashed in constant time."""

from __future__ import annotations

from typing import Any

from wilks.numerics.arrays import lazy_property


class IndexedNames(tuple[str, ...]):
    """Keeps work on every name linear in their number, which a wide factor takes to 100,000."""

    @lazy_property
    def _indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self)}

    @lazy_property
    def _hash(self) -> int:
        return tuple.__hash__(self)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._indices

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexedNames, (tuple(self),)

    def index(self, name: Any, *bounds: Any) -> int:
        return self._indices[name] if name in self and not bounds else super().index(name, *bounds)
