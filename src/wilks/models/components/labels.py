"""The labels of the components: which are exchangeable, and their order by median."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import partial
from typing import cast

import numpy as np

from wilks.data.dataset import format_offset_column
from wilks.families.combinators.components import ComponentFamily
from wilks.families.family import Values
from wilks.models.components.starting_values import convert_to_reference_values
from wilks.models.independent.likelihood import Likelihood
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.numerics.arrays import Array, Numeric

_MEAN_TIE_BREAKER = 1e-6
"""Discrete components with the same integer median are ordered by mean."""


def find_exchangeable_classes(model: Likelihood) -> list[list[int]]:
    """Return the family's classes of exchangeable components, split where their predictors differ."""
    family = cast(ComponentFamily, model.family)
    if not isinstance(model, RegressionLikelihood):
        return family.find_exchangeable_classes()
    describe = partial(_describe_predictor, model)
    weights: list[Hashable] = [None] * len(family.sources)
    # The last weight is the remainder, which is a predictor of the same form only if there is no third component.
    if any(describe(name)[2] or (len(weights) > 2 and name in model.encoders) for name in family.weight_names):
        weights = [*map(describe, family.weight_names), None]
    classes: dict[Hashable, list[int]] = {}
    for indices in family.find_exchangeable_classes():
        for index in indices:
            predictors = (describe(f"{name}_{index + 1}") for name in family.sources[index].ranges)
            classes.setdefault((indices[0], weights[index], *predictors), []).append(index)
    return list(classes.values())


def _describe_predictor(model: RegressionLikelihood, parameter: str) -> tuple[Hashable, ...]:
    """Return the free terms of `parameter`, a checksum of their columns, and its nonzero fixed coefficients."""
    encoder, layout = model.encoders.get(parameter), model.design.reduced_layouts.get(format_offset_column(parameter))
    # Different matrices have the same column names. A row's leverage does not depend on the order of the columns.
    leverage = np.float32(np.square(model.dataset.designs[parameter][:, :1]).sum()) if encoder else 1.0
    fixed = frozenset(item for item in layout.fixed_coefficients.items() if item[1]) if layout else frozenset()
    return frozenset(encoder.names if encoder else ("Intercept",)), leverage, fixed


def label_classes(model: Likelihood) -> tuple[int, ...]:
    """Return a label for each component that is equal for exchangeable ones."""
    labels = {index: indices[0] for indices in find_exchangeable_classes(model) for index in indices}
    return tuple(labels[index] for index in range(len(labels)))


def list_component_coordinates(model: Likelihood) -> list[list[int]]:
    """Return the indices in `model.names` of each component's parameters, in one order for exchangeable components."""
    coordinates: list[list[tuple[str, str, int]]] = [[] for _ in cast(ComponentFamily, model.family).sources]
    for index, name in enumerate(model.names):
        parameter, _, term = name.partition("~")
        stem, _, number = parameter.rpartition("_")
        if number.isdigit() and (stem not in ("weight", "yield") or (term and len(coordinates) > 2)):
            coordinates[int(number) - 1].append((stem, term or "Intercept", index))
    return [[index for *_, index in sorted(each)] for each in coordinates]


def find_component_order(model: Likelihood, point: Array) -> Array:
    """Return the (components, groups) indices that sort each class of exchangeable components by median.

    That is the median at the mean of each parameter over the rows. An angle is taken between -π and π.
    """
    family, dataset = cast(ComponentFamily, model.family), model.dataset
    values = {name: dataset.reduce_by_group(np.maximum, dataset.columns[name]) for name in family.columns[1:]}
    if isinstance(model, RegressionLikelihood):
        rows = {**model.compute_row_parameters(point), **{name: dataset.columns[name] for name in values}}
        values = {name: dataset.reduce_by_group(np.add, value) / dataset.group_sizes for name, value in rows.items()}
    else:
        values |= model.parametrization.compute_parameter_values(model.reference_values, point)
    values |= _wrap_angles(family, values)
    order = np.arange(len(family.components))[:, None].repeat(model.group_count, axis=1)
    for indices in find_exchangeable_classes(model):
        if len(indices) > 1:
            components = [family.components[index] for index in indices]
            keys = np.array([component.evaluate_formula("quantile", values, 0.5) for component in components])
            if family.discrete:
                keys += _MEAN_TIE_BREAKER * np.array([each.evaluate_formula("mean", values) for each in components])
            order[indices] = np.array(indices)[np.argsort(keys, axis=0)]
    return order


def permute_components(model: Likelihood, point: Array, order: Array) -> tuple[Array, Array]:
    """Return reference values and coordinates for `point` with component k taken from component `order[k]`."""
    family, dataset = cast(ComponentFamily, model.family), model.dataset
    if isinstance(model, RegressionLikelihood):
        references = dict(zip(family.ranges, model.reference_values, strict=True))
        references |= _permute_parameters(family, references, order)
        permuted = model.with_dataset(dataset, np.array(list(references.values())))
        steps = permuted.compute_coordinates(_permute_coefficients(model, model.compute_parameters(point)[0], order))
        return permuted.reference_values, steps
    values = model.parametrization.compute_parameter_values(model.reference_values, point)
    values |= {name: dataset.reduce_by_group(np.maximum, dataset.columns[name]) for name in family.columns[1:]}
    values |= _wrap_angles(family, values)
    values |= _permute_parameters(family, values, order) | _permute_weights(family, values, order)
    return convert_to_reference_values(model, values), np.zeros(point.shape)


def _wrap_angles(family: ComponentFamily, values: Values) -> dict[str, Numeric]:
    """Return the free parameters that are angles, between -π and π."""
    return {
        name: (values[name] + math.pi) % math.tau - math.pi for name in family.angle_names & family.parameters.keys()
    }


def _permute_parameters(family: ComponentFamily, values: Values, order: Array) -> dict[str, Numeric]:
    """Return the components' own parameters, with component k taken from component `order[k]` in each group."""
    permuted: dict[str, Numeric] = {}
    groups = np.arange(order.shape[1])
    for indices in family.find_exchangeable_classes():
        for name in family.sources[indices[0]].ranges:
            stacked = np.full(order.shape, np.nan)
            stacked[indices] = [values[f"{name}_{index + 1}"] for index in indices]
            permuted |= {f"{name}_{index + 1}": stacked[order[index], groups] for index in indices}
    return permuted


def _permute_weights(family: ComponentFamily, values: Values, order: Array) -> dict[str, Numeric]:
    """Return the weights or yields, with that of component k taken from component `order[k]` in each group."""
    if not (weights := family.compute_weights(values)):
        return {}
    return family.convert_counts(np.take_along_axis(np.array(np.broadcast_arrays(*weights)), order, axis=0))


def _permute_coefficients(model: RegressionLikelihood, estimates: Array, order: Array) -> dict[str, Numeric]:
    """Return the reported parameters of a regression, with component k taken from component `order[k]`."""
    family, coordinates = cast(ComponentFamily, model.family), list_component_coordinates(model)
    sources = np.indices(estimates.shape)[0]
    for index, other in {(index, other) for index, row in enumerate(order.tolist()) for other in row}:
        sources[np.ix_(coordinates[index], order[index] == other)] = np.array(coordinates[other])[:, None]
    values = dict(zip(model.names, np.take_along_axis(estimates, sources, axis=0), strict=True))
    if len(order) == 2:  # The log odds of the weight change sign.
        values |= {k: np.where(order[0], -v, v) for k, v in values.items() if k.startswith("weight_1~")}
    if constant_names := [name for name in family.weight_names if name in values]:
        # Any other weight is in a class apart from these, so its value has no effect on them.
        weights = _permute_weights(family, dict.fromkeys((*family.weight_names, *family.columns), 0.0) | values, order)
        values |= {name: weights[name] for name in constant_names}
    return values
