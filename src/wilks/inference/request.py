"""The options of an interval or a test."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from statistics import NormalDist
from typing import Any

import numpy as np

from wilks.errors import DataError, make_unknown_name_error
from wilks.numerics.arrays import Array
from wilks.numerics.special import get_scipy_special

SIDES = ("both", "lower", "upper")
_LINKS = ("identity", "log", "logit", "natural")
_INFORMATION_KINDS = ("observed", "expected")
_SIDE_BY_ALTERNATIVE = {"two-sided": "both", "less": "upper", "greater": "lower"}
ALTERNATIVES = tuple(_SIDE_BY_ALTERNATIVE)
_STANDARD_NORMAL = NormalDist()


@dataclass(frozen=True)
class InferenceOptions:
    """Validated options. `side="lower"` requests a lower bound, or a test with the alternative "greater"."""

    level: float = 0.95
    side: str = "both"
    link: str | None = None
    information: str = "observed"
    rng: Any = None
    replicates: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.level, (float, Real)) or not 0 < self.level < 1:
            raise DataError(f"level must be a number between 0 and 1, such as 0.95, not {self.level!r}.")
        if self.side not in SIDES:
            raise make_unknown_name_error("side", self.side, SIDES)
        if self.link is not None and self.link not in _LINKS:
            raise make_unknown_name_error("link", self.link, _LINKS)
        if self.information not in _INFORMATION_KINDS:
            raise make_unknown_name_error("information", self.information, _INFORMATION_KINDS)

    @property
    def tail_probability(self) -> float:
        """The probability beyond each limit."""
        return (1 - self.level) / (2 if self.side == "both" else 1)

    @property
    def normal_critical_value(self) -> float:
        """The standard normal quantile with `tail_probability` above it."""
        return -_STANDARD_NORMAL.inv_cdf(self.tail_probability)

    def select_pvalue(self, pvalue_greater: Array, pvalue_less: Array) -> Array:
        """Return the p-value for `side`, given those for the alternatives "greater" and "less"."""
        if self.side == "both":
            two_sided: Array = np.minimum(2 * np.minimum(pvalue_greater, pvalue_less), 1.0)
            return two_sided
        return pvalue_greater if self.side == "lower" else pvalue_less

    def compute_normal_test(self, statistic: Array) -> Array:
        """Return a standard normal `statistic` stacked with its p-value."""
        ndtr = get_scipy_special().ndtr
        return np.array([statistic, self.select_pvalue(ndtr(-statistic), ndtr(statistic))])


def convert_alternative_to_side(alternative: str) -> str:
    """Return the side of the confidence interval that inverts a test with this `alternative`."""
    if alternative not in ALTERNATIVES:
        raise make_unknown_name_error("alternative", alternative, ALTERNATIVES)
    return _SIDE_BY_ALTERNATIVE[alternative]
