"""Merge rows that contribute equal terms, for work that evaluates every row many times."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wilks.data.dataset import UPPER, Dataset


def merge_equal_rows(dataset: Dataset, ignore_response: bool = False) -> Dataset:
    """Return one weighted row for each distinct row of each group, or for each distinct distribution of a row.

    The dataset must be in memory, with dense designs. Its clusters are ignored.
    """
    groups = dataset.compute_group_indices()
    keys = [column for name, column in dataset.columns.items() if name not in ("x", UPPER)]
    keys += [row for design in dataset.designs.values() for row in design]
    if not ignore_response:
        keys += dataset.censoring_bounds if "x" in dataset.columns else ()
    keys = [*(key for key in keys if (key != key[:1]).any()), groups]
    order = np.lexsort(keys)
    is_first = np.arange(len(order)) == 0
    for key in keys:
        is_first[1:] |= key[order[1:]] != key[order[:-1]]
    rows = order[is_first]
    distinct = dataset.select_rows(rows, np.bincount(groups[rows], minlength=dataset.group_count))
    return replace(distinct, weights=np.bincount(is_first.cumsum() - 1, dataset.row_weights[order]))
