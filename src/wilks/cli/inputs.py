"""From the arguments of a command to the table, the response, the options and the covariates of a fit."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

import wilks
from wilks.cli.common import get_user_options, parse_assignments, parse_number_or_text, parse_values
from wilks.data.files import open_table
from wilks.data.files.cells import parse_scalar
from wilks.data.table import Table
from wilks.errors import DataError
from wilks.models.capabilities import SupportsCovariates, get_conditional_model
from wilks.output.file_writer import validate_output_path

_COLUMN_OPTIONS = ("event", "cause", "counts", "weights", "cluster", "by")
_MODEL_OPTIONS = ("estimator", "quadrature_points", "link", "covariance", "missing", "threshold", "rows_per_period")


def open_input_table(arguments: Namespace) -> Table:
    """Open the input, and check the output paths before any long computation."""
    if arguments.file == "-" and sys.stdin.isatty():
        raise DataError("FILE is -, which means standard input, but nothing is piped to it.")
    table = open_table(arguments.file, **get_user_options(arguments, "encoding", "sheet", "decimal", "keep_totals"))
    paths = get_user_options(arguments, "output", "report", "save").values()
    outputs = [validate_output_path(path, table.files) for path in paths]
    if len(set(outputs)) < len(outputs):
        raise DataError("Two of --output, --report and --save name the same file.")
    return table


def parse_response(arguments: Namespace) -> Any:
    """Return the response argument of `wilks.fit`, with --upper as an interval-censoring bound."""
    if arguments.upper is None:
        return arguments.response
    lower, tilde, terms = arguments.response.partition("~")
    if not tilde:
        return wilks.between(lower, arguments.upper)
    return f"between({lower.strip()}, `{arguments.upper}`) ~{terms}"


def build_fit_options(arguments: Namespace, table: Table) -> dict[str, Any]:
    """Convert the command-line options to keyword arguments of `wilks.fit`."""

    def parse_column_or_scalar(text: str) -> Any:
        """Return `text` if it names a column, and otherwise its value as a number or None."""
        value = None if text.lower() in ("", "none") else parse_number_or_text(text)
        return text if isinstance(value, str) or (text and text in table) else value

    options = {"data": table, **get_user_options(arguments, *_COLUMN_OPTIONS, *_MODEL_OPTIONS)}
    for name, text in get_user_options(arguments, "trials", "offset").items():
        options[name] = parse_column_or_scalar(text)
    for name, texts in get_user_options(arguments, "fixed", "start", "coefficients").items():
        if texts:
            options[name] = parse_values(texts)
    if arguments.truncate:
        options["truncate"] = tuple(map(parse_column_or_scalar, arguments.truncate))
    if formulas := getattr(arguments, "predictor", None):
        options["predictors"] = parse_predictors(formulas)
    return options


def parse_predictors(formulas: Iterable[str]) -> dict[str, str]:
    """Parse formulas such as "sigma ~ load" to the `predictors` of `wilks.fit`."""
    predictors: dict[str, str] = {}
    for formula in formulas:
        name, tilde, terms = formula.partition("~")
        if not tilde or not (name := name.strip(" =")):
            raise DataError(f'--predictor takes a parameter and its terms, such as "sigma ~ load", not {formula!r}.')
        if name in predictors:
            raise DataError(f"--predictor is given twice for {name}. Join the terms with +.")
        predictors[name] = f"~{terms}"
    return predictors


def parse_covariates(texts: list[str], fit: wilks.Fit) -> dict[str, Any]:
    """Parse covariate values, giving each the type that it had in the fit, so that the level "007" stays a string."""
    model = get_conditional_model(fit.solution.model)
    levels = {
        (factor.categorical_column or factor.text, str(level)): level
        for encoder in (model.design.encoders.values() if isinstance(model, SupportsCovariates) else ())
        if encoder.layout
        for factor, coding in encoder.layout.codings.items()
        for level in coding.levels
    }
    return {name: levels.get((name, text), parse_scalar(text)) for name, text in parse_assignments(texts).items()}
