"""A target at many rows: its estimates, its confidence limits, and the limits of new observations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from wilks.data.dataset import OFFSET
from wilks.data.designs.specification import EncodedRows
from wilks.errors import DataError, NonRegularError, format_list
from wilks.inference import methods
from wilks.inference.composite_inference import map_limits
from wilks.inference.method_results import METHOD_NAMES
from wilks.inference.prediction.interpolation import MAX_SEARCH_ROWS, interpolate_large_groups
from wilks.inference.prediction.intervals import compute_prediction_limits
from wilks.inference.prediction.points import PredictionPoints, compute_wald_limits
from wilks.inference.prediction.rows import build_new_points, build_training_points, get_specification
from wilks.inference.request import InferenceOptions
from wilks.inference.target_composition import Composition, find_composition
from wilks.inference.targets import Quantity, compute_estimate_and_error, parse_target
from wilks.models.capabilities import SupportsCovariates
from wilks.models.solution import RowSolution, Solution, require_rows
from wilks.numerics.arrays import Array, lazy_property
from wilks.symbolic.calculus import substitute_symbols

_SEARCH_BATCH_SIZE = 32
"""Every target of a batch is solved in every group that the batch touches, so batches are kept small."""


@dataclass(frozen=True)
class PointTarget:
    """A `quantity` at `points`."""

    points: PredictionPoints
    quantity: Quantity

    def describe_conditioning(self) -> list[str]:
        """Return notes on which random effects the rows are conditional on."""
        return []

    def select_first(self, count: int) -> PointTarget:
        """Return the first `count` points."""
        return replace(self, points=self.points.select_points(slice(count)))

    @lazy_property
    def estimates(self) -> tuple[Array, Array]:
        """The value and the standard error at each point."""
        points = self.points
        if points.rows.designs or points.columns or OFFSET in points.solution.model.dataset.columns:
            return points.compute_value_and_se(self.quantity)
        value, error = compute_estimate_and_error(points.solution, self.quantity)
        return value[points.groups], error[points.groups]

    def compute_confidence_limits(self, method: str, options: InferenceOptions) -> tuple[Array, str | Array]:
        """Return the limits, (2, points), and the method used: one name if it is the same at every point."""
        points, quantity = self.points, self.quantity
        is_interpolated = method == "auto" and len(points.groups) > MAX_SEARCH_ROWS
        if is_interpolated and (composition := find_composition(points.solution.model, quantity)):
            return self._map_inner_limits(composition, options)
        limits, is_exact = compute_wald_limits(points, quantity, *self.estimates, options)
        used: Any = "exact" if is_exact else "wald"
        if method == "wald" or (is_exact and method in ("auto", "exact")) or not len(points.groups):
            return quantity.convert_to_reported(apply_side(limits, options.side, quantity.bounds)), used
        used = np.full(len(points.groups), used, dtype=METHOD_NAMES.dtype)
        return self._replace_wald_limits(points, limits, used, np.ones(len(used), dtype=bool), method, options)

    def _map_inner_limits(self, composition: Composition, options: InferenceOptions) -> tuple[Array, str | Array]:
        """Return the default limits from the inner quantity's, which have no kink where the target has an extremum."""
        inner = replace(self, quantity=composition.inner)
        limits, used = inner.compute_confidence_limits("auto", options)
        if options.side != "both":
            unused = int(options.side == "lower")
            opposite = replace(options, side=("lower", "upper")[unused])
            limits[unused] = inner.compute_confidence_limits("auto", opposite)[0][unused]
        limits = map_limits(composition, inner.estimates, limits, spans_poles=True)
        return apply_side(limits, options.side, self.quantity.bounds), used

    def _replace_wald_limits(
        self, points: Any, limits: Array, used: Array, needs_search: Array, method: str, options: InferenceOptions
    ) -> tuple[Array, str | Array]:
        """Return `compute_confidence_limits`, given Wald `limits` that are final except where `needs_search`."""
        quantity, search = self.quantity, partial(self._search_limits, method, options)
        if method == "auto":
            interpolate_large_groups(points, quantity, self.estimates, limits, used, needs_search, search, options.side)
        if len(indices := np.flatnonzero(needs_search)):
            limits[:, indices], used[indices] = search(indices)
        limits = quantity.convert_to_reported(apply_side(limits, options.side, quantity.bounds))
        return limits, str(used[0]) if (used == used[0]).all() else used

    def _select_searched_rows(self, indices: Array) -> tuple[Solution[Any, Any], EncodedRows]:
        """Return the solution whose intervals are searched, and the covariates of the points at `indices`."""
        return self.points.solution, self.points.rows.select_rows(indices)

    def _search_limits(self, method: str, options: InferenceOptions, point_indices: Array) -> tuple[Array, Array]:
        """Return the limits of `Fit.interval` and the methods used, solving each distinct row once."""
        (solution, rows), points = self._select_searched_rows(point_indices), self.points.select_points(point_indices)
        keys = np.vstack([*rows.list_row_keys(), *rows.offsets.values(), *map(np.nan_to_num, points.columns.values())])
        _, first_indices, key_indices = np.unique(keys, axis=1, return_index=True, return_inverse=True)
        order = np.argsort(points.groups[first_indices], kind="stable")  # A batch then touches few groups.
        first_indices, key_indices = first_indices[order], np.argsort(order)[key_indices]
        limits, method_indices = np.empty((2, len(key_indices))), np.empty(len(key_indices), dtype=np.intp)
        for start in range(0, len(first_indices), _SEARCH_BATCH_SIZE):
            stop = start + _SEARCH_BATCH_SIZE
            indices = np.flatnonzero((start <= key_indices) & (key_indices < stop))
            groups, group_indices = np.unique(points.groups[indices], return_inverse=True)
            quantities = [self._bind_point(rows, points.columns, index) for index in first_indices[start:stop]]
            results = methods.compute_limits(solution.select_groups(groups), quantities, method, options)
            if len(solution.status) == 1:
                methods.complete_limits(solution, results, quantities)
            limits[:, indices] = results.values[key_indices[indices] - start, :, group_indices].T
            method_indices[indices] = results.method_indices[key_indices[indices] - start, group_indices]
        return limits, METHOD_NAMES[method_indices]

    def _bind_point(self, rows: EncodedRows, columns: Mapping[str, Array], index: int) -> Quantity:
        """Return the quantity at the covariates and auxiliary `columns` of one of `rows`."""
        expr = substitute_symbols(self.quantity.expr, {name: float(column[index]) for name, column in columns.items()})
        has_covariates = isinstance(self.points.solution.model, SupportsCovariates)
        at: Any = rows.select_rows(slice(index, index + 1)) if has_covariates else None
        return replace(self.quantity, expr=expr, at=at)

    def _require_all_columns(self) -> None:
        """Raise DataError if a point lacks a column that the distribution of a new observation depends on."""
        columns = self.points.columns
        for symbol, known in self.points.solution.model.family.known_columns.items():
            if np.isnan(columns[symbol]).any():
                raise DataError(f"A prediction interval needs a value of {known.column_name} in the new rows.")
        if any(np.isnan(column).any() for column in columns.values()):
            raise DataError(
                "A prediction interval needs the new observation's number of trials. Pass trials= to predict()."
            )

    def compute_observation_limits(self, options: InferenceOptions) -> tuple[Array, Any]:
        """Return the prediction limits of one new observation at each point, and the method used."""
        # A membership probability is at an observed response, on which a new observation does not depend.
        points = replace(self.points, columns={name: v for name, v in self.points.columns.items() if name != "x"})
        if points.solution.model.family.traits.threshold:
            raise DataError("A prediction interval needs the whole distribution, but threshold= models only its tail.")
        self._require_all_columns()
        limits, method = compute_prediction_limits(points, options)
        if len(points.solution.status) == 1 and len(undefined := np.flatnonzero(np.isnan(limits).any(0))):
            if points.solution.specification.use_sandwich and points.solution.nonregular_parameters:
                raise NonRegularError(
                    "A prediction interval for a non-regular model needs a fit without weights=, cluster= and "
                    'covariance="sandwich".'
                )
            raise NonRegularError(
                "A prediction interval cannot allow for the error of an estimate on the boundary of its range, as in "
                f'row {format_list(undefined)}. For counts, refit with estimator="firth".'
            )
        # An endpoint that depends on a parameter or on the trials does not bound a new observation.
        return apply_side(limits, options.side, points.solution.model.family.constant_support), method


def apply_side(limits: Array, side: str, bounds: Sequence[float]) -> Array:
    """Replace the limit that a one-sided request does not use by the bound on that side."""
    if side != "both":
        unused = int(side == "lower")
        limits[unused] = np.where(np.isnan(limits[1 - unused]), np.nan, bounds[unused])
    return limits


def validate_prediction_options(solution: RowSolution, target: Any, offset: Any, trials: Any) -> None:
    """Raise DataError unless `target` is text, and the fit has any `offset` or `trials` that is given."""
    if not isinstance(target, str):
        raise DataError(f'target must be an expression, such as "mean()" or "quantile(0.1)", not {target!r}.')
    if offset is not None and not get_specification(solution).has_user_offset:
        raise DataError("offset= was given, but this fit has no offset.")
    if trials is not None and "trials" not in solution.model.family.columns:
        raise DataError("trials= was given, but this fit has no trials.")


def build_point_target(
    solution: Solution, labels: Array | None, call: Mapping[str, Any], data: Any, target: str, offset: Any, trials: Any
) -> tuple[PointTarget, tuple[int, ...], Array | None]:
    """Return the target at the requested rows, the shape of its results, and the input indices of fitted rows."""
    solution = require_rows(solution, "Prediction", scalar=True)
    model, space = solution.model, solution.model.parametrization
    validate_prediction_options(solution, target, offset, trials)
    expr, bounds, is_integer = parse_target(space, model.names, target)
    if coefficients := sorted(expr.free_names.intersection(model.names).difference(space.names)):
        raise DataError(f"{coefficients[0]} is a coefficient, and the same in every row. Use estimate() or interval().")
    quantity, auxiliary_names = Quantity(target, expr, bounds, None, is_integer), space.family.columns[1:]
    rows_differ = isinstance(model, SupportsCovariates) or any(
        np.ptp(model.dataset.columns[name]) for name in auxiliary_names
    )
    if rows_differ and data is None and offset is None and trials is None:
        points, row_indices = build_training_points(solution)
        return PointTarget(points, quantity), (len(row_indices),), row_indices
    needs_trials = "trials" in expr.free_names
    points, shape = build_new_points(solution, labels, call, data, offset, trials, needs_trials, expr.free_names)
    return PointTarget(points, quantity), shape, None
