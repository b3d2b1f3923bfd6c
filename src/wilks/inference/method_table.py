"""The interval methods by name, and the ordered table from which `method="auto"` chooses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wilks.inference.bootstrap.method import (
    BOOTSTRAP,
    is_bootstrap_preferred,
    needs_calibrated_wald,
)
from wilks.inference.corrected_wald import CORRECTED_WALD
from wilks.inference.counts.poisson_tail import POISSON_TAIL, is_poisson_tail_preferred
from wilks.inference.counts.quasi import QUASI, is_overdispersed
from wilks.inference.counts.sparse import (
    BOUNDARY_TAIL,
    CORRECTED_ROOT,
    CORRECTED_RSTAR,
    has_boundary_estimate,
    is_boundary_fit_sparse,
    is_target_sparse,
)
from wilks.inference.endpoint_method import ENDPOINT_PROFILE, has_endpoint_profiles
from wilks.inference.exact.method import EXACT
from wilks.inference.jackknife import JACKKNIFE, SCALED_PROFILE
from wilks.inference.large_sample import is_correction_negligible, is_large_kinked_sample, needs_corrected_wald
from wilks.inference.method_base import InferenceMethod
from wilks.inference.profile import PROFILE
from wilks.inference.random_effects.modified_root import RSTAR_BY_PRIOR, has_random_effects, is_level_prediction
from wilks.inference.random_effects.quasi import (
    QUASI_PREDICTION,
    QUASI_WITH_EFFECTS,
    is_overdispersed_prediction,
    is_overdispersed_within_levels,
)
from wilks.inference.random_effects.satterthwaite import SATTERTHWAITE
from wilks.inference.request import InferenceOptions
from wilks.inference.rstar import RSTAR, RSTAR_OBSERVED
from wilks.inference.score import SCORE
from wilks.inference.targets import Quantity
from wilks.inference.wald import WALD, WALD_ON_LINK, has_sandwich_covariance
from wilks.models.solution import Solution
from wilks.numerics.arrays import Numeric


class MethodRule(NamedTuple):
    """Use `method` wherever it applies and `condition` holds. A condition returns a bool or a mask."""

    method: InferenceMethod
    condition: Callable[[Solution, Sequence[Quantity], InferenceOptions], Numeric] | None = None

    def compute_mask(self, solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Numeric:
        """Return where the rule applies: a bool, or a mask broadcastable to (quantities, groups)."""
        method, condition = self
        if (mask := condition is None or condition(solution, quantities, request)) is False:
            return False
        applies = [method.find_obstacle(solution, quantity) is None for quantity in quantities]
        if not any(applies):
            return False
        return mask & (all(applies) or np.array(applies)[:, None]) & method.find_valid_groups(solution, quantities)


AUTOMATIC_RULES = (
    MethodRule(QUASI_PREDICTION, is_overdispersed_prediction),
    MethodRule(WALD_ON_LINK, is_level_prediction),
    MethodRule(SCALED_PROFILE, has_sandwich_covariance),
    MethodRule(JACKKNIFE, has_sandwich_covariance),
    MethodRule(BOOTSTRAP, needs_calibrated_wald),
    MethodRule(WALD_ON_LINK, has_sandwich_covariance),
    MethodRule(QUASI, is_overdispersed),
    MethodRule(ENDPOINT_PROFILE, has_endpoint_profiles),
    MethodRule(QUASI_WITH_EFFECTS, is_overdispersed_within_levels),
    MethodRule(EXACT),
    MethodRule(SATTERTHWAITE, has_random_effects),
    MethodRule(CORRECTED_WALD, needs_corrected_wald),
    MethodRule(WALD_ON_LINK, is_large_kinked_sample),
    MethodRule(BOOTSTRAP, is_bootstrap_preferred),
    MethodRule(WALD_ON_LINK, is_correction_negligible),
    MethodRule(POISSON_TAIL, is_poisson_tail_preferred),
    MethodRule(BOUNDARY_TAIL, has_boundary_estimate),
    MethodRule(CORRECTED_RSTAR, is_target_sparse),
    MethodRule(CORRECTED_ROOT, is_boundary_fit_sparse),
    MethodRule(RSTAR),
    MethodRule(RSTAR_OBSERVED),
    MethodRule(RSTAR_BY_PRIOR, has_random_effects),
    MethodRule(PROFILE),
)
"""Each target in each group takes its result from the first rule that applies and does not give NaN."""

_AUTOMATIC_METHODS = dict.fromkeys(rule.method for rule in AUTOMATIC_RULES)
METHODS_BY_NAME: dict[str, Sequence[InferenceMethod]] = {
    method.name: [variant for variant in _AUTOMATIC_METHODS if variant.name == method.name]
    for method in _AUTOMATIC_METHODS
} | {WALD.name: [WALD], SCORE.name: [SCORE]}
"""The variants that an explicit `method=` tries, in order."""
