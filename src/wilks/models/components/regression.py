"""Starting points for a family of components whose parameters have covariates."""

from __future__ import annotations

from typing import cast

import numpy as np

from wilks.data.dataset import OFFSET, Dataset, format_offset_column
from wilks.data.designs.specification import DesignSpecification
from wilks.families.combinators.components import ComponentFamily
from wilks.models.components.starting_values import (
    compute_responsibilities,
    compute_scores,
    compute_starting_weights,
    has_anchored_components,
    initialize_starts,
    select_component_rows,
)
from wilks.models.independent.likelihood import Likelihood
from wilks.models.nonlinear.maximum import compute_approximate_estimates
from wilks.models.regression.chain_rule import compute_row_predictors
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.starting_values import (
    absorb_reference_value,
    compensate_fixed_terms,
    compute_starting_point,
    solve_least_squares,
)
from wilks.models.regression.structure import Regression, select_modeled_parameter
from wilks.models.solution import ModelSpecification
from wilks.numerics.arrays import Array

_MAX_CROSSING_COLUMNS = 4
"""The design columns along which two components may cross. Each adds two starts."""


def initialize_components(model: Likelihood, dataset: Dataset, responsibilities: Array) -> tuple[Likelihood, Array]:
    """Return `initialize_starts` and the starting points, with or without covariates."""
    if isinstance(model, RegressionLikelihood):
        return _initialize_regressions(model, dataset, responsibilities)
    starts = initialize_starts(model, dataset, responsibilities)
    return starts, np.zeros((len(model.max_step), starts.group_count))


def _initialize_regressions(
    model: RegressionLikelihood, dataset: Dataset, responsibilities: Array
) -> tuple[Likelihood, Array]:
    """Start each component as a weighted regression of its own."""
    regression, family = model.regression, cast(ComponentFamily, model.family)
    copies = dataset.select_groups(np.tile(np.arange(dataset.group_count), responsibilities.shape[1]))
    responsibilities = responsibilities.reshape(len(responsibilities), -1)
    values, links = compute_starting_weights(family, copies, responsibilities), model.parametrization.links
    reference_values = {k: links[k].compute_reference_value(v) if k in links else v for k, v in values.items()}
    points, spans = np.zeros((len(model.names), copies.group_count)), model.get_coordinate_spans()
    constant_names = [name for name in family.weight_names if name in family.ranges]
    for index, weights in enumerate(responsibilities):
        if (source := family.get_source(index)).predictor:
            estimates = compute_approximate_estimates(source, select_component_rows(source, copies, weights))
            for name in source.parameters:
                reference_values[f"{name}_{index + 1}"] = source.ranges[name].compute_reference_value(estimates[name])
                constant_names.append(f"{name}_{index + 1}")
        elif source.parameters:
            component, point = initialize_component(regression, index, copies, weights)
            for name, span in component.get_coordinate_spans().items():
                points[spans[f"{name}_{index + 1}"]] = point[span]
                reference_values[f"{name}_{index + 1}"] = component.get_reference_value(name)
    stacked = np.array([reference_values[name] for name in family.ranges])
    for name in constant_names:
        absorb_reference_value(regression, copies, name, stacked, points)
        if name in copies.designs:
            compensate_fixed_terms(copies, name, points[spans[name]])
    return model.with_dataset(copies, stacked), points


def partition_rows(model: Likelihood, dataset: Dataset, labels: tuple[int, ...]) -> Array:
    """Return (components, starts, rows) responsibilities by response, by residual, and for trends that cross."""
    family = cast(ComponentFamily, model.family)
    scores = compute_scores(family, dataset)
    partitions = [compute_responsibilities(dataset, labels, scores)]
    if has_anchored_components(dataset, len(labels)) or not isinstance(model, RegressionLikelihood):
        return partitions[0]
    groups, (design, residuals) = dataset.compute_group_indices(), compute_residuals(family, dataset, scores)
    partitions.append(compute_responsibilities(dataset, labels, residuals))
    for column in design[-_MAX_CROSSING_COLUMNS:]:
        side = np.sign(column - (dataset.reduce_by_group(np.add, column) / dataset.group_sizes)[groups])
        partitions += [compute_responsibilities(dataset, labels, sign * side * residuals)[:, :1] for sign in (1, -1)]
    return np.concatenate(partitions, axis=1)


def compute_residuals(family: ComponentFamily, dataset: Dataset, scores: Array) -> tuple[Array, Array]:
    """Return the covariates, and the residuals of `scores` about one trend for all components."""
    groups = dataset.compute_group_indices()
    for source in map(family.get_source, range(len(family.sources))):
        if source.predictor:
            rows = select_component_rows(source, dataset, dataset.row_weights)
            values = {name: value[groups] for name, value in compute_approximate_estimates(source, rows).items()}
            covariates = np.array([dataset.columns[symbol] for symbol in source.predictor.covariates])
            return covariates, np.nan_to_num(source.evaluate_formula("cdf", {**rows.columns, **values}) - 0.5)
    if family.constant_support[0] >= 0:
        scores = np.log(np.maximum(scores, scores.min(where=scores > 0, initial=np.inf) / 2))
    design = max(dataset.designs.values(), key=len, default=np.ones((1, dataset.row_count)))
    scores = np.nan_to_num(scores - dataset.columns.get(OFFSET, 0.0))
    return design, scores - compute_row_predictors(design, solve_least_squares(dataset, design, scores), groups)


def initialize_component(
    regression: Regression, index: int, dataset: Dataset, weights: Array
) -> tuple[RegressionLikelihood, Array]:
    """Return the regression of the component at `index` alone on the weighted rows, and its starting point."""
    source = cast(ComponentFamily, regression.family).get_source(index)
    names = {name: full for name in source.parameters if (full := f"{name}_{index + 1}") in dataset.designs}
    modeled_parameter = select_modeled_parameter(source.release_fixed_parameters())
    is_free = modeled_parameter in source.parameters
    encoders = {name: regression.design.encoders[full] for name, full in names.items()}
    rows = select_component_rows(source, dataset, weights)
    columns = {name: column for name, column in rows.columns.items() if name != OFFSET or is_free}
    layouts = {}
    for name, full in names.items():
        if layout := regression.design.reduced_layouts.get(full_column := format_offset_column(full)):
            layouts[column := OFFSET if name == modeled_parameter else format_offset_column(name)] = layout
            columns[column] = dataset.columns[full_column] + columns.get(column, 0.0)
    design = DesignSpecification(encoders, OFFSET in columns, reduced_layouts=layouts)
    own = Regression(
        source, *((modeled_parameter, regression.link) if is_free else (next(iter(source.parameters)), None)), design
    )
    rows = rows.replace_columns(columns, {name: dataset.designs[full] for name, full in names.items()})
    return compute_starting_point(ModelSpecification(source), own, rows)
