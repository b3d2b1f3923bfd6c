"""`Comparison`: fits of several families, ranked by AICc."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from wilks.api.export import export_interval
from wilks.api.result import Fit
from wilks.errors import ConvergenceError, DataError
from wilks.inference.averaging import compute_model_average, weight_models
from wilks.inference.ranking import compute_akaike_weights
from wilks.inference.request import InferenceOptions
from wilks.numerics.arrays import ignore_float_errors
from wilks.numerics.progress import show_progress
from wilks.optimize.diagnosis import Status
from wilks.output.formatting import MISSING_TEXT, format_count
from wilks.output.protocols import Covariates, TargetLike
from wilks.output.records import Interval
from wilks.output.serialization import to_json
from wilks.output.summary import Summary, SummaryMixin

_MAX_LISTED_REASONS = 5


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(SummaryMixin):
    """The result of `compare`. It iterates over the ranked fits, best first, and is indexed by rank (from 0) or name.

    Attributes
    ----------
    ranked : dict
        The fits by family name, best first.
    unranked : dict
        The fits to which AICc does not apply: non-regular ones, and those with too few rows.
    reasons : dict
        Why each family that is not in `ranked` has no rank.
    loglik, aicc : dict
        The log-likelihood and the AICc by family name, summed over groups.
    discrete : bool
        Whether the data were treated as discrete.
    notes : tuple of str
        What was assumed about the data.

    Examples
    --------
    >>> import wilks
    >>> ranking = wilks.compare([9.1, 9.7, 10.2, 10.4, 11.3], ["exponential", "normal"])
    >>> [fit.family.name for fit in ranking], round(ranking["normal"].estimates["mu"], 2)
    (['normal', 'exponential'], 10.14)
    """

    ranked: Mapping[str, Fit]
    unranked: Mapping[str, Fit]
    reasons: Mapping[str, str]
    loglik: Mapping[str, float]
    aicc: Mapping[str, float]
    discrete: bool
    notes: tuple[str, ...]

    def __iter__(self) -> Iterator[Fit]:
        return iter(self.ranked.values())

    def __len__(self) -> int:
        return len(self.ranked)

    def __getitem__(self, key: int | slice | str) -> Any:
        if not isinstance(key, str):
            return list(self)[key]
        if key not in self._fits:
            raise KeyError(f"{key} was left out. {self.reasons[key]}" if key in self.reasons else key)
        return self._fits[key]

    @property
    def _fits(self) -> dict[str, Fit]:
        return {**self.ranked, **self.unranked}

    @property
    def best(self) -> Fit:
        """The fit with the smallest AICc."""
        if not self.ranked:
            raise build_ranking_error(self.reasons)
        return next(iter(self))

    @property
    def left_out(self) -> dict[str, str]:
        """For each family that has no fit, the reason."""
        return {name: reason for name, reason in self.reasons.items() if name not in self.unranked}

    @show_progress("Averaging")
    @ignore_float_errors
    def average(
        self, target: TargetLike, level: float = 0.95, method: str = "auto", side: str = "both", at: Covariates = None
    ) -> Interval:
        """Average a target over the ranked families, with their Akaike weights.

        At each limit, the weighted mean of the families' one-sided p-values equals the tail probability (Turek and
        Fletcher, 2012). Families with a weight below 0.001 are left out.

        Parameters
        ----------
        target : str or callable
            A target that has the same meaning in every family, such as `"quantile(0.1)"`.
        level, method, side, at
            As for `Fit.interval`. `method` gives each family's p-values.

        Returns
        -------
        Interval
            The weighted mean of the estimates, with the tail-area limits.

        Raises
        ------
        DataError
            The target is not finite in one of the families, or is a discrete quantile.

        Examples
        --------
        >>> import wilks
        >>> ranking = wilks.compare([17.9, 33.0, 42.1, 51.8, 55.6, 68.6, 93.1, 127.9], ["weibull", "lognormal"])
        >>> round(ranking.average("median()").estimate)
        55
        """
        groups, options = self.best.groups, InferenceOptions(level, side)
        solutions = {name: fit.solution for name, fit in self.ranked.items()}
        models = weight_models(solutions, self.aicc, target, at)
        label, (estimate, limits) = models[0].quantity.label, compute_model_average(models, method, options)
        if groups is None and np.isnan(limits).any():
            raise ConvergenceError(f"One of the families has no p-value for {label}. Leave it out of families=.")
        return export_interval(label, estimate, limits, level, np.full(len(estimate), "averaged"), groups)

    def _build_records(self) -> list[dict[str, Any]]:
        """Return a row for each family: the ranked ones, the unranked ones, and those without a fit."""
        fits, weights = self._fits, compute_akaike_weights(self.aicc)
        return [
            {
                "family": name,
                "rank": rank if name in self.ranked else None,
                "parameters": fits[name].solution.parameter_count if name in fits else None,
                "loglik": self.loglik.get(name, np.nan),
                "aicc": self.aicc.get(name, np.nan),
                **dict(zip(("delta", "weight"), weights.get(name, (np.nan, np.nan)), strict=True)),
                "status": _get_status_name(fits[name]) if name in fits else "left_out",
                "reason": self.reasons.get(name),
            }
            for rank, name in enumerate([*fits, *self.left_out], 1)
        ]

    def to_dict(self) -> dict[str, Any]:
        """Convert the ranking to the types of strict JSON.

        Returns
        -------
        dict
            `best`, `discrete`, `notes`, and under `families` the rows of `to_frame`.

        Examples
        --------
        >>> import wilks
        >>> wilks.compare([9.1, 9.7, 10.2, 10.4, 11.3], ["exponential", "normal"]).to_dict()["best"]
        'normal'
        """
        families = to_json(self._build_records())
        best = next(iter(self.ranked), None)
        return {"best": best, "discrete": self.discrete, "notes": list(self.notes), "families": families}

    def to_frame(self) -> Any:
        """Convert the ranking to a table.

        Returns
        -------
        pandas.DataFrame
            A row for each family, ranked or not. `delta` is the difference from the smallest AICc, and `weight` the
            Akaike weight.

        Examples
        --------
        >>> import wilks
        >>> wilks.compare([9.1, 9.7, 10.2, 10.4, 11.3], ["exponential", "normal"]).to_frame()[["family", "rank"]]
                family  rank
        0       normal     1
        1  exponential     2
        """
        import pandas as pd

        return pd.DataFrame(self._build_records()).astype({"rank": "Int64", "parameters": "Int64"})

    def _build_summary(self) -> Summary:
        rows = [
            [
                str(row["rank"] or MISSING_TEXT),
                row["family"],
                str(row["parameters"]),
                *(
                    f"{row[key]:.2f}" if np.isfinite(row[key]) else MISSING_TEXT
                    for key in ("loglik", "aicc", "delta", "weight")
                ),
                "" if row["status"] == "ok" else row["status"].replace("_", "-"),
            ]
            for row in self._build_records()[: len(self._fits)]
        ]
        by_reason: dict[tuple[str, str], list[str]] = {}
        for name, reason in self.reasons.items():
            category = "Not ranked" if name in self.unranked else "Left out"
            by_reason.setdefault((category, reason.replace(f" the {name} family", " the family")), []).append(name)
        first_fit = next(iter(self._fits.values()))
        groups = "" if first_fit.groups is None else f" in {format_count(len(first_fit.groups), 'group')}"
        return Summary(
            f"Families for {format_count(np.sum(first_fit.n), 'observation')}{groups}, best first",
            [],
            ["rank", "family", "parameters", "loglik", "AICc", "delta", "weight", "status"],
            rows,
            left_aligned=(1, 7),
            footer=[f"{category} ({', '.join(names)}): {reason}" for (category, reason), names in by_reason.items()],
            notes=self.notes,
        )


def _get_status_name(fitted: Fit) -> str:
    return Status(fitted.solution.status[fitted.solution.is_usable].max(initial=0)).name.lower()


def build_ranking_error(reasons: Mapping[str, str]) -> DataError:
    """Return the error that no family has a rank, with the first few `reasons`."""
    listed = " ".join(f"{name}: {reason}" for name, reason in islice(reasons.items(), _MAX_LISTED_REASONS))
    return DataError(f"No family could be ranked. {listed}")
