"""`InputRows`: the columns of a fit between reading and validation."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from wilks.data.labels import Factor
from wilks.data.table import LocationFormatter, format_index
from wilks.errors import DataError, format_list
from wilks.numerics.arrays import Array, compute_min_max

if TYPE_CHECKING:
    from wilks.data import total_rows

RELATION = "relation"
"""The role of the `Relation` codes of a response with censored values such as <0.5."""
LABEL_ROLES = ("by", "cluster")


@dataclass(frozen=True)
class Between:
    """Observations known to lie in (lower, upper]."""

    lower: Any
    upper: Any


@dataclass
class InputRows:
    """The mutable precursor of a `Dataset`, which still knows where each row came from."""

    columns: dict[str, Array]
    """By role. Floats: `x` (or `lower` and `upper`), `event`, `trials`, `counts`, `weights`, `offset`,
    `truncation_lower` and `truncation_upper`. Integer codes: `by`, `cluster` and `RELATION`."""
    display_names: dict[str, str]
    """The name of each role's column in error messages."""
    covariates: dict[str, Array | Factor] = field(default_factory=dict)
    labels: Array | None = None
    """The label of each code in `by`."""
    source_indices: Array | None = None
    """The input index of each row, or None if no row was dropped or moved."""
    dropped_count: Array | int = 0
    """The number of rows dropped for missing values: in total, or per group."""
    unlabelled_count: int = 0
    """The number of rows without a `by` label. They belong to no group, so `dropped_count` excludes them."""
    value_ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The cache of `get_range`."""
    format_source_location: LocationFormatter = format_index
    blank_counts: dict[str, int] = field(default_factory=dict)
    """For `x` and `event`, the number of rows that were dropped only because that value was missing."""
    total_scans: dict[str, total_rows.ColumnScan] = field(default_factory=dict)
    """By column name, the result of the search for total rows."""
    source_copies: dict[str | int, Any] = field(default_factory=dict)
    """The converted inputs with all their rows: a table's column by its name, and an array by its `id`."""
    source_views: dict[str, Array | Factor] = field(default_factory=dict)
    """The same for the columns of formulas and expressions, which may share memory with the user's table."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def get_range(self, role: str) -> tuple[float, float]:
        """Return the minimum and maximum of a column, which are NaN if any value is."""
        if role not in self.value_ranges:
            self.value_ranges[role] = compute_min_max(self.columns[role])
        return self.value_ranges[role]

    def retain_rows(self, rows: Array) -> None:
        """Keep only `rows`, given as indices or as a mask."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        self.source_indices = rows if self.source_indices is None else self.source_indices[rows]
        self.columns, self.value_ranges = {role: column[rows] for role, column in self.columns.items()}, {}
        self.covariates = {name: column[rows] for name, column in self.covariates.items()}

    def format_location(self, row: int) -> str:
        """Describe a row's position in the input for an error message."""
        return self.format_source_location(int(row if self.source_indices is None else self.source_indices[row]))

    def build_error(self, role: str, invalid_mask: Array, problem: str, hint: str = "") -> DataError:
        """Return an error that lists the first values of `role` in `invalid_mask`."""
        values = self.columns[role]
        examples = format_list(
            np.flatnonzero(invalid_mask), 3, lambda row: f"{values[row]:.12g} at {self.format_location(row)}"
        )
        return DataError(f"{self.display_names[role]} {problem}: {examples}. {hint}".strip())
