"""The Levenberg-Marquardt method for the coefficients of a nonlinear formula, in a batch of groups of any family."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wilks.data.dataset import Dataset
from wilks.families.density import NonlinearPredictor
from wilks.families.family import Family
from wilks.models.loglik_terms import build_loglik_term
from wilks.models.nonlinear.formula import PREDICTOR
from wilks.numerics.arrays import BLOCK_SIZE, Array, any_true
from wilks.numerics.linalg import dot, get_diagonal, invert_positive_definite, matvec
from wilks.symbolic.calculus import differentiate, substitute_symbols
from wilks.symbolic.emit import compile_expressions
from wilks.symbolic.graph import Expr, build_sum, get_terms
from wilks.symbolic.kernels import Kernel, Names

_STEP_TOLERANCE = 1e-3
"""The squared length of a step, in standard errors, from which Newton's method converges at once."""
_RELATIVE_RESOLUTION = 1e-11
"""A step below this fraction of every coefficient is rounding error, as it is in an exact fit."""
_MIN_DAMPING, _MAX_DAMPING = 1e-14, 1e20
"""Relative to the curvature: the rounding error of its inverse, and a level at which no step can gain."""


class Strategy(NamedTuple):
    """How the steps are damped."""

    initial_damping: float
    is_relative: bool
    """Whether steps are measured relative to the coefficients, and not by their effect on the rows (Moré, 1978)."""
    max_iterations: int


@lru_cache(maxsize=128)
def _compile_row_kernel(
    term: Expr, formula: Expr, coefficients: Names, parameters: Names, has_kinks: bool
) -> tuple[Kernel, Names]:
    """Return the kernel of the term, its score and information in the formula, and the Jacobian; and its columns."""
    # Constant terms would hide the residuals of a nearly exact fit in their rounding error.
    term = build_sum((summand, k) for summand, k in get_terms(term) if PREDICTOR in summand.free_names)
    score = differentiate(term, PREDICTOR)
    # At a kink the second derivative is undefined, and the squared score estimates the information.
    information = score**2 if has_kinks else -differentiate(score, PREDICTOR)
    outputs = [substitute_symbols(e, {PREDICTOR: formula}) for e in (term, score, information)]
    outputs += [differentiate(formula, name) for name in coefficients]
    columns = tuple(sorted(frozenset().union(*(output.free_names for output in outputs)).difference(parameters)))
    return compile_expressions(tuple(outputs), columns, parameters), columns


class GaussNewtonObjective:
    """The log-likelihood in the free coefficients, with a curvature that omits the formula's second derivatives."""

    def __init__(self, family: Family, predictor: NonlinearPredictor, dataset: Dataset) -> None:
        assert family.base is not None
        parameters, self.dataset, self.batches = tuple(family.ranges), dataset, []
        coefficients = tuple(name for name in predictor.start if name in family.parameters)
        self.indices = np.array([parameters.index(name) for name in coefficients], dtype=np.intp)
        """The index of each free coefficient among the family's parameters."""
        for batch in dataset.observation_batches:
            term = build_loglik_term(family.base, batch.kind)
            term = substitute_symbols(term, {predictor.parameter: predictor.inverse_link})
            kernel, names = _compile_row_kernel(
                term, predictor.formula, coefficients, parameters, family.base.has_kinks
            )
            columns = [np.atleast_2d(batch.gather_column(dataset.columns[name])) for name in names]
            group_rows = np.full(dataset.group_count, -1)
            group_rows[batch.groups] = np.arange(len(batch.groups))
            weights = None if batch.weights is None else np.atleast_2d(batch.weights)
            self.batches.append((kernel, columns, weights, group_rows, batch.shape[-1]))

    def __call__(self, values: Array, groups: Array) -> Array:
        """Return the packed totals of value, squared score, curvature, and then the gradient and its curvature."""
        size = len(self.indices)
        totals = np.zeros((len(groups), 3 + size + size * size))
        for kernel, columns, weights, group_rows, width in self.batches:
            all_problems, count = np.flatnonzero(group_rows[groups] >= 0), max(1, BLOCK_SIZE // width)
            for start in range(0, len(all_problems), count):
                problems = all_problems[start : start + count]
                rows = group_rows[groups[problems]]
                parameters = values[:, problems[0]] if len(problems) == 1 else values[:, problems, None]
                outputs = np.empty((3 + size, len(rows), width))
                for index, output in enumerate(kernel([column.take(rows, axis=0) for column in columns], parameters)):
                    outputs[index] = output
                totals[problems] += _sum_rows(outputs, None if weights is None else weights[rows])
        return totals.T


def _sum_rows(outputs: Array, weights: Array | None) -> Array:
    """Return the packed totals, (problems, totals), of a row kernel's `outputs`."""
    score, jacobian = outputs[1].copy(), outputs[3:].swapaxes(0, 1)
    np.abs(outputs[2], out=outputs[2])  # A heavy-tailed log-density is convex in its tails.
    if weights is not None:
        outputs[:3] *= weights
    gradient, curvature = jacobian @ outputs[1, :, :, None], (jacobian * outputs[2, :, None]) @ jacobian.mT
    outputs[1] *= score
    sums = outputs[:3] @ np.ones(outputs.shape[-1])
    return np.concatenate([sums.T, gradient[..., 0], curvature.reshape(len(score), -1)], axis=1)


def search_coefficients(objective: GaussNewtonObjective, start: Array, strategy: Strategy) -> tuple[Array, Array]:
    """Return `start`, (parameters, groups), with the coefficients near a maximum, and where the search converged.

    The criterion is the undamped step, which stays long while a coefficient diverges, however little that gains.
    """
    indices, size, values = objective.indices, len(objective.indices), start.copy()
    groups, converged = np.arange(start.shape[1]), np.full(start.shape[1], not size)
    if not size:
        return values, converged
    totals, identity = objective(values, groups), np.eye(size)[..., None]
    damping, growth = np.full(len(groups), strategy.initial_damping), np.full(len(groups), 2.0)
    scales = np.zeros((size, len(groups)))
    for _ in range(strategy.max_iterations):
        gradient, curvature = totals[3 : 3 + size], totals[3 + size :].reshape(size, size, -1)
        coefficients = values[indices[:, None], groups]
        step = matvec(invert_positive_definite(curvature * (1 + _MIN_DAMPING * identity))[0], gradient)
        # The other parameters may be far from their estimates, so the dispersion comes from the rows' scores.
        is_close = dot(step, gradient) < _STEP_TOLERANCE * totals[1] / totals[2]
        converged[groups] = is_close | (np.abs(step) <= _RELATIVE_RESOLUTION * np.abs(coefficients)).all(0)
        if any_true(is_finished := converged[groups] | (damping > _MAX_DAMPING) | ~np.isfinite(totals).all(0)):
            values[indices[:, None], groups[is_close]] += step[:, is_close]
            if not len(active := np.flatnonzero(~is_finished)):
                break
            state = (groups, totals, damping, growth, scales, gradient, curvature, coefficients)
            groups, totals, damping, growth, scales, gradient, curvature, coefficients = (a[..., active] for a in state)
        diagonal = get_diagonal(curvature)
        if strategy.is_relative:
            squares = np.maximum(coefficients**2, start[indices[:, None], groups] ** 2 * _MIN_DAMPING)
            scales = np.where(squares > 0, (diagonal * squares).max(0) / squares, diagonal)
        else:
            scales = np.maximum(scales, diagonal)
        penalty = damping * np.where(scales > 0, scales, 1.0)
        step = matvec(invert_positive_definite(curvature + identity * penalty)[0], gradient)
        trial = values[:, groups]
        trial[indices] += step
        candidate = objective(trial, groups)
        gain_ratio = 2 * (candidate[0] - totals[0]) / dot(step, gradient + penalty * step)
        is_accepted = (gain_ratio > 0) & np.isfinite(candidate).all(0)
        values[:, groups[is_accepted]], totals = trial[:, is_accepted], np.where(is_accepted, candidate, totals)
        # Nielsen's (1999) update, with a faster decrease after a step that the quadratic model predicted well.
        damping = damping * np.where(is_accepted, np.maximum(0.1, 1 - (2 * gain_ratio - 1) ** 3), growth)
        damping, growth = np.maximum(damping, _MIN_DAMPING**2), np.where(is_accepted, 2.0, 2 * growth)
    return values, converged
