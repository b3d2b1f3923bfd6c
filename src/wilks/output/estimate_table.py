"""The estimates and intervals of a fit as one record, from which every table is rendered."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wilks.numerics.arrays import Array
from wilks.output.formatting import MISSING_TEXT, format_estimate_with_limits, format_percent, format_pvalue
from wilks.output.serialization import to_json_numbers
from wilks.output.tables import TextTable

FIELDS = ("estimate", "se", "lower", "upper")


@dataclass(frozen=True)
class EstimateTable:
    """Parameters first, then further targets. An ungrouped fit is one group with no label."""

    labels: tuple[str, ...]
    parameter_count: int
    values: Array
    """Shape (groups, labels, `FIELDS`); NaN where undefined."""
    methods: Array
    """Shape (groups, labels); None where there is no interval."""
    groups: Array | None
    n: Array
    status: Array
    level: float
    side: str
    notes: tuple[str, ...]
    """The reasons for missing intervals."""
    pvalues: Array | None = None
    """Shape (groups, labels): the test that a coefficient is 0, and NaN in other rows. None if there are none."""
    is_exponentiated: Array | None = None
    """Shape (labels,), if exponentiation was requested."""
    omission_lines: Sequence[str] = ()
    """Lines on the coefficients that have no row."""

    def to_text_table(self) -> TextTable:
        """Return the table with formatted numbers."""
        level = format_percent(self.level)
        limit_headers = [f"{level} {name}" if self.side in ("both", name) else name for name in ("lower", "upper")]
        header = ["", "estimate", "std. error", *limit_headers, "method"]
        blocks = [
            [
                [label, *format_estimate_with_limits(*values), method or MISSING_TEXT]
                for label, values, method in zip(self.labels, *group, strict=True)
            ]
            for group in zip(self.values.tolist(), self.methods.tolist(), strict=True)
        ]
        if self.pvalues is not None:
            header.insert(-1, "p-value")
            for block, pvalues in zip(blocks, self.pvalues.tolist(), strict=True):
                for row, pvalue in zip(block, pvalues, strict=True):
                    row.insert(-1, format_pvalue(pvalue))
        last = len(header) - 1
        if self.groups is None:
            return TextTable(header, blocks[0], (0, last))
        rows, shows_status = [], bool((self.status != "ok").any())
        for label, n, status, block in zip(self.groups, self.n, self.status, blocks, strict=True):
            if status not in ("ok", "boundary", "non_regular"):
                block = [["", *[MISSING_TEXT] * last]]
            rows.append([str(label), f"{n:,}" if n else MISSING_TEXT, *block[0], *[str(status)] * shows_status])
            rows += [["", "", *row, *[""] * shows_status] for row in block[1:]]
        return TextTable(["group", "n", *header, *["status"] * shows_status], rows, (0, 2, last + 2, last + 3))

    def to_columns(self) -> dict[str, Array]:
        """Return the columns of a tidy table, with one row for each group and label."""
        count = len(self.labels)
        columns = {} if self.groups is None else {"group": np.repeat(self.groups, count)}
        columns["target"] = np.tile(np.array(self.labels, dtype=object), len(self.n))
        columns |= dict(zip(FIELDS, self.values.reshape(-1, len(FIELDS)).T, strict=True))
        columns["level"] = np.full(self.methods.size, self.level)
        columns["method"] = self.methods.ravel()
        return columns | {"n": np.repeat(self.n, count), "status": np.repeat(self.status.astype(object), count)}

    def to_regression_columns(self) -> dict[str, Array]:
        """Return the further columns that the table of a regression may have, in the rows of `to_columns`."""
        columns = {"pvalue": self.pvalues, "exponentiated": self.is_exponentiated}
        return {name: np.broadcast_to(x, self.methods.shape).ravel() for name, x in columns.items() if x is not None}

    def to_dicts(self) -> list[dict[str, dict[str, dict[str, Any]]]]:
        """Return the "parameters" and "targets" of each group, in the types of strict JSON."""
        split, records, columns = self.parameter_count, [], self.to_regression_columns()
        extras = {name: iter(x.tolist() if x.dtype == bool else to_json_numbers(x)) for name, x in columns.items()}
        for numbers, methods in zip(to_json_numbers(self.values), self.methods.tolist(), strict=True):
            entries = [
                (label, dict(zip(FIELDS, row, strict=True), method=method))
                for label, row, method in zip(self.labels, numbers, methods, strict=True)
            ]
            for _, entry in entries:
                entry.update((name, next(column)) for name, column in extras.items())
            records.append({"parameters": dict(entries[:split]), "targets": dict(entries[split:])})
        return records
