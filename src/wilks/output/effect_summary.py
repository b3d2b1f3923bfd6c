"""The lines of a summary that only a fit with random effects has."""

from __future__ import annotations

from typing import Any

from wilks.inference import level_effects
from wilks.inference.request import InferenceOptions
from wilks.output.estimate_table import EstimateTable
from wilks.output.formatting import format_number, format_percent, join_words
from wilks.output.protocols import Covariates, FitLike


def describe_effects(fit: FitLike, table: EstimateTable, at: Covariates) -> list[str]:
    """Return what any targets are conditional on, and in a meta-analysis the prediction interval of a new study."""
    solution: Any = fit.solution
    lines, named = [], solution.model.find_named_factors(at)
    if len(table.labels) > table.parameter_count:
        others = [name for name in solution.model.level_counts if name not in named]
        clauses = [f"conditional on the level of {join_words(named)}"] if named else []
        clauses += [f"integrated over the effects of {join_words(others)}"] if others else []
        lines.append(f"Functions of the distribution are {' and '.join(clauses)}.")
    if fit.groups is None and level_effects.is_meta_analysis(solution):
        lower, upper = level_effects.summarize_studies(solution, InferenceOptions(table.level))[2][:, 0]
        limits = " to ".join(format_number(limit) for limit in (lower, upper))
        lines.append(f"{format_percent(table.level)} prediction interval for the true effect of a new study: {limits}.")
    return lines
