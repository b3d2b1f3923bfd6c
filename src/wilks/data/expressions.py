"""Column expressions, such as log(dose) or state == 'F'. They are interpreted, never executed as Python."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wilks.data.columns import as_covariate, is_temporal
from wilks.data.labels import Factor, factorize
from wilks.data.table import ColumnRequest, Table
from wilks.errors import DataError, format_list
from wilks.numerics.arrays import Array

_MAX_ARGUMENT_VALUES = {"degree": 50, "df": 500}
"""Limits that keep a mistyped argument from exhausting memory."""

ELEMENTWISE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in "log log2 log10 log1p exp exp2 expm1 sqrt cbrt square power abs sign floor ceil minimum maximum "  # noqa: SIM905
    "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh".split()
}
STATEFUL_TRANSFORMS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("center", "scale", "standardize"), ()),
    "poly": ("degree",),
    "bs": ("df", "knots", "degree"),
    **dict.fromkeys(("cr", "cs", "cc"), ("df",)),
}
"""Formulaic's transforms whose state depends on all rows, with the names of their positional arguments after x."""
CONTRASTS = (
    *("Treatment", "Sum", "Helmert", "Diff", "Poly"),
    *("contr.treatment", "contr.SAS", "contr.sum", "contr.helmert", "contr.diff", "contr.poly"),
)
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.Mod: np.mod,
    ast.FloorDiv: np.floor_divide,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Invert: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Not: np.logical_not,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}


class ColumnNode(NamedTuple):
    name: str


class OperationNode(NamedTuple):
    """An `ast` operator type or a function name, applied to columns, constants and other nodes."""

    operation: type | str
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...] = ()


class CategoricalValue(NamedTuple):
    """The result of C(): labels, with the requested Formulaic contrasts and level order."""

    factor: Factor
    contrasts: Any = None
    levels: tuple[Any, ...] | None = None


@dataclass(frozen=True)
class Expression:
    """A parsed expression, with its source `text` and the names of the columns that it uses."""

    text: str
    root: Any
    variables: tuple[str, ...]

    @property
    def is_column(self) -> bool:
        return isinstance(self.root, ColumnNode)

    @property
    def transforms(self) -> list[OperationNode]:
        """The stateful transforms, such as center(x), innermost first."""
        return [
            node
            for node in _traverse_nodes(self.root)
            if isinstance(node, OperationNode) and node.operation in STATEFUL_TRANSFORMS
        ]

    def extract_subexpression(self, node: Any) -> Expression:
        """Return a node of this expression as a separate expression."""
        if isinstance(node, ColumnNode):
            return build_column_expression(node.name)
        if not (variables := collect_variables(node)):
            raise DataError(f"Each argument of {self.text} must use a column.")
        return Expression(self.text, node, variables)

    @property
    def categorical_column(self) -> str | None:
        """The column name if this expression is C(column), and otherwise None."""
        is_factor = isinstance(self.root, OperationNode) and self.root.operation == "C" and self.root.arguments
        return self.root.arguments[0].name if is_factor and isinstance(self.root.arguments[0], ColumnNode) else None

    def evaluate(self, columns: Mapping[str, Any], state: dict[OperationNode, Any]) -> Any:
        """Return an array, a `CategoricalValue` or a dict of arrays. Transforms read and fill their `state`."""
        try:
            value = _evaluate_node(self.root, columns, state)
            if isinstance(value, Factor) and len(value.levels) and is_temporal(value.levels[0]):
                raise TypeError(f"it contains dates or durations. Convert them to numbers, or write C({self.text})")
            return CategoricalValue(value) if isinstance(value, Factor) else value
        except (TypeError, ValueError, AttributeError, LookupError, RuntimeError) as error:
            raise DataError(f"Cannot compute {self.text}: {str(error).rstrip('.')}.") from None

    def build_column_requests(self) -> list[ColumnRequest]:
        """Return the table columns that `evaluate_column` reads."""
        return [ColumnRequest(name) for name in self.variables]

    def evaluate_column(self, table: Table) -> Array:
        """Return one number per row, NaN where an input is missing. Any other NaN raises DataError."""
        inputs = {n: as_covariate(table.get_column(ColumnRequest(n)), f"Column {n!r}") for n in self.variables}
        if len({len(column) for column in inputs.values()}) > 1:
            raise DataError(f"The columns of {self.text} differ in length.")
        is_missing = np.logical_or.reduce([c.codes < 0 if isinstance(c, Factor) else c != c for c in inputs.values()])
        present = np.flatnonzero(~is_missing)
        values = self.evaluate({name: column[present] for name, column in inputs.items()}, {})
        if not isinstance(values, np.ndarray):
            raise DataError(f"{self.text} must evaluate to one numeric column.")
        if len(invalid := present[np.isnan(values)]):
            locations = format_list(invalid, 3, table.format_location)
            raise DataError(f"{self.text} is NaN at {locations}. Change the expression, or remove those rows.")
        result = np.full(len(is_missing), np.nan)
        result[present] = values
        return result


def _traverse_nodes(node: Any) -> Iterator[Any]:
    """Yield the nodes in post-order."""
    if isinstance(node, OperationNode):
        for argument in (*node.arguments, *(value for _, value in node.keywords)):
            yield from _traverse_nodes(argument)
    yield node


def collect_variables(root: Any) -> tuple[str, ...]:
    """Return the column names under `root`, in order of first use."""
    return tuple(dict.fromkeys(node.name for node in _traverse_nodes(root) if isinstance(node, ColumnNode)))


def build_column_expression(name: str) -> Expression:
    return Expression(name, ColumnNode(name), (name,))


def _evaluate_node(node: Any, columns: Mapping[str, Any], state: dict[OperationNode, Any]) -> Any:
    """Evaluate a node recursively. Invalid operands raise TypeError or ValueError."""
    if isinstance(node, ColumnNode):
        return columns[node.name]
    if not isinstance(node, OperationNode):
        return node
    operation, arguments = node.operation, [_evaluate_node(argument, columns, state) for argument in node.arguments]
    keywords = {name: _evaluate_node(argument, columns, state) for name, argument in node.keywords}
    if operation in (ast.Eq, ast.NotEq) and any(isinstance(argument, Factor | str) for argument in arguments):
        return _compare_labels(*arguments) == (operation is ast.Eq)
    if not isinstance(operation, str):
        return OPERATORS[operation](*map(_as_numeric, arguments))
    if operation in ELEMENTWISE_FUNCTIONS or operation == "where":
        return ELEMENTWISE_FUNCTIONS.get(operation, np.where)(*map(_as_numeric, arguments))
    if operation == "list":
        return tuple(arguments)
    if operation == "I":
        (operand,) = arguments
        return operand
    if operation == "C":
        return _build_categorical(*arguments, **keywords)
    if operation == "between":
        raise ValueError("between() can only be the whole response")
    return _apply_transform(operation, arguments, keywords, state.setdefault(node, {}))


def _as_numeric(value: Any) -> Any:
    if isinstance(value, Factor | str | CategoricalValue | dict):
        raise TypeError("it needs one numeric column, but got labels or several columns")
    return np.asarray(value, dtype=float)[()]


def _compare_labels(a: Any, b: Any) -> Any:
    """Compare a factor with a label or another column. A comparison that is false by a near miss is an error."""
    a, b = (b, a) if isinstance(b, Factor) else (a, b)
    if not isinstance(a, Factor):
        if np.ndim(a) + np.ndim(b) and not np.size(a) * np.size(b):  # A chunk in which all labels are missing.
            return np.zeros(0, dtype=bool)
        raise TypeError("it compares numbers with text")
    if not isinstance(b, Factor) and not np.ndim(b) and b not in (levels := a.levels.tolist()):
        for level in levels:
            if str(level).strip().casefold() == str(b).strip().casefold():
                raise ValueError(f"the column has the label {level!r}, but not {b!r}")
    return np.asarray(a) == np.asarray(b) if np.ndim(b) or isinstance(b, Factor) else (a.levels == b)[a.codes]


def _build_categorical(labels: Any, contrasts: Any = None, levels: tuple[Any, ...] | None = None) -> CategoricalValue:
    if contrasts is not None and not hasattr(contrasts, "get_coding_matrix"):
        raise TypeError("the second argument of C() must be contrasts, such as contr.treatment('b') or contr.sum")
    return CategoricalValue(factorize(labels, "The argument of C()"), contrasts, levels)


def _apply_transform(name: str, arguments: list[Any], keywords: dict[str, Any], state: dict[str, Any]) -> Any:
    """Call one of Formulaic's transforms or contrast constructors."""
    from formulaic.transforms import TRANSFORMS

    if name in CONTRASTS:
        module, _, attribute = name.partition(".")
        return (getattr(TRANSFORMS[module], attribute) if attribute else TRANSFORMS[module])(*arguments, **keywords)
    for key, value in {**dict(zip(STATEFUL_TRANSFORMS[name], arguments[1:], strict=False)), **keywords}.items():
        if key in _MAX_ARGUMENT_VALUES and value is not None and value > _MAX_ARGUMENT_VALUES[key]:
            raise ValueError(f"its {key} can be at most {_MAX_ARGUMENT_VALUES[key]}")
    result = TRANSFORMS[name](_as_numeric(arguments[0]), *arguments[1:], **keywords, _state=state)
    values = getattr(result, "__wrapped__", result)
    if isinstance(values, dict) or values.ndim == 1:
        return values
    return dict(zip(range(hasattr(result, "__wrapped__"), values.shape[1] + 1), values.T, strict=False))
