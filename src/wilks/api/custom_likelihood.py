"""`wilks.fit_likelihood`: any log-likelihood, for data that are not independent rows."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from numbers import Integral
from typing import Any

from wilks.api.result import Fit
from wilks.errors import DataError, make_unknown_name_error
from wilks.estimation.status_messages import build_failure_error
from wilks.families.definition import parse_ranges
from wilks.families.family import Bounds
from wilks.families.ranges import REAL, Range
from wilks.families.recipe import Recipe
from wilks.models.function.maximum import maximize_functions
from wilks.models.function.specification import FunctionBatch, FunctionSpecification, validate_values
from wilks.models.parametrization import ParameterSpace
from wilks.numerics.arrays import ignore_float_errors
from wilks.numerics.progress import show_progress
from wilks.symbolic.callables import adapt_signature


@show_progress("Fitting")
@ignore_float_errors
def fit_likelihood(
    loglik: Callable[..., float],
    start: Mapping[str, float],
    parameters: Mapping[str, Bounds] | None = None,
    *,
    fixed: Mapping[str, float] | None = None,
    n: int | None = None,
    data: Any = None,
    simulate: Callable[..., Any] | None = None,
) -> Fit:
    """Maximize a log-likelihood that is given as a Python function.

    Parameters
    ----------
    loglik : callable
        `loglik(**parameters)`, or with `data`, `loglik(data, **parameters)`. It returns one number: the
        log-likelihood of all the data.
    start : dict
        A starting value for each free parameter, by name.
    parameters : dict, optional
        The open range `(lower, upper)` of each parameter that has one.
    fixed : dict, optional
        Values of parameters that are not estimated. They are passed to `loglik` and `simulate` too.
    n : int, optional
        The number of observations, for BIC.
    data : object, optional
        The first argument of `loglik`. The fit keeps a deep copy.
    simulate : callable, optional
        `simulate(rng, **parameters)` returns one new `data`, drawn with the NumPy generator `rng`. The default
        interval is then the bootstrap instead of the profile interval, and `Fit.coverage` works.

    Returns
    -------
    Fit
        The local maximum that is reached from `start`.

    Raises
    ------
    DataError
        An argument is invalid, or the log-likelihood is not finite at `start`.
    NoMaximumError
        The log-likelihood is unbounded.
    NotIdentifiableError
        Different parameter values have the same maximum likelihood.
    ConvergenceError
        No maximum was found, or the log-likelihood is not smooth there.

    Examples
    --------
    >>> import numpy as np
    >>> import wilks
    >>> def compute_loglik(waits, rate):
    ...     return np.sum(np.log(rate) - rate * waits)
    >>> def simulate_waits(rng, rate):
    ...     return rng.exponential(1 / rate, 5)
    >>> waits = np.array([0.5, 1.5, 2.0, 2.5, 3.5])
    >>> fit = wilks.fit_likelihood(
    ...     compute_loglik, {"rate": 1}, {"rate": (0, np.inf)}, data=waits, simulate=simulate_waits
    ... )
    >>> round(fit.estimates["rate"], 3), fit.interval("rate", replicates=199).method
    (0.5, 'bootstrap')
    """
    if not callable(loglik):
        raise DataError(f"loglik must be a function of the parameters, not {loglik!r}.")
    if not isinstance(start, Mapping) or not start:
        raise DataError('start must give a value for each parameter by name, as in {"rate": 1.0}.')
    for option, value in (("parameters", parameters), ("fixed", fixed)):
        if value is not None and not isinstance(value, Mapping):
            raise DataError(f"{option} must be a dict whose keys are parameter names, not {value!r}.")
    if n is not None and (not isinstance(n, Integral) or n < 1):
        raise DataError(f"n must be the number of observations, not {n!r}.")
    if simulate is not None and not callable(simulate):
        raise DataError(f"simulate must be a function simulate(rng, **parameters), not {simulate!r}.")
    if simulate is not None and data is None:
        raise DataError("simulate= needs data=, so that loglik(data, **parameters) can be called on simulated data.")
    parameters, fixed = parameters or {}, fixed or {}
    bounds = dict.fromkeys([*start, *fixed], REAL)
    if unknown_names := [name for name in parameters if name not in bounds]:
        raise make_unknown_name_error("parameter (each needs a value in start)", unknown_names[0], bounds)
    space = _get_parameter_space(tuple(parse_ranges({**bounds, **parameters}).items()), frozenset(fixed))
    if not space.names:
        raise DataError("Every parameter is fixed, so there is nothing to estimate.")
    values, names = validate_values(space.ranges, start, fixed), list(bounds)
    function = adapt_signature(loglik, names, int(data is not None), "data")
    specification = FunctionSpecification(
        space,
        {name: values[name] for name in fixed},
        dict(start),
        int(n or 0),
        function,
        None if simulate is None else adapt_signature(simulate, names, 1, "rng"),
    )
    data = copy.deepcopy(data)
    batch = FunctionBatch([function if data is None else partial(function, data)], values)
    solution = maximize_functions(specification, batch)
    if not solution.is_usable[0]:
        raise build_failure_error(solution)
    arguments = {"start": dict(start), "parameters": dict(parameters), "fixed": dict(fixed), "n": n}
    placeholders = {name: ... for name, value in (("data", data), ("simulate", simulate)) if value is not None}
    call = {"function": "fit_likelihood", "loglik": ..., **{name: value for name, value in arguments.items() if value}}
    recipe = Recipe("fit_likelihood", {"loglik": loglik, **arguments, "data": data, "simulate": simulate})
    return Fit(solution, _call=call | placeholders, _recipe=recipe)


@lru_cache(maxsize=64)
def _get_parameter_space(ranges: tuple[tuple[str, Range], ...], fixed_names: frozenset[str]) -> ParameterSpace:
    """Return a cached space, so that a program that fits in a loop compiles its kernels once."""
    return ParameterSpace(dict(ranges), fixed_names)
