"""`PlotRequest`: the options that all plots of a fit share, and the selection of the groups to draw."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wilks.errors import DataError
from wilks.estimation.status_messages import build_failure_error
from wilks.models.capabilities import SupportsCovariates, SupportsRandomEffects, SupportsRows, get_conditional_model
from wilks.models.solution import Solution, has_rows
from wilks.output.plot_spec import PlotSpec
from wilks.output.plots.bands import ConfidenceBands
from wilks.output.plots.plot_group import PlotGroup
from wilks.output.plots.strata import build_population, build_strata
from wilks.output.protocols import FitLike
from wilks.output.selection import find_group_indices

MAX_OVERLAID_GROUPS = 8
"""The number of colors in the palette."""
_MAX_DEFAULT_BANDS = 4
"""More overlapping bands hide the curves."""


@dataclass(frozen=True)
class PlotRequest:
    """A fit and the common options of `Fit.plot`."""

    fit: FitLike
    group: Any = None
    level: float = 0.95
    method: str = "auto"
    band: bool | None = None
    xscale: str | None = None
    yscale: str | None = None
    response_label: str | None = None
    """Replaces the name of the response, if `fit` is of a transformation of it."""

    @property
    def bands(self) -> ConfidenceBands:
        return ConfidenceBands(self.level, self.method, self.band)

    @property
    def response_name(self) -> str:
        """The axis label of the response."""
        if self.response_label:
            return self.response_label
        response, solution = (self.fit.call or {}).get("response"), self.fit.solution
        if not isinstance(response, str):
            return "count" if has_rows(solution) and solution.model.family.discrete else "value"
        model = get_conditional_model(solution.model)
        has_formula = model.covariate_parameters or (isinstance(model, SupportsRows) and model.family.predictor)
        return response.partition("~")[0].strip().strip("`") if has_formula else response

    def select_group_indices(self, max_groups: int) -> list[int]:
        """Return the indices of the requested groups; by default, of the first `max_groups` that have a fit."""
        fit, is_usable = self.fit, self.fit.solution.is_usable
        indices = np.flatnonzero(is_usable)[:max_groups] if self.group is None else find_group_indices(fit, self.group)
        if len(indices) > max_groups:
            raise DataError(f"group= selects {len(indices):,} groups, but this plot shows at most {max_groups}.")
        for index in indices if len(indices) else [0]:
            if fit.groups is not None and not is_usable[index]:
                message = f"Group {str(fit.groups[index])!r} has no fit to plot: its status is {fit.status[index]}."
                raise type(build_failure_error(fit.solution, int(index)))(message)
        return indices.tolist()

    def select_single_group(self) -> tuple[Solution, str]:
        """Return the solution of one group, and the title suffix that identifies it."""
        (index,) = self.select_group_indices(max_groups=1)
        solution = self.fit.solution.select_groups(np.array([index]))
        return solution, self._format_title_suffix([index])

    def _get_group_label(self, index: int) -> str:
        return "" if self.fit.groups is None else str(self.fit.groups[index]) or '""'

    def _format_title_suffix(self, indices: list[int]) -> str:
        groups, suffix = self.fit.groups, ""
        if groups is not None and len(indices) == 1:
            suffix = f", group {self._get_group_label(indices[0])}"
        elif groups is not None and len(indices) < len(groups):
            suffix = f", {len(indices):,} of {len(groups):,} groups"
        solution = self.fit.solution
        return suffix + ", on a subsample" * (has_rows(solution) and solution.model.dataset.chunks is not None)

    def build_for_single_group(self, build: Callable[[Solution], PlotSpec]) -> PlotSpec:
        """Build a plot of one group."""
        solution, suffix = self.select_single_group()
        return _append_to_title(build(solution), suffix)

    def build_for_pooled_groups(self, build: Callable[[Solution], PlotSpec]) -> PlotSpec:
        """Build one plot of all fitted groups together, unless `group` selects one."""
        require_scalar_response(self.fit)
        indices = self.select_group_indices(self.fit.solution.model.group_count if self.group is None else 1)
        solution = self.fit.solution.select_groups(np.array(indices))
        is_complete = 1 < len(indices) == self.fit.solution.model.group_count
        return _append_to_title(build(solution), ", all groups" * is_complete + self._format_title_suffix(indices))

    def build_for_overlaid_groups(
        self, build: Callable[[PlotRequest, list[PlotGroup]], PlotSpec], by: str | None = None
    ) -> PlotSpec:
        """Build a plot of the fitted distribution of each selected group, or stratum of `by`, over its data."""
        if not (has_effects := isinstance(self.fit.solution.model, SupportsRandomEffects)):
            require_scalar_response(self.fit)
        if by is None and has_row_specific_distributions(self.fit):
            raise DataError(
                'Each row of this fit has its own distribution. Use kind="fit", "qq" or "residuals"; or in a '
                'regression, kind="survival", "cdf" or "hazard" with the covariates in at= or one of them as by=.'
            )
        indices = self.select_group_indices(MAX_OVERLAID_GROUPS)
        groups = [
            (build_population if has_effects else PlotGroup)(
                self.fit.solution.select_groups(np.array([index])),
                self._get_group_label(index) if len(indices) > 1 else "",
                series,
            )
            for series, index in enumerate(indices)
        ]
        if by is not None:
            groups = build_strata(self.fit.solution, by, MAX_OVERLAID_GROUPS)
        is_averaged = (by is not None or has_effects) and groups[0].at is None
        if is_averaged and self.band:
            raise DataError("band=True needs a curve at one row, but this one is averaged over covariates. Use at=.")
        omits_band = is_averaged or (self.band is None and len(groups) > _MAX_DEFAULT_BANDS)
        request = replace(self, band=False) if omits_band else self
        plot = build(request, groups)
        if any(mark.label == self.bands.label for mark in plot.marks):
            explanation = f"The {self.bands.label} is the uncertainty of the fit, not the range of the data."
            plot = replace(plot, caption=f"{plot.caption} {explanation}")
        return _append_to_title(plot, ", over all levels" * has_effects + self._format_title_suffix(indices))


def _append_to_title(plot: PlotSpec, suffix: str) -> PlotSpec:
    return replace(plot, title=plot.title + suffix)


def has_scalar_response(fit: FitLike) -> bool:
    """Return whether each row is one value, so that there is a distribution function to plot."""
    return isinstance(model := fit.solution.model, SupportsRows) and model.has_scalar_rows


def require_scalar_response(fit: FitLike) -> None:
    if not has_scalar_response(fit):
        raise DataError('This plot needs a scalar response. Use kind="intervals", "profile" or "region".')


def has_row_specific_distributions(fit: FitLike) -> bool:
    """Return whether rows of one group differ in distribution. A per-row column that is constant does not count."""
    model = fit.solution.model
    if not isinstance(model, SupportsRows) or model.has_iid_rows:
        return False
    dataset = model.dataset
    return isinstance(model, SupportsCovariates) or any(
        (dataset.reduce_by_group(np.minimum, column) < dataset.reduce_by_group(np.maximum, column)).any()
        for column in map(dataset.columns.__getitem__, model.family.columns[1:])
    )
