"""The exceptions and the warning of wilks, and helpers for their messages."""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Callable, Collection, Iterable
from itertools import islice, zip_longest
from types import FrameType
from typing import Any

_MAX_LISTED_CHOICES = 60
"""Enough to list every family and every function in full."""
_MIN_ABBREVIATION_LENGTH = 3
"""A shorter prefix matches by chance."""
_MIN_SUBSTITUTION_LENGTH = 4
"""Shorter names that differ in one letter are usually unrelated, like min and sin."""
_MIN_TWO_EDIT_LENGTH = 7
"""Shorter names that differ by two edits are usually unrelated, like median and mean."""


class WilksError(Exception):
    """The base class of every error that wilks raises.

    Examples
    --------
    >>> import wilks
    >>> issubclass(wilks.DataError, wilks.WilksError)
    True
    """


class DataError(WilksError, ValueError):
    """The data, a name or an option is invalid. It is also a `ValueError`.

    Examples
    --------
    >>> import wilks
    >>> wilks.fit([1.0, -2.0], "weibull")
    Traceback (most recent call last):
    wilks.errors.DataError: ...
    """


class NoMaximumError(WilksError):
    """The maximum-likelihood estimate does not exist for these data.

    Examples
    --------
    >>> import wilks
    >>> wilks.fit([3.0, 3.0, 3.0], "normal")
    Traceback (most recent call last):
    wilks.errors.NoMaximumError: ...
    """


class NotIdentifiableError(WilksError):
    """Different parameter values give the same distribution of the data.

    Examples
    --------
    >>> import wilks
    >>> wilks.fit("y ~ x + I(2 * x)", "normal", data={"x": [0, 1, 2, 3, 4], "y": [1, 2, 5, 6, 6]})
    Traceback (most recent call last):
    wilks.errors.NotIdentifiableError: ...
    """


class ConvergenceError(WilksError):
    """A numerical method did not converge.

    Examples
    --------
    >>> import wilks
    >>> wilks.fit([1.0, 2.0, 6.0], "normal").posterior().interval("log(mu)")
    Traceback (most recent call last):
    wilks.errors.ConvergenceError: ...
    """


class NonRegularError(WilksError):
    """An asymptotic method or bound was requested for a model that violates its regularity conditions.

    Examples
    --------
    >>> import wilks
    >>> wilks.fit([1.0, 2.0, 6.0], "uniform").interval("upper", method="wald")
    Traceback (most recent call last):
    wilks.errors.NonRegularError: ...
    """


class WilksWarning(UserWarning):
    """Part of a result is missing, such as the fits of some groups.

    Examples
    --------
    >>> import warnings
    >>> import wilks
    >>> with warnings.catch_warnings(action="ignore", category=wilks.WilksWarning):
    ...     wilks.fit([[1.0, 2.0], [3.0, 3.0]], "normal", axis=1).status.tolist()
    ['ok', 'no_maximum']
    """


def warn_caller(message: str) -> None:
    """Issue a WilksWarning at the line from which the user's code called wilks."""
    frame: FrameType | None = sys._getframe()
    stack_level = 1
    # NumPy's frames are those of its decorator for floating-point errors.
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in ("wilks", "numpy"):
        frame, stack_level = frame.f_back, stack_level + 1
    warnings.warn(message, WilksWarning, stacklevel=stack_level)


def make_unknown_name_error(kind: str, name: object, choices: Iterable[str]) -> DataError:
    """Return the error for an unknown `name`, which lists `choices` and suggests one if it is a plausible match."""
    choices = list(dict.fromkeys(choices))
    suggestion = _find_intended_name(str(name), choices)
    hint = "" if suggestion is None else f" Did you mean {suggestion!r}?"
    return DataError(f"Unknown {kind} {name!r}.{hint} The choices are: {format_list(choices, _MAX_LISTED_CHOICES)}.")


def _find_intended_name(name: str, choices: list[str]) -> str | None:
    """Return the choice that `name` matches up to case, punctuation, a typo or abbreviation, or None."""
    words = _split_words(name)
    text = "".join(words)

    def rank_match(choice: str) -> int | None:
        choice_words = _split_words(choice)
        choice_text = "".join(choice_words)
        length = max(len(text), len(choice_text))
        if text == choice_text or not (text and choice_text):
            return 0 if text and choice_text else None
        is_substitution = len(text) == len(choice_text) and sorted(text) != sorted(choice_text)
        if (length >= _MIN_SUBSTITUTION_LENGTH or not is_substitution) and _is_within_edits(text, choice_text, 1):
            return 1
        is_abbreviation = len(words) <= len(choice_words) and all(map(str.startswith, choice_words, words))
        if len(text) >= _MIN_ABBREVIATION_LENGTH and is_abbreviation:
            return 2
        return 3 if length >= _MIN_TWO_EDIT_LENGTH and _is_within_edits(text, choice_text, 2) else None

    ranks = {choice: rank for choice in choices if (rank := rank_match(choice)) is not None}
    return min(ranks, key=lambda choice: (ranks[choice], len(choice)), default=None)


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold())


def _is_within_edits(first: str, second: str, max_edits: int) -> bool:
    """Return whether `max_edits` insertions, deletions, substitutions or transpositions turn `first` into `second`."""
    if first == second or not max_edits or abs(len(first) - len(second)) > max_edits:
        return first == second
    start = next(index for index, (a, b) in enumerate(zip_longest(first, second)) if a != b)
    first, second = first[start:], second[start:]
    remainders = [(first[1:], second), (first, second[1:]), (first[1:], second[1:])]
    if first[:2] == second[1::-1]:
        remainders.append((first[2:], second[2:]))
    return any(_is_within_edits(*pair, max_edits - 1) for pair in remainders)


def format_list(items: Iterable[Any], max_items: int = 5, format_item: Callable[[Any], str] = str) -> str:
    """Return the first `max_items` items, each formatted by `format_item`, and the number omitted."""
    items = items if isinstance(items, Collection) else list(items)
    suffix = f" and {len(items) - max_items:,} more" if len(items) > max_items else ""
    return (", ".join(map(format_item, islice(items, max_items))) or "none") + suffix
