"""Convert functions that are sums over rows to a model of independent rows, which has exact derivatives."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any

import numpy as np

from wilks.data.dataset import Dataset
from wilks.families.family import Family
from wilks.families.kinks import find_branch_conditions
from wilks.families.ranges import REAL
from wilks.models.function.specification import FunctionBatch
from wilks.models.independent.likelihood import Likelihood
from wilks.models.parametrization import ParameterSpace, Parametrization
from wilks.numerics.arrays import Array
from wilks.numerics.tracer import Operation, UntraceableError
from wilks.symbolic.calculus import differentiate, substitute_symbols
from wilks.symbolic.graph import make_symbol, sum_expressions
from wilks.symbolic.tape import record_tape
from wilks.symbolic.trace import trace_function

_MAX_DIFFERENTIATION_COST = 1000
"""Operations times the squared parameter count. More would delay a first fit by over a tenth of a second."""


def trace_batch(space: ParameterSpace, batch: FunctionBatch, reference_values: Array) -> Likelihood | None:
    """Return the equivalent model of rows, if one call of each function shows the same smooth sum over rows.

    Its reference values are `reference_values`, followed by each function's constants and its row count.
    """
    arguments = {f"parameter{index}": batch.start[name] for index, name in enumerate(space.ranges)}
    first = record_tape(batch.functions[0], arguments)
    if first is None or len(first.operations) * len(space.step_symbols) ** 2 > _MAX_DIFFERENTIATION_COST:
        return None
    structure = tuple(first.operations), tuple(first.columns), tuple(first.constants)
    if (parametrization := _build_row_parametrization(space, *structure)) is None:
        return None
    tapes = [first]
    for function in batch.functions[1:]:
        if (tape := record_tape(function, arguments)) is None or tape.operations != first.operations:
            return None
        tapes.append(tape)
    row_counts = np.array([len(tape.columns["x"]) for tape in tapes])
    columns = first.columns
    if len(tapes) > 1:
        columns = {name: np.concatenate([tape.columns[name] for tape in tapes]) for name in columns}
    constants = np.array([[*tape.constants.values(), len(tape.columns["x"])] for tape in tapes], dtype=float).T
    return Likelihood(parametrization, Dataset(columns, row_counts), np.concatenate([reference_values, constants]))


def replace_reference_values(traced: Likelihood, reference_values: Array) -> Likelihood:
    """Return `traced` with new reference values of the function's parameters."""
    constants = traced.reference_values[len(reference_values) :]
    return traced.with_dataset(traced.dataset, np.concatenate([reference_values, constants]))


@lru_cache(maxsize=64)
def _build_row_parametrization(
    space: ParameterSpace,
    operations: tuple[Operation, ...],
    columns: tuple[str, ...],
    constants: tuple[str, ...],
) -> Parametrization | None:
    """Return the parametrization of one row's term, or None unless the tape is a smooth sum over rows."""
    ranges = {f"parameter{index}": (r.lower, r.upper) for index, r in enumerate(space.ranges.values())}
    free = {traced_name for traced_name, name in zip(ranges, space.ranges, strict=True) if name in space.links}
    sums = {step.result: str(step.operands[0]) for step in operations if step.function is np.sum}
    inputs = [*ranges, *columns, *constants, *sums]
    try:
        full_loglik, *terms = (
            trace_function(partial(_replay_operations, operations, inputs, name), inputs)
            for name in (operations[-1].result, *sums.values())
        )
    except UntraceableError:
        return None
    factors = [differentiate(full_loglik, name) for name in sums]
    constant_term = substitute_symbols(full_loglik, dict.fromkeys(sums, 0.0)) / make_symbol("rows")
    density = sum_expressions([constant_term, *(factor * term for factor, term in zip(factors, terms, strict=True))])
    if density.free_names & sums.keys() or any(switch.free_names & free for switch in find_branch_conditions(density)):
        return None
    ranges |= dict.fromkeys((*constants, "rows"), REAL)
    return Parametrization(Family(density, ranges, columns=columns), ranges.keys() - free)


def _replay_operations(operations: tuple[Operation, ...], names: list[str], output_name: str, *inputs: Any) -> Any:
    """Evaluate the tape up to `output_name`, with each sum taken from the inputs."""
    variables: dict[Any, Any] = dict(zip(names, inputs, strict=True))
    for result, function, operands in operations:
        if result not in variables:
            variables[result] = function(*(variables.get(operand, operand) for operand in operands))
    return variables[output_name]
