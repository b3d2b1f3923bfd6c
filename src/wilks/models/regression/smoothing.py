"""The likelihood of a regression whose log-density has a kink, with that kink smoothed over a given width."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from wilks.data.dataset import CENSORING_MASK, EXACT
from wilks.errors import DataError
from wilks.families.kinks import replace_absolute_values
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.structure import Regression
from wilks.numerics.arrays import Array
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import Expr, make_symbol
from wilks.symbolic.kernels import Names, RowsKernel, build_rows_kernel

_WIDTH_RATIO = 5.0
SMOOTHING_WIDTHS = _WIDTH_RATIO ** -np.arange(12)
"""The successive widths, as fractions of the typical distance from a row to its kink."""
PROFILE_SMOOTHING_WIDTH = 2e-3
"""The smallest width at which the curvature is stable enough for the diagnosis and for profiles."""
TOLERANCE_PER_WIDTH = 1e-4
"""The Newton decrement of each stage, over its width: far below the error that the smoothing causes."""


@lru_cache(maxsize=64)
def smooth_kinks(term: Expr) -> tuple[Expr, tuple[Expr, ...]]:
    """Return `term` with each |u| replaced by sqrt(u² + width²), and each u. Width i is the column "@width i"."""
    kinks: list[Expr] = []

    def smooth_absolute(distance: Expr) -> Expr:
        kinks.append(distance)
        return (distance**2 + make_symbol(f"@width {len(kinks) - 1}") ** 2) ** 0.5

    return replace_absolute_values(term, smooth_absolute), tuple(kinks)


def extrapolate_maximizer(point: Array, previous: Array, stage: int) -> Array:
    """Return the start of a `stage` from the last two maximizers, which move in proportion to a small width."""
    return point + (point - previous) / _WIDTH_RATIO * (stage > 2)


def has_kinked_predictor(regression: Regression) -> bool:
    """Return whether the modeled parameter has a design, and moves the only kink."""
    name, kinks = regression.modeled_parameter, smooth_kinks(regression.parametrization.get_loglik_term(EXACT)[0])[1]
    return name in regression.design.encoders and len(kinks) == 1 and f"@step {name}" in kinks[0].free_names


class SmoothedRegressionLikelihood(RegressionLikelihood):
    """The likelihood with each kink smoothed over `relative_width` times its typical distance from a row."""

    def __init__(self, model: RegressionLikelihood, relative_width: float) -> None:
        dataset, parametrization = model.dataset, model.parametrization
        # The typical distance is from the family's quartiles at the reference values, which a trend does not inflate.
        zeros = [np.zeros(dataset.group_count)] * len(parametrization.step_symbols)
        columns = {k: dataset.reduce_by_group(np.maximum, dataset.columns[k]) for k in model.family.columns[1:]}
        values = parametrization.compute_parameter_values(model.reference_values, zeros) | columns
        inputs = columns | dict(zip(parametrization.reference_symbols, model.reference_values, strict=True))
        inputs |= dict(zip(parametrization.step_symbols, zeros, strict=True)) | parametrization.zero_offsets
        family = parametrization.family.mixture_terms[0][1] if model.family.atom else parametrization.family
        quartiles = np.array([family.evaluate_formula("quantile", values, level) for level in (0.25, 0.75)])
        widths = {
            f"@width {index}": np.repeat(
                relative_width * np.abs(evaluate_expression(kink, inputs | {"x": quartiles})).mean(0),
                dataset.group_sizes,
            )
            for index, kink in enumerate(smooth_kinks(parametrization.get_loglik_term(EXACT)[0])[1])
        }
        if not widths:
            raise DataError("For a regression, write the density's kink with abs(), minimum() or maximum().")
        super().__init__(model.regression, replace(dataset, columns=dataset.columns | widths), model.reference_values)

    def build_score_kernel(self, kind: int) -> tuple[RowsKernel, Names]:
        space = self.parametrization
        columns = space.find_columns(term := self.get_loglik_term(kind))
        return build_rows_kernel(term, columns, space.reference_symbols, space.step_symbols, 1), columns

    def get_loglik_term(self, kind: int) -> Expr:
        term, is_exact = self.parametrization.get_loglik_term(kind)[0], kind & CENSORING_MASK == EXACT
        # A tail probability has no kink, although its formula has branches.
        truncation_term = term - self.parametrization.get_loglik_term(EXACT)[0]
        return smooth_kinks(self.parametrization.get_loglik_term(EXACT)[0])[0] + truncation_term if is_exact else term
