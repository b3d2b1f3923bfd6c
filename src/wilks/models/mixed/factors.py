"""`GroupingFactor`: the levels of a factor, the covariates of its effects, and their columns in a dataset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any

import numpy as np

from wilks.data.dataset import Dataset
from wilks.data.designs.encoder import DesignEncoder, encode_formula
from wilks.data.designs.formula import parse_formula
from wilks.data.designs.specification import DesignSpecification
from wilks.data.labels import factorize
from wilks.data.rows import InputRows
from wilks.data.table import ColumnRequest, ColumnType, Table
from wilks.errors import DataError
from wilks.models.effects_solution import FactorRows
from wilks.models.mixed.formula import INTERCEPT, RandomTerm
from wilks.numerics.arrays import Array, lazy_property

MAX_EFFECTS_PER_FACTOR = 10
"""Their covariance matrix has 55 parameters, which is more than data usually determine."""


@dataclass(frozen=True, eq=False)
class GroupingFactor:
    """A factor with a vector of normal effects b for each level, which add z · b to the links of `predictor_names`.

    A dataset holds whitened covariates, whose effects are `whitening` @ b = L @ u for standard normal u. Both matrices
    are lower triangular.
    """

    columns: tuple[str, ...]
    labels: tuple[Array, ...]
    """For each of `columns`, its label in each level."""
    encoders: tuple[DesignEncoder, ...]
    blocks: tuple[range, ...]
    """The sets of effects that are correlated with each other."""
    whitening: Array
    effect_names: tuple[str, ...]
    covariate_indices: Array
    """For each effect, the row of the encoders' stacked designs that it multiplies."""
    predictor_indices: Array
    """For each effect, the index into `predictor_names` of the parameter that it is added to."""
    predictor_names: tuple[str, ...]
    """The parameters that have effects, of any factor of the model."""

    @property
    def has_intercept(self) -> bool:
        return any(name.rpartition("~")[2] == INTERCEPT for name in self.effect_names)

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    @lazy_property
    def level_names(self) -> Array:
        """The label of each level; for several columns, their labels joined by colons."""
        if len(self.labels) == 1:
            return self.labels[0]
        return np.array([":".join(labels) for labels in self._codes_by_labels], dtype=object)

    @property
    def dimension(self) -> int:
        """The number of effects of one level."""
        return len(self.whitening)

    @property
    def covariates(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for encoder in self.encoders for name in encoder.covariates))

    @lazy_property
    def entries(self) -> tuple[tuple[int, int], ...]:
        """The (row, column) of each free entry of L: one for each sd, then one for each correlation."""
        pairs = ((row, column) for block in self.blocks for column, row in combinations(block, 2))
        return (*((index, index) for index in range(self.dimension)), *pairs)

    @lazy_property
    def entry_indices(self) -> tuple[Array, ...]:
        """The rows and the columns of `entries`."""
        return tuple(np.array(self.entries).T)

    @lazy_property
    def parameter_names(self) -> tuple[str, ...]:
        """The name of the parameter that corresponds to each of `entries`."""
        names = self.effect_names
        return tuple(
            f"sd({names[row]}|{self.name})" if row == column else f"cor({names[column]},{names[row]}|{self.name})"
            for row, column in self.entries
        )

    def build_root(self, values: Array) -> Array:
        """Return L with shape (problems, effects, effects), from its `entries` with shape (entries, problems)."""
        root = np.zeros((values.shape[1], self.dimension, self.dimension))
        rows, columns = self.entry_indices
        root[:, rows, columns] = values.T
        return root

    def compute_loadings(self, roots: Array, design: Array) -> Array:
        """Return each predictor's derivative in u, (predictors, ..., effects, rows), for a like `design`."""
        if len(self.predictor_names) == 1:
            return (roots.mT @ design)[None]
        masks = (self.predictor_indices == index for index in range(len(self.predictor_names)))
        return np.array([(roots.mT * mask) @ design for mask in masks])

    def compute_row_loadings(self, roots: Array, groups: Array, design: Array) -> Array:
        """Return the loadings, (predictors, effects, rows), of rows that each take the root of their group."""
        if len(roots) == 1:
            return self.compute_loadings(roots[0], design)
        return self.compute_loadings(roots[groups], design.T[..., None])[..., 0].swapaxes(1, 2)

    @property
    def covariate_symbols(self) -> list[str]:
        """The names of the whitened covariates, as columns of a dataset and as symbols of a target."""
        return [f"@effect {index} {self.name}" for index in range(self.dimension)]

    def name_columns(self, codes: Array, design: Array) -> dict[str, Array]:
        """Return the columns of a dataset that hold these level `codes` and whitened covariates."""
        return {f"@level {self.name}": codes, **dict(zip(self.covariate_symbols, design, strict=True))}

    def select_first_predictor(self, name: str) -> GroupingFactor:
        """Return the factor of a parameter `name` alone, given that all predictors have the same effects."""
        count = len(self.predictor_names)
        return replace(
            self,
            blocks=tuple(range(block.start // count, block.stop // count) for block in self.blocks),
            whitening=self.whitening[::count, ::count],
            effect_names=self.effect_names[::count],
            covariate_indices=self.covariate_indices[::count],
            predictor_indices=self.predictor_indices[::count],
            predictor_names=(name,),
        )

    def get_codes(self, dataset: Dataset) -> Array:
        """Return the level of each row."""
        return dataset.columns[f"@level {self.name}"]

    def get_design(self, dataset: Dataset) -> Array:
        """Return the whitened covariates, with shape (effects, rows)."""
        return np.array([dataset.columns[name] for name in self.covariate_symbols])

    def get_rows(self, dataset: Dataset) -> FactorRows:
        return FactorRows(self.get_codes(dataset), self.get_design(dataset))

    def encode_rows(self, table: Table) -> FactorRows:
        """Return the levels and whitened covariates of new rows. Either has one row if it is the same in all."""
        encoders = {str(index): encoder for index, encoder in enumerate(self.encoders)}
        designs = DesignSpecification(encoders).encode_rows(table, encoders, with_offset=False).designs
        raw = np.vstack([np.linalg.solve(e.whitening, designs[key]) + e.center for key, e in encoders.items()])
        design = np.linalg.solve(self.whitening.T, raw[self.covariate_indices])
        return FactorRows(self._look_up_levels(table), design)

    @lazy_property
    def _codes_by_labels(self) -> dict[tuple[str, ...], int]:
        return {labels: code for code, labels in enumerate(zip(*map(_format_labels, self.labels), strict=True))}

    def _look_up_levels(self, table: Table) -> Array:
        """Return each row's level, or -1 if it is missing or was not fitted."""
        if not all(name in table for name in self.columns):
            return np.full(1, -1)
        requests = [ColumnRequest(name, ColumnType.CATEGORICAL) for name in self.columns]
        table, texts = table.select_columns(requests), []
        for request in requests:
            values = table.get_column(request)
            column = factorize(values if np.ndim(values) else [values], f"Column {request.name!r}")
            texts.append(np.array([*_format_labels(column.levels), None])[column.codes])
        if len({len(each) for each in texts} - {1}) > 1:
            raise DataError(f"The columns of {self.name} differ in length.")
        return np.array([self._codes_by_labels.get(key, -1) for key in zip(*np.broadcast_arrays(*texts), strict=True)])


def _format_labels(labels: Array) -> list[str]:
    """Return labels as text, in which 308, 308.0 and "308" are equal, since a table's reader may give any of them."""
    if labels.dtype.kind == "M":
        labels = labels.astype("datetime64[us]")
    return [str(int(label) if isinstance(label, float) and label.is_integer() else label) for label in labels.tolist()]


def list_required_columns(terms: Sequence[RandomTerm]) -> tuple[list[str], list[str]]:
    """Return the grouping columns of `terms`, and the covariates of their effects."""
    covariates = [name for term in terms for name in parse_formula(term.effects).covariates]
    return [name for term in terms for name in term.columns], covariates


def build_factors(terms: Sequence[RandomTerm], rows: InputRows) -> tuple[GroupingFactor, ...]:
    """Return the grouping factors of `terms`, with the levels and the whitening that `rows` give."""
    terms_by_factor: dict[frozenset[str], list[RandomTerm]] = {}
    for term in terms:
        terms_by_factor.setdefault(frozenset(term.columns), []).append(term)
    predictor_names = tuple(dict.fromkeys(name for term in terms for name in term.predictors))
    return tuple(_build_factor(own_terms, rows, predictor_names) for own_terms in terms_by_factor.values())


def encode_factor_columns(factors: Sequence[GroupingFactor], rows: InputRows) -> dict[str, Array]:
    """Return the dataset columns of `factors`: the level codes and the whitened covariates."""
    columns: dict[str, Array] = {}
    for factor in factors:
        raw = np.vstack([e.build_raw_design(rows.covariates, len(rows), rows.format_location) for e in factor.encoders])
        design = np.linalg.inv(factor.whitening.T) @ raw[factor.covariate_indices]
        columns |= factor.name_columns(_encode_levels(factor.columns, rows.covariates)[0], design)
    return columns


def _build_factor(terms: Sequence[RandomTerm], rows: InputRows, predictor_names: tuple[str, ...]) -> GroupingFactor:
    """Return the factor that all `terms` share."""
    columns, factor_name = terms[0].columns, ":".join(terms[0].columns)
    encoders = tuple(
        encode_formula(parse_formula(term.effects), rows.covariates, len(rows), rows.format_location)[0]
        for term in terms
    )
    if (
        size := sum(len(e.names) * len(t.predictors) for e, t in zip(encoders, terms, strict=True))
    ) > MAX_EFFECTS_PER_FACTOR:
        raise DataError(
            f"Each level of {factor_name} has {size:,} random effects; the limit is {MAX_EFFECTS_PER_FACTOR}."
        )
    names: list[str] = []
    indices, blocks, whitening, first_row = [], [], np.zeros((size, size)), 0
    for term, encoder in zip(terms, encoders, strict=True):
        design = encoder.build_raw_design(rows.covariates, len(rows), rows.format_location)
        own_rows = range(len(encoder.names))
        # One covariate's effects on all predictors are correlated, so that the model does not depend on the baseline.
        for block_rows in [own_rows] if term.is_correlated else [[row] for row in own_rows]:
            pairs = list(product(block_rows, term.predictors))
            blocks.append(block := range(len(names), len(names) + len(pairs)))
            names += [term.name_format.format(effect=encoder.names[row], predictor=name) for row, name in pairs]
            indices += [(first_row + row, predictor_names.index(name)) for row, name in pairs]
            # In reverse order, the triangular factor is lower triangular, and so preserves the form of L.
            upper = np.linalg.qr(design[block_rows[::-1]].T, "r") / np.sqrt(len(rows))
            lower, count = (upper * np.sign(upper.diagonal())[:, None])[::-1, ::-1], len(term.predictors)
            for start in range(block.start, block.start + count):
                whitening[start : block.stop : count, start : block.stop : count] = lower
        first_row += len(design)
    if repeated := [name for name in names if names.count(name) > 1]:
        raise DataError(
            f"The random effect {repeated[0]} of {factor_name} occurs in two terms. A term has an intercept unless it "
            f"starts with 0 +, as in (0 + x|{factor_name})."
        )
    labels, (covariate_indices, predictor_indices) = _encode_levels(columns, rows.covariates)[1], np.array(indices).T
    return GroupingFactor(
        columns,
        labels,
        encoders,
        tuple(blocks),
        whitening,
        tuple(names),
        covariate_indices,
        predictor_indices,
        predictor_names,
    )


def _encode_levels(columns: Sequence[str], covariates: Mapping[str, Any]) -> tuple[Array, tuple[Array, ...]]:
    """Return each row's index among the observed combinations of `columns`, and each combination's labels."""
    first, *others = (factorize(covariates[name], f"Column {name!r}") for name in columns)
    codes, labels = first.codes, [first.levels]
    for other in others:
        keys, codes = np.unique(codes * len(other.levels) + other.codes, return_inverse=True)
        labels = [*(each[keys // len(other.levels)] for each in labels), other.levels[keys % len(other.levels)]]
    return codes, tuple(labels)


def find_clusters(factor: GroupingFactor, dataset: Dataset) -> tuple[Array, Array, Array]:
    """Return each row's cluster, and each cluster's group and level. A cluster is one level within one group."""
    level_count = len(factor.labels[0])
    clusters = factorize(dataset.compute_group_indices() * level_count + factor.get_codes(dataset), factor.name)
    return clusters.codes, *np.divmod(clusters.levels, level_count)
