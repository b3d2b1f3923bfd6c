"""Pointwise confidence bands for a fitted curve."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from wilks.errors import ConvergenceError, NonRegularError
from wilks.families.family import Bounds
from wilks.families.ranges import POSITIVE, UNIT, Range
from wilks.inference import methods
from wilks.inference.curve_targets import attach_template, build_curve_point, build_template
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity, build_quantity, compute_estimate_and_error
from wilks.inference.wald import build_link_transform
from wilks.models.capabilities import SupportsRows, get_conditional_model
from wilks.models.evaluation_cost import create_work_budget
from wilks.models.parametrization import format_row_parameter
from wilks.models.solution import Solution, has_rows
from wilks.numerics.arrays import Array
from wilks.optimize.diagnosis import Status
from wilks.output.formatting import format_percent
from wilks.output.plot_spec import Mark, MarkStyle
from wilks.output.plots.plot_group import PlotGroup
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.functions import exp
from wilks.symbolic.graph import Expr, as_expr, make_symbol

_KNOT_COUNT = 25
"""The number of points at which limits are solved."""
_MAX_OPERATION_COUNT = 1e9
"""The multiplications allowed for a default band, which take a second or two. A typical one needs a tenth."""
_TAIL_REPLICATES = 10
"""The bootstrap replicates beyond each limit of a default band, each of which is refitted at every knot."""
_DIRECTION_STEP = 1e-3
"""The finite-difference step, in standard errors, for the direction in which a density grows fastest."""
_MAX_LINK_OFFSET = 1e300
"""Replaces an infinite distance to a limit, which cannot be interpolated."""


@dataclass(frozen=True)
class ConfidenceBands:
    """The band options of a plot. With `is_requested=None`, a band that would be slow is omitted."""

    level: float
    method: str
    is_requested: bool | None

    @property
    def label(self) -> str:
        return f"{format_percent(self.level)} band"

    def build_marks(self, group: PlotGroup, x: Array, band: Array | None, style: MarkStyle = "band") -> list[Mark]:
        """Return the mark of `band`, if there is one."""
        if band is None:
            return []
        return [Mark(style, x, band[0], band[1], group.get_legend_label(self.label), group.series)]

    def compute_band(
        self,
        solution: Solution,
        curve: Array,
        bounds: Bounds,
        build_target: Callable[[int], Quantity],
        default_method: str = "auto",
    ) -> Array | None:
        """Return the limits, shape (2, points), of a `curve` whose value at each index is that of `build_target`.

        Limits are solved at knots. Between knots, their distance from the curve is interpolated on the link scale.
        """
        status = solution.status[0]
        is_slow = status == Status.NON_REGULAR or (status and len(solution.point) > 1)
        link = build_link_transform(Range(*bounds))
        linked = link.forward(curve)
        interior = np.flatnonzero(np.isfinite(linked))
        if self.is_requested is False or (self.is_requested is None and is_slow) or not len(interior):
            return None
        # Knots are evenly spaced in a mixture of index and vertical change.
        linked = linked[interior]
        change = np.abs(np.diff(np.arcsinh(linked) if np.isfinite(bounds).all() else linked, prepend=np.nan))
        distance = np.cumsum(2 / len(interior) + np.nan_to_num(change / np.nansum(change)))
        knots = np.unique(np.searchsorted(distance, np.linspace(distance[0], distance[-1], _KNOT_COUNT)))
        knots = np.arange(len(interior)) if len(interior) <= 2 * _KNOT_COUNT else knots
        quantities = [replace(build_target(index), bounds=bounds) for index in interior[knots].tolist()]
        if (limits := self._compute_limits(solution, quantities, default_method)) is None:
            return None
        offsets = np.clip(link.forward(np.clip(limits, *bounds)) - linked[knots], -_MAX_LINK_OFFSET, _MAX_LINK_OFFSET)
        band = np.array([curve, curve])
        band[:, interior] = [link.inverse(linked + np.interp(distance, distance[knots], side)) for side in offsets]
        band[:, interior[knots]] = limits
        return band

    def _compute_limits(self, solution: Solution, quantities: list[Quantity], default_method: str) -> Array | None:
        """Return the limits by the requested method; else by `default_method`, or Wald's if that is slow or fails."""

        def solve_limits(method: str, is_bounded: bool = False, link: str | None = None) -> Array:
            options = InferenceOptions(self.level, link=link)
            if is_bounded:
                options = replace(options, replicates=round(_TAIL_REPLICATES / options.tail_probability) - 1)
            with create_work_budget(solution.model, _MAX_OPERATION_COUNT).limit_work() if is_bounded else nullcontext():
                limits = methods.compute_limits(solution, quantities, method, options).values[..., 0].T
            return np.where(limits[0] <= limits[1], limits, np.nan)

        if self.method != "auto":
            return solve_limits(self.method)
        if not _is_likelihood_band_slow(solution):
            with suppress(ConvergenceError, NonRegularError):
                if not np.isnan(limits := solve_limits(default_method, not self.is_requested)).any():
                    return limits
        with suppress(ConvergenceError, NonRegularError):
            return solve_limits("wald", link="natural")
        return None

    def compute_cdf_band(self, group: PlotGroup, x: Array, curve: Array) -> Array | None:
        """Return the band of the untruncated distribution function, whose values at `x` are `curve`."""
        solution, model, family = group.solution, group.solution.model, group.family
        if family.discrete or not (family.shortcuts.circular or model.has_parameter_dependent_support):
            return self.compute_band(solution, curve, UNIT, lambda i: build_curve_point(model, "cdf", x[i], group.at))
        # Near an estimated endpoint the probability reaches 0 and its profile degenerates, so invert quantile limits.
        logits = np.sinh(np.linspace(-1, 1, _KNOT_COUNT) * np.arcsinh(np.log(10 * model.observation_counts[0])))
        levels = special.expit(logits)
        quantities = [build_curve_point(model, "quantile", level, group.at) for level in levels.tolist()]
        limits = self.compute_band(
            solution, group.compute_quantiles(levels), quantities[0].bounds, quantities.__getitem__
        )
        if limits is None or np.isfinite(limits).sum(1).min() < _KNOT_COUNT / 2:
            return None
        lower, upper = ((np.sort(side[np.isfinite(side)]), logits[np.isfinite(side)]) for side in limits)
        return special.expit([np.interp(x, *upper, left=-np.inf), np.interp(x, *lower, right=np.inf)])

    def compute_conditional_band(self, group: PlotGroup, x: Array, curve: Array, is_survival: bool) -> Array | None:
        """Return the band of the distribution or survival function, conditional on any truncation."""
        low, high = group.truncation_interval
        if np.isinf(low) and np.isinf(high):
            band = self.compute_cdf_band(group, x, 1 - curve if is_survival else curve)
            return 1 - band[::-1] if is_survival and band is not None else band

        def build_curve(value: float | None) -> Expr:
            probability = _build_probability(group, *((value, high) if is_survival else (low, value)))
            return probability / _build_probability(group, low, high)

        def build_target(index: int) -> Quantity:
            quantity, model = (
                Quantity(f"the curve at {x[index]:g}", build_curve(x[index]), at=group.at),
                group.solution.model,
            )
            if not isinstance(model, SupportsRows):
                return quantity
            return attach_template(model, quantity, build_curve(None), float(x[index]))

        return self.compute_band(group.solution, curve, UNIT, build_target)

    def compute_density_band(self, group: PlotGroup, x: Array, curve: Array) -> Array | None:
        """Return the band of the density. The default avoids r*, which is erratic near the mode."""
        solution, family = group.solution, group.family
        if not has_rows(solution):  # The density is an average over random effects.
            return None
        has_simple_profile = len(solution.point) == 1 and not solution.has_kinks and solution.df is None
        if self.method == "auto" and solution.status[0] == Status.OK and not has_simple_profile:
            return None if self.is_requested is False else _compute_density_envelope(group, x, self.level)
        symbols = {name: make_symbol(format_row_parameter(name)) for name in family.ranges}
        constants = {name: float(group.parameter_values[name]) for name in family.columns[1:]}

        def build_target(index: int) -> Quantity:
            density = exp(substitute_symbols(family.log_density, {**symbols, **constants, "x": float(x[index])}))
            conditional_density = density / _build_probability(group, *group.truncation_interval)
            return Quantity(f"the density at {x[index]:g}", conditional_density)

        return self.compute_band(solution, curve, POSITIVE, build_target, "profile" if solution.df is None else "auto")


def evaluate_quantities(solution: Solution, quantities: Iterable[Quantity]) -> Array:
    """Return the estimate of each of `quantities`, for a solution of one group."""
    values = (
        compute_estimate_and_error(solution, each)[0]
        if each.is_prediction
        else each.compute_value(solution.model, solution.point)
        for each in quantities
    )
    return np.array([value[0] for value in values])


def _is_likelihood_band_slow(solution: Solution) -> bool:
    """Return whether the default method needs a bootstrap (at a kink), or quadrature for every probability."""
    model = get_conditional_model(solution.model)
    family = model.parametrization.family if isinstance(model, SupportsRows) else None
    while family is not None and not (family.shortcuts.log_cdf or family.shortcuts.log_survival):
        family = family.base
    return solution.has_kinks or (family is None and not solution.status[0])


def _compute_density_envelope(group: PlotGroup, x: Array, level: float) -> Array:
    """Return the range of the density at each `x` over the Wald ellipsoid of the parameters, with one-df radius.

    This equals the delta-method interval to first order. Unlike that interval on the log scale, it stays bounded
    where the density tends to 0 at an estimated endpoint. The ellipsoid is sampled in the direction of steepest
    change at each `x`.
    """
    solution, probability = group.solution, (1 + level) / 2
    radius = special.ndtri(probability) if solution.df is None else special.stdtrit(solution.df[0], probability)
    variances, axes = np.linalg.eigh(solution.covariance[..., 0])
    factor = axes * np.sqrt(np.maximum(variances, 0))
    forward, backward = (group.compute_density(x, solution.point + s * _DIRECTION_STEP * factor) for s in (1, -1))
    directions = (forward - backward) / np.linalg.norm(forward - backward, axis=0)
    steps = radius * factor @ directions[:, np.isfinite(directions).all(0)]
    densities = group.compute_density(x, solution.point + np.hstack([steps, -steps, 0 * solution.point]))
    return np.array([np.fmin.reduce(densities), np.fmax.reduce(densities)])


def _build_probability(group: PlotGroup, low: float | None, high: float | None) -> Expr:
    """Return the probability of (low, high] as an expression in the parameters. None is a template's argument."""

    def build_tail(kind: str, x: float | None) -> Expr:
        if x is None:
            return build_template(group.model, kind)
        return build_quantity(group.solution.model, f"{kind}({float(x)!r})").expr

    has_upper_limit = high is None or high < group.support[1]
    if low is not None and low <= group.support[0] - group.family.discrete:
        return build_tail("cdf", high) if has_upper_limit else as_expr(1)
    return build_tail("survival", low) - (build_tail("survival", high) if has_upper_limit else 0)
