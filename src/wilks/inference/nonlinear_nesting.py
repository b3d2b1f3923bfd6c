"""Whether one nonlinear formula is a regular special case of another."""

from __future__ import annotations

from itertools import product

import numpy as np

from wilks.errors import DataError, NonRegularError, format_list
from wilks.families.family import Family, Values
from wilks.models.solution import RowSolution
from wilks.numerics.arrays import Array
from wilks.symbolic.calculus import differentiate
from wilks.symbolic.emit import evaluate_expression

_NEUTRAL_VALUES = (0.0, 1.0)
"""The values at which an omitted coefficient drops out of a sum, or of a product or power."""
_MAX_OMITTED_COUNT, _MAX_COMPARED_ROWS = 8, 2000
"""They bound the search over combinations of neutral values."""
_TOLERANCE = 1e-9
"""The relative rounding error of a formula, and of a singular value of its scaled Jacobian."""


def validate_nonlinear_nesting(smaller: RowSolution, larger: RowSolution) -> None:
    """Raise unless `smaller` is `larger` with parameters fixed, or with coefficients omitted as 0 or 1."""
    small, large = smaller.specification.family, larger.specification.family
    values = _find_null_values(smaller, larger) if _have_same_base(small, large) else None
    if values is None or large.predictor is None:
        raise DataError(
            "The first fit is not the second with some coefficients fixed, or omitted as 0 or 1. Write both with "
            "coefficients= and the same family, and make the smaller with fixed=; or compare their aic."
        )
    names = [name for name in large.predictor.start if name in large.parameters]
    derivatives = [evaluate_expression(differentiate(large.predictor.formula, name), values) for name in names]
    jacobian = np.array(np.broadcast_arrays(*derivatives)).reshape(len(names), -1) if names else np.eye(1)
    jacobian = np.nan_to_num(jacobian / np.linalg.norm(jacobian, axis=1, keepdims=True))
    if np.linalg.matrix_rank(jacobian, _TOLERANCE) < len(names):
        raise NonRegularError(
            f"Under the smaller model, {format_list(names)} are not all identifiable, as the position of a peak of "
            "height 0 is not, so the likelihood ratio has no chi-square distribution. Fix those in both fits."
        )


def _have_same_base(small: Family, large: Family) -> bool:
    """Return whether both are formulas for one family, and `large` fixes nothing that `small` leaves free."""
    if not (small.predictor and large.predictor and small.base and large.base):
        return False
    shared = (name for name in large.fixed_parameters if name in small.ranges)
    has_same_fixed = all(small.fixed_parameters.get(name) == large.fixed_parameters[name] for name in shared)
    has_same_link = small.predictor.inverse_link is large.predictor.inverse_link
    return small.base.has_same_density(large.base) and has_same_link and has_same_fixed


def _find_null_values(smaller: RowSolution, larger: RowSolution) -> Values | None:
    """Return the columns and parameters at which the formula of `larger` gives the fit of `smaller`, or None."""
    small, large = smaller.specification.family, larger.specification.family
    assert small.predictor is not None
    assert large.predictor is not None
    omitted = [name for name in large.parameters if name not in small.ranges]
    if small.parameters.keys() - large.parameters.keys() or len(omitted) > _MAX_OMITTED_COUNT:
        return None
    group = int(smaller.is_usable.argmax())
    rows = larger.model.dataset.select_groups(np.array([group])).subsample_rows(_MAX_COMPARED_ROWS)
    if not rows.columns.keys() >= set(small.predictor.covariates):
        return None
    estimates = dict(zip(smaller.model.names, smaller.estimates[:, group], strict=True))
    known = {**rows.columns, **large.fixed_parameters, **small.fixed_parameters, **estimates}
    expected: Array = evaluate_expression(small.predictor.formula, known)
    for neutral_values in product(_NEUTRAL_VALUES, repeat=len(omitted)):
        values = known | dict(zip(omitted, neutral_values, strict=True))
        difference = evaluate_expression(large.predictor.formula, values) - expected
        if np.abs(difference).max() <= _TOLERANCE * np.abs(expected).max():
            return values
    return None
