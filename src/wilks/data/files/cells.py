"""Parsing of text cells into numbers and labels."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from itertools import islice

import numpy as np

from wilks.data.columns import CensoredColumn, parse_levels
from wilks.data.labels import Factor, factorize_unsorted
from wilks.data.literals import BOOLEAN_LITERALS, split_relation
from wilks.data.table import ColumnRequest, ColumnType, LocationFormatter
from wilks.errors import DataError
from wilks.numerics.arrays import Array

# "None" and "Na" are plausible labels, so they are missing values only among numbers.
MISSING_LABELS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"})
_MISSING_NUMBERS = frozenset({"none", *map(str.lower, MISSING_LABELS)})
_INFINITIES = frozenset(sign + token for sign in ("", "+", "-") for token in ("inf", "infinity"))
_UNICODE_TO_ASCII = str.maketrans("\u2212\u00a0\u202f\u2009\u2019", "-   '") | {
    wide: wide - 0xFEE0 for wide in range(0xFF0B, 0xFF1A)
}
_OTHER_MARK = {".": ",", ",": "."}
_MARK_NAMES = {".": "point", ",": "comma"}
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
        rf"|[1-9]\d{{0,2}}([{other} '])\d{{3}}(?:\1\d{{3}})*(?:[{mark}]\d*)?)"
    )
    for mark, other in _OTHER_MARK.items()
}
_SLOW_PATH_PATTERNS = {None: re.compile(r"[^0-9-]"), ".": re.compile(r"[^0-9.eE-]"), ",": re.compile(r"[^0-9,eE-]")}
_ZERO_PADDED_PATTERN = re.compile(r"\s*0\d+\s*")
_INTEGER_LABEL_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,17}")
_REAL_LABEL_PATTERN = re.compile(r"(?=.{1,16}$)-?(0|[1-9][0-9]*)([.,][0-9]+)?")
_GEOGRAPHIC_NAME_PATTERN = re.compile(r"region|countr|continent|market|territor|\bgeo", re.IGNORECASE)
_REGION_CODES = frozenset({"EU", "EMEA", "APAC", "APJ", "LATAM", "MENA", "ASIA", "ROW"})
_MARK_VOTE_COUNT, _TYPE_SAMPLE_SIZE = 15, 200
"""The numbers of cells from which a column's decimal mark and its type are inferred."""


def parse_number_candidates(cell: str) -> dict[str, float]:
    """Return a cell's value under each decimal mark with which it is a valid number."""
    text = cell.strip().translate(_UNICODE_TO_ASCII)
    return {
        mark: float(text.replace(match[1] or "_", "").replace(mark, "."))
        for mark, pattern in _NUMBER_PATTERNS.items()
        if (match := pattern.fullmatch(text))
    }


def is_data_value(cell: str) -> bool:
    """Return whether a cell is a number or a Boolean, as opposed to a heading or a label."""
    return bool(parse_number_candidates(cell)) or cell.strip().lower() in ("true", "false")


def detect_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the most common decimal mark among the first unambiguous cells, or None if there are none."""
    marked = (parse_number_candidates(split_relation(cell)[1]) for cell in cells if "." in cell or "," in cell)
    votes = Counter(islice((next(iter(candidates)) for candidates in marked if len(candidates) == 1), _MARK_VOTE_COUNT))
    return votes.most_common(1)[0][0] if votes else None


def infer_column_type(head: Sequence[str]) -> ColumnType:
    """Return NUMERIC if most first cells are, so that a stray word is an error. Zero-padded codes are labels."""
    cells = list(islice((cell for cell in head if _normalize_token(cell) not in _MISSING_NUMBERS), _TYPE_SAMPLE_SIZE))
    is_numeric = 2 * sum(map(is_data_value, cells)) >= len(cells) and not any(map(_ZERO_PADDED_PATTERN.fullmatch, head))
    return ColumnType.NUMERIC if is_numeric else ColumnType.CATEGORICAL


def parse_scalar(cell: str) -> float | str:
    """Parse a command-line value by the rules for a column: as a Boolean, a number with a decimal point, or a label."""
    if _normalize_token(cell) in ("true", "false"):
        return _normalize_token(cell) == "true"
    return cell if "," in cell or _ZERO_PADDED_PATTERN.fullmatch(cell) else parse_number_candidates(cell).get(".", cell)


class NumberParser:
    """Converts successive blocks of one column with one decimal mark. `head` has the column's first cells."""

    def __init__(
        self, request: ColumnRequest, head: Sequence[str], default_mark: str | None, decimal: str | None
    ) -> None:
        self._request, self.default_mark = request, default_mark
        self.decimal_mark = decimal or detect_decimal_mark(head)
        """None until a cell determines it."""
        if self.decimal_mark is None and default_mark == "." and any("." in cell for cell in head):
            self.decimal_mark = "."
        # Among decimal points, 1,234 has a thousands separator only if `decimal` or a cell like 1,234.5 shows so.
        other_mark = _OTHER_MARK[self.decimal_mark or default_mark or "."]
        self._allows_thousands = bool(decimal) or any(
            other_mark in cell and len(parse_number_candidates(cell)) == 1 for cell in head
        )
        first_token = next((token for token in map(_normalize_token, head) if token not in _MISSING_NUMBERS), "true")
        self.literals = dict.fromkeys(sorted(_MISSING_NUMBERS), np.nan)
        """The values of words. Booleans count only in a column that starts with one, so a stray "no" is not 0."""
        if first_token in BOOLEAN_LITERALS:
            self.literals |= BOOLEAN_LITERALS

    def parse_cells(self, cells: Sequence[str], format_location: LocationFormatter) -> Array | CensoredColumn:
        """Convert one block, or raise DataError for its first invalid cell. Plain numbers skip the full grammar."""
        search, indices = _SLOW_PATH_PATTERNS[self.decimal_mark].search, []
        texts = [cell.replace(",", ".") for cell in cells] if self.decimal_mark == "," else list(cells)
        if search("".join(cells)) or "" in cells:
            indices = [index for index, cell in enumerate(cells) if not cell or search(cell)]
        for index in indices:
            texts[index] = "0"
        try:
            values = np.fromiter(map(float, texts), dtype=float, count=len(cells))
        except ValueError:  # A cell such as 1-2 has only the characters of a number.
            values, indices = np.empty(len(cells)), list(range(len(cells)))
        if not indices:
            return values
        display_name = f"Column {self._request.name!r}"
        parsed = parse_levels(
            factorize_unsorted([cells[index] for index in indices], display_name),
            self._parse_cell,
            display_name,
            lambda position: format_location(indices[position]),
            self._request.column_type,
        )
        if not isinstance(parsed, CensoredColumn):
            values[indices] = parsed
            return values
        relations = np.zeros(len(cells), dtype=parsed.relations.dtype)
        values[indices], relations[indices] = parsed.values, parsed.relations
        return CensoredColumn(values, relations)

    def _parse_cell(self, cell: str) -> float | None:
        """Return the cell's value, or None if it is not a number. Raise ValueError if its decimal mark is in doubt."""
        token = _normalize_token(cell)
        if token in self.literals:
            return self.literals[token]
        if token in _INFINITIES:
            return float(token)
        if not (candidates := parse_number_candidates(cell)):
            return None
        if len(candidates) == 1:
            ((mark, value),) = candidates.items()
            self.decimal_mark = self.decimal_mark or mark
            if mark != self.decimal_mark:
                mark_name = _MARK_NAMES[self.decimal_mark]
                raise ValueError(f"conflicts with the column's decimal {mark_name}. Use one decimal mark throughout.")
            return value
        if candidates["."] == candidates[","]:
            return candidates["."]
        self.decimal_mark = self.decimal_mark or self.default_mark
        if self.decimal_mark is None or (self.decimal_mark not in cell and not self._allows_thousands):
            raise ValueError(
                f"is ambiguous: it is {candidates['.']:g} with a decimal point, and {candidates[',']:g} with a decimal "
                'comma. Name the decimal mark with --decimal "." or --decimal "," (decimal= in Python).'
            )
        return candidates[self.decimal_mark]


def _normalize_token(cell: str) -> str:
    return cell.strip().lower()


class LabelParser:
    """Converts blocks of one column to text labels. `is_na_label` is like `interpret_na_label`."""

    def __init__(self, name: str, is_na_label: Callable[[], bool | None]) -> None:
        self._name, self._is_na_label = name, cache(is_na_label)

    def parse_cells(self, cells: Sequence[str], format_location: LocationFormatter) -> Factor:
        """Convert one block, stripping spaces and normalizing Unicode."""
        raw = factorize_unsorted(cells, self._name)
        labels = [unicodedata.normalize("NFC", cell.strip()) for cell in raw.levels]
        is_na_label = "NA" in labels and self._is_na_label()
        if is_na_label is None:
            location = format_location(int(np.argmax(raw.codes == labels.index("NA"))))
            raise DataError(
                f"Column {self._name!r} has 'NA' at {location}, which may be a label or a missing value. Empty those "
                "cells if they are missing, or rename the label."
            )
        missing_labels = MISSING_LABELS - {"NA"} if is_na_label else MISSING_LABELS
        return raw.relabel_levels([None if label in missing_labels else label for label in labels], self._name)


def interpret_na_label(column_name: str, labels: Collection[str], marks_missing_numbers: bool) -> bool | None:
    """Return whether NA among these `labels` is a code, as for North America or Namibia, or None if that is ambiguous.

    `marks_missing_numbers` is whether the file uses NA in a numeric column.
    """
    others = [label for label in labels if label not in MISSING_LABELS and label.lower() not in BOOLEAN_LITERALS]
    is_geographic = bool(_GEOGRAPHIC_NAME_PATTERN.search(column_name)) or not _REGION_CODES.isdisjoint(others)
    code_count = sum(bool(re.fullmatch("[A-Z]{2,5}", label)) for label in others)
    if others and all(map(is_data_value, others)):
        return False
    if is_geographic and (code_count or not others):
        return None if marks_missing_numbers else True
    could_be_label = is_geographic or 2 * code_count > len(others)
    return None if could_be_label and not marks_missing_numbers else False


def infer_label_types(labels: Factor) -> Factor:
    """Convert text labels to numbers or Booleans where that is lossless: 2 sorts before 10, but 007 stays text."""
    texts = labels.levels.tolist()
    values: Sequence[float]
    if all(map(_INTEGER_LABEL_PATTERN.fullmatch, texts)):
        values = list(map(int, texts))
    elif all(map(_REAL_LABEL_PATTERN.fullmatch, texts)):
        values = [float(text.replace(",", ".")) for text in texts]
        if len(set(values)) < len(texts) or _OTHER_MARK[detect_decimal_mark(texts) or "."] in "".join(texts):
            return labels
    elif all(text.lower() in ("true", "false") for text in texts):
        values = [text.lower() == "true" for text in texts]
    else:
        return labels
    return labels.relabel_levels(values, "The labels")


def find_similar_labels(levels: Array) -> tuple[str, str] | None:
    """Return the first two labels that differ only in case, character width or a final period."""
    first_spellings: dict[str, str] = {}
    for label in (level for level in levels.tolist() if isinstance(level, str)):
        key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if first_spellings.setdefault(key, label) != label:
            return first_spellings[key], label
    return None
