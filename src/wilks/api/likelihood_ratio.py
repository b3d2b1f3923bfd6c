"""`wilks.lr_test`: the likelihood-ratio test of nested fits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wilks.api.export import export_array
from wilks.api.joint_tests import summarize_test
from wilks.api.result import Fit
from wilks.errors import DataError
from wilks.inference.likelihood_ratio import run_likelihood_ratio_test
from wilks.inference.request import InferenceOptions
from wilks.numerics.arrays import Array, Numeric, ignore_float_errors
from wilks.numerics.progress import show_progress
from wilks.output.summary import Summary, SummaryMixin


@dataclass(frozen=True, repr=False)
class LikelihoodRatioTest(SummaryMixin):
    """The result of `lr_test`.

    Attributes
    ----------
    statistic, pvalue : float or ndarray
        Twice the gain in log-likelihood, and its p-value. With groups they are arrays, NaN where there is no test.
    df : int
        The difference in the number of free parameters.
    boundary : bool
        Whether the smaller model is on a boundary of the larger, so that the limiting distribution is a mixture.
    notes : tuple of str
        Assumptions behind the p-value.
    groups : ndarray or None
        The group labels.
    method : str or ndarray
        The method that gave the p-value.

    Examples
    --------
    >>> import wilks
    >>> counts = [0, 0, 1, 2, 9, 14]
    >>> test = wilks.lr_test(wilks.fit(counts, "poisson"), wilks.fit(counts, "negative_binomial"))
    >>> test.df, test.boundary
    (1, True)
    """

    statistic: Numeric
    df: int
    pvalue: Numeric
    boundary: bool
    notes: Sequence[str]
    groups: Array | None = None
    method: Any = "profile"

    def _build_summary(self) -> Summary:
        return summarize_test("Likelihood-ratio test" + "s" * (self.groups is not None), self, self.notes)


@show_progress("Testing")
@ignore_float_errors
def lr_test(
    smaller: Fit, larger: Fit, method: str = "auto", rng: Any = None, replicates: int | None = None
) -> LikelihoodRatioTest:
    """Test a model against a larger one that contains it, by the likelihood ratio.

    Parameters
    ----------
    smaller, larger : Fit
        Maximum-likelihood fits to the same rows. Their families may differ; the nesting is verified numerically.
    method : {"auto", "exact", "rstar", "bootstrap", "profile"}
        The null distribution. The default selects the most accurate that applies: the F test, Skovgaard's adjustment
        or simulation. "profile" is the large-sample chi-square distribution.
    rng, replicates : optional
        The seed and the size of a bootstrap, as for `Fit.interval`.

    Returns
    -------
    LikelihoodRatioTest
        The `statistic`, `df` and `pvalue`.

    Raises
    ------
    DataError
        The fits differ in their rows or groups, are not nested, or have `weights` or a sandwich covariance.
    NonRegularError
        A tested parameter is non-regular, or several that are not sds of random effects are on a boundary.

    Examples
    --------
    >>> import wilks
    >>> x = [1.0, 2.0, 6.0]
    >>> round(wilks.lr_test(wilks.fit(x, "normal", fixed={"mu": 0}), wilks.fit(x, "normal")).statistic, 3)
    3.224
    """
    if not isinstance(smaller, Fit) or not isinstance(larger, Fit):
        raise DataError("lr_test takes two results of wilks.fit: the smaller model, then the larger.")
    if not np.array_equal(np.asarray(smaller.groups), np.asarray(larger.groups)):
        raise DataError("The two fits have different groups. To test whether groups differ, put them in a formula.")
    options = InferenceOptions(rng=rng, replicates=replicates)
    result = run_likelihood_ratio_test(smaller.solution, larger.solution, method, options)
    test = result.test
    notes = []
    if boundary := result.boundary_parameters:
        values, is_single = " and ".join(f"{name} = {limit:g}" for name, limit in boundary.items()), len(boundary) == 1
        notes.append(
            f"The smaller model has {values}, on the boundary of {'its range' if is_single else 'their ranges'}, so "
            f"{'the limiting distribution is' if is_single else 'the p-value is an upper bound, from'} "
            f"an equal mixture of chi-square distributions with {test.df - 1} and {test.df} degrees of freedom."
        )
    if not result.is_nesting_verified:
        notes.append("That these likelihoods are nested and of the same data could not be checked.")
    statistic, pvalue, used = (export_array(x, larger.groups) for x in (test.statistic, test.pvalue, test.method))
    return LikelihoodRatioTest(statistic, test.df, pvalue, bool(boundary), tuple(notes), larger.groups, used)
