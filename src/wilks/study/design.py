"""The scenario of a planned study, whose covariates and censoring times are recycled to the sample size."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from wilks.data.designs.reader import RegressionReader
from wilks.data.files import open_table
from wilks.data.rows import InputRows
from wilks.data.validation import build_sorted_dataset
from wilks.errors import DataError
from wilks.estimation.generating_model import GeneratingModel
from wilks.families.family import Family
from wilks.families.resolve import resolve_family
from wilks.inference.targets import build_quantity
from wilks.models.mixed.plan import MixedPlan, plan_random_effects
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.links import from_link_scale
from wilks.models.regression.structure import (
    Regression,
    list_component_parameters,
    select_modeled_parameter,
    validate_regression,
)
from wilks.models.simulation.replicates import validate_integer
from wilks.models.simulation.rows import MAX_SIMULATED_ROWS
from wilks.models.solution import ModelSpecification
from wilks.study.scenario import Scenario, build_scenario, validate_trials


@dataclass(frozen=True)
class StudyDesign:
    """The arguments of `wilks.power` that describe the samples and the target."""

    family: Any
    values: Mapping[str, float]
    target: Any
    formula: str | None = None
    data: Any = None
    censor_at: Any = None
    fixed: Mapping[str, float] | None = None
    trials: Any = None
    offset: Any = None
    predictors: Mapping[str, str] | None = None
    link: str | None = None
    at: Mapping[str, Any] | None = None

    @property
    def is_regression(self) -> bool:
        return any(option is not None for option in (self.formula, self.offset, self.predictors))

    def _bind_levels(self, family: Family) -> Family:
        """Return a family of labels with the levels that the names in `values` imply, and any other unchanged."""
        return family.infer_levels(map(str, chain(self.values, self.fixed or ())), self.link, self.is_regression)

    def _resolve_family(self) -> tuple[Family, dict[str, float]]:
        """Return the family with its parameters in `fixed` set, and the other entries, which are coefficients."""
        if not self.is_regression or not isinstance(self.fixed or {}, Mapping):
            return self._bind_levels(resolve_family(self.family, self.fixed)), {}
        family, fixed = self._bind_levels(resolve_family(self.family).regression_family), dict(self.fixed or {})
        coefficients = {str(name): fixed.pop(name) for name in list(fixed) if name not in family.ranges}
        return resolve_family(family, fixed), coefficients

    def _plan_random_effects(self) -> MixedPlan | None:
        """Return the random terms of `formula`, if it has any."""
        if not isinstance(self.formula, str):
            return None
        options = {"response": "~" + self.formula.rpartition("~")[2], "estimator": "mle"}
        return plan_random_effects(options, True, None if self.data is None else open_table(self.data))

    def build_scenario(self, n: int | None = None) -> Scenario:
        """Return the scenario of `n` rows; by default, of one cycle of the design's rows."""
        if not self.is_regression and (self.at is not None or self.link is not None):
            raise DataError(f"{'link' if self.at is None else 'at'}= needs a formula, such as formula='~ dose'.")
        if not isinstance(self.values, Mapping):
            raise DataError(f"values must be a dict of the true parameters by name, not {self.values!r}.")
        family, fixed_coefficients = self._resolve_family()
        is_per_row = isinstance(self.trials, str) or np.ndim(self.trials) > 0
        if not self.is_regression and self.data is None and self.censor_at is None and not is_per_row:
            return build_scenario(family, self.values, 1 if n is None else n, self.target, self.trials)
        if family.is_vector or (family.traits.has_levels and self.censor_at is not None):
            subject = "formula=, data= and censor_at= need" if family.is_vector else "censor_at= needs"
            raise DataError(f"{subject} a numeric response, unlike the {family.name} family's.")
        effects = self._plan_random_effects()
        cycle = _Cycle(self, family, *self._read_rows(family, effects), effects)
        cycle.reader.fixed_coefficients = fixed_coefficients
        return cycle.build_scenario(len(cycle.rows) if n is None else n)

    def _read_rows(self, family: Family, effects: MixedPlan | None) -> tuple[RegressionReader, InputRows]:
        """Return the reader of the covariates, and one cycle of rows with a placeholder response."""
        options = {name: getattr(self, name) for name in ("trials", "offset", "censor_at")}
        options = {name: value for name, value in options.items() if value is not None}
        modeled_parameter, formulas = select_modeled_parameter(family), dict(self.predictors or {})
        if self.formula is not None:
            if not isinstance(self.formula, str) or modeled_parameter in formulas:
                raise DataError(f"The covariates of {modeled_parameter} must be given once, as in formula='~ dose'.")
            formula = effects.user_options["response"] if effects else "~" + self.formula.rpartition("~")[2]
            sharing_parameters = list_component_parameters(family) or family.ranges
            formulas = dict.fromkeys(sharing_parameters if family.traits.shares_formula else (), formula) | formulas
            formulas[modeled_parameter] = formula
        if self.is_regression:
            validate_regression(family, modeled_parameter, formulas, self.link, "offset" in options, "mle")
        table = None if self.data is None else open_table(self.data)
        reader = RegressionReader(0.0, None, modeled_parameter, formulas, options, table)
        reader.allows_wide = False
        if family.traits.shares_formula:
            reader.unprefixed_parameter = None
        if family.traits.has_cuts and modeled_parameter in reader.formulas:
            reader.formulas[modeled_parameter] = replace(reader.formulas[modeled_parameter], omits_intercept=True)
        if effects:
            effects.extend_reader(reader)
        sources = list(options.values())
        if table is not None and (requests := reader.build_column_requests()):
            sources.append(table.select_columns(requests).get_column(requests[0]))
        reader.roles["x"] = np.zeros(max((len(source) for source in sources if np.ndim(source)), default=1))
        return reader, reader.gather_rows(table, None, "raise")


@dataclass(frozen=True)
class _Cycle:
    """The rows of a design, which a larger sample repeats."""

    design: StudyDesign
    family: Family
    reader: RegressionReader
    rows: InputRows
    effects: MixedPlan | None

    def build_scenario(self, n: int) -> Scenario:
        """Return the scenario of the first `n` rows of the repeated cycle."""
        rows, design = copy(self.rows), self.design
        rows.retain_rows(np.arange(validate_integer("n", n, 1, MAX_SIMULATED_ROWS)) % len(self.rows))
        trials, censoring_times = rows.columns.get("trials"), rows.columns.get("censor_at")
        if design.is_regression:
            validate_trials(self.family, len(rows), trials)
            truth = self._build_regression(rows)
            scenario = Scenario(truth, build_quantity(truth.model, design.target, design.at))
        else:
            scenario = build_scenario(self.family, design.values, len(rows), design.target, trials)
        return Scenario(scenario.truth, scenario.quantity, censoring_times, len(self.rows), self.build_scenario)

    def _build_regression(self, rows: InputRows) -> GeneratingModel:
        """Return the regression on `rows` at the true coefficients."""
        family, values = self.family, self.design.values
        dataset, specification = self.reader.encode_designs(rows, build_sorted_dataset(rows, family))
        link_name = None if family.traits.has_levels else self.design.link  # A family of labels applies its own link.
        regression = Regression(family, select_modeled_parameter(family), link_name, specification)
        references = dict(family.fixed_parameters) | {
            name: from_link_scale(link, 0.0)
            if name in dataset.designs
            else link.compute_reference_value(link.typical_value)
            for name, link in regression.parametrization.links.items()
        }
        reference_values = np.array([[references[name]] for name in family.ranges], float)
        model = RegressionLikelihood(regression, dataset, reference_values)
        truth: tuple[Any, Any] = ModelSpecification(family, "mle", None, False, regression), model
        if self.effects:
            self.effects.separate_cycles(rows, len(self.rows))
            truth = self.effects.build_planned_model(truth[0], rows, model)
        point = truth[1].compute_coordinates(values)
        for name, row_values in model.compute_row_parameters(point[: len(model.names)]).items():
            if name in family.parameters and not np.all(family.ranges[name].contains(row_values)):
                raise DataError(f"At these values, {name} is outside its range, {family.ranges[name]}, in some rows.")
        return GeneratingModel(*truth, point)
