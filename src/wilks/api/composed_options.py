"""The options of `fit` that change a mixture or competing risks: `cause=` and the window of the yields."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

from wilks.data.known_columns import is_per_row
from wilks.errors import DataError
from wilks.families.combinators.mixtures import MixtureFamily
from wilks.families.combinators.risks import CompetingRisksFamily, build_competing_risks
from wilks.models.components.extended import bind_window

_NOT_EXTENDED_OPTIONS = (
    *("a formula", "predictors=", "design=", "offset=", "link="),
    *("weights=", "cluster=", 'covariance="sandwich"', "threshold=", "a column in fixed="),
)


def bind_family(user_options: Mapping[str, Any]) -> Any:
    """Return the user's family, adapted to the other `user_options`."""
    family, has_causes = user_options["family"], "cause" in user_options
    if isinstance(family, CompetingRisksFamily):
        return build_competing_risks(family.sources, has_causes).fix(**family.fixed_parameters)
    if has_causes:
        raise DataError('cause= needs a family such as wilks.competing_risks(["weibull", "weibull"]).')
    if not isinstance(family, MixtureFamily) or family.total_yield is None:
        return family
    if conflicts := _list_options(user_options, _NOT_EXTENDED_OPTIONS):
        raise DataError(f"extended=True cannot be combined with {conflicts[0]}, since the yields count the rows.")
    limits = user_options.get("truncate", (None, None))
    if family.columns != ("x",) or not all(limit is None or isinstance(limit, Real) for limit in limits):
        raise DataError("extended=True needs one window for all rows: numbers in truncate=, and no trials=.")
    lower, upper = (
        default if x is None else float(x) for x, default in zip(limits, (-math.inf, math.inf), strict=True)
    )
    return bind_window(family, lower, upper)


def _list_options(user_options: Mapping[str, Any], names: Collection[str]) -> list[str]:
    """Return those of `names` that the user gave, as in a message."""
    used = {f"{name}=" for name in user_options}
    if isinstance(response := user_options["response"], str) and "~" in response:
        used.add("a formula")
    if user_options.get("covariance") == "sandwich":
        used.add('covariance="sandwich"')
    if any(map(is_per_row, user_options.get("fixed", {}).values())):
        used.add("a column in fixed=")
    return [name for name in names if name in used]
