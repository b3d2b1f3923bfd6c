"""Separation in a family of labels, where a direction of recession moves several parameters together."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np

from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.recession_cone import RecessionCone, find_recession_cone
from wilks.numerics.arrays import Array

if TYPE_CHECKING:
    from wilks.families.levels import LevelFamily

_MIN_SEPARATED_MARGIN = 2.0
"""After convergence a separated margin exceeds this on every link. The recession cone then decides."""


def find_level_recession_cones(
    model: RegressionLikelihood, point: Array
) -> tuple[dict[int, RecessionCone], Array, Array]:
    """Return the recession cones by group, with each group's remaining log-likelihood gain and separated row count."""
    family, dataset = cast("LevelFamily", model.parametrization.family), model.dataset
    values = {**family.fixed_parameters, **model.compute_row_parameters(point)}
    parameters = np.array([np.broadcast_to(values[name], dataset.row_count) for name in family.ranges])
    design, step_indices = model.stack_designs()
    parameter_indices = np.array([list(family.ranges).index(name) for name, _, _ in model.coordinate_blocks])[
        step_indices
    ]
    cones, counts = {}, np.zeros(dataset.group_count, dtype=np.intp)
    for group, (start, size) in enumerate(zip(dataset.group_offsets, dataset.group_sizes, strict=False)):
        x = dataset.columns["x"][start : start + size]
        margins = [
            (start + np.flatnonzero(x == code), form)
            for code, forms in zip(family.structure.codes, family.declaration.margins, strict=True)
            for form in forms
        ]
        gradients = np.hstack([design[:, rows] * form[parameter_indices, None] for rows, form in margins])
        is_large = np.concatenate([form @ parameters[:, rows] for rows, form in margins]) > _MIN_SEPARATED_MARGIN
        signs = np.where(gradients.any(0), is_large, np.nan)
        if is_large.any() and (detected := find_recession_cone(gradients, signs, point[:, group])):
            cones[group] = detected[0]
            counts[group] = len(np.unique(np.concatenate([rows for rows, _ in margins])[detected[1]]))
    return cones, np.zeros(dataset.group_count), counts
