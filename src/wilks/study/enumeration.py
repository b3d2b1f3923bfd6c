"""Enumeration of the outcomes of a discrete sample whose total is a sufficient statistic."""

from __future__ import annotations

import numpy as np

from wilks.data.dataset import Dataset
from wilks.estimation.dispatch import is_model_based_mle
from wilks.models.capabilities import SupportsRows
from wilks.models.simulation.rows import tabulate_probabilities
from wilks.numerics.arrays import Array
from wilks.study.scenario import Scenario

_MAX_OUTCOMES = 300_000
"""Each outcome is one fit; beyond this many, simulation is much cheaper."""
_SPAN_IN_SD = 16
"""The totals that exceed `_MIN_RELATIVE_PROBABILITY` span about this many standard deviations."""
_MIN_RELATIVE_PROBABILITY = 1e-13
"""Totals less probable than this fraction of the mode are omitted, which changes a coverage by under 1e-12."""
_MIN_INTERMEDIATE_PROBABILITY = 1e-15
"""The same for partial sums: the rounding error of a convolution by FFT."""
_STEPS = (0.0, 0.1)
"""From the true value to the two distributions whose densities are compared. Any distinct pair serves."""
_LINEARITY_TOLERANCE = 1e-9
"""Relative second differences of a log-density ratio below this are rounding error."""
_SHORT_PMF_LENGTH = 1000
"""A shorter partial sum is from direct convolutions, so its smallest probabilities are accurate."""
_MIN_FFT_LENGTH = 4000
"""Shorter convolutions are direct, which keeps the relative precision of small probabilities."""


def enumerate_outcomes(scenario: Scenario) -> tuple[Dataset, Array] | None:
    """Return a group for each total, and their probabilities; None if the total is insufficient or too variable."""
    specification, model, point = scenario.truth
    if not isinstance(model, SupportsRows) or not model.has_scalar_rows or len(point) > 1:
        return None
    if scenario.censoring_times is not None:
        return None
    dataset, space, family, n = model.dataset, model.parametrization, model.parametrization.family, scenario.n
    is_iid = dataset.kinds is None and not model.covariate_parameters and dataset.columns.keys() == set(family.columns)
    if not (family.discrete and is_iid and is_model_based_mle(specification)) or family.support_parameters:
        return None
    columns = {}
    if (trials := dataset.columns.get("trials")) is not None:
        columns["trials"] = trials[0]
        if trials.min() < trials.max():
            n, columns["trials"] = 1, trials @ dataset.row_weights
    reference = model.reference_values[:, 0]
    values, other_values = (space.compute_parameter_values(reference, point[:, 0] + step) | columns for step in _STEPS)
    if (table := tabulate_probabilities(family, values, _MAX_OUTCOMES)) is None:
        return None
    x, pmf = table
    # The total is sufficient if and only if the log-ratio of two of the family's densities is linear in x.
    log_densities = (family.evaluate_formula("log_density", each, x) for each in (other_values, values))
    log_ratio = np.subtract(*log_densities)
    is_sufficient = (np.abs(np.diff(log_ratio, 2)) <= _LINEARITY_TOLERANCE * np.abs(log_ratio).max()).all()
    if not is_sufficient or _SPAN_IN_SD * np.sqrt(n * (pmf @ (x - pmf @ x) ** 2)) > _MAX_OUTCOMES:
        return None
    offset, probabilities = _compute_sum_distribution(pmf, n)
    return _build_dataset_from_totals(n * x[0] + offset + np.arange(len(probabilities)), n, columns), probabilities


def _compute_sum_distribution(row_pmf: Array, n: int) -> tuple[int, Array]:
    """Return the smallest retained total of `n` draws from 0, 1, ..., and the pmf from there, by repeated squaring."""
    offset, pmf = 0, np.ones(1)
    for bit in f"{n:b}":
        for factor_offset, factor in [(offset, pmf), (0, row_pmf)][: 1 + int(bit)]:
            pmf = _convolve_pmfs(pmf, factor)
            # Each later squaring doubles the mass lost from a short pmf, so that is truncated n times more finely.
            shift, pmf = _truncate_tails(
                pmf, _MIN_INTERMEDIATE_PROBABILITY / (n if len(pmf) < _SHORT_PMF_LENGTH else 1)
            )
            offset += factor_offset + shift
    shift, pmf = _truncate_tails(pmf, _MIN_RELATIVE_PROBABILITY)
    return offset + shift, pmf


def _truncate_tails(pmf: Array, min_relative_probability: float) -> tuple[int, Array]:
    """Return the index of the first retained probability, and the normalized retained ones."""
    first, last = np.flatnonzero(pmf > min_relative_probability * pmf.max())[[0, -1]]
    return int(first), pmf[first : last + 1] / pmf[first : last + 1].sum()


def _convolve_pmfs(a: Array, b: Array) -> Array:
    if min(len(a), len(b)) < _MIN_FFT_LENGTH:
        return np.convolve(a, b)
    from scipy.signal import fftconvolve

    return fftconvolve(a, b)


def _build_dataset_from_totals(totals: Array, n: int, constants: dict[str, float]) -> Dataset:
    """Return a group of `n` nearly equal values for each total, as a frequency table."""
    quotient, remainder = np.divmod(totals, n)
    counts = np.column_stack([n - remainder, remainder])
    x = (quotient[:, None] + np.arange(2))[counts > 0]
    columns = {"x": x} | {name: np.full(len(x), value) for name, value in constants.items()}
    return Dataset(columns, (counts > 0).sum(1), counts[counts > 0])
