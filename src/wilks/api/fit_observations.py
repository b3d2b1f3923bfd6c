"""From a `FitRequest` to the family and the dataset that it is fitted to."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from wilks.api.fit_request import FitRequest
from wilks.data.dataset import Dataset
from wilks.data.gather import FRAME_LIBRARIES, gather_frequency_table, gather_rows, validate_detached_columns
from wilks.data.labels import get_library_name
from wilks.data.retained_inputs import retain_arguments
from wilks.data.rows import InputRows
from wilks.data.streams.sources import should_stream
from wilks.data.validation import build_dataset, build_sorted_dataset, find_invalid_groups
from wilks.errors import DataError
from wilks.families.family import Family
from wilks.families.resolve import is_level_family, resolve_family
from wilks.numerics.lazy_import import LazyModule

if TYPE_CHECKING:
    from wilks.data import level_responses, vectors
    from wilks.data.designs import reader as designs
    from wilks.data.designs.specification import DesignSpecification
    from wilks.data.streams import builder
    from wilks.models.regression import structure

    Observed = tuple[InputRows, Dataset, DesignSpecification | None]
else:
    level_responses = LazyModule("wilks.data.level_responses")
    vectors, designs = LazyModule("wilks.data.vectors"), LazyModule("wilks.data.designs.reader")
    builder, structure = LazyModule("wilks.data.streams.builder"), LazyModule("wilks.models.regression.structure")


def read_observations(request: FitRequest) -> tuple[Family, Observed, dict[str, Any] | None]:
    """Return the family, the observations, and the arguments that repeat the fit (None if its rows are streamed)."""
    arguments, sources, table = request.arguments, request.row_sources, request.table
    response, axis, missing = arguments["response"], arguments.get("axis"), arguments.get("missing")
    observed: Observed | None = None
    reader, effects = None, request.effects
    if is_level_family(arguments["family"]):
        family, observed = _read_levels(request)
    elif effects or request.is_regression:
        family, reader = _plan_regression(request)
        if effects:
            effects.extend_reader(reader)
    else:
        family = resolve_family(arguments["family"], arguments.get("fixed"))
    is_streamed = (
        table is not None
        and request.allows_streaming
        and (not effects or effects.allows_streaming(reader, table))
        and should_stream(table, family, arguments, sources, reader)
    )
    if is_streamed and table is not None:
        build_encoder = partial(effects.build_column_encoder, family) if effects else None
        observed = builder.build_chunked_dataset(family, response, sources, reader, table, missing, build_encoder)
        is_streamed = observed is not None
    if family.is_vector:
        family, rows, dataset = vectors.build_vector_dataset(response, family, sources, table, axis, missing)
        observed = rows, dataset, None
    elif reader is not None and not is_streamed:
        rows = reader.gather_rows(table, axis, missing)
        observed = rows, *reader.encode_designs(rows, build_dataset(rows, family))
    elif family.discrete and not observed and arguments["estimator"] == "mle" and axis is None:
        observed = _read_frequency_table(request, family)
    if observed is None:
        rows = gather_rows(response, sources, table, axis, missing)
        observed = rows, build_dataset(rows, family), None
    if get_library_name(response) in FRAME_LIBRARIES and not axis and not arguments.get("keep_totals"):
        validate_detached_columns(response, sources, observed[0])
    if family.traits.binary_alternative is not None:
        _reject_binary_response(family, observed[1])
    retained = None if is_streamed else retain_arguments(request.call_arguments, *observed, family.is_vector)
    return family, observed, retained


def _plan_regression(request: FitRequest) -> tuple[Family, designs.RegressionReader]:
    """Return the family in its regression parameters, and the reader of its covariates."""
    arguments = request.arguments
    family, has_formula = resolve_family(arguments["family"]).regression_family, request.has_formula
    fixed = dict(arguments.get("fixed", {}))
    has_single_formula = has_formula and not family.traits.shares_formula
    names = [name for name in fixed if name not in family.ranges and (has_single_formula or "~" in str(name))]
    fixed_coefficients = {str(name): fixed.pop(name) for name in names}
    family = resolve_family(family, fixed) if fixed else family
    modeled_parameter, predictors = structure.select_modeled_parameter(family), dict(arguments.get("predictors", {}))
    if has_formula + ("design" in arguments) + (modeled_parameter in predictors) > 1:
        raise DataError(
            f"The covariates of {modeled_parameter} are given twice. Use one of a formula, design= and predictors=."
        )
    component_parameters = [name for name in structure.list_component_parameters(family) if name not in predictors]
    if "design" in arguments:
        predictors |= dict.fromkeys([modeled_parameter, *component_parameters], arguments["design"])
    modeled_names = [*[modeled_parameter] * has_formula, *predictors]
    link, estimator = arguments.get("link"), arguments["estimator"]
    structure.validate_regression(family, modeled_parameter, modeled_names, link, "offset" in arguments, estimator)
    response = arguments["response"]
    formula = response if has_formula else None
    reader = designs.RegressionReader(
        response, formula, modeled_parameter, predictors, request.row_sources, request.table
    )
    reader.fixed_coefficients = fixed_coefficients
    if family.traits.shares_formula:
        reader.unprefixed_parameter = None
    if has_formula:
        reader.formulas |= dict.fromkeys(component_parameters, reader.formulas[modeled_parameter])
    if family.has_components or family.predictor is not None:
        reader.allows_wide = False
    return family, reader


def _read_levels(request: FitRequest) -> tuple[Family, Observed]:
    """Return a family of labels for the response's levels, which also applies the link, and the observations."""
    arguments, extend_reader = request.arguments, request.effects.extend_reader if request.effects else None
    family, observed = level_responses.read_level_observations(
        arguments, request.has_formula, request.row_sources, request.table, extend_reader
    )
    if (design := observed[2]) is not None:
        modeled_parameter, estimator = structure.select_modeled_parameter(family), arguments["estimator"]
        structure.validate_regression(family, modeled_parameter, design.encoders, None, design.has_offset, estimator)
    return family, observed


def _read_frequency_table(request: FitRequest, family: Family) -> Observed | None:
    """Return many counts as a frequency table. Return None for invalid ones too, whose error must name a row."""
    arguments = request.arguments
    rows = gather_frequency_table(arguments["response"], request.row_sources, request.table, arguments.get("missing"))
    if rows is None or find_invalid_groups(rows, family)[1]:
        return None
    return rows, build_sorted_dataset(rows, family), None


def _reject_binary_response(family: Family, dataset: Dataset) -> None:
    """Raise DataError if a response of only 0s and 1s shows that the family's name was taken for another's."""
    if not dataset.is_censored and (((x := dataset.columns["x"]) == 0) | (x == 1)).all():
        raise DataError(
            f'family="{family.name}" is the continuous {family.name} distribution, but the response has only the '
            f'values 0 and 1. For {family.name} regression, use family="{family.traits.binary_alternative}".'
        )
