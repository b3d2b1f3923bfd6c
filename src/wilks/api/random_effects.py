"""`Fit.random_effects`: the predicted effects as data frames."""

from __future__ import annotations

from typing import Any

import pandas as pd

from wilks.inference.level_effects import tabulate_effects
from wilks.inference.request import InferenceOptions
from wilks.models.effects_solution import require_effects
from wilks.numerics.arrays import Array, ignore_float_errors


@ignore_float_errors
def build_effect_frames(solution: Any, groups: Array | None) -> dict[str, pd.DataFrame]:
    """Return a data frame for each grouping factor, with a `group` column only if the fit has `groups`."""
    tables = tabulate_effects(require_effects(solution, "fit.random_effects"), InferenceOptions())
    frames = {name: pd.DataFrame(table) for name, table in tables.items()}
    return {
        name: frame.drop(columns="group") if groups is None else frame.assign(group=groups[frame["group"]])
        for name, frame in frames.items()
    }
