"""`wilks fit`, `wilks anova` and `wilks compare`."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import wilks
from wilks.cli.common import format_json, get_interval_options, get_user_options, print_notes, write_output
from wilks.cli.family_names import parse_family, parse_family_list
from wilks.cli.inputs import build_fit_options, open_input_table, parse_covariates, parse_response
from wilks.errors import DataError
from wilks.output.presentation import collect_notes, format_table_csv
from wilks.output.summary import wrap_text
from wilks.output.table_builder import build_estimate_table
from wilks.output.tables import format_csv

_FAMILY_SPECIFIC_OPTIONS = ("fixed", "start", "cause", "coefficients", "predictor", "weights", "threshold")


def run_fit(arguments: Namespace) -> None:
    """Fit a model to a file, print it in the requested format, and write the report if one is requested."""
    if arguments.at and not arguments.target:
        raise DataError('--at sets the covariates of a target, so it needs --target, such as --target "mean()".')
    if (arguments.versus and not arguments.at) or (arguments.scale and not arguments.versus):
        raise DataError("A contrast needs --target, --at and --versus, and --scale applies only to a contrast.")
    table = open_input_table(arguments)
    response, options = parse_response(arguments), build_fit_options(arguments, table)
    if arguments.family is None:
        fit, ranking, notes = _select_best_family(arguments, response, options)
    else:
        fit, ranking, notes = _fit_named_family(arguments, response, options), "", []
    targets, interval_options = _parse_targets(arguments, fit)

    if arguments.json:
        record = fit.to_dict(targets, **interval_options)
        for entry in record if isinstance(record, list) else [record]:
            entry["notes"] = [*notes, *entry["notes"]]
        text = format_json(record)
    elif arguments.csv:
        estimates = build_estimate_table(fit, targets, **interval_options)
        text = format_table_csv(fit, estimates)
        print_notes([*notes, *collect_notes(fit, estimates, interval_options.get("at"))])
    else:
        paragraphs = [ranking, *("\n".join(wrap_text(note)) for note in notes)]
        text = "\n\n".join([*filter(None, paragraphs), fit.summary(targets, **interval_options)])
    if arguments.save is not None:
        fit.save(arguments.save)
    if arguments.report is not None:
        report_options = {"command": arguments.command_line, "inputs": table.files, "notes": notes}
        fit.report(arguments.report, targets, **report_options, **interval_options)
    write_output(text, arguments, table.files)


def _fit_named_family(arguments: Namespace, response: Any, options: dict[str, Any]) -> wilks.Fit:
    """Fit --family. If its rows are vectors, `response` lists their columns with commas."""
    if arguments.discrete is not None:
        raise DataError("--discrete and --continuous select candidate families, so they do not apply with --family.")
    family = parse_family(arguments.family)
    if wilks.family(family).is_vector and isinstance(response, str) and "~" not in response:
        response = [name.strip() for name in response.split(",")]
    return wilks.fit(response, family, **options)


def _select_best_family(
    arguments: Namespace, response: Any, options: dict[str, Any]
) -> tuple[wilks.Fit, str, list[str]]:
    """Return the fit with the lowest AICc, the ranking as text, and a note that states the selection."""
    if arguments.estimator not in (None, "mle"):
        raise DataError("--estimator needs --family, since AICc ranks only maximum-likelihood fits.")
    for name in _FAMILY_SPECIFIC_OPTIONS:
        if getattr(arguments, name) not in (None, []):
            raise DataError(f"--{name} needs --family. `wilks info` lists the families.")
    ranking = wilks.compare(response, discrete=arguments.discrete, **options)
    note = (
        f"No --family was given, so wilks chose {ranking.best.family.name}, which has the lowest AICc. "
        "The intervals do not account for this selection."
    )
    return ranking.best, str(ranking), [note]


def _parse_targets(arguments: Namespace, fit: wilks.Fit) -> tuple[Any, dict[str, Any]]:
    """Return the targets, or with --versus their contrasts, and the options of `Fit.summary`."""
    targets, options = arguments.target, get_interval_options(arguments)
    if arguments.versus:
        at, versus = parse_covariates(arguments.at, fit), parse_covariates(arguments.versus, fit)
        scale_option = get_user_options(arguments, "scale")
        targets = [fit.contrast(target, at, versus, **scale_option, **options) for target in targets]
    elif arguments.at:
        options["at"] = parse_covariates(arguments.at, fit)
    return targets, options | get_user_options(arguments, "exponentiate")


def run_anova(arguments: Namespace) -> None:
    """Fit a regression to a file or load a saved one, and print the test of each term."""
    if arguments.response is None:
        fit, inputs = wilks.load(arguments.file), [arguments.file]
    else:
        table = open_input_table(arguments)
        options, inputs = build_fit_options(arguments, table), list(table.files)
        fit = wilks.fit(parse_response(arguments), parse_family(arguments.family), **options)
    anova = fit.anova(**get_user_options(arguments, "method", "rng", "replicates"))
    print_notes(fit.notes)
    records = anova.to_dict()
    if arguments.csv:
        text = format_csv(list(records[0]), (list(record.values()) for record in records))
    else:
        text = format_json(records) if arguments.json else str(anova)
    write_output(text, arguments, inputs)


def run_compare(arguments: Namespace) -> None:
    """Print the ranking of candidate families for a column of a file."""
    table = open_input_table(arguments)
    families = arguments.family and parse_family_list(arguments.family)
    options = build_fit_options(arguments, table)
    ranking = wilks.compare(parse_response(arguments), families, discrete=arguments.discrete, **options)
    write_output(format_json(ranking.to_dict()) if arguments.json else str(ranking), arguments, table.files)
