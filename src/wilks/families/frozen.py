"""Conversion of a family to a frozen distribution of `scipy.stats`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import stats

from wilks.families.core import CoreFamily
from wilks.families.density import Values
from wilks.numerics.arrays import Numeric, ignore_float_errors
from wilks.symbolic.emit import evaluate_expression


class _DistributionMixin:
    """The hooks that SciPy's distributions are built on. The shape parameters are the family's, in order."""

    family: CoreFamily

    def _map_shape_parameters(self, shapes: tuple[Numeric, ...]) -> dict[str, Numeric]:
        return dict(zip(self.family.argument_names, shapes, strict=True))

    @ignore_float_errors
    def _evaluate_formula(self, kind: str, at: Numeric, shapes: tuple[Numeric, ...]) -> Numeric:
        result = self.family.evaluate_formula(kind, self._map_shape_parameters(shapes), at)
        return result + np.zeros(np.broadcast(at, *shapes).shape)

    def _updated_ctor_param(self) -> dict[str, Any]:
        return {**super()._updated_ctor_param(), "family": self.family}  # type: ignore[misc]

    def _argcheck(self, *shapes: Numeric) -> Numeric:
        return ~np.isnan(sum(shapes))

    def _get_support(self, *shapes: Numeric) -> tuple[Numeric, ...]:
        return tuple(evaluate_expression(e, self._map_shape_parameters(shapes)) for e in self.family.support)

    def _logpdf(self, x: Numeric, *shapes: Numeric) -> Numeric:
        return self._evaluate_formula("log_density", x, shapes)

    def _pdf(self, x: Numeric, *shapes: Numeric) -> Numeric:
        return np.exp(self._logpdf(x, *shapes))

    _logpmf, _pmf = _logpdf, _pdf

    def _logcdf(self, x: Numeric, *shapes: Numeric) -> Numeric:
        return self._evaluate_formula("log_cdf", x, shapes)

    def _logsf(self, x: Numeric, *shapes: Numeric) -> Numeric:
        return self._evaluate_formula("log_survival", x, shapes)

    def _cdf(self, x: Numeric, *shapes: Numeric) -> Numeric:
        return np.exp(self._logcdf(x, *shapes))

    def _sf(self, x: Numeric, *shapes: Numeric) -> Numeric:
        return np.exp(self._logsf(x, *shapes))

    def _ppf(self, level: Numeric, *shapes: Numeric) -> Numeric:
        return self._evaluate_formula("quantile", level, shapes)

    def _stats(self, *shapes: Numeric) -> tuple[Numeric, ...]:
        return self._evaluate_formula("mean", 0.0, shapes), self._evaluate_formula("sd", 0.0, shapes) ** 2, None, None


class _ContinuousDistribution(_DistributionMixin, stats.rv_continuous):  # type: ignore[misc]
    def __init__(self, family: CoreFamily, **options: Any) -> None:
        self.family = family
        super().__init__(**options)


class _DiscreteDistribution(_DistributionMixin, stats.rv_discrete):  # type: ignore[misc]
    def __new__(cls, *_: Any, **__: Any) -> _DiscreteDistribution:
        return object.__new__(cls)

    def __init__(self, family: CoreFamily, **options: Any) -> None:
        self.family = family
        super().__init__(**options)


def freeze_distribution(family: CoreFamily, values: Values) -> Any:
    """Return the distribution at `values`: SciPy's own if the family or its base declares one."""
    values = {**family.fixed_parameters, **values}
    arguments = {name: values[name] for name in family.argument_names}
    if family.shortcuts.scipy:
        return family.shortcuts.scipy(stats, **arguments)
    if family.base is not None:
        return freeze_distribution(family.base, family.compute_base_values(values))
    # SciPy inserts the shapes' names into source code, and reserves loc and scale.
    shapes = ", ".join(f"shape{index}" for index in range(len(arguments)))
    distribution_class = _DiscreteDistribution if family.discrete else _ContinuousDistribution
    return distribution_class(family, name="family", shapes=shapes)(*arguments.values())
