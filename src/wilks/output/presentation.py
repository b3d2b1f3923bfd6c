"""A fit as text, HTML, JSON, CSV and a data frame.

Each function takes `targets`, which follow the parameters, and the options of `Fit.intervals`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from wilks.errors import format_list
from wilks.models.capabilities import SupportsRandomEffects
from wilks.numerics.arrays import Array
from wilks.numerics.lazy_import import LazyModule
from wilks.output import descriptions
from wilks.output.estimate_table import EstimateTable
from wilks.output.formatting import format_assignments, format_count, format_loglik, join_words
from wilks.output.long_factors import MAX_DISPLAYED_LEVELS
from wilks.output.protocols import Covariates, FitLike, Targets
from wilks.output.selection import select_first_groups
from wilks.output.serialization import to_json, to_json_numbers
from wilks.output.summary import MAX_DISPLAYED_GROUPS, Summary
from wilks.output.table_builder import build_estimate_table
from wilks.output.tables import format_csv
from wilks.output.target_notes import build_target_notes

if TYPE_CHECKING:
    import pandas as pd

    from wilks.output import effect_summary
else:
    effect_summary = LazyModule("wilks.output.effect_summary")


def format_summary(fit: FitLike, targets: Targets = None, **options: Any) -> str:
    """Format estimates, standard errors, intervals and notes as text. `max_groups=None` shows every group."""
    return _summarize_fit(fit, targets, **options).render_text()


def format_summary_html(fit: FitLike, targets: Targets = None, **options: Any) -> str:
    """Format the summary as HTML for a notebook."""
    return _summarize_fit(fit, targets, **options).render_html()


def _summarize_fit(
    fit: FitLike, targets: Targets, max_groups: int | None = MAX_DISPLAYED_GROUPS, **options: Any
) -> Summary:
    options.setdefault("max_levels", MAX_DISPLAYED_LEVELS)
    table = build_estimate_table(select_first_groups(fit, max_groups), targets, **options)
    return build_summary(fit, table, options.get("at"))


def build_summary(fit: FitLike, table: EstimateTable, at: Covariates = None) -> Summary:
    """Build the summary of `fit` around `table`, which may hold only its first groups."""
    solution, call = fit.solution, fit.call or {}
    footer = [*table.omission_lines, *([f"Targets are at {format_assignments(at)}."] if at else [])]
    if table.is_exponentiated is not None:
        footer.append(_describe_exponentiation(fit, table))
    if isinstance(solution.model, SupportsRandomEffects):
        footer += effect_summary.describe_effects(fit, table, at)
    notes = collect_notes(fit, table, at)
    if fit.groups is None:
        criteria = {"log-likelihood": fit.loglik, "AIC": fit.aic, "BIC": fit.bic}
        footer.append(", ".join(f"{name} {format_loglik(x)}" for name, x in criteria.items() if not np.isnan(x)))
    else:
        if (count := len(table.n)) < len(fit.groups):
            footer.append(f"These are the first {count:,} of {len(fit.groups):,} groups; to_frame() and CSV have all.")
        statuses = fit.status
        for status in np.unique(statuses[~solution.is_usable]):
            labels = format_list(fit.groups[statuses == status])
            notes.append(f"No fit for {labels} ({status}). {descriptions.STATUS_NOTES[status]}")
    title = descriptions.format_fit_title(solution, call.get("response"))
    metadata_lines = descriptions.build_metadata_lines(solution, fit.groups is not None, call.get("by"))
    estimator = descriptions.describe_estimator(solution)
    return Summary(f"{title}, by {estimator}", metadata_lines, *table.to_text_table(), footer, notes)


def _describe_exponentiation(fit: FitLike, table: EstimateTable) -> str:
    """Return a sentence on what the exponentiated coefficients are ratios of, and on the rows that are unchanged."""
    meanings = map(_describe_ratios, descriptions.describe_coefficient_scales(fit.solution))
    assert table.is_exponentiated is not None
    unchanged = [table.labels[index] for index in np.flatnonzero(~table.is_exponentiated[: table.parameter_count])]
    exception = f" Not exponentiated: {join_words(unchanged)}." if unchanged else ""
    return f"Coefficients are exponentiated, so slopes are {join_words(meanings)}.{exception}"


def _describe_ratios(scale: str) -> str:
    """Return what an exponentiated slope is, on a `scale` such as "the log of rate"."""
    if scale.startswith("the logit of "):
        return "odds ratios"
    parameter = scale.removeprefix("the log of ")
    return f"ratios of exp({scale})" if parameter == scale else f"ratios of {parameter}"


def collect_notes(fit: FitLike, table: EstimateTable, at: Covariates = None) -> list[str]:
    """Return the notes on the fit, on what its targets refer to, and on missing intervals."""
    return list(dict.fromkeys([*fit.notes, *build_target_notes(fit.solution, at), *table.notes]))


def to_dict(fit: FitLike, targets: Targets = None, **options: Any) -> Any:
    """Return the fit in the types of strict JSON; with groups, a list with one entry for each."""
    table, solution = build_estimate_table(fit, targets, **options), fit.solution
    model = solution.model
    dropped_counts = np.broadcast_to(fit.dropped, table.n.shape).tolist()
    criteria = to_json_numbers(np.reshape([fit.loglik, fit.aic, fit.bic], (3, -1)).T)
    fixed = to_json(model.fixed_parameters)
    notes = [f"Dropped {format_count(fit.unlabelled, 'row')} with no group label."] if fit.unlabelled else []
    notes += fit.notes if fit.groups is None else (*solution.notes, *model.notes)
    notes += [*build_target_notes(solution, options.get("at")), *table.notes]
    entries = [
        {
            "family": model.name,
            "n": n,
            "dropped": dropped_count,
            "status": status,
            "notes": notes if fit.groups is None else [*_build_group_notes(dropped_count, status), *notes],
            "loglik": loglik,
            "aic": aic,
            "bic": bic,
            "fixed": dict(fixed),
            "level": float(table.level),
            "side": table.side,
            **estimates,
        }
        for n, dropped_count, status, (loglik, aic, bic), estimates in zip(
            table.n.tolist(), dropped_counts, table.status.tolist(), criteria, table.to_dicts(), strict=True
        )
    ]
    if fit.groups is None:
        return entries[0]
    return [{"group": to_json(label), **entry} for label, entry in zip(fit.groups, entries, strict=True)]


def _build_group_notes(dropped_count: int, status: str) -> list[str]:
    notes = [f"Dropped {format_count(dropped_count, 'row')} with missing values."] if dropped_count else []
    return notes if status == "ok" else [*notes, descriptions.STATUS_NOTES[status]]


def to_frame(fit: FitLike, targets: Targets = None, **options: Any) -> pd.DataFrame:
    """Return a tidy data frame, with one row for each group and each parameter or target."""
    import pandas as pd

    return pd.DataFrame(_build_tidy_columns(fit, build_estimate_table(fit, targets, **options)))


def to_csv(fit: FitLike, targets: Targets = None, **options: Any) -> str:
    """Return the table of `Fit.to_frame` as CSV text, without importing pandas.

    Numbers keep every digit. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe.

    Parameters
    ----------
    fit : Fit
        The fit to export.
    targets : str, callable, list or dict, optional
        Targets to list after the parameters.
    **options
        The options of `Fit.intervals`, such as `level` and `method`.

    Returns
    -------
    str
        A header line, then one line for each group and each parameter or target.

    Raises
    ------
    DataError
        If a target or an option is invalid.

    Examples
    --------
    >>> import wilks
    >>> from wilks.presentation import to_csv
    >>> to_csv(wilks.fit([2, 4, 3, 7], "poisson")).splitlines()[0]
    'target,estimate,se,lower,upper,level,method,n,status,dropped'
    """
    return format_table_csv(fit, build_estimate_table(fit, targets, **options))


def format_table_csv(fit: FitLike, table: EstimateTable) -> str:
    """Format the estimate table of all groups of `fit` as CSV text."""
    columns = _build_tidy_columns(fit, table)
    cells = (column.astype(str) if column.dtype.kind in "mM" else column for column in columns.values())
    return format_csv(list(columns), zip(*(column.tolist() for column in cells), strict=True))


def _build_tidy_columns(fit: FitLike, table: EstimateTable) -> dict[str, Array]:
    dropped_counts = np.repeat(np.broadcast_to(fit.dropped, table.n.shape), len(table.labels))
    return table.to_columns() | {"dropped": dropped_counts} | table.to_regression_columns()
