"""The sandwich covariance, which is valid under misspecification, sampling weights and clustering."""

from __future__ import annotations

from typing import Any

from wilks.errors import DataError
from wilks.models.capabilities import SupportsScores, require_capability
from wilks.models.solution import Solution, has_rows


def apply_sandwich_covariance(solution: Solution[Any, Any]) -> Solution[Any, Any]:
    """Return `solution` with the sandwich covariance, on one degree of freedom fewer than its independent units."""
    require_capability(solution.model, SupportsScores, "The sandwich covariance")
    result = solution.apply_sandwich_covariance()
    if len(solution.status) == 1 and solution.is_usable[0] and not result.is_usable[0]:
        units = "rows" if has_rows(solution) and solution.model.dataset.clusters is None else "clusters"
        raise DataError(f"The sandwich covariance needs at least two {units}, but there is one.")
    return result
