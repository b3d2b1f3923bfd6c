"""`RegressionLikelihood`: the totals, parameters and targets of a regression.

In each row, a parameter with a design takes the step (whitened columns) · (its coordinates) from its reference value.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from wilks.data.batches import ObservationBatch
from wilks.data.dataset import EXACT, OFFSET, Dataset
from wilks.errors import DataError
from wilks.families.family import Values
from wilks.models.capabilities import SupportsCovariates
from wilks.models.independent.likelihood import BatchEvaluator, Likelihood, sum_scalar_evaluators
from wilks.models.parametrization import format_row_parameter
from wilks.models.regression.chain_rule import (
    ChainRuleTotals,
    CoordinateBlock,
    Designs,
    compute_linear_predictors,
    compute_row_predictors,
    reshape_designs,
)
from wilks.models.regression.links import to_link_scale
from wilks.models.regression.scalar_chain_rule import MAX_SCALAR_COORDINATES, MAX_SCALAR_ROWS, ScalarChainRule
from wilks.models.regression.structure import Regression, RegressionParametrization
from wilks.models.target import Target
from wilks.numerics.arrays import BLOCK_SIZE, Array, Numeric, any_true, lazy_property
from wilks.optimize.objective import ScalarObjective, stack_outputs
from wilks.symbolic.calculus import replace_subexpression, substitute_symbols, transform_graph
from wilks.symbolic.functions import deviance, lgamma, log, log_factorial_remainder
from wilks.symbolic.graph import Call, Expr, Sum, Symbol, build_sum, get_terms, make_symbol, traverse_graph
from wilks.symbolic.kernels import Names, RowsKernel, build_rows_kernel

_COEFFICIENT = make_symbol("@constant") + make_symbol("@form")
_MAX_COUNT_FOR_EXPANSION = 1e4
"""Up to this count, the rounding error of x log(mean) is negligible in the log-likelihood."""


@lru_cache(maxsize=256)
def _expand_poisson_deviance(term: Expr) -> Expr:
    """Expand a Poisson deviance under the log link, so that an evaluation needs no logarithm."""
    for node in traverse_graph(term):
        if isinstance(node, Call) and node.function is deviance and node.children[0] is make_symbol("x"):
            x, mean = node.children
            calls = (child for child in traverse_graph(log(mean)) if isinstance(child, Call))
            if all(name.startswith("@origin") for call in calls for name in call.free_names):
                term = replace_subexpression(
                    term, node, mean - x * log(mean) + lgamma(x + 1) - log_factorial_remainder(x)
                )
    return term


class RegressionLikelihood(Likelihood, SupportsCovariates):
    """Independent rows whose parameters depend on covariates through linear predictors."""

    parametrization: RegressionParametrization

    def __init__(self, regression: Regression, dataset: Dataset, reference_values: Array) -> None:
        super().__init__(regression.parametrization, dataset, reference_values)
        self.regression, self.encoders = regression, regression.design.encoders
        self.names, self.coordinate_blocks, self.max_step = regression.coordinate_layout
        self.design, self.modeled_parameter = regression.design, regression.modeled_parameter
        self.covariate_parameters, self.design_size = tuple(dataset.designs), dataset.design_size
        self._design_cache: dict[int, Designs] = {}

    @property
    def fixed_parameters(self) -> Mapping[str, float]:
        coefficients, parameters = self.design.fixed_coefficients, self.family.fixed_parameters
        return {**coefficients, **parameters} if coefficients else parameters

    def with_dataset(self, dataset: Dataset, reference_values: Array) -> RegressionLikelihood:
        return RegressionLikelihood(self.regression, dataset, reference_values)

    def get_coordinate_spans(self) -> Mapping[str, slice]:
        return {name: span for name, span, _ in self.coordinate_blocks}

    def stack_designs(self) -> tuple[Array, Array]:
        """Return the derivative in each coordinate of its own step, (coordinates, rows), and the index of that step."""
        design, step_indices = np.ones((len(self.names), self.dataset.row_count)), np.empty(len(self.names), np.intp)
        for index, (name, span, _) in enumerate(self.coordinate_blocks):
            design[span], step_indices[span] = self.dataset.designs.get(name, 1.0), index
        return design, step_indices

    def _build_kernel(self, term: Expr) -> tuple[RowsKernel, Names, Sequence[CoordinateBlock]]:
        """Return the row kernel of `term`, its data columns and the coordinate blocks of its steps."""
        space, columns = self.parametrization, self.parametrization.find_columns(term)
        kernel = build_rows_kernel(term, columns, space.reference_symbols, space.step_symbols, 2)
        return kernel, columns, self.coordinate_blocks

    def build_totals(self, term: Expr, batch: ObservationBatch, dataset: Dataset | None = None) -> ChainRuleTotals:
        """Return the evaluator of the sum over `batch` of `term`, an expression in reference values and steps."""
        return ChainRuleTotals(*self._build_kernel(term), dataset or self.dataset, batch, self.reference_values)

    def get_loglik_term(self, kind: int) -> Expr:
        """Return the log-likelihood of a row of this `kind`."""
        term = self.parametrization.get_loglik_term(kind)[0]
        expanded = _expand_poisson_deviance(term)
        return term if expanded is term or any_true(self.dataset.extrema > _MAX_COUNT_FOR_EXPANSION) else expanded

    @lazy_property
    def evaluate_scalar(self) -> ScalarObjective | None:
        dataset = self.dataset
        is_small = 0 < dataset.row_count <= MAX_SCALAR_ROWS and len(self.names) <= MAX_SCALAR_COORDINATES
        if not is_small or dataset.group_count > 1 or dataset.chunks is not None:
            return None
        subsets = [(EXACT, dataset)]
        if dataset.kinds is not None:
            subsets = [(b.kind, dataset.select_rows(b.rows)) for b in dataset.observation_batches]
        terms = [
            ScalarChainRule(*self._build_kernel(self.get_loglik_term(kind)), subset, self.reference_values)
            for kind, subset in subsets
        ]
        return sum_scalar_evaluators(terms)

    def build_batch_evaluator(self, batch: ObservationBatch) -> BatchEvaluator:
        term, parametrization = self.get_loglik_term(batch.kind), self.parametrization
        if not parametrization.family.discrete or len(batch.shape) > 1 or batch.shape[0] < BLOCK_SIZE // 8:
            return self.build_totals(term, batch)
        # Terms without covariates, such as log Γ(x + size), are costly, and equal for equal counts.
        shared = {"x", *parametrization.reference_symbols, *(f"@step {name}" for name in parametrization.names)}
        common = build_sum((summand, k) for summand, k in get_terms(term) if summand.free_names <= shared)
        if "x" not in common.free_names:
            return self.build_totals(term, batch)
        responses = {"x": batch.gather_column(self.dataset.columns["x"])}
        counts = Dataset(responses, np.array(batch.shape), batch.weights).to_frequency_table()
        if 4 * counts.row_count > batch.shape[0]:
            return self.build_totals(term, batch)
        # Their derivatives in the coefficients are 0, whatever the design.
        designs = {name: np.zeros((len(design), counts.row_count)) for name, design in self.dataset.designs.items()}
        counts = replace(counts, designs=designs)
        count_totals = self.build_totals(common, counts.observation_batches[0]._replace(groups=batch.groups), counts)
        row_totals = self.build_totals(term - common, batch)
        return lambda point, group_rows: row_totals(point, group_rows) + count_totals(point, group_rows)

    def get_reference_value(self, parameter: str) -> Array:
        """Return the reference value of one of the family's parameters in each group."""
        reference_value: Array = self.reference_values[list(self.parametrization.ranges).index(parameter)]
        return reference_value

    def compute_parameters(self, point: Array) -> tuple[Array, Array]:
        parametrization, (size, count) = self.parametrization, point.shape
        name = self.coordinate_blocks[0].parameter
        if len(self.coordinate_blocks) == count == 1 and name in self.encoders:
            transform = self.encoders[name].coefficient_transform
            return transform.dot(point) + self._compute_reference_coefficients(name), transform[..., None]
        values, jacobian = np.empty(point.shape), np.zeros((size, size, count))
        if parametrization.names:
            steps = [point[span.start] for _, span, _ in self.coordinate_blocks]
            shared = stack_outputs(parametrization.reported_kernel(self.reference_values, steps), count).reshape(
                len(parametrization.names), -1, count
            )
        for index, (name, span, _) in enumerate(self.coordinate_blocks):
            if encoder := self.encoders.get(name):
                values[span] = encoder.coefficient_transform @ point[span] + self._compute_reference_coefficients(name)
                jacobian[span, span] = encoder.coefficient_transform[..., None]
            else:
                own = shared[parametrization.names.index(name)]
                values[span], jacobian[span, span] = own[0], own[1 + index]
        return values, jacobian

    def _compute_reference_coefficients(self, parameter: str) -> Array:
        """Return the coefficients at coordinates of 0. Without an intercept, the reference value is 0 on the link."""
        encoder = self.encoders[parameter]
        if encoder.intercept is None:
            return np.zeros((len(encoder.names), 1))
        return encoder.intercept[:, None] * to_link_scale(
            self.parametrization.links[parameter], self.get_reference_value(parameter)
        )

    def compute_coordinates(self, values: Mapping[str, Numeric]) -> Array:
        self.validate_value_names(values)
        point = np.zeros((len(self.names), self.reference_values.shape[1]))
        try:
            for row, name in enumerate(self.names):
                point[row] = values[name]
        except (TypeError, ValueError):
            raise DataError(f"The value of {name} must be one number, not {values[name]!r}.") from None
        for name, span, _ in self.coordinate_blocks:
            link = self.parametrization.links[name]
            if encoder := self.encoders.get(name):
                point[span] = encoder.to_coordinates(point[span] - self._compute_reference_coefficients(name))
            elif (link.contains(point[span]) | np.isnan(point[span])).all():
                point[span] = link.compute_step(self.get_reference_value(name), point[span])
            else:
                raise DataError(f"{name} = {values[name]} is outside its range, {link}.")
        return point

    def compute_row_parameters(self, point: Array) -> Values:
        groups = self.dataset.compute_group_indices()
        return self.parametrization.compute_row_parameters(
            self.reference_values[:, groups], self.compute_row_steps(point, groups), self.dataset.offset_columns
        )

    def compute_row_steps(self, point: Array, groups: Array) -> Numeric:
        designs = self.dataset.designs
        return [
            compute_row_predictors(designs[name], point[span], groups) if name in designs else point[span.start, groups]
            for name, span, _ in self.coordinate_blocks
        ]

    def get_observation_designs(self, batch: ObservationBatch, group_rows: Array) -> Designs:
        """Return the designs of `group_rows` in the shape of `batch`."""
        designs = self._design_cache.get(id(batch))
        if designs is None:
            designs = reshape_designs([self.dataset.designs.get(name) for name, _, _ in self.coordinate_blocks], batch)
            if batch.shape[-1] <= 8 * BLOCK_SIZE and any(batch is own for own in self.dataset.observation_batches):
                self._design_cache[id(batch)] = designs
        return [d if d is None or d.ndim == 2 else d.take(group_rows, axis=0) for d in designs]

    def compute_observation_steps(self, batch: ObservationBatch, point: Array, group_rows: Array) -> Numeric:
        return compute_linear_predictors(self.coordinate_blocks, self.get_observation_designs(batch, group_rows), point)

    def compute_observation_scores(
        self, batch: ObservationBatch, group_rows: Array, step_scores: list[Numeric]
    ) -> list[Numeric]:
        scores: list[Numeric] = [None] * len(self.names)
        for (_, span, _), design, score in zip(
            self.coordinate_blocks,
            self.get_observation_designs(batch, group_rows),
            step_scores,
            strict=True,
        ):
            if design is None:
                scores[span] = [score]
            else:
                scores[span] = score * (design[:, None] if design.ndim == 2 else design.swapaxes(0, 1))
        return scores

    def compile_target(self, expr: Expr, at: Mapping[str, Any] | None = None) -> Target:
        if at is None and isinstance(expr, Symbol) and expr.name in self._coefficient_indices:
            form, constant = self._build_linear_form({expr: 1.0})
            return Target(_COEFFICIENT, ("@constant",), constant[None], ("@form",), form[None], is_increasing=True)
        parametrization, forms = self.parametrization, {}
        constants = dict(zip(parametrization.reference_symbols, self.reference_values, strict=True))
        is_parameter = isinstance(expr, Symbol) and expr.name in self.names
        values: dict[str, Expr] = {}
        for name, value in parametrization.working_expressions.items():
            if name in expr.free_names and name not in self.names:
                values[name] = value
            if format_row_parameter(name) in expr.free_names:
                values[format_row_parameter(name)] = value
        row_symbols = frozenset().union(*(value.free_names for value in values.values()))
        needed = [name for name in self.encoders if f"@step {name}" in row_symbols]
        new_rows = self.design.encode_point(at, needed, OFFSET in row_symbols)
        for name, offset in new_rows.offsets.items():
            if name in row_symbols:
                constants[name] = np.full(self.reference_values.shape[1], offset[0])
        for name, span, _ in self.coordinate_blocks:
            forms[f"@step {name}"] = form = np.zeros(len(self.names))
            form[span] = new_rows.designs[name][:, 0] if name in needed else 1.0
            if name not in self.encoders:
                values[name] = parametrization.parameter_expressions[name]
        expr = self._rewrite_in_linear_forms(expr, forms, constants)
        expr = substitute_symbols(expr, values)
        used = tuple(name for name in forms if name in expr.free_names)
        matrix = np.array([forms[name] for name in used]).reshape(len(used), len(self.names))
        return Target(expr, tuple(constants), np.array(list(constants.values())), used, matrix, is_parameter)

    def _rewrite_in_linear_forms(self, expr: Expr, forms: dict[str, Array], constants: dict[str, Array]) -> Expr:
        """Replace each coefficient, or sum of them, by a new entry of `constants` plus a new entry of `forms`."""

        def rewrite_node(node: Expr, children: list[Expr]) -> Expr:
            terms = get_terms(node) if isinstance(node, Sum | Symbol) else ()
            pairs = {
                term: k for term, k in terms if isinstance(term, Symbol) and term.name in self._coefficient_indices
            }
            if len(pairs) < 2 and node not in pairs:
                return node.replace_children(children)
            index = len(forms)
            forms[f"@form {index}"], constants[f"@constant {index}"] = self._build_linear_form(pairs)
            rest = build_sum((child, k) for child, (term, k) in zip(children, terms, strict=False) if term not in pairs)
            return make_symbol(f"@constant {index}") + make_symbol(f"@form {index}") + rest

        return transform_graph(expr, rewrite_node)

    @lazy_property
    def _coefficient_indices(self) -> dict[str, tuple[CoordinateBlock, int]]:
        """Each coefficient's block, and its index there."""
        blocks = (block for block in self.coordinate_blocks if block.parameter in self.encoders)
        return {name: (block, row) for block in blocks for row, name in enumerate(self.names[block.span])}

    def _build_linear_form(self, multipliers: Mapping[Symbol, float]) -> tuple[Array, Array]:
        """Return a weighted sum of coefficients as a linear form in the coordinates, and a constant in each group."""
        form, constant = np.zeros(len(self.names)), np.zeros(self.reference_values.shape[1])
        for coefficient, k in multipliers.items():
            (parameter, span, _), row = self._coefficient_indices[coefficient.name]
            form[span] += k * self.encoders[parameter].coefficient_transform[row]
            constant += k * self._compute_reference_coefficients(parameter)[row]
        return form, constant

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_design_cache": {}}
