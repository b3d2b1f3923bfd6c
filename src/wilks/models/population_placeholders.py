"""Placeholders for integrals over random effects, which a `SupportsRandomEffects` replaces in a target."""

from __future__ import annotations

import numpy as np

from wilks.symbolic.functions import Primitive, zero_derivative

QUANTILE = "@population quantile"
"""The symbol for the argument of the distribution function in `population_quantile`."""

population_mean = Primitive("_population_mean", lambda value: value, (zero_derivative,))
"""The placeholder for the mean of an expression in a row's parameters."""
population_variance = Primitive("_population_variance", np.zeros_like, (zero_derivative,))
"""The placeholder for its variance."""
bind_quantile = Primitive("_bind_quantile", lambda value, _: value, (zero_derivative,) * 2)
"""The placeholder for its first argument with `QUANTILE` equal to the second, which is the same in all levels."""
population_quantile = Primitive("_population_quantile", lambda quantile, _: quantile, (zero_derivative,) * 2)
"""The placeholder for the root in `QUANTILE` of the mean of its second argument. The first is the root in one level."""
