"""The terms of a formula. Formulaic parses the text, and no part of it is executed as Python."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import Any, NamedTuple

from wilks.data.expression_parser import parse_formula_expression
from wilks.data.expressions import Expression, build_column_expression
from wilks.errors import DataError

MAX_COLUMNS = 5000
"""The widest dense design. Its information matrix takes 200 MB."""
_MAX_FORMULA_LENGTH = 100_000
_MAX_EXPANDED_TERMS = 4 * MAX_COLUMNS
_MAX_CATEGORICAL_ORDER = 8
"""An interaction of k categorical factors has 2**k subterms."""
_MAX_COUNTED_TERMS = 1e6
"""Far beyond any limit on a formula. Capping each count keeps nested powers from overflowing."""
_QUOTED_PATTERN = re.compile(r"""'[^']*'|"[^"]*"|`([^`]*)`""")
_ALIAS_PATTERN = re.compile(r"\b_backticked_([0-9a-f]*)_\b")


class Term(NamedTuple):
    """A product of factors. The intercept has none."""

    factors: tuple[Expression, ...]
    scale: float = 1.0


@dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula. `response` is None if it is one-sided."""

    text: str
    response: Expression | None
    terms: tuple[Term, ...]
    omits_intercept: bool = False
    """Whether the intercept has no column, because the family's other parameters span it."""

    @cached_property
    def factors(self) -> tuple[Expression, ...]:
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term.factors))

    @cached_property
    def covariates(self) -> tuple[str, ...]:
        """The columns on the right-hand side."""
        return tuple(dict.fromkeys(name for factor in self.factors for name in factor.variables))

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns on both sides."""
        return tuple(dict.fromkeys((*(self.response.variables if self.response else ()), *self.covariates)))


@lru_cache(maxsize=256)
def parse_formula(text: str, available: tuple[str, ...] = ()) -> Formula:
    """Parse `text`, in which a dot expands to the `available` columns except those of the response."""
    import formulaic
    from formulaic.parser import DefaultFormulaParser

    def build_error(reason: str) -> DataError:
        return DataError(f"Cannot parse the formula {text[:80] + '...' * (len(text) > 80)!r}: {reason}.")

    if len(text) > _MAX_FORMULA_LENGTH:
        raise build_error(f"it has more than {_MAX_FORMULA_LENGTH:,} characters. Pass a matrix as design=")
    parser = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.TWOSIDED)
    # Formulaic does not recognize the response's column in an alias.
    available = tuple(name for name in available if f"`{name}`" not in text.rpartition("~")[0])
    context = {"__formulaic_variables_available__": available}
    try:
        aliased = _alias_backticked_names(text)
        exceeds_limit = _bound_term_count(parser.get_ast(aliased), len(available)) > _MAX_EXPANDED_TERMS
        parsed = None if exceeds_limit else formulaic.Formula(aliased, _parser=parser, _context=context)
    except Exception as error:  # Formulaic also raises built-in exceptions of many types.
        reason = str(getattr(error, "msg", error)).partition("\n")[0].rstrip(".") or "it is malformed"
        hint = ". Put backticks around a name with spaces or symbols, as in `life (h)`" * ("Missing operator" in reason)
        hint += ". A random term must be in the main formula, as in y ~ x + (1|batch)" * ("Operator `|`" in reason)
        raise build_error(_restore_backticked_names(reason) + hint) from None
    if parsed is None:
        raise build_error(f"it expands to too many terms; a design can have {MAX_COLUMNS:,} columns")
    terms = tuple(map(_convert_term, getattr(parsed, "rhs", parsed)))
    if not terms:
        raise build_error("it has no terms. Write ~ 1 for an intercept alone")
    if not hasattr(parsed, "lhs"):
        return Formula(text, None, terms)
    left = [_convert_term(term) for term in parsed.lhs]
    if len(left) != 1 or len(left[0].factors) != 1 or left[0].scale != 1:
        raise build_error("its left-hand side must be one column or expression. Put arithmetic inside I()")
    return Formula(text, left[0].factors[0], terms)


def _alias_backticked_names(text: str) -> str:
    """Replace each name in backticks inside a call by an identifier that encodes it.

    Formulaic's own aliases are undone by replacing substrings, which turns log(`g`) into lo`g`(`g`).
    """
    from formulaic.parser.algos import tokenize

    def encode_name(match: re.Match[str]) -> str:
        return match[0] if match[1] is None else f" _backticked_{match[1].encode().hex()}_ "

    for token in reversed(list(tokenize(text))):
        if token.kind.value == "python":
            head, tail = text[: token.source_start], text[token.source_start :]
            text = head + tail.replace(token.token, _QUOTED_PATTERN.sub(encode_name, token.token), 1)
    return text


def _restore_backticked_names(text: str) -> str:
    return _ALIAS_PATTERN.sub(lambda match: f"`{bytes.fromhex(match[1]).decode()}`", text)


def _convert_term(term: Any) -> Term:
    """Convert a Formulaic term, collecting its numeric literals into the scale."""
    factors, scale = [], 1.0
    for factor in term.factors:
        if factor.eval_method.value == "literal":
            scale *= float(factor.expr)
        else:
            parse = build_column_expression if factor.eval_method.value == "lookup" else parse_formula_expression
            factors.append(parse(_restore_backticked_names(factor.expr)))
    return Term(tuple(factors), scale)


def _bound_term_count(tree: Any, dot_column_count: int) -> float:
    """Return an upper bound on the number of terms before Formulaic expands them, since a * b * ... has 2**k."""
    nodes = [tree]
    for node in nodes:
        nodes.extend(getattr(node, "args", ()))
    counts: dict[int, float] = {}
    for node in reversed(nodes):
        sizes = [counts[id(argument)] for argument in getattr(node, "args", ())]
        symbol = node.operator.symbol if hasattr(node, "operator") else ""
        if symbol in ("**", "^"):
            exponent = str(getattr(node.args[1], "token", ""))
            count = max(sizes[0], 2.0) ** min(int(exponent) if exponent.isdigit() else 50, 50)
        elif symbol in ("*", ":"):
            count = sizes[0] * sizes[1] + (sum(sizes) if symbol == "*" else 0)
        else:
            count = max(sum(sizes), dot_column_count if symbol == "." else 1)
        counts[id(node)] = min(count, _MAX_COUNTED_TERMS)
    return counts[id(tree)]


CodedTerm = tuple[tuple[Expression, bool], ...]
"""The factors of a block of columns, each with whether it has reduced rank (no baseline column)."""


@lru_cache(maxsize=256)
def build_full_rank_blocks(formula: Formula, categorical: frozenset[Expression]) -> tuple[tuple[CodedTerm, Term], ...]:
    """Return blocks of columns, with their terms, that span each term without repeating the span of earlier terms.

    Each factor in `categorical` spans the constant and its contrasts, so each choice of the two gives a subterm.
    """
    spanned: set[frozenset[Expression]] = set()
    blocks = []
    for term in formula.terms:
        factors = term.factors
        if sum(factor in categorical for factor in factors) > _MAX_CATEGORICAL_ORDER:
            raise DataError(f"A term of a formula can contain at most {_MAX_CATEGORICAL_ORDER} categorical columns.")
        choices = product(*((factor, None) if factor in categorical else (factor,) for factor in factors))
        subterms = [[factor for factor in choice if factor is not None] for choice in choices]
        new = [[(f, f in categorical) for f in subterm] for subterm in subterms if frozenset(subterm) not in spanned]
        spanned.update(map(frozenset, subterms))
        blocks += [(tuple(subterm), term) for subterm in _merge_subterms(new)]
    return tuple(blocks)


def _merge_subterms(subterms: list[list[tuple[Expression, bool]]]) -> list[list[tuple[Expression, bool]]]:
    """Merge pairs of subterms that differ by one reduced factor, which then has full rank."""
    result: list[list[tuple[Expression, bool]]] = []
    for subterm in sorted(subterms, key=len):
        for other in result:
            extra = [component for component in subterm if component not in other]
            if len(other) == len(subterm) - 1 and len(extra) == 1 and extra[0][1]:
                merged_subterm = [(factor, reduced and factor != extra[0][0]) for factor, reduced in subterm]
                result = _merge_subterms([*(kept for kept in result if kept is not other), merged_subterm])
                break
        else:
            result.append(subterm)
    return result
