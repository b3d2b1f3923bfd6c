"""`ConnectedRows`: the mode of the effects that some rows share, and the score of Laplace's approximation there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wilks.data.labels import factorize
from wilks.models.effects_solution import FactorRows
from wilks.models.mixed.covariance import EffectCovariance
from wilks.models.mixed.elimination import EffectPattern, EffectPrecision
from wilks.models.mixed.integrator import LevelPosterior, sum_by_index
from wilks.models.mixed.rows import ConditionalRows
from wilks.numerics.arrays import Array
from wilks.numerics.tolerances import LOGLIK_ROUNDING
from wilks.optimize.structured_newton import NewtonSettings, NewtonStep, maximize_structured_objective

_MODE_SETTINGS = NewtonSettings(
    tolerance=1e-20,
    stalled_decrement=1e-12,
    max_iterations=200,
    max_trials=200,
    backtrack_factor=0.25,
    max_relative_decrease=LOGLIK_ROUNDING,
)
"""The decrements are for each effect. The error of a mode enters the log-determinant at first order."""


class _Evaluation(NamedTuple):
    """The standardized effects, and the last four fields of a `Mode` there."""

    point: Array
    value: float
    scores: Array
    cross_information: Array
    curvature_gradients: Array


class Mode(NamedTuple):
    """The conditional mode of the standardized effects, and the rows' derivatives there."""

    effects: Array
    precision: EffectPrecision
    value: float
    """The log posterior density."""
    scores: Array
    """(steps, rows)."""
    cross_information: Array
    """(predictors, steps, rows)."""
    curvature_gradients: Array
    """(predictors, predictors, steps, rows): the gradient of the information in the predictors."""


class ConnectedRows:
    """The rows at `indices` of one group, which share no effect with its other rows."""

    difference_step = 2e-6
    """In the integrator's `units`: the truncation and rounding errors of the information are then near 1e-5."""

    def __init__(
        self,
        rows: ConditionalRows,
        covariance: EffectCovariance,
        effect_designs: Sequence[Array],
        group: int,
        indices: Array,
    ) -> None:
        self.rows, self.covariance, self.predictors = rows, covariance, list(rows.effect_indices)
        self.kernel, self.references = rows.compile_effect_derivatives(), rows.model.reference_values[:, group]
        self.columns = [column[indices] for column in rows.columns]
        self.designs = [design.take(indices, axis=1) for design in rows.designs]
        self.weights = 1.0 if rows.weights is None else rows.weights[indices]
        self.effect_designs = [design.take(indices, axis=1) for design in effect_designs]
        self.levels = [factorize(factor.get_codes(rows.dataset)[indices], factor.name) for factor in covariance.factors]
        dimensions = [factor.dimension for factor in covariance.factors]
        sizes = [len(each.levels) * q for each, q in zip(self.levels, dimensions, strict=True)]
        self.order = np.argsort(np.negative(sizes)).tolist()
        stops = np.cumsum([dimensions[index] for index in self.order]).tolist()
        self.slots = {i: slice(stop - dimensions[i], stop) for i, stop in zip(self.order, stops, strict=True)}
        self.pattern = EffectPattern([self.levels[i].codes for i in self.order], [dimensions[i] for i in self.order])

    def _sum_effects(self, loadings: Array, effects: Array) -> Array:
        """Return the shift of each predictor in each row."""
        shifts: Array = np.einsum("pir,ir->pr", loadings, effects.take(self.pattern.indices))
        return shifts

    def _project_rows(self, loadings: Array, values: Array) -> Array:
        """Apply the transpose of `_sum_effects` to `values`, (predictors, rows)."""
        return self.pattern.project_rows(np.einsum("pir,pr->ir", loadings, values))

    def _compute_loadings(self, point: Array) -> Array:
        """Return the derivatives of the rows' predictors in their standardized effects: (predictors, slots, rows)."""
        roots, factors = self.covariance.build_roots(point[self.rows.size :, None]), self.covariance.factors
        return np.hstack([factors[i].compute_loadings(roots[i][0], self.effect_designs[i]) for i in self.order])

    def _compute_fixed_steps(self, point: Array) -> list[Array]:
        """Return the rows' steps for effects of 0."""
        return [
            point[span] @ design if has_design else point[span.start]
            for span, design, has_design in zip(self.rows.spans, self.designs, self.rows.has_design, strict=True)
        ]

    def find_mode(self, point: Array, nearby: Mode | None = None) -> Mode:
        """Maximize the posterior density by Newton's method, from any `nearby` mode. The value is NaN if that fails."""
        pattern, predictors, count = self.pattern, self.predictors, len(self.predictors)
        loadings, fixed_steps = self._compute_loadings(point), self._compute_fixed_steps(point)

        def evaluate_effects(effects: Array) -> _Evaluation:
            steps = list(fixed_steps)
            for index, shift in zip(predictors, self._sum_effects(loadings, effects), strict=True):
                steps[index] = steps[index] + shift
            values, *outputs = self.kernel(self.columns, self.references, steps)
            derivatives: Array = np.empty((len(outputs), loadings.shape[2]))
            for row, output in zip(derivatives, outputs, strict=True):
                np.multiply(output, self.weights, out=row)
            derivatives = derivatives.reshape(-1, len(steps), loadings.shape[2])
            gradients = derivatives[1 + count :].reshape(count, count, len(steps), -1)
            value = np.sum(values * self.weights) - 0.5 * effects @ effects
            return _Evaluation(effects, value, derivatives[0], derivatives[1 : 1 + count], gradients)

        def compute_gradient(evaluation: _Evaluation) -> Array:
            return self._project_rows(loadings, evaluation.scores[predictors]) - evaluation.point

        def compute_step(evaluation: _Evaluation) -> NewtonStep[_Evaluation, EffectPrecision]:
            curvatures, gradient = evaluation.cross_information[:, predictors], compute_gradient(evaluation)
            search_precision = precision = EffectPrecision(
                pattern, loadings, np.einsum("pqr,qir->pir", curvatures, loadings)
            )
            if np.isnan(precision.log_determinant):
                search_precision = EffectPrecision(
                    pattern, loadings, np.abs(curvatures.diagonal().T[:, None]) * loadings
                )
            step = search_precision.solve(gradient)
            return NewtonStep(evaluation, precision, step, float(step @ gradient) / pattern.size)

        start = evaluate_effects(np.zeros(pattern.size) if nearby is None else nearby.effects)
        if not self.rows.is_quadratic:
            if nearby is not None:  # Its factorization serves for the first step.
                start = evaluate_effects(start.point + nearby.precision.solve(compute_gradient(start)))
            if result := maximize_structured_objective(evaluate_effects, compute_step, start, _MODE_SETTINGS):
                return Mode(result.evaluation.point, result.information, *result.evaluation[1:])
        first = compute_step(start)
        is_exact = self.rows.is_quadratic and np.isfinite(first.decrement)
        last = evaluate_effects(start.point + first.step) if is_exact else start._replace(value=np.nan)
        return Mode(last.point, first.information, *last[1:])

    def _project_design(self, mode: Mode, design: Array) -> tuple[Array, Array]:
        """Return the effects that best predict each column of `design`, (columns, rows), and what they leave."""
        precision = mode.precision
        effects = precision.solve(np.array([self._project_rows(precision.weighted, row[None]) for row in design]).T).T
        return effects, design - np.concatenate([self._sum_effects(precision.loadings, each) for each in effects])

    def _compute_marginal_products(self, mode: Mode, design: Array) -> Array:
        """Return X' V⁻¹ X for normal rows, where X' is `design`."""
        precisions = mode.cross_information[0, self.rows.effect_index]
        products: Array = (self._project_design(mode, design)[1] * precisions) @ design.T
        return products

    def compute_coefficient_information(self, mode: Mode) -> Array:
        """Return the information in the coefficients of the mean of normal rows."""
        return self._compute_marginal_products(mode, self.designs[self.rows.effect_index])

    def compute_average_information(self, mode: Mode, size: int) -> Array:
        """Return the average of the observed and the expected information of normal rows, which needs no trace."""
        (cross_information,), index = mode.cross_information, self.rows.effect_index
        # The working variate of a variance parameter is (the derivative of V) V⁻¹ (the residuals) / sqrt(2).
        variates = np.empty((size, mode.scores.shape[1]))
        for span, design, cross in zip(self.rows.spans, self.designs, cross_information, strict=True):
            variates[span] = design * np.nan_to_num(cross / cross_information[index])
        for i, (factor, span) in enumerate(zip(self.covariance.factors, self.covariance.spans, strict=True)):
            (rows, columns), codes, design = factor.entry_indices, self.levels[i].codes, self.effect_designs[i]
            sums = sum_by_index(codes, design * mode.scores[index], len(self.levels[i].levels))[:, codes]
            effects = mode.effects[self.pattern.indices[self.slots[i]]]
            loadings = mode.precision.loadings[0, self.slots[i]]
            variates[self.rows.size :][span] = design[rows] * effects[columns] + loadings[columns] * sums[rows]
        weights = np.full((size, 1), 0.5**0.5)
        weights[self.rows.spans[index]] = 1.0
        return self._compute_marginal_products(mode, weights * variates)

    def compute_score(self, mode: Mode, size: int, coefficient_covariance: Array | None) -> Array:
        """Return the score; with `coefficient_covariance`, that of REML, which treats the coefficients as effects."""
        indices, precision, predictors = self.pattern.indices, mode.precision, self.predictors
        # The posterior covariance of each row's predictors with its slots' effects, and with each other.
        slot_covariances = np.einsum("ijr,pjr->pir", precision.compute_row_covariances(), precision.loadings)
        variances = np.einsum("pir,qir->pqr", slot_covariances, precision.loadings)
        if coefficient_covariance is not None:
            effects, residuals = self._project_design(mode, self.designs[self.rows.effect_index])
            for own, residual, solved in zip(effects, residuals, coefficient_covariance @ residuals, strict=True):
                slot_covariances -= own[indices] * solved
                variances += residual * solved
        row_scores = -0.5 * np.einsum("pqr,pqsr->sr", variances, mode.curvature_gradients)
        slot_scores = -np.einsum("pqr,qir->pir", mode.cross_information[:, predictors], slot_covariances)
        if not self.rows.is_quadratic:
            # The log-determinant depends on the parameters through the mode too, which `adjoint` accounts for.
            adjoint = precision.solve(self._project_rows(precision.loadings, row_scores[predictors]))
            row_scores -= np.einsum(
                "pr,psr->sr", self._sum_effects(precision.loadings, adjoint), mode.cross_information
            )
            slot_scores += mode.scores[predictors, None] * adjoint[indices]
        row_scores += mode.scores
        slot_scores += row_scores[predictors, None] * mode.effects[indices]
        score = np.empty(size)
        for span, design, row_score in zip(self.rows.spans, self.designs, row_scores, strict=True):
            score[span] = design @ row_score
        for i, (factor, span) in enumerate(zip(self.covariance.factors, self.covariance.spans, strict=True)):
            (rows, columns), products = factor.entry_indices, self.effect_designs[i] @ slot_scores[:, self.slots[i]].mT
            score[self.rows.size :][span] = products[factor.predictor_indices[rows], rows, columns]
        return score

    def compute_joint_variances(self, mode: Mode, new_rows: Sequence[FactorRows]) -> Array:
        """Return the variances for new rows, which are appended with no curvature so that they add no information."""
        codes, loadings = [], []
        for index in self.order:
            levels, (new_codes, design) = self.levels[index].levels, new_rows[index]
            positions = np.minimum(np.searchsorted(levels, new_codes), len(levels) - 1)
            codes.append(np.concatenate([self.levels[index].codes, positions]))
            loadings.append(design * (levels[positions] == new_codes))
        pattern, new_loadings = EffectPattern(codes, [len(each) for each in loadings]), np.vstack(loadings)
        padding = (0, 0), (0, 0), (0, count := new_loadings.shape[1])
        precision = EffectPrecision(
            pattern, *(np.pad(a, padding) for a in (mode.precision.loadings, mode.precision.weighted))
        )
        return np.einsum("ir,ijr,jr->r", new_loadings, precision.compute_row_covariances()[..., -count:], new_loadings)

    def list_posteriors(self, mode: Mode, problem: int) -> Iterator[LevelPosterior]:
        """Yield each factor's posterior, which is marginal over the effects of the other factors."""
        covariances = mode.precision.compute_row_covariances() + 0 * mode.value
        for index, factor in enumerate(self.levels):
            slots, rows = self.slots[index], np.empty(len(factor.levels), dtype=np.intp)
            rows[factor.codes] = np.arange(len(factor))  # Any row of each level serves.
            modes = mode.effects[self.pattern.indices[slots, rows]].T
            yield LevelPosterior(np.full(len(rows), problem), factor.levels, modes, covariances[slots, slots, rows].T)
