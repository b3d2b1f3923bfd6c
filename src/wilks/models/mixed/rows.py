"""`ConditionalRows`: the log-likelihood of each row given the effects, in the form that the integrators evaluate."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from wilks.data.dataset import EXACT, UNINFORMATIVE
from wilks.models.mixed import kinks
from wilks.models.mixed.factors import GroupingFactor
from wilks.models.mixed.shifts import add_to_symbols, list_shifted_symbols
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.numerics.arrays import Array, Numeric, lazy_property
from wilks.numerics.lazy_import import LazyModule
from wilks.symbolic.calculus import build_derivatives, differentiate
from wilks.symbolic.emit import compile_expressions
from wilks.symbolic.functions import less, where
from wilks.symbolic.graph import ZERO, Expr, build_sum, get_terms, make_symbol
from wilks.symbolic.kernels import Kernel, Names

if TYPE_CHECKING:
    from wilks.models.components import starting_values as component_starts
else:
    component_starts = LazyModule("wilks.models.components.starting_values")

_KIND, _TILT = "@kind", "@tilt"


@lru_cache(maxsize=256)
def _merge_terms(terms: tuple[tuple[int, Expr], ...]) -> Expr:
    """Return one expression that selects among the terms of increasing kinds, since a cluster mixes them.

    The summands that all terms share, such as a cumulative hazard, need no selection.
    """
    merged = terms[-1][1]
    shared = build_sum(pair for pair in get_terms(merged) if all(pair in get_terms(term) for _, term in terms))
    merged -= shared
    for kind, term in reversed(terms[:-1]):
        merged = where(less(make_symbol(_KIND), kind + 0.5), term - shared, merged)
    return shared + merged


@lru_cache(maxsize=256)
def _build_effect_derivatives(term: Expr, steps: Names, effect_steps: Names) -> tuple[Expr, ...]:
    """Return the term, and the gradients in `steps` of it, of minus its effect scores and of their information."""
    negated_scores = [-differentiate(term, step) for step in effect_steps]
    curvatures = [differentiate(score, step) for score in negated_scores for step in effect_steps]
    return term, *(differentiate(expr, step) for expr in (term, *negated_scores, *curvatures) for step in steps)


@lru_cache(maxsize=256)
def _build_step_derivatives(term: Expr, steps: Names) -> tuple[Expr, ...]:
    return tuple(build_derivatives(term, steps))


class ConditionalRows:
    """A function of the steps of the family's parameters. Each group's is divided by its entry in `dispersions`."""

    def __init__(
        self, model: RegressionLikelihood, factors: Sequence[GroupingFactor], dispersions: Array | None = None
    ) -> None:
        self.model, self.dataset, predictors = model, model.dataset, factors[0].predictor_names
        dataset, spans, self.size = self.dataset, dict(model.get_coordinate_spans()), len(model.max_step)
        self.shifted_symbols = list_shifted_symbols(model, predictors)
        self.effect_steps = tuple(f"@step {name}" for name in predictors)
        """The steps to which the effects are added. A fixed parameter gets one, with no coordinates."""
        fixed_names, ones = [name for name in predictors if name not in spans], np.ones((1, dataset.row_count))
        spans |= dict.fromkeys(fixed_names, slice(0, 0))
        designs = {**dataset.designs, **dict.fromkeys(fixed_names, ones[:0])}
        self.references, self.steps = model.parametrization.reference_symbols, tuple(f"@step {n}" for n in spans)
        self.spans, self.effect_indices = list(spans.values()), tuple(map(self.steps.index, self.effect_steps))
        """The coordinates of each step, and the index of each of `effect_steps`."""
        self.designs, self.has_design = [designs.get(name, ones) for name in spans], [name in designs for name in spans]
        self.weights = dataset.weights
        if dispersions is not None:
            self.weights = dataset.row_weights / dispersions.repeat(dataset.group_sizes)

        def build_term(smoothing: kinks.Smoothing | None) -> Expr:
            terms = (ZERO if kind >= UNINFORMATIVE else kinks.smooth_term(model, kind, smoothing) for kind in kinds)
            merged = _merge_terms(tuple(zip(kinds, terms, strict=True)))
            return add_to_symbols(merged, *(tuple(f"@{p} {name}" for name in fixed_names) for p in ("origin", "step")))

        is_mixed = dataset.kinds is not None and dataset.row_count
        kinds = np.flatnonzero(np.bincount(np.asarray(dataset.kinds))).tolist() if is_mixed else [EXACT]
        self.exact_term = self.term = self.mode_term = build_term(None)
        """These differ only with a kink: the rule integrates `term`, and is centered and scaled by `mode_term`."""
        columns: dict[str, Array | None] = {**dataset.columns, _KIND: dataset.kinds}
        self.has_kinks = kinks.has_kinks(model.family)
        if self.has_kinks:
            self.term, self.mode_term = build_term(kinks.NARROW), build_term(kinks.WIDE)
            columns[kinks.WIDTH] = kinks.compute_widths(factors, dataset)
        self.column_names = tuple(sorted(self.term.free_names.difference(self.references, self.steps)))
        self.columns = [np.asarray(columns[name]) for name in self.column_names]

    @property
    def effect_index(self) -> int:
        """The index of the only step that has effects."""
        (index,) = self.effect_indices
        return index

    @lazy_property
    def is_multimodal(self) -> bool:
        """Whether components can trade rows, so that the posterior of a cluster's effects may have several modes."""
        return self.model.family.has_components and not component_starts.has_only_known_causes(self.dataset)

    @lazy_property
    def is_quadratic(self) -> bool:
        """Whether the log-likelihood is quadratic in the effects, so that their conditional distribution is normal."""
        curvatures = _build_step_derivatives(self.term, self.effect_steps)[1 + len(self.effect_steps) :]
        return all(each.free_names.isdisjoint((*self.effect_steps, _KIND)) for each in curvatures)

    @property
    def is_linear_normal(self) -> bool:
        """Whether the log-likelihood is quadratic in the effects and the coefficients of one linear predictor."""
        return self.is_quadratic and self.model.family.predictor is None and len(self.effect_steps) == 1

    @property
    def has_constant_scale(self) -> bool:
        """Whether the rows are normal about a linear predictor, and the only other step is that of log(sigma)."""
        is_normal = self.is_linear_normal and self.model.family.traits.is_normal_theory
        return is_normal and len(self.steps) == 2 and self.model.covariate_parameters == (self.model.modeled_parameter,)

    @property
    def has_normal_errors(self) -> bool:
        """Whether the rows are normal about the predictor that has the effects, before any censoring or truncation."""
        family = self.model.family
        has_identity_link = self.model.regression.link in (None, "identity") and family.predictor is None
        return self.is_quadratic or (family.traits.is_normal_theory and has_identity_link)

    def remove_smoothing(self) -> ConditionalRows:
        """Return the rows with their kinks as they are. Only the value of their integral is then valid."""
        rows = copy(self)
        rows.term = self.exact_term
        return rows

    def add_tilt(self, expr: Expr, columns: Mapping[str, Array], multipliers: Array) -> ConditionalRows:
        """Return the rows with a last coordinate t, and t * `multipliers` * `expr` added to the log-likelihood.

        `expr` is in the parameters of one row and in `columns`.
        """
        rows = copy(self)
        columns = {**self.dataset.columns, **columns, **dict(zip(self.column_names, self.columns, strict=True))}
        pairs = [pair for pair in zip(self.shifted_symbols, self.effect_steps, strict=True) if pair[0] != pair[1]]
        expr = self.model.parametrization.reparametrize(expr)
        tilt = make_symbol(_TILT) * add_to_symbols(expr, *(tuple(pair[i] for pair in pairs) for i in (0, 1)))
        rows.term, rows.mode_term, rows.size = self.term + tilt, self.mode_term + tilt, self.size + 1
        rows.steps, rows.spans = (*self.steps, _TILT), [*self.spans, slice(self.size, rows.size)]
        rows.designs, rows.has_design = [*self.designs, multipliers[None]], [*self.has_design, True]
        rows.column_names = tuple(sorted(rows.term.free_names.difference(rows.references, rows.steps)))
        rows.columns, rows.is_quadratic = [columns[name] for name in rows.column_names], False
        return rows

    def compile_effect_derivatives(self) -> Kernel:
        """Return (columns, references, steps) -> the outputs of `_build_effect_derivatives`."""
        outputs = _build_effect_derivatives(self.mode_term, self.steps, self.effect_steps)
        return compile_expressions(outputs, self.column_names, self.references, self.steps)

    def compute_working_rows(self, point: Array, predictor: int = 0, shifts: Numeric = 0.0) -> Array:
        """Return each row's weighted log-likelihood, score and information in `predictor`, moved by `shifts`."""
        groups = self.dataset.compute_group_indices()
        outputs = _build_step_derivatives(self.mode_term, self.effect_steps[predictor : predictor + 1])
        kernel = compile_expressions(outputs, self.column_names, self.references, self.steps)
        references = self.model.reference_values[:, groups if self.dataset.group_count > 1 else 0]
        steps, result = list(self.model.compute_row_steps(point, groups)), np.empty((3, len(groups)))
        steps += [0.0] * (len(self.steps) - len(steps))
        index = self.effect_indices[predictor]
        steps[index] = steps[index] + shifts
        result[0], result[1], result[2] = kernel(self.columns, references, steps)
        return result if self.weights is None else result * self.weights
