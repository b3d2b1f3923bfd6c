"""`MixedParameters`: the parameters and targets of a regression with random effects, which need no likelihood."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from wilks.data.designs.specification import ROW_WITHOUT_COVARIATES, EncodedRows
from wilks.data.table import Table
from wilks.errors import DataError
from wilks.families.family import Values
from wilks.families.ranges import POSITIVE, Range
from wilks.models.base import Model
from wilks.models.capabilities import SupportsRandomEffects
from wilks.models.mixed.covariance import EffectCovariance
from wilks.models.mixed.factors import GroupingFactor
from wilks.models.mixed.population import (
    EFFECT_VARIANCE,
    bind_effect_symbols,
    build_deviate_rule,
    integrate_placeholders,
    orthogonalize_loadings,
)
from wilks.models.mixed.shifts import compute_shifted_parameters, list_shifted_symbols
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.target import Target
from wilks.numerics.arrays import Array
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.graph import Expr, Symbol
from wilks.symbolic.kernels import Names

_MAX_EFFECT_STEP = 3.0
"""For a log sd or the inverse tanh of a correlation, as for any parameter on a log link."""


@dataclass(eq=False, repr=False)
class MixedParameters(SupportsRandomEffects):
    """The coordinates are those of `conditional_model`, followed by the steps of `covariance`."""

    conditional_model: RegressionLikelihood
    covariance: EffectCovariance
    effect_references: Array
    level_counts: Mapping[str, Array]

    def __post_init__(self) -> None:
        model, count = self.conditional_model, len(self.covariance.names)
        self.names, self.regression_size = (*model.names, *self.covariance.names), len(model.max_step)
        self.max_step = np.concatenate([model.max_step, np.full((count, 1), _MAX_EFFECT_STEP)])
        self.covariate_parameters, self.design_size = model.covariate_parameters, model.design_size
        self.predictor_names = self.factors[0].predictor_names

    @property
    def factors(self) -> tuple[GroupingFactor, ...]:
        return self.covariance.factors

    @property
    def name(self) -> str:
        return self.conditional_model.name

    @property
    def ranges(self) -> Mapping[str, Range]:
        own = (Range(*POSITIVE) if is_sd else Range(-1.0, 1.0) for is_sd in self.covariance.is_sd)
        return {**self.conditional_model.ranges, **dict(zip(self.covariance.names, own, strict=True))}

    @property
    def fixed_parameters(self) -> Mapping[str, float]:
        return self.conditional_model.fixed_parameters

    @property
    def observation_counts(self) -> Array:
        return self.conditional_model.observation_counts

    @property
    def notes(self) -> tuple[str, ...]:
        return self.conditional_model.notes

    @property
    def shifted_symbols(self) -> Names:
        """For each predictor, the symbol of a target to which its effects are added."""
        return list_shifted_symbols(self.conditional_model, self.predictor_names)

    @property
    def sd_names(self) -> list[str]:
        return [name for factor in self.factors for name in factor.parameter_names[: factor.dimension]]

    def validate_nested_terms(self, larger: Model) -> None:
        for factor in self.factors:
            codes = factor.get_codes(self.conditional_model.dataset)
            if not (
                isinstance(larger, MixedParameters)
                and set(factor.parameter_names) <= set(larger.names)
                and np.array_equal(codes, factor.get_codes(larger.conditional_model.dataset))
            ):
                raise DataError(
                    f"The models are not nested: the larger model lacks a random term of {factor.name} that the "
                    "smaller one has. Keep all of the smaller model's terms, in the same order, or compare their aic."
                )

    def convert_to_entries(self, point: Array, groups: Array) -> Array:
        """Return `point` in the coordinates of `integrator`."""
        return self._convert_with_derivatives(point, groups, 0)[0]

    def _convert_with_derivatives(self, point: Array, groups: Array, order: int) -> tuple[Array, Array]:
        size = self.regression_size
        entries = self.covariance.compute_root_entries(self.effect_references[:, groups], point[size:], order)
        return np.concatenate([point[:size], entries[:, 0]]), entries

    def build_roots(self, point: Array) -> list[Array]:
        """Return each factor's root, (groups, effects, effects), for a point in each group."""
        entries = self.convert_to_entries(point, np.arange(point.shape[1]))
        return self.covariance.build_roots(entries[self.regression_size :])

    def compute_deviate_parameters(self, point: Array, deviates: Array, model: RegressionLikelihood) -> Values:
        """Return the family's arguments in the rows of `model`, (nodes, rows), at `deviates`, (predictors, nodes)."""
        dataset, groups = model.dataset, model.dataset.compute_group_indices()
        pairs = zip(self.factors, self.build_roots(point), strict=True)
        loadings = np.hstack([f.compute_row_loadings(roots, groups, f.get_design(dataset)) for f, roots in pairs])
        shifts = (deviates[: len(row)].T @ row for row in orthogonalize_loadings(list(loadings)))
        by_symbol = dict(zip(self.shifted_symbols, shifts, strict=True))
        return {**dataset.columns, **compute_shifted_parameters(model, point[: self.regression_size], by_symbol)}

    def compute_parameters(self, point: Array) -> tuple[Array, Array]:
        size, jacobian = self.regression_size, np.zeros((len(self.names), *point.shape))
        coefficients, jacobian[:size, :size] = self.conditional_model.compute_parameters(point[:size])
        own, jacobian[size:, size:] = self.covariance.compute_parameters(self.effect_references, point[size:])
        return np.concatenate([coefficients, own]), jacobian

    def compute_coordinates(self, values: Mapping[str, float]) -> Array:
        names, ranges = self.covariance.names, self.ranges
        self.validate_value_names(values)
        own_values = np.array([np.broadcast_to(values[name], self.group_count) for name in names], dtype=float)
        for name, value in zip(names, own_values, strict=True):
            if ((value < ranges[name].lower) | (value > ranges[name].upper)).any():
                raise DataError(f"{name} = {values[name]} is outside its range, {ranges[name]}.")
        point = self.conditional_model.compute_coordinates({n: v for n, v in values.items() if n not in names})
        return np.concatenate([point, self.covariance.compute_coordinates(self.effect_references, own_values)])

    def find_named_factors(self, at: Mapping[str, Any] | None) -> list[str]:
        names = set(at.keys()) if at is not None and hasattr(at, "keys") else set()
        return [factor.name for factor in self.factors if names.issuperset(factor.columns)]

    def select_regression_covariates(self, at: Any) -> Any:
        """Return `at` without the columns that only the random terms use."""
        encoders = self.conditional_model.design.encoders.values()
        if not hasattr(at, "keys"):
            return {} if at is None and not encoders else at
        own = {name for factor in self.factors for name in (*factor.covariates, *factor.columns)}
        own.difference_update(*(encoder.covariates for encoder in encoders))
        return {name: value for name, value in dict(at).items() if name not in own}

    @property
    def effect_covariates(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for factor in self.factors for name in factor.covariates))

    def add_effect_covariates(self, rows: EncodedRows, table: Table) -> EncodedRows:
        covariates = Table({name: table[name] for name in self.effect_covariates if name in table})
        designs = {
            name: z[None]
            for factor in self.factors
            for name, z in zip(factor.covariate_symbols, factor.encode_rows(covariates).design, strict=True)
        }
        indices = np.arange(max(rows.row_count, *(z.shape[1] for z in designs.values())))
        rows = rows.select_rows(indices % rows.row_count)
        return EncodedRows(
            {**rows.designs, **{n: z[:, indices % z.shape[1]] for n, z in designs.items()}}, rows.offsets
        )

    def compute_population_parameters(self, point: Array, row_indices: Array) -> tuple[Values, Array]:
        model, (deviates, weights) = self.conditional_model, build_deviate_rule(len(self.predictor_names))
        dataset = model.dataset.select_rows(row_indices)
        return self.compute_deviate_parameters(
            point, deviates, model.with_dataset(dataset, model.reference_values)
        ), weights

    def compile_target(self, expr: Expr, at: Mapping[str, Any] | None = None) -> Target:
        formulas, size = self.covariance.formulas, self.regression_size
        if (named := self.find_named_factors(at)) and not expr.free_names <= set(self.names):
            raise DataError(
                f"A target for one level of {named[0]} is a prediction, not a function of the parameters. It has an "
                'estimate and an interval with method="auto", and predict() gives it for many rows.'
            )
        target = self.conditional_model.compile_target(expr, self.select_regression_covariates(at))
        values, covariates = self.covariance.build_target_expressions(), {}
        integrated = integrate_placeholders(target.expr, self.shifted_symbols)
        if EFFECT_VARIANCE in integrated.free_names:
            values |= bind_effect_symbols(self.covariance.loadings)
            rows: Any = at
            if not isinstance(rows, EncodedRows):
                rows = self.add_effect_covariates(ROW_WITHOUT_COVARIATES, Table(dict({} if at is None else at)))
            symbols = (name for factor in self.factors for name in factor.covariate_symbols)
            covariates = {name: np.full(self.group_count, rows.designs[name][0, 0]) for name in symbols}
        integrated = substitute_symbols(integrated, values)
        assert target.matrix is not None
        used = [index for index, step in enumerate(formulas.steps) if step in integrated.free_names]
        matrix = np.vstack(
            [np.pad(target.matrix, ((0, 0), (0, len(formulas.steps)))), np.eye(len(self.names))[size:][used]]
        )
        is_own_parameter = isinstance(expr, Symbol) and expr.name in values and len(used) == 1
        return Target(
            integrated,
            (*target.constants, *formulas.references, *covariates),
            np.vstack([target.values, self.effect_references, *covariates.values()]),
            (*target.forms, *(formulas.steps[index] for index in used)),
            matrix,
            target.is_increasing or is_own_parameter,
        )
