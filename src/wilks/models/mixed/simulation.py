"""Replicates with new effects for the same levels, design, truncation and kind of censoring."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np

from wilks.data.dataset import Dataset
from wilks.models.mixed.factors import GroupingFactor
from wilks.models.mixed.shifts import compute_shifted_parameters, list_shifted_symbols
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.simulation.replicates import ChunkedSimulator
from wilks.models.simulation.rows import RowSimulator
from wilks.numerics.arrays import Array


class MixedSimulator(ChunkedSimulator):
    """Draws the effects from their `roots`, then the rows from the conditional `model` at `point`."""

    def __init__(
        self, model: RegressionLikelihood, point: Array, factors: Sequence[GroupingFactor], roots: Sequence[Array]
    ) -> None:
        self.row_simulator = RowSimulator(model, point, allow_subsample=False, allow_frequency_table=False)
        template, self.n = self.row_simulator.template, self.row_simulator.n
        self.elements_per_replicate = self.row_simulator.elements_per_replicate + self.n * len(template.columns)
        self.model, self.point = model.with_dataset(template, model.reference_values), point
        self.predictor_names = factors[0].predictor_names
        self.codes = [np.unique(factor.get_codes(template), return_inverse=True)[1] for factor in factors]
        self.loadings = [
            factor.compute_loadings(root, factor.get_design(template)).swapaxes(0, 1)
            for factor, root in zip(factors, roots, strict=True)
        ]

    def draw_replicates(self, count: int, rng: np.random.Generator) -> Dataset:
        simulator, names = copy.copy(self.row_simulator), self.predictor_names
        shifts = sum(
            loading[:, None] * rng.standard_normal((count, codes.max() + 1))[:, codes]
            for codes, loadings in zip(self.codes, self.loadings, strict=True)
            for loading in loadings
        )
        by_symbol = dict(zip(list_shifted_symbols(self.model, names), np.asarray(shifts), strict=True))
        values = compute_shifted_parameters(self.model, self.point, by_symbol)
        simulator.values = {**simulator.values, **{name: values[name] for name in names}}
        return simulator.draw_replicates(count, rng)
