"""`MixedPlan`: what `fit` adds to a regression whose formula has random terms."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from wilks.data.dataset import Dataset
from wilks.data.designs.formula import parse_formula
from wilks.data.designs.reader import RegressionReader
from wilks.data.labels import factorize
from wilks.data.rows import InputRows
from wilks.data.streams.sources import is_large, warn_full_load
from wilks.data.table import Table
from wilks.errors import DataError, format_list
from wilks.families.family import Family
from wilks.models.mixed import maximum  # noqa: F401  (it registers the search for a MixedSpecification)
from wilks.models.mixed.chunks import regroup_chunks
from wilks.models.mixed.covariance import EffectCovariance
from wilks.models.mixed.factors import build_factors, encode_factor_columns, list_required_columns
from wilks.models.mixed.formula import RandomTerm, split_random_terms
from wilks.models.mixed.likelihood import MixedLikelihood
from wilks.models.mixed.nonlinear import bind_random_coefficients
from wilks.models.mixed.partition import validate_crossed_size
from wilks.models.mixed.specification import MixedSpecification, validate_options
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.structure import list_component_parameters, select_modeled_parameter
from wilks.models.solution import ModelSpecification
from wilks.numerics.arrays import Array

if TYPE_CHECKING:
    from wilks.families.combinators.components import ComponentFamily

_SHARED_NAME_FORMAT = "{predictor}~{effect}"
"""The name of an effect if several parameters follow the formula."""


class MixedPlan(NamedTuple):
    """The random terms of a call, and its options with those terms removed from the formula."""

    terms: tuple[RandomTerm, ...]
    user_options: dict[str, Any]

    def extend_reader(self, reader: RegressionReader) -> None:
        """Make `reader` also read the columns of the random terms."""
        grouping_columns, covariates = list_required_columns(self.terms)
        label_columns = set(grouping_columns).difference(reader.covariates, covariates)
        reader.categorical_columns = tuple(label_columns.union(reader.categorical_columns).difference(covariates))
        reader.allows_wide = False
        reader.covariates = list(dict.fromkeys((*reader.covariates, *covariates, *grouping_columns)))

    def allows_streaming(self, reader: RegressionReader | None, table: Table) -> bool:
        """Return whether a large table can be fitted in chunks of whole clusters, and warn if it must be loaded."""
        columns = {name for term in self.terms for name in term.columns}
        transforms = [each for term in self.terms for each in parse_formula(term.effects).factors if each.transforms]
        causes = {
            "A formula with several grouping columns": len(columns) > 1,
            "A grouping column that is also a covariate": reader is None
            or not columns <= set(reader.categorical_columns),
            "A random slope on a transform of all rows": bool(transforms),
            'estimator="reml"': self.user_options["estimator"] == "reml",
            "by= with random terms": "by" in self.user_options,
        }
        cause = next((name for name, applies in causes.items() if applies), None)
        if cause is not None and is_large(table):
            warn_full_load(cause)
        return cause is None

    def build_column_encoder(self, family: Family, subsample: InputRows) -> Callable[[InputRows], dict[str, Array]]:
        """Return the function from a chunk's rows to the columns of the grouping factors."""
        return partial(encode_factor_columns, build_factors(self._bind_predictors(family), subsample))

    def add_effects(
        self, specification: ModelSpecification, rows: InputRows, dataset: Dataset
    ) -> tuple[MixedSpecification, Dataset]:
        """Return the regression's `specification` and `dataset` with the grouping factors added."""
        regression = specification.regression
        assert regression is not None
        terms, name = self._bind_predictors(regression.family), regression.modeled_parameter
        if (
            (family := regression.family).traits.shares_formula
            and "coefficients" not in self.user_options
            and not (terms[0].predictors and set(terms[0].predictors) <= regression.design.encoders.keys())
        ):
            names = format_list(terms[0].predictors or family.ranges)
            raise DataError(f"With random terms, {names} of the {family.name} family must follow the formula.")
        if specification.family.predictor is not None:
            regression = replace(regression, modeled_parameter=terms[0].predictors[0], link=None)
        elif name not in regression.design.encoders and not regression.family.has_components:
            # The cuts of an ordinal family take the place of the intercept, so its effects vary about 0.
            regression = replace(regression, family=regression.family.fix(**{name: 0.0}), link=None)
        factors, chunks = build_factors(terms, rows), dataset.chunks
        dataset = dataset.replace_columns({**dataset.columns, **encode_factor_columns(factors, rows)}, dataset.designs)
        validate_crossed_size(factors, dataset)
        if chunks is not None:
            dataset = regroup_chunks(dataset.attach_chunks(chunks), factors[0])
        arguments = regression.family, specification.estimator, specification.start, regression
        return MixedSpecification(*arguments, factors, self.user_options.get("quadrature_points")), dataset

    def _bind_predictors(self, family: Family) -> list[RandomTerm]:
        """Return the terms with the parameters that follow the formula as their predictors."""
        if family.has_components:
            _require_known_endpoints(composed := cast("ComponentFamily", family))
            if numbers := [number for number, source in enumerate(composed.sources, 1) if source.predictor]:
                return [_bind_coefficients(term, numbers) for term in self.terms]
        if family.predictor is not None:
            return list(self.terms)
        if not family.traits.shares_formula:
            return [term._replace(predictors=(select_modeled_parameter(family),)) for term in self.terms]
        names = list_component_parameters(family) if family.has_components else tuple(family.ranges)
        return [term._replace(predictors=names, name_format=_SHARED_NAME_FORMAT) for term in self.terms]

    def separate_cycles(self, rows: InputRows, cycle_length: int) -> None:
        """Give each repetition of a planned design its own levels, so that more rows are more clusters."""
        grouping_columns, cycles = list_required_columns(self.terms)[0], np.arange(len(rows)) // cycle_length
        for name in set(grouping_columns):
            factor = factorize(rows.covariates[name], name)
            rows.covariates[name] = factorize(cycles * len(factor.levels) + factor.codes, name)

    def build_planned_model(
        self, specification: ModelSpecification, rows: InputRows, model: RegressionLikelihood
    ) -> tuple[MixedSpecification, MixedLikelihood]:
        """Return the specification and the model of a planned design. The model can only be simulated."""
        mixed_specification, dataset = self.add_effects(specification, rows, model.dataset)
        covariance = EffectCovariance(mixed_specification.factors)
        model = model.with_dataset(dataset, model.reference_values)
        ones, size = np.ones((len(model.names) + len(covariance.names), 1)), len(model.names)
        level_counts = {factor.name: np.array([len(factor.labels[0])]) for factor in covariance.factors}
        options = 1, False, 0 * ones[:size], ones, np.ones(1, dtype=np.intp), ones[size:]
        return mixed_specification, MixedLikelihood(model, covariance, ones[size:], level_counts, *options)


def _require_known_endpoints(family: ComponentFamily) -> None:
    for component in family.components:
        if (
            names := component.support_parameters & family.parameters.keys()
        ) and not component.has_conditional_endpoint:
            raise DataError(
                "With random terms, the endpoint of a component must be known, since the likelihood is not regular in "
                f"it. Set {format_list(sorted(names))} with fixed=."
            )


def _bind_coefficients(term: RandomTerm, numbers: Sequence[int]) -> RandomTerm:
    """Return the `term` of a nonlinear formula with the coefficients of the components that have these `numbers`."""
    predictors = tuple(f"{name}_{number}" for name in term.predictors for number in numbers)
    return term._replace(predictors=predictors, name_format=term.name_format.replace("{effect}", _SHARED_NAME_FORMAT))


def plan_random_effects(user_options: Mapping[str, Any], has_formula: bool, table: Table | None) -> MixedPlan | None:
    """Return the plan, or None if the call has no random terms. Options that need them then raise DataError."""
    formula, terms = split_random_terms(user_options["response"]) if has_formula else (None, ())
    if terms and table is None:
        raise DataError(f"The formula {user_options['response']!r} names columns, but no table was given as data=.")
    if terms:
        validate_options(user_options)
        options = {**user_options, "response": formula}
        return (
            MixedPlan(*bind_random_coefficients(terms, options))
            if "coefficients" in options
            else MixedPlan(terms, options)
        )
    if "quadrature_points" in user_options or user_options["estimator"] == "reml":
        option = "quadrature_points=" if "quadrature_points" in user_options else 'estimator="reml"'
        raise DataError(f'{option} needs a formula with a random term, such as "y ~ x + (1|batch)".')
    return None
