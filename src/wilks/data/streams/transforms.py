"""The state of a formula's transforms, such as center(x), computed over all chunks of a table."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from wilks.data.rows import InputRows
from wilks.data.streams.sources import warn_full_load
from wilks.data.streams.subsample import concatenate_columns
from wilks.errors import DataError
from wilks.numerics.arrays import Array

if TYPE_CHECKING:
    from wilks.data.designs.reader import RegressionReader
    from wilks.data.expressions import Expression, OperationNode

ChunkMapper = Callable[[Callable[[Mapping[str, Any]], Any]], Iterable[Any]]
"""Applies a task to the covariates of each chunk. The result for an empty chunk is None."""

_ColumnEvaluator = Callable[[Mapping[str, Any]], Array]
_SCALING_TRANSFORMS = ("center", "scale", "standardize")


def _iter_factors(reader: RegressionReader) -> Iterator[Expression]:
    return (factor for formula in reader.formulas.values() for factor in formula.factors)


def validate_finite_factors(reader: RegressionReader, rows: InputRows) -> None:
    """Raise DataError for a non-finite term while a chunk is read, when its row can still be named."""
    for factor in _iter_factors(reader):
        # A transform cannot be evaluated on one chunk, but its argument can.
        arguments = [factor.extract_subexpression(node.arguments[0]) for node in factor.transforms if node.arguments]
        for value in (e.evaluate(rows.covariates, {}) for e in arguments or [factor] if not e.transforms):
            if isinstance(value, np.ndarray) and len(invalid := np.flatnonzero(~np.isfinite(value))):
                location = rows.format_location(invalid[0])
                raise DataError(f"{factor.text} is not finite at {location}. Change the formula, or remove those rows.")


def compute_transform_state(
    reader: RegressionReader, subsample: InputRows, map_chunks: ChunkMapper
) -> dict[OperationNode, Any]:
    """Compute scalings and polynomials from sums over chunks. Splines need quantiles, so their columns are loaded."""
    state: dict[OperationNode, Any] = {}
    for factor in _iter_factors(reader):
        for node in (node for node in factor.transforms if node not in state):
            transform, subsample_state = factor.extract_subexpression(node), dict(state)
            if node.operation == "poly" or (
                node.operation in _SCALING_TRANSFORMS and len(node.arguments + node.keywords) == 1
            ):
                transform.evaluate(subsample.covariates, subsample_state)
                values = partial(factor.extract_subexpression(node.arguments[0]).evaluate, state=dict(state))
                compute_state = _compute_polynomial_state if node.operation == "poly" else _compute_scaling_state
                state[node] = compute_state(subsample_state[node], values, map_chunks)
            else:
                warn_full_load(factor.text)
                chunks = list(filter(None, map_chunks(partial(_select_columns, transform.variables))))
                transform.evaluate({name: concatenate_columns([c[name] for c in chunks]) for name in chunks[0]}, state)
    return state


def _compute_scaling_state(
    subsample_state: dict[str, Any], values: _ColumnEvaluator, map_chunks: ChunkMapper
) -> dict[str, Any]:
    """Return the state of Formulaic's `scale`, `center` or `standardize`, with the options in `subsample_state`."""
    counts, means, variances = np.array([chunk for chunk in map_chunks(partial(_compute_moments, values)) if chunk]).T
    mean = np.average(means, weights=counts)
    variance = counts @ (variances + (means - mean) ** 2) / (counts.sum() - subsample_state["ddof"])
    return {"center": mean, "scale": None if subsample_state["scale"] is None else np.sqrt(variance)}


def _compute_moments(values: _ColumnEvaluator, covariates: Mapping[str, Any]) -> tuple[float, ...]:
    x = values(covariates)
    return len(x), x.mean(), x.var()


def _compute_polynomial_state(
    subsample_state: dict[str, Any], values: _ColumnEvaluator, map_chunks: ChunkMapper
) -> dict[str, Any]:
    """Return the state of Formulaic's `poly`, in one pass per term of its recurrence. Raw powers have no state."""
    centers: list[float] = []
    norms: list[float] = []
    for _ in subsample_state.get("norms2", ()):
        chunk_sums = map_chunks(partial(_compute_recurrence_sums, values, centers, norms))
        norm, moment = np.sum(list(filter(None, chunk_sums)), axis=0)
        centers, norms = [*centers, moment / norm], [*norms, norm]
    return {"alpha": centers, "norms2": norms}


def _compute_recurrence_sums(
    values: _ColumnEvaluator, centers: list[float], norms: list[float], covariates: Mapping[str, Any]
) -> tuple[float, float]:
    """Return the sums of P² and x P² for the next monic orthogonal polynomial P of the three-term recurrence."""
    x = values(covariates)
    previous, polynomial = np.zeros(len(x)), np.ones(len(x))
    for degree, center in enumerate(centers):
        previous, polynomial = polynomial, (x - center) * polynomial - norms[degree] / norms[degree - 1] * previous
    return np.sum(polynomial**2), np.sum(x * polynomial**2)


def _select_columns(names: tuple[str, ...], covariates: Mapping[str, Any]) -> dict[str, Any]:
    return {name: covariates[name] for name in names}
