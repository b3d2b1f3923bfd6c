"""The multinomial distribution. The solver uses each category's probability conditional on no earlier category."""

from typing import Any

import numpy as np

from wilks.families.family import Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.pivots import BinomialPivot
from wilks.families.ranges import UNIT
from wilks.families.vector import (
    VectorDeclaration,
    VectorFamilySpec,
    build_unsized_family,
    generate_indexed_names,
    get_component_columns,
    get_component_names,
    stack_values,
)
from wilks.numerics.arrays import Array
from wilks.symbolic.functions import deviance, log_factorial_remainder
from wilks.symbolic.graph import ONE, make_symbol, sum_expressions


def _compute_start(data: InitializationData) -> Values:
    means = np.array([data.compute_mean(column) for column in get_component_columns(data)])
    names = generate_indexed_names("conditional_p", len(means) - 1)
    return dict(zip(names, means / means[::-1].cumsum(0)[::-1], strict=False))


def _build_declaration(size: int) -> VectorDeclaration:
    """Return the family in `size` dimensions."""
    x = [make_symbol(name) for name in get_component_names(size)]
    proportions = [make_symbol(name) for name in generate_indexed_names("p", size)]
    density = log_factorial_remainder(sum_expressions(x)) - sum_expressions(map(log_factorial_remainder, x))
    to_solver, to_reported, remaining_probability = {}, {}, ONE * 1
    for index, name in enumerate(generate_indexed_names("conditional_p", size - 1)):
        p, trials = make_symbol(name), sum_expressions(x[index:])
        density -= deviance(x[index], trials * p) + deviance(trials - x[index], trials * (1 - p))
        to_solver[name] = proportions[index] / sum_expressions(proportions[index:])
        to_reported[proportions[index].name] = remaining_probability * p
        remaining_probability *= 1 - p
    to_reported[proportions[-1].name] = remaining_probability
    pivots = {
        name: lambda context, name=name: BinomialPivot(context.values[name], context.exposure) for name in to_reported
    }
    shortcuts = Shortcuts(start=_compute_start, pivots=pivots)
    return VectorDeclaration(
        density, dict.fromkeys(to_reported, UNIT), shortcuts, dict.fromkeys(to_solver, UNIT), to_solver, to_reported
    )


def _compute_nodes(values: Values, size: int) -> tuple[Array, Array]:
    """Return the outcomes of one trial and their probabilities."""
    proportions = np.moveaxis(stack_values(values, generate_indexed_names("p", size)), 0, -1)
    return np.array([outcome + 0 * proportions for outcome in np.eye(size)]), proportions


def _draw_variates(values: Values, size: int, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    proportions = stack_values(values, generate_indexed_names("p", size))
    return rng.multinomial(np.asarray(values["trials"], dtype=np.int64), proportions / proportions.sum(), shape)


def _freeze_distribution(stats: Any, values: Values, size: int) -> Any:
    proportions = stack_values(values, generate_indexed_names("p", size))
    return stats.multinomial(np.asarray(values["trials"], dtype=np.int64), proportions)


FAMILY = build_unsized_family(
    VectorFamilySpec(
        "multinomial",
        _build_declaration,
        "p",
        50,
        _compute_nodes,
        _draw_variates,
        _freeze_distribution,
        has_counts=True,
    )
)
