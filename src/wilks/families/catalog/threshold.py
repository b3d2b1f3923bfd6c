"""Three-parameter families: a family of positive values, shifted by a threshold `loc`."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from wilks.families.catalog.order_statistics import OrderStatistics
from wilks.families.family import Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import REAL
from wilks.families.traits import Traits
from wilks.numerics.arrays import Numeric
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.graph import make_symbol


def add_threshold(family: Family, name: str, title: str, quantile: Callable[[Numeric, Numeric], Numeric]) -> Family:
    """Return `family` shifted by `loc`. `quantile(L-skewness, level)`, up to scale, gives the starting threshold."""
    base_shortcuts = family.shortcuts

    def compute_start(data: InitializationData) -> Values:
        ordered = OrderStatistics(data)
        threshold = ordered.estimate_threshold(lambda level: quantile(ordered.l_skewness, level))
        loc = data.fixed_parameters.get("loc", threshold)
        return {**(family.compute_start(ordered.subtract_threshold(loc)) or {}), "loc": loc}

    def draw_variates(rng: np.random.Generator, size: Any, loc: Numeric, **others: Numeric) -> Numeric:
        return loc + family.draw_variates(others, size, rng)

    def freeze_distribution(_: Any, loc: Numeric, **others: Numeric) -> Any:
        frozen = family.freeze_distribution(others)
        return frozen.dist(*frozen.args, **frozen.kwds, loc=loc)

    return Family(
        substitute_symbols(family.log_density, {"x": make_symbol("x") - make_symbol("loc")}),
        parameters={**family.parameters, "loc": REAL},
        support=("loc", math.inf),
        name=name,
        shortcuts=Shortcuts(
            log_cdf=f"where(x <= loc, -inf, {_shift_formula(base_shortcuts.log_cdf)})",
            log_survival=f"where(x <= loc, 0, {_shift_formula(base_shortcuts.log_survival)})",
            quantile=f"loc + {base_shortcuts.quantile}",
            mean=f"loc + {base_shortcuts.mean}",
            sd=base_shortcuts.sd,
            start=compute_start,
            draw=draw_variates,
            scipy=freeze_distribution,
            regression=base_shortcuts.regression,
        ),
        traits=Traits(probability_paper=family.traits.probability_paper, title=title),
    )


def _shift_formula(formula: object) -> str:
    assert isinstance(formula, str)
    return re.sub(r"\bx\b", "(x - loc)", formula)
