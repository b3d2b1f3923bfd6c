"""`MultimodalSolution`: a solution that keeps the lower local maxima which its search found."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wilks.models.solution import RivalMaxima, Solution
from wilks.numerics.arrays import Array, Numeric

MAX_RIVAL_COUNT = 12
"""More local maxima than this within an interval's reach span nearly the same values as the highest ones."""
MAX_RIVAL_DEFICIT = 50.0
"""A maximum that is lower by more than this affects only p-values below 1e-22."""
_SAME_ESTIMATE_TOLERANCE = 1e-6
"""A rival that converges this close to the estimates, relative to their size, is the same maximum."""


@dataclass(eq=False)
class MultimodalSolution(Solution[Any, Any]):
    """The highest maximum of each group. The other maxima are refined only when an interval or a test needs them."""

    is_multimodal = True

    rival_starts: Array = field(kw_only=True)
    """(1 + start size, rivals, groups): each log-likelihood deficit, and then a start. NaN where there is none."""
    maximize_rivals: Callable[[Any, Any, Array], Solution[Any, Any]] = field(kw_only=True)
    """(specification, a model with one group for each start, the starts) -> the solution at the nearest maxima."""

    @property
    def min_rival_deficits(self) -> Array:
        return np.fmin.reduce(self.rival_starts[0], initial=np.inf)

    def select_groups(self, groups: Array) -> Solution[Any, Any]:
        subset: Any = super().select_groups(groups)
        return self if subset is self else replace(subset, rival_starts=self.rival_starts[..., groups])

    def find_rival_maxima(self, max_deficits: Numeric) -> RivalMaxima | None:
        groups, ranks = np.nonzero((self.is_usable & (self.rival_starts[0] < max_deficits)).T)
        if not len(groups):
            return None
        starts = self.rival_starts[1:, ranks, groups]
        rivals = self.maximize_rivals(self.specification, self.model.select_groups(groups), starts)
        is_repeated = np.isclose(rivals.estimates, self.estimates[:, groups], _SAME_ESTIMATE_TOLERANCE, 0.0).all(0)
        if not len(usable := np.flatnonzero(rivals.is_usable & ~is_repeated)):
            return None
        deficits = np.maximum(self.loglik[groups] - rivals.loglik, 0.0)
        return RivalMaxima(groups[usable], deficits[usable], rivals.select_groups(usable))


def stack_rival_starts(groups: Array, deficits: Array, starts: Array, group_count: int) -> Array:
    """Return `MultimodalSolution.rival_starts`, given at most `MAX_RIVAL_COUNT` rivals for each of sorted `groups`."""
    stacked = np.full((1 + len(starts), MAX_RIVAL_COUNT, group_count), np.nan)
    stacked[:, np.arange(len(groups)) - np.searchsorted(groups, groups), groups] = np.vstack([deficits, starts])
    return stacked
