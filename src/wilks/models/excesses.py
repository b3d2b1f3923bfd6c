"""The model of the excesses alone, which is one factor of the likelihood of peaks over a threshold."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np

from wilks.data.dataset import Dataset
from wilks.families.exceedances import EXCEEDANCE, ExceedanceFamily, get_excess_family
from wilks.models.simulation.rows import replace_responses
from wilks.models.solution import ModelSpecification


def select_excesses(specification: ModelSpecification, dataset: Dataset) -> tuple[ModelSpecification, Dataset]:
    """Return the specification, without a start, and the rows of the amounts by which the threshold is exceeded."""
    family = cast(ExceedanceFamily, specification.family)
    regression, excess_family = specification.regression, get_excess_family(family)
    threshold = family.threshold.value
    lower, upper = dataset.censoring_bounds
    is_exceedance = (upper > threshold) & (lower >= threshold)
    rows = dataset.select_rows(is_exceedance, dataset.reduce_by_group(np.add, is_exceedance, 0).astype(np.intp))
    rows = replace(rows, designs={name: design for name, design in rows.designs.items() if name != EXCEEDANCE})
    if regression is not None:
        design = regression.design
        indices = np.arange(dataset.row_count) if design.source_indices is None else design.source_indices
        design = replace(
            design,
            encoders={name: encoder for name, encoder in design.encoders.items() if name != EXCEEDANCE},
            source_indices=indices[is_exceedance],
            covariates={name: column[is_exceedance] for name, column in design.covariates.items()},
        )
        has_covariates = design.encoders or design.has_offset
        regression = replace(regression, family=excess_family, design=design) if has_covariates else None
    specification = replace(specification, family=excess_family, start=None, regression=regression)
    bounds = lower[is_exceedance] - threshold, upper[is_exceedance] - threshold
    return specification, replace_responses(rows, excess_family, *bounds)
