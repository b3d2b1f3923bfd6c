"""`wilks.compare`: fit each candidate family, and rank the fits."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from itertools import chain, count
from typing import Any

import numpy as np

from wilks.api.comparison import Comparison, build_ranking_error
from wilks.api.discreteness import detect_discrete_data
from wilks.api.fitting import fit
from wilks.api.result import Fit
from wilks.data.files import open_table
from wilks.data.streams.partitions import enable_chunk_cache
from wilks.data.streams.sources import is_large
from wilks.errors import DataError, WilksError, format_list
from wilks.estimation.status_messages import suppress_group_warnings
from wilks.families import catalog
from wilks.families.family import Family
from wilks.families.resolve import resolve_family
from wilks.inference.ranking import rank_by_aicc
from wilks.models.solution import has_rows
from wilks.numerics.arrays import ignore_float_errors
from wilks.numerics.progress import show_progress, track_progress
from wilks.output.formatting import format_count


@show_progress("Comparing")
@ignore_float_errors
def compare(
    response: Any, families: Iterable[Any] | None = None, *, discrete: bool | None = None, **options: Any
) -> Comparison:
    """Fit several families to the same rows, and rank the fits by AICc.

    Parameters
    ----------
    response : array_like or str
        As for `fit`.
    families : list, optional
        Names, `Family` objects or SciPy distributions. The default is every built-in scalar family but the circular.
    discrete : bool, optional
        Whether to rank the discrete families or the continuous ones. By default it is inferred from the data.
    **options
        Those of `fit`. With groups, each family is fitted to each group, and the groups' AICc are summed.

    Returns
    -------
    Comparison
        The ranked fits, and the reason why each other family has no rank.

    Raises
    ------
    DataError
        No family can be fitted, or `weights` or an `estimator` other than "mle" is given.

    Examples
    --------
    >>> import wilks
    >>> wilks.compare([0, 0, 1, 2, 9, 14, 0, 5], ["poisson", "negative_binomial"]).best.family.name
    'negative_binomial'
    """
    options = {name: value for name, value in options.items() if value is not None}
    if "weights" in options:
        raise DataError("Sampling weights give no likelihood, so there is no AICc. For repeated rows, use counts=.")
    if (estimator := options.get("estimator", "mle")) != "mle":
        raise DataError(f'AICc compares maximized likelihoods, so it needs estimator="mle", not {estimator!r}.')
    if "data" in options:
        read_options = (options.pop(name, None) for name in ("encoding", "sheet", "decimal"))
        options["data"] = open_table(options["data"], *read_options)
        enable_chunk_cache(options["data"])
    if hasattr(response, "__next__"):
        response = list(response)
    candidates = _resolve_families(catalog.SCALAR_NAMES if families is None else families)
    with suppress_group_warnings():  # The comparison itself reports the groups that fail.
        notes: list[str] = []
        if discrete is None:
            discrete, notes = detect_discrete_data(response, candidates.values(), options)
        reasons = _exclude_families(candidates, discrete, families is None, options.get("data"))
        eligible = {name: family for name, family in candidates.items() if name not in reasons}
        fits, errors = _fit_families(response, eligible, options)
    if not fits:
        if len({str(error) for error in errors.values()}) == 1:
            raise next(iter(errors.values()))
        raise build_ranking_error({name: str(error) for name, error in errors.items()} | reasons)
    reasons = {name: _summarize_error(error) for name, error in errors.items()} | reasons
    return _build_comparison(fits, reasons, bool(discrete), notes)


def _exclude_families(candidates: Mapping[str, Family], discrete: bool, is_default: bool, table: Any) -> dict[str, str]:
    """Return why each family is not fitted: it is of the other kind, or must be named in `families`."""
    kind = "discrete" if discrete else "continuous"
    mismatch = f"The data are treated as {kind}, and a density is never ranked against a probability."
    reasons = {name: mismatch for name, family in candidates.items() if family.discrete != bool(discrete)}
    if is_default and not discrete:
        is_large_table = is_large(table)
        for name, family in candidates.items():
            if family.is_circular:
                reasons[name] = "It is for angles. Name it in families= to include it."
            elif is_large_table and family.has_kinks:
                reasons[name] = "It needs every row in memory. Name it in families= to include it."
    return reasons


def _fit_families(
    response: Any, families: Mapping[str, Family], options: Mapping[str, Any]
) -> tuple[dict[str, Fit], dict[str, WilksError]]:
    """Return the fit of each family that has one, and the error of each other."""
    fits, errors = {}, {}
    for name, family in track_progress(families.items(), "Families", len(families)):
        try:
            fits[name] = fit(response, family, **options)
        except WilksError as error:
            errors[name] = error
    return fits, errors


def _resolve_families(families: Any) -> dict[str, Family]:
    """Return the families by unique name."""
    families_by_name: dict[str, Family] = {}
    for user_family in families if isinstance(families, Iterable) and not isinstance(families, str) else [families]:
        family = resolve_family(user_family)
        label = repr(family) if family.fixed_parameters else family.name
        names = chain([label], (f"{label} {number}" for number in count(2)))
        families_by_name[next(name for name in names if name not in families_by_name)] = family
    if not families_by_name:
        raise DataError("families is empty. Leave it out to try every built-in family.")
    return families_by_name


def _summarize_error(error: WilksError) -> str:
    """Return the first sentence, with one invalid row. The rest is advice on fitting that one family."""
    sentence = str(error).partition(". ")[0].rstrip(".")
    return re.sub(r"(: \S+ at [^,]+), .*", r"\1, and others", sentence) + "."


def _build_comparison(fits: dict[str, Fit], reasons: dict[str, str], discrete: bool, notes: list[str]) -> Comparison:
    """Rank the fits, and add the reasons and notes that the ranking gives rise to."""
    ranking, first = rank_by_aicc({name: fitted.solution for name, fitted in fits.items()}), next(iter(fits.values()))
    if dropped_count := int(np.sum(first.dropped)) + first.unlabelled:
        notes.append(f"Dropped from every fit for missing values: {format_count(dropped_count, 'row')}.")
    if first.groups is not None:
        for name, fitted in fits.items():
            if len(failed := first.groups[ranking.compared_groups & ~fitted.solution.is_usable]):
                reasons[name] = f"It has no fit in {format_count(len(failed), 'group')}: {format_list(failed, 3)}."
        notes.append("Each family is fitted to each group, and the groups' values are summed.")
        if len(skipped := first.groups[~ranking.compared_groups]):
            group_count = format_count(len(skipped), "group")
            notes.append(f"Excluded for too few rows or no fit: {group_count} ({format_list(skipped, 3)}).")
    if not ranking.loglik:
        raise build_ranking_error(reasons)
    if has_rows(first.solution) and first.solution.model.dataset.clusters is not None:
        notes.append("AICc assumes independent rows, so with clusters it overstates the evidence.")
    ranked, unranked = ({name: fits[name] for name in names} for names in (ranking.aicc, ranking.unranked_reasons))
    reasons = ranking.unranked_reasons | reasons
    return Comparison(ranked, unranked, reasons, ranking.loglik, ranking.aicc, discrete, tuple(notes))
