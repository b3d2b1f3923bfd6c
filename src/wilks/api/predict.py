"""`Fit.predict`: read the new rows, and select what to predict at them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from wilks.api.level_prediction import LevelPrediction
from wilks.api.prediction import Prediction
from wilks.data.files import FILE_OPTIONS, open_table
from wilks.data.table import validate_row_alignment
from wilks.errors import make_unknown_name_error
from wilks.inference.prediction.memberships import build_membership_targets
from wilks.inference.prediction.point_targets import build_point_target
from wilks.models.capabilities import SupportsRandomEffects, SupportsRows, get_conditional_model
from wilks.models.solution import has_rows
from wilks.numerics.arrays import ignore_float_errors
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.progress import show_progress
from wilks.output.protocols import FitLike

if TYPE_CHECKING:
    from wilks.inference.prediction import random_effects
else:
    random_effects = LazyModule("wilks.inference.prediction.random_effects")


@show_progress("Predicting")
@ignore_float_errors
def predict_rows(
    fit: FitLike, data: Any, target: str | None, offset: Any, trials: Any, file_options: Mapping[str, Any]
) -> Prediction | LevelPrediction:
    """Predict `target`; by default the probabilities of any levels or components, and otherwise the mean."""
    if unknown_names := file_options.keys() - FILE_OPTIONS:
        raise make_unknown_name_error("option", min(unknown_names), ("offset", "trials", *FILE_OPTIONS))
    validate_row_alignment(data, offset=offset, trials=trials)
    if file_options or isinstance(data, str | os.PathLike):
        data = open_table(data, **file_options)
    solution, groups, call = fit.solution, fit.groups, fit.call or {}
    has_effects = isinstance(solution.model, SupportsRandomEffects)

    def predict_target(target: str) -> Prediction:
        build_target = random_effects.build_effect_target if has_effects else build_point_target
        return Prediction(*build_target(solution, groups, call, data, target, offset, trials), groups)

    if target is not None:
        return predict_target(target)
    if isinstance(model := get_conditional_model(solution.model), SupportsRows) and model.family.traits.has_levels:
        codes = model.family.level_codes.items()
        return LevelPrediction({level: predict_target(f"density({code})") for level, code in codes})
    if has_rows(solution) and solution.model.family.has_components:
        targets, shape, rows = build_membership_targets(solution, groups, call, data, offset, trials)
        return LevelPrediction({k: Prediction(each, shape, rows, groups) for k, each in targets.items()}, True)
    return predict_target("mean()")
