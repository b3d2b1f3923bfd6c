"""`wilks coverage`, `wilks power` and `wilks plan`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import wilks
from wilks.cli.common import (
    format_json,
    get_interval_options,
    get_user_options,
    parse_assignments,
    parse_number_or_text,
    parse_values,
    write_output,
)
from wilks.cli.family_names import parse_family
from wilks.cli.inputs import parse_predictors
from wilks.data.files.cells import parse_scalar
from wilks.errors import DataError
from wilks.output.formatting import format_assignments, format_exact, format_number, format_percent
from wilks.output.summary import Summary

_Table: TypeAlias = tuple[list[dict[str, Any]], Summary]
"""The same results for --json and for text."""


def run_coverage(arguments: Namespace) -> None:
    """Print a coverage study for each target."""
    targets, options = _parse_study_arguments(arguments)
    options |= get_interval_options(arguments) | get_user_options(arguments, "prior", "estimator")
    n = arguments.n if len(arguments.n) > 1 else arguments.n[0]
    _write_studies([wilks.coverage(n=n, target=target, **options) for target in targets], arguments)


def run_power(arguments: Namespace) -> None:
    """Print the power of the test of each target."""
    targets, options = _parse_study_arguments(arguments)
    options |= _parse_design(arguments) | get_user_options(arguments, "n", "method", "level", "rng", "replicates")
    _write_studies([wilks.power(target=target, **options) for target in targets], arguments)


def run_plan(arguments: Namespace) -> None:
    """Print each target's sample size for --half-width, --power or --failures, or its Cramer-Rao bound at --n."""
    targets, options = _parse_study_arguments(arguments)
    tabulate = _tabulate_sample_sizes if arguments.n is None else _tabulate_bounds
    records, summary = tabulate(arguments, targets, options)
    scenario = f"{arguments.family} with {format_assignments(options['values'] | (options['fixed'] or {}))}"
    _write_result(records, replace(summary, metadata_lines=[scenario]).render_text(), arguments)


def _tabulate_sample_sizes(arguments: Namespace, targets: Sequence[str], options: dict[str, Any]) -> _Table:
    """Return the sample size of each target."""
    objective = get_user_options(arguments, "half_width", "power", "failures", "method", "level", "rng", "replicates")
    options = options | objective | _parse_design(arguments)
    sizes = {target: wilks.sample_size(target=target, **options) for target in targets}
    title, column_name, attribute = _describe_objective(arguments)
    rows = [[target, f"{size:,}", format_number(getattr(size, attribute))] for target, size in sizes.items()]
    records = [{"target": target, **size.to_dict()} for target, size in sizes.items()]
    return records, Summary(title, [], ["target", "n", column_name], rows)


def _tabulate_bounds(arguments: Namespace, targets: Sequence[str], options: dict[str, Any]) -> _Table:
    """Return the Cramer-Rao bound of each target."""
    if design := _parse_design(arguments):
        option = next(iter(design)).replace("_", "-").replace("predictors", "predictor")
        raise DataError(f"--{option} does not apply with --n, which gives the Cramer-Rao bound. Use wilks power.")
    if get_user_options(arguments, "method", "level", "rng", "replicates"):
        raise DataError(
            "--method, --level, --seed and --replicates do not apply with --n, which gives the Cramer-Rao bound. "
            "For an interval, use wilks coverage."
        )
    n = arguments.n
    bounds = {target: wilks.crlb(n=n, target=target, **options) for target in targets}
    records = [{"target": target, "n": n, "crlb": bound, "se": bound**0.5} for target, bound in bounds.items()]
    rows = [[target, format_number(bound), format_number(bound**0.5)] for target, bound in bounds.items()]
    header = ["target", "minimum variance", "minimum standard error"]
    return records, Summary(f"Cramer-Rao bound for an unbiased estimator at n = {n:,}", [], header, rows)


def _describe_objective(arguments: Namespace) -> tuple[str, str, str]:
    """Return the title of a table of sample sizes, the name of its last column, and that attribute of each size."""
    level, value = 0.95 if arguments.level is None else arguments.level, format_exact(arguments.value or 0)
    if arguments.power is not None:
        test = f"{format_percent(round(1 - level, 12))} test of the value {value}"
        return f"Sample size for {format_percent(arguments.power)} power in a {test}", "power", "power"
    if arguments.failures is not None:
        claim = f"the value {value} with {format_percent(level)} confidence"
        return f"Sample size to demonstrate {claim} if at most {arguments.failures} fail", "pass probability", "power"
    title = f"Sample size for a {format_percent(level)} interval of half-width {format_exact(arguments.half_width)}"
    return title, "expected half-width", "half_width"


def _parse_design(arguments: Namespace) -> dict[str, Any]:
    """Return the given options that describe the test, the covariates and the censoring."""
    options = get_user_options(arguments, "value", "alternative", "formula", "data", "link")
    options |= {name: parse_number_or_text(t) for name, t in get_user_options(arguments, "censor_at", "offset").items()}
    options |= {"predictors": parse_predictors(arguments.predictor)} if arguments.predictor else {}
    at = {name: parse_scalar(text) for name, text in parse_assignments(arguments.at).items()}
    return options | ({"at": at} if at else {})


def _parse_study_arguments(arguments: Namespace) -> tuple[Sequence[str], dict[str, Any]]:
    """Return the targets, and the keyword arguments that every study takes."""
    if not arguments.target and get_user_options(arguments, "formula", "failures"):
        raise DataError("--formula and --failures need --target, such as a coefficient or survival(1000).")
    family, fixed = parse_family(arguments.family), parse_values(arguments.fixed)
    targets = arguments.target or list(wilks.family(family).fix(**fixed).parameters)
    options = {"family": family, "values": parse_values(arguments.values), "fixed": fixed or None}
    return targets, options | get_user_options(arguments, "trials")


def _write_studies(results: Sequence[Any], arguments: Namespace) -> None:
    _write_result([result.to_dict() for result in results], "\n\n".join(map(str, results)), arguments)


def _write_result(records: list[dict[str, Any]], text: str, arguments: Namespace) -> None:
    """Write `text`, or with --json the record of each target."""
    if arguments.json:
        text = format_json(records if len(records) > 1 else records[0])
    write_output(text, arguments, get_user_options(arguments, "data").values())
