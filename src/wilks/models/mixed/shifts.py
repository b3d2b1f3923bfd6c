"""The rows' parameters, and their likelihood, when the linear predictors are shifted by known sums of effects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache

from wilks.data.dataset import Dataset
from wilks.families.family import Values
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.numerics.arrays import Array, Numeric
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import Expr, make_symbol
from wilks.symbolic.kernels import Names

_COLUMN_PREFIX = "@shift "


def list_shifted_symbols(model: RegressionLikelihood, predictor_names: Sequence[str]) -> Names:
    """Return the symbol to which each predictor's effects are added: its step, or its value if it is fixed."""
    return tuple(f"@{'step' if name in model.parametrization.links else 'origin'} {name}" for name in predictor_names)


@lru_cache(maxsize=256)
def add_to_symbols(expr: Expr, symbols: Names, addends: Names) -> Expr:
    """Return `expr` with each of `symbols` replaced by its sum with the corresponding symbol in `addends`."""
    pairs = zip(symbols, addends, strict=True)
    return substitute_symbols(expr, {symbol: make_symbol(symbol) + make_symbol(addend) for symbol, addend in pairs})


def compute_shifted_parameters(model: RegressionLikelihood, point: Array, shifts: Mapping[str, Numeric]) -> Values:
    """Return the family's parameters in each row, with `shifts`, (..., rows), added to the symbols that they name."""
    space, groups = model.parametrization, model.dataset.compute_group_indices()
    inputs = dict(zip(space.reference_symbols, model.reference_values[:, groups], strict=True))
    inputs |= zip(space.step_symbols, model.compute_row_steps(point, groups), strict=True)
    inputs |= {symbol: inputs[symbol] + shift for symbol, shift in shifts.items()}
    inputs |= model.dataset.offset_columns
    return {name: evaluate_expression(expr, inputs) for name, expr in space.working_expressions.items()}


class ShiftedLikelihood(RegressionLikelihood):
    """A regression whose dataset has a column of shifts for some predictors. It has no targets of its own."""

    @staticmethod
    def from_shifts(model: RegressionLikelihood, shifts: Mapping[str, Array]) -> ShiftedLikelihood:
        """Return the rows of `model` that are in memory, with `shifts` added to the symbols that they name."""
        columns = {**model.dataset.columns, **{_COLUMN_PREFIX + symbol: shift for symbol, shift in shifts.items()}}
        dataset = model.dataset.replace_columns(columns, model.dataset.designs)
        return ShiftedLikelihood(model.regression, dataset, model.reference_values)

    @property
    def _shift_columns(self) -> dict[str, str]:
        names = (name for name in self.dataset.columns if name.startswith(_COLUMN_PREFIX))
        return {name.removeprefix(_COLUMN_PREFIX): name for name in names}

    def with_dataset(self, dataset: Dataset, reference_values: Array) -> ShiftedLikelihood:
        return ShiftedLikelihood(self.regression, dataset, reference_values)

    def get_loglik_term(self, kind: int) -> Expr:
        columns = self._shift_columns
        return add_to_symbols(super().get_loglik_term(kind), tuple(columns), tuple(columns.values()))

    def compute_row_parameters(self, point: Array) -> Values:
        shifts = {symbol: self.dataset.columns[name] for symbol, name in self._shift_columns.items()}
        return compute_shifted_parameters(self, point, shifts)
