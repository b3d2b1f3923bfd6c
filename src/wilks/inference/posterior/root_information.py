"""The log-density of Jeffreys' prior: half the log-determinant of the Fisher information."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from wilks.data.dataset import Dataset
from wilks.families.family import Family
from wilks.inference.posterior.parameter_roles import generate_interior_values
from wilks.models.capabilities import SupportsRows
from wilks.models.evaluation_cost import count_operations, select_distinct_rows
from wilks.models.expectation import compute_expected_information
from wilks.models.independent.likelihood import Likelihood
from wilks.models.parametrization import Parametrization
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import invert_positive_definite
from wilks.optimize.objective import ObjectiveEvaluation, stack_outputs
from wilks.symbolic.calculus import build_derivatives, substitute_symbols
from wilks.symbolic.cost import count_value_operations
from wilks.symbolic.emit import compile_expressions
from wilks.symbolic.separate import separate_variables

_KNOT_COUNTS = {1: 57, 2: 19, 3: 13}
"""By dimension, the number of spline knots on each axis of a prior that needs numerical integration."""
_MAX_KNOT = 7.0
"""Beyond this on a link scale the spline is extrapolated linearly: the integrals become slow and inaccurate."""
_SLOPE_DECIMALS = 6
"""Slopes of the log-prior that agree to this many decimals are equal but for quadrature error."""
_RANK_TOLERANCE = 1e-9
"""Relative singular values of the scores below this are rounding error."""
_CANONICAL_TOLERANCE = 1e-4
"""Observed and expected information that agree to this differ only by the error of the coarse quadrature."""
_NODES_PER_ROW = 20
"""The usual size of the coarse quadrature."""
_ROWS_PER_BATCH = 20_000
"""Bounds the memory of the quadrature nodes of all rows."""


class FamilyRootInformation:
    """Half the log-determinant of a family's information, as a function of its free parameters on their link scales."""

    def __init__(self, family: Family) -> None:
        self.space = space = Parametrization(family, family.fixed_parameters, family)
        self.values, self.x = generate_interior_values(family)
        typical_values = family.typical_values
        typical_values.update(family.fixed_parameters)
        self.reference_values = np.array(space.compute_reference_values(typical_values), dtype=float)
        self.has_closed_form = self._is_full_exponential_family()
        # The function is linear in most coordinates, such as the logarithm of a scale.
        size, step = len(space.step_symbols), 0.4
        points = np.eye(size)[:, :, None, None] * np.array([-step, 0.0, step]) + np.array([0.3, 1.1])[:, None]
        values = self._evaluate_directly(points.reshape(size, -1), fine=True).reshape(size, 2, 3)
        slopes = np.diff(values).reshape(size, 4) / step
        self.is_nonlinear = ~(np.ptp(slopes, axis=1) < 10.0**-_SLOPE_DECIMALS)
        self.slopes = np.where(self.is_nonlinear, 0.0, np.round(slopes.mean(1), _SLOPE_DECIMALS))
        self.has_link = space.max_step[self.is_nonlinear] < np.inf

    def __call__(self, point: Array) -> Array:
        result: Array = self.slopes @ point
        if not len(nonlinear := point[self.is_nonlinear]):
            return result
        if (spline := self._spline) is None:
            return result + self._evaluate_nonlinear_term(nonlinear)
        abscissas = np.where(self.has_link, nonlinear, np.arcsinh(nonlinear)).T
        clipped = np.clip(np.nan_to_num(abscissas), *np.array([knots[[0, -1]] for knots in spline.grid]).T)
        result += spline(clipped)
        for excess, order in zip((abscissas - clipped).T, np.eye(len(nonlinear), dtype=int), strict=True):
            if len(outside := np.flatnonzero(excess)):
                result[outside] += spline(clipped[outside], nu=order) * excess[outside]
        return result

    def _evaluate_nonlinear_term(self, nonlinear: Array) -> Array:
        point = np.zeros((len(self.slopes), nonlinear.shape[1]))
        point[self.is_nonlinear] = nonlinear
        return self._evaluate_directly(point, fine=len(nonlinear) == 1)

    @cached_property
    def _spline(self) -> Any:
        """A spline in the nonlinear coordinates, over the largest box in which the information is finite."""
        from scipy.interpolate import RegularGridInterpolator

        if self.has_closed_form or (size := len(self.has_link)) not in _KNOT_COUNTS:
            return None
        knots = [np.linspace(-_MAX_KNOT, _MAX_KNOT, _KNOT_COUNTS[size])] * size
        abscissas = np.array(np.meshgrid(*knots, indexing="ij"))
        points = np.where(self.has_link, abscissas.reshape(size, -1), np.sinh(abscissas.reshape(size, -1)))
        values = self._evaluate_nonlinear_term(points).reshape(abscissas.shape[1:])
        while (is_invalid := ~np.isfinite(values)).any():
            faces = ((is_invalid.take(index, axis).mean(), axis, index) for axis in range(size) for index in (0, -1))
            fraction, axis, index = max(faces)
            if not fraction or len(knots[axis]) <= _KNOT_COUNTS[size] // 2 + 1:
                return None
            values, knots[axis] = np.delete(values, index, axis), np.delete(knots[axis], index)
        return RegularGridInterpolator(knots, values, method="cubic")

    def _evaluate_observations(self, point: Array, count: int) -> list[ObjectiveEvaluation]:
        """Return the log-density and its derivatives at each of the first `count` values of `x`."""
        space = self.space
        constants = {name: self.values[name] for name in space.family.columns[1:]}
        derivatives = build_derivatives(substitute_symbols(space.get_loglik_term(0)[0], constants), space.step_symbols)
        kernel = compile_expressions(tuple(derivatives), ("x",), space.reference_symbols, space.step_symbols)
        outputs = (kernel([x], self.reference_values, point) for x in self.x[:count])
        return [ObjectiveEvaluation(stack_outputs(output, point.shape[1]), len(point)) for output in outputs]

    def _is_full_exponential_family(self) -> bool:
        """Return whether the scores at several points, as functions of x, span one dimension for each parameter."""
        space, size = self.space, len(self.space.step_symbols)
        if size + 2 > len(self.x) or separate_variables(*space.get_loglik_term(0), space.step_symbols) is None:
            return False
        first, *others = self._evaluate_observations(np.array([[0.3, 1.1, -0.6]] * size), len(self.x))
        changes = np.array([(other.score - first.score).ravel() for other in others])
        return bool(np.isfinite(changes).all() and np.linalg.matrix_rank(changes, rtol=_RANK_TOLERANCE) == size)

    def _evaluate_directly(self, point: Array, fine: bool) -> Array:
        """Return the function at each column of `point`, in closed form or by `fine` or coarse quadrature."""
        space, (size, count) = self.space, point.shape
        if self.has_closed_form:
            # Score and information are linear in the sufficient statistic, so the affine combination of observations
            # whose score is 0 has the expected information.
            first, *others = self._evaluate_observations(point, size + 1)
            changes = np.array([other.score - first.score for other in others]).transpose(2, 1, 0)
            changes[~(np.abs(np.linalg.det(changes)) > 0)] = np.nan
            weights = np.linalg.solve(changes, -first.score.T[..., None])[..., 0].T
            terms = (w * (other.information - first.information) for w, other in zip(weights, others, strict=True))
            information = first.information + sum(terms)
        else:
            reference_values = space.compute_reference_values(
                space.compute_parameter_values(self.reference_values, point)
            )
            columns = {name: np.full(count, self.values.get(name, 0.0)) for name in space.family.columns}
            dataset = Dataset(columns, np.ones(count, dtype=np.intp))
            model = Likelihood(space, dataset, stack_outputs(reference_values, count))
            information = compute_expected_information(model, np.zeros_like(point), fine)
        return 0.5 * invert_positive_definite(information)[1]


class DesignRootInformation:
    """Half the log-determinant of the information of all of a model's rows, in its coordinates but `flat_indices`."""

    def __init__(self, model: SupportsRows, flat_indices: Collection[int] = ()) -> None:
        size, groups = len(model.max_step), np.flatnonzero(model.dataset.group_sizes)[:1]
        self._distinct_model = select_distinct_rows(model, ignore_response=True)
        self.model, self.indices = model, np.setdiff1d(np.arange(size), list(flat_indices))
        point = np.linspace(0.2, 0.4, size)[:, None]
        observed, expected = model(point, groups).information, self._compute_expected_information(point, groups)
        self.is_canonical = bool(np.abs(observed - expected).max() < _CANONICAL_TOLERANCE * np.abs(observed).max())
        """Whether the observed information, which costs far less, equals the expected."""

    def _compute_expected_information(self, point: Array, groups: Array) -> Array:
        model = self._distinct_model
        size = max(1, _ROWS_PER_BATCH // int(model.dataset.group_sizes.max()))
        batches = (slice(start, start + size) for start in range(0, len(groups), size))
        blocks = [compute_expected_information(model.select_groups(groups[b]), point[:, b], False) for b in batches]
        return np.concatenate(blocks, axis=-1)

    def count_operations(self) -> float:
        """Return the multiplications in the quadratures for one point of the largest group; 0 if there are none."""
        model = self._distinct_model
        if self.is_canonical or not model.has_scalar_rows:
            return 0.0
        family, row_count = model.parametrization.family, int(model.dataset.group_sizes.max())
        quantile_cost = 0.0 if family.discrete else count_value_operations(family.get_formula("quantile"))
        return float(_NODES_PER_ROW * (count_operations(model, 1).max() + row_count * quantile_cost))

    def __call__(self, point: Array, groups: Array, information: Array | None = None) -> Array:
        if not self.is_canonical:
            information = self._compute_expected_information(point, groups)
        elif information is None:
            information = self.model(point, groups).information
        return 0.5 * invert_positive_definite(information[np.ix_(self.indices, self.indices)])[1]
