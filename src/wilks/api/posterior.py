"""`Posterior`: credible intervals and marginal densities for any target of a fit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from wilks.api.export import export_array, export_interval
from wilks.data.columns import as_float_array
from wilks.errors import ConvergenceError, DataError, warn_caller
from wilks.inference.posterior.grid import PosteriorStatus
from wilks.inference.posterior.marginals import DENSITY_LEVELS, MarginalPosteriors, PosteriorQuantiles, compute_density
from wilks.inference.posterior.priors import format_prior
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity, build_quantity
from wilks.models.solution import has_rows
from wilks.numerics.arrays import Array, Numeric, ignore_float_errors
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.progress import show_progress
from wilks.output.formatting import format_count, format_estimate_with_limits, format_percent
from wilks.output.records import Interval
from wilks.output.selection import list_table_rows
from wilks.output.summary import MAX_DISPLAYED_GROUPS, Summary, SummaryMixin
from wilks.output.target_notes import build_target_notes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from wilks.output import plots
    from wilks.output.protocols import Covariates, FitLike, TargetLike, Targets
else:
    plots = LazyModule("wilks.output.plots")


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(SummaryMixin):
    """The posterior distribution, as returned by `Fit.posterior`. With groups, numbers are arrays.

    Attributes
    ----------
    fit : Fit
        The fit whose likelihood is used.

    Examples
    --------
    >>> import wilks
    >>> posterior = wilks.fit([2, 0, 3, 1], "poisson").posterior("gamma(2, 1)")
    >>> posterior.prior, posterior.method
    ('gamma(2, 1)', 'conjugate')
    """

    fit: FitLike
    _prior: Any
    _method: str

    @cached_property
    @show_progress("Computing the posterior")
    @ignore_float_errors
    def _marginals(self) -> MarginalPosteriors:
        return MarginalPosteriors(self.fit.solution, self._prior, self._method)

    @cached_property
    @ignore_float_errors
    def _status(self) -> PosteriorQuantiles:
        return self._marginals.compute_status()

    @property
    def prior(self) -> str:
        """The prior, as text."""
        return format_prior(self._prior)

    @property
    def method(self) -> Any:
        """How the parameters' marginals are computed: "conjugate", "quadrature", "laplace" or "normal"."""
        return export_array(self._status.methods, self.fit.groups)

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on any departure from the requested prior."""
        return self._marginals.notes

    @show_progress("Computing intervals")
    @ignore_float_errors
    def interval(self, target: TargetLike, level: float = 0.95, side: str = "both", at: Covariates = None) -> Interval:
        """Compute an equal-tailed credible interval, or a one-sided bound.

        Parameters
        ----------
        target, side, at
            As for `Fit.interval`.
        level : float
            The posterior probability of the interval.

        Returns
        -------
        Interval
            Its `estimate` is the posterior median.

        Raises
        ------
        DataError
            An argument is invalid.
        ConvergenceError
            The target's marginal could not be computed.

        Examples
        --------
        >>> import wilks
        >>> lower, upper = wilks.fit(10, "binomial", trials=100).posterior().interval("p")
        >>> round(lower, 3), round(upper, 3)
        (0.053, 0.17)
        """
        quantity, groups = build_quantity(self.fit.solution.model, target, at), self.fit.groups
        result = self._marginals.compute_credible_limits(quantity, InferenceOptions(level, side))
        quantiles = self._require_quantiles(quantity, result)
        return export_interval(quantity.label, quantiles[1], quantiles[::2], level, result.methods, groups)

    def intervals(
        self, level: float = 0.95, side: str = "both", at: Covariates = None, *, targets: Targets = None
    ) -> dict[str, Interval]:
        """Compute the credible intervals of several targets.

        Parameters
        ----------
        level, side, at
            As for `interval`.
        targets : str, callable, list or dict, optional
            The default is every parameter. The keys of a dict are their labels.

        Returns
        -------
        dict
            An `Interval` for each target, by its label.

        Raises
        ------
        DataError, ConvergenceError
            As for `interval`.

        Examples
        --------
        >>> import wilks
        >>> intervals = wilks.fit([1.0, 2.0, 6.0], "normal").posterior().intervals()
        >>> {name: round(interval.upper, 2) for name, interval in intervals.items()}
        {'mu': 9.57, 'sigma': 16.63}
        """
        intervals: dict[str, Interval] = {}
        for label, target in list_table_rows(self.fit.names if targets is None else targets):
            interval = self.interval(cast("TargetLike", target), level, side, at)
            label = label or interval.target
            if callable(target) and label in intervals:
                label = f"{label} ({len(intervals) + 1})"
            intervals[label] = replace(interval, target=label)
        return intervals

    @show_progress("Computing quantiles")
    @ignore_float_errors
    def quantile(self, target: TargetLike, probability: Numeric, at: Covariates = None) -> Numeric:
        """Compute quantiles of a target's marginal posterior.

        Parameters
        ----------
        target, at
            As for `Fit.interval`.
        probability : float or sequence of float
            Each between 0 and 1.

        Returns
        -------
        float or ndarray
            The quantiles, with `probability` on the last axis.

        Raises
        ------
        DataError, ConvergenceError
            As for `interval`.

        Examples
        --------
        >>> import wilks
        >>> wilks.fit(1, "binomial", trials=1).posterior("flat").quantile("p", [0.25, 0.81]).round(3)
        array([0.5, 0.9])
        """
        levels = np.atleast_1d(as_float_array(probability, "probability"))
        if levels.ndim > 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
            raise DataError(f"probability must be a number between 0 and 1, or a list of them, not {probability!r}.")
        quantity = build_quantity(self.fit.solution.model, target, at)
        values = self._require_quantiles(quantity, self._marginals.compute_quantiles(quantity, levels))
        return export_array(values if np.ndim(probability) else values[0], self.fit.groups)

    @ignore_float_errors
    def density(self, target: TargetLike, at: Covariates = None) -> tuple[Array, Array]:
        """Compute a target's marginal posterior density on a grid.

        Parameters
        ----------
        target, at
            As for `Fit.interval`.

        Returns
        -------
        grid : ndarray
            Increasing values that span 99.97% of the posterior.
        density : ndarray
            The density at each.

        Raises
        ------
        DataError, ConvergenceError
            As for `interval`.

        Examples
        --------
        >>> import numpy as np
        >>> import wilks
        >>> grid, density = wilks.fit(7, "binomial", trials=30).posterior().density("p")
        >>> print(np.trapezoid(density, grid).round(2))
        1.0
        """
        return compute_density(self.quantile(target, DENSITY_LEVELS, at))

    def plot(self, target: TargetLike, ax: Axes | None = None, **options: Any) -> Axes:
        """Plot a target's marginal density and credible interval, beside its normal approximation.

        Parameters
        ----------
        target : str or callable
            As for `Fit.interval`.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default is a new figure.
        **options
            `at`, `level`, `color`, `xscale`, `yscale`, and `group`: the label of the group to show.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.

        Examples
        --------
        >>> import wilks
        >>> wilks.fit(7, "binomial", trials=30).posterior().plot("p").get_xlabel()
        'p'
        """
        return plots.plot_posterior(self, target, ax=ax, **options)

    def summary(self, level: float = 0.95, **options: Any) -> str:
        """Format the medians and credible intervals as the text that `print(posterior)` shows.

        Parameters
        ----------
        level : float
            The posterior probability of each interval.
        **options
            Those of `intervals`.

        Returns
        -------
        str
            A table.

        Examples
        --------
        >>> import wilks
        >>> "Prior: jeffreys" in wilks.fit(7, "binomial", trials=30).posterior().summary()
        True
        """
        return self._build_summary(level, **options).render_text()

    def _build_summary(self, level: float = 0.95, **options: Any) -> Summary:
        fit, intervals, rows = self.fit, self.intervals(level, **options), []
        for group in fit.solution.group_indices[:MAX_DISPLAYED_GROUPS]:
            for name, interval in intervals.items():
                columns = interval.estimate, *interval, interval.method
                median, lower, upper, method = (np.ravel(column)[group] for column in columns)
                median, _, lower, upper = format_estimate_with_limits(median, np.nan, lower, upper)
                rows.append([name, median, lower, upper, str(method)])
        name = repr(fit.solution.model.family) if has_rows(fit.solution) else fit.solution.model.name
        title = f"Posterior of {name}" + (f", from {format_count(n, 'observation')}" if (n := np.sum(fit.n)) else "")
        description = f"Prior: {self.prior}. The limits are {format_percent(level)} credible limits."
        header = ["", "median", "lower", "upper", "method"]
        notes = [*self.notes, *build_target_notes(fit.solution, options.get("at"))]
        return Summary(title, [description], header, rows, (0, 4), notes=notes).add_group_column(fit.groups)

    def _require_posterior(self, status: Array) -> None:
        """Raise if a single fit has no posterior; with groups, warn of those that have none."""
        fitted = status[self.fit.solution.is_usable]
        improper, failed = (int(np.sum(fitted == kind)) for kind in (PosteriorStatus.IMPROPER, PosteriorStatus.FAILED))
        if self.fit.groups is not None and improper + failed:
            warn_caller(
                f"{improper + failed:,} of {len(status):,} groups have no posterior under the prior {self.prior} "
                f"({improper:,} improper, {failed:,} not integrated); their results are NaN."
            )
        elif improper:
            raise DataError(
                f"The posterior is improper: on these data, the prior {self.prior} times the likelihood has no finite "
                'integral. Give proper priors, such as "gamma(2, 1)" or "normal(0, 10)", in a dict by parameter.'
            )
        elif failed:
            raise ConvergenceError(
                f"The posterior under the prior {self.prior} could not be integrated accurately: its tails are too "
                "heavy, or it has no smooth mode. Give more informative priors, or set a parameter with fixed=."
            )

    def _require_quantiles(self, quantity: Quantity, result: PosteriorQuantiles) -> Array:
        """Return the quantiles, or raise if a single fit lacks any."""
        if self.fit.groups is None:
            self._require_posterior(result.status)
            if np.isnan(result.values).any():
                raise ConvergenceError(
                    f"The marginal posterior of {quantity.label} could not be computed. Check that the target is "
                    "defined on the whole support of the posterior, or choose a prior that restricts that support."
                )
        return result.values

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the cached marginals, which hold closures."""
        return Posterior, (self.fit, self._prior, self._method)


@show_progress("Computing the posterior")
@ignore_float_errors
def compute_posterior(fit: FitLike, prior: Any, method: str) -> Posterior:
    """Return the posterior, after checking that it is proper and can be integrated."""
    posterior = Posterior(fit, dict(prior) if isinstance(prior, dict) else prior, method)
    posterior._require_posterior(posterior._status.status)
    return posterior
