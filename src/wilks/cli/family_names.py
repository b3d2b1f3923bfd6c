"""A family on the command line: a name, or a combinator of names such as `mixture(normal, normal)`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

import wilks
from wilks.errors import DataError, make_unknown_name_error

_COMBINATORS: dict[str, Callable[[list[str]], Any]] = {
    "mixture": lambda names: wilks.mixture(names),
    "extended_mixture": lambda names: wilks.mixture(names, extended=True),
    "competing_risks": lambda names: wilks.competing_risks(names),
    "zero_inflated": lambda names: wilks.zero_inflated(",".join(names)),
    "cure": lambda names: wilks.cure(",".join(names)),
}
_COMMA_OUTSIDE_PARENTHESES = re.compile(r",(?![^(]*\))")


def parse_family(text: str) -> Any:
    """Return a plain name as it is, and a combinator's call as its family."""
    combinator, parenthesis, arguments = (part.strip() for part in text.partition("("))
    if not parenthesis:
        return text
    if combinator not in _COMBINATORS:
        raise make_unknown_name_error("combinator", combinator, _COMBINATORS)
    if not arguments.endswith(")"):
        raise DataError(f"The family {text!r} lacks its closing parenthesis.")
    return _COMBINATORS[combinator]([name.strip() for name in arguments[:-1].split(",")])


def parse_family_list(texts: Iterable[str]) -> list[Any]:
    """Return the families in `texts`, each of which may list several with commas."""
    return [parse_family(name.strip()) for text in texts for name in _COMMA_OUTSIDE_PARENTHESES.split(text)]
