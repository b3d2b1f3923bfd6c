"""The parameters of the distribution that the rows of a group share."""

from __future__ import annotations

import numpy as np

from wilks.errors import DataError
from wilks.models.solution import RowSolution
from wilks.numerics.arrays import Array, Numeric


def compute_distribution_parameters(solution: RowSolution) -> tuple[dict[str, Array], dict[str, Numeric]]:
    """Return the parameters in each group, and the auxiliary columns such as `trials`: scalars where constant."""
    model = solution.model
    if model.covariate_parameters or model.family.known_columns:
        raise DataError("In a regression, or with fixed= by row, each row has its own distribution. Use predict().")
    point = np.where(solution.is_usable, solution.point, np.nan)
    columns = {name: model.dataset.columns[name] for name in model.family.columns[1:]}
    columns = {name: column.copy() if np.ptp(column) else column[0] for name, column in columns.items()}
    return model.parametrization.compute_parameter_values(model.reference_values, point), columns
