"""The goodness-of-fit test in a report, and its conclusion."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from wilks.errors import WilksError
from wilks.estimation.refit_cost import MAX_OPERATION_COUNT, select_replicate_count
from wilks.inference.goodness_of_fit import count_replicate_operations
from wilks.models.evaluation_cost import MAX_COSTED_ROWS
from wilks.models.simulation.rows import ASYMPTOTIC_ROW_COUNT
from wilks.models.solution import require_rows
from wilks.output.formatting import format_count, format_loglik, format_number, format_pvalue, join_words
from wilks.output.html_page import ReportSection
from wilks.output.protocols import FitLike
from wilks.output.selection import select_first_groups
from wilks.output.tables import TextTable

MAX_TESTED_GROUPS = 12
_MAX_REPLICATES = 999
_MAX_TEST_OPERATION_COUNT = 3 * MAX_OPERATION_COUNT
"""A test is left out if even its fewest replicates take more multiplications than this."""
_SIGNIFICANCE_LEVEL = 0.05
_MAX_PROBLEM_SIZE = 40_000
"""Rows times parameters. Beyond this the test is slow, and rejects for negligible departures."""
_CAUTION = "That does not prove the model correct, especially beyond the range of the data."


def build_test_section(fit: FitLike) -> ReportSection:
    """Run the goodness-of-fit test on the first groups, and return the report section without its plots."""
    tested_fit = select_first_groups(fit, MAX_TESTED_GROUPS)
    solution = require_rows(tested_fit.solution, "A goodness-of-fit test")
    model = solution.model
    size = max(model.dataset.row_count, 0 if model.family.discrete else model.observation_counts.sum())
    if size * len(fit.names) > _MAX_PROBLEM_SIZE:
        return _build_section("With this much data a formal test rejects negligible departures. Judge by the plots.")
    if model.family.is_binary or model.observation_counts.max() <= len(fit.names) + 1:
        return _build_section("A goodness-of-fit test has no power for these data. Judge by the plots.")
    groups = np.flatnonzero(solution.is_usable)[:, None]
    cost = sum(count_replicate_operations(solution.select_groups(group)) for group in groups)
    row_factor = np.clip(model.observation_counts.max(), MAX_COSTED_ROWS, ASYMPTOTIC_ROW_COUNT) / MAX_COSTED_ROWS
    replicates = min(select_replicate_count(cost * row_factor), _MAX_REPLICATES)
    if replicates * cost > _MAX_TEST_OPERATION_COUNT:
        remark = "This family is slow to refit to simulated samples. Run the test with fit.goodness_of_fit()."
        return _build_section("The report has no formal test for this fit. Judge by the plots.", [remark])
    try:
        test = tested_fit.goodness_of_fit(rng=0, replicates=replicates)
    except WilksError as error:
        return _build_section("There is no formal test for this fit. Judge by the plots.", [str(error)])
    method_note = f"Anderson-Darling test, with p-values from a parametric bootstrap of {replicates} refitted samples."
    remarks = [method_note, *test.notes]
    if tested_fit is not fit:
        remarks.append(f"Only the first {MAX_TESTED_GROUPS} groups were tested.")
    if tested_fit.groups is not None:
        return _build_grouped_section(tested_fit, test, remarks)
    result = f"(statistic {format_number(test.statistic)}, p = {format_pvalue(test.pvalue)})"
    if test.pvalue < _SIGNIFICANCE_LEVEL:
        return _build_section(f"The data depart from the model {result}, so the intervals may mislead.", remarks)
    return _build_section(f"A test finds no significant departure from the model {result}. {_CAUTION}", remarks)


def _build_grouped_section(fit: FitLike, test: Any, remarks: list[str]) -> ReportSection:
    """Tabulate the test of each group, and conclude at the Bonferroni-corrected level."""
    assert fit.groups is not None
    if not (test_count := int(np.count_nonzero(~np.isnan(test.pvalue)))):
        return _build_section("No group could be tested. Judge by the plots.", remarks)
    threshold = _SIGNIFICANCE_LEVEL / test_count
    conclusion = f"A test finds no significant departure from the model in any tested group. {_CAUTION}"
    if rejected := [str(label) for label in fit.groups[test.pvalue < threshold]]:
        conclusion = f"The data depart from the model in {join_words(rejected)}, so the intervals there may mislead."
    remark = f"With {format_count(test_count, 'test')}, the Bonferroni threshold for a p-value is {threshold:.4g}."
    columns = (
        map(str, fit.groups),
        map(format_loglik, fit.loglik),
        map(format_loglik, fit.aic),
        map(format_number, test.statistic),
        map(format_pvalue, test.pvalue),
    )
    table = TextTable(["group", "log-likelihood", "AIC", "test statistic", "p-value"], list(zip(*columns, strict=True)))
    return _build_section(conclusion, [*remarks, remark], table)


def _build_section(conclusion: str, remarks: Sequence[str] = (), table: TextTable | None = None) -> ReportSection:
    return ReportSection("checks", "Does the model fit?", [conclusion], table, remarks)
