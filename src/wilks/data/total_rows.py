"""Detection of total and subtotal rows, which a fit would treat as observations.

A row is a candidate if its value is the sum of the adjacent rows, or of all other rows. Small integers often add up by
coincidence, so each candidate gets an approximate p-value from the resolution of the data. The row's other cells, such
as a blank or unusual label, reduce that p-value. A column is scanned chunk by chunk into small, mergeable summaries.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from wilks.data.table import HEAD_ROW_COUNT, LocationFormatter, Table, format_index, get_pandas_index
from wilks.errors import DataError, format_list
from wilks.numerics.arrays import Array

_SIGNIFICANCE_LEVEL = 2e-5
"""The p-value below which a table is rejected. benchmarks/total_rows.py measures the resulting error rates."""
_MAX_CANDIDATE_PVALUE = 0.1
"""A sum with a larger p-value is too common to justify reading the row's other cells."""
_MAX_RELATIVE_ERROR = 0.01
"""A total differs from the sum of its displayed terms by rounding only, which is less than this."""
_INEXACT_MATCH_PENALTY = 20
"""An error e widens the match by 2e. It counts tenfold, since most totals are exact."""
_SINGLE_PRECISION_ERROR = 1e-6
"""The relative error of a sum of values that were stored as 32-bit floats."""
_MAX_RUN_LENGTH = 2**14
"""The number of adjacent rows searched. Subtotals of longer runs are among the `_MAX_LARGE_VALUES`."""
_MAX_LARGE_VALUES = 1024
"""A scan keeps the values above the sum divided by this, of which there are at most this many."""
_MAX_CHAIN_LENGTH = 32
"""This many consecutive subtotals are conclusive."""
_MAX_TINY_TABLE_ROWS = 50
"""Up to this size, the first subtotal may have only one nonzero term."""
_RESOLUTION_SAMPLE_SIZE = 100
"""The leading values whose greatest common divisor is taken as the resolution of the data."""
_TOTAL_LABEL = (
    r"(?i)\b(?:(?:sub|sous-)?tota+l\w{0,2}|sum|summ[ae]|suma|somm?[ae]|overall|all)\b"
    r"|gesamt|summe|итог|всего|[合小总][计計]"
)


class _Candidate(NamedTuple):
    rows: list[int]
    """The indices of the possible total rows."""
    span: range
    """The indices of those rows and of the rows that they sum."""
    pvalue: float
    marked_pvalue: float
    """The p-value if other cells single out `rows`, so that the length of each run was not free to match."""


class ColumnScan(NamedTuple):
    """The summary of one chunk of a numeric column. Indices are relative to the chunk."""

    row_count: int
    total: float
    is_signed: bool
    leading_values: Array
    indices: Array
    """The rows that could be the total of rows in other chunks: the first, the last, and those with large values."""
    values: Array
    candidates: list[_Candidate]


def scan_column(column: Array, is_dropped: Array | None = None) -> ColumnScan:
    """Search one chunk for sums of adjacent rows. Rows marked `is_dropped` are not fitted, so they may be totals."""
    x, last = np.asarray(column, dtype=float), len(column) - 1
    if not math.isfinite(total := float(x.sum())):
        total = float((x := np.where(np.isfinite(x), x, 0.0)).sum())
    argmin, argmax = int(x.argmin()), int(x.argmax())
    largest, is_signed = argmax if x[argmax] >= -x[argmin] else argmin, x[argmin] < 0 < x[argmax]
    candidates = [
        candidate
        for start, step in {(last, -1), (0, 1), (largest, -1), (largest, 1)}
        if (candidate := _match_adjacent_sums(x, start, step, is_signed))
        and (is_dropped is None or not is_dropped[candidate.rows].all())
    ]
    if is_signed or abs(x[largest]) <= abs(total) / _MAX_LARGE_VALUES:
        indices = np.array(sorted({0, largest, last}))
    else:
        indices = np.flatnonzero(np.abs(x) > abs(total) / _MAX_LARGE_VALUES)
    indices = indices if is_dropped is None else indices[~is_dropped[indices]]
    return ColumnScan(len(x), total, is_signed, x[:_RESOLUTION_SAMPLE_SIZE].copy(), indices, x[indices], candidates)


def validate_table_column(name: str, scans: Sequence[ColumnScan], table: Table) -> None:
    """Raise DataError if column `name` of `table`, whose chunks gave these `scans`, contains total rows."""
    _validate_scans(name, scans, table.read_head, table.format_location)


def validate_detached_column(source: Any, fitted_indices: Array | None) -> None:
    """Raise DataError if a Series, or the first column of a data frame, contains total rows."""
    is_frame = len(source.shape) == 2
    series = source[source.columns[0]] if is_frame else source
    if len(series.shape) == 1 and (column := series.to_numpy()).dtype.kind in "fiu":
        is_dropped = None if fitted_indices is None else ~np.isin(np.arange(len(column)), fitted_indices)

        def read_head() -> Sequence[Sequence[Any]]:
            if is_frame:
                return Table(source).read_head()
            index = get_pandas_index(series)
            return () if index is None or index.dtype.kind != "O" else list(islice(series.items(), HEAD_ROW_COUNT))

        _validate_scans(getattr(series, "name", None), [scan_column(column, is_dropped)], read_head, format_index)


def _validate_scans(
    name: Any,
    scans: Sequence[ColumnScan],
    read_head: Callable[[], Sequence[Sequence[Any]]],
    format_location: LocationFormatter,
) -> None:
    """Raise DataError for the most significant candidate, if it is significant given the other cells of its rows."""
    candidates, offset = [], 0
    for scan in scans:
        for rows, span, *pvalues in scan.candidates:
            shifted_rows, shifted_span = [row + offset for row in rows], range(span.start + offset, span.stop + offset)
            candidates.append(_Candidate(shifted_rows, shifted_span, *(pvalue * len(scans) for pvalue in pvalues)))
        offset += scan.row_count
    candidates = [c for c in candidates if c.pvalue <= _MAX_CANDIDATE_PVALUE or len(c.span) == offset]
    candidates += [c for c in _match_column_sum(scans) if c.pvalue <= _MAX_CANDIDATE_PVALUE]
    head = read_head() if any(min(c.rows) < HEAD_ROW_COUNT for c in candidates) else ()
    for candidate in sorted(candidates, key=lambda candidate: candidate.pvalue):
        if _compute_pvalue_given_cells(candidate, head) <= _SIGNIFICANCE_LEVEL:
            raise DataError(
                f"{f'Column {name!r}' if name else 'The column'} has the sum of other rows at "
                f"{format_list(sorted(candidate.rows), 3, format_location)}, so a total row would be fitted as "
                "an observation. Remove all total and subtotal rows. If these are observations, pass keep_totals=True "
                "(--keep-totals)."
            )


def _match_adjacent_sums(x: Array, start: int, step: int, is_signed: bool) -> _Candidate | None:
    """Follow a chain of subtotals from row `start`, each the sum of the next rows in the direction of `step`."""
    values, position, pvalue, marked_pvalue = x[start::step], 0, 1.0, 1.0
    if len(values) < 3 or (
        not is_signed and abs(sum(values[1:3].tolist())) > (1 + _MAX_RELATIVE_ERROR) * abs(values.item(0))
    ):
        return None
    rows: list[int] = []
    while position < len(values) - 1 and len(rows) < _MAX_CHAIN_LENGTH and (value := values.item(position)):
        following = values[position + 1 : position + 1 + _MAX_RUN_LENGTH]
        errors = np.abs(following.cumsum() - value)
        length = int(errors.argmin()) + 1
        if errors[length - 1] > _MAX_RELATIVE_ERROR * abs(value):
            break
        term_count = int(np.count_nonzero(following[:length]))
        precision = _compute_match_precision(value, errors[length - 1], term_count, x[:_RESOLUTION_SAMPLE_SIZE])
        if precision is None or (term_count < 2 and not rows and len(x) > _MAX_TINY_TABLE_ROWS):
            break
        while length < len(following) and following[length] == 0:
            length += 1
        rows.append(start + step * position)
        position += length + 1
        fixed_length_pvalue = precision * _estimate_sum_density(term_count, is_signed) if term_count > 1 else 1.0
        marked_pvalue *= min(fixed_length_pvalue, 1.0)
        if position == len(values):  # The edge of the table fixes the length of this run.
            pvalue *= fixed_length_pvalue
        elif term_count > 1:  # Any length would have matched, and sums of signed terms recur.
            pvalue *= min(10 * precision * term_count ** (2 if is_signed else 1), 1.0)
    first, last = sorted((start, start + step * (position - 1)))
    return _Candidate(rows, range(first, last + 1), pvalue, marked_pvalue) if rows else None


def _match_column_sum(scans: Sequence[ColumnScan]) -> Iterator[_Candidate]:
    """Yield rows, in any position, that make up a fixed fraction of the column's sum.

    A total is 1/2 of it, and so are all subtotals together. A grand total beside subtotals is 1/3.
    """
    total, row_count = sum(scan.total for scan in scans), sum(scan.row_count for scan in scans)
    values = np.concatenate([scan.values for scan in scans])
    if not total or not len(values) or row_count < 3:
        return
    order, is_signed = np.argsort(-values / total), any(scan.is_signed for scan in scans)
    subtotal_count = int(np.abs(values[order].cumsum() - total / 2).argmin()) + 1
    selections = [(order[:subtotal_count], 2)]
    if values[order[0]] / total > 1 / 3 - _MAX_RELATIVE_ERROR:
        selections += [(np.abs(values - total / multiple).argmin(keepdims=True), multiple) for multiple in (2, 3)]
    for selection, multiple in selections:
        value = float(values[selection].sum())
        error, term_count = abs(total - multiple * value), row_count - len(selection)
        if error > _MAX_RELATIVE_ERROR * abs(value) or term_count < 2 * len(selection):
            continue
        if (precision := _compute_match_precision(value, error, term_count, scans[0].leading_values)) is not None:
            offsets = np.cumsum([0, *(scan.row_count for scan in scans)])
            indices = np.concatenate([scan.indices + offset for scan, offset in zip(scans, offsets, strict=False)])
            density = _estimate_sum_density(term_count / len(selection) / (multiple - 1) ** 2, is_signed)
            multiplicity = 1 if len(selection) == 1 else 100 * len(selection)  # Any number of rows could have matched.
            pvalue = precision * density
            yield _Candidate(indices[selection].tolist(), range(row_count), multiplicity * pvalue, pvalue)


def _estimate_sum_density(term_count: float, is_signed: bool) -> float:
    """Return a rough density, on the log scale, of an observation at the sum of `term_count` others.

    A sum of terms of one sign is far in the tail, which is taken to have index 2. A sum of signed terms is not.
    """
    return 3 / math.sqrt(term_count) if is_signed else term_count**-2.0


def _compute_match_precision(value: float, error: float, term_count: int, sample: Array) -> float | None:
    """Return the relative precision with which `value` matches a sum, or None if rounding cannot explain `error`."""
    scale = 10.0 ** min(11 - math.floor(math.log10(max(abs(value), np.abs(sample).max()))), 300)
    resolution = float(np.gcd.reduce(np.rint(np.append(sample, value) * scale).astype(np.int64))) / scale
    rounding_error = min(resolution, 1.0) * math.sqrt(term_count) / 2
    if error > max(rounding_error, _SINGLE_PRECISION_ERROR * abs(value)):
        return None
    return (resolution + _INEXACT_MATCH_PENALTY * error) / abs(value)


def _compute_pvalue_given_cells(candidate: _Candidate, head: Sequence[Sequence[Any]]) -> float:
    """Return the p-value of `candidate`, reduced by the evidence in the other cells of its rows."""
    rows = {index: list(map(_parse_cell, head[index])) for index in candidate.span[: len(head)] if index < len(head)}
    totals = [cells for index, cells in rows.items() if index in candidate.rows]
    others = [cells for index, cells in rows.items() if index not in candidate.rows]
    if not totals or not others:
        return candidate.pvalue
    has_distinct_cell, summed_profiles = False, set()
    for own, other in zip(zip(*totals, strict=True), zip(*others, strict=True), strict=True):
        if all(map(_is_total_label, own)) and 3 * sum(map(_is_total_label, other)) < len(other):
            return 0.0  # The few other such labels are those of subtotals of 0.
        if len(rows) == len(head) and _are_summary_labels(own, other):
            return 0.0
        if all(isinstance(cell, float) for cell in (*own, *other)):
            if 0 < abs(sum(own)) < math.inf and math.isclose(sum(own), sum(other), rel_tol=_SINGLE_PRECISION_ERROR):
                # Proportional columns have the same profile, and are not independent evidence.
                summed_profiles.add(tuple(round(cell / sum(own), 3) for cell in other))
            continue
        has_new_type = set(map(type, own)).isdisjoint(map(type, other))
        has_distinct_cell |= has_new_type or (set(own).isdisjoint(other) and 2 * len(set(other)) <= len(other))
    pvalue = candidate.marked_pvalue if has_distinct_cell and len(rows) == len(head) else candidate.pvalue
    return pvalue * float(len(others)) ** (-3 * (has_distinct_cell + (len(summed_profiles) > 1)))


def _are_summary_labels(own: Sequence[Any], other: Sequence[Any]) -> bool:
    """Return whether each of `own` is blank among the `other` labels, or adds words to a repeated one of them."""
    if not all(isinstance(label, str) for label in other):
        return False
    repeated = {label for label, count in Counter(other).items() if count > 1}
    return all(
        label is None or (label not in other and any(f" {group} " in f" {label} " for group in repeated))
        for label in own
    )


def _parse_cell(cell: Any) -> float | str | None:
    """Return a number, a label, or None for a blank cell."""
    text = str(cell).strip()
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return None if text in ("", "None", "<NA>", "NaT") else text
    return None if math.isnan(number) else number


def _is_total_label(cell: float | str | None) -> bool:
    return isinstance(cell, str) and re.search(_TOTAL_LABEL, cell) is not None
