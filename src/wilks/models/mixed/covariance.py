"""The covariance matrices of the effects, in the two coordinate systems that they need.

The integrators and the search use the entries of the triangular root L, in which an sd of 0 or a correlation of ±1 is
an ordinary point. Inference uses log sds and the inverse tanh of partial correlations, in which each parameter is
monotone, and a boundary is at infinity as it is in every other model.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wilks.errors import DataError
from wilks.models.mixed.factors import GroupingFactor
from wilks.numerics.arrays import Array, lazy_property
from wilks.optimize.objective import ObjectiveEvaluation, stack_outputs
from wilks.symbolic.calculus import build_derivatives
from wilks.symbolic.emit import compile_expressions
from wilks.symbolic.functions import exp, expit
from wilks.symbolic.graph import ONE, ZERO, Expr, make_symbol, sum_expressions
from wilks.symbolic.kernels import Kernel, Names

_BOUNDARY_TOLERANCE = 1e-4
"""An entry of L below this multiple of its sampling error in one level changes the likelihood by under 1e-8 there."""
_BOUNDARY_VALUE = 1e-7
"""The multiple that represents 0: the likelihood has reached its limit, to rounding."""

_Entries = tuple[tuple[int, int], ...]


class _Formulas(NamedTuple):
    """The root's entries and the parameters, as expressions in reference values and steps."""

    references: Names
    steps: Names
    root: tuple[Expr, ...]
    parameters: tuple[Expr, ...]


@lru_cache(maxsize=64)
def _build_formulas(patterns: tuple[_Entries, ...]) -> _Formulas:
    """Return the formulas of factors whose roots have these patterns of free entries."""
    references, steps, roots, parameters = [], [], [], []
    for index, entries in enumerate(patterns):
        references += [f"@origin effect {index} {row} {column}" for row, column in entries]
        steps += [f"@step effect {index} {row} {column}" for row, column in entries]
        own_references, own_steps = (
            dict(zip(entries, map(make_symbol, names[-len(entries) :]), strict=True)) for names in (references, steps)
        )
        unit_root: dict[tuple[int, int], Expr] = {}
        remainders: dict[int, Expr] = {}
        for row, column in sorted(entries):
            step, remainder = own_steps[row, column], remainders.get(row, ONE)
            unit_root[row, column] = remainder if row == column else remainder * (2 * expit(2 * step) - 1)
            remainders[row] = remainder * 2 * (expit(2 * step) * expit(-2 * step)) ** 0.5
        sds = {row: own_references[row, row] * exp(own_steps[row, row]) for row, _ in entries}
        roots += [sds[row] * unit_root[row, column] for row, column in entries]
        for row, column in entries:
            products = (unit_root[row, k] * unit_root[column, k] for k in range(column + 1) if (row, k) in unit_root)
            parameters.append(sds[row] if row == column else sum_expressions(products))
    return _Formulas(tuple(references), tuple(steps), tuple(roots), tuple(parameters))


@lru_cache(maxsize=64)
def _compile_kernel(formulas: _Formulas, expressions: tuple[Expr, ...], order: int) -> Kernel:
    outputs = tuple(output for expr in expressions for output in build_derivatives(expr, formulas.steps, order))
    return compile_expressions(outputs, formulas.references, formulas.steps)


class EffectCovariance:
    """The parameters of all factors. A reference value is the sd at a step of 0; a correlation's is unused."""

    def __init__(self, factors: Sequence[GroupingFactor]) -> None:
        self.factors = tuple(factors)
        self.names = tuple(name for factor in factors for name in factor.parameter_names)
        self.is_sd = np.array([row == column for factor in factors for row, column in factor.entries])
        stops = np.cumsum([len(factor.entries) for factor in factors]).tolist()
        self.spans = tuple(map(slice, [0, *stops], stops))
        """The coordinates of each factor."""
        self.whitening = np.zeros((len(self.names), len(self.names)))
        """Maps the entries of the roots for the original covariates to those for the whitened covariates."""
        for factor, span in zip(factors, self.spans, strict=True):
            rows, columns = factor.entry_indices
            self.whitening[span, span] = factor.whitening[rows[:, None], rows] * (columns[:, None] == columns)

    @property
    def formulas(self) -> _Formulas:
        return _build_formulas(tuple(factor.entries for factor in self.factors))

    def _evaluate(self, expressions: tuple[Expr, ...], references: Array, steps: Array, order: int) -> Array:
        """Return (expressions, value and packed derivatives, problems)."""
        count, kernel = steps.shape[1], _compile_kernel(self.formulas, expressions, order)
        outputs = kernel(references.flat, steps.flat) if count == 1 else kernel(references, steps)
        return stack_outputs(outputs, count).reshape(len(expressions), len(outputs) // len(expressions), count)

    def compute_parameters(self, references: Array, steps: Array) -> tuple[Array, Array]:
        """Return the sds and correlations, and their Jacobian."""
        packed = self._evaluate(self.formulas.parameters, references, steps, 1)
        return packed[:, 0], packed[:, 1:]

    def compute_root_entries(self, references: Array, steps: Array, order: int) -> Array:
        """Return the entries of the whitened roots with their packed derivatives: (entries, outputs, problems)."""
        packed = self._evaluate(self.formulas.root, references, steps, order)
        return (self.whitening @ packed.reshape(len(packed), -1)).reshape(packed.shape)

    def build_roots(self, entries: Array) -> list[Array]:
        """Return each factor's root, (problems, effects, effects), from the entries of all."""
        return [factor.build_root(entries[span]) for factor, span in zip(self.factors, self.spans, strict=True)]

    def build_target_expressions(self) -> dict[str, Expr]:
        """Return each parameter as an expression in reference values and steps."""
        return dict(zip(self.names, self.formulas.parameters, strict=True))

    def compute_steps(self, references: Array, entries: Array) -> Array:
        """Return the steps at which the roots for the original covariates have these `entries`."""
        steps = []
        for factor, span, root in zip(self.factors, self.spans, self.build_roots(entries), strict=True):
            norms = np.sqrt(np.cumsum(root[..., ::-1] ** 2, -1))[..., ::-1]
            steps += [
                np.log(norms[:, row, 0] / reference)
                if row == column
                else np.arcsinh(root[:, row, column] / norms[:, row, column + 1])
                for (row, column), reference in zip(factor.entries, references[span], strict=True)
            ]
        return np.array(steps)

    def compute_coordinates(self, references: Array, values: Array) -> Array:
        """Return the steps at which the parameters have these `values`, which may be on their boundaries."""
        entries = []
        for factor, span in zip(self.factors, self.spans, strict=True):
            correlation = factor.build_root(np.where(self.is_sd[span, None], 1 + _BOUNDARY_VALUE**2, values[span]))
            try:
                unit_entries = np.linalg.cholesky(np.nan_to_num(correlation)).transpose(1, 2, 0)[factor.entry_indices]
            except np.linalg.LinAlgError:
                raise DataError(f"The correlations of {factor.name} do not form a correlation matrix.") from None
            entries.append(
                unit_entries * np.maximum(values, _BOUNDARY_VALUE * references)[span][factor.entry_indices[0]]
            )
        return self.compute_steps(references, np.concatenate(entries))

    @lazy_property
    def loadings(self) -> list[list[Expr]]:
        """Each predictor's derivatives in the standardized effects, in the steps and the `covariate_symbols`."""
        loadings: list[list[Expr]] = [[] for _ in self.factors[0].predictor_names]
        for factor, span in zip(self.factors, self.spans, strict=True):
            symbols = [make_symbol(name) for name in factor.covariate_symbols]
            z = [sum_expressions(k * s for k, s in zip(ks, symbols, strict=True)) for ks in factor.whitening.T.tolist()]
            for own in loadings:
                own += [ZERO] * factor.dimension
            for (row, column), entry in zip(factor.entries, self.formulas.root[span], strict=True):
                loadings[factor.predictor_indices[row]][column - factor.dimension] += z[row] * entry
        return loadings

    def locate_boundaries(self, whitened_entries: Array, scales: Array) -> BoundaryLocation:
        """Convert a maximum in the whitened entries, whose sampling errors in one level are `scales`, to steps."""
        scales = scales / np.abs(self.whitening.diagonal())[:, None]
        entries = np.linalg.solve(self.whitening, whitened_entries)
        is_zero = np.abs(entries) < _BOUNDARY_TOLERANCE * scales
        signs, is_undetermined, column_signs = np.zeros(entries.shape, np.int8), np.zeros_like(is_zero), []
        for factor, span in zip(self.factors, self.spans, strict=True):
            columns, own, own_is_zero = factor.entry_indices[1], entries[span], is_zero[span]
            column_signs.append(np.where(own[columns] < 0, -1.0, 1.0))
            own *= column_signs[-1]
            # Whether each row of the root is 0 from each column on.
            is_exhausted = np.cumsum(factor.build_root(~own_is_zero)[..., ::-1], -1)[..., ::-1] == 0
            for index, (row, column) in enumerate(factor.entries):
                if row == column:
                    signs[span][index] = -1 * is_exhausted[:, row, 0]
                else:
                    is_undetermined[span][index] = is_unused = is_exhausted[:, row, column] | own_is_zero[column]
                    signs[span][index] = np.sign(own[index]) * (is_exhausted[:, row, column + 1] & ~is_unused)
        entries = np.where(is_zero & self.is_sd[:, None], _BOUNDARY_VALUE * scales, entries * ~is_undetermined)
        references = np.where(self.is_sd[:, None], scales, 1.0)
        steps = self.compute_steps(references, entries)
        shifts = np.maximum(steps, 0.0) * self.is_sd[:, None]
        return BoundaryLocation(
            references * np.exp(shifts), steps - shifts, signs, is_undetermined, np.concatenate(column_signs)
        )

    def compute_log_density(self, steps: Array) -> Array:
        """Return the log-density of the steps, if each block's covariance matrix S has the density det(S)**-size."""
        log_density = np.zeros(steps.shape[1])
        for factor, span in zip(self.factors, self.spans, strict=True):
            for (row, column), step in zip(factor.entries, steps[span], strict=True):
                block = next(block for block in factor.blocks if row in block)
                if row == column:
                    log_density += (1 - len(block)) * step
                else:
                    log_cosh = np.logaddexp(step, -step) - math.log(2)
                    log_density += (len(block) + column - block.start) * log_cosh
        return log_density


class BoundaryLocation(NamedTuple):
    """A point in the coordinates of inference. Each array has the shape (parameters, groups)."""

    references: Array
    steps: Array
    signs: Array
    """The direction of each step that is at a boundary, otherwise 0."""
    is_undetermined: Array
    """The correlations that have no effect, because of another parameter's boundary."""
    entry_signs: Array
    """-1 for the entries whose column was negated, to give the root a positive diagonal."""


def apply_chain_rule(evaluation: ObjectiveEvaluation, entries: Array) -> ObjectiveEvaluation:
    """Change the last coordinates of `evaluation`, given each as a packed function of as many new coordinates."""
    size, count = len(entries), entries.shape[-1]
    span, jacobian = slice(len(evaluation.score) - size, None), entries[:, 1 : 1 + size]
    score, information = evaluation.score.copy(), evaluation.information.copy()
    information[span] = np.einsum("aib,ajb->ijb", jacobian, information[span])
    information[:, span] = np.einsum("iab,ajb->ijb", information[:, span], jacobian)
    if entries.shape[1] > 1 + size:
        information[span, span] += (entries[:, 1 + size :] * score[span, None]).sum(0).reshape(size, size, count)
    score[span] = (jacobian * score[span, None]).sum(0)
    return ObjectiveEvaluation.from_components(evaluation.value, score, information)
