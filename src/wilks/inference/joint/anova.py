"""The type II analysis of deviance: each term is tested in the model without the interactions that contain it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from wilks.data.deferred_designs import get_stored_designs
from wilks.data.designs.formula import Term
from wilks.errors import DataError
from wilks.estimation.dispatch import estimate_parameters
from wilks.estimation.status_messages import build_failure_error
from wilks.inference.joint.calibration import JointTestResult, calibrate_likelihood_ratio
from wilks.inference.joint.hypothesis import run_group_tests, run_joint_test
from wilks.inference.joint.nested_fits import NestedFits
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import build_quantity
from wilks.models.capabilities import SupportsCovariates, get_conditional_model, require_capability
from wilks.models.solution import Solution, has_rows, require_rows
from wilks.numerics.lazy_import import LazyModule

if TYPE_CHECKING:
    from wilks.data.designs import wide_encoder
else:
    wide_encoder = LazyModule("wilks.data.designs.wide_encoder")


def run_term_tests(solution: Solution, method: str, request: InferenceOptions) -> dict[str, JointTestResult]:
    """Return the test of each term by its label. A column of a design matrix is a term unless it is constant."""
    if has_rows(solution) and solution.model.family.predictor and not solution.model.covariate_parameters:
        raise DataError(
            "anova() tests the terms of a linear formula, and a nonlinear formula has none. Test coefficients with "
            "test(), or compare two fits with wilks.lr_test."
        )
    model, tests = require_capability(get_conditional_model(solution.model), SupportsCovariates, "anova()"), {}
    encoders, shares_formula = model.design.encoders, model.family.traits.shares_formula
    for parameter in encoders:
        parameters = _list_sharing_parameters(model, parameter)
        if parameter != parameters[0]:
            continue
        prefixes = [f"{name}~" * (shares_formula or name != model.modeled_parameter) for name in parameters]
        coefficients: dict[Term | str, list[str]] = {}
        for prefix, encoder in zip(prefixes, map(encoders.__getitem__, parameters), strict=True):
            for index, name in enumerate(encoder.names):
                is_intercept = encoder.intercept is not None and encoder.intercept[index]
                if not is_intercept and prefix + name in model.names:
                    term = encoder.layout.column_terms[index] if encoder.layout else name
                    coefficients.setdefault(term, []).append(prefix + name)
        for term in coefficients:
            label = term if isinstance(term, str) else ":".join(factor.text for factor in term.factors)
            label = prefixes[0] * (len(prefixes) == 1) + label
            tests[label] = _test_term(solution, parameter, coefficients, term, method, request)
    if not tests:
        raise DataError("anova() tests the terms of a formula, and this fit has only an intercept.")
    return tests


def _list_sharing_parameters(model: SupportsCovariates, parameter: str) -> list[str]:
    """Return the parameters whose terms are tested together with those of `parameter`: the levels with its formula."""
    traits, encoders = model.family.traits, model.design.encoders
    if not traits.shares_formula:
        return [parameter]
    sources = {name: e.layout.formula if e.layout and traits.has_levels else e for name, e in encoders.items()}
    return [name for name, source in sources.items() if source is sources[parameter]]


def _test_term(
    solution: Solution,
    parameter: str,
    coefficients: dict[Term | str, list[str]],
    term: Term | str,
    method: str,
    request: InferenceOptions,
) -> JointTestResult:
    """Return the test of `term`, given the `coefficients` of each term of the formula for `parameter`."""
    if solution.has_separate_groups:
        return run_group_tests(
            solution.is_usable,
            len(coefficients[term]),
            lambda group: _test_term(solution.select_groups(group), parameter, coefficients, term, method, request),
        )
    interactions = [other for other in coefficients if _is_marginal_to(term, other)]
    names = coefficients[term], [name for other in interactions for name in coefficients[other]]
    df, is_too_wide = len(names[0]), sum(map(len, names)) > solution.max_concentrated_forms
    if solution.df is not None or method == "wald":
        if is_too_wide or (solution.df is not None and np.all(solution.df < df)):
            missing = np.full(len(solution.status), np.nan)
            return JointTestResult(missing, df, missing, np.full(len(missing), "wald"))
    elif is_too_wide and (smaller := _fit_without_terms(solution, parameter, [term, *interactions])):
        larger = _fit_without_terms(solution, parameter, interactions) if interactions else solution
        assert larger is not None
        statistic = 2 * np.maximum(larger.loglik - smaller.loglik, 0.0)
        return calibrate_likelihood_ratio(NestedFits(smaller, larger, statistic, False, solution), method, request)
    tested, maintained = ([(build_quantity(solution.model, name), 0.0) for name in each] for each in names)
    return run_joint_test(solution, tested, method, request, maintained)


def _fit_without_terms(solution: Solution, parameter: str, terms: Collection[Term | str]) -> Solution | None:
    """Return the fit without these `terms` of the formula for `parameter`, or None if no formula would remain."""
    rows = require_rows(solution, "anova()")
    dataset, regression = rows.model.dataset, rows.specification.regression
    design, encoders, designs, encoded = regression.design, {}, {}, {}
    for name in _list_sharing_parameters(require_capability(rows.model, SupportsCovariates, "anova()"), parameter):
        layout = design.encoders[name].layout
        if layout is None or all(term in terms for _, term in layout.blocks):
            return None
        if id(layout) not in encoded:
            encoded[id(layout)] = wide_encoder.encode_without_terms(layout, terms, design.covariates, dataset.row_count)
        encoders[name], designs[name] = encoded[id(layout)]
    regression = replace(regression, design=replace(design, encoders={**design.encoders, **encoders}))
    refit = estimate_parameters(
        replace(rows.specification, regression=regression, start=None),
        dataset.replace_columns(dataset.columns, {**get_stored_designs(dataset.designs), **designs}),
    )
    if not refit.is_usable[0]:
        raise build_failure_error(refit)
    return refit


def _is_marginal_to(term: Term | str, other: Term | str) -> bool:
    """Return whether `other` is an interaction that contains `term`."""
    return isinstance(term, Term) and isinstance(other, Term) and set(term.factors) < set(other.factors)
