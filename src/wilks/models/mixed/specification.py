"""`MixedSpecification`, and the checks of the options that are combined with random terms."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from wilks.errors import DataError, format_list
from wilks.families.family import Family
from wilks.models.mixed.factors import GroupingFactor
from wilks.models.mixed.kinks import has_kinks
from wilks.models.regression.structure import Regression
from wilks.models.simulation.replicates import validate_integer

if TYPE_CHECKING:
    from wilks.families.combinators.components import ComponentFamily

MAX_NODES_PER_DIMENSION, MAX_NODES = 201, 20_000
"""More nodes in one dimension have weights that underflow. More in all take minutes for a thousand rows."""
MIN_ACCURATE_NODE_COUNT = 15
"""A rule that the user chose with fewer nodes may be too inaccurate for Fisher's and Louis's identities."""
_CONFLICTING_OPTIONS = {
    "weights": "sampling weights do not define a marginal likelihood. For repeated rows, use counts=",
    "cluster": "both describe the dependence between rows. Use one of them",
    "threshold": "its rate of exceedances is for independent rows. Give the grouping factor as cluster= or by=",
}


@dataclass(eq=False)
class MixedSpecification:
    """The `Specification` of a regression with random effects."""

    family: Family
    estimator: str
    start: Mapping[str, float] | None
    regression: Regression
    factors: tuple[GroupingFactor, ...]
    quadrature_points: int | None = None
    use_sandwich: bool = False

    def __post_init__(self) -> None:
        if (is_kinked := has_kinks(self.family)) and min(len(self.factors), len(self.factors[0].predictor_names)) > 1:
            raise DataError(
                f"With the kink of the {self.family.name} log-density, several grouping factors can have effects on "
                f"only one parameter, not on {format_list(self.factors[0].predictor_names)}. Keep one factor."
            )
        if (points := self.quadrature_points) is None:
            return
        needs_accurate_rule = (is_kinked or self.has_unlabeled_components) and len(self.factors) == 1
        minimum = MIN_ACCURATE_NODE_COUNT if needs_accurate_rule else 1
        self.quadrature_points = points = validate_integer(
            "quadrature_points", points, minimum, MAX_NODES_PER_DIMENSION
        )
        if points > 1 and len(self.factors) > 1:
            raise DataError(
                f"quadrature_points={points} needs a single grouping factor. With several, use 1 or omit it."
            )
        if (node_count := points ** self.factors[0].dimension) > MAX_NODES:
            raise DataError(
                f"quadrature_points={points} gives {node_count:,} nodes in all; the limit is {MAX_NODES:,}."
            )

    @property
    def has_unlabeled_components(self) -> bool:
        """Whether the family has components, and the data do not record which of them a row belongs to."""
        return self.family.has_components and not cast("ComponentFamily", self.family).has_fixed_order


def validate_options(user_options: Mapping[str, Any]) -> None:
    """Raise DataError for an option that cannot be combined with random terms."""
    for name, reason in _CONFLICTING_OPTIONS.items():
        if name in user_options:
            raise DataError(f"{name}= cannot be combined with the random terms of the formula: {reason}.")
    if names := [name for name in user_options.get("fixed", ()) if re.fullmatch(r"(sd|cor)\(.+\|.+\)", str(name))]:
        raise DataError(
            f"{names[0]} cannot be fixed. Use test({names[0]!r}, value) to test a value, (1 + x||g) for a correlation "
            "of 0, or remove the term for an sd of 0."
        )
    if user_options.get("covariance") == "sandwich":
        raise DataError('covariance="sandwich" cannot be combined with random terms. Remove them and use cluster=.')
    if (estimator := user_options["estimator"]) not in ("mle", "reml"):
        raise DataError(f'estimator="{estimator}" cannot be combined with random terms. Use "mle" or "reml".')
