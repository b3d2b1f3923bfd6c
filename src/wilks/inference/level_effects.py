"""The table of each factor's levels, and the summary of a meta-analysis."""

from __future__ import annotations

from typing import Any

import numpy as np

from wilks.estimation.effect_dispersion import fit_quasi_likelihood
from wilks.inference import methods
from wilks.inference.random_effects.quasi import find_overdispersed_groups, widen_prediction_errors
from wilks.inference.random_effects.satterthwaite import fit_restricted
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import build_quantity
from wilks.inference.wald import LIMIT_SIGNS
from wilks.models.capabilities import SupportsRandomEffects
from wilks.models.effects_solution import EffectsSolution
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array
from wilks.numerics.special import get_scipy_special


def tabulate_effects(solution: EffectsSolution[Any], options: InferenceOptions) -> dict[str, dict[str, Array]]:
    """Return, for each factor, columns with a row for each group, level and effect."""
    tables, is_overdispersed = {}, np.broadcast_to(find_overdispersed_groups(solution), len(solution.status))
    quasi_effects = fit_quasi_likelihood(solution).solution.predict_level_effects() if is_overdispersed.any() else {}
    for name, effects in solution.predict_level_effects().items():
        count = len(effects.effect_names)
        if (quasi := quasi_effects.get(name)) and quasi.modes.shape == effects.modes.shape:
            widened = widen_prediction_errors(effects.modes, quasi.modes, quasi.errors)
            effects = effects._replace(errors=np.where(is_overdispersed[effects.groups, None], widened, effects.errors))
        sd_indices = [solution.model.names.index(f"sd({effect}|{name})") for effect in effects.effect_names]
        is_zero = (solution.estimates[sd_indices][:, effects.groups] == 0).T.ravel()
        modes, errors = np.where(is_zero, 0.0, effects.modes.ravel()), effects.errors.ravel()
        df = solution.model.level_counts[name][effects.groups].repeat(count) - 1
        lower, upper = modes - LIMIT_SIGNS * get_scipy_special().stdtrit(df, options.tail_probability) * errors
        tables[name] = {
            "group": effects.groups.repeat(count),
            "level": effects.labels.repeat(count),
            "effect": np.tile(effects.effect_names, len(effects.labels)),
            "mode": modes,
            "sd": np.where(is_zero, 0.0, effects.sds.ravel()),
            "lower": lower,
            "upper": upper,
        }
    return tables


def is_meta_analysis(solution: Solution[Any, Any]) -> bool:
    return isinstance(solution.model, SupportsRandomEffects) and solution.model.is_meta_analysis


def summarize_studies(solution: Solution[Any, Any], options: InferenceOptions) -> tuple[Array, Array, Array]:
    """Return the mean, its limits, and the limits of a new study's true effect (Higgins and others, 2009)."""
    (level_count,), mean = solution.model.level_counts.values(), solution.estimates_and_covariance[0][0]
    limits = methods.compute_limits(solution, [build_quantity(solution.model, "Intercept")], "auto", options).values[0]
    estimates, covariance = fit_restricted(solution).estimates_and_covariance
    multiplier = -get_scipy_special().stdtrit(np.maximum(level_count - 2, 1), options.tail_probability)
    return mean, limits, mean + LIMIT_SIGNS * multiplier * np.sqrt(estimates[1] ** 2 + covariance[0, 0])
