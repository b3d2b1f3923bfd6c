"""The pivots of normal theory: z, t, chi-square and noncentral t, for one sample or a linear model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wilks.families.pivots import (
    LINEAR_COMBINATION,
    STANDARDIZED,
    ChiSquarePivot,
    Pivot,
    PivotContext,
    TailProbabilities,
    evaluate_deduplicated,
)
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.roots import find_root
from wilks.numerics.special import get_scipy_special, where

_Z_TOLERANCE = 1e-6
"""The residual on the normal scale before the last Newton step for a noncentrality, which squares it."""
_DIFFERENCE_STEP = 1e-6
"""The forward-difference step in standard deviations. SciPy's tails have about twice as many digits."""
_EXTREME_Z = 5
"""Beyond this many standard deviations, a noncentral t probability that SciPy cannot compute is taken as 0 or 1."""


@dataclass(frozen=True)
class StudentTPivot(Pivot):
    """(estimate - true value) / `standard_error` is t with `df` degrees of freedom, or normal if `df` is infinite."""

    estimate: Numeric
    standard_error: Numeric
    df: Numeric
    true_standard_error: Numeric

    def compute_limit(self, tail: float, upper: bool) -> Numeric:
        quantile = evaluate_deduplicated(get_scipy_special().stdtrit, self.df, tail)
        return self.estimate + (-1 if upper else 1) * quantile * self.standard_error

    def compute_tail_probabilities(self, value: Numeric) -> TailProbabilities:
        statistic = (self.estimate - value) / self.standard_error
        tail = get_scipy_special().stdtr(self.df, -abs(statistic))
        return statistic, where(statistic > 0, tail, 1 - tail), where(statistic > 0, 1 - tail, tail)

    def build_sampling_distribution(self, stats: Any) -> Any:
        return stats.norm(self.estimate, self.true_standard_error)


def _compute_noncentral_t_tails(df: Numeric, noncentrality: Numeric, statistic: Numeric) -> tuple[Numeric, Numeric]:
    """Return the probabilities below and above `statistic`."""
    nctdtr = get_scipy_special().nctdtr
    below, above = nctdtr(df, noncentrality, statistic), nctdtr(df, -noncentrality, -statistic)
    # SciPy returns NaN for a probability that is lost to rounding, and for an infinite noncentrality.
    sd = np.sqrt(1 + np.minimum(statistic**2, noncentrality**2) / (2 * df))
    limit = where(abs(statistic - noncentrality) > _EXTREME_Z * sd, (statistic > noncentrality) * 1.0, np.nan)
    return where(np.isnan(below), limit, below), where(np.isnan(above), 1 - limit, above)


@dataclass(frozen=True)
class ToleranceLimitPivot(Pivot):
    """Tolerance limits: (true quantile - `center`) / `standard_error` is noncentral t."""

    center: Numeric
    standard_error: Numeric
    df: Numeric
    noncentrality: Numeric

    def compute_limit(self, tail: float, upper: bool) -> Numeric:
        sign = -1 if upper else 1
        quantile = evaluate_deduplicated(get_scipy_special().nctdtrit, self.df, sign * self.noncentrality, tail)
        return self.center + sign * self.standard_error * quantile

    def compute_tail_probabilities(self, value: Numeric) -> TailProbabilities:
        statistic = (value - self.center) / self.standard_error
        return statistic, *_compute_noncentral_t_tails(self.df, self.noncentrality, statistic)


@dataclass(frozen=True)
class StandardizedPivot(Pivot):
    """`statistic` is noncentral t, with noncentrality equal to the true value divided by `scale`."""

    statistic: Numeric
    scale: Numeric
    df: Numeric

    def compute_limit(self, tail: float, upper: bool) -> Numeric:
        """Solve on the normal scale, where the tail probability is nearly linear in the noncentrality."""
        special, sign = get_scipy_special(), 1 if upper else -1
        statistic, df = np.broadcast_arrays(sign * self.statistic, self.df)
        required_z, sd = special.ndtri(tail), np.sqrt(1 + statistic**2 / (2 * df))
        is_solved = np.zeros(sd.shape, dtype=bool)

        def compute_residual(noncentrality: Array, indices: Array) -> tuple[Array, Array]:
            t, step = statistic.flat[indices], _DIFFERENCE_STEP * sd.flat[indices]
            cdf = special.nctdtr(df.flat[indices], [noncentrality, noncentrality + step], t)
            # SciPy returns NaN far in a tail, which still shows on which side the root is.
            z, shifted_z = special.ndtri(np.where(np.isnan(cdf), np.heaviside(t - noncentrality, 0), cdf))
            is_solved.flat[indices] = np.abs(required_z - z) <= _Z_TOLERANCE
            return required_z - z, (z - shifted_z) / step

        start = statistic - required_z * sd
        root = find_root(compute_residual, start=start, initial_step=sd, residual_tolerance=_Z_TOLERANCE)
        return sign * np.where(is_solved, root, np.nan) * self.scale

    def compute_tail_probabilities(self, value: Numeric) -> TailProbabilities:
        below, above = _compute_noncentral_t_tails(self.df, value / self.scale, self.statistic)
        return self.statistic, above, below


def _compute_standard_errors(context: PivotContext) -> tuple[Numeric, Numeric, Numeric]:
    """Return the standard error of mu for unit sigma, its estimate from the residual variance, and that one's df."""
    unit_error = np.sqrt(1 / context.n if context.leverage is None else context.leverage)
    if "sigma" in context.fixed_parameters:
        return unit_error, unit_error * context.values["sigma"], np.inf
    df = context.n - context.coefficient_count
    return unit_error, unit_error * context.values["sigma"] * np.sqrt(context.n / df), df


def _build_mu_pivot(context: PivotContext) -> Pivot:
    unit_error, standard_error, df = _compute_standard_errors(context)
    return StudentTPivot(context.values["mu"], standard_error, df, unit_error * context.values["sigma"])


def _build_sigma_pivot(context: PivotContext) -> Pivot:
    df = context.n - ("mu" not in context.fixed_parameters) * context.coefficient_count
    return ChiSquarePivot(context.values["sigma"], context.n, df, 2)


def _build_quantile_pivot(context: PivotContext, a: float, b: float) -> Pivot:
    unit_error, standard_error, df = _compute_standard_errors(context)
    return ToleranceLimitPivot(a * context.values["mu"], abs(a) * standard_error, df, b / (abs(a) * unit_error))


def _build_standardized_pivot(context: PivotContext, x: float) -> Pivot:
    unit_error, standard_error, df = _compute_standard_errors(context)
    return StandardizedPivot((x - context.values["mu"]) / standard_error, unit_error, df)


NORMAL_PIVOTS: dict[str, Callable[..., Pivot]] = {
    "mu": _build_mu_pivot,
    "sigma": _build_sigma_pivot,
    LINEAR_COMBINATION: _build_quantile_pivot,
    STANDARDIZED: _build_standardized_pivot,
}
