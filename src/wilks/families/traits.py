"""Properties that a family declares for code that would otherwise test its name."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class Threshold(NamedTuple):
    """The value above which the distribution is modeled, and the number of rows in one unit of a return period."""

    value: float
    rows_per_period: float


@dataclass(frozen=True)
class Traits:
    """What cannot be derived from the log-density. A reparametrized family inherits all but the first."""

    uses_base_in_regression: bool = False
    """Whether a regression models the parameters of the base family, such as its mean."""
    is_extreme_value: bool = False
    """Whether this is a limit distribution of maxima or threshold excesses, which has return levels."""
    is_normal_theory: bool = False
    """Whether x or log(x) is normal(mu, sigma), so that least squares maximizes the likelihood."""
    has_canonical_link: bool = False
    """Whether this is a one-parameter exponential family whose default link is canonical."""
    binary_alternative: str | None = None
    """The family that is meant if this one, whose name suggests a binary regression, is given only 0s and 1s."""
    has_levels: bool = False
    """Whether this is a `LevelFamily`, whose observations are labels."""
    has_cuts: bool = False
    """Whether the levels are ordered, and the cuts between them replace the intercept of a regression."""
    shares_formula: bool = False
    """Whether every parameter takes the formula, so that all coefficients are prefixed and a term spans them all."""
    is_concave: bool = False
    """Whether the log-density is concave in the parameters on their links, so that a local maximum is global."""
    has_reliable_start: bool = False
    """Whether a regular maximum near the starting values is global, unless the sample is small or incomplete."""
    defect_parameter: str | None = None
    """The parameter whose negative values leave a fraction that never fails, so that the moments jump to infinity."""
    probability_paper: str | None = None
    """The name of the probability paper on which its distribution functions are straight, or nearly so."""
    threshold: Threshold | None = None
    """Set for peaks over a threshold: the rows at or below it form one atom, whose values are not modeled."""
    title: str | None = None
    """The name in headings, if it is not simply the capitalized name."""
