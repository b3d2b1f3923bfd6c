"""Parameters at which a component's density has a kink or a jump, so that each row may hold a local maximum."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache, reduce
from typing import NamedTuple, cast

import numpy as np

from wilks.data.dataset import INTERVAL_CENSORED, UPPER, Dataset
from wilks.errors import DataError, format_list
from wilks.families.breakpoints import AlignedFamily, find_crossing
from wilks.families.combinators.components import ComponentFamily
from wilks.families.density import generate_test_values
from wilks.families.family import Family
from wilks.models.independent.kink_scan import is_singular_kink, is_undefined_at_kink
from wilks.models.independent.likelihood import Likelihood
from wilks.models.parametrization import Parametrization, get_default_parametrization
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.support_endpoints import Endpoint, estimate_endpoint_exponent
from wilks.numerics.arrays import Array, Numeric
from wilks.optimize.diagnosis import FixedCoordinateObjective
from wilks.optimize.objective import Objective
from wilks.symbolic.calculus import differentiate, substitute_symbols
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import Expr, make_symbol

_JUMP_EXPONENT_TOLERANCE = 1e-3
"""A density of order d**k at a distance d from its endpoint has a jump there if k is this close to 0."""
_OFFSET_ULPS = 16
"""An offset from a row, in units in the last place, that survives the rounding of a step."""
_RANK_RATIO = 1.4
"""Beyond the nearest rows, each candidate is this many times as many rows away as the one before."""


class Breakpoint(NamedTuple):
    """A kink or an endpoint of a component's support, and the one parameter that moves it."""

    name: str
    crossing: Expr
    """The value of the parameter at which the breakpoint is at x."""
    side: int
    """Where the parameter lies relative to the crossing of a row that it is at: -1 below, 1 above, and 0 exactly."""
    support_index: int | None = None
    """0 for a lower endpoint, 1 for an upper one, and None for a kink."""
    is_jump: bool = False

    @property
    def is_endpoint(self) -> bool:
        return self.support_index is not None

    def compute_crossings(self, x: Array) -> Array:
        """Return the values of the parameter at which the breakpoint is at `x`."""
        crossings: Array = evaluate_expression(self.crossing, {"x": x})
        return crossings


def _has_jump(source: Family, side: int) -> bool:
    """Return whether the density is positive and finite at the lower (0) or upper (1) endpoint."""
    endpoint = Endpoint(side, source.support[side], "")
    return all(
        np.all(np.abs(estimate_endpoint_exponent(source, endpoint, values, 1.0) - 1) < _JUMP_EXPONENT_TOLERANCE)
        for values in generate_test_values(source, 6)
        if evaluate_expression(source.support[1] - source.support[0], values) > 0
    )


def _find_source_breakpoints(source: Family, suffix: str, origin: float) -> list[Breakpoint]:
    """Return the breakpoints of a component of x - `origin`, or raise DataError if one cannot be scanned."""

    def build_error(feature: str, expr: Expr) -> DataError:
        names = format_list(sorted(name + suffix for name in expr.free_names & source.parameters.keys()))
        return DataError(f"The {source.name} component has {feature}. Set {names} with fixed=.")

    source, x = source.without_formula, make_symbol("x")
    original = source.original if isinstance(source, AlignedFamily) else source
    breakpoints, space = [], get_default_parametrization(original)
    for index, position in enumerate(source.support):
        if position.free_names & source.parameters.keys():
            if source.discrete:
                raise build_error("a free endpoint, which must be an integer", position)
            if crossing := find_crossing(source, x - position):
                slope = evaluate_expression(differentiate(crossing.value, "x"), {"x": 1.0})
                side = int(np.sign(slope)) * (2 * index - 1)
                breakpoints.append(Breakpoint(*crossing, side, index, _has_jump(original, index)))
            elif _has_jump(original, index):
                raise build_error("a jump whose position is not linear in any one parameter", position)
    for kink, original_kink in zip(source.kinks, original.kinks, strict=False):
        if is_singular_kink(space, original_kink):
            raise build_error("a pole or a zero inside its support, so that each gap between rows has a maximum", kink)
        if not (crossing := find_crossing(source, kink)):
            raise build_error("a kink whose position is not linear in any one parameter", kink)
        breakpoints.append(Breakpoint(*crossing, int(is_undefined_at_kink(space, original_kink))))
    return [
        each._replace(name=each.name + suffix, crossing=substitute_symbols(each.crossing, {"x": x - origin}))
        for each in breakpoints
    ]


@lru_cache(maxsize=256)
def find_breakpoints(parametrization: Parametrization) -> tuple[Breakpoint, ...]:
    """Return the kinks and endpoints of every component that the parametrization's steps move."""
    family = cast(ComponentFamily, parametrization.family.fix(**parametrization.public_family.fixed_parameters))
    origin = family.traits.threshold.value if family.traits.threshold else 0.0
    by_source = (
        _find_source_breakpoints(family.get_source(k), f"_{k + 1}", origin) for k in range(len(family.sources))
    )
    return tuple(dict.fromkeys(each for own in by_source for each in own if each.name in parametrization.links))


def get_axis(model: Likelihood, name: str) -> int:
    """Return the coordinate of a parameter that has no covariates."""
    if isinstance(model, RegressionLikelihood):
        return int(model.get_coordinate_spans()[name].start)
    return list(model.parametrization.links).index(name)


def get_reference_index(model: Likelihood, name: str) -> int:
    """Return the row of a parameter in the model's reference values."""
    return list(model.parametrization.ranges).index(name)


def fix_parameters(objective: Objective, model: Likelihood, names: Iterable[str]) -> Objective:
    """Return `objective`, which has the coordinates of `model`, with the parameters `names` held at their start."""
    return reduce(FixedCoordinateObjective, (get_axis(model, name) for name in names), objective)


def compute_positions(model: Likelihood, name: str, point: Array) -> Array:
    """Return the value of a parameter without covariates at a point in each group."""
    reference_value = model.reference_values[get_reference_index(model, name)]
    link = model.parametrization.links[name]
    expr = link.build_step_expression(make_symbol("reference"), make_symbol("step"))
    positions: Array = evaluate_expression(expr, {"reference": reference_value, "step": point[get_axis(model, name)]})
    return positions


def compute_steps(model: Likelihood, moved: Breakpoint, groups: Array, positions: Array, side: Numeric) -> Array:
    """Return the coordinate that puts the parameter of `moved` at `positions` in `groups`, or just to one `side`."""
    reference_value = model.reference_values[get_reference_index(model, moved.name), groups]
    shift = np.nan_to_num(moved.compute_crossings(np.zeros(1)), posinf=1.0, neginf=1.0)
    offsets = side * _OFFSET_ULPS * np.spacing(np.abs(positions) + np.abs(reference_value) + np.abs(shift))
    steps: Array = model.parametrization.links[moved.name].compute_step(reference_value, positions + offsets)
    return steps


def select_nearby_rows(dataset: Dataset, moved: Breakpoint, positions: Array, near_count: int) -> tuple[Array, Array]:
    """Return the groups and the sorted crossings of distinct rows and censoring limits around each group's position.

    These are the nearest `near_count` on each side, and ever fewer of the others up to the extremes.
    """
    x, groups = dataset.columns["x"], dataset.compute_group_indices()
    if UPPER in dataset.columns:
        is_interval = dataset.censoring_codes == INTERVAL_CENSORED
        x, groups = np.append(x, dataset.columns[UPPER][is_interval]), np.append(groups, groups[is_interval])
    order = np.lexsort((x := moved.compute_crossings(x), groups))
    order = order[(np.diff(x[order], prepend=np.nan) != 0) | (np.diff(groups[order], prepend=-1) != 0)]
    x, groups = x[order], groups[order]
    sizes = np.bincount(groups, minlength=dataset.group_count)
    ranks = np.bincount(groups[x < positions[groups]], minlength=dataset.group_count)
    far_count = np.log(max(sizes.max(), near_count) / near_count) / np.log(_RANK_RATIO) + 1
    offsets = np.append(np.arange(near_count), near_count * _RANK_RATIO ** np.arange(far_count)).astype(np.intp)
    ranks = np.clip(ranks[:, None] + np.append(-offsets, offsets), 0, sizes[:, None] - 1)
    indices = np.unique(((np.cumsum(sizes) - sizes)[:, None] + ranks)[sizes > 0])
    return groups[indices], x[indices]
