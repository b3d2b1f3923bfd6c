"""The random terms of a formula, in lme4's syntax: (1|g), (1 + x|g), (1 + x||g), (1|a:b) and (1|a/b)."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from wilks.errors import DataError

INTERCEPT = "Intercept"
_TOKEN = re.compile(r"""`[^`]*`|'[^']*'|"[^"]*"|\|\||.""", re.DOTALL)
_COLUMN_NAME = re.compile(r"`([^`]+)`|([^\W\d][\w.]*)")


class RandomTerm(NamedTuple):
    """Effects that vary between the levels of one grouping factor."""

    effects: str
    """A one-sided formula for the covariates that the effects multiply."""
    columns: tuple[str, ...]
    """The columns whose combinations are the levels."""
    is_correlated: bool
    predictors: tuple[str, ...] = (INTERCEPT,)
    """The parameters that each take these effects. The default stands for the formula's value."""
    name_format: str = "{effect}"
    """The name of one effect on one predictor."""


@lru_cache(maxsize=256)
def split_random_terms(formula: str) -> tuple[str, tuple[RandomTerm, ...]]:
    """Return `formula` without its random terms, and those terms."""
    response, *right_side = _split_top_level(formula, "~")[::2]
    if len(right_side) != 1:
        return formula, ()
    pieces, fixed_pieces = ["+", *_split_top_level(right_side[0], "+", "-")], []
    terms: list[RandomTerm] = []
    for sign, text in zip(pieces[::2], pieces[1::2], strict=True):
        piece = text.strip()
        is_parenthesized = piece.startswith("(") and piece.endswith(")")
        parts = _split_top_level(piece[1:-1], "|", "||") if is_parenthesized else [piece]
        if len(parts) == 3 and sign == "+":
            terms += _parse_term(piece, *parts)
        elif len(parts) > 1 or len(_split_top_level(piece, "|", "||")) > 1:
            raise DataError(f"Cannot parse the random term {piece!r}. Add it in parentheses, as in y ~ x + (1|batch).")
        else:
            fixed_pieces += [sign, text]  # Spaces are kept as they are, since the sign may be that of 1e-3.
    if not terms:
        return formula, ()
    return f"{response}~ {''.join(fixed_pieces).removeprefix('+').strip() or '1'}", tuple(terms)


def _parse_term(text: str, effects: str, bar: str, grouping: str) -> Iterator[RandomTerm]:
    """Yield one term for each level of nesting in `grouping`."""
    columns: tuple[str, ...] = ()
    for level in _split_top_level(grouping, "/")[::2]:
        for name in _split_top_level(level, ":")[::2]:
            if not effects.strip() or not (match := _COLUMN_NAME.fullmatch(name.strip())):
                raise DataError(
                    f"Cannot parse the random term {text!r}. Write effects before the bar, and column names after it, "
                    "as in (1|batch), (1 + x|batch) or (1|site/batch)."
                )
            columns += (match[1] or match[2],)
        yield RandomTerm(f"~ {effects.strip()}", columns, bar == "|")


def _split_top_level(text: str, *separators: str) -> list[str]:
    """Split at the `separators` outside brackets and quotes. They are kept, at the odd indices."""
    pieces: list[list[str]] = [[]]
    depth = 0
    for token in _TOKEN.findall(text):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if depth == 0 and token in separators:
            pieces += [[token], []]
        else:
            pieces[-1].append(token)
    return ["".join(tokens) for tokens in pieces]
