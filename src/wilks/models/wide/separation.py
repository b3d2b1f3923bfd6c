"""Separated levels: those whose rows rule out an outcome as the level's effects tend to infinity.

A move is a direction in the steps that rules out one outcome. A modeled parameter has two, a rise and a fall, and a
multinomial logit has one for each response level. A row is certain once all moves but one have been applied to it.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import linalg, sparse

from wilks.data.dataset import EXACT
from wilks.data.designs.wide_encoder import WideEncoder
from wilks.models.regression.separation import IDENTITY_DISTANCE, SATURATING_STEP, SATURATION_TOLERANCE
from wilks.models.wide.likelihood import RowEvaluator, WideLikelihood
from wilks.models.wide.newton import WideObjective
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.bordered import embed_columns

_MAX_DEFICIT = 1e-10
"""A separated level is placed where each of its rows' log-likelihoods is this near to 0."""
_PLACEMENT_GROWTH, _MAX_PLACEMENT_STEPS = 1.2, 100
"""Slow growth keeps the last step from taking a row's information to underflow."""
_RELATIVE_DAMPING = 1e-13
"""The curvature of a direction that a target frees, relative to the total, which exceeds the rounding error."""
_RATE_TOLERANCE = 1e-9
"""A form's rate of change along a direction is 0 if its terms cancel to this fraction."""


@dataclass(frozen=True)
class Separation:
    """Directions of recession. The limiting model omits their rows, and holds one coordinate of each constant."""

    directions: Any
    """A CSC array, (coordinates, directions)."""
    pivots: Array
    """For each direction, a coordinate that it changes."""
    rounds: Array
    """A level is separated once the rows of those with earlier rounds are omitted."""
    is_signed: Array
    """False where other levels separate all rows of the level, so that its own effect is arbitrary."""
    owners: Array
    """(factors, moves, rows): the direction by which each factor applies each move to each row, or -1."""

    @staticmethod
    def create_empty(model: WideLikelihood) -> Separation:
        """Return a separation without directions."""
        indices, owners = np.zeros(0, dtype=np.intp), np.zeros((0, 2, model.dataset.row_count), dtype=np.intp)
        return Separation(sparse.csc_array((len(model.names), 0)), indices, indices, indices > 0, owners)

    def find_certain_rows(self, is_applied: Array | bool = True) -> Array:
        """Return a mask of the rows that the directions, or those that `is_applied` selects, take to probability 1."""
        if not len(self.pivots):
            return np.zeros(self.owners.shape[-1], dtype=bool)
        has_move: Numeric = np.append(np.broadcast_to(is_applied, len(self.pivots)), False)[self.owners].any(0)
        is_certain: Array = has_move.sum(0) >= len(has_move) - 1
        return is_certain

    def add_boundaries(self, coordinates: Array, signs: Array) -> Separation:
        """Add a direction for each of the `coordinates` that diverge by themselves, or are arbitrary if a sign is 0."""
        count, shape = len(coordinates), (self.directions.shape[0], len(coordinates))
        axes = sparse.csc_array((np.where(signs, signs, 1.0), (coordinates, np.arange(count))), shape)
        return Separation(
            sparse.hstack([self.directions, axes], format="csc"),
            np.r_[self.pivots, coordinates],
            np.r_[self.rounds, np.zeros(count, dtype=int)],
            np.r_[self.is_signed, signs != 0],
            self.owners,
        )

    def compute_rates(self, forms: Any) -> Any:
        """Return the derivative of each row of `forms` along each direction, as a CSR array."""
        forms = sparse.csr_array(forms)
        rates = sparse.csr_array(forms @ self.directions)
        return sparse.csr_array(rates.multiply(abs(rates) > _RATE_TOLERANCE * (abs(forms) @ abs(self.directions))))

    def compute_limit_signs(self, forms: Any) -> Array:
        """Return the sign of the infinite limit of each row of `forms`, 0 if it is finite, or NaN if undetermined."""
        if not len(self.pivots):
            return np.zeros(forms.shape[0])
        rates = self.compute_rates(forms)
        rises, falls = ((side * rates > 0).sum(axis=1) > 0 for side in (1, -1))
        return np.where((rises & falls) | (abs(rates) @ (1.0 * ~self.is_signed) > 0), np.nan, 1.0 * rises - falls)

    def build_objective(self, model: WideLikelihood, step_unit: float, forms: Array | None = None) -> WideObjective:
        """Return the limiting model, except along the directions that a constraint on `forms` would keep finite."""
        is_freed = np.zeros(len(self.pivots), dtype=bool)
        if forms is not None and len(is_freed) and (is_freed := abs(self.compute_rates(forms)).sum(axis=0) > 0).any():
            is_freed |= self.rounds > self.rounds[is_freed].min()
        added_curvature = np.zeros(len(model.names))
        added_curvature[self.pivots] = np.where(is_freed, _RELATIVE_DAMPING * model.dataset.n[0], 1.0) / step_unit**2
        omitted_rows = np.flatnonzero(self.find_certain_rows(~is_freed))
        shift = self.directions @ (SATURATING_STEP * ~is_freed) if self.owners.shape[1] > 2 else 0.0
        return WideObjective(model, omitted_rows, added_curvature, shift)

    def move_to_limit(self, model: WideLikelihood, point: Array, step_unit: float) -> Array:
        """Return `point` moved along each level's direction until its rows have reached their limit."""
        rows = np.flatnonzero((self.owners >= 0).any((0, 1)))
        if not len(rows):
            return point
        subset = model.select_rows(rows)
        evaluate_rows, owners, moves = RowEvaluator(subset, order=1), self.owners[..., rows], _list_moves(model)
        for iteration in range(_MAX_PLACEMENT_STEPS):
            outputs = evaluate_rows(subset.compute_steps(point))
            # A multinomial's score along a move is the probability of the outcome that it rules out.
            deficits = np.abs(moves @ outputs[1:]) if len(moves) > 2 else -outputs[0]
            if not len(pending := owners[(owners >= 0) & ~(deficits < _MAX_DEFICIT)]):
                break
            # A later round can move the rows of an earlier one away from their limit, so it goes first.
            is_moved = (np.bincount(pending, minlength=len(self.pivots)) > 0) & (
                self.rounds == self.rounds[pending].max()
            )
            point = point + self.directions @ (is_moved * step_unit * _PLACEMENT_GROWTH ** min(iteration, 30))
        return point


def _list_moves(model: WideLikelihood) -> Array:
    """Return the change in each step for each move: (moves, steps). Only the first move is a rise."""
    axes = np.eye(len(model.coordinate_blocks))[
        slice(None) if model.regression.is_multinomial else [model.modeled_index]
    ]
    return np.vstack([axes.sum(0), -axes])


def _find_saturating_rows(model: WideLikelihood, point: Array) -> Array:
    """Return whether each row's probability tends to 1 as its step rises, and as it falls: (2, rows)."""
    dataset, steps, index = model.dataset, model.compute_steps(point), model.modeled_index
    is_probability = np.full(dataset.row_count, model.parametrization.family.discrete)
    if dataset.kinds is not None:
        is_probability |= dataset.censoring_codes != EXACT
    if not is_probability.any():
        return np.zeros((2, dataset.row_count), dtype=bool)
    distance = np.abs(steps[index]) + sum(map(np.abs, dataset.offset_columns.values())) + SATURATING_STEP
    if not model.can_saturate:
        distance = IDENTITY_DISTANCE * (
            distance.max() + np.ptp(dataset.columns["x"][np.isfinite(dataset.columns["x"])])
        )
    values = [
        model.evaluate_rows([*steps[:index], steps[index] + side * distance, *steps[index + 1 :]], False)[0]
        for side in (1, -1)
    ]
    is_saturating: Array = (np.abs(values) < SATURATION_TOLERANCE) & is_probability
    return is_saturating


def _find_separating_columns(model: WideLikelihood, saturates: Array) -> list[tuple[Array, Array]]:
    """Return the direction and the nonzero rows of each column of one sign in whose rows some move `saturates`."""
    encoder, columns = model.encoders.get(model.modeled_parameter), []
    for direction in encoder.iterate_column_directions() if isinstance(encoder, WideEncoder) else ():
        values = model.sparse_design.compute_predictors(direction)
        largest = values[np.abs(values).argmax()]
        is_in_level = np.abs(values / largest) > _RATE_TOLERANCE
        if (values[is_in_level] * largest > 0).all() and saturates[:, is_in_level].all(1).any():
            is_rounding_error = np.abs(direction) < _RATE_TOLERANCE**1.5 * np.abs(direction).max()
            columns.append((np.where(is_rounding_error, 0.0, direction / largest), is_in_level))
    return columns


def find_separated_levels(model: WideLikelihood, point: Array, earlier: Separation | None = None) -> Separation:
    """Return the separated levels of the modeled parameter's wide factors. Certain rows then block no other level.

    Given an `earlier` result that did not suffice, the nonzero rows of a dense column count as a level too.
    """
    factors, moves, x = model.sparse_design.factors, _list_moves(model), model.dataset.columns["x"]
    if len(moves) > 2:
        saturates = x != np.array([*model.family.level_codes.values()])[:, None]
    else:
        saturates = _find_saturating_rows(model, point)
    columns = _find_separating_columns(model, saturates | earlier.find_certain_rows()) if earlier else []
    # The levels of all factors are numbered consecutively. Then come the columns, and last their other rows.
    starts = np.cumsum([0, *(factor.level_count for factor in factors)])
    level_count = starts[-1] + len(columns)
    row_levels = [factor.codes + start for factor, start in zip(factors, starts, strict=False)]
    row_levels += [np.where(rows, start, level_count) for start, (_, rows) in enumerate(columns, starts[-1])]
    levels, rounds = np.array(row_levels, dtype=np.intp).reshape(-1, len(x)), np.full((len(moves), level_count + 1), -1)
    is_owned, is_uncertain = np.zeros((len(moves), *levels.shape), dtype=bool), np.ones(len(x), dtype=bool)
    while saturates.any():
        blocked = (levels.compress(is_uncertain & ~mask, axis=1).ravel() for mask in saturates)
        is_new = np.array([np.bincount(indices, minlength=level_count + 1) == 0 for indices in blocked]) & (rounds < 0)
        is_new[:, level_count] = False
        is_new &= (rounds >= 0).sum(0) + is_new.cumsum(0) < len(moves)  # The moves add up to 0.
        if not is_new.any():
            break
        rounds[is_new] = rounds.max() + 1
        is_owned |= is_new[:, levels] & is_uncertain
        is_uncertain = is_owned.any(1).sum(0) < len(moves) - 1
    if not (is_separated := rounds >= 0).any():
        return Separation.create_empty(model)
    owners = np.full(is_owned.shape, -1, dtype=np.int32)
    np.copyto(owners, (np.cumsum(is_separated) - 1).reshape(rounds.shape)[:, levels], where=is_owned)
    is_sole_owner = is_owned & (is_owned.sum(1, keepdims=True) == 1) & ~saturates.all(0)
    is_signed = np.bincount(owners[is_sole_owner], minlength=is_separated.sum()) > 0
    directions, pivots = _build_directions(model, starts, moves, is_separated, [each for each, _ in columns])
    separation = Separation(directions, pivots, rounds[is_separated], is_signed, owners.swapaxes(0, 1))
    # Where all rows of a level are certain, nothing determines its effects on other parameters.
    codes, _, first_level = model.widest_factor
    is_empty = np.bincount(codes, is_uncertain)[first_level:] == 0
    arbitrary = model.level_indices[~moves[:, model.level_steps].any(0)][:, is_empty].ravel()
    return separation.add_boundaries(arbitrary, np.zeros(len(arbitrary)))


def _build_directions(
    model: WideLikelihood, starts: Array, moves: Array, is_separated: Array, columns: list[Array]
) -> tuple[Any, Array]:
    """Return the direction of each move in each level where `is_separated`, (moves, levels), and a pivot for each."""
    move_indices, levels = np.nonzero(is_separated)
    level_directions, level_pivots = _build_level_directions(model, starts, is_separated.sum(0))
    if columns:
        design, stacked = model.sparse_design, np.array(columns)
        order = linalg.qr(stacked[:, design.column_offsets[-1] :], mode="r", pivoting=True)[1]
        level_pivots = np.r_[level_pivots, design.column_offsets[-1] + np.resize(order, len(columns))]
        level_directions = sparse.hstack(
            [level_directions, embed_columns(stacked, 0, len(model.names)).T], format="csc"
        )
    entries, steps = sparse.coo_array(level_directions[:, levels]), np.flatnonzero(moves[0])
    offsets = np.array([model.coordinate_blocks[step].span.start for step in steps])
    values = moves[move_indices[entries.col]][:, steps] * entries.data[:, None]
    indices = (entries.row[:, None] + offsets).ravel(), entries.col.repeat(len(steps))
    directions = sparse.csc_array((values.ravel(), indices), entries.shape)
    directions.eliminate_zeros()
    # The first move changes every step, and takes its pivot from one that the level's other moves leave.
    pivot_steps = np.where(move_indices, move_indices - 1, is_separated[1:, levels].argmin(0))
    return directions, level_pivots[levels] + offsets[pivot_steps]


def _build_level_directions(model: WideLikelihood, starts: Array, move_counts: Array) -> tuple[Any, Array]:
    """Return for each level the direction that raises only its rows' predictors, and a pivot that no other has."""
    design, pivots, entries = model.sparse_design, np.empty(starts[-1], dtype=np.intp), []
    constant: tuple[Array, float] = np.arange(starts[1]), 1.0
    if design.factors[0].first_level:
        # Without an intercept, raising every row's predictor is the same as lowering every cut.
        constant = np.flatnonzero(np.isin(model.names, model.parametrization.names)), -1.0
    for factor, offset, (start, stop) in zip(design.factors, design.column_offsets, pairwise(starts), strict=False):
        levels = np.arange(start + factor.first_level, stop)
        pivots[levels] = coordinates = offset + np.arange(len(levels))
        entries.append((coordinates, levels, 1.0))
        if factor.first_level:
            # This baseline has no coordinate: raise every row, and lower those of the factor's other levels.
            entries += [(constant[0], start, constant[1]), (coordinates, start, -1.0)]
            pivots[start] = coordinates[move_counts[levels].argmin()]
    rows, columns, values = np.concatenate([np.broadcast_arrays(*entry) for entry in entries], axis=1)
    return sparse.csc_array((values, (rows.astype(int), columns.astype(int))), (len(model.names), starts[-1])), pivots
