"""Joint tests of several targets, and the analysis of deviance."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from wilks.api.export import export_array
from wilks.errors import DataError
from wilks.inference.joint.anova import run_term_tests
from wilks.inference.joint.calibration import JointTestResult
from wilks.inference.joint.hypothesis import run_joint_test
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import build_quantity
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array, Numeric, ignore_float_errors
from wilks.numerics.progress import show_progress
from wilks.output.formatting import MISSING_TEXT, format_exact, format_number, format_pvalue
from wilks.output.protocols import Covariates, TargetLike
from wilks.output.serialization import to_json
from wilks.output.summary import MAX_DISPLAYED_GROUPS, Summary, SummaryMixin

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ("statistic", "df", "pvalue", "method")
_HEADER = ("statistic", "df", "p-value", "method")


@dataclass(frozen=True, repr=False)
class JointTest(SummaryMixin):
    """A test of several constraints at once, from `Fit.test` or `Fit.anova`.

    Attributes
    ----------
    hypothesis : str
        The null hypothesis, or the term that it omits.
    statistic, pvalue : float or ndarray
        The likelihood ratio (Wald's statistic if `method` is "wald" for a sandwich covariance or by request), and its
        calibrated p-value. With groups they are arrays, NaN where there is no test.
    df : int
        The number of constraints.
    method : str or ndarray
        The method that gave the p-value.
    groups : ndarray or None
        The group labels.

    Examples
    --------
    >>> import wilks
    >>> wilks.fit([1.0, 2.0, 6.0, 4.0], "normal").test(["mu", "sigma"], [3, 2]).df
    2
    """

    hypothesis: str
    statistic: Numeric
    df: int
    pvalue: Numeric
    method: Any
    groups: Array | None = None

    def _build_summary(self) -> Summary:
        return summarize_test(f"Joint test of {self.hypothesis}", self)


class Anova(SummaryMixin, Mapping[str, JointTest]):
    """The result of `Fit.anova`: a mapping from each term to its `JointTest`, which prints as a table.

    Parameters
    ----------
    tests : dict
        The test of each term.
    groups : array or None
        The fit's group labels.
    is_wald : bool
        Whether the statistics are Wald statistics, as with a sandwich covariance, and not likelihood ratios.

    Examples
    --------
    >>> import wilks
    >>> table = {"arm": list("aabbcc"), "y": [1.0, 2.0, 4.0, 6.0, 7.0, 9.0]}
    >>> list(wilks.fit("y ~ arm", "normal", data=table).anova())
    ['arm']
    """

    def __init__(self, tests: Mapping[str, JointTest], groups: Array | None, is_wald: bool) -> None:
        self._tests, self._groups, self._is_wald = dict(tests), groups, is_wald

    def __getitem__(self, term: str) -> JointTest:
        return self._tests[term]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tests)

    def __len__(self) -> int:
        return len(self._tests)

    def _iterate_records(self) -> Iterator[dict[str, Any]]:
        for index, label in enumerate([None] if self._groups is None else self._groups):
            for term, test in self._tests.items():
                record = {"term": term, **dict(zip(_COLUMNS, _get_row(test, index), strict=True))}
                yield record if self._groups is None else {"group": label, **record}

    def to_dict(self) -> Any:
        """Convert the table to the types of strict JSON.

        Returns
        -------
        list of dict
            An entry for each group and term, with its `term`, `statistic`, `df`, `pvalue` and `method`.

        Examples
        --------
        >>> import wilks
        >>> table = {"arm": list("aabbcc"), "y": [1.0, 2.0, 4.0, 6.0, 7.0, 9.0]}
        >>> wilks.fit("y ~ arm", "normal", data=table).anova().to_dict()[0]["df"]
        2
        """
        return to_json(list(self._iterate_records()))

    def to_frame(self) -> pd.DataFrame:
        """Convert the table to a data frame.

        Returns
        -------
        pandas.DataFrame
            A row for each group and term.

        Examples
        --------
        >>> import wilks
        >>> table = {"arm": list("aabbcc"), "y": [1.0, 2.0, 4.0, 6.0, 7.0, 9.0]}
        >>> list(wilks.fit("y ~ arm", "normal", data=table).anova().to_frame())
        ['term', 'statistic', 'df', 'pvalue', 'method']
        """
        import pandas as pd

        return pd.DataFrame(self._iterate_records())

    def _build_summary(self) -> Summary:
        count = 1 if self._groups is None else min(len(self._groups), MAX_DISPLAYED_GROUPS)
        rows = [[term, *_format_row(test, group)] for group in range(count) for term, test in self._tests.items()]
        title = "Wald tests of terms (type II)" if self._is_wald else "Analysis of deviance (type II)"
        footer = ["Each term is adjusted for all others, except the interactions that contain it."]
        if self._is_wald and any(np.isnan(test.pvalue).all() for test in self._tests.values()):
            footer.append("A term has no test if it has too many coefficients for the clusters, or for a Wald test.")
        return Summary(title, [], ["term", *_HEADER], rows, (0, 4), footer).add_group_column(self._groups)


def _get_row(test: Any, group: int) -> tuple[float, int, float, str]:
    statistic, pvalue, method = (np.ravel(x)[group].item() for x in (test.statistic, test.pvalue, test.method))
    return statistic, test.df, pvalue, method


def _format_row(test: Any, group: int) -> list[str]:
    statistic, df, pvalue, method = _get_row(test, group)
    return [format_number(statistic), str(df), format_pvalue(pvalue), MISSING_TEXT if np.isnan(pvalue) else method]


def summarize_test(title: str, test: Any, notes: Sequence[str] = ()) -> Summary:
    """Return the table of a `JointTest` or a `LikelihoodRatioTest`, with a row for each group."""
    rows = [_format_row(test, group) for group in range(min(np.size(test.pvalue), MAX_DISPLAYED_GROUPS))]
    return Summary(title, [], _HEADER, rows, (3,), notes=notes).add_group_column(test.groups)


def _export_test(hypothesis: str, result: JointTestResult, groups: Array | None) -> JointTest:
    statistic, pvalue, method = (export_array(x, groups) for x in (result.statistic, result.pvalue, result.method))
    return JointTest(hypothesis, statistic, result.df, pvalue, method, groups)


def compute_joint_test(
    solution: Solution,
    groups: Array | None,
    targets: Sequence[TargetLike],
    values: Any,
    method: str,
    at: Covariates,
    options: InferenceOptions,
) -> JointTest:
    """Test that each of `targets` equals its entry of `values`, or the single value."""
    if options.side != "both" or options.link or options.information != "observed":
        raise DataError("alternative=, link= and information= apply to a test of one target, not to a list of targets.")
    try:
        numbers = np.broadcast_to(np.asarray(values, dtype=float), len(targets)).tolist()
    except (TypeError, ValueError):
        numbers = []
    if not numbers:
        raise DataError(f"value must be one number, or one for each of the {len(targets)} targets, not {values!r}.")
    tested = [(build_quantity(solution.model, target, at), x) for target, x in zip(targets, numbers, strict=True)]
    hypothesis = ", ".join(f"{quantity.label} = {format_exact(value)}" for quantity, value in tested)
    return _export_test(hypothesis, run_joint_test(solution, tested, method, options), groups)


@show_progress("Testing the terms")
@ignore_float_errors
def compute_anova(solution: Solution, groups: Array | None, method: str, options: InferenceOptions) -> Anova:
    """Test each term of a regression."""
    results = run_term_tests(solution, method, options)
    tests = {term: _export_test(term, result, groups) for term, result in results.items()}
    return Anova(tests, groups, method == "wald" or solution.df is not None)
