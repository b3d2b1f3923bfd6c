"""The rows of a fit as points of a scatter plot."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wilks.data.dataset import EXACT, select_subsample_indices
from wilks.models.solution import RowSolution, Solution, require_rows
from wilks.numerics.arrays import Array, Numeric
from wilks.output.plot_spec import Mark, MarkStyle
from wilks.output.plots.plot_group import sample_systematically
from wilks.output.plots.plotting_positions import CENSORING_STYLES

_MAX_POINTS = 2000
_EXTREME_POINT_COUNT = 10
"""The number of rows at each extreme that a subsample always includes."""
_MAX_EXPANDED_ROWS = 100_000


def expand_weighted_rows(solution: Solution) -> RowSolution:
    """Return the same fit with rows repeated by their counts, or sampled systematically by weight if too many."""
    solution = require_rows(solution, "This plot", scalar=True)
    model, dataset = solution.model, solution.model.dataset
    if dataset.weights is None and dataset.chunks is None:
        return solution
    rows = sample_systematically(dataset.row_weights, min(round(dataset.row_weights.sum()), _MAX_EXPANDED_ROWS))
    sizes = np.bincount(dataset.compute_group_indices()[rows], minlength=dataset.group_count)
    expanded = replace(dataset.select_rows(rows, sizes), weights=None, has_sampling_weights=False)
    return replace(solution, model=model.with_dataset(expanded, model.reference_values))


def compute_fitted_values(solution: RowSolution) -> tuple[Array, str]:
    """Return each row's fitted median, or for counts its mean or proportion, and the name of that statistic."""
    model = solution.model
    family, columns, zeros = model.parametrization.family, model.dataset.columns, np.zeros(model.dataset.row_count)
    values = {**model.compute_row_parameters(solution.point), **{name: columns[name] for name in family.columns[1:]}}
    if not family.discrete:
        return family.evaluate_formula("quantile", values, 0.5) + zeros, "median"
    name = "proportion" if "trials" in columns or family.is_binary else "mean"
    return family.evaluate_formula("mean", values) / columns.get("trials", 1.0) + zeros, name


def build_row_marks(
    x: Array, y: Array, upper: Array, kinds: Array, exact_style: MarkStyle = "points", exact_label: str = "data"
) -> tuple[list[Mark], str]:
    """Return a mark for each censoring kind, and a title suffix if only a subsample is drawn.

    `y` is a row's value or censoring bound, and `upper` the other end of an interval.
    """
    indices, suffix = np.flatnonzero(np.isfinite(x) & np.isfinite(y)), ""
    if len(indices) > _MAX_POINTS:
        order = np.argpartition(y[indices], (_EXTREME_POINT_COUNT, -_EXTREME_POINT_COUNT))
        subsample = select_subsample_indices(np.array([len(indices)]), np.array([_MAX_POINTS]))
        indices = indices[np.unique(np.r_[order[:_EXTREME_POINT_COUNT], order[-_EXTREME_POINT_COUNT:], subsample])]
        suffix = f" ({len(indices):,} of {len(x):,} rows drawn)"
    styles = {EXACT: (exact_style, exact_label), **CENSORING_STYLES}
    marks = [
        Mark(style, x[rows], y[rows], upper[rows], label)
        for kind, (style, label) in styles.items()
        if len(rows := indices[kinds[indices] == kind])
    ]
    return marks, suffix


def compute_binned_means(x: Array, y: Array, weights: Numeric = 1.0) -> tuple[Array, Array, Array]:
    """Return the means of `x` and `y`, and the total weight, in quantile bins of `x` that never split ties."""
    is_finite = np.isfinite(x) & np.isfinite(y)
    x, y, weights = x[is_finite], y[is_finite], np.broadcast_to(weights, len(is_finite))[is_finite]
    bin_count = int(np.clip(np.sqrt(len(x)) / 2, 3, 20))
    bins = np.searchsorted(np.quantile(x, np.arange(1, bin_count) / bin_count), x)
    totals = np.array([np.bincount(bins, weights * values) for values in (1.0, x, y)])
    sizes, sum_x, sum_y = totals[:, totals[0] > 0]
    return sum_x / sizes, sum_y / sizes, sizes
