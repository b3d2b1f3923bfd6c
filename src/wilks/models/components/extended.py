"""The extended likelihood of a mixture: its rows are the points of a Poisson process in the truncation window."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import cast

import numpy as np

from wilks.data.dataset import TRUNCATION_LOWER, TRUNCATION_UPPER, Dataset
from wilks.families.combinators.mixtures import MixtureFamily, build_mixture
from wilks.families.family import Family
from wilks.models.capabilities import Simulator
from wilks.models.independent.likelihood import Likelihood
from wilks.models.loglik_terms import build_log_probability
from wilks.models.parametrization import Parametrization
from wilks.models.simulation.rows import RowSimulator
from wilks.numerics.arrays import Array
from wilks.optimize.objective import ObjectiveEvaluation, stack_outputs
from wilks.symbolic.calculus import build_derivatives, substitute_symbols
from wilks.symbolic.emit import compile_expressions
from wilks.symbolic.graph import ZERO, Expr
from wilks.symbolic.kernels import Kernel


def bind_window(family: MixtureFamily, lower: float, upper: float) -> MixtureFamily:
    """Return the extended `family` whose yields are the expected counts in (`lower`, `upper`]."""
    limits = (math.floor(x) if family.discrete and math.isfinite(x) else x for x in (lower, upper))
    window = dict(zip((TRUNCATION_LOWER, TRUNCATION_UPPER), limits, strict=True))
    log_probabilities = tuple(_build_log_window_probability(component, window) for component in family.components)
    bound = build_mixture(family.sources, "yield", log_probabilities)._replace(window=(lower, upper))
    return bound.fix(**family.fixed_parameters)


def _build_log_window_probability(component: Family, window: dict[str, float]) -> Expr:
    lowest, highest = component.constant_support
    lower = TRUNCATION_LOWER if window[TRUNCATION_LOWER] > lowest - component.discrete else None
    upper = TRUNCATION_UPPER if window[TRUNCATION_UPPER] < highest else None
    return substitute_symbols(build_log_probability(component, lower, upper), window) if lower or upper else ZERO


@lru_cache(maxsize=64)
def _compile_total_yield(parametrization: Parametrization) -> Kernel:
    """Compile the negative total yield, with its score and information."""
    total = parametrization.reparametrize(cast(MixtureFamily, parametrization.family).total_yield)
    steps = parametrization.step_symbols
    return compile_expressions(tuple(build_derivatives(-total, steps)), parametrization.reference_symbols, steps)


class ExtendedLikelihood(Likelihood):
    """The sum of the rows' log-intensities, minus the total yield.

    The covariances of sums over a Poisson process are integrals of uncentered products, so the score products of the
    rows need no further term.
    """

    def _evaluate_negative_total(self, point: Array, groups: Array) -> Array:
        kernel = _compile_total_yield(self.parametrization)
        return stack_outputs(kernel(self.reference_values[:, groups], point), len(groups))

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        packed = super().__call__(point, groups).packed + self._evaluate_negative_total(point, groups)
        return ObjectiveEvaluation(packed, len(point))

    def compute_loglik(self, point: Array, groups: Array) -> Array:
        loglik: Array = super().compute_loglik(point, groups) + self._evaluate_negative_total(point, groups)[0]
        return loglik

    @property
    def evaluate_scalar(self) -> None:
        return None

    def compute_score_variance(self, point: Array, groups: Array) -> Array:
        products = self.select_groups(groups).build_score_products(point).base_products[:, 1:]
        variance: Array = products * -self._evaluate_negative_total(point, groups)[0] / self.dataset.n[groups]
        return variance

    def compute_expected_information(self, point: Array) -> Array:
        return self.compute_score_variance(point, np.arange(self.group_count))

    def compute_design_keys(self) -> None:
        return None

    def build_simulator(
        self, point: Array, allow_subsample: bool = False, allow_frequency_table: bool = True
    ) -> Simulator:
        return _PoissonProcessSimulator(self, point, -self._evaluate_negative_total(point, np.zeros(1, np.intp))[0, 0])


class _PoissonProcessSimulator(RowSimulator):
    """Draws replicates whose sizes are Poisson with mean `total_yield`."""

    def __init__(self, model: ExtendedLikelihood, point: Array, total_yield: float) -> None:
        super().__init__(model, point, allow_subsample=False, allow_frequency_table=False)
        self.total_yield = total_yield

    def draw_replicates(self, count: int, rng: np.random.Generator) -> Dataset:
        sizes = rng.poisson(self.total_yield, count)
        pooled = super().draw_replicates(int(sizes.sum()) // self.n + 1, rng)
        return pooled.select_rows(slice(0, int(sizes.sum())), sizes)
