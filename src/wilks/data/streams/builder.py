"""Construction of a chunked dataset from a large file or from Dask partitions.

Each chunk is validated like a table in memory. Whatever depends on all rows, such as the list of groups, is merged from
small summaries of the chunks.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from wilks.data.chunks import ChunkedDataset
from wilks.data.dataset import Dataset
from wilks.data.gather import build_column_requests, gather_rows, parse_option_expressions, validate_complete_table
from wilks.data.labels import Factor, concatenate_factors, factorize, hash_labels
from wilks.data.rows import RELATION, InputRows
from wilks.data.streams.partitions import map_table_chunks
from wilks.data.streams.sources import warn_full_load
from wilks.data.streams.subsample import (
    ROW_ID,
    allocate_subsample_sizes,
    concatenate_rows,
    draw_subsample,
    find_boundary_rows,
    merge_subsamples,
)
from wilks.data.streams.transforms import compute_transform_state, validate_finite_factors
from wilks.data.table import ColumnRequest, ColumnType, Table, format_index
from wilks.data.total_rows import ColumnScan
from wilks.data.validation import build_sorted_dataset, drop_zero_weight_rows, find_invalid_groups
from wilks.errors import DataError
from wilks.families.family import Family
from wilks.numerics.arrays import Array

if TYPE_CHECKING:
    from wilks.data.designs.reader import RegressionReader
    from wilks.data.designs.specification import DesignSpecification

_BY = "@by"
_MAX_STREAMED_LEVELS = 200
"""Chunks have a column for each level. With more, they are ten times as large as the sparse fit of all rows."""
ColumnEncoder = Callable[[InputRows], Mapping[str, Array]]


@dataclass(frozen=True)
class _GroupTotals:
    """Per-group totals of one chunk, or of the whole table."""

    sizes: Array
    n: Array
    mean_weights: Array
    dropped_counts: Array


@dataclass(frozen=True)
class _ChunkSummary:
    """The part of a chunk that is sent to the driver. Group indices refer to the chunk's own labels."""

    levels: dict[str, Factor]
    """One row for each level of `by` and of each categorical covariate."""
    totals: _GroupTotals
    invalid_groups: Array
    error: DataError | None
    unlabelled_count: int
    has_relations: bool
    blank_counts: dict[str, int]
    total_scans: dict[str, ColumnScan]


@dataclass(frozen=True)
class _Chunk:
    rows: InputRows
    summary: _ChunkSummary


@dataclass(frozen=True)
class _Recoding:
    """The map from a chunk's codes to those of the whole table."""

    factors: dict[str, Factor]
    groups: Array
    is_valid_group: Array
    """For each of the chunk's groups, whether its data are valid in all chunks."""
    has_relations: bool
    """Whether any chunk has censored values such as <0.5."""


def build_chunked_dataset(
    family: Family,
    response: Any,
    options: Mapping[str, Any],
    reader: RegressionReader | None,
    table: Table,
    missing: str | None,
    build_column_encoder: Callable[[InputRows], ColumnEncoder] | None = None,
) -> tuple[InputRows, Dataset, DesignSpecification | None] | None:
    """Return the rows of a subsample, its dataset with all chunks attached, and a regression's specification.

    `build_column_encoder` takes the subsample, and its result gives each chunk further columns. Return None if a
    factor has too many levels for dense chunks.
    """
    gather_chunk: Callable[..., InputRows]
    if reader is None:
        options = parse_option_expressions(options, table)
        requests, gather_chunk = build_column_requests(response, options), partial(gather_rows, response, options)
    else:
        requests, gather_chunk = reader.build_column_requests(), reader.gather_rows
    gather_chunk = partial(gather_chunk, axis=None, missing=missing, is_chunk=True)
    store = map_table_chunks(
        table, requests, partial(_read_chunk, family, reader, gather_chunk, options.get("cluster"))
    )
    optional_summaries = list(store.map_chunks(_get_summary))
    store = store.filter_chunks([summary is not None for summary in optional_summaries])
    summaries = [summary for summary in optional_summaries if summary is not None]
    totals, recodings = _merge_summaries(summaries, table)
    if not totals.sizes.any():
        error = next((summary.error for summary in summaries if summary.error), None)
        raise error or DataError("No rows are left to fit: the table is empty, or each row has a missing value.")
    if reader is not None and build_column_encoder is None and _BY not in recodings[0].factors:
        formula = reader.formulas.get(reader.modeled_parameter)
        for name, factor in recodings[0].factors.items():
            if formula and name in formula.covariates and len(factor.levels) > _MAX_STREAMED_LEVELS:
                warn_full_load(f"The factor {name}, with {len(factor.levels):,} levels,")
                return None

    chunk_sizes = [(r.groups, s.totals.sizes * r.is_valid_group) for r, s in zip(recodings, summaries, strict=True)]
    quotas = allocate_subsample_sizes(totals.sizes, chunk_sizes)
    subsample_chunk = partial(_subsample_chunk, family, reader, len(totals.sizes))
    subsamples = store.map_chunks(subsample_chunk, recodings, quotas, range(len(quotas)))
    rows = merge_subsamples(subsamples, partial(_find_boundary_rows, family, reader))
    rows.dropped_count = int(totals.dropped_counts[0]) if rows.labels is None else totals.dropped_counts
    rows.unlabelled_count = sum(summary.unlabelled_count for summary in summaries)
    rows.blank_counts = sum((Counter(summary.blank_counts) for summary in summaries), Counter[str]())
    validate_complete_table(rows, [summary.total_scans for summary in summaries], table, missing)

    dataset, specification = build_sorted_dataset(rows, family), None
    if reader is not None:
        state = compute_transform_state(
            reader, rows, lambda task: store.map_chunks(partial(_apply_to_covariates, task), recodings)
        )
        reader.allows_wide = False  # Chunks are summed as dense matrices.
        dataset, specification = reader.encode_designs(rows, dataset, state)
    encode_columns = build_column_encoder(rows) if build_column_encoder else None
    build_chunk = partial(_build_chunk_dataset, family, specification, encode_columns, totals.mean_weights)
    datasets = store.map_to_store(build_chunk, recodings)
    return rows, dataset.attach_chunks(ChunkedDataset(datasets, totals.sizes, totals.n)), specification


def _read_chunk(
    family: Family,
    reader: RegressionReader | None,
    gather_chunk: Callable[[Table], InputRows],
    cluster: str | None,
    table: Table,
) -> _Chunk:
    """Gather, validate and summarize one chunk."""
    rows = gather_chunk(table)
    if cluster is not None:
        cluster_labels = factorize(table.get_column(ColumnRequest(cluster, ColumnType.CATEGORICAL)), cluster).levels
        rows.columns["cluster"] = hash_labels(cluster_labels)[rows.columns["cluster"]]
    invalid_groups, error = find_invalid_groups(rows, family) if len(rows) else (np.zeros(0, dtype=np.intp), None)
    if error is not None:
        if rows.labels is None:
            raise error
        rows.retain_rows(~np.isin(rows.columns["by"], invalid_groups))
    drop_zero_weight_rows(rows)
    if reader is not None and len(rows):
        validate_finite_factors(reader, rows)
    levels = {
        name: replace(c, codes=np.arange(len(c.levels))) for name, c in rows.covariates.items() if isinstance(c, Factor)
    }
    if rows.labels is not None:
        levels[_BY] = Factor(rows.labels, np.arange(len(rows.labels)))
    summary = _ChunkSummary(
        levels,
        _compute_group_totals(rows),
        invalid_groups,
        error,
        rows.unlabelled_count,
        RELATION in rows.columns,
        rows.blank_counts,
        rows.total_scans,
    )
    return _Chunk(replace(rows, source_indices=None, format_source_location=format_index), summary)


def _compute_group_totals(rows: InputRows) -> _GroupTotals:
    """Return the totals of one chunk's rows in each group."""
    columns, count = rows.columns, 1 if rows.labels is None else len(rows.labels)
    groups = columns.get("by", np.zeros(len(rows), dtype=np.intp))
    sizes = np.array([len(rows)]) if rows.labels is None else np.bincount(groups, minlength=count)
    n = np.bincount(groups, columns["counts"], count) if "counts" in columns else sizes
    mean_weights = (
        np.bincount(groups, columns["weights"] / sizes[groups], count) if "weights" in columns else np.ones(count)
    )
    return _GroupTotals(sizes, n, mean_weights, np.atleast_1d(rows.dropped_count))


def _get_summary(chunk: _Chunk | None) -> _ChunkSummary | None:
    return chunk.summary if chunk else None


def _merge_levels(summaries: list[_ChunkSummary], table: Table) -> list[dict[str, Factor]]:
    """For each chunk and categorical column, return the table-wide code of each of the chunk's levels."""
    factors: list[dict[str, Factor]] = [{} for _ in summaries]
    no_levels = Factor(np.zeros(0), np.zeros(0, dtype=np.intp))
    for name in dict.fromkeys(name for summary in summaries for name in summary.levels):
        chunk_levels = [summary.levels.get(name, no_levels) for summary in summaries]
        merged = table.infer_label_types(concatenate_factors(chunk_levels, name))
        chunk_codes = np.split(merged.codes, np.cumsum(list(map(len, chunk_levels))))
        for chunk_factors, codes in zip(factors, chunk_codes, strict=False):
            chunk_factors[name] = replace(merged, codes=codes)
    return factors


def _merge_summaries(summaries: list[_ChunkSummary], table: Table) -> tuple[_GroupTotals, list[_Recoding]]:
    """Return the totals of the whole table, which are 0 for a group that is invalid in any chunk, and the recodings."""
    factors = _merge_levels(summaries, table)
    count = len(factors[0][_BY].levels) if factors and _BY in factors[0] else 1
    groups = [chunk[_BY].codes if _BY in chunk else np.zeros(1, dtype=np.intp) for chunk in factors]
    sizes, dropped_counts = np.zeros((2, count), dtype=np.intp)
    (n, mean_weights), is_valid = np.zeros((2, count)), np.ones(count, dtype=bool)
    for summary, indices in zip(summaries, groups, strict=True):
        is_valid[indices[summary.invalid_groups]] = False
        np.add.at(sizes, indices, summary.totals.sizes)
        np.add.at(n, indices, summary.totals.n)
        np.add.at(dropped_counts, indices, summary.totals.dropped_counts)
    for summary, indices in zip(summaries, groups, strict=True):
        np.add.at(mean_weights, indices, summary.totals.mean_weights * (summary.totals.sizes / sizes[indices]))
    has_relations = any(summary.has_relations for summary in summaries)
    recodings = [
        _Recoding(f, indices, is_valid[indices], has_relations) for f, indices in zip(factors, groups, strict=True)
    ]
    return _GroupTotals(sizes * is_valid, n * is_valid, mean_weights, dropped_counts), recodings


def _recode_chunk(chunk: _Chunk, recoding: _Recoding) -> InputRows:
    """Return the chunk's rows of valid groups, with the codes and columns of the whole table."""
    rows = replace(chunk.rows, columns=dict(chunk.rows.columns), covariates=dict(chunk.rows.covariates))
    if not recoding.is_valid_group.all():
        rows.retain_rows(recoding.is_valid_group[rows.columns["by"]])
    if recoding.has_relations:
        rows.columns.setdefault(RELATION, np.zeros(len(rows), dtype=np.int8))
    for name, factor in recoding.factors.items():
        if name == _BY:
            rows.labels, rows.columns["by"] = factor.levels, factor.codes[rows.columns["by"]]
        elif isinstance(column := rows.covariates[name], Factor):
            rows.covariates[name] = factor[column.codes]
        elif len(column):
            raise DataError(f"Column {name!r} contains labels in some chunks of the table and numbers in others.")
    return rows


def _find_boundary_rows(family: Family, reader: RegressionReader | None, rows: InputRows) -> Array:
    dataset = build_sorted_dataset(rows, family)
    return find_boundary_rows(rows, dataset, () if reader is None else reader.formulas.values())


def _subsample_chunk(
    family: Family,
    reader: RegressionReader | None,
    group_count: int,
    chunk: _Chunk,
    recoding: _Recoding,
    quota: Array,
    chunk_index: int,
) -> tuple[InputRows, InputRows] | None:
    """Return the chunk's systematic subsample and its boundary rows."""
    if not len(rows := _recode_chunk(chunk, recoding)):
        return None
    rows.columns[ROW_ID] = np.arange(len(rows)) + (chunk_index << 32)
    boundary_rows = _find_boundary_rows(family, reader, rows)
    requested_sizes = np.bincount(recoding.groups, quota, group_count).astype(np.intp)
    return draw_subsample(rows, requested_sizes), concatenate_rows([rows], boundary_rows)


def _apply_to_covariates(task: Callable[[Mapping[str, Any]], Any], chunk: _Chunk, recoding: _Recoding) -> Any:
    return task(rows.covariates) if len(rows := _recode_chunk(chunk, recoding)) else None


def _build_chunk_dataset(
    family: Family,
    specification: DesignSpecification | None,
    encode_columns: ColumnEncoder | None,
    mean_weights: Array,
    chunk: _Chunk,
    recoding: _Recoding,
) -> Dataset | None:
    """Return the chunk as a dataset with designs, or None if it has no usable rows."""
    if not len(rows := _recode_chunk(chunk, recoding)):
        return None
    dataset = build_sorted_dataset(rows, family)
    if dataset.has_sampling_weights:  # Their mean must be 1 over the whole group, not within this chunk.
        dataset = replace(dataset, weights=rows.columns["weights"] / np.repeat(mean_weights, dataset.group_sizes))
    encoders = specification.encoders if specification else {}
    designs = {name: e.build_design(rows.covariates, len(rows), rows.format_location) for name, e in encoders.items()}
    return dataset.replace_columns({**dataset.columns, **(encode_columns(rows) if encode_columns else {})}, designs)
