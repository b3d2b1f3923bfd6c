"""Compile kernels for the value, score and information of a log-density, with invariant subexpressions hoisted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from wilks.numerics.special import sum_logs
from wilks.symbolic.calculus import build_derivatives
from wilks.symbolic.emit import ExpressionProgram, compile_expressions
from wilks.symbolic.functions import log, logmxp1
from wilks.symbolic.graph import (
    ONE,
    ZERO,
    Call,
    Expr,
    Sum,
    build_product,
    build_sum,
    get_factors,
    get_terms,
    make_symbol,
    sum_expressions,
    traverse_graph,
)
from wilks.symbolic.separate import SeparatedTerms, separate_variables

WEIGHT = "@weight"
_MAX_TERMS = 400
"""A product that would expand to more terms stays factored, which bounds the size of the kernel."""

Names = tuple[str, ...]
Kernel = Callable[..., tuple[Any, ...]]


class TotalsKernel(NamedTuple):
    """Kernels for rows that share their parameters, so that only totals over rows are needed.

    `reduction_args` is (dot, ones): an inner product over the last axis, and a vector with a 1 for each row.
    """

    prepare: Kernel
    """(columns, references, reduction_args) -> the row invariants, then the totals that do not depend on the steps."""
    row_invariant_count: int
    fixed_total_count: int
    accumulate: Kernel | None
    """(row invariants, references, steps, reduction_args) -> the varying totals. None for an exponential family."""
    accumulate_scalar: Kernel
    """The same with references and steps that are floats."""
    assemble: Kernel
    """(fixed totals, varying totals, references, steps) -> value, score, information."""
    assemble_scalar: Kernel
    temporary_count: int
    """The approximate peak number of row-length arrays."""


class RowsKernel(NamedTuple):
    """Kernels for per-row results."""

    prepare: Kernel
    """(columns, references) -> the row invariants, which do not depend on the steps."""
    evaluate: Kernel
    """(row invariants, references, steps) -> value, score and information of each row."""


@lru_cache(maxsize=512)
def build_rows_kernel(
    log_density: Expr, columns: Names, reference_names: Names, steps: Names, order: int
) -> RowsKernel:
    """Compile `log_density` and its derivatives in `steps` up to `order`, for each row."""
    program = ExpressionProgram(columns, steps)
    column_inputs, reference_inputs, step_inputs = (
        [program.declare_input(name) for name in names] for names in (columns, reference_names, steps)
    )
    outputs = [program.emit_expression(output) for output in build_derivatives(log_density, steps, order)]
    row_factors = program.find_row_invariants(outputs)
    return RowsKernel(
        program.compile_function([column_inputs, reference_inputs], row_factors),
        program.compile_function([row_factors, reference_inputs, step_inputs], outputs),
    )


@lru_cache(maxsize=512)
def build_totals_kernel(log_density: Expr, columns: Names, reference_names: Names, steps: Names) -> TotalsKernel:
    """Compile the sum over rows of `log_density` and its derivatives, weighted if `WEIGHT` is in `columns`."""
    names: dict[Expr, str] = {}

    def sum_over_rows(pairs: SeparatedTerms) -> Expr:
        """Replace each data factor by a symbol for its total, registered in `names`."""
        terms = []
        for row_factor, coefficient in _split_row_factors(pairs, columns, steps).items():
            data_factor = build_product(p for p in get_factors(row_factor) if not p[0].free_names.isdisjoint(columns))
            total = make_symbol(names.setdefault(data_factor, f"@total{len(names)}"))
            terms.append(total * coefficient * (row_factor / data_factor))
        return sum_expressions(terms)

    if (separated := separate_variables(log_density, columns, steps)) is not None:
        outputs = build_derivatives(sum_over_rows(separated), steps)
    else:
        expander = _Expander(log_density, columns, steps)
        outputs = [sum_over_rows(expander.get_pairs(output)) for output in build_derivatives(log_density, steps)]

    program = ExpressionProgram(columns, steps, in_place=True)
    column_inputs, reference_inputs, step_inputs = (
        [program.declare_input(name) for name in group] for group in (columns, reference_names, steps)
    )
    reduction_inputs = [program.declare_input("@dot"), program.declare_input("@ones")]
    weight = make_symbol(WEIGHT) if WEIGHT in columns else ONE
    reducer = _Reducer(program, reduction_inputs[0], reduction_inputs[1], [row_factor * weight for row_factor in names])
    # Products of low degree come first, so that those of higher degree can reuse them.
    summands = sorted(names, key=lambda summand: sum(abs(k) for _, k in get_factors(summand)))
    fixed = {names[each]: reducer.emit_total(each * weight) for each in summands if each.free_names.isdisjoint(steps)}
    varying = {names[each]: reducer.emit_total(each * weight) for each in summands if names[each] not in fixed}
    row_factors = program.find_row_invariants(varying.values())
    accumulate_signature = [row_factors, reference_inputs, step_inputs, reduction_inputs], list(varying.values())
    return TotalsKernel(
        program.compile_function([column_inputs, reference_inputs, reduction_inputs], [*row_factors, *fixed.values()]),
        len(row_factors),
        len(fixed),
        program.compile_function(*accumulate_signature) if varying else None,
        program.compile_function(*accumulate_signature, is_scalar=True),
        compile_expressions(tuple(outputs), tuple(fixed), tuple(varying), reference_names, steps),
        compile_expressions(tuple(outputs), tuple(fixed), tuple(varying), reference_names, steps, is_scalar=True),
        program.max_live_arrays + len(row_factors) + 1,
    )


def _split_row_factors(pairs: SeparatedTerms, rows: Collection[str], steps: Collection[str]) -> SeparatedTerms:
    """Split row factors into terms that are cheaper to sum and are small near the reference values."""
    split: list[tuple[Expr, Expr]] = []
    # The total of log(x) follows from that of log(x) - mu.
    shifted = {
        build_sum((term, k) for term, k in row_factor.terms if not term.free_names.isdisjoint(rows)): row_factor
        for row_factor in pairs
        if isinstance(row_factor, Sum) and row_factor.free_names.isdisjoint(steps)
    }
    for row_factor, coefficient in pairs.items():
        step_terms = build_sum((term, k) for term, k in get_terms(row_factor) if not term.free_names.isdisjoint(steps))
        if isinstance(row_factor, Call) and row_factor.function is logmxp1:
            split += [(log(*row_factor.children), coefficient), (row_factor.children[0] - 1, -coefficient)]
        elif isinstance(row_factor, Call) and row_factor in shifted:
            split += [(shifted[row_factor], coefficient), (ONE, (row_factor - shifted[row_factor]) * coefficient)]
        elif isinstance(row_factor, Sum) and step_terms.free_names.isdisjoint(rows):
            split += [(row_factor - step_terms, coefficient), (ONE, step_terms * coefficient)]
        else:
            split.append((row_factor, coefficient))
    return _collect_terms(split)


class _Expander:
    """Expands derivatives, so that data-free factors move outside the sum over rows and equal totals are shared."""

    def __init__(self, log_density: Expr, rows: Collection[str], steps: Collection[str]) -> None:
        self.rows, self.steps = rows, steps
        # Differences in the density, such as x - loc, are not expanded because their totals would cancel.
        self.unexpanded_sums = {
            node for node in traverse_graph(log_density) if isinstance(node, Sum) and node is not log_density
        }
        self.cache: dict[Expr, SeparatedTerms] = {}

    def get_pairs(self, expr: Expr) -> SeparatedTerms:
        """Return `expr` as row factors with data-free coefficients."""
        if expr not in self.cache:
            self.cache[expr] = self._expand_node(expr)
        return self.cache[expr]

    def _expand_node(self, expr: Expr) -> SeparatedTerms:
        if expr.free_names.isdisjoint(self.rows):
            return {ONE: expr}
        is_atomic = expr in self.unexpanded_sums or expr.free_names.isdisjoint(self.steps)
        if is_atomic and isinstance(expr, Sum) and len(expr.terms) > 1:
            return {expr: ONE}
        if isinstance(expr, Sum):
            return _collect_terms([(a, k * b) for term, k in get_terms(expr) for a, b in self.get_pairs(term).items()])
        result: SeparatedTerms = {ONE: ONE}
        factor: SeparatedTerms
        for base, power in get_factors(expr):
            if base.free_names.isdisjoint(self.rows):
                factor = {ONE: base**power}
            elif isinstance(base, Sum) and power == 1 and len(self.get_pairs(base)) * len(result) <= _MAX_TERMS:
                factor = self.get_pairs(base)
            else:
                factor = {base**power: ONE}
            result = _collect_terms([(a * c, b * d) for (a, b), (c, d) in product(result.items(), factor.items())])
        return result


def _collect_terms(pairs: list[tuple[Expr, Expr]]) -> SeparatedTerms:
    """Add the coefficients of equal row factors."""
    groups: dict[Expr, list[tuple[Expr, float]]] = {}
    for row_factor, coefficient in pairs:
        groups.setdefault(row_factor, []).append((coefficient, 1.0))
    return {
        row_factor: coefficient for row_factor, group in groups.items() if (coefficient := build_sum(group)) is not ZERO
    }


class _Reducer:
    """Emits each total as one dot product, reusing products that are already computed."""

    def __init__(self, program: ExpressionProgram, dot: str, ones: str, row_factors: list[Expr]) -> None:
        self.program, self.dot, self.ones = program, dot, ones
        self.row_nodes = set(traverse_graph(*(child for row_factor in row_factors for child in row_factor.children)))
        """The nodes that are evaluated for every row anyway."""
        self.cached_products: list[tuple[Counter[str], str]] = []

    def emit_total(self, row_factor: Expr) -> str:
        """Return the variable that holds the sum of `row_factor` over rows."""
        if row_factor is ONE:
            return self.program.emit_instruction("float(len({}))", self.ones)
        if isinstance(row_factor, Call) and row_factor.function is log and row_factor not in self.row_nodes:
            return self.program.emit_call(sum_logs, self.program.emit_expression(row_factor.children[0]), self.ones)
        atoms: Counter[str] = Counter()
        for base, power in get_factors(row_factor):
            repeats = int(abs(power)) if power % 1 == 0 and abs(power) <= 8 else 1
            atoms[self.program.emit_expression(build_product([(base, power / repeats)]))] += repeats
        if atoms.total() < 2:
            return self.program.emit_instruction("{}.dot({})", next(iter(atoms)), self.ones)
        return self.program.emit_instruction("{}({}, {})", self.dot, *self._split_product(atoms))

    def _split_product(self, atoms: Counter[str]) -> tuple[str, str]:
        """Return two variables whose product is that of the multiset `atoms`."""
        choices = [*self.cached_products, *((Counter([atom]), atom) for atom in atoms)]
        divisors = [
            (available, variable)
            for available, variable in choices
            if available.keys() <= atoms.keys() and available < atoms
        ]
        variables = {frozenset((+available).items()): variable for available, variable in reversed(divisors)}
        for available, variable in divisors:
            if cofactor := variables.get(frozenset((atoms - available).items())):
                return variable, cofactor
        half = Counter({atom: count // 2 for atom, count in atoms.items()})
        if half + half == atoms:
            return (self._emit_product(half),) * 2
        available, variable = min(divisors, key=lambda divisor: abs(2 * divisor[0].total() - atoms.total()))
        return variable, self._emit_product(atoms - available)

    def _emit_product(self, atoms: Counter[str]) -> str:
        if atoms.total() == 1:
            return next(iter(+atoms))
        variable = self.program.emit_multiply(*self._split_product(atoms))
        self.cached_products.append((+atoms, variable))
        return variable
