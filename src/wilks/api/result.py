"""`Fit`: the immutable result of fitting, from which all inference starts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from wilks.api.export import copy_read_only, export_array, export_interval
from wilks.errors import DataError
from wilks.estimation.status_messages import build_status_notes
from wilks.families.family import Family
from wilks.families.recipe import Recipe
from wilks.inference.modeled_targets import build_modeled_quantity
from wilks.inference.request import InferenceOptions, convert_alternative_to_side
from wilks.inference.targets import Quantity, compute_estimate_and_error
from wilks.models.capabilities import SupportsRows, get_conditional_model, require_capability
from wilks.models.partitioned_solution import get_group_statuses
from wilks.models.solution import Solution, has_rows, require_rows
from wilks.numerics.arrays import Array, Numeric, ignore_float_errors, lazy_property
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.progress import show_progress
from wilks.optimize.diagnosis import Status
from wilks.output.records import Estimate, HypothesisTest, Interval

if TYPE_CHECKING:
    from os import PathLike
    from pathlib import Path

    import pandas as pd
    from matplotlib.axes import Axes

    from wilks.api import contrasts as contrasts_api
    from wilks.api import coverage as coverage_api
    from wilks.api import forecast as forecast_api
    from wilks.api import goodness_of_fit as goodness_of_fit_api
    from wilks.api import joint_tests as joint_tests_api
    from wilks.api import posterior as posterior_api
    from wilks.api import predict as predict_api
    from wilks.api import random_effects as random_effects_api
    from wilks.inference import information as information_matrix
    from wilks.inference import methods
    from wilks.inference.prediction import distribution as fitted_distribution
    from wilks.output import plots, presentation
    from wilks.output import report as html_report
    from wilks.output.protocols import Covariates, TargetLike, Targets
    from wilks.output.storage import writer as storage
else:
    contrasts_api = LazyModule("wilks.api.contrasts")
    joint_tests_api = LazyModule("wilks.api.joint_tests")
    coverage_api = LazyModule("wilks.api.coverage")
    forecast_api = LazyModule("wilks.api.forecast")
    goodness_of_fit_api = LazyModule("wilks.api.goodness_of_fit")
    posterior_api = LazyModule("wilks.api.posterior")
    predict_api = LazyModule("wilks.api.predict")
    random_effects_api = LazyModule("wilks.api.random_effects")
    methods = LazyModule("wilks.inference.methods")
    information_matrix = LazyModule("wilks.inference.information")
    fitted_distribution = LazyModule("wilks.inference.prediction.distribution")
    plots = LazyModule("wilks.output.plots")
    presentation = LazyModule("wilks.output.presentation")
    html_report = LazyModule("wilks.output.report")
    storage = LazyModule("wilks.output.storage.writer")

_STATUS_NAMES = np.array([status.name.lower() for status in Status])


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model, as returned by `fit` and `fit_likelihood`.

    A fit is immutable and can be pickled: each array or dict that it returns is a copy or is read-only. With `by` or
    `axis`, each number becomes an array whose first axis follows `groups`.

    Attributes
    ----------
    groups : ndarray or None
        The group labels, or None for a single fit.
    dropped : int or ndarray
        The number of rows dropped for missing values.
    unlabelled : int
        The number of further rows dropped because their `by` label was missing.
    solution : Solution
        The solver's state. It is internal, and may change between versions.

    Examples
    --------
    >>> import wilks
    >>> fit = wilks.fit([1.0, 2.0, 5.0], "exponential")
    >>> fit.status, fit.n, round(fit.estimates["rate"], 3)
    ('ok', 3, 0.375)
    """

    solution: Solution
    groups: Array | None = None
    dropped: Numeric = 0
    _call: Mapping[str, Any] | None = None
    unlabelled: int = 0
    _recipe: Recipe | None = None

    def __post_init__(self) -> None:
        if self.groups is not None:
            object.__setattr__(self, "groups", copy_read_only(self.groups))
        if isinstance(self.dropped, np.ndarray):
            object.__setattr__(self, "dropped", copy_read_only(self.dropped))

    def __reduce__(self) -> tuple[Any, ...]:
        """Rebuild through the constructor, since a copied array loses its read-only flag."""
        return type(self), (self.solution, self.groups, self.dropped, self._call, self.unlabelled, self._recipe)

    def _export_by_name(self, values: Array) -> dict[str, Numeric]:
        return dict(zip(self.names, values[:, 0].tolist() if self.groups is None else values.copy(), strict=True))

    @property
    def call(self) -> Mapping[str, Any] | None:
        """The arguments of `wilks.fit`, with `...` in place of each array or table."""
        return deepcopy(self._call)

    @property
    def _input_paths(self) -> list[str]:
        """The data files, which no output may replace."""
        if self._recipe and self._recipe.function == "fit_joint":
            return [path for fit in self._recipe.arguments["fits"].values() for path in fit._input_paths]
        return [self._call["source"]] if self._call and "source" in self._call else []

    @property
    def family(self) -> Family:
        """The fitted family, with its fixed parameters. A result of `fit_likelihood` has none."""
        return require_capability(get_conditional_model(self.solution.model), SupportsRows, "fit.family").family

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the free parameters and coefficients, in the order of `cov`."""
        return self.solution.model.names

    @property
    def status(self) -> Any:
        """One of "ok", "boundary" and "non_regular"; or, for a group that has no fit, the cause."""
        return export_array(_STATUS_NAMES[get_group_statuses(self.solution)], self.groups)

    @property
    def n(self) -> Numeric:
        """The number of observations, in which a row with `counts=k` counts k times."""
        return export_array(self.solution.model.observation_counts.astype(np.int64), self.groups)

    @property
    @ignore_float_errors
    def estimates(self) -> dict[str, Numeric]:
        """The estimates by name."""
        return self._export_by_name(self.solution.estimates)

    @property
    def se(self) -> dict[str, Numeric]:
        """The standard errors by name: NaN for a parameter that is on a boundary or non-regular."""
        return self._export_by_name(self.solution.standard_errors)

    @property
    @ignore_float_errors
    def cov(self) -> Array:
        """The covariance matrix of the estimates: by default, the inverse of the observed information."""
        return export_array(self.solution.estimates_and_covariance[1], self.groups)

    @property
    def loglik(self) -> Numeric:
        """The log-likelihood at the estimates, including every constant."""
        return export_array(np.where(self.solution.is_usable, self.solution.loglik, np.nan), self.groups)

    def _compute_information_criterion(self, penalty: Numeric) -> Numeric:
        is_weighted = has_rows(self.solution) and self.solution.model.dataset.has_sampling_weights
        return penalty * self.solution.parameter_count - 2 * self.loglik + (np.nan if is_weighted else 0.0)

    @property
    def aic(self) -> Numeric:
        """Akaike's information criterion. NaN with sampling `weights`."""
        return self._compute_information_criterion(2.0)

    @property
    @ignore_float_errors
    def bic(self) -> Numeric:
        """The Bayesian information criterion. NaN with sampling `weights`, or if `n` is unknown."""
        n = self.solution.model.observation_counts
        return self._compute_information_criterion(export_array(np.log(np.where(n > 0, n, np.nan)), self.groups))

    @lazy_property
    @ignore_float_errors
    def notes(self) -> tuple[str, ...]:
        """Sentences on whatever affects the interpretation of the estimates, such as dropped rows or a boundary."""
        count = int(np.sum(self.dropped)) + self.unlabelled
        subject = "1 row with missing values was" if count == 1 else f"{count:,} rows with missing values were"
        dropped_notes = [f"{subject} dropped."] if count else []
        return (*dropped_notes, *build_status_notes(self.solution), *self.solution.notes, *self.solution.model.notes)

    @property
    @ignore_float_errors
    def distribution(self) -> Any:
        """The fitted distribution, with the methods of a frozen `scipy.stats` one. For a regression, use `predict`."""
        solution = require_rows(self.solution, "A fitted distribution")
        parameters, columns = fitted_distribution.compute_distribution_parameters(solution)
        values = {name: export_array(value, self.groups) for name, value in parameters.items()}
        return solution.model.parametrization.family.freeze_distribution(values | columns)

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """By grouping factor, each level's conditional `mode` and `sd`, and a 95% interval that allows for the error
        of the estimates.
        """
        return random_effects_api.build_effect_frames(self.solution, self.groups)

    @ignore_float_errors
    def loglik_at(self, values: Mapping[str, float]) -> Numeric:
        """Evaluate the log-likelihood of all the data at any parameter values.

        Parameters
        ----------
        values : dict
            A value for each of `names`.

        Returns
        -------
        float or ndarray
            The log-likelihood; -inf if an observation is outside the support.

        Raises
        ------
        DataError
            A parameter is missing, unknown or outside its range.

        Examples
        --------
        >>> import wilks
        >>> round(wilks.fit([1.0, 2.0, 5.0], "exponential").loglik_at({"rate": 1}), 3)
        -8.0
        """
        return export_array(information_matrix.compute_loglik(self.solution, values), self.groups)

    @ignore_float_errors
    def information(self, kind: str = "observed", values: Mapping[str, float] | None = None) -> Array:
        """Compute the information matrix of all the data.

        Parameters
        ----------
        kind : {"observed", "expected"}
            The negative Hessian of the log-likelihood, or its expectation (the Fisher information).
        values : dict, optional
            The parameter values at which to evaluate it. The default is the estimates.

        Returns
        -------
        ndarray
            A square matrix in the order of `names`.

        Raises
        ------
        DataError
            `kind="expected"` and the data are censored.
        NonRegularError
            The likelihood is discontinuous, or `kind="observed"` and the log-density has a kink.

        Examples
        --------
        >>> import wilks
        >>> wilks.fit([1.0, 2.0, 5.0], "exponential").information(values={"rate": 0.5}).round(3)
        array([[12.]])
        """
        return export_array(information_matrix.compute_information(self.solution, kind, values), self.groups)

    @ignore_float_errors
    def estimate(self, target: TargetLike, at: Covariates = None) -> Estimate:
        """Estimate a target, with its standard error by the delta method.

        Parameters
        ----------
        target : str or callable
            A parameter, an expression such as `"quantile(0.1)"`, or a function of the parameters.
        at : dict, optional
            In a regression, the covariate values at which to evaluate the target.

        Returns
        -------
        Estimate
            The `value` and its `se`.

        Raises
        ------
        DataError
            `target` or `at` is invalid.

        Examples
        --------
        >>> import wilks
        >>> mean = wilks.fit([1.0, 2.0, 5.0], "exponential").estimate("mean()")
        >>> round(mean.value, 3), round(mean.se, 3)
        (2.667, 1.54)
        """
        quantity = build_modeled_quantity(self.solution, target, at)
        value, error = compute_estimate_and_error(self.solution, quantity)
        value = quantity.convert_to_reported(value)
        return Estimate(quantity.label, export_array(value, self.groups), export_array(error, self.groups))

    def interval(
        self,
        target: TargetLike,
        level: float = 0.95,
        method: str = "auto",
        side: str = "both",
        link: str | None = None,
        information: str = "observed",
        at: Covariates = None,
        rng: Any = None,
        replicates: int | None = None,
    ) -> Interval:
        """Compute a confidence interval for a target.

        Parameters
        ----------
        target : str or callable
            A parameter, an expression such as `"quantile(0.1)"`, or a function of the parameters.
        level : float
            The confidence level, between 0 and 1.
        method : str
            "wald", "score", "profile", "rstar", "exact", "bootstrap", "jackknife", "sparse", "quasi",
            "corrected_wald" or "satterthwaite". The default, "auto", selects the most accurate one that applies.
        side : {"both", "lower", "upper"}
            A two-sided interval, or a one-sided bound.
        link : {"identity", "log", "logit", "natural"}, optional
            The scale on which a Wald interval is symmetric.
        information : {"observed", "expected"}
            The information matrix of a Wald interval.
        at : dict, optional
            In a regression, the covariate values at which to evaluate the target.
        rng : int or numpy.random.Generator, optional
            The seed of the bootstrap. The default is fixed, so results are reproducible.
        replicates : int, optional
            The number of bootstrap replicates.

        Returns
        -------
        Interval
            It unpacks as `lower, upper`. A group with no interval has NaN limits.

        Raises
        ------
        DataError
            `target` or an option is invalid.
        NonRegularError
            `method` does not apply to this fit and target.
        ConvergenceError
            A refit that the method needs failed. A limit that cannot be located is a bound, with a warning.

        Examples
        --------
        >>> import wilks
        >>> interval = wilks.fit(7, "binomial", trials=120).interval("p")
        >>> round(interval.lower, 4), round(interval.upper, 4), interval.method
        (0.0238, 0.1165, 'exact')
        """
        intervals = self.intervals(level, method, side, link, information, at, rng, replicates, targets=[target])
        return intervals.popitem()[1]

    @show_progress("Computing intervals")
    @ignore_float_errors
    def intervals(
        self,
        level: float = 0.95,
        method: str = "auto",
        side: str = "both",
        link: str | None = None,
        information: str = "observed",
        at: Covariates = None,
        rng: Any = None,
        replicates: int | None = None,
        *,
        targets: TargetLike | Sequence[TargetLike] | None = None,
    ) -> dict[str, Interval]:
        """Compute the confidence intervals of several targets in one batch. They are not simultaneous.

        Parameters
        ----------
        level, method, side, link, information, at, rng, replicates
            As for `interval`.
        targets : str, callable or list of these, optional
            The default is every parameter.

        Returns
        -------
        dict
            An `Interval` for each target, by its label.

        Raises
        ------
        DataError, NonRegularError, ConvergenceError
            As for `interval`.

        Examples
        --------
        >>> import wilks
        >>> intervals = wilks.fit([1.0, 2.0, 6.0], "normal").intervals()
        >>> {name: round(interval.upper, 2) for name, interval in intervals.items()}
        {'mu': 9.57, 'sigma': 16.63}
        """
        options, groups = InferenceOptions(level, side, link, information, rng, replicates), self.groups
        if isinstance(targets, str) or callable(targets):
            targets = [targets]
        targets = self.names if targets is None else targets
        quantities = [build_modeled_quantity(self.solution, target, at) for target in targets]
        results = methods.compute_limits(self.solution, quantities, method, options)
        methods.complete_limits(self.solution, results, quantities)
        intervals: dict[str, Interval] = {}
        method_names = results.method_names
        for index, quantity in enumerate(quantities):
            limits, used = results.values[index], method_names[index]
            estimate, label = quantity.convert_to_reported(self._compute_point_estimate(quantity)), quantity.label
            if label in intervals and label not in targets:  # Distinct functions can have the same label.
                label = f"{label} ({len(intervals) + 1})"
            intervals[label] = export_interval(
                label, estimate, quantity.convert_to_reported(limits), level, used, groups
            )
        return intervals

    def _compute_point_estimate(self, quantity: Quantity) -> Array:
        if quantity.parameter_name in self.names:
            return self.solution.estimates[self.names.index(quantity.parameter_name)]
        return compute_estimate_and_error(self.solution, quantity)[0]

    @show_progress("Testing")
    @ignore_float_errors
    def test(
        self,
        target: TargetLike | Sequence[TargetLike],
        value: float | Sequence[float],
        method: str = "auto",
        alternative: str = "two-sided",
        at: Covariates = None,
        link: str | None = None,
        information: str = "observed",
        rng: Any = None,
        replicates: int | None = None,
    ) -> HypothesisTest | joint_tests_api.JointTest:
        """Test that a target equals `value`. The test rejects exactly the values outside the same method's interval.

        Parameters
        ----------
        target : str, callable or list of these
            A parameter, an expression such as `"quantile(0.1)"`, or a function of the parameters. A list is tested
            jointly, with the methods of `lr_test` and "wald".
        value : float or list of float
            The value of each target under the null hypothesis.
        alternative : {"two-sided", "less", "greater"}
            Where the target lies relative to `value` under the alternative hypothesis.
        method, at, link, information, rng, replicates
            As for `interval`.

        Returns
        -------
        HypothesisTest or JointTest
            The `statistic`, the `pvalue` and the `method` used; for a list of targets, also `df`.

        Raises
        ------
        DataError, NonRegularError, ConvergenceError
            As for `interval`. A quantile of a discrete family cannot be tested.

        Examples
        --------
        >>> import wilks
        >>> round(wilks.fit(9, "binomial", trials=10).test("p", 0.5, alternative="greater").pvalue, 4)
        0.0107
        """
        options = InferenceOptions(0.95, convert_alternative_to_side(alternative), link, information, rng, replicates)
        if isinstance(target, Sequence) and not isinstance(target, str):
            return joint_tests_api.compute_joint_test(self.solution, self.groups, target, value, method, at, options)
        if isinstance(value, Sequence) or np.ndim(value) or value is None:
            raise DataError(f"value must be one number for one target, not {value!r}.")
        quantity = build_modeled_quantity(self.solution, target, at)
        quantity.require_continuous("Test")
        results = methods.compute_test(self.solution, quantity, float(value), method, options)
        methods.complete_tests(self.solution, results, [quantity])
        outputs = (*results.values[0], results.method_names[0])
        statistic, pvalue, used = [export_array(output, self.groups) for output in outputs]
        return HypothesisTest(quantity.label, value, statistic, pvalue, used, alternative)

    def anova(self, method: str = "auto", rng: Any = None, replicates: int | None = None) -> joint_tests_api.Anova:
        """Test each term of a regression, adjusted for all others except the interactions that contain it (type II).

        Parameters
        ----------
        method : {"auto", "exact", "rstar", "bootstrap", "profile", "wald"}
            As for `lr_test`. With a sandwich covariance, the default is a Wald test.
        rng, replicates : optional
            As for `interval`.

        Returns
        -------
        Anova
            A mapping from each term to its `statistic`, `df` and `pvalue`, which prints as a table.

        Raises
        ------
        DataError
            The fit has no terms, or `method` does not apply.
        ConvergenceError
            A model without one of the terms could not be fitted.

        Examples
        --------
        >>> import wilks
        >>> table = {"arm": list("aabbcc"), "y": [1.0, 2.0, 4.0, 6.0, 7.0, 9.0]}
        >>> test = wilks.fit("y ~ arm", "normal", data=table).anova()["arm"]
        >>> test.df, round(test.pvalue, 4), test.method
        (2, 0.0298, 'exact')
        """
        options = InferenceOptions(rng=rng, replicates=replicates)
        return joint_tests_api.compute_anova(self.solution, self.groups, method, options)

    def contrast(
        self,
        target: TargetLike,
        at: Mapping[str, Any],
        versus: Mapping[str, Any],
        scale: str = "difference",
        level: float = 0.95,
        method: str = "auto",
        *,
        data: Any = None,
        **options: Any,
    ) -> Interval:
        """Compare a target between two settings of some covariates, averaged over the fitted values of the others.

        Parameters
        ----------
        target : str or callable
            An expression such as `"mean()"` or `"survival(365)"`, or a function of the parameters.
        at, versus : dict
            Covariate values. The target is averaged over the rows under each setting before the two are compared.
        scale : {"difference", "ratio"}
            The mean under `at` minus that under `versus`, or divided by it.
        level, method
            As for `interval`.
        data : table, dict or path, optional
            Other rows to average over, such as a standard population.
        **options
            `side`, `link`, `information`, `rng` and `replicates`, as for `interval`.

        Returns
        -------
        Interval
            It treats the rows' covariates as fixed. `summary` and `report` accept it as a target.

        Raises
        ------
        DataError
            The fit is not a regression, a setting is invalid, or the target is the same under both.
        NonRegularError, ConvergenceError
            As for `interval`.

        Examples
        --------
        >>> import wilks
        >>> table = {"arm": ["new", "old"], "cured": [30, 20]}
        >>> fit = wilks.fit("cured ~ arm", "binomial", data=table, trials=50)
        >>> round(fit.contrast("p", at={"arm": "new"}, versus={"arm": "old"}, scale="ratio").estimate, 3)
        1.5
        """
        request = InferenceOptions(level, **options)
        return contrasts_api.compute_contrast(
            self.solution, self.groups, target, (at, versus), scale, data, method, request
        )

    def posterior(self, prior: Any = "jeffreys", method: str = "auto") -> posterior_api.Posterior:
        """Combine the likelihood with a prior.

        Parameters
        ----------
        prior : str, frozen SciPy distribution, or dict
            `"jeffreys"`, `"flat"`, `"beta(a, b)"`, `"gamma(shape, rate)"`, `"normal(mean, sd)"` or a continuous
            distribution, for every parameter; or a dict of these by parameter, where the default is `"jeffreys"`.
        method : {"auto", "conjugate", "quadrature", "laplace", "normal"}
            How marginal posteriors are computed.

        Returns
        -------
        Posterior
            Credible intervals, quantiles and densities for any target.

        Raises
        ------
        DataError
            `prior` is invalid, the posterior is improper, or the fit has `weights` or a sandwich covariance.
        ConvergenceError
            The posterior could not be integrated accurately.

        Examples
        --------
        >>> import wilks
        >>> wilks.fit(7, "binomial", trials=30).posterior("beta(1, 1)").method
        'conjugate'
        """
        return posterior_api.compute_posterior(self, prior, method)

    def coverage(
        self,
        target: TargetLike,
        method: str = "auto",
        level: float = 0.95,
        replicates: int = 10_000,
        rng: Any = None,
        **options: Any,
    ) -> coverage_api.Coverage:
        """Compute an interval's coverage at the estimates, with this fit's size, design, truncation and censoring.

        Parameters
        ----------
        target, method, level, replicates, rng
            As for `wilks.coverage`.
        **options
            `prior`, `side`, `link`, `information` and `resamples`, as for `wilks.coverage`; `at`, as for `interval`.

        Returns
        -------
        Coverage
            With groups, its numbers are arrays.

        Raises
        ------
        DataError
            An option is invalid, or the model cannot be simulated.
        NonRegularError
            The target's estimate is on the boundary of its range.

        Examples
        --------
        >>> import wilks
        >>> round(wilks.fit(10, "binomial", trials=100).coverage("p", "wald").coverage, 3)
        0.932
        """
        return coverage_api.compute_fit_coverage(
            self.solution, self.groups, target, method, level, replicates, rng, **options
        )

    def forecast(self, horizon: float) -> forecast_api.Forecast:
        """Forecast the failures among the right-censored rows, each of which runs for a further `horizon`.

        Parameters
        ----------
        horizon : float
            The further time, in the response's units.

        Returns
        -------
        Forecast
            The expected number of failures, with intervals for it and for the count.

        Raises
        ------
        DataError
            No row is right-censored, or the fit has sampling weights or an upper truncation limit.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit([200, 500, 1000], "exponential", event=[1, 1, 0], counts=[1, 1, 100])
        >>> round(fit.forecast(1000).value, 2)
        1.97
        """
        return forecast_api.forecast_failures(self.solution, self.groups, horizon)

    def goodness_of_fit(self, rng: Any = None, replicates: int = 1999) -> goodness_of_fit_api.GoodnessOfFit:
        """Run the Anderson-Darling test, with a p-value from a parametric bootstrap that refits every replicate.

        Parameters
        ----------
        rng : int or numpy.random.Generator, optional
            The seed. The default is fixed, so results are reproducible.
        replicates : int
            The number of simulated samples.

        Returns
        -------
        GoodnessOfFit
            The `statistic`, the `pvalue` and its Monte Carlo error.

        Raises
        ------
        DataError
            The observations are not scalar, or the fit has `weights` or `cluster`.
        ConvergenceError
            The fitted distribution function could not be evaluated at every row.

        Examples
        --------
        >>> import wilks
        >>> wilks.fit([9.1, 9.7, 10.2, 10.4, 11.3], "exponential").goodness_of_fit().pvalue < 0.01
        True
        """
        return goodness_of_fit_api.assess_goodness_of_fit(self.solution, self.groups, rng, replicates)

    def predict(
        self, data: Any = None, target: str | None = None, *, offset: Any = None, trials: Any = None, **options: Any
    ) -> Any:
        """Evaluate a target at each row of `data`.

        Parameters
        ----------
        data : table, dict, path or matrix, optional
            The new rows; a matrix only for a fit with `design=`. The default is the fitted rows. With groups, each row
            uses its own group's fit if `data` has the `by` column; otherwise results have the shape (groups, rows).
        target : str, optional
            An expression such as `"quantile(0.1)"` or `"survival(50)"`. The default is `"mean()"`; for the ordinal and
            categorical families, the probability of each level; for a mixture or competing risks, the probability that
            each response, or each value in a vector `data`, belongs to each component.
        offset, trials : float, array_like or str, optional
            Per row. By default they are read from `data` as they were for the fit.
        **options
            For a path: `encoding`, `sheet` and `decimal`, as for `wilks.fit`.

        Returns
        -------
        Prediction
            The values, with confidence intervals and prediction intervals on request. The probabilities of levels are
            on the last axis of its arrays.

        Raises
        ------
        DataError
            `data` lacks a covariate or has an unknown level, or the observations are not scalar.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("y ~ x", "normal", data={"x": [0, 1, 2, 3], "y": [1.0, 2.0, 5.0, 6.0]})
        >>> fit.predict({"x": [4, 5]}).value.round(2)
        array([8. , 9.8])
        """
        return predict_api.predict_rows(self, data, target, offset, trials, options)

    def summary(self, targets: Targets = None, **options: Any) -> str:
        """Format the estimates, standard errors, intervals and notes as the text that `print(fit)` shows.

        Parameters
        ----------
        targets : str, callable, list or dict, optional
            Targets or results of `contrast` to show after the parameters. The keys of a dict are their labels.
        **options
            Those of `intervals`; `max_groups`: the number of groups to show (20), or None for all;
            `max_levels`: the most coefficients (20) of a categorical term that is shown in full, or None for all; and
            `exponentiate=True`, which shows a regression's coefficients as odds, rate or time ratios.

        Returns
        -------
        str
            A table. A missing interval is explained in a note.

        Raises
        ------
        DataError
            A target or an option is invalid.

        Examples
        --------
        >>> import wilks
        >>> "90% lower" in wilks.fit([1.0, 2.0, 5.0], "exponential").summary("mean()", level=0.9)
        True
        """
        return presentation.format_summary(self, targets, **options)

    def to_dict(self, targets: Targets = None, **options: Any) -> Any:
        """Convert the summary to the types of strict JSON.

        Parameters
        ----------
        targets : str, callable, list or dict, optional
            Targets to include besides the parameters.
        **options
            Those of `intervals`, and `exponentiate` as for `summary`.

        Returns
        -------
        dict or list of dict
            With groups, a list with an entry for each. NaN becomes None, and infinities "inf" and "-inf".

        Raises
        ------
        DataError
            A target or an option is invalid.

        Examples
        --------
        >>> import wilks
        >>> round(wilks.fit([1.0, 2.0, 5.0], "exponential").to_dict()["parameters"]["rate"]["estimate"], 3)
        0.375
        """
        return presentation.to_dict(self, targets, **options)

    def to_frame(self, targets: Targets = None, **options: Any) -> pd.DataFrame:
        """Convert the summary to a tidy table.

        Parameters
        ----------
        targets : str, callable, list or dict, optional
            Targets to include after the parameters.
        **options
            Those of `intervals`, and `exponentiate` as for `summary`.

        Returns
        -------
        pandas.DataFrame
            A row for each group and each parameter or target. A regression's has a `pvalue` for each coefficient.

        Raises
        ------
        DataError
            A target or an option is invalid.

        Examples
        --------
        >>> import wilks
        >>> wilks.fit([1.0, 2.0, 5.0], "exponential").to_frame("mean()")[["target", "estimate"]].round(3)
           target  estimate
        0    rate     0.375
        1  mean()     2.667
        """
        return presentation.to_frame(self, targets, **options)

    def plot(self, kind: str = "fit", ax: Axes | None = None, **options: Any) -> Axes:
        """Plot the fit.

        Parameters
        ----------
        kind : str
            "fit", "density", "cdf", "survival", "hazard", "qq", "probability", "return_level", "residuals", "profile",
            "region" or "intervals"; with random terms, "effects" (options `factor` and `effect`) or "forest"; with a
            threshold, "threshold" (options `target`, `at` and `thresholds`).
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default is a new figure.
        **options
            Every kind takes `group`, `level`, `xscale` and `yscale` ("linear" or "log"), `color` and `label`. Kinds
            with a band take `method` and `band`. Further options are `bins` ("fit", "density"), `at` and `by`
            ("cdf", "survival", "hazard"), `paper` ("probability"), `longest` ("return_level"), `target` and `at`
            ("profile", "region", "intervals"),
            and `methods`, `side`, `reference` and `exponentiate` ("intervals").

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.

        Raises
        ------
        DataError
            `kind` or an option is invalid, or does not apply to this fit.

        Examples
        --------
        >>> import wilks
        >>> ax = wilks.fit([1.0, 2.0, 5.0], "exponential").plot("profile", target="rate")
        >>> ax.get_xlabel()
        'rate'
        """
        return plots.plot(self, kind, ax, **options)

    def report(self, path: str | PathLike[str], targets: Targets = None, **options: Any) -> Path:
        """Write the summary, plots and checks as one self-contained HTML page.

        Parameters
        ----------
        path : str or path
            The file to write.
        targets : str, callable, list or dict, optional
            Targets to show after the parameters.
        **options
            Those of `summary`, and `title`.

        Returns
        -------
        pathlib.Path
            The file written.

        Raises
        ------
        DataError
            A target or an option is invalid.

        Examples
        --------
        >>> import wilks
        >>> wilks.fit([1.0, 2.0, 5.0], "exponential").report("fit.html").name
        'fit.html'
        """
        return html_report.write_report(self, path, targets, **options)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the fit to a file that `wilks.load` reads. The file contains the columns that the fit used.

        Parameters
        ----------
        path : str or path
            The file to write, by convention with the suffix `.wilks`. It is replaced atomically.

        Returns
        -------
        pathlib.Path
            The file written.

        Raises
        ------
        DataError
            `path` is not writable or is the data file, or the data of a streamed fit have changed.

        Examples
        --------
        >>> import wilks
        >>> wilks.fit([1.0, 2.0, 5.0], "exponential").save("waits.wilks").name
        'waits.wilks'
        """
        return storage.save_fit(self, path)

    def _repr_html_(self) -> str:
        return presentation.format_summary_html(self)

    def __repr__(self) -> str:
        return self.summary()
