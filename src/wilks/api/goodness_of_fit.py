"""`Fit.goodness_of_fit`: whether the data are consistent with the fitted family."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from wilks.api.export import export_array
from wilks.api.study_results import StudyResult
from wilks.errors import ConvergenceError
from wilks.inference.goodness_of_fit import run_goodness_of_fit_tests
from wilks.models.simulation.replicates import MAX_REPLICATES, derive_seed, validate_integer
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array, Numeric, ignore_float_errors
from wilks.numerics.progress import show_progress
from wilks.output.formatting import format_count, format_number, format_pvalue
from wilks.output.summary import MAX_DISPLAYED_GROUPS, Summary


@dataclass(frozen=True, repr=False, eq=False)
class GoodnessOfFit(StudyResult):
    """The result of `Fit.goodness_of_fit`. With groups, numbers are arrays.

    Attributes
    ----------
    family : str
        The name of the family tested.
    statistic : float
        The Anderson-Darling statistic.
    pvalue, mc_se : float
        The bootstrap p-value and its Monte Carlo standard error. A small p-value is evidence against the model.
    failed : float
        The fraction of replicates that had no fit and were excluded.
    replicates : int
        The number of simulated samples.
    groups : ndarray or None
        The group labels.
    notes : tuple of str
        How ties, chunked data and failed replicates were treated.

    Examples
    --------
    >>> import wilks
    >>> round(wilks.fit([1.0, 2.0, 4.0, 8.0], "normal").goodness_of_fit().statistic, 2)
    0.32
    """

    family: str
    statistic: Numeric
    pvalue: Numeric
    mc_se: Numeric
    failed: Numeric
    replicates: int
    groups: Array | None = None
    notes: tuple[str, ...] = ()

    def _build_summary(self) -> Summary:
        columns = (np.ravel(column)[:MAX_DISPLAYED_GROUPS] for column in (self.statistic, self.pvalue, self.mc_se))
        rows = [
            [format_number(statistic, digits=3), format_pvalue(pvalue), format_number(error, digits=2)]
            for statistic, pvalue, error in zip(*columns, strict=True)
        ]
        title = f"Goodness of fit of the {self.family} family"
        header = ["Anderson-Darling", "p-value", "Monte Carlo error"]
        footer = [f"From {format_count(self.replicates, 'simulated sample')}, each refitted."]
        return Summary(title, [], header, rows, (), footer, self.notes).add_group_column(self.groups)


@show_progress("Testing the fit")
@ignore_float_errors
def assess_goodness_of_fit(solution: Solution, groups: Array | None, rng: Any, replicates: int) -> GoodnessOfFit:
    """Run the test, and raise if a single fit gets no p-value."""
    replicates, name = validate_integer("replicates", replicates, 2, MAX_REPLICATES), solution.model.name
    results, notes = run_goodness_of_fit_tests(solution, replicates, derive_seed(rng))
    statistic, pvalue, mc_se, failed = (export_array(row, groups) for row in results)
    if groups is None and np.isnan(pvalue):
        raise ConvergenceError(f"The distribution function of this {name} fit could not be evaluated at every row.")
    return GoodnessOfFit(name, statistic, pvalue, mc_se, failed, replicates, groups, notes)
