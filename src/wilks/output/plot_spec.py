"""A plot as a plain record of marks on two axes, which `plot_renderer` draws."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from wilks.errors import DataError, make_unknown_name_error
from wilks.numerics.arrays import Array, Numeric

MarkStyle: TypeAlias = Literal[
    "curve", "dashed", "thin", "steps", "guide", "points", "dots", "rings", "ticks", "<", ">", "^", "v",
    "band", "area", "bars", "spans", "whiskers", "ranges",
]  # fmt: skip
AxisTransform: TypeAlias = tuple[Callable[[Array], Array], Callable[[Array], Array]]
_OBSERVATION_STYLES = ("points", "rings", "^", "v")
_MAX_LOG_RANGE = 1e8
"""Of a requested log axis. A curve or band that tends to 0 would otherwise compress the rest of the plot."""


@dataclass(frozen=True)
class Mark:
    """One layer of a plot.

    "band", "whiskers" and "ranges" run from `y` to `extent`, "spans" from `x` to `extent`, and "bars" have the width
    `extent`. An "area" is a filled polygon. A "guide" with no `x`, or no `y`, crosses the whole plot.
    `series` is the color index; None is the neutral color of data.
    """

    style: MarkStyle
    x: Numeric
    y: Numeric
    extent: Numeric = None
    label: str = ""
    series: int | None = None


@dataclass(frozen=True)
class Axis:
    """`scale` is "linear", "log", "integer" or "percent" (linear, with such ticks), or a transform and its inverse."""

    label: str
    scale: str | AxisTransform = "linear"
    limits: tuple[float | None, float | None] | None = None
    ticks: Sequence[tuple[float, str]] | None = None

    @property
    def is_categorical(self) -> bool:
        return self.ticks is not None and self.scale == "linear"


@dataclass(frozen=True)
class PlotSpec:
    """`caption` is shown in a report. `height` is that of a new figure, in inches.

    `legend` is a Matplotlib location, or "top" for one row in space that the y limits leave empty.
    """

    title: str
    x: Axis
    y: Axis
    marks: Sequence[Mark]
    caption: str = ""
    legend: str = "best"
    height: float = 4.0


def apply_axis_scales(plot: PlotSpec, xscale: str | None, yscale: str | None) -> PlotSpec:
    """Return `plot` with the axis scales that the user requested. None keeps the plot's own choice."""
    return replace(plot, x=_rescale_axis(plot, "x", xscale), y=_rescale_axis(plot, "y", yscale))


def _rescale_axis(plot: PlotSpec, name: str, scale: str | None) -> Axis:
    """Return the axis `name` on `scale`, with limits that are valid on it."""
    axis: Axis = getattr(plot, name)
    if scale not in (None, "linear", "log"):
        raise make_unknown_name_error(f"{name}scale", scale, ("linear", "log"))
    if scale is None or scale == axis.scale or (scale == "linear" and axis.scale in ("integer", "percent")):
        return axis
    if axis.is_categorical:
        raise DataError(f'{name}scale="log" needs a numeric axis, but the {name} axis of this plot lists categories.')
    if scale == "linear":
        return replace(axis, scale=scale, ticks=None)
    marks = [mark for mark in plot.marks if getattr(mark, name) is not None]
    observations = [getattr(mark, name) for mark in marks if mark.style in _OBSERVATION_STYLES]
    require_positive(name, *observations)
    values = np.concatenate([getattr(mark, name) for mark in marks if mark.style != "band"], axis=None).astype(float)
    require_positive(name, highest := compute_finite_range(values)[1])
    visible_range = compute_finite_range(values[values > highest / _MAX_LOG_RANGE], *observations)
    padded_low, padded_high = pad_limits(visible_range, "log")
    low, high = axis.limits or (None, None)
    return Axis(axis.label, "log", (low if low and low > 0 else padded_low, max(high or 0, padded_high)))


def require_positive(axis_name: str, *values: Numeric) -> None:
    """Raise DataError if a log axis would hide any of `values`."""
    if (minimum := compute_finite_range(1.0, *values)[0]) <= 0:
        raise DataError(f'{axis_name}scale="log" needs positive values, but this plot shows {minimum:g}.')


def select_indices(count: int, max_count: int) -> Array:
    """Return at most `max_count` of `count` sorted indices: dense at both ends, and evenly spaced between."""
    if count <= max_count:
        return np.arange(count)
    tail = np.geomspace(1, count / 2, max_count // 4).astype(np.intp) - 1
    middle = np.linspace(0, count - 1, max_count // 2).astype(np.intp)
    return np.unique(np.concatenate([tail, middle, count - 1 - tail]))


def choose_axis_scale(*values: Numeric, min_ratio: float = 100) -> str:
    """Return "log" if the finite values are positive and their range exceeds `min_ratio`, otherwise "linear"."""
    lowest, highest = compute_finite_range(*values)
    return "log" if 0 < min_ratio * lowest < highest else "linear"


def compute_finite_range(*values: Numeric) -> tuple[float, float]:
    """Return the minimum and maximum of the finite values, or (0, 1) if there are none."""
    pooled = np.concatenate(values, axis=None)
    finite = pooled[np.isfinite(pooled)]
    return (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)


def pad_limits(limits: tuple[float, float], scale: str | None = None, fraction: float = 0.05) -> tuple[float, float]:
    """Widen `limits` on each side by `fraction` of their distance on `scale`."""
    low, high = np.log(limits) if scale == "log" else limits
    margin = fraction * (high - low) or 0.5 * abs(low) or 0.5
    padded_limits = np.array([low - margin, high + margin])
    low, high = np.exp(padded_limits) if scale == "log" else padded_limits
    return low, high


def build_grid(low: float, high: float, size: int, scale: str | None = None) -> Array:
    """Return `size` points from `low` to `high`, evenly spaced on `scale`."""
    return np.geomspace(low, high, size) if scale == "log" else np.linspace(low, high, size)
