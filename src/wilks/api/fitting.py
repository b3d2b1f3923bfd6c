"""`wilks.fit`: from the user's arguments, through a dataset and an estimator, to a `Fit`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from wilks.api.fit_observations import read_observations
from wilks.api.fit_request import FitRequest
from wilks.api.result import Fit
from wilks.data.retained_inputs import Indicator
from wilks.data.rows import Between
from wilks.errors import DataError
from wilks.estimation.dispatch import estimate_parameters
from wilks.estimation.status_messages import build_failure_error, warn_failed_groups
from wilks.families.recipe import Recipe
from wilks.models.solution import ModelSpecification
from wilks.numerics.arrays import Array, ignore_float_errors
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.progress import show_progress
from wilks.numerics.tolerances import LOGLIK_TOLERANCE

if TYPE_CHECKING:
    from wilks.api import exceedances
    from wilks.models.regression import structure
else:
    exceedances = LazyModule("wilks.api.exceedances")
    structure = LazyModule("wilks.models.regression.structure")


def between(lower: Any, upper: Any) -> Between:
    """Describe an interval-censored response: each value is known only to lie in (lower, upper].

    Parameters
    ----------
    lower, upper : array_like or str
        The limits, or with `data=`, the names of their columns. NaN or an infinity is an open limit, which gives
        left or right censoring. Equal limits are an exact value.

    Returns
    -------
    Between
        A response for `fit` or `compare`, which validate it.

    Examples
    --------
    >>> import wilks
    >>> response = wilks.between([0, 1, 1, 2], [1, 2, 2, float("inf")])
    >>> round(wilks.fit(response, "exponential").estimates["rate"], 3)
    0.56
    """
    return Between(lower, upper)


@show_progress("Fitting")
@ignore_float_errors
def fit(
    response: Any,
    family: Any,
    *,
    data: Any = None,
    fixed: Mapping[str, Any] | None = None,
    trials: Any = None,
    event: Any = None,
    cause: Any = None,
    truncate: tuple[Any, Any] | None = None,
    threshold: float | None = None,
    rows_per_period: float | None = None,
    counts: Any = None,
    weights: Any = None,
    covariance: str | None = None,
    cluster: Any = None,
    by: Any = None,
    axis: int | None = None,
    offset: Any = None,
    predictors: Mapping[str, Any] | None = None,
    design: Any = None,
    coefficients: Mapping[str, float] | None = None,
    link: str | None = None,
    estimator: str = "mle",
    quadrature_points: int | None = None,
    missing: str | None = None,
    start: Mapping[str, float] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    keep_totals: bool | None = None,
) -> Fit:
    """Fit a family to data, by maximum likelihood unless another `estimator` is named.

    An option that is "per row" takes one value, an array, or the name of a column of `data`.

    Parameters
    ----------
    response : array_like, str, Between or scipy.stats.CensoredData
        The observations. With `data`, also the name of a column, or a formula such as `"hours ~ load + supplier"`.
        Random terms have lme4's syntax: `"hours ~ load + (1|batch)"`.
    family : str, Family or scipy.stats distribution
        A string is a name from `list_families()`.
    data : data frame, dict or path, optional
        A table, or the path of a CSV, Parquet or Excel file.
    fixed : dict, optional
        Known parameters or coefficients, such as `{"sigma": 2.0}`. They are omitted from the results.
        A column name or an array gives a parameter a value per row, as in `{"sigma": "error"}`.
    trials : per row, optional
        The number of binomial trials.
    event : per row, optional
        1 if the value was observed, and 0 if it is right-censored.
    cause : per row, optional
        With `competing_risks`, the number of the component that caused each failure, counted from 1. It is missing or
        0 if the cause is unknown or the row is censored.
    truncate : (lower, upper), optional
        Each is per row or None. A row could have been observed only in (lower, upper].
    threshold : float, optional
        Fit peaks over this threshold. `family`, such as "gpd", describes the excesses, and the further parameter
        `exceedance` is the probability of one. Targets are on the scale of the data.
    rows_per_period : float, optional
        With `threshold`, the rows in one period of `return_level(T)`, such as 365 for daily rows. The default is 1.
    counts : per row, optional
        Frequency weights: how many times the row occurred.
    weights : per row, optional
        Sampling weights. They imply the sandwich covariance.
    covariance : {"model", "sandwich"}, optional
        The default is "model", unless `weights` or `cluster` is given.
    cluster : per row, optional
        Labels; rows with the same one may be dependent. They imply the sandwich covariance.
    by : per row, optional
        Labels. Each gets its own fit, and all are solved together.
    axis : int, optional
        For a matrix, fit each slice along this axis.
    offset : per row, optional
        A known term on the link scale; also an expression such as `"log(exposure)"`.
    predictors : dict, optional
        Covariates by parameter, as formulas or matrices, such as `{"sigma": "~ x"}`.
    design : array_like, optional
        A design matrix instead of a formula. No intercept is added, and its columns are `x0`, `x1`, ...
    coefficients : dict, optional
        Names and starting values. The formula's right side is then an expression in them and the columns, such as
        `"rate ~ Vm * conc / (K + conc)"`, and the default `link` is the identity.
    link : {"identity", "log", "logit", "probit", "cloglog", "inverse"}, optional
        The link of the parameter that the formula models. The default follows from that parameter's range.
    estimator : {"mle", "moments", "spacing", "firth", "reml"}
        Maximum likelihood, the method of moments, maximum product of spacings, Firth's penalized likelihood, or,
        for a normal response with random terms, restricted maximum likelihood.
    quadrature_points : int, optional
        With random terms, the adaptive Gauss-Hermite nodes per effect; 1 is Laplace's approximation. The default makes
        the log-likelihood accurate to 0.001 for one grouping factor, and is 1 for several.
    missing : {"drop", "raise"}, optional
        The default is to drop and count incomplete rows of a table, and to raise for arrays.
    start : dict, optional
        Starting values by name. Built-in families need none.
    encoding : str, optional
        The encoding of a text file that is not UTF-8.
    sheet : str, optional
        The name of a workbook's sheet.
    decimal : str, optional
        The decimal mark of a text file, if it is ambiguous.
    keep_totals : bool, optional
        Treat rows that look like totals or subtotals of other rows as observations. By default they raise DataError.

    Returns
    -------
    Fit
        The estimates, from which intervals, tests, predictions and plots follow.

    Raises
    ------
    DataError
        The data, a name or an option is invalid.
    NoMaximumError
        The maximum likelihood estimate does not exist.
    NotIdentifiableError
        The data cannot distinguish between parameter values.
    ConvergenceError
        The solver failed. With groups, each of these failures becomes a group's `status`, with one warning.

    Examples
    --------
    >>> import wilks
    >>> result = wilks.fit([2.0, 3.0, 5.0, 10.0], "exponential", event=[1, 1, 1, 0])
    >>> round(result.estimates["rate"], 3)
    0.15
    """
    request = FitRequest({name: value for name, value in locals().items() if value is not None})
    family, (rows, dataset, design), retained_arguments = read_observations(request)
    if threshold is not None:
        exceedances.require_exceedances(dataset, threshold)
    regression = None
    if design is not None:
        link = None if family.traits.has_levels or coefficients else link  # These families apply it themselves.
        regression = structure.Regression(family, structure.select_modeled_parameter(family), link, design)
    use_sandwich = covariance == "sandwich" or weights is not None or cluster is not None
    specification = ModelSpecification(family, estimator, dict(start) if start else None, use_sandwich, regression)
    solution = estimate_parameters(
        *(request.effects.add_effects(specification, rows, dataset) if request.effects else (specification, dataset))
    )
    if rows.labels is not None:
        warn_failed_groups(solution)
    elif solution.status.item() and not solution.is_usable[0]:
        raise build_failure_error(solution)
    recipe = Recipe(
        "fit", retained_arguments or partial(_load_streamed_arguments, request.locate_call(), solution.loglik)
    )
    return Fit(solution, rows.labels, rows.dropped_count, request.summarize_call(), rows.unlabelled_count, recipe)


@ignore_float_errors
def _load_streamed_arguments(call_arguments: dict[str, Any], loglik: Array) -> dict[str, Any]:
    """Return the arguments of a streamed fit with its columns in memory, after checking that they give `loglik`."""
    request = FitRequest(call_arguments)
    request.allows_streaming = False
    arguments = read_observations(request)[2] or {}
    columns = {name: c.build_array() if isinstance(c, Indicator) else c for name, c in arguments["data"].items()}
    refit_arguments: dict[str, Any] = arguments | {"data": columns}
    refitted = fit(**refit_arguments).solution.loglik
    if refitted.shape != loglik.shape or not np.allclose(refitted, loglik, 1e-10, LOGLIK_TOLERANCE, equal_nan=True):
        raise DataError("This fit was computed in chunks, and its data have changed since. Fit them again to save it.")
    return arguments
