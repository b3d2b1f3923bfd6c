"""The meaning of text values, in files and in data frames alike: Booleans, censored values and quantities."""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import IntEnum

BOOLEAN_LITERALS = dict.fromkeys(("true", "t", "yes", "y"), 1.0) | dict.fromkeys(("false", "f", "no", "n"), 0.0)


class Relation(IntEnum):
    """How the true value relates to the recorded one."""

    LESS = -2
    LESS_EQUAL = -1
    EQUAL = 0
    GREATER_EQUAL = 1
    GREATER = 2


_RELATIONS = {
    **dict.fromkeys(("<=", "≤", "≦"), Relation.LESS_EQUAL),
    **dict.fromkeys((">=", "≥", "≧"), Relation.GREATER_EQUAL),
    **dict.fromkeys(("<", "＜"), Relation.LESS),
    **dict.fromkeys((">", "＞"), Relation.GREATER),
}
_NUMBER = r"[+-]?(?:\d(?:[\d.,' \u00a0]*\d)?|[.,]\d+)(?:[eE][+-]?\d+)?"
_QUANTITY = rf"([$€£¥]?) ?{_NUMBER}\s*((?:[%‰°℃$€£]|[^\W\d_])\D{{0,11}}[23]?)?"
_UNIT = r"[%‰°℃$€£¥].*|[nµμumck]?[glms]|k?[vw]|[km]?(?:pa|hz)|(?:sec|min|h|hr|hour|day|week|month|yr|year|lb)s?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d+:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){1,2}|\d{4}[-/](?:0[1-9]|1[0-2])|\d\d?/\d{4}"
    r"|\d{4}[- ]?[qw]\d\d?|q[1-4][-/ ]?\d{4}"
    rf"|(?:\d\d?[-. ]+)?{_MONTH}[-, ]+(?:\d\d?,? )?(?:\d\d){{1,2}}|\d+ days?,?"
)
_DATETIME = rf"(?:{_DATE})(?:[T ]{_TIME}.*)?|{_TIME}"
_MAX_INSPECTED_LEVELS = 200
"""Enough to recognize a format, at a cost that does not grow with the number of levels."""
_MAX_INTEGER_CODES = 10
"""A few integers beside a word are category codes, as in 0, 1, 2, 3+. More are measurements with a stray word."""


def split_relation(text: str) -> tuple[Relation, str]:
    """Split a value such as "<0.5" into its relation and the remaining text."""
    stripped = text.lstrip()
    for symbol in (stripped[:2], stripped[:1]):
        if symbol in _RELATIONS:
            return _RELATIONS[symbol], stripped[len(symbol) :]
    return Relation.EQUAL, text


def describe_quantitative_labels(levels: Sequence[object]) -> str | None:
    """Return a description if the `levels` are quantities written as text, and None if they are ordinary labels."""
    texts = [level.strip() for level in levels[:_MAX_INSPECTED_LEVELS] if isinstance(level, str)]
    if not any(map(str.isdigit, "".join(texts))):
        return None
    if 2 * sum(bool(re.fullmatch(_DATETIME, text, re.IGNORECASE)) for text in texts) > len(texts):
        return "dates or times"
    matches = [match for text in texts if (match := re.fullmatch(_QUANTITY, text))]
    units = [unit.lower() for match in matches if (unit := match[1] or match[2])]
    if 2 * len(units) >= len(texts):
        has_common_suffix = len(matches) == len(texts) > 2 and len(set(units)) == 1 and units[0][:2] != "th"
        if has_common_suffix or all(re.fullmatch(_UNIT, unit) for unit in units):
            return "percentages" if units[0] == "%" else "numbers with a unit"
    numbers = [number for text in texts if re.fullmatch(_NUMBER, number := split_relation(text)[1].lstrip())]
    has_stray_word = _MAX_INTEGER_CODES < len(numbers) < len(texts)
    has_fraction = not all(number.lstrip("+-").isdigit() for number in numbers)
    if 2 * len(numbers) > len(texts) and (has_stray_word or has_fraction) and len(matches) > len(units):
        return "numbers stored as text"
    return None
